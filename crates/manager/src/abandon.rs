//! Removing the vnodes of an abandoned worker when the syncer, whose job that is, cannot do it.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::ListParams};
use kubeocean_api::keys::{finalizer, label};
use kubeocean_runtime::{ApiError, Binding, DeleteParams, Object, Objects};
use kubeocean_translate::{names::label_value, node::Vnode};
use serde_json::json;
use tokio::time::Instant;

use crate::{state::Manager, status::Readiness};

/// How long a syncer that shows no failure gets. It goes first because only it can report what is left in the worker.
const SYNCER_GRACE: Duration = Duration::from_secs(60);
const MAX_VNODES_NAMED: usize = 3;

pub enum Cleanup {
    Done,
    /// Says what it waits for.
    Waiting(String),
}

/// Whether the manager should stop waiting for the syncer to remove its finalizer.
pub fn should_take_over(manager: &Manager, binding: &Binding, syncer: &Readiness) -> bool {
    if !binding.abandons_worker() || !binding.has_finalizer(finalizer::SYNCER) {
        return false;
    }
    let since = *manager.abandoned_since.lock().entry(binding.uid().to_owned()).or_insert_with(Instant::now);
    syncer.problem().is_some() || since.elapsed() >= SYNCER_GRACE
}

/// Removes the vnodes, and then the syncer's finalizer. A syncer that comes back meanwhile only does the same.
pub async fn take_over(manager: &Manager, binding: &Binding) -> Result<Cleanup, ApiError> {
    let reason = format!("the binding {} abandons its worker, and its syncer has not cleaned up", binding.name());
    // All nodes, since a vnode that has lost its labels is still known by its annotations.
    let nodes = Objects::of::<Node>(&manager.client).without(["spec", "status"]).because(reason);
    let mut held = Vec::new();
    for vnode in nodes.list(&ListParams::default()).await?.iter().filter(|node| is_vnode_of(node, binding)) {
        let name = vnode.name_any();
        let foreign: Vec<_> =
            vnode.finalizers().iter().map(String::as_str).filter(|name| *name != finalizer::VNODE).collect();
        if foreign.len() < vnode.finalizers().len() {
            let metadata = json!({ "resourceVersion": vnode.resource_version(), "finalizers": foreign });
            nodes.patch(&name, &json!({ "metadata": metadata })).await?;
        }
        if vnode.metadata.deletion_timestamp.is_none() {
            nodes.delete(&name, &vnode.uid().unwrap_or_default(), DeleteParams::default()).await?;
        }
        if !foreign.is_empty() && held.len() < MAX_VNODES_NAMED {
            held.push(format!("the vnode {name} is held by the finalizer {}", foreign.join(" and ")));
        }
    }
    if !held.is_empty() {
        return Ok(Cleanup::Waiting(held.join("; ")));
    }
    let message = "Left in the worker: whatever it held, which the syncer could not list";
    manager.events.warning(binding.reference(), "WorkerAbandoned", message);
    binding.set_finalizer(&manager.bindings, finalizer::SYNCER, false).await?;
    Ok(Cleanup::Done)
}

fn is_vnode_of(node: &Object, binding: &Binding) -> bool {
    // A second binding can have the same clusterID, although it is never served.
    if node.labels().get(label::CLUSTER_BINDING).is_some_and(|name| *name != label_value(binding.name())) {
        return false;
    }
    Vnode::read(node.metadata.clone(), &node.data)
        .is_some_and(|vnode| vnode.node_in(&binding.0.spec.cluster_id).is_some())
}
