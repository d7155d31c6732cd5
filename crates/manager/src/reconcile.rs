//! Reconciles one binding: checks and claims its worker, deploys its servers, and writes its status.
//! When the binding is deleted, it releases the worker and removes the servers.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::ResourceExt;
use kubeocean_api::{
    binding::{BindingPhase, BindingStatus, BoundWorker, syncer_condition},
    keys::finalizer,
};
use kubeocean_leasing::selector::Selector;
use kubeocean_runtime::{ApiError, Binding, Requeue, clock, metrics::Histogram};
use kubeocean_translate::json;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    abandon::{self, Cleanup},
    manifests::Component,
    metrics::{SYNC_DURATION, SYNC_ERRORS, SYNCS},
    owned::{self, Removal},
    problem::{Problem, Reason},
    state::Manager,
    status::{self, Deletion, Findings, Readiness},
    worker::Connection,
};

/// Each reconcile checks the worker, so this is also how often the worker is probed.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// The first check after a failure comes sooner, so that one lost call does not leave a binding Failed for long.
const FIRST_RETRY: Duration = Duration::from_secs(1);

pub async fn reconcile(manager: &Manager, name: String) -> anyhow::Result<Requeue> {
    let binding = manager.bindings.get(&name);
    remove_orphans(manager, &name, binding.as_deref()).await?;
    let Some(binding) = binding else {
        manager.connections.forget(&name);
        [&SYNCS, &SYNC_ERRORS].iter().for_each(|counter| counter.remove(&[&name]));
        return Ok(Requeue::ON_CHANGE);
    };
    SYNCS.increment(&[&name]);
    SYNC_ERRORS.add(&[&name], 0.0);
    let started = Instant::now();
    let outcome = reconcile_existing(manager, &binding).await;
    SYNC_DURATION.observe(&[], Histogram::SHORT, started.elapsed().as_secs_f64());
    Ok(outcome.inspect_err(|_| SYNC_ERRORS.increment(&[&name]))?)
}

async fn reconcile_existing(manager: &Manager, binding: &Binding) -> Result<Requeue, ApiError> {
    let has_finalizer = binding.has_finalizer(finalizer::MANAGER);
    if !binding.is_deleting() && !has_finalizer {
        // This write enqueues the binding again.
        binding.set_finalizer(&manager.bindings, finalizer::MANAGER, true).await?;
        return Ok(Requeue::ON_CHANGE);
    }
    // The servers keep running during a deletion, until the syncer has cleaned up.
    if !binding.is_deleting() || binding.has_finalizer(finalizer::SYNCER) {
        return serve(manager, binding).await;
    }
    if has_finalizer {
        return finalize(manager, binding).await;
    }
    if !binding.0.finalizers().is_empty() {
        let (previous, generation) = (previous_status(binding), binding.0.metadata.generation);
        let next = status::held_by(binding.0.finalizers(), &previous, generation, clock::now());
        write_status(manager, binding, &next, "other finalizers hold the binding").await?;
    }
    Ok(Requeue::ON_CHANGE)
}

/// Removes the objects of earlier bindings with this name, whose finalizers someone removed by hand.
async fn remove_orphans(manager: &Manager, name: &str, current: Option<&Binding>) -> Result<(), ApiError> {
    let owners = manager.owned().into_iter().flat_map(|cache| cache.find(name)).map(|owned| owned.binding_uid.clone());
    let earlier: BTreeSet<_> = owners.filter(|uid| current.is_none_or(|current| current.uid() != uid)).collect();
    for uid in earlier {
        // The cache may lag, so the API server must confirm that the binding is gone.
        if manager.bindings.objects().get(name).await?.is_none_or(|live| live.uid().as_ref() != Some(&uid)) {
            owned::remove_all(manager, name, &uid, "its binding no longer exists").await?;
        }
    }
    Ok(())
}

async fn serve(manager: &Manager, binding: &Binding) -> Result<Requeue, ApiError> {
    let mut waits_for =
        status::false_condition(&previous_status(binding), syncer_condition::CLEANED_UP).map(Into::into);
    if abandon::should_take_over(manager, binding, &readiness(manager, binding, Component::Syncer)) {
        waits_for = match abandon::take_over(manager, binding).await {
            Ok(Cleanup::Done) => return Ok(Requeue::ON_CHANGE),
            Ok(Cleanup::Waiting(what)) => Some(what),
            // A refusal lasts until someone acts on it, so it belongs in the status.
            Err(error) if error.is_refusal() && !error.is_not_found() => Some(error.to_string()),
            Err(error) => return Err(error),
        };
    }

    let checked = check(manager, binding).await;
    let claimed = match &checked {
        Ok(_) if binding.is_deleting() => Ok(None),
        Ok((connection, worker)) => connection.claim(binding).await.map(|()| Some(worker.clone())),
        Err(problem) => Err(problem.clone()),
    };
    // Running servers stay, on the last good credential, because they still have the owner's windows to enforce.
    let stored = owned::stored_credential(manager, binding);
    let has_served = stored.is_some() || binding.has_finalizer(finalizer::SYNCER);
    let credential = match checked {
        Ok((connection, _)) if has_served || claimed.is_ok() => Some(connection.credential.clone()),
        _ => stored,
    };
    let deployed = match &credential {
        Some(credential) => owned::ensure_all(manager, binding, credential).await,
        None => Ok(()),
    };
    let connected = claimed.clone().map(drop);
    let findings =
        Findings { connected, deployed, claimed: claimed.ok().flatten(), ..observe(manager, binding, waits_for) };
    report(manager, binding, &findings).await
}

