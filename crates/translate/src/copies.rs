//! Copies of ConfigMaps and Secrets in the mount namespace.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kubeocean_api::{
    keys::{PREFIX, annotation},
    names::ANCHOR,
};
use serde_json::{Value, json};

use crate::{
    Labels,
    anchor::{self, Anchor},
    json,
    pod::{
        PodId,
        references::{Kind, Reference},
    },
};

/// The worker's own controllers would act on these types: fill in one of its tokens, or delete the Secret.
const ACTIVE_SECRET_TYPES: [&str; 2] = ["kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token"];

/// Why an object is in the mount namespace.
#[derive(Clone, Debug, PartialEq)]
pub enum Purpose {
    Copy(Reference),
    Tokens {
        of: PodId,
        renew_at: Timestamp,
    },
    /// Not this binding's: never to be named by a pod, changed or deleted.
    Foreign,
}

impl Purpose {
    pub fn read(kind: Kind, metadata: &ObjectMeta, binding_uid: &str) -> Self {
        let annotated = |key| metadata.annotations.as_ref()?.get(key);
        if let Some(of) = PodId::behind(metadata, binding_uid) {
            let renew_at = annotated(annotation::RENEW_AT).and_then(|time| time.parse().ok());
            return Self::Tokens { of, renew_at: renew_at.unwrap_or_default() };
        }
        match (annotated(annotation::VIRTUAL_NAMESPACE), annotated(annotation::VIRTUAL_NAME)) {
            (Some(namespace), Some(name)) if anchor::is_marked(metadata, binding_uid) => {
                Self::Copy(Reference::new(kind, namespace, name))
            }
            _ => Self::Foreign,
        }
    }
}

/// What others have added to the metadata of one of our objects. An update has to send it back, or it would be lost.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ForeignMetadata {
    labels: Labels,
    annotations: Labels,
    finalizers: Vec<String>,
    owners: Vec<OwnerReference>,
}

impl ForeignMetadata {
    /// Returns `None` when nothing has been added.
    pub fn read(metadata: &ObjectMeta) -> Option<Self> {
        let foreign = |entries: &Option<Labels>| {
            let entries = entries.iter().flatten().filter(|(key, _)| !key.starts_with(PREFIX));
            entries.map(|(key, value)| (key.clone(), value.clone())).collect()
        };
        let owners = metadata.owner_references.iter().flatten();
        let added = Self {
            labels: foreign(&metadata.labels),
            annotations: foreign(&metadata.annotations),
            finalizers: metadata.finalizers.clone().unwrap_or_default(),
            owners: owners.filter(|owner| owner.kind != "ConfigMap" || owner.name != ANCHOR).cloned().collect(),
        };
        (added != Self::default()).then_some(added)
    }

    pub fn finalizers(&self) -> &[String] {
        &self.finalizers
    }

    pub fn add_to(&self, manifest: &mut Value) {
        let Some(metadata) = manifest.get_mut("metadata") else { return };
        for (field, added) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            let added = added.iter().map(|(key, value)| (key.clone(), value.as_str().into()));
            json::set(metadata, field, added.chain(json::fields(&metadata[field])).collect::<Value>());
        }
        let owners =
            json::items(&metadata["ownerReferences"]).cloned().chain(self.owners.iter().map(|owner| json!(owner)));
        json::set(metadata, "ownerReferences", owners.collect::<Value>());
        json::set(metadata, "finalizers", self.finalizers.clone());
    }
}

/// The annotations that name a copy's original.
pub(crate) fn origin(source: &Reference) -> Labels {
    let pairs = [(annotation::VIRTUAL_NAMESPACE, &source.namespace), (annotation::VIRTUAL_NAME, &source.name)];
    pairs.map(|(key, value)| (key.to_owned(), value.clone())).into()
}

/// The part of a ConfigMap or Secret that is copied. Labels and annotations are not: they would drive the owner's
/// controllers, and `kubectl apply` leaves a Secret's plain text in one.
pub fn content(body: &Value) -> Value {
    let mut content = json!({});
    for field in ["data", "binaryData", "type", "immutable"] {
        json::set(&mut content, field, body[field].clone());
    }
    if ACTIVE_SECRET_TYPES.iter().any(|type_| body["type"] == *type_) {
        json::set(&mut content, "type", "Opaque");
    }
    content
}

pub fn manifest(source: &Reference, mut content: Value, anchor: &Anchor) -> Value {
    json::set(&mut content, "metadata", anchor.dependent(&source.physical_name(), Labels::new(), origin(source)));
    content
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{BINDING, anchor, split};

    #[test]
    fn a_copy_is_known_only_to_its_own_binding_and_is_never_a_worker_token() {
        let source = Reference::new(Kind::Secret, "team", "robot");
        let secret = json!({ "type": "kubernetes.io/service-account-token", "data": { "token": "eA==" }, "other": 1 });
        let (metadata, body) = split(manifest(&source, content(&secret), &anchor()));
        assert_eq!(body, json!({ "type": "Opaque", "data": { "token": "eA==" } }));
        assert_eq!(Purpose::read(Kind::Secret, &metadata, BINDING), Purpose::Copy(source));
        assert_eq!(Purpose::read(Kind::Secret, &metadata, "another"), Purpose::Foreign);
    }
}
