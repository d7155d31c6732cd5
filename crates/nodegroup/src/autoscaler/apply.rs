//! Writes one group's decision: its nodes' cordons, and `status.autoscaling`.

use jiff::Timestamp;
use kube::Resource;
use kubeocean_api::{
    condition::Conditions,
    nodegroup::{
        NodeGroup,
        autoscaling::{AutoscalingStatus, SizeChange},
        group::GroupStatus,
    },
};
use kubeocean_autoscaling::{Decision, Workloads};

use super::snapshot::{GroupSnapshot, active_machines, stored_status};
use crate::{
    condition::{ConditionText, truncate},
    error::{Error, Result},
    object::{self, MachineExt},
    state::Context,
    worker::Worker,
};

pub async fn apply(
    context: &Context,
    worker: &Worker,
    snapshot: &GroupSnapshot,
    decision: Decision,
    now: Timestamp,
) -> Result<()> {
    for node in decision.remove.iter().filter_map(|machine| snapshot.nodes.get(machine)) {
        // A removal cannot be undone, and the cache may be behind. The next plan will know better.
        if worker.pods.workloads_on(&node.name).await? != Workloads::None {
            return Ok(());
        }
    }
    let (group, status) = (&*snapshot.object, next_status(snapshot, &decision, now));
    write_status(context, group, Some(status)).await?;
    if decision.size != snapshot.facts.size {
        let reason = if decision.size > snapshot.facts.size { "ScaledUp" } else { "ScaledDown" };
        let message = format!("from {} to {}: {}", snapshot.facts.size, decision.size, decision.message);
        context.events.normal(group.object_ref(&()), reason, &message);
    }

    let mut outcome = Ok(());
    for (machine, node) in &snapshot.nodes {
        // Somebody else has lifted our cordon. Their next one must not pass for ours.
        let is_mark_outdated = node.cordoned_for_scale_down.is_some() && !node.is_cordoned;
        if decision.cordon.contains(machine) {
            outcome = outcome.and(worker.nodes.cordon_for_scale_down(node, Some(now)).await);
        } else if decision.uncordon.contains(machine) || is_mark_outdated {
            outcome = outcome.and(worker.nodes.cordon_for_scale_down(node, None).await);
        }
    }
    outcome
}

fn next_status(snapshot: &GroupSnapshot, decision: &Decision, now: Timestamp) -> AutoscalingStatus {
    let machines = |count: usize| count.try_into().unwrap_or(u16::MAX);
    let mut status = stored_status(&snapshot.object).cloned().unwrap_or_default();
    status.observed_generation = snapshot.object.metadata.generation;
    (status.size, status.borrowed) = (machines(decision.size), machines(decision.borrowed));
    (status.reason, status.message) = (format!("{:?}", decision.reason), truncate(&decision.message).to_owned());
    if decision.size != snapshot.facts.size {
        let (time, message) = (Conditions::after(&[], None, now).now(), status.message.clone());
        status.last_change = Some(SizeChange { time, from: machines(snapshot.facts.size), to: status.size, message });
    }
    status.removing = [&snapshot.removing[..], &decision.remove].concat();
    status.refused = decision.refused.iter().cloned().collect();
    (status.node, status.borrowers) = (snapshot.measured.clone(), snapshot.borrowers.clone());
    status
}

/// Says why no size can be chosen. The group keeps the one that it has.
pub async fn report(context: &Context, group: &NodeGroup, error: &Error) -> Result<()> {
    let mut status = stored_status(group).cloned().unwrap_or_else(|| {
        let mut status = AutoscalingStatus::default();
        status.size = active_machines(context, group).len().try_into().unwrap_or(u16::MAX);
        status
    });
    ConditionText { reason: status.reason, message: status.message } = error.into();
    write_status(context, group, Some(status)).await
}

/// Hands a group back to `spec.count`, or lets its deletion go on. `worker` is `None` if that cannot be reached.
pub async fn let_go(context: &Context, worker: Option<&Worker>, group: &NodeGroup) -> Result<()> {
    if let Some(worker) = worker {
        let machines = active_machines(context, group);
        let nodes = machines.iter().filter_map(|machine| worker.nodes.cache.get(machine.node_name()?));
        for node in Vec::from_iter(nodes.filter(|node| node.cordoned_for_scale_down.is_some())) {
            worker.nodes.cordon_for_scale_down(&node, None).await?;
        }
    }
    write_status(context, group, None).await
}

async fn write_status(context: &Context, group: &NodeGroup, autoscaling: Option<AutoscalingStatus>) -> Result<()> {
    let why = autoscaling.as_ref().map_or("autoscaling has ended".to_owned(), |status| {
        ConditionText::new(&status.reason, &status.message).to_string()
    });
    let status = GroupStatus { autoscaling, ..group.status.clone().unwrap_or_default() };
    match object::write_status(&context.groups, group, group.status.as_ref(), &status, &why).await {
        Err(error) if error.is_not_found() => Ok(()),
        written => Ok(written?),
    }
}
