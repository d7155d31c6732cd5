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
                let next = terms.schedule.next_transition(self.now);
                let until = next.map(|next| format!(" until {next}")).unwrap_or_default();
                status.next_transition_time = next.map(Time);
                if terms.schedule.is_open(self.now) {
                    let is_ending = terms.next_notice(None, self.now).is_some_and(|(begins, _)| begins <= self.now);
                    let lent: Vec<_> = governed.iter().filter(|node| node.usable && !is_ending).collect();
                    let mut total = Resources::default();
                    lent.iter().for_each(|node| total.add(&terms.limits.lease(node.allocatable, &node.owners_use)));
                    (status.active_time_window, status.lent_nodes) = (true, count(&lent));
                    status.lent_resources = total.to_text();
                    let hint = if governed.is_empty() {
                        ", but no node matches both its selector and the binding's"
                    } else if is_ending {
                        ", but closed to new pods by reclaimNoticeSeconds"
                    } else {
                        ""
                    };
                    (PolicyPhase::Active, "ActiveTimeWindow", format!("Open{until}{hint}"))
                } else {
                    (PolicyPhase::Inactive, "InactiveTimeWindow", format!("Closed{until}"))
                }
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
    fn time_alone_changes_nothing_between_edges() {
        let first = statuses(&[json!({})], "2027-01-01T12:00:00.5Z", &PolicyStatus::default());
        let stored = serde_json::from_value(json!(first[0])).unwrap();
        assert_eq!(statuses(&[json!({})], "2027-01-01T15:00:00Z", &stored), first);
    }
}
