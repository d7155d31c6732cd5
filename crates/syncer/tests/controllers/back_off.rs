//! A write that the worker refuses or fails is repeated when its back-off ends, and no other change brings that forward.

use crate::prelude::*;

const QUOTA: Fault = Fault::RefuseWith(403, "exceeded quota");
/// What the calls of one attempt take.
const SLACK: Duration = Duration::from_millis(100);

fn gaps(calls: &[Call]) -> Vec<Duration> {
    calls.windows(2).map(|pair| pair[1].at.duration_since(pair[0].at).unsigned_abs()).collect()
}

/// Checks that each attempt for a pod waited a quarter of the pod's age, from 1 s to 60 s.
#[track_caller]
fn assert_paced_by_age(pod: &Value, attempts: &[Call]) {
    let (created, gaps) = (pod["metadata"]["creationTimestamp"].time(), gaps(attempts));
    assert!(gaps.len() > 3, "only {} attempts", attempts.len());
    for (attempt, gap) in attempts.iter().zip(&gaps) {
        let due = (attempt.at.duration_since(created).unsigned_abs() / 4).clamp(seconds(1), seconds(60));
        assert!(gap.abs_diff(due) < SLACK, "waited {gap:?} and not {due:?}, in {} attempts", attempts.len());
    }
}

#[tokio::test(start_paused = true)]
async fn the_owners_pods_do_not_hurry_pods_that_a_quota_refuses() {
    let world = World::new().await;
    let quota = world.worker.inject("create", "pods", QUOTA);
    let names: Vec<_> = (0..20).map(|index| format!("app-{index}")).collect();
    names.iter().for_each(|name| world.add_pod(name, cpu("100m")));
    world.advance(seconds(30)).await;
    let before = quota.hits();
    world.churn(seconds(15)).await;
    assert!(quota.hits() - before <= 40, "{} refused creates in 15 s", quota.hits() - before);

    for name in &names {
        let mut attempts = world.worker.calls("create", "pods");
        attempts.retain(|call| annotation(&call.body, "virtual-pod-name") == name);
        assert_paced_by_age(&world.pod(name), &attempts);
        assert_eq!(world.events(name, "FailedCreatePod").matches("exceeded quota").count(), 1);
    }
    quota.lift();
    world.within(seconds(15), "all are ready", || names.iter().all(|name| world.pod(name).is("Ready"))).await;
}

fn is_config_map_copy(call: &Call) -> bool {
    annotation(&call.body, "virtual-name") == "settings"
}

fn is_secret_copy(call: &Call) -> bool {
    annotation(&call.body, "virtual-name") == "password"
}

fn is_token_secret(call: &Call) -> bool {
    call.resource == "secrets" && annotation(&call.body, "virtual-pod-name") == "app"
}

/// Binds the pod `app`, and returns its damaged creates of the next five minutes, in which much else changes.
async fn attempts_to_start(world: &World, is_damaged: fn(&Call) -> bool, fault: Fault) -> Vec<Call> {
    let injection = world.worker.inject("create apply", "*", fault).when(is_damaged);
    world.add_pod("app", with_copies());
    world.churn(seconds(20)).await;
    world.run_pod("neighbour", cpu("1")).await;
    world.set_policy(cpu_limit("7"));
    world.worker.patch("nodes", "node1", yaml("metadata: {labels: {rack: r1}}"));
    world.computing.delete("pods", &key("neighbour"));
    world.advance(minutes(4)).await;
    world.churn(seconds(40)).await;
    assert_eq!(world.physical_pods_created("app"), 0);
    let attempts = world.worker.calls("create apply", "*").into_iter().filter(is_damaged).collect();
    injection.lift();
    world.within(seconds(61), "the pod is ready", || world.pod("app").is("Ready")).await;
    attempts
}

fn is_apps_pod(call: &Call) -> bool {
    call.resource == "pods" && annotation(&call.body, "virtual-pod-name") == "app"
}

cases!(a_refused_create_backs_off_by_the_pods_age {
    of_the_pod: (is_apps_pod),
    of_the_token_secret: (is_token_secret),
});

async fn a_refused_create_backs_off_by_the_pods_age(is_refused: fn(&Call) -> bool) {
    let world = World::new().await;
    let attempts = attempts_to_start(&world, is_refused, QUOTA).await;
    assert_paced_by_age(&world.pod("app"), &attempts);
    assert_contains(&world.events("app", "FailedCreatePod"), "exceeded quota");
}

cases!(a_refused_copy_backs_off_from_a_second_to_a_minute {
    of_a_config_map: (is_config_map_copy),
    of_a_secret: (is_secret_copy),
});

