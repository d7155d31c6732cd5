//! Which change enqueues which binding or certificate request.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kubeocean_api::binding::syncer_condition;
use kubeocean_runtime::{Binding, Objects, cache};

use crate::{state::Manager, status::false_condition};

pub fn subscribe(shared: &Arc<Manager>) {
    let manager = shared.clone();
    shared.bindings.subscribe(move |old, new| {
        manager.update_binding_gauge();
        if let (Some(old), Some(new)) = (old, new)
            && inputs(old) == inputs(new)
        {
            return;
        }
        if let Some(gone) = old.filter(|old| new.is_none_or(|new| new.uid() != old.uid())) {
            manager.abandoned_since.lock().remove(gone.uid());
        }
        for binding in old.into_iter().chain(new) {
            manager.queue.enqueue(binding.name().to_owned());
            // A binding with the same clusterID may be waiting for this one to go.
            enqueue_where(&manager, |rival| rival.0.spec.cluster_id == binding.0.spec.cluster_id);
        }
    });
    for cache in shared.owned() {
        let manager = shared.clone();
        cache.subscribe(move |old, new| {
            old.into_iter().chain(new).for_each(|owned| manager.queue.enqueue(owned.binding_name.clone()));
            if let (Some(gone), None) = (old, new) {
                manager.applied.lock().remove(&gone.uid);
            }
        });
    }
    let manager = shared.clone();
    shared.pods.subscribe(move |old, new| {
        let Some(pod) = new.or(old) else { return };
        enqueue_where(&manager, |binding| binding.uid() == pod.binding_uid);
        for request in manager.requests.find(&pod.binding_uid) {
            manager.approvals.enqueue(request.name.clone());
        }
    });
    let manager = shared.clone();
    shared.requests.subscribe(move |_, new| {
        if let Some(request) = new {
            manager.approvals.enqueue(request.name.clone());
        }
    });
}

/// Makes a binding read its credential again when its Secret changes. Never returns.
pub async fn watch_secrets(manager: &Manager) {
    // `None` follows a list, before which any Secret may have changed.
    let on_change = |changed: Option<&ObjectMeta>| {
        let is_affected = |binding: &Binding| {
            let own = &binding.0.spec.secret_ref;
            changed.is_none_or(|secret| {
                secret.name.as_ref() == Some(&own.name) && secret.namespace.as_ref() == Some(&own.namespace)
            })
        };
        for binding in manager.bindings_where(is_affected) {
            manager.connections.forget(binding.name());
            manager.queue.enqueue(binding.name().to_owned());
        }
    };
    cache::MetadataWatch::new(Objects::of::<Secret>(&manager.client)).watch(on_change).await;
}

fn enqueue_where(manager: &Manager, test: impl Fn(&Binding) -> bool) {
    manager.bindings_where(test).iter().for_each(|binding| manager.queue.enqueue(binding.name().to_owned()));
}

/// What a reconcile reads of a binding. The manager's own status writes change none of it, but for the first.
fn inputs(binding: &Binding) -> impl PartialEq {
    let metadata = &binding.0.metadata;
    let syncer_reports = binding.0.status.as_ref().map(|status| {
        [syncer_condition::CACHES_SYNCED, syncer_condition::CLEANED_UP].map(|type_| false_condition(status, type_))
    });
    (&metadata.uid, metadata.generation, &metadata.finalizers, &metadata.annotations, syncer_reports)
}
