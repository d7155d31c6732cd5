//! Admits a virtual pod as a kubelet would, and creates its physical pod.

use std::sync::Arc;

use jiff::SignedDuration;
use kubeocean_leasing::admission::{self, Fit};
use kubeocean_translate::{
    anchor::Anchor,
    network::service::FAILED_MIRROR,
    node::opt_in,
    pod::{
        VirtualPod, lifecycle,
        physical::{Placement, Translated},
        status::Status,
    },
};

use super::{
    actions::{Creation, PodAction, PodPlan, fail, set_status, warn},
    additions::needs_dry_run,
    finish::finalizer_wait,
    history::{Attempt, CreateState},
    network::{NOT_ENFORCED, PoliciesReadiness},
    room::Room,
    snapshot::PodSnapshot,
    tokens::{self, Tokens},
};
use crate::model::{
    keys::NamespaceName,
    mirrored::{FAILED_CREATE, Readiness, WAITING_FOR_FINALIZER},
    node_state::{Reservation, WaitReason},
    services::ServicesReadiness,
};

/// After a refusal, a pod rests for a quarter of its age, within these bounds.
const SHORTEST_BACKOFF: SignedDuration = SignedDuration::from_secs(1);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_secs(60);
/// Pods are woken once all Services of their namespace are mirrored, and one may need only the older ones.
const SERVICES_CHECK: SignedDuration = SignedDuration::from_secs(5);
const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";

/// Why a pod does not start in this pass.
enum AdmissionOutcome {
    /// The obstacle is brief, and not worth telling.
    Pause,
    Wait {
        reason: &'static str,
        message: String,
    },
    Rejected {
        reason: String,
        message: String,
    },
}

fn wait(reason: &'static str, message: impl ToString) -> AdmissionOutcome {
    AdmissionOutcome::Wait { reason, message: message.to_string() }
}

struct Admitted<'a> {
    translated: Translated,
    anchor: &'a Arc<Anchor>,
    placement: Placement<'a>,
    room: &'a Room,
}

impl Admitted<'_> {
    fn creation(&self, pod: &VirtualPod, attempt: Attempt) -> Creation {
        let (admission, mut manifest) = (&self.room.admission, self.translated.manifest(self.anchor, self.placement));
        admission.state_requests(&mut manifest);
        Creation { pod: pod.id.clone(), manifest, attempt, shape: admission.shape, asked: pod.requests() }
    }
}

pub fn start(snapshot: &PodSnapshot, pod: &Arc<VirtualPod>, plan: &mut PodPlan) {
    let prepared =
        admit(snapshot, pod, plan).and_then(|admitted| Ok((prepare(snapshot, pod, &admitted, plan)?, admitted)));
    let outcome = match prepared {
        Ok((attempt, admitted)) => return create(snapshot, pod, &admitted, attempt, plan),
        Err(outcome) => outcome,
    };
    let mut status = Status::of(pod, snapshot.now);
    // A pod that is known not to have run must not count as lost if the syncer restarts while it waits.
    if plan.history.create == Some(CreateState::NotSent) {
        status = status.with_create_mark(false);
        plan.is_half_started = pod.has_create_mark();
    }
    // Only an obstacle uses up a pod's deadline, and not the time in which no syncer looked at it.
    let deadline = lifecycle::start_deadline(pod).filter(|_| matches!(outcome, AdmissionOutcome::Wait { .. }));
    plan.requeue_by(deadline.filter(|deadline| snapshot.now < *deadline));
    plan.run(match outcome {
        AdmissionOutcome::Pause => set_status(pod, status, "the create is put off", []),
        AdmissionOutcome::Wait { message, .. } if deadline.is_some_and(|deadline| deadline <= snapshot.now) => {
            let message = format!("The pod did not start within its activeDeadlineSeconds. {message}");
            let event = warn(&pod.id, DEADLINE_EXCEEDED, &message);
            set_status(pod, status.failed(DEADLINE_EXCEEDED, &message), DEADLINE_EXCEEDED, [event])
        }
        // The status remembers the message, across restarts and after the Event has expired.
        AdmissionOutcome::Wait { reason, message } => {
            let event = (pod.status["message"] != message).then(|| warn(&pod.id, reason, &message));
            set_status(pod, status.waiting(&message), reason, event)
        }
        AdmissionOutcome::Rejected { reason, message } => fail(pod, status, &reason, &message),
    });
}

