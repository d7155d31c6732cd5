//! The join, drain and repair timeouts count only the time during which the worker was reachable.

use std::time::Duration;

use kubeocean_fake_api::Fault;
use serde_json::json;
use tokio::time::sleep;

use super::fixture::{Fixture, minutes, seconds};

#[derive(Clone, Copy, Debug)]
enum Timeout {
    Join,
    Drain,
    Repair,
}

/// Starts a timeout of ten minutes while `disturb` runs, and checks that it expires after `expected`.
async fn check(timeout: Timeout, expected: Duration, disturb: impl AsyncFnOnce(&Fixture)) {
    let spec = json!({
        "count": 1, "joinTimeout": "10m", "drain": { "timeout": "10m" }, "repair": { "enabled": true, "after": "10m" },
    });
    Fixture::run(2, spec, async |test| {
        let event = match timeout {
            Timeout::Join => {
                test.until_group_is("Joining").await;
                "JoinTimedOut"
            }
            Timeout::Drain => {
                test.create_pod("app", &test.join_all().await[0]);
                test.block_evictions();
                test.patch_group(json!({ "count": 0 }));
                "DrainTimedOut"
            }
            Timeout::Repair => {
                test.set_node_ready(&test.join_all().await[0], "False");
                "Repair"
            }
        };
        let disturb_then_wait = async {
            disturb(test).await;
            std::future::pending().await
        };
        let took = tokio::select! {
            took = test.until(event, || test.has_event(event)) => took,
            never = disturb_then_wait => never,
        };
        // An outage is noticed at a probe, every 10 s, and a waiting machine is polled every 30 s.
        assert!((expected - seconds(10)..expected + seconds(40)).contains(&took), "{timeout:?} took {took:?}");
    })
    .await;
}

async fn outage(test: &Fixture, length: Duration) {
    let failure = test.api.inject("create", "subjectaccessreviews", Fault::Disconnect);
    test.until("a failed probe", || failure.hits() > 0).await;
    sleep(length).await;
    failure.lift();
}

async fn check_with_flaky_link(timeout: Timeout) {
    // Five outages, each until the second probe after it began.
    check(timeout, minutes(10) + seconds(5 * 20), async |test| {
        loop {
            sleep(seconds(105)).await;
            outage(test, seconds(15)).await;
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn each_timeout_expires_on_time() {
    for timeout in [Timeout::Join, Timeout::Drain, Timeout::Repair] {
        check(timeout, minutes(10), async |_| {}).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_join_times_out_on_a_flaky_link() {
    check_with_flaky_link(Timeout::Join).await;
}

#[tokio::test(start_paused = true)]
async fn a_drain_times_out_on_a_flaky_link() {
    check_with_flaky_link(Timeout::Drain).await;
}

#[tokio::test(start_paused = true)]
async fn a_repair_happens_on_a_flaky_link() {
    check_with_flaky_link(Timeout::Repair).await;
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_adds_its_length_and_no_more() {
    for timeout in [Timeout::Join, Timeout::Drain, Timeout::Repair] {
        check(timeout, minutes(10 + 20), async |test| {
            sleep(minutes(6)).await;
            outage(test, minutes(20) - seconds(5)).await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_connection_for_a_stale_cache_adds_nothing() {
    for timeout in [Timeout::Join, Timeout::Drain, Timeout::Repair] {
        check(timeout, minutes(10), async |test| {
            sleep(minutes(6)).await;
            let refusal = test.api.inject("watch", "nodes", Fault::Refuse(403));
            test.api.break_watches("nodes");
            sleep(seconds(30)).await;
            refusal.lift();
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_timeout_starts_again_after_a_restart_of_the_controller() {
    for timeout in [Timeout::Join, Timeout::Drain, Timeout::Repair] {
        check(timeout, minutes(6 + 10), async |test| {
            sleep(minutes(6)).await;
            test.restart_controller();
        })
        .await;
    }
}
