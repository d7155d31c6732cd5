//! Grants [the toleration](kubeocean_translate::node::opt_in) to the waiting pods of namespaces that have opted in.

use std::sync::Arc;

use jiff::Timestamp;
use kubeocean_runtime::{ApiError, Cache, Controller, events::Recorder};
use kubeocean_translate::{Labels, node::opt_in::Candidate};

use crate::{
    model::{keys::PodKey, settings::Settings},
    state::{Stores, binding::SettingsStore},
};

pub struct Snapshot {
    settings: Arc<Settings>,
    pod: Option<Arc<Candidate>>,
    namespace_labels: Arc<Labels>,
}

pub struct OptInController<'a> {
    settings: &'a SettingsStore,
    namespaces: &'a Cache<Labels>,
    candidates: &'a Cache<Candidate, PodKey>,
    events: &'a Recorder,
}

impl<'a> OptInController<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        Self {
            settings: &stores.binding.settings,
            namespaces: &stores.computing.namespaces,
            candidates: &stores.binding.opt_in.cache,
            events: &stores.events,
        }
    }
}

impl Controller for OptInController<'_> {
    type Key = PodKey;
    type Snapshot = Snapshot;
    type Plan = Option<Arc<Candidate>>;
    type Error = ApiError;

    async fn ready(&self) {
        self.namespaces.synced().await;
    }

    fn observe(&self, key: &PodKey, _: Timestamp) -> Snapshot {
        Snapshot {
            settings: self.settings.get(),
            pod: self.candidates.get(key),
            namespace_labels: self.namespaces.get(key.namespace().as_ref()).unwrap_or_default(),
        }
    }

    fn plan(Snapshot { settings, pod, namespace_labels }: &Snapshot) -> Self::Plan {
        let is_offered = settings.spec.grants_tolerations() && !settings.is_unbinding;
        pod.clone().filter(|pod| is_offered && settings.needs_no_toleration(&pod.id.namespace, namespace_labels))
    }

    async fn apply(&self, key: &PodKey, plan: &Self::Plan) -> Result<(), ApiError> {
        let Some(Candidate { id, grant }) = plan.as_deref() else { return Ok(()) };
        let calls =
            self.candidates.objects().within(&id.namespace).because("its namespace has opted in").for_pod(key.shared());
        match self.candidates.write_through(calls.patch(&id.name, grant)).await {
            Ok(_) => Ok(()),
            // The pod has changed or gone meanwhile, which the watch is about to show.
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(()),
            Err(error) => {
                if error.is_refusal() {
                    let message = format!("The pod cannot be given the toleration for vnodes: {error}");
                    self.events.warning(id.reference(), "FailedOptIn", &message);
                }
                Err(error)
            }
        }
    }
}
