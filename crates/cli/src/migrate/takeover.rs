//! The writes of a migration, in an order in which it can stop anywhere.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, ensure};
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        coordination::v1::Lease,
        core::v1::{ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Pod, Secret, Service},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Resource, ResourceExt};
use kubeocean_api::{
    ResourceLeasingPolicy,
    keys::{annotation, label},
};
use kubeocean_leasing::policy::Policy;
use kubeocean_runtime::{Binding, DeleteParams, Object};
use kubeocean_translate::{
    Labels,
    anchor::Anchor,
    json, names,
    pod::{VirtualPod, physical},
};
use serde_json::{Value, json};

use super::{legacy_selector, marks};
use crate::{
    cluster::{Cluster, wait_for},
    conditions::{self, READY},
    output::progress,
};

/// The annotations by which a copy names its original.
const ORIGIN: [&str; 2] = [annotation::VIRTUAL_NAMESPACE, annotation::VIRTUAL_NAME];

/// Each of the binding's physical pods, with its virtual pod if that still exists.
pub async fn pair_pods(
    computing: &Cluster,
    binding: &Binding,
    physical: Vec<Object>,
) -> anyhow::Result<Vec<(Object, Option<VirtualPod>)>> {
    let listed =
        computing.list::<Pod>("", "").await?.into_iter().filter_map(|pod| VirtualPod::read(pod.metadata, pod.data));
    let mut by_uid: HashMap<_, _> = listed.map(|pod| (pod.id.uid.clone(), pod)).collect();
    let prefix = names::vnode_prefix(&binding.0.spec.cluster_id);
    let mut pairs = Vec::new();
    for pod in physical {
        let annotated = |key| pod.annotations().get(key).map_or("", String::as_str);
        // Copies do not say which binding made them, so those that another binding's pods need would be removed.
        ensure!(
            annotated(annotation::VIRTUAL_NODE_NAME).starts_with(&prefix)
                || annotated(annotation::VIRTUAL_NODE_NAME).is_empty(),
            "the physical pod {} belongs to another binding. A worker can serve only one: remove the other first",
            pod.name_any()
        );
        let of = by_uid.remove(annotated(annotation::VIRTUAL_POD_UID));
        pairs.push((pod, of));
    }
    Ok(pairs)
}

pub async fn vnodes(computing: &Cluster, binding: &Binding) -> anyhow::Result<Vec<Object>> {
    computing.list::<Node>("", &format!("{}={}", label::CLUSTER_ID, binding.0.spec.cluster_id)).await
}

/// Selects the Deployments and Services of the binding's Go syncer and proxier.
fn go_servers(binding: &Binding) -> String {
    let name = names::label_value(binding.name());
    format!("{}={name},!{},app.kubernetes.io/managed-by=kubeocean-manager", label::CLUSTER_BINDING, label::BINDING_UID)
}

/// Whether the binding has our servers, and none of the Go ones.
pub async fn has_only_our_servers(computing: &Cluster, binding: &Binding) -> anyhow::Result<bool> {
    let ours = computing.list_metadata::<Deployment>("", &format!("{}={}", label::BINDING_UID, binding.uid())).await?;
    Ok(!ours.is_empty() && computing.list_metadata::<Deployment>("", &go_servers(binding)).await?.is_empty())
}

pub async fn run(computing: &Cluster, worker: &Cluster, binding: &Binding, cluster_domain: &str) -> anyhow::Result<()> {
    let crd = computing.get::<CustomResourceDefinition>("", "clusterbindings.cloud.tencent.com").await?;
    let is_upgraded = crd.is_some_and(|crd| crd.data.to_string().contains("insecureSkipKubeletTLSVerify"));
    ensure!(is_upgraded, "first upgrade the computing cluster's chart: the Go manager would start its syncer again");
    let anchor = claimed_anchor(worker, binding).await?;
    let written = write(computing, worker, binding, &anchor, cluster_domain).await;
    written.context("migrate stopped part of the way, and can be run again")?;
    if let Err(error) = wait_for_the_freed_names(computing, binding).await {
        progress(&format!("warning: {error:#}"));
    }
    Ok(())
}

/// The manager reports the binding as Failed until it has seen that the Go servers are gone.
async fn wait_for_the_freed_names(computing: &Cluster, binding: &Binding) -> anyhow::Result<()> {
    let poll = async || {
        let binding = computing.binding(Some(binding.name())).await?;
        let is_blocked = conditions::find(&binding, READY).is_some_and(|ready| ready.reason == "NameTaken");
        Ok(if is_blocked { Err("it has not started the new servers yet".to_owned()) } else { Ok(()) })
    };
    wait_for("the manager", Duration::from_secs(60), poll).await
}

