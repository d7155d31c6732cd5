//! A node whose lease has fallen below what its pods use, under a policy that evicts for that.

use jiff::{SignedDuration, Timestamp};
use kubeocean_leasing::{
    Quantity,
    reclaim::{self, Tenant},
};

use crate::{lending::Verdict, state::Syncer};

/// A kubelet that restarts reports no devices until their plugins have registered again.
const DEVICE_PATIENCE: SignedDuration = SignedDuration::from_secs(60);
const SECOND_LOOK: SignedDuration = SignedDuration::from_secs(1);

pub struct OverLease {
    pub since: Timestamp,
    pub due: Timestamp,
    /// The keys of the virtual pods that go then.
    pub victims: Vec<String>,
}

impl OverLease {
    pub fn on(syncer: &Syncer, node: &str, verdict: &Verdict, now: Timestamp) -> Option<Self> {
        let (period, lease) = (verdict.terms()?.evict_over_lease_after?, verdict.lease(syncer)?);
        let physical_pods = syncer.worker.physical_pods(node);
        let staying =
            physical_pods.iter().filter(|physical| !physical.is_finished() && physical.deletion_grace.is_none());
        let tenants = staying.filter_map(|physical| {
            let key = physical.of.key();
            let pod = syncer.computing.pods.get(&key).filter(|pod| pod.id == physical.of && pod.is_wanted())?;
            Some(Tenant { key, priority: pod.priority, created: physical.created, requests: &physical.requests })
        });
        let victims = Some(reclaim::over_lease(tenants.collect(), &lease)).filter(|victims| !victims.is_empty())?;
        let remembered = syncer.memory.lock().countdowns.get(node).and_then(|(_, since)| *since);
        let recorded = syncer.vnode_of(node).and_then(|vnode| vnode.over_lease_since());
        let since = remembered.into_iter().chain(recorded).fold(now, Timestamp::min);

        let allocatable = &verdict.node.as_ref()?.allocatable;
        let mut requests = physical_pods.iter().flat_map(|physical| physical.requests.iter());
        let has_lost_devices =
            requests.any(|(name, amount)| amount > Quantity::ZERO && allocatable.get(name) == Quantity::ZERO);
        let due = since.checked_add(if has_lost_devices { period.max(DEVICE_PATIENCE) } else { period }).ok()?;
        // A lease worked out from old or half-listed caches is no reason to kill.
        let is_in_doubt =
            !syncer.link.is_up() || syncer.worker.pods.freshness() == kubeocean_runtime::Freshness::Listing;
        Some(Self { since, due: if is_in_doubt { due.max(now.checked_add(SECOND_LOOK).ok()?) } else { due }, victims })
    }
}
