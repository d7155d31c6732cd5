//! What the computing cluster's scheduler needs beside a vnode: its CSINode, and its host-port placeholder.
//!
//! The vnode owns both, so they go when it does.

use kubeocean_api::{keys::label, names::PLACEHOLDER_NAMESPACE};
use kubeocean_runtime::{DeleteParams, Object, Requeue};
use kubeocean_translate::{
    json,
    node::{Vnode, host_ports},
    pod::PackedVirtual,
};
use serde_json::{Value, json};

use crate::{state::Syncer, worker::WorkerPod};

/// Says which in-tree volume plugins a node has moved to CSI.
const MIGRATED_PLUGINS: &str = "storage.alpha.kubernetes.io/migrated-plugins";

#[derive(Debug, PartialEq)]
pub struct CsiNode {
    pub name: String,
    uid: String,
    is_managed: bool,
    owner_uid: Option<String>,
    /// The spec, and the one annotation that goes with it.
    content: (Value, Option<String>),
}

impl CsiNode {
    pub fn read(mut object: Object) -> Option<Self> {
        let metadata = object.metadata;
        Some(Self {
            name: metadata.name?,
            uid: metadata.uid?,
            is_managed: metadata.labels.is_some_and(|labels| labels.contains_key(label::MANAGED_BY)),
            owner_uid: metadata.owner_references.and_then(|mut owners| owners.pop()).map(|owner| owner.uid),
            content: (
                json::take(&mut object.data, "spec"),
                metadata.annotations.and_then(|mut all| all.remove(MIGRATED_PLUGINS)),
            ),
        })
    }
}

pub async fn reconcile(syncer: &Syncer, node: String) -> anyhow::Result<Requeue> {
    if let Some(vnode) = syncer.vnode_of(&node).filter(|vnode| !vnode.is_deleting) {
        let (csi_node, placeholder) =
            futures::join!(sync_csi_node(syncer, &node, &vnode), sync_placeholder(syncer, &node, &vnode));
        csi_node.and(placeholder)?;
    }
    Ok(Requeue::ON_CHANGE)
}

async fn sync_csi_node(syncer: &Syncer, node: &str, vnode: &Vnode) -> anyhow::Result<()> {
    let (mirrors, source) = (&syncer.computing.csi_nodes, syncer.worker.csi_nodes.get(node));
    match (mirrors.get(&vnode.name), source) {
        (Some(mirror), source) => {
            let is_current = mirror.owner_uid.as_ref() == Some(&vnode.uid)
                && source.is_some_and(|source| source.content == mirror.content);
            // A driver's entry cannot be changed in place.
            if mirror.is_managed && !is_current {
                mirrors.objects().delete(&mirror.name, &mirror.uid, DeleteParams::default()).await?;
            }
        }
        (None, Some(source)) => {
            let (spec, plugins) = &source.content;
            let metadata = json!({
                "name": vnode.name,
                "labels": { label::MANAGED_BY: label::KUBEOCEAN, label::CLUSTER_ID: syncer.cluster_id },
                "annotations": plugins.as_ref().map(|plugins| json!({ MIGRATED_PLUGINS: plugins })),
                "ownerReferences": [vnode.owner_reference()],
            });
            mirrors.write_through(mirrors.objects().create(&json!({ "metadata": metadata, "spec": spec }))).await?;
        }
        (None, None) => {}
    }
    Ok(())
}

async fn sync_placeholder(syncer: &Syncer, node: &str, vnode: &Vnode) -> anyhow::Result<()> {
    let held = |pod: &WorkerPod| match pod {
        WorkerPod::Owners { host_ports, .. } => host_ports.clone(),
        WorkerPod::Leased(_) => Vec::new(),
    };
    let wanted =
        host_ports::placeholder(vnode, &syncer.worker.pods.find(node).iter().flat_map(|pod| held(pod)).collect());
    let (pods, objects) = (&syncer.computing.pods, syncer.computing.pods.objects().within(PLACEHOLDER_NAMESPACE));
    let is_wanted = |pod: &PackedVirtual| {
        !pod.is_finished() && wanted.as_ref().is_some_and(|wanted| wanted["metadata"]["name"] == pod.id.name)
    };
    let present: Vec<_> = pods.find(&vnode.name).into_iter().filter(|pod| pod.is_placeholder).collect();
    // The new one first, so that ports held throughout never look free.
    if let Some(wanted) =
        wanted.as_ref().filter(|wanted| !present.iter().any(|pod| wanted["metadata"]["name"] == pod.id.name))
    {
        pods.write_through(objects.create(wanted)).await?;
    }
    for outdated in present.iter().filter(|pod| !is_wanted(pod)) {
        objects.delete(&outdated.id.name, &outdated.id.uid, DeleteParams::default().grace_period(0)).await?;
    }
    Ok(())
}
