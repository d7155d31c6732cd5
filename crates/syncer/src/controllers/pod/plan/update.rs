//! Keeps a running pod in step: changes go down to the physical pod, and its status comes up.

use std::sync::Arc;

use jiff::SignedDuration;
use kubeocean_leasing::{
    LendingDecision,
    admission::{self, Fit, Occupancy},
};
use kubeocean_translate::{
    json,
    pod::{PhysicalPod, VirtualPod, lifecycle, network::Routes, physical::Translated, status::RECLAIMED, update},
};
use serde_json::Value;

use super::{
    actions::{Count, PodAction, PodPlan, set_status, warn},
    additions::growth,
    history::Attempt,
    network::{PoliciesReadiness, warn_once},
    snapshot::PodSnapshot,
    tokens,
};
use crate::model::{
    mirrored::Readiness,
    node_state::{Reservation, WaitReason},
};

/// Only a change of the worker's rules, which cannot be watched, would get a refused change through.
const AFTER_REFUSAL: SignedDuration = SignedDuration::from_mins(10);
const FAILED_UPDATE: &str = "FailedUpdatePod";

/// A kubelet's reason for putting a resize off, and a message.
type Postponed = (&'static str, String);

pub fn keep_in_step(
    snapshot: &PodSnapshot,
    pod: &Arc<VirtualPod>,
    physical: &PhysicalPod,
    decision: &LendingDecision,
    plan: &mut PodPlan,
) {
    let mut changes = Changes { snapshot, pod, physical, decision, plan, is_complete: true, postponed: None };
    let is_live = !physical.is_finished() && physical.deletion_grace.is_none();
    if is_live {
        changes.send_all();
    }
    let Changes { is_complete, postponed, .. } = changes;

    let (mut status, mut afterwards) = (snapshot.status_following(pod, physical, is_complete), Vec::new());
    if let Some((reason, message)) = postponed {
        status = status.resize_pending(reason, &message);
    }
    if physical.deletion_grace.is_some() && !pod.is_reclaimed() {
        if let Some(why) = snapshot.eviction_reason(pod) {
            let message = format!("Evicted: {why}");
            status = status.disrupted(RECLAIMED, &message);
            afterwards.extend([PodAction::Count(Count::Reclaimed), warn(&pod.id, RECLAIMED, message)]);
        } else if physical.has_started() {
            status = status.disrupted("DeletionByWorker", "The pod was deleted in the worker cluster");
        }
    }
    if lifecycle::met_hard_deadline(pod, physical) {
        status = status.disrupted(RECLAIMED, "Ended by the worker's kubelet at the lease's hard deadline");
    }
    if lifecycle::was_rejected(physical) {
        status = status.disrupted("FailedSchedulingPod", "The worker's kubelet rejected the pod");
        afterwards.extend(snapshot.node.as_ref().map(|(_, node)| PodAction::CloseVnode(node.clone())));
    }
    if pod.status["phase"] == "Pending" && physical.status["phase"] == "Running" {
        let seconds = snapshot.now.duration_since(pod.bound_at()).as_secs_f64();
        afterwards.push(PodAction::Count(Count::Started { seconds }));
    }
    let notice = if is_live { decision.notice.into_iter().chain(snapshot.excess_notice).min() } else { pod.notice() };
    if let Some(time) = notice
        && notice != pod.notice()
    {
        let what = if notice == decision.notice { "the node" } else { "the pod's part of the node" };
        afterwards.push(warn(&pod.id, "ReclaimNotice", format!("The owner reclaims {what} at {time}")));
    }
    let reason = format!("the physical pod is {}", json::text(&physical.status["phase"]));
    plan.run(set_status(pod, status.with_notice(notice), &reason, afterwards));
    if !physical.is_finished() {
        tokens::renew(snapshot, pod, plan);
    }
}

/// The changes of one pod that go down to the worker, while they are being planned.
struct Changes<'a> {
    snapshot: &'a PodSnapshot,
    pod: &'a VirtualPod,
    physical: &'a PhysicalPod,
    decision: &'a LendingDecision<'a>,
    plan: &'a mut PodPlan,
    /// Whether the physical pod has every change already.
    is_complete: bool,
    postponed: Option<Postponed>,
}

