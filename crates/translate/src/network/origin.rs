//! The Service or NetworkPolicy that an object in the mount namespace stands for.

use std::fmt;

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kubeocean_api::keys::{annotation, label};
use serde_json::Value;

use crate::{
    Labels,
    anchor::{self, Anchor},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    pub namespace: String,
    pub name: String,
}

impl Origin {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub(super) fn of(original: &ObjectMeta) -> Option<Self> {
        Some(Self::new(original.namespace.as_ref()?, original.name.as_ref()?))
    }

    /// The original that an object of this binding points back at.
    pub fn behind(metadata: &ObjectMeta, binding_uid: &str) -> Option<Self> {
        let annotations = metadata.annotations.as_ref().filter(|_| anchor::is_marked(metadata, binding_uid))?;
        Some(Self::new(annotations.get(annotation::VIRTUAL_NAMESPACE)?, annotations.get(annotation::VIRTUAL_NAME)?))
    }

    /// The metadata of an object that [`Origin::behind`] leads here from.
    pub(super) fn dependent(&self, name: &str, mut labels: Labels, anchor: &Anchor) -> Value {
        labels.insert(label::VIRTUAL_NAMESPACE.to_owned(), self.namespace.clone());
        let pairs = [(annotation::VIRTUAL_NAMESPACE, &self.namespace), (annotation::VIRTUAL_NAME, &self.name)];
        anchor.dependent(name, labels, Labels::from(pairs.map(|(key, value)| (key.to_owned(), value.clone()))))
    }

    pub(super) fn reference(&self, api_version: &str, kind: &str, uid: &str) -> ObjectReference {
        ObjectReference {
            api_version: Some(api_version.to_owned()),
            kind: Some(kind.to_owned()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            uid: Some(uid.to_owned()),
            ..ObjectReference::default()
        }
    }
}

/// `namespace/name`, which is also the original's key in a cache.
impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.namespace, self.name)
    }
}
