//! Deciding which machines to create and remove. No I/O and no clock.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kubeocean_api::nodegroup::group::Failure;

use super::member::{Life, Member};
use crate::settings::Settings;

const FIRST_BACK_OFF: SignedDuration = SignedDuration::from_secs(10);
const LAST_BACK_OFF: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    JoinFailed,
    ScaleDown,
    Rollout,
    Repair,
}

/// One step. Taking it changes the machines, which brings the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Plan {
    Create(usize),
    Remove(Cause, Vec<String>),
    /// With the time at which a back-off ends or a repair is due.
    Wait(Option<Timestamp>),
    /// So many are unhealthy that the cause is unlikely to be theirs.
    WithholdRepairs {
        unhealthy: usize,
    },
}

impl Plan {
    /// Whether it is pointless or harmful unless new machines can be made.
    pub fn needs_new_machines(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Remove(Cause::Rollout | Cause::Repair, _))
    }
}

/// The failure to keep on record. It must be written before its machine is removed, or a crash would skip the back-off.
pub fn failure(
    previous: Option<&Failure>,
    members: &[Member],
    count: usize,
    template_hash: &str,
    now: Timestamp,
) -> Option<Failure> {
    let previous = previous.filter(|previous| previous.template_hash == template_hash);
    let current = || members.iter().filter(|member| !member.is_outdated);
    let failed: Vec<_> = current().filter(|member| member.life == Life::Failed && !member.is_held).collect();
    match (failed.first(), previous) {
        (_, Some(previous)) if failed.iter().any(|member| member.name == previous.machine) => Some(previous.clone()),
        (Some(member), _) => Some(Failure {
            machine: member.name.clone(),
            message: member.complaint.as_ref().map(|complaint| complaint.message.clone()).unwrap_or_default(),
            time: Time(Timestamp::from_second(now.as_second()).unwrap_or(now)),
            count: previous.map_or(1, |previous| previous.count.saturating_add(1)),
            template_hash: template_hash.to_owned(),
        }),
        (None, previous) => previous.cloned().filter(|previous| {
            let served: Vec<_> = current().filter(|member| member.has_served()).collect();
            served.len() < count && served.iter().all(|member| member.created <= previous.time.0)
        }),
    }
}

pub fn retry_time(failure: &Failure) -> Timestamp {
    let wait = FIRST_BACK_OFF * (1 << failure.count.saturating_sub(1).min(16));
    failure.time.0.checked_add(wait.min(LAST_BACK_OFF)).unwrap_or(Timestamp::MAX)
}

pub fn plan(members: &[Member], settings: &Settings, failure: Option<&Failure>, now: Timestamp) -> Plan {
    let mut staying: Vec<_> = members.iter().filter(|member| member.is_staying()).collect();
    staying.sort_by_key(|member| expendability(member));
    let removable = || staying.iter().copied().filter(|member| !member.is_held);
    let (old, kept): (Vec<_>, Vec<_>) =
        staying.iter().copied().partition(|member| member.is_outdated && !member.is_held);

    let surge = settings.max_surge.min(old.len()).min(kept.len());
    let excess = staying.len().saturating_sub(settings.count + surge);
    let removals: [(_, Vec<_>); 3] = [
        (Cause::JoinFailed, removable().filter(|member| member.life == Life::Failed).collect()),
        (Cause::ScaleDown, removable().take(excess).collect()),
        (Cause::Rollout, replaceable(&old, &kept, settings, failure.is_some())),
    ];
    if let Some((cause, chosen)) = removals.into_iter().find(|(_, chosen)| !chosen.is_empty()) {
        return Plan::Remove(cause, chosen.iter().map(|member| member.name.clone()).collect());
    }

    // An old machine takes up room until its host is free.
    let draining = members.iter().filter(|member| member.life == Life::Leaving && member.is_outdated).count();
    let room = (settings.count + settings.max_surge).saturating_sub(staying.len() + draining);
    match (settings.count.saturating_sub(kept.len()).min(room), failure.map(retry_time)) {
        (0, _) => repair(members, settings, now),
        (_, Some(retry)) if now < retry => Plan::Wait(Some(retry)),
        (missing, _) => Plan::Create(missing),
    }
}

/// Sorts first what should go first.
fn expendability(member: &Member) -> impl Ord + use<> {
    let worth = (!member.is_marked, member.has_joined, member.is_ready(), !member.is_outdated, member.load);
    (worth, Reverse(member.created), member.name.clone())
}

/// The old machines that can go now.
fn replaceable<'a>(old: &[&'a Member], kept: &[&Member], settings: &Settings, is_halted: bool) -> Vec<&'a Member> {
    let unused: Vec<_> = old.iter().copied().filter(|member| !member.has_served()).collect();
    if !unused.is_empty() || is_halted {
        return unused;
    }
    let needed = settings.count.saturating_sub(settings.max_unavailable);
    let ready = |members: &[&Member]| members.iter().filter(|member| member.is_ready()).count();
    let (healthy, unhealthy): (Vec<_>, Vec<_>) = old.iter().copied().partition(|member| member.is_ready());
    // Unhealthy ones may yet recover, so they too go no faster than the budget allows.
    let spare = (old.len() + ready(kept)).saturating_sub(needed);
    unhealthy.into_iter().chain(healthy).take(spare).collect()
}

fn repair(members: &[Member], settings: &Settings, now: Timestamp) -> Plan {
    let Some(most) = settings.max_unhealthy else { return Plan::Wait(None) };
    let due = |member: &Member| match member.life {
        Life::Unhealthy(due) if !member.is_held => Some((due, member.name.clone())),
        _ => None,
    };
    let unhealthy: Vec<_> = members.iter().filter_map(due).collect();
    let is_busy = members.iter().any(|member| member.life == Life::Leaving || member.life == Life::Joining);
    match unhealthy.iter().min() {
        _ if unhealthy.len() > most => Plan::WithholdRepairs { unhealthy: unhealthy.len() },
        Some((due, _)) if now < *due => Plan::Wait(Some(*due)),
        Some((_, name)) if !is_busy => Plan::Remove(Cause::Repair, vec![name.clone()]),
        _ => Plan::Wait(None),
    }
}
