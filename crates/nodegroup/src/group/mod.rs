//! Reconciles a NodeGroup: keeps it at its size and template, only by creating and deleting WorkerMachines.
//!
//! `snapshot` collects the facts, `plan` and `status` are pure, and this file applies the result.

mod machine;
mod plan;
mod snapshot;
mod status;

use std::time::Duration;

use kube::Resource;
use kubeocean_api::nodegroup::{FINALIZER, GROUP_LABEL, LocalRef, NodeGroup, WorkerMachine, machine::MachineSpec};
use kubeocean_runtime::{DeleteParams, Requeue};
use serde_json::json;

use self::{
    plan::{Plan, RemovalReason},
    snapshot::GroupSnapshot,
};
use crate::{
    bootstrap::{self, BootstrapData},
    condition::{READY, short_list},
    error::{Error, ErrorKind, Result},
    keys::{ClusterKey, GroupKey},
    object::{self, ObjectExt},
    random, settings,
    state::{Context, require_current},
    worker::Worker,
};

/// A group with an error is retried on a timer, because no watch reports fixes such as Ironic coming back.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub async fn reconcile(context: &Context, key: GroupKey) -> anyhow::Result<Requeue> {
    let Some(group) = context.groups.get(&key) else { return Ok(Requeue::ON_CHANGE) };
    if !group.has_finalizer() {
        object::set_finalizer(context.groups.objects(), &*group, !group.is_deleting()).await?;
        return Ok(Requeue::ON_CHANGE);
    }
    let Some(connection) = context.connection(&ClusterKey::of_group(&group)) else { return Ok(Requeue::ON_CHANGE) };
    let mut snapshot = GroupSnapshot::from_caches(context, &group, connection);
    // The autoscaler clears its status once it has withdrawn the group's offers.
    let is_autoscaler_done = group.status.as_ref().is_none_or(|status| status.autoscaling.is_none());
    if group.is_deleting() && snapshot.objects.is_empty() && is_autoscaler_done {
        snapshot.list_machines().await?;
        if snapshot.objects.is_empty() {
            object::set_finalizer(context.groups.objects(), &*group, false).await?;
            return Ok(Requeue::ON_CHANGE);
        }
    }

    let plan = decide(context, &mut snapshot).await;
    let machines = snapshot.machines();
    let (status, text) =
        status::status(&group, snapshot.count(), &machines, snapshot.last_failure(&machines), &plan, snapshot.now);
    // The status is written first. If the spec has changed meanwhile, that write conflicts and the plan is dropped.
    object::write_status(&context.groups, &*group, group.status.as_ref(), &status, &text.to_string()).await?;
    match plan {
        Ok(Plan::Create(count)) => create_machines(context, &group, count).await?,
        Ok(Plan::Remove(reason, names)) => delete_machines(context, &snapshot, reason, &names).await?,
        Ok(Plan::Wait(until)) => return Ok(Requeue::at(until)),
        Ok(Plan::StopRepairs { .. }) => {}
        Err(_) => return Ok(Requeue::after(RETRY_INTERVAL)),
    }
    Ok(Requeue::ON_CHANGE)
}

/// Plans from the caches. If that plan changes anything, reads what it depends on from the API servers and plans again.
async fn decide(context: &Context, snapshot: &mut GroupSnapshot<'_>) -> Result<Plan> {
    let group = snapshot.group;
    if group.is_deleting() {
        let active = snapshot.machines().into_iter().filter(|machine| machine.is_active());
        return Ok(Plan::Remove(RemovalReason::ScaleDown, active.map(|machine| machine.name).collect()));
    }
    let (mut plan, worker) = (snapshot.plan()?, snapshot.connection.clone()?);
    if group.spec.paused {
        return Ok(Plan::Wait(None));
    }
    if matches!(plan, Plan::Create(_) | Plan::Remove(..)) {
        snapshot.list_machines().await?;
        plan = snapshot.plan()?;
    }
    if matches!(plan, Plan::Remove(..)) {
        plan = confirm_removal(context, snapshot, &worker, plan).await?;
    }
    // A group that is not Ready is validated too, so that its condition names a bad Secret before it needs a machine.
    if plan.needs_new_machines() || !matches!(plan, Plan::Remove(..)) && !is_reported_ready(group) {
        validate_for_new_machines(context, group, &worker).await?;
    }
    Ok(plan)
}

