//! A policy's status: what it lends now, and when that next changes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kubeocean_api::{
    condition::Conditions,
    policy::{PolicyPhase, PolicyStatus},
};

use crate::{
    Resources,
    policy::{Policy, Ranking},
    schedule::Schedule,
};

/// A worker node that the binding would accept.
#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub allocatable: &'a Resources,
    pub owners_use: Resources,
    /// Whether the node is Ready and not cordoned.
    pub usable: bool,
}

/// Everything that the statuses of one binding's policies depend on.
#[derive(Debug)]
pub struct StatusInputs<'a> {
    pub ranking: Ranking<'a>,
    pub nodes: Vec<Candidate<'a>>,
    /// Why the binding lends nothing whatever the policies say, as a reason and a message.
    pub halted: Option<(&'static str, &'static str)>,
    pub now: Timestamp,
}

#[deprecated(note = "use `StatusInputs`")]
pub type Situation<'a> = StatusInputs<'a>;

impl StatusInputs<'_> {
    pub fn status(&self, policy: &Policy, generation: Option<i64>, previous: &PolicyStatus) -> PolicyStatus {
        let terms = policy.terms.as_ref().ok();
        let lease = |node: &Candidate| Some(terms?.limits_at(self.now).lease(node.allocatable, &node.owners_use));
        self.status_with(policy, generation, previous, None, lease)
    }

    /// The same under a pause of all nodes, and with each node's `lease`, which is `None` for one that is closed.
    pub fn status_with(
        &self,
        policy: &Policy,
        generation: Option<i64>,
        previous: &PolicyStatus,
        paused_until: Option<Timestamp>,
        lease: impl Fn(&Candidate) -> Option<Resources>,
    ) -> PolicyStatus {
        let governs = |node: &&Candidate| self.governing_policy(node).is_some_and(|winner| winner.name == policy.name);
        let governed: Vec<_> = self.nodes.iter().filter(governs).collect();
        let mut status = PolicyStatus { matched_nodes: count(&governed), ..PolicyStatus::default() };
        let winner = if governed.is_empty() { self.superseding(policy) } else { None };

        let (phase, reason, message) = match (&policy.terms, self.halted, winner) {
            (Err(invalid), ..) => (PolicyPhase::Failed, "ValidationError", invalid.to_string()),
            (_, Some((reason, message)), _) => (PolicyPhase::Pending, reason, message.to_owned()),
            (_, _, Some(winner)) => {
                (PolicyPhase::Inactive, "Superseded", format!("The older policy {} takes effect instead", winner.name))
            }
            (Ok(terms), None, None) => {
                let schedule = terms.schedule.paused(paused_until);
                let (reason, mut message) = describe(&schedule, self.now);
                status.next_transition_time = schedule.next_transition(self.now).map(Time);
                status.active_time_window = schedule.is_open(self.now);
                if status.active_time_window {
                    let is_ending = terms.next_notice(None, self.now).is_some_and(|(begins, _)| begins <= self.now);
                    let usable = governed.iter().filter(|node| node.usable && !is_ending);
                    let (leases, mut total) =
                        (Vec::from_iter(usable.filter_map(|node| lease(node))), Resources::default());
                    leases.iter().for_each(|lease| total.add(lease));
                    (status.lent_nodes, status.lent_resources) = (count(&leases), total.to_text());
                    if governed.is_empty() {
                        message += ", but no node matches both its selector and the binding's";
                    } else if is_ending {
                        message += ", but closed to new pods by reclaimNoticeSeconds";
                    }
                }
                if schedule.end_of_dates().is_some_and(|end| end <= self.now) {
                    message += ". All of its dates have passed";
                }
                (if status.active_time_window { PolicyPhase::Active } else { PolicyPhase::Inactive }, reason, message)
            }
        };

        let mut conditions = Conditions::after(&previous.conditions, generation, self.now);
        match &policy.terms {
            Ok(_) => conditions.set("Valid", true, "ValidationPassed", "The policy is valid"),
            Err(_) => conditions.set("Valid", false, reason, &message),
        }
        conditions.set("Active", phase == PolicyPhase::Active, reason, &message);
        let unchanged = if previous.phase == Some(phase) { previous.last_applied_time.clone() } else { None };
        status.last_applied_time = unchanged.or_else(|| Some(conditions.now()));
        PolicyStatus { phase: Some(phase), conditions: conditions.finish(), ..status }
    }

    fn governing_policy(&self, node: &Candidate) -> Option<&Policy> {
        self.ranking.governing(node.name, node.labels)
    }

    /// An older policy that has taken the whole cluster, or a node that this one selects.
    fn superseding(&self, policy: &Policy) -> Option<&Policy> {
        let selected = self.nodes.iter().filter(|node| policy.selects(node.name, node.labels));
        let mut winners =
            self.ranking.sole_winner().into_iter().chain(selected.filter_map(|node| self.governing_policy(node)));
        winners.find(|winner| winner.name != policy.name)
    }
}

