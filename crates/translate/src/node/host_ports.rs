//! Host ports that the owner's pods hold.
//!
//! A scheduler learns of taken ports only from pods. So a vnode with such ports gets one placeholder: a pod that lists
//! them and never runs.

use std::collections::BTreeSet;

use kubeocean_api::{keys::label, names::PLACEHOLDER_NAMESPACE};
use serde_json::{Value, json};

use super::Vnode;
use crate::{json, names, pod::VirtualPod};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPort {
    address: String,
    protocol: String,
    port: u64,
}

pub fn held_by(spec: &Value) -> Vec<HostPort> {
    let sidecars = json::items(&spec["initContainers"]).filter(|init| init["restartPolicy"] == "Always");
    let read = |port: &Value| {
        Some(HostPort {
            port: port["hostPort"].as_u64().filter(|port| *port > 0)?,
            address: port["hostIP"].as_str().unwrap_or("0.0.0.0").to_owned(),
            protocol: port["protocol"].as_str().unwrap_or("TCP").to_owned(),
        })
    };
    json::items(&spec["containers"])
        .chain(sidecars)
        .flat_map(|container| json::items(&container["ports"]))
        .filter_map(read)
        .collect()
}

/// The placeholder for these ports, whose name changes with them. `None` when there are none.
pub fn placeholder(vnode: &Vnode, ports: &BTreeSet<HostPort>) -> Option<Value> {
    let describe = |(index, port): (usize, &HostPort)| {
        json!({
            "name": format!("port-{index}"), "containerPort": port.port,
            "hostIP": port.address, "protocol": port.protocol, "hostPort": port.port,
        })
    };
    let listed: Value = ports.iter().enumerate().map(describe).collect();
    let name = format!("fake-pod-for-hostport-{}", names::hash(&format!("{}{listed}", vnode.uid)));
    let mut placeholder = pod_that_never_runs(vnode, &name, label::HOST_PORTS);
    placeholder["spec"]["containers"][0]["ports"] = listed;
    (!ports.is_empty()).then_some(placeholder)
}

/// A pod that only the scheduler is meant to see. `label` says what it is for.
pub(super) fn pod_that_never_runs(vnode: &Vnode, name: &str, label: &str) -> Value {
    // `kubectl drain` refuses a node on which a pod has no controller.
    let mut owner = vnode.owner_reference();
    owner["controller"] = true.into();
    json!({
        "metadata": {
            "name": name,
            "labels": { label::MANAGED_BY: label::KUBEOCEAN, label: "true" },
            "ownerReferences": [owner],
        },
        "spec": {
            "nodeName": vnode.name,
            // It must be neither preempted nor evicted.
            "priorityClassName": "system-node-critical",
            "tolerations": [{ "operator": "Exists" }],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "containers": [{ "name": "fake-container", "image": "localhost/never-runs" }],
        },
    })
}

pub fn is_placeholder(pod: &VirtualPod) -> bool {
    pod.id.namespace == PLACEHOLDER_NAMESPACE && pod.labels.contains_key(label::HOST_PORTS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_each_port_that_a_running_container_holds_once() {
        let holding = |port: u16| json!({ "ports": [{ "hostPort": port }, { "containerPort": 1 }] });
        let mut sidecar = holding(53);
        sidecar["restartPolicy"] = "Always".into();
        let spec = json!({ "containers": [holding(80), holding(80)], "initContainers": [holding(81), sidecar] });
        let vnode = Vnode::new("v", "c", "n", 1);
        let pod = placeholder(&vnode, &held_by(&spec).into_iter().collect()).unwrap();
        let ports: Vec<_> = json::items(&pod["spec"]["containers"][0]["ports"]).map(|port| &port["hostPort"]).collect();
        assert_eq!(ports, [53, 80]);
        assert_eq!(placeholder(&vnode, &BTreeSet::new()), None);
    }
}
