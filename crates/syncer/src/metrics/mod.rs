//! The syncer's own series. Those that the Go kubeocean has too keep its names.

mod census;
pub mod meter;

use std::time::Instant;

use kubeocean_runtime::metrics::{Counter, Histogram};

use crate::state::Syncer;

const BINDING: &[&str] = &["clusterbinding"];

pub static CREATE_ATTEMPTS: Counter =
    Counter::new("kubeocean_syncer_create_pod_total", "Attempts to create a physical pod.", BINDING);
pub static CREATE_ERRORS: Counter =
    Counter::new("kubeocean_syncer_create_pod_errors_total", "Attempts that failed.", BINDING);
pub static CREATED: Counter = Counter::new("kubeocean_syncer_pod_created_total", "Physical pods created.", BINDING);
pub static MARKED_FAILED: Counter =
    Counter::new("kubeocean_syncer_pod_created_failed_total", "Virtual pods that the syncer marked Failed.", BINDING);
pub static RECLAIMS: Counter =
    Counter::new("kubeocean_syncer_reclaims_total", "Pods evicted to give capacity back.", BINDING);
static START_DELAY: Histogram =
    Histogram::new("kubeocean_syncer_pod_start_seconds", "From a pod's binding to a vnode until it runs.", BINDING);

/// The API's times are whole seconds, so finer buckets would say nothing.
pub fn observe_start(syncer: &Syncer, seconds: f64) {
    START_DELAY.observe(&[&syncer.name], &[1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0], seconds);
}

pub fn refresh(syncer: &Syncer) {
    // From zero, so that the first increase is seen as one.
    for counter in [&CREATE_ATTEMPTS, &CREATE_ERRORS, &CREATED, &MARKED_FAILED, &RECLAIMS] {
        counter.add(&[&syncer.name], 0.0);
    }
    [&syncer.lent, &syncer.used].iter().for_each(|meter| meter.bring_up_to(Instant::now()));
    census::take(syncer);
}
