//! Which change wakes which queue.

use std::{sync::Arc, time::Instant};

use kubeocean_runtime::{Binding, Cache};
use kubeocean_translate::{
    copies::Purpose,
    node::Vnode,
    pod::{PackedPhysical, PackedVirtual},
};

use crate::{
    binding::Settings,
    objects::held::Held,
    pods,
    state::{ONLY, Syncer},
    worker::WorkerPod,
};

type Seen<'a, T> = Option<&'a Arc<T>>;

pub fn connect(syncer: &Arc<Syncer>) {
    fn on<T: PartialEq + 'static>(syncer: &Arc<Syncer>, cache: &Cache<T>, react: fn(&Syncer, Seen<T>, Seen<T>)) {
        let syncer = syncer.clone();
        cache.subscribe(move |old, new| react(&syncer, old, new));
    }
    let (computing, worker) = (&syncer.computing, &syncer.worker);

    on(syncer, &computing.binding, binding);
    on(syncer, &computing.vnodes, vnode);
    on(syncer, &computing.pods, virtual_pod);
    on(syncer, &computing.proxiers, |syncer, _, _| all_nodes(syncer));
    on(syncer, &computing.namespaces, |syncer, _, _| {
        if syncer.settings().spec.namespace_selector.is_some() {
            unstarted_pods(syncer);
        }
    });
    on(syncer, &computing.csi_nodes, |syncer, old, new| {
        new.or(old)
            .and_then(|csi| syncer.node_behind(&csi.name))
            .into_iter()
            .for_each(|node| syncer.queues.companions.add(node));
    });
    for service in &computing.services {
        on(syncer, &service.slices, |syncer, _, _| syncer.queues.endpoints.add(ONLY));
        on(syncer, &service.intranet, |syncer, _, _| routes(syncer));
    }

    on(syncer, &worker.nodes, |syncer, old, new| {
        if let Some(changed) = new.or(old) {
            node(syncer, &changed.name);
            if new.is_some_and(|new| new.is_reporting()) && !old.is_some_and(|old| old.is_reporting()) {
                syncer.queues.heartbeats.add(changed.name.clone());
            }
        }
    });
    on(syncer, &worker.pods, worker_pod);
    on(syncer, &worker.policies, |syncer, old, new| {
        syncer.queues.policies.add(ONLY);
        if old.map(|old| (&old.policy, old.names_us)) != new.map(|new| (&new.policy, new.names_us)) {
            all_nodes(syncer);
        }
    });
    on(syncer, &worker.anchor, |syncer, _, new| {
        // Without an anchor consent stays as it was, so that volumes' copies can still be removed.
        new.inspect(|anchor| _ = syncer.worker.allows_storage.send_replace(anchor.allows_storage));
        all_objects(syncer);
    });
    on(syncer, &worker.csi_nodes, |syncer, old, new| {
        _ = new.or(old).inspect(|csi| syncer.queues.companions.add(csi.name.clone()))
    });
    on(syncer, &worker.services, |syncer, _, _| routes(syncer));
    on(syncer, &worker.slices, |syncer, _, _| syncer.queues.endpoints.add(ONLY));
    for cache in [&worker.config_maps, &worker.secrets, &worker.claims, &worker.volumes] {
        on(syncer, cache, |syncer, old, new| {
            old.into_iter().chain(new).for_each(|changed| held(syncer, changed, pods::wake));
            if old.is_some_and(|old| !old.is_ours()) {
                // Its name is free now.
                unstarted_pods(syncer);
            }
        });
    }
}

/// After a change that may bear on anything, or a time in which changes went unanswered.
pub fn everything(syncer: &Syncer) {
    syncer.worker.nodes.all().iter().for_each(|node| syncer.queues.heartbeats.add(node.name.clone()));
    all_objects(syncer);
}

/// The same without the heartbeats, which are calls whether anything has changed or not.
pub fn all_objects(syncer: &Syncer) {
    let (queues, worker) = (&syncer.queues, &syncer.worker);
    all_nodes(syncer);
    syncer.computing.pods.all().iter().for_each(|pod| pods::check(syncer, pod.id.key()));
    worker.pods.all().iter().filter_map(|pod| pod.leased()).for_each(|physical| pods::check(syncer, physical.of.key()));
    for cache in [&worker.config_maps, &worker.secrets, &worker.claims, &worker.volumes] {
        cache.all().iter().for_each(|object| held(syncer, object, pods::check));
    }
    [&queues.endpoints, &queues.policies, &queues.binding].iter().for_each(|queue| queue.add(ONLY));
}

pub fn all_nodes(syncer: &Syncer) {
    syncer.worker.nodes.all().iter().for_each(|worker_node| node(syncer, &worker_node.name));
    syncer
        .computing
        .vnodes
        .all()
        .iter()
        .filter_map(|vnode| vnode.node_in(&syncer.cluster_id))
        .for_each(|name| node(syncer, name));
}

fn node(syncer: &Syncer, name: &str) {
    syncer.queues.nodes.add(name.to_owned());
    syncer.queues.policies.add(ONLY);
}

