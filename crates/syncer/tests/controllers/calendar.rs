//! Blackouts, pauses, limits that change at an edge, and the notice that each of them gives.

use crate::prelude::*;

fn with_notice(spec: Value) -> Value {
    merged(yaml("reclaimNoticeSeconds: 300"), spec)
}

cases!(pods_get_their_notice_and_go_on_the_second {
    before_a_blackout: (
        with_notice(yaml("blackouts: [{dates: ['2027/1/4'], start: '12:30'}]")),
        None,
        "12:30:00",
        "blackout"
    ),
    from_an_edit_that_closes: (with_notice(closed()), None, "12:15:00", "time windows"),
    from_an_edit_that_brings_the_end_near: (with_notice(window("10:00", "12:11")), None, "12:15:00", "time windows"),
    from_a_suspension: (with_notice(yaml("{suspend: true, forceReclaim: false}")), None, "12:15:00", "paused"),
    from_a_pause: (with_notice(yaml("forceReclaim: false")), Some(json!({})), "12:15:00", "paused"),
    with_an_unknown_field: (
        with_notice(merged(window("10:00", "12:29"), yaml("newer: 1"))),
        None,
        "12:30:00",
        "time windows"
    ),
});

/// The edit is made at 12:10, and the syncer is replaced a minute before the eviction.
async fn pods_get_their_notice_and_go_on_the_second(spec: Value, pause: Option<Value>, due: &str, why: &str) {
    let (world, due) = (World::new().await, time(due));
    let pod = world.run_pod("app", json!({})).await;
    world.advance_to(time("12:10:00")).await;
    world.set_policy(spec);
    pause.map(|spec| world.worker.create(PAUSES, object("emergency", json!({ "spec": spec }))));
    world.advance_to(due - seconds(299)).await;
    assert_eq!(annotation(&world.pod("app"), "reclaim-at"), due.to_string());
    assert_ne!(world.vnode(VNODE).taints(), [DEFAULT_TAINT]);
    world.advance_to(due - minutes(1)).await;
    world.start_syncer();
    world.advance_to(due - seconds(1)).await;
    world.assert_undisturbed(&pod);
    world.advance(minutes(1)).await;
    assert_eq!(world.stopped_at("app"), Some(due));
    assert_contains(&world.events("app", "LeaseReclaimed"), why);
    assert_eq!(world.events("app", "ReclaimNotice").lines().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_syncer_that_was_down_through_the_notice_does_not_give_it_again() {
    let world = World::new().await;
    world.set_policy(with_notice(window("10:00", "12:29")));
    world.run_pod("app", json!({})).await;
    world.kill_syncer();
    world.advance_to(time("12:31:00")).await;
    world.start_syncer();
    world.until("the pod is stopped", || world.stopped_at("app").is_some()).await;
}

#[tokio::test(start_paused = true)]
async fn an_immediate_pause_of_one_node_spares_the_other_keeps_the_vnode_and_ends_by_itself() {
    let world = World::new().await;
    world.set_policy(with_notice(yaml("{forceReclaim: false, gracefulReclaimPeriodSeconds: 600}")));
    world.run_pod("taken", json!({})).await;
    let spared = world.run_pod("spared", json!({ "nodeName": VNODE2 })).await;
    let spec = json!({ "nodes": ["node1"], "immediate": true, "until": time("14:00:00") });
    world.worker.create(PAUSES, object("emergency", json!({ "spec": spec })));
    world.until("the pod is stopped", || world.stopped_at("taken").is_some()).await;
    world.settle().await;
    let (vnode, status) = (world.vnode(VNODE), &world.policy(POLICY)["status"]);
    assert_eq!(vnode.taints(), [EVICTING_TAINT, DEFAULT_TAINT]);
    assert_eq!(annotation(&vnode, "closed-until"), "2027-01-04T14:00:00Z");
    assert_eq!(vnode["metadata"]["labels"]["kubeocean.io/lease-hours-left"], "0");
    assert_eq!(json!([status["phase"], status["lentNodes"]]), json!(["Active", 1]));

    world.advance_to(time("14:00:00")).await;
    world.until_open().await;
    world.until("the status follows", || world.policy(POLICY)["status"]["lentNodes"] == 2).await;
    assert_eq!(world.vnode(VNODE).uid(), vnode.uid());
    world.assert_undisturbed(&spared);
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_is_resumed_within_its_notice_evicts_nothing() {
    let world = World::new().await;
    world.set_policy(with_notice(json!({})));
    let pod = world.run_pod("app", json!({})).await;
    world.worker.create(PAUSES, object("emergency", json!({ "spec": {} })));
    world.advance(minutes(4)).await;
    assert_eq!(world.policy(POLICY).condition("Active")["reason"], "Paused");
    world.worker.delete(PAUSES, "emergency");
    world.until_open().await;
    world.advance(minutes(10)).await;
    assert_eq!(annotation(&world.pod("app"), "reclaim-at"), "");
    world.assert_undisturbed(&pod);
}

#[tokio::test(start_paused = true)]
async fn a_syncer_that_starts_opens_nothing_before_it_knows_the_pauses() {
    let world = World::new().await;
    world.worker.create(PAUSES, object("emergency", json!({ "spec": { "nodes": ["node1"] } })));
    world.settle().await;
    let held = world.worker.inject("list", PAUSES, Fault::Hold);
    world.start_syncer();
    world.add_pod("eager", json!({}));
    world.advance(seconds(10)).await;
    assert_eq!(world.vnode(VNODE).taints(), [EVICTING_TAINT, DEFAULT_TAINT]);
    held.lift();
    world.advance(minutes(1)).await;
    assert_contains(&world.events("eager", "VnodeClosed"), "paused");
    assert_eq!(world.physical_pods_created("eager"), 0);
}

cases!(a_worker_with_an_earlier_chart_lends {
    and_is_told_nothing_new: (false, json!(["Active", null, null])),
    and_keeps_what_was_declared_before_a_rollback: (
        true,
        json!(["Active", ["Calendar", "Sharing"], "kubeocean-worker"])
    ),
});

async fn a_worker_with_an_earlier_chart_lends(was_declared: bool, expected: Value) {
    let world = World::new().await;
    world.kill_syncer();
    if !was_declared {
        world.worker.edit(POLICIES, POLICY, |policy| policy["status"] = json!({}));
    }
    world.worker.edit("configmaps", ANCHOR, |anchor| anchor["data"] = json!({}));
    world.worker.inject("list watch", PAUSES, Fault::Refuse(403));
    world.start_syncer();
    world.run_pod("app", json!({})).await;
    world.settle().await;
    let status = &world.policy(POLICY)["status"];
    assert_eq!(json!([status["phase"], status["features"], status["mountNamespace"]]), expected);
}

fn dropping(spec: Value) -> Value {
    let windows = "timeWindows: [{end: '12:29'}, {start: '12:30', resourceLimits: [{resource: cpu, quantity: 3}]}]";
    with_notice(merged(yaml(windows), spec))
}

cases!(a_drop_of_the_limits_evicts_only_what_no_longer_fits {
    with_force_reclaim: (json!({}), false),
    with_evict_over_lease: (yaml("{forceReclaim: false, evictOverLease: true}"), false),
    although_the_syncer_was_down_at_the_edge: (json!({}), true),
});

async fn a_drop_of_the_limits_evicts_only_what_no_longer_fits(spec: Value, is_down: bool) {
    let world = World::new().await;
    world.set_policy(dropping(spec));
    let kept = world.run_pod("old", cpu("2")).await;
    world.advance(seconds(1)).await;
    world.run_pod("new", cpu("2")).await;
    world.advance_to(time("12:24:59")).await;
    assert_eq!(world.lent_cpu(VNODE), "8");
    world.advance_to(time("12:25:01")).await;
    assert_eq!((world.lent_cpu(VNODE).as_str(), world.vnode(VNODE).taints()), ("3", vec![DEFAULT_TAINT.to_owned()]));
    assert_eq!(
        ["old", "new"].map(|name| annotation(&world.pod(name), "reclaim-at").to_owned()),
        ["", "2027-01-04T12:30:00Z"]
    );
    if is_down {
        world.kill_syncer();
        world.advance_to(time("12:40:00")).await;
        world.start_syncer();
    }
    world.advance_to(time("12:45:00")).await;
    assert_eq!(world.stopped_at("new"), Some(time(if is_down { "12:40:00" } else { "12:30:00" })));
    assert_eq!(world.policy(POLICY)["status"]["lentResources"]["cpu"], "6");
    world.assert_undisturbed(&kept);
}

#[tokio::test(start_paused = true)]
async fn after_such_a_drop_force_reclaim_alone_evicts_nothing_for_the_owners_growth() {
    let world = World::new().await;
    world.set_policy(dropping(json!({})));
    let pod = world.run_pod("app", cpu("2")).await;
    world.advance_to(time("12:31:00")).await;
    world.add_owners_pod("large", "7");
    world.advance(minutes(30)).await;
    assert_eq!(world.lent_cpu(VNODE), "1");
    world.assert_undisturbed(&pod);
}

#[tokio::test(start_paused = true)]
async fn the_hard_deadline_and_the_hours_left_see_a_distant_blackout() {
    let world = World::new().await;
    world.set_policy(yaml("{hardDeadline: true, blackouts: [{dates: ['2028-01-04']}]}"));
    world.settle().await;
    world.run_pod("app", json!({})).await;
    let (physical, vnode) = (world.physical("app"), world.vnode(VNODE));
    let ends =
        physical["status"]["startTime"].time() + seconds(physical["spec"]["activeDeadlineSeconds"].as_u64().unwrap());
    assert_eq!(ends.to_string(), "2028-01-04T00:00:00Z");
    assert_eq!(annotation(&vnode, "open-until"), "2028-01-04T00:00:00Z");
    assert_eq!(vnode["metadata"]["labels"]["kubeocean.io/lease-hours-left"], "168");
}