/// Checks the pod against its node's lease, and reserves its requests. Every pass until the create does this afresh.
fn admit<'a>(
    snapshot: &'a PodSnapshot,
    pod: &VirtualPod,
    plan: &mut PodPlan,
) -> Result<Admitted<'a>, AdmissionOutcome> {
    let (Some((lending, node)), Some(room)) = (&snapshot.node, &snapshot.room) else {
        return Err(AdmissionOutcome::Pause);
    };
    let (settings, decision) = (&snapshot.settings, lending.decide(snapshot.now));
    // The physical pod of an earlier pod with this name has to go first.
    if let Some(predecessor) = snapshot.orphans.first() {
        return Err(match finalizer_wait(&predecessor.physical, snapshot.now) {
            Some(Ok(held)) => {
                wait(WAITING_FOR_FINALIZER, format!("Waiting for an earlier pod of this name: its {held}"))
            }
            _ => AdmissionOutcome::Pause,
        });
    }
    if !room.is_current {
        plan.wait = Some(WaitReason::Caches);
        return Err(AdmissionOutcome::Pause);
    }
    // A toleration cannot be taken back. The pod's successor gets none, so failing this one starts no loop.
    if opt_in::relies_on_grant(pod) && !settings.needs_no_toleration(&pod.id.namespace, &room.namespace_labels) {
        let binding = &settings.identity.binding_name;
        let message = format!("The namespace no longer opts in to the vnodes of the ClusterBinding {binding}");
        return Err(AdmissionOutcome::Rejected { reason: "NamespaceNotOptedIn".to_owned(), message });
    }
    if let Some(why) = decision.why_closed() {
        plan.wait = Some(WaitReason::Node(node.clone()));
        return Err(wait("VnodeClosed", format!("Waiting for the vnode to open: {why}")));
    }
    let (Some(anchor), Some(terms), Some(share)) = (&lending.anchor, decision.terms(), lending.share(&decision)) else {
        return Err(AdmissionOutcome::Pause);
    };
    if !settings.selects_namespace(&pod.id.namespace, &room.namespace_labels) {
        let binding = &settings.identity.binding_name;
        let message = format!("The namespace does not match spec.namespaceSelector of the ClusterBinding {binding}");
        return Err(wait("NamespaceNotSelected", message));
    }
    let routes = snapshot.routes.as_ref().map_err(|service| {
        wait(
            FAILED_CREATE,
            format!("The worker has no Service {service}: its owner must upgrade the kubeocean-worker chart"),
        )
    })?;
    let translated = snapshot
        .translate(pod, node.as_ref(), anchor.allows_storage, routes)
        .and_then(|translated| translated.limited(terms.enforces_limits))
        .map_err(|refusal| wait("Unsupported", refusal))?;

    let requests = room.admission.requests_of(pod);
    let (lease, occupancy) = (&share.lease, room.occupancy_without(&pod.id));
    match admission::fit(&requests, lease, &occupancy) {
        // The worker would not place it yet, and leased pods preempt nothing.
        Fit::Now if admission::fit(&requests, &share.room, &occupancy) != Fit::Now => {
            plan.wait = Some(WaitReason::Node(node.clone()));
            return Err(wait(
                "WaitingForLease",
                "Waiting for the pods of a borrower with a younger policy to leave the node",
            ));
        }
        Fit::Now => {
            plan.reservation = Some(Arc::new(Reservation { pod: pod.id.clone(), node: node.clone(), requests }))
        }
        Fit::OnceOthersHaveLeft => {
            plan.wait = Some(WaitReason::Node(node.clone()));
            return Err(AdmissionOutcome::Pause);
        }
        // The scheduler would send a rejected pod's replacement here too, since by its own sums there is room.
        Fit::No { reason, .. }
            if admission::fit(&pod.requests(), lease, &room.scheduled_without(&pod.id)) == Fit::Now =>
        {
            plan.wait = Some(WaitReason::Node(node.clone()));
            plan.requeue_by(room.admission.forecast.as_ref().map(|forecast| forecast.expires));
            let resource = reason.trim_start_matches("OutOf");
            let message =
                format!("Waiting for {resource} in the lease: the worker's admission adds to what pods request");
            return Err(wait("WaitingForLease", message));
        }
        Fit::No { reason, message } => return Err(AdmissionOutcome::Rejected { reason, message }),
    }
    let placement = Placement {
        node: node.as_ref(),
        priority_class: lending.priority_class(),
        direct: settings.spec.direct_scheduling,
        max_grace: terms.max_grace_seconds,
        now: snapshot.now,
        ends_at: decision.hard_deadline,
    };
    Ok(Admitted { translated, anchor, placement, room })
}

