//! What the syncer watches in the worker cluster.

use std::sync::Arc;

use futures::join;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Event, Node, PersistentVolume, PersistentVolumeClaim, Pod, Secret, Service},
    discovery::v1::EndpointSlice,
    storage::v1::CSINode,
};
use kube::Client;
use kubeocean_api::{ResourceLeasingPolicy, keys::label, names::ANCHOR};
use kubeocean_leasing::{Resources, requests};
use kubeocean_runtime::{Binding, Cache, Object, Objects, together};
use kubeocean_translate::{
    anchor::Anchor,
    endpoints::Targets,
    node::{
        WorkerNode,
        host_ports::{self, HostPort},
    },
    pod::{self, PackedPhysical, PhysicalPod, references::Kind},
};
use tokio::sync::watch;

use crate::{nodes::companions::CsiNode, objects::held::Held, policies::StoredPolicy};

/// Most of a spec. It bears neither on what a pod takes from its node, nor on what we change in a running one.
const UNREAD_OF_A_POD: [&str; 13] = [
    "spec.affinity",
    "spec.containers.args",
    "spec.containers.command",
    "spec.containers.env",
    "spec.containers.livenessProbe",
    "spec.containers.readinessProbe",
    "spec.containers.securityContext",
    "spec.containers.volumeMounts",
    "spec.dnsConfig",
    "spec.hostAliases",
    "spec.initContainers.env",
    "spec.initContainers.volumeMounts",
    "spec.volumes",
];

pub struct Worker {
    pub mount_namespace: String,
    pub nodes: Cache<WorkerNode>,
    /// Indexed by node, and physical pods also by the key of their virtual pod.
    pub pods: Cache<WorkerPod>,
    pub policies: Cache<StoredPolicy>,
    pub anchor: Cache<Anchor>,
    pub csi_nodes: Cache<CsiNode>,
    pub config_maps: Cache<Held>,
    pub secrets: Cache<Held>,
    /// Watched only while `allows_storage`, as are `volumes`: without consent we may not even list them.
    pub claims: Cache<Held>,
    pub volumes: Cache<Held>,
    pub allows_storage: watch::Sender<bool>,
    /// The cluster IPs of the mount namespace's Services.
    pub services: Cache<String>,
    /// Our EndpointSlices, each with its UID.
    pub slices: Cache<(String, Targets)>,
    pub events: Objects,
}

#[derive(Debug, PartialEq)]
pub enum WorkerPod {
    /// Any unfinished pod on a node that this binding did not create.
    Owners {
        node: String,
        requests: Resources,
        host_ports: Vec<HostPort>,
    },
    Leased(Arc<PackedPhysical>),
}

impl WorkerPod {
    fn read(pod: &Object, binding_uid: &str, mount_namespace: &str) -> Option<Self> {
        let physical = PhysicalPod::read(&pod.metadata, &pod.data, binding_uid);
        // Anyone who can create a pod in the worker can give it our marks, but not in the mount namespace.
        if let Some(physical) = physical.filter(|physical| physical.namespace == mount_namespace) {
            return Some(Self::Leased(Arc::new(PackedPhysical::of(physical))));
        }
        let (spec, status) = (&pod.data["spec"], &pod.data["status"]);
        let node = spec["nodeName"].as_str().filter(|_| !pod::is_finished(status))?.to_owned();
        Some(Self::Owners { node, requests: requests::of_pod(spec, status), host_ports: host_ports::held_by(spec) })
    }

    pub fn node(&self) -> &str {
        match self {
            Self::Owners { node, .. } => node,
            Self::Leased(physical) => &physical.node,
        }
    }

    pub fn leased(&self) -> Option<&Arc<PackedPhysical>> {
        match self {
            Self::Owners { .. } => None,
            Self::Leased(physical) => Some(physical),
        }
    }
}

