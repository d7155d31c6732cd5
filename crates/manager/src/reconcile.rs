//! One binding: check, claim, deploy and report; or, at its end, release and remove.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use kubeocean_api::{
    binding::{BindingPhase, BoundWorker},
    keys::finalizer,
};
use kubeocean_leasing::selector::Selector;
use kubeocean_runtime::{Binding, Requeue, clock, metrics::Histogram};
use kubeocean_translate::json;
use serde_json::json;

use crate::{
    manifests::Component,
    metrics::{SYNC_DURATION, SYNC_ERRORS, SYNCS},
    owned,
    problem::Problem,
    state::{Manager, cluster_id_key},
    status::{self, Findings},
    worker::Session,
};

/// The check of the worker doubles as its liveness probe.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// So that one lost call does not leave a binding Failed for long.
const SECOND_LOOK: Duration = Duration::from_secs(1);

pub async fn reconcile(manager: &Manager, name: String) -> anyhow::Result<Requeue> {
    let binding = manager.bindings.get(&name);
    sweep(manager, &name, binding.as_deref()).await?;
    let Some(binding) = binding else {
        manager.sessions.forget(&name);
        [&SYNCS, &SYNC_ERRORS].iter().for_each(|counter| counter.remove(&[&name]));
        return Ok(Requeue::ON_CHANGE);
    };
    SYNCS.increment(&[&name]);
    SYNC_ERRORS.add(&[&name], 0.0);
    let started = Instant::now();
    let outcome = match (binding.is_deleting(), binding.has_finalizer(finalizer::MANAGER)) {
        (true, false) => Ok(Requeue::ON_CHANGE),
        (true, true) if !binding.has_finalizer(finalizer::SYNCER) => unbind(manager, &binding).await,
        // The write wakes us again.
        (false, false) => {
            Ok(binding.set_finalizer(&manager.bindings, finalizer::MANAGER, true).await.map(|()| Requeue::ON_CHANGE)?)
        }
        (_, true) => serve(manager, &binding).await,
    };
    SYNC_DURATION.observe(&[], Histogram::SHORT, started.elapsed().as_secs_f64());
    outcome.inspect_err(|_| SYNC_ERRORS.increment(&[&name]))
}

/// Removes what is left of earlier bindings of this name, whose finalizers someone took off.
async fn sweep(manager: &Manager, name: &str, current: Option<&Binding>) -> anyhow::Result<()> {
    let owners = manager.owned().into_iter().flat_map(|cache| cache.find(name)).map(|owned| owned.binding_uid.clone());
    let departed: BTreeSet<_> = owners.filter(|uid| current.is_none_or(|current| current.uid() != uid)).collect();
    for uid in departed {
        if manager.bindings.objects().get(name).await?.is_none_or(|live| live.uid().as_ref() != Some(&uid)) {
            owned::remove_all(manager, name, &uid).await?;
        }
    }
    Ok(())
}

async fn serve(manager: &Manager, binding: &Binding) -> anyhow::Result<Requeue> {
    let checked = check(manager, binding).await;
    let claimed = match &checked {
        Ok((session, worker)) if !binding.is_deleting() => session.claim(binding).await.map(|()| Some(worker.clone())),
        Ok(_) => Ok(None),
        Err(problem) => Err(problem.clone()),
    };
    // Servers that run keep running, on the last good credential: they still have the owner's windows to enforce.
    let stored = owned::stored_credential(manager, binding);
    let has_served = stored.is_some() || binding.has_finalizer(finalizer::SYNCER);
    let credential = checked
        .ok()
        .filter(|_| has_served || claimed.is_ok())
        .map(|(session, _)| session.credential.clone())
        .or(stored);
    let deployed = match &credential {
        Some(credential) => owned::ensure_all(manager, binding, credential).await,
        None => Ok(()),
    };
    report(manager, binding, claimed, deployed).await
}

