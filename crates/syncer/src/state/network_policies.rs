//! The computing cluster's NetworkPolicies, the pods that they name, and their translations in the mount namespace.

use std::sync::Arc;

use k8s_openapi::api::{core::v1::Pod, networking::v1::NetworkPolicy as PolicyKind};
use kube::Client;
use kubeocean_api::keys::label;
use kubeocean_runtime::{Cache, Objects, Table, cache::NamespacedCaches, together};
use kubeocean_translate::{
    Labels,
    network::{
        Origin,
        policy::{HomePod, NetworkPolicy},
    },
};

use super::consent::Consent;
use crate::model::{
    network_policies::{PolicyState, SelectingPolicy, Translation},
    objects::StoredAnchor,
    services::Stored,
};

pub struct NetworkPolicies {
    /// Indexed by namespace. They are watched without consent too, to warn the pods that they select.
    pub originals: Cache<NetworkPolicy>,
    pub consent: Consent,
    /// Indexed by namespace.
    pub peers: NamespacedCaches<Origin, HomePod, String>,
    pub translations: Cache<Stored<Translation>, str, Origin>,
    /// The network policy controller writes these.
    pub states: Table<Origin, PolicyState>,
}

impl NetworkPolicies {
    pub fn new(
        [computing, worker]: [&Client; 2],
        binding_uid: &str,
        mount_namespace: &str,
        anchors: &Cache<StoredAnchor>,
    ) -> Self {
        let uid = binding_uid.to_owned();
        let originals = Cache::new(Objects::of::<PolicyKind>(computing), |policy| {
            NetworkPolicy::read(&policy.metadata, &policy.data)
        });
        let translations = Cache::new(Objects::of::<PolicyKind>(worker).within(mount_namespace), move |policy| {
            Translation::read(policy.metadata, &policy.data, &uid)
        });
        Self {
            originals: originals.keeping_last_good().indexed_by(|policy| vec![policy.id.namespace.clone()]),
            consent: Consent::following(anchors, |anchor| anchor.network.allows_policies),
            peers: NamespacedCaches::new(Objects::of::<Pod>(computing).without(HomePod::UNREAD), |objects| {
                Cache::new(objects, |pod| HomePod::read(pod.metadata, &pod.data))
                    .indexed_by(|pod| vec![pod.namespace.clone()])
            }),
            translations: translations
                .with_labels(&format!("{}={binding_uid}", label::BINDING_UID))
                .typed(|stored| vec![stored.content.of.clone()]),
            states: Table::default(),
        }
    }

    pub async fn watch(&self) {
        let with_consent = async || self.translations.watch().await;
        together!(self.originals.watch(), self.peers.watch(), self.consent.while_given(with_consent)).await;
    }

    /// Whether the owner allows translations, and both caches are whole.
    pub fn is_usable(&self) -> bool {
        self.consent.is_given() && self.originals.health().is_listed() && self.translations.health().is_listed()
    }

    /// The policies that select a pod, by name. `None` until the policies have been listed.
    pub fn selecting(&self, namespace: &str, labels: &Labels) -> Option<Vec<SelectingPolicy>> {
        let with_outcome = |policy: Arc<NetworkPolicy>| {
            let outcome = self.states.get(&policy.id).filter(|state| state.policy == policy).map(|state| state.outcome);
            SelectingPolicy { policy, outcome }
        };
        let mut selecting = self.originals.find(namespace);
        selecting.retain(|policy| policy.selects(labels));
        selecting.sort_by(|a, b| a.id.cmp(&b.id));
        self.originals.is_synced().then(|| selecting.into_iter().map(with_outcome).collect())
    }
}
