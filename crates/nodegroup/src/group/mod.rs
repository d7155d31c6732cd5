//! Keeping a group at its size and template, by creating and deleting WorkerMachines and nothing else.

mod member;
mod plan;
mod status;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::{Resource, api::ListParams};
use kubeocean_api::nodegroup::{
    FINALIZER, GROUP_LABEL, LocalRef, NodeGroup, WorkerCluster, WorkerMachine,
    group::Failure,
    machine::{MachineSpec, Phase},
};
use kubeocean_runtime::{DeleteParams, Requeue, clock, fingerprint};
use serde_json::json;

use self::{
    member::Member,
    plan::{Cause, Plan},
};
use crate::{
    problem::{Problem, some_of},
    provider,
    recipe::{self, Recipe},
    record::{self, READY, Record},
    settings::{self, HealthRules, Settings},
    state::{By, Controller, Link, cluster_not_found, phase},
    worker::{Worker, tokens},
};

/// For what no watch reports, such as Ironic coming back.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
const LOOKUPS_AT_ONCE: usize = 8;

struct Survey<'a> {
    controller: &'a Controller,
    group: &'a NodeGroup,
    settings: Result<Settings, Problem>,
    link: Link,
    now: Timestamp,
    machines: Vec<Arc<WorkerMachine>>,
    members: Vec<Member>,
    failure: Option<Failure>,
}

pub async fn reconcile(controller: &Controller, key: String) -> anyhow::Result<Requeue> {
    let Some(group) = controller.groups.get(&key) else { return Ok(Requeue::ON_CHANGE) };
    if !group.is_protected() {
        record::protect(&controller.groups, &*group, !group.is_deleting()).await?;
        return Ok(Requeue::ON_CHANGE);
    }
    let Some(link) = controller.link_of(&*group, &group.spec.cluster_ref) else { return Ok(Requeue::ON_CHANGE) };
    let mut survey = Survey {
        controller,
        group: &group,
        settings: Settings::read(&group.spec),
        link,
        now: clock::now(),
        machines: Vec::new(),
        members: Vec::new(),
        failure: None,
    };
    survey.take_in(controller.machines_by(&By::Group(&key)));
    if group.is_deleting() && survey.machines.is_empty() {
        survey.look_again().await?;
        if survey.machines.is_empty() {
            record::protect(&controller.groups, &*group, false).await?;
            return Ok(Requeue::ON_CHANGE);
        }
    }

    let plan = survey.decide().await;
    // Guarded by the group's version, so nothing is done for a spec that has changed meanwhile.
    let status = status::status(&group, &survey.members, survey.failure.clone(), &plan, survey.now);
    record::write_status(&controller.groups, &*group, group.status.as_ref(), &status).await?;
    match plan {
        Ok(Plan::Create(count)) => survey.create(count).await?,
        Ok(Plan::Remove(cause, names)) => survey.remove(cause, &names).await?,
        Ok(Plan::Wait(until)) => return Ok(Requeue::at(until)),
        Ok(Plan::WithholdRepairs { .. }) => {}
        Err(_) => return Ok(Requeue::after(RETRY_INTERVAL)),
    }
    Ok(Requeue::ON_CHANGE)
}

