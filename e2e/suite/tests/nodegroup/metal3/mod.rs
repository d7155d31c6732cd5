//! The metal3 provider, against a real API server and a stand-in for the Bare Metal Operator.

pub mod operator;

use std::collections::BTreeSet;

use self::operator::{FAIL, HOSTS, LAB_HOST, Operator, state};
use kubeocean_e2e::nodegroup::ironic::{assert_runs_a_pod, network_data};

use crate::prelude::*;

/// Creates the group from the metal3 example, with one machine from that pool, and changes to its spec.
pub fn create(group: &Group, pool: &str, changes: Value) {
    group.join(by_kubeadm());
    group.store("userData", "#!/bin/sh\necho \"it's the base\" >/var/log/base\n");
    let own = json!({ "name": group.name });
    let spec = json!({
        "count": 1, "clusterRef": own, "template": { "userDataSecretRef": own },
        "provider": { "metal3": { "hostSelector": { "matchLabels": { "pool": pool } } } },
    });
    let changes = [spec, changes].map(|spec| json!({ "spec": spec }));
    COMPUTING.put(&group.object("NodeGroup", changes.into_iter().fold(yaml(&example("group-metal3.yaml")), merged)));
}

fn boot_secrets(group: &Group) -> Vec<Value> {
    COMPUTING.list("secrets", TEAM, &format!("kubeocean.io/node-group={}", group.name))
}

/// Checks that each host is as it was when it was enrolled.
#[track_caller]
pub fn assert_given_back(group: &Group, enrolled: &[Value]) {
    for before in enrolled {
        let now = COMPUTING.get(HOSTS, &before.key());
        assert_eq!((&now["spec"], state(&now)), (&before["spec"], "available"));
    }
    assert_eq!(boot_secrets(group), [Value::Null; 0]);
}

fn is_deployed(machine: &Value) -> bool {
    machine["status"]["waitingFor"] == "TokenUse"
}

