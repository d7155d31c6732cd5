//! The syncer's hold on its binding: taken before it makes anything, and given up when all of that is gone.

use kubeocean_api::{binding::BindingSpec, keys::finalizer};
use kubeocean_leasing::{Invalid, selector::Selector};
use kubeocean_runtime::{Binding, Requeue};

use crate::{objects::held::Held, policies, state::Syncer};

/// The binding, as far as it steers the other reconcilers.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub spec: BindingSpec,
    pub nodes: Result<Selector, Invalid>,
    pub namespaces: Result<Selector, Invalid>,
    /// Whether the binding cannot vanish before we have cleaned up.
    pub is_held: bool,
    pub is_unbinding: bool,
    pub abandons_worker: bool,
}

impl Settings {
    pub fn of(binding: &Binding) -> Self {
        let spec = binding.0.spec.clone();
        Self {
            nodes: Selector::read(spec.node_selector.as_ref()),
            namespaces: Selector::read_namespaces(spec.namespace_selector.as_ref()),
            is_held: binding.has_finalizer(finalizer::SYNCER),
            is_unbinding: binding.is_deleting(),
            abandons_worker: binding.abandons_worker(),
            spec,
        }
    }
}

pub async fn reconcile(syncer: &Syncer) -> anyhow::Result<Requeue> {
    let cache = &syncer.computing.binding;
    let Some(binding) = cache.only() else { return Ok(Requeue::ON_CHANGE) };
    if !binding.is_deleting() {
        binding.set_finalizer(cache, finalizer::SYNCER, true).await?;
        return Ok(Requeue::ON_CHANGE);
    }
    let has_vnodes = syncer.computing.vnodes.all().iter().any(|vnode| vnode.node_in(&syncer.cluster_id).is_some());
    if has_vnodes || !binding.has_finalizer(finalizer::SYNCER) {
        return Ok(Requeue::ON_CHANGE);
    }
    match left_in_worker(syncer) {
        Some(left) if binding.abandons_worker() => {
            syncer.events.warning(binding.reference(), "WorkerAbandoned", &format!("Left in the worker: {left}"));
        }
        // Too many caches have a say to be woken by each, and unbinding is brief.
        Some(_) => return Ok(Requeue::after(std::time::Duration::from_millis(250))),
        None => {}
    }
    binding.set_finalizer(cache, finalizer::SYNCER, false).await?;
    Ok(Requeue::ON_CHANGE)
}

/// What of ours the worker still holds, if anything or if that is not known.
fn left_in_worker(syncer: &Syncer) -> Option<String> {
    let worker = &syncer.worker;
    let wants_storage = *worker.allows_storage.borrow();
    let is_listed = worker.config_maps.is_synced() && worker.secrets.is_synced() && worker.slices.is_synced();
    if !worker.is_known() || !is_listed || wants_storage != worker.has_storage() {
        return Some("whatever it held, which could not be listed".to_owned());
    }
    let ours = |cache: &kubeocean_runtime::Cache<Held>| cache.all().iter().filter(|held| held.is_ours()).count();
    let counts = [
        ("pods", worker.pods.all().iter().filter_map(|pod| pod.leased()).count()),
        ("ConfigMaps", ours(&worker.config_maps)),
        ("Secrets", ours(&worker.secrets)),
        ("claims and volumes", if wants_storage { ours(&worker.claims) + ours(&worker.volumes) } else { 0 }),
        ("EndpointSlices", worker.slices.count()),
        ("policies with an outdated status", policies::outdated(syncer).len()),
    ];
    let left: Vec<_> =
        counts.iter().filter(|(_, count)| *count > 0).map(|(kind, count)| format!("{count} {kind}")).collect();
    (!left.is_empty()).then(|| left.join(", "))
}
