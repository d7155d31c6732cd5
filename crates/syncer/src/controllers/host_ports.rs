//! Keeps each vnode's placeholder pod, which shows the scheduler the host ports that the owner's pods hold.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use kubeocean_api::names::PLACEHOLDER_NAMESPACE;
use kubeocean_runtime::{ApiError, Controller, objects::with_grace};
use kubeocean_translate::{
    node::{
        Vnode,
        host_ports::{self, HostPort},
    },
    pod::{PackedVirtual, PodId},
};
use serde_json::Value;

use crate::{
    model::{keys::NodeName, objects::WorkerPod},
    state::{
        Stores,
        computing::{VirtualPods, Vnodes},
        worker::WorkerPods,
    },
};

pub struct Snapshot {
    vnode: Option<Arc<Vnode>>,
    held: BTreeSet<HostPort>,
    placeholders: Vec<Arc<PackedVirtual>>,
}

/// The new placeholder is created first, so that a port that is held throughout never looks free.
#[derive(Default)]
pub struct Plan {
    create: Option<Value>,
    delete: Vec<PodId>,
}

pub struct HostPortsController<'a> {
    vnodes: &'a Vnodes,
    virtual_pods: &'a VirtualPods,
    worker_pods: &'a WorkerPods,
}

impl<'a> HostPortsController<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        let computing = &stores.computing;
        Self { vnodes: &computing.vnodes, virtual_pods: &computing.pods, worker_pods: &stores.worker.lending.pods }
    }
}

impl Controller for HostPortsController<'_> {
    type Key = NodeName;
    type Snapshot = Snapshot;
    type Plan = Plan;
    type Error = ApiError;

    async fn ready(&self) {
        futures::join!(self.vnodes.cache.synced(), self.virtual_pods.cache.synced(), self.worker_pods.cache.synced());
    }

    fn observe(&self, node: &NodeName, _: Timestamp) -> Snapshot {
        let (vnode, mut held) = (self.vnodes.of_node(node), BTreeSet::new());
        for pod in self.worker_pods.on(node) {
            if let WorkerPod::Foreign { usage, .. } = &*pod {
                held.extend(usage.host_ports.iter().cloned());
            }
        }
        let pods = vnode.iter().flat_map(|vnode| self.virtual_pods.on(vnode));
        Snapshot { placeholders: pods.filter(|pod| pod.is_placeholder).collect(), held, vnode }
    }

    fn plan(snapshot: &Snapshot) -> Plan {
        let Some(vnode) = snapshot.vnode.as_ref().filter(|vnode| !vnode.is_deleting) else { return Plan::default() };
        let wanted = host_ports::placeholder(vnode, &snapshot.held);
        let has_wanted_name =
            |pod: &Arc<PackedVirtual>| wanted.as_ref().is_some_and(|wanted| wanted["metadata"]["name"] == pod.id.name);
        let outdated = snapshot.placeholders.iter().filter(|pod| pod.is_finished() || !has_wanted_name(pod));
        let delete = outdated.filter(|pod| pod.deletion_grace != Some(0)).map(|pod| pod.id.clone()).collect();
        let is_missing = !snapshot.placeholders.iter().any(has_wanted_name);
        Plan { create: if is_missing { wanted } else { None }, delete }
    }

    async fn apply(&self, _: &NodeName, plan: &Plan) -> Result<(), ApiError> {
        let cache = &self.virtual_pods.cache;
        let calls = cache.objects().within(PLACEHOLDER_NAMESPACE).because("the owner's pods hold other host ports");
        if let Some(placeholder) = &plan.create {
            cache.write_through(calls.create(placeholder)).await?;
        }
        for pod in &plan.delete {
            cache.write_through(calls.delete(&pod.name, &pod.uid, with_grace(0))).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::fixtures;

    #[test]
    fn the_placeholder_follows_the_held_ports() {
        let vnode = fixtures::vnode(json!({}));
        let ports = |port: u16| -> BTreeSet<_> {
            host_ports::held_by(&json!({ "containers": [{ "ports": [{ "hostPort": port }] }] })).into_iter().collect()
        };
        for (held, shown, expected) in
            [(0, 0, (false, 0)), (80, 0, (true, 0)), (80, 80, (false, 0)), (81, 80, (true, 1)), (0, 80, (false, 1))]
        {
            let present = host_ports::placeholder(&vnode, &ports(shown));
            let placeholders = present.map(|pod| Arc::new(PackedVirtual::of(fixtures::virtual_pod(pod))));
            let snapshot = Snapshot {
                vnode: Some(vnode.clone()),
                held: ports(held),
                placeholders: placeholders.into_iter().collect(),
            };
            let plan = HostPortsController::plan(&snapshot);
            assert_eq!((plan.create.is_some(), plan.delete.len()), expected, "{held} {shown}");
        }
    }
}
