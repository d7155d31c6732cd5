//! One borrower's share of a node: its own limits, within what the borrowers with older policies leave.
//!
//! It follows from the worker's objects alone, so every syncer, the guard and the CLI come to the same shares.

mod excess;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use jiff::{SignedDuration, Timestamp};

pub use self::excess::{Countdown, Excess};
use crate::{
    LendingDecision, Resources,
    decision::{Lender, Node},
    policy::Policy,
    resources::{CPU, PODS, unit},
    state::{ClosedSince, Course, LendingState, PlannedReclaim},
};

/// How many edges are looked at within one notice.
const MOST_EDGES: usize = 64;

/// An unfinished pod on the node that is not the borrower's own.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour<'a> {
    pub namespace: &'a str,
    /// Whether a syncer of another mount namespace has marked it. That tells a leased pod whose policy is gone.
    pub is_marked: bool,
    pub requests: &'a Resources,
}

/// What the pods on a node request, other than the borrower's own.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Neighbours<'a> {
    pub owners_use: Resources,
    /// By mount namespace.
    pub borrowers: BTreeMap<&'a str, Resources>,
}

impl<'a> Neighbours<'a> {
    /// `binding` names the borrower whose own pods are not among `pods`.
    pub fn sort(lender: &Lender, binding: &str, pods: impl IntoIterator<Item = Neighbour<'a>>) -> Self {
        let others = lender.policies.iter().filter(|policy| policy.binding() != binding);
        let mounts: Vec<_> = others.filter_map(|policy| policy.mount_namespace()).collect();
        let mut sorted = Self::default();
        for Neighbour { namespace, is_marked, requests } in pods {
            let is_leased = is_marked || mounts.contains(&namespace);
            if is_leased { sorted.borrowers.entry(namespace).or_default() } else { &mut sorted.owners_use }
                .add(requests);
        }
        sorted
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Share {
    /// What new pods must fit, whether or not the vnode is open. Under notice of a drop it has dropped already.
    pub lease: Resources,
    /// What the owner's pods and those of the other borrowers leave. It is below the lease while those must yet go.
    pub room: Resources,
    /// What the older borrowers leave, if they take anything.
    pub left: Option<Resources>,
    /// When time alone may next change the share.
    pub changes_at: Option<Timestamp>,
    /// The next edge, if the lease drops there.
    pub drops_at: Option<Timestamp>,
    /// The lease without any coming drop.
    present: Resources,
    /// Each edge within the notice at which pods go, and what the rest must then fit.
    coming: Vec<(Timestamp, Resources)>,
    allocatable: Resources,
    period: SignedDuration,
    notice: Option<SignedDuration>,
    /// Whether the policy evicts whenever pods exceed the lease, and whether it does after its limits have dropped.
    evicts_always: bool,
    is_forced: bool,
    /// `None` while neither a window nor an older borrower can lower the lease.
    limits_digest: Option<u32>,
}

/// The borrowers of one node that come before the one in question.
struct Queue<'a> {
    lender: &'a Lender<'a>,
    node: Node<'a>,
    owners_use: &'a Resources,
    /// The requests of leased pods that no policy on this node speaks for.
    unranked: Resources,
    /// Oldest first, each with what its pods request.
    older: Vec<(&'a Policy, Resources)>,
    has_younger: bool,
}

impl Share {
    /// `None` unless a valid policy governs the node.
    pub fn of(decision: &LendingDecision, lender: &Lender, neighbours: &Neighbours) -> Option<Self> {
        let (policy, terms, now) = (decision.policy?, decision.terms()?, decision.now);
        let queue = Queue::before(policy, lender, decision.node?, neighbours);
        let (present, left) = queue.share(policy, now);
        let mut room = queue.free();
        neighbours.borrowers.values().for_each(|running| room.subtract(running));
        let mut lease = present.clone();
        if queue.has_younger {
            leave_pod_slots(&mut lease, left.as_ref().unwrap_or(&queue.unclaimed()), policy, now);
        }
        let mut share = Self {
            lease,
            changes_at: None,
            drops_at: None,
            coming: Vec::new(),
            allocatable: queue.node.allocatable.clone(),
            period: policy.reclaim_period(),
            notice: terms.notice,
            evicts_always: terms.evict_over_lease_after.is_some(),
            is_forced: terms.reclaim_after.is_some(),
            limits_digest: (terms.schedule.has_window_limits() || !queue.older.is_empty())
                .then(|| queue.digest(policy, now)),
            present,
            left,
            room,
        };
        share.look_ahead(&queue, policy, now);
        Some(share)
    }

    /// How long before an edge its notice begins. The eviction is a period after the edge.
    fn lead(&self) -> SignedDuration {
        (self.notice.unwrap_or_default() - self.period).max(SignedDuration::ZERO)
    }

    /// Finds the next edge, and the drops of which notice has been given.
    fn look_ahead(&mut self, queue: &Queue, policy: &Policy, now: Timestamp) {
        let (mut cursor, mut before) = (now, self.present.clone());
        for _ in 0..MOST_EDGES {
            let Some(edge) = queue.next_edge(policy, cursor) else { return };
            let (lease, left) = queue.share(policy, edge);
            let drops = !before.is_within(&lease);
            if cursor == now {
                (self.changes_at, self.drops_at) = (Some(edge), drops.then_some(edge));
            }
            if let Some(begins) = edge.checked_sub(self.lead()).ok().filter(|begins| *begins > now) {
                self.changes_at = self.changes_at.min(Some(begins));
                return;
            }
            // A drop that is over within the period evicts nothing.
            let (later, left_later) = queue.share(policy, edge.checked_add(self.period).unwrap_or(edge));
            let holds_to_lease = self.evicts_always || self.is_forced;
            let bounds = if holds_to_lease { Some((lease.clone(), later)) } else { left.zip(left_later) };
            if let Some((mut bound, later)) = bounds.filter(|_| drops) {
                bound.raise_to(&later);
                self.lease.lower_to(&bound);
                self.coming.push((edge, bound));
            }
            (cursor, before) = (edge, lease);
        }
    }
}

impl<'a> Queue<'a> {
    fn before(policy: &Policy, lender: &'a Lender, node: Node<'a>, neighbours: &'a Neighbours) -> Self {
        let others = lender.policies.iter().filter(|other| other.binding() != policy.binding());
        let mounts: BTreeMap<_, _> =
            others.filter_map(|other| Some((other.binding(), other.mount_namespace()?))).collect();
        let (mut running, mut older, mut has_younger) = (neighbours.borrowers.clone(), Vec::new(), false);
        for (binding, mount) in mounts {
            if let Some(governing) = lender.ranking(binding).governing(node.name, node.labels) {
                let running = running.remove(mount).unwrap_or_default();
                older.extend((governing.rank() < policy.rank()).then_some((governing, running)));
                has_younger |= governing.rank() > policy.rank();
            }
        }
        older.sort_by(|a, b| a.0.rank().cmp(&b.0.rank()));
        let mut unranked = Resources::default();
        running.values().for_each(|requests| unranked.add(requests));
        Self { lender, node, owners_use: &neighbours.owners_use, unranked, older, has_younger }
    }

    fn free(&self) -> Resources {
        let free = |(name, total)| (str::to_owned(name), total - self.owners_use.get(name));
        self.node.allocatable.iter().map(free).collect()
    }

    fn unclaimed(&self) -> Resources {
        let mut free = self.free();
        free.subtract(&self.unranked);
        free
    }

    fn course(&self, policy: &Policy, time: Timestamp) -> Course {
        let pauses = self.lender.pauses_of(policy.binding(), Some(self.node.name), time);
        Course::of(Ok(policy), ClosedSince::default(), PlannedReclaim::Unknown, &pauses, time)
    }

    fn is_open(&self, older: &Policy, time: Timestamp) -> bool {
        older.is_served() && self.course(older, time).state == LendingState::Open
    }

    /// Another build may give another number, which at worst evicts what exceeds the share anyway.
    fn digest(&self, policy: &Policy, time: Timestamp) -> u32 {
        let open = self.older.iter().map(|(older, _)| *older).filter(|older| self.is_open(older, time));
        let limits = |policy: &Policy| Some(policy.terms.as_ref().ok()?.limits_at(time).summary());
        BuildHasherDefault::<DefaultHasher>::new().hash_one(Vec::from_iter(open.chain([policy]).map(limits))) as u32
    }

    /// A policy's lease at `time`, and what the older ones leave if they take anything.
    fn share(&self, policy: &Policy, time: Timestamp) -> (Resources, Option<Resources>) {
        let lease = |policy: &Policy, left: &Resources| {
            let Ok(terms) = &policy.terms else { return Resources::default() };
            let own = terms.limits_at(time).lease(self.node.allocatable, self.owners_use);
            own.iter().map(|(name, most)| (name.to_owned(), most.min(left.get(name).round_down(unit(name))))).collect()
        };
        let (mut left, mut is_taken) = (self.unclaimed(), false);
        for (older, running) in &self.older {
            let mut taken = if self.is_open(older, time) { lease(older, &left) } else { Resources::default() };
            leave_pod_slots(&mut taken, &left, older, time);
            taken.raise_to(running);
            left.subtract(&taken);
            is_taken |= !taken.is_zero();
        }
        (lease(policy, &left), is_taken.then_some(left))
    }

    /// When the limits of this policy or an older one next change, or an older one opens or closes.
    fn next_edge(&self, policy: &Policy, after: Timestamp) -> Option<Timestamp> {
        let older = || self.older.iter().map(|(older, _)| *older).filter(|older| older.is_served());
        let limits = older().chain([policy]).filter_map(|policy| policy.terms.as_ref().ok()?.next_limits(after));
        // A closed policy's own reclaim counts from `after`, and changes no share.
        let changes = |older: &Policy| match self.course(older, after) {
            Course { state: LendingState::Open, changes_at, .. } => changes_at,
            Course { paused_until, .. } => {
                older.terms.as_ref().ok()?.schedule.paused(paused_until).next_transition(after)
            }
        };
        limits.chain(older().filter_map(changes)).min()
    }
}

/// Every pod needs a slot, and few policies name `pods`. One that does not would leave a younger borrower none, so it takes
/// the same part of the slots as of the CPUs that are `left`.
fn leave_pod_slots(lease: &mut Resources, left: &Resources, policy: &Policy, time: Timestamp) {
    let names_slots = policy.terms.as_ref().is_ok_and(|terms| terms.limits_at(time).names(PODS));
    if !names_slots && lease.get(CPU) < left.get(CPU) {
        let slots = left.get(PODS).fraction(lease.get(CPU), left.get(CPU)).round_up(unit(PODS));
        if slots < lease.get(PODS) {
            lease.set(PODS, slots);
        }
    }
}
