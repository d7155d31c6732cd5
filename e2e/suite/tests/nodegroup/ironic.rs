//! The Ironic provider, against a real Ironic with fake hardware.

use std::fs;

use crate::{group::says, prelude::*};

pub struct Ironic {
    host: Host,
    pub url: String,
    /// For the test's own calls, if this Ironic is behind Keystone.
    pub token: String,
}

impl Ironic {
    pub fn start(number: u8, kind: &str) -> Self {
        let host = Host(number);
        host.command("ironic").arg(kind).succeeds();
        let scheme = if ["secure", "keystone"].contains(&kind) { "https" } else { "http" };
        Self { host, url: format!("{scheme}://{}:6385", host.address()), token: String::new() }
    }

    fn file(&self, name: &str) -> std::path::PathBuf {
        self.host.service_file(name)
    }

    /// Repeats the call while the node is locked.
    #[track_caller]
    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let call = || {
            let curl = Program::new(&format!(
                "curl --noproxy * -sS --fail-with-body --user lab:lab:password -X {method} {}/v1/{path}",
                self.url
            ));
            let curl = curl.arg("--cacert").arg(self.file("ca.crt")).arg("-HX-OpenStack-Ironic-API-Version: 1.66");
            let curl = curl.arg(format!("-HX-Auth-Token:{}", self.token));
            let mut curl = if body.is_null() {
                curl
            } else {
                curl.arg("-HContent-Type: application/json").arg(format!("-d{body}"))
            };
            curl.attempt()
        };
        let answer = wait::until(path, call, |answer| !answer.as_ref().is_err_and(|error| error.contains("is locked")));
        serde_json::from_str(&answer.unwrap()).unwrap_or_default()
    }

    pub fn node(&self, name: &str) -> Value {
        self.call("GET", &format!("nodes/{name}"), Value::Null)
    }

    pub fn enroll(&self, name: &str, changes: Value) {
        self.call(
            "POST",
            "nodes",
            merged(json!({ "name": name, "driver": "fake-hardware", "resource_class": "baremetal" }), changes),
        );
        for (target, state) in [("manage", "manageable"), ("provide", "available")] {
            self.call("PUT", &format!("nodes/{name}/states/provision"), json!({ "target": target }));
            eventually_eq!(self.node(name)["provision_state"], state);
        }
        // A node without a power state is never allocated.
        self.power(name, "power off");
        eventually!(self.node(name)["power_state"] == "power off" && self.node(name)["reservation"].is_null());
    }

    fn power(&self, name: &str, target: &str) {
        self.call("PUT", &format!("nodes/{name}/states/power"), json!({ "target": target }));
    }

    fn sql(&self, statement: &str) -> String {
        Program::new("sqlite3 -cmd").arg(".timeout 30000").arg(self.file("ironic.db")).arg(statement).succeeds()
    }

    /// The API hides it.
    fn config_drive(&self, name: &str) -> Value {
        let info: Value =
            serde_json::from_str(&self.sql(&format!("select instance_info from nodes where name = '{name}'"))).unwrap();
        info["configdrive"].clone()
    }

    #[track_caller]
    pub fn assert_all_free(&self) {
        assert_eq!(self.call("GET", "allocations", Value::Null)["allocations"], json!([]));
        for node in self.call("GET", "nodes/detail", Value::Null)["nodes"].items() {
            assert_eq!(
                json!([node["provision_state"], node["instance_uuid"], node["instance_info"]]),
                json!(["available", null, {}])
            );
        }
    }

    /// The Ironic example, with changes to its provider and its spec.
    pub fn create(&self, group: &Group, provider: Value, spec: Value) {
        let own = json!({ "name": group.name });
        let secret = if self.url.starts_with("https") { own.clone() } else { Value::Null };
        let ironic = merged(json!({ "endpoint": self.url }), provider);
        let base = json!({
            "count": 1, "clusterRef": own, "template": { "userDataSecretRef": own },
            "provider": { "ironic": { "credentialSecretRef": secret, "caSecretRef": secret } },
        });
        let changes = [base, json!({ "provider": { "ironic": ironic } }), spec].map(|spec| json!({ "spec": spec }));
        COMPUTING
            .put(&group.object("NodeGroup", changes.into_iter().fold(yaml(&example("group-ironic.yaml")), merged)));
    }
}

pub fn network_data(address: &str) -> String {
    example("network-data.json").replace("192.0.2.21", address)
}

pub fn assert_runs_a_pod(machine: &Value) {
    let owner = Namespace::within(&WORKER);
    owner.pod(
        "hello",
        machine.name(),
        json!({ "restartPolicy": "Never", "containers": [{ "command": ["echo", "hello"] }] }),
    );
    eventually_eq!(owner.log("hello", ""), "hello\n");
}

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
