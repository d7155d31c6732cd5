//! The anchor is the ConfigMap that records which binding a worker serves. It owns every object that the syncer makes
//! in the mount namespace.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_api::{
    binding::BindingSpec,
    keys::{annotation, label},
    names::{ANCHOR, BORROWER_KEY, CALENDAR_KEY, PRIORITY_CLASS_KEY, STORAGE_CONSENT_KEY},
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

/// What the anchor says of the release of the worker chart that made it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Release {
    /// The only name that a binding may have here.
    pub borrower: Option<String>,
    /// Whether the chart is new enough for calendars, pauses and several borrowers.
    pub has_calendar: bool,
    priority_class: Option<String>,
}

impl Release {
    pub fn read(body: &Value) -> Self {
        let text = |key: &str| body["data"][key].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let has_calendar = body["data"][CALENDAR_KEY] == "true";
        Self { borrower: text(BORROWER_KEY), has_calendar, priority_class: text(PRIORITY_CLASS_KEY) }
    }

    pub fn admits(&self, binding_name: &str) -> bool {
        self.borrower.as_deref().is_none_or(|borrower| borrower == binding_name)
    }

    /// The class of the binding's physical pods: the one that it names, else the release's.
    pub fn priority_class<'a>(&'a self, binding: &'a BindingSpec) -> &'a str {
        let is_named = binding.pod_priority_class_name.as_deref().is_some_and(|name| !name.trim().is_empty());
        self.priority_class.as_deref().filter(|_| !is_named).unwrap_or(binding.priority_class())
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
