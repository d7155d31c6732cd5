//! Collects what a group's plan is computed from: first from the caches, and before a change from the API servers.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::api::ListParams;
use kubeocean_api::nodegroup::{
    HOLD_ANNOTATION, NodeGroup, REMOVE_FIRST_ANNOTATION, WorkerMachine, autoscaling::AutoscalingStatus, group::Failure,
    machine::Phase,
};
use kubeocean_autoscaling::Workloads;
use kubeocean_runtime::clock;

use super::{
    machine::{MachineHealth, MachineSnapshot},
    plan::{self, Plan},
};
use crate::{
    condition::{self, ConditionText},
    error::{Error, Result},
    health,
    keys::{ClusterKey, GroupKey},
    object::{MachineExt, ObjectExt, template_hash},
    settings::{HealthRules, Settings},
    state::{Connection, Context, MachineIndex},
    worker::{Worker, nodes::Node},
};

const CONCURRENT_READS: usize = 8;

pub struct GroupSnapshot<'a> {
    context: &'a Context,
    pub group: &'a NodeGroup,
    pub connection: Connection,
    pub now: Timestamp,
    /// The group's WorkerMachines.
    pub objects: Vec<Arc<WorkerMachine>>,
    /// What runs on each node, by the node's name.
    workloads: HashMap<String, Workloads>,
    /// The Nodes that were read from the API server, by name. They take precedence over the cache.
    live_nodes: HashMap<String, Option<Arc<Node>>>,
}

impl<'a> GroupSnapshot<'a> {
    pub fn from_caches(context: &'a Context, group: &'a NodeGroup, connection: Connection) -> Self {
        Self {
            context,
            group,
            connection,
            now: clock::now(),
            objects: context.machines.find(&MachineIndex::Group(GroupKey::of(group))),
            workloads: HashMap::new(),
            live_nodes: HashMap::new(),
        }
    }

    /// Lists the machines from the API server. The cache may lack one whose creation was never answered.
    pub async fn list_machines(&mut self) -> Result<()> {
        let objects = self.context.machines.objects().within(self.group.namespace_str());
        let machines = objects.list(&ListParams::default()).await?.into_iter().filter_map(WorkerMachine::decode);
        self.objects =
            machines.filter(|machine| machine.spec.group_ref.name == self.group.name()).map(Arc::new).collect();
        Ok(())
    }

    /// Lists the pods of each node, so that a scale-down can take the nodes that lose least.
    pub async fn list_workloads(&mut self, worker: &Worker) -> Result<()> {
        let active = self.objects.iter().filter(|machine| !machine.is_deleting());
        let reads = active
            .filter_map(|machine| machine.node_name())
            .map(async |node| Ok::<_, Error>((node.to_owned(), worker.pods.workloads_on(node).await?)));
        self.workloads = stream::iter(reads).buffer_unordered(CONCURRENT_READS).try_collect().await?;
        Ok(())
    }

    /// Reads the Nodes of these machines from the API server. Returns false if there was none left to read.
    pub async fn read_live_nodes(&mut self, worker: &Worker, machines: &[String]) -> Result<bool> {
        let chosen = self.objects.iter().filter(|machine| machines.iter().any(|name| name == machine.name()));
        // Only a running machine's health depends on its Node.
        let nodes =
            chosen.filter(|machine| machine.phase() == Phase::Running).filter_map(|machine| machine.node_name());
        let reads = nodes
            .filter(|node| !self.live_nodes.contains_key(*node))
            .map(async |node| Ok::<_, Error>((node.to_owned(), worker.nodes.get_live(node).await?)));
        let read: Vec<_> = stream::iter(reads).buffer_unordered(CONCURRENT_READS).try_collect().await?;
        let has_read = !read.is_empty();
        self.live_nodes.extend(read);
        Ok(has_read)
    }

    pub fn has_live_nodes(&self) -> bool {
        !self.live_nodes.is_empty()
    }

    /// `status.autoscaling`, while the spec asks for autoscaling.
    fn autoscaled(&self) -> Option<&AutoscalingStatus> {
        self.group.spec.autoscaling.as_ref().and(self.group.status.as_ref()?.autoscaling.as_ref())
    }

    fn is_unneeded(&self, machine: &WorkerMachine) -> bool {
        self.autoscaled().is_some_and(|status| status.removing.iter().any(|name| name == machine.name()))
    }

