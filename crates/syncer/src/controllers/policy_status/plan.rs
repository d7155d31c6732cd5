//! Decides which policies need a new status.

use std::{collections::HashMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kubeocean_api::policy::{PolicyPhase, PolicyStatus, feature};
use kubeocean_leasing::{
    Lender, Resources,
    pause::Pause,
    policy::Ranking,
    report::{Candidate, StatusInputs},
    share::{Neighbours, Share},
    state::{ClosedSince, LendingState},
};
use kubeocean_translate::{
    anchor::{Anchor, Release},
    json,
    node::WorkerNode,
};
use serde_json::{Value, json};

use crate::model::{
    lending::{borrower, lender},
    objects::{StoredPolicy, WorkerPod, neighbours},
    settings::Settings,
};

const UNBOUND: (&str, &str) = ("Unbound", "No ClusterBinding of this name serves the worker");
const STOPPED: (&str, &str) = ("Stopped", "The anchor was deleted: upgrade the kubeocean-worker chart to lend again");
/// While the worker chart is being upgraded, its old CRD drops new fields from a write, and no watch shows that.
const RECHECK: SignedDuration = SignedDuration::from_secs(5);

pub struct PolicySnapshot {
    pub now: Timestamp,
    pub settings: Arc<Settings>,
    /// The anchor, whichever binding it records.
    pub anchor: Option<Arc<Anchor>>,
    pub release: Arc<Release>,
    pub policies: Vec<Arc<StoredPolicy>>,
    pub pauses: Vec<Arc<Pause>>,
    pub follows_pauses: bool,
    /// Each node with its pods, by name.
    pub nodes: HashMap<String, (Arc<WorkerNode>, Vec<Arc<WorkerPod>>)>,
    pub is_current: bool,
}

pub struct PolicyPlan {
    /// The name and status patch of each policy that needs one.
    pub patches: Vec<(String, Value)>,
    /// Whether the binding is being deleted and every status says so.
    pub are_released: bool,
    pub requeue_at: Option<Timestamp>,
}

pub fn plan_policies(snapshot: &PolicySnapshot) -> PolicyPlan {
    let (outdated, now) = (outdated(snapshot), snapshot.now);
    let edges = snapshot.policies.iter().flat_map(|stored| {
        let terms = stored.policy.terms.as_ref().ok();
        let transition = LendingState::decide(Ok(&stored.policy), ClosedSince::default(), now).1;
        [transition, terms.and_then(|it| it.next_limits(now)), terms.and_then(|it| it.schedule.next_remark(now))]
    });
    let times = edges.flatten().chain(snapshot.pauses.iter().map(|pause| pause.until));
    let declares = outdated.iter().any(|(_, patch)| !patch["status"]["features"].is_null());
    let recheck = now.checked_add(RECHECK).ok().filter(|_| snapshot.is_current && declares);
    PolicyPlan {
        are_released: snapshot.settings.is_unbinding && outdated.is_empty(),
        requeue_at: times.chain(recheck).filter(|time| now < *time && *time < Timestamp::MAX).min(),
        patches: if snapshot.is_current { outdated } else { Vec::new() },
    }
}

fn outdated(snapshot: &PolicySnapshot) -> Vec<(String, Value)> {
    let PolicySnapshot { now, settings, anchor, release, policies, .. } = snapshot;
    let (binding, mount_namespace) = (&settings.identity.binding_name, settings.spec.mount_namespace());
    let has_anchor = anchor.as_ref().is_some_and(|anchor| anchor.serves(&settings.identity.binding_uid));
    // A mount namespace that has passed to another binding has that one's syncer to speak for it.
    let is_anothers = !has_anchor && anchor.as_ref().is_some_and(|anchor| anchor.claim.is_some());
    let may_speak = !is_anothers && release.admits(binding);
    let halted = if settings.is_unbinding { Some(UNBOUND) } else { (!has_anchor).then_some(STOPPED) };
    let nodes = if halted.is_some() { Vec::new() } else { candidates(snapshot) };
    let lender = lender(policies, &snapshot.pauses);
    let paused_until = lender.pauses_of(binding, None, *now).iter().map(|pause| pause.until).max();
    let ours = StatusInputs { ranking: lender.ranking(binding), nodes, halted, now: *now };
    let elsewhere = StatusInputs { ranking: Ranking::new([]), nodes: Vec::new(), halted: Some(UNBOUND), now: *now };

    let patch = |stored: &Arc<StoredPolicy>| {
        let StoredPolicy { policy, generation, status: previous, .. } = &**stored;
        let is_ours = may_speak && policy.applies_to(binding);
        // A policy for another binding is left alone, unless it still says what it did when it named ours.
        let was_ours = match policy.mount_namespace() {
            Some(namespace) => namespace == mount_namespace,
            None => {
                !release.has_calendar && matches!(previous.phase, Some(PolicyPhase::Active | PolicyPhase::Inactive))
            }
        };
        let inputs = if is_ours { &ours } else { (was_ours && !is_anothers).then_some(&elsewhere)? };
        let lease = |node: &Candidate| lease(snapshot, &lender, node.name);
        let mut status = inputs.status_with(policy, *generation, previous, paused_until, lease);
        if release.has_calendar || !previous.features.is_empty() {
            declare(snapshot, inputs.halted != Some(UNBOUND), &mut status);
        }
        let status = json::merge_patch(&stored.raw_status, &json!(status))?;
        Some((policy.name.clone(), json!({ "metadata": { "resourceVersion": stored.version }, "status": status })))
    };
    policies.iter().filter(|stored| !stored.is_deleting).filter_map(patch).collect()
}

/// Tells the worker's admission what this syncer can read, and the other borrowers where its pods are.
fn declare(snapshot: &PolicySnapshot, is_bound: bool, status: &mut PolicyStatus) {
    let features =
        [Some(feature::CALENDAR), snapshot.follows_pauses.then_some(feature::PAUSES), Some(feature::SHARING)];
    status.features = features.into_iter().flatten().map(str::to_owned).collect();
    status.mount_namespace = is_bound.then(|| snapshot.settings.spec.mount_namespace().to_owned());
}

/// `None` for a node that is closed.
fn lease(snapshot: &PolicySnapshot, lender: &Lender, node: &str) -> Option<Resources> {
    let ((node, pods), binding) = (snapshot.nodes.get(node)?, &snapshot.settings.identity.binding_name);
    let borrower = borrower(&snapshot.settings, true);
    let decision = lender.evaluate(binding, borrower, Some(node.for_leasing()), Default::default(), snapshot.now);
    let share = Share::of(&decision, lender, &Neighbours::sort(lender, binding, neighbours(pods)))?;
    decision.paused_until.is_none().then_some(share.lease)
}

fn candidates(snapshot: &PolicySnapshot) -> Vec<Candidate<'_>> {
    let borrower = borrower(&snapshot.settings, true);
    let accepted = snapshot.nodes.values().filter(|(node, _)| borrower.rejects(&node.name, &node.labels).is_none());
    let mut candidates = Vec::from_iter(accepted.map(|(node, _)| Candidate {
        name: &node.name,
        labels: &node.labels,
        allocatable: &node.allocatable,
        // `lease` counts the pods itself.
        owners_use: Resources::default(),
        usable: node.is_ready() && !node.cordoned,
    }));
    candidates.sort_by_key(|candidate| candidate.name);
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{self, Edit};

    #[test]
    fn writes_only_what_is_ours_to_say() {
        fn policy(edit: Value) -> Vec<Arc<StoredPolicy>> {
            vec![fixtures::policy(edit)]
        }
        let cases: [(&str, Edit<PolicySnapshot>, &str); 10] = [
            ("ours", |_| {}, "ActiveTimeWindow"),
            ("no anchor", |it| it.anchor = None, "Stopped"),
            ("unbinding", |it| Arc::make_mut(&mut it.settings).is_unbinding = true, "Unbound"),
            ("old caches", |it| it.is_current = false, ""),
            ("another's worker", |it| Arc::make_mut(&mut it.settings).identity.binding_uid = "other".to_owned(), ""),
            ("another's policy", |it| it.policies = policy(json!({ "spec": { "cluster": "other" } })), ""),
            (
                "once ours",
                |it| it.policies = policy(json!({ "spec": { "cluster": "other" }, "status": { "phase": "Active" } })),
                "Unbound",
            ),
            (
                "another borrower's",
                |it| {
                    let status = json!({ "phase": "Active", "mountNamespace": "theirs" });
                    it.policies = policy(json!({ "spec": { "cluster": "other" }, "status": status }));
                },
                "",
            ),
            ("another's name", |it| it.release = Arc::new(Release::read(&json!({ "data": { "borrower": "b" } }))), ""),
            ("deleted", |it| it.policies = policy(fixtures::deleted(0, 0)), ""),
        ];
        for (case, edit, expected) in cases {
            let mut snapshot = PolicySnapshot {
                now: fixtures::now(),
                settings: Arc::new(fixtures::settings()),
                anchor: Some(fixtures::anchor()),
                policies: policy(json!({})),
                release: Arc::default(),
                pauses: Vec::new(),
                follows_pauses: true,
                nodes: [("node".to_owned(), (fixtures::node(json!({})), Vec::new()))].into(),
                is_current: true,
            };
            edit(&mut snapshot);
            let patch = plan_policies(&snapshot).patches.pop().unwrap_or_default().1;
            let reason = &json::find(&patch["status"]["conditions"], "type", "Active")["reason"];
            assert_eq!(json::text(reason), expected, "{case}");
        }
    }
}
