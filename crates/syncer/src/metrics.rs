//! The syncer's own series, under the Go kubeocean's names.

use kubeocean_runtime::metrics::{Counter, Gauge};

const BINDING: &[&str] = &["clusterbinding"];

pub static VNODES: Gauge = Gauge::new("kubeocean_syncer_vnode_total", "Vnodes of this binding.", BINDING);
pub static CREATE_ATTEMPTS: Counter =
    Counter::new("kubeocean_syncer_create_pod_total", "Attempts to create a physical pod.", BINDING);
pub static CREATE_ERRORS: Counter =
    Counter::new("kubeocean_syncer_create_pod_errors_total", "Attempts that failed.", BINDING);
pub static CREATED: Counter = Counter::new("kubeocean_syncer_pod_created_total", "Physical pods created.", BINDING);
pub static MARKED_FAILED: Counter =
    Counter::new("kubeocean_syncer_pod_created_failed_total", "Virtual pods that the syncer marked Failed.", BINDING);
pub static RECLAIMS: Counter =
    Counter::new("kubeocean_syncer_reclaims_total", "Pods evicted to give capacity back.", BINDING);
