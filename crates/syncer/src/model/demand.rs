//! What the syncer keeps in order to answer CapacityOffers.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_api::offer::{OfferSpec, OfferStatus};
use kubeocean_autoscaling::WaitingPod;
use kubeocean_translate::pod::{VirtualPod, lifecycle, network::Routes, physical::Translated};
use serde_json::Value;

use super::settings::Identity;

#[derive(Debug, PartialEq)]
pub struct Offer {
    pub name: String,
    pub spec: OfferSpec,
    pub status: OfferStatus,
}

impl Offer {
    pub fn read(metadata: ObjectMeta, body: &Value) -> Option<Self> {
        let status = serde_json::from_value(body["status"].clone()).unwrap_or_default();
        Some(Self { name: metadata.name?, spec: serde_json::from_value(body["spec"].clone()).ok()?, status })
    }
}

/// A pod of the computing cluster that waits for a node, and that a worker could run.
#[derive(Debug, PartialEq)]
pub struct Candidate {
    pub pod: WaitingPod,
    pub needs_storage: bool,
    /// Whether it can run under a policy with `enforceLimits`.
    pub can_be_limited: bool,
}

impl Candidate {
    /// A pod that would be bound to the new vnode and then not start must not get a machine: that would stay empty, go,
    /// and be added again for the pod's replacement.
    pub fn read(metadata: ObjectMeta, body: Value, identity: &Identity) -> Option<Self> {
        let pod = WaitingPod::read(&metadata, &body)?;
        let whole = VirtualPod::read(metadata, body)?;
        if lifecycle::skipped(&whole, &identity.own_namespace, false).is_some() {
            return None;
        }
        let translate = |storage| Translated::new(&whole, "", storage, &Routes::default(), &identity.cluster_domain);
        let (translated, needs_storage) = match translate(false) {
            Ok(translated) => (translated, false),
            Err(_) => (translate(true).ok()?, true),
        };
        Some(Self { pod, needs_storage, can_be_limited: translated.limited(true).is_ok() })
    }
}
