//! The pods that take the variables of their namespace's Services.

use super::{capacity::Waits, computing::VirtualPods, worker::WorkerPods};
use crate::model::{keys::NamespaceName, node_state::WaitReason};

pub struct VariableTakers<'a> {
    pub waits: &'a Waits,
    pub virtual_pods: &'a VirtualPods,
    pub worker_pods: &'a WorkerPods,
}

impl VariableTakers<'_> {
    pub fn wait_in(&self, namespace: &NamespaceName) -> bool {
        self.waits.has_group(&WaitReason::Services(namespace.clone()))
    }

    pub fn run_in(&self, namespace: &NamespaceName) -> bool {
        let unfinished = self.worker_pods.of_namespace(namespace).into_iter().filter(|pod| !pod.is_finished());
        unfinished.filter_map(|pod| self.virtual_pods.by_id(&pod.of)).any(|pod| pod.unpack().has_service_links())
    }
}
