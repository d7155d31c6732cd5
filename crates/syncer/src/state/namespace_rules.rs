//! The ResourceQuotas and LimitRanges of the mount namespace.
//!
//! An older worker chart lets the syncer read neither. It then goes on without them, and the worker enforces them alone.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{LimitRange, ResourceQuota};
use kube::Client;
use kubeocean_runtime::{Cache, Objects, together};
use kubeocean_translate::json;
use serde_json::Value;

use super::optional::Optional;
use crate::model::quota::Quota;

pub struct NamespaceRules {
    pub quotas: Optional<Quota>,
    /// Each LimitRange's default requests, for those that have any.
    pub default_requests: Optional<Value>,
}

impl NamespaceRules {
    pub fn new(client: &Client, mount_namespace: &str) -> Self {
        let quotas = Objects::of::<ResourceQuota>(client).within(mount_namespace).without(["status"]);
        let ranges = Objects::of::<LimitRange>(client).within(mount_namespace);
        Self {
            quotas: Optional::new(Cache::new(quotas, |quota| {
                Some(Quota::read(quota.metadata.name?, &quota.data["spec"]))
            })),
            default_requests: Optional::new(Cache::new(ranges, |range| {
                let limits = json::items(&range.data["spec"]["limits"]);
                let defaults: Value = limits.flat_map(|limit| json::fields(&limit["defaultRequest"])).collect();
                (!json::fields(&defaults).is_empty()).then_some(defaults)
            })),
        }
    }

    pub async fn watch(&self) {
        together!(self.quotas.watch(), self.default_requests.watch()).await;
    }

    pub fn is_settled(&self) -> bool {
        self.quotas.is_settled.get() && self.default_requests.is_settled.get()
    }

    pub fn covering(&self, priority_class: &str) -> Vec<Arc<Quota>> {
        self.quotas.cache.all().into_iter().filter(|quota| quota.covers(priority_class)).collect()
    }

    /// Sorted, so that the same LimitRanges give the same list.
    pub fn defaults(&self) -> Vec<Value> {
        let mut defaults: Vec<_> = self.default_requests.cache.all().iter().map(|range| Value::clone(range)).collect();
        defaults.sort_by_cached_key(Value::to_string);
        defaults
    }
}
