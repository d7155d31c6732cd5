//! One physical pod for each virtual pod, from its start to its removal.

pub mod events;
mod follow;
mod lanes;
pub mod reclaim;
mod start;
mod stop;
mod tokens;

use jiff::Timestamp;
use kubeocean_runtime::{ApiError, Requeue, clock};
use kubeocean_translate::pod::{
    PhysicalPod, VirtualPod,
    lifecycle::{self, Step},
    status::Status,
};

pub use self::lanes::{check, wake};
use crate::{ledger, lending::Verdict, metrics::MARKED_FAILED, state::Syncer};

pub async fn reconcile(syncer: &Syncer, key: String) -> anyhow::Result<Requeue> {
    let pod = syncer.computing.pods.get(&key);
    let (own, orphans): (Vec<_>, Vec<_>) = syncer
        .worker
        .physical_pods(&key)
        .into_iter()
        .partition(|physical| pod.as_ref().is_some_and(|pod| pod.id == physical.of));
    let physical = own.first();
    if physical.is_some() || !pod.as_ref().is_some_and(|pod| pod.is_wanted() && syncer.ledger.holds(&pod.id)) {
        ledger::release(syncer, &key);
    }

    if pod.as_ref().is_some_and(|pod| pod.is_reclaimed && pod.deletion_grace.is_none()) {
        syncer.queues.reclaims.add(key.clone());
    }

    let orphans_stopped = stop::orphans(syncer, &key, &orphans).await;
    let next = match (&pod, physical) {
        (Some(pod), Some(physical)) => with_physical(syncer, &pod.unpack(), &physical.unpack()).await,
        (Some(pod), None) => without_physical(syncer, &pod.unpack(), !orphans.is_empty()).await,
        (None, _) => {
            syncer.memory.lock().deleted_physical.remove(&key);
            Ok(Requeue::ON_CHANGE)
        }
    };
    if let Some(idle) = pod.filter(|pod| !is_using_worker(syncer, &pod.id)) {
        idle.references.iter().for_each(|reference| syncer.queues.copies.add(reference.clone()));
    }
    orphans_stopped.and(tokens::remove_unused(syncer, &key).await).and(next)
}

/// Whether a pod runs or is about to, and so needs its copies and tokens.
pub fn is_using_worker(syncer: &Syncer, pod: &kubeocean_translate::pod::PodId) -> bool {
    syncer.ledger.holds(pod) || syncer.worker.physical_pod(pod).is_some_and(|physical| !physical.is_finished())
}

async fn with_physical(syncer: &Syncer, pod: &VirtualPod, physical: &PhysicalPod) -> anyhow::Result<Requeue> {
    let now = clock::now();
    let verdict = Verdict::on(syncer, &physical.node, now);
    match lifecycle::next_step(pod, physical, verdict.standing, now) {
        Step::Evict(_) => syncer.queues.reclaims.add(pod.id.key()),
        // What the cache says is old, and the computing cluster has its own view of pods on a node that is not Ready.
        _ if syncer.link.is_down() => {}
        Step::Follow(deadline) => return follow::follow(syncer, pod, physical, &verdict, deadline).await,
        Step::Stop { grace } => {
            stop::delete_physical(syncer, physical, grace, &verdict).await?;
            // One that never started may get another try, so its end is not the virtual pod's.
            if physical.has_started() {
                write(syncer, pod, Status::of(pod, now).following(physical, false)).await?;
            }
            if !physical.is_finished() {
                return Ok(Requeue::around(tokens::keep_fresh(syncer, pod).await?));
            }
        }
        Step::GiveUp(message) => {
            back_off(syncer, &physical.node, now);
            fail(syncer, pod, Status::of(pod, now), "FailedSchedulingPod", &message).await?;
        }
    }
    Ok(Requeue::ON_CHANGE)
}

async fn without_physical(syncer: &Syncer, pod: &VirtualPod, has_predecessor: bool) -> anyhow::Result<Requeue> {
    let key = pod.id.key();
    let packed = syncer.memory.lock().deleted_physical.get(&key).filter(|last| last.of == pod.id).cloned();
    let last = packed.as_ref().map(|packed| packed.unpack());
    let has_run = pod.has_started() || last.as_ref().is_some_and(|last| last.has_started());
    let skipped = lifecycle::skipped(pod, &syncer.own_namespace, syncer.settings().spec.running_daemonset_by_default)
        .filter(|_| !has_run);

    let next = match syncer.node_behind(pod.vnode()) {
        // Another binding's, or its vnode is about to be made again.
        None if last.is_none() => {
            ledger::release(syncer, &key);
            Requeue::ON_CHANGE
        }
        _ if syncer.link.is_down() && skipped.is_none() => return Ok(Requeue::ON_CHANGE),
        _ if has_run || !pod.is_wanted() => {
            ledger::release(syncer, &key);
            stop::conclude(syncer, pod, last.as_ref(), skipped.is_some()).await?;
            Requeue::ON_CHANGE
        }
        None => Requeue::ON_CHANGE,
        Some(node) => start::start(syncer, pod, &node, skipped, has_predecessor).await?,
    };
    // Only the one that was dealt with: a new physical pod may have come and gone meanwhile.
    let deleted = &mut syncer.memory.lock().deleted_physical;
    if deleted.get(&key).is_some_and(|present| present.of != pod.id || Some(present) == packed.as_ref()) {
        deleted.remove(&key);
    }
    Ok(next)
}

/// Writes the status if it differs, and says whether it did.
async fn write(syncer: &Syncer, pod: &VirtualPod, status: Status<'_>) -> Result<bool, ApiError> {
    let (pods, Some(patch)) = (&syncer.computing.pods, status.patch()) else { return Ok(false) };
    match pods.write_through(pods.objects().within(&pod.id.namespace).patch_status(&pod.id.name, &patch)).await {
        Err(error) if error.is_not_found() => Ok(false),
        written => written.map(|_| true),
    }
}

/// Ends a pod through no fault of its own.
async fn fail(
    syncer: &Syncer,
    pod: &VirtualPod,
    status: Status<'_>,
    reason: &str,
    message: &str,
) -> Result<(), ApiError> {
    if write(syncer, pod, status.disrupted(reason, message).failed(reason, message)).await? {
        MARKED_FAILED.increment(&[&syncer.name]);
        syncer.events.warning(pod.id.reference(), reason, message);
    }
    Ok(())
}

/// Closes the vnode for a while, so that a controller's next pod goes elsewhere.
fn back_off(syncer: &Syncer, node: &str, now: Timestamp) {
    syncer.memory.lock().placement_failures.insert(node.to_owned(), now);
    syncer.queues.nodes.add(node.to_owned());
}
