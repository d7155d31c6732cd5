//! Which change wakes the controllers of Services and NetworkPolicies, and the pods that wait for them.
//!
//! | This changes | These wake |
//! |---|---|
//! | A Service, its mirror, or a slice of either | That Service, and its namespace's variables |
//! | A pod begins to wait for its namespace's Services | Those Services, and the variables |
//! | A mirror's progress, the variables | The pods that wait for them, once none is pending |
//! | A NetworkPolicy | That policy, and the pods of its namespace |
//! | A translation, a peer at home, a namespace, a server's address | The policies that depend on it |
//! | A leased pod comes, ends or is relabelled | The policies that select it, and its namespace's unmirrored Services |
//! | A policy's outcome | The pods of its namespace |

use std::sync::Arc;

use jiff::Timestamp;
use kubeocean_runtime::{Freshness, clock};
use kubeocean_translate::{
    network::{
        Origin,
        policy::{HomePod, NetworkPolicy},
        service::{Service, ServiceMirror},
    },
    pod::PackedVirtual,
};

use super::{OWN, RELATED, RESYNC, Seen, Triggers};
use crate::model::{
    keys::{NamespaceName, PodKey},
    network_policies::{Outcome, PolicyState},
    node_state::WaitReason,
    services::ServicesReadiness,
};

impl Triggers {
    pub(super) fn connect_services(self: &Arc<Self>) {
        let services = &self.stores.services;
        self.on(&services.originals, Self::service_changed);
        self.on(&services.mirrors, Self::service_mirror_changed);
        self.on(&services.slice_mirrors, |this, old, new| {
            new.or(old).inspect(|slice| this.queues.services.enqueue_with(slice.content.of.clone(), OWN));
        });
        self.on(&services.variables, |this, old, new| {
            new.or(old).inspect(|stored| this.namespace_services_changed(&stored.content.namespace));
        });
        let (changed, listed) = (Arc::downgrade(self), Arc::downgrade(self));
        services.slices.subscribe(
            move |old, new| {
                let Some(this) = changed.upgrade() else { return };
                let held = |id: &&Origin| this.stores.services.slices.is_holder(id);
                for id in old.into_iter().chain(new).map(|slice| &slice.service).filter(held) {
                    this.queues.services.enqueue_with(id.clone(), OWN);
                }
            },
            move |namespace| {
                let Some(this) = listed.upgrade() else { return };
                let holders = this.stores.services.slices.holders(namespace);
                holders.into_iter().for_each(|id| this.queues.services.enqueue_with(id, OWN));
            },
        );
        on!(self, services.progress, |this, id, _, _| this.namespace_services_changed(&id.namespace));
        on!(self, services.variables_progress, |this, namespace, _, _| this.pods_waiting_for_services(namespace));
        on!(self, services.no_room, |this, _, _| this.all_services());
        on!(self, self.stores.capacity.waits, |this, _, old, new| this.wait_changed(old, new));
        for watch in services.watches() {
            self.on_current(watch, Self::all_services);
        }
    }

