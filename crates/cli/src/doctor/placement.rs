//! Whether a pod may go to a node, as the scheduler sees it.

use k8s_openapi::api::core::v1::{Node, PodSpec, Taint, Toleration};
use kube::ResourceExt;
use kubeocean_leasing::selector::Selector;
use serde_json::json;

use crate::vnode::taints;

/// Whether a node meets the pod's `nodeSelector` and required node affinity.
pub fn affinity(spec: &PodSpec) -> impl Fn(&Node) -> bool {
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.map(|affinity| &affinity.required_during_scheduling_ignored_during_execution);
    let selector = Selector::read(serde_json::from_value(json!(required)).ok().as_ref()).unwrap_or_default();
    move |node| {
        spec.node_selector.iter().flatten().all(|(key, value)| node.labels().get(key) == Some(value))
            && selector.matches(&node.name_any(), node.labels())
    }
}

pub fn tolerates(spec: &PodSpec, node: &Node) -> bool {
    taints(node).filter(|taint| taint.effect != "PreferNoSchedule").all(|taint| tolerates_taint(spec, taint))
}

pub fn tolerates_taint(spec: &PodSpec, taint: &Taint) -> bool {
    let covers = |toleration: &Toleration| {
        let is = |field: &Option<String>, wanted: &str| field.as_deref().unwrap_or_default() == wanted;
        (is(&toleration.effect, "") || is(&toleration.effect, &taint.effect))
            && (is(&toleration.key, "") || is(&toleration.key, &taint.key))
            && (is(&toleration.operator, "Exists") || is(&toleration.value, taint.value.as_deref().unwrap_or_default()))
    };
    spec.tolerations.iter().flatten().any(covers)
}
