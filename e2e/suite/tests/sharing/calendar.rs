//! Both borrowers through a window's edge, a blackout and an emergency reclaim.

use crate::prelude::*;

fn run(borrower: &Borrower, team: &Namespace, name: &str, node: &str, amount: &str) -> Value {
    team.run(name, &borrower.vnode(node), merged(clinging(name), cpu(amount)))
}

fn teams() -> [Namespace; 2] {
    [&OLDER, &YOUNGER].map(|borrower| Namespace::within(borrower.home))
}

/// When the process ended, which must be running now.
#[track_caller]
fn end_of(name: &str) -> Timestamp {
    assert!(is_running(name), "{name} has ended early");
    eventually!(!is_running(name));
    Timestamp::now()
}

/// Today and tomorrow, so that a test may cross midnight.
fn dates() -> Value {
    let day = |after: i64| (Timestamp::now() + SignedDuration::from_hours(after)).strftime("%F");
    json!([format!("{}..{}", day(0), day(24))])
}

#[test]
fn the_younger_gives_way_when_the_older_opens_and_has_it_back_in_a_blackout() {
    start();
    let [analytics, builds] = teams();
    OLDER.set_policy(yaml("suspend: true"));
    YOUNGER.set_policy(lending("1500m"));
    YOUNGER.until_lent(NODE1, "1500m");
    let kept = run(&YOUNGER, &builds, "kept", NODE1, "500m");
    eventually!(Timestamp::now() > kept["metadata"]["creationTimestamp"].time() + seconds(1));
    run(&YOUNGER, &builds, "excess", NODE1, "1");

    let opens = next_minute(10);
    let holiday = merged(hour_from(opens), merged(lending("1200m"), json!({ "dates": dates() })));
    let blackout = merged(hour_from(opens + seconds(60)), json!({ "dates": dates(), "reason": "sale" }));
    OLDER.set_policy(json!({ "timeWindows": [holiday], "blackouts": [blackout] }));
    analytics.pod(
        "report",
        &OLDER.vnode(NODE1),
        merged(
            merged(clinging("report"), cpu("1200m")),
            yaml("tolerations: [{key: kubeocean.io/vnode, operator: Exists}]"),
        ),
    );
    // The period is two seconds, and the grace three.
    assert_on_time(end_of("excess"), opens + seconds(5));
    assert_contains(&builds.event("excess", "LeaseReclaimed"), "older policy");
    analytics.ready("report");
    let left = YOUNGER.home.get("nodes", &YOUNGER.vnode(NODE1))["status"]["allocatable"]["cpu"].millicores();
    assert!((700..=800).contains(&left), "{left}m of two CPUs are left");

    let status = yaml(&owner("status -o json").succeeds());
    for (borrower, team, used) in [(&OLDER, &analytics, "1200m"), (&YOUNGER, &builds, "500m")] {
        let share = status["borrowers"].entry("name", borrower.name);
        assert_eq!(share["namespaces"].entry("name", &team.name)["used"]["cpu"], used, "{share}");
    }
    assert_contains(&owner("policy preview").succeeds(), "what older borrowers leave");
    assert_contains(&owner("doctor").succeeds(), "borrower builds");

    assert_on_time(end_of("report"), opens + seconds(65));
    let closed = WORKER.until(POLICIES, OLDER.name, |policy| policy.phase() == "Inactive");
    assert_eq!(closed.condition("Active")["reason"], "Blackout");
    YOUNGER.until_lent(NODE1, "1500m");
    assert_undisturbed_in(YOUNGER.home, &kept);
}

#[test]
fn an_emergency_reclaim_frees_a_node_outlasts_a_gitops_sync_and_ends_with_resume() {
    start();
    let [analytics, builds] = teams();
    let slow = yaml("{reclaimNoticeSeconds: 7200, gracefulReclaimPeriodSeconds: 600}");
    OLDER.set_policy(slow.clone());
    let elsewhere = run(&OLDER, &analytics, "elsewhere", NODE2, "100m");
    run(&OLDER, &analytics, "report", NODE1, "100m");
    run(&YOUNGER, &builds, "build", NODE1, "100m");

    owner("reclaim --for 1h --node node1").fails_with("add --now");
    owner("reclaim --node nod1").fails_with("has no node \"nod1\"");
    assert_contains(&owner("reclaim --for 2h --node node1 --now").succeeds(), "The capacity is free.");
    assert!(!is_running("report") && !is_running("build"));
    WORKER.kubectl("replace -f -").input(OLDER.policy_with(merged(slow, lending("700m"))).to_string()).succeeds();
    OLDER.until_lent(NODE2, "700m");
    for borrower in [&OLDER, &YOUNGER] {
        assert!(borrower.until_closed(NODE1).is("Ready"));
        borrower.until_admitted(NODE1, Err("closed"));
    }
    owner("resume").succeeds();
    OLDER.until_lent(NODE1, "700m");
    run(&YOUNGER, &builds, "again", NODE1, "100m");

    // Without --now the pods get their notice, counted from the pause.
    owner("reclaim --borrower analytics --no-wait").succeeds();
    let since = WORKER.list("leasepauses", "", "")[0]["metadata"]["creationTimestamp"].time();
    assert_contains(&analytics.event("elsewhere", "ReclaimNotice"), &(since + seconds(7200)).to_string());
    owner("resume").succeeds();
    OLDER.until_lent(NODE2, "700m");
    assert_undisturbed(&elsewhere);
    assert!(is_running("again"));
}

#[test]
fn an_edit_that_closes_a_window_gives_the_notice() {
    start();
    let team = Namespace::new();
    OLDER.set_policy(yaml("reclaimNoticeSeconds: 15"));
    run(&OLDER, &team, "told", NODE1, "100m");
    let edited = Timestamp::now();
    OLDER.set_policy(json!({ "reclaimNoticeSeconds": 15, "blackouts": [{ "dates": dates() }] }));
    team.event("told", "ReclaimNotice");
    assert_on_time(end_of("told"), edited + seconds(15));
}
