//! Divides the mount namespace's ResourceQuotas among the vnodes, so that together they offer no more.

mod plan;

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use kubeocean_api::keys::taint;
use kubeocean_runtime::Controller;

use self::plan::{LentNode, QuotaSnapshot, Shares, plan_shares};
use crate::{
    model::{
        keys::{NodeName, Singleton},
        objects::leased_use,
    },
    state::{Stores, capacity::QuotaShares, lending::LendingView, namespace_rules::NamespaceRules},
};

/// Each pass adds up every node and pod. This pause for each node bounds its share of a core.
const PAUSE_FOR_EACH_NODE: Duration = Duration::from_millis(1);

pub struct QuotaController<'a> {
    lending: LendingView<'a>,
    rules: &'a NamespaceRules,
    shares: &'a QuotaShares,
}

impl<'a> QuotaController<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        Self { lending: stores.lending(), rules: &stores.worker.rules, shares: &stores.capacity.quota_shares }
    }

    fn lent_node(&self, name: NodeName, now: Timestamp) -> LentNode {
        let inputs = self.lending.inputs(&name);
        let decision = inputs.decide(now);
        let vnode = self.lending.vnodes.of_node(&name);
        let is_ready = inputs.node.as_ref().is_some_and(|node| node.is_ready());
        LentNode {
            lease: inputs.lease(&decision).unwrap_or_default(),
            is_open: is_ready
                && decision.why_closed().is_none()
                && !vnode
                    .as_ref()
                    .is_some_and(|it| it.is_closed_by_borrower() || it.tainted_at(taint::PLACEMENT_FAILED).is_some()),
            taints: vnode.map(|vnode| vnode.reserving_taints()).unwrap_or_default(),
            used: leased_use(&inputs.pods),
            name,
        }
    }
}

impl Controller for QuotaController<'_> {
    type Key = Singleton;
    /// Absent while the worker's caches cannot be relied on. The shares then stay as they are.
    type Snapshot = Option<QuotaSnapshot>;
    type Plan = Option<Shares>;
    type Error = Infallible;

    async fn ready(&self) {
        self.lending.worker.synced().await;
    }

    fn observe(&self, _: &Singleton, now: Timestamp) -> Option<QuotaSnapshot> {
        let quotas = self.rules.covering(&self.lending.priority_class());
        let nodes = if quotas.is_empty() { Vec::new() } else { self.lending.worker.nodes.all() };
        let nodes = nodes.iter().map(|node| self.lent_node(NodeName::new(&node.name), now));
        self.lending.is_current().then(|| QuotaSnapshot { quotas, nodes: nodes.collect() })
    }

    fn plan(snapshot: &Option<QuotaSnapshot>) -> Option<Shares> {
        snapshot.as_ref().map(plan_shares)
    }

    async fn apply(&self, _: &Singleton, plan: &Option<Shares>) -> Result<(), Infallible> {
        let Some(shares) = plan else { return Ok(()) };
        let gone = self.shares.all().into_iter().filter(|(node, _)| !shares.contains_key(node));
        gone.for_each(|(node, _)| self.shares.set(&node, None));
        shares.iter().for_each(|(node, share)| self.shares.set(node, Some(share.clone())));
        tokio::time::sleep(PAUSE_FOR_EACH_NODE.saturating_mul(shares.len().try_into().unwrap_or(u32::MAX))).await;
        Ok(())
    }
}
