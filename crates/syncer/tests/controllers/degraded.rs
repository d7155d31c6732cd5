//! A syncer that cannot see the computing cluster must not attract pods that it would never start.

use crate::prelude::*;

const DEGRADED_TAINT: &str = "kubeocean.io/syncer-degraded:NoSchedule";
const CONDITION: &str = "CachesSynced";

fn is_degraded(world: &World) -> bool {
    let is_tainted = |name: &&str| world.vnode(name).taints() == [DEGRADED_TAINT, DEFAULT_TAINT];
    [VNODE, VNODE2].iter().all(is_tainted) && world.binding().condition(CONDITION)["status"] == "False"
}

cases!(the_vnodes_close_until_the_watch_works_again {
    pods_are_forbidden: ("list watch", "pods", Fault::Refuse(403), seconds(30)),
    only_watching_pods_is_forbidden: ("watch", "pods", Fault::Refuse(403), seconds(30)),
    pods_keep_failing: ("list watch", "pods", Fault::Refuse(500), minutes(2)),
    pods_get_no_answer: ("list watch", "pods", Fault::Hold, minutes(2)),
    nodes_are_forbidden: ("list watch", "nodes", Fault::Refuse(403), seconds(30)),
    nodes_keep_failing: ("list watch", "nodes", Fault::Disconnect, minutes(2)),
});

async fn the_vnodes_close_until_the_watch_works_again(verbs: &str, resource: &str, fault: Fault, limit: Duration) {
    let world = World::new().await;
    let running = world.run_pod("running", json!({})).await;
    let broken = world.computing.inject(verbs, resource, fault);
    world.computing.break_watches(resource);
    world.within(limit, "the vnodes close and the binding says why", || is_degraded(&world)).await;
    assert_contains(world.binding().condition(CONDITION)["message"].text(), resource);

    let since = now();
    world.advance(minutes(3)).await;
    assert!(is_degraded(&world) && world.heartbeat_age() >= minutes(3), "{:?}", world.heartbeat_age());
    assert_eq!(crate::calls::writes_since(&world, since + seconds(10)), [""; 0], "the state must not flap");

    world.add_pod("new", json!({}));
    broken.lift();
    world.within(seconds(20), "the vnode opens", || world.vnode(VNODE).taints() == [DEFAULT_TAINT]).await;
    world.until_open().await;
    world.until("the binding recovers", || world.binding().condition(CONDITION)["status"] != "False").await;
    world.within(seconds(11), "heartbeats resume", || world.heartbeat_age() < seconds(10)).await;
    world.until_ready("new").await;
    world.assert_undisturbed(&running);
}

#[tokio::test(start_paused = true)]
async fn a_syncer_that_starts_without_the_permission_says_so_too() {
    let world = World::new().await;
    let running = world.run_pod("running", json!({})).await;
    let forbidden = world.computing.inject("list watch", "pods", Fault::Refuse(403));
    world.start_syncer();
    world.within(seconds(30), "the vnodes close and the binding says why", || is_degraded(&world)).await;
    assert_contains(world.binding().condition(CONDITION)["message"].text(), "pods");

    // The next syncer clears what this one has written.
    forbidden.lift();
    world.start_syncer();
    world.until_open().await;
    world.until("the binding recovers", || world.binding().condition(CONDITION)["status"] != "False").await;
    world.assert_undisturbed(&running);
}

#[tokio::test(start_paused = true)]
async fn a_restart_does_not_open_the_vnodes_while_the_cause_lasts() {
    let world = World::new().await;
    world.computing.inject("list watch", "namespaces", Fault::Refuse(403));
    world.computing.break_watches("namespaces");
    world.within(seconds(30), "the vnodes close and the binding says why", || is_degraded(&world)).await;
    let since = now() + seconds(1);
    world.advance_to(since).await;
    world.start_syncer();
    world.advance(minutes(1)).await;
    assert_eq!(crate::calls::writes_since(&world, since).iter().find(|write| write.contains("nodes")), None);
}

#[tokio::test(start_paused = true)]
async fn the_condition_leaves_the_managers_conditions_alone() {
    let world = World::new().await;
    let ready = json!({ "type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": time("11:00:00") });
    world.computing.patch(BINDINGS, BINDING, json!({ "status": { "phase": "Ready", "conditions": [ready] } }));
    world.computing.inject("list watch", "pods", Fault::Refuse(403));
    world.computing.break_watches("pods");
    world.within(seconds(30), "the vnodes close and the binding says why", || is_degraded(&world)).await;
    assert_eq!((world.binding().phase(), world.binding().condition("Ready")), ("Ready", &ready));
}

#[tokio::test(start_paused = true)]
async fn a_window_still_ends_while_the_pods_cannot_be_watched() {
    let world = World::new().await;
    world.run_pod("running", json!({})).await;
    world.computing.inject("list watch", "pods", Fault::Refuse(403));
    world.computing.break_watches("pods");
    world.advance(minutes(1)).await;
    world.set_policy(closed());
    world.until("the physical pod is gone", || world.physical("running").is_null()).await;
}

#[tokio::test(start_paused = true)]
async fn a_brief_failure_closes_nothing() {
    let world = World::new().await;
    let since = now();
    let restart = world.computing.inject("list watch", "*", Fault::Disconnect);
    world.computing.break_watches("*");
    world.advance(seconds(15)).await;
    restart.lift();
    world.computing.expire_watches("pods");
    world.advance(minutes(3)).await;
    assert_eq!(crate::calls::writes_since(&world, since), [""; 0]);
    assert!(world.heartbeat_age() <= seconds(10));
}
