//! The names and objects of the [`World`].

use crate::prelude::*;

pub const BINDINGS: &str = "clusterbindings";
pub const POLICIES: &str = "resourceleasingpolicies";
pub const PAUSES: &str = "leasepauses";

pub const BINDING: &str = "example";
pub const POLICY: &str = "example-policy";
pub const MOUNT: &str = "kubeocean-worker";
pub const ANCHOR: &str = "kubeocean-worker/kubeocean-anchor";
/// The vnodes of the worker's `node1` and `node2`, which have 8 CPUs each.
pub const VNODE: &str = "vnode-cls-node1";
pub const VNODE2: &str = "vnode-cls-node2";

pub const DEFAULT_TAINT: &str = "kubeocean.io/vnode:NoSchedule";
pub const CLOSED_TAINT: &str = "kubeocean.io/out-of-time-windows:NoSchedule";
pub const EVICTING_TAINT: &str = "kubeocean.io/out-of-time-windows:NoExecute";
pub const FOREIGN_FINALIZER: &str = "example.com/keep";

/// A time of day on the day of the test, a Monday. Every test starts at 12:00:00.
pub fn time(of_day: &str) -> Timestamp {
    format!("2027-01-04T{of_day}Z").parse().unwrap()
}

/// The key of a borrower's object.
pub fn key(name: &str) -> String {
    format!("team/{name}")
}

/// An object with this key and these other fields.
pub fn object(key: &str, rest: Value) -> Value {
    let (namespace, name) = key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name));
    merged(json!({ "metadata": { "namespace": namespace, "name": name } }), rest)
}

pub fn node(name: &str) -> Value {
    let resources = json!({ "cpu": "8", "memory": "32Gi", "pods": "250" });
    let ready = json!({ "type": "Ready", "status": "True", "lastTransitionTime": time("00:00:00") });
    json!({
        "metadata": { "name": name, "labels": { "kubeocean.io/role": "worker" } },
        "status": { "capacity": resources, "allocatable": resources, "conditions": [ready] },
    })
}

/// The endpoints of the computing cluster's DNS Service, which does not have the usual name.
pub fn dns_slice() -> Value {
    let slice = "{metadata: {labels: {kubernetes.io/service-name: coredns}}, endpoints: [{addresses: [10.0.0.53]}],
                  ports: [{name: dns, protocol: UDP, port: 53}]}";
    object("dns/coredns-1", yaml(slice))
}

/// A policy that is always open and reclaims by force, with changes to its spec.
pub fn policy(name: &str, spec: Value) -> Value {
    object(name, json!({ "spec": merged(json!({ "cluster": BINDING, "forceReclaim": true }), spec) }))
}

/// A pod on [`VNODE`] as the API server's admission and the scheduler leave it, with changes to its spec.
/// The volumes that `spec` names come before the one for its token.
pub fn virtual_pod(name: &str, spec: Value) -> Value {
    let usual = json!({ "nodeName": VNODE, "containers": [{ "name": "main", "image": "app:1" }] });
    let mut spec = merged(usual, spec);
    let token = yaml(
        "{name: kube-api-access, projected: {sources: [
           {serviceAccountToken: {path: token, expirationSeconds: 3607}}, {configMap: {name: kube-root-ca.crt}}]}}",
    );
    spec["volumes"] = spec["volumes"].items().iter().cloned().chain([token]).collect();
    let scheduled = yaml("conditions: [{type: PodScheduled, status: 'True'}]");
    object(&key(name), json!({ "spec": spec, "status": scheduled }))
}

/// Changes to a pod's spec that make it request this much CPU.
pub fn cpu(amount: &str) -> Value {
    json!({ "containers": [{ "resources": { "requests": { "cpu": amount } } }] })
}

/// Changes to a pod's spec that make it use the ConfigMap `settings` and the Secret `password`.
pub fn with_copies() -> Value {
    yaml("volumes: [{name: a, configMap: {name: settings}}, {name: b, secret: {secretName: password}}]")
}

/// Changes to a policy that cap the CPU that it lends.
pub fn cpu_limit(quantity: &str) -> Value {
    json!({ "resourceLimits": [{ "resource": "cpu", "quantity": quantity }] })
}

/// Changes to a policy that give it one window. The minute `end` is the last one inside.
pub fn window(start: &str, end: &str) -> Value {
    json!({ "timeWindows": [{ "start": start, "end": end }] })
}

pub fn closed() -> Value {
    window("01:00", "02:00")
}

pub fn only_node(node: &str) -> Value {
    yaml(&format!("nodeSelectorTerms: [{{matchFields: [{{key: metadata.name, operator: In, values: [{node}]}}]}}]"))
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// One of kubeocean's annotations, or nothing.
pub fn annotation<'a>(object: &'a Value, name: &str) -> &'a str {
    object["metadata"]["annotations"][format!("kubeocean.io/{name}")].text()
}
