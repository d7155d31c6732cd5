//! The syncer beside another borrower, of which it sees only a policy and pods.

use crate::prelude::*;

const THEIRS: &str = "their-mount";

/// The world's own policy is made anew if the other one is to be the older.
async fn add_borrower(world: &World, is_older: bool, spec: Value) {
    world.advance(seconds(1)).await;
    let status = json!({ "phase": "Active", "mountNamespace": THEIRS });
    world
        .worker
        .create(POLICIES, merged(policy("theirs", merged(yaml("cluster: other"), spec)), json!({ "status": status })));
    if is_older {
        world.advance(seconds(1)).await;
        world.worker.delete(POLICIES, POLICY);
        world.set_policy(yaml("{forceReclaim: false, gracefulReclaimPeriodSeconds: 60}"));
    }
    world.settle().await;
    world.until_open().await;
}

fn add_their_pod(world: &World, amount: &str) {
    let spec = merged(yaml("{nodeName: node1, containers: [{name: main}]}"), cpu(amount));
    world
        .worker
        .create("pods", object(&format!("{THEIRS}/app"), json!({ "spec": spec, "status": { "phase": "Running" } })));
}

fn percent(percent: u8) -> Value {
    json!({ "resourceLimits": [{ "resource": "cpu", "percent": percent }] })
}

#[tokio::test(start_paused = true)]
async fn the_younger_gives_way_when_the_older_opens_and_gets_it_back_when_it_closes() {
    let world = World::new().await;
    add_borrower(&world, true, merged(window("12:30", "12:59"), percent(75))).await;
    let kept = world.run_pod("old", cpu("2")).await;
    world.advance(seconds(1)).await;
    world.run_pod("new", cpu("2")).await;
    assert_eq!(world.lent_cpu(VNODE), "8");

    world.advance_to(time("12:30:03")).await;
    assert_eq!(world.lent_cpu(VNODE), "2");
    assert_eq!(world.policy(POLICY)["status"]["lentResources"]["cpu"], "4");
    add_their_pod(&world, "5");
    world.advance_to(time("13:00:03")).await;
    assert_eq!(world.stopped_at("new"), Some(time("12:31:00")));
    assert_contains(&world.events("new", "LeaseReclaimed"), "older policy");
    assert_eq!([VNODE, VNODE2].map(|vnode| world.lent_cpu(vnode)), ["3", "8"]);
    world.assert_undisturbed(&kept);
    assert_eq!(world.policy("theirs")["status"], json!({ "phase": "Active", "mountNamespace": THEIRS }));
}

#[tokio::test(start_paused = true)]
async fn the_older_has_its_whole_lease_and_its_pod_waits_for_the_youngers_to_leave() {
    let world = World::new().await;
    world.set_policy(percent(75));
    add_borrower(&world, false, json!({})).await;
    add_their_pod(&world, "4");
    world.add_pod("app", cpu("6"));
    world.advance(minutes(5)).await;
    assert_eq!((world.lent_cpu(VNODE).as_str(), world.physical_pods_created("app")), ("6", 0));
    assert_contains(&world.events("app", "WaitingForLease"), "younger policy");
    world.worker.delete_now("pods", &format!("{THEIRS}/app"));
    world.until_ready("app").await;
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_no_borrower_serves_takes_nothing() {
    let world = World::new().await;
    add_borrower(&world, true, json!({})).await;
    assert_eq!(world.lent_cpu(VNODE), "0");
    world.worker.edit(POLICIES, "theirs", |policy| policy["status"] = yaml("phase: Pending"));
    world.until("all is lent again", || world.lent_cpu(VNODE) == "8").await;
}

#[tokio::test(start_paused = true)]
async fn the_status_names_the_mount_namespace_until_the_binding_is_deleted() {
    let world = World::new().await;
    let declared = || ["mountNamespace", "features"].map(|field| world.policy(POLICY)["status"][field].clone());
    let features = json!(["Calendar", "Pauses", "Sharing"]);
    assert_eq!(declared(), [MOUNT.into(), features.clone()]);
    world.computing.delete(BINDINGS, BINDING);
    world.within(minutes(1), "the binding is gone", || world.binding().is_null()).await;
    assert_eq!(declared(), [Value::Null, features]);
}

#[tokio::test(start_paused = true)]
async fn the_anchor_gives_the_priority_class_and_admits_only_the_borrowers_name() {
    let world = World::new().await;
    let set =
        |key: &str, value: &str| world.worker.edit("configmaps", ANCHOR, |anchor| anchor["data"][key] = value.into());
    set("priorityClass", "kubeocean-leased-b");
    set("borrower", BINDING);
    world.settle().await;
    world.run_pod("app", json!({})).await;
    assert_eq!(world.physical("app")["spec"]["priorityClassName"], "kubeocean-leased-b");
    set("borrower", "another");
    world.within(minutes(2), "the vnodes are gone", || world.computing.list("nodes").is_empty()).await;
}
