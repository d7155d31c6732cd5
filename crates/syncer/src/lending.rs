//! What one worker node lends at this moment.
//!
//! Vnodes and pods both ask here. So a pod is admitted by what the worker's caches say, never by what its vnode shows.

use std::sync::Arc;

use jiff::Timestamp;
use kubeocean_leasing::{
    Resources,
    policy::{Ranking, Terms, is_virtual_node},
    state::{LendingState, Withdrawal},
};
use kubeocean_translate::node::WorkerNode;

use crate::{policies::StoredPolicy, state::Syncer};

pub struct Verdict {
    pub standing: LendingState,
    /// When time alone changes the standing.
    pub changes_at: Option<Timestamp>,
    pub policy: Option<Arc<StoredPolicy>>,
    /// The reclaim of which its pods have notice.
    pub notice: Option<Timestamp>,
    /// When the worker's kubelet is to end its pods.
    pub hard_deadline: Option<Timestamp>,
    pub node: Option<Arc<WorkerNode>>,
}

impl Verdict {
    pub fn on(syncer: &Syncer, name: &str, now: Timestamp) -> Self {
        let (settings, node) = (syncer.settings(), syncer.worker.nodes.get(name));
        let policy = match &node {
            _ if settings.is_unbinding => Err(Withdrawal::Unbinding),
            None => Err(Withdrawal::NodeDeleted),
            _ if syncer.anchor().is_none() => Err(Withdrawal::Stopped),
            Some(node) => governing(syncer, node).ok_or(Withdrawal::NotSelected),
        };
        let vnode = syncer.vnode_of(name).or_else(|| syncer.memory.lock().deleted_vnodes.get(name).cloned());
        let (remembered, _) = syncer.memory.lock().countdowns.get(name).copied().unwrap_or_default();
        let closed = vnode.map_or(remembered, |vnode| vnode.closed_since().or_earlier(remembered));
        let (standing, changes_at) =
            match LendingState::decide(policy.as_ref().map(|stored| &stored.policy).map_err(|why| *why), closed, now) {
                (LendingState::Open | LendingState::Ending, changes_at) if settings.nodes.is_err() => {
                    (LendingState::PolicyFailed, changes_at)
                }
                decided => decided,
            };
        let terms = policy.as_ref().ok().and_then(|stored| stored.policy.terms.as_ref().ok());
        let notice = terms.and_then(|terms| terms.next_notice(closed.out_of_windows, now));
        let notice = notice.filter(|(begins, _)| *begins <= now).map(|(_, reclaim)| reclaim);
        let hard = terms.filter(|terms| terms.has_hard_deadline);
        let hard_deadline = hard.and_then(|terms| terms.next_reclaim(closed.out_of_windows, now));
        // Whole seconds, as the API stores them.
        let notice = notice.and_then(|time| Timestamp::from_second(time.as_second()).ok());
        Self { standing, changes_at, policy: policy.ok(), notice, hard_deadline, node }
    }

    pub fn terms(&self) -> Option<&Terms> {
        self.policy.as_ref()?.policy.terms.as_ref().ok()
    }

    /// Why no pod may start or grow on the node now, if so.
    pub fn obstacle(&self) -> Option<&'static str> {
        let is_cordoned = self.node.as_ref().is_some_and(|node| node.cordoned);
        self.standing.closure().or(is_cordoned.then_some("the owner has cordoned the node"))
    }

    pub fn lease(&self, syncer: &Syncer) -> Option<Resources> {
        let (node, terms) = (self.node.as_ref()?, self.terms()?);
        Some(terms.limits.lease(&node.allocatable, &syncer.worker.owners_use(&node.name)))
    }

    pub fn max_grace(&self) -> Option<i64> {
        Some(self.terms()?.max_grace_seconds)
    }
}

/// Whether the binding would take the node. An unreadable selector drops no node: its vnodes close instead.
pub fn is_accepted(syncer: &Syncer, node: &WorkerNode) -> bool {
    let selects = syncer.settings().nodes.as_ref().map_or(true, |selector| selector.matches(&node.name, &node.labels));
    selects && !is_virtual_node(&node.labels)
}

fn governing(syncer: &Syncer, node: &WorkerNode) -> Option<Arc<StoredPolicy>> {
    let policies = syncer.worker.policies.all();
    let winner = ranking(&policies).governing(&node.name, &node.labels).filter(|_| is_accepted(syncer, node))?;
    syncer.worker.policies.get(&winner.name)
}

pub fn ranking(policies: &[Arc<StoredPolicy>]) -> Ranking<'_> {
    Ranking::new(policies.iter().filter(|stored| stored.names_us).map(|stored| &stored.policy))
}