/// Many pods can share one copy, so its back-off follows no pod's age.
async fn a_refused_copy_backs_off_from_a_second_to_a_minute(is_refused: fn(&Call) -> bool) {
    let world = World::new().await;
    let gaps = gaps(&attempts_to_start(&world, is_refused, QUOTA).await);
    let due = [1, 2, 4, 8, 16, 32, 60, 60, 60].map(seconds);
    assert!(gaps.len() >= due.len(), "{gaps:?}");
    let due = due.into_iter().chain(std::iter::repeat(seconds(60)));
    assert!(gaps.iter().zip(due).all(|(gap, due)| gap.abs_diff(due) < SLACK), "{gaps:?}");
    assert_contains(&world.events("app", "FailedCreatePod"), "exceeded quota");
}

/// Checks that the gaps grow to 15 s within a dozen attempts, and stay there.
#[track_caller]
fn assert_exponential(attempts: &[Call]) {
    let gaps = gaps(attempts);
    let short = gaps.iter().take_while(|gap| **gap < seconds(15) - SLACK).count();
    let is_capped = gaps.len() > short && gaps[short..].iter().all(|gap| gap.abs_diff(seconds(15)) < SLACK);
    let first = &gaps[..gaps.len().min(20)];
    assert!(
        short <= 12 && gaps[..short].is_sorted() && is_capped,
        "{} attempts, with the gaps {first:?}",
        attempts.len()
    );
}

cases!(a_failing_create_backs_off_exponentially {
    of_the_pod: (is_apps_pod),
    of_a_config_map: (is_config_map_copy),
    of_the_token_secret: (is_token_secret),
});

async fn a_failing_create_backs_off_exponentially(is_failing: fn(&Call) -> bool) {
    let world = World::new().await;
    assert_exponential(&attempts_to_start(&world, is_failing, Fault::Refuse(500)).await);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_its_spec_ends_a_refused_pods_back_off() {
    let world = World::new().await;
    let is_forbidden = |call: &Call| call.body["spec"]["containers"][0]["image"] == "app:1";
    world.worker.inject("create", "pods", Fault::RefuseWith(403, "the image is not allowed")).when(is_forbidden);
    world.add_pod("app", json!({}));
    world.advance(minutes(5)).await;
    let attempts = world.worker.calls("create", "pods").len();
    world.within(seconds(61), "the next attempt", || world.worker.calls("create", "pods").len() > attempts).await;
    world.settle().await;
    world.change_pod("app", yaml("containers: [{image: 'app:2'}]"));
    world.until_ready("app").await;
}

/// A change of the running pod `app`, which differs with each number.
type Change = fn(&World, u32);

fn grow(world: &World, number: u32) {
    world.change_pod("app", cpu(&format!("{}m", 500 + number)));
}

fn shrink(world: &World, number: u32) {
    world.change_pod("app", cpu(&format!("{}m", 500 - number)));
}

fn relabel(world: &World, number: u32) {
    world.computing.patch("pods", &key("app"), json!({ "metadata": { "labels": { "round": number.to_string() } } }));
}

fn change_image(world: &World, number: u32) {
    world.change_pod("app", json!({ "containers": [{ "image": format!("app:1.{number}") }] }));
}

fn shorten_deadline(world: &World, number: u32) {
    world.change_pod("app", json!({ "activeDeadlineSeconds": 90_000 - number }));
}

fn debug(world: &World, number: u32) {
    let containers: Value = (1..=number).map(|each| json!({ "name": format!("debug-{each}"), "image": "a" })).collect();
    world.change_pod("app", json!({ "ephemeralContainers": containers }));
}

/// Wakes the running pod `app` in several ways, and checks that its status still comes up.
async fn wake_for_five_minutes(world: &World) {
    world.churn(seconds(15)).await;
    for restarts in 1..=5 {
        let count = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].clone();
        let restart = |pod: &mut Value| pod["status"]["containerStatuses"][0]["restartCount"] = restarts.into();
        world.worker.edit("pods", &world.physical("app").key(), restart);
        world.until("the restart is reported", || count(&world.pod("app")) == restarts).await;
        world.set_policy(cpu_limit(&format!("{}", 2 + restarts)));
        world.advance(seconds(57)).await;
    }
}

cases!(a_refused_change_is_sent_again_after_ten_minutes {
    growing: ("pods/resize", grow),
    shrinking: ("pods/resize", shrink),
    a_label: ("pods", relabel),
    an_image: ("pods", change_image),
    a_deadline: ("pods", shorten_deadline),
    an_ephemeral_container: ("pods/ephemeralcontainers", debug),
});