async fn write(
    computing: &Cluster,
    worker: &Cluster,
    binding: &Binding,
    anchor: &Anchor,
    cluster_domain: &str,
) -> anyhow::Result<()> {
    let (cluster_id, mount) = (&binding.0.spec.cluster_id, binding.0.spec.mount_namespace());
    progress("Stopping the Go syncer and proxier");
    let servers = go_servers(binding);
    patch_each::<Deployment>(computing, "", &servers, |_| Some(json!({ "spec": { "replicas": 0 } }))).await?;
    let own_pods =
        format!("k8s-app in (kubeocean-syncer-{cluster_id},kubeocean-proxier-{cluster_id}),!{}", label::BINDING_UID);
    let stopped = async || {
        Ok(computing
            .list::<Pod>("", &own_pods)
            .await?
            .first()
            .map_or(Ok(()), |pod| Err(format!("{} still runs", pod.name_any()))))
    };
    wait_for("them to stop", Duration::from_secs(120), stopped).await?;
    // The Go syncer keeps its Lease when it stops. Ours would wait that out, while the vnodes get no heartbeats.
    for server in computing.list::<Deployment>("", &servers).await? {
        if let Some(lease) = computing.get::<Lease>(&server.namespace().unwrap_or_default(), &server.name_any()).await?
        {
            delete_one::<Lease>(computing, &lease).await?;
        }
    }

    progress("Taking over the objects in the worker");
    adopt(computing, worker, binding, anchor, cluster_domain).await?;
    progress("Removing the old marks and finalizers");
    patch_each::<Node>(worker, "", marks::POLICY_APPLIED, |node| {
        marks::removal_patch(node, &[marks::POLICY_APPLIED], &[], "")
    })
    .await?;
    let policy_patch = |policy: &Object| {
        // A policy that is being deleted is cleaned too, since this finalizer is what holds it.
        if Policy::from_object(&policy.metadata, &policy.data["spec"]).binding() != binding.name() {
            return None;
        }
        marks::removal_patch(policy, &[], &[], marks::POLICY_FINALIZER)
    };
    patch_each::<ResourceLeasingPolicy>(worker, "", "", policy_patch).await?;
    for vnode in vnodes(computing, binding).await? {
        if let Some(patch) = marks::vnode_patch(&vnode, &binding.0.spec) {
            patch_one::<Node>(computing, &vnode, &patch).await?;
        }
    }
    let pod_patch = |pod: &Object| {
        let is_leased =
            pod.annotations().get(annotation::PHYSICAL_POD_NAMESPACE).is_some_and(|namespace| namespace == mount)
                && json::text(&pod.data["spec"]["nodeName"]).starts_with(&names::vnode_prefix(cluster_id));
        if !is_leased {
            return None;
        }
        marks::removal_patch(pod, &[label::MANAGED_BY], &marks::BOOKKEEPING, "")
    };
    patch_each::<Pod>(computing, "", label::MANAGED_BY, pod_patch).await?;
    let (synced, source_patch) =
        (marks::synced_by(cluster_id), |source: &Object| marks::source_patch(source, cluster_id));
    patch_each::<ConfigMap>(computing, "", &synced, source_patch).await?;
    patch_each::<Secret>(computing, "", &synced, source_patch).await?;
    patch_each::<PersistentVolumeClaim>(computing, "", &synced, source_patch).await?;
    patch_each::<PersistentVolume>(computing, "", &synced, source_patch).await?;

    delete_each::<Service>(computing, &servers).await?;
    delete_each::<Deployment>(computing, &servers).await
}

/// The manager's claim, made with the binding's own credential, proves that this is the binding's worker.
async fn claimed_anchor(worker: &Cluster, binding: &Binding) -> anyhow::Result<Anchor> {
    let poll = async || {
        let anchor = worker.anchor(binding.0.spec.mount_namespace()).await?;
        let anchor = anchor.context("first upgrade the worker's chart: the mount namespace has no anchor")?;
        let why =
            "it has not claimed this worker yet. If that lasts, check --worker-context and `kubectl get cb -o wide`";
        Ok(if anchor.serves(binding.uid()) { Ok(anchor) } else { Err(why.to_owned()) })
    };
    wait_for("the manager", Duration::from_secs(120), poll).await
}

