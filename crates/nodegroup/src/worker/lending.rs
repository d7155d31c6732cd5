//! What the worker's owner lends, and the CapacityOffers of one WorkerCluster's groups.

use std::sync::Arc;

use futures::join;
use kube::Client;
use kubeocean_api::{CapacityOffer, LeasePause, ResourceLeasingPolicy, offer::CLUSTER_UID_LABEL};
use kubeocean_leasing::{pause::Pause, policy::Policy};
use kubeocean_runtime::{Cache, Objects, cache::WatchHealth};

use crate::object::ObjectExt;

pub struct Lending {
    pub policies: Cache<Policy>,
    pub pauses: Cache<Pause>,
    pub offers: Cache<CapacityOffer>,
}

impl Lending {
    pub fn new(client: &Client, cluster_uid: &str) -> Self {
        Self {
            policies: Cache::new(Objects::of::<ResourceLeasingPolicy>(client), |policy| {
                Some(Policy::from_whole_object(&policy.metadata, &policy.data))
            }),
            pauses: Cache::new(Objects::of::<LeasePause>(client), |it| Pause::read(&it.metadata, &it.data["spec"])),
            offers: Cache::new(Objects::of::<CapacityOffer>(client), CapacityOffer::decode)
                .with_labels(&format!("{CLUSTER_UID_LABEL}={cluster_uid}"))
                .keeping_last_good(),
        }
    }

    pub async fn watch(self: Arc<Self>) {
        join!(self.policies.watch(), self.pauses.watch(), self.offers.watch());
    }

    pub fn watches(&self) -> [&WatchHealth; 3] {
        [self.policies.health(), self.pauses.health(), self.offers.health()]
    }
}
