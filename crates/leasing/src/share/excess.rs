//! The pods that a share no longer has room for, and when they go.

use jiff::{SignedDuration, Timestamp};

use super::Share;
use crate::{
    Quantity,
    reclaim::{LeasedPod, over_lease},
    state::whole_seconds,
};

/// A kubelet that restarts reports no devices until their plugins have registered again.
const DEVICE_PATIENCE: SignedDuration = SignedDuration::from_secs(60);

/// What the last decision about a node recorded, so that a restart neither extends a period nor misses an edge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Countdown {
    pub over_lease_since: Option<Timestamp>,
    pub drops_at: Option<Timestamp>,
    /// Stands for the limits that held, the older borrowers' included. It tells an edit from the owner's pods growing.
    pub limits_digest: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Excess {
    /// From when the period counts. `None` while the drop is yet to come.
    pub since: Option<Timestamp>,
    pub due: Timestamp,
    /// From when the victims are told, if the policy gives notice.
    pub notice_begins: Option<Timestamp>,
    /// The keys of the pods that are evicted when it is due.
    pub victims: Vec<String>,
    /// Whether they make room for an older borrower.
    pub is_for_older: bool,
}

impl Excess {
    /// The time of which the victims have notice at `now`, in whole seconds as the API stores it.
    pub fn notice(&self, now: Timestamp) -> Option<Timestamp> {
        self.notice_begins.filter(|begins| *begins <= now).map(|_| whole_seconds(self.due))
    }

    /// In words for a pod's author.
    pub fn why(&self) -> &'static str {
        match self.is_for_older {
            true => "a borrower with an older policy takes its share of the node",
            false => "the node's lease has fallen below what its pods request",
        }
    }
}

impl Share {
    /// Whether any pod could be in excess, which saves listing them.
    pub fn can_evict(&self, recorded: Countdown) -> bool {
        self.evicts_always || self.limits_digest.or(recorded.limits_digest).is_some() || !self.coming.is_empty()
    }

    /// What the next decision needs to know of this one.
    pub fn countdown(&self, excess: Option<&Excess>, recorded: Countdown) -> Countdown {
        let over_lease_since = excess.and_then(|excess| excess.since);
        let limits_digest = self.limits_digest.or(recorded.limits_digest.filter(|_| over_lease_since.is_some()));
        Countdown { over_lease_since, drops_at: self.drops_at, limits_digest }
    }

    /// `pods` are the borrower's own that are not terminating. `now` is the time that the share was worked out for.
    pub fn excess(&self, pods: &[LeasedPod], recorded: Countdown, now: Timestamp) -> Option<Excess> {
        let victims = |bound| Some(over_lease(pods.to_vec(), bound)).filter(|victims| !victims.is_empty());
        // A drop that nobody foresaw counts from a time that leaves the whole notice.
        let noticed = now.checked_add(self.lead()).ok()?;
        let has_dropped = recorded.drops_at.filter(|edge| *edge <= now);
        let was_edited = (recorded.limits_digest != self.limits_digest).then_some(noticed);
        let counting = recorded.over_lease_since.map(|since| since.min(noticed)).or(has_dropped).or(was_edited);
        // Only `evictOverLease` evicts because the owner's pods grow.
        let follows_drop = counting.is_some() && self.limits_digest.or(recorded.limits_digest).is_some();
        let holds_to_lease = self.evicts_always || self.is_forced && follows_drop;
        let bound = if holds_to_lease { Some(&self.present) } else { self.left.as_ref().filter(|_| follows_drop) };
        let (start, since, victims) = match bound.and_then(victims) {
            Some(victims) => (counting.unwrap_or(now), counting.or(Some(now)), victims),
            None => self.coming.iter().find_map(|(edge, bound)| Some((*edge, None, victims(bound)?)))?,
        };
        let mut requests = pods.iter().flat_map(|pod| pod.requests.iter());
        let has_lost_devices =
            requests.any(|(name, amount)| amount > Quantity::ZERO && self.allocatable.get(name) == Quantity::ZERO);
        let due =
            start.checked_add(if has_lost_devices { self.period.max(DEVICE_PATIENCE) } else { self.period }).ok()?;
        Some(Excess {
            notice_begins: self.notice.and_then(|notice| due.checked_sub(notice).ok()),
            is_for_older: self.left.as_ref().is_some_and(|left| !over_lease(pods.to_vec(), left).is_empty()),
            since,
            due,
            victims,
        })
    }
}
