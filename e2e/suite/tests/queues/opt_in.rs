//! Namespaces that opt in to vnodes by a label, with the real scheduler.

use crate::prelude::*;

const VNODE_TAINT: &str = "kubeocean.io/vnode";

fn offer(is_on: bool) {
    COMPUTING.put(&FIRST.binding_with(json!({ "namespaceOptIn": is_on })));
    let value = if is_on { json!(format!("opt-in-{}", FIRST.cluster_id)) } else { Value::Null };
    eventually!(FIRST.vnodes().iter().all(|vnode| vnode["spec"]["taints"].entry("key", VNODE_TAINT)["value"] == value));
}

fn label(team: &Namespace, change: &str) {
    COMPUTING.kubectl(&format!("label namespace {} kubeocean.io/use-vnodes{change}", team.name)).succeeds();
}

fn opted_in() -> Namespace {
    let team = Namespace::new();
    label(&team, "=true");
    team
}

/// A workload's spec with no toleration, whose pods fit only on vnodes.
fn intolerant(name: &str) -> Value {
    let selector = json!({ "kubernetes.io/hostname": null, "node.kubernetes.io/instance-type": "vnode" });
    let changes =
        json!({ "metadata": { "labels": { "app": name } }, "spec": { "tolerations": null, "nodeSelector": selector } });
    json!({ "spec": { "selector": { "matchLabels": { "app": name } }, "template": template("", changes) } })
}

fn pods(team: &Namespace, app: &str) -> Vec<Value> {
    COMPUTING.list("pods", &team.name, &format!("app={app}"))
}

#[track_caller]
fn until_pod(team: &Namespace, app: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let found = wait::until(&format!("a pod of {app}"), || pods(team, app), |pods| pods.iter().any(&is_wanted));
    found.into_iter().find(is_wanted).unwrap()
}

/// Creates a Deployment, and waits until the scheduler has turned its pod away.
fn deploy_waiting(team: &Namespace, app: &str) -> Value {
    team.create("Deployment", app, intolerant(app));
    until_pod(team, app, is_unschedulable)
}

fn is_granted(pod: &Value) -> bool {
    !pod["spec"]["tolerations"].entry("key", VNODE_TAINT).is_null()
}

#[track_caller]
fn assert_kept_off(pod: &Value) {
    let now = COMPUTING.get("pods", &pod.key());
    assert!(now.uid() == pod.uid() && is_unschedulable(&now) && !is_granted(&now), "{now}");
}

#[test]
fn pods_of_a_labelled_namespace_run_on_vnodes_once_the_binding_offers_that() {
    start();
    let (team, other) = (opted_in(), Namespace::new());
    let (early, stranger) = (deploy_waiting(&team, "early"), deploy_waiting(&other, "stranger"));
    assert_kept_off(&early);

    offer(true);
    assert_eq!(FIRST.physical(&team.ready(early.name())).phase(), "Running");
    // A pod that fits a real node goes there, and a toleration works in any namespace.
    let at_home = team.run("home", "", json!({ "tolerations": null, "nodeSelector": null }));
    assert!(at_home["spec"]["nodeName"] == REAL_NODE && !is_granted(&at_home), "{at_home}");
    other.run("tolerant", &FIRST.vnode(NODE1), json!({}));
    assert_kept_off(&stranger);

    label(&other, "=true");
    other.ready(stranger.name());
}

#[test]
fn no_other_pod_lands_while_vnodes_guards_syncers_and_the_option_come_and_go() {
    start();
    offer(true);
    let (team, other) = (opted_in(), Namespace::new());
    let stranger = deploy_waiting(&other, "stranger");
    let running_daemon = yaml("spec: {template: {metadata: {annotations: {kubeocean.io/running-daemonset: 'true'}}}}");
    for namespace in [&team, &other] {
        namespace.create("DaemonSet", "daemon", merged(intolerant("daemon"), running_daemon.clone()));
    }
    // After each upset, a new pod that runs shows that the vnodes are open and the scheduler is at work.
    let check = |app: &str| {
        team.create("Deployment", app, intolerant(app));
        until_pod(&team, app, |pod| pod.is("Ready"));
        assert_kept_off(&stranger);
        for namespace in [&team, &other] {
            assert_eq!(namespace.get("daemonsets", "daemon")["status"]["desiredNumberScheduled"], 0);
            assert_eq!(pods(namespace, "daemon").len(), 0);
        }
    };

    WORKER.remove("resourceleasingpolicies", install::POLICY);
    eventually_eq!(FIRST.vnodes().len(), 0);
    FIRST.set_policy(json!({}));
    check("new-vnodes");

    let syncers = "pods -l app.kubernetes.io/component=syncer";
    COMPUTING.kubectl(&format!("delete --namespace {SYSTEM} {syncers} --wait=false")).succeeds();
    COMPUTING.kubectl("delete --namespace kubeocean-fake pods -l kubeocean.io/guard-pod --wait=false").succeeds();
    check("new-syncer");

    offer(false);
    let meanwhile = deploy_waiting(&team, "meanwhile");
    assert_kept_off(&meanwhile);
    offer(true);
    check("toggled");
    team.ready(meanwhile.name());
}

#[test]
fn a_pod_that_waits_when_its_namespace_opts_out_never_runs() {
    start();
    offer(true);
    close_window(json!({}));
    let team = opted_in();
    deploy_waiting(&team, "app");
    let granted = until_pod(&team, "app", is_granted);

    label(&team, "-");
    FIRST.set_policy(json!({}));
    let failed = team.finished(granted.name());
    assert_eq!(failed["status"]["reason"], "NamespaceNotOptedIn");
    assert_eq!(FIRST.physical(&failed), Value::Null);
    assert_kept_off(&until_pod(&team, "app", is_unschedulable));
}
