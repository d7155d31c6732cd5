//! Keeps the translation of each NetworkPolicy that selects a leased pod, with the addresses of its peers at home.

mod plan;

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use kubeocean_runtime::{ApiError, Cache, Controller, Requeue, Signal, Table, clock, events::Recorder};
use kubeocean_translate::{
    Labels,
    network::{
        Origin,
        policy::{NetworkPolicy, Surroundings},
    },
    pod::PodId,
};

use self::plan::{PACE, PolicyPlan, PolicySnapshot, PolicyWrite, plan_policy, rest};
use crate::{
    model::{
        health::WorkerHealth,
        keys::{NamespaceName, PodKey},
        network_policies::{Outcome, PolicyState},
        objects::StoredAnchor,
    },
    state::{
        Stores,
        binding::SettingsStore,
        capacity::Reservations,
        computing::{VirtualPods, Vnodes},
        network::NetworkView,
        network_policies::NetworkPolicies,
        worker::{WorkerPods, claimed_anchor},
    },
};

pub struct NetworkPolicyController<'a> {
    policies: &'a NetworkPolicies,
    network: NetworkView<'a>,
    settings: &'a SettingsStore,
    worker_health: &'a Signal<WorkerHealth>,
    anchors: &'a Cache<StoredAnchor>,
    namespaces: &'a Cache<Labels>,
    vnodes: &'a Vnodes,
    virtual_pods: &'a VirtualPods,
    worker_pods: &'a WorkerPods,
    reservations: &'a Reservations,
    events: &'a Recorder,
    /// A pod that each policy was last seen to select. Looking at that first saves unpacking the others.
    selected: Table<Origin, PodId>,
    /// When each policy was last translated, or was found to be gone.
    translated: Table<Origin, Timestamp>,
}

impl<'a> NetworkPolicyController<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        Self {
            policies: &stores.network_policies,
            network: stores.network(),
            settings: &stores.binding.settings,
            worker_health: &stores.health.worker,
            anchors: &stores.worker.lending.anchor,
            namespaces: &stores.computing.namespaces,
            vnodes: &stores.computing.vnodes,
            virtual_pods: &stores.computing.pods,
            worker_pods: &stores.worker.lending.pods,
            reservations: &stores.capacity.reservations,
            events: &stores.events,
            selected: Table::default(),
            translated: Table::default(),
        }
    }

    /// Whether it selects a pod that runs or is about to.
    fn is_needed(&self, policy: &NetworkPolicy) -> bool {
        let is_selected = |id: &PodId| {
            let runs = self.worker_pods.of_pod(id).is_some_and(|physical| !physical.is_finished())
                || self.reservations.get(&PodKey::of(id)).is_some_and(|reservation| reservation.pod == *id);
            // A physical pod whose virtual pod is gone or unreadable has its labels still, and is closed without its policy.
            runs && self.virtual_pods.by_id(id).is_none_or(|pod| policy.selects(&pod.unpack().labels))
        };
        let search = || {
            let reserved = self.reservations.all().into_iter().map(|(_, reservation)| reservation.pod.clone());
            let running = self.worker_pods.of_namespace(&NamespaceName::new(&policy.id.namespace));
            let mut ids = reserved.chain(running.into_iter().map(|physical| physical.of.clone()));
            ids.find(|id| id.namespace == policy.id.namespace && is_selected(id))
        };
        let found = self.selected.get(&policy.id).filter(is_selected).or_else(search);
        self.selected.set(&policy.id, found.clone());
        found.is_some()
    }

    fn surroundings(&self, namespaces: Vec<Arc<Labels>>, peer_namespaces: &BTreeSet<String>) -> Option<Surroundings> {
        let mut pods = Vec::new();
        for namespace in peer_namespaces {
            pods.extend(self.policies.peers.of(namespace)?.find(namespace));
        }
        pods.retain(|pod| self.vnodes.node_behind(&pod.node).is_none());
        Some(Surroundings { namespaces, pods, detours: self.network.detours()?, is_ipv6: self.network.is_ipv6() })
    }

    /// A refusal stops no other write, and a part that cannot be brought up to date goes, since it may allow too much.
    async fn write(&self, id: &Origin, writes: &[PolicyWrite], reason: &str) -> Result<(), ApiError> {
        let cache = &self.policies.translations;
        let (calls, mut outcome) = (cache.objects().because(format!("the NetworkPolicy {id} {reason}")), Ok(()));
        for write in writes {
            let result = match write {
                PolicyWrite::Create(manifest) => cache.write_through(calls.create(manifest)).await.map(drop),
                PolicyWrite::Patch(part, patch) => cache.write_through(calls.patch(&part.name, patch)).await.map(drop),
                PolicyWrite::Delete(part) => cache.delete(&calls, &part.name, &part.uid).await,
            };
            match (&result, write) {
                (Err(error), _) if !error.is_refusal() => return result,
                (Err(_), PolicyWrite::Patch(part, _)) => _ = cache.delete(&calls, &part.name, &part.uid).await,
                _ => {}
            }
            outcome = outcome.and(result);
        }
        outcome
    }
}

