//! Upgrades a running installation of an earlier commit to this build. `e2e/suite/upgrade.sh` prepares and runs this.

#![cfg(test)]

mod group;
mod pods;
mod release;

use std::collections::BTreeMap;

use kubeocean_e2e::{
    install::{FIRST, MOUNT, POLICY, SYSTEM},
    local,
    prelude::*,
};

use crate::{pods::Workload, release::Release};

/// For each object, by cluster, resource and name, what would change if it were replaced or restarted.
type Identities = BTreeMap<String, Value>;

fn identities(workload: &Workload) -> Identities {
    let lists = [
        ("vnode", FIRST.vnodes()),
        ("virtual pod", COMPUTING.list("pods", &workload.team.name, "")),
        ("physical pod", FIRST.made("pods")),
        ("copied ConfigMap", FIRST.made("configmaps")),
        ("copied Secret", FIRST.made("secrets")),
        ("worker node", WORKER.list("nodes", "", "")),
        ("machine", group::machines()),
    ];
    let mut identities = Identities::new();
    for (kind, objects) in lists {
        assert!(!objects.is_empty(), "there is no {kind}");
        identities.extend(objects.iter().map(|object| (format!("{kind} {}", object.key()), identity(object))));
    }
    identities
}

fn identity(object: &Value) -> Value {
    let containers = object["status"]["containerStatuses"].items().iter();
    let runs = containers.map(|status| json!([status["containerID"], status["restartCount"], status["state"]]));
    json!({ "uid": object.uid(), "deleted": object["metadata"]["deletionTimestamp"], "runs": Value::from_iter(runs) })
}

#[track_caller]
fn assert_kept(before: &Identities, now: &Identities) {
    for (name, identity) in before {
        assert_eq!(now.get(name), Some(identity), "the {name} was removed, replaced or restarted");
    }
}

#[test]
fn an_upgrade_restarts_no_leased_pod_and_loses_no_machine() {
    let (old, new) = (Release::old(), Release::current());
    assert!(old.binary != new.binary, "the two builds are the same");

    println!("installing the old release");
    old.install_charts();
    old.bind();
    let machine = group::create(&old);
    let workload = Workload::start(&FIRST.vnode(machine.name()));
    old.assert_every_server_runs_it();
    let (before, joined) = (identities(&workload), group::join_record(&machine));

    println!("upgrading");
    new.install_charts();
    new.assert_every_server_runs_it();
    FIRST.until_ready();
    FIRST.until_open();
    assert_kept(&before, &identities(&workload));

    // No old server is left, so each of these shows that a new one has taken over, and has looked at what it found.
    println!("using the new release");
    workload.assert_changes_reach_every_pod();
    workload.assert_a_new_pod_runs();
    group::grow();
    assert_kept(&before, &identities(&workload));
    workload.assert_the_finished_pod_ran_once();
    assert_eq!(group::join_record(&machine), joined, "the machine was joined again");

    println!("unbinding");
    COMPUTING.remove("clusterbindings", FIRST.binding);
    assert_eq!(FIRST.vnodes(), [Value::Null; 0]);
    for resource in ["pods", "configmaps", "secrets"] {
        eventually_eq!(WORKER.names(resource, MOUNT, "kubeocean.io/binding-uid"), [""; 0]);
    }
    group::remove();
}

#[test]
fn the_manuals_three_steps_keep_a_daemon_set_that_selects_by_a_clouds_label() {
    const POOL: &str = "eks.amazonaws.com/nodegroup";
    const STAYS_BEHIND: &str = "karpenter.sh/nodepool";
    let (old, new, team) = (Release::old(), Release::current(), Namespace::new());
    old.install_charts();
    // A manager that the other test has left would start a syncer of this build.
    COMPUTING.kubectl(&format!("-n {SYSTEM} rollout status deployment/kubeocean-manager --timeout 3m")).succeeds();
    WORKER.kubectl(&format!("label node node1 {POOL}=batch {STAYS_BEHIND}=batch")).succeeds();
    old.bind();
    old.assert_every_server_runs_it();
    let labels = json!({ "app": "agent" });
    let metadata = json!({ "labels": labels, "annotations": { "kubeocean.io/running-daemonset": "true" } });
    let spec = json!({
        "nodeSelector": { POOL: "batch" }, "tolerations": [{ "operator": "Exists" }], "terminationGracePeriodSeconds": 1,
        "containers": [{ "name": "main", "image": "busybox:1.37", "command": ["sleep", "3600"] }],
    });
    let template = json!({ "metadata": metadata, "spec": spec });
    team.create(
        "DaemonSet",
        "agent",
        json!({ "spec": { "selector": { "matchLabels": labels }, "template": template } }),
    );
    let pods = || COMPUTING.list("pods", &team.name, "");
    eventually!(pods().iter().any(|pod| pod.is("Ready")));
    let before = Vec::from_iter(pods().iter().map(identity));

    new.install_charts_with(&format!("--wait --set syncer.image.tag={}", old.image_tag()));
    COMPUTING.patch("clusterbindings", FIRST.binding, json!({ "spec": { "allowedNodeLabels": [POOL] } }));
    new.install_charts();
    new.assert_every_server_runs_it();
    let vnode =
        COMPUTING.until("nodes", &FIRST.vnode("node1"), |vnode| vnode["metadata"]["labels"][STAYS_BEHIND].is_null());
    assert_eq!(vnode["metadata"]["labels"][POOL], "batch");
    assert_eq!(Vec::from_iter(pods().iter().map(identity)), before);
    COMPUTING.remove("clusterbindings", FIRST.binding);
}

#[test]
fn the_owner_upgrades_first_and_gets_the_calendar_once_the_borrower_has() {
    const POLICIES: &str = "resourceleasingpolicies";
    let (old, new, team) = (Release::old(), Release::current(), Namespace::new());
    old.install_charts();
    old.bind();
    old.assert_every_server_runs_it();
    let (vnode, calendar) = (FIRST.vnode("node1"), yaml("blackouts: [{dates: ['2020-01-01']}]"));
    let running = team.run("running", &vnode, json!({}));
    let trial = |spec: &Value| {
        WORKER.kubectl("replace --dry-run=server -f -").input(FIRST.policy_with(POLICY, spec.clone()).to_string())
    };

    new.install_worker_chart().succeeds();
    eventually!(trial(&calendar).attempt().is_err());
    for (spec, field) in [
        (calendar.clone(), "spec.blackouts"),
        (yaml("timeWindows: [{dates: ['2027-01-01']}]"), "spec.timeWindows[].dates"),
        (yaml("suspend: true"), "spec.suspend"),
    ] {
        trial(&spec).fails_with(&format!("the syncer of example-cluster is too old for {field}"));
    }
    WORKER.run(&format!("{} reclaim", local::binary().display())).fails_with("would ignore a pause");
    team.run("meanwhile", &vnode, json!({}));
    old.install_worker_chart().fails_with("would downgrade a CRD");

    // A first policy has no status that could tell of the syncer.
    WORKER.remove(POLICIES, POLICY);
    WORKER.create(&FIRST.policy_with(POLICY, calendar));
    WORKER.until(POLICIES, POLICY, |policy| policy.phase() == "Active");
    team.pod("waiting", &vnode, json!({}));
    eventually!(
        team.events("waiting").iter().any(|(_, message)| message.contains("calendar that this syncer cannot read"))
    );

    new.install_charts();
    team.ready("waiting");
    trial(&yaml("suspend: true")).succeeds();
    assert_undisturbed(&running);
    COMPUTING.remove("clusterbindings", FIRST.binding);
    WORKER.remove(POLICIES, POLICY);
}
