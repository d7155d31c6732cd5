//! What the guard keeps of a pod. Finished pods hold nothing, and are not kept.

use std::sync::Arc;

use jiff::Timestamp;
use kubeocean_api::keys::{annotation, label};
use kubeocean_leasing::{Resources, requests, share::Neighbour};
use kubeocean_runtime::Object;
use kubeocean_translate::{node::guard::pinned_node, pod::is_finished};

use crate::requests::SharedRequests;

/// Any pod in the mount namespace, whatever its labels say.
#[derive(Debug, PartialEq)]
pub struct BorrowersPod {
    pub name: String,
    pub uid: String,
    /// The node that it is on or is pinned to. Empty if it could go anywhere.
    pub node: String,
    pub is_placed: bool,
    pub created: Timestamp,
    /// As the borrower states it. It only orders the borrower's own pods.
    pub priority: i64,
    pub requests: Arc<Resources>,
    pub grace: i64,
    /// The grace of its deletion, once that has begun.
    pub deletion_grace: Option<i64>,
}

impl BorrowersPod {
    pub fn read(Object { metadata, data, .. }: Object, shared: &SharedRequests) -> Option<Self> {
        let (spec, status) = (&data["spec"], &data["status"]);
        let deletion_grace = metadata.deletion_timestamp.map(|_| metadata.deletion_grace_period_seconds.unwrap_or(0));
        let placed_on = spec["nodeName"].as_str();
        // A finalizer can keep the object, but no scheduler places a pod that is being deleted.
        if is_finished(status) || placed_on.is_none() && deletion_grace.is_some() {
            return None;
        }
        let priority = metadata.annotations.and_then(|all| all.get(annotation::VIRTUAL_PRIORITY)?.parse().ok());
        Some(Self {
            priority: priority.unwrap_or_default(),
            name: metadata.name?,
            uid: metadata.uid?,
            node: placed_on.or_else(|| pinned_node(spec)).unwrap_or_default().to_owned(),
            is_placed: placed_on.is_some(),
            created: metadata.creation_timestamp?.0,
            requests: shared.share(requests::of_pod(spec, status)),
            grace: spec["terminationGracePeriodSeconds"].as_i64().unwrap_or_default(),
            deletion_grace,
        })
    }
}

/// A pod of the owner's, or of another borrower's.
#[derive(Debug, PartialEq)]
pub struct OtherPod {
    pub node: Box<str>,
    namespace: Box<str>,
    is_marked: bool,
    requests: Arc<Resources>,
}

impl OtherPod {
    pub fn read(Object { metadata, data, .. }: Object, shared: &SharedRequests) -> Option<Self> {
        let (spec, status) = (&data["spec"], &data["status"]);
        Some(Self {
            node: spec["nodeName"].as_str().filter(|_| !is_finished(status))?.into(),
            namespace: metadata.namespace?.into(),
            is_marked: metadata.labels.is_some_and(|labels| labels.contains_key(label::BINDING_UID)),
            requests: shared.share(requests::of_pod(spec, status)),
        })
    }

    pub fn as_neighbour(&self) -> Neighbour<'_> {
        Neighbour { namespace: &self.namespace, is_marked: self.is_marked, requests: &self.requests }
    }
}
