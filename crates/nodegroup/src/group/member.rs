//! A machine, as far as its group's decisions need it.

use jiff::Timestamp;
use kubeocean_api::nodegroup::{HOLD_ANNOTATION, NodeGroup, REMOVE_FIRST_ANNOTATION, WorkerMachine, machine::Phase};

use crate::{
    problem::Problem,
    provider::{host_of, ssh},
    record::{self, READY, Record},
    settings::HealthRules,
    state::phase,
    worker::{Worker, node, pods::Load},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Life {
    #[default]
    Joining,
    Failed,
    Ready,
    /// With the time from which that calls for a repair.
    Unhealthy(Timestamp),
    Leaving,
    Quarantined,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub name: String,
    pub created: Timestamp,
    pub life: Life,
    pub node_name: Option<String>,
    pub has_joined: bool,
    pub is_outdated: bool,
    pub is_held: bool,
    pub is_marked: bool,
    /// Looked up only when the group shrinks.
    pub load: Load,
    pub complaint: Option<Problem>,
}

impl Member {
    pub fn of(
        machine: &WorkerMachine,
        group: &NodeGroup,
        rules: &HealthRules,
        worker: Option<&Worker>,
        now: Timestamp,
    ) -> Self {
        let status = machine.status.clone().unwrap_or_default();
        let mut complaint = record::complaint(&status.conditions);
        let life = match (phase(machine), worker) {
            (Phase::Quarantined, _) => Life::Quarantined,
            _ if machine.is_deleting() => Life::Leaving,
            (Phase::Failed, _) => Life::Failed,
            (Phase::Running, Some(worker)) => {
                let not_ready = status.conditions.iter().find(|one| one.type_ == READY && one.status != "True");
                let noticed =
                    not_ready.map_or(now, |condition| condition.last_transition_time.0).max(worker.watched_since);
                let node = status.node_name.as_ref().and_then(|name| worker.nodes.get(name));
                let sickness = node::sickness(node.as_deref(), rules, noticed);
                let life = sickness.as_ref().map_or(Life::Ready, |sickness| Life::Unhealthy(sickness.due));
                complaint = sickness.map(|sickness| sickness.problem);
                life
            }
            (Phase::Running, None) if complaint.is_none() => Life::Ready,
            (Phase::Running, None) => Life::Unhealthy(Timestamp::MAX),
            _ => Life::Joining,
        };
        let host = group.spec.provider.ssh.as_ref().zip(host_of(machine).and_then(|host| host.ssh.as_ref()));
        let has_left_pool = host.is_some_and(|(pool, host)| ssh::entry(pool, host).is_none());
        Self {
            name: machine.name().to_owned(),
            created: machine.metadata.creation_timestamp.as_ref().map_or(now, |time| time.0),
            life,
            node_name: status.node_name,
            has_joined: status.join_time.is_some(),
            is_outdated: machine.spec.template != group.spec.template || has_left_pool,
            is_held: machine.is_flagged(HOLD_ANNOTATION),
            is_marked: machine.is_flagged(REMOVE_FIRST_ANNOTATION),
            load: Load::default(),
            complaint,
        }
    }

    pub fn is_staying(&self) -> bool {
        !matches!(self.life, Life::Leaving | Life::Quarantined)
    }

    pub fn is_ready(&self) -> bool {
        self.life == Life::Ready
    }

    /// Whether it has ever been Ready, so that pods may count on it.
    pub fn has_served(&self) -> bool {
        matches!(self.life, Life::Ready | Life::Unhealthy(_))
    }
}
