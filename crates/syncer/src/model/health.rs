//! Whether the worker answers, whether the syncer's own watches work, and whether leased pods find their way back.

use std::{sync::Arc, time::Duration};

use kubeocean_translate::network::NetworkTerms;

/// The time between two probes of the worker.
pub const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// A probe that has failed is repeated this soon, so that one lost call holds up pod starts only briefly.
const QUICK_RETRY: Duration = Duration::from_secs(1);
const FAILURES_UNTIL_UNREACHABLE: u32 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WorkerHealth {
    #[default]
    Healthy,
    /// The last probe failed. Nothing starts, and the vnodes' Leases are not renewed.
    Suspect,
    /// Several probes in a row failed. The vnodes' Ready is Unknown, and nothing is sent to the worker.
    Unreachable,
}

impl WorkerHealth {
    pub fn until_next_probe(self) -> Duration {
        if self == Self::Suspect { QUICK_RETRY } else { PROBE_INTERVAL }
    }
}

/// The failed probes since the worker last answered. Times count from any fixed moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FailedProbes {
    pub count: u32,
    counts_again_at: Duration,
}

impl FailedProbes {
    /// Failures count only once in each interval, however often the probe is repeated.
    pub fn after_failure(self, sent: Duration) -> Self {
        if self.count > 0 && sent < self.counts_again_at {
            return self;
        }
        Self { count: self.count.saturating_add(1), counts_again_at: sent + PROBE_INTERVAL }
    }

    pub fn health(self) -> WorkerHealth {
        match self.count {
            0 => WorkerHealth::Healthy,
            1..FAILURES_UNTIL_UNREACHABLE => WorkerHealth::Suspect,
            _ => WorkerHealth::Unreachable,
        }
    }
}

/// Whether the syncer's caches, other than those that [`WorkerHealth`] covers, can be relied on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CacheHealth {
    /// The first lists are under way.
    #[default]
    Syncing,
    Healthy,
    /// A list or watch keeps failing, so the vnodes take no new pods.
    Degraded {
        message: String,
        /// Whether the syncer cannot run pods at all, and must not pass for a kubelet that can.
        stops_heartbeats: bool,
    },
}

impl CacheHealth {
    pub fn is_degraded(&self) -> bool {
        matches!(self, Self::Degraded { .. })
    }

    pub fn stops_heartbeats(&self) -> bool {
        matches!(self, Self::Degraded { stops_heartbeats: true, .. })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkProblems {
    /// The DNS Service, as `namespace/name`, while it has no ready endpoint.
    pub empty_dns: Option<String>,
    /// Whether an endpoint of the DNS Service is in a range that the owner denies.
    pub is_dns_denied: bool,
    /// The `-intranet` Services whose load balancers have only host names.
    pub without_address: Vec<String>,
    pub terms: Arc<NetworkTerms>,
}

#[cfg(test)]
mod tests {
    use super::{WorkerHealth::*, *};

    #[test]
    fn the_worker_is_unreachable_after_three_failures_ten_seconds_apart() {
        for (failures, expected) in [
            (vec![], Healthy),
            (vec![0], Suspect),
            ((0..20).collect(), Suspect),
            ((0..=20).collect(), Unreachable),
            (vec![5, 15, 25], Unreachable),
        ] {
            let fail = |probes: FailedProbes, second: &u64| probes.after_failure(Duration::from_secs(*second));
            assert_eq!(failures.iter().fold(FailedProbes::default(), fail).health(), expected, "{failures:?}");
        }
    }
}
