//! Checks each new or grown pod against the lease. The API server cannot, since it does not add up a node's pods.
//!
//! A pod that has passed once stays when the lease shrinks, as it does without a guard.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kubeocean_leasing::{
    Resources,
    admission::{Fit, Occupancy, fit},
};

use crate::pod::{BorrowersPod, PodId};

/// The syncer may have seen a larger lease a moment earlier than the guard. Any longer, and the pod's processes could start
/// and be given a long grace by their owner, which a kubelet does not shorten.
pub const PATIENCE: SignedDuration = SignedDuration::from_millis(250);
/// For this long a lease that has shrunk still admits the pods that were on their way. It also covers skewed clocks.
pub const LEEWAY: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checked {
    /// The pods that have passed, each with what it requested when it last did.
    passed: Vec<(PodId, Resources)>,
    /// Since when some pod has not.
    pub failing_since: Option<Timestamp>,
    /// The largest recent lease, and since when the lease has been smaller.
    recent: (Resources, Option<Timestamp>),
}

impl Checked {
    /// For a guard that starts: pods may use as much as the last guard knew them to use.
    pub fn allowing(used: Resources) -> Self {
        Self { recent: (used, None), ..Self::default() }
    }

    /// For the first guard, which finds pods that it cannot judge.
    pub fn passing(pods: &[Arc<BorrowersPod>]) -> Self {
        Self { passed: pods.iter().map(|pod| (pod.id(), pod.requests.clone())).collect(), ..Self::default() }
    }

    pub fn used(&self) -> Resources {
        let mut used = Resources::default();
        self.passed.iter().for_each(|(_, requests)| used.add(requests));
        used
    }

    pub fn granted(&self, pod: &BorrowersPod) -> Option<&Resources> {
        let id = pod.id();
        self.passed.iter().find(|(passed, _)| *passed == id).map(|(_, requests)| requests)
    }

    /// The next state, and the pods that fail. Without a valid policy there is no lease, and the last one holds.
    pub fn check(
        &self,
        pods: &[Arc<BorrowersPod>],
        lease: Option<&Resources>,
        lease_soon: impl Fn() -> Option<Resources>,
        now: Timestamp,
    ) -> (Self, Vec<Arc<BorrowersPod>>) {
        let (mut bound, shrunk) = (self.recent.0.clone(), self.recent.1.unwrap_or(now));
        let recent = match lease {
            Some(lease) if bound.is_within(lease) || now.duration_since(shrunk) > LEEWAY => (lease.clone(), None),
            Some(lease) => {
                bound.raise_to(lease);
                (bound, Some(shrunk))
            }
            None => (bound, None),
        };
        let (known, mut new): (Vec<_>, Vec<_>) =
            pods.iter().cloned().partition(|pod| self.granted(pod).is_some_and(|it| pod.requests.is_within(it)));
        let mut passed = Self::passing(&known).passed;
        let mut bound = recent.0.clone();
        if !new.is_empty() {
            lease_soon().inspect(|soon| bound.raise_to(soon));
        }

        // A pod that has grown keeps what it had, and asks for the rest.
        let mut occupancy = Occupancy::default();
        let held = known.iter().map(|pod| &pod.requests).chain(new.iter().filter_map(|pod| self.granted(pod)));
        held.for_each(|requests| occupancy.staying.add(requests));
        new.sort_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));
        let mut failing = Vec::new();
        for pod in new {
            let (mut wanted, earlier) = (pod.requests.clone(), self.granted(&pod));
            earlier.inspect(|earlier| wanted.subtract(earlier));
            if fit(&wanted, &bound, &occupancy) == Fit::Now {
                occupancy.staying.add(&wanted);
                passed.push((pod.id(), pod.requests.clone()));
            } else {
                passed.extend(earlier.map(|earlier| (pod.id(), earlier.clone())));
                failing.push(pod);
            }
        }
        let failing_since = failing.iter().any(|pod| pod.deletion_grace.is_none_or(|grace| grace > 1));
        (Self { passed, failing_since: failing_since.then(|| self.failing_since.unwrap_or(now)), recent }, failing)
    }
}
