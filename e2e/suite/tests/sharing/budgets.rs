//! A reclaim and the borrower's PodDisruptionBudgets, with the real disruption controller.

use crate::prelude::*;

/// Four replicas on a vnode, of which three must stay. Their replacements go to `fallback`.
fn deploy(team: &Namespace, fallback: &str) {
    let vnode = OLDER.vnode(NODE1);
    let term = |nodes: &[&str]| json!({ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": nodes }] });
    let affinity = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term(&[&vnode, fallback])] } });
    let labels = json!({ "app": "web" });
    let spec = json!({ "nodeSelector": null, "affinity": { "nodeAffinity": affinity } });
    let template = template(&vnode, json!({ "metadata": { "labels": labels }, "spec": spec }));
    let selector = json!({ "matchLabels": labels });
    COMPUTING.kubectl(&format!("cordon {REAL_NODE}")).succeeds();
    team.create("Deployment", "web", json!({ "spec": { "replicas": 4, "selector": selector, "template": template } }));
    team.create("PodDisruptionBudget", "web", json!({ "spec": { "minAvailable": 3, "selector": selector } }));
    team.until("poddisruptionbudgets", "web", |budget| budget["status"]["disruptionsAllowed"] == 1);
    COMPUTING.kubectl(&format!("uncordon {REAL_NODE}")).succeeds();
}

#[test]
fn within_the_period_replicas_leave_one_by_one_and_the_budget_holds() {
    start();
    let team = Namespace::new();
    deploy(&team, REAL_NODE);
    OLDER.set_policy(yaml("{gracefulReclaimPeriodSeconds: 600, suspend: true}"));
    let left_on_vnode = || {
        let mut pods = COMPUTING.list("pods", &team.name, "");
        pods.retain(|pod| pod.is("Ready") && pod["metadata"]["deletionTimestamp"].is_null());
        assert!(pods.len() >= 3, "only {} are ready", pods.len());
        (pods.len(), pods.iter().filter(|pod| pod["spec"]["nodeName"] != REAL_NODE).count())
    };
    // The last can stay to the end, since the budget allows one to go.
    eventually_eq!(left_on_vnode(), (4, 1));
    owner("reclaim --now").succeeds();
    eventually_eq!(left_on_vnode(), (4, 0));
    assert!(team.events("web").iter().all(|(reason, _)| reason != "DisruptionBudgetBroken"));
}

#[test]
fn a_budget_that_cannot_hold_gets_an_event_and_does_not_delay_the_owner() {
    start();
    let team = Namespace::new();
    deploy(&team, "nowhere");
    let paused = Timestamp::now();
    OLDER.set_policy(yaml("{gracefulReclaimPeriodSeconds: 10, suspend: true}"));
    assert_contains(&team.event("web", "DisruptionBudgetBroken"), "it takes 3 of the pods");
    eventually_eq!(WORKER.names("pods", OLDER.mount, ""), [""; 0]);
    assert_on_time(Timestamp::now(), paused + seconds(9));
}
