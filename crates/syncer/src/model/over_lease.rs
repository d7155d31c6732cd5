//! A node whose lease has fallen below what its pods request, under a policy that evicts for that.

use jiff::{SignedDuration, Timestamp};
use kubeocean_leasing::{LendingDecision, Quantity, Resources, reclaim};

use super::{
    keys::PodKey,
    lending::{LeasedPod, LendingInputs},
};

/// A kubelet that restarts reports no devices until their plugins have registered again.
const DEVICE_PATIENCE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, PartialEq)]
pub struct OverLease {
    pub since: Timestamp,
    pub due: Timestamp,
    /// The pods that are evicted when it is due.
    pub victims: Vec<PodKey>,
}

impl OverLease {
    /// `since` is the start of a countdown that is already running. The caller checks that the inputs are current.
    pub fn find(
        lending: &LendingInputs,
        decision: &LendingDecision,
        lease: &Resources,
        pods: &[LeasedPod],
        since: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Self> {
        let period = decision.terms()?.evict_over_lease_after?;
        let staying = pods.iter().filter(|leased| leased.is_staying()).filter_map(|LeasedPod { physical, pod }| {
            let (key, priority) = (physical.of.key(), pod.as_ref()?.priority);
            Some(reclaim::LeasedPod { key, priority, created: physical.created, requests: &physical.requests })
        });
        let victims: Vec<_> = reclaim::over_lease(staying.collect(), lease).into_iter().map(PodKey::new).collect();
        if victims.is_empty() {
            return None;
        }
        let (since, allocatable) = (since.unwrap_or(now).min(now), &lending.node.as_ref()?.allocatable);
        let mut requests = pods.iter().flat_map(|leased| leased.physical.requests.iter());
        let has_lost_devices =
            requests.any(|(name, amount)| amount > Quantity::ZERO && allocatable.get(name) == Quantity::ZERO);
        let due = since.checked_add(if has_lost_devices { period.max(DEVICE_PATIENCE) } else { period }).ok()?;
        Some(Self { since, due, victims })
    }
}
