//! One vnode for each lent worker node.

pub mod companions;
pub mod heartbeat;

use std::{sync::Arc, time::Instant};

use anyhow::Context;
use jiff::Timestamp;
use kubeocean_api::keys::taint;
use kubeocean_leasing::{Resources, state::LendingState};
use kubeocean_runtime::{DeleteParams, Requeue, clock};
use kubeocean_translate::{
    names,
    node::{Lending, Mirror, PLACEMENT_BACKOFF, Vnode},
    pod::{PackedVirtual, Phase},
};

use crate::{computing::port_key, lending::Verdict, over_lease::OverLease, pods, state::Syncer};

pub async fn reconcile(syncer: &Syncer, node: String) -> anyhow::Result<Requeue> {
    let (now, settings) = (clock::now(), syncer.settings());
    let verdict = (syncer.worker.is_known() || settings.abandons_worker).then(|| Verdict::on(syncer, &node, now));
    let standing = verdict.as_ref().map(|verdict| verdict.standing);
    let current = syncer.vnode_of(&node);
    wake_pods(syncer, &node, current.as_deref(), verdict.as_ref());
    let over_lease = verdict.as_ref().and_then(|verdict| OverLease::on(syncer, &node, verdict, now));
    for victim in over_lease.iter().filter(|over| over.due <= now).flat_map(|over| &over.victims) {
        syncer.queues.reclaims.add(victim.clone());
    }

    let is_occupied = !settings.abandons_worker && is_occupied(syncer, &node, current.as_deref());
    let is_unwanted = matches!(standing, Some(LendingState::Withdrawn { .. })) && !is_occupied;
    let countdowns =
        (standing.map(LendingState::closed_since).unwrap_or_default(), over_lease.as_ref().map(|over| over.since));
    if is_unwanted || countdowns == Default::default() {
        syncer.memory.lock().countdowns.remove(&node);
    } else {
        syncer.memory.lock().countdowns.insert(node.clone(), countdowns);
    }
    let (worker_node, lease) =
        (syncer.worker.nodes.get(&node), verdict.as_ref().and_then(|verdict| verdict.lease(syncer)));
    meter(
        syncer,
        &node,
        lease.as_ref().filter(|_| verdict.as_ref().is_some_and(|verdict| verdict.obstacle().is_none())),
    );
    let backoff = placement_backoff(syncer, &node, current.as_deref(), now);
    let lending = verdict.as_ref().map(|verdict| Lending {
        standing: verdict.standing,
        policy: verdict.policy.as_ref().map(|stored| &stored.policy),
        lease: lease.as_ref(),
        default_taint: !settings.spec.disable_node_default_taint,
        placement_failed: backoff.map(|(since, _)| since),
        over_lease_since: over_lease.as_ref().map(|over| over.since),
    });
    let mut proxiers: Vec<_> = syncer.computing.proxiers.all().iter().map(|address| address.to_string()).collect();
    proxiers.sort();
    let mirror = Mirror {
        binding: &syncer.name,
        node: worker_node.as_deref().filter(|_| syncer.link.is_up()),
        lending: lending.as_ref(),
        worker_is_down: syncer.link.is_down(),
        proxiers: &proxiers,
        open_metrics_port: syncer.open_metrics_port,
        now,
    };

    match current {
        Some(vnode) if vnode.is_deleting => release(syncer, &vnode).await?,
        Some(vnode) if is_unwanted => delete(syncer, &vnode).await?,
        Some(vnode) => update(syncer, vnode, mirror).await?,
        None if is_unwanted => _ = syncer.memory.lock().deleted_vnodes.remove(&node),
        None => create(syncer, &node, is_occupied, mirror).await?,
    }
    let changes_at = verdict.as_ref().and_then(|verdict| verdict.changes_at).filter(|_| !is_unwanted);
    let next_hour = verdict.as_ref().and_then(|verdict| verdict.terms()?.schedule.hours_left(now).1);
    let eviction = over_lease.map(|over| over.due).filter(|due| *due > now);
    Ok(Requeue::at([changes_at, next_hour, eviction, backoff.map(|(_, until)| until)].into_iter().flatten().min()))
}

fn meter(syncer: &Syncer, node: &str, lent: Option<&Resources>) {
    let counted = &mut syncer.memory.lock().lent;
    if counted.get(node) != lent {
        syncer.lent.change(&[&syncer.name], counted.remove(node).as_ref(), lent, Instant::now());
        counted.extend(lent.map(|lent| (node.to_owned(), lent.clone())));
    }
}

/// Wakes the pods that the node's standing or its free room may concern.
fn wake_pods(syncer: &Syncer, node: &str, vnode: Option<&Vnode>, verdict: Option<&Verdict>) {
    for physical in syncer.worker.physical_pods(node).iter().filter(|physical| physical.deletion_grace.is_none()) {
        let (key, Some(verdict)) = (physical.of.key(), verdict) else { break };
        let ends_late = verdict.hard_deadline.is_some_and(|deadline| physical.ends_at.is_none_or(|end| deadline < end));
        let has_old_terms = |pod: Arc<PackedVirtual>| ends_late || pod.notice != verdict.notice;
        // A closed vnode stops the pods that the worker has yet to place, and one that is going also the finished ones.
        let may_stop = verdict.standing != LendingState::Open && physical.phase != Phase::Running;
        if verdict.standing.is_evicting() && !physical.is_finished() {
            syncer.queues.reclaims.add(key);
        } else if may_stop || !physical.is_finished() && syncer.computing.pods.get(&key).is_some_and(has_old_terms) {
            pods::wake(syncer, key);
        }
    }
    for pod in vnode.iter().flat_map(|vnode| syncer.computing.pods.find(&vnode.name)) {
        // One that has its physical pod only waits for the worker.
        if pod.waits_to_grow || !pod.has_started && syncer.worker.physical_pod(&pod.id).is_none() {
            pods::wake(syncer, pod.id.key());
        }
    }
}

