//! Writes the status of the owner's policies.

mod plan;

use std::time::Duration;

use jiff::Timestamp;
use kubeocean_runtime::{ApiError, Controller, Requeue, Signal};

use self::plan::{PolicyPlan, PolicySnapshot, plan_policies};
use crate::{
    model::{
        health::WorkerHealth,
        keys::{NodeName, Singleton},
    },
    state::{Stores, binding::SettingsStore, worker::LendingCaches},
};

/// The totals move with each of the owner's pods. This pause bounds the writes that follow.
const PAUSE_AFTER_WRITES: Duration = Duration::from_secs(1);
/// Each pass adds up every node and pod. This pause for each node bounds its share of a core.
const PAUSE_FOR_EACH_NODE: Duration = Duration::from_millis(1);

pub struct PolicyStatusController<'a> {
    settings: &'a SettingsStore,
    worker_health: &'a Signal<WorkerHealth>,
    worker: &'a LendingCaches,
    are_released: &'a Signal<bool>,
}

impl<'a> PolicyStatusController<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        Self {
            settings: &stores.binding.settings,
            worker_health: &stores.health.worker,
            worker: &stores.worker.lending,
            are_released: &stores.binding.are_policies_released,
        }
    }
}

impl Controller for PolicyStatusController<'_> {
    type Key = Singleton;
    type Snapshot = PolicySnapshot;
    type Plan = PolicyPlan;
    type Error = ApiError;

    async fn ready(&self) {
        self.worker.synced().await;
    }

    fn observe(&self, _: &Singleton, now: Timestamp) -> PolicySnapshot {
        let nodes = self.worker.nodes.all().into_iter().map(|node| {
            let pods = self.worker.pods.on(&NodeName::new(&node.name));
            (node.name.clone(), (node, pods))
        });
        PolicySnapshot {
            now,
            settings: self.settings.get(),
            anchor: self.worker.anchor.only().map(|stored| stored.anchor.clone()),
            release: self.worker.release(),
            policies: self.worker.policies.all(),
            pauses: self.worker.pauses.cache.all(),
            follows_pauses: self.worker.pauses.cache.is_synced(),
            nodes: nodes.collect(),
            is_current: self.worker_health.get() == WorkerHealth::Healthy && self.worker.is_current(),
        }
    }

    fn plan(snapshot: &PolicySnapshot) -> PolicyPlan {
        plan_policies(snapshot)
    }

    async fn apply(&self, _: &Singleton, plan: &PolicyPlan) -> Result<(), ApiError> {
        self.are_released.set(plan.are_released);
        let (cache, mut outcome) = (&self.worker.policies, Ok(()));
        let calls = cache.objects().because("what the policy lends has changed");
        for (name, patch) in &plan.patches {
            outcome = outcome.and(cache.write_through(calls.patch_status(name, patch)).await.map(drop));
        }
        let pause = PAUSE_FOR_EACH_NODE.saturating_mul(self.worker.nodes.count().try_into().unwrap_or(u32::MAX));
        let pause = if plan.patches.is_empty() { pause.min(PAUSE_AFTER_WRITES) } else { PAUSE_AFTER_WRITES };
        tokio::time::sleep(pause).await;
        outcome
    }

    fn requeue(plan: &PolicyPlan) -> Requeue {
        Requeue::at(plan.requeue_at)
    }
}
