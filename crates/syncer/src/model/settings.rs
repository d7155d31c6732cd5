//! The binding and the flags, as far as they steer the controllers.

use kubeocean_api::binding::BindingSpec;
use kubeocean_leasing::{Invalid, selector::Selector};

/// What stays the same while the syncer runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    pub binding_name: String,
    pub binding_uid: String,
    pub cluster_id: String,
    pub cluster_domain: String,
    /// The namespace that the syncer runs in.
    pub own_namespace: String,
    pub open_metrics_port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub identity: Identity,
    pub spec: BindingSpec,
    pub node_selector: Result<Selector, Invalid>,
    pub namespace_selector: Result<Selector, Invalid>,
    /// Whether the binding has the syncer's finalizer, and so cannot vanish before the syncer has cleaned up.
    pub has_finalizer: bool,
    pub is_unbinding: bool,
    pub abandons_worker: bool,
}

impl Settings {
    /// The settings of a binding that is not being deleted and has no finalizer yet.
    pub fn new(identity: Identity, spec: BindingSpec) -> Self {
        Self {
            node_selector: Selector::read(spec.node_selector.as_ref()),
            namespace_selector: Selector::read_namespaces(spec.namespace_selector.as_ref()),
            has_finalizer: false,
            is_unbinding: false,
            abandons_worker: false,
            identity,
            spec,
        }
    }
}
