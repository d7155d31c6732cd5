//! Who else holds a part of the lease that a pod asks for.

use std::{collections::HashMap, sync::Arc};

use kubeocean_leasing::{Resources, admission::Occupancy};
use kubeocean_translate::{Labels, pod::PodId};

use crate::model::{lending::LeasedPod, node_state::Reservation};

pub struct Room {
    /// Whether every cache that admission reads is current.
    pub is_current: bool,
    pub leased: Vec<LeasedPod>,
    /// Each reservation on the node, and whether its pod is still wanted.
    pub reserved: Vec<(Arc<Reservation>, bool)>,
    pub namespace_labels: Arc<Labels>,
}

impl Room {
    pub fn occupancy_without(&self, pod: &PodId) -> Occupancy {
        let running = self.leased.iter().filter(|leased| !leased.physical.is_finished());
        let running = running.map(|leased| (&leased.physical.of, &leased.physical.requests, leased.is_staying()));
        let reserved =
            self.reserved.iter().map(|(reserved, is_wanted)| (&reserved.pod, &reserved.requests, *is_wanted));
        // A pod that is being resized has both a physical pod and a reservation, and holds the larger of the two.
        let mut holders = HashMap::<&str, (bool, Resources)>::new();
        for (holder, requests, is_staying) in running.chain(reserved).filter(|(holder, ..)| *holder != pod) {
            holders.entry(&holder.uid).or_insert((is_staying, Resources::default())).1.raise_to(requests);
        }
        let mut occupancy = Occupancy::default();
        for (is_staying, requests) in holders.values() {
            if *is_staying { &mut occupancy.staying } else { &mut occupancy.leaving }.add(requests);
        }
        occupancy
    }
}
