//! The caches of the worker cluster.

use std::sync::Arc;

use futures::{future::OptionFuture, join};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Event, Node, Pod},
    discovery::v1::EndpointSlice,
    storage::v1::CSINode,
};
use kube::Client;
use kubeocean_api::{LeasePause, ResourceLeasingPolicy, keys::label, names::ANCHOR};
use kubeocean_leasing::pause::Pause;
use kubeocean_runtime::{ApiError, Cache, Object, Objects, cache::WatchHealth, objects::with_grace, together};
use kubeocean_translate::{
    anchor::{Anchor, Release},
    endpoints::Targets,
    node::WorkerNode,
    pod::{PackedPhysical, PodId, UNREAD_FOR_REQUESTS},
};

use super::{mirrors::Copies, namespace_rules::NamespaceRules, optional::Optional};
use crate::model::{
    keys::{NamespaceName, NodeName, PodKey},
    lending::Deletion,
    objects::{CsiNode, MirrorSlice, StoredAnchor, StoredPolicy, WorkerPod},
    settings::Identity,
};

pub struct Worker {
    pub lending: LendingCaches,
    pub copies: Copies,
    pub rules: NamespaceRules,
    pub csi_nodes: Cache<CsiNode, NodeName>,
    /// Our slices of the worker chart's two Services.
    pub slices: Cache<MirrorSlice>,
    pub events: Objects,
}

/// The caches that decide what is lent.
pub struct LendingCaches {
    pub nodes: Cache<WorkerNode, NodeName>,
    pub pods: WorkerPods,
    pub policies: Cache<StoredPolicy>,
    pub pauses: Optional<Pause>,
    pub anchor: Cache<StoredAnchor>,
}

pub struct WorkerPods {
    pub cache: Cache<WorkerPod, str, WorkerPodIndex>,
    /// The pods of the mount namespace.
    mounted: Objects,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WorkerPodIndex {
    Node(NodeName),
    VirtualPod(PodKey),
    /// Finds the unfinished physical pods of a namespace's virtual pods.
    Namespace(NamespaceName),
}

impl Worker {
    pub fn new(client: &Client, identity: &Identity, mount_namespace: &str) -> Self {
        let ours = format!("{}={},!{}", label::BINDING_UID, identity.binding_uid, label::VIRTUAL_NAMESPACE);
        let nodes = Objects::of::<Node>(client).without(WorkerNode::UNREAD);
        let lending = LendingCaches {
            nodes: Cache::new(nodes, |node| WorkerNode::read(node.metadata, &node.data)).typed(|_| Vec::new()),
            pods: WorkerPods::new(client, &identity.binding_uid, mount_namespace),
            policies: Cache::new(Objects::of::<ResourceLeasingPolicy>(client), |policy| {
                Some(StoredPolicy::read(policy.metadata, policy.data))
            }),
            pauses: Optional::new(Cache::new(Objects::of::<LeasePause>(client), |pause| {
                Pause::read(&pause.metadata, &pause.data["spec"])
            })),
            anchor: Cache::new(Objects::of::<ConfigMap>(client).within(mount_namespace), |anchor| {
                StoredAnchor::read(&anchor.metadata, &anchor.data)
            })
            .named(ANCHOR),
        };
        Self {
            copies: Copies::new(client, &identity.binding_uid, mount_namespace, &lending.anchor),
            rules: NamespaceRules::new(client, mount_namespace),
            csi_nodes: Cache::new(Objects::of::<CSINode>(client), |node| CsiNode::read(node.metadata, node.data))
                .typed(|_| Vec::new()),
            slices: Cache::new(Objects::of::<EndpointSlice>(client).within(mount_namespace), |slice| {
                MirrorSlice::new(slice.metadata, Targets::read(&slice.data))
            })
            .with_labels(&ours),
            events: Objects::of::<Event>(client).within(mount_namespace),
            lending,
        }
    }

    pub async fn watch(&self) {
        let LendingCaches { nodes, pods, policies, pauses, anchor } = &self.lending;
        together!(
            nodes.watch(),
            pods.cache.watch(),
            policies.watch(),
            pauses.watch(),
            anchor.watch(),
            self.copies.watch(),
            self.rules.watch(),
            self.csi_nodes.watch(),
            self.slices.watch(),
        )
        .await;
    }
}

impl LendingCaches {
    /// Those without which nothing is lent.
    pub fn watches(&self) -> impl Iterator<Item = &WatchHealth> {
        let always = [self.nodes.health(), self.pods.cache.health(), self.policies.health(), self.anchor.health()];
        always.into_iter().chain(self.follows_pauses().then(|| self.pauses.cache.health()))
    }

