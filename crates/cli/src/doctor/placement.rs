//! Whether a pod may go to a node, as the scheduler sees it.

use k8s_openapi::api::core::v1::{Node, PodSpec, Taint};
use kube::ResourceExt;
use kubeocean_autoscaling::Placement;
use serde_json::json;

use crate::vnode::taints;

/// Whether a node meets the pod's `nodeSelector` and required node affinity.
pub fn affinity(spec: &PodSpec) -> impl Fn(&Node) -> bool {
    let placement = Placement::read(&json!(spec));
    move |node| placement.selects(&node.name_any(), node.labels())
}

pub fn tolerates(spec: &PodSpec, node: &Node) -> bool {
    taints(node).all(|taint| tolerates_taint(spec, taint))
}

pub fn tolerates_taint(spec: &PodSpec, taint: &Taint) -> bool {
    Placement::read(&json!({ "tolerations": spec.tolerations })).tolerates([taint])
}
