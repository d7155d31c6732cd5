//! Whether a vnode takes new pods, and whether its running ones must go.

use jiff::{SignedDuration, Timestamp};

use crate::policy::Policy;

/// How long pods outlast their policy, so that deleting and recreating it kills nothing.
pub const WITHDRAWAL_PERIOD: SignedDuration = SignedDuration::from_secs(60);

/// Why a node is not lent at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withdrawal {
    /// No policy governs the node, or the binding does not select it.
    NotSelected,
    /// The anchor is gone, or is not this binding's.
    Stopped,
    NodeDeleted,
    Unbinding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LendingState {
    Open,
    /// Inside a window, but closed because notice of a forced reclaim has been given.
    Ending,
    PolicyFailed,
    OutOfWindows {
        since: Timestamp,
        evicting: bool,
    },
    Withdrawn {
        why: Withdrawal,
        since: Timestamp,
        evicting: bool,
    },
}

/// When the vnode was closed, as its taints record it. Reclaim periods count from these times, so a restart does not
/// extend them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClosedSince {
    pub out_of_windows: Option<Timestamp>,
    pub withdrawn: Option<Timestamp>,
}

impl ClosedSince {
    /// Keeps the earlier time of each field.
    pub fn or_earlier(self, other: Self) -> Self {
        let earlier = |own: Option<Timestamp>, other| own.into_iter().chain(other).min();
        Self {
            out_of_windows: earlier(self.out_of_windows, other.out_of_windows),
            withdrawn: earlier(self.withdrawn, other.withdrawn),
        }
    }
}

impl LendingState {
    /// A vnode's state now, and when time alone next changes it.
    pub fn decide(
        policy: Result<&Policy, Withdrawal>,
        closed: ClosedSince,
        now: Timestamp,
    ) -> (Self, Option<Timestamp>) {
        // Returns whether the period has run out, and if not, when it will.
        let countdown = |since: Timestamp, period: Option<SignedDuration>| {
            let due =
                period.and_then(|period| if period.is_zero() { Some(now) } else { since.checked_add(period).ok() });
            (due.is_some_and(|due| due <= now), due.filter(|due| *due > now))
        };
        // A time in the future comes from a skewed clock, or was edited to delay the reclaim.
        let since = |recorded: Option<Timestamp>| recorded.unwrap_or(now).min(now);

        match policy.map(|policy| &policy.terms) {
            Err(why) => {
                let waits = matches!(why, Withdrawal::NotSelected | Withdrawal::Stopped);
                let since = since(closed.withdrawn);
                let (evicting, due) =
                    countdown(since, Some(if waits { WITHDRAWAL_PERIOD } else { SignedDuration::ZERO }));
                (Self::Withdrawn { why, since, evicting }, due)
            }
            Ok(Err(_)) => (Self::PolicyFailed, None),
            Ok(Ok(terms)) => {
                let notice = terms.next_notice(closed.out_of_windows, now).map(|(begins, _)| begins);
                let (state, due) = match terms.schedule.is_open(now) {
                    true if notice.is_some_and(|begins| begins <= now) => (Self::Ending, None),
                    true => (Self::Open, None),
                    false => {
                        let since = since(closed.out_of_windows);
                        let (evicting, due) = countdown(since, terms.reclaim_after);
                        (Self::OutOfWindows { since, evicting }, due)
                    }
                };
                let times = [due, notice.filter(|begins| *begins > now), terms.schedule.next_transition(now)];
                (state, times.into_iter().flatten().min())
            }
        }
    }

    pub fn closed_since(self) -> ClosedSince {
        match self {
            Self::OutOfWindows { since, .. } => ClosedSince { out_of_windows: Some(since), withdrawn: None },
            Self::Withdrawn { since, .. } => ClosedSince { out_of_windows: None, withdrawn: Some(since) },
            _ => ClosedSince::default(),
        }
    }

    pub fn is_evicting(self) -> bool {
        matches!(self, Self::OutOfWindows { evicting: true, .. } | Self::Withdrawn { evicting: true, .. })
    }

