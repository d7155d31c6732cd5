//! A pod that waits for a node.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_leasing::{Resources, requests, selector::Selector};
use kubeocean_translate::{json, names};
use serde_json::{Value, json};

use crate::Placement;

/// As in cluster-autoscaler, pods below this only fill room that is there anyway.
const LOWEST_PRIORITY: i64 = -10;

#[derive(Clone, Debug, PartialEq)]
pub struct WaitingPod {
    pub namespace: String,
    pub name: String,
    /// A digest that is the same for the pods of one controller that the scheduler treats alike.
    pub id: String,
    pub requests: Resources,
    pub placement: Placement,
    /// A digest of its rules that only the scheduler can check, if it has any.
    pub unchecked: Option<String>,
    pub is_one_per_node: bool,
}

impl WaitingPod {
    /// Returns `None` unless the scheduler has found no node for the pod, and a new one could help.
    pub fn read(metadata: &ObjectMeta, body: &Value) -> Option<Self> {
        let (spec, status) = (&body["spec"], &body["status"]);
        let scheduled = json::find(&status["conditions"], "type", "PodScheduled");
        let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let is_waiting = scheduled["status"] == "False"
            && scheduled["reason"] == "Unschedulable"
            && status["phase"] == "Pending"
            && json::text(&spec["nodeName"]).is_empty()
            && json::text(&status["nominatedNodeName"]).is_empty()
            && spec["priority"].as_i64().unwrap_or(0) >= LOWEST_PRIORITY
            && metadata.deletion_timestamp.is_none()
            && controller.is_none_or(|owner| owner.kind != "DaemonSet");
        if !is_waiting {
            return None;
        }
        let namespace = metadata.namespace.clone()?;
        let (requests, rules) = (requests::of_pod(spec, &Value::Null), unchecked_rules(spec));
        let unchecked = (!rules.is_empty()).then(|| names::hash(&json!([namespace, rules]).to_string()));
        let family = controller.map(|owner| &owner.uid).or(metadata.uid.as_ref());
        let placement = [&spec["nodeSelector"], &spec["affinity"]["nodeAffinity"], &spec["tolerations"]];
        Some(Self {
            id: names::hash(&json!([family, requests.to_text(), placement, unchecked]).to_string()),
            name: metadata.name.clone()?,
            placement: Placement::read(spec),
            is_one_per_node: host_ports(spec).next().is_some() || avoids_its_like(metadata, spec),
            namespace,
            requests,
            unchecked,
        })
    }
}

fn required<'a>(spec: &'a Value, affinity: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    json::items(&spec["affinity"][affinity]["requiredDuringSchedulingIgnoredDuringExecution"])
}

fn host_ports(spec: &Value) -> impl Iterator<Item = &Value> {
    let containers = json::items(&spec["containers"]).chain(json::items(&spec["initContainers"]));
    let ports = containers.flat_map(|container| json::items(&container["ports"]));
    ports.map(|port| &port["hostPort"]).filter(|port| port.as_i64().is_some_and(|port| port > 0))
}

/// What depends on other pods, on volumes or on devices' drivers.
fn unchecked_rules(spec: &Value) -> Vec<&Value> {
    let spread = json::items(&spec["topologySpreadConstraints"]);
    let claims = json::items(&spec["volumes"]).flat_map(|it| [&it["persistentVolumeClaim"], &it["ephemeral"]]);
    required(spec, "podAffinity")
        .chain(required(spec, "podAntiAffinity"))
        .chain(spread.filter(|constraint| constraint["whenUnsatisfiable"] == "DoNotSchedule"))
        .chain(claims.filter(|claim| !claim.is_null()))
        .chain(json::items(&spec["resourceClaims"]))
        .chain(host_ports(spec))
        .collect()
}

