//! One machine, from its claim to its release. Each reconcile takes one step, and writes the status once.

mod joining;
mod leaving;
mod stage;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kubeocean_api::{
    condition::Conditions,
    nodegroup::{
        NodeGroup, WorkerMachine,
        machine::{MachineStatus, Phase},
    },
};
use kubeocean_runtime::Requeue;
use kubeocean_runtime::clock;

use crate::{
    problem::Problem,
    record::{self, READY, Record},
    settings::Settings,
    state::{Controller, Link, phase},
    worker::Worker,
};

const FIRST_LOOK: Duration = Duration::from_secs(1);
const LAST_LOOK: Duration = Duration::from_secs(30);

/// An error from a step says what the machine waits for, and becomes its condition.
struct Step<'a> {
    controller: &'a Controller,
    /// As it is on record. Hosts and tokens are only ever used from here, never from `status`.
    machine: &'a WorkerMachine,
    group: Option<Arc<NodeGroup>>,
    /// `None` while the group is missing or invalid. No deadline passes then.
    settings: Option<Settings>,
    link: Link,
    now: Timestamp,
    status: MachineStatus,
    /// Held until `status` is written.
    turn: Option<tokio::sync::MutexGuard<'a, ()>>,
}

pub async fn reconcile(controller: &Controller, key: String) -> anyhow::Result<Requeue> {
    let Some(machine) = controller.machines.get(&key) else { return Ok(Requeue::ON_CHANGE) };
    if !machine.is_protected() {
        record::protect(&controller.machines, &*machine, !machine.is_deleting()).await?;
        return Ok(Requeue::ON_CHANGE);
    }
    let Some(link) = controller.link_of(&*machine, &machine.spec.cluster_ref) else { return Ok(Requeue::ON_CHANGE) };
    // An outage says nothing about a machine that is done joining. Its group reports it.
    if link.is_err() && !machine.is_deleting() && matches!(phase(&machine), Phase::Running | Phase::Failed) {
        return Ok(Requeue::ON_CHANGE);
    }
    let group = controller.groups.get(&machine.sibling(&machine.spec.group_ref.name));
    let mut step = Step {
        controller,
        machine: &machine,
        settings: group.as_ref().and_then(|group| Settings::read(&group.spec).ok()),
        group,
        link,
        now: clock::now(),
        status: MachineStatus { phase: Some(phase(&machine)), ..machine.status.clone().unwrap_or_default() },
        turn: None,
    };
    let outcome = if machine.is_deleting() { step.leave().await } else { step.join().await };
    if machine.is_deleting() && outcome.is_ok() {
        record::protect(&controller.machines, &*machine, false).await?;
        return Ok(Requeue::ON_CHANGE);
    }
    step.finish(outcome).await
}

impl Step<'_> {
    fn worker(&self) -> Result<Arc<Worker>, Problem> {
        self.link.clone()
    }

    fn group(&self) -> Result<Arc<NodeGroup>, Problem> {
        let name = &self.machine.spec.group_ref.name;
        self.group.clone().ok_or_else(|| Problem::new("GroupNotFound", format!("the NodeGroup {name} does not exist")))
    }

    fn time(&self) -> Option<Time> {
        Some(Conditions::after(&[], None, self.now).now())
    }

    async fn revoke_token(&mut self) -> Result<(), Problem> {
        if let Some(id) = &self.status.token_id {
            self.worker()?.revoke_token(self.machine, id).await?;
            self.status.token_id = None;
        }
        Ok(())
    }

    async fn finish(mut self, outcome: Result<(), Problem>) -> anyhow::Result<Requeue> {
        let (controller, machine) = (self.controller, self.machine);
        let mut conditions = Conditions::after(&self.status.conditions, machine.metadata.generation, self.now);
        let Problem { reason, message } =
            outcome.clone().err().unwrap_or_else(|| Problem::new("NodeReady", "the node is Ready"));
        conditions.set(READY, outcome.is_ok(), &reason, &message);
        self.status.conditions = conditions.finish();
        record::write_status(&controller.machines, machine, machine.status.as_ref(), &self.status).await?;

        match self.status.phase.filter(|next| *next != phase(machine)) {
            Some(Phase::Failed | Phase::Quarantined) => {
                controller.events.warning(machine.object_ref(&()), &reason, &message)
            }
            Some(_) => controller.events.normal(machine.object_ref(&()), &reason, &message),
            None => {}
        }
        Ok(if outcome.is_ok() { Requeue::ON_CHANGE } else { Requeue::after(self.until_next_look()) })
    }

    /// Providers and disruption budgets have to be asked. The longer something has taken, the less often.
    fn until_next_look(&self) -> Duration {
        let metadata = &self.machine.metadata;
        let began = [&metadata.deletion_timestamp, &self.status.claim_time, &metadata.creation_timestamp];
        let began = began.into_iter().flatten().next().map_or(self.now, |time| time.0);
        (self.now.duration_since(began).unsigned_abs() / 10).clamp(FIRST_LOOK, LAST_LOOK)
    }
}