/// Plans again from the live Nodes of the machines that would be removed, since a removal cannot be undone.
async fn confirm_removal(
    context: &Context,
    snapshot: &mut GroupSnapshot<'_>,
    worker: &Worker,
    mut plan: Plan,
) -> Result<Plan> {
    // Autoscaling has chosen its machines already.
    if matches!(plan, Plan::Remove(RemovalReason::ScaleDown, _)) && !snapshot.machines().iter().any(|it| it.is_unneeded)
    {
        snapshot.list_workloads(worker).await?;
        plan = snapshot.plan()?;
    }
    // If a Node turns out to be healthy, the new plan may choose another machine, whose Node is then read too.
    while let Plan::Remove(_, machines) = &plan
        && snapshot.read_live_nodes(worker, machines).await?
    {
        plan = snapshot.plan()?;
    }
    if matches!(plan, Plan::Remove(..)) {
        // The spec, and the other Nodes that maxUnhealthy and maxUnavailable count, still come from the caches.
        require_current(context.groups.health(), "NodeGroups")?;
        require_current(worker.nodes.cache.health(), "Nodes")?;
        // The last probe may be seconds old, and an outage makes joins fail.
        if !snapshot.has_live_nodes() {
            worker.nodes.check_reachable().await?;
        }
    }
    Ok(plan)
}

/// Returns true if the stored status says that the current spec is Ready.
fn is_reported_ready(group: &NodeGroup) -> bool {
    let mut conditions = group.status.iter().flat_map(|status| &status.conditions);
    conditions.any(|condition| {
        condition.type_ == READY
            && condition.status == "True"
            && condition.observed_generation == group.metadata.generation
    })
}

/// Checks that a new machine could be provisioned, and released again.
async fn validate_for_new_machines(context: &Context, group: &NodeGroup, worker: &Worker) -> Result<()> {
    let cluster = context.cluster(&ClusterKey::of_group(group))?;
    if cluster.is_deleting() {
        let message = format!("the WorkerCluster {} is being deleted", cluster.name());
        return Err(Error::new(ErrorKind::ClusterDeleting, message));
    }
    let (secrets, template) = (context.secrets_of(group), &group.spec.template);
    let bootstrap = BootstrapData::load(&secrets, &cluster.spec.join, template).await?;
    let provider = context.provider_of(group)?;
    provider.validate(template, bootstrap.base_user_data.as_deref()).await?;
    if provider.needs_reset_script() {
        bootstrap::reset_script(&secrets, &cluster.spec.join).await?;
    }
    if bootstrap.needs_token() {
        settings::token_ttl(&cluster.spec)?;
        worker.endpoint(&cluster).await?;
    }
    Ok(())
}

async fn create_machines(context: &Context, group: &NodeGroup, count: usize) -> anyhow::Result<()> {
    let spec = MachineSpec {
        group_ref: LocalRef { name: group.name().to_owned() },
        cluster_ref: group.spec.cluster_ref.clone(),
        join: context.cluster(&ClusterKey::of_group(group))?.spec.join.clone(),
        template: group.spec.template.clone(),
    };
    let why = format!("the NodeGroup {} has too few up-to-date machines", GroupKey::of(group));
    let objects = context.machines.objects().within(group.namespace_str()).because(&why);
    let mut names = Vec::new();
    for _ in 0..count {
        // The name is random, because the certificates of an earlier machine with the same name might still be valid.
        let name = format!("{}-{}", group.name(), random::string(5)?);
        let mut machine = WorkerMachine::new(&name, spec.clone());
        machine.metadata.labels = Some([(GROUP_LABEL.to_owned(), group.name().to_owned())].into());
        machine.metadata.finalizers = Some(vec![FINALIZER.to_owned()]);
        let created = context.machines.write_through(objects.create(&json!(machine))).await;
        created.inspect_err(|error| context.events.warning(group.object_ref(&()), "CreateFailed", &error.message))?;
        names.push(name);
    }
    context.events.normal(group.object_ref(&()), "Created", &format!("created {}", short_list(&names)));
    Ok(())
}

async fn delete_machines(
    context: &Context,
    snapshot: &GroupSnapshot<'_>,
    reason: RemovalReason,
    names: &[String],
) -> anyhow::Result<()> {
    let (group, reason) = (snapshot.group, format!("{reason:?}"));
    let why = format!("{reason} in the NodeGroup {}", GroupKey::of(group));
    let objects = context.machines.objects().within(group.namespace_str()).because(&why);
    for machine in snapshot.objects.iter().filter(|machine| names.iter().any(|name| name == machine.name())) {
        context
            .machines
            .write_through(objects.delete(machine.name(), machine.uid_str(), DeleteParams::default()))
            .await?;
        context.events.normal(group.object_ref(&()), &reason, &format!("removing {}", machine.name()));
    }
    Ok(())
}
