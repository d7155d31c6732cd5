//! The manager's caches, queues and connections.

use std::{collections::HashMap, sync::Arc};

use futures::{future::join_all, join};
use k8s_openapi::api::{
    apps::v1::Deployment,
    certificates::v1::CertificateSigningRequest,
    core::v1::{Pod, Secret, Service},
};
use kube::Client;
use kubeocean_api::{ClusterBinding, keys::label, names::SERVING_SIGNER};
use kubeocean_runtime::{Binding, Cache, Objects, Queue, events::Recorder};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    certificates::Request,
    manifests::Templates,
    metrics::BINDINGS,
    owned::{Applied, Owned},
    server_pod::ServerPod,
    worker::{Connections, Connector},
};

pub struct Manager {
    pub client: Client,
    pub templates: Templates,
    /// There is one for each worker cluster, which is too few to need an index.
    pub bindings: Cache<Binding>,
    /// The credentials' copies, the Deployments and the Services are each indexed by their binding's name.
    pub credentials: Cache<Owned>,
    pub deployments: Cache<Owned>,
    pub services: Cache<Owned>,
    /// The servers' pods and their certificate requests are each indexed by their binding's UID.
    pub pods: Cache<ServerPod>,
    pub requests: Cache<Request>,
    /// Names of bindings.
    pub queue: Queue<String>,
    /// Names of certificate requests.
    pub approvals: Queue<String>,
    pub events: Recorder,
    pub connections: Connections,
    /// The last apply of each owned object, by the object's UID.
    pub applied: Mutex<HashMap<String, Applied>>,
    /// When this process first saw that a binding abandons its worker, by the binding's UID.
    pub abandoned_since: Mutex<HashMap<String, Instant>>,
}

impl Manager {
    pub fn new(client: Client, templates: Templates, connector: Connector) -> Self {
        let namespace = client.default_namespace();
        let owned = |objects: Objects| {
            Cache::new(objects.within(namespace), Owned::read)
                .with_labels(label::BINDING_UID)
                .indexed_by(|owned| vec![owned.binding_name.clone()])
        };
        Self {
            bindings: Cache::new(Objects::of::<ClusterBinding>(&client), Binding::read).keeping_last_good(),
            credentials: owned(Objects::of::<Secret>(&client)),
            deployments: owned(Objects::of::<Deployment>(&client)),
            services: owned(Objects::of::<Service>(&client)),
            pods: Cache::new(Objects::of::<Pod>(&client).within(namespace), ServerPod::read)
                .with_labels(label::BINDING_UID)
                .indexed_by(|pod| vec![pod.binding_uid.clone()]),
            requests: Cache::new(Objects::of::<CertificateSigningRequest>(&client), Request::read)
                .with_labels(label::BINDING_UID)
                .with_fields(&format!("spec.signerName={SERVING_SIGNER}"))
                .indexed_by(|request| vec![request.binding_uid.clone()]),
            queue: Queue::new("bindings"),
            approvals: Queue::new("certificates"),
            events: Recorder::start(&client, "kubeocean-manager"),
            connections: Connections::new(connector),
            abandoned_since: Mutex::default(),
            applied: Mutex::default(),
            templates,
            client,
        }
    }

    pub fn owned(&self) -> [&Cache<Owned>; 3] {
        [&self.deployments, &self.services, &self.credentials]
    }

    pub fn bindings_where(&self, test: impl Fn(&Binding) -> bool) -> Vec<Arc<Binding>> {
        self.bindings.all().into_iter().filter(|binding| test(binding)).collect()
    }

    /// Keeps the caches current. Never returns.
    pub async fn watch(&self) {
        join!(
            self.bindings.watch(),
            join_all(self.owned().map(Cache::watch)),
            self.pods.watch(),
            self.requests.watch()
        );
    }

    pub async fn synced(&self) {
        join!(
            self.bindings.synced(),
            join_all(self.owned().map(Cache::synced)),
            self.pods.synced(),
            self.requests.synced()
        );
        self.update_binding_gauge();
    }

    pub fn update_binding_gauge(&self) {
        let state = |binding: &Binding| match binding.0.status.as_ref().and_then(|status| status.phase) {
            _ if binding.is_deleting() => "Deleting".to_owned(),
            phase => phase.map_or("Pending".to_owned(), |phase| format!("{phase:?}")),
        };
        let states: Vec<_> = self.bindings.all().iter().map(|binding| state(binding)).collect();
        for counted in ["Pending", "Ready", "Failed", "Deleting"] {
            BINDINGS.set(&[counted], states.iter().filter(|state| *state == counted).count());
        }
    }
}
