//! What the cache keeps of a PodDisruptionBudget of the computing cluster.

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kubeocean_translate::network::Selector;
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub struct Budget {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub selector: Selector,
    /// How many of its ready pods may go now.
    pub allowed: usize,
}

impl Budget {
    /// `None` for a budget without a selector, which selects no pod.
    pub fn read(metadata: ObjectMeta, body: &Value) -> Option<Self> {
        let selector = Some(&body["spec"]["selector"]).filter(|selector| selector.is_object())?;
        let allowed = body["status"]["disruptionsAllowed"].as_u64().and_then(|count| count.try_into().ok());
        Some(Self {
            namespace: metadata.namespace?,
            name: metadata.name?,
            uid: metadata.uid?,
            selector: Selector::read(selector),
            allowed: allowed.unwrap_or_default(),
        })
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("policy/v1".to_owned()),
            kind: Some("PodDisruptionBudget".to_owned()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}
