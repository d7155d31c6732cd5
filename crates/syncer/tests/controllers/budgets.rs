//! PodDisruptionBudgets in a reclaim. The tests play the controller that keeps a budget's status.

use crate::prelude::*;

const BUDGETS: &str = "poddisruptionbudgets";
const REPLICAS: [&str; 4] = ["a", "b", "c", "d"];

/// Four replicas with `minAvailable: 3` and one pod without a budget, whose window ends at 12:30 with five minutes of notice.
async fn with_replicas(notice: u64) -> World {
    let world = World::new().await;
    world.set_policy(merged(window("10:00", "12:29"), json!({ "reclaimNoticeSeconds": notice })));
    let owned = yaml(
        "metadata: {labels: {app: web}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web}]}",
    );
    for (name, vnode) in REPLICAS.into_iter().zip([VNODE, VNODE2].into_iter().cycle()) {
        world.computing.create("pods", merged(virtual_pod(name, json!({ "nodeName": vnode })), owned.clone()));
        world.until_ready(name).await;
    }
    world.run_pod("batch", json!({})).await;
    let budget = yaml("{spec: {selector: {matchLabels: {app: web}}}, status: {disruptionsAllowed: 1}}");
    world.computing.create(BUDGETS, object(&key("web"), budget));
    world
}

fn allow(world: &World, count: u8) {
    world.computing.edit(BUDGETS, &key("web"), |budget| budget["status"]["disruptionsAllowed"] = count.into());
}

fn gone(world: &World) -> usize {
    REPLICAS.iter().filter(|name| world.stopped_at(name).is_some()).count()
}

/// As the API server does: it grants one eviction, and refuses the others until the replacement is ready.
async fn grant_one(world: &World) {
    let (before, mut has_granted) = (gone(world), false);
    let refusing = world.computing.inject("create", "pods/eviction", Fault::Refuse(429));
    let refusing = refusing.when(move |_| std::mem::replace(&mut has_granted, true));
    allow(world, 1);
    world.within(seconds(5), "a replica is moved", || gone(world) > before).await;
    allow(world, 0);
    world.advance(seconds(30)).await;
    refusing.lift();
}

#[tokio::test(start_paused = true)]
async fn replicas_go_one_by_one_within_the_notice_and_the_last_stays_to_the_end() {
    let world = with_replicas(300).await;
    world.advance_to(time("12:25:00")).await;
    assert_eq!(gone(&world), 0);
    for moved in 1..=3 {
        grant_one(&world).await;
        assert_eq!(gone(&world), moved);
    }
    allow(&world, 1);
    world.advance_to(time("12:31:00")).await;
    assert_eq!(["d", "batch"].map(|name| world.stopped_at(name)), [Some(time("12:30:00")); 2]);
    assert_contains(&world.events("a", "LeaseReclaimed"), "to keep the budget web");
    assert_eq!(world.events("web", "DisruptionBudgetBroken"), "");
}

cases!(a_reclaim_does_not_wait_for_a_budget_and_says_that_it_broke_it {
    when_no_replacement_comes: (300, 0, "takes 4 of the pods of the budget web, which allows 0"),
    without_notice_or_period: (0, 1, "takes 4 of the pods of the budget web, which allows 1"),
});

async fn a_reclaim_does_not_wait_for_a_budget_and_says_that_it_broke_it(notice: u64, allowed: u8, message: &str) {
    let world = with_replicas(notice).await;
    allow(&world, allowed);
    world.advance_to(time("12:31:00")).await;
    assert_eq!(REPLICAS.map(|name| world.stopped_at(name)), [Some(time("12:30:00")); 4]);
    for about in ["web", "a", "d"] {
        let events = world.events(about, "DisruptionBudgetBroken");
        assert_contains(&events, message);
        assert_eq!(events.lines().count(), 1, "{events}");
    }
    assert_eq!(world.events("batch", "DisruptionBudgetBroken"), "");
}

#[tokio::test(start_paused = true)]
async fn replacing_the_policy_moves_no_replica() {
    let world = with_replicas(300).await;
    world.worker.delete(POLICIES, POLICY);
    world.advance(seconds(50)).await;
    world.set_policy(json!({}));
    world.advance(minutes(2)).await;
    assert_eq!(gone(&world), 0);
}
