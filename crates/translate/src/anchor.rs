//! The anchor is the ConfigMap that records which binding a worker serves. It owns every object that the syncer makes
//! in the mount namespace.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_api::{
    keys::{annotation, label},
    names::{ANCHOR, STORAGE_CONSENT_KEY},
};
use serde_json::{Value, json};

use crate::Labels;

#[derive(Clone, Debug, PartialEq)]
pub struct Anchor {
    pub uid: String,
    pub namespace: String,
    pub claim: Option<Claim>,
    pub allows_storage: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub binding_name: String,
    pub binding_uid: String,
}

impl Anchor {
    /// Returns `None` for an anchor that is being deleted, which is how the owner stops lending.
    pub fn read(metadata: &ObjectMeta, body: &Value) -> Option<Self> {
        if metadata.deletion_timestamp.is_some() {
            return None;
        }
        let annotated = |key| metadata.annotations.as_ref()?.get(key).filter(|value| !value.is_empty()).cloned();
        let binding_name = annotated(annotation::BINDING_NAME).unwrap_or_default();
        Some(Self {
            uid: metadata.uid.clone()?,
            namespace: metadata.namespace.clone()?,
            claim: annotated(annotation::BINDING_UID).map(|binding_uid| Claim { binding_name, binding_uid }),
            allows_storage: body["data"][STORAGE_CONSENT_KEY] == "true",
        })
    }

    pub fn serves(&self, binding_uid: &str) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.binding_uid == binding_uid)
    }

    /// The labels that mark an object in the worker as the claiming binding's.
    pub fn marks(&self) -> Labels {
        let binding_uid = self.claim.as_ref().map(|claim| claim.binding_uid.clone()).unwrap_or_default();
        [(label::MANAGED_BY.to_owned(), label::KUBEOCEAN.to_owned()), (label::BINDING_UID.to_owned(), binding_uid)]
            .into()
    }

    /// Metadata for a new object in the mount namespace.
    pub fn dependent(&self, name: &str, mut labels: Labels, annotations: impl serde::Serialize) -> Value {
        labels.extend(self.marks());
        let owner =
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": ANCHOR, "uid": self.uid, "controller": true });
        json!({
            "name": name, "namespace": self.namespace,
            "labels": labels, "annotations": annotations, "ownerReferences": [owner],
        })
    }
}

/// Whether an object in the worker has this binding's UID label.
pub fn is_marked(metadata: &ObjectMeta, binding_uid: &str) -> bool {
    metadata.labels.as_ref().and_then(|labels| labels.get(label::BINDING_UID)).is_some_and(|uid| uid == binding_uid)
}

/// The patch that records a claim, or with `None` clears it, unless the anchor has changed since it was read.
pub fn claim_patch(anchor: &ObjectMeta, claim: Option<&Claim>) -> Value {
    let annotations = json!({
        annotation::BINDING_NAME: claim.map(|claim| &claim.binding_name),
        annotation::BINDING_UID: claim.map(|claim| &claim.binding_uid),
    });
    json!({ "metadata": { "resourceVersion": anchor.resource_version, "annotations": annotations } })
}
