//! The taints of a vnode: the worker node's, and our own.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{api::core::v1::Taint, apimachinery::pkg::apis::meta::v1::Time};
use kubeocean_api::{
    binding::{BindingSpec, NodeTaint},
    keys::taint,
};
use kubeocean_leasing::state::LendingState;

use super::{Lending, WorkerNode, opt_in};

/// How long a vnode repels new pods after the worker could not place one.
pub const PLACEMENT_BACKOFF: SignedDuration = SignedDuration::from_secs(60);

pub(super) const NO_SCHEDULE: &str = "NoSchedule";
const OURS: [&str; 6] = [
    taint::VNODE,
    taint::RECLAIM_NOTICE,
    taint::OUT_OF_WINDOWS,
    taint::DELETING,
    taint::POLICY_FAILED,
    taint::PLACEMENT_FAILED,
];

/// The computing cluster's node controller sets and removes these itself, from the conditions and spec of the vnode.
const DERIVED: [&str; 7] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/unschedulable",
];

/// The starts of the keys by which autoscalers, clouds and network plugins say that a machine is going, or is not set up.
/// The borrower's controllers of the same makes would act on a vnode that had one.
const OUT_OF_SERVICE: [&str; 11] = [
    "DeletionCandidateOfClusterAutoscaler",
    "ToBeDeletedByClusterAutoscaler",
    "aws-node-termination-handler/",
    "cloud.google.com/impending-node-termination",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
    "node.cilium.io/agent-not-ready",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/uninitialized",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/out-of-service",
];

fn is_out_of_service(taint: &Taint) -> bool {
    OUT_OF_SERVICE.iter().any(|start| taint.key.starts_with(start))
}

/// Whether a worker node's taint counts as a cordon, which stops even the pods that tolerate everything.
pub(super) fn acts_as_cordon(taint: &Taint) -> bool {
    is_out_of_service(taint) && taint.effect != "PreferNoSchedule"
}

/// A taint's key and effect, which together identify it on a node.
pub(super) fn identity(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

pub(super) fn is_ours(taint: &Taint) -> bool {
    OURS.contains(&taint.key.as_str())
}

/// Whether it follows from a cordon or from what the worker node reports. A route controller sets the network's.
pub(super) fn is_reported(taint: &Taint) -> bool {
    DERIVED.contains(&taint.key.as_str()) && !is_out_of_service(taint)
}

pub(super) fn mirrored(node: &WorkerNode) -> Vec<Taint> {
    let passes = |taint: &&Taint| {
        let is_derived = taint.key == taint::CORDONED || DERIVED.contains(&taint.key.as_str());
        !is_ours(taint) && !is_derived && !is_out_of_service(taint)
    };
    let cordon = node.cordoned.then(|| plain(taint::CORDONED));
    node.taints.iter().filter(passes).cloned().chain(cordon).collect()
}

pub(super) fn ours(binding: &BindingSpec, lending: &Lending) -> Vec<Taint> {
    let closing = match lending.standing {
        LendingState::Open => None,
        LendingState::Ending => Some(plain(taint::RECLAIM_NOTICE)),
        LendingState::PolicyFailed => Some(plain(taint::POLICY_FAILED)),
        LendingState::OutOfWindows { since, evicting } => {
            Some(dated(taint::OUT_OF_WINDOWS, if evicting { "NoExecute" } else { NO_SCHEDULE }, since))
        }
        LendingState::Withdrawn { since, .. } => Some(dated(taint::DELETING, NO_SCHEDULE, since)),
    };
    let backoff = lending.placement_failed.map(|since| dated(taint::PLACEMENT_FAILED, NO_SCHEDULE, since));
    let default = lending.default_taint.then(|| Taint { value: opt_in::taint_value(binding), ..plain(taint::VNODE) });
    [default, closing, backoff].into_iter().flatten().collect()
}

pub(super) fn declared(taint: &NodeTaint) -> Taint {
    let value = Some(taint.value.clone()).filter(|value| !value.is_empty());
    Taint { key: taint.key.clone(), effect: taint.effect.clone(), value, time_added: None }
}

pub(super) fn plain(key: &str) -> Taint {
    Taint { key: key.to_owned(), effect: NO_SCHEDULE.to_owned(), ..Taint::default() }
}

fn dated(key: &str, effect: &str, since: Timestamp) -> Taint {
    let time_added = Timestamp::from_second(since.as_second()).ok().map(Time);
    Taint { key: key.to_owned(), effect: effect.to_owned(), value: Some("true".to_owned()), time_added }
}
