//! What an unbinding says that it stops, and one that cannot finish by itself.

use kubeocean_e2e::namespace::template;

use crate::prelude::*;

#[test]
fn an_unbinding_says_what_holds_it_up_and_abandoning_ends_it_without_a_syncer() {
    lend(None, "");
    let team = Namespace::new();
    team.run("app", VNODE, json!({}));
    COMPUTING.patch("nodes", VNODE, json!({ "metadata": { "finalizers": ["kubeocean.io/vnode", "example.com/a"] } }));
    bind(Some("helm"), "--set syncer.image.tag=missing").succeeds();
    let syncers = format!("{SYSTEM}/{}", FIRST.deployment("syncer"));
    COMPUTING.until("deployments", &syncers, |deployment| deployment["spec"].to_string().contains(":missing"));
    // A rolling update would keep the old pods.
    COMPUTING.remove("deployments", &syncers);
    eventually_eq!(COMPUTING.get("clusterbindings", FIRST.binding).condition("Ready")["reason"], json!("SyncerFailed"));

    let failure = |more: &str| unbind(&format!("--timeout 1s {more}")).attempt().unwrap_err();
    eventually!(failure("").contains("the syncer must clean up the worker, and cannot run"));
    assert!(failure("").contains("add --abandon-worker"));
    eventually!({
        let said = failure("--abandon-worker");
        assert!(!said.contains("abandon-worker"), "{said}");
        said.contains(&format!("the vnode {VNODE} is held by the finalizer example.com/a"))
    });

    COMPUTING.patch("nodes", VNODE, json!({ "metadata": { "finalizers": null } }));
    unbind("--abandon-worker").succeeds();
    assert_eq!((FIRST.vnodes(), COMPUTING.get("clusterbindings", FIRST.binding)), (Vec::new(), Value::Null));
    until_uninstalled();
}

#[test]
fn a_namespace_that_stays_is_named_and_fails_no_unbinding() {
    lend(None, "");
    let held = json!({ "namespace": MOUNT, "name": "held", "finalizers": ["example.com/a"] });
    let held = WORKER.create(&json!({ "kind": "ConfigMap", "metadata": held }));
    COMPUTING.remove("clusterbindings", FIRST.binding);
    let output = unbind("--timeout 1s").output();
    WORKER.patch("configmaps", &held.key(), json!({ "metadata": { "finalizers": null } }));
    let said = String::from_utf8_lossy(&output.stderr);
    let warning = said.lines().find(|line| line.starts_with("warning: gave up waiting for these namespaces"));
    assert!(output.status.success() && warning.is_some_and(|warning| warning.ends_with(MOUNT)), "{said}");
    until_uninstalled();
}

#[test]
fn abandoning_needs_no_answer_from_the_worker() {
    lend(None, "");
    lab::control("stop-api worker");
    let (refused, abandoned) = (unbind("").attempt(), unbind("--abandon-worker").attempt());
    lab::control("start-api worker");
    assert!(refused.unwrap_err().contains("--abandon-worker"));
    assert!(abandoned.unwrap().contains("The worker keeps its chart"));
    assert_eq!((FIRST.vnodes(), records(&COMPUTING)), (Vec::new(), Vec::new()));

    // The anchor still names the binding, until its owner deletes it.
    WORKER.remove("configmaps", &format!("{MOUNT}/kubeocean-anchor"));
    unbind("").succeeds();
    until_uninstalled();
}

#[test]
fn pods_that_never_ran_are_not_among_those_that_unbind_would_stop() {
    lend(None, "");
    let team = Namespace::new();
    let labels = json!({ "app": "agent" });
    let pods = template(VNODE, json!({ "metadata": { "labels": labels } }));
    team.create("DaemonSet", "agent", json!({ "spec": { "selector": { "matchLabels": labels }, "template": pods } }));
    team.until("daemonsets", "agent", |agents| agents["status"]["numberReady"] == 1);
    eventually_eq!(COMPUTING.list("pods", "kubeocean-fake", "kubeocean.io/guard-pod").len(), 1);
    assert!(unbind("").succeeds().contains("This stops no pod."));
    for (cluster, namespace) in [(&COMPUTING, SYSTEM), (&COMPUTING, "kubeocean-fake"), (&WORKER, MOUNT)] {
        assert_eq!(cluster.get("namespaces", namespace), Value::Null, "unbind has not waited for it");
    }
    until_uninstalled();
}
