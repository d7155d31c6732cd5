//! Which change wakes which controller. Nothing else enqueues.
//!
//! | This changes | These wake |
//! |---|---|
//! | A worker node, a foreign pod, a vnode | That node, the pods that wait for it, and its heartbeat, CSINode and host ports |
//! | A reservation | Its copies, and once it ends its node and the pods that wait for that |
//! | A virtual or physical pod | That pod and its eviction, and when it comes or ends its node and its copies |
//! | A node's `NodeState` | Its outdated pods, its evictions, their budgets, and the pods that wait for it |
//! | A PodDisruptionBudget, while pods are to go | Its namespace's budgets |
//! | A vnode comes or goes, a guard, a system pod | The guard |
//! | A DaemonSet's pod for a vnode, until it is bound | That pod, in its own queue, and the guard if it is to run |
//! | A quota, a vnode, a node's room or state | The quota shares, each of which wakes its node |
//! | A LimitRange, a forecast, the first create's answer | The pods that are yet to start, or those that wait for it |
//! | An original or its copy | That mirror, and the pods that wait for it |
//! | A policy, a pause | Every node, the pods that are yet to start, and the policies' status |
//! | A CapacityOffer comes or changes its spec | The demand, which then runs on a timer |
//! | The anchor, the binding, the worker's health, a slow timer | Everything |
//! | A cache becomes current | Every node and mirror, and the pods that wait for caches |
//! | The watch of one vnode's pods becomes current | Its node, and those of its pods that wait for caches |
//! | The syncer begins to lead | Whatever its caches hold, as if that were new. Pods wake once all are listed, the latest first. |
//!
//! [`network`] has the same table for Services and NetworkPolicies.
//!
//! A change of a key's own inputs ends its back-off after a failure. A related change does not.

/// Subscribes to a table or a signal, for as long as the triggers live.
macro_rules! on {
    ($triggers:expr, $store:expr, |$this:ident $(, $argument:pat_param)*| $react:expr) => {
        let weak = Arc::downgrade($triggers);
        $store.subscribe(move |$($argument),*| _ = weak.upgrade().map(|$this| $react));
    };
}

mod network;
mod opt_in;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use kubeocean_api::keys::taint;
use kubeocean_runtime::{Cache, Freshness, Priority, Queue, Wakeup, cache::WatchHealth};
use kubeocean_translate::{
    copies::Purpose,
    network::Origin,
    node::{Vnode, WorkerNode},
    pod::{PackedPhysical, PackedVirtual, lifecycle, references::Reference},
};

use crate::{
    model::{
        health::{CacheHealth, WorkerHealth},
        keys::{NamespaceName, NodeName, PodKey, Singleton, VnodeName},
        mirrored::{MirroredObject, Readiness},
        node_state::{NodeState, Reservation, WaitReason},
        objects::{StoredPolicy, WorkerPod},
    },
    state::Stores,
};

/// A resync makes no call where nothing is wrong. It bounds the harm of a wake-up that this file lacks.
const RESYNC_INTERVAL: Duration = Duration::from_secs(1800);
const OWN: Wakeup = Wakeup::own(Priority::Changed);
const RELATED: Wakeup = Wakeup::related(Priority::Changed);
const RESYNC: Wakeup = Wakeup::related(Priority::Resync);

type Seen<'a, T> = Option<&'a Arc<T>>;

/// Each controller has its own queue, so that no burst of pod starts holds up a heartbeat or an eviction.
pub struct Queues {
    pub nodes: Queue<NodeName>,
    pub heartbeats: Queue<NodeName>,
    pub csi_nodes: Queue<NodeName>,
    pub host_ports: Queue<NodeName>,
    pub guard: Queue<Singleton>,
    pub daemon_pods: Queue<PodKey>,
    pub opt_in: Queue<PodKey>,
    pub quota: Queue<Singleton>,
    pub pods: Queue<PodKey>,
    pub evictions: Queue<PodKey>,
    pub budgets: Queue<NamespaceName>,
    pub mirrors: Queue<Reference>,
    pub endpoint_slices: Queue<Singleton>,
    pub services: Queue<Origin>,
    pub service_variables: Queue<NamespaceName>,
    pub network_policies: Queue<Origin>,
    pub policy_status: Queue<Singleton>,
    pub demand: Queue<Singleton>,
    pub binding: Queue<Singleton>,
    pub cache_health: Queue<Singleton>,
}

