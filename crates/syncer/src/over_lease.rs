//! A node whose lease has fallen below what its pods use, under a policy that evicts for that.

use jiff::Timestamp;
use kubeocean_leasing::reclaim::{self, Tenant};

use crate::{lending::Verdict, state::Syncer};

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
        let since = syncer.vnode_of(node).and_then(|vnode| vnode.over_lease_since()).unwrap_or(now).min(now);
        Some(Self { since, due: since.checked_add(period).ok()?, victims })
    }
}
