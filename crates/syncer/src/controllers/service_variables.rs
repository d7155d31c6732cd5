//! Keeps each namespace's ConfigMap with the variables of its mirrored Services.

use std::sync::Arc;

use jiff::Timestamp;
use kubeocean_runtime::{ApiError, Cache, Controller, Requeue, Signal, clock};
use kubeocean_translate::{Labels, anchor::Anchor, json, network::service_variables};
use serde_json::{Value, json};

use crate::{
    model::{
        health::WorkerHealth,
        keys::NamespaceName,
        objects::StoredAnchor,
        services::{MirroredService, NamespaceServices, Progress, Stored, Variables},
    },
    state::{
        Stores, binding::SettingsStore, services::Services, variable_takers::VariableTakers, worker::claimed_anchor,
    },
};

pub struct Snapshot {
    now: Timestamp,
    namespace: NamespaceName,
    /// Absent while nothing can be written.
    services: Option<NamespaceServices>,
    anchor: Option<Arc<Anchor>>,
    /// Whether a pod waits for these variables.
    is_awaited: bool,
    /// Whether a pod runs that reads them when it restarts. It is found out only while there is no ConfigMap.
    has_takers: bool,
}

pub enum Plan {
    /// Nothing is to be done before a change, or before a refusal ends at this time.
    Wait(Option<Timestamp>),
    /// Says what keeps the deleted ConfigMap from going.
    Held(String),
    Create(Value),
    Patch {
        name: String,
        patch: Value,
    },
    Delete(Arc<Stored<Variables>>),
}

pub struct ServiceVariablesController<'a> {
    services: &'a Services,
    settings: &'a SettingsStore,
    worker_health: &'a Signal<WorkerHealth>,
    anchors: &'a Cache<StoredAnchor>,
    takers: VariableTakers<'a>,
}

impl<'a> ServiceVariablesController<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        Self {
            services: &stores.services,
            settings: &stores.binding.settings,
            worker_health: &stores.health.worker,
            anchors: &stores.worker.lending.anchor,
            takers: stores.variable_takers(),
        }
    }
}

impl Controller for ServiceVariablesController<'_> {
    type Key = NamespaceName;
    type Snapshot = Snapshot;
    type Plan = Plan;
    type Error = ApiError;

    async fn ready(&self) {
        self.anchors.synced().await;
    }

    fn observe(&self, namespace: &NamespaceName, now: Timestamp) -> Snapshot {
        let can_write = self.services.is_usable() && self.worker_health.get() != WorkerHealth::Unreachable;
        let services = can_write.then(|| self.services.of_namespace(namespace));
        let lacks_variables = services.as_ref().is_some_and(|services| services.variables.is_none());
        Snapshot {
            now,
            namespace: namespace.clone(),
            services,
            anchor: claimed_anchor(self.anchors, &self.settings.get().identity),
            is_awaited: self.takers.wait_in(namespace),
            has_takers: lacks_variables && self.takers.run_in(namespace),
        }
    }

    fn plan(snapshot: &Snapshot) -> Plan {
        let (now, Some(namespace)) = (snapshot.now, &snapshot.services) else { return Plan::Wait(None) };
        if let Some(Progress::Refused { until, .. }) = namespace.variables_progress
            && now < until
        {
            return Plan::Wait(Some(until));
        }
        // One write serves for all the mirrors that are being made.
        let is_coming = |one: &MirroredService| {
            one.mirror.is_none() && one.progress.as_ref().is_none_or(|progress| progress.refusal(now).is_none())
        };
        if snapshot.is_awaited && namespace.services.iter().any(is_coming) {
            return Plan::Wait(None);
        }
        let variables = |one: &MirroredService| Some(service_variables::of(&one.service, one.mirror.as_ref()?));
        let wanted: Labels = namespace.services.iter().filter_map(variables).flatten().collect();
        match (&namespace.variables, &snapshot.anchor) {
            (Some(present), _) if let Some(finalizers) = &present.held_by => {
                Plan::Held(format!("the finalizer {} holds the ConfigMap {}", finalizers.join(", "), present.name))
            }
            (Some(present), _) if wanted.is_empty() => Plan::Delete(present.clone()),
            (Some(present), _) => {
                json::merge_patch(&json!(present.content.values), &json!(wanted)).map_or(Plan::Wait(None), |data| {
                    let patch = json!({ "metadata": { "resourceVersion": present.content.version }, "data": data });
                    Plan::Patch { name: present.name.clone(), patch }
                })
            }
            (None, Some(anchor)) if (snapshot.is_awaited || snapshot.has_takers) && !wanted.is_empty() => {
                Plan::Create(service_variables::config_map(snapshot.namespace.as_ref(), &wanted, anchor))
            }
            (None, _) => Plan::Wait(None),
        }
    }

    async fn apply(&self, namespace: &NamespaceName, plan: &Plan) -> Result<(), ApiError> {
        let (cache, progress) = (&self.services.variables, &self.services.variables_progress);
        let calls = cache.objects().because(format!("the mirrored Services of {namespace} have changed"));
        let written = match plan {
            Plan::Wait(Some(_)) => return Ok(()),
            Plan::Held(why) => {
                progress.set(namespace, Some(Progress::Failing(why.clone())));
                return Ok(());
            }
            Plan::Wait(None) => Ok(()),
            Plan::Create(manifest) => cache.create(&calls, manifest).await.map(drop),
            Plan::Patch { name, patch } => cache.write_through(calls.patch(name, patch)).await.map(drop),
            Plan::Delete(present) => cache.delete(&calls, &present.name, &present.uid).await,
        };
        let failed = |error: &ApiError| match error.is_refusal() {
            true => Progress::refused(error.message.clone(), clock::now()),
            false => Progress::Failing(error.message.clone()),
        };
        progress.set(namespace, written.as_ref().err().filter(|error| !error.is_conflict()).map(failed));
        written
    }

    fn requeue(plan: &Plan) -> Requeue {
        Requeue::around(if let Plan::Wait(until) = plan { *until } else { None })
    }
}
