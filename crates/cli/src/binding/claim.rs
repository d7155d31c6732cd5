//! Whether a cluster is free to be, or already is, a binding's worker.

use kubeocean_runtime::Binding;

use crate::cluster::Cluster;

pub enum Conflict {
    /// The binding has claimed a different cluster.
    OtherWorker,
    /// The anchor is claimed by the binding with this name, which may be in another computing cluster.
    OtherBinding(String),
}

/// `binding` is `None` when it does not exist. Any claim on the anchor is then a conflict.
pub async fn conflict(
    worker: &Cluster,
    mount_namespace: &str,
    binding: Option<&Binding>,
) -> anyhow::Result<Option<Conflict>> {
    if let Some(binding) = binding
        && !worker.may_serve(binding).await?
    {
        return Ok(Some(Conflict::OtherWorker));
    }
    let Some(claim) = worker.anchor(mount_namespace).await?.and_then(|anchor| anchor.claim) else { return Ok(None) };
    if binding.is_some_and(|binding| binding.uid() == claim.binding_uid) {
        return Ok(None);
    }
    Ok(Some(Conflict::OtherBinding(claim.binding_name)))
}