/// Sees to what an admitted pod needs in the worker. The pod keeps its reservation meanwhile, and so its copies.
fn prepare(
    snapshot: &PodSnapshot,
    pod: &Arc<VirtualPod>,
    admitted: &Admitted,
    plan: &mut PodPlan,
) -> Result<Attempt, AdmissionOutcome> {
    let backoff = (snapshot.now.duration_since(pod.created) / 4).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF);
    let attempt = Attempt::new((&pod.spec, &pod.labels, &pod.annotations), backoff);
    // What made the worker refuse, such as a webhook, cannot be watched. So only a timer brings the next attempt.
    if let Some(refusal) = plan.history.refusal(attempt) {
        plan.requeue_by(Some(refusal.retry_at));
        return Err(wait(FAILED_CREATE, refusal.message));
    }
    if needs_dry_run(pod, admitted.room) {
        plan.wait = Some(WaitReason::Forecast(admitted.room.admission.shape));
        plan.run([PodAction::DryRun(admitted.creation(pod, attempt))]);
        return Err(AdmissionOutcome::Pause);
    }
    let tokens = tokens::keep_fresh(snapshot, pod, admitted.anchor, attempt, plan);
    plan.wait = snapshot.unready_copy.as_ref().map(|(source, _)| WaitReason::Copy(source.clone()));
    match (tokens, &snapshot.unready_copy) {
        (Tokens::NameTaken(message), _) => Err(wait(FAILED_CREATE, message)),
        (_, Some((_, Readiness::Blocked { reason, message }))) => Err(wait(reason, message)),
        // Mirrors take longest, so they are asked for while the copies are being made.
        (Tokens::Fresh, None) => await_network(snapshot, pod, plan).map(|()| attempt),
        _ => await_network(snapshot, pod, plan).and(Err(AdmissionOutcome::Pause)),
    }
}

/// Holds the pod back until its Services can be used and its NetworkPolicies are written.
fn await_network(snapshot: &PodSnapshot, pod: &VirtualPod, plan: &mut PodPlan) -> Result<(), AdmissionOutcome> {
    let (network, pending) =
        (&snapshot.network, |why: Option<String>| why.map_or(AdmissionOutcome::Pause, |why| wait(FAILED_CREATE, why)));
    match &network.services {
        Some(ServicesReadiness::Pending(why)) => {
            plan.wait = Some(WaitReason::Services(NamespaceName::new(&pod.id.namespace)));
            plan.requeue_by(Some(snapshot.now + SERVICES_CHECK));
            return Err(pending(why.clone()));
        }
        Some(ServicesReadiness::At { time, .. }) if snapshot.now < *time => {
            plan.requeue_by(Some(*time));
            return Err(AdmissionOutcome::Pause);
        }
        _ => {}
    }
    let outcome = match network.policies_readiness(&snapshot.settings) {
        PoliciesReadiness::Pending(why) => pending(why),
        PoliciesReadiness::NotHonoured(message) if snapshot.settings.spec.require_network_policies => {
            wait(NOT_ENFORCED, message)
        }
        // The pod is warned once it runs.
        PoliciesReadiness::NotHonoured(_) | PoliciesReadiness::InForce => return Ok(()),
    };
    plan.wait = Some(network.policies_wait(pod));
    Err(outcome)
}

fn create(snapshot: &PodSnapshot, pod: &VirtualPod, admitted: &Admitted, attempt: Attempt, plan: &mut PodPlan) {
    if snapshot.is_stopping && !pod.has_create_mark() {
        return;
    }
    plan.is_half_started = true;
    // A physical pod can run and vanish while no syncer watches. The mark is the only trace that this would leave.
    if pod.spec["restartPolicy"] == "Never" && !pod.has_create_mark() {
        plan.history.create.get_or_insert(CreateState::NotSent);
        let status = Status::of(pod, snapshot.now).with_create_mark(true);
        return plan.run(set_status(pod, status, "the pod must not run twice", []));
    }
    if let Some(until) = admitted.room.admission.first_create_wait(snapshot.now) {
        plan.wait = Some(WaitReason::FirstCreate);
        return plan.requeue_by(Some(until));
    }
    plan.history.admitted = plan.reservation.as_ref().map(|reservation| reservation.requests.clone());
    let mut sequence = vec![PodAction::Create(admitted.creation(pod, attempt))];
    let max_grace = admitted.placement.max_grace;
    if let Some(asked) = pod.spec["terminationGracePeriodSeconds"].as_i64().filter(|asked| *asked > max_grace) {
        let message = format!(
            "spec.terminationGracePeriodSeconds is cut from {asked} to {max_grace}, the most that the owner allows"
        );
        sequence.push(warn(&pod.id, "GraceCut", message));
    }
    sequence.extend(admitted.translated.notices(pod).into_iter().map(|(reason, text)| warn(&pod.id, reason, text)));
    if let Some(ServicesReadiness::At { missing: Some(message), .. }) = &snapshot.network.services {
        sequence.push(warn(&pod.id, FAILED_MIRROR, message));
    }
    if snapshot.network.isolated_routes(&snapshot.settings).is_some_and(|routes| routes.lacks_resolver(pod)) {
        sequence.push(warn(
            &pod.id,
            "NoResolver",
            "The pod resolves no names, since the worker's owner names no resolver",
        ));
    }
    plan.run(sequence);
}
