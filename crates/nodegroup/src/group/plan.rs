//! Decides which machines to create and remove. No I/O and no clock.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kubeocean_api::nodegroup::group::Failure;

use super::machine::{MachineHealth, MachineSnapshot};
use crate::settings::Settings;

const MIN_BACK_OFF: SignedDuration = SignedDuration::from_secs(10);
const MAX_BACK_OFF: SignedDuration = SignedDuration::from_mins(10);

/// A variant's name is the reason of the Event about the removal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemovalReason {
    JoinFailed,
    ScaleDown,
    Rollout,
    Repair,
}

/// The group's next step. Applying it changes the machines, which triggers the next reconcile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Plan {
    Create(usize),
    Remove(RemovalReason, Vec<String>),
    /// Holds the time at which a back-off ends or a repair is due.
    Wait(Option<Timestamp>),
    /// So many machines are unhealthy that the cause probably lies elsewhere.
    StopRepairs {
        unhealthy: usize,
    },
}

impl Plan {
    /// Returns true if the step is useless or harmful while no new machine can be made.
    pub fn needs_new_machines(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Remove(RemovalReason::Rollout | RemovalReason::Repair, _))
    }
}

/// Returns the next `status.lastFailure`. Write it before its machine is removed, or a crash would skip the back-off.
pub fn last_failure(
    previous: Option<&Failure>,
    machines: &[MachineSnapshot],
    count: usize,
    template_hash: &str,
    now: Timestamp,
) -> Option<Failure> {
    let previous = previous.filter(|previous| previous.template_hash == template_hash);
    let current = || machines.iter().filter(|machine| !machine.is_outdated);
    let failed: Vec<_> =
        current().filter(|machine| machine.health == MachineHealth::Failed && !machine.is_held).collect();
    match (failed.first(), previous) {
        (_, Some(previous)) if failed.iter().any(|machine| machine.name == previous.machine) => Some(previous.clone()),
        (Some(machine), _) => Some(Failure {
            machine: machine.name.clone(),
            message: machine.not_ready.as_ref().map(|text| text.message.clone()).unwrap_or_default(),
            time: Time(Timestamp::from_second(now.as_second()).unwrap_or(now)),
            count: previous.map_or(1, |previous| previous.count.saturating_add(1)),
            template_hash: template_hash.to_owned(),
        }),
        (None, Some(previous)) => {
            // The failure is cleared once the group is complete, or a later machine has become Ready.
            let working: Vec<_> = current().filter(|machine| machine.has_been_ready()).collect();
            let is_cleared = working.len() >= count || working.iter().any(|machine| machine.created > previous.time.0);
            if is_cleared { None } else { Some(previous.clone()) }
        }
        (None, None) => None,
    }
}

pub fn retry_time(failure: &Failure) -> Timestamp {
    let wait = MIN_BACK_OFF * (1 << failure.count.saturating_sub(1).min(16));
    failure.time.0.checked_add(wait.min(MAX_BACK_OFF)).unwrap_or(Timestamp::MAX)
}

pub fn plan(machines: &[MachineSnapshot], settings: &Settings, failure: Option<&Failure>, now: Timestamp) -> Plan {
    let mut active: Vec<_> = machines.iter().filter(|machine| machine.is_active()).collect();
    active.sort_by_key(|machine| removal_order(machine));
    let removable = || active.iter().copied().filter(|machine| !machine.is_held);
    let (old, kept): (Vec<_>, Vec<_>) =
        active.iter().copied().partition(|machine| machine.is_outdated && !machine.is_held);

    let surge = settings.max_surge.min(old.len()).min(kept.len());
    let excess = active.len().saturating_sub(settings.count + surge);
    let removals: [(_, Vec<_>); 4] = [
        (RemovalReason::JoinFailed, removable().filter(|machine| machine.health == MachineHealth::Failed).collect()),
        (RemovalReason::ScaleDown, removable().filter(|machine| machine.is_unneeded).collect()),
        (RemovalReason::ScaleDown, removable().take(excess).collect()),
        (RemovalReason::Rollout, replaceable(&old, &kept, settings, failure.is_some())),
    ];
    if let Some((reason, chosen)) = removals.into_iter().find(|(_, chosen)| !chosen.is_empty()) {
        return Plan::Remove(reason, chosen.iter().map(|machine| machine.name.clone()).collect());
    }

    // An outdated machine counts against the surge until its host is released.
    let draining =
        machines.iter().filter(|machine| machine.health == MachineHealth::Deleting && machine.is_outdated).count();
    let room = (settings.count + settings.max_surge).saturating_sub(active.len() + draining);
    match (settings.count.saturating_sub(kept.len()).min(room), failure.map(retry_time)) {
        (0, _) => repair(machines, settings, now),
        (_, Some(retry)) if now < retry => Plan::Wait(Some(retry)),
        (missing, _) => Plan::Create(missing),
    }
}

/// Returns a key that sorts first the machine that should be removed first.
fn removal_order(machine: &MachineSnapshot) -> impl Ord + use<> {
    let value =
        (!machine.remove_first, machine.has_joined, machine.is_ready(), !machine.is_outdated, machine.workloads);
    (value, Reverse(machine.created), machine.name.clone())
}

/// Returns the outdated machines that the rollout may remove now.
fn replaceable<'a>(
    old: &[&'a MachineSnapshot],
    kept: &[&MachineSnapshot],
    settings: &Settings,
    is_halted: bool,
) -> Vec<&'a MachineSnapshot> {
    let never_ready: Vec<_> = old.iter().copied().filter(|machine| !machine.has_been_ready()).collect();
    if !never_ready.is_empty() || is_halted {
        return never_ready;
    }
    let needed = settings.count.saturating_sub(settings.max_unavailable);
    let ready = |machines: &[&MachineSnapshot]| machines.iter().filter(|machine| machine.is_ready()).count();
    let (healthy, unhealthy): (Vec<_>, Vec<_>) = old.iter().copied().partition(|machine| machine.is_ready());
    // Unhealthy machines may still recover, so maxUnavailable limits their removal too.
    let spare = (old.len() + ready(kept)).saturating_sub(needed);
    unhealthy.into_iter().chain(healthy).take(spare).collect()
}

fn repair(machines: &[MachineSnapshot], settings: &Settings, now: Timestamp) -> Plan {
    let Some(max_unhealthy) = settings.max_unhealthy else { return Plan::Wait(None) };
    let due = |machine: &MachineSnapshot| match machine.health {
        MachineHealth::Unhealthy(due) if !machine.is_held => Some((due, machine.name.clone())),
        _ => None,
    };
    let unhealthy: Vec<_> = machines.iter().filter_map(due).collect();
    let is_busy = machines
        .iter()
        .any(|machine| machine.health == MachineHealth::Deleting || machine.health == MachineHealth::Joining);
    match unhealthy.iter().min() {
        _ if unhealthy.len() > max_unhealthy => Plan::StopRepairs { unhealthy: unhealthy.len() },
        Some((due, _)) if now < *due => Plan::Wait(Some(*due)),
        Some((_, name)) if !is_busy => Plan::Remove(RemovalReason::Repair, vec![name.clone()]),
        _ => Plan::Wait(None),
    }
}
