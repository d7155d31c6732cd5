//! Endings: stopping a physical pod, and finishing a virtual pod whose physical pod is gone.

use std::sync::Arc;

use anyhow::ensure;
use kubeocean_runtime::DeleteParams;
use kubeocean_runtime::clock;
use kubeocean_translate::pod::{
    PackedPhysical, PhysicalPod, VirtualPod, lifecycle,
    status::{RECLAIMED, Status},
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
        syncer.worker.pods.write_through(pods.delete(&physical.name, &physical.uid, with_grace(grace))).await?;
    }
    Ok(())
}

pub async fn delete_virtual(syncer: &Syncer, pod: &VirtualPod, grace: i64) -> anyhow::Result<()> {
    let (cache, pods) = (&syncer.computing.pods, syncer.computing.pods.objects().within(&pod.id.namespace));
    cache.write_through(pods.delete(&pod.id.name, &pod.id.uid, with_grace(grace))).await?;
    Ok(())
}

/// Stops physical pods whose virtual pod is gone.
pub async fn orphans(syncer: &Syncer, key: &str, orphans: &[Arc<PackedPhysical>]) -> anyhow::Result<()> {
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
        let verdict = Verdict::on(syncer, &orphan.node, clock::now());
        delete_physical(syncer, &orphan.unpack(), seen.and_then(|(_, grace)| grace), &verdict).await?;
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
            let live = syncer.worker.pods.write_through(pods.get(&pod.physical_name(&syncer.cluster_domain))).await?;
            let is_own = live.is_some_and(|live| live.leased().is_some_and(|physical| physical.of == pod.id));
            ensure!(!is_own, "the physical pod was not cached yet");
        }
        let status = Status::of(pod, clock::now());
        let status = last.map_or(status.clone(), |last| status.following(last, false));
        if pod.deletion_grace.is_some() {
            write(syncer, pod, status.failed("Deleted", "The pod was deleted before it finished")).await?;
        } else if let Some(why) = reclaim_under_way(syncer, pod) {
            fail(syncer, pod, status, RECLAIMED, &format!("Evicted: {why}")).await?;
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

/// Why the pod's node is being emptied, if it is. Then it was we who stopped its physical pod.
fn reclaim_under_way(syncer: &Syncer, pod: &VirtualPod) -> Option<&'static str> {
    let standing = Verdict::on(syncer, &syncer.node_behind(pod.vnode())?, clock::now()).standing;
    standing.closure().filter(|_| standing.is_evicting())
}