async fn check(manager: &Manager, binding: &Binding) -> Result<(Arc<Session>, BoundWorker), Problem> {
    let spec = &binding.0.spec;
    let selectors =
        Selector::read(spec.node_selector.as_ref()).and(Selector::read_namespaces(spec.namespace_selector.as_ref()));
    selectors.map_err(|invalid| Problem::new("ValidationFailed", invalid))?;

    // The binding whose servers run keeps the ID. If none do yet, the oldest gets it.
    let holder = owned::holder_of_cluster_id(manager, binding);
    let rank = |rival: &Arc<Binding>| {
        (holder.as_deref() != Some(rival.uid()), rival.0.creation_timestamp(), rival.name().to_owned())
    };
    let first = manager.bindings.find(&cluster_id_key(&spec.cluster_id)).into_iter().min_by_key(rank);
    if let Some(rival) = first.filter(|first| first.uid() != binding.uid()) {
        let message = format!("the ClusterBinding {} already has the clusterID {}", rival.name(), spec.cluster_id);
        return Err(Problem::new("DuplicateClusterID", message));
    }
    let session = manager.sessions.open(&manager.client, binding).await?;
    session.check(binding).await.map(|worker| (session, worker))
}

/// The last steps, once the syncer has removed its part.
async fn unbind(manager: &Manager, binding: &Binding) -> anyhow::Result<Requeue> {
    // Without a stored credential the worker was never bound, or was released before that was deleted.
    let stored = owned::stored_credential(manager, binding);
    let must_release = stored.is_some() && !binding.abandons_worker();
    let mut released = match check(manager, binding).await {
        Ok((session, _)) => session.release(binding).await,
        Err(problem) => Err(problem),
    };
    if let Some(stored) = stored.filter(|_| released.is_err()) {
        released = async { Session::new(stored).await?.release(binding).await }.await;
    }
    if let Some(problem) = released.err().filter(|_| must_release) {
        return report(manager, binding, Err(problem), Ok(())).await;
    }
    if owned::remove_all(manager, binding.name(), binding.uid()).await? {
        binding.set_finalizer(&manager.bindings, finalizer::MANAGER, false).await?;
        tracing::info!(binding = binding.name(), "unbound");
        return Ok(Requeue::ON_CHANGE);
    }
    report(manager, binding, Ok(None), Ok(())).await
}

async fn report(
    manager: &Manager,
    binding: &Binding,
    claimed: Result<Option<BoundWorker>, Problem>,
    deployed: Result<(), Problem>,
) -> anyhow::Result<Requeue> {
    let (pods, deployments) = (manager.pods.find(binding.uid()), manager.deployments.find(binding.name()));
    let [syncer, proxier] = Component::BOTH.map(|component| {
        let deployment = deployments.iter().find(|deployment| deployment.name == component.deployment_name(binding));
        status::health(
            component,
            pods.iter().map(|pod| &**pod),
            deployment.and_then(|deployment| deployment.failure.clone()),
        )
    });
    let connected = claimed.clone().map(drop);
    let findings = Findings {
        connected,
        deployed,
        syncer,
        proxier,
        claimed: claimed.ok().flatten(),
        is_deleting: binding.is_deleting(),
    };

    let previous = binding.0.status.clone().unwrap_or_default();
    let next = findings.status(&previous, binding.0.metadata.generation, clock::now());
    if next.phase == Some(BindingPhase::Failed) {
        SYNC_ERRORS.increment(&[binding.name()]);
    }
    if let Some(status) = json::merge_patch(&json!(previous), &json!(next)) {
        let patch = json!({ "metadata": binding.guard(), "status": status });
        manager.bindings.write_through(manager.bindings.objects().patch_status(binding.name(), &patch)).await?;
        match findings.problem() {
            None => manager.events.normal(binding.reference(), "Ready", "The worker is bound"),
            Some(problem) if next.phase == Some(BindingPhase::Failed) => {
                manager.events.warning(binding.reference(), problem.reason, &problem.message)
            }
            Some(_) => {}
        }
    }
    let has_just_failed = next.phase == Some(BindingPhase::Failed) && previous.phase != next.phase;
    Ok(Requeue::after(if has_just_failed { SECOND_LOOK } else { PROBE_INTERVAL }))
}
