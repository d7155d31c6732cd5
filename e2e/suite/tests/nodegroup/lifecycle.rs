//! A group's whole life, with real kubelets that become vnodes.

use std::sync::Once;

use kubeocean_e2e::install::{self, FIRST};

use crate::prelude::*;

/// A command that ignores SIGTERM until the file /tmp/go exists.
const SLOW_TO_STOP: &str =
    "trap 'echo stopping; until [ -e /tmp/go ]; do sleep 0.2; done; exit 0' TERM; echo started; sleep 86400 & wait";

#[test]
fn by_kubeadm_a_group_grows_lends_rolls_heals_and_leaves_nothing() {
    let group = Group::new("kubeadm");
    group.join(by_kubeadm());
    live(&group, &[41, 42, 43].map(Host::boot), "sudoer");
}

#[test]
fn by_script_a_group_grows_lends_rolls_heals_and_leaves_nothing() {
    let group = Group::new("script");
    group.join(by_script(&group));
    live(&group, &[44, 45, 46].map(Host::boot), "root");
}

fn live(group: &Group, hosts: &[Host], user: &str) {
    grow(group, hosts, user);
    lend(group);
    roll(group);
    heal(group);
    shrink(group);
    group.assert_nothing_left(hosts);
    eventually_eq!(FIRST.vnodes().iter().filter(|vnode| vnode.name().contains(group.name)).count(), 0);
    group.remove(hosts);
}

fn grow(group: &Group, hosts: &[Host], user: &str) {
    let taints = json!([{ "key": "night", "value": "shift", "effect": "PreferNoSchedule" }]);
    group.create(hosts, json!({ "provider": { "ssh": { "user": user } }, "template": { "taints": taints } }));
    group.until("Ready", "");
    group.kubectl(&format!("scale nodegroup {} --replicas 2", group.name)).succeeds();
    group.until("Ready", "");

    let table = group.kubectl(&format!("get nodegroup {}", group.name)).succeeds();
    let row = |line: usize| table.lines().nth(line).unwrap().split_whitespace().skip(2).take(3).collect::<Vec<_>>();
    assert_eq!([row(0), row(1)], [["WANTED", "JOINED", "READY"], ["2", "2", "2"]]);
    let nodes = group.nodes();
    assert_eq!(nodes.iter().map(Value::name).collect::<Vec<_>>(), group.names());
    assert!(
        nodes.iter().all(|node| node.is("Ready") && node["metadata"]["labels"]["node-role.kubernetes.io/worker"] == "")
    );
    assert_eq!(group.tokens(), [Value::Null; 0]);
    for machine in group.machines() {
        assert_eq!(Host::of(&machine).holder().as_deref(), Some(machine.uid()));
        eventually_eq!(WORKER.get("nodes", machine.name()).taints(), ["night:PreferNoSchedule"]);
        // The kubelet has the taint itself, so no pod gets in before the controller has seen the Node.
        let settings =
            ["config.yaml", "kubeadm-flags.env"].map(|file| Host::of(&machine).read(&format!("lib/kubelet/{file}")));
        assert_contains(&settings.concat(), "shift");
    }
}

/// The API server verifies kubelets, so a log proves the serving certificate.
fn lend(group: &Group) {
    static LEASING: Once = Once::new();
    LEASING.call_once(|| {
        install::computing_chart("--set manager.replicas=1,syncer.replicas=1,proxier.replicas=1");
        FIRST.lend();
    });
    let team = Namespace::new();
    for node in group.names() {
        team.pod(
            &node,
            &FIRST.vnode(&node),
            json!({ "containers": [{ "command": ["echo", node] }], "restartPolicy": "Never" }),
        );
    }
    for node in group.names() {
        eventually_eq!(team.log(&node, ""), format!("{node}\n"));
        assert_eq!(FIRST.physical(&team.get("pods", &node))["spec"]["nodeName"], node);
    }
    assert!(group.machines().iter().all(|machine| machine.is("ServingCertificate")));
}

