//! Lets the pods of a labelled namespace use a binding's vnodes, although their authors wrote no toleration.
//!
//! The vnodes keep their taint, with a value that stands for the binding. A pod for which the scheduler has found no
//! node is granted a toleration for that value. So whatever fails, pods stay off the vnodes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_api::{
    binding::BindingSpec,
    keys::{annotation, label, taint},
};
use serde_json::{Value, json};

use super::taints::NO_SCHEDULE;
use crate::{
    Labels, json,
    pod::{PodId, VirtualPod},
};

/// The reason in the scheduler's condition on a pod that fits no node.
pub const UNSCHEDULABLE: &str = "Unschedulable";
/// The cluster ID follows this in the taint's value.
pub const VALUE_PREFIX: &str = "opt-in-";

/// The value of the taint `kubeocean.io/vnode` on a binding's vnodes.
pub fn taint_value(binding: &BindingSpec) -> Option<String> {
    binding.namespace_opt_in.then(|| value_for(&binding.cluster_id))
}

fn value_for(cluster_id: &str) -> String {
    format!("{VALUE_PREFIX}{cluster_id}")
}

/// Whether a namespace with these labels has opted in.
pub fn is_labelled(namespace_labels: &Labels) -> bool {
    namespace_labels.get(label::USE_VNODES).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Whether the pod tolerates the taint `kubeocean.io/vnode` with this value.
fn tolerates(pod: &VirtualPod, value: &str) -> bool {
    json::items(&pod.spec["tolerations"]).any(|toleration| {
        ["", taint::VNODE].contains(&json::text(&toleration["key"]))
            && ["", NO_SCHEDULE].contains(&json::text(&toleration["effect"]))
            && (toleration["operator"] == "Exists" || json::text(&toleration["value"]) == value)
    })
}

/// Whether the pod was granted a toleration, and has none of its own.
pub fn relies_on_grant(pod: &VirtualPod) -> bool {
    pod.annotations.contains_key(annotation::OPTED_IN) && !tolerates(pod, "")
}

/// A pod that fits no node and does not tolerate a binding's vnodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub id: PodId,
    /// The merge patch that grants the toleration. It replaces the list, so it holds only for the version that was read.
    pub grant: Value,
}

impl Candidate {
    pub fn read(metadata: ObjectMeta, body: Value, cluster_id: &str) -> Option<Self> {
        let version = metadata.resource_version.clone()?;
        let (pod, value) = (VirtualPod::read(metadata, body)?, value_for(cluster_id));
        let fits_nowhere = json::find(&pod.status["conditions"], "type", "PodScheduled")["reason"] == UNSCHEDULABLE;
        // A pod with a nominated node has preempted others there, and a DaemonSet's is pinned to its node.
        let has_node =
            !pod.vnode().is_empty() || !json::text(&pod.status["nominatedNodeName"]).is_empty() || pod.is_daemon();
        if !fits_nowhere || has_node || !pod.is_wanted() || tolerates(&pod, &value) {
            return None;
        }
        let granted = json!({ "key": taint::VNODE, "operator": "Equal", "value": value, "effect": NO_SCHEDULE });
        let tolerations: Value = json::items(&pod.spec["tolerations"]).cloned().chain([granted]).collect();
        let grant = json!({
            "metadata": { "resourceVersion": version, "annotations": { annotation::OPTED_IN: "true" } },
            "spec": { "tolerations": tolerations },
        });
        Some(Self { id: pod.id, grant })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{now, virtual_pod};

    fn candidate(pointer: &str, value: Value) -> Option<Candidate> {
        let mut pod = json!({
            "metadata": {
                "namespace": "team", "name": "app", "uid": "u", "resourceVersion": "7", "creationTimestamp": json::time(now()),
                "deletionTimestamp": null, "ownerReferences": [],
            },
            "spec": { "nodeName": null, "tolerations": null },
            "status": {
                "phase": "Pending", "nominatedNodeName": null,
                "conditions": [{ "type": "PodScheduled", "status": "False", "reason": UNSCHEDULABLE }],
            },
        });
        *pod.pointer_mut(pointer).unwrap() = value;
        Candidate::read(serde_json::from_value(pod["metadata"].take()).unwrap(), pod, "cls")
    }

    #[test]
    fn only_a_pod_that_fits_nowhere_and_lacks_the_toleration_is_a_candidate() {
        let owner = |kind: &str| json!([{ "apiVersion": "apps/v1", "kind": kind, "name": "o", "uid": "o" }]);
        for (pointer, value, expected) in [
            ("/metadata/ownerReferences", owner("ReplicaSet"), true),
            ("/metadata/ownerReferences", owner("DaemonSet"), false),
            ("/metadata/deletionTimestamp", json!(json::time(now())), false),
            ("/spec/nodeName", json!("real"), false),
            ("/status/phase", json!("Failed"), false),
            ("/status/nominatedNodeName", json!("real"), false),
            ("/status/conditions", json!([]), false),
            ("/status/conditions/0/reason", json!("SchedulingGated"), false),
            ("/spec/tolerations", json!([{ "operator": "Exists" }]), false),
            ("/spec/tolerations", json!([{ "operator": "Exists", "effect": "NoExecute" }]), true),
            ("/spec/tolerations", json!([{ "key": taint::VNODE, "operator": "Exists" }]), false),
            ("/spec/tolerations", json!([{ "key": taint::VNODE }]), true),
            ("/spec/tolerations", json!([{ "key": taint::VNODE, "value": "opt-in-cls" }]), false),
            ("/spec/tolerations", json!([{ "key": taint::VNODE, "value": "opt-in-other" }]), true),
        ] {
            assert_eq!(candidate(pointer, value.clone()).is_some(), expected, "{pointer}: {value}");
        }
    }

    #[test]
    fn a_grant_keeps_the_other_tolerations_and_holds_for_one_version() {
        let own = json!({ "key": "gpu", "operator": "Exists" });
        let grant = candidate("/spec/tolerations", json!([own])).unwrap().grant;
        let granted = json!({ "key": taint::VNODE, "operator": "Equal", "value": "opt-in-cls", "effect": NO_SCHEDULE });
        assert_eq!(grant["spec"]["tolerations"], json!([own, granted]));
        assert_eq!(grant["metadata"]["resourceVersion"], "7");
        assert!(relies_on_grant(&virtual_pod(grant)));
    }

    #[test]
    fn a_pod_with_a_toleration_of_its_own_relies_on_no_grant() {
        for (annotations, toleration) in [
            (json!({}), json!({ "key": taint::VNODE, "value": "opt-in-cls" })),
            (json!({ annotation::OPTED_IN: "true" }), json!({ "key": taint::VNODE })),
            (json!({ annotation::OPTED_IN: "true" }), json!({ "operator": "Exists" })),
        ] {
            let pod = json!({ "metadata": { "annotations": annotations }, "spec": { "tolerations": [toleration] } });
            assert!(!relies_on_grant(&virtual_pod(pod.clone())), "{pod}");
        }
    }
}
