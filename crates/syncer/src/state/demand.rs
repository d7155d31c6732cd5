//! The worker's CapacityOffers, and the pods that could take them up.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kubeocean_api::CapacityOffer;
use kubeocean_runtime::{Cache, Object, Objects, together};
use kubeocean_translate::node::opt_in::UNSCHEDULABLE;

use super::consent::Consent;
use crate::model::{
    demand::{Candidate, Offer},
    objects::StoredAnchor,
    settings::Identity,
};

pub struct Demand {
    pub offers: Arc<Cache<Offer>>,
    /// Watched only while there is an offer, and outdated otherwise.
    pub candidates: Cache<Candidate>,
    may_read_offers: Consent,
    has_offers: Consent,
}

impl Demand {
    pub fn new(
        [computing, worker]: [&Client; 2],
        identity: &Identity,
        mount_namespace: &str,
        anchors: &Cache<StoredAnchor>,
    ) -> Self {
        let offers = Objects::of::<CapacityOffer>(worker).within(mount_namespace);
        let offers = Arc::new(Cache::new(offers, |offer| Offer::read(offer.metadata, &offer.data)));
        let identity = identity.clone();
        let read = move |pod: Object| Candidate::read(pod.metadata, pod.data, &identity);
        Self {
            candidates: Cache::new(Objects::of::<Pod>(computing), read)
                .with_fields("spec.nodeName=")
                .mentioning(UNSCHEDULABLE),
            may_read_offers: Consent::following(anchors, |anchor| anchor.has_offers),
            has_offers: Consent::while_any(&offers),
            offers,
        }
    }

    pub async fn watch(&self) {
        together!(
            self.may_read_offers.while_given(async || self.offers.watch().await),
            self.has_offers.while_given(async || self.candidates.watch().await),
        )
        .await;
    }
}