/// A condition's reason, and the start of its message.
fn describe(schedule: &Schedule, now: Timestamp) -> (&'static str, String) {
    let next = schedule.next_transition(now);
    let until = next.map(|next| format!(" until {next}")).unwrap_or_default();
    match (schedule.paused_until(now), schedule.blackout(now)) {
        _ if schedule.is_open(now) => ("ActiveTimeWindow", format!("Open{until}")),
        (Some(end), _) if end == Timestamp::MAX => ("Paused", "Paused until it is resumed".to_owned()),
        (Some(end), _) => ("Paused", format!("Paused until {end}")),
        (None, Some("")) => ("Blackout", format!("Closed{until} by a blackout")),
        (None, Some(reason)) => ("Blackout", format!("Closed{until} by a blackout: {reason}")),
        (None, None) if next.is_none() => ("Expired", "Closed for good".to_owned()),
        (None, None) => ("InactiveTimeWindow", format!("Closed{until}")),
    }
}

fn count<T>(items: &[T]) -> i32 {
    items.len().try_into().unwrap_or(i32::MAX)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, policy, resources};

    fn statuses(specs: &[Value], now: &str, previous: &PolicyStatus) -> Vec<PolicyStatus> {
        let policies: Vec<_> =
            specs.iter().zip(1..).map(|(spec, age)| policy(&format!("p{age}"), age, spec.clone())).collect();
        let (labels, allocatable) = (BTreeMap::new(), resources("cpu=4"));
        let node = |name, used, usable| Candidate {
            name,
            labels: &labels,
            allocatable: &allocatable,
            owners_use: resources(used),
            usable,
        };
        let nodes = vec![node("n1", "cpu=1", true), node("n2", "", true), node("cordoned", "", false)];
        let inputs = StatusInputs { ranking: Ranking::new(&policies), nodes, halted: None, now: at(now) };
        policies.iter().map(|policy| inputs.status(policy, Some(1), previous)).collect()
    }

    fn line(status: &PolicyStatus) -> String {
        let (phase, active) = (status.phase.unwrap(), &status.conditions[1]);
        let lent = format!("{}/{} {:?}", status.lent_nodes, status.matched_nodes, status.lent_resources);
        format!("{phase:?} {lent} {}: {}", active.reason, active.message)
    }

    #[test]
    fn says_what_is_lent_and_who_wins() {
        let half =
            json!({ "resourceLimits": [{ "resource": "cpu", "percent": 50 }], "timeWindows": [{ "end": "12:59" }] });
        let n1 = json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": ["n1"] }] });
        let shares = json!({ "scope": "Node", "nodeSelector": { "nodeSelectorTerms": [n1] } });
        let superseded = "Inactive 0/0 {} Superseded: The older policy p1 takes effect instead";
        for (specs, expected) in [
            (
                vec![half, json!({})],
                vec![r#"Active 2/3 {"cpu": "3500m"} ActiveTimeWindow: Open until 2027-01-01T13:00:00Z"#, superseded],
            ),
            (
                vec![json!({ "timeWindows": [{ "start": "18:00" }] })],
                vec!["Inactive 0/3 {} InactiveTimeWindow: Closed until 2027-01-01T18:00:00Z"],
            ),
            (
                vec![shares.clone(), json!({}), shares],
                vec![
                    r#"Active 1/1 {"cpu": "3"} ActiveTimeWindow: Open"#,
                    r#"Active 1/2 {"cpu": "4"} ActiveTimeWindow: Open"#,
                    superseded,
                ],
            ),
            (
                vec![json!({ "timeZone": "X" }), json!({})],
                vec![
                    r#"Failed 0/3 {} ValidationError: spec.timeZone: "X" is not an IANA time zone, such as Europe/Berlin"#,
                    superseded,
                ],
            ),
        ] {
            let lines: Vec<_> =
                statuses(&specs, "2027-01-01T12:00:00Z", &PolicyStatus::default()).iter().map(line).collect();
            assert_eq!(lines, expected);
        }
    }

    #[test]
    fn says_which_part_of_the_calendar_holds() {
        let past = json!([{ "dates": ["2026-12-24..2026-12-31"] }]);
        let holiday = json!([{ "dates": ["2027-01-01"], "resourceLimits": [{ "resource": "cpu", "quantity": 1 }] }]);
        for (spec, expected) in [
            (
                json!({ "timeWindows": holiday }),
                r#"Active 2/3 {"cpu": "2"} ActiveTimeWindow: Open until 2027-01-02T00:00:00Z"#,
            ),
            (json!({ "timeWindows": past }), "Inactive 0/3 {} Expired: Closed for good. All of its dates have passed"),
            (
                json!({ "blackouts": past }),
                r#"Active 2/3 {"cpu": "7"} ActiveTimeWindow: Open. All of its dates have passed"#,
            ),
            (
                json!({ "blackouts": [{ "dates": ["2027-01-01"], "reason": "sale" }] }),
                "Inactive 0/3 {} Blackout: Closed until 2027-01-02T00:00:00Z by a blackout: sale",
            ),
            (json!({ "suspend": true }), "Inactive 0/3 {} Paused: Paused until it is resumed"),
            (json!({ "pausedUntil": "2027-01-05 15:00" }), "Inactive 0/3 {} Paused: Paused until 2027-01-05T15:00:00Z"),
        ] {
            assert_eq!(line(&statuses(&[spec], "2027-01-01T12:00:00Z", &PolicyStatus::default())[0]), expected);
        }
    }

    #[test]
    fn time_alone_changes_nothing_between_edges() {
        let first = statuses(&[json!({})], "2027-01-01T12:00:00.5Z", &PolicyStatus::default());
        let stored = serde_json::from_value(json!(first[0])).unwrap();
        assert_eq!(statuses(&[json!({})], "2027-01-01T15:00:00Z", &stored), first);
    }
}
