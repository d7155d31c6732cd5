//! Translated NetworkPolicies, and whether they are in force for a pod.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_runtime::fingerprint;
use kubeocean_translate::network::{Origin, policy::NetworkPolicy};
use serde_json::Value;

use super::services::Stored;

/// One of the policies in the mount namespace that stand for an original.
#[derive(Debug, PartialEq)]
pub struct Translation {
    pub of: Origin,
    /// Stands for its spec.
    pub fingerprint: String,
}

impl Translation {
    pub fn read(metadata: ObjectMeta, body: &Value, binding_uid: &str) -> Option<Stored<Self>> {
        let content = Self { of: Origin::behind(&metadata, binding_uid)?, fingerprint: Self::fingerprint_of(body) };
        Stored::new(metadata, content)
    }

    pub fn fingerprint_of(policy: &Value) -> String {
        fingerprint(policy["spec"].to_string())
    }
}

/// What has come of the last attempt to translate one version of a policy.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyState {
    pub policy: Arc<NetworkPolicy>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Written,
    /// A call failed, and is repeated.
    Failing(String),
    /// It cannot be translated, or the worker refuses the translation.
    Refused(String),
}

/// A policy that selects a pod. The outcome is absent until this version of it has been tried.
pub struct SelectingPolicy {
    pub policy: Arc<NetworkPolicy>,
    pub outcome: Option<Outcome>,
}
