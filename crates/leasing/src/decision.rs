//! What one worker node lends at one moment. The syncer, `doctor`, `policy preview` and `migrate` all ask here.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::{
    Invalid, Resources,
    pause::Pause,
    policy::{Policy, Ranking, Terms, is_virtual_node},
    schedule::Schedule,
    selector::Selector,
    state::{ClosedSince, Course, LendingState, PlannedReclaim, Withdrawal, whole_seconds},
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

/// What a worker's owner has written, for all its borrowers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Lender<'a> {
    pub policies: Vec<&'a Policy>,
    pub pauses: Vec<&'a Pause>,
}

impl<'a> Lender<'a> {
    pub fn new(policies: impl IntoIterator<Item = &'a Policy>, pauses: impl IntoIterator<Item = &'a Pause>) -> Self {
        Self { policies: Vec::from_iter(policies), pauses: Vec::from_iter(pauses) }
    }

    pub fn ranking(&self, binding: &str) -> Ranking<'a> {
        Ranking::for_binding(self.policies.iter().copied(), binding)
    }

    /// The pauses that hold for a binding on a node, or without one on every node.
    pub fn pauses_of(&self, binding: &str, node: Option<&str>, now: Timestamp) -> Vec<&'a Pause> {
        self.pauses.iter().copied().filter(|pause| pause.covers(binding, node, now)).collect()
    }

    /// As [`evaluate`] for the binding with this name, with the owner's pauses and with notice of the owner's edits.
    pub fn evaluate(
        &self,
        binding: &str,
        borrower: Borrower,
        node: Option<Node<'a>>,
        (closed, planned): (ClosedSince, PlannedReclaim),
        now: Timestamp,
    ) -> LendingDecision<'a> {
        let pauses = self.pauses_of(binding, node.map(|node| node.name), now);
        decide(&self.ranking(binding), borrower, node, (closed, planned), &pauses, now)
    }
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
    /// When the calendar or a pause next evicts all the node's pods, or did so.
    pub reclaim: Option<Timestamp>,
    /// The end of the pause that holds, which is [`Timestamp::MAX`] if it has none.
    pub paused_until: Option<Timestamp>,
    pub(crate) node: Option<Node<'a>>,
    pub(crate) now: Timestamp,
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
    decide(policies, borrower, node, (closed, PlannedReclaim::Unknown), &[], now)
}

fn decide<'a>(
    policies: &Ranking<'a>,
    borrower: Borrower,
    node: Option<Node<'a>>,
    (closed, planned): (ClosedSince, PlannedReclaim),
    pauses: &[&Pause],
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
    let Course { mut state, changes_at, reclaim, has_notice, paused_until } =
        Course::of(policy, closed, planned, pauses, now);
    if borrower.node_selector.is_err() && matches!(state, LendingState::Open | LendingState::Ending) {
        state = LendingState::PolicyFailed;
    }
    let policy = policy.ok();
    let notice = reclaim.filter(|_| has_notice).map(whole_seconds);
    let hard_deadline =
        reclaim.filter(|_| policy.and_then(Policy::readable_terms).is_some_and(|it| it.has_hard_deadline));
    LendingDecision { state, changes_at, policy, exclusion, notice, hard_deadline, reclaim, paused_until, node, now }
}

