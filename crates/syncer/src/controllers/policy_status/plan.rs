//! Decides which policies need a new status.

use std::sync::Arc;

use jiff::Timestamp;
use kubeocean_api::policy::PolicyPhase;
use kubeocean_leasing::{
    Resources,
    policy::Ranking,
    report::{Candidate, StatusInputs},
    state::{ClosedSince, LendingState},
};
use kubeocean_translate::{anchor::Anchor, json, node::WorkerNode};
use serde_json::{Value, json};

use crate::model::{
    lending::{borrower, ranking},
    objects::StoredPolicy,
    settings::Settings,
};

const UNBOUND: (&str, &str) = ("Unbound", "No ClusterBinding of this name serves the worker");
const STOPPED: (&str, &str) = ("Stopped", "The anchor was deleted: upgrade the kubeocean-worker chart to lend again");

pub struct PolicySnapshot {
    pub now: Timestamp,
    pub settings: Arc<Settings>,
    /// The anchor, whichever binding it records.
    pub anchor: Option<Arc<Anchor>>,
    pub policies: Vec<Arc<StoredPolicy>>,
    /// Each node, with what the owner's pods request on it.
    pub nodes: Vec<(Arc<WorkerNode>, Resources)>,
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
    let outdated = outdated(snapshot);
    let next_edge =
        |stored: &Arc<StoredPolicy>| LendingState::decide(Ok(&stored.policy), ClosedSince::default(), snapshot.now).1;
    PolicyPlan {
        are_released: snapshot.settings.is_unbinding && outdated.is_empty(),
        patches: if snapshot.is_current { outdated } else { Vec::new() },
        requeue_at: snapshot.policies.iter().filter_map(next_edge).min(),
    }
}

fn outdated(snapshot: &PolicySnapshot) -> Vec<(String, Value)> {
    let PolicySnapshot { now, settings, anchor, policies, .. } = snapshot;
    let has_anchor = anchor.as_ref().is_some_and(|anchor| anchor.serves(&settings.identity.binding_uid));
    // A worker that has passed to another binding has that one's syncer to speak for it.
    if !has_anchor && anchor.as_ref().is_some_and(|anchor| anchor.claim.is_some()) {
        return Vec::new();
    }
    let halted = if settings.is_unbinding { Some(UNBOUND) } else { (!has_anchor).then_some(STOPPED) };
    let nodes = if halted.is_some() { Vec::new() } else { candidates(snapshot) };
    let ours = StatusInputs { ranking: ranking(policies, settings), nodes, halted, now: *now };
    let elsewhere = StatusInputs { ranking: Ranking::new([]), nodes: Vec::new(), halted: Some(UNBOUND), now: *now };

    let patch = |stored: &Arc<StoredPolicy>| {
        // A policy for another binding is left alone, unless it still says what it did when it named ours.
        let was_ours = matches!(stored.status.phase, Some(PolicyPhase::Active | PolicyPhase::Inactive));
        let is_ours = stored.policy.applies_to(&settings.identity.binding_name);
        let inputs = if is_ours { &ours } else { was_ours.then_some(&elsewhere)? };
        let status = inputs.status(&stored.policy, stored.generation, &stored.status);
        let status = json::merge_patch(&stored.raw_status, &json!(status))?;
        Some((
            stored.policy.name.clone(),
            json!({ "metadata": { "resourceVersion": stored.version }, "status": status }),
        ))
    };
    policies.iter().filter(|stored| !stored.is_deleting).filter_map(patch).collect()
}

fn candidates(snapshot: &PolicySnapshot) -> Vec<Candidate<'_>> {
    let borrower = borrower(&snapshot.settings, true);
    let accepted = snapshot.nodes.iter().filter(|(node, _)| borrower.rejects(&node.name, &node.labels).is_none());
    let candidates = accepted.map(|(node, owners_use)| Candidate {
        name: &node.name,
        labels: &node.labels,
        allocatable: &node.allocatable,
        owners_use: owners_use.clone(),
        usable: node.is_ready() && !node.cordoned,
    });
    candidates.collect()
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
        let cases: [(&str, Edit<PolicySnapshot>, &str); 8] = [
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
            ("deleted", |it| it.policies = policy(fixtures::deleted(0, 0)), ""),
        ];
        for (case, edit, expected) in cases {
            let mut snapshot = PolicySnapshot {
                now: fixtures::now(),
                settings: Arc::new(fixtures::settings()),
                anchor: Some(fixtures::anchor()),
                policies: policy(json!({})),
                nodes: vec![(fixtures::node(json!({})), Resources::default())],
                is_current: true,
            };
            edit(&mut snapshot);
            let patch = plan_policies(&snapshot).patches.pop().unwrap_or_default().1;
            let reason = &json::find(&patch["status"]["conditions"], "type", "Active")["reason"];
            assert_eq!(json::text(reason), expected, "{case}");
        }
    }
}
