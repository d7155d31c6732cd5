//! Decides what one node admits, and which of the borrower's pods there must go.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kubeocean_api::guard::GuardedNode;
use kubeocean_leasing::{
    Lender, LendingDecision, Resources,
    decision::Borrower,
    pause::Pause,
    policy::Policy,
    reclaim::LeasedPod,
    selector::Selector,
    share::{Countdown, Excess, Neighbours, Share},
    state::LendingState,
};

use super::{
    admission::{Checked, LEEWAY, PATIENCE},
    read::LendersNode,
    record::{self, instant},
};
use crate::pod::{BorrowersPod, OtherPod, PodId};

/// A syncer that works goes first, since it tells the pods why.
const HEAD_START: SignedDuration = SignedDuration::from_secs(1);

pub struct NodeSnapshot {
    pub now: Timestamp,
    /// If not, no pod is judged against a lease. Reclaims go on.
    pub is_current: bool,
    pub borrower: String,
    pub has_anchor: bool,
    pub policies: Vec<Arc<Policy>>,
    pub pauses: Vec<Arc<Pause>>,
    pub node: Option<Arc<LendersNode>>,
    pub pods: Vec<Arc<BorrowersPod>>,
    pub other_pods: Vec<Arc<OtherPod>>,
    pub previous: Option<Arc<NodeState>>,
    /// `None` if no guard ran before this one, and otherwise its record of the node if it had one.
    pub stored: Option<Option<GuardedNode>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeState {
    pub record: GuardedNode,
    /// Whether the node is lent or has pods, and so belongs in the GuardState.
    pub is_listed: bool,
    /// The lease, while the node is open.
    pub lent: Option<Resources>,
    pub checked: Checked,
    /// When the pods in excess go.
    excess_due: Option<Timestamp>,
    reclaim: Option<Reclaim>,
}

/// Since when a reclaim has been due, and the pods that it still waits for.
type Reclaim = (Timestamp, Vec<PodId>);

impl NodeState {
    pub fn is_published_alike(&self, other: &Self) -> bool {
        self.is_listed == other.is_listed && (!self.is_listed || self.record == other.record)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Reclaim,
    Excess,
    BeyondLease,
    Unplaced,
}

impl Cause {
    pub const ALL: [Self; 4] = [Self::Reclaim, Self::Excess, Self::BeyondLease, Self::Unplaced];

