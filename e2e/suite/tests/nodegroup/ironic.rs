//! The Ironic provider, against a real Ironic with fake hardware.

use std::fs;

use kubeocean_e2e::nodegroup::ironic::{assert_runs_a_pod, network_data};

use crate::prelude::*;

#[test]
#[ignore = "long"]
fn the_config_drive_that_ironic_received_joins_a_host() {
    let (ironic, host, group) = (Ironic::start(90, "secure"), Host::boot(57), Group::new("metal"));
    ironic.enroll("rack1-a", json!({ "network_data": yaml(&network_data(&host.address())) }));
    group.join(by_kubeadm());
    group.store("userData", "#!/bin/sh\necho \"it's the base\" >/var/log/base\n");
    group.store("networkData", &network_data("192.0.2.99"));
    group.store("username", "lab\n");
    group.store("password", "wrong");
    group.store("ca.crt", &fs::read_to_string(WORKER.file("ca.crt")).unwrap());
    ironic.create(&group, json!({}), json!({ "template": { "networkDataSecretRef": { "name": group.name } } }));
    group.until("IronicUnreachable", "certificate");
    group.store("ca.crt", &fs::read_to_string(ironic.file("ca.crt")).unwrap());
    group.until("IronicUnauthorized", "401");
    group.store("password", "lab:password\n");

    let machine = group.machine(|machine| machine["status"]["waitingFor"] == "TokenUse");
    let (node, drive) = (ironic.node("rack1-a"), ironic.config_drive("rack1-a"));
    assert_eq!([&node["provision_state"], &node["instance_uuid"]], ["active", machine.uid()]);
    let (image, info) = (&machine["spec"]["template"]["image"], &node["instance_info"]);
    assert_eq!(info["image_source"], image["url"]);
    assert_eq!(
        format!("{}:{}", info["image_os_hash_algo"].text(), info["image_os_hash_value"].text()),
        image["checksum"]
    );
    assert_eq!([&drive["meta_data"]["uuid"], &drive["meta_data"]["hostname"]], [machine.uid(), machine.name()]);
    assert_eq!(drive["network_data"], node["network_data"]);

    // The fake hardware boots nothing, so the host runs the user data as cloud-init would.
    fs::write(host.file("lib/user_data"), drive["user_data"].text()).unwrap();
    host.command("exec").arg("sh").arg("/var/lib/user_data").succeeds();
    group.until("Ready", "");
    assert_eq!(host.read("log/base"), "it's the base\n");
    assert_runs_a_pod(&machine);

    group.change(json!({ "count": 2 }));
    group.until("PoolExhausted", "baremetal");
    group.remove(&[]);
    ironic.assert_all_free();
}

#[test]
#[ignore = "long"]
fn locks_and_failure_states_leak_no_node() {
    let (ironic, group) = (Ironic::start(91, "open"), Group::new("failing"));
    ironic.enroll("a", json!({}));
    group.join(by_kubeadm());
    group.store("userData", &example("ignition.json"));
    group.store("networkData", &network_data("192.0.2.99"));
    let template = json!({ "template": { "networkDataSecretRef": { "name": group.name } } });
    ironic.create(&group, json!({ "traits": ["CUSTOM_ABSENT"] }), template.clone());
    group.until("PoolExhausted", "CUSTOM_ABSENT");
    ironic.create(&group, json!({}), template);
    let machine = group.machine(|machine| machine["status"]["waitingFor"] == "TokenUse");
    let drive = ironic.config_drive("a");
    assert_eq!(drive["network_data"], yaml(&network_data("192.0.2.99")));
    assert_eq!(Program::new("ignition-validate -").input(drive["user_data"].text()).succeeds(), "");

    // Fake hardware never fails and holds no lock for long, so the test writes those states itself.
    let set = |assignments: &str| ironic.sql(&format!("update nodes set {assignments}"));
    let shows = |reason: &str, cause: &str| COMPUTING.until(MACHINES, &machine.key(), |now| says(now, reason, cause));
    set("reservation = 'another-conductor'");
    group.change(json!({ "count": 0 }));
    assert_eq!(shows("Releasing", "409: Node").phase(), "Releasing");
    set("reservation = null, provision_state = 'clean failed', last_error = 'the disk is dead'");
    assert_eq!(shows("UndeployFailed", "the disk is dead").phase(), "Quarantined");
    set("provision_state = 'error'");
    group.until("Ready", "");
    ironic.assert_all_free();

    ironic.sql(
        "create trigger failing after update of provision_state on nodes when new.provision_state = 'active' \
         begin update nodes set provision_state = 'deploy failed', last_error = 'no root disk'; end",
    );
    group.change(json!({ "count": 1 }));
    group.until("MachineFailed", "`deploy failed`: no root disk");
    group.remove(&[]);
    ironic.assert_all_free();
}

#[test]
#[ignore = "long"]
fn an_ironic_that_is_too_old_is_named() {
    let (ironic, group) = (Ironic::start(92, "old"), Group::new("old"));
    group.join(by_kubeadm());
    group.store("userData", &example("cloud-config.yaml"));
    ironic.create(&group, json!({}), json!({}));
    group.until("IronicTooOld", "offers API 1.49, but config drives need 1.56");
    group.remove(&[]);
}