pub struct Triggers {
    stores: Arc<Stores>,
    pub queues: Queues,
    /// Whether the pods of both clusters have been listed. Each pod wakes then, so none has to before.
    are_pods_listed: AtomicBool,
}

impl Triggers {
    /// Subscribes to every store. The subscriptions last as long as the returned value.
    pub fn connect(stores: Arc<Stores>) -> Arc<Self> {
        // These names are the values of the metrics' label `queue`, so they stay as they were released.
        let queues = Queues {
            nodes: Queue::new("nodes"),
            heartbeats: Queue::new("heartbeats"),
            csi_nodes: Queue::new("csinodes"),
            host_ports: Queue::new("companions"),
            guard: Queue::new("guard"),
            daemon_pods: Queue::new("daemon-pods"),
            opt_in: Queue::new("opt-in"),
            quota: Queue::new("quota"),
            pods: Queue::new("pods"),
            evictions: Queue::new("reclaims"),
            budgets: Queue::new("budgets"),
            mirrors: Queue::new("copies"),
            endpoint_slices: Queue::new("endpoints"),
            services: Queue::new("services"),
            service_variables: Queue::new("service-variables"),
            network_policies: Queue::new("network-policies"),
            policy_status: Queue::new("policies"),
            demand: Queue::new("demand"),
            binding: Queue::new("binding"),
            cache_health: Queue::new("cache-health"),
        };
        let triggers = Arc::new(Self { stores, queues, are_pods_listed: AtomicBool::new(false) });
        triggers.connect_computing();
        triggers.connect_worker();
        triggers.connect_tables();
        triggers.connect_opt_in();
        triggers.connect_freshness();
        triggers.connect_services();
        triggers.connect_network_policies();
        triggers.everything();
        triggers
    }

    /// Wakes every pod once the first lists are complete.
    pub async fn after_first_lists(&self) {
        let (computing, worker) = (&self.stores.computing, &self.stores.worker);
        futures::join!(computing.pods.cache.synced(), worker.lending.pods.cache.synced());
        self.are_pods_listed.store(true, Relaxed);
        self.queues.cache_health.enqueue_with(Singleton, OWN);
        self.lending_is_current();
        self.all_pods();
        if !worker.copies.secrets.cache.is_synced() {
            worker.copies.secrets.cache.synced().await;
            self.all_pods();
        }
    }

    /// Never returns.
    pub async fn resync_periodically(&self) {
        loop {
            tokio::time::sleep(RESYNC_INTERVAL).await;
            self.everything();
        }
    }