fn routes(syncer: &Syncer) {
    syncer.queues.endpoints.add(ONLY);
    unstarted_pods(syncer);
}

fn unstarted_pods(syncer: &Syncer) {
    syncer.computing.pods.all().iter().filter(|pod| !pod.has_started).for_each(|pod| pods::wake(syncer, pod.id.key()));
}

fn binding(syncer: &Syncer, _: Seen<Binding>, new: Seen<Binding>) {
    let previous = syncer.settings();
    let next =
        new.map_or_else(|| Settings { is_unbinding: true, ..(*previous).clone() }, |binding| Settings::of(binding));
    syncer.queues.binding.add(ONLY);
    if next != *previous {
        *syncer.settings.lock() = Arc::new(next);
        all_objects(syncer);
    }
}

fn vnode(syncer: &Syncer, old: Seen<Vnode>, new: Seen<Vnode>) {
    let queues = &syncer.queues;
    let is_another = old.map(|old| &old.uid) != new.map(|new| &new.uid);
    for vnode in old.into_iter().chain(new) {
        let Some(node) = vnode.node_in(&syncer.cluster_id) else { continue };
        queues.nodes.add(node.to_owned());
        if new.is_none() {
            syncer.memory.lock().deleted_vnodes.insert(node.to_owned(), vnode.clone());
        }
        if is_another {
            queues.heartbeats.add(node.to_owned());
            queues.companions.add(node.to_owned());
            queues.binding.add(ONLY);
            syncer.computing.pods.find(&vnode.name).iter().for_each(|pod| pods::wake(syncer, pod.id.key()));
        }
    }
}

fn virtual_pod(syncer: &Syncer, old: Seen<PackedVirtual>, new: Seen<PackedVirtual>) {
    let (queues, Some(pod)) = (&syncer.queues, new.or(old)) else { return };
    pods::wake(syncer, pod.id.key());
    if let Some(gone) = old.filter(|old| new.is_none_or(|new| new.id != old.id)) {
        gone.references.iter().for_each(|reference| queues.copies.add(reference.clone()));
        if syncer.worker.physical_pod(&gone.id).is_some() {
            syncer.memory.lock().deleted_virtual.insert(gone.id.key(), (gone.id.uid.clone(), gone.deletion_grace));
        }
    }
    let stage = |pod: &Arc<PackedVirtual>| (pod.id.uid.clone(), pod.is_finished(), pod.deletion_grace);
    // A pod bears on its node only once it is admitted.
    let is_arriving = old.is_none() && !pod.is_placeholder && !pod.has_started && pod.is_wanted();
    for changed in old.into_iter().chain(new).filter(|_| !is_arriving && old.map(stage) != new.map(stage)) {
        if let Some(node) = syncer.node_behind(&changed.vnode) {
            if changed.is_placeholder {
                queues.companions.add(node.clone());
            }
            queues.nodes.add(node);
        }
    }
}

fn worker_pod(syncer: &Syncer, old: Seen<WorkerPod>, new: Seen<WorkerPod>) {
    let queues = &syncer.queues;
    let [old_physical, new_physical] = [old, new].map(|pod| pod.and_then(|pod| pod.leased()));
    if let Some(gone) = old_physical.filter(|old| new_physical.is_none_or(|new| new.uid != old.uid)) {
        syncer.memory.lock().deleted_physical.insert(gone.of.key(), gone.clone());
    }
    let [old_share, new_share] =
        [old_physical, new_physical].map(|pod| pod.map(|pod| (&pod.uid, &pod.requests, pod.is_finished())));
    if old_share != new_share {
        let meter = |pod: &PackedPhysical, old, new| {
            syncer.used.change(&[&syncer.name, &pod.of.namespace], old, new, Instant::now())
        };
        old_physical.filter(|pod| !pod.is_finished()).inspect(|pod| meter(pod, Some(&pod.requests), None));
        new_physical.filter(|pod| !pod.is_finished()).inspect(|pod| meter(pod, None, Some(&pod.requests)));
    }
    // Every pod and node is looked at once the first list is complete.
    for changed in old.into_iter().chain(new).filter(|_| syncer.worker.pods.is_synced()) {
        match &**changed {
            WorkerPod::Owners { node: name, host_ports, .. } => {
                node(syncer, name);
                if !host_ports.is_empty() {
                    queues.companions.add(name.clone());
                }
            }
            WorkerPod::Leased(physical) => {
                pods::wake(syncer, physical.of.key());
                if old_share != new_share {
                    queues.nodes.add(physical.node.clone());
                }
            }
        }
    }
}

fn held(syncer: &Syncer, held: &Held, wake_pod: fn(&Syncer, String)) {
    held.secrets.iter().for_each(|secret| syncer.queues.copies.add(secret.clone()));
    match &held.purpose {
        Purpose::Copy(reference) => syncer.queues.copies.add(reference.clone()),
        Purpose::Tokens { of, .. } => wake_pod(syncer, of.key()),
        Purpose::Foreign => {}
    }
}
