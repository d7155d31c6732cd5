//! Deletions that wait for a finalizer that kubeocean did not add, and so will not remove.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{ConfigMap, PersistentVolume, PersistentVolumeClaim, Pod, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::Resource;
use kubeocean_api::keys::{finalizer, label};
use kubeocean_runtime::{Binding, cache};
use kubeocean_translate::{
    copies::Purpose,
    pod::{PodId, VirtualPod, references::Kind},
};

use super::{Finding, Level};
use crate::cluster::Cluster;

const OURS: [&str; 3] = [finalizer::MANAGER, finalizer::SYNCER, finalizer::VNODE];
/// Kubernetes removes these by itself once nothing uses the claim or volume.
const STORAGE_PROTECTION: [&str; 2] = ["kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"];

/// What an object is to kubeocean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Binding,
    Vnode,
    VirtualPod,
    PhysicalPod,
    /// A copy in the mount namespace, or a pod's token Secret.
    Copy(Kind),
    VolumeCopy,
}

/// An object that has been deleted, and that foreign finalizers keep.
#[derive(Debug)]
pub struct BlockedDeletion {
    role: Role,
    metadata: ObjectMeta,
    finalizers: Vec<String>,
}

impl BlockedDeletion {
    pub fn of(role: Role, metadata: &ObjectMeta, now: Timestamp) -> Option<Self> {
        let deleted = metadata.deletion_timestamp.as_ref()?.0;
        // Until its grace period ends, a pod waits for its containers.
        if metadata.deletion_grace_period_seconds > Some(0) && deleted > now {
            return None;
        }
        let foreign = metadata.finalizers.iter().flatten().filter(|name| !OURS.contains(&name.as_str()));
        let finalizers: Vec<_> = foreign.cloned().collect();
        (!finalizers.is_empty()).then(|| Self { role, metadata: metadata.clone(), finalizers })
    }

    /// Whether this object of the worker keeps the pod from starting, from ending or from seeing new data.
    pub fn affects(&self, pod: &VirtualPod, binding_uid: &str) -> bool {
        // The objects of an earlier pod with the same name hold the names that this pod's need.
        let is_namesake = |owner: PodId| owner.key() == pod.id.key();
        let kind = match self.role {
            Role::Copy(kind) => kind,
            Role::VolumeCopy => Kind::Claim,
            _ => return PodId::behind(&self.metadata, binding_uid).is_some_and(is_namesake),
        };
        match Purpose::read(kind, &self.metadata, binding_uid) {
            Purpose::Copy(original) => pod.references.contains(&original),
            Purpose::Tokens { of, .. } => is_namesake(of),
            Purpose::Foreign => false,
        }
    }

    pub fn finding(&self) -> Finding {
        let key = cache::key(&self.metadata);
        let object = match self.role {
            Role::Binding => format!("the ClusterBinding {key}"),
            Role::Vnode => format!("the vnode {key}"),
            Role::VirtualPod => format!("the pod {key}"),
            Role::PhysicalPod => format!("the worker's physical pod {key}"),
            Role::Copy(Kind::Claim) => format!("the worker's PersistentVolumeClaim {key}"),
            Role::Copy(kind) => format!("the worker's {kind:?} {key}"),
            Role::VolumeCopy => format!("the worker's PersistentVolume {key}"),
        };
        let waits = format!("{object} is deleted, and waits for the finalizer {}", self.finalizers.join(" and "));
        if self.finalizers.iter().all(|name| STORAGE_PROTECTION.contains(&name.as_str())) {
            return (Level::Warning, format!("{waits}, which goes once nothing uses it"));
        }
        (Level::Error, format!("{waits}, which only its own controller or an admin removes"))
    }
}

/// The blocked deletions among the objects that the binding made in its worker.
pub async fn in_worker(worker: &Cluster, binding: &Binding, now: Timestamp) -> anyhow::Result<Vec<BlockedDeletion>> {
    let mount = binding.0.spec.mount_namespace();
    let search = Search { worker, labels: format!("{}={}", label::BINDING_UID, binding.uid()), now };
    let mut blocked = search.among::<Pod>(Role::PhysicalPod, mount).await?;
    blocked.extend(search.among::<ConfigMap>(Role::Copy(Kind::ConfigMap), mount).await?);
    blocked.extend(search.among::<Secret>(Role::Copy(Kind::Secret), mount).await?);
    // Without the owner's consent to storage, the credential may not list claims or volumes.
    if worker.anchor(mount).await?.is_some_and(|anchor| anchor.allows_storage) {
        blocked.extend(search.among::<PersistentVolumeClaim>(Role::Copy(Kind::Claim), mount).await?);
        blocked.extend(search.among::<PersistentVolume>(Role::VolumeCopy, "").await?);
    }
    Ok(blocked)
}