fn roll(group: &Group) {
    let old = group.names();
    group.change(json!({ "template": { "labels": { "release": "next" } } }));
    COMPUTING.until("nodegroups", &group.key(), |now| {
        let nodes = group.nodes();
        let usable = nodes.iter().filter(|node| node.is("Ready") && node["spec"]["unschedulable"] != true).count();
        assert!(usable >= 2 && group.machines().len() <= 3, "maxUnavailable is 0 and maxSurge 1: {nodes:?}");
        says(now, "Ready", "")
    });
    let nodes = group.nodes();
    assert_eq!(nodes.len(), 2);
    assert!(
        nodes
            .iter()
            .all(|node| node["metadata"]["labels"]["release"] == "next" && !old.contains(&node.name().to_owned()))
    );
}

fn heal(group: &Group) {
    let [victim, survivor] = group.machines().try_into().unwrap();
    let owner = Namespace::within(&WORKER);
    owner.run("stranded", victim.name(), json!({}));
    Host::of(&victim).command("kill").succeeds();
    group.change(json!({ "repair": { "after": "2s" } }));
    assert_contains(&group.event(group.name, "Repair"), victim.name());
    assert_eq!(group.until("HostsQuarantined", victim.name())["status"]["ready"], 2);
    assert!(group.names().contains(&survivor.name().to_owned()));
    assert!(owner.get("pods", "stranded")["metadata"]["deletionTimestamp"].is_string());

    Host::boot(Host::of(&victim).0);
    // An edit makes it try again at once.
    group.change(json!({ "repair": { "after": null } }));
    group.until("Ready", "");
    Host::of(&victim).assert_clean();
    assert_eq!(WORKER.get("nodes", victim.name()), Value::Null);
}

fn shrink(group: &Group) {
    let [guarded, lent] = group.machines().try_into().unwrap();
    let (owner, team, vnode) = (Namespace::within(&WORKER), Namespace::new(), FIRST.vnode(lent.name()));
    let labels = json!({ "app": "guarded" });
    owner.create("Pod", "guarded", template(guarded.name(), json!({ "metadata": { "labels": labels } })));
    owner.create(
        "PodDisruptionBudget",
        "keep-one",
        json!({ "spec": { "minAvailable": 1, "selector": { "matchLabels": labels } } }),
    );
    let mut daemon = template(guarded.name(), json!({ "metadata": { "labels": { "app": "daemon" } } }));
    daemon["spec"]["terminationGracePeriodSeconds"] = 1.into();
    owner.create(
        "DaemonSet",
        "daemon",
        json!({ "spec": { "selector": { "matchLabels": { "app": "daemon" } }, "template": daemon } }),
    );
    let slow =
        json!({ "terminationGracePeriodSeconds": 120, "containers": [{ "command": ["sh", "-c", SLOW_TO_STOP] }] });
    team.run("leased", &vnode, slow);
    owner.until("poddisruptionbudgets", "keep-one", |budget| budget["status"]["currentHealthy"] == 1);
    owner.until("daemonsets", "daemon", |daemons| daemons["status"]["numberReady"] == 1);
    let daemons = || WORKER.names("pods", &owner.name, "app=daemon");
    let daemon = daemons();
    eventually_eq!(team.log("leased", ""), "started\n");

    group.kubectl(&format!("scale nodegroup {} --replicas 0", group.name)).succeeds();
    group.until("DrainBlocked", &format!("{}/guarded (The disruption budget keep-one", owner.name));
    COMPUTING.until("nodes", &vnode, |vnode| {
        vnode.taints().iter().any(|taint| taint.contains("physical-node-unschedulable"))
    });
    eventually_eq!(team.log("leased", ""), "started\nstopping\n");
    COMPUTING.until(MACHINES, &lent.key(), |machine| says(machine, "Draining", "waiting for pods to stop"));
    team.exec("leased", "(sleep 1; touch /tmp/go) >/dev/null 2>&1 &");
    COMPUTING.until(MACHINES, &lent.key(), Value::is_null);

    assert_eq!(owner.get("pods", "guarded")["metadata"]["deletionTimestamp"], Value::Null);
    assert_eq!(daemons(), daemon);
    assert_eq!(group.names(), [guarded.name()]);
    WORKER.delete("poddisruptionbudgets", &owner.key("keep-one"));
    group.until("Ready", "");
}
