//! A vnode is a node: each case runs on a real node and on a vnode, and both must see the same.

mod endings;
mod identity;
mod network;
mod objects;
mod scheduling;
mod status;
mod storage;
mod tenants;
mod tokens;
mod updates;
mod workloads;

use crate::prelude::*;

const REAL_NODE: &str = "cnode";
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

fn main_container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}
