//! What one worker node lends at one moment. The syncer, `doctor`, `policy preview` and `migrate` all ask here.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    Invalid, Resources,
    policy::{Policy, Ranking, Terms, is_virtual_node},
    selector::Selector,
    state::{ClosedSince, LendingState, Withdrawal},
};

/// The ClusterBinding's side of a lease.
#[derive(Clone, Copy, Debug)]
pub struct Borrower<'a> {
    pub node_selector: &'a Result<Selector, Invalid>,
    pub is_unbinding: bool,
    /// Whether the worker's anchor exists and records this binding.
    pub has_anchor: bool,
}

impl Borrower<'_> {
    /// Why the binding would not take this node, if so. An unreadable selector drops no node: its vnodes close instead.
    pub fn rejects(&self, node: &str, labels: &BTreeMap<String, String>) -> Option<Exclusion> {
        if is_virtual_node(labels) {
            return Some(Exclusion::VirtualNode);
        }
        let is_dropped = self.node_selector.as_ref().is_ok_and(|selector| !selector.matches(node, labels));
        is_dropped.then_some(Exclusion::BindingSelector)
    }
}

/// A worker node, as far as it bears on its lease.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    pub name: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub allocatable: &'a Resources,
    pub is_cordoned: bool,
}

/// Why a node is [`Withdrawal::NotSelected`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exclusion {
    /// The node is itself a virtual node.
    VirtualNode,
    /// The binding's `nodeSelector` does not match it.
    BindingSelector,
    /// No policy that takes effect selects it.
    NoPolicy,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LendingDecision<'a> {
    pub state: LendingState,
    /// When time alone next changes the state.
    pub changes_at: Option<Timestamp>,
    /// The policy that governs the node.
    pub policy: Option<&'a Policy>,
    pub exclusion: Option<Exclusion>,
    /// The time of the reclaim of which the node's pods have notice, in whole seconds as the API stores it.
    pub notice: Option<Timestamp>,
    /// When the worker's kubelet is to end the node's leased pods.
    pub hard_deadline: Option<Timestamp>,
    node: Option<Node<'a>>,
}

/// Chooses the policy that governs a node, and applies it at `now`.
///
/// `policies` come from [`Ranking::for_binding`], and `node` is `None` once it has been deleted. `closed` is what the
/// node's vnode records; without a vnode, pass the default.
pub fn evaluate<'a>(
    policies: &Ranking<'a>,
    borrower: Borrower,
    node: Option<Node<'a>>,
    closed: ClosedSince,
    now: Timestamp,
) -> LendingDecision<'a> {
    let governing = |node: Node| match borrower.rejects(node.name, node.labels) {
        Some(exclusion) => Err(exclusion),
        None => policies.governing(node.name, node.labels).ok_or(Exclusion::NoPolicy),
    };
    let (policy, exclusion) = match node.map(governing) {
        _ if borrower.is_unbinding => (Err(Withdrawal::Unbinding), None),
        None => (Err(Withdrawal::NodeDeleted), None),
        _ if !borrower.has_anchor => (Err(Withdrawal::Stopped), None),
        Some(Err(exclusion)) => (Err(Withdrawal::NotSelected), Some(exclusion)),
        Some(Ok(policy)) => (Ok(policy), None),
    };
    let (mut state, changes_at) = LendingState::decide(policy, closed, now);
    if borrower.node_selector.is_err() && matches!(state, LendingState::Open | LendingState::Ending) {
        state = LendingState::PolicyFailed;
    }
    let terms = policy.ok().and_then(|policy| policy.terms.as_ref().ok());
    let notice = terms
        .and_then(|terms| terms.next_notice(closed.out_of_windows, now))
        .filter(|(begins, _)| *begins <= now)
        .and_then(|(_, reclaim)| Timestamp::from_second(reclaim.as_second()).ok());
    let hard_deadline =
        terms.filter(|terms| terms.has_hard_deadline).and_then(|terms| terms.next_reclaim(closed.out_of_windows, now));
    LendingDecision { state, changes_at, policy: policy.ok(), exclusion, notice, hard_deadline, node }
}

impl<'a> LendingDecision<'a> {
    /// The governing policy's terms, unless there is none or it has an error.
    pub fn terms(&self) -> Option<&'a Terms> {
        self.policy?.terms.as_ref().ok()
    }

    /// Why no pod may start or grow on the node now, in words for a pod's author.
    pub fn why_closed(&self) -> Option<&'static str> {
        let is_cordoned = self.node.is_some_and(|node| node.is_cordoned);
        self.state.closure().or(is_cordoned.then_some("the owner has cordoned the node"))
    }

    /// The node's lease while the owner's pods request `owners_use`, whether or not the vnode is open.
    pub fn lease(&self, owners_use: &Resources) -> Option<Resources> {
        Some(self.terms()?.limits.lease(self.node?.allocatable, owners_use))
    }
}
