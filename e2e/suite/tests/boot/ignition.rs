//! Ignition, with the user data that the controller gave Ironic.

use base64::prelude::*;

use crate::{
    guest::Guest,
    life::{Life, fake_ironic, received_drive},
    prelude::*,
};

/// The example, with a network for the machine and one for its pods. Ignition reads no network data.
fn config(guest: &Guest) -> Value {
    let (mac, address, gateway) = (guest.mac_address(), guest.address(), lab::address("0.1"));
    let network = format!("[Match]\nMACAddress={mac}\n[Network]\nAddress={address}/24\nGateway={gateway}\n");
    let mut config = yaml(&example("ignition.json"));
    for (path, text) in [("/etc/systemd/network/lab.network", network), guest.pod_network()] {
        let source = format!("data:;base64,{}", BASE64_STANDARD.encode(text));
        let file = json!({ "path": path, "mode": 0o644, "contents": { "source": source } });
        config["storage"]["files"].as_array_mut().unwrap().push(file);
    }
    // A runtime that is up long before the network would hide a join that does not wait for it.
    let late = "[Unit]\nAfter=network-online.target\n[Service]\nExecStartPre=/bin/sleep 30\n";
    config["systemd"]["units"] =
        json!([{ "name": "containerd.service", "dropins": [{ "name": "late.conf", "contents": late }] }]);
    config
}

#[test]
fn a_machine_boots_from_what_ignition_wrote_lends_and_is_released() {
    let (group, guest) = (Group::new("ignition"), Guest::create(72));
    group.store("userData", &config(&guest).to_string());
    let life = Life::begin(group, guest, fake_ironic(92), json!({}));
    life.guest.command("ignite").input(received_drive(92)["user_data"].text()).succeeds();
    life.guest.command("start").succeeds();
    life.until_joined();
    let console = life.guest.console();
    assert_contains(console.split_once("Started containerd.service").unwrap().1, "Starting kubeocean-join.service");
    let owner = life.inspector();
    life.assert_join_left_nothing(&owner);
    life.power_cycle(&owner);
    life.lend_and_leave();
}
