//! Ends pods: stops a physical pod, and gives a virtual pod whose physical pod is gone its last status.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kubeocean_leasing::LendingDecision;
use kubeocean_translate::pod::{
    PhysicalPod, VirtualPod,
    status::{RECLAIMED, Status},
};

use super::{
    actions::{PodAction, PodPlan, fail, set_status, warn},
    snapshot::{Orphan, PodSnapshot},
    tokens,
};
use crate::model::{
    health::WorkerHealth,
    mirrored::{WAITING_FOR_FINALIZER, held_by},
};

/// When an API server has a pod that the cache lacks, the watch is behind. If it stays so, we ask again this often.
const RECHECK: SignedDuration = SignedDuration::from_secs(15);
/// A finalizer that is still there this long after a pod's grace is worth an Event.
const FINALIZER_PATIENCE: SignedDuration = SignedDuration::from_secs(10);

pub fn stop(
    snapshot: &PodSnapshot,
    pod: &Arc<VirtualPod>,
    physical: &PhysicalPod,
    grace: Option<i64>,
    decision: &LendingDecision,
    plan: &mut PodPlan,
) {
    let reason = match decision.state.why_closed().and(decision.why_closed()) {
        _ if pod.deletion_grace.is_some() => "the virtual pod was deleted",
        Some(why) if physical.is_finished() || !pod.is_finished() => why,
        _ => "the virtual pod has finished",
    };
    let deletion = snapshot.node.as_ref().and_then(|(lending, _)| lending.deletion(physical, grace, snapshot.now));
    plan.run(deletion.map(|pod| PodAction::DeletePhysical { pod, reason }));
    // A physical pod that never started may get another try, so its end is not the virtual pod's.
    if physical.has_started() {
        let status = snapshot.status_following(pod, physical, false);
        plan.run(set_status(pod, status, "the physical pod is stopping", []));
    }
    if !physical.is_finished() {
        tokens::renew(snapshot, pod, plan);
    }
}

/// Stops the physical pods whose virtual pod is gone.
pub fn stop_orphans(snapshot: &PodSnapshot, plan: &mut PodPlan) {
    plan.has_orphans = !snapshot.orphans.is_empty();
    if snapshot.worker == WorkerHealth::Unreachable {
        return;
    }
    for Orphan { physical, seen_deletion, lending } in &snapshot.orphans {
        name_finalizers(physical, snapshot.now, plan);
        let Some(pod) = lending.deletion(physical, seen_deletion.flatten(), snapshot.now) else { continue };
        let delete = PodAction::DeletePhysical { pod, reason: "the virtual pod is gone" };
        if seen_deletion.is_some() || physical.deletion_grace.is_some() {
            plan.run([delete]);
        } else {
            // The watch did not show the virtual pod go, so the cache may be what is behind.
            plan.run([PodAction::ConfirmVirtualGone(physical.of.clone()), delete]);
            plan.requeue_by(snapshot.now.checked_add(RECHECK).ok());
        }
    }
}

/// Gives a pod that has no physical pod, and will get none, its last status, and completes its deletion.
pub fn finalize(snapshot: &PodSnapshot, pod: &VirtualPod, is_skipped: bool, plan: &mut PodPlan) {
    let (last, mut sequence) = (snapshot.last_physical.as_ref(), Vec::new());
    if !pod.is_finished() {
        plan.keeps_last_physical = true;
        if last.is_none() && !is_skipped {
            let name = pod.physical_name(&snapshot.settings.identity.cluster_domain);
            sequence.push(PodAction::ConfirmPhysicalGone { name, of: pod.id.clone() });
            plan.requeue_by(snapshot.now.checked_add(RECHECK).ok());
        }
        sequence.extend(last_status(snapshot, pod, last));
    }
    if pod.deletion_grace > Some(0) {
        sequence.push(PodAction::DeleteVirtual(pod.id.clone()));
    }
    plan.run(sequence);
}

fn last_status(snapshot: &PodSnapshot, pod: &VirtualPod, last: Option<&PhysicalPod>) -> Vec<PodAction> {
    let mut status = Status::of(pod, snapshot.now);
    if let Some(last) = last {
        status = snapshot.status_following(pod, last, false);
    }
    if pod.deletion_grace.is_some() {
        return set_status(pod, status.failed("Deleted", "The pod was deleted before it finished"), "Deleted", []);
    }
    if let Some(why) = snapshot.eviction_reason(pod) {
        return fail(pod, status, RECLAIMED, &format!("Evicted: {why}"));
    }
    let message = match last {
        Some(last) if last.status["phase"] == "Succeeded" => {
            return set_status(pod, status, "the physical pod succeeded and is gone", []);
        }
        None if !pod.has_started() => "The pod may have run in the worker cluster unseen, and must not run twice",
        _ => "The pod's physical pod was deleted in the worker cluster",
    };
    fail(pod, status, "PhysicalPodLost", message)
}

/// For a deleted physical pod that has finalizers: the words for that wait, or else the time from which it is told.
pub fn finalizer_wait(physical: &PhysicalPod, now: Timestamp) -> Option<Result<String, Timestamp>> {
    if physical.finalizers.is_empty() {
        return None;
    }
    let overdue = physical.deletion_due?.checked_add(FINALIZER_PATIENCE).ok()?;
    let words = || format!("physical pod {} is {}", physical.name, held_by(&physical.finalizers));
    Some(if now < overdue { Err(overdue) } else { Ok(words()) })
}

pub fn name_finalizers(physical: &PhysicalPod, now: Timestamp, plan: &mut PodPlan) {
    match finalizer_wait(physical, now) {
        Some(Ok(held)) => plan.run([warn(&physical.of, WAITING_FOR_FINALIZER, format!("The {held}"))]),
        Some(Err(overdue)) => plan.requeue_by(Some(overdue)),
        None => {}
    }
}
