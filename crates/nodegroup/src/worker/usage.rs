//! The worker's pods as autoscaling sees them: which wait, and what runs on each node.

use std::{collections::HashMap, sync::Arc};

use futures::join;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Client, ResourceExt};
use kubeocean_api::{keys::label, names::ANCHOR};
use kubeocean_autoscaling::{Memory, WaitingPod, Workloads};
use kubeocean_leasing::{Resources, requests};
use kubeocean_runtime::{Cache, Object, Objects, cache::WatchHealth, clock};
use kubeocean_translate::{
    anchor::{Anchor, Release},
    json,
};
use parking_lot::Mutex;

use super::pods::is_workload;

/// The index key of the pods that wait. The others are under their node's name.
const NO_NODE: &str = "";

pub struct Usage {
    pods: Cache<CachedPod>,
    pub mounts: Arc<Cache<Mount>>,
    pub clocks: Arc<Mutex<Clocks>>,
    /// It goes with the caches, so an outage starts every wait again.
    pub memory: Mutex<Memory>,
}

/// A namespace that has an anchor, and so belongs to a borrower.
#[derive(PartialEq)]
pub struct Mount {
    pub namespace: String,
    /// The ClusterBinding that has claimed it.
    pub binding: Option<String>,
}

#[derive(PartialEq)]
enum CachedPod {
    Waiting(Box<WaitingPod>),
    Placed(PlacedPod),
}

#[derive(PartialEq)]
struct PlacedPod {
    node: String,
    namespace: String,
    is_marked: bool,
    since: Option<Timestamp>,
    /// The requests of a DaemonSet's pod or a static pod.
    overhead: Option<Resources>,
}

/// What runs on one node.
#[derive(Default)]
pub struct NodeUsage {
    pub workloads: Workloads,
    pub busy_since: Option<Timestamp>,
    pub overhead: Resources,
}

pub struct Clocks {
    /// Nothing is known of the time before this.
    pub watched_since: Timestamp,
    /// By the node's name, for the nodes of autoscaled groups.
    pub nodes: HashMap<String, NodeClocks>,
}

#[derive(Clone, Copy, Default)]
pub struct NodeClocks {
    pub last_owned_pod: Option<Timestamp>,
    pub last_leased_pod: Option<Timestamp>,
    /// When it was last seen not Ready or cordoned.
    pub last_unavailable: Option<Timestamp>,
}

impl Usage {
    pub fn new(client: &Client) -> Self {
        let anchors = Cache::new(Objects::of::<ConfigMap>(client), Mount::read).named(ANCHOR);
        let mounts = Arc::new(anchors.indexed_by(|mount| vec![mount.namespace.clone()]));
        let pods = Cache::new(Objects::of::<Pod>(client), CachedPod::read).indexed_by(|pod| match pod {
            CachedPod::Waiting(_) => vec![NO_NODE.to_owned()],
            CachedPod::Placed(pod) => vec![pod.node.clone()],
        });
        let clocks = Arc::new(Mutex::new(Clocks { watched_since: clock::now(), nodes: HashMap::new() }));
        // A pod can come and go between two plans.
        pods.subscribe({
            let (mounts, clocks) = (mounts.clone(), clocks.clone());
            move |old, _| {
                let Some(CachedPod::Placed(pod)) = old.map(Arc::as_ref) else { return };
                match (clocks.lock().nodes.get_mut(&pod.node), pod.workloads(&mounts)) {
                    (Some(node), Workloads::Owned) => node.last_owned_pod = Some(clock::now()),
                    (Some(node), Workloads::OnlyLeased) => node.last_leased_pod = Some(clock::now()),
                    _ => {}
                }
            }
        });
        Self { pods, mounts, clocks, memory: Mutex::default() }
    }

    pub async fn watch(self: Arc<Self>) {
        join!(self.pods.watch(), self.mounts.watch());
    }

    pub fn watches(&self) -> [&WatchHealth; 2] {
        [self.pods.health(), self.mounts.health()]
    }

    /// Calls `read` with the owner's waiting pods. A borrower could get past its cap by creating pods that wait.
    pub fn with_waiting_pods<T>(&self, read: impl FnOnce(&[&WaitingPod]) -> T) -> T {
        let pods = self.pods.find(NO_NODE);
        let waiting = pods.iter().filter_map(|pod| match &**pod {
            CachedPod::Waiting(pod) if !is_mount(&self.mounts, &pod.namespace) => Some(&**pod),
            _ => None,
        });
        read(&Vec::from_iter(waiting))
    }

    pub fn of_node(&self, node: &str) -> NodeUsage {
        let mut usage = NodeUsage::default();
        for pod in self.pods.find(node) {
            let CachedPod::Placed(pod) = &*pod else { continue };
            match pod.workloads(&self.mounts) {
                Workloads::None => pod.overhead.iter().for_each(|requests| usage.overhead.add(requests)),
                workloads => {
                    usage.workloads = usage.workloads.max(workloads);
                    usage.busy_since = usage.busy_since.into_iter().chain(pod.since).min();
                }
            }
        }
        usage
    }
}

fn is_mount(mounts: &Cache<Mount>, namespace: &str) -> bool {
    mounts.any(namespace, |_| true)
}

impl Mount {
    fn read(anchor: Object) -> Option<Self> {
        let claim = Anchor::read(&anchor.metadata, &anchor.data).and_then(|anchor| anchor.claim);
        let binding = claim.map(|claim| claim.binding_name).filter(|name| Release::read(&anchor.data).admits(name));
        Some(Self { namespace: anchor.metadata.namespace?, binding })
    }
}

impl CachedPod {
    fn read(pod: Object) -> Option<Self> {
        let (spec, status) = (&pod.data["spec"], &pod.data["status"]);
        let (node, is_marked) = (json::text(&spec["nodeName"]), pod.labels().contains_key(label::BINDING_UID));
        if node.is_empty() {
            return WaitingPod::read(&pod.metadata, &pod.data).filter(|_| !is_marked).map(Box::new).map(Self::Waiting);
        }
        if matches!(json::text(&status["phase"]), "Succeeded" | "Failed") {
            return None;
        }
        let scheduled = json::find(&status["conditions"], "type", "PodScheduled");
        Some(Self::Placed(PlacedPod {
            node: node.to_owned(),
            namespace: pod.namespace()?,
            is_marked,
            since: json::read_time(&scheduled["lastTransitionTime"]).or(pod.creation_timestamp().map(|time| time.0)),
            overhead: (!is_workload(&pod)).then(|| requests::of_pod(spec, status)),
        }))
    }
}

impl PlacedPod {
    /// Whatever a pod in a mount namespace says of itself, it is a borrower's.
    fn workloads(&self, mounts: &Cache<Mount>) -> Workloads {
        match &self.overhead {
            _ if self.is_marked || is_mount(mounts, &self.namespace) => Workloads::OnlyLeased,
            Some(_) => Workloads::None,
            None => Workloads::Owned,
        }
    }
}