    #[deprecated(note = "use `why_closed`")]
    pub fn closure(self) -> Option<&'static str> {
        self.why_closed()
    }

    /// Why the vnode is closed, in words for a pod's author.
    pub fn why_closed(self) -> Option<&'static str> {
        Some(match self {
            Self::Open => return None,
            Self::Ending => "the owner is about to reclaim the node",
            Self::PolicyFailed => "the owner's leasing policy has an error",
            Self::OutOfWindows { .. } => "the node is outside its lease's time windows",
            Self::Withdrawn { why: Withdrawal::NotSelected, .. } => "the node is no longer lent",
            Self::Withdrawn { why: Withdrawal::Stopped, .. } => "the owner has stopped lending",
            Self::Withdrawn { why: Withdrawal::NodeDeleted, .. } => "the worker node was deleted",
            Self::Withdrawn { why: Withdrawal::Unbinding, .. } => "the ClusterBinding is being deleted",
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, policy};

    fn time(clock: &str) -> Timestamp {
        at(&format!("2027-01-01T{clock}Z"))
    }

    #[test]
    fn a_window_ends_with_no_schedule_and_then_eviction() {
        let since = time("08:01:00");
        let closed = |evicting| LendingState::OutOfWindows { since, evicting };
        for (force, period, now, expected, next) in [
            (true, 30, "08:00:59", LendingState::Open, "08:01:00"),
            (true, 30, "08:01:00", closed(false), "08:01:30"),
            (true, 30, "08:01:30", closed(true), "18:00:00"),
            (true, 0, "08:01:00", closed(true), "18:00:00"),
            (true, 86_400, "08:01:00", closed(false), "18:00:00"),
            (false, 30, "12:00:00", closed(false), "18:00:00"),
        ] {
            let windows = json!([{ "start": "18:00", "end": "08:00" }]);
            let nights = policy(
                "p",
                1,
                json!({ "timeWindows": windows, "forceReclaim": force, "gracefulReclaimPeriodSeconds": period }),
            );
            let recorded = ClosedSince { out_of_windows: Some(since), withdrawn: None };
            assert_eq!(
                LendingState::decide(Ok(&nights), recorded, time(now)),
                (expected, Some(time(next))),
                "{force} {period} {now}"
            );
        }
    }

    #[test]
    fn a_notice_closes_the_vnode_early() {
        let closed = LendingState::OutOfWindows { since: time("08:01:00"), evicting: false };
        for (notice, now, expected, next) in [
            (90, "07:59:59", LendingState::Open, "08:00:00"),
            (90, "08:00:00", LendingState::Ending, "08:01:00"),
            (10, "08:00:59", LendingState::Open, "08:01:00"),
            (10, "08:01:00", closed, "08:01:20"),
            (10, "08:01:20", closed, "08:01:30"),
        ] {
            let spec = json!({
                "timeWindows": [{ "start": "18:00", "end": "08:00" }],
                "hardDeadline": true, "gracefulReclaimPeriodSeconds": 30, "reclaimNoticeSeconds": notice,
            });
            let recorded = ClosedSince { out_of_windows: Some(time("08:01:00")), withdrawn: None };
            let decided = LendingState::decide(Ok(&policy("p", 1, spec)), recorded, time(now));
            assert_eq!(decided, (expected, Some(time(next))), "{notice} {now}");
        }
    }

    #[test]
    fn the_hours_left_never_promise_too_much() {
        let nights = json!([{ "start": "18:00", "end": "07:59" }]);
        for (windows, now, hours, next) in [
            (&nights, "04:59:59", 3, Some("05:00:00")),
            (&nights, "05:00:00", 2, Some("06:00:00")),
            (&nights, "07:30:00", 0, Some("08:00:00")),
            (&nights, "12:00:00", 0, None),
            (&json!([]), "12:00:00", 168, None),
        ] {
            let schedule = policy("p", 1, json!({ "timeWindows": windows })).terms.unwrap().schedule;
            assert_eq!(schedule.hours_left(time(now)), (hours, next.map(time)), "{now}");
        }
    }

    #[test]
    fn only_a_withdrawal_that_may_be_undone_waits() {
        for (why, recorded, evicting, next) in [
            (Withdrawal::NotSelected, None, false, Some("12:01:00")),
            (Withdrawal::NotSelected, Some("11:59:01"), false, Some("12:00:01")),
            (Withdrawal::NotSelected, Some("11:59:00"), true, None),
            (Withdrawal::NotSelected, Some("23:00:00"), false, Some("12:01:00")),
            (Withdrawal::Stopped, None, false, Some("12:01:00")),
            (Withdrawal::NodeDeleted, None, true, None),
            (Withdrawal::Unbinding, None, true, None),
        ] {
            let closed = ClosedSince { withdrawn: recorded.map(time), out_of_windows: None };
            let (state, due) = LendingState::decide(Err(why), closed, time("12:00:00"));
            assert_eq!((state.is_evicting(), due), (evicting, next.map(time)), "{why:?} {recorded:?}");
        }
    }

    #[test]
    fn a_failed_policy_closes_and_evicts_nothing() {
        let failed = policy("p", 1, json!({ "timeZone": "Nowhere", "forceReclaim": true }));
        let long_closed = ClosedSince { out_of_windows: Some(time("00:00:00")), withdrawn: None };
        let (state, due) = LendingState::decide(Ok(&failed), long_closed, time("12:00:00"));
        assert_eq!((state, state.is_evicting(), due), (LendingState::PolicyFailed, false, None));
    }
}
