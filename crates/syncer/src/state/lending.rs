//! The stores that decide what a node lends, read together.

use std::sync::Arc;

use kubeocean_leasing::state::PlannedReclaim;
use kubeocean_runtime::Signal;
use kubeocean_translate::node::Vnode;

use super::{
    binding::SettingsStore,
    capacity::NodeStates,
    computing::{VirtualPods, Vnodes},
    deleted::DeletedVnodes,
    worker::{LendingCaches, claimed_anchor},
};
use crate::model::{
    health::WorkerHealth,
    keys::NodeName,
    lending::{LeasedPod, LendingInputs},
};

#[derive(Clone, Copy)]
pub struct LendingView<'a> {
    pub settings: &'a SettingsStore,
    pub worker_health: &'a Signal<WorkerHealth>,
    pub worker: &'a LendingCaches,
    pub vnodes: &'a Vnodes,
    pub deleted_vnodes: &'a DeletedVnodes,
    pub virtual_pods: &'a VirtualPods,
    pub node_states: &'a NodeStates,
}

impl LendingView<'_> {
    pub fn inputs(&self, node: &NodeName) -> LendingInputs {
        let settings = self.settings.get();
        let (state, vnode) = (self.node_states.get(node), self.last_vnode(node));
        let remembered = state.as_ref().map(|state| state.lending.closed_since()).unwrap_or_default();
        // The vnode can be behind what the node controller remembers.
        let (planned, countdown) = match (&state, &vnode) {
            (Some(state), _) => (PlannedReclaim::of(state.reclaim), state.countdown),
            (None, Some(vnode)) => (vnode.planned_reclaim(), vnode.countdown()),
            (None, None) => Default::default(),
        };
        LendingInputs {
            anchor: claimed_anchor(&self.worker.anchor, &settings.identity),
            held_back: self.worker.anchor.only().map(|stored| stored.held_back.clone()).unwrap_or_default(),
            release: self.worker.release(),
            policies: self.worker.policies.all(),
            pauses: self.worker.pauses.cache.all(),
            node: self.worker.nodes.get(node),
            pods: self.worker.pods.on(node),
            closed_since: vnode.map_or(remembered, |vnode| vnode.closed_since().or_earlier(remembered)),
            planned,
            countdown,
            worker: self.worker_health.get(),
            is_current: self.is_current(),
            settings,
        }
    }

    pub fn is_current(&self) -> bool {
        self.worker_health.get() == WorkerHealth::Healthy && self.worker.is_current()
    }

    pub fn leased_pods(&self, inputs: &LendingInputs) -> Vec<LeasedPod> {
        let physical_pods = inputs.pods.iter().filter_map(|pod| pod.leased().cloned());
        physical_pods.map(|physical| LeasedPod { pod: self.virtual_pods.by_id(&physical.of), physical }).collect()
    }

    pub fn priority_class(&self) -> String {
        self.worker.release().priority_class(&self.settings.get().spec).to_owned()
    }

    fn last_vnode(&self, node: &NodeName) -> Option<Arc<Vnode>> {
        self.vnodes.of_node(node).or_else(|| self.deleted_vnodes.get(node))
    }
}
