//! Answers the worker's CapacityOffers with the shapes and counts of the pods that wait for such a node.

mod plan;

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use kubeocean_runtime::{ApiError, Cache, Controller, Requeue};
use kubeocean_translate::Labels;

use self::plan::{DemandPlan, DemandSnapshot, plan_answers};
use crate::{
    model::keys::{NodeName, Singleton},
    state::{Stores, demand::Demand, lending::LendingView, namespace_rules::NamespaceRules},
};

/// Answers follow on a timer and not at each change of a pod, which bounds the writes to the worker.
const INTERVAL: Duration = Duration::from_secs(5);

pub struct DemandController<'a> {
    demand: &'a Demand,
    lending: LendingView<'a>,
    rules: &'a NamespaceRules,
    namespaces: &'a Cache<Labels>,
}

impl<'a> DemandController<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        let (rules, namespaces) = (&stores.worker.rules, &stores.computing.namespaces);
        Self { demand: &stores.demand, lending: stores.lending(), rules, namespaces }
    }
}

impl Controller for DemandController<'_> {
    type Key = Singleton;
    /// Absent while there is no offer.
    type Snapshot = Option<DemandSnapshot>;
    type Plan = Option<DemandPlan>;
    type Error = ApiError;

    async fn ready(&self) {
        self.lending.worker.synced().await;
        self.namespaces.synced().await;
    }

    fn observe(&self, _: &Singleton, now: Timestamp) -> Option<DemandSnapshot> {
        let offers = Some(self.demand.offers.all()).filter(|offers| !offers.is_empty())?;
        let candidates = self.demand.candidates.all();
        let mut namespaces = HashMap::new();
        for namespace in candidates.iter().map(|candidate| &candidate.pod.namespace) {
            if !namespaces.contains_key(namespace) {
                namespaces.insert(namespace.clone(), self.namespaces.get(namespace).unwrap_or_default());
            }
        }
        let quotas = self.rules.covering(&self.lending.priority_class());
        Some(DemandSnapshot {
            is_current: self.lending.is_current()
                && self.demand.candidates.health().is_current()
                && self.rules.is_settled(),
            lending: self.lending.inputs(&NodeName::new("")),
            leased: if quotas.is_empty() { Vec::new() } else { self.lending.worker.pods.all_leased() },
            quotas,
            offers,
            candidates,
            namespaces,
            now,
        })
    }

    fn plan(snapshot: &Option<DemandSnapshot>) -> Option<DemandPlan> {
        snapshot.as_ref().map(plan_answers)
    }

    async fn apply(&self, _: &Singleton, plan: &Option<DemandPlan>) -> Result<(), ApiError> {
        let (cache, mut outcome) = (&self.demand.offers, Ok(()));
        let calls = cache.objects().because("pods wait for the offered machines, or no longer do");
        for (name, patch) in plan.iter().flatten() {
            match cache.write_through(calls.patch_status(name, patch)).await {
                Err(error) if !error.is_not_found() => outcome = Err(error),
                _ => {}
            }
        }
        outcome
    }

    fn requeue(plan: &Option<DemandPlan>) -> Requeue {
        if plan.is_some() { Requeue::after(INTERVAL) } else { Requeue::ON_CHANGE }
    }
}
