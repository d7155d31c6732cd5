//! A pod's token Secrets, which are made before it starts, renewed while it runs, and removed afterwards.

use std::sync::Arc;

use jiff::SignedDuration;
use kubeocean_translate::{
    anchor::Anchor,
    copies::Purpose,
    pod::{PodId, VirtualPod},
};

use super::{
    actions::{PodAction, PodPlan, Renewal, warn},
    history::Attempt,
    snapshot::PodSnapshot,
};
use crate::model::{health::WorkerHealth, mirrored::Write, node_state::WaitReason};

/// A token is renewed with a fifth of its life left, which is two minutes at the least.
const RENEWAL_BACKOFF: SignedDuration = SignedDuration::from_secs(30);
const FAILED_RENEWAL: &str = "FailedRenewToken";

pub enum Tokens {
    Fresh,
    Pending,
    NameTaken(String),
}

pub fn keep_fresh(
    snapshot: &PodSnapshot,
    pod: &Arc<VirtualPod>,
    anchor: &Arc<Anchor>,
    attempt: Attempt,
    plan: &mut PodPlan,
) -> Tokens {
    let mut renewals = Vec::new();
    for (present, volume) in &snapshot.tokens {
        match present.as_ref().map(|present| &present.purpose) {
            Some(Purpose::Tokens { of, renew_at }) if *of == pod.id && snapshot.now < *renew_at => {
                plan.requeue_by(Some(*renew_at));
                continue;
            }
            Some(Purpose::Tokens { of, .. }) if *of == pod.id => {}
            Some(_) => {
                let name = &volume.secret;
                return Tokens::NameTaken(format!(
                    "The name {name} is taken in the worker by a Secret that is not this pod's"
                ));
            }
            None if snapshot.are_secrets_synced => {}
            None => {
                plan.wait = Some(WaitReason::Caches);
                return Tokens::Pending;
            }
        }
        let (pod, volume, present, anchor) = (pod.clone(), volume.clone(), present.clone(), anchor.clone());
        renewals.push(PodAction::RenewTokens(Renewal { pod, volume, present, anchor, attempt }));
    }
    let tokens = if renewals.is_empty() { Tokens::Fresh } else { Tokens::Pending };
    plan.run(renewals);
    tokens
}

/// Keeps the tokens of a pod that has its physical pod fresh.
pub fn renew(snapshot: &PodSnapshot, pod: &Arc<VirtualPod>, plan: &mut PodPlan) {
    let Some(anchor) = snapshot.node.as_ref().and_then(|(lending, _)| lending.anchor.as_ref()) else { return };
    let attempt = Attempt::new("tokens", RENEWAL_BACKOFF);
    if let Some(refusal) = plan.history.refusal(attempt) {
        plan.requeue_by(Some(refusal.retry_at));
        return plan.run([warn(&pod.id, FAILED_RENEWAL, refusal.message)]);
    }
    if let Tokens::NameTaken(message) = keep_fresh(snapshot, pod, anchor, attempt, plan) {
        plan.requeue_by(snapshot.now.checked_add(RENEWAL_BACKOFF).ok());
        plan.run([warn(&pod.id, FAILED_RENEWAL, message)]);
    }
}

pub fn remove_unused(snapshot: &PodSnapshot, plan: &mut PodPlan) {
    let physical_pods = || snapshot.physical.iter().chain(snapshot.orphans.iter().map(|orphan| &orphan.physical));
    let is_in_use = |of: &PodId| {
        physical_pods().any(|physical| physical.of == *of && !physical.is_finished())
            || plan.reservation.as_ref().is_some_and(|reservation| reservation.pod == *of)
    };
    let secrets = snapshot.token_secrets.iter();
    let unused = secrets.filter(|secret| matches!(&secret.purpose, Purpose::Tokens { of, .. } if !is_in_use(of)));
    let deletes: Vec<_> = unused.filter_map(Write::delete).map(PodAction::DeleteTokens).collect();
    if deletes.is_empty() || snapshot.worker == WorkerHealth::Unreachable {
        return;
    }
    // A physical pod that the cache has yet to show may be using them.
    if !snapshot.are_physical_pods_current {
        plan.wait = Some(WaitReason::Caches);
        return;
    }
    plan.run(deletes);
}
