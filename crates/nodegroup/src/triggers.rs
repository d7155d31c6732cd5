//! Which change enqueues which key. No other module adds to a queue.
//!
//! | This changes | These are reconciled |
//! |---|---|
//! | A WorkerCluster, or a Secret in its namespace | The cluster, its groups and its machines |
//! | A cluster's connection | Its groups, their autoscaling and its machines |
//! | A NodeGroup | The group, and unless its status changed its machines and its cluster's autoscaling |
//! | A WorkerMachine, its Node or its certificate request | The machine, its certificates and its group |
//! | A WorkerMachine is gone | Also its cluster, and every machine that waits for a host |

use std::{collections::BTreeSet, hash::Hash, sync::Arc};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use kubeocean_api::nodegroup::{NodeGroup, WorkerCluster, WorkerMachine, machine::Phase};
use kubeocean_runtime::{Cache, Objects, cache::MetadataWatch};

use crate::{
    keys::{ClusterKey, GroupKey, MachineKey},
    object::{MachineExt, ObjectExt},
    state::{Context, MachineIndex},
    worker::Worker,
};

pub fn subscribe(context: &Arc<Context>) {
    on_change(context, &context.clusters, |context, _, cluster| cluster_changed(context, cluster));
    on_change(context, &context.groups, group_changed);
    on_change(context, &context.machines, |context, _, machine| machine_changed(context, machine));
}

/// Subscribes to the caches of a new connection.
pub fn subscribe_to_worker(context: &Arc<Context>, cluster: &ClusterKey, worker: &Worker) {
    let key = cluster.clone();
    on_change(context, &worker.nodes.cache, move |context, _, node| {
        enqueue_machines(context, MachineIndex::NodeName(key.clone(), node.name.clone()));
    });
    let key = cluster.clone();
    on_change(context, &worker.csrs.cache, move |context, _, csr| {
        csr.node_names()
            .for_each(|name| enqueue_machines(context, MachineIndex::NodeName(key.clone(), name.to_owned())));
        enqueue_machines(context, MachineIndex::TokenUser(key.clone(), csr.user.clone()));
    });
}

/// Watches the Secrets in the controller's own namespace and in the given ones. Never returns.
pub async fn watch_secrets(context: &Context, other_namespaces: &[String]) {
    let namespaces: BTreeSet<_> =
        other_namespaces.iter().map(String::as_str).chain([context.client.default_namespace()]).collect();
    let watches = namespaces.into_iter().map(async |namespace| {
        let secrets = Objects::of::<Secret>(&context.client).within(namespace);
        MetadataWatch::new(secrets).watch(|_| secret_changed(context, namespace)).await;
    });
    join_all(watches).await;
}

pub fn connection_changed(context: &Context, cluster: &ClusterKey) {
    context.queues.autoscaling.enqueue(cluster.clone());
    context.groups.find(cluster).iter().for_each(|group| context.queues.groups.enqueue(GroupKey::of(group)));
    enqueue_machines(context, MachineIndex::Cluster(cluster.clone()));
}

/// Calls `changed` with the old and the new value. For an added or deleted object, the two are the same.
fn on_change<T: PartialEq, K: AsRef<str> + ?Sized, I: Ord + Hash>(
    context: &Arc<Context>,
    cache: &Cache<T, K, I>,
    changed: impl Fn(&Context, &T, &T) + Send + Sync + 'static,
) {
    // The context owns the cache, so a strong reference would leak both.
    let context = Arc::downgrade(context);
    cache.subscribe(move |old, new| {
        if let (Some(context), Some(old), Some(new)) = (context.upgrade(), old.or(new), new.or(old)) {
            changed(&context, old, new);
        }
    });
}

fn secret_changed(context: &Context, namespace: &str) {
    let clusters = context.clusters.all().into_iter().filter(|cluster| cluster.namespace_str() == namespace);
    clusters.for_each(|cluster| cluster_changed(context, &cluster));
}

fn cluster_changed(context: &Context, cluster: &WorkerCluster) {
    let key = ClusterKey::of(cluster);
    context.queues.clusters.enqueue(key.clone());
    connection_changed(context, &key);
}

fn group_changed(context: &Context, old: &NodeGroup, new: &NodeGroup) {
    let key = GroupKey::of(new);
    context.queues.groups.enqueue(key.clone());
    // A change of status is our own write, and no machine reads it.
    if old.status == new.status {
        enqueue_machines(context, MachineIndex::Group(key));
        context.queues.autoscaling.enqueue(ClusterKey::of_group(new));
    }
}

fn machine_changed(context: &Context, machine: &WorkerMachine) {
    enqueue_machine(context, machine);
    if context.machines.get(&MachineKey::of(machine)).is_some() {
        return;
    }
    // The deleted machine's host is free now, and it may have been the last one to block its cluster's deletion.
    context.providers.forget(machine);
    context.queues.clusters.enqueue(ClusterKey::of_machine(machine));
    let pending = context.machines.all().into_iter().filter(|other| other.phase() == Phase::Pending);
    pending.for_each(|other| context.queues.machines.enqueue(MachineKey::of(&other)));
}

fn enqueue_machines(context: &Context, index: MachineIndex) {
    context.machines.find(&index).iter().for_each(|machine| enqueue_machine(context, machine));
}

fn enqueue_machine(context: &Context, machine: &WorkerMachine) {
    context.queues.machines.enqueue(MachineKey::of(machine));
    context.queues.certificates.enqueue(MachineKey::of(machine));
    context.queues.groups.enqueue(GroupKey::of_machine(machine));
}
