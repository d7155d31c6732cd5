//! Decides what to do about one virtual pod and its physical pod.
//!
//! [`admit`] starts a pod, [`update`] keeps a running one in step, and [`finish`] ends one. [`skip`] is for the pods
//! that never run on a vnode.

mod actions;
mod additions;
mod admit;
mod finish;
mod history;
mod network;
mod room;
mod skip;
mod snapshot;
#[cfg(test)]
mod tests;
mod tokens;
mod update;

use std::sync::Arc;

use kubeocean_translate::pod::{
    PhysicalPod, VirtualPod,
    lifecycle::{self, Step},
    status::Status,
};

pub use self::{
    actions::{Count, Creation, PodAction, PodPlan, Renewal},
    additions::growth,
    history::{Attempt, CreateState, History},
    network::PodNetwork,
    room::Room,
    snapshot::{Orphan, PodSnapshot},
};
use crate::model::health::WorkerHealth;

pub fn plan_pod(snapshot: &PodSnapshot) -> PodPlan {
    let history = snapshot.pod.as_ref().map(|pod| snapshot.history.still_valid(&pod.id, snapshot.now));
    let mut plan = PodPlan { history: history.unwrap_or_default(), ..PodPlan::default() };
    finish::stop_orphans(snapshot, &mut plan);
    match (&snapshot.pod, &snapshot.physical) {
        (Some(pod), Some(physical)) => with_physical(snapshot, pod, physical, &mut plan),
        (Some(pod), None) => without_physical(snapshot, pod, &mut plan),
        (None, _) => {}
    }
    tokens::remove_unused(snapshot, &mut plan);
    plan
}

fn with_physical(snapshot: &PodSnapshot, pod: &Arc<VirtualPod>, physical: &PhysicalPod, plan: &mut PodPlan) {
    plan.history.create = None;
    // What the cache says of an unreachable worker is old, and the computing cluster has its own view of such pods.
    let (Some((lending, node)), false) = (&snapshot.node, snapshot.worker == WorkerHealth::Unreachable) else { return };
    if additions::turn_back(snapshot, pod, physical, plan) {
        plan.is_half_started = plan.history.is_turned_back;
        return;
    }
    let decision = lending.decide(snapshot.now);
    finish::name_finalizers(physical, snapshot.now, plan);
    match lifecycle::next_step(pod, physical, decision.state, snapshot.now) {
        // The eviction controller does this.
        Step::Evict(_) => {}
        Step::Follow(placement_deadline) => {
            plan.requeue_by(placement_deadline);
            update::keep_in_step(snapshot, pod, physical, &decision, plan);
        }
        Step::Stop { grace } => finish::stop(snapshot, pod, physical, grace, &decision, plan),
        Step::GiveUp(message) => {
            plan.run([PodAction::CloseVnode(node.clone())]);
            plan.run(actions::fail(pod, Status::of(pod, snapshot.now), "FailedSchedulingPod", &message));
        }
    }
}

fn without_physical(snapshot: &PodSnapshot, pod: &Arc<VirtualPod>, plan: &mut PodPlan) {
    let (settings, last) = (&snapshot.settings, snapshot.last_physical.as_ref());
    plan.history.create = match (last, plan.history.create) {
        // The worker's scheduler never gave it to a kubelet.
        (Some(last), _) => (pod.has_create_mark() && !last.is_placed()).then_some(CreateState::NotSent),
        // A list may have passed over a physical pod that came and went.
        (None, Some(CreateState::Sent { lists })) if lists != snapshot.worker_lists => None,
        (None, known) => known,
    };
    let may_have_run = pod.has_started()
        || last.is_some_and(PhysicalPod::has_started)
        || pod.has_create_mark() && plan.history.create.is_none();
    let skipped = match may_have_run {
        true => None,
        false => lifecycle::skipped(pod, &settings.identity.own_namespace, settings.spec.running_daemonset_by_default),
    };
    // The pod is another binding's, or its vnode is about to be made again.
    if snapshot.node.is_none() && last.is_none() {
        return;
    }
    if skip::lingers(snapshot, pod, plan) {
        return;
    }
    if snapshot.worker == WorkerHealth::Unreachable && skipped.is_none() {
        plan.keeps_last_physical = true;
    } else if may_have_run || !pod.is_wanted() {
        finish::finalize(snapshot, pod, skipped.is_some(), plan);
    } else if let Some(why) = skipped {
        skip::skip(snapshot, pod, why, plan);
    } else if pod.is_stand_in() {
        skip::end_stand_in(snapshot, pod, plan);
    } else {
        admit::start(snapshot, pod, plan);
    }
}
