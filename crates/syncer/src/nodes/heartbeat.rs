//! A vnode's Lease, renewed for as long as its worker node is known to report.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kubeocean_runtime::Next;
use serde_json::json;

use crate::state::Syncer;

// A kubelet's own figures.
const INTERVAL: Duration = Duration::from_secs(10);
const DURATION_SECONDS: u32 = 40;

pub async fn renew(syncer: &Syncer, node: String) -> anyhow::Result<Next> {
    let is_alive = syncer.link.is_up() && syncer.worker.nodes.get(&node).is_some_and(|node| node.is_reporting());
    let Some(vnode) = syncer.vnode_of(&node).filter(|_| is_alive) else { return Ok(Next::ON_CHANGE) };
    let pods = &syncer.computing.pods;
    // A syncer that cannot get started must not pass for one that runs pods.
    if !pods.is_synced() && pods.is_stale() {
        return Ok(Next::after(INTERVAL));
    }
    let lease = json!({
        "metadata": { "name": vnode.name, "ownerReferences": [vnode.owner_reference()] },
        "spec": { "holderIdentity": vnode.name, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": MicroTime(Timestamp::now()) },
    });
    syncer.computing.leases.apply(&vnode.name, &lease).await?;
    Ok(Next::after(INTERVAL))
}
