//! What the manager watches, and which change wakes which binding.

use std::{collections::HashMap, sync::Arc};

use futures::{future::join_all, join};
use k8s_openapi::api::{
    apps::v1::Deployment,
    certificates::v1::CertificateSigningRequest,
    core::v1::{Pod, Secret, Service},
};
use kube::Client;
use kubeocean_api::{ClusterBinding, keys::label, names::SERVING_SIGNER};
use kubeocean_runtime::{Binding, Cache, Objects, Queue, cache, events::Recorder};
use parking_lot::Mutex;

use crate::{
    certificates::Request, manifests::Templates, metrics::BINDINGS, owned::Owned, status::ServerPod, worker::Sessions,
};

pub struct Manager {
    pub client: Client,
    pub templates: Templates,
    /// Indexed by UID, by [`cluster_id_key`] and by their Secret's `namespace/name`.
    pub bindings: Cache<Binding>,
    /// What we made, indexed by its binding's name, as are the next two.
    pub credentials: Cache<Owned>,
    pub deployments: Cache<Owned>,
    pub services: Cache<Owned>,
    /// Indexed by their binding's UID, as is the next.
    pub pods: Cache<ServerPod>,
    pub requests: Cache<Request>,
    pub queue: Queue<String>,
    pub approvals: Queue<String>,
    pub events: Recorder,
    pub sessions: Sessions,
    /// By UID: what an object looked like after we last applied it, and a digest of what we sent.
    pub applied: Mutex<HashMap<String, (String, String)>>,
}

pub fn cluster_id_key(cluster_id: &str) -> String {
    format!("clusterID={cluster_id}")
}

impl Manager {
    pub fn new(client: Client, templates: Templates) -> Self {
        let namespace = client.default_namespace();
        let owned = |objects: Objects| {
            Cache::new(objects.within(namespace), Owned::read)
                .with_labels(label::BINDING_UID)
                .indexed_by(|owned| vec![owned.binding_name.clone()])
        };
        Self {
            bindings: Cache::new(Objects::of::<ClusterBinding>(&client), Binding::read).indexed_by(|binding| {
                let (spec, secret) = (&binding.0.spec, &binding.0.spec.secret_ref);
                vec![
                    binding.uid().to_owned(),
                    cluster_id_key(&spec.cluster_id),
                    format!("{}/{}", secret.namespace, secret.name),
                ]
            }),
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
            sessions: Sessions::default(),
            applied: Mutex::default(),
            templates,
            client,
        }
    }

    pub fn owned(&self) -> [&Cache<Owned>; 3] {
        [&self.deployments, &self.services, &self.credentials]
    }

    pub async fn watch(&self) {
        let secrets = Objects::of::<Secret>(&self.client);
        let secrets = cache::MetadataWatch::new(secrets);
        let rotations = secrets.watch(|changed| {
            for binding in changed.map_or_else(|| self.bindings.all(), |secret| self.bindings.find(&cache::key(secret)))
            {
                self.sessions.forget(binding.name());
                self.queue.add(binding.name().to_owned());
            }
        });
        join!(
            self.bindings.watch(),
            join_all(self.owned().map(Cache::watch)),
            self.pods.watch(),
            self.requests.watch(),
            rotations
        );
    }

    pub async fn synced(&self) {
        join!(
            self.bindings.synced(),
            join_all(self.owned().map(Cache::synced)),
            self.pods.synced(),
            self.requests.synced()
        );
        self.count_bindings();
    }

    fn count_bindings(&self) {
        let state = |binding: &Binding| match binding.0.status.as_ref().and_then(|status| status.phase) {
            _ if binding.is_deleting() => "Deleting".to_owned(),
            phase => phase.map_or("Pending".to_owned(), |phase| format!("{phase:?}")),
        };
        let states: Vec<_> = self.bindings.all().iter().map(|binding| state(binding)).collect();
        for counted in ["Pending", "Ready", "Failed", "Deleting"] {
            BINDINGS.set(&[counted], states.iter().filter(|state| *state == counted).count());
        }
    }

    fn wake(&self, index_key: &str) {
        self.bindings.find(index_key).iter().for_each(|binding| self.queue.add(binding.name().to_owned()));
    }
}

pub fn connect(shared: &Arc<Manager>) {
    let manager = shared.clone();
    shared.bindings.subscribe(move |old, new| {
        manager.count_bindings();
        // A status write, most often our own, changes none of this.
        let essence = |binding: &Arc<Binding>| {
            let metadata = &binding.0.metadata;
            (
                metadata.uid.clone(),
                metadata.generation,
                metadata.finalizers.clone(),
                metadata.annotations.clone(),
                binding.0.status.is_some(),
            )
        };
        for binding in old.into_iter().chain(new).filter(|_| old.map(essence) != new.map(essence)) {
            manager.queue.add(binding.name().to_owned());
            manager.wake(&cluster_id_key(&binding.0.spec.cluster_id));
        }
    });
    for cache in shared.owned() {
        let manager = shared.clone();
        cache.subscribe(move |old, new| {
            old.into_iter().chain(new).for_each(|owned| manager.queue.add(owned.binding_name.clone()));
            if let (Some(gone), None) = (old, new) {
                manager.applied.lock().remove(&gone.uid);
            }
        });
    }
    let manager = shared.clone();
    shared.pods.subscribe(move |old, new| {
        if let Some(pod) = new.or(old) {
            manager.wake(&pod.binding_uid);
            manager
                .requests
                .find(&pod.binding_uid)
                .iter()
                .for_each(|request| manager.approvals.add(request.name.clone()));
        }
    });
    let manager = shared.clone();
    shared.requests.subscribe(move |_, new| _ = new.inspect(|request| manager.approvals.add(request.name.clone())));
}
