//! Decides whether a Node is unhealthy, and when it is due for a repair. No I/O and no clock.

use jiff::{SignedDuration, Timestamp};

use crate::{
    condition::ConditionText,
    settings::HealthRules,
    worker::nodes::{Node, NodeCondition},
};

/// A variant's name is the reason in the machine's `Ready` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "the names are released reasons")]
pub enum UnhealthyReason {
    NodeMissing,
    NodeNotReady,
    /// The node matches one of `repair.conditions`.
    NodeUnhealthy,
}

#[derive(Debug, PartialEq)]
pub struct UnhealthyCondition {
    pub reason: UnhealthyReason,
    pub message: String,
    pub since: Timestamp,
    /// How long the condition may last before a repair is due.
    pub timeout: SignedDuration,
}

impl From<&UnhealthyCondition> for ConditionText {
    fn from(condition: &UnhealthyCondition) -> Self {
        Self::new(&format!("{:?}", condition.reason), &condition.message)
    }
}

/// Returns the unhealthy conditions of a machine's Node, which is `None` if it does not exist.
///
/// No condition counts from before `first_seen`, because the node's own clock may be wrong.
pub fn unhealthy_conditions(
    node: Option<&Node>,
    rules: &HealthRules,
    first_seen: Timestamp,
) -> Vec<UnhealthyCondition> {
    let unhealthy = |reason, message: String, condition: Option<&NodeCondition>, timeout: SignedDuration| {
        let since = condition.and_then(|condition| condition.last_transition_time).unwrap_or(first_seen);
        UnhealthyCondition { reason, message, since: since.max(first_seen), timeout }
    };
    let Some(node) = node else {
        let message = "its Node was deleted".to_owned();
        return vec![unhealthy(UnhealthyReason::NodeMissing, message, None, rules.not_ready_timeout)];
    };
    let mut found = Vec::new();
    if !node.is_ready() {
        let message = format!("the node {} is not Ready", node.name);
        found.push(unhealthy(UnhealthyReason::NodeNotReady, message, node.ready_condition(), rules.not_ready_timeout));
    }
    for rule in &rules.conditions {
        let matches = |condition: &&NodeCondition| {
            condition.type_.eq_ignore_ascii_case(&rule.type_) && condition.status.eq_ignore_ascii_case(&rule.status)
        };
        if let Some(condition) = node.conditions.iter().find(matches) {
            let message = format!("the node {} has {}={}", node.name, condition.type_, condition.status);
            found.push(unhealthy(UnhealthyReason::NodeUnhealthy, message, Some(condition), rule.timeout));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::{UnhealthyReason::*, *};
    use crate::settings::ConditionRule;

    #[test]
    fn a_repair_is_due_by_its_own_rule_and_never_counts_from_before_the_condition_was_seen() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let deadlock = ConditionRule {
            type_: "KernelDeadlock".to_owned(),
            status: "true".to_owned(),
            timeout: SignedDuration::from_secs(60),
        };
        let rules = HealthRules { not_ready_timeout: SignedDuration::from_secs(900), conditions: vec![deadlock] };
        let check = |node: Option<&Node>| {
            let found = unhealthy_conditions(node, &rules, at(1000));
            found.iter().map(|found| (found.reason, (found.since + found.timeout).as_second())).collect::<Vec<_>>()
        };
        for (conditions, expected) in [
            (vec![("Ready", "True", 0), ("KernelDeadlock", "False", 0), ("Other", "True", 0)], vec![]),
            (vec![("Ready", "Unknown", 2000)], vec![(NodeNotReady, 2900)]),
            (vec![("Ready", "False", 0)], vec![(NodeNotReady, 1900)]),
            (vec![], vec![(NodeNotReady, 1900)]),
            (
                vec![("Ready", "False", 2000), ("KernelDeadlock", "True", 2100)],
                vec![(NodeNotReady, 2900), (NodeUnhealthy, 2160)],
            ),
        ] {
            let condition = |(type_, status, since): (&str, &str, i64)| NodeCondition {
                type_: type_.to_owned(),
                status: status.to_owned(),
                last_transition_time: Some(at(since)),
            };
            let node = Node { conditions: conditions.into_iter().map(condition).collect(), ..Node::default() };
            assert_eq!(check(Some(&node)), expected);
        }
        assert_eq!(check(None), [(NodeMissing, 1900)]);
    }
}
