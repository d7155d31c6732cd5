//! A group grows, rolls out, repairs, shrinks and is deleted.

use base64::{Engine, engine::general_purpose::STANDARD};
use kubeocean_api::nodegroup::machine::{Phase, Stage};
use kubeocean_fake_api::{Fault, WRITES};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::fixture::{Fixture, key, minutes, seconds};
use crate::error::{Error, ErrorKind};

#[tokio::test(start_paused = true)]
async fn a_machine_joins_with_its_own_token_and_then_causes_no_writes() {
    let template = json!({ "labels": { "shift": "night" }, "taints": [{ "key": "night", "effect": "NoSchedule" }] });
    Fixture::run(1, json!({ "count": 1, "template": template }), async |test| {
        test.until_group_is("Joining").await;
        let [name] = test.machines().try_into().unwrap();
        let status = test.machine_status(&name);
        assert_eq!(status.waiting_for, Some(Stage::TokenUse));
        let [secret] = test.api.list("secrets").try_into().unwrap();
        let secret = String::from_utf8(STANDARD.decode(secret["data"]["token-secret"].as_str().unwrap()).unwrap());
        let token = format!("{}.{}", status.token_id.unwrap(), secret.unwrap());
        let [(_, user_data)] = test.pool.lock().starts.clone().try_into().unwrap();
        assert!(user_data.contains(&token) && user_data.contains(&format!("--node-name={name}")));

        test.join_all().await;
        let node = test.api.get("nodes", &name).unwrap();
        assert_eq!(node["metadata"]["labels"], json!({ "shift": "night", "kubeocean.io/node-group": "pool" }));
        assert_eq!(node["spec"]["taints"], template["taints"]);
        assert_eq!(test.api.list("secrets"), [Value::Null; 0]);

        sleep(seconds(1)).await;
        test.api.clear_calls();
        sleep(minutes(10)).await;
        let calls = test.api.calls(&format!("get list {WRITES}"), "*");
        assert_eq!(calls.iter().find(|call| call.resource != "subjectaccessreviews").map(|call| &call.resource), None);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_machine_waits_for_capacity_and_takes_the_host_that_becomes_free() {
    Fixture::run(1, json!({ "count": 1 }), async |test| {
        let [first] = test.join_all().await.try_into().unwrap();
        test.patch_group(json!({ "count": 2 }));
        test.until_group_is("PoolExhausted").await;
        let second = test.machines().into_iter().find(|name| *name != first).unwrap();
        sleep(minutes(45)).await;
        assert_eq!(test.machine_status(&second).phase, Some(Phase::Pending));

        test.api.patch(
            "workermachines",
            &key(&first),
            json!({ "metadata": { "annotations": { "kubeocean.io/remove-first": "" } } }),
        );
        test.patch_group(json!({ "count": 1 }));
        assert_eq!(test.join_all().await, [second]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_rollout_keeps_within_its_surge_and_never_goes_below_the_count() {
    Fixture::run(5, json!({ "count": 3 }), async |test| {
        let old = test.join_all().await;
        test.patch_group(json!({ "template": { "revision": 2 } }));
        // Nodes register only once a minute, so a rollout that did not wait for them would be caught.
        for _ in 0..4 {
            sleep(minutes(1)).await;
            let nodes = test.api.list("nodes");
            assert!(nodes.iter().filter(|node| node["spec"]["unschedulable"] != true).count() >= 3);
            assert!(test.machines().len() <= 4);
            test.register_started_nodes();
        }
        assert!(test.is_group("Ready"));
        assert!(test.machines().iter().all(|name| !old.contains(name)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_scale_down_takes_the_empty_node_and_a_drain_waits_for_budgets_and_pods() {
    Fixture::run(2, json!({ "count": 2 }), async |test| {
        // Without pods, the name that sorts first would be removed first.
        let [busy, empty] = test.join_all().await.try_into().unwrap();
        test.create_pod("app", &busy);
        test.patch_group(json!({ "count": 1 }));
        test.until_group_is("Ready").await;
        assert_eq!(test.deleted_machines(), [empty]);

        let budget = test.block_evictions();
        test.patch_group(json!({ "count": 0 }));
        assert!(test.until_group_is("DrainBlocked").await.contains("team/app (The disruption budget keep-one"));
        assert_eq!(test.api.get("nodes", &busy).unwrap()["spec"]["unschedulable"], true);
        budget.lift();
        assert!(test.until_group_is("Draining").await.contains("team/app"));
        sleep(minutes(10)).await;
        assert!(test.pool.lock().holders.contains(&Some(busy)));

        test.api.delete_now("pods", "team/app");
        test.until_group_is("Ready").await;
        test.assert_nothing_is_left();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_release_quarantines_the_machine_until_a_later_try_succeeds() {
    Fixture::run(1, json!({ "count": 1 }), async |test| {
        let [name] = test.join_all().await.try_into().unwrap();
        test.pool.lock().release_error = Some(Error::new(ErrorKind::ResetFailed, "exited with status 7"));
        test.patch_group(json!({ "count": 0 }));
        test.until_group_is("HostsQuarantined").await;
        assert_eq!(test.machine_status(&name).conditions[0].reason, "ResetFailed");
        assert!(test.api.get("nodes", &name).is_some());

        test.pool.lock().release_error = None;
        test.until_group_is("Ready").await;
        test.assert_nothing_is_left();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_deleted_cluster_stays_until_its_group_has_released_every_machine() {
    Fixture::run(2, json!({ "count": 2 }), async |test| {
        test.join_all().await;
        test.api.delete("workerclusters", &key("own"));
        sleep(minutes(1)).await;
        assert_eq!((test.api.list("workerclusters").len(), test.machines().len()), (1, 2));

        test.api.delete("nodegroups", &key("pool"));
        let is_gone = || ["workerclusters", "nodegroups"].iter().all(|resource| test.api.list(resource).is_empty());
        test.until("the cluster and the group to be gone", is_gone).await;
        test.assert_nothing_is_left();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_answer_and_a_restart_at_any_write_provision_one_host_once() {
    for nth in 1.. {
        let mut was_interrupted = false;
        Fixture::run(2, json!({ "count": 1 }), async |test| {
            let mut writes = 0;
            let resources = "workermachines workermachines/status nodegroups/status secrets nodes";
            let lost = test.api.inject(WRITES, resources, Fault::HoldAnswer).when(move |_| {
                writes += 1;
                writes == nth
            });
            for count in [1, 0] {
                test.patch_group(json!({ "count": count }));
                test.until("the group to be Ready", || {
                    if lost.hits() == 1 && !was_interrupted {
                        was_interrupted = true;
                        test.restart_controller();
                    }
                    test.register_started_nodes();
                    test.is_group("Ready")
                })
                .await;
            }
            assert_eq!(test.pool.lock().starts.len(), 1, "after write {nth}");
            assert_eq!(test.api.calls("create", "workermachines secrets").len(), 2, "after write {nth}");
            test.assert_nothing_is_left();
        })
        .await;
        if !was_interrupted {
            assert!(nth > 15, "only {nth} writes were tried");
            break;
        }
    }
}
