//! What a group's status says. No I/O and no clock.

use jiff::Timestamp;
use kubeocean_api::{
    condition::Conditions,
    nodegroup::{
        NodeGroup,
        group::{Failure, GroupStatus},
    },
};

use super::{
    member::{Life, Member},
    plan::{Plan, retry_time},
};
use crate::{
    problem::{Problem, some_of},
    record::READY,
};

/// What a machine says when nothing is wrong.
const ORDINARY: [&str; 4] = ["Provisioning", "Joining", "Draining", "Releasing"];

/// `plan` is the step that the group takes, or why it can take none.
pub fn status(
    group: &NodeGroup,
    members: &[Member],
    failure: Option<Failure>,
    plan: &Result<Plan, Problem>,
    now: Timestamp,
) -> GroupStatus {
    let count = |test: fn(&Member) -> bool| {
        members.iter().filter(|member| member.is_staying() && test(member)).count().try_into().unwrap_or(u16::MAX)
    };
    let (is_ready, Problem { reason, message }) = summary(group, members, failure.as_ref(), plan);
    let previous = group.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let mut conditions = Conditions::after(previous, group.metadata.generation, now);
    conditions.set(READY, is_ready, &reason, &message);
    GroupStatus {
        observed_generation: group.metadata.generation,
        machines: count(|_| true),
        joined: count(|member| member.has_joined),
        ready: count(Member::is_ready),
        up_to_date: count(|member| !member.is_outdated),
        last_failure: failure,
        conditions: conditions.finish(),
    }
}

fn summary(
    group: &NodeGroup,
    members: &[Member],
    failure: Option<&Failure>,
    plan: &Result<Plan, Problem>,
) -> (bool, Problem) {
    let named = |test: &dyn Fn(&Member) -> bool| -> Vec<_> {
        members.iter().filter(|member| test(member)).map(|member| member.name.clone()).collect()
    };
    let (quarantined, outdated) =
        (named(&|member| member.life == Life::Quarantined), named(&|member| member.is_staying() && member.is_outdated));
    let good = named(&|member| member.is_ready() && !member.is_outdated).len();
    let wanted = usize::from(group.spec.count);
    let is_settled = good == wanted && good + quarantined.len() == members.len();

    let complaints = members.iter().filter_map(|member| {
        let complaint = member.complaint.as_ref()?;
        let rank = (member.life == Life::Quarantined, ORDINARY.contains(&complaint.reason.as_str()));
        Some((rank, Problem::new(&complaint.reason, format!("{}: {}", member.name, complaint.message))))
    });
    let worst = complaints.min_by_key(|(rank, _)| *rank);

    let problem = match (plan, failure, worst) {
        (Err(problem), ..) => return (false, problem.clone()),
        _ if group.metadata.deletion_timestamp.is_some() => {
            let left = members
                .iter()
                .find_map(|member| Some(format!("; {}: {}", member.name, member.complaint.as_ref()?.message)));
            return (
                false,
                Problem::new("Deleting", format!("machines left: {}{}", members.len(), left.unwrap_or_default())),
            );
        }
        _ if group.spec.paused => Problem::new("Paused", "spec.paused is set"),
        _ if is_settled && quarantined.is_empty() => Problem::new("Ready", ""),
        _ if is_settled => Problem::new("HostsQuarantined", format!("cannot release {}", some_of(&quarantined))),
        (Ok(Plan::WithholdRepairs { unhealthy }), ..) => {
            Problem::new("RepairStopped", format!("{unhealthy} machines are unhealthy, more than repair.maxUnhealthy"))
        }
        (.., Some(((false, false), problem)))
            if failure.is_none() || !members.iter().any(|member| member.life == Life::Failed) =>
        {
            problem
        }
        (_, Some(failure), _) => Problem::new(
            if outdated.is_empty() { "MachineFailed" } else { "RolloutHalted" },
            format!("{}: {}; the next try is at {:.0}", failure.machine, failure.message, retry_time(failure)),
        ),
        (.., Some(((false, _), problem))) => problem,
        (Ok(Plan::Wait(_)), ..) if members.iter().any(|member| member.is_held) => {
            Problem::new("Held", format!("on hold: {}", some_of(&named(&|member| member.is_held))))
        }
        _ => Problem::new(
            if outdated.is_empty() { "Scaling" } else { "RollingOut" },
            format!("{good} of {wanted} are Ready and up to date"),
        ),
    };
    (is_settled, problem)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use kubeocean_api::nodegroup::group::GroupSpec;

    use super::*;

    #[test]
    fn the_condition_names_the_worst_thing_that_the_group_waits_for() {
        let member = |life, reason: &str| Member {
            life,
            complaint: (!reason.is_empty()).then(|| Problem::new(reason, "why")),
            ..Member::default()
        };
        let (ready, joining) = (member(Life::Ready, ""), member(Life::Joining, "Joining"));
        let (old, quarantined) =
            (Member { is_outdated: true, ..ready.clone() }, member(Life::Quarantined, "ResetFailed"));
        let failure = Failure {
            machine: "a".into(),
            message: String::new(),
            time: Time(Timestamp::UNIX_EPOCH),
            count: 1,
            template_hash: String::new(),
        };
        let group = NodeGroup::new("g", GroupSpec { count: 1, ..GroupSpec::default() });
        for (members, failure, expected) in [
            (vec![ready.clone()], None, (true, "Ready")),
            (vec![ready.clone(), quarantined.clone()], None, (true, "HostsQuarantined")),
            (vec![], None, (false, "Scaling")),
            (vec![quarantined, joining.clone()], None, (false, "Joining")),
            (vec![joining.clone(), member(Life::Joining, "PoolExhausted")], None, (false, "PoolExhausted")),
            (vec![ready, member(Life::Leaving, "DrainBlocked")], None, (false, "DrainBlocked")),
            (vec![member(Life::Failed, "JoinFailed")], Some(&failure), (false, "MachineFailed")),
            (vec![old.clone(), joining], Some(&failure), (false, "RolloutHalted")),
            (vec![Member { is_held: true, ..old }], None, (false, "Held")),
        ] {
            let (is_ready, problem) = summary(&group, &members, failure, &Ok(Plan::Wait(None)));
            assert_eq!((is_ready, problem.reason.as_str()), expected);
        }
    }
}
