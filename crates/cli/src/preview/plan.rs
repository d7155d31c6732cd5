//! From policies, nodes and pods to what would be lent.

use std::collections::HashMap;

use anyhow::{Context, anyhow};
use jiff::{Timestamp, tz::TimeZone};
use kubeocean_api::keys::label;
use kubeocean_leasing::{
    Resources,
    limits::Limits,
    policy::{Policy, Ranking, Terms, is_virtual_node},
    requests,
};
use kubeocean_translate::{json, node::WorkerNode, pod::is_finished};
use serde_json::{Value, json};

use crate::policy_file::without_nulls;

pub struct Worker {
    pub nodes: Vec<Value>,
    pub pods: Vec<Value>,
    /// Those that it already has.
    pub policies: Vec<Value>,
}

/// Of the file's oldest policy.
pub struct Preview {
    pub name: String,
    pub terms: Terms,
    pub at: Timestamp,
    pub is_active: bool,
    pub next_transition: Option<Timestamp>,
    pub notes: Vec<String>,
    /// `None` when no worker was given.
    pub nodes: Option<Vec<LentNode>>,
}

pub struct LentNode {
    pub node: WorkerNode,
    pub owners_use: Resources,
    pub limits: Limits,
    pub lease: Resources,
}

fn name(object: &Value) -> &str {
    json::text(&object["metadata"]["name"])
}

fn binding(policy: &Value) -> &str {
    json::text(&policy["spec"]["cluster"]).trim()
}

impl Preview {
    pub fn of(
        filed: &[Value],
        worker: Option<&Worker>,
        moment: impl Fn(&TimeZone) -> anyhow::Result<Timestamp>,
    ) -> anyhow::Result<Self> {
        let first = filed.first().context("there is no policy")?;
        let stored = worker.map_or(&[][..], |worker| &worker.policies);
        // A policy that is applied again keeps its age, and new ones are all equally young.
        let read = |policy: &Value| {
            let known = stored.iter().find(|stored| name(stored) == name(policy)).unwrap_or(policy);
            let created = json::read_time(&known["metadata"]["creationTimestamp"]).unwrap_or(Timestamp::MAX);
            Policy::read(name(policy), created, &without_nulls(&policy["spec"]))
        };
        let is_filed = |wanted: &str| filed.iter().any(|policy| name(policy) == wanted);
        let all = filed.iter().chain(stored.iter().filter(|stored| !is_filed(name(stored))));
        let rivals: Vec<_> = all.filter(|policy| binding(policy) == binding(first)).map(read).collect();
        let ranking = Ranking::new(&rivals);
        let policy = ranking.iter().find(|policy| is_filed(&policy.name)).context("there is no policy")?;
        let terms = policy.terms.clone().map_err(|invalid| anyhow!(invalid))?;

        let mut notes = Vec::new();
        for other in filed.iter().filter(|other| binding(other) != binding(first)) {
            notes.push(format!("{} is not shown: it lends to another binding, {}", name(other), binding(other)));
        }
        let winner = ranking.sole_winner();
        for loser in rivals.iter().filter(|rival| is_filed(&rival.name)) {
            let older = winner.filter(|winner| winner.name != loser.name);
            notes.extend(
                older.map(|older| format!("{} has no effect: the older policy {} wins", loser.name, older.name)),
            );
        }
        let (at, has_effect) = (moment(terms.schedule.zone())?, winner.is_none_or(|winner| winner.name == policy.name));
        let governs = |node: &WorkerNode| {
            let governing = ranking.governing(&node.name, &node.labels).filter(|policy| is_filed(&policy.name))?;
            governing.terms.as_ref().ok().map(|terms| terms.limits.clone())
        };
        Ok(Self {
            name: policy.name.clone(),
            is_active: has_effect && terms.schedule.is_open(at),
            next_transition: terms.schedule.next_transition(at).filter(|_| has_effect),
            nodes: worker.map(|worker| lend(worker, governs)).transpose()?,
            terms,
            at,
            notes,
        })
    }

    pub fn data(&self) -> Value {
        let nodes: Value = self
            .nodes
            .iter()
            .flatten()
            .map(|lent| json!({ "name": lent.node.name, "lease": lent.lease.to_text() }))
            .collect();
        json!({ "active": self.is_active, "nextTransition": self.next_transition.map(json::time), "nodes": nodes })
    }
}

fn lend(worker: &Worker, limits_of: impl Fn(&WorkerNode) -> Option<Limits>) -> anyhow::Result<Vec<LentNode>> {
    let mut used = HashMap::<_, Resources>::new();
    let is_owners = |pod: &&Value| pod["metadata"]["labels"][label::MANAGED_BY] != label::KUBEOCEAN;
    for pod in worker.pods.iter().filter(is_owners).filter(|pod| !is_finished(&pod["status"])) {
        used.entry(json::text(&pod["spec"]["nodeName"]))
            .or_default()
            .add(&requests::of_pod(&pod["spec"], &pod["status"]));
    }
    let mut lent = Vec::new();
    for node in &worker.nodes {
        // A file that someone wrote has no UIDs, and may have labels without quotes.
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let labels = json::fields(&node["metadata"]["labels"]).into_iter().map(|(key, value)| (key, text(value)));
        let metadata = json!({ "name": node["metadata"]["name"], "uid": "", "labels": labels.collect::<Value>() });
        let node = serde_json::from_value(metadata).ok().and_then(|metadata| WorkerNode::read(metadata, node));
        let node = node.context("a node has no name")?;
        if let Some(limits) = limits_of(&node).filter(|_| !is_virtual_node(&node.labels)) {
            let owners_use = used.get(node.name.as_str()).cloned().unwrap_or_default();
            lent.push(LentNode { lease: limits.lease(&node.allocatable, &owners_use), node, owners_use, limits });
        }
    }
    lent.sort_by(|a, b| a.node.name.cmp(&b.node.name));
    Ok(lent)
}
