//! Renews each vnode's Lease, for as long as its worker node reports and the syncer can run its pods.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kubeocean_runtime::{ApiError, Cache, Controller, Objects, Requeue, clock};
use kubeocean_translate::node::{Vnode, WorkerNode};
use serde_json::{Value, json};

use crate::{
    model::{health::WorkerHealth, keys::NodeName},
    state::{Stores, computing::Vnodes, health::Health},
};

// A kubelet uses the same two figures.
const INTERVAL: Duration = Duration::from_secs(10);
const DURATION_SECONDS: u32 = 40;
/// Renewals are staggered over this many slots of the interval. The vnodes of a slot share the cost of waking up.
const SLOTS: u16 = 50;

pub struct Snapshot {
    now: Timestamp,
    vnode: Option<Arc<Vnode>>,
    is_node_reporting: bool,
    worker: WorkerHealth,
    can_run_pods: bool,
}

pub struct Renewal {
    name: String,
    lease: Value,
    slot: u16,
}

pub struct HeartbeatController<'a> {
    vnodes: &'a Vnodes,
    nodes: &'a Cache<WorkerNode, NodeName>,
    health: &'a Health,
    leases: &'a Objects,
}

impl<'a> HeartbeatController<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        let (computing, nodes) = (&stores.computing, &stores.worker.lending.nodes);
        Self { vnodes: &computing.vnodes, nodes, health: &stores.health, leases: &computing.leases }
    }
}

impl Controller for HeartbeatController<'_> {
    type Key = NodeName;
    type Snapshot = Snapshot;
    type Plan = Option<Renewal>;
    type Error = ApiError;

    /// It does not wait for the pods, which take long to list while the Leases are old already.
    async fn ready(&self) {
        self.vnodes.cache.synced().await;
        self.nodes.synced().await;
    }

    fn observe(&self, node: &NodeName, now: Timestamp) -> Snapshot {
        Snapshot {
            now,
            vnode: self.vnodes.of_node(node),
            is_node_reporting: self.nodes.get(node).is_some_and(|node| node.is_reporting()),
            worker: self.health.worker.get(),
            can_run_pods: !self.health.caches.get().stops_heartbeats(),
        }
    }

    fn plan(snapshot: &Snapshot) -> Option<Renewal> {
        if !snapshot.is_node_reporting || snapshot.worker != WorkerHealth::Healthy || !snapshot.can_run_pods {
            return None;
        }
        let vnode = snapshot.vnode.as_ref()?;
        let lease = json!({
            "metadata": { "name": vnode.name, "ownerReferences": [vnode.owner_reference()] },
            "spec": { "holderIdentity": vnode.name, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": MicroTime(snapshot.now) },
        });
        Some(Renewal { name: vnode.name.clone(), lease, slot: vnode.port % SLOTS })
    }

    async fn apply(&self, _: &NodeName, renewal: &Option<Renewal>) -> Result<(), ApiError> {
        let Some(Renewal { name, lease, .. }) = renewal else { return Ok(()) };
        self.leases.because("heartbeat").apply(name, lease).await.map(drop)
    }

    fn requeue(renewal: &Option<Renewal>) -> Requeue {
        renewal.as_ref().map_or(Requeue::ON_CHANGE, |renewal| Requeue::after(until_slot(renewal.slot, clock::now())))
    }
}

fn until_slot(slot: u16, now: Timestamp) -> Duration {
    let step = INTERVAL / u32::from(SLOTS);
    // The wait is at least a step, so that a timer that fires early does not renew twice.
    let ahead = (step * u32::from(slot)).as_millis() as i64 - now.as_millisecond() - step.as_millis() as i64;
    step + Duration::from_millis(ahead.rem_euclid(INTERVAL.as_millis() as i64).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures;

    #[test]
    fn a_lease_is_renewed_only_while_everything_behind_it_works() {
        for (is_node_reporting, worker, can_run_pods, expected) in [
            (true, WorkerHealth::Healthy, true, true),
            (false, WorkerHealth::Healthy, true, false),
            (true, WorkerHealth::Suspect, true, false),
            (true, WorkerHealth::Healthy, false, false),
        ] {
            let vnode = Some(fixtures::vnode(json!({})));
            let snapshot = Snapshot { now: fixtures::now(), vnode, is_node_reporting, worker, can_run_pods };
            assert_eq!(HeartbeatController::plan(&snapshot).is_some(), expected);
        }
    }

    #[test]
    fn a_vnode_keeps_its_slot_however_long_the_call_took() {
        for (slot, now, wait) in
            [(0, 30_005, 9995), (0, 33_000, 7000), (0, 39_999, 10_001), (49, 30_000, 9800), (5, 30_000, 1000)]
        {
            assert_eq!(until_slot(slot, Timestamp::from_millisecond(now).unwrap()).as_millis(), wait);
        }
    }
}
