//! What a worker still has after a binding is gone. Deleting the mount namespace leaves all that is cluster-scoped.

use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    core::v1::{Namespace, PersistentVolume},
    rbac::v1::{ClusterRole, ClusterRoleBinding},
    scheduling::v1::PriorityClass,
};
use kube::{Resource, ResourceExt};
use kubeocean_api::{ResourceLeasingPolicy, keys::label, names::WORKER_CHART_SELECTOR};
use kubeocean_runtime::DeleteParams;
use kubeocean_translate::json;
use serde_json::json;

use crate::{cluster::Cluster, mounts};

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

/// Writes what a syncer that was abandoned could not: that its policies serve nobody.
pub async fn release_policies(worker: &Cluster, mount_namespace: &str) -> anyhow::Result<()> {
    for policy in worker.list::<ResourceLeasingPolicy>("", "").await? {
        if policy.data["status"]["mountNamespace"] == mount_namespace {
            let status = json!({
                "phase": "Pending", "mountNamespace": null, "activeTimeWindow": false, "lentNodes": 0, "matchedNodes": 0,
                "lentResources": null, "nextTransitionTime": null, "conditions": null,
            });
            worker
                .objects::<ResourceLeasingPolicy>("")
                .patch_status(&policy.name_any(), &json!({ "status": status }))
                .await?;
        }
    }
    Ok(())
}

/// The cluster-scoped objects of the borrower's release and syncer, such as `ClusterRole kubeocean-syncer`.
pub async fn list(worker: &Cluster, mount_namespace: &str) -> Vec<String> {
    let (selector, others) =
        others_left_out(worker, mount_namespace).await.unwrap_or((WORKER_CHART_SELECTOR.to_owned(), Vec::new()));
    let volumes = match worker.list::<PersistentVolume>("", label::BINDING_UID).await {
        Ok(volumes) => {
            let staying = volumes.into_iter().filter(|volume| volume.metadata.deletion_timestamp.is_none());
            let own = staying.filter(|volume| {
                !others.iter().any(|it| it == json::text(&volume.data["spec"]["claimRef"]["namespace"]))
            });
            own.map(|volume| format!("PersistentVolume {}", volume.name_any())).collect()
        }
        Err(_) => vec![unlisted("PersistentVolume", label::BINDING_UID)],
    };
    [
        of_kind::<Namespace>(worker, &selector).await,
        of_kind::<ClusterRole>(worker, &selector).await,
        of_kind::<ClusterRoleBinding>(worker, &selector).await,
        of_kind::<PriorityClass>(worker, &selector).await,
        of_kind::<ValidatingAdmissionPolicy>(worker, &selector).await,
        of_kind::<ValidatingAdmissionPolicyBinding>(worker, &selector).await,
        volumes,
    ]
    .concat()
}

/// A selector of the chart's objects but the other borrowers', and their mount namespaces.
async fn others_left_out(worker: &Cluster, mount_namespace: &str) -> anyhow::Result<(String, Vec<String>)> {
    const INSTANCE: &str = "app.kubernetes.io/instance";
    let mut others = mounts::list(worker).await?;
    others.retain(|mount| mount.namespace != mount_namespace && (mount.is_further || mount.anchor.is_some()));
    let mut selector = WORKER_CHART_SELECTOR.to_owned();
    for class in worker.list::<PriorityClass>("", WORKER_CHART_SELECTOR).await? {
        let is_anothers =
            others.iter().any(|it| mounts::further_namespace(&class) == it.is_further.then_some(&it.namespace));
        selector.extend(
            class.labels().get(INSTANCE).filter(|_| is_anothers).map(|release| format!(",{INSTANCE}!={release}")),
        );
    }
    Ok((selector, others.into_iter().map(|mount| mount.namespace).collect()))
}

fn unlisted(kind: &str, selector: &str) -> String {
    format!("any {kind} with the label {selector}, which could not be listed")
}

async fn of_kind<K: Resource<DynamicType = ()>>(worker: &Cluster, selector: &str) -> Vec<String> {
    let kind = K::kind(&());
    let Ok(objects) = worker.list_metadata::<K>("", selector).await else {
        return vec![unlisted(&kind, selector)];
    };
    let staying = objects.into_iter().filter(|object| object.deletion_timestamp.is_none());
    staying.map(|object| format!("{kind} {}", object.name.unwrap_or_default())).collect()
}