struct Search<'a> {
    worker: &'a Cluster,
    labels: String,
    now: Timestamp,
}

impl Search<'_> {
    async fn among<K: Resource<DynamicType = ()>>(
        &self,
        role: Role,
        namespace: &str,
    ) -> anyhow::Result<Vec<BlockedDeletion>> {
        let listed = self.worker.list_metadata::<K>(namespace, &self.labels).await?;
        Ok(listed.iter().filter_map(|metadata| BlockedDeletion::of(role, metadata, self.now)).collect())
    }
}

#[cfg(test)]
mod tests {
    use kubeocean_api::keys::annotation;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{NOW, yaml};

    fn blocked(role: Role, metadata: &str) -> Option<BlockedDeletion> {
        BlockedDeletion::of(role, &yaml(&format!("{{name: x, {metadata}}}")), NOW.parse().unwrap())
    }

    #[test]
    fn only_a_due_deletion_with_a_foreign_finalizer_is_blocked() {
        let (deleted, later) = (format!("deletionTimestamp: {NOW}"), "deletionTimestamp: 2027-01-01T12:00:30Z");
        for (metadata, expected) in [
            ("finalizers: [a.io/b]".to_owned(), None),
            (format!("{deleted}, finalizers: [kubeocean.io/vnode]"), None),
            (format!("{later}, deletionGracePeriodSeconds: 30, finalizers: [a.io/b]"), None),
            (format!("{later}, deletionGracePeriodSeconds: 0, finalizers: [a.io/b]"), Some(Level::Error)),
            (format!("{deleted}, finalizers: [kubernetes.io/pvc-protection]"), Some(Level::Warning)),
        ] {
            assert_eq!(blocked(Role::Vnode, &metadata).map(|found| found.finding().0), expected, "{metadata}");
        }
        let found = blocked(Role::Vnode, &format!("{deleted}, finalizers: [a.io/b, kubeocean.io/vnode, c.io/d]"));
        let (_, message) = found.unwrap().finding();
        assert!(message.starts_with("the vnode x is deleted, and waits for the finalizer a.io/b and c.io/d,"));
    }

    #[test]
    fn a_pod_waits_only_for_its_own_physical_pod_tokens_and_copies() {
        let metadata = yaml(&format!("{{name: app, namespace: team, uid: u, creationTimestamp: {NOW}}}"));
        let spec = yaml("spec: {volumes: [{configMap: {name: settings}}, {persistentVolumeClaim: {claimName: data}}]}");
        let pod = VirtualPod::read(metadata, spec).unwrap();
        let of_pod =
            |name: &str| json!(PodId { name: name.into(), uid: "earlier".into(), ..pod.id.clone() }.annotations());
        let copy_of = |name| json!({ annotation::VIRTUAL_NAMESPACE: "team", annotation::VIRTUAL_NAME: name });
        for (role, annotations, expected) in [
            (Role::PhysicalPod, of_pod("app"), true),
            (Role::PhysicalPod, of_pod("other"), false),
            (Role::Copy(Kind::Secret), of_pod("app"), true),
            (Role::Copy(Kind::ConfigMap), copy_of("settings"), true),
            (Role::Copy(Kind::ConfigMap), copy_of("other"), false),
            (Role::Copy(Kind::Secret), copy_of("settings"), false),
            (Role::VolumeCopy, copy_of("data"), true),
        ] {
            let labels = json!({ label::BINDING_UID: "ours" });
            let metadata =
                format!("deletionTimestamp: {NOW}, finalizers: [f], labels: {labels}, annotations: {annotations}");
            assert_eq!(blocked(role, &metadata).unwrap().affects(&pod, "ours"), expected, "{role:?} {annotations}");
        }
    }
}
