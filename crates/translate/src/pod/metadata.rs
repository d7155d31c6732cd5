//! Which of a virtual pod's labels and annotations its physical pod gets.

use kubeocean_api::keys::{PREFIX, annotation, label};

use super::VirtualPod;
use crate::{Labels, names::label_value};

/// Prefixes of keys that would drive the owner's controllers. `docs/pods.md` lists them too.
pub const HELD_BACK: [&str; 25] = [
    // Cloud identity and injected secrets.
    "aadpodidbinding",
    "azure.workload.identity/",
    "eks.amazonaws.com/",
    "iam.amazonaws.com/",
    "iam.gke.io/",
    "vault.hashicorp.com/",
    // Networks, addresses and meshes.
    "cni.projectcalico.org/",
    "ipam.cilium.io/",
    "istio.io/",
    "k8s.ovn.org/",
    "k8s.v1.cni.cncf.io/",
    "linkerd.io/",
    "networking.gke.io/",
    "ovn.kubernetes.io/",
    "sidecar.istio.io/",
    "tke.cloud.tencent.com/",
    "v1.multus-cni.io/",
    "vpc.amazonaws.com/",
    // Scheduling, and ways to resist eviction.
    "cluster-autoscaler.kubernetes.io/",
    "descheduler.alpha.kubernetes.io/",
    "karpenter.sh/",
    "kubernetes.io/config.",
    "kueue.x-k8s.io/",
    "scheduler.alpha.kubernetes.io/",
    "scheduling.k8s.io/",
];

/// Bookkeeping of the computing cluster, which means nothing in the worker.
const BOOKKEEPING_PREFIXES: [&str; 3] =
    [PREFIX, "kubectl.kubernetes.io/last-applied-configuration", "argocd.argoproj.io/"];

fn has_prefix(key: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| key.starts_with(prefix))
}

fn forwarded(map: &Labels) -> Labels {
    let passes = |key: &str| !has_prefix(key, &HELD_BACK) && !has_prefix(key, &BOOKKEEPING_PREFIXES);
    map.iter().filter(|(key, _)| passes(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

pub fn held_back(pod: &VirtualPod) -> Vec<&str> {
    pod.labels
        .keys()
        .chain(pod.annotations.keys())
        .map(String::as_str)
        .filter(|key| has_prefix(key, &HELD_BACK))
        .collect()
}

pub(super) fn labels(pod: &VirtualPod) -> Labels {
    let (kind, name) = workload(pod);
    let mut labels = forwarded(&pod.labels);
    labels.insert(label::VIRTUAL_NAMESPACE.to_owned(), pod.id.namespace.clone());
    labels.insert(label::WORKLOAD_TYPE.to_owned(), label_value(&kind.to_lowercase()));
    labels.extend(name.map(|name| (label::WORKLOAD_NAME.to_owned(), label_value(name))));
    labels
}

pub(super) fn annotations(pod: &VirtualPod, node: &str) -> Labels {
    let mut annotations = forwarded(&pod.annotations);
    annotations.extend(pod.id.annotations());
    annotations.insert(annotation::VIRTUAL_NODE_NAME.to_owned(), pod.vnode().to_owned());
    annotations.insert(annotation::NODE_NAME.to_owned(), node.to_owned());
    annotations
}

fn workload(pod: &VirtualPod) -> (&str, Option<&str>) {
    let Some(owner) = &pod.owner else { return ("Pod", None) };
    // A Deployment names its ReplicaSets `<name>-<hash>`, so its name is known without watching ReplicaSets.
    if owner.kind == "ReplicaSet"
        && let Some(hash) = pod.labels.get("pod-template-hash")
        && let Some(deployment) = owner.name.strip_suffix(hash).and_then(|rest| rest.strip_suffix('-'))
    {
        return ("Deployment", Some(deployment));
    }
    (&owner.kind, Some(&owner.name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::virtual_pod;

    #[test]
    fn a_pod_cannot_pose_as_another_or_drive_the_owners_controllers() {
        let pod = virtual_pod(json!({ "metadata": {
            "labels": { "app": "x", label::BINDING_UID: "other", "azure.workload.identity/use": "true", "pod-template-hash": "5d" },
            "annotations": { annotation::VIRTUAL_POD_UID: "victim", annotation::MANAGED_KEYS: "{}", "karpenter.sh/do-not-disrupt": "true" },
            "ownerReferences": [{ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d", "uid": "r" }],
        } }));
        let expected = json!({
            "app": "x", "pod-template-hash": "5d",
            label::VIRTUAL_NAMESPACE: "team", label::WORKLOAD_TYPE: "deployment", label::WORKLOAD_NAME: "web",
        });
        assert_eq!(json!(labels(&pod)), expected);
        let annotations = annotations(&pod, "node1");
        assert_eq!((annotations[annotation::VIRTUAL_POD_UID].as_str(), annotations.len()), ("virtual-uid", 5));
        assert_eq!(held_back(&pod), ["azure.workload.identity/use", "karpenter.sh/do-not-disrupt"]);
    }

    #[test]
    fn the_manual_lists_what_is_held_back() {
        let manual = include_str!("../../../../docs/pods.md");
        assert_eq!(HELD_BACK.iter().find(|prefix| !manual.contains(&format!("`{prefix}`"))), None);
    }
}
