//! What the syncer watches in the computing cluster.

use futures::{future::join_all, join};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, Node, Pod, Service},
    discovery::v1::EndpointSlice,
    storage::v1::CSINode,
};
use kube::Client;
use kubeocean_api::keys::label;
use kubeocean_runtime::{Binding, Cache, Object, Objects, together};
use kubeocean_translate::{
    Labels,
    endpoints::{API, DNS, Mirrored, Targets},
    json, names,
    node::Vnode,
    pod::{PackedVirtual, VirtualPod},
};

use crate::nodes::companions::CsiNode;

pub struct Computing {
    pub client: Client,
    pub binding: Cache<Binding>,
    /// Every node with our prefix. Ours are indexed by their worker node and by [`port_key`].
    pub vnodes: Cache<Vnode>,
    /// Every pod on such a node, indexed by that node and by each object that it names.
    pub pods: Cache<PackedVirtual>,
    pub namespaces: Cache<Labels>,
    pub csi_nodes: Cache<CsiNode>,
    /// The addresses of the ready proxiers.
    pub proxiers: Cache<String>,
    pub services: [NeededService; 2],
    pub leases: Objects,
}

/// The API server's or the DNS Service.
pub struct NeededService {
    pub mirrored: Mirrored,
    pub slices: Cache<Targets>,
    /// The address and port of its `-intranet` twin.
    pub intranet: Cache<(String, u64)>,
}

pub fn port_key(port: u16) -> String {
    format!(":{port}")
}

impl Computing {
    pub fn new(client: &Client, binding: &Binding) -> Self {
        let (cluster_id, uid) = (binding.0.spec.cluster_id.clone(), binding.uid().to_owned());
        let prefix = names::vnode_prefix(&cluster_id);
        let mention = prefix.clone();
        let may_be_ours = move |node: Option<&str>| node.is_some_and(|node| node.starts_with(&prefix));
        let [is_vnode, is_on_vnode, is_of_vnode] = [(); 3].map(|()| may_be_ours.clone());
        let proxiers = format!("{}={uid},{}=proxier", label::BINDING_UID, label::COMPONENT);
        Self {
            client: client.clone(),
            binding: binding.cache(client),
            vnodes: Cache::new(Objects::of::<Node>(client), move |node| {
                is_vnode(node.metadata.name.as_deref()).then(|| Vnode::read(node.metadata, &node.data))?
            })
            .mentioning(&mention)
            .indexed_by(move |vnode| {
                vnode.node_in(&cluster_id).map(|node| vec![node.to_owned(), port_key(vnode.port)]).unwrap_or_default()
            }),
            pods: Cache::new(Objects::of::<Pod>(client), move |pod| {
                is_on_vnode(pod.data["spec"]["nodeName"].as_str())
                    .then(|| VirtualPod::read(pod.metadata, pod.data).map(PackedVirtual::of))?
            })
            .with_fields("spec.nodeName!=")
            .mentioning(&mention)
            .indexed_by(|pod| pod.references.iter().map(ToString::to_string).chain([pod.vnode.clone()]).collect()),
            namespaces: Cache::new(Objects::of::<Namespace>(client), |namespace| namespace.metadata.labels),
            csi_nodes: Cache::new(Objects::of::<CSINode>(client), move |node| {
                is_of_vnode(node.metadata.name.as_deref()).then(|| CsiNode::read(node))?
            }),
            proxiers: Cache::new(Objects::of::<Pod>(client).within(client.default_namespace()), ready_address)
                .with_labels(&proxiers),
            services: [API, DNS].map(|mirrored| NeededService::new(client, mirrored)),
            leases: Objects::of::<Lease>(client).within("kube-node-lease"),
        }
    }

    pub async fn watch(&self) {
        let [api, dns] = &self.services;
        together!(
            self.binding.watch(),
            self.vnodes.watch(),
            self.pods.watch(),
            self.namespaces.watch(),
            self.csi_nodes.watch(),
            self.proxiers.watch(),
            api.slices.watch(),
            api.intranet.watch(),
            dns.slices.watch(),
            dns.intranet.watch(),
        )
        .await;
    }

    pub async fn synced(&self) {
        join!(
            self.binding.synced(),
            self.vnodes.synced(),
            self.pods.synced(),
            self.namespaces.synced(),
            self.csi_nodes.synced(),
            self.proxiers.synced(),
            join_all(
                self.services.iter().map(|service| async { join!(service.slices.synced(), service.intranet.synced()) })
            ),
        );
    }
}

impl NeededService {
    fn new(client: &Client, mirrored: Mirrored) -> Self {
        let balanced = |service: Object| {
            let address = service.data["status"]["loadBalancer"]["ingress"][0]["ip"].as_str()?;
            Some((address.to_owned(), service.data["spec"]["ports"][0]["port"].as_u64()?))
        };
        Self {
            slices: Cache::new(Objects::of::<EndpointSlice>(client).within(mirrored.namespace), |slice| {
                Some(Targets::read(&slice.data))
            })
            .with_labels(&format!("kubernetes.io/service-name={}", mirrored.service)),
            intranet: Cache::new(Objects::of::<Service>(client).within(mirrored.namespace), balanced)
                .named(&mirrored.intranet_service()),
            mirrored,
        }
    }
}

fn ready_address(pod: Object) -> Option<String> {
    let status = &pod.data["status"];
    let is_ready = json::find(&status["conditions"], "type", "Ready")["status"] == "True";
    status["podIP"].as_str().filter(|_| is_ready && pod.metadata.deletion_timestamp.is_none()).map(str::to_owned)
}
