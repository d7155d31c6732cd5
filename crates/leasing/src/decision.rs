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
        self.state.why_closed().or(is_cordoned.then_some("the owner has cordoned the node"))
    }

    /// The node's lease while the owner's pods request `owners_use`, whether or not the vnode is open.
    pub fn lease(&self, owners_use: &Resources) -> Option<Resources> {
        Some(self.terms()?.limits.lease(self.node?.allocatable, owners_use))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, parse, policy, resources};

    /// The inputs of one evaluation. The default is a node that one policy lends without limits.
    struct Case {
        policies: Vec<Policy>,
        node_selector: Result<Selector, Invalid>,
        is_unbinding: bool,
        has_anchor: bool,
        has_node: bool,
        labels: BTreeMap<String, String>,
        allocatable: Resources,
        is_cordoned: bool,
        closed: ClosedSince,
    }

    impl Default for Case {
        fn default() -> Self {
            Self {
                policies: vec![policy("p", 1, json!({}))],
                node_selector: Ok(Selector::default()),
                is_unbinding: false,
                has_anchor: true,
                has_node: true,
                labels: BTreeMap::new(),
                allocatable: resources("cpu=4"),
                is_cordoned: false,
                closed: ClosedSince::default(),
            }
        }
    }

    impl Case {
        fn with_spec(spec: Value) -> Self {
            Self { policies: vec![policy("p", 1, spec)], ..Self::default() }
        }

        fn evaluate(&self, now: Timestamp) -> LendingDecision<'_> {
            let Self { is_unbinding, has_anchor, is_cordoned, .. } = *self;
            let borrower = Borrower { node_selector: &self.node_selector, is_unbinding, has_anchor };
            let node = Node { name: "n", labels: &self.labels, allocatable: &self.allocatable, is_cordoned };
            let ranking = Ranking::for_binding(&self.policies, "binding");
            evaluate(&ranking, borrower, self.has_node.then_some(node), self.closed, now)
        }
    }

    fn time(clock: &str) -> Timestamp {
        at(&format!("2027-01-01T{clock}Z"))
    }

    fn needs_gpu_label() -> Value {
        json!({ "nodeSelectorTerms": [{ "matchExpressions": [{ "key": "gpu", "operator": "Exists" }] }] })
    }

    #[test]
    fn a_withdrawal_names_its_strongest_cause() {
        let base = Case::default;
        let selective = || Selector::read(Some(&parse(needs_gpu_label())));
        let labels = [("type".to_owned(), "virtual-kubelet".to_owned())].into();
        let not_selected = |exclusion| (Withdrawal::NotSelected, Some(exclusion));
        for (case, (why, exclusion)) in [
            (Case { is_unbinding: true, has_node: false, has_anchor: false, ..base() }, (Withdrawal::Unbinding, None)),
            (Case { has_node: false, has_anchor: false, ..base() }, (Withdrawal::NodeDeleted, None)),
            (Case { has_anchor: false, policies: vec![], ..base() }, (Withdrawal::Stopped, None)),
            (Case { labels, node_selector: selective(), ..base() }, not_selected(Exclusion::VirtualNode)),
            (Case { node_selector: selective(), policies: vec![], ..base() }, not_selected(Exclusion::BindingSelector)),
            (Case { policies: vec![], ..base() }, not_selected(Exclusion::NoPolicy)),
            (Case::with_spec(json!({ "nodeSelector": needs_gpu_label() })), not_selected(Exclusion::NoPolicy)),
        ] {
            let (since, evicting) = (time("12:00:00"), matches!(why, Withdrawal::Unbinding | Withdrawal::NodeDeleted));
            let decision = case.evaluate(since);
            assert_eq!(
                (decision.state, decision.exclusion),
                (LendingState::Withdrawn { why, since, evicting }, exclusion)
            );
            assert_eq!((decision.policy, decision.lease(&Resources::default())), (None, None), "{why:?}");
            assert_eq!(decision.changes_at, (!evicting).then(|| time("12:01:00")), "{why:?}");
        }
    }

    #[test]
    fn only_live_policies_that_name_the_binding_count() {
        let (created, deleted) = ("1970-01-01T00:00:00Z", "2026-01-01T00:00:00Z");
        for (case, metadata, spec, expected) in [
            ("older", json!({ "creationTimestamp": created }), json!({ "cluster": "binding" }), "other"),
            ("stray spaces", json!({ "creationTimestamp": created }), json!({ "cluster": " binding " }), "other"),
            (
                "unreadable",
                json!({ "creationTimestamp": created }),
                json!({ "cluster": "binding", "scope": 1 }),
                "other",
            ),
            ("another binding's", json!({ "creationTimestamp": created }), json!({ "cluster": "else" }), "p"),
            ("not created yet", json!({}), json!({ "cluster": "binding" }), "p"),
            (
                "being deleted",
                json!({ "creationTimestamp": created, "deletionTimestamp": deleted }),
                json!({ "cluster": "binding" }),
                "p",
            ),
        ] {
            let (mut inputs, mut metadata) = (Case::default(), metadata);
            metadata["name"] = "other".into();
            inputs.policies.push(Policy::from_object(&parse(metadata), &spec));
            assert_eq!(inputs.evaluate(time("12:00:00")).policy.unwrap().name, expected, "{case}");
        }
    }

    #[test]
    fn a_closed_node_says_why_and_keeps_its_lease() {
        let unreadable = || Err(Invalid::new("spec.nodeSelector", "", "cannot be read"));
        let nights = || Case::with_spec(json!({ "timeWindows": [{ "start": "18:00" }] }));
        let half = json!({ "resourceLimits": [{ "resource": "cpu", "percent": 50 }] });
        let (failed, outside) = ("policy has an error", "outside its lease's time windows");
        for (name, case, why_closed, lease) in [
            ("open", Case::default(), None, Some("cpu=3")),
            ("limited", Case::with_spec(half), None, Some("cpu=1500m")),
            ("cordoned", Case { is_cordoned: true, ..Case::default() }, Some("cordoned"), Some("cpu=3")),
            ("closed and cordoned", Case { is_cordoned: true, ..nights() }, Some(outside), Some("cpu=3")),
            ("bad policy", Case::with_spec(json!({ "timeZone": "Mars" })), Some(failed), None),
            ("bad binding", Case { node_selector: unreadable(), ..Case::default() }, Some(failed), Some("cpu=3")),
            ("bad binding, closed", Case { node_selector: unreadable(), ..nights() }, Some(outside), Some("cpu=3")),
        ] {
            let decision = case.evaluate(time("12:00:00"));
            assert_eq!(decision.why_closed().is_some(), why_closed.is_some(), "{name}");
            assert!(decision.why_closed().unwrap_or_default().contains(why_closed.unwrap_or_default()), "{name}");
            assert_eq!(decision.lease(&resources("cpu=1")), lease.map(resources), "{name}");
        }
    }

    #[test]
    fn a_reclaim_has_its_notice_and_deadline_at_exact_times() {
        let reclaim = Some("08:01:30");
        for (is_hard, closed_since, now, notice, deadline, changes_at) in [
            (true, None, "07:59:59", None, reclaim, "08:00:00"),
            (true, None, "08:00:00", reclaim, reclaim, "08:01:00"),
            (false, None, "08:00:00", reclaim, None, "08:01:00"),
            (true, Some("08:01:00"), "08:01:10", reclaim, reclaim, "08:01:30"),
            // Without a record the period counts from now, and the notice is in whole seconds.
            (false, None, "08:01:10.5", Some("08:01:40"), None, "08:01:40.5"),
        ] {
            let mut case = Case::with_spec(json!({
                "timeWindows": [{ "start": "18:00", "end": "08:00" }], "forceReclaim": true, "hardDeadline": is_hard,
                "gracefulReclaimPeriodSeconds": 30, "reclaimNoticeSeconds": 90,
            }));
            case.closed.out_of_windows = closed_since.map(time);
            let decision = case.evaluate(time(now));
            assert_eq!(
                (decision.notice, decision.hard_deadline, decision.changes_at),
                (notice.map(time), deadline.map(time), Some(time(changes_at))),
                "{now}"
            );
        }
    }
}
