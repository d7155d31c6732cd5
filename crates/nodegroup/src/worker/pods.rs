//! Lists and evicts the pods on a node.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::{
    Client, ResourceExt,
    api::{ListParams, PostParams},
    core::Request,
};
use kubeocean_api::keys::label;
use kubeocean_autoscaling::Workloads;
use kubeocean_runtime::{Object, Objects, cache, objects::describe};
use serde_json::{Value, json};

use super::nodes::Node;
use crate::error::Result;

const CONCURRENT_EVICTIONS: usize = 8;
const EVICTION_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum DrainState {
    Done,
    /// These pods have been evicted, and have not stopped yet.
    Terminating(Vec<String>),
    /// These pods could not be evicted. Each entry also says why.
    Blocked(Vec<String>),
}

#[derive(Debug, PartialEq)]
enum DrainAction {
    Evict,
    Wait,
    Skip,
}

pub struct Pods(Client);

impl Pods {
    pub fn new(client: &Client) -> Self {
        Self(client.clone())
    }

    pub async fn workloads_on(&self, node: &str) -> Result<Workloads> {
        Ok(workloads(&self.list_on(node).await?))
    }

    /// Evicts the node's pods as far as their disruption budgets allow, and returns what is left.
    pub async fn drain(&self, node: &Node, now: Timestamp) -> Result<DrainState> {
        let pods = self.list_on(&node.name).await?;
        let with = |action| pods.iter().filter(move |pod| drain_action(pod, node, now) == action);
        let evictions: Vec<_> = with(DrainAction::Evict).map(|pod| self.evict(pod, node)).collect();
        let results: Vec<_> = stream::iter(evictions).buffered(CONCURRENT_EVICTIONS).collect().await;
        let refusals: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        if !refusals.is_empty() {
            return Ok(DrainState::Blocked(refusals));
        }
        let left: Vec<_> =
            with(DrainAction::Evict).chain(with(DrainAction::Wait)).map(|pod| cache::key(&pod.metadata)).collect();
        Ok(if left.is_empty() { DrainState::Done } else { DrainState::Terminating(left) })
    }

    async fn list_on(&self, node: &str) -> Result<Vec<Object>> {
        let selector = ListParams::default().fields(&format!("spec.nodeName={node}"));
        Ok(Objects::of::<v1::Pod>(&self.0).list(&selector).await?)
    }

    /// This bypasses `Objects`, whose errors lack the details that name the blocking disruption budget.
    async fn evict(&self, pod: &Object, node: &Node) -> Result<(), String> {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "namespace": namespace, "name": name },
            "deleteOptions": { "preconditions": { "uid": pod.uid() } },
        });
        let request = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
        let request =
            request.create_subresource("eviction", &name, &PostParams::default(), eviction.to_string().into());
        let call = async { self.0.request::<Value>(request.map_err(kube::Error::BuildRequest)?).await };
        let cause = match tokio::time::timeout(EVICTION_TIMEOUT, call).await {
            Ok(Ok(_)) => {
                // The same fields as in the line that `Objects` logs for a write.
                let (object, reason) =
                    (format!("{namespace}/{name}/eviction"), format!("draining the node {}", node.name));
                tracing::info!(verb = "create", resource = "pods", object, reason, "wrote");
                return Ok(());
            }
            // The pod is gone, or another pod has taken its name.
            Ok(Err(kube::Error::Api(status))) if [404, 409].contains(&status.code) => return Ok(()),
            Ok(Err(kube::Error::Api(status))) => {
                let cause = status.details.as_ref().and_then(|details| details.causes.first());
                cause.map_or(&status.message, |cause| &cause.message).clone()
            }
            Ok(Err(error)) => describe(&error),
            Err(_) => "no answer".to_owned(),
        };
        Err(format!("{namespace}/{name} ({cause})"))
    }
}

/// Finished pods, DaemonSet pods and mirror pods are not workloads: removing their node loses nothing.
pub fn is_workload(pod: &Object) -> bool {
    let is_daemon =
        pod.owner_references().iter().any(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet");
    let is_finished = ["Succeeded", "Failed"].iter().any(|phase| pod.data["status"]["phase"] == *phase);
    !is_daemon && !is_finished && !pod.annotations().contains_key("kubernetes.io/config.mirror")
}

fn drain_action(pod: &Object, node: &Node, now: Timestamp) -> DrainAction {
    if !is_workload(pod) {
        return DrainAction::Skip;
    }
    match &pod.metadata.deletion_timestamp {
        None => DrainAction::Evict,
        // An unreachable node never learns of the eviction. A NotReady one gets the pod's grace period to stop it.
        Some(end_of_grace) if node.is_unreachable() || !node.is_ready() && end_of_grace.0 < now => DrainAction::Skip,
        Some(_) => DrainAction::Wait,
    }
}

fn workloads(pods: &[Object]) -> Workloads {
    let classify = |pod: &Object| {
        if pod.labels().contains_key(label::BINDING_UID) { Workloads::OnlyLeased } else { Workloads::Owned }
    };
    pods.iter().filter(|pod| is_workload(pod)).map(classify).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(metadata: Value, status: Value) -> Object {
        serde_json::from_value(json!({ "metadata": metadata, "status": status })).unwrap()
    }

    fn owned_by(kind: &str) -> Value {
        json!({ "ownerReferences": [{ "apiVersion": "apps/v1", "kind": kind, "name": "a", "uid": "a", "controller": true }] })
    }

    #[test]
    fn a_drain_evicts_workloads_and_waits_only_where_a_kubelet_can_answer() {
        let now = Timestamp::from_second(100).unwrap();
        let terminating = |second| json!({ "deletionTimestamp": Timestamp::from_second(second).unwrap() });
        for (metadata, phase, ready, expected) in [
            (json!({}), "Running", "True", DrainAction::Evict),
            (owned_by("ReplicaSet"), "Pterminating", "True", DrainAction::Evict),
            (json!({}), "Running", "Unknown", DrainAction::Evict),
            (owned_by("DaemonSet"), "Running", "True", DrainAction::Skip),
            (json!({ "annotations": { "kubernetes.io/config.mirror": "a" } }), "Running", "True", DrainAction::Skip),
            (json!({}), "Succeeded", "True", DrainAction::Skip),
            (terminating(50), "Running", "True", DrainAction::Wait),
            (terminating(150), "Running", "False", DrainAction::Wait),
            (terminating(50), "Running", "False", DrainAction::Skip),
            (terminating(150), "Running", "Unknown", DrainAction::Skip),
        ] {
            let node =
                Node::decode(&object(json!({}), json!({ "conditions": [{ "type": "Ready", "status": ready }] })));
            let pod = object(metadata.clone(), json!({ "phase": phase }));
            assert_eq!(drain_action(&pod, &node, now), expected, "{metadata} {phase} {ready}");
        }
    }

    #[test]
    fn a_node_counts_as_its_most_valuable_workload() {
        let pods = [owned_by("DaemonSet"), json!({ "labels": { label::BINDING_UID: "a" } }), json!({})];
        let pods = pods.map(|metadata| object(metadata, json!({})));
        assert_eq!(
            [1, 2, 3].map(|count| workloads(&pods[..count])),
            [Workloads::None, Workloads::OnlyLeased, Workloads::Owned]
        );
    }
}
