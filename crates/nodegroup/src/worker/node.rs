//! A worker's Node: what we keep of it, whether it is healthy, and our few writes to it.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kubeocean_api::nodegroup::{GROUP_LABEL, MACHINE_ANNOTATION, WorkerMachine};
use kubeocean_runtime::{DeleteParams, Object};
use kubeocean_translate::json::{self, items, text};
use serde_json::{Value, json};

use super::Worker;
use crate::{problem::Problem, record::Record, settings::HealthRules};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub is_cordoned: bool,
    pub is_adopted: bool,
    /// The kubelet's own word, so good only for refusing an address to others.
    pub addresses: Vec<IpAddr>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
struct Condition {
    type_: String,
    status: String,
    since: Option<Timestamp>,
}

/// What is wrong with a node, and from when that calls for a repair.
#[derive(Debug, PartialEq)]
pub struct Sickness {
    pub problem: Problem,
    pub due: Timestamp,
}

impl Node {
    pub fn read(node: &Object) -> Self {
        let status = &node.data["status"];
        let condition = |condition: &Value| Condition {
            type_: text(&condition["type"]).to_owned(),
            status: text(&condition["status"]).to_owned(),
            since: json::read_time(&condition["lastTransitionTime"]),
        };
        Self {
            name: node.name_any(),
            uid: node.uid().unwrap_or_default(),
            is_cordoned: node.data["spec"]["unschedulable"] == true,
            is_adopted: node.annotations().contains_key(MACHINE_ANNOTATION),
            addresses: items(&status["addresses"]).filter_map(|entry| text(&entry["address"]).parse().ok()).collect(),
            conditions: items(&status["conditions"]).map(condition).collect(),
        }
    }

    fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == "Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.ready().is_some_and(|ready| ready.status == "True")
    }

    /// Its kubelet has stopped reporting, so it will never confirm that a pod has ended.
    pub fn is_silent(&self) -> bool {
        self.ready().is_none_or(|ready| ready.status == "Unknown")
    }
}

/// The sickness that is due first. None counts from before `noticed`, whatever the node's own clock says.
pub fn sickness(node: Option<&Node>, rules: &HealthRules, noticed: Timestamp) -> Option<Sickness> {
    let sickness = |reason, message: String, since: Option<Timestamp>, limit: SignedDuration| Sickness {
        problem: Problem::new(reason, message),
        due: since.unwrap_or(noticed).max(noticed).checked_add(limit).unwrap_or(Timestamp::MAX),
    };
    let Some(node) = node else {
        return Some(sickness("NodeMissing", "its Node was deleted".to_owned(), None, rules.not_ready_for));
    };
    let not_ready = (!node.is_ready()).then(|| {
        let since = node.ready().and_then(|ready| ready.since);
        sickness("NodeNotReady", format!("the node {} is not Ready", node.name), since, rules.not_ready_for)
    });
    let matched = rules.conditions.iter().filter_map(|(type_, status, limit)| {
        let matches =
            |found: &&Condition| found.type_.eq_ignore_ascii_case(type_) && found.status.eq_ignore_ascii_case(status);
        let found = node.conditions.iter().find(matches)?;
        let message = format!("the node {} has {}={}", node.name, found.type_, found.status);
        Some(sickness("NodeUnhealthy", message, found.since, *limit))
    });
    not_ready.into_iter().chain(matched).min_by_key(|sickness| sickness.due)
}

/// The template's labels and taints, over whatever the node registered with.
fn adoption(node: &Object, machine: &WorkerMachine) -> Value {
    let template = &machine.spec.template;
    let mut labels = template.labels.clone();
    labels.insert(GROUP_LABEL.to_owned(), machine.spec.group_ref.name.clone());
    let ours: Vec<_> = template.taints.iter().map(|taint| json!(taint)).collect();
    let is_replaced =
        |taint: &Value| ours.iter().any(|our| our["key"] == taint["key"] && our["effect"] == taint["effect"]);
    let taints: Vec<_> = items(&node.data["spec"]["taints"]).filter(|taint| !is_replaced(taint)).chain(&ours).collect();
    let annotations = json!({ MACHINE_ANNOTATION: machine.key() });
    json!({
        "metadata": { "resourceVersion": node.resource_version(), "labels": labels, "annotations": annotations },
        "spec": { "taints": taints },
    })
}