    pub fn in_words(self) -> &'static str {
        match self {
            Self::Reclaim => "the node is reclaimed",
            Self::Excess => "the lease has fallen below what the pods request",
            Self::BeyondLease => "the pod never fitted the lease",
            Self::Unplaced => "the node closed before the pod was placed",
        }
    }
}

pub struct Deletion {
    pub pod: Arc<BorrowersPod>,
    pub grace: i64,
    pub cause: Cause,
}

/// How a reclaim has moved on since the last decision.
#[derive(Default)]
pub struct Progress {
    pub pods_gone: usize,
    /// From when it was due until now, if the last pod has gone.
    pub took: Option<SignedDuration>,
}

pub struct NodePlan {
    pub state: Option<NodeState>,
    pub deletions: Vec<Deletion>,
    pub progress: Progress,
    pub requeue_at: Option<Timestamp>,
}

pub fn plan_node(snapshot: &NodeSnapshot) -> NodePlan {
    let NodeSnapshot { now, pods, previous, .. } = snapshot;
    let last = previous.as_ref().map(|state| &state.record).or(snapshot.stored.as_ref().and_then(Option::as_ref));
    let lender = Lender::new(snapshot.policies.iter().map(|it| &**it), snapshot.pauses.iter().map(|it| &**it));
    let neighbours =
        Neighbours::sort(&lender, &snapshot.borrower, snapshot.other_pods.iter().map(|it| it.as_neighbour()));
    let decide = |time| {
        // The binding's own selector can only take less, and is the borrower's business.
        let borrower =
            Borrower { node_selector: &Ok(Selector::default()), is_unbinding: false, has_anchor: snapshot.has_anchor };
        let node = snapshot.node.as_deref().map(LendersNode::for_leasing);
        lender.evaluate(&snapshot.borrower, borrower, node, record::history(last), time)
    };
    let decision = decide(*now);
    let share = Share::of(&decision, &lender, &neighbours);
    let lease_soon = || Some(Share::of(&decide(after(*now, LEEWAY)), &lender, &neighbours)?.lease);
    let (checked, failing) = match (earlier_checks(snapshot, share.is_some()), snapshot.is_current) {
        (earlier, true) => earlier.check(pods, share.as_ref().map(|share| &share.lease), lease_soon, *now),
        (earlier, false) => (earlier, Vec::new()),
    };
    // The first guard has seen no other limits, so it takes none to have dropped.
    let as_found = || Some(share.as_ref()?.countdown(None, Countdown::default()));
    let (excess, countdown) =
        excess(snapshot, share.as_ref(), &checked, last.map(record::countdown).or_else(as_found).unwrap_or_default());
    let reopens = decision.schedule().and_then(|schedule| schedule.next_transition(*now));
    let record =
        record::of(&decision, reopens.filter(|time| decide(*time).why_closed().is_none()), countdown, last, *now);

    let reclaim_due = reclaim_due(snapshot, &decision, &record);
    let victims = |pod: &BorrowersPod| {
        excess.as_ref().filter(|excess| excess.victims.iter().any(|uid| *uid == *pod.uid)).map(|it| it.due)
    };
    let judged_at = checked.failing_since.map(|since| after(since, PATIENCE));
    let deadlines = |pod: &Arc<BorrowersPod>| {
        [
            (judged_at.filter(|_| failing.contains(pod)), Cause::BeyondLease),
            (reclaim_due.map(|due| after(due, HEAD_START)), Cause::Reclaim),
            (victims(pod).map(|due| after(due, HEAD_START)), Cause::Excess),
            ((!pod.is_placed && decision.state != LendingState::Open).then_some(*now), Cause::Unplaced),
        ]
    };
    let deletion = |pod: &Arc<BorrowersPod>| {
        let (_, cause) = deadlines(pod).into_iter().find(|(due, _)| due.is_some_and(|due| due <= *now))?;
        // Zero would remove the pod's record while its containers still run.
        let grace = if cause == Cause::BeyondLease { 1 } else { pod.grace.min(record.max_grace_seconds).max(1) };
        pod.deletion_grace.is_none_or(|under_way| grace < under_way).then(|| Deletion {
            pod: pod.clone(),
            grace,
            cause,
        })
    };
    let excess_due = excess.as_ref().map(|excess| excess.due);
    let (reclaim, progress) = follow_reclaim(snapshot, reclaim_due, excess_due, |pod| victims(pod).is_some());
    let own_times = pods.iter().flat_map(deadlines).map(|(due, _)| due).chain([reclaim_due, excess_due]);
    let times = own_times.chain([decision.changes_at, share.as_ref().and_then(|share| share.changes_at)]);
    NodePlan {
        deletions: pods.iter().filter_map(deletion).collect(),
        requeue_at: times.flatten().filter(|time| time > now).min(),
        progress,
        state: (snapshot.node.is_some() || !pods.is_empty()).then(|| NodeState {
            is_listed: snapshot.node.is_some() && (decision.policy.is_some() || !pods.is_empty()),
            lent: share.filter(|_| record.open).map(|share| share.lease),
            record: record.clone(),
            checked: checked.clone(),
            excess_due,
            reclaim,
        }),
    }
}

fn after(time: Timestamp, delay: SignedDuration) -> Timestamp {
    time.saturating_add(delay).unwrap_or(time)
}

fn earlier_checks(snapshot: &NodeSnapshot, has_lease: bool) -> Checked {
    match (&snapshot.previous, &snapshot.stored) {
        (Some(previous), _) => previous.checked.clone(),
        (None, Some(stored)) if has_lease => Checked::allowing(stored.as_ref().map(record::used).unwrap_or_default()),
        (None, _) => Checked::passing(&snapshot.pods),
    }
}

fn excess(
    snapshot: &NodeSnapshot,
    share: Option<&Share>,
    checked: &Checked,
    recorded: Countdown,
) -> (Option<Excess>, Countdown) {
    if !snapshot.is_current {
        return (None, recorded);
    }
    let staying = snapshot.pods.iter().filter(|pod| pod.deletion_grace.is_none());
    let leased = staying.filter_map(|pod| {
        let requests = checked.granted(pod)?;
        Some(LeasedPod { key: pod.uid.to_string(), priority: pod.priority, created: pod.created, requests })
    });
    let excess = share
        .filter(|share| share.can_evict(recorded))
        .and_then(|share| share.excess(&Vec::from_iter(leased), recorded, snapshot.now));
    let countdown = share.map(|share| share.countdown(excess.as_ref(), recorded)).unwrap_or_default();
    (excess, countdown)
}

/// When all the node's pods are to go.
fn reclaim_due(snapshot: &NodeSnapshot, decision: &LendingDecision, record: &GuardedNode) -> Option<Timestamp> {
    let LendingState::Withdrawn { evicting, .. } = decision.state else { return decision.reclaim };
    let under_way = snapshot.previous.as_ref().and_then(|previous| Some(previous.reclaim.as_ref()?.0));
    let withdrawal = if evicting { under_way.or(Some(snapshot.now)) } else { decision.changes_at };
    withdrawal.into_iter().chain(instant(&record.reclaim_at)).min()
}

/// A reclaim lasts from when it is due until its last pod has ended, whoever deleted them.
fn follow_reclaim(
    snapshot: &NodeSnapshot,
    all_due: Option<Timestamp>,
    excess_due: Option<Timestamp>,
    is_victim: impl Fn(&BorrowersPod) -> bool,
) -> (Option<Reclaim>, Progress) {
    let (now, previous) = (snapshot.now, snapshot.previous.as_deref());
    let under_way = previous.and_then(|previous| previous.reclaim.as_ref());
    let [all_due, excess_due, earlier_excess] =
        [all_due, excess_due, previous.and_then(|it| it.excess_due)].map(|due| due.filter(|due| *due <= now));
    let Some(since) = under_way.map(|(since, _)| *since).or(all_due).or(excess_due).or(earlier_excess) else {
        return Default::default();
    };
    let is_going = |pod: &&Arc<BorrowersPod>| {
        all_due.is_some() || pod.deletion_grace.is_some() || excess_due.is_some() && is_victim(pod)
    };
    let going: Vec<_> = snapshot.pods.iter().filter(is_going).map(|pod| pod.id()).collect();
    let was_going = under_way.map_or(&[][..], |(_, pods)| pods);
    let present = Vec::from_iter(snapshot.pods.iter().map(|pod| pod.id()));
    let pods_gone = was_going.iter().filter(|earlier| !present.contains(earlier)).count();
    let took = (going.is_empty() && pods_gone > 0).then(|| now.duration_since(since));
    ((!going.is_empty()).then_some((since, going)), Progress { pods_gone, took })
}
