//! A whole deploy: Ironic starts the machine through Redfish, and its agent writes the image and the config drive.

use std::{fs::File, io::Read};

use crate::{
    cloud_init::{assert_applied, template},
    guest::Guest,
    life::{Life, NODE},
    prelude::*,
};

const IRONIC: u8 = 95;

fn call(method: &str, path: &str, body: Value) {
    let url = format!("http://{}:6385/v1/{path}", Host(IRONIC).address());
    let curl = Program::new(&format!(
        "curl --noproxy * -sS --fail-with-body -X {method} {url} -HContent-Type:application/json"
    ));
    let mut curl = curl.arg("-HX-OpenStack-Ironic-API-Version:1.66").arg(format!("-d{body}"));
    let is_locked = |answer: &Result<_, String>| answer.as_ref().is_err_and(|error| error.contains("is locked"));
    wait::until(path, || curl.attempt(), |answer| !is_locked(answer)).unwrap();
}

/// The other kind of user data that cloud-init runs.
fn script(guest: &Guest) -> String {
    let (path, content) = guest.pod_network();
    format!("#!/bin/sh\nset -e\nsysctl net.ipv4.ip_forward=1\nmkdir -p $(dirname {path})\necho '{content}' >{path}\n")
}

fn has_partitions(guest: &Guest) -> bool {
    let mut sector = [0; 512];
    File::open(guest.file("disk.raw")).unwrap().read_exact(&mut sector).unwrap();
    sector.ends_with(&[0x55, 0xaa])
}

#[test]
fn ironic_deploys_a_machine_that_lends_and_is_released() {
    let (group, guest, ironic) = (Group::new("redfish"), Guest::create(75), Ironic::start(IRONIC, "open"));
    let checksum = Program::new("sha256sum").arg(guest.file("disk.raw")).succeeds();
    guest.command("bmc").arg(IRONIC.to_string()).succeeds();
    let url = |file: &str| format!("http://{}:8080/{file}", Host(IRONIC).address());
    let driver_info = json!({
        "redfish_address": "http://127.0.0.1:8000", "deploy_kernel": url("kernel"), "deploy_ramdisk": url("ramdisk"),
        // The agent's ramdisk has no program to switch itself off with.
        "deploy_forces_oob_reboot": true,
        "kernel_append_params": format!("console=ttyS0 loglevel=4 net.ifnames=0 address={}/24", guest.address()),
    });
    let node = json!({
        "driver": "redfish", "boot_interface": "redfish-virtual-media", "deploy_interface": "direct",
        "driver_info": driver_info,
    });
    ironic.enroll(NODE, node);
    call("POST", "ports", json!({ "node_uuid": ironic.node(NODE)["uuid"], "address": guest.mac_address() }));
    // Only from now on, since cleaning the empty disk would cost another boot.
    call("PATCH", &format!("nodes/{NODE}"), json!([{ "op": "add", "path": "/automated_clean", "value": true }]));
    assert!(!has_partitions(&guest));

    let image = json!({ "url": url("disk.raw"), "checksum": checksum, "format": "raw" });
    let template = merged(template(&group, &guest, &script(&guest)), json!({ "image": image }));
    let life = Life::begin(group, guest, ironic, template);
    life.until_joined();
    assert_applied(&life, &life.inspector());
    assert!(has_partitions(&life.guest));
    life.lend_and_leave();
    assert!(!has_partitions(&life.guest), "the machine is gone, but Ironic has not cleaned its disk");
    assert_eq!(life.ironic.node(NODE)["power_state"], "power off");
}
