//! The owner's policies, and their status.

use std::time::{Duration, Instant};

use kubeocean_api::policy::{PolicyPhase, PolicyStatus};
use kubeocean_leasing::{
    policy::Policy,
    report::{Candidate, Situation},
    state::{ClosedSince, LendingState},
};
use kubeocean_runtime::{Object, Requeue, clock};
use kubeocean_translate::json;
use serde_json::{Value, json};

use crate::{lending, state::Syncer};

/// Totals move with each of the owner's pods. This bounds the writes that follow.
const PAUSE_BETWEEN_WRITES: Duration = Duration::from_secs(1);
/// Each pass adds up every node and pod. Resting this many times as long as it took bounds its share of a core.
const REST: u32 = 100;

#[derive(Debug, PartialEq)]
pub struct StoredPolicy {
    pub policy: Policy,
    pub names_us: bool,
    version: Option<String>,
    generation: Option<i64>,
    status: PolicyStatus,
    raw_status: Value,
}

impl StoredPolicy {
    pub fn read(mut object: Object, binding: &str) -> Option<Self> {
        let (metadata, raw_status) = (object.metadata, json::take(&mut object.data, "status"));
        let spec = &object.data["spec"];
        metadata.deletion_timestamp.is_none().then_some(())?;
        Some(Self {
            policy: Policy::read(&metadata.name?, metadata.creation_timestamp?.0, spec),
            names_us: json::text(&spec["cluster"]).trim() == binding,
            version: metadata.resource_version,
            generation: metadata.generation,
            status: serde_json::from_value(raw_status.clone()).unwrap_or_default(),
            raw_status,
        })
    }
}

pub async fn reconcile(syncer: &Syncer) -> anyhow::Result<Requeue> {
    let (cache, now) = (&syncer.worker.policies, clock::now());
    let (mut failure, started) = (None, Instant::now());
    let patches = if syncer.link.is_up() { outdated(syncer) } else { Vec::new() };
    let rest = (started.elapsed() * REST).min(PAUSE_BETWEEN_WRITES);
    for (name, patch) in &patches {
        failure = cache.write_through(cache.objects().patch_status(name, patch)).await.err().or(failure);
    }
    tokio::time::sleep(if patches.is_empty() { rest } else { PAUSE_BETWEEN_WRITES }).await;
    let edge = |stored: &StoredPolicy| LendingState::decide(Ok(&stored.policy), ClosedSince::default(), now).1;
    failure.map_or_else(
        || Ok(Requeue::at(cache.all().iter().filter_map(|stored| edge(stored)).min())),
        |error| Err(error.into()),
    )
}

/// The name and status patch of each policy that needs one.
pub fn outdated(syncer: &Syncer) -> Vec<(String, Value)> {
    let worker = &syncer.worker;
    // A worker that has passed to another binding has that one's syncer to speak for it.
    if worker.anchor.only().is_some_and(|anchor| anchor.claim.is_some() && !anchor.serves(&syncer.uid)) {
        return Vec::new();
    }
    let (policies, nodes, now) = (worker.policies.all(), worker.nodes.all(), clock::now());
    let candidates = nodes.iter().filter(|node| lending::is_accepted(syncer, node)).map(|node| Candidate {
        name: &node.name,
        labels: &node.labels,
        allocatable: &node.allocatable,
        owners_use: worker.owners_use(&node.name),
        usable: node.is_ready() && !node.cordoned,
    });
    let unbound = ("Unbound", "No ClusterBinding of this name serves the worker");
    let stopped = ("Stopped", "The anchor was deleted: upgrade the kubeocean-worker chart to lend again");
    let halted =
        if syncer.settings().is_unbinding { Some(unbound) } else { syncer.anchor().is_none().then_some(stopped) };
    let nodes = candidates.take_while(|_| halted.is_none()).collect();
    let ours = Situation { ranking: lending::ranking(&policies), nodes, halted, now };
    let elsewhere = Situation { ranking: lending::ranking(&[]), nodes: Vec::new(), halted: Some(unbound), now };

    let patch = |stored: &StoredPolicy| {
        // A policy for another binding is left alone, unless it still says what it did when it named ours.
        let was_ours = matches!(stored.status.phase, Some(PolicyPhase::Active | PolicyPhase::Inactive));
        let situation = if stored.names_us { &ours } else { was_ours.then_some(&elsewhere)? };
        let status = json::merge_patch(
            &stored.raw_status,
            &json!(situation.status(&stored.policy, stored.generation, &stored.status)),
        )?;
        Some((
            stored.policy.name.clone(),
            json!({ "metadata": { "resourceVersion": stored.version }, "status": status }),
        ))
    };
    policies.iter().filter_map(|stored| patch(stored)).collect()
}