/// Whether it has the usual anti-affinity that keeps a workload's replicas on different nodes.
fn avoids_its_like(metadata: &ObjectMeta, spec: &Value) -> bool {
    let labels = metadata.labels.clone().unwrap_or_default();
    required(spec, "podAntiAffinity").any(|term| {
        let selector = serde_json::from_value(term["labelSelector"].clone()).ok();
        let selector = selector.and_then(|it| Selector::read_namespaces(Some(&it)).ok());
        term["topologyKey"] == "kubernetes.io/hostname" && selector.is_some_and(|it| it.matches("", &labels))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, metadata: Value, spec: Value, status: Value) -> Option<WaitingPod> {
        let merged = |mut base: Value, more: Value| {
            base.as_object_mut().unwrap().extend(json::fields(&more));
            base
        };
        let metadata =
            merged(json!({ "namespace": "a", "name": name, "uid": name, "labels": { "app": "a" } }), metadata);
        let conditions = json!([{ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" }]);
        let status = merged(json!({ "phase": "Pending", "conditions": conditions }), status);
        WaitingPod::read(&serde_json::from_value(metadata).unwrap(), &json!({ "spec": spec, "status": status }))
    }

    fn owned_by(kind: &str) -> Value {
        json!({ "ownerReferences": [{ "apiVersion": "v1", "kind": kind, "name": "o", "uid": "o", "controller": true }] })
    }

    #[test]
    fn only_pods_that_a_new_node_could_help_are_waiting() {
        let gated = json!([{ "type": "PodScheduled", "status": "False", "reason": "SchedulingGated" }]);
        for (metadata, spec, status, expected) in [
            (json!({}), json!({}), json!({}), true),
            (owned_by("Job"), json!({ "priority": -10 }), json!({}), true),
            (json!({}), json!({ "priority": -11 }), json!({}), false),
            (owned_by("DaemonSet"), json!({}), json!({}), false),
            (json!({ "deletionTimestamp": "2027-01-01T00:00:00Z" }), json!({}), json!({}), false),
            (json!({}), json!({ "nodeName": "a" }), json!({}), false),
            (json!({}), json!({}), json!({ "nominatedNodeName": "a" }), false),
            (json!({}), json!({}), json!({ "phase": "Failed" }), false),
            (json!({}), json!({}), json!({ "conditions": gated }), false),
            (json!({}), json!({}), json!({ "conditions": [] }), false),
        ] {
            let case = format!("{metadata} {spec} {status}");
            assert_eq!(read("a", metadata, spec, status).is_some(), expected, "{case}");
        }
    }

    #[test]
    fn rules_that_only_the_scheduler_can_check_are_noticed() {
        let avoiding = |app: &str, key: &str| {
            let term = json!({ "labelSelector": { "matchLabels": { "app": app } }, "topologyKey": key });
            json!({ "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } })
        };
        let spread = |when: &str| json!({ "topologySpreadConstraints": [{ "whenUnsatisfiable": when }] });
        for (spec, expected) in [
            (
                json!({ "volumes": [{ "emptyDir": {} }], "containers": [{ "ports": [{ "containerPort": 1 }] }] }),
                [false, false],
            ),
            (json!({ "volumes": [{ "persistentVolumeClaim": { "claimName": "a" } }] }), [true, false]),
            (json!({ "resourceClaims": [{ "name": "gpu" }] }), [true, false]),
            (spread("DoNotSchedule"), [true, false]),
            (spread("ScheduleAnyway"), [false, false]),
            (json!({ "containers": [{ "ports": [{ "hostPort": 80 }] }] }), [true, true]),
            (avoiding("a", "kubernetes.io/hostname"), [true, true]),
            (avoiding("other", "kubernetes.io/hostname"), [true, false]),
            (avoiding("a", "topology.kubernetes.io/zone"), [true, false]),
        ] {
            let pod = read("a", json!({}), spec.clone(), json!({})).unwrap();
            assert_eq!([pod.unchecked.is_some(), pod.is_one_per_node], expected, "{spec}");
        }
    }

    #[test]
    fn pods_share_an_id_only_with_like_pods_of_their_controller() {
        let id = |name, metadata, spec| read(name, metadata, spec, json!({})).unwrap().id;
        let claiming = |name| json!({ "volumes": [{ "persistentVolumeClaim": { "claimName": name } }] });
        assert_eq!(id("a", owned_by("Job"), json!({})), id("b", owned_by("Job"), json!({})));
        assert_ne!(id("a", json!({}), json!({})), id("b", json!({}), json!({})));
        assert_ne!(id("a", owned_by("StatefulSet"), claiming("a")), id("b", owned_by("StatefulSet"), claiming("b")));
    }
}
