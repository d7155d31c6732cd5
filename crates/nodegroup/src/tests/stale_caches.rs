//! No machine is removed because of what an outdated cache says.

use kubeocean_api::nodegroup::machine::Phase;
use kubeocean_fake_api::{Fault, Injection};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::fixture::{Fixture, minutes, seconds};

const NONE: [&str; 0] = [];

fn with_repair(count: u16) -> Value {
    json!({ "count": count, "repair": { "enabled": true, "after": "5m", "maxUnhealthy": 1 } })
}

fn fail_watch(test: &Fixture, resource: &str) -> Injection {
    let failure = test.api.inject("watch", resource, Fault::Refuse(500));
    test.api.break_watches(resource);
    failure
}

#[tokio::test(start_paused = true)]
async fn a_node_that_recovers_while_the_watch_fails_is_not_repaired() {
    // In the second case, the repair is due before the next probe can connect again.
    for recovery in [minutes(1), minutes(5) - seconds(2)] {
        Fixture::run(2, with_repair(1), async |test| {
            let [name] = test.join_all().await.try_into().unwrap();
            test.set_node_ready(&name, "False");
            sleep(recovery).await;
            fail_watch(test, "nodes");
            test.set_node_ready(&name, "True");
            sleep(minutes(20)).await;
            assert_eq!(test.deleted_machines(), NONE);
            assert!(test.is_group("Ready"));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_recovers_while_the_watch_lags_is_not_repaired() {
    Fixture::run(2, with_repair(1), async |test| {
        let [name] = test.join_all().await.try_into().unwrap();
        test.set_node_ready(&name, "False");
        test.until_group_is("NodeNotReady").await;
        test.api.pause_watches("nodes");
        test.set_node_ready(&name, "True");
        sleep(minutes(20)).await;
        assert_eq!(test.deleted_machines(), NONE);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_failing_watch_does_not_hide_a_mass_failure() {
    Fixture::run(3, with_repair(2), async |test| {
        let [first, second] = test.join_all().await.try_into().unwrap();
        test.set_node_ready(&first, "False");
        sleep(minutes(5) - seconds(3)).await;
        let failure = fail_watch(test, "nodes");
        test.set_node_ready(&second, "False");
        sleep(minutes(20)).await;
        assert_eq!(test.deleted_machines(), NONE);
        failure.lift();
        test.until_group_is("RepairStopped").await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_paused_while_its_watch_fails_is_not_repaired() {
    Fixture::run(2, with_repair(1), async |test| {
        let [name] = test.join_all().await.try_into().unwrap();
        test.set_node_ready(&name, "False");
        test.until_group_is("NodeNotReady").await;
        let failure = fail_watch(test, "nodegroups");
        test.patch_group(json!({ "paused": true }));
        sleep(minutes(20)).await;
        assert_eq!(test.deleted_machines(), NONE);
        failure.lift();
        test.until_group_is("Paused").await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_joins_while_the_watch_lags_does_not_time_out() {
    Fixture::run(2, json!({ "count": 1, "joinTimeout": "5m" }), async |test| {
        test.until_group_is("Joining").await;
        let [name] = test.machines().try_into().unwrap();
        test.api.pause_watches("nodes");
        test.register_started_nodes();
        sleep(minutes(20)).await;
        assert_eq!(test.deleted_machines(), NONE);
        assert_eq!(test.machine_status(&name).phase, Some(Phase::Running));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_scale_down_does_not_prefer_a_node_that_has_recovered() {
    Fixture::run(2, json!({ "count": 2 }), async |test| {
        let [busy, empty] = test.join_all().await.try_into().unwrap();
        test.create_pod("app", &busy);
        test.set_node_ready(&busy, "False");
        test.until_group_is("NodeNotReady").await;
        test.api.pause_watches("nodes");
        test.set_node_ready(&busy, "True");
        test.patch_group(json!({ "count": 1 }));
        sleep(minutes(1)).await;
        assert_eq!(test.deleted_machines(), [empty]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_removal_is_confirmed_with_one_small_call_however_many_nodes_there_are() {
    let spec = json!({ "count": 1, "joinTimeout": "5m", "repair": { "enabled": true, "after": "5m" } });
    Fixture::run(2, spec, async |test| {
        for number in 0..600 {
            test.api.create("nodes", json!({ "metadata": { "name": format!("other-{number}") } }));
        }
        let [name] = test.join_all().await.try_into().unwrap();
        test.api.clear_calls();
        test.set_node_ready(&name, "False");
        test.until("the repair", || test.deleted_machines().len() == 1).await;
        let calls = test.api.calls("get list delete", "nodes workermachines");
        let before = calls.iter().take_while(|call| call.verb != "delete").filter(|call| call.resource == "nodes");
        assert_eq!(before.map(|call| (call.verb, call.name.as_str())).collect::<Vec<_>>(), [("get", name.as_str())]);

        // The replacement never joins, so it has no Node that could be read instead of a list.
        test.until("the failed join", || test.deleted_machines().len() == 2).await;
        let lists = test.api.calls("list", "nodes");
        assert_eq!(lists.iter().map(|call| call.query["limit"].as_str()).collect::<Vec<_>>(), ["1"]);
    })
    .await;
}
