//! A running pod: changes go down, status comes up.

use anyhow::Context;
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use kubeocean_leasing::admission::{self, Fit, Occupancy};
use kubeocean_runtime::{ApiError, Requeue, clock};
use kubeocean_translate::json;
use kubeocean_translate::pod::{
    PhysicalPod, VirtualPod, lifecycle,
    physical::Translated,
    status::{RECLAIMED, Status},
    update,
};
use serde_json::Value;

use super::{back_off, tokens, write};
use crate::{
    ledger,
    lending::Verdict,
    metrics,
    objects::{copies, endpoints},
    state::Syncer,
};

/// Only a change of the worker's rules, which we cannot watch, would get a refused change through.
const AFTER_REFUSAL: SignedDuration = SignedDuration::from_mins(10);

/// A kubelet's reason for putting a resize off, and a message.
type Postponed = (&'static str, String);

pub async fn follow(
    syncer: &Syncer,
    pod: &VirtualPod,
    physical: &PhysicalPod,
    verdict: &Verdict,
    deadline: Option<Timestamp>,
) -> anyhow::Result<Requeue> {
    let is_live = !physical.is_finished() && physical.deletion_grace.is_none();
    let mut postponed = None;
    let sent = if is_live { send_changes(syncer, pod, physical, verdict, &mut postponed).await } else { Ok(false) };
    let refusal =
        sent.as_ref().err().and_then(|error| error.downcast_ref::<ApiError>()).filter(|error| error.is_refusal());
    if let Some(refusal) = refusal {
        let message = format!("The worker refused a change: {}", refusal.message.replace(&physical.name, &pod.id.name));
        syncer.events.warning(pod.id.reference(), "FailedUpdatePod", &message);
    }

    // The status goes up even when a change would not go down.
    let now = clock::now();
    let mut status = Status::of(pod, now).following(physical, matches!(sent, Ok(false)));
    if let Some((reason, message)) = postponed {
        status = status.resize_pending(reason, &message);
    }
    if physical.deletion_grace.is_some() && physical.has_started() {
        status = status.disrupted("DeletionByWorker", "The pod was deleted in the worker cluster");
    }
    if lifecycle::met_hard_deadline(pod, physical) {
        status = status.disrupted(RECLAIMED, "Ended by the worker's kubelet at the lease's hard deadline");
    }
    let is_rejected = lifecycle::was_rejected(physical);
    if is_rejected {
        status = status.disrupted("FailedSchedulingPod", "The worker's kubelet rejected the pod");
    }
    let notice = if is_live { verdict.notice } else { pod.notice() };
    if write(syncer, pod, status.with_notice(notice)).await? {
        if pod.status["phase"] == "Pending" && physical.status["phase"] == "Running" {
            let bound =
                json::read_time(&json::find(&pod.status["conditions"], "type", "PodScheduled")["lastTransitionTime"]);
            metrics::observe_start(syncer, now.duration_since(bound.unwrap_or(pod.created)).as_secs_f64());
        }
        if is_rejected {
            back_off(syncer, &physical.node, now);
        }
        if let Some(time) = notice.filter(|_| notice != pod.notice()) {
            syncer.events.warning(
                pod.id.reference(),
                "ReclaimNotice",
                &format!("The owner reclaims the node at {time}"),
            );
        }
    }
    let renew_at = if physical.is_finished() { None } else { tokens::keep_fresh(syncer, pod).await? };
    let retry_at = refusal.and_then(|_| now.checked_add(AFTER_REFUSAL).ok());
    let next = Requeue::around([deadline, renew_at, retry_at].into_iter().flatten().min());
    if retry_at.is_some() { Ok(next) } else { sent.map(|_| next) }
}

/// Says whether it sent anything.
async fn send_changes(
    syncer: &Syncer,
    pod: &VirtualPod,
    physical: &PhysicalPod,
    verdict: &Verdict,
    postponed: &mut Option<Postponed>,
) -> anyhow::Result<bool> {
    let send = async |subresource: Option<&str>, patch: &Value| {
        let pods = syncer.worker.mounted_pods();
        syncer.worker.pods.write_through(pods.patch_by_key(&physical.name, subresource, patch)).await
    };
    // First and alone, so that no change that a borrower asks for can hold it up.
    let deadline = update::deadline(pod, physical, verdict.hard_deadline);
    if let Some(patch) = &deadline {
        send(None, patch).await?;
    }

    let routes = endpoints::routes(syncer).map_err(anyhow::Error::msg)?;
    // Its volumes cannot change, and were allowed when it started.
    let wanted = Translated::new(pod, &physical.node, true, &routes, &syncer.cluster_domain)
        .and_then(|wanted| wanted.limited(physical.is_limited()))
        .inspect_err(|refusal| syncer.events.warning(pod.id.reference(), "Unsupported", &refusal.to_string()))?;

    let mut were_resized = false;
    if let Some(patch) = update::resize(&wanted, physical) {
        *postponed = match reserve_growth(syncer, pod, physical, verdict) {
            Some(postponed) => Some(postponed),
            None => match send(Some("resize"), &patch).await {
                Err(refusal) if refusal.is_refusal() => Some((
                    "Deferred",
                    format!("The worker refused the resize: {}", refusal.message.replace(&physical.name, &pod.id.name)),
                )),
                sent => sent.map(|_| None)?,
            },
        };
        were_resized = postponed.is_none();
    }
    let (changes, ephemeral) = (update::pod(&wanted, physical, were_resized), update::ephemeral(&wanted, physical));
    if let Some(patch) = &changes {
        send(None, patch).await?;
    }
    if !ephemeral.is_empty() {
        let obstacles = try_join_all(pod.references.iter().map(|reference| copies::sync(syncer, reference))).await?;
        obstacles
            .into_iter()
            .flatten()
            .next()
            .map_or(Ok(()), |obstacle| Err(anyhow::Error::msg(obstacle)))
            .context("cannot add an ephemeral container")?;
        let mut failure = None;
        for patch in &ephemeral {
            failure = send(Some("ephemeralcontainers"), patch).await.err().or(failure);
        }
        failure.map_or(Ok(()), Err)?;
    }
    Ok(deadline.is_some() || changes.is_some() || !ephemeral.is_empty())
}

/// Shrinking is always allowed. Growing needs an open vnode and room in its lease.
fn reserve_growth(syncer: &Syncer, pod: &VirtualPod, physical: &PhysicalPod, verdict: &Verdict) -> Option<Postponed> {
    let requests = pod.requests();
    let grown = requests.iter().filter(|(name, amount)| *amount > physical.requests.get(name));
    let grown: kubeocean_leasing::Resources = grown.map(|(name, amount)| (name.to_owned(), amount)).collect();
    grown.iter().next()?;
    if let Some(why) = verdict.obstacle() {
        return Some(("Deferred", format!("Waiting for the vnode to open: {why}")));
    }
    let lease = verdict.lease(syncer).unwrap_or_default();
    if admission::fit(&grown, &lease, &Occupancy::default()) != Fit::Now {
        return Some(("Infeasible", "The new requests are more than the node's whole lease".to_owned()));
    }
    let fit = ledger::reserve(syncer, pod, &physical.node, grown, &lease);
    (fit != Fit::Now).then(|| ("Deferred", "The node's lease has no room for the new requests now".to_owned()))
}
