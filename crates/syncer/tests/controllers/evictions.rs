//! Taking capacity back: who goes, with which reason, and what an eviction does not wait for.

use crate::prelude::*;

fn over_lease() -> Value {
    merged(cpu_limit("50m"), yaml("evictOverLease: true"))
}

/// The last `DisruptionTarget` that a virtual pod had.
fn disruption(world: &World, name: &str) -> Value {
    world.states_of(name).last().unwrap().condition("DisruptionTarget").clone()
}

cases!(an_eviction_keeps_its_reason_when_the_status_write_fails {
    once_over_the_lease: (over_lease(), Fault::Refuse(500), 1, "lease has fallen"),
    until_the_physical_pod_is_gone_over_the_lease: (over_lease(), Fault::Refuse(500), 7, "lease has fallen"),
    with_a_conflict_over_the_lease: (over_lease(), Fault::Refuse(409), 1, "lease has fallen"),
    without_an_answer_over_the_lease: (over_lease(), Fault::Hold, 1, "lease has fallen"),
    once_outside_the_window: (closed(), Fault::Refuse(500), 1, "time windows"),
    until_the_physical_pod_is_gone_outside_the_window: (closed(), Fault::Refuse(500), 7, "time windows"),
});

async fn an_eviction_keeps_its_reason_when_the_status_write_fails(terms: Value, fault: Fault, times: usize, why: &str) {
    let world = World::new().await;
    world.run_pod("app", cpu("100m")).await;
    world.computing.inject("patch", "pods/status", fault).times(times);
    world.set_policy(terms);
    world.until("the owner has the capacity back", || world.physical("app").is_null()).await;
    world.advance(minutes(1)).await;
    let disruption = disruption(&world, "app");
    assert_eq!(disruption["reason"], "LeaseReclaimed");
    assert_contains(disruption["message"].text(), why);
    assert_contains(&world.events("app", "LeaseReclaimed"), why);
    assert_eq!(world.pod("app"), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn an_eviction_keeps_its_reason_when_the_vnode_opens_again_before_it_is_written() {
    let world = World::new().await;
    world.run_pod("app", json!({})).await;
    let failing = world.computing.inject("patch", "pods/status", Fault::Refuse(500));
    world.set_policy(closed());
    world.until("the owner has the capacity back", || world.physical("app").is_null()).await;
    world.set_policy(json!({}));
    world.until_open().await;
    failing.lift();
    world.advance(minutes(1)).await;
    assert_eq!(disruption(&world, "app")["reason"], "LeaseReclaimed");
    assert_eq!(world.pod("app"), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_the_worker_deletes_is_not_called_reclaimed() {
    let world = World::new().await;
    world.run_pod("app", json!({})).await;
    world.worker.delete("pods", &world.physical("app").key());
    world.until("the pod has failed", || world.pod("app").phase() == "Failed").await;
    assert_eq!(disruption(&world, "app")["reason"], "DeletionByWorker");
}

cases!(an_eviction_does_not_wait_for_the_workers_list {
    of_secrets: ("secrets", closed()),
    of_secrets_over_the_lease: ("secrets", over_lease()),
    of_services: ("services", closed()),
    of_endpoint_slices: ("endpointslices", closed()),
    of_csi_nodes: ("csinodes", closed()),
});

async fn an_eviction_does_not_wait_for_the_workers_list(resource: &str, terms: Value) {
    let world = World::new().await;
    world.run_pod("app", cpu("100m")).await;
    world.kill_syncer();
    world.set_policy(terms);
    world.worker.inject("list", resource, Fault::Hold);
    world.start_syncer();
    world.until("the physical pod is gone", || world.physical("app").is_null()).await;
    assert_eq!(disruption(&world, "app")["reason"], "LeaseReclaimed");
}

#[tokio::test(start_paused = true)]
async fn over_the_lease_the_least_important_and_newest_go() {
    let world = World::new().await;
    let mut kept = Vec::new();
    let important = merged(cpu("100m"), yaml("priority: 1000"));
    for (name, spec) in [("oldest", cpu("100m")), ("newer", cpu("100m")), ("important", important), ("idle", json!({}))]
    {
        let pod = world.run_pod(name, spec).await;
        kept.extend((name != "newer").then_some(pod));
        world.advance(seconds(1)).await;
    }
    world.set_policy(merged(cpu_limit("250m"), yaml("{evictOverLease: true, gracefulReclaimPeriodSeconds: 5}")));
    world.within(seconds(7), "one pod is evicted", || world.pod("newer").is_null()).await;
    assert_contains(disruption(&world, "newer")["message"].text(), "lease has fallen");
    world.advance(minutes(1)).await;
    assert_eq!(annotation(&world.vnode(VNODE), "over-lease-since"), "");
    kept.iter().for_each(|pod| world.assert_undisturbed(pod));
}

#[tokio::test(start_paused = true)]
async fn without_force_reclaim_running_pods_outlast_the_window() {
    let world = World::new().await;
    let pod = world.run_pod("kept", json!({})).await;
    world.set_policy(merged(closed(), yaml("forceReclaim: false")));
    world.settle().await;
    assert_eq!(world.policy(POLICY).phase(), "Inactive");
    world.add_pod("late", json!({}));
    world.advance(minutes(30)).await;
    assert_eq!(world.vnode(VNODE).taints(), [CLOSED_TAINT, DEFAULT_TAINT]);
    assert_contains(&world.events("late", "VnodeClosed"), "time windows");
    assert_eq!(world.physical_pods_created("late"), 0);
    world.assert_undisturbed(&pod);
}
