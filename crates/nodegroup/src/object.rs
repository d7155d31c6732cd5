//! Reading and writing WorkerClusters, NodeGroups and WorkerMachines.

use std::hash::Hash;

use kube::{Resource, ResourceExt};
use kubeocean_api::nodegroup::{
    FINALIZER, WorkerMachine,
    group::Template,
    machine::{Host, Phase},
};
use kubeocean_runtime::{ApiError, Cache, Object, Objects, fingerprint};
use kubeocean_translate::json::merge_patch;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

pub trait ObjectExt: Resource<DynamicType = ()> + DeserializeOwned + PartialEq + Sized {
    /// Logs an object that does not fit the type, and returns `None`. It must have been stored under another schema.
    fn decode(mut object: Object) -> Option<Self> {
        object.metadata.managed_fields = None;
        let report =
            |error: &_| tracing::error!(kind = %Self::kind(&()), name = object.name_any(), %error, "cannot read");
        serde_json::from_value(json!(object)).inspect_err(report).ok()
    }

    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn namespace_str(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn uid_str(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
    }

    /// Any value but a clear "no" counts as true, so that `hold=yes` and an empty `hold=` both work.
    fn is_annotation_true(&self, annotation: &str) -> bool {
        let value = self.annotations().get(annotation).map(|value| value.trim().to_ascii_lowercase());
        value.is_some_and(|value| !["false", "no", "off", "0"].contains(&value.as_str()))
    }
}

impl<K: Resource<DynamicType = ()> + DeserializeOwned + PartialEq> ObjectExt for K {}

/// The fields of a machine's stored status, which is absent until the first reconcile.
pub trait MachineExt {
    fn phase(&self) -> Phase;
    fn host(&self) -> Option<&Host>;
    fn node_name(&self) -> Option<&str>;
}

impl MachineExt for WorkerMachine {
    fn phase(&self) -> Phase {
        self.status.as_ref().and_then(|status| status.phase).unwrap_or_default()
    }

    fn host(&self) -> Option<&Host> {
        self.status.as_ref()?.host.as_ref()
    }

    fn node_name(&self) -> Option<&str> {
        self.status.as_ref()?.node_name.as_deref()
    }
}

/// A digest by which a group's status says which template it is about.
pub fn template_hash(template: &Template) -> String {
    format!("{:.16}", fingerprint(json!(template).to_string()))
}

/// Adds or removes our finalizer. Writes nothing if the object is already as wanted.
pub async fn set_finalizer<T: ObjectExt>(objects: &Objects, object: &T, wanted: bool) -> Result<(), ApiError> {
    if object.has_finalizer() == wanted {
        return Ok(());
    }
    let others = object.finalizers().iter().map(String::as_str).filter(|other| *other != FINALIZER);
    let finalizers: Vec<_> = others.chain(wanted.then_some(FINALIZER)).collect();
    let patch = json!({ "metadata": { "resourceVersion": object.resource_version(), "finalizers": finalizers } });
    let why = if wanted { "adding the finalizer" } else { "removing the finalizer: cleanup is complete" };
    // The response is not cached: after the last finalizer is removed, it shows an object that no longer exists.
    match objects.within(object.namespace_str()).because(why).patch(object.name(), &patch).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

/// Writes the status if it differs. Fails with a conflict if the object has changed since it was read.
pub async fn write_status<T: ObjectExt, S: Serialize>(
    cache: &Cache<T, impl AsRef<str>, impl Ord + Hash>,
    object: &T,
    previous: Option<&S>,
    next: &S,
    why: &str,
) -> Result<(), ApiError> {
    let Some(status) = merge_patch(&json!(previous), &json!(next)) else { return Ok(()) };
    let patch = json!({ "metadata": { "resourceVersion": object.resource_version() }, "status": status });
    let objects = cache.objects().within(object.namespace_str()).because(why);
    cache.write_through(objects.patch_status(object.name(), &patch)).await.map(drop)
}
