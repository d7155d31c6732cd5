//! A node's pods, and emptying the node of them.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::{
    ResourceExt,
    api::{ListParams, PostParams},
    core::Request,
};
use kubeocean_api::keys::label;
use kubeocean_runtime::{Object, Objects, cache, objects::describe};
use serde_json::{Value, json};

use super::{Worker, node::Node};
use crate::problem::{Problem, some_of};

const EVICTIONS_AT_ONCE: usize = 8;
const EVICTION_DEADLINE: Duration = Duration::from_secs(30);

/// What a node would lose, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Load {
    #[default]
    Empty,
    OnlyLeased,
    Owned,
}

#[derive(Debug, PartialEq)]
enum Duty {
    Evict,
    Await,
    Nothing,
}

/// DaemonSet and mirror pods belong to the node, and go with it.
fn is_workload(pod: &Object) -> bool {
    let is_daemon =
        pod.owner_references().iter().any(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet");
    let is_finished = ["Succeeded", "Failed"].iter().any(|phase| pod.data["status"]["phase"] == *phase);
    !is_daemon && !is_finished && !pod.annotations().contains_key("kubernetes.io/config.mirror")
}

fn duty(pod: &Object, node: &Node, now: Timestamp) -> Duty {
    match &pod.metadata.deletion_timestamp {
        _ if !is_workload(pod) => Duty::Nothing,
        None => Duty::Evict,
        // A broken node gets the pod's grace period to stop it, and a silent one cannot hear of it.
        Some(end_of_grace) if node.is_silent() || !node.is_ready() && end_of_grace.0 < now => Duty::Nothing,
        Some(_) => Duty::Await,
    }
}

fn load(pods: &[Object]) -> Load {
    let load =
        |pod: &Object| if pod.labels().contains_key(label::BINDING_UID) { Load::OnlyLeased } else { Load::Owned };
    pods.iter().filter(|pod| is_workload(pod)).map(load).max().unwrap_or_default()
}

impl Worker {
    async fn pods_on(&self, node: &str) -> Result<Vec<Object>, Problem> {
        let selection = ListParams::default().fields(&format!("spec.nodeName={node}"));
        Ok(Objects::of::<v1::Pod>(&self.client).list(&selection).await?)
    }

    pub async fn load_of(&self, node: &str) -> Result<Load, Problem> {
        Ok(load(&self.pods_on(node).await?))
    }

    /// Evicts what it can. Succeeds once nothing is left to wait for.
    pub async fn drain(&self, node: &Node, now: Timestamp) -> Result<(), Problem> {
        let pods = self.pods_on(&node.name).await?;
        let with = |wanted| pods.iter().filter(move |pod| duty(pod, node, now) == wanted);
        let evictions = stream::iter(with(Duty::Evict)).map(|pod| self.evict(pod)).buffered(EVICTIONS_AT_ONCE);
        let refusals: Vec<_> = evictions.collect::<Vec<_>>().await.into_iter().filter_map(Result::err).collect();
        let left: Vec<_> = with(Duty::Evict).chain(with(Duty::Await)).map(|pod| cache::key(&pod.metadata)).collect();
        if !refusals.is_empty() {
            Err(Problem::new("DrainBlocked", format!("cannot evict {}", some_of(&refusals))))
        } else if !left.is_empty() {
            Err(Problem::new("Draining", format!("waiting for pods to stop: {}", some_of(&left))))
        } else {
            Ok(())
        }
    }

    /// Not through `Objects`, since only a refusal's details name the disruption budget.
    async fn evict(&self, pod: &Object) -> Result<(), String> {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "namespace": namespace, "name": name },
            "deleteOptions": { "preconditions": { "uid": pod.uid() } },
        });
        let request = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
        let request =
            request.create_subresource("eviction", &name, &PostParams::default(), eviction.to_string().into());
        let call = async { self.client.request::<Value>(request.map_err(kube::Error::BuildRequest)?).await };
        let why = match tokio::time::timeout(EVICTION_DEADLINE, call).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(kube::Error::Api(status))) if [404, 409].contains(&status.code) => return Ok(()),
            Ok(Err(kube::Error::Api(status))) => {
                let cause = status.details.as_ref().and_then(|details| details.causes.first());
                cause.map_or(&status.message, |cause| &cause.message).clone()
            }
            Ok(Err(error)) => describe(&error),
            Err(_) => "no answer".to_owned(),
        };
        Err(format!("{namespace}/{name} ({why})"))
    }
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
        let ending = |second| json!({ "deletionTimestamp": Timestamp::from_second(second).unwrap() });
        for (metadata, phase, ready, expected) in [
            (json!({}), "Running", "True", Duty::Evict),
            (owned_by("ReplicaSet"), "Pending", "True", Duty::Evict),
            (json!({}), "Running", "Unknown", Duty::Evict),
            (owned_by("DaemonSet"), "Running", "True", Duty::Nothing),
            (json!({ "annotations": { "kubernetes.io/config.mirror": "a" } }), "Running", "True", Duty::Nothing),
            (json!({}), "Succeeded", "True", Duty::Nothing),
            (ending(50), "Running", "True", Duty::Await),
            (ending(150), "Running", "False", Duty::Await),
            (ending(50), "Running", "False", Duty::Nothing),
            (ending(150), "Running", "Unknown", Duty::Nothing),
        ] {
            let node = Node::read(&object(json!({}), json!({ "conditions": [{ "type": "Ready", "status": ready }] })));
            let pod = object(metadata.clone(), json!({ "phase": phase }));
            assert_eq!(duty(&pod, &node, now), expected, "{metadata} {phase} {ready}");
        }
    }

    #[test]
    fn a_node_is_as_loaded_as_its_dearest_workload() {
        let pods = [owned_by("DaemonSet"), json!({ "labels": { label::BINDING_UID: "a" } }), json!({})];
        let pods = pods.map(|metadata| object(metadata, json!({})));
        assert_eq!([1, 2, 3].map(|count| load(&pods[..count])), [Load::Empty, Load::OnlyLeased, Load::Owned]);
    }
}