impl Controller for NetworkPolicyController<'_> {
    type Key = Origin;
    type Snapshot = PolicySnapshot;
    type Plan = PolicyPlan;
    type Error = ApiError;

    async fn ready(&self) {
        let (virtual_pods, worker_pods) = (&self.virtual_pods.cache, &self.worker_pods.cache);
        futures::join!(
            self.anchors.synced(),
            self.namespaces.synced(),
            self.vnodes.cache.synced(),
            virtual_pods.synced(),
            worker_pods.synced(),
        );
    }

    fn observe(&self, id: &Origin, now: Timestamp) -> PolicySnapshot {
        let (policies, settings) = (self.policies, self.settings.get());
        if !policies.consent.is_given() {
            return PolicySnapshot::NotAllowed;
        }
        if !policies.is_usable() || self.worker_health.get() == WorkerHealth::Unreachable {
            return PolicySnapshot::Blocked;
        }
        let present = policies.translations.find(id);
        let policy = match policies.originals.get(&id.to_string()) {
            Some(policy) if self.is_needed(&policy) => policy,
            Some(_) if !self.worker_pods.cache.health().is_current() => return PolicySnapshot::Blocked,
            Some(_) => return PolicySnapshot::Unneeded(present),
            None if policies.states.get(id).is_some() => return PolicySnapshot::JustGone(now),
            None => {
                let until = self.translated.get(id).map(|time| time + PACE).filter(|until| now < *until);
                return until.map_or(PolicySnapshot::Unneeded(present), PolicySnapshot::Resting);
            }
        };
        let last = policies.states.get(id).zip(self.translated.get(id));
        if let Some(until) = last.and_then(|(state, time)| rest(&policy, &state, time)).filter(|until| now < *until) {
            return PolicySnapshot::Resting(until);
        }
        let Some(anchor) = claimed_anchor(self.anchors, &settings.identity) else { return PolicySnapshot::Blocked };
        let namespaces = self.namespaces.all();
        let peer_namespaces = match settings.spec.is_isolated() {
            // The address of a pod at home may be anyone's in the worker.
            true => BTreeSet::new(),
            false => policy
                .peer_namespaces(namespaces.iter().map(|labels| &**labels))
                .into_iter()
                .map(str::to_owned)
                .collect(),
        };
        let around = self.surroundings(namespaces, &peer_namespaces);
        PolicySnapshot::Needed { policy, peer_namespaces, around, present, terms: self.network.terms.get(), anchor }
    }

    fn plan(snapshot: &PolicySnapshot) -> PolicyPlan {
        plan_policy(snapshot)
    }

    async fn apply(&self, id: &Origin, plan: &PolicyPlan) -> Result<(), ApiError> {
        let (peers, states) = (&self.policies.peers, &self.policies.states);
        let (policy, changes) = match plan {
            PolicyPlan::Wait(_) => return Ok(()),
            PolicyPlan::Remove(writes) => {
                peers.hold(id, &BTreeSet::new());
                states.set(id, None);
                self.selected.set(id, None);
                self.translated.set(id, None);
                return self.write(id, writes, "selects no leased pod").await;
            }
            PolicyPlan::Linger(_) => {
                states.set(id, None);
                self.translated.set(id, Some(clock::now()));
                return Ok(());
            }
            PolicyPlan::Translate { policy, peer_namespaces, changes } => {
                peers.hold(id, peer_namespaces);
                let Some(changes) = changes else { return Ok(()) };
                (policy, changes)
            }
        };
        let result = self.write(id, &changes.writes, "or its peers have changed").await;
        let outcome = match (&changes.refusal, &result) {
            (Some(refusal), _) => Outcome::Refused(refusal.clone()),
            (None, Ok(())) => Outcome::Written,
            (None, Err(error)) if error.is_refusal() && !error.is_not_found() => {
                Outcome::Refused(error.message.clone())
            }
            (None, Err(error)) => Outcome::Failing(error.message.clone()),
        };
        if let Some(peer) = &changes.denied_peer {
            let message =
                format!("Its peers in the ranges that the owner denies stay closed to leased pods, such as {peer}");
            self.events.warning(policy.reference(), "PeersDenied", &message);
        }
        if let Outcome::Refused(message) = &outcome {
            self.events.warning(
                policy.reference(),
                "FailedTranslation",
                &format!("It cannot be applied in the worker: {message}"),
            );
        }
        self.translated.set(id, Some(clock::now()));
        states.set(id, Some(PolicyState { policy: policy.clone(), outcome }));
        result
    }

    fn requeue(plan: &PolicyPlan) -> Requeue {
        Requeue::around(match plan {
            PolicyPlan::Wait(until) => *until,
            PolicyPlan::Linger(until) => Some(*until),
            _ => None,
        })
    }
}
