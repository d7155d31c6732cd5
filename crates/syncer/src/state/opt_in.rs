//! The pods that a namespace's opt-in could let onto the vnodes. They are watched only while the binding offers that.

use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kubeocean_runtime::{Binding, Cache, Object, Objects};
use kubeocean_translate::node::opt_in::{Candidate, UNSCHEDULABLE};

use super::consent::Consent;
use crate::model::keys::PodKey;

pub struct OptInCandidates {
    /// Indexed by namespace.
    pub cache: Cache<Candidate, PodKey>,
    offer: Consent,
}

impl OptInCandidates {
    pub fn new(client: &Client, cluster_id: &str, binding: &Cache<Binding>) -> Self {
        let cluster_id = cluster_id.to_owned();
        let read = move |pod: Object| Candidate::read(pod.metadata, pod.data, &cluster_id);
        let cache =
            Cache::new(Objects::of::<Pod>(client), read).with_fields("spec.nodeName=").mentioning(UNSCHEDULABLE);
        Self {
            cache: cache.typed(|pod| vec![pod.id.namespace.clone()]),
            offer: Consent::following(binding, |binding| binding.0.spec.grants_tolerations()),
        }
    }

    pub async fn watch(&self) {
        self.offer.while_given(async || self.cache.watch().await).await;
    }
}
