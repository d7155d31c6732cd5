//! Groups follow their own cluster's pods, with the real scheduler.

use kubeocean_e2e::namespace::template;

use crate::prelude::*;

/// A pod that only the groups' nodes take.
fn pod(team: &Namespace, name: &str, spec: Value) {
    let mut pod = template("", json!({ "spec": spec }));
    pod["spec"]["nodeSelector"] = json!({ "kubeocean.io/role": "worker" });
    team.create("Pod", name, pod);
}

#[test]
fn an_exhausted_pool_hands_over_and_a_pod_that_never_fits_holds_no_machine() {
    let (first, second) = (Group::new("first"), Group::new("second"));
    let hosts = [77, 78, 79].map(Host::boot);
    first.join(by_kubeadm());
    let unmeasured = |priority: u8| json!({ "capacity": null, "borrowed": null, "priority": priority });
    autoscale(&first, &hosts[..1], unmeasured(1));
    // Groups are planned together if they share a WorkerCluster.
    let mut like_first = merged(first.get(), json!({ "spec": { "autoscaling": { "priority": 0 } } }))["spec"].take();
    like_first["provider"] = second.manifest(&hosts[1..], json!({}))["spec"]["provider"].take();
    COMPUTING.put(&second.object("NodeGroup", json!({ "spec": like_first })));

    let team = Namespace::within(&WORKER);
    let most = WORKER.get("nodes", "node1")["status"]["allocatable"]["cpu"].millicores() * 2 / 3;
    let large = json!({ "containers": [{ "resources": { "requests": { "cpu": format!("{most}m") } } }] });
    ["a", "b"].iter().for_each(|name| pod(&team, name, large.clone()));
    let nodes = ["a", "b"].map(|name| team.ready(name)["spec"]["nodeName"].text().to_owned());
    eventually_eq!([first.names().len(), second.names().len()], [1, 1]);
    assert!([first.names(), second.names()].concat().iter().all(|node| nodes.contains(node)));

    pod(
        &team,
        "stuck",
        json!({ "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "missing" } }] }),
    );
    ["a", "b"].iter().for_each(|name| WORKER.remove("pods", &team.key(name)));
    for group in [&first, &second] {
        let status = until_autoscaled(group, |status| status["size"] == 0 && status["reason"] == "PodsRefused");
        assert_contains(status["message"].text(), &team.key("stuck"));
    }
    assert_contains(&first.kubectl("get nodegroups -o wide").succeeds(), "PodsRefused");
    COMPUTING.remove("nodegroups", &second.key());
    second.assert_nothing_left(&hosts[1..]);
    first.remove(&hosts);
    hosts.iter().for_each(|host| _ = host.command("kill").succeeds());
}

#[test]
fn the_schema_wants_a_count_or_autoscaling_and_checks_the_schedules() {
    let group = Group::new("schema");
    for (spec, expected) in [
        (json!({}), "set count or autoscaling"),
        (json!({ "autoscaling": { "min": 2, "max": 1 } }), "min is above max"),
        (json!({ "autoscaling": { "min": 2 } }), "autoscaling.max: Required"),
        (json!({ "autoscaling": { "max": 1, "schedules": [{ "min": 1, "days": ["weekdays"] }] } }), "is not a weekday"),
    ] {
        let mut manifest = group.manifest(&[], spec);
        manifest["spec"].as_object_mut().unwrap().remove("count");
        assert_contains(&format!("{:?}", COMPUTING.try_create(&manifest).unwrap_err()), expected);
    }
}
