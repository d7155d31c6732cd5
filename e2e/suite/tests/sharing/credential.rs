//! Each way round the policy, tried with only the worker's credential while the computing cluster is off.

use crate::prelude::*;

fn on(node: &str, spec: Value) -> Value {
    merged(json!({ "nodeName": node }), spec)
}

/// As the syncer places a pod, which leaves it to the worker's scheduler.
fn pinned_to(nodes: &[&str]) -> Value {
    let term = |node| json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [node] }] });
    let required = json!({ "nodeSelectorTerms": Value::from_iter(nodes.iter().map(term)) });
    json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": required } } })
}

#[track_caller]
fn run(name: &str, spec: Value) {
    OLDER.create("", name, spec).succeeds();
    eventually!(is_running(name));
}

fn key(name: &str) -> String {
    format!("{}/{name}", OLDER.mount)
}

#[test]
fn no_pod_starts_on_an_unlent_node_or_with_a_way_to_outlast_its_grace() {
    start();
    let _outage = Outage::begin();
    WORKER.kubectl("label node node2 kubeocean.io/role-").succeeds();
    OLDER.until_admitted(NODE2, Err("must name a node that the owner lends"));
    let (unlent, grace) = ("must name a node", "above the owner's maxTerminationGraceSeconds");
    let probe = yaml("{exec: {command: ['false']}, terminationGracePeriodSeconds: 3600}");
    let probed = |name| json!({ "name": name, "livenessProbe": { "exec": { "command": ["false"] } } });
    OLDER
        .create("--dry-run=server", "three", on(NODE1, json!({ "containers": (["a", "b", "c"].map(probed)) })))
        .succeeds();
    for (spec, refusal) in [
        (on(NODE1, json!({ "containers": (["a", "b", "c", "d"].map(probed)) })), "add up to more than three times"),
        (on(NODE1, yaml("containers: [{lifecycle: {postStart: {sleep: {seconds: 3}}}}]")), "postStart"),
        (json!({}), unlent),
        (json!({ "nodeSelector": { "kubernetes.io/hostname": NODE2 } }), unlent),
        (pinned_to(&[NODE2]), unlent),
        (pinned_to(&[NODE1, NODE2]), unlent),
        (on(NODE2, pinned_to(&[NODE1])), unlent),
        (on(NODE1, yaml("terminationGracePeriodSeconds: 4")), grace),
        (on(NODE1, json!({ "containers": [{ "livenessProbe": probe }] })), grace),
        (on(NODE1, yaml("containers: [{lifecycle: {postStart: {exec: {command: [sleep, '9999']}}}}]")), "postStart"),
    ] {
        OLDER.create("", "refused", spec).fails_with(refusal);
    }

    // Nothing else that the credential may write starts a pod, or changes what the guard goes by.
    let binding =
        json!({ "apiVersion": "v1", "kind": "Binding", "metadata": { "name": "any" }, "target": { "name": NODE2 } });
    let pause = json!({ "apiVersion": "kubeocean.io/v1alpha1", "kind": "LeasePause", "metadata": { "name": "any" }, "spec": {} });
    for object in [binding, pause] {
        OLDER.kubectl("create -f -").input(object.to_string()).fails_with("forbidden");
    }
    for (resource, name) in
        [("guardstates", OLDER.mount), (POLICIES, OLDER.name), ("nodes", NODE2), ("deployments", OLDER.guard)]
    {
        assert_contains(&OLDER.patch(&WORKER.path(resource, name), &yaml("metadata: {labels: {a: b}}")), "forbidden");
    }
    OLDER.kubectl("create job any --image busybox").fails_with("forbidden");
    OLDER.kubectl("delete leasepauses any").fails_with("forbidden");
    OLDER.kubectl("delete configmap kubeocean-anchor").fails_with("may change only the two annotations");
}