impl Worker {
    pub fn new(client: &Client, binding: &Binding) -> Self {
        let (name, uid, mount) =
            (binding.name().to_owned(), binding.uid().to_owned(), binding.0.spec.mount_namespace());
        let ours = format!("{}={uid}", label::BINDING_UID);
        let held = |objects, kind| {
            let uid = uid.clone();
            Cache::new(objects, move |object| Held::read(kind, object, &uid)).indexed_by(Held::index_keys)
        };
        let (pods_uid, pods_namespace) = (uid.clone(), mount.to_owned());
        Self {
            mount_namespace: mount.to_owned(),
            nodes: Cache::new(Objects::of::<Node>(client).without(WorkerNode::UNREAD), |node| {
                WorkerNode::read(node.metadata, &node.data)
            }),
            pods: Cache::new(Objects::of::<Pod>(client).without(UNREAD_OF_A_POD), move |pod| {
                WorkerPod::read(&pod, &pods_uid, &pods_namespace)
            })
            .indexed_by(|pod| {
                pod.leased().map(|physical| physical.of.key()).into_iter().chain([pod.node().to_owned()]).collect()
            }),
            policies: Cache::new(Objects::of::<ResourceLeasingPolicy>(client), move |policy| {
                StoredPolicy::read(policy, &name)
            }),
            anchor: Cache::new(Objects::of::<ConfigMap>(client).within(mount), |anchor| {
                Anchor::read(&anchor.metadata, &anchor.data)
            })
            .named(ANCHOR),
            csi_nodes: Cache::new(Objects::of::<CSINode>(client), CsiNode::read),
            config_maps: held(Objects::of::<ConfigMap>(client).within(mount), Kind::ConfigMap),
            secrets: held(Objects::of::<Secret>(client).within(mount), Kind::Secret),
            claims: held(Objects::of::<PersistentVolumeClaim>(client).within(mount), Kind::Claim),
            volumes: held(Objects::of::<PersistentVolume>(client), Kind::Claim).with_labels(&ours),
            allows_storage: watch::Sender::new(false),
            services: Cache::new(Objects::of::<Service>(client).within(mount), |service| {
                service.data["spec"]["clusterIP"].as_str().map(str::to_owned)
            }),
            slices: Cache::new(Objects::of::<EndpointSlice>(client).within(mount), |slice| {
                Some((slice.metadata.uid?, Targets::read(&slice.data)))
            })
            .with_labels(&ours),
            events: Objects::of::<Event>(client).within(mount),
        }
    }

    pub async fn watch(&self) {
        together!(
            self.nodes.watch(),
            self.pods.watch(),
            self.policies.watch(),
            self.anchor.watch(),
            self.csi_nodes.watch(),
            self.config_maps.watch(),
            self.secrets.watch(),
            self.services.watch(),
            self.slices.watch(),
            self.follow_storage(),
        )
        .await;
    }

    async fn follow_storage(&self) {
        let mut consent = self.allows_storage.subscribe();
        while consent.wait_for(|allowed| *allowed).await.is_ok() {
            tokio::select! {
                _ = async { join!(self.claims.watch(), self.volumes.watch()) } => {}
                _ = consent.wait_for(|allowed| !allowed) => {}
            }
        }
    }

    pub async fn synced(&self) {
        join!(
            self.known(),
            self.csi_nodes.synced(),
            self.config_maps.synced(),
            self.secrets.synced(),
            self.services.synced(),
            self.slices.synced(),
        );
    }

    /// Whether the caches that decide what is lent have been filled.
    pub fn is_known(&self) -> bool {
        self.nodes.is_synced() && self.pods.is_synced() && self.policies.is_synced() && self.anchor.is_synced()
    }

    pub async fn known(&self) {
        join!(self.nodes.synced(), self.pods.synced(), self.policies.synced(), self.anchor.synced());
    }

    /// Whether any of those has lost touch with the worker.
    pub fn is_stale(&self) -> bool {
        [self.nodes.freshness(), self.pods.freshness(), self.policies.freshness(), self.anchor.freshness()]
            .contains(&kubeocean_runtime::Freshness::Stale)
    }

    pub async fn refresh(&self) {
        join!(self.nodes.refresh(), self.pods.refresh(), self.policies.refresh(), self.anchor.refresh());
    }

    pub fn has_storage(&self) -> bool {
        *self.allows_storage.borrow() && self.claims.is_synced() && self.volumes.is_synced()
    }

    /// The physical pods on a node, or of the virtual pods with a key.
    pub fn physical_pods(&self, node_or_key: &str) -> Vec<Arc<PackedPhysical>> {
        self.pods.find(node_or_key).iter().filter_map(|pod| pod.leased().cloned()).collect()
    }

    pub fn physical_pod(&self, of: &pod::PodId) -> Option<Arc<PackedPhysical>> {
        self.physical_pods(&of.key()).into_iter().find(|physical| physical.of == *of)
    }

    pub fn owners_use(&self, node: &str) -> Resources {
        let mut total = Resources::default();
        for pod in self.pods.find(node) {
            if let WorkerPod::Owners { requests, .. } = &*pod {
                total.add(requests);
            }
        }
        total
    }

    /// The pods of the mount namespace.
    pub fn mounted_pods(&self) -> Objects {
        self.pods.objects().within(&self.mount_namespace)
    }
}
