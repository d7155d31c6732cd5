//! Namespaces that opt in to vnodes by a label.

use crate::{calls::writes_since, prelude::*};

const GRANTED: &str = "{key: kubeocean.io/vnode, operator: Equal, value: opt-in-cls, effect: NoSchedule}";

fn offer(world: &World, is_on: bool) {
    world.computing.patch(BINDINGS, BINDING, json!({ "spec": { "namespaceOptIn": is_on } }));
}

fn label(world: &World, value: Option<&str>) {
    let labels = json!({ "kubeocean.io/use-vnodes": value });
    world.computing.patch("namespaces", "team", json!({ "metadata": { "labels": labels } }));
}

fn select_namespaces(world: &World, labels: Value) {
    world.computing.patch(BINDINGS, BINDING, json!({ "spec": { "namespaceSelector": { "matchLabels": labels } } }));
}

/// A pod for which the scheduler has found no node.
fn unschedulable(name: &str) -> Value {
    let status = yaml("status: {conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}");
    merged(virtual_pod(name, json!({ "nodeName": null })), status)
}

fn is_granted(world: &World, name: &str) -> bool {
    world.pod(name)["spec"]["tolerations"].items().contains(&yaml(GRANTED))
}

fn taint_value(world: &World) -> Value {
    world.vnode(VNODE)["spec"]["taints"].entry("key", "kubeocean.io/vnode")["value"].clone()
}

/// Does what the scheduler does with a pod that tolerates a vnode.
fn bind(world: &World, name: &str) {
    world.computing.edit("pods", &key(name), |pod| {
        (pod["spec"]["nodeName"], pod["status"]["conditions"]) =
            (json!(VNODE), yaml("[{type: PodScheduled, status: 'True'}]"));
    });
}

async fn opted_in() -> World {
    let world = World::new().await;
    offer(&world, true);
    label(&world, Some("true"));
    world.settle().await;
    world
}

async fn with_granted_pod() -> World {
    let world = opted_in().await;
    world.computing.create("pods", unschedulable("app"));
    world.until("the pod has the toleration", || is_granted(&world, "app")).await;
    world
}

#[tokio::test(start_paused = true)]
async fn a_waiting_pod_is_granted_the_toleration_once_and_runs() {
    let world = with_granted_pod().await;
    assert_eq!(taint_value(&world), "opt-in-cls");
    world.settle().await;
    let since = now();
    world.start_syncer();
    world.advance(minutes(40)).await;
    assert_eq!(writes_since(&world, since), [""; 0]);
    bind(&world, "app");
    world.until_ready("app").await;
}

async fn the_last_condition_brings_the_grant(withhold: fn(&World), give: fn(&World)) {
    let world = opted_in().await;
    withhold(&world);
    world.settle().await;
    world.computing.create("pods", unschedulable("app"));
    world.advance(minutes(40)).await;
    assert!(!is_granted(&world, "app"));
    give(&world);
    world.until("the pod has the toleration", || is_granted(&world, "app")).await;
}

cases!(the_last_condition_brings_the_grant {
    the_binding: (|world| offer(world, false), |world| offer(world, true)),
    the_label: (|world| label(world, None), |world| label(world, Some("true"))),
    the_selector: (
        |world| select_namespaces(world, json!({ "batch": "yes" })),
        |world| select_namespaces(world, Value::Null)
    ),
});

#[tokio::test(start_paused = true)]
async fn other_namespaces_and_daemon_sets_get_nothing() {
    let world = opted_in().await;
    for (name, value) in [("other", "false"), ("kube-system", "true")] {
        let labels = json!({ "kubernetes.io/metadata.name": name, "kubeocean.io/use-vnodes": value });
        world.computing.create("namespaces", object(name, json!({ "metadata": { "labels": labels } })));
        world.computing.create("pods", merged(unschedulable("app"), json!({ "metadata": { "namespace": name } })));
    }
    let owner = yaml("metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: o, uid: o}]}");
    world.computing.create("pods", merged(unschedulable("daemon"), owner));
    let since = now();
    world.advance(minutes(40)).await;
    assert_eq!(writes_since(&world, since), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_vnode_has_its_taint_at_every_moment() {
    let world = opted_in().await;
    world.worker.create("nodes", node("node3"));
    world.until("the new vnode is ready", || world.vnode("vnode-cls-node3").is("Ready")).await;
    offer(&world, false);
    world.until("the taint has no value", || taint_value(&world).is_null()).await;
    for state in world.computing.history("nodes").into_iter().filter_map(|change| change.new) {
        assert!(state.taints().contains(&DEFAULT_TAINT.to_owned()), "{state}");
    }
}

async fn a_granted_pod_does_not_start_after_losing(withdraw: fn(&World)) {
    let world = with_granted_pod().await;
    world.kill_syncer();
    withdraw(&world);
    bind(&world, "app");
    world.start_syncer();
    world.until("the pod has failed", || world.pod("app").phase() == "Failed").await;
    assert_eq!(world.pod("app")["status"]["reason"], "NamespaceNotOptedIn");
    assert_eq!(world.physical_pods_created("app"), 0);
}

cases!(a_granted_pod_does_not_start_after_losing {
    the_binding: (|world| offer(world, false)),
    the_label: (|world| label(world, None)),
    the_selector: (|world| select_namespaces(world, json!({ "batch": "yes" }))),
});

#[tokio::test(start_paused = true)]
async fn a_running_pod_outlasts_the_opt_in() {
    let world = with_granted_pod().await;
    bind(&world, "app");
    world.until_ready("app").await;
    let pod = world.pod("app");
    label(&world, None);
    offer(&world, false);
    world.start_syncer();
    world.advance(minutes(40)).await;
    world.assert_undisturbed(&pod);
}

#[tokio::test(start_paused = true)]
async fn a_toleration_that_is_added_meanwhile_is_kept() {
    let world = World::new().await;
    offer(&world, true);
    world.computing.create("pods", unschedulable("app"));
    world.settle().await;
    world.computing.pause_watches("pods");
    world.change_pod("app", yaml("tolerations: [{key: gpu, operator: Exists}]"));
    label(&world, Some("true"));
    world.settle().await;
    world.computing.resume_watches("pods");
    world.until("the pod has the toleration", || is_granted(&world, "app")).await;
    assert_eq!(world.pod("app")["spec"]["tolerations"][0]["key"], "gpu");
}

#[tokio::test(start_paused = true)]
async fn a_refused_grant_is_reported_and_stops_no_other() {
    let world = opted_in().await;
    let refusal = world.computing.inject("patch", "pods", Fault::RefuseWith(403, "not allowed here")).on(&key("app"));
    ["app", "next"].iter().for_each(|name| _ = world.computing.create("pods", unschedulable(name)));
    world.until("the other pod has the toleration", || is_granted(&world, "next")).await;
    world.until("the pod is told", || world.events("app", "FailedOptIn").contains("not allowed here")).await;
    refusal.lift();
    world.within(minutes(1), "the pod has the toleration", || is_granted(&world, "app")).await;
}
