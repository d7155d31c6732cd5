//! What the probe of the worker and the check of the watches last found.

use kubeocean_runtime::Signal;

use crate::model::health::{CacheHealth, WorkerHealth};

#[derive(Default)]
pub struct Health {
    pub worker: Signal<WorkerHealth>,
    pub caches: Signal<CacheHealth>,
}
