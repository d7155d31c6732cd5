//! cloud-init, with the config drive that the controller gave Ironic.

use crate::{
    guest::Guest,
    life::{Life, fake_ironic, received_drive},
    prelude::*,
};

/// The example, with a network for pods.
fn cloud_config(guest: &Guest) -> String {
    let (path, content) = guest.pod_network();
    let files = format!("write_files:\n  - {}\n", json!({ "path": path, "content": content }));
    example("cloud-config.yaml").replace("write_files:\n", &files)
}

/// Stores the user data and the guest's network data, and returns the template that names them.
pub fn template(group: &Group, guest: &Guest, user_data: &str) -> Value {
    group.store("userData", user_data);
    group.store("networkData", &guest.network_data());
    json!({ "networkDataSecretRef": { "name": group.name } })
}

/// Checks what cloud-init made of the drive's three files.
pub fn assert_applied(life: &Life, owner: &Namespace) {
    life.guest.until_logged("Datasource DataSourceConfigDrive", 1);
    let read = |path: &str| owner.exec("inspector", &format!("cat /host{path}"));
    assert_eq!(yaml(&read("/var/lib/cloud/data/result.json"))["v1"]["errors"], json!([]));
    assert_eq!(read("/var/lib/cloud/data/instance-id").trim(), life.machine.uid());
    assert_eq!(read("/etc/hostname").trim(), life.machine.name());
    life.assert_join_left_nothing(owner);
}

#[test]
fn a_machine_boots_from_its_config_drive_lends_and_is_released() {
    let (group, guest) = (Group::new("cloud"), Guest::create(71));
    let template = template(&group, &guest, &cloud_config(&guest));
    let life = Life::begin(group, guest, fake_ironic(91), template);
    life.guest.command("drive").input(received_drive(91).to_string()).succeeds();
    life.guest.command("start").succeeds();
    life.until_joined();
    let owner = life.inspector();
    assert_applied(&life, &owner);
    life.power_cycle(&owner);
    life.lend_and_leave();
}
