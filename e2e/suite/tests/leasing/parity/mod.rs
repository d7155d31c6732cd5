//! A vnode is a node: each case runs on a real node and on a vnode, and both must see the same.

mod endings;
mod identity;
mod network;
mod objects;
mod own_values;
mod scheduling;
mod services;
mod status;
mod storage;
mod tenants;
mod tokens;
mod updates;
mod workloads;

use crate::prelude::*;

const KUBECTL_IMAGE: &str = "localhost/kubectl:lab";

/// Runs `case` on both nodes at once, each in a namespace of its own, and returns what both reported.
#[track_caller]
fn on_both(case: impl Fn(&Namespace, &str) -> Value + Sync) -> Value {
    let _turn = turns::share();
    compare(VNODE1, case)
}

/// The same, for a test that has its turn already.
#[track_caller]
fn compare(vnode: &str, case: impl Fn(&Namespace, &str) -> Value + Sync) -> Value {
    let run = |node: &str| {
        let team = Namespace::new();
        let seen = case(&team, node).to_string().replace(&team.name, "<namespace>").replace(node, "<node>");
        serde_json::from_str::<Value>(&seen).unwrap()
    };
    let (real, leased) = std::thread::scope(|scope| {
        let real = scope.spawn(|| run(REAL_NODE));
        let leased = run(vnode);
        (real.join().expect("the case failed on the real node"), leased)
    });
    assert_eq!(leased, real, "the vnode (left) differs from the real node (right)");
    leased
}

/// A pod's status without what differs between any two pods: times, addresses and identifiers.
fn shape(pod: &Value) -> Value {
    let state = |state: &Value| {
        let (name, detail) = state.as_object()?.iter().next()?;
        Some(json!([name, detail["reason"], detail["exitCode"], detail["message"]]))
    };
    let container = |status: &Value| {
        let status = without_owners_defaults(pod, status);
        let fields = ["name", "ready", "started", "restartCount", "resources"].map(|field| &status[field]);
        json!([fields, state(&status["state"]), state(&status["lastState"])])
    };
    let status = &pod["status"];
    let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
    let containers: Value = lists.iter().flat_map(|list| status[list].items()).map(container).collect();
    // A kubelet reports on the sandbox of a finished pod in its own time.
    let conditions = status["conditions"].items().iter().filter(|found| found["type"] != "PodReadyToStartContainers");
    let conditions: Value =
        conditions.map(|found| (found["type"].text(), json!([found["status"], found["reason"]]))).collect();
    json!({
        "phase": status["phase"], "reason": status["reason"], "qosClass": status["qosClass"],
        "hasStarted": status["startTime"].is_string(), "conditions": conditions, "containers": containers,
    })
}

/// A container's status shows what its kubelet applied, which on a vnode includes the defaults of the worker's LimitRange.
fn without_owners_defaults(pod: &Value, status: &Value) -> Value {
    let spec = |list: &str| pod["spec"][list].entry("name", status["name"].text());
    let is_asked_for = |resource: &str| {
        ["initContainers", "containers"].iter().any(|list| !spec(list)["resources"]["requests"][resource].is_null())
    };
    let mut status = status.clone();
    if let Some(Value::Object(requests)) = status.pointer_mut("/resources/requests") {
        requests.retain(|resource, amount| is_asked_for(resource) || *amount != busy::default_requests()[resource]);
        if requests.is_empty() {
            status = merged(status, json!({ "resources": { "requests": null } }));
        }
    }
    status
}

fn main_container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}
