//! Everything that a pod's plan is based on.

use std::sync::Arc;

use jiff::Timestamp;
use kubeocean_translate::pod::{
    PhysicalPod, Refusal, VirtualPod, network::Routes, physical::Translated, references::Reference, status::Status,
    tokens::TokenVolume,
};

use super::{history::History, network::PodNetwork, room::Room};
use crate::model::{
    health::WorkerHealth,
    keys::NodeName,
    lending::LendingInputs,
    mirrored::{MirroredObject, Readiness},
    node_state::Eviction,
    settings::Settings,
};

pub struct PodSnapshot {
    pub now: Timestamp,
    pub settings: Arc<Settings>,
    pub worker: WorkerHealth,
    /// Whether this syncer has been told to stop.
    pub is_stopping: bool,
    /// How often the worker's pods have been listed.
    pub worker_lists: u64,
    pub are_physical_pods_current: bool,
    pub pod: Option<Arc<VirtualPod>>,
    pub physical: Option<PhysicalPod>,
    /// The last state of the pod's physical pod, if that has been deleted.
    pub last_physical: Option<PhysicalPod>,
    pub orphans: Vec<Orphan>,
    /// The worker node of the physical pod, or else of the pod's vnode.
    pub node: Option<(LendingInputs, NodeName)>,
    /// Present for a pod that is yet to start, or whose requests have changed.
    pub room: Option<Room>,
    /// The error is the name of a Service that the worker lacks.
    pub routes: Result<Routes, &'static str>,
    pub network: PodNetwork,
    pub unready_copy: Option<(Reference, Readiness)>,
    /// The keys in the pod's ConfigMaps and Secrets that can set a `KUBERNETES_*` variable.
    pub env_keys: Vec<(Reference, String)>,
    /// Each token volume of the pod, after whatever has its Secret's name in the worker.
    pub tokens: Vec<(Option<Arc<MirroredObject>>, TokenVolume)>,
    /// All token Secrets under the pod's key, a predecessor's too.
    pub token_secrets: Vec<Arc<MirroredObject>>,
    pub are_secrets_synced: bool,
    pub eviction: Option<Eviction>,
    /// When the pod goes because it will no longer fit, once it has notice of that.
    pub excess_notice: Option<Timestamp>,
    pub history: History,
}

/// A physical pod under the key whose virtual pod is not cached.
pub struct Orphan {
    pub physical: PhysicalPod,
    /// Present if the watch showed the virtual pod's deletion, and then holds that deletion's grace.
    pub seen_deletion: Option<Option<i64>>,
    pub lending: LendingInputs,
}

impl PodSnapshot {
    pub fn translate(
        &self,
        pod: &VirtualPod,
        node: &str,
        allows_storage: bool,
        routes: &Routes,
    ) -> Result<Translated, Refusal> {
        let held_back = self.node.as_ref().map(|(lending, _)| lending.held_back.clone()).unwrap_or_default();
        let domain = &self.settings.identity.cluster_domain;
        let translated = match self.network.isolated_routes(&self.settings) {
            Some(routes) => Translated::isolated(pod, node, allows_storage, &routes, domain)?,
            None => Translated::new(pod, node, allows_storage, routes, domain)?,
        };
        Ok(self.network.add_to(
            translated.without(&held_back).yielding_to_env_from(pod, &self.env_keys),
            pod,
            &self.settings,
        ))
    }

    /// The pod's status once it has taken over what the worker's kubelet reports.
    pub fn status_following<'a>(&self, pod: &'a VirtualPod, physical: &'a PhysicalPod, is_current: bool) -> Status<'a> {
        let status = Status::of(pod, self.now).following(physical, is_current);
        if self.settings.spec.is_isolated() { status.without_addresses() } else { status }
    }

    /// Why the pod is being evicted, if it is. Then it was the syncer that stopped its physical pod.
    pub fn eviction_reason(&self, pod: &VirtualPod) -> Option<&'static str> {
        if let Some(begun) = self.eviction.as_ref().filter(|begun| begun.pod_uid == pod.id.uid) {
            return Some(begun.why);
        }
        self.node.as_ref()?.0.decide(self.now).why_evicting()
    }
}