impl<'a> LendingDecision<'a> {
    /// The governing policy's terms, unless there is none or it has an error.
    pub fn terms(&self) -> Option<&'a Terms> {
        self.policy?.terms.as_ref().ok()
    }

    /// The governing policy's calendar, with the pauses of this node.
    pub fn schedule(&self) -> Option<Schedule> {
        Some(self.terms()?.schedule.paused(self.paused_until))
    }

    /// The longest that a pod may take to stop, if the policy can be read that far.
    pub fn max_grace_seconds(&self) -> Option<i64> {
        Some(self.policy?.readable_terms()?.max_grace_seconds)
    }

    /// From when the node's pods know that they must all go, and when they go. That may be far off, or past.
    pub fn departure(&self) -> Option<(Timestamp, Timestamp)> {
        let (due, lead) = match self.state {
            // Until then the withdrawal may be undone, as when a policy is replaced.
            LendingState::Withdrawn { .. } => (self.changes_at.unwrap_or(self.now), SignedDuration::ZERO),
            _ => (self.reclaim?, self.policy?.pause_delay()),
        };
        Some((due.checked_sub(lead).ok()?, due))
    }

    /// Why the node's pods must all go now, if they must.
    pub fn why_evicting(&self) -> Option<&'static str> {
        self.why_closed().filter(|_| self.state.is_evicting())
    }

    /// Why no pod may start or grow on the node now, in words for a pod's author.
    pub fn why_closed(&self) -> Option<&'static str> {
        let is_cordoned = self.node.is_some_and(|node| node.is_cordoned);
        let is_blacked_out = || self.policy?.readable_terms()?.schedule.blackout(self.now);
        match self.state {
            LendingState::OutOfWindows { .. } if self.paused_until.is_some() => Some("the owner has paused lending"),
            LendingState::OutOfWindows { .. } if is_blacked_out().is_some() => {
                Some("the owner's policy has a blackout")
            }
            state => state.why_closed().or(is_cordoned.then_some("the owner has cordoned the node")),
        }
    }

    /// The node's lease for a sole borrower while the owner's pods request `owners_use`, whether or not the vnode is open.
    /// [`Share`](crate::share::Share) also knows of other borrowers.
    pub fn lease(&self, owners_use: &Resources) -> Option<Resources> {
        Some(self.terms()?.limits_at(self.now).lease(self.node?.allocatable, owners_use))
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

    /// Decides at each step's time, with the records of the step before. Returns each state in a word, and its reclaim.
    fn follow(steps: &[(&str, Value, Option<Value>)]) -> Vec<String> {
        let (case, mut records) = (Case::default(), Default::default());
        let step = |(clock, spec, pause): &(&str, Value, Option<Value>)| {
            let policy = policy("p", 1, spec.clone());
            let created = parse(json!({ "creationTimestamp": time("12:00:00") }));
            let pause = pause.as_ref().and_then(|spec| Pause::read(&created, spec));
            let borrower = Borrower { node_selector: &case.node_selector, is_unbinding: false, has_anchor: true };
            let node = Node { name: "n", labels: &case.labels, allocatable: &case.allocatable, is_cordoned: false };
            let decision =
                Lender::new([&policy], &pause).evaluate("binding", borrower, Some(node), records, time(clock));
            records = (decision.state.closed_since(), PlannedReclaim::of(decision.reclaim));
            let state = match decision.state {
                LendingState::OutOfWindows { evicting: true, .. } => "Evicting".to_owned(),
                LendingState::OutOfWindows { .. } => "Closed".to_owned(),
                other => format!("{other:?}"),
            };
            let reclaim = decision.reclaim.map(|due| due.strftime(" %T").to_string()).unwrap_or_default();
            format!("{state}{reclaim}{}", if decision.notice.is_some() { " noticed" } else { "" })
        };
        steps.iter().map(step).collect()
    }

    fn with(mut spec: Value, more: Value) -> Value {
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        spec
    }

    #[test]
    fn an_edit_leaves_the_notice_and_a_foreseen_edge_is_never_put_off() {
        let forced = json!({ "forceReclaim": true, "reclaimNoticeSeconds": 600 });
        let until = |end: &str| with(forced.clone(), json!({ "timeWindows": [{ "end": end }] }));
        let gentle = json!({ "timeWindows": [{ "end": "10:59" }] });
        for (case, before, after, expected) in [
            ("closed", forced.clone(), until("10:59"), ["Closed 12:10:00 noticed", "Closed 12:10:00 noticed"]),
            ("notice added", json!({}), until("10:59"), ["Closed 12:10:00 noticed", "Closed 12:10:00 noticed"]),
            ("force added", gentle, until("10:59"), ["Closed 12:10:00 noticed", "Closed 12:10:00 noticed"]),
            ("brought near", until("17:59"), until("12:01"), ["Ending 12:10:00 noticed", "Closed 12:10:00 noticed"]),
            ("under notice", until("12:03"), until("10:59"), ["Closed 12:04:00 noticed", "Evicting 12:04:00 noticed"]),
            ("foreseen", until("11:59"), until("11:59"), ["Evicting 12:00:00 noticed", "Evicting 12:00:00 noticed"]),
        ] {
            let steps = [("11:00:00", before, None), ("12:00:00.5", after.clone(), None), ("12:05:00", after, None)];
            assert_eq!(follow(&steps)[1..], expected, "{case}");
        }
    }

    #[test]
    fn a_pause_evicts_under_any_policy_after_the_longer_of_notice_and_period() {
        let patient = json!({ "gracefulReclaimPeriodSeconds": 60, "reclaimNoticeSeconds": 30 });
        let ends = |clock| json!({ "until": time(clock) });
        let (paused, waited) = (Some(json!({})), ["Closed 12:01:00", "Evicting 12:01:00 noticed"]);
        let closed_for_hours = with(patient.clone(), json!({ "timeWindows": [{ "end": "03:00" }] }));
        for (case, spec, edit, pause, expected) in [
            ("object", &patient, json!({}), paused.clone(), waited),
            ("suspend", &patient, json!({ "suspend": true }), None, waited),
            ("pausedUntil", &patient, json!({ "pausedUntil": time("13:00:00") }), None, waited),
            ("object, long closed", &closed_for_hours, json!({}), paused.clone(), waited),
            ("suspend, long closed", &closed_for_hours, json!({ "suspend": true }), None, waited),
            ("now", &patient, json!({}), Some(json!({ "immediate": true })), ["Evicting 12:00:00 noticed"; 2]),
            ("too short", &patient, json!({}), Some(ends("12:01:00")), ["Closed", "Open"]),
            ("other node", &patient, json!({}), Some(json!({ "nodes": ["m"] })), ["Open"; 2]),
            ("other borrower", &patient, json!({}), Some(json!({ "borrower": "else" })), ["Open"; 2]),
            ("bad policy", &json!({}), json!({ "timeZone": "Mars" }), paused, ["Evicting 12:00:00"; 2]),
        ] {
            let edited = with(spec.clone(), edit);
            let steps = [
                ("11:00:00", spec.clone(), None),
                ("12:00:00", edited.clone(), pause.clone()),
                ("12:01:00", edited, pause),
            ];
            assert_eq!(follow(&steps)[1..], expected, "{case}");
        }
    }

    #[test]
    fn an_unknown_field_closes_the_node_and_stops_no_reclaim() {
        let spec = json!({ "newer": 1, "forceReclaim": true, "timeWindows": [{ "end": "11:59" }] });
        let steps = [("11:00:00", spec.clone(), None), ("12:00:00", spec, None)];
        assert_eq!(follow(&steps), ["PolicyFailed 12:00:00", "Evicting 12:00:00"]);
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
