//! The gauges of what there is now. They are counted afresh for each scrape, so a removed vnode leaves no series.

use kubeocean_leasing::{Quantity, Resources};
use kubeocean_runtime::metrics::Gauge;
use kubeocean_translate::pod::Phase;

use super::BINDING;
use crate::state::Syncer;

const OF_VNODE: &[&str] = &["clusterbinding", "node", "resource"];
const OF_CLUSTER: &[&str] = &["clusterbinding", "resource"];
const BY_PHASE: &[&str] = &["clusterbinding", "phase"];

static VNODES: Gauge = Gauge::new("kubeocean_syncer_vnode_total", "Vnodes of this binding.", BINDING);
static WORKER_UP: Gauge =
    Gauge::new("kubeocean_syncer_worker_up", "Whether the worker answered the last probe.", BINDING);
static VIRTUAL_PODS: Gauge = Gauge::new("kubeocean_syncer_virtual_pod_total", "Pods on the vnodes.", BY_PHASE);
static PHYSICAL_PODS: Gauge = Gauge::new("kubeocean_syncer_physical_pod_total", "Physical pods.", BY_PHASE);
static BY_VNODE: [Gauge; 4] = [
    Gauge::new("kubeocean_syncer_vnode_origin_resource", "The worker node's allocatable.", OF_VNODE),
    Gauge::new("kubeocean_syncer_vnode_available_resource", "The lease.", OF_VNODE),
    Gauge::new("kubeocean_syncer_vnode_physical_usage", "The requests of the owner's pods.", OF_VNODE),
    Gauge::new("kubeocean_syncer_vnode_virtual_usage", "The requests of leased pods.", OF_VNODE),
];
static TOTALS: [Gauge; 4] = [
    Gauge::new("kubeocean_syncer_cluster_origin_resource", "The lent nodes' allocatable.", OF_CLUSTER),
    Gauge::new("kubeocean_syncer_cluster_available_resource", "Their leases.", OF_CLUSTER),
    Gauge::new("kubeocean_syncer_cluster_physical_usage", "The requests of the owner's pods there.", OF_CLUSTER),
    Gauge::new("kubeocean_syncer_cluster_virtual_usage", "The requests of leased pods.", OF_CLUSTER),
];

/// In the Go kubeocean's units: millicores, MiB, or whole ones. It leaves out `pods`, and so do we.
fn in_units(resource: &str, amount: Quantity) -> Option<f64> {
    match resource {
        "cpu" | "gocrane.io/cpu" => Some((amount.approximate() * 1000.0).round()),
        "memory" | "ephemeral-storage" | "gocrane.io/memory" => Some(amount.approximate() / f64::from(1 << 20)),
        _ => resource.contains('/').then(|| amount.approximate()),
    }
}

pub(super) fn take(syncer: &Syncer) {
    let (binding, worker) = (syncer.name.as_str(), &syncer.worker);
    BY_VNODE.iter().chain(&TOTALS).for_each(Gauge::clear);
    let mut totals = <[Resources; 4]>::default();
    let vnodes = syncer.computing.vnodes.all();
    let ours: Vec<_> = vnodes.iter().filter_map(|vnode| Some((vnode, vnode.node_in(&syncer.cluster_id)?))).collect();
    for (vnode, node) in &ours {
        let allocatable = worker.nodes.get(node).map(|node| node.allocatable.clone()).unwrap_or_default();
        let mut leased = Resources::default();
        worker.physical_pods(node).iter().filter(|pod| !pod.is_finished()).for_each(|pod| leased.add(&pod.requests));
        let amounts = [&allocatable, vnode.lease(), &worker.owners_use(node), &leased];
        report(&BY_VNODE, &[binding, &vnode.name], amounts);
        totals.iter_mut().zip(amounts).for_each(|(total, amount)| total.add(amount));
    }
    report(&TOTALS, &[binding], totals.each_ref());
    VNODES.set(&[binding], ours.len());
    WORKER_UP.set(&[binding], syncer.link.is_up().into());

    let (virtual_pods, worker_pods) = (syncer.computing.pods.all(), worker.pods.all());
    for phase in Phase::ALL {
        let labels = [binding, &format!("{phase:?}")];
        let on_ours = virtual_pods.iter().filter(|pod| pod.phase == phase && !pod.is_placeholder);
        VIRTUAL_PODS.set(&labels, on_ours.filter(|pod| syncer.node_behind(&pod.vnode).is_some()).count());
        PHYSICAL_PODS
            .set(&labels, worker_pods.iter().filter_map(|pod| pod.leased()).filter(|pod| pod.phase == phase).count());
    }
}

/// The first of `amounts` says which resources there are.
fn report(gauges: &[Gauge; 4], labels: &[&str], amounts: [&Resources; 4]) {
    for (resource, _) in amounts[0].iter() {
        for (gauge, amount) in gauges.iter().zip(amounts) {
            if let Some(value) = in_units(resource, amount.get(resource)) {
                gauge.set_amount(&[labels, &[resource]].concat(), value);
            }
        }
    }
}
