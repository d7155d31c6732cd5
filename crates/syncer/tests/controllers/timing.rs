//! Window edges, reclaim periods and notices come at their exact times.

use crate::prelude::*;

/// What a few calls in a row take.
const TOLERANCE: Duration = Duration::from_millis(20);

/// Checks when an object was first stored in a state that passes the test, after one that did not.
#[track_caller]
fn assert_becomes(server: &FakeApi, resource: &str, key: &str, due: Timestamp, holds: impl Fn(&Value) -> bool) {
    let is_edge = |old: &Value, new: &Value| !holds(old) && holds(new);
    let mut changes = server.history(resource).into_iter().filter(|change| change.key == key);
    let edge =
        changes.find(|change| change.old.as_ref().zip(change.new.as_ref()).is_some_and(|(old, new)| is_edge(old, new)));
    let came = edge.map(|edge| edge.at);
    assert!(came.is_some_and(|came| (due..due + TOLERANCE).contains(&came)), "due at {due}, but came at {came:?}");
}

#[track_caller]
fn assert_tainted_at(world: &World, taint: &str, due: &str) {
    assert_becomes(&world.computing, "nodes", VNODE, time(due), |vnode| vnode.taints().contains(&taint.to_owned()));
}

/// Checks when the pod `app`, with this physical pod, was marked and deleted in both clusters.
#[track_caller]
fn assert_evicted_at(world: &World, physical: &Value, due: &str) {
    let is_marked = |pod: &Value| pod.condition("DisruptionTarget")["reason"] == "LeaseReclaimed";
    assert_becomes(&world.computing, "pods", &key("app"), time(due), is_marked);
    assert_becomes(&world.computing, "pods", &key("app"), time(due), is_deleting);
    assert_becomes(&world.worker, "pods", &physical.key(), time(due), is_deleting);
}

/// Returns the physical pod.
async fn run_app(world: &World, spec: Value) -> Value {
    world.settle().await;
    world.run_pod("app", spec).await;
    world.physical("app")
}

#[tokio::test(start_paused = true)]
async fn a_window_closes_is_emptied_and_opens_again() {
    let world = World::new().await;
    let windows = "timeWindows: [{start: '11:00', end: '12:09'}, {start: '12:30', end: '14:00'}]";
    world.set_policy(merged(yaml(windows), yaml("{gracefulReclaimPeriodSeconds: 97, maxTerminationGraceSeconds: 7}")));
    let physical = run_app(&world, yaml("{terminationGracePeriodSeconds: 3600, containers: [{image: deaf}]}")).await;
    assert_eq!(world.policy(POLICY)["status"]["nextTransitionTime"].time(), time("12:10:00"));
    world.advance_to(time("12:10:00") + Duration::from_millis(1)).await;
    world.add_pod("late", json!({}));
    world.advance_to(time("12:31:00")).await;

    assert_tainted_at(&world, CLOSED_TAINT, "12:10:00");
    assert_becomes(&world.worker, POLICIES, POLICY, time("12:10:00"), |policy| policy.phase() == "Inactive");
    assert_tainted_at(&world, EVICTING_TAINT, "12:11:37");
    assert_evicted_at(&world, &physical, "12:11:37");
    assert_becomes(&world.worker, "pods", &physical.key(), time("12:11:44"), |pod| pod.phase() == "Failed");
    assert_becomes(&world.computing, "nodes", VNODE, time("12:30:00"), |vnode| vnode.taints() == [DEFAULT_TAINT]);
    assert_eq!(world.physical("late")["metadata"]["creationTimestamp"].time(), time("12:30:00"));
}

#[tokio::test(start_paused = true)]
async fn a_window_follows_its_time_zone_and_without_a_period_evicts_at_its_edge() {
    let world = World::new().await;
    world.set_policy(merged(window("17:00", "17:34"), yaml("timeZone: Asia/Kolkata")));
    let physical = run_app(&world, json!({})).await;
    world.advance(minutes(6)).await;
    assert_tainted_at(&world, EVICTING_TAINT, "12:05:00");
    assert_evicted_at(&world, &physical, "12:05:00");
}