impl Worker {
    /// From the API server, for decisions that a late cache must not make.
    pub async fn current_node(&self, name: &str) -> Result<Option<Node>, Problem> {
        Ok(self.nodes.objects().get(name).await?.as_ref().map(Node::read))
    }

    /// Done once for each Node, so that a taint which something removes after start-up stays removed.
    pub async fn adopt(&self, node: &Node, machine: &WorkerMachine) -> Result<(), Problem> {
        let nodes = self.nodes.objects();
        if !node.is_adopted
            && let Some(current) = nodes.get(&node.name).await?
        {
            self.nodes.write_through(nodes.patch(&node.name, &adoption(&current, machine))).await?;
        }
        Ok(())
    }

    pub async fn cordon(&self, node: &Node) -> Result<(), Problem> {
        if !node.is_cordoned {
            let patch = json!({ "metadata": { "uid": node.uid }, "spec": { "unschedulable": true } });
            self.nodes.write_through(self.nodes.objects().patch(&node.name, &patch)).await?;
        }
        Ok(())
    }

    pub async fn delete_node(&self, node: &Node) -> Result<(), Problem> {
        Ok(self.nodes.objects().delete(&node.name, &node.uid, DeleteParams::default()).await.map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(fields: Value) -> Object {
        let mut node = fields;
        node["metadata"] = json!({ "name": "n" });
        serde_json::from_value(node).unwrap()
    }

    #[test]
    fn a_sickness_is_due_by_its_own_rule_and_never_counts_from_before_it_was_noticed() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let deadlock = ("KernelDeadlock".to_owned(), "true".to_owned(), SignedDuration::from_secs(60));
        let rules = HealthRules { not_ready_for: SignedDuration::from_secs(900), conditions: vec![deadlock] };
        for (conditions, expected) in [
            (vec![("Ready", "True", 0), ("KernelDeadlock", "False", 0), ("Other", "True", 0)], None),
            (vec![("Ready", "Unknown", 2000)], Some(("NodeNotReady", 2900))),
            (vec![("Ready", "False", 0)], Some(("NodeNotReady", 1900))),
            (vec![], Some(("NodeNotReady", 1900))),
            (vec![("Ready", "False", 2000), ("KernelDeadlock", "True", 2100)], Some(("NodeUnhealthy", 2160))),
        ] {
            let condition =
                |(type_, status, since)| json!({ "type": type_, "status": status, "lastTransitionTime": at(since) });
            let node = object(
                json!({ "status": { "conditions": conditions.into_iter().map(condition).collect::<Vec<_>>() } }),
            );
            let found = sickness(Some(&Node::read(&node)), &rules, at(1000));
            assert_eq!(found.as_ref().map(|found| (found.problem.reason.as_str(), found.due.as_second())), expected);
        }
        assert_eq!(sickness(None, &rules, at(1000)).unwrap().due, at(1900));
    }

    #[test]
    fn adoption_keeps_other_taints_and_repeats_none() {
        let taint = |key, value| json!({ "key": key, "value": value, "effect": "NoSchedule" });
        let mut machine = WorkerMachine::new("m", Default::default());
        machine.spec.template.taints = serde_json::from_value(json!([taint("ours", "new")])).unwrap();
        let node = object(json!({ "spec": { "taints": [taint("ours", "old"), taint("theirs", "a")] } }));
        assert_eq!(adoption(&node, &machine)["spec"]["taints"], json!([taint("theirs", "a"), taint("ours", "new")]));
    }
}
