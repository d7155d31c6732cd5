//! Whether a vnode takes new pods, and whether its running ones must go.

use jiff::{SignedDuration, Timestamp};

use crate::{pause::Pause, policy::Policy, reclaim::next_reclaim};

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
    /// Outside the windows, in a blackout, or paused.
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

/// When the last decision about a node had all its pods go. It tells an edge that was foreseen from one that an edit made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PlannedReclaim {
    /// There is no record, so the calendar alone decides.
    #[default]
    Unknown,
    Never,
    At(Timestamp),
}

impl PlannedReclaim {
    pub fn of(reclaim: Option<Timestamp>) -> Self {
        reclaim.map_or(Self::Never, Self::At)
    }

    /// The soonest that pods may go: `warning` from now, unless they were to go sooner anyway.
    fn earliest(self, warning: SignedDuration, now: Timestamp) -> Option<Timestamp> {
        let warned = whole_seconds(now).saturating_add(warning).unwrap_or(Timestamp::MAX);
        match self {
            Self::Unknown => None,
            Self::Never => Some(warned),
            Self::At(planned) => Some(planned.min(warned)),
        }
    }
}

/// As the API stores a time.
pub(crate) fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// A node's state, and what time will do to it.
pub(crate) struct Course {
    pub state: LendingState,
    pub changes_at: Option<Timestamp>,
    /// When all pods next go, or were to go, because of the calendar or a pause.
    pub reclaim: Option<Timestamp>,
    /// Whether notice of that has been given.
    pub has_notice: bool,
    pub paused_until: Option<Timestamp>,
}

impl Course {
    /// `pauses` are those that cover the node now.
    pub fn of(
        policy: Result<&Policy, Withdrawal>,
        closed: ClosedSince,
        planned: PlannedReclaim,
        pauses: &[&Pause],
        now: Timestamp,
    ) -> Self {
        match policy {
            Ok(policy) => Self::governed(policy, closed.out_of_windows, planned, pauses, now),
            Err(why) => {
                let may_be_undone = matches!(why, Withdrawal::NotSelected | Withdrawal::Stopped);
                let waits = may_be_undone && !pauses.iter().any(|pause| pause.is_immediate);
                // A time in the future comes from a skewed clock, or was edited to delay the reclaim.
                let since = closed.withdrawn.unwrap_or(now).min(now);
                let due = since.checked_add(WITHDRAWAL_PERIOD).ok().filter(|due| waits && *due > now);
                let state = LendingState::Withdrawn { why, since, evicting: due.is_none() };
                Self { state, changes_at: due, reclaim: None, has_notice: false, paused_until: None }
            }
        }
    }

    fn governed(
        policy: &Policy,
        closed_since: Option<Timestamp>,
        planned: PlannedReclaim,
        pauses: &[&Pause],
        now: Timestamp,
    ) -> Self {
        let terms = policy.readable_terms();
        let declared = terms.and_then(|terms| terms.schedule.paused_until(now));
        let paused_until = pauses.iter().map(|pause| pause.until).chain(declared).max();
        let schedule = terms.map(|terms| terms.schedule.paused(paused_until));
        let since = pauses.iter().map(|pause| pause.since).chain(closed_since).fold(now, Timestamp::min);
        let notice = terms.and_then(|terms| terms.notice);

        let earliest = planned.earliest(notice.unwrap_or_default(), now).unwrap_or(Timestamp::MIN);
        let forced = schedule.as_ref().zip(terms.and_then(|terms| terms.reclaim_after));
        let by_calendar =
            forced.and_then(|(schedule, period)| next_reclaim(schedule, period, Some(since), earliest, now));
        let by_pauses = pauses.iter().filter_map(|pause| match pause.is_immediate {
            true => Some(pause.since.min(now)),
            false => pause.since.min(now).checked_add(policy.pause_delay()).ok(),
        });
        // A declared pause does not say when it began.
        let by_declared = declared.and_then(|_| {
            planned.earliest(policy.pause_delay(), now).or_else(|| since.checked_add(policy.reclaim_period()).ok())
        });
        let reclaim = by_pauses.chain(by_declared).filter(|due| Some(*due) < paused_until).chain(by_calendar).min();

        let notice_begins = reclaim.zip(notice).and_then(|(reclaim, notice)| reclaim.checked_sub(notice).ok());
        let has_notice = notice_begins.is_some_and(|begins| begins <= now);
        let is_open = paused_until.is_none() && schedule.as_ref().is_none_or(|schedule| schedule.is_open(now));
        let state = match (is_open, policy.terms.is_ok()) {
            (true, true) if has_notice => LendingState::Ending,
            (true, true) => LendingState::Open,
            (false, is_valid) if is_valid || reclaim.is_some() => {
                LendingState::OutOfWindows { since, evicting: reclaim.is_some_and(|due| due <= now) }
            }
            _ => LendingState::PolicyFailed,
        };
        let transition = schedule.and_then(|schedule| schedule.next_transition(now));
        let pause_ends = pauses.iter().map(|pause| pause.until).chain(declared).filter(|end| *end < Timestamp::MAX);
        let times = [reclaim, notice_begins, transition].into_iter().flatten().chain(pause_ends);
        Self { state, changes_at: times.filter(|time| *time > now).min(), reclaim, has_notice, paused_until }
    }
}

impl LendingState {
    /// A vnode's state now, and when time alone next changes it.
    pub fn decide(
        policy: Result<&Policy, Withdrawal>,
        closed: ClosedSince,
        now: Timestamp,
    ) -> (Self, Option<Timestamp>) {
        let course = Course::of(policy, closed, PlannedReclaim::Unknown, &[], now);
        (course.state, course.changes_at)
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
