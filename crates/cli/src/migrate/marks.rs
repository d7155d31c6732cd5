//! The patches that remove the Go kubeocean's labels, annotations and finalizers from an object.

use base64::prelude::*;
use kube::ResourceExt;
use kubeocean_api::keys::{PREFIX, label};
use kubeocean_runtime::Object;
use kubeocean_translate::json;
use serde_json::{Value, json};

pub const POLICY_APPLIED: &str = "kubeocean.io/policy-applied";
pub const POLICY_FINALIZER: &str = "policy.kubeocean.io/finalizer";
const SYNCED_BY: &str = "kubeocean.io/synced-by-";
const EXPECTED_METADATA: &str = "kubeocean.io/expected-metadata";
pub const BOOKKEEPING: [&str; 2] = [EXPECTED_METADATA, "kubeocean.io/last-sync-time"];

pub fn synced_by(cluster_id: &str) -> String {
    format!("{SYNCED_BY}{cluster_id}")
}

/// The patch that removes these labels and annotations and this finalizer. `None` when the object has none of them.
pub fn removal_patch(object: &Object, labels: &[&str], annotations: &[&str], finalizer: &str) -> Option<Value> {
    let mut next = object.metadata.clone();
    next.labels.iter_mut().for_each(|present| present.retain(|key, _| !labels.contains(&key.as_str())));
    next.annotations.iter_mut().for_each(|present| present.retain(|key, _| !annotations.contains(&key.as_str())));
    next.finalizers.iter_mut().for_each(|present| present.retain(|name| name != finalizer));
    let mut metadata = json::merge_patch(&json!(object.metadata), &json!(next))?;
    // A merge patch replaces the whole list of finalizers, so it must fail if they have changed since the read.
    if metadata.get("finalizers").is_some() {
        metadata["resourceVersion"] = json!(object.metadata.resource_version);
    }
    Some(json!({ "metadata": metadata }))
}

/// Cleans a user's ConfigMap, Secret, claim or volume. The keys that bindings share go with the last binding.
pub fn source_patch(source: &Object, cluster_id: &str) -> Option<Value> {
    let (own, deleting) = (synced_by(cluster_id), format!("{PREFIX}deleting-{cluster_id}"));
    let (mut labels, mut annotations) = (vec![own.as_str()], vec![deleting.as_str()]);
    if !source.labels().keys().any(|key| key.starts_with(SYNCED_BY) && *key != own) {
        labels.extend([label::MANAGED_BY, "kubeocean.io/used-by-pv"]);
        annotations.extend(["kubeocean.io/physical-name", "kubeocean.io/physical-namespace"]);
    }
    removal_patch(source, &labels, &annotations, &format!("{PREFIX}finalizer-{cluster_id}"))
}

/// Cleans a vnode. The worker node's annotations go too, or both clusters would attach the same disks.
pub fn vnode_patch(vnode: &Object) -> Option<Value> {
    let expected = vnode.annotations().get(EXPECTED_METADATA).and_then(|text| BASE64_STANDARD.decode(text).ok());
    let expected: Value = expected.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
    let copied = expected["annotations"].as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    removal_patch(vnode, &[], &copied.filter(|key| !key.starts_with(PREFIX)).chain(BOOKKEEPING).collect::<Vec<_>>(), "")
}
