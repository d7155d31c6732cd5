//! Evicting a pod whose capacity is being taken back. It has its own queue, so that it never waits behind pod starts.
//!
//! The pod's `DisruptionTarget` is written first, and is the record from which an eviction goes on after a restart.

use std::time::Duration;

use jiff::Timestamp;
use kubeocean_runtime::Requeue;
use kubeocean_runtime::clock;
use kubeocean_translate::pod::{
    PhysicalPod, VirtualPod,
    lifecycle::{self, Step},
    status::{RECLAIMED, Status},
};
use tokio::time::timeout;

use super::{stop, write};
use crate::{lending::Verdict, metrics::RECLAIMS, over_lease::OverLease, state::Syncer};

/// How long the owner waits for the computing cluster to take that record.
const MARKING: Duration = Duration::from_secs(1);

pub async fn reconcile(syncer: &Syncer, key: String) -> anyhow::Result<Requeue> {
    let (now, Some(pod)) = (clock::now(), syncer.computing.pods.get(&key).map(|pod| pod.unpack())) else {
        return Ok(Requeue::ON_CHANGE);
    };
    let running = syncer.worker.physical_pod(&pod.id).filter(|physical| !physical.is_finished());
    let running = running.map(|physical| (Verdict::on(syncer, &physical.node, now), physical.unpack()));
    let marked = match running.as_ref().and_then(|(verdict, physical)| cause(syncer, &pod, physical, verdict, now)) {
        _ if pod.is_reclaimed() && pod.deletion_grace.is_none() => Ok(()),
        Some(why) => mark(syncer, &pod, why, now).await,
        None => return Ok(Requeue::ON_CHANGE),
    };
    let stop = async {
        let Some((verdict, physical)) = &running else { return Ok(()) };
        stop::delete_physical(syncer, physical, None, verdict).await
    };
    let evict = async {
        marked?;
        stop::delete_virtual(syncer, &pod, running.as_ref().map_or(1, |(_, physical)| physical.grace.max(1))).await
    };
    // Side by side: the owner gets the node back even if the computing cluster refuses to give up the virtual pod.
    let (stopped, evicted) = futures::join!(stop, evict);
    stopped.and(evicted).map(|()| Requeue::ON_CHANGE)
}

fn cause(
    syncer: &Syncer,
    pod: &VirtualPod,
    physical: &PhysicalPod,
    verdict: &Verdict,
    now: Timestamp,
) -> Option<&'static str> {
    if let Step::Evict(why) = lifecycle::next_step(pod, physical, verdict.standing, now) {
        return Some(why);
    }
    let over = OverLease::on(syncer, &physical.node, verdict, now)?;
    (over.due <= now && over.victims.contains(&pod.id.key()))
        .then_some("the node's lease has fallen below what its pods request")
}

async fn mark(syncer: &Syncer, pod: &VirtualPod, why: &str, now: Timestamp) -> anyhow::Result<()> {
    let message = format!("Evicted: {why}");
    if timeout(MARKING, write(syncer, pod, Status::of(pod, now).disrupted(RECLAIMED, &message))).await?? {
        RECLAIMS.increment(&[&syncer.name]);
        syncer.events.warning(pod.id.reference(), RECLAIMED, &message);
    }
    Ok(())
}