fn cluster_api() -> Value {
    json!({ "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "Metal3Machine", "namespace": TEAM, "name": "m" })
}

#[test]
#[ignore = "long"]
fn a_claimed_host_boots_joins_and_is_given_back() {
    let (group, operator, host) = (Group::new("racks"), Operator::start("racks"), Host::boot(95));
    group.store("networkData", &network_data("192.0.2.99"));
    create(&group, "racks", json!({ "template": { "networkDataSecretRef": { "name": group.name } } }));
    group.until("PoolExhausted", "matches hostSelector");

    let own = json!({ "namespace": TEAM, "name": "rack1-a-network" });
    let data = json!({ "networkData": network_data(&host.address()) });
    COMPUTING.put(&json!({ "kind": "Secret", "metadata": own, "stringData": data }));
    let lab_host = json!({ "annotations": { LAB_HOST: host.0.to_string() } });
    let first = operator.enroll("rack1-a", json!({ "metadata": lab_host, "spec": { "networkData": own } }));
    group.until("Ready", "");
    let (machine, claimed) = (group.machine(|_| true), COMPUTING.get(HOSTS, &first.key()));
    let consumer = &claimed["spec"]["consumerRef"];
    assert_eq!(
        [&consumer["kind"], &consumer["name"], &consumer["uid"]],
        ["WorkerMachine", machine.name(), machine.uid()]
    );
    let image = &claimed["spec"]["image"];
    let checksum = format!("{}:{}", image["checksumType"].text(), image["checksum"].text());
    assert_eq!(
        json!({ "url": image["url"], "checksum": checksum, "format": image["format"] }),
        machine["spec"]["template"]["image"]
    );
    let boot = &operator.boots()[0];
    assert_eq!([&boot.meta_data["uuid"], &boot.meta_data["local-hostname"]], [machine.uid(), machine.name()]);
    assert_eq!(
        (&boot.network_data, host.read("log/base").as_str()),
        (&yaml(&network_data(&host.address())), "it's the base\n")
    );
    // A log can be read only if the address in the host's own network data got its serving certificate.
    assert_runs_a_pod(&machine);

    group.change(json!({ "count": 2 }));
    group.until("PoolExhausted", "1 in use");
    let second = operator.enroll("rack1-b", json!({ "spec": { "online": true, "disablePowerOff": true } }));
    assert_eq!(group.machine(is_deployed)["status"]["addresses"], json!(["192.0.2.99"]));
    assert_eq!(operator.boots()[1].network_data, yaml(&network_data("192.0.2.99")));
    group.remove(&[]);
    assert_given_back(&group, &[first, second]);
}

#[test]
#[ignore = "long"]
fn two_groups_and_cluster_api_never_keep_the_same_host() {
    let (groups, operator) = (["left", "right"].map(Group::new), Operator::start("shared"));
    let theirs = operator.enroll("shared-0", json!({ "spec": { "consumerRef": cluster_api() } }));
    let mut free = Vec::from(["shared-1", "shared-2", "shared-3"].map(|name| operator.enroll(name, json!({}))));
    groups.iter().for_each(|group| create(group, "shared", json!({ "count": 0 })));
    groups.iter().for_each(|group| _ = group.until("Ready", ""));
    groups.iter().for_each(|group| group.change(json!({ "count": 3 })));
    let machines = || groups.iter().flat_map(Group::machines).collect::<Vec<_>>();
    let count = |test: &dyn Fn(&Value) -> bool| machines().into_iter().filter(test).count();
    eventually!((count(&is_deployed), count(&|machine| says(machine, "PoolExhausted", "4 in use"))) == (3, 3));
    let pair = |host: &Value, uid: &Value| (host.text().to_owned(), uid.text().to_owned());
    let recorded: BTreeSet<_> = (machines().into_iter().filter(is_deployed))
        .map(|machine| pair(&machine["status"]["host"]["name"], &machine["metadata"]["uid"]))
        .collect();
    let claims = operator.hosts().into_iter().skip(1);
    assert_eq!(
        recorded,
        claims.map(|host| pair(&host["metadata"]["name"], &host["spec"]["consumerRef"]["uid"])).collect()
    );
    assert_eq!(
        recorded,
        operator.boots().iter().map(|boot| pair(&json!(boot.host), &boot.meta_data["uuid"])).collect()
    );
    groups.iter().for_each(|group| group.change(json!({ "count": 0 })));
    groups.iter().for_each(|group| _ = group.until("Ready", ""));
    free.push(theirs);
    groups.iter().for_each(|group| assert_given_back(group, &free));

    // Cluster API's claim names no resourceVersion, so it can land on top of ours. No operator runs from here on.
    drop(operator);
    groups[0].change(json!({ "count": 1 }));
    let machine = groups[0].machine(|machine| says(machine, "Provisioning", "is in the state `available`"));
    let key = format!("{TEAM}/{}", machine["status"]["host"]["name"].text());
    let overwrite = json!({ "consumerRef": cluster_api(), "online": true });
    COMPUTING.patch(HOSTS, &key, json!({ "spec": overwrite }));
    assert_contains(&groups[0].event(machine.name(), "HostLost"), "taken by another consumer");
    let next = groups[0].machine(|next| next.uid() != machine.uid() && next.phase() == "Provisioning");
    assert_ne!(next["status"]["host"], machine["status"]["host"]);
    groups.iter().for_each(|group| group.remove(&[]));
    let taken = free.iter_mut().find(|host| host.key() == key).unwrap();
    taken["spec"] = merged(taken["spec"].take(), overwrite);
    assert_given_back(&groups[0], &free);
}

#[test]
#[ignore = "long"]
fn failed_deploys_and_failed_cleaning_leak_no_host() {
    let (group, operator) = (Group::new("faulty"), Operator::start("faulty"));
    let failing = |step: Option<&str>| json!({ "metadata": { "annotations": { FAIL: step } } });
    let host = operator.enroll("faulty-a", failing(Some("deploy")));
    // As on OpenShift, where the ramdisk brings the image.
    let custom = json!({ "metal3": { "customDeployMethod": "install_coreos" } });
    create(&group, "faulty", json!({ "provider": custom, "template": { "image": null } }));
    group.until("MachineFailed", "BareMetalHost faulty-a");

    COMPUTING.patch(HOSTS, &host.key(), failing(None));
    let machine = group.machine(is_deployed);
    let spec = &COMPUTING.patch(HOSTS, &host.key(), failing(Some("clean")))["spec"];
    assert_eq!([&spec["customDeploy"], &spec["image"]], [&json!({ "method": "install_coreos" }), &Value::Null]);
    group.change(json!({ "count": 0 }));
    group.until("HostsQuarantined", machine.name());
    assert!(says(&group.machine(|_| true), "UndeployFailed", "`deprovisioning`: the disk is dead"));
    assert_eq!(COMPUTING.get(HOSTS, &host.key())["spec"]["consumerRef"]["uid"], machine.uid());

    COMPUTING.patch(HOSTS, &host.key(), failing(None));
    group.remove(&[]);
    assert_given_back(&group, &[host]);
}

#[test]
#[ignore = "long"]
fn the_api_server_reads_a_selector_as_it_was_meant() {
    let (group, operator) = (Group::new("choosy"), Operator::start("choosy"));
    for (name, cores, rack) in [("choosy-a", "8", "1"), ("choosy-b", "64", "2"), ("choosy-c", "64", "3")] {
        operator.enroll(name, json!({ "metadata": { "labels": { "cores": cores, "rack": rack } } }));
    }
    let select = |expressions: Value| {
        let selector = json!({ "matchExpressions": expressions });
        json!({ "count": 2, "provider": { "metal3": { "hostSelector": selector } } })
    };
    create(&group, "choosy", select(json!([{ "key": "a/b/c", "operator": "Exists" }])));
    group.until("InvalidSpec", "provider.metal3.hostSelector");
    group.change(select(json!([
        { "key": "cores", "operator": "Gt", "values": ["16"] },
        { "key": "rack", "operator": "NotIn", "values": ["2", "4"] },
        { "key": "spare", "operator": "DoesNotExist" },
    ])));
    assert_eq!(group.machine(is_deployed)["status"]["host"]["name"], "choosy-c");
    group.until("PoolExhausted", "is free: 1 in use");
    group.remove(&[]);
}

#[test]
#[ignore = "long"]
fn the_chart_grants_hosts_only_in_the_namespaces_that_it_is_given() {
    let group = Group::at_home("no-hosts");
    create(&group, "none", json!({}));
    group.until("PermissionMissing", "`metal3.namespaces`");
    group.remove(&[]);
    let account = format!("system:serviceaccount:{OWN}:kubeocean-nodegroup");
    let can = |action: &str| COMPUTING.kubectl(&format!("auth can-i --as {account} {action}")).attempt().is_ok();
    assert_eq!([TEAM, OWN].map(|namespace| can(&format!("create secrets --namespace {namespace}"))), [true, false]);
    for helm in ["helm", "helm3"] {
        let render = |options: &str| Program::new(&format!("{helm} template a charts/kubeocean-nodegroup {options}"));
        // The values of an older release have no `metal3`.
        assert!(["", "--set metal3=null"].iter().all(|options| !render(options).succeeds().contains("metal3.io")));
        render("--set metal3.namespaces={other}").fails_with("`namespaces` lacks other");
    }
}
