//! The checks that precede every start. The guest of this test is never started.

use std::fs;

use crate::{guest::Guest, prelude::*};

const SETTINGS: &str = "/etc/cloud/cloud.cfg.d";

#[test]
fn a_route_out_of_the_lab_is_refused() {
    let guest = Guest::create(73);
    let lab_name = format!("kolab{}", lab::address("").trim_end_matches('.').replace('.', "-"));
    guest.command("check").succeeds();
    // Routes of this kind carry no packet.
    for (namespace, target) in [("73", "default"), ("switch", "default"), ("switch", "192.0.2.0/24")] {
        let route = |verb| Program::new(&format!("ip -n {lab_name}-{namespace} route {verb} unreachable {target}"));
        route("add").succeeds();
        guest.command("check").fails_with(&format!("{namespace} has a route out of the lab: unreachable {target}"));
        route("del").succeeds();
    }
    guest.command("check").succeeds();
}

#[test]
fn a_disk_with_other_data_sources_is_refused() {
    let (guest, more) = (Guest::create(74), lab::scratch("more.cfg"));
    let disk = format!("{}?offset={}", guest.file("disk.raw").display(), 65 << 20);
    let edit = |commands: String| Program::new("debugfs -w -f -").arg(&disk).input(commands).succeeds();
    guest.command("check").succeeds();

    fs::write(&more, "datasource_list: [ConfigDrive, None]\n").unwrap();
    edit(format!("cd {SETTINGS}\nwrite \"{}\" zz.cfg\n", more.display()));
    guest.command("check").fails_with("[ConfigDrive, None]");
    edit(format!("cd {SETTINGS}\nrm zz.cfg\nrm 99-lab.cfg\n"));
    guest.command("check").fails_with("it has no list");
}