cases!(a_restart_does_not_move_a_reclaim {
    during_the_period: ("12:05:20", "12:05:50"),
    across_the_edge: ("12:04:00", "12:05:50"),
});

async fn a_restart_does_not_move_a_reclaim(killed: &str, started: &str) {
    let world = World::new().await;
    world.set_policy(merged(window("11:00", "12:04"), yaml("gracefulReclaimPeriodSeconds: 100")));
    let physical = run_app(&world, json!({})).await;
    world.advance_to(time(killed)).await;
    world.kill_syncer();
    world.advance_to(time(started)).await;
    world.start_syncer();
    world.advance(minutes(2)).await;
    assert_evicted_at(&world, &physical, "12:06:40");
}

#[tokio::test(start_paused = true)]
async fn the_notice_comes_that_long_before_the_reclaim() {
    let world = World::new().await;
    let terms = yaml("{gracefulReclaimPeriodSeconds: 30, reclaimNoticeSeconds: 200}");
    world.set_policy(merged(window("11:00", "12:09"), terms));
    let physical = run_app(&world, json!({})).await;
    world.advance(minutes(11)).await;

    let (notice, reclaim) = ("12:07:10", time("12:10:30").to_string());
    assert_tainted_at(&world, "kubeocean.io/reclaim-notice:NoSchedule", notice);
    assert_becomes(&world.computing, "pods", &key("app"), time(notice), |pod| annotation(pod, "reclaim-at") == reclaim);
    assert_contains(&world.events("app", "ReclaimNotice"), &reclaim);
    assert_evicted_at(&world, &physical, "12:10:30");
}

#[tokio::test(start_paused = true)]
async fn the_hours_left_count_down() {
    let world = World::new().await;
    let hours = |vnode: &Value| vnode["metadata"]["labels"]["kubeocean.io/lease-hours-left"].clone();
    world.set_policy(window("11:00", "14:09"));
    world.advance_to(time("12:09:59")).await;
    assert_eq!(hours(&world.vnode(VNODE)), "2");
    world.advance_to(time("12:10:02")).await;
    assert_eq!(hours(&world.vnode(VNODE)), "1");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_no_longer_lent_is_emptied_after_a_minute() {
    let world = World::new().await;
    let physical = run_app(&world, json!({})).await;
    world.advance_to(time("12:01:00")).await;
    world.worker.patch("nodes", "node1", yaml("metadata: {labels: {kubeocean.io/role: null}}"));
    world.advance(seconds(62)).await;
    assert_tainted_at(&world, "kubeocean.io/vnode-deleting:NoSchedule", "12:01:00");
    assert_evicted_at(&world, &physical, "12:02:00");
    assert_eq!(world.vnode(VNODE), Value::Null);
    assert_eq!(world.vnode(VNODE2).taints(), [DEFAULT_TAINT]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_over_the_lease_goes_after_the_period() {
    let world = World::new().await;
    world.set_policy(yaml("{evictOverLease: true, gracefulReclaimPeriodSeconds: 75}"));
    let physical = run_app(&world, cpu("2")).await;
    // A squeeze that ends in time starts no countdown that would last.
    world.advance_to(time("12:01:00")).await;
    world.add_owners_pod("large", "7");
    world.advance_to(time("12:02:00")).await;
    world.remove_owners_pod("large");
    world.advance_to(time("12:03:00")).await;
    world.add_owners_pod("large", "7");
    world.advance(minutes(2)).await;
    assert_evicted_at(&world, &physical, "12:04:15");
}

#[tokio::test(start_paused = true)]
async fn a_hard_deadline_is_the_end_of_the_reclaim_period() {
    let world = World::new().await;
    run_app(&world, json!({})).await;
    world.set_policy(merged(window("11:00", "12:09"), yaml("{hardDeadline: true, gracefulReclaimPeriodSeconds: 2}")));
    world.run_pod("newer", yaml("activeDeadlineSeconds: 9999")).await;
    world.settle().await;
    for physical in ["app", "newer"].map(|name| world.physical(name)) {
        let allowed = seconds(physical["spec"]["activeDeadlineSeconds"].as_u64().unwrap());
        assert_eq!(physical["status"]["startTime"].time() + allowed, time("12:10:02"));
    }
}
