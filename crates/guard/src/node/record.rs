//! Between a node's decision and its entry in the GuardState.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kubeocean_api::guard::GuardedNode;
use kubeocean_leasing::{
    LendingDecision, Quantity, Resources,
    policy::DEFAULT_MAX_GRACE_SECONDS,
    share::Countdown,
    state::{ClosedSince, LendingState, PlannedReclaim},
};
use serde_json::json;

pub fn instant(time: &Option<Time>) -> Option<Timestamp> {
    time.as_ref().map(|time| time.0)
}

/// What [`Lender::evaluate`](kubeocean_leasing::Lender::evaluate) takes of the last decision.
pub fn history(record: Option<&GuardedNode>) -> (ClosedSince, PlannedReclaim) {
    let Some(record) = record else { return Default::default() };
    let closed =
        ClosedSince { out_of_windows: instant(&record.closed_since), withdrawn: instant(&record.withdrawn_since) };
    (closed, PlannedReclaim::of(instant(&record.reclaim_at)))
}

pub fn countdown(record: &GuardedNode) -> Countdown {
    Countdown {
        over_lease_since: instant(&record.over_lease_since),
        drops_at: instant(&record.lease_drops_at),
        limits_digest: record.limits_digest.and_then(|digest| digest.try_into().ok()),
    }
}

pub fn used(record: &GuardedNode) -> Resources {
    Resources::from_json(&json!(record.used), Quantity::ZERO)
}

/// `opens_at` is when a closed node next takes pods. `used` is filled in when the record is written.
pub fn of(
    decision: &LendingDecision,
    opens_at: Option<Timestamp>,
    countdown: Countdown,
    previous: Option<&GuardedNode>,
    now: Timestamp,
) -> GuardedNode {
    let open = decision.why_closed().is_none();
    let earlier = |field: fn(&GuardedNode) -> &Option<Time>| previous.and_then(|previous| instant(field(previous)));
    let (closed_since, reclaim_at) = match decision.state {
        LendingState::OutOfWindows { since, .. } => (Some(since), decision.reclaim),
        // The borrower can withdraw its own claim for a moment, which must not start a countdown anew.
        LendingState::Withdrawn { .. } => (earlier(|it| &it.closed_since), earlier(|it| &it.reclaim_at)),
        _ => {
            let closing = decision.schedule().filter(|schedule| schedule.is_open(now));
            (closing.and_then(|schedule| schedule.next_transition(now)), decision.reclaim)
        }
    };
    let last_grace = previous.map_or(DEFAULT_MAX_GRACE_SECONDS.into(), |previous| previous.max_grace_seconds);
    GuardedNode {
        open,
        changes_at: if open { decision.changes_at } else { opens_at }.map(Time),
        max_grace_seconds: decision.max_grace_seconds().unwrap_or(last_grace),
        closed_since: closed_since.map(Time),
        withdrawn_since: decision.state.closed_since().withdrawn.map(Time),
        reclaim_at: reclaim_at.map(Time),
        over_lease_since: countdown.over_lease_since.map(Time),
        lease_drops_at: countdown.drops_at.map(Time),
        limits_digest: countdown.limits_digest.map(i64::from),
        used: Default::default(),
    }
}
