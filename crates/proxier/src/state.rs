//! The caches and clients that all of the proxier's requests share.

use futures::join;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Client, api::ObjectMeta};
use kubeocean_api::keys::label;
use kubeocean_runtime::{Binding, Cache, Object, Objects, credential::Credential, server::Server};
use kubeocean_translate::{compact::Compact, json, names, node::Vnode, pod::PhysicalPod};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    Options,
    auth::Authorizer,
    limits::Streams,
    metrics::{Kubelets, PodMapping},
    tls::Tls,
};

pub struct Proxier {
    pub options: Options,
    pub server: Server,
    pub binding_uid: String,
    pub binding: Cache<Binding>,
    /// Indexed by port.
    pub vnodes: Cache<ServedVnode>,
    pub vnodes_changed: watch::Sender<()>,
    /// Indexed by vnode.
    pub pods: Cache<ListedPod>,
    pub worker: Client,
    /// Indexed by vnode.
    pub physical_pods: Cache<PodMapping>,
    pub mount_namespace: String,
    pub kubelets: Kubelets,
    pub authorizer: Authorizer,
    pub tls: Tls,
    pub streams: Streams,
}

#[derive(Debug, PartialEq)]
pub struct ServedVnode {
    pub name: String,
    /// The name of its worker node.
    pub node: String,
    pub port: u16,
    address: Option<String>,
}

/// A virtual pod as `/pods` shows it.
#[derive(PartialEq)]
pub struct ListedPod {
    vnode: String,
    pub json: Compact,
}

#[derive(Serialize)]
struct PodListItem {
    metadata: ObjectMeta,
    spec: Value,
    status: Value,
}

impl ListedPod {
    fn read(mut pod: Object, prefix: &str) -> Option<Self> {
        let vnode = pod.data["spec"]["nodeName"].as_str().filter(|node| node.starts_with(prefix))?.to_owned();
        let [spec, status] = ["spec", "status"].map(|field| json::take(&mut pod.data, field));
        Some(Self { vnode, json: Compact::of(PodListItem { metadata: pod.metadata, spec, status }) })
    }
}

impl Proxier {
    pub async fn new(
        server: Server,
        binding: &Binding,
        credential: Credential,
        options: Options,
    ) -> anyhow::Result<Self> {
        let (home, worker) = (&server.client, credential.connect().await?);
        let (cluster_id, uid, mount) =
            (binding.0.spec.cluster_id.clone(), binding.uid().to_owned(), binding.0.spec.mount_namespace());
        let (prefix, ours) = (names::vnode_prefix(&cluster_id), format!("{}={uid}", label::BINDING_UID));
        let of_cluster = format!("{}={cluster_id}", label::CLUSTER_ID);
        let vnodes = Cache::new(Objects::of::<Node>(home), move |node| {
            let vnode = Vnode::read(node.metadata, &node.data)?;
            Some(ServedVnode {
                node: vnode.node_in(&cluster_id)?.to_owned(),
                name: vnode.name,
                port: vnode.port,
                address: vnode.address,
            })
        });
        let vnodes_changed = watch::Sender::new(());
        let notifier = vnodes_changed.clone();
        vnodes.subscribe(move |_, _| notifier.send_replace(()));
        let vnode_prefix = prefix.clone();
        let pods = Cache::new(Objects::of::<Pod>(home), move |pod| ListedPod::read(pod, &prefix));
        // Metrics need only a physical pod's owner and node.
        let unread = ["spec.affinity", "spec.containers", "spec.initContainers", "spec.volumes", "status"];
        let mounted = Objects::of::<Pod>(&worker).within(mount).without(unread);
        let physical_pods =
            Cache::new(mounted, move |pod| PhysicalPod::read(&pod.metadata, &pod.data, &uid).map(PodMapping::of));
        Ok(Self {
            binding_uid: binding.uid().to_owned(),
            binding: binding.cache(home),
            vnodes: vnodes.with_labels(&of_cluster).indexed_by(|vnode| vec![vnode.port.to_string()]),
            vnodes_changed,
            pods: pods
                .with_fields("spec.nodeName!=")
                .mentioning(&vnode_prefix)
                .indexed_by(|pod| vec![pod.vnode.clone()]),
            physical_pods: physical_pods.with_labels(&ours).indexed_by(|pod| vec![pod.vnode.clone()]),
            mount_namespace: mount.to_owned(),
            kubelets: Kubelets::new(&worker, credential),
            authorizer: Authorizer::new(home),
            tls: Tls::new(home, &options)?,
            streams: Streams::new(options.max_streams),
            worker,
            options,
            server,
        })
    }

    pub async fn watch(&self) {
        let for_metrics = async {
            if self.options.metrics_enabled {
                join!(self.physical_pods.watch(), self.kubelets.addresses.watch());
            }
        };
        join!(self.binding.watch(), self.vnodes.watch(), self.pods.watch(), self.tls.watch(), for_metrics);
    }

    /// Waits for the computing cluster's caches only. With the worker down, the proxier must still start and tell its
    /// callers so.
    pub async fn wait_for_cache_sync(&self) {
        join!(self.binding.synced(), self.vnodes.synced(), self.pods.synced(), self.tls.synced());
    }

    /// Waits until no vnode has this replica's address.
    pub async fn wait_for_handover(&self) {
        let (own, mut changes) = (self.options.pod_ip.to_string(), self.vnodes_changed.subscribe());
        while self.vnodes.all().iter().any(|vnode| vnode.address.as_ref() == Some(&own))
            && changes.changed().await.is_ok()
        {}
    }
}