impl Changes<'_> {
    fn send_all(&mut self) {
        let (snapshot, pod, physical) = (self.snapshot, self.pod, self.physical);
        // The deadline goes first and alone, so that no change that a borrower asks for can hold it up.
        if let Some(patch) = update::deadline(pod, physical, self.decision.hard_deadline) {
            self.send(None, patch, "the pod's deadline is earlier");
        }
        // Without the anchor, it is not known which keys the owner holds back.
        if snapshot.node.as_ref().is_none_or(|(lending, _)| lending.anchor.is_none()) {
            self.is_complete = false;
            return;
        }
        // The routes bear only on new containers. The pod's volumes cannot change, and were allowed when it started.
        let no_routes = Routes::default();
        let wanted = snapshot.translate(pod, &physical.node, true, snapshot.routes.as_ref().unwrap_or(&no_routes));
        let wanted = wanted.and_then(|wanted| wanted.limited(physical.is_limited()));
        let has_changes = || wanted.as_ref().map_or(true, |wanted| update::pod(wanted, physical, true).is_some());
        match snapshot.network.policies_readiness(&snapshot.settings) {
            // New labels would close the pod before its policy is there, or open it before the policies are known.
            PoliciesReadiness::Pending(None) if snapshot.network.terms.allows_policies && has_changes() => {
                self.plan.wait = Some(snapshot.network.policies_wait(pod));
                self.is_complete = false;
                return;
            }
            PoliciesReadiness::NotHonoured(message) => warn_once(pod, message, self.plan),
            PoliciesReadiness::Pending(_) => {}
            PoliciesReadiness::InForce => self.plan.history.policy_warning = None,
        }
        let wanted = match wanted {
            Ok(wanted) => wanted,
            Err(refusal) => {
                self.is_complete = false;
                self.close();
                return self.plan.run([warn(&pod.id, "Unsupported", refusal)]);
            }
        };
        if update::resize(&wanted, physical).is_some_and(|patch| self.resize(&wanted, patch)) {
            return;
        }
        // New containers may need the new annotations, so they wait for the next pass.
        if let Some(patch) = update::pod(&wanted, physical, false) {
            if !self.send(None, patch, "the virtual pod has changed") {
                self.close();
            }
            return;
        }
        self.add_ephemeral_containers(update::ephemeral(&wanted, physical));
    }

    /// A change that does not get through must not keep a pod open that a NetworkPolicy selects.
    fn close(&mut self) {
        let labels = self.snapshot.network.isolation_labels(&self.snapshot.settings);
        if let Some(patch) = update::missing_labels(&labels, self.physical) {
            self.send(None, patch, "a NetworkPolicy selects the pod");
        }
    }

    /// Returns whether the resize is sent, together with every other change of the pod.
    fn resize(&mut self, wanted: &Translated, patch: Value) -> bool {
        let record =
            update::pod(wanted, self.physical, true).map(|record| self.patch(None, record, "the pod was resized"));
        let (resize, record) =
            match (self.patch(Some("resize"), patch, "the pod's resources have changed"), record.transpose()) {
                (Ok(resize), Ok(record)) => (resize, record),
                (Err(message), _) | (_, Err(message)) => {
                    self.postponed = Some(("Deferred", format!("The worker refused the resize: {message}")));
                    return false;
                }
            };
        self.postponed = self.reserve_growth().err();
        if self.postponed.is_some() {
            return false;
        }
        self.is_complete = false;
        self.plan.run([resize].into_iter().chain(record));
        true
    }

    /// Shrinking is always allowed. Growing needs an open vnode and room in its lease.
    fn reserve_growth(&mut self) -> Result<(), Postponed> {
        let (Some((lending, node)), Some(room)) = (&self.snapshot.node, &self.snapshot.room) else { return Ok(()) };
        let grown = growth(self.pod, self.physical);
        if grown.is_zero() {
            return Ok(());
        }
        if !room.is_current {
            self.plan.wait = Some(WaitReason::Caches);
            return Err(("Deferred", "Waiting for the syncer to catch up with the clusters".to_owned()));
        }
        let lease = lending.lease(self.decision).unwrap_or_default();
        let postponed = if let Some(why) = self.decision.why_closed() {
            ("Deferred", format!("Waiting for the vnode to open: {why}"))
        } else if admission::fit(&grown, &lease, &Occupancy::default()) != Fit::Now {
            ("Infeasible", "The new requests are more than the node's whole lease".to_owned())
        } else if admission::fit(&grown, &lease, &room.occupancy_without(&self.pod.id)) != Fit::Now {
            ("Deferred", "The node's lease has no room for the new requests now".to_owned())
        } else {
            self.plan.reservation =
                Some(Arc::new(Reservation { pod: self.pod.id.clone(), node: node.clone(), requests: grown }));
            return Ok(());
        };
        self.plan.wait = Some(WaitReason::Node(node.clone()));
        Err(postponed)
    }

    fn add_ephemeral_containers(&mut self, patches: Vec<Value>) {
        if patches.is_empty() {
            return;
        }
        self.is_complete = false;
        let obstacle = match (&self.snapshot.unready_copy, &self.snapshot.routes) {
            (Some((source, readiness)), _) => {
                self.plan.wait.get_or_insert(WaitReason::Copy(source.clone()));
                let Readiness::Blocked { message, .. } = readiness else { return };
                message.clone()
            }
            (None, Err(service)) => {
                self.plan.wait.get_or_insert(WaitReason::Caches);
                format!("The worker has no Service {service}")
            }
            (None, Ok(_)) => {
                let send =
                    |patch| _ = self.send(Some("ephemeralcontainers"), patch, "an ephemeral container was added");
                return patches.into_iter().for_each(send);
            }
        };
        self.plan.run([warn(&self.pod.id, FAILED_UPDATE, format!("Cannot add an ephemeral container: {obstacle}"))]);
    }

    /// False while an earlier refusal holds the patch back.
    fn send(&mut self, subresource: Option<&'static str>, patch: Value, reason: &'static str) -> bool {
        self.is_complete = false;
        let refused = |message| warn(&self.pod.id, FAILED_UPDATE, format!("The worker refused a change: {message}"));
        let action = self.patch(subresource, patch, reason);
        let is_sent = action.is_ok();
        self.plan.run([action.unwrap_or_else(refused)]);
        is_sent
    }

    /// The action that sends a patch, or the message of the refusal that still holds it back.
    fn patch(
        &mut self,
        subresource: Option<&'static str>,
        patch: Value,
        reason: &'static str,
    ) -> Result<PodAction, String> {
        let (name, attempt) = (&self.physical.name, Attempt::new((subresource, &patch), AFTER_REFUSAL));
        let Some(refusal) = self.plan.history.refusal(attempt) else {
            return Ok(PodAction::Patch { name: name.clone(), subresource, patch, reason, attempt });
        };
        self.plan.requeue_by(Some(refusal.retry_at));
        Err(refusal.message.replace(name, &self.pod.id.name))
    }
}
