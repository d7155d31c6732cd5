//! Computes a NodeGroup's status. No I/O and no clock.

use jiff::Timestamp;
use kubeocean_api::{
    condition::Conditions,
    nodegroup::{
        NodeGroup,
        group::{Failure, GroupStatus},
    },
};

use super::{
    machine::{MachineHealth, MachineSnapshot},
    plan::{Plan, retry_time},
};
use crate::{
    condition::{ConditionText, READY, short_list},
    error::Result,
    object::ObjectExt,
};

/// How much a machine that is not Ready deserves to be named in its group's condition, most first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    Fault,
    Progress,
}

/// `plan` is the step that the group takes, or the reason why it can take none. Also returns the `Ready` condition's text.
pub fn status(
    group: &NodeGroup,
    wanted: usize,
    machines: &[MachineSnapshot],
    failure: Option<Failure>,
    plan: &Result<Plan>,
    now: Timestamp,
) -> (GroupStatus, ConditionText) {
    let count = |test: fn(&MachineSnapshot) -> bool| {
        machines.iter().filter(|machine| machine.is_active() && test(machine)).count().try_into().unwrap_or(u16::MAX)
    };
    let (is_ready, text) = ready_condition(group, wanted, machines, failure.as_ref(), plan);
    let previous = group.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let mut conditions = Conditions::after(previous, group.metadata.generation, now);
    conditions.set(READY, is_ready, &text.reason, &text.message);
    let status = GroupStatus {
        observed_generation: group.metadata.generation,
        machines: count(|_| true),
        joined: count(|machine| machine.has_joined),
        ready: count(MachineSnapshot::is_ready),
        up_to_date: count(|machine| !machine.is_outdated),
        last_failure: failure,
        autoscaling: group.status.as_ref().and_then(|status| status.autoscaling.clone()),
        conditions: conditions.finish(),
    };
    (status, text)
}

fn ready_condition(
    group: &NodeGroup,
    wanted: usize,
    machines: &[MachineSnapshot],
    failure: Option<&Failure>,
    plan: &Result<Plan>,
) -> (bool, ConditionText) {
    let plan = match plan {
        Err(error) => return (false, error.into()),
        Ok(_) if group.is_deleting() => return (false, deleting(machines)),
        Ok(plan) => plan,
    };
    let names = |test: fn(&MachineSnapshot) -> bool| -> Vec<_> {
        machines.iter().filter(|machine| test(machine)).map(|machine| machine.name.clone()).collect()
    };
    let (quarantined, held) =
        (names(|machine| machine.health == MachineHealth::Quarantined), names(|machine| machine.is_held));
    let has_outdated = machines.iter().any(|machine| machine.is_active() && machine.is_outdated);
    let has_failed = machines.iter().any(|machine| machine.health == MachineHealth::Failed);
    let good = machines.iter().filter(|machine| machine.is_ready() && !machine.is_outdated).count();
    let is_settled = good == wanted && good + quarantined.len() == machines.len();

    let text = match (plan, failure, worst_machine(machines)) {
        _ if group.spec.paused => ConditionText::new("Paused", "spec.paused is set"),
        _ if is_settled && quarantined.is_empty() => ConditionText::new("Ready", ""),
        _ if is_settled => {
            ConditionText::new("HostsQuarantined", format!("cannot release {}", short_list(&quarantined)))
        }
        (Plan::StopRepairs { unhealthy }, ..) => ConditionText::new(
            "RepairStopped",
            format!("{unhealthy} machines are unhealthy, more than repair.maxUnhealthy"),
        ),
        (.., Some((Severity::Fault, text))) if failure.is_none() || !has_failed => text,
        (_, Some(failure), _) => ConditionText::new(
            if has_outdated { "RolloutHalted" } else { "MachineFailed" },
            format!("{}: {}; the next try is at {:.0}", failure.machine, failure.message, retry_time(failure)),
        ),
        (.., Some((_, text))) => text,
        (Plan::Wait(_), ..) if !held.is_empty() => {
            ConditionText::new("Held", format!("on hold: {}", short_list(&held)))
        }
        _ => ConditionText::new(
            if has_outdated { "RollingOut" } else { "Scaling" },
            format!("{good} of {wanted} are Ready and up to date"),
        ),
    };
    (is_settled, text)
}

fn deleting(machines: &[MachineSnapshot]) -> ConditionText {
    let example = machines
        .iter()
        .find_map(|machine| Some(format!("; {}: {}", machine.name, machine.not_ready.as_ref()?.message)));
    ConditionText::new("Deleting", format!("machines left: {}{}", machines.len(), example.unwrap_or_default()))
}

/// Returns the condition of the machine that most needs attention. The group goes on without quarantined ones.
fn worst_machine(machines: &[MachineSnapshot]) -> Option<(Severity, ConditionText)> {
    let texts = machines.iter().filter(|machine| machine.health != MachineHealth::Quarantined).filter_map(|machine| {
        let text = machine.not_ready.as_ref()?;
        let severity = if text.activity().is_some() { Severity::Progress } else { Severity::Fault };
        Some((severity, ConditionText::new(&text.reason, format!("{}: {}", machine.name, text.message))))
    });
    texts.min_by_key(|(severity, _)| *severity)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use kubeocean_api::nodegroup::group::GroupSpec;

    use super::*;

    #[test]
    fn the_condition_names_the_worst_thing_that_the_group_waits_for() {
        let machine = |health, reason: &str| MachineSnapshot {
            health,
            not_ready: (!reason.is_empty()).then(|| ConditionText::new(reason, "why")),
            ..MachineSnapshot::default()
        };
        let (ready, joining) = (machine(MachineHealth::Ready, ""), machine(MachineHealth::Joining, "Joining"));
        let (old, quarantined) = (
            MachineSnapshot { is_outdated: true, ..ready.clone() },
            machine(MachineHealth::Quarantined, "ResetFailed"),
        );
        let failure = Failure {
            machine: "a".into(),
            message: String::new(),
            time: Time(Timestamp::UNIX_EPOCH),
            count: 1,
            template_hash: String::new(),
        };
        let group = NodeGroup::new("g", GroupSpec::default());
        for (machines, failure, expected) in [
            (vec![ready.clone()], None, (true, "Ready")),
            (vec![ready.clone(), quarantined.clone()], None, (true, "HostsQuarantined")),
            (vec![], None, (false, "Scaling")),
            (vec![quarantined, joining.clone()], None, (false, "Joining")),
            (vec![joining.clone(), machine(MachineHealth::Joining, "PoolExhausted")], None, (false, "PoolExhausted")),
            (vec![ready, machine(MachineHealth::Deleting, "DrainBlocked")], None, (false, "DrainBlocked")),
            (vec![machine(MachineHealth::Failed, "JoinFailed")], Some(&failure), (false, "MachineFailed")),
            (vec![old.clone(), joining], Some(&failure), (false, "RolloutHalted")),
            (vec![MachineSnapshot { is_held: true, ..old }], None, (false, "Held")),
        ] {
            let (is_ready, text) = ready_condition(&group, 1, &machines, failure, &Ok(Plan::Wait(None)));
            assert_eq!((is_ready, text.reason.as_str()), expected);
        }
    }
}
