//! Collects from the caches what the sizes of a cluster's groups are decided on.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use kubeocean_api::nodegroup::{
    HOLD_ANNOTATION, NodeGroup, WorkerMachine,
    autoscaling::{AutoscalingStatus, MeasuredNode},
    machine::Phase,
};
use kubeocean_autoscaling::{Cordon, Demand, Group, Machine, MachineState, Party};
use kubeocean_leasing::Lender;

use super::{
    borrowers::{self, Offer},
    node::{self, NextNode, Sample},
    offers::offer_name,
};
use crate::{
    condition::ConditionText,
    error::Result,
    keys::GroupKey,
    object::{MachineExt, ObjectExt},
    scaling::Scaling,
    settings::Settings,
    state::{Context, MachineIndex},
    worker::{
        Worker,
        lending::Lending,
        nodes::Node,
        usage::{NodeClocks, Usage},
    },
};

/// A machine that has had no host for this long is not just slow to get one.
const CLAIMING: SignedDuration = SignedDuration::from_mins(5);
/// One failed join may be the host's fault alone.
const FAILURES_IN_A_ROW: u32 = 2;

pub struct Sources<'a> {
    pub context: &'a Context,
    pub worker: &'a Worker,
    pub usage: &'a Usage,
    /// `None` while no group has or has had offers, and an error if the lending objects cannot be watched.
    pub lending: Option<Result<Arc<Lending>>>,
    pub now: Timestamp,
}

pub struct GroupSnapshot {
    pub object: Arc<NodeGroup>,
    pub priority: i32,
    pub facts: Group,
    /// By the machine's name.
    pub nodes: BTreeMap<String, Arc<Node>>,
    /// The machines that the size no longer counts, and that the group has not deleted yet.
    pub removing: Vec<String>,
    pub measured: Option<MeasuredNode>,
    pub next_node: NextNode,
    pub offers: Vec<Offer>,
    pub borrowers: Option<String>,
}

pub fn stored_status(group: &NodeGroup) -> Option<&AutoscalingStatus> {
    group.status.as_ref()?.autoscaling.as_ref()
}

/// The machines of a group that are not being deleted, oldest first.
pub fn active_machines(context: &Context, group: &NodeGroup) -> Vec<Arc<WorkerMachine>> {
    let mut machines = context.machines.find(&MachineIndex::Group(GroupKey::of(group)));
    machines.retain(|machine| !machine.is_deleting());
    machines.sort_by_key(|machine| (machine.metadata.creation_timestamp.clone(), machine.name().to_owned()));
    machines
}