async fn a_refused_change_is_sent_again_after_ten_minutes(resource: &str, change: Change) {
    let world = World::new().await;
    let pod = world.run_pod("app", cpu("500m")).await;
    let quota = world.worker.inject("patch", resource, QUOTA);
    change(&world, 1);
    wake_for_five_minutes(&world).await;
    assert_eq!(quota.hits(), 1);
    let resize = world.pod("app").condition("PodResizePending")["message"].text().to_owned();
    assert_contains(&(resize + &world.events("app", "FailedUpdatePod")), "exceeded quota");

    quota.lift();
    world.advance(minutes(6)).await;
    let attempts = world.worker.calls("patch", resource);
    assert_eq!(attempts.iter().map(|call| call.code).collect::<Vec<_>>(), [Some(403), Some(200)]);
    assert!(gaps(&attempts)[0].abs_diff(minutes(10)) < SLACK, "{:?}", gaps(&attempts));
    assert!(!world.pod("app").is("PodResizePending"));
    world.assert_undisturbed(&pod);
}

cases!(a_new_change_does_not_wait_for_a_refused_one {
    of_resources: ("pods/resize", grow),
    of_an_image: ("pods", change_image),
    of_ephemeral_containers: ("pods/ephemeralcontainers", debug),
});

async fn a_new_change_does_not_wait_for_a_refused_one(resource: &str, change: Change) {
    let world = World::new().await;
    world.run_pod("app", cpu("500m")).await;
    let quota = world.worker.inject("patch", resource, QUOTA);
    change(&world, 1);
    world.advance(minutes(1)).await;
    quota.lift();
    change(&world, 2);
    let is_accepted = || world.worker.calls("patch", resource).iter().any(|call| call.code == Some(200));
    world.until("the second change is sent", is_accepted).await;
}

#[tokio::test(start_paused = true)]
async fn a_refused_resize_holds_up_neither_other_changes_nor_the_pods_deletion() {
    let world = World::new().await;
    world.run_pod("app", cpu("500m")).await;
    world.worker.inject("patch", "pods/resize", QUOTA);
    grow(&world, 1);
    world.advance(minutes(1)).await;
    relabel(&world, 1);
    world.until("the label arrives", || world.physical("app")["metadata"]["labels"]["round"] == "1").await;
    world.computing.delete("pods", &key("app"));
    world.until("both pods are gone", || world.pod("app").is_null() && world.physical("app").is_null()).await;
}

cases!(a_failing_change_backs_off_exponentially {
    growing: ("pods/resize", grow),
    a_label: ("pods", relabel),
    an_ephemeral_container: ("pods/ephemeralcontainers", debug),
});

async fn a_failing_change_backs_off_exponentially(resource: &str, change: Change) {
    let world = World::new().await;
    world.run_pod("app", cpu("500m")).await;
    world.worker.inject("patch", resource, Fault::Refuse(500));
    change(&world, 1);
    world.churn(minutes(1)).await;
    assert_exponential(&world.worker.calls("patch", resource));
}

#[tokio::test(start_paused = true)]
async fn a_failing_change_does_not_hold_up_a_reclaim() {
    let world = World::new().await;
    world.run_pod("app", cpu("500m")).await;
    world.worker.inject("patch", "pods", Fault::Refuse(500));
    relabel(&world, 1);
    world.advance(seconds(30)).await;
    world.set_policy(closed());
    world.until("both pods are gone", || world.pod("app").is_null() && world.physical("app").is_null()).await;
}

cases!(no_other_write_is_hurried_by_the_owners_pods {
    deleting_a_physical_pod: ("delete", "pods", |world| world.computing.delete("pods", &key("app"))),
    evicting_a_physical_pod: ("delete", "pods", |world| world.set_policy(closed())),
    updating_a_copy: (WRITES, "configmaps", |world| {
        world.computing.patch("configmaps", &key("settings"), yaml("data: {key: new}"));
    }),
    a_policys_status: ("patch", "resourceleasingpolicies/status", |world| world.set_policy(cpu_limit("7"))),
});

async fn no_other_write_is_hurried_by_the_owners_pods(verbs: &str, resource: &str, cause: fn(&World)) {
    for code in [403, 500] {
        let world = World::new().await;
        world.run_pod("app", with_copies()).await;
        let failing = world.worker.inject(verbs, resource, Fault::Refuse(code));
        cause(&world);
        world.churn(minutes(1)).await;
        // The exponential back-off makes 12 attempts in its first minute.
        assert!(
            (1..=15).contains(&failing.hits()),
            "{} attempts in a minute, each answered with {code}",
            failing.hits()
        );
    }
}
