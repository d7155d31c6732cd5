//! The owner's own figures. Amounts are in cores, bytes or devices.

use std::sync::Arc;

use kubeocean_leasing::{
    Resources,
    resources::{CPU, MEMORY},
};
use kubeocean_runtime::metrics::{Counter, Gauge, Histogram, before_each_scrape};

use crate::{
    node::{Cause, Progress},
    stores::Stores,
};

const OF_NODE: &[&str] = &["borrower", "node"];
const OF_RESOURCE: &[&str] = &["borrower", "node", "resource"];
const RECLAIM_BUCKETS: &[f64] = &[1.0, 2.0, 5.0, 10.0, 20.0, 35.0, 65.0, 125.0, 300.0, 600.0];

static LENT: Gauge = Gauge::new("kubeocean_guard_lent_resource", "The lease of an open node.", OF_RESOURCE);
static USED: Gauge = Gauge::new("kubeocean_guard_used_resource", "The requests of the borrower's pods.", OF_RESOURCE);
static RECLAIMED: Counter = Counter::new(
    "kubeocean_guard_reclaimed_pods_total",
    "Pods that ended in a reclaim, whoever deleted them.",
    OF_NODE,
);
static RECLAIM_SECONDS: Histogram = Histogram::new(
    "kubeocean_guard_reclaim_seconds",
    "From when a node's reclaim was due until its last pod had ended.",
    &["borrower"],
);
static LAST_RECLAIM: Gauge =
    Gauge::new("kubeocean_guard_last_reclaim_seconds", "The same for a node's last one.", OF_NODE);
static DELETED: Counter = Counter::new(
    "kubeocean_guard_deleted_pods_total",
    "Pods that the guard had to delete itself.",
    &["borrower", "node", "cause"],
);
pub static VALID_UNTIL: Gauge = Gauge::new(
    "kubeocean_guard_valid_until_timestamp_seconds",
    "After this time the worker admits no leased pod.",
    &[],
);

pub fn count_deletion(borrower: &str, node: &str, cause: Cause) {
    DELETED.increment(&[borrower, node, &format!("{cause:?}")]);
}

pub fn count_reclaim(borrower: &str, node: &str, does_node_exist: bool, progress: &Progress) {
    if progress.pods_gone > 0 {
        RECLAIMED.add(&[borrower, node], progress.pods_gone as f64);
    }
    if let Some(took) = progress.took {
        RECLAIM_SECONDS.observe(&[borrower], RECLAIM_BUCKETS, took.as_secs_f64());
        LAST_RECLAIM.set_amount(&[borrower, node], took.as_secs_f64());
    }
    if !does_node_exist {
        RECLAIMED.remove(&[borrower, node]);
        LAST_RECLAIM.remove(&[borrower, node]);
        Cause::ALL.iter().for_each(|cause| DELETED.remove(&[borrower, node, &format!("{cause:?}")]));
    }
}

pub fn connect(stores: &Arc<Stores>) {
    let stores = Arc::downgrade(stores);
    before_each_scrape(move || {
        let Some(stores) = stores.upgrade() else { return };
        let borrower = stores.borrower();
        [&LENT, &USED].into_iter().for_each(Gauge::clear);
        for (node, state) in stores.states.all().iter().filter(|(_, state)| state.is_listed) {
            let mut used = Resources::default();
            stores.pods.find(node).iter().for_each(|pod| used.add(&pod.requests));
            let (lent, allocatable) = (state.lent.clone().unwrap_or_default(), stores.nodes.get(node));
            let names = allocatable.iter().flat_map(|node| node.allocatable.iter()).map(|(name, _)| name);
            for name in names.filter(|name| [CPU, MEMORY].contains(name) || name.contains('/')) {
                LENT.set_amount(&[&borrower, node, name], lent.get(name).approximate());
                USED.set_amount(&[&borrower, node, name], used.get(name).approximate());
            }
            // Prometheus sees a counter's first increase only if the series was there before.
            RECLAIMED.add(&[&borrower, node], 0.0);
        }
    });
}
