//! Rollouts, repairs and join timeouts: which machine is replaced, and when none may be.

use crate::prelude::*;

#[test]
fn a_failing_template_halts_the_rollout_until_it_is_restored() {
    let (group, hosts) = (Group::new("halting"), [47, 48].map(Host::boot));
    group.join(by_script(&group));
    group.create(&hosts, json!({ "count": 1 }));
    group.until("Ready", "");
    let good = group.names();

    group.store("userData", "#!/bin/sh\r\necho broken on purpose\r\nexit 3\r\n");
    group.change(json!({ "template": { "userDataSecretRef": { "name": group.name } } }));
    let halted = group.until("RolloutHalted", "exited with status 3: see /var/log/kubeocean-join.log");
    assert_eq!([&halted["status"]["ready"], &halted["status"]["lastFailure"]["count"]], [1, 1]);
    assert_eq!(hosts.map(|host| host.read("log/kubeocean-join.log")).concat(), "broken on purpose\n");

    group.change(json!({ "template": { "userDataSecretRef": null } }));
    assert_eq!(group.until("Ready", "")["status"]["lastFailure"], Value::Null);
    assert_eq!(group.names(), good);

    let machine = group.machine(|_| true);
    group.annotate(&machine, "kubeocean.io/hold", "true".into());
    group.change(json!({ "template": { "revision": 2 } }));
    group.until("Held", machine.name());
    group.change(json!({ "paused": true, "count": 0 }));
    group.until("Paused", "");
    group.annotate(&machine, "kubeocean.io/hold", Value::Null);
    group.change(json!({ "count": 2 }));
    group.until("Paused", "");
    assert_eq!(group.names(), good);

    // With one host and no surge, the old machine has to go first.
    let pool = json!({ "ssh": { "hosts": [Host::of(&machine).entry()] } });
    group.change(json!({ "paused": null, "count": 1, "rollout": { "maxSurge": 0 }, "provider": pool }));
    COMPUTING.until("nodegroups", &group.key(), |now| {
        assert!(group.machines().len() <= 1);
        says(now, "Ready", "")
    });
    assert_eq!(group.machine(|_| true)["spec"]["template"]["revision"], 2);
    group.remove(&hosts);
}

#[test]
fn repairs_stop_in_a_mass_failure_or_an_outage_and_shrinking_spares_the_owners_pods() {
    let (group, hosts) = (Group::new("repairs"), [49, 50].map(Host::boot));
    group.join(by_script(&group));
    let repair =
        json!({ "maxUnhealthy": 1, "conditions": [{ "type": "KernelDeadlock", "status": true, "after": "1s" }] });
    group.create(&hosts, json!({ "count": 2, "repair": repair }));
    group.until("Ready", "");
    let before = group.names();
    let report = |node: &str, status: &str| {
        let condition =
            json!({ "type": "KernelDeadlock", "status": status, "lastTransitionTime": "2020-01-01T00:00:00Z" });
        WORKER.merge("nodes", &format!("/{node}/status"), json!({ "status": { "conditions": [condition] } }));
    };

    group.change(json!({ "repair": { "enabled": false } }));
    before.iter().for_each(|node| report(node, "True"));
    COMPUTING.until("nodegroups", &group.key(), |now| {
        says(now, "NodeUnhealthy", "KernelDeadlock=True") && now["status"]["ready"] == 0
    });
    group.change(json!({ "repair": { "enabled": true } }));
    group.until("RepairStopped", "2 machines are unhealthy");

    let kubeconfig = installation::worker_kubeconfig();
    group.store("kubeconfig", &kubeconfig.replace(":6443", ":6444"));
    group.until("ClusterUnreachable", "");
    report(&before[0], "False");
    group.change(json!({ "repair": { "maxUnhealthy": 2 } }));
    group.until("ClusterUnreachable", "");
    assert!(group.machines().iter().all(|machine| machine.phase() == "Running"));

    group.store("kubeconfig", kubeconfig);
    assert_contains(&group.event(group.name, "Repair"), &before[1]);
    let newest = group.machine(|machine| machine.is("Ready") && !before.contains(&machine.name().to_owned()));
    group.until("Ready", "");
    assert!(group.names().contains(&before[0]) && group.names().len() == 2);

    let owner = Namespace::within(&WORKER);
    let labels = json!({ "app": "guarded" });
    owner.create("Pod", "guarded", template(newest.name(), json!({ "metadata": { "labels": labels } })));
    owner.create(
        "PodDisruptionBudget",
        "keep-one",
        json!({ "spec": { "minAvailable": 1, "selector": { "matchLabels": labels } } }),
    );
    owner.ready("guarded");
    group.change(json!({ "count": 1 }));
    group.until("Ready", "");
    assert_eq!(group.names(), [newest.name()]);

    group.change(json!({ "count": 0, "drain": { "timeout": "3s" } }));
    assert_contains(&group.event(newest.name(), "DrainTimedOut"), "keep-one");
    group.remove(&hosts);
}

#[test]
fn a_machine_that_misses_its_deadline_is_released_and_replaced_after_a_back_off() {
    let (group, host) = (Group::new("late"), Host::boot(51));
    group.store("register", "sleep 600");
    group.store("reset", "true");
    group.join(by_script(&group));
    group.create(&[host], json!({ "count": 1, "joinTimeout": "5s" }));
    let failure = group.until("MachineFailed", "not Ready within 5s")["status"]["lastFailure"].clone();

    let next = group.machine(|machine| machine.name() != failure["machine"]);
    let waited = next["metadata"]["creationTimestamp"].time().duration_since(failure["time"].time());
    assert!(waited.as_secs() >= 10, "{waited:?}");
    COMPUTING.until("nodegroups", &group.key(), |now| now["status"]["lastFailure"]["count"] == 2);
    group.remove(&[host]);
    assert!(!host.command("exec").arg("sh").arg("-c").arg("cat /proc/[0-9]*/comm").succeeds().contains("sleep"));
}