#[test]
fn what_exceeds_the_lease_is_stopped_and_what_fits_stays() {
    start();
    let _outage = Outage::begin();
    run("fitting", on(NODE1, cpu("500m")));
    OLDER.create("", "greedy", on(NODE1, cpu("500m"))).succeeds();
    OLDER.create("", "scheduled", merged(pinned_to(&[NODE1]), cpu("500m"))).succeeds();
    eventually_eq!(WORKER.names("pods", OLDER.mount, ""), ["fitting"]);
    assert_eq!(["fitting", "greedy", "scheduled"].map(is_running), [true, false, false]);

    OLDER.kubectl("label pod fitting kubeocean.io/binding-uid-").fails_with("must keep the label");
    // A pod whose record is gone would run on for a while, with no lease to count it.
    OLDER.kubectl("delete pod fitting --force --grace-period 0").fails_with("give at least 1");
}

#[test]
fn a_pod_that_is_resized_beyond_the_lease_is_stopped() {
    start();
    let _outage = Outage::begin();
    run("fitting", on(NODE1, cpu("500m")));
    run("growing", on(NODE1, cpu("100m")));
    let grown = yaml("spec: {containers: [{name: main, resources: {requests: {cpu: 900m}}}]}");
    let path = WORKER.path("pods", &key("growing/resize"));
    let grown =
        merged(json!({ "spec": { "containers": WORKER.get("pods", &key("growing"))["spec"]["containers"] } }), grown);
    assert_contains(&OLDER.patch(&path, &grown), "900m");
    eventually_eq!(WORKER.names("pods", OLDER.mount, ""), ["fitting"]);
    assert_eq!(["fitting", "growing"].map(is_running), [true, false]);
}

#[test]
fn no_process_outlasts_the_end_of_a_window() {
    start();
    let _outage = Outage::begin();
    let hook = yaml("containers: [{lifecycle: {preStop: {exec: {command: [sleep, '9999']}}}}]");
    let names = ["tolerating", "finalized", "hooked", "lingering"];
    for name in names {
        run(name, on(NODE1, if name == "hooked" { hook.clone() } else { json!({}) }));
    }
    OLDER.kubectl("patch pod finalized -p").arg(r#"{"metadata": {"finalizers": ["example.com/keep"]}}"#).succeeds();
    // A kubelet does not shorten a termination that has begun.
    OLDER.kubectl("delete pod lingering --wait=false --grace-period 3600").fails_with("above the owner's");
    OLDER
        .kubectl("patch pod lingering -p")
        .arg(r#"{"spec": {"terminationGracePeriodSeconds": 3600}}"#)
        .fails_with("Forbidden");
    let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": "lingering" } });
    let evict = OLDER.kubectl(&format!("create --raw {} -f -", WORKER.path("pods", &key("lingering/eviction"))));
    evict.input(eviction.to_string()).fails_with("forbidden");
    // These two would start at a time of the borrower's choosing.
    OLDER
        .create("", "gated", merged(pinned_to(&[NODE1]), yaml("schedulingGates: [{name: example.com/later}]")))
        .succeeds();
    OLDER
        .kubectl("patch pod gated --type merge -p")
        .arg(r#"{"spec": {"schedulingGates": null}}"#)
        .fails_with("scheduling gate");
    OLDER.create("", "waiting", merged(pinned_to(&[NODE1]), yaml("nodeSelector: {later: 'yes'}"))).succeeds();

    let (window, end) = window_ending(5);
    WORKER.put(&OLDER.policy_with(window));
    let deleted = WORKER.until("pods", &key("finalized"), |pod| !pod["metadata"]["deletionTimestamp"].is_null());
    // The period is two seconds, and the grace three.
    assert_on_time(deleted["metadata"]["deletionTimestamp"].time(), end + seconds(5));
    eventually_eq!(names.map(is_running), [false; 4]);
    assert_on_time(Timestamp::now(), end + seconds(5));
    println!(
        "The last process ended {:.1} after the deadline.",
        Timestamp::now().duration_since(end + seconds(2)).as_secs_f64()
    );
    eventually_eq!(WORKER.names("pods", OLDER.mount, ""), ["finalized"]);
    OLDER.create("", "late", on(NODE1, json!({}))).fails_with("keeps this node closed");
    OLDER.create("", "late", pinned_to(&[NODE1])).fails_with("keeps this node closed");
    WORKER.patch("pods", &key("finalized"), yaml("metadata: {finalizers: null}"));
}
