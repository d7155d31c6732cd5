//! The state of one reconcile of a WorkerMachine, and the status write that ends it.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kubeocean_api::{
    condition::Conditions,
    nodegroup::{
        NodeGroup, WorkerMachine,
        machine::{MachineStatus, Phase},
    },
};
use kubeocean_runtime::{Requeue, clock};

use super::progress::{Progress, condition_text};
use crate::{
    condition::READY,
    error::{Error, ErrorKind, Result},
    keys::{ClusterKey, GroupKey, MachineKey},
    object::{self, MachineExt},
    settings::Settings,
    state::{Connection, Context},
    worker::Worker,
};

const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);

pub struct MachineReconciler<'a> {
    pub context: &'a Context,
    /// The stored machine. Providers get only this, so they never use a host that has not been written down.
    pub machine: &'a WorkerMachine,
    pub key: MachineKey,
    /// `None` while the group is missing or invalid. No timeout expires then.
    pub settings: Option<Settings>,
    pub now: Timestamp,
    /// The status that this reconcile will write.
    pub status: MachineStatus,
    /// Held from choosing a node name until `status` is written.
    pub identity_lock: Option<tokio::sync::MutexGuard<'a, ()>>,
    group: Option<Arc<NodeGroup>>,
    connection: Connection,
}

impl<'a> MachineReconciler<'a> {
    pub fn new(context: &'a Context, machine: &'a WorkerMachine, connection: Connection) -> Self {
        let group = context.groups.get(&GroupKey::of_machine(machine));
        Self {
            context,
            machine,
            key: MachineKey::of(machine),
            settings: group.as_ref().and_then(|group| Settings::parse(&group.spec).ok()),
            now: clock::now(),
            status: MachineStatus { phase: Some(machine.phase()), ..machine.status.clone().unwrap_or_default() },
            identity_lock: None,
            group,
            connection,
        }
    }

    pub fn worker(&self) -> Result<Arc<Worker>> {
        self.connection.clone()
    }

    pub fn group(&self) -> Result<Arc<NodeGroup>> {
        let name = &self.machine.spec.group_ref.name;
        let not_found = || Error::new(ErrorKind::GroupNotFound, format!("the NodeGroup {name} does not exist"));
        self.group.clone().ok_or_else(not_found)
    }

    /// Returns the current time in whole seconds, as the API server stores it.
    pub fn status_time(&self) -> Time {
        Conditions::after(&[], None, self.now).now()
    }

    pub fn has_expired(&self, start: Timestamp, timeout: SignedDuration) -> bool {
        self.context.deadline(&ClusterKey::of_machine(self.machine), start, timeout) <= self.now
    }

    pub async fn revoke_token(&mut self) -> Result<()> {
        if let Some(id) = &self.status.token_id {
            self.worker()?.tokens.revoke(&self.key, id).await?;
            self.status.token_id = None;
        }
        Ok(())
    }

    /// Writes the status with the step's result as its `Ready` condition, and records an Event if the phase changed.
    pub async fn write_status(mut self, result: &Result<Progress>) -> anyhow::Result<Requeue> {
        let (context, machine) = (self.context, self.machine);
        let (is_ready, text) = (*result == Ok(Progress::Done), condition_text(result));
        let mut conditions = Conditions::after(&self.status.conditions, machine.metadata.generation, self.now);
        conditions.set(READY, is_ready, &text.reason, &text.message);
        self.status.conditions = conditions.finish();
        let previous = machine.status.as_ref();
        object::write_status(&context.machines, machine, previous, &self.status, &text.to_string()).await?;

        match self.status.phase.unwrap_or_default() {
            phase if phase == machine.phase() => {}
            Phase::Failed | Phase::Quarantined => {
                context.events.warning(machine.object_ref(&()), &text.reason, &text.message);
            }
            _ => context.events.normal(machine.object_ref(&()), &text.reason, &text.message),
        }
        Ok(if is_ready { Requeue::ON_CHANGE } else { Requeue::after(self.poll_interval()) })
    }

    /// No watch reports on providers or disruption budgets, so they are polled. The interval grows with the wait.
    fn poll_interval(&self) -> Duration {
        let metadata = &self.machine.metadata;
        let began = [&metadata.deletion_timestamp, &self.status.claim_time, &metadata.creation_timestamp];
        let began = began.into_iter().flatten().next().map_or(self.now, |time| time.0);
        (self.now.duration_since(began).unsigned_abs() / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)
    }
}