    pub(super) fn connect_network_policies(self: &Arc<Self>) {
        let (policies, computing) = (&self.stores.network_policies, &self.stores.computing);
        self.on(&policies.originals, Self::network_policy_changed);
        self.on(&policies.translations, |this, old, new| {
            new.or(old).inspect(|stored| this.queues.network_policies.enqueue_with(stored.content.of.clone(), RELATED));
        });
        let (changed, listed) = (Arc::downgrade(self), Arc::downgrade(self));
        policies.peers.subscribe(
            move |old, new| {
                _ = changed.upgrade().map(|this| old.into_iter().chain(new).for_each(|pod| this.peer_changed(pod)))
            },
            move |namespace| {
                let Some(this) = listed.upgrade() else { return };
                let holders = this.stores.network_policies.peers.holders(namespace);
                holders.into_iter().for_each(|id| this.queues.network_policies.enqueue_with(id, OWN));
            },
        );
        on!(self, policies.states, |this, id, _, new| _ = new.map(|state| this.policy_outcome_changed(id, state)));
        self.on(&computing.namespaces, |this, _, _| this.translated_policies());
        self.on(&computing.proxiers, |this, _, _| this.translated_policies());
        for service in &computing.services {
            self.on(&service.slices, |this, _, _| this.translated_policies());
            self.on(&service.intranet, |this, _, _| this.translated_policies());
        }
        for watch in self
            .stores
            .network()
            .watches()
            .into_iter()
            .chain([policies.translations.health(), self.stores.services.originals.health()])
        {
            self.on_current(watch, Self::all_network_policies);
        }
        let this = Arc::downgrade(self);
        policies.originals.health().subscribe(move |freshness| {
            let Some(this) = this.upgrade().filter(|_| freshness == Freshness::Current) else { return };
            this.all_network_policies();
            this.pods_waiting_for(&WaitReason::Caches);
            this.stores.network_policies.originals.all().iter().for_each(|policy| this.pods_of(&policy.id.namespace));
        });
    }

    fn service_changed(&self, old: Seen<Service>, new: Seen<Service>) {
        let (services, Some(Service { id, .. })) = (&self.stores.services, new.or(old).map(|it| &**it)) else { return };
        // Most Services of a cluster are nothing to the leased pods.
        let (namespace, pods) = (NamespaceName::new(&id.namespace), &self.stores.worker.lending.pods);
        let has_pods = self.stores.variable_takers().wait_in(&namespace) || pods.any_unfinished_of(&namespace);
        if services.originals.is_synced() && (has_pods || services.has_mirror(id)) {
            self.queues.services.enqueue_with(id.clone(), OWN);
            self.namespace_services_changed(&id.namespace);
        }
    }

    fn service_mirror_changed(&self, old: Seen<ServiceMirror>, new: Seen<ServiceMirror>) {
        for mirror in old.into_iter().chain(new) {
            let Some(id) = &mirror.of else { return self.routes_changed() };
            self.queues.services.enqueue_with(id.clone(), OWN);
            self.namespace_services_changed(&id.namespace);
        }
    }

    fn wait_changed(&self, old: Option<&WaitReason>, new: Option<&WaitReason>) {
        if let Some(WaitReason::Services(namespace)) = new {
            self.services_of(namespace);
        } else if let Some(WaitReason::Services(namespace)) = old {
            self.queues.service_variables.enqueue_with(namespace.clone(), RELATED);
        }
    }

    /// A pod does not wait for the Services that are younger than it.
    pub(super) fn unmirrored_services_of(&self, pod: &PackedVirtual) {
        let services = &self.stores.services;
        let originals = services.originals.find(&pod.id.namespace);
        let mut unmirrored = originals.iter().filter(|it| it.needs_mirror() && !services.has_mirror(&it.id)).peekable();
        if services.consent.is_given() && unmirrored.peek().is_some() && pod.unpack().has_service_links() {
            unmirrored.for_each(|service| self.queues.services.enqueue_with(service.id.clone(), RELATED));
        }
    }

    fn services_of(&self, namespace: &NamespaceName) {
        for service in self.stores.services.originals.find(namespace.as_ref()).iter().filter(|it| it.needs_mirror()) {
            self.queues.services.enqueue_with(service.id.clone(), RELATED);
        }
        self.queues.service_variables.enqueue_with(namespace.clone(), RELATED);
    }

    fn namespace_services_changed(&self, namespace: &str) {
        let namespace = NamespaceName::new(namespace);
        self.pods_waiting_for_services(&namespace);
        self.queues.service_variables.enqueue_with(namespace, RELATED);
    }

    /// A pod that does not wait for the newest Service is not woken here, and looks again by itself.
    fn pods_waiting_for_services(&self, namespace: &NamespaceName) {
        let reason = WaitReason::Services(namespace.clone());
        let readiness = || self.stores.services.of_namespace(namespace).readiness(Timestamp::MAX, clock::now());
        if self.stores.capacity.waits.has_group(&reason) && readiness() != ServicesReadiness::Pending(None) {
            self.pods_waiting_for(&reason);
        }
    }

