//! Endings: stopping a physical pod, reclaiming a node, and finishing a virtual pod whose physical pod is gone.

use std::sync::Arc;

use anyhow::ensure;
use jiff::Timestamp;
use kubeocean_runtime::{DeleteParams, Next};
use kubeocean_translate::pod::{
    PhysicalPod, VirtualPod,
    lifecycle::{self, Step},
    status::Status,
};

use super::{fail, write};
use crate::{lending::Verdict, state::Syncer};

fn with_grace(seconds: i64) -> DeleteParams {
    DeleteParams::default().grace_period(seconds.try_into().unwrap_or(u32::MAX))
}

pub async fn delete_physical(
    syncer: &Syncer,
    physical: &PhysicalPod,
    asked: Option<i64>,
    verdict: &Verdict,
) -> anyhow::Result<()> {
    if let Some(grace) = lifecycle::stop_grace(physical, asked, verdict.max_grace()).filter(|_| !syncer.link.is_down())
    {
        let pods = syncer.worker.mounted_pods();
        syncer.worker.pods.absorb(pods.delete(&physical.name, &physical.uid, with_grace(grace))).await?;
    }
    Ok(())
}

async fn delete_virtual(syncer: &Syncer, pod: &VirtualPod, grace: i64) -> anyhow::Result<()> {
    let (cache, pods) = (&syncer.computing.pods, syncer.computing.pods.objects().within(&pod.id.namespace));
    cache.absorb(pods.delete(&pod.id.name, &pod.id.uid, with_grace(grace))).await?;
    Ok(())
}

/// Evicts a pod whose node is being taken back. It has its own queue, so that it never waits behind pod starts.
pub async fn reclaim(syncer: &Syncer, key: String) -> anyhow::Result<Next> {
    let now = Timestamp::now();
    let pod = syncer.computing.pods.get(&key);
    let Some((pod, physical)) = pod.and_then(|pod| syncer.worker.physical_pod(&pod.id).map(|physical| (pod, physical)))
    else {
        return Ok(Next::ON_CHANGE);
    };
    let verdict = Verdict::on(syncer, &physical.node, now);
    let Step::Evict(why) = lifecycle::next_step(&pod, &physical, verdict.standing, now) else {
        return Ok(Next::ON_CHANGE);
    };
    let evict = async {
        let message = format!("Evicted: {why}");
        write(syncer, &pod, Status::of(&pod, now).disrupted("LeaseReclaimed", &message)).await?;
        syncer.events.warning(pod.id.reference(), "LeaseReclaimed", &message);
        delete_virtual(syncer, &pod, physical.grace.max(1)).await
    };
    // Side by side: the owner gets the node back even if the computing cluster refuses to give up the virtual pod.
    let (stopped, evicted) = futures::join!(delete_physical(syncer, &physical, None, &verdict), evict);
    stopped.and(evicted).map(|()| Next::ON_CHANGE)
}

/// Stops physical pods whose virtual pod is gone.
pub async fn orphans(syncer: &Syncer, key: &str, orphans: &[Arc<PhysicalPod>]) -> anyhow::Result<()> {
    if orphans.is_empty() {
        syncer.memory.lock().deleted_virtual.remove(key);
    }
    for orphan in orphans.iter().filter(|_| !syncer.link.is_down()) {
        let seen = syncer.memory.lock().deleted_virtual.get(key).filter(|(uid, _)| *uid == orphan.of.uid).cloned();
        if seen.is_none() && orphan.deletion_grace.is_none() {
            // We did not see it go, so our cache may be the one that is behind.
            let live = syncer.computing.pods.objects().within(&orphan.of.namespace).get(&orphan.of.name).await?;
            ensure!(
                live.is_none_or(|live| live.metadata.uid.as_ref() != Some(&orphan.of.uid)),
                "the virtual pod is not cached yet"
            );
        }
        let verdict = Verdict::on(syncer, &orphan.node, Timestamp::now());
        delete_physical(syncer, orphan, seen.and_then(|(_, grace)| grace), &verdict).await?;
    }
    Ok(())
}

/// Gives a pod that has no physical pod, and will get none, its last status, and completes its deletion.
pub async fn conclude(
    syncer: &Syncer,
    pod: &VirtualPod,
    last: Option<&PhysicalPod>,
    is_skipped: bool,
) -> anyhow::Result<()> {
    if !pod.is_finished() {
        if last.is_none() && !is_skipped {
            let pods = syncer.worker.mounted_pods();
            let live = syncer.worker.pods.absorb(pods.get(&pod.physical_name(&syncer.cluster_domain))).await?;
            let is_own = live.is_some_and(|live| live.leased().is_some_and(|physical| physical.of == pod.id));
            ensure!(!is_own, "the physical pod was not cached yet");
        }
        let status = Status::of(pod, Timestamp::now());
        let status = last.map_or(status.clone(), |last| status.following(last, false));
        if pod.deletion_grace.is_some() {
            write(syncer, pod, status.failed("Deleted", "The pod was deleted before it finished")).await?;
        } else if last.is_some_and(|last| last.status["phase"] == "Succeeded") {
            write(syncer, pod, status).await?;
        } else {
            fail(syncer, pod, status, "PhysicalPodLost", "The pod's physical pod was deleted in the worker cluster")
                .await?;
        }
    }
    if pod.deletion_grace > Some(0) {
        delete_virtual(syncer, pod, 0).await?;
    }
    Ok(())
}
