//! Who holds how much of each lease.
//!
//! Physical pods are the record. The ledger covers the moments between admitting a pod and seeing it in the cache.

use std::collections::HashMap;

use kubeocean_leasing::{
    Resources,
    admission::{self, Fit, Occupancy},
};
use kubeocean_translate::pod::{PodId, VirtualPod};
use parking_lot::Mutex;

use crate::state::Syncer;

/// Reservations by virtual pod key.
#[derive(Default)]
pub struct Ledger(Mutex<HashMap<String, Reservation>>);

struct Reservation {
    pod: PodId,
    node: String,
    requests: Resources,
}

impl Ledger {
    pub fn holds(&self, pod: &PodId) -> bool {
        self.0.lock().get(&pod.key()).is_some_and(|reservation| reservation.pod == *pod)
    }

    pub fn has_any_on(&self, node: &str) -> bool {
        self.0.lock().values().any(|reservation| reservation.node == node)
    }
}

/// Reserves `requests` for the pod in place of what it held before, if they fit.
pub fn reserve(syncer: &Syncer, pod: &VirtualPod, node: &str, requests: Resources, lease: &Resources) -> Fit {
    let fit = admission::fit(&requests, lease, &occupancy(syncer, node, &pod.id));
    if fit == Fit::Now {
        syncer
            .ledger
            .0
            .lock()
            .insert(pod.id.key(), Reservation { pod: pod.id.clone(), node: node.to_owned(), requests });
    }
    fit
}

pub fn release(syncer: &Syncer, key: &str) {
    let released = syncer.ledger.0.lock().remove(key);
    // One that has become a physical pod frees nothing.
    let is_taken_over = |reservation: &Reservation| {
        syncer.worker.physical_pod(&reservation.pod).is_some_and(|physical| physical.requests == reservation.requests)
    };
    if let Some(reservation) = released.filter(|reservation| !is_taken_over(reservation)) {
        syncer.queues.nodes.add(reservation.node);
    }
}

fn occupancy(syncer: &Syncer, node: &str, except: &PodId) -> Occupancy {
    // By virtual pod, since one may have both a physical pod and a reservation.
    let mut holders: HashMap<String, (bool, Resources)> = HashMap::new();
    let mut count = |pod: &PodId, requests: &Resources, is_stopping: bool| {
        let is_wanted =
            syncer.computing.pods.get(&pod.key()).is_some_and(|present| present.id == *pod && present.is_wanted());
        if pod != except {
            holders
                .entry(pod.uid.clone())
                .or_insert((is_wanted && !is_stopping, Resources::default()))
                .1
                .raise_to(requests);
        }
    };
    for physical in syncer.worker.physical_pods(node).iter().filter(|physical| !physical.is_finished()) {
        count(&physical.of, &physical.requests, physical.deletion_grace.is_some());
    }
    for reservation in syncer.ledger.0.lock().values().filter(|reservation| reservation.node == node) {
        count(&reservation.pod, &reservation.requests, false);
    }
    let mut occupancy = Occupancy::default();
    for (stays, requests) in holders.values() {
        if *stays { &mut occupancy.staying } else { &mut occupancy.leaving }.add(requests);
    }
    occupancy
}