    fn on<T: PartialEq + 'static, K: AsRef<str> + ?Sized, I: Ord + std::hash::Hash>(
        self: &Arc<Self>,
        cache: &Cache<T, K, I>,
        react: fn(&Self, Seen<T>, Seen<T>),
    ) {
        let this = Arc::downgrade(self);
        cache.subscribe(move |old, new| _ = this.upgrade().map(|this| react(&this, old, new)));
    }

    fn on_current(self: &Arc<Self>, watch: &WatchHealth, react: fn(&Self)) {
        let this = Arc::downgrade(self);
        watch.subscribe(move |freshness| {
            if let (Some(this), Freshness::Current) = (this.upgrade(), freshness) {
                this.queues.cache_health.enqueue_with(Singleton, OWN);
                react(&this);
            }
        });
    }

    fn connect_computing(self: &Arc<Self>) {
        let computing = &self.stores.computing;
        self.on(&self.stores.binding.cache, |this, _, _| this.queues.binding.enqueue_with(Singleton, OWN));
        self.on(&computing.vnodes.cache, Self::vnode_changed);
        on!(self, computing.pods.cache, |this, old, new| this.virtual_pod_changed(old, new));
        on!(self, computing.pods.cache.shards, |this, vnode| this.pods_are_current_on(vnode));
        self.on(&computing.unbound_daemons, |this, _, new| _ = new.inspect(|pod| this.unbound_daemon(pod, OWN)));
        self.on(&computing.proxiers, |this, _, _| {
            this.all_nodes();
            this.queues.endpoint_slices.enqueue_with(Singleton, OWN);
        });
        self.on(&computing.namespaces, |this, _, _| {
            if this.stores.binding.settings.get().spec.namespace_selector.is_some() {
                this.unstarted_pods();
            }
        });
        on!(self, self.stores.budgets.cache, |this, old, new| new
            .or(old)
            .map(|it| this.budgets_changed(&it.namespace)));
        on!(self, self.stores.budgets.cache.shards, |this, namespace| this.budgets_changed(namespace));
        self.on(&computing.csi_nodes, |this, old, new| {
            if let Some(node) = new.or(old).and_then(|mirror| this.stores.computing.vnodes.node_behind(&mirror.name)) {
                this.queues.csi_nodes.enqueue_with(node, OWN);
            }
        });
        for service in &computing.services {
            self.on(&service.slices, |this, _, _| {
                this.queues.endpoint_slices.enqueue_with(Singleton, RELATED);
                this.queues.binding.enqueue_with(Singleton, RELATED);
            });
            self.on(&service.intranet, |this, _, _| this.routes_changed());
        }
    }

    fn connect_worker(self: &Arc<Self>) {
        let worker = &self.stores.worker;
        self.on(&worker.lending.nodes, Self::worker_node_changed);
        self.on(&worker.lending.pods.cache, Self::worker_pod_changed);
        self.on(&worker.lending.policies, Self::policy_changed);
        self.on(&worker.lending.pauses.cache, |this, _, _| this.terms_changed());
        self.on(&worker.lending.anchor, |this, _, _| this.everything());
        self.on(&worker.csi_nodes, |this, old, new| {
            new.or(old).inspect(|original| this.queues.csi_nodes.enqueue_with(NodeName::new(&original.name), OWN));
        });
        self.on(&worker.rules.quotas.cache, |this, _, _| this.rules_changed());
        self.on(&worker.rules.default_requests.cache, |this, _, _| this.rules_changed());
        self.on(&worker.slices, |this, _, _| this.queues.endpoint_slices.enqueue_with(Singleton, OWN));
        self.on(&self.stores.demand.offers, |this, old, new| {
            if old.map(|offer| &offer.spec) != new.map(|offer| &offer.spec) {
                this.queues.demand.enqueue_with(Singleton, OWN);
            }
        });
        for copies in worker.copies.all() {
            self.on(&copies.cache, Self::mirrored_object_changed);
        }
    }

    fn connect_tables(self: &Arc<Self>) {
        let Stores { binding, health, capacity, sources, worker, .. } = &*self.stores;
        on!(self, binding.settings, |this, _, _| this.everything());
        on!(self, health.worker, |this, _, new| this.worker_health_changed(*new));
        on!(self, health.caches, |this, old, new| this.cache_health_changed(old, new));
        on!(self, capacity.nodes, |this, node, old, new| this.node_state_changed(node, old, new));
        on!(self, capacity.reservations, |this, pod, old, new| this.reservation_changed(pod, old, new));
        on!(self, capacity.placement_failures, |this, node, _, _| this.queues.nodes.enqueue_with(node.clone(), OWN));
        on!(self, capacity.quota_shares, |this, node, _, _| this.queues.nodes.enqueue_with(node.clone(), OWN));
        on!(self, capacity.forecasts, |this, shape, _, _| this.pods_waiting_for(&WaitReason::Forecast(*shape)));
        on!(self, capacity.evidence, |this, _, _| this.pods_waiting_for(&WaitReason::FirstCreate));
        on!(self, worker.lending.pauses.is_settled, |this, _, _| this.lending_is_current());
        on!(self, worker.rules.quotas.is_settled, |this, _, _| this.rules_changed());
        on!(self, worker.rules.default_requests.is_settled, |this, _, _| this.rules_changed());
        on!(self, sources.states, |this, source, _, new| match new {
            Some(_) => this.pods_waiting_for_copy(source),
            None => this.queues.mirrors.enqueue_with(source.clone(), OWN),
        });
    }

    fn connect_freshness(self: &Arc<Self>) {
        let (computing, worker) = (&self.stores.computing, &self.stores.worker);
        for watch in worker.lending.watches().chain([worker.lending.pauses.cache.health()]) {
            self.on_current(watch, Self::lending_is_current);
        }
        for storage in [&worker.copies.claims, &worker.copies.volumes] {
            self.on_current(storage.cache.health(), Self::all_mirrors);
        }
        let intranet = computing.services.iter().map(|service| service.intranet.health());
        for watch in intranet.chain([
            computing.namespaces.health(),
            self.stores.services.mirrors.health(),
            worker.copies.secrets.cache.health(),
        ]) {
            self.on_current(watch, |this| this.pods_waiting_for(&WaitReason::Caches));
        }
    }

    // What each change means.

    fn lending_is_current(&self) {
        if self.stores.worker.lending.is_synced() {
            self.all_nodes();
            self.all_mirrors();
            self.all_services();
            self.all_network_policies();
            self.pods_waiting_for(&WaitReason::Caches);
        }
    }

    fn pods_are_current_on(&self, vnode: &str) {
        let (computing, waits) = (&self.stores.computing, &self.stores.capacity.waits);
        let Some(vnode) = computing.vnodes.cache.get(&VnodeName::new(vnode)) else { return };
        if let Some(node) = computing.vnodes.node_of(&vnode) {
            self.room_changed(node);
        }
        if self.stores.health.caches.get().is_degraded() {
            self.queues.cache_health.enqueue_with(Singleton, OWN);
        }
        let pods = computing.pods.on(&vnode).into_iter().map(|pod| PodKey::of(&pod.id));
        pods.filter(|pod| waits.get(pod) == Some(WaitReason::Caches)).for_each(|pod| self.pod(pod, RELATED));
    }

    fn budgets_changed(&self, namespace: &str) {
        if self.stores.capacity.nodes.any(|state| !state.departures.is_empty()) {
            self.queues.budgets.enqueue_with(NamespaceName::new(namespace), OWN);
        }
    }

    fn worker_node_changed(&self, old: Seen<WorkerNode>, new: Seen<WorkerNode>) {
        let Some(node) = new.or(old).map(|node| NodeName::new(&node.name)) else { return };
        if new.is_some_and(|new| new.is_reporting()) && !old.is_some_and(|old| old.is_reporting()) {
            self.queues.heartbeats.enqueue_with(node.clone(), OWN);
        }
        self.lease_changed(node);
    }

    fn vnode_changed(&self, old: Seen<Vnode>, new: Seen<Vnode>) {
        let computing = &self.stores.computing;
        let is_another = old.map(|old| &old.uid) != new.map(|new| &new.uid);
        let is_going = |vnode: &Arc<Vnode>| vnode.is_deleting || vnode.tainted_at(taint::DELETING).is_some();
        if is_another || old.map(is_going) != new.map(is_going) {
            self.queues.guard.enqueue_with(Singleton, RELATED);
        }
        self.queues.quota.enqueue_with(Singleton, RELATED);
        for vnode in old.into_iter().chain(new) {
            let Some(node) = computing.vnodes.node_of(vnode) else { continue };
            if is_another {
                for queue in [&self.queues.heartbeats, &self.queues.csi_nodes, &self.queues.host_ports] {
                    queue.enqueue_with(node.clone(), OWN);
                }
                computing.pods.on(vnode).iter().for_each(|pod| self.pod(PodKey::of(&pod.id), OWN));
                let unbound = computing.unbound_daemons.find(&VnodeName::new(&vnode.name));
                unbound.iter().for_each(|pod| self.unbound_daemon(pod, RELATED));
            }
            self.queues.nodes.enqueue_with(node, OWN);
        }
    }

    fn virtual_pod_changed(&self, old: Seen<PackedVirtual>, new: Seen<PackedVirtual>) {
        let Some(pod) = new.or(old) else { return };
        let key = PodKey::of(&pod.id);
        if pod.is_reclaimed || self.stores.capacity.evictions.get(&key).is_some() {
            self.queues.evictions.enqueue_with(key.clone(), OWN);
        }
        self.pod(key, OWN);
        let own_namespace = &self.stores.binding.settings.get().identity.own_namespace;
        if !pod.is_daemon && lifecycle::system_namespaces(own_namespace).any(|name| name == pod.id.namespace) {
            self.queues.guard.enqueue_with(Singleton, RELATED);
        }
        // A pod bears on its node and its copies only once it is admitted.
        let is_admitted = || pod.has_started || self.stores.worker.lending.pods.of_pod(&pod.id).is_some();
        if old.is_none() && pod.is_wanted() && !pod.never_runs() && !is_admitted() {
            return;
        }
        let changed = || old.into_iter().chain(new);
        if old.map(|old| (&old.id, &old.references)) != new.map(|new| (&new.id, &new.references)) {
            changed().for_each(|pod| self.mirrors_of(pod));
        }
        if old.map(|old| (&old.id, old.labels_hash)) != new.map(|new| (&new.id, new.labels_hash)) {
            changed().for_each(|pod| self.network_policies_of(pod));
        }
        let stage = |pod: &Arc<PackedVirtual>| {
            (pod.id.uid.clone(), pod.is_finished(), pod.deletion_grace, pod.never_runs().then(|| pod.requests.clone()))
        };
        if old.map(stage) == new.map(stage) {
            return;
        }
        for pod in changed() {
            let Some(node) = self.stores.computing.vnodes.node_behind(&pod.vnode) else { continue };
            if pod.is_placeholder {
                self.queues.host_ports.enqueue_with(node.clone(), OWN);
            }
            self.room_changed(node);
        }
    }

    fn worker_pod_changed(&self, old: Seen<WorkerPod>, new: Seen<WorkerPod>) {
        fn share(pod: Seen<'_, WorkerPod>) -> Option<impl PartialEq> {
            pod?.leased().map(|pod| (&pod.uid, &pod.requests, pod.is_finished(), pod.deletion_grace.is_some()))
        }
        // Every node and mirror is looked at once the first list is complete.
        let is_news = self.stores.worker.lending.pods.cache.is_synced();
        for pod in old.into_iter().chain(new) {
            match &**pod {
                WorkerPod::Foreign { .. } if !is_news => {}
                WorkerPod::Foreign { node, usage } => {
                    let node = NodeName::new(&**node);
                    if !usage.host_ports.is_empty() {
                        self.queues.host_ports.enqueue_with(node.clone(), OWN);
                    }
                    self.lease_changed(node);
                }
                WorkerPod::Leased(physical) => self.physical_pod_changed(physical, is_news && share(old) != share(new)),
            }
        }
    }

    fn physical_pod_changed(&self, physical: &PackedPhysical, has_another_share: bool) {
        let key = PodKey::of(&physical.of);
        if has_another_share {
            if self.stores.capacity.evictions.get(&key).is_some() {
                self.queues.evictions.enqueue_with(key.clone(), RELATED);
            }
            match self.stores.computing.pods.by_id(&physical.of) {
                Some(pod) => {
                    self.needs_of(&pod);
                    self.unmirrored_services_of(&pod);
                }
                None => self.network_policies_in(&physical.of.namespace),
            }
            self.room_changed(NodeName::new(&physical.node));
        }
        self.pod(key, OWN);
    }

    fn policy_changed(&self, old: Seen<StoredPolicy>, new: Seen<StoredPolicy>) {
        self.queues.policy_status.enqueue_with(Singleton, OWN);
        if old.map(|old| &old.policy) != new.map(|new| &new.policy) {
            self.terms_changed();
        }
    }

    fn terms_changed(&self) {
        self.all_nodes();
        self.unstarted_pods();
    }

    fn mirrored_object_changed(&self, old: Seen<MirroredObject>, new: Seen<MirroredObject>) {
        for object in old.into_iter().chain(new) {
            for secret in &object.secrets {
                self.queues.mirrors.enqueue_with(secret.clone(), RELATED);
            }
            match &object.purpose {
                Purpose::Copy(source) => {
                    self.queues.mirrors.enqueue_with(source.clone(), OWN);
                    self.pods_waiting_for_copy(source);
                }
                Purpose::Tokens { of, .. } if self.stores.worker.copies.secrets.cache.is_synced() => {
                    self.pod(PodKey::of(of), OWN)
                }
                Purpose::Tokens { .. } | Purpose::Foreign => {}
            }
        }
        // The name of somebody else's object has become free, and a copy or a token Secret may be waiting for it.
        if old.is_some_and(|old| !old.is_ours()) && new.is_none_or(|new| new.is_ours()) {
            self.all_mirrors();
            self.unstarted_pods();
        }
    }

    fn rules_changed(&self) {
        self.queues.quota.enqueue_with(Singleton, OWN);
        self.all_nodes();
        self.unstarted_pods();
        self.pods_waiting_for(&WaitReason::Caches);
    }

    fn routes_changed(&self) {
        self.queues.endpoint_slices.enqueue_with(Singleton, OWN);
        self.queues.binding.enqueue_with(Singleton, RELATED);
        self.unstarted_pods();
        self.pods_waiting_for(&WaitReason::Caches);
    }

    fn worker_health_changed(&self, health: WorkerHealth) {
        self.queues.cache_health.enqueue_with(Singleton, OWN);
        match health {
            WorkerHealth::Healthy => self.recovered(),
            WorkerHealth::Suspect => {}
            WorkerHealth::Unreachable => self.all_nodes(),
        }
    }

    fn cache_health_changed(&self, old: &CacheHealth, new: &CacheHealth) {
        self.queues.binding.enqueue_with(Singleton, OWN);
        if old.is_degraded() {
            self.recovered();
        } else if new.is_degraded() || self.stores.computing.vnodes.ours().iter().any(|(_, vnode)| vnode.is_degraded())
        {
            self.all_nodes();
        }
    }

    fn node_state_changed(&self, node: &NodeName, old: Seen<NodeState>, new: Seen<NodeState>) {
        let Some(new) = new else { return };
        if old.is_none_or(|old| old.departures != new.departures) {
            let pods = new.departures.iter().flat_map(|departure| &departure.pods);
            pods.for_each(|pod| self.queues.budgets.enqueue_with(pod.namespace(), OWN));
        }
        let terms = |state: &NodeState| (state.lending, state.notice, state.hard_deadline, state.excess_notice.clone());
        // While the terms stay the same, a pod that was listed before has been woken already.
        let earlier = old.filter(|old| terms(old) == terms(new));
        for pod in new.evict.iter().filter(|pod| earlier.is_none_or(|earlier| !earlier.evict.contains(pod))) {
            self.queues.evictions.enqueue_with(pod.clone(), OWN);
        }
        for pod in new.outdated.iter().filter(|pod| earlier.is_none_or(|earlier| !earlier.outdated.contains(pod))) {
            self.pod(pod.clone(), OWN);
        }
        // The pod controller leaves a pod alone while it is to be evicted, so it must catch up if that is called off.
        if let Some(old) = old.filter(|old| old.lending.is_evicting() && !new.lending.is_evicting()) {
            old.evict.iter().for_each(|pod| self.pod(pod.clone(), RELATED));
        }
        // A share also changes by time alone, at an edge of a window's limits or of an older borrower's.
        if earlier.is_none_or(|earlier| earlier.lent != new.lent) {
            self.queues.quota.enqueue_with(Singleton, RELATED);
            self.pods_waiting_for(&WaitReason::Node(node.clone()));
        }
    }

    fn reservation_changed(&self, key: &PodKey, old: Seen<Reservation>, new: Seen<Reservation>) {
        // If the physical pod now holds these requests, no capacity was freed.
        let is_taken_over = |old: &Reservation| {
            self.stores.worker.lending.pods.of_pod(&old.pod).is_some_and(|physical| physical.requests == old.requests)
        };
        if new.is_none() && old.is_some_and(|old| is_taken_over(old)) {
            return;
        }
        match (self.stores.computing.pods.cache.get(key), old) {
            (Some(pod), _) => self.needs_of(&pod),
            (None, old) => _ = old.inspect(|old| self.network_policies_in(&old.pod.namespace)),
        }
        old.inspect(|old| self.room_changed(old.node.clone()));
    }

    // Whom to wake.

    /// Something has changed that bears on a node's lease, and so on the policies' totals.
    fn lease_changed(&self, node: NodeName) {
        self.queues.policy_status.enqueue_with(Singleton, RELATED);
        self.room_changed(node);
    }

    fn room_changed(&self, node: NodeName) {
        for pod in self.stores.capacity.nodes.get(&node).iter().flat_map(|state| &state.evict) {
            self.queues.evictions.enqueue_with(pod.clone(), RELATED);
        }
        self.pods_waiting_for(&WaitReason::Node(node.clone()));
        self.queues.quota.enqueue_with(Singleton, RELATED);
        self.queues.nodes.enqueue_with(node, OWN);
    }

    /// A pod that runs or ends must not wait behind thousands that are yet to start.
    fn pod(&self, key: PodKey, mut wakeup: Wakeup) {
        if !self.are_pods_listed.load(Relaxed) {
            return;
        }
        let (virtual_pods, worker) = (&self.stores.computing.pods.cache, &self.stores.worker);
        let is_starting = virtual_pods.get(&key).is_some_and(|pod| !pod.has_started && pod.is_wanted())
            && worker.lending.pods.of_key(&key).is_empty();
        if is_starting {
            let is_admitted = self.stores.capacity.reservations.get(&key).is_some();
            wakeup.priority = if is_admitted { Priority::Continued } else { Priority::New };
        }
        self.queues.pods.enqueue_with(key, wakeup);
    }

    fn pods_waiting_for(&self, reason: &WaitReason) {
        self.stores.capacity.waits.find(reason).into_iter().for_each(|(pod, _)| self.pod(pod, RELATED));
    }

    fn pods_waiting_for_copy(&self, source: &Reference) {
        if self.stores.mirrors().get(source).readiness() != Readiness::Pending {
            self.pods_waiting_for(&WaitReason::Copy(source.clone()));
        }
    }

    fn unstarted_pods(&self) {
        let pods = self.stores.computing.pods.cache.all();
        pods.iter().filter(|pod| !pod.has_started).for_each(|pod| self.pod(PodKey::of(&pod.id), RELATED));
    }

    fn unbound_daemon(&self, pod: &PackedVirtual, wakeup: Wakeup) {
        self.queues.daemon_pods.enqueue_with(PodKey::of(&pod.id), wakeup);
        if pod.opts_in {
            self.queues.guard.enqueue_with(Singleton, RELATED);
        }
    }

    fn needs_of(&self, pod: &PackedVirtual) {
        self.mirrors_of(pod);
        self.network_policies_of(pod);
    }

    fn mirrors_of(&self, pod: &PackedVirtual) {
        pod.references.iter().for_each(|source| self.queues.mirrors.enqueue_with(source.clone(), RELATED));
    }

    fn all_nodes(&self) {
        let nodes = self.stores.worker.lending.nodes.all();
        nodes.iter().for_each(|node| self.lease_changed(NodeName::new(&node.name)));
        self.stores.computing.vnodes.ours().into_iter().for_each(|(node, _)| self.lease_changed(node));
        self.queues.policy_status.enqueue_with(Singleton, RELATED);
    }

    /// What was written last comes first, since that is what a syncer that was down has missed.
    fn all_pods(&self) {
        if !self.are_pods_listed.load(Relaxed) {
            return;
        }
        let (computing, worker) = (&self.stores.computing, &self.stores.worker);
        let mut virtual_pods = computing.pods.cache.newest_first().into_iter().map(|pod| PodKey::of(&pod.id));
        let physical_pods = worker.lending.pods.cache.newest_first();
        // The versions of two clusters cannot be compared, so they take turns.
        for physical in physical_pods.iter().filter_map(|pod| pod.leased()) {
            virtual_pods.next().into_iter().chain([PodKey::of(&physical.of)]).for_each(|pod| self.pod(pod, RESYNC));
        }
        virtual_pods.for_each(|pod| self.pod(pod, RESYNC));
        for secret in worker.copies.secrets.cache.all() {
            if let Purpose::Tokens { of, .. } = &secret.purpose {
                self.pod(PodKey::of(of), RESYNC);
            }
        }
    }

    fn all_mirrors(&self) {
        let wake = |source: &Reference| self.queues.mirrors.enqueue_with(source.clone(), RESYNC);
        self.stores.computing.pods.cache.all().iter().flat_map(|pod| &pod.references).for_each(wake);
        for object in self.stores.worker.copies.all().iter().flat_map(|copies| copies.cache.all()) {
            object.secrets.iter().for_each(wake);
            if let Purpose::Copy(source) = &object.purpose {
                wake(source);
            }
        }
    }

    fn singletons(&self) {
        let queues = &self.queues;
        for queue in [
            &queues.endpoint_slices,
            &queues.policy_status,
            &queues.binding,
            &queues.cache_health,
            &queues.guard,
            &queues.quota,
        ] {
            queue.enqueue_with(Singleton, RELATED);
        }
    }

    /// Wakes everything but the heartbeats, which are calls whether anything has changed or not.
    fn everything(&self) {
        let computing = &self.stores.computing;
        self.all_nodes();
        self.all_mirrors();
        self.all_services();
        self.all_network_policies();
        self.singletons();
        computing.unbound_daemons.all().iter().for_each(|pod| self.unbound_daemon(pod, RESYNC));
        self.all_pods();
        for (pod, _) in self.stores.capacity.evictions.all() {
            self.queues.evictions.enqueue_with(pod, RESYNC);
        }
    }

    /// Catches up after a time in which changes went unanswered.
    fn recovered(&self) {
        for (node, _) in self.stores.computing.vnodes.ours() {
            self.queues.heartbeats.enqueue_with(node, OWN);
        }
        self.everything();
    }
}
