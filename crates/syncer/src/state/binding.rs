//! The syncer's own ClusterBinding.

use std::sync::Arc;

use kube::Client;
use kubeocean_api::keys::finalizer;
use kubeocean_runtime::{Binding, Cache, Signal, together};

use super::opt_in::OptInCandidates;
use crate::model::settings::{Identity, Settings};

pub type SettingsStore = Signal<Arc<Settings>>;

pub struct BindingStore {
    pub cache: Cache<Binding>,
    /// Follows the cache, and outlasts the binding.
    pub settings: Arc<SettingsStore>,
    /// Whether the policies' statuses say that the binding is gone, which is one of the last steps of an unbinding.
    pub are_policies_released: Signal<bool>,
    pub opt_in: OptInCandidates,
}

impl BindingStore {
    pub fn new(client: &Client, binding: &Binding, identity: Identity) -> Self {
        let (cache, settings) = (binding.cache(client), Arc::new(Signal::new(Arc::new(read(binding, identity)))));
        let store = settings.clone();
        cache.subscribe(move |_, binding| {
            let previous = store.get();
            store.set(Arc::new(match binding {
                Some(binding) => read(binding, previous.identity.clone()),
                None => Settings { is_unbinding: true, ..(*previous).clone() },
            }));
        });
        let opt_in = OptInCandidates::new(client, &binding.0.spec.cluster_id, &cache);
        Self { cache, settings, are_policies_released: Signal::default(), opt_in }
    }

    pub async fn watch(&self) {
        together!(self.cache.watch(), self.opt_in.watch()).await;
    }
}

fn read(binding: &Binding, identity: Identity) -> Settings {
    Settings {
        has_finalizer: binding.has_finalizer(finalizer::SYNCER),
        is_unbinding: binding.is_deleting(),
        abandons_worker: binding.abandons_worker(),
        ..Settings::new(identity, binding.0.spec.clone())
    }
}