    pub fn follows_pauses(&self) -> bool {
        self.pauses.cache.is_synced() && self.release().has_calendar
    }

    pub fn release(&self) -> Arc<Release> {
        self.anchor.only().map(|stored| stored.release.clone()).unwrap_or_default()
    }

    pub fn is_synced(&self) -> bool {
        self.pauses.is_settled.get() && self.watches().all(WatchHealth::is_synced)
    }

    pub async fn synced(&self) {
        self.pauses.settled().await;
        for watch in self.watches() {
            watch.synced().await;
        }
    }

    pub fn is_current(&self) -> bool {
        self.pauses.is_settled.get() && self.watches().all(WatchHealth::is_current)
    }

    pub async fn refresh(&self) {
        let pauses = OptionFuture::from(self.follows_pauses().then(|| self.pauses.cache.refresh()));
        join!(self.nodes.refresh(), self.pods.cache.refresh(), self.policies.refresh(), self.anchor.refresh(), pauses);
    }
}

/// The anchor, while it records the binding. Without it nothing is created in the worker.
pub fn claimed_anchor(anchors: &Cache<StoredAnchor>, identity: &Identity) -> Option<Arc<Anchor>> {
    let stored = anchors.only().filter(|stored| stored.release.admits(&identity.binding_name))?;
    stored.anchor.serves(&identity.binding_uid).then(|| stored.anchor.clone())
}

impl WorkerPods {
    fn new(client: &Client, binding_uid: &str, mount_namespace: &str) -> Self {
        let (uid, namespace) = (binding_uid.to_owned(), mount_namespace.to_owned());
        let objects = Objects::of::<Pod>(client).without(UNREAD_FOR_REQUESTS);
        let read = move |pod: Object| WorkerPod::read(&pod.metadata, &pod.data, &uid, &namespace);
        let index = |pod: &WorkerPod| {
            let virtual_pod = pod.leased().map(|physical| WorkerPodIndex::VirtualPod(PodKey::of(&physical.of)));
            let unfinished = pod.leased().filter(|physical| !physical.is_finished());
            let namespace =
                unfinished.map(|physical| WorkerPodIndex::Namespace(NamespaceName::new(&physical.of.namespace)));
            virtual_pod.into_iter().chain(namespace).chain([WorkerPodIndex::Node(NodeName::new(pod.node()))]).collect()
        };
        Self { mounted: objects.within(mount_namespace), cache: Cache::new(objects, read).typed(index) }
    }

    pub fn on(&self, node: &NodeName) -> Vec<Arc<WorkerPod>> {
        self.cache.find(&WorkerPodIndex::Node(node.clone()))
    }

    /// The physical pods of the virtual pod with this key, and of its predecessors.
    pub fn of_key(&self, key: &PodKey) -> Vec<Arc<PackedPhysical>> {
        let pods = self.cache.find(&WorkerPodIndex::VirtualPod(key.clone()));
        pods.iter().filter_map(|pod| pod.leased().cloned()).collect()
    }

    pub fn of_pod(&self, pod: &PodId) -> Option<Arc<PackedPhysical>> {
        self.of_key(&PodKey::of(pod)).into_iter().find(|physical| physical.of == *pod)
    }

    /// The unfinished ones.
    pub fn of_namespace(&self, namespace: &NamespaceName) -> Vec<Arc<PackedPhysical>> {
        let pods = self.cache.find(&WorkerPodIndex::Namespace(namespace.clone()));
        pods.iter().filter_map(|pod| pod.leased().cloned()).collect()
    }

    pub fn any_unfinished_of(&self, namespace: &NamespaceName) -> bool {
        self.cache.any(&WorkerPodIndex::Namespace(namespace.clone()), |_| true)
    }

    pub fn by_name(&self, name: &str) -> Option<Arc<PackedPhysical>> {
        self.cache.get(&self.mounted.key(name))?.leased().cloned()
    }

    pub fn all_leased(&self) -> Vec<Arc<PackedPhysical>> {
        self.cache.all().iter().filter_map(|pod| pod.leased().cloned()).collect()
    }

    pub async fn delete(&self, key: &PodKey, pod: &Deletion, reason: &str) -> Result<(), ApiError> {
        let calls = self.calls(key, reason);
        self.cache.write_through(calls.delete(&pod.name, &pod.uid, with_grace(pod.grace))).await.map(drop)
    }

    /// The calls on physical pods, which are logged with the virtual pod's key and this reason.
    pub fn calls(&self, key: &PodKey, reason: &str) -> Objects {
        self.mounted.because(reason).for_pod(key.shared())
    }
}