async fn adopt(
    computing: &Cluster,
    worker: &Cluster,
    binding: &Binding,
    anchor: &Anchor,
    cluster_domain: &str,
) -> anyhow::Result<()> {
    let (mount, old) = (anchor.namespace.as_str(), legacy_selector());
    for (physical, pod) in pair_pods(computing, binding, worker.list::<Pod>(mount, &old).await?).await? {
        let pinned =
            &physical.data["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let node = physical.data["spec"]["nodeName"]
            .as_str()
            .or(pinned["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str());
        let node = node.unwrap_or_default();
        let mut patch = pod
            .and_then(|pod| physical::adoption(&pod, node, anchor, cluster_domain))
            .unwrap_or_else(|| owned_by(anchor, json!({})));
        json::take(&mut patch["metadata"], "name");
        patch["metadata"]["annotations"][annotation::NODE_NAME] = node.into();
        marks::BOOKKEEPING.iter().for_each(|key| patch["metadata"]["annotations"][key] = Value::Null);
        patch_one::<Pod>(worker, &physical, &patch).await?;
    }
    let synced = marks::synced_by(&binding.0.spec.cluster_id);
    adopt_copies::<ConfigMap>(computing, worker, anchor, &synced).await?;
    adopt_copies::<Secret>(computing, worker, anchor, &synced).await?;
    adopt_storage(computing, worker, anchor, &synced).await
}

/// `synced` selects the originals. They lose that label only after this.
async fn adopt_copies<K: Resource<DynamicType = ()>>(
    computing: &Cluster,
    worker: &Cluster,
    anchor: &Anchor,
    synced: &str,
) -> anyhow::Result<()> {
    let originals = computing.list_metadata::<K>("", synced).await?;
    let by_name: HashMap<_, _> =
        originals.iter().map(|original| ([original.namespace.as_ref(), original.name.as_ref()], original)).collect();
    let patch = |copy: &Object| {
        let original = by_name.get(&ORIGIN.map(|key| copy.annotations().get(key))).copied();
        Some(owned_by(anchor, marks::copy_patch(copy, original)))
    };
    patch_each::<K>(worker, &anchor.namespace, &legacy_selector(), patch).await
}

async fn adopt_storage(computing: &Cluster, worker: &Cluster, anchor: &Anchor, synced: &str) -> anyhow::Result<()> {
    let mut volumes = worker.list::<PersistentVolume>("", &legacy_selector()).await?;
    // A volume's copy is found through its claim, so it is patched first: a patched claim is not listed again.
    for claim in worker.list::<PersistentVolumeClaim>(&anchor.namespace, &legacy_selector()).await? {
        let position = volumes.iter().position(|volume| claim.data["spec"]["volumeName"] == volume.name_any());
        if let Some(volume) = position.map(|position| volumes.swap_remove(position)) {
            let mut patch = marks::copy_patch(&volume, None);
            for (key, value) in anchor.marks() {
                patch["metadata"]["labels"][key] = value.into();
            }
            for key in ORIGIN {
                patch["metadata"]["annotations"][key] = claim.annotations().get(key).cloned().into();
            }
            patch_one::<PersistentVolume>(worker, &volume, &patch).await?;
        }
        let patch = owned_by(anchor, marks::copy_patch(&claim, None));
        patch_one::<PersistentVolumeClaim>(worker, &claim, &patch).await?;
    }
    let originals = computing.list_metadata::<PersistentVolume>("", synced).await?;
    let originals: Vec<_> = originals.into_iter().filter_map(|original| original.name).collect();
    for volume in volumes.iter().filter(|volume| marks::is_abandoned(volume, &anchor.namespace, &originals)) {
        delete_one::<PersistentVolume>(worker, volume).await?;
    }
    Ok(())
}

/// Adds to a patch what makes an object in the mount namespace the binding's.
fn owned_by(anchor: &Anchor, mut patch: Value) -> Value {
    let mut ours = anchor.dependent("", Labels::new(), Labels::new());
    patch["metadata"]["ownerReferences"] = json::take(&mut ours, "ownerReferences");
    for (key, value) in anchor.marks() {
        patch["metadata"]["labels"][key] = value.into();
    }
    patch
}

async fn patch_one<K: Resource<DynamicType = ()>>(
    cluster: &Cluster,
    object: &Object,
    patch: &Value,
) -> anyhow::Result<()> {
    match cluster.objects::<K>(&object.namespace().unwrap_or_default()).patch(&object.name_any(), patch).await {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(()),
    }
}

async fn patch_each<K: Resource<DynamicType = ()>>(
    cluster: &Cluster,
    namespace: &str,
    labels: &str,
    patch: impl Fn(&Object) -> Option<Value>,
) -> anyhow::Result<()> {
    for object in cluster.list::<K>(namespace, labels).await? {
        if let Some(patch) = patch(&object) {
            patch_one::<K>(cluster, &object, &patch).await?;
        }
    }
    Ok(())
}

async fn delete_each<K: Resource<DynamicType = ()>>(cluster: &Cluster, labels: &str) -> anyhow::Result<()> {
    for object in cluster.list::<K>("", labels).await? {
        delete_one::<K>(cluster, &object).await?;
    }
    Ok(())
}

async fn delete_one<K: Resource<DynamicType = ()>>(cluster: &Cluster, object: &Object) -> anyhow::Result<()> {
    let objects = cluster.objects::<K>(&object.namespace().unwrap_or_default());
    objects.delete(&object.name_any(), &object.uid().unwrap_or_default(), DeleteParams::background()).await?;
    Ok(())
}
