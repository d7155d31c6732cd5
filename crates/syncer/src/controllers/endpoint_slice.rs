//! Keeps the EndpointSlices that lead from the mount namespace to the computing cluster's API server and DNS.

use std::sync::Arc;

use jiff::Timestamp;
use kubeocean_api::names::DNS_MIRROR;
use kubeocean_runtime::{ApiError, Cache, Controller, Signal};
use kubeocean_translate::{
    anchor::Anchor,
    endpoints::{Mirrored, Targets},
};
use serde_json::Value;

use crate::{
    model::{
        health::WorkerHealth,
        keys::Singleton,
        objects::{MirrorSlice, StoredAnchor},
        settings::Settings,
    },
    state::{Stores, binding::SettingsStore, network::NetworkView, worker::claimed_anchor},
};

pub struct Snapshot {
    settings: Arc<Settings>,
    worker: WorkerHealth,
    anchor: Option<Arc<Anchor>>,
    services: Vec<Service>,
}

struct Service {
    mirrored: Mirrored,
    /// The slices of the Service in the computing cluster, or the proxiers that answer in its place.
    originals: Vec<Targets>,
    /// The address of its mirror in the worker, which the worker chart makes.
    cluster_ip: Option<String>,
    /// Our slice of that mirror.
    slice: Option<Arc<MirrorSlice>>,
}

pub enum Action {
    Apply { name: &'static str, manifest: Value },
    Delete { name: &'static str, uid: String },
}

pub struct EndpointSliceController<'a> {
    settings: &'a SettingsStore,
    worker_health: &'a Signal<WorkerHealth>,
    anchors: &'a Cache<StoredAnchor>,
    network: NetworkView<'a>,
    slices: &'a Cache<MirrorSlice>,
}

impl<'a> EndpointSliceController<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        Self {
            settings: &stores.binding.settings,
            worker_health: &stores.health.worker,
            anchors: &stores.worker.lending.anchor,
            network: stores.network(),
            slices: &stores.worker.slices,
        }
    }
}

impl Controller for EndpointSliceController<'_> {
    type Key = Singleton;
    type Snapshot = Snapshot;
    type Plan = Vec<Action>;
    type Error = ApiError;

    async fn ready(&self) {
        futures::join!(self.anchors.synced(), self.network.services.mirrors.synced(), self.slices.synced());
        for service in self.network.originals {
            service.slices.synced().await;
        }
        self.network.proxiers.synced().await;
    }

    fn observe(&self, _: &Singleton, _: Timestamp) -> Snapshot {
        let terms = self.network.terms.get();
        let services = self.network.originals.iter().map(|service| Service {
            mirrored: service.mirrored,
            originals: match self.network.responders().filter(|_| service.mirrored.mirror == DNS_MIRROR) {
                Some(responders) => vec![responders.outside_denied(&terms)],
                None => service.slices.all().iter().map(|slice| slice.outside_denied(&terms)).collect(),
            },
            cluster_ip: self.network.cluster_ip(service.mirrored.mirror),
            slice: self.slices.get(&self.slices.objects().key(service.mirrored.mirror)),
        });
        let settings = self.settings.get();
        let anchor = claimed_anchor(self.anchors, &settings.identity);
        Snapshot { settings, worker: self.worker_health.get(), anchor, services: services.collect() }
    }

    fn plan(snapshot: &Snapshot) -> Vec<Action> {
        snapshot.services.iter().filter_map(|service| plan_slice(snapshot, service)).collect()
    }

    async fn apply(&self, _: &Singleton, actions: &Vec<Action>) -> Result<(), ApiError> {
        let (calls, mut outcome) = (|reason| self.slices.objects().because(reason), Ok(()));
        for action in actions {
            outcome = outcome.and(match action {
                // Server-side apply is the only way of creating that RBAC can tie to a name.
                Action::Apply { name, manifest } => {
                    let calls = calls("the Service's endpoints have changed in the computing cluster");
                    self.slices.write_through(calls.apply(name, manifest)).await.map(drop)
                }
                Action::Delete { name, uid } => {
                    self.slices.delete(&calls("leased pods no longer use it"), name, uid).await
                }
            });
        }
        outcome
    }
}

fn plan_slice(snapshot: &Snapshot, service: &Service) -> Option<Action> {
    let (mirrored, name) = (service.mirrored, service.mirrored.mirror);
    if snapshot.worker == WorkerHealth::Unreachable {
        return None;
    }
    // Without a flat network, the addresses of the computing cluster may be anyone's in the worker.
    if snapshot.settings.is_unbinding || snapshot.settings.spec.is_isolated() {
        let slice = service.slice.as_ref().filter(|slice| slice.held_by.is_none())?;
        return Some(Action::Delete { name, uid: slice.uid.clone() });
    }
    if !snapshot.settings.has_finalizer {
        return None;
    }
    let (anchor, cluster_ip) = (snapshot.anchor.as_ref()?, service.cluster_ip.as_ref()?);
    let wanted = mirrored.targets(&service.originals, cluster_ip);
    let is_outdated = service.slice.as_ref().is_none_or(|slice| slice.content != wanted);
    is_outdated.then(|| Action::Apply { name, manifest: mirrored.manifest(&wanted, cluster_ip, anchor) })
}

#[cfg(test)]
mod tests {
    use kubeocean_translate::endpoints::API;
    use serde_json::json;

    use super::*;
    use crate::model::fixtures;

    #[test]
    fn a_slice_exists_only_while_the_binding_can_clean_it_up() {
        let targets = |address| {
            let ports = [json!({ "name": "https", "protocol": "TCP", "port": 6443 })];
            Targets::read(&json!({ "endpoints": [{ "addresses": [address] }], "ports": ports }))
        };
        for (has_finalizer, is_unbinding, present, expected) in [
            (true, false, None, "apply"),
            (true, false, Some("10.0.0.1"), "nothing"),
            (true, false, Some("10.0.0.2"), "apply"),
            (false, false, None, "nothing"),
            (true, true, Some("10.0.0.1"), "delete"),
            (true, true, None, "nothing"),
        ] {
            let service = Service {
                mirrored: API,
                originals: vec![targets("10.0.0.1")],
                cluster_ip: Some("10.96.0.9".to_owned()),
                slice: present.map(|address| {
                    Arc::new(MirrorSlice {
                        content: targets(address),
                        name: String::new(),
                        uid: String::new(),
                        held_by: None,
                    })
                }),
            };
            let settings = Arc::new(Settings { has_finalizer, is_unbinding, ..fixtures::settings() });
            let (worker, anchor) = (WorkerHealth::Healthy, Some(fixtures::anchor()));
            let planned = match plan_slice(&Snapshot { settings, worker, anchor, services: Vec::new() }, &service) {
                Some(Action::Apply { .. }) => "apply",
                Some(Action::Delete { .. }) => "delete",
                None => "nothing",
            };
            assert_eq!(planned, expected, "{has_finalizer} {is_unbinding} {present:?}");
        }
    }
}