    /// How many machines to keep. It includes those that autoscaling has chosen, so that no other goes in their place.
    pub fn count(&self) -> usize {
        let active = self.objects.iter().filter(|machine| !machine.is_deleting());
        match (&self.group.spec.autoscaling, self.autoscaled()) {
            (None, _) => self.group.spec.count.into(),
            (Some(_), None) => active.count(),
            (Some(_), Some(status)) => usize::from(status.size) + active.filter(|it| self.is_unneeded(it)).count(),
        }
    }

    pub fn settings(&self) -> Result<Settings> {
        Settings::for_count(&self.group.spec, self.count())
    }

    pub fn plan(&self) -> Result<Plan> {
        let machines = self.machines();
        Ok(plan::plan(&machines, &self.settings()?, self.last_failure(&machines).as_ref(), self.now))
    }

    /// Returns the machines in the order of their names.
    pub fn machines(&self) -> Vec<MachineSnapshot> {
        let rules = self.settings().map(|settings| settings.health).unwrap_or_default();
        let cluster = self.context.cluster(&ClusterKey::of_group(self.group)).ok();
        let provider = self.context.provider_of(self.group).ok();
        let snapshot = |machine: &Arc<WorkerMachine>| {
            let is_host_withdrawn =
                provider.as_ref().zip(machine.host()).is_some_and(|(provider, host)| provider.is_withdrawn(host));
            // A machine that has no host yet must not join by a method that the cluster no longer uses.
            let has_old_join_method = machine.phase() == Phase::Pending
                && cluster.as_ref().is_some_and(|cluster| machine.spec.join != cluster.spec.join);
            let (health, not_ready) = self.health(machine, &rules);
            MachineSnapshot {
                name: machine.name().to_owned(),
                created: machine.metadata.creation_timestamp.as_ref().map_or(self.now, |time| time.0),
                health,
                not_ready,
                has_joined: machine.status.as_ref().is_some_and(|status| status.join_time.is_some()),
                is_outdated: machine.spec.template != self.group.spec.template
                    || is_host_withdrawn
                    || has_old_join_method,
                is_held: machine.is_annotation_true(HOLD_ANNOTATION),
                remove_first: machine.is_annotation_true(REMOVE_FIRST_ANNOTATION),
                is_unneeded: self.is_unneeded(machine),
                workloads: machine.node_name().and_then(|node| self.workloads.get(node)).copied().unwrap_or_default(),
            }
        };
        let mut machines: Vec<_> = self.objects.iter().map(snapshot).collect();
        machines.sort_by(|one, other| one.name.cmp(&other.name));
        machines
    }

    pub fn last_failure(&self, machines: &[MachineSnapshot]) -> Option<Failure> {
        let previous = self.group.status.as_ref().and_then(|status| status.last_failure.as_ref());
        plan::last_failure(previous, machines, self.count(), &template_hash(&self.group.spec.template), self.now)
    }

    /// Returns a machine's health, and why it is not Ready.
    fn health(&self, machine: &WorkerMachine, rules: &HealthRules) -> (MachineHealth, Option<ConditionText>) {
        let conditions = machine.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let stored = ConditionText::of_not_ready(conditions);
        let worker = match (machine.phase(), &self.connection) {
            (Phase::Quarantined, _) => return (MachineHealth::Quarantined, stored),
            _ if machine.is_deleting() => return (MachineHealth::Deleting, stored),
            (Phase::Failed, _) => return (MachineHealth::Failed, stored),
            (Phase::Running, Ok(worker)) => worker,
            // During an outage the stored condition stands, and no repair is due.
            (Phase::Running, Err(_)) if stored.is_none() => return (MachineHealth::Ready, None),
            (Phase::Running, Err(_)) => return (MachineHealth::Unhealthy(Timestamp::MAX), stored),
            _ => return (MachineHealth::Joining, stored),
        };
        let first_seen = condition::not_ready(conditions).map_or(self.now, |ready| ready.last_transition_time.0);
        let node = machine.node_name().and_then(|name| match self.live_nodes.get(name) {
            Some(live) => live.clone(),
            None => worker.nodes.cache.get(name),
        });
        let cluster = ClusterKey::of_group(self.group);
        let conditions = health::unhealthy_conditions(node.as_deref(), rules, first_seen);
        let deadlines =
            conditions.iter().map(|found| (self.context.deadline(&cluster, found.since, found.timeout), found));
        match deadlines.min_by_key(|(repair_at, _)| *repair_at) {
            Some((repair_at, condition)) => (MachineHealth::Unhealthy(repair_at), Some(condition.into())),
            None => (MachineHealth::Ready, None),
        }
    }
}