impl Sources<'_> {
    /// `clocks` gets the clocks of the group's nodes.
    pub fn group(
        &self,
        object: &Arc<NodeGroup>,
        (settings, scaling): (&Settings, &Scaling),
        clocks: &mut HashMap<String, NodeClocks>,
    ) -> GroupSnapshot {
        let (stored, template) = (stored_status(object), &object.spec.template);
        let all = self.context.machines.find(&MachineIndex::Group(GroupKey::of(object)));
        let is_listed =
            |machine: &WorkerMachine| stored.is_some_and(|it| it.removing.iter().any(|it| it == machine.name()));
        let (removing, kept): (Vec<_>, Vec<_>) = active_machines(self.context, object)
            .into_iter()
            .partition(|machine| is_listed(machine) && !machine.is_annotation_true(HOLD_ANNOTATION));
        let node_of = |machine: &Arc<WorkerMachine>| {
            Some((machine.name().to_owned(), self.worker.nodes.cache.get(machine.node_name()?)?))
        };
        let nodes: BTreeMap<_, _> = kept.iter().filter_map(node_of).collect();
        let machine =
            |it: &Arc<WorkerMachine>| self.machine(it, it.spec.template != *template, nodes.get(it.name()), clocks);
        let machines: Vec<_> = kept.iter().map(machine).collect();

        let current = machines.iter().filter(|machine| machine.state == MachineState::Ready && !machine.is_outdated);
        let samples = current.filter_map(|machine| nodes.get(&machine.name)).filter_map(|node| {
            Some(Sample { node: node.details.as_deref()?, overhead: self.usage.of_node(&node.name).overhead })
        });
        let measured = node::measure(template, &Vec::from_iter(samples), stored.and_then(|it| it.node.as_ref()));
        let next_node = NextNode::of(object, scaling, measured.as_ref());
        let (offers, borrowers) = self.offers(scaling, &next_node, settings.join_timeout);
        let leases = offers.iter().map(|offer| (Party::Borrower(offer.binding.clone()), offer.lease.clone()));

        let failure = object.status.as_ref().and_then(|status| status.last_failure.as_ref());
        // A machine that was put on hold just after it was chosen counts again.
        let held_back = kept.iter().filter(|machine| is_listed(machine)).count();
        // An edit may have fixed what the scheduler objected to.
        let unedited = stored.filter(|stored| stored.observed_generation == object.metadata.generation);
        let facts = Group {
            name: object.name().to_owned(),
            size: stored.map_or(kept.len(), |stored| usize::from(stored.size) + held_back),
            min: scaling.min_at(self.now),
            max: scaling.max,
            borrowed: stored.map_or(0, |stored| stored.borrowed.into()),
            borrowed_max: scaling.borrowed_max.unwrap_or(0),
            scale_down_after: scaling.scale_down_after,
            is_paused: object.spec.paused,
            is_failing: failure.is_some_and(|failure| failure.count >= FAILURES_IN_A_ROW),
            rooms: leases.chain([(Party::Owner, next_node.room.clone())]).collect(),
            leaving: removing.len()
                + all.iter().filter(|it| it.is_deleting() && it.phase() != Phase::Quarantined).count(),
            refused: unedited.into_iter().flat_map(|stored| stored.refused.clone()).collect(),
            machines,
        };
        let removing = removing.iter().map(|machine| machine.name().to_owned()).collect();
        let (object, priority) = (object.clone(), scaling.priority);
        GroupSnapshot { object, priority, facts, nodes, removing, measured, next_node, offers, borrowers }
    }

    fn machine(
        &self,
        machine: &WorkerMachine,
        is_outdated: bool,
        node: Option<&Arc<Node>>,
        next_clocks: &mut HashMap<String, NodeClocks>,
    ) -> Machine {
        let created = machine.metadata.creation_timestamp.as_ref().map_or(self.now, |time| time.0);
        let conditions = machine.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let has_fault = ConditionText::of_not_ready(conditions).is_some_and(|text| text.activity().is_none());
        let state = match machine.phase() {
            Phase::Pending if has_fault || self.now.duration_since(created) >= CLAIMING => MachineState::WithoutHost,
            Phase::Running if node.is_some_and(|node| node.is_ready()) => MachineState::Ready,
            Phase::Running => MachineState::Unhealthy,
            _ => MachineState::Joining,
        };
        let cordon = match node.filter(|node| node.is_cordoned) {
            Some(node) => node.cordoned_for_scale_down.map_or(Cordon::Theirs, Cordon::Ours),
            None => Cordon::None,
        };
        let name = machine.node_name().unwrap_or(machine.name());
        let (usage, all_clocks) = (self.usage.of_node(name), self.usage.clocks.lock());
        let mut clocks = all_clocks.nodes.get(name).copied().unwrap_or_default();
        let is_available = (state, cordon) == (MachineState::Ready, Cordon::None);
        let available_since = clocks.last_unavailable.filter(|_| is_available).unwrap_or(created);
        let owner_idle_since =
            available_since.max(all_clocks.watched_since).max(clocks.last_owned_pod.unwrap_or(created));
        if !is_available {
            clocks.last_unavailable = Some(self.now);
        }
        next_clocks.insert(name.to_owned(), clocks);
        Machine {
            name: machine.name().to_owned(),
            is_held: machine.is_annotation_true(HOLD_ANNOTATION),
            workloads: usage.workloads,
            busy_since: usage.busy_since,
            idle_since: owner_idle_since.max(clocks.last_leased_pod.unwrap_or(created)),
            owner_idle_since,
            available_since,
            created,
            state,
            is_outdated,
            cordon,
        }
    }

    fn offers(&self, scaling: &Scaling, node: &NextNode, join_timeout: SignedDuration) -> (Vec<Offer>, Option<String>) {
        match self.lending.as_ref().filter(|_| scaling.borrowed_max.is_some()) {
            None => (Vec::new(), None),
            Some(Err(error)) => (Vec::new(), Some(error.message.clone())),
            Some(Ok(lending)) => {
                let (policies, pauses) = (lending.policies.all(), lending.pauses.all());
                let lender = Lender::new(policies.iter().map(Arc::as_ref), pauses.iter().map(Arc::as_ref));
                let (offers, text) =
                    borrowers::offers(node, join_timeout, (&lender, &self.usage.mounts.all()), self.now);
                (offers, Some(text))
            }
        }
    }

    pub fn demands(&self, groups: &[GroupSnapshot]) -> Vec<Demand> {
        let nodes: Vec<_> = groups.iter().map(|group| group.next_node.shape()).collect();
        let mut demands = self.usage.with_waiting_pods(|pods| Demand::of_owner(pods.iter().copied(), &nodes));
        let Some(Ok(lending)) = &self.lending else { return demands };
        let mut answered = BTreeMap::<_, Vec<_>>::new();
        for (index, group) in groups.iter().enumerate() {
            for offer in &group.offers {
                let stored = lending.offers.get(&format!("{}/{}", offer.namespace, offer_name(&group.object)));
                answered.entry(&offer.binding).or_default().extend(stored.map(|stored| (index, stored)));
            }
        }
        for (binding, stored) in answered {
            let answers = stored.iter().map(|(index, offer)| (*index, borrowers::answer(offer, self.now)));
            demands.extend(Demand::of_borrower(binding, answers));
        }
        demands
    }
}
