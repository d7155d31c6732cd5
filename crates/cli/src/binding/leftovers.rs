//! What a worker still has after a binding is gone. Deleting the mount namespace leaves all that is cluster-scoped.

use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    core::v1::{Namespace, PersistentVolume},
    rbac::v1::{ClusterRole, ClusterRoleBinding},
    scheduling::v1::PriorityClass,
};
use kube::{Resource, ResourceExt};
use kubeocean_api::keys::label;
use kubeocean_runtime::DeleteParams;

use super::release::WORKER_CHART_SELECTOR;
use crate::cluster::Cluster;

/// What [`list`] would look for, for when there is no context to look with.
pub const UNSEEN: &str = "the worker chart's ClusterRole, ClusterRoleBinding, PriorityClass, admission policies and \
                          Helm release, and any copies of PersistentVolumes";

/// Whether the mount namespace is gone or going, and with it the credential and every leased pod.
pub async fn is_revoked(worker: &Cluster, mount_namespace: &str) -> anyhow::Result<bool> {
    let namespace = worker.get::<Namespace>("", mount_namespace).await?;
    Ok(namespace.is_none_or(|namespace| namespace.metadata.deletion_timestamp.is_some()))
}

/// Deletes the syncer's copies of volumes, once their claims have gone with the mount namespace. A copy's reclaim
/// policy is `Retain`, so the data stays.
pub async fn delete_volumes(worker: &Cluster, mount_namespace: &str) -> anyhow::Result<()> {
    if !is_revoked(worker, mount_namespace).await? {
        return Ok(());
    }
    for volume in worker.list::<PersistentVolume>("", label::BINDING_UID).await? {
        let spec = &volume.data["spec"];
        if spec["claimRef"]["namespace"] == mount_namespace && spec["persistentVolumeReclaimPolicy"] == "Retain" {
            let (name, uid) = (volume.name_any(), volume.uid().unwrap_or_default());
            worker.objects::<PersistentVolume>("").delete(&name, &uid, DeleteParams::default()).await?;
        }
    }
    Ok(())
}

/// The cluster-scoped objects of the worker chart and the syncer, such as `ClusterRole kubeocean-syncer`.
pub async fn list(worker: &Cluster) -> Vec<String> {
    [
        of_kind::<Namespace>(worker, WORKER_CHART_SELECTOR).await,
        of_kind::<ClusterRole>(worker, WORKER_CHART_SELECTOR).await,
        of_kind::<ClusterRoleBinding>(worker, WORKER_CHART_SELECTOR).await,
        of_kind::<PriorityClass>(worker, WORKER_CHART_SELECTOR).await,
        of_kind::<ValidatingAdmissionPolicy>(worker, WORKER_CHART_SELECTOR).await,
        of_kind::<ValidatingAdmissionPolicyBinding>(worker, WORKER_CHART_SELECTOR).await,
        of_kind::<PersistentVolume>(worker, label::BINDING_UID).await,
    ]
    .concat()
}

async fn of_kind<K: Resource<DynamicType = ()>>(worker: &Cluster, selector: &str) -> Vec<String> {
    let kind = K::kind(&());
    let Ok(objects) = worker.list_metadata::<K>("", selector).await else {
        return vec![format!("any {kind} with the label {selector}, which could not be listed")];
    };
    let staying = objects.into_iter().filter(|object| object.deletion_timestamp.is_none());
    staying.map(|object| format!("{kind} {}", object.name.unwrap_or_default())).collect()
}
