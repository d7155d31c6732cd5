//! `kubeocean config-drive`, judged by the real validators.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use base64::prelude::*;
use kubeocean_e2e::local::binary;

use crate::prelude::*;

const TOKEN: &str = "abcdef.0123456789abcdef";

fn render(name: &str, user_data: &str, join: &str) -> (Program, PathBuf) {
    let [folder, base, token] = ["", ".base", ".token"].map(|ending| lab::scratch(&format!("drive-{name}{ending}")));
    fs::write(&base, user_data).unwrap();
    fs::write(&token, format!("{TOKEN}\n")).unwrap();
    let mut command = Program::new("env").arg(binary()).arg("config-drive").arg("--node-name=node-a");
    command =
        command.arg("--network-data=examples/nodegroup/network-data.json").arg(&folder).arg("--user-data").arg(base);
    if !join.is_empty() {
        command = join.split(' ').fold(command, Program::arg);
        if !join.contains("--api-server") {
            command = command.arg("--api-server=https://192.0.2.1:6443");
        }
        command = command.arg("--ca-file").arg(WORKER.file("ca.crt")).arg("--token-file").arg(token);
    }
    (command, folder.join("openstack/latest"))
}

fn rendered(name: &str, user_data: &str, join: &str) -> PathBuf {
    let (command, folder) = render(name, user_data, join);
    command.succeeds();
    folder.join("user_data")
}

#[test]
fn ignition_accepts_each_version_with_the_join_in_it() {
    for version in ["3.0.0", "3.3.0"] {
        let file =
            rendered(version, &example("ignition.json").replace("3.3.0", version), "--kubeadm --taint a=b:NoSchedule");
        // An unknown key is only a warning.
        let verdict = Program::new("ignition-validate").arg(&file).output();
        assert!(verdict.status.success() && verdict.stdout.is_empty() && verdict.stderr.is_empty(), "{verdict:?}");
        let files = yaml(&fs::read_to_string(file).unwrap())["storage"]["files"].clone();
        assert_eq!([&files[0]["path"], &files[1]["path"]], ["/etc/sysctl.d/kubernetes.conf", "/etc/kubeocean/join"]);
    }
    let relative = rendered("relative", &example("ignition.json").replace("/etc", "etc"), "--kubeadm");
    Program::new("ignition-validate").arg(relative).fails_with("path not absolute");
}

#[test]
fn cloud_init_accepts_a_cloud_config_with_the_join_in_it() {
    let validate = |file| Program::new("cloud-init schema --config-file").arg(file);
    let register =
        "--register examples/nodegroup/scripts/register.sh --bootstrap examples/nodegroup/scripts/bootstrap.sh";
    for (name, base, join) in [
        ("list", example("cloud-config.yaml"), "--kubeadm"),
        ("windows", format!("\u{feff}{}", example("cloud-config.yaml").replace('\n', "\r\n")), register),
        ("bare", "#cloud-config\ntimezone: UTC".to_owned(), "--kubeadm"),
    ] {
        let file = rendered(name, &base, join);
        assert_eq!(yaml(&fs::read_to_string(&file).unwrap())["timezone"], "UTC");
        assert_contains(&validate(file).succeeds(), "Valid");
    }
    validate(rendered("wrong", "#cloud-config\nwrite_files: 1", "--kubeadm")).fails_with("write_files");
}

#[test]
fn a_drive_has_three_private_files_and_bad_user_data_makes_none() {
    let file = rendered("unchanged", &example("ignition.json"), "");
    let read = |name| fs::read_to_string(file.with_file_name(name)).unwrap();
    assert_eq!(read("user_data"), example("ignition.json"));
    assert_eq!(yaml(&read("network_data.json")), yaml(&example("network-data.json")));
    assert_eq!(yaml(&read("meta_data.json")), json!({ "uuid": "node-a", "name": "node-a", "hostname": "node-a" }));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let (command, folder) = render("broken", "#cloud-config\na: b\nc: [", "--kubeadm");
    command.fails_with("not valid YAML at line");
    assert!(!folder.exists());
}

#[test]
fn the_join_runs_from_each_format_and_gets_its_values_as_text() {
    let (host, register) = (Host::boot(61), lab::scratch("drive-register"));
    let script =
        r#"printf '%s\n' "$KUBEOCEAN_API_SERVER" "$(cat "$KUBEOCEAN_TOKEN_FILE")" 'it'"'"'s é' >>/var/log/seen"#;
    fs::write(&register, script).unwrap();
    let server = "https://a/$(id)'`id`\"\\";
    let join = format!("--register {} --api-server={server}", register.display());
    let read = |name, base: &str| fs::read_to_string(rendered(name, base, &join)).unwrap();

    let cloud_config = yaml(&read("run-cloud-config", &example("cloud-config.yaml")));
    let ignition = yaml(&read("run-ignition", &example("ignition.json")));
    let source = ignition["storage"]["files"][1]["contents"]["source"].text().strip_prefix("data:;base64,").unwrap();
    for script in [
        read("run-script", "#!/bin/sh\necho base >/var/log/seen\ncd /proc\nexit 0").into_bytes(),
        cloud_config["runcmd"][1].text().into(),
        BASE64_STANDARD.decode(source).unwrap(),
    ] {
        host.command("exec").arg("sh").input(script).succeeds();
    }
    assert_eq!(host.read("log/seen"), format!("base\n{}", format!("{server}\n{TOKEN}\nit's é\n").repeat(3)));
}
