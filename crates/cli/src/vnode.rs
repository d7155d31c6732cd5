//! What a vnode's labels, taints and conditions say about it.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kubeocean_api::keys::{label, taint};
use kubeocean_runtime::Binding;
use serde::Serialize;

/// Only an `Open` vnode takes new pods. `status` prints these names, in its JSON too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum VnodeState {
    Open,
    NotReady,
    Withdrawn,
    PolicyFailed,
    /// Outside its time windows.
    Closed,
    /// Its syncer cannot list or watch the computing cluster.
    Degraded,
    Cordoned,
    /// Under notice of a reclaim.
    Ending,
    BackingOff,
}

/// The first of these taints that a vnode has decides its state.
const STATE_BY_TAINT: &[(&str, VnodeState)] = &[
    (taint::DELETING, VnodeState::Withdrawn),
    (taint::POLICY_FAILED, VnodeState::PolicyFailed),
    (taint::OUT_OF_WINDOWS, VnodeState::Closed),
    (taint::SYNCER_DEGRADED, VnodeState::Degraded),
    (taint::CORDONED, VnodeState::Cordoned),
    (taint::RECLAIM_NOTICE, VnodeState::Ending),
    (taint::PLACEMENT_FAILED, VnodeState::BackingOff),
];

impl VnodeState {
    pub fn of(vnode: &Node) -> Self {
        let mut conditions = vnode.status.iter().flat_map(|status| status.conditions.iter().flatten());
        if !conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True") {
            return Self::NotReady;
        }
        if let Some((_, state)) = STATE_BY_TAINT.iter().find(|(key, _)| has_taint(vnode, key)) {
            return *state;
        }
        let is_cordoned = vnode.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        if is_cordoned { Self::Cordoned } else { Self::Open }
    }
}

pub fn has_taint(vnode: &Node, key: &str) -> bool {
    vnode.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == key)
}

pub fn belongs_to(vnode: &Node, binding: &Binding) -> bool {
    vnode.labels().get(label::CLUSTER_ID) == Some(&binding.0.spec.cluster_id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{vnode, yaml};

    #[test]
    fn readiness_and_then_the_gravest_taint_decide_the_state() {
        for (vnode, expected) in [
            (vnode(&[taint::VNODE]), VnodeState::Open),
            (vnode(&[taint::VNODE, taint::SYNCER_DEGRADED]), VnodeState::Degraded),
            (vnode(&[taint::PLACEMENT_FAILED, taint::OUT_OF_WINDOWS]), VnodeState::Closed),
            (Node { spec: yaml("unschedulable: true"), ..vnode(&[]) }, VnodeState::Cordoned),
            (Node { status: None, ..vnode(&[taint::DELETING]) }, VnodeState::NotReady),
        ] {
            assert_eq!(VnodeState::of(&vnode), expected);
        }
    }
}