impl Survey<'_> {
    fn take_in(&mut self, mut machines: Vec<Arc<WorkerMachine>>) {
        let (group, now) = (self.group, self.now);
        machines.sort_by(|one, other| one.name().cmp(other.name()));
        let rules = self.settings.as_ref().map_or_else(|_| HealthRules::default(), |settings| settings.health.clone());
        self.members =
            machines.iter().map(|machine| Member::of(machine, group, &rules, self.link.as_deref().ok(), now)).collect();
        // One that is still waiting for a host would join in a way that the cluster has given up.
        if let Ok(cluster) = self.cluster() {
            for (member, machine) in self.members.iter_mut().zip(&machines) {
                member.is_outdated |= phase(machine) == Phase::Pending && machine.spec.join != cluster.spec.join;
            }
        }
        self.machines = machines;
        let previous = group.status.as_ref().and_then(|status| status.last_failure.as_ref());
        let mut template_hash = fingerprint(json!(group.spec.template).to_string());
        template_hash.truncate(16);
        self.failure = plan::failure(previous, &self.members, group.spec.count.into(), &template_hash, now);
    }

    /// Reads the machines from the API server: the cache may lack one whose creation was never answered.
    async fn look_again(&mut self) -> Result<(), Problem> {
        let listed = self.controller.machines.objects().within(self.group.home()).list(&ListParams::default()).await?;
        let machines = listed.into_iter().filter_map(WorkerMachine::read);
        self.take_in(
            machines.filter(|machine| machine.spec.group_ref.name == self.group.name()).map(Arc::new).collect(),
        );
        Ok(())
    }

    async fn decide(&mut self) -> Result<Plan, Problem> {
        if self.group.is_deleting() {
            let staying = self.members.iter().filter(|member| member.is_staying());
            return Ok(Plan::Remove(Cause::ScaleDown, staying.map(|member| member.name.clone()).collect()));
        }
        let (settings, worker) = (self.settings.clone()?, self.link.clone()?);
        if self.group.spec.paused {
            return Ok(Plan::Wait(None));
        }
        let plan = |survey: &Self| plan::plan(&survey.members, &settings, survey.failure.as_ref(), survey.now);
        if matches!(plan(self), Plan::Create(_) | Plan::Remove(..)) {
            self.look_again().await?;
        }
        match plan(self) {
            Plan::Remove(Cause::ScaleDown, _) => self.weigh(&worker).await?,
            // The last probe may be seconds old, and an outage looks like unhealthy nodes.
            Plan::Remove(..) => worker.confirm_reachable().await?,
            _ => {}
        }
        let plan = plan(self);
        if plan.needs_new_machines() || !matches!(plan, Plan::Remove(..)) && !self.was_ready() {
            self.check_supply(&worker).await?;
        }
        Ok(plan)
    }

    fn was_ready(&self) -> bool {
        let mut conditions = self.group.status.iter().flat_map(|status| &status.conditions);
        conditions.any(|one| {
            one.type_ == READY && one.status == "True" && one.observed_generation == self.group.metadata.generation
        })
    }

    async fn weigh(&mut self, worker: &Worker) -> Result<(), Problem> {
        let lookups = self.members.iter_mut().filter(|member| member.is_staying()).map(async |member| {
            if let Some(node) = &member.node_name {
                member.load = worker.load_of(node).await?;
            }
            Ok(())
        });
        stream::iter(lookups).buffer_unordered(LOOKUPS_AT_ONCE).try_collect().await
    }

    fn cluster(&self) -> Result<Arc<WorkerCluster>, Problem> {
        let cluster = &self.group.spec.cluster_ref;
        self.controller.clusters.get(&self.group.sibling(&cluster.name)).ok_or_else(|| cluster_not_found(cluster))
    }

    /// Whether a new machine could be made, and released again.
    async fn check_supply(&self, worker: &Worker) -> Result<(), Problem> {
        let (cluster, secrets, template) =
            (self.cluster()?, self.controller.secrets_of(self.group), &self.group.spec.template);
        if cluster.is_deleting() {
            return Err(Problem::new(
                "ClusterDeleting",
                format!("the WorkerCluster {} is being deleted", cluster.name()),
            ));
        }
        let recipe = Recipe::load(&secrets, &cluster.spec.join, template).await?;
        let provider = provider::open(self.controller, self.group).await?;
        provider.check(template, recipe.base.as_deref()).await?;
        if provider.needs_reset() {
            recipe::reset_script(&secrets, &cluster.spec.join).await?;
        }
        if recipe.needs_invitation() {
            settings::token_ttl(&cluster.spec)?;
            worker.endpoint(&cluster).await?;
        }
        Ok(())
    }

    async fn create(&self, count: usize) -> anyhow::Result<()> {
        let (group, machines) = (self.group, &self.controller.machines);
        let spec = MachineSpec {
            group_ref: LocalRef { name: group.name().to_owned() },
            cluster_ref: group.spec.cluster_ref.clone(),
            join: self.cluster()?.spec.join.clone(),
            template: group.spec.template.clone(),
        };
        let mut names = Vec::new();
        for _ in 0..count {
            // Never an earlier machine's name, whose certificates may still be valid.
            let name = format!("{}-{}", group.name(), tokens::random_word(5)?);
            let metadata = json!({ "name": name, "labels": { GROUP_LABEL: group.name() }, "finalizers": [FINALIZER] });
            let machine = json!({ "metadata": metadata, "spec": spec });
            let created = machines.write_through(machines.objects().within(group.home()).create(&machine)).await;
            created.inspect_err(|error| {
                self.controller.events.warning(group.object_ref(&()), "CreateFailed", &error.message)
            })?;
            names.push(name);
        }
        self.controller.events.normal(group.object_ref(&()), "Created", &format!("created {}", some_of(&names)));
        Ok(())
    }

    async fn remove(&self, cause: Cause, names: &[String]) -> anyhow::Result<()> {
        let machines = &self.controller.machines;
        let objects = machines.objects().within(self.group.home());
        for machine in self.machines.iter().filter(|machine| names.iter().any(|name| name == machine.name())) {
            machines.write_through(objects.delete(machine.name(), machine.id(), DeleteParams::default())).await?;
            let message = format!("removing {}", machine.name());
            self.controller.events.normal(self.group.object_ref(&()), &format!("{cause:?}"), &message);
        }
        Ok(())
    }
}
