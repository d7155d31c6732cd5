//! What the three kinds have in common as cached objects.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Resource, ResourceExt};
use kubeocean_api::nodegroup::FINALIZER;
use kubeocean_runtime::{ApiError, Cache, Object, Objects, cache};
use kubeocean_translate::json::merge_patch;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::problem::Problem;

pub const READY: &str = "Ready";

pub trait Record: Resource<DynamicType = ()> + DeserializeOwned + PartialEq + Sized {
    /// Only an object stored under another schema can be unreadable. It is logged and skipped.
    fn read(mut object: Object) -> Option<Self> {
        object.metadata.managed_fields = None;
        let report =
            |error: &_| tracing::error!(kind = %Self::kind(&()), name = object.name_any(), %error, "cannot read");
        serde_json::from_value(json!(object)).inspect_err(report).ok()
    }

    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn home(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn id(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn key(&self) -> String {
        cache::key(self.meta())
    }

    /// The key of another object in its namespace.
    fn sibling(&self, name: &str) -> String {
        format!("{}/{name}", self.home())
    }

    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn is_protected(&self) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
    }

    /// Any value but a plain no counts, so that `hold=yes` or a bare `hold=` holds.
    fn is_flagged(&self, annotation: &str) -> bool {
        let value = self.annotations().get(annotation).map(|value| value.trim().to_ascii_lowercase());
        value.is_some_and(|value| !["false", "no", "off", "0"].contains(&value.as_str()))
    }
}

impl<K: Resource<DynamicType = ()> + DeserializeOwned + PartialEq> Record for K {}

fn objects<K: Record>(cache: &Cache<K>, record: &K) -> Objects {
    cache.objects().within(record.home())
}

/// Adds or removes our finalizer, if that changes anything.
pub async fn protect<K: Record>(cache: &Cache<K>, record: &K, wanted: bool) -> Result<(), ApiError> {
    if record.is_protected() == wanted {
        return Ok(());
    }
    let others = record.finalizers().iter().map(String::as_str).filter(|other| *other != FINALIZER);
    let finalizers: Vec<_> = others.chain(wanted.then_some(FINALIZER)).collect();
    let patch = json!({ "metadata": { "resourceVersion": record.resource_version(), "finalizers": finalizers } });
    // Not absorbed: the answer to taking off the last finalizer is an object that no longer exists.
    match objects(cache, record).patch(record.name(), &patch).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

/// Writes a status that differs, unless the object has changed since it was read. Returns what was written.
pub async fn write_status<K: Record, S: Serialize>(
    cache: &Cache<K>,
    record: &K,
    previous: Option<&S>,
    next: &S,
) -> Result<Option<Arc<K>>, ApiError> {
    let Some(status) = merge_patch(&json!(previous), &json!(next)) else { return Ok(None) };
    let patch = json!({ "metadata": { "resourceVersion": record.resource_version() }, "status": status });
    cache.write_through(objects(cache, record).patch_status(record.name(), &patch)).await
}

/// Why the condition `Ready` is not true, if it says.
pub fn complaint(conditions: &[Condition]) -> Option<Problem> {
    let ready = conditions.iter().find(|condition| condition.type_ == READY && condition.status != "True")?;
    Some(Problem::new(&ready.reason, &ready.message))
}