/// Whether a physical pod is there or about to be, or a virtual pod still waits to hear how its own ended.
fn is_occupied(syncer: &Syncer, node: &str, vnode: Option<&Vnode>) -> bool {
    let awaits_ending = |pod: &PackedVirtual| pod.has_started && !pod.is_finished() || pod.deletion_grace > Some(0);
    syncer.worker.pods.any(node, |pod| pod.leased().is_some())
        || syncer.ledger.has_any_on(node)
        || vnode.is_some_and(|vnode| syncer.computing.pods.any(&vnode.name, awaits_ending))
}

/// The start and end of the back-off, while one runs.
fn placement_backoff(
    syncer: &Syncer,
    node: &str,
    vnode: Option<&Vnode>,
    now: Timestamp,
) -> Option<(Timestamp, Timestamp)> {
    let failures = &mut syncer.memory.lock().placement_failures;
    let since =
        failures.get(node).copied().max(vnode.and_then(|vnode| vnode.tainted_at(taint::PLACEMENT_FAILED)))?.min(now);
    let running = since.checked_add(PLACEMENT_BACKOFF).ok().filter(|until| now < *until);
    if running.is_none() {
        failures.remove(node);
    }
    running.map(|until| (since, until))
}

async fn create(syncer: &Syncer, node: &str, is_occupied: bool, mirror: Mirror<'_>) -> anyhow::Result<()> {
    let deleted = syncer.memory.lock().deleted_vnodes.get(node).cloned();
    let is_lent = mirror.lending.is_some_and(|lending| {
        matches!(lending.standing, LendingState::Open | LendingState::Ending | LendingState::OutOfWindows { .. })
    });
    let start = match deleted {
        // At once, even during an outage, or the computing cluster would delete its pods.
        Some(deleted) => (*deleted).clone(),
        None if (is_lent || is_occupied) && mirror.node.is_some() && syncer.settings().is_held => fresh(syncer, node)?,
        None => return Ok(()),
    };
    let vnodes = &syncer.computing.vnodes;
    syncer.memory.lock().new_vnodes.insert(node.to_owned(), start.port);
    let created = vnodes.write_through(vnodes.objects().create(&start.mirroring(mirror).manifest(mirror.now))).await;
    let memory = &mut *syncer.memory.lock();
    memory.new_vnodes.remove(node);
    // Forgotten also when another node has taken its name.
    if created.is_ok() || vnodes.get(&start.name).is_some() {
        memory.deleted_vnodes.remove(node);
    }
    created?;
    tracing::info!(vnode = start.name, node, "created a vnode");
    Ok(())
}

fn fresh(syncer: &Syncer, node: &str) -> anyhow::Result<Vnode> {
    let vnodes = &syncer.computing.vnodes;
    let in_use = syncer.worker.physical_pods(node).first().map(|physical| physical.unpack().vnode);
    let mut names = in_use.into_iter().chain(names::vnode(&syncer.cluster_id, node));
    let name = names.find(|name| vnodes.get(name).is_none()).context("every name for the vnode is taken")?;
    let memory = syncer.memory.lock();
    let is_free = |port: &u16| {
        let mut elsewhere =
            memory.new_vnodes.values().chain(memory.deleted_vnodes.values().map(|deleted| &deleted.port));
        !vnodes.any(&port_key(*port), |_| true) && !elsewhere.any(|taken| taken == port)
    };
    let port = names::ports(&name).find(is_free).context("every port for the vnode is taken")?;
    Ok(Vnode::new(&name, &syncer.cluster_id, node, port))
}

async fn update(syncer: &Syncer, mut vnode: Arc<Vnode>, mirror: Mirror<'_>) -> anyhow::Result<()> {
    let (vnodes, next) = (&syncer.computing.vnodes, vnode.mirroring(mirror));
    if *vnode == next {
        return Ok(());
    }
    // Taints first: they are what closes the vnode.
    if let Some(patch) = vnode.patch_to(&next) {
        let patched = vnodes.write_through(vnodes.objects().patch(&vnode.name, &patch)).await?;
        vnode = patched.context("the vnode cannot be read back")?;
    }
    if let Some(patch) = vnode.status_patch_to(&next, mirror.now) {
        vnodes.write_through(vnodes.objects().patch_status(&vnode.name, &patch)).await?;
    }
    Ok(())
}

async fn delete(syncer: &Syncer, vnode: &Vnode) -> anyhow::Result<()> {
    let vnodes = &syncer.computing.vnodes;
    vnodes.write_through(vnodes.objects().delete(&vnode.name, &vnode.uid, DeleteParams::default())).await?;
    tracing::info!(vnode = vnode.name, "removed a vnode");
    Ok(())
}

/// Our finalizer only keeps a vnode from vanishing while no syncer runs. If it is still needed it is made again.
async fn release(syncer: &Syncer, vnode: &Vnode) -> anyhow::Result<()> {
    let vnodes = &syncer.computing.vnodes;
    match vnode.release_patch() {
        Some(patch) => match vnodes.objects().patch(&vnode.name, &patch).await {
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Ok(()),
        },
        None => Ok(()),
    }
}