async fn check(manager: &Manager, binding: &Binding) -> Result<(Arc<Connection>, BoundWorker), Problem> {
    let spec = &binding.0.spec;
    let selectors =
        Selector::read(spec.node_selector.as_ref()).and(Selector::read_namespaces(spec.namespace_selector.as_ref()));
    selectors.map_err(|invalid| Problem::new(Reason::ValidationFailed, invalid))?;

    // The binding whose servers run keeps the clusterID. If none run yet, the oldest binding gets it.
    let holder = owned::holder_of_cluster_id(manager, binding);
    let rank = |rival: &Arc<Binding>| {
        (holder.as_deref() != Some(rival.uid()), rival.0.creation_timestamp(), rival.name().to_owned())
    };
    let first = manager.bindings_where(|rival| rival.0.spec.cluster_id == spec.cluster_id).into_iter().min_by_key(rank);
    if let Some(rival) = first.filter(|first| first.uid() != binding.uid()) {
        let message = format!("the ClusterBinding {} already has the clusterID {}", rival.name(), spec.cluster_id);
        return Err(Problem::new(Reason::DuplicateClusterID, message));
    }
    let connection = manager.connections.open(&manager.client, binding).await?;
    connection.check(binding).await.map(|worker| (connection, worker))
}

/// The last steps of a deletion, once the syncer's finalizer is gone.
async fn finalize(manager: &Manager, binding: &Binding) -> Result<Requeue, ApiError> {
    // Without a stored credential the worker was never claimed, or was released before that Secret was deleted.
    let stored = owned::stored_credential(manager, binding);
    let must_release = stored.is_some() && !binding.abandons_worker();
    let mut released = match check(manager, binding).await {
        Ok((connection, _)) => connection.release(binding).await,
        Err(problem) => Err(problem),
    };
    if released.is_err()
        && let Some(stored) = stored
    {
        released = async { manager.connections.connect(stored).await?.release(binding).await }.await;
    }
    if released.is_err() && must_release {
        return report(manager, binding, &Findings { connected: released, ..observe(manager, binding, None) }).await;
    }
    match owned::remove_all(manager, binding.name(), binding.uid(), "its binding is being deleted").await? {
        Removal::Done => {
            binding.set_finalizer(&manager.bindings, finalizer::MANAGER, false).await?;
            Ok(Requeue::ON_CHANGE)
        }
        Removal::WaitingForDeployments(names) => {
            let waits_for = format!("waiting for the pods of {} to end", names.join(" and "));
            report(manager, binding, &observe(manager, binding, Some(waits_for))).await
        }
    }
}

fn previous_status(binding: &Binding) -> BindingStatus {
    binding.0.status.clone().unwrap_or_default()
}

fn readiness(manager: &Manager, binding: &Binding, component: Component) -> Readiness {
    let (pods, deployments) = (manager.pods.find(binding.uid()), manager.deployments.find(binding.name()));
    let deployment = deployments.iter().find(|deployment| deployment.name == component.deployment_name(binding));
    let failure = deployment.and_then(|deployment| deployment.failure.clone());
    let readiness = Readiness::of_component(component, pods.iter().map(|pod| &**pod), failure);
    match component {
        Component::Syncer => readiness.with_syncer_report(&previous_status(binding)),
        Component::Proxier => readiness,
    }
}

/// The findings that come from the caches. The caller fills in the outcome of its own calls.
fn observe(manager: &Manager, binding: &Binding, waits_for: Option<String>) -> Findings {
    Findings {
        connected: Ok(()),
        deployed: Ok(()),
        syncer: readiness(manager, binding, Component::Syncer),
        proxier: readiness(manager, binding, Component::Proxier),
        claimed: None,
        deletion: binding.is_deleting().then(|| Deletion {
            abandons_worker: binding.abandons_worker(),
            has_syncer_finalizer: binding.has_finalizer(finalizer::SYNCER),
            waits_for,
        }),
    }
}

/// Writes the status and its Event, and says when to check again.
async fn report(manager: &Manager, binding: &Binding, findings: &Findings) -> Result<Requeue, ApiError> {
    let (previous, readiness) = (previous_status(binding), findings.readiness());
    let next = findings.status(&previous, binding.0.metadata.generation, clock::now());
    let has_failed = readiness.problem().is_some();
    if has_failed {
        SYNC_ERRORS.increment(&[binding.name()]);
    }
    let reason = match &readiness {
        Readiness::Ready => "the binding is Ready",
        Readiness::Initializing(_) => "the binding's servers are starting",
        Readiness::Unbinding(_) => "the binding is being deleted",
        Readiness::Failed(_) => "the binding has failed",
    };
    if write_status(manager, binding, &next, reason).await? {
        match &readiness {
            Readiness::Ready => manager.events.normal(binding.reference(), "Ready", "The worker is bound"),
            Readiness::Failed(Problem { reason, message }) => {
                manager.events.warning(binding.reference(), &reason.to_string(), message);
            }
            Readiness::Initializing(_) | Readiness::Unbinding(_) => {}
        }
    }
    let has_just_failed = has_failed && previous.phase != Some(BindingPhase::Failed);
    Ok(Requeue::after(if has_just_failed { FIRST_RETRY } else { PROBE_INTERVAL }))
}

/// Returns whether the status changed.
async fn write_status(
    manager: &Manager,
    binding: &Binding,
    next: &BindingStatus,
    reason: &str,
) -> Result<bool, ApiError> {
    let Some(status) = json::merge_patch(&json!(previous_status(binding)), &json!(next)) else { return Ok(false) };
    let patch = json!({ "metadata": binding.guard(), "status": status });
    let bindings = manager.bindings.objects().because(reason);
    manager.bindings.write_through(bindings.patch_status(binding.name(), &patch)).await?;
    Ok(true)
}