    pub(super) fn all_services(&self) {
        let services = &self.stores.services;
        let slices = services.slice_mirrors.all().into_iter().map(|slice| slice.content.of.clone());
        let mirrors = services.mirrors.all().into_iter().filter_map(|mirror| mirror.of.clone());
        mirrors
            .chain(slices)
            .chain(services.slices.holders(None))
            .for_each(|id| self.queues.services.enqueue_with(id, RESYNC));
        for stored in services.variables.all() {
            self.queues.service_variables.enqueue_with(NamespaceName::new(&stored.content.namespace), RESYNC);
        }
        for reason in self.stores.capacity.waits.groups() {
            if let WaitReason::Services(namespace) = &reason {
                self.services_of(namespace);
                self.pods_waiting_for(&reason);
            }
        }
    }

    fn network_policy_changed(&self, old: Seen<NetworkPolicy>, new: Seen<NetworkPolicy>) {
        let Some(policy) = new.or(old).filter(|_| self.stores.network_policies.originals.is_synced()) else { return };
        self.queues.network_policies.enqueue_with(policy.id.clone(), OWN);
        self.pods_of(&policy.id.namespace);
    }

    fn peer_changed(&self, pod: &HomePod) {
        let policies = &self.stores.network_policies;
        if self.stores.computing.vnodes.node_behind(&pod.node).is_some() {
            return;
        }
        for id in policies.peers.holders(Some(&pod.namespace)) {
            if policies.originals.get(&id.to_string()).is_some_and(|policy| policy.may_name(pod)) {
                self.queues.network_policies.enqueue_with(id, RELATED);
            }
        }
    }

    /// The pods that run already need to hear only of a refusal.
    fn policy_outcome_changed(&self, id: &Origin, state: &PolicyState) {
        match state.outcome {
            Outcome::Refused(_) => self.pods_of(&id.namespace),
            _ => self.pods_waiting_for(&WaitReason::NetworkPolicies(NamespaceName::new(&id.namespace))),
        }
    }

    /// The pods that a change of this namespace's policies may concern.
    fn pods_of(&self, namespace: &str) {
        let namespace = NamespaceName::new(namespace);
        for physical in self.stores.worker.lending.pods.of_namespace(&namespace) {
            self.pod(PodKey::of(&physical.of), RELATED);
        }
        self.pods_waiting_for(&WaitReason::NetworkPolicies(namespace));
    }

    pub(super) fn network_policies_of(&self, pod: &PackedVirtual) {
        let policies = &self.stores.network_policies;
        let candidates = policies.originals.find(&pod.id.namespace);
        if policies.consent.is_given() && !candidates.is_empty() {
            let labels = pod.unpack().labels;
            let selecting = candidates.iter().filter(|policy| policy.selects(&labels));
            selecting.for_each(|policy| self.queues.network_policies.enqueue_with(policy.id.clone(), RELATED));
        }
    }

    pub(super) fn network_policies_in(&self, namespace: &str) {
        for policy in self.stores.network_policies.originals.find(namespace) {
            self.queues.network_policies.enqueue_with(policy.id.clone(), RELATED);
        }
    }

    fn translated_policies(&self) {
        for (id, _) in self.stores.network_policies.states.all() {
            self.queues.network_policies.enqueue_with(id, RELATED);
        }
    }

    pub(super) fn all_network_policies(&self) {
        let policies = &self.stores.network_policies;
        let originals = policies.originals.all().into_iter().map(|policy| policy.id.clone());
        let translated = policies.translations.all().into_iter().map(|stored| stored.content.of.clone());
        originals.chain(translated).for_each(|id| self.queues.network_policies.enqueue_with(id, RESYNC));
    }
}
