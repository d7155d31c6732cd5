//! What the proxier keeps of the worker's leased pods and nodes, for metrics and for lookups.

use std::net::{IpAddr, SocketAddr};

use futures::join;
use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Client;
use kubeocean_api::keys::label;
use kubeocean_runtime::{Cache, Object, Objects};
use kubeocean_translate::{
    json,
    node::WorkerNode,
    pod::{self, PhysicalPod, PodId},
};

const UNREAD_OF_A_POD: [&str; 7] = [
    "spec.affinity",
    "spec.containers",
    "spec.initContainers",
    "spec.volumes",
    "status.conditions",
    "status.containerStatuses",
    "status.initContainerStatuses",
];

pub struct WorkerCaches {
    pub pods: Cache<PodMapping, str, PodIndex>,
    pub nodes: Cache<NodeAddresses>,
}

/// Maps a physical pod to its virtual pod.
#[derive(Debug, PartialEq)]
pub struct PodMapping {
    pub vnode: String,
    pub name: String,
    pub uid: String,
    pub of: PodId,
    pub created: Timestamp,
    pub source: PodSource,
}

/// Where a pod's packets come from.
#[derive(Debug, PartialEq)]
pub enum PodSource {
    /// It has no node yet, or has finished.
    Nowhere,
    /// It may run on this node already, although its address has not been reported.
    StartingOn(String),
    /// Its own addresses and its node's, which a network plugin may put in their place.
    Addresses { own: Box<[IpAddr]>, node: Box<[IpAddr]> },
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PodIndex {
    Vnode(String),
    Address(IpAddr),
    Starting,
}

#[derive(Debug, PartialEq)]
pub struct NodeAddresses {
    pub kubelet: Option<SocketAddr>,
    pub pod_ranges: Box<[IpNet]>,
}

impl WorkerCaches {
    pub fn new(worker: &Client, binding_uid: &str, mount_namespace: &str) -> Self {
        let (uid, ours) = (binding_uid.to_owned(), format!("{}={binding_uid}", label::BINDING_UID));
        let mounted = Objects::of::<Pod>(worker).within(mount_namespace).without(UNREAD_OF_A_POD);
        let pods =
            Cache::new(mounted, move |pod| PhysicalPod::read(&pod.metadata, &pod.data, &uid).map(PodMapping::of));
        let index = |pod: &PodMapping| {
            let by_source = match &pod.source {
                PodSource::Nowhere => Vec::new(),
                PodSource::StartingOn(_) => vec![PodIndex::Starting],
                PodSource::Addresses { own, node } => own.iter().chain(node).copied().map(PodIndex::Address).collect(),
            };
            by_source.into_iter().chain([PodIndex::Vnode(pod.vnode.clone())]).collect()
        };
        let nodes = Objects::of::<Node>(worker).without(WorkerNode::UNREAD);
        Self {
            pods: pods.with_labels(&ours).typed(index),
            nodes: Cache::new(nodes, |node| Some(NodeAddresses::read(&node))),
        }
    }

    pub async fn watch(&self) {
        join!(self.pods.watch(), self.nodes.watch());
    }

    pub fn is_synced(&self) -> bool {
        self.pods.is_synced() && self.nodes.is_synced()
    }
}

impl PodMapping {
    fn of(physical: PhysicalPod) -> Self {
        let [own, node] = ["podIP", "hostIP"].map(|field| pod::addresses(&physical.status, field));
        let source = if physical.is_finished() || !physical.is_placed() {
            PodSource::Nowhere
        } else if own.is_empty() {
            PodSource::StartingOn(physical.node)
        } else {
            PodSource::Addresses { own: own.into(), node: node.into() }
        };
        let PhysicalPod { vnode, name, uid, of, created, .. } = physical;
        Self { vnode, name, uid, of, created, source }
    }
}

impl NodeAddresses {
    fn read(node: &Object) -> Self {
        let status = &node.data["status"];
        let kubelet = || {
            let address = json::find(&status["addresses"], "type", "InternalIP")["address"].as_str()?.parse().ok()?;
            let port = status["daemonEndpoints"]["kubeletEndpoint"]["Port"].as_u64()?.try_into().ok()?;
            Some(SocketAddr::new(address, port))
        };
        let ranges = json::items(&node.data["spec"]["podCIDRs"]).filter_map(|range| range.as_str()?.parse().ok());
        Self { kubelet: kubelet(), pod_ranges: ranges.collect() }
    }
}
