//! The worker's Nodes: the fields that we cache, and our writes.

use std::{net::IpAddr, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::{Client, ResourceExt};
use kubeocean_api::nodegroup::{GROUP_LABEL, MACHINE_ANNOTATION, SCALE_DOWN_ANNOTATION, WorkerMachine};
use kubeocean_leasing::{Quantity, Resources};
use kubeocean_runtime::{Cache, DeleteParams, Object, Objects};
use kubeocean_translate::{
    Labels,
    json::{self, items, text},
};
use serde_json::{Value, json};

use crate::{error::Result, keys::MachineKey};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub is_cordoned: bool,
    /// True once the template's labels and taints have been applied.
    pub has_template: bool,
    /// The kubelet reports these itself. Use them to refuse an address to other machines, never to grant one.
    pub addresses: Vec<IpAddr>,
    pub conditions: Vec<NodeCondition>,
    /// When autoscaling cordoned it.
    pub cordoned_for_scale_down: Option<Timestamp>,
    /// Kept only for the nodes of groups.
    pub details: Option<Box<NodeDetails>>,
}

/// What decides which pods a node takes.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeDetails {
    pub labels: Labels,
    pub taint_keys: Vec<String>,
    pub allocatable: Resources,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeCondition {
    pub type_: String,
    pub status: String,
    pub last_transition_time: Option<Timestamp>,
}

impl Node {
    pub fn decode(node: &Object) -> Self {
        let status = &node.data["status"];
        let condition = |condition: &Value| NodeCondition {
            type_: text(&condition["type"]).to_owned(),
            status: text(&condition["status"]).to_owned(),
            last_transition_time: json::read_time(&condition["lastTransitionTime"]),
        };
        let details = || NodeDetails {
            labels: node.labels().clone(),
            taint_keys: items(&node.data["spec"]["taints"]).map(|taint| text(&taint["key"]).to_owned()).collect(),
            allocatable: Resources::from_json(&status["allocatable"], Quantity::ZERO),
        };
        Self {
            name: node.name_any(),
            uid: node.uid().unwrap_or_default(),
            is_cordoned: node.data["spec"]["unschedulable"] == true,
            has_template: node.annotations().contains_key(MACHINE_ANNOTATION),
            addresses: items(&status["addresses"]).filter_map(|entry| text(&entry["address"]).parse().ok()).collect(),
            conditions: items(&status["conditions"]).map(condition).collect(),
            cordoned_for_scale_down: node.annotations().get(SCALE_DOWN_ANNOTATION).and_then(|time| time.parse().ok()),
            details: node.labels().contains_key(GROUP_LABEL).then(details).map(Box::new),
        }
    }

    pub fn ready_condition(&self) -> Option<&NodeCondition> {
        self.conditions.iter().find(|condition| condition.type_ == "Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.ready_condition().is_some_and(|ready| ready.status == "True")
    }

    /// Returns true if the kubelet has stopped reporting. It will then never confirm that a pod has ended.
    pub fn is_unreachable(&self) -> bool {
        self.ready_condition().is_none_or(|ready| ready.status == "Unknown")
    }
}

pub struct Nodes {
    pub cache: Cache<Node>,
}

impl Nodes {
    pub fn new(client: &Client) -> Self {
        Self { cache: Cache::new(Objects::of::<v1::Node>(client), |node| Some(Node::decode(&node))) }
    }

    /// Reads a Node from the API server, for decisions that must not rest on an outdated cache.
    pub async fn get_live(&self, name: &str) -> Result<Option<Arc<Node>>> {
        Ok(self.cache.objects().get(name).await?.map(|node| Arc::new(Node::decode(&node))))
    }

    /// Makes one small call, which fails if the API server does not answer.
    pub async fn check_reachable(&self) -> Result<()> {
        Ok(self.cache.objects().check_listable().await?)
    }

    /// Applies the template's labels and taints, once for each Node, so that a start-up taint stays removed.
    pub async fn apply_template(&self, node: &Node, machine: &WorkerMachine) -> Result<()> {
        if !node.has_template
            && let Some(live) = self.cache.objects().get(&node.name).await?
        {
            let why = format!("applying the labels and taints of the WorkerMachine {}", MachineKey::of(machine));
            self.patch(node, &template_patch(&live, machine), &why).await?;
        }
        Ok(())
    }

    pub async fn cordon(&self, node: &Node, machine: &MachineKey) -> Result<()> {
        if node.is_cordoned {
            return Ok(());
        }
        let patch = json!({ "metadata": { "uid": node.uid }, "spec": { "unschedulable": true } });
        self.patch(node, &patch, &format!("cordoning: the WorkerMachine {machine} is being deleted")).await
    }

    /// Cordons a node that no pod needs and marks it with the time, or with `None` undoes both.
    pub async fn cordon_for_scale_down(&self, node: &Node, time: Option<Timestamp>) -> Result<()> {
        let metadata = json!({ "uid": node.uid, "annotations": { SCALE_DOWN_ANNOTATION: time.map(json::time) } });
        let why = if time.is_some() { "cordoning: the group does not need it" } else { "the group keeps it after all" };
        self.patch(node, &json!({ "metadata": metadata, "spec": { "unschedulable": time.map(|_| true) } }), why).await
    }

    pub async fn delete(&self, node: &Node, why: &str) -> Result<()> {
        self.cache.objects().because(why).delete(&node.name, &node.uid, DeleteParams::default()).await?;
        Ok(())
    }

    async fn patch(&self, node: &Node, patch: &Value, why: &str) -> Result<()> {
        self.cache.write_through(self.cache.objects().because(why).patch(&node.name, patch)).await?;
        Ok(())
    }
}

/// Returns a merge patch that adds the template's labels and taints to those that the node registered with.
fn template_patch(node: &Object, machine: &WorkerMachine) -> Value {
    let template = &machine.spec.template;
    let mut labels = template.labels.clone();
    labels.insert(GROUP_LABEL.to_owned(), machine.spec.group_ref.name.clone());
    let ours: Vec<_> = template.taints.iter().map(|taint| json!(taint)).collect();
    let is_replaced =
        |taint: &Value| ours.iter().any(|our| our["key"] == taint["key"] && our["effect"] == taint["effect"]);
    let taints: Vec<_> = items(&node.data["spec"]["taints"]).filter(|taint| !is_replaced(taint)).chain(&ours).collect();
    let annotations = json!({ MACHINE_ANNOTATION: MachineKey::of(machine).to_string() });
    json!({
        "metadata": { "resourceVersion": node.resource_version(), "labels": labels, "annotations": annotations },
        "spec": { "taints": taints },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_template_patch_keeps_other_taints_and_repeats_none() {
        let taint = |key, value| json!({ "key": key, "value": value, "effect": "NoSchedule" });
        let mut machine = WorkerMachine::new("m", Default::default());
        machine.spec.template.taints = serde_json::from_value(json!([taint("ours", "new")])).unwrap();
        let node = json!({ "metadata": {}, "spec": { "taints": [taint("ours", "old"), taint("theirs", "a")] } });
        let patch = template_patch(&serde_json::from_value(node).unwrap(), &machine);
        assert_eq!(patch["spec"]["taints"], json!([taint("theirs", "a"), taint("ours", "new")]));
    }
}
