//! What must hold of every history, read from the calls that the API servers carried out.

use std::collections::{HashMap, HashSet};

use crate::prelude::*;

/// Pods by these names must never start: one is larger than the lease, and one comes while the vnode is closed.
pub const NEVER_STARTED: [&str; 2] = ["oversized", "late"];

pub fn violations(record: &[(Call, u16)]) -> Vec<String> {
    let (mut created, mut started, mut found) = (HashMap::new(), HashSet::new(), Vec::new());
    for (call, _) in record.iter().filter(|(call, code)| call.is_write() && *code < 300) {
        let annotated = |key: &str| call.body["metadata"]["annotations"][format!("kubeocean.io/{key}")].text();
        let is_in_worker = call.cluster == WORKER.name;
        if is_in_worker && call.method == "POST" && call.path.ends_with("/pods") {
            let (uid, name) = (annotated("virtual-pod-uid"), annotated("virtual-pod-name"));
            let first_name = *created.entry(uid).or_insert(call.body.name());
            let broken = [
                (NEVER_STARTED.contains(&name), "started outside the lease"),
                (started.contains(call.body.name()), "got a second physical pod after it was reported started"),
                (first_name != call.body.name(), "has two physical pods"),
            ];
            found.extend(broken.iter().filter(|(is_so, _)| *is_so).map(|(_, what)| format!("{name} {what}")));
        }
        if !is_in_worker && call.body["status"]["startTime"].is_string() {
            started.insert(annotated("physical-pod-name"));
        }
        let is_ours = call.path.contains(&format!("/namespaces/{MOUNT}/")) && !call.path.contains("the-owners");
        if is_in_worker && !is_ours && !call.path.ends_with(&format!("/{POLICY}/status")) {
            found.push(format!("{} {} touched the owner's", call.method, call.path));
        }
    }
    found
}

#[test]
fn each_kind_of_violation_is_found() {
    let call = |cluster, method: &str, path: &str, body| {
        let path = format!("/api/v1/namespaces/{path}");
        (Call { caller: SYNCER, cluster, method: method.to_owned(), path, query: String::new(), body }, 200)
    };
    let create = |name: &str, physical: &str| {
        let annotations = json!({ "kubeocean.io/virtual-pod-uid": name, "kubeocean.io/virtual-pod-name": name });
        call(
            "worker",
            "POST",
            "kubeocean-worker/pods",
            json!({ "metadata": { "name": physical, "annotations": annotations } }),
        )
    };
    let report = yaml("{metadata: {annotations: {kubeocean.io/physical-pod-name: p}}, status: {startTime: now}}");
    let report = call("computing", "PATCH", "team/pods/app/status", report);
    for (record, expected) in [
        (vec![create("app", "p"), create("app", "p"), report.clone()], ""),
        (
            vec![create("app", "p"), report, create("app", "p")],
            "app got a second physical pod after it was reported started",
        ),
        (vec![create("app", "p"), create("app", "q")], "app has two physical pods"),
        (vec![create("late", "p")], "late started outside the lease"),
        (
            vec![call("worker", "DELETE", "shop/pods/a", Value::Null)],
            "DELETE /api/v1/namespaces/shop/pods/a touched the owner's",
        ),
    ] {
        assert_eq!(violations(&record).join("; "), expected);
    }
}
