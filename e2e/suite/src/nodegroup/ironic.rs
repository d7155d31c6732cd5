//! A real Ironic in the lab.

use super::prelude::*;

pub struct Ironic {
    pub host: Host,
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

    pub fn file(&self, name: &str) -> std::path::PathBuf {
        self.host.service_file(name)
    }

    /// Repeats the call while the node is locked.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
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

    pub fn power(&self, name: &str, target: &str) {
        self.call("PUT", &format!("nodes/{name}/states/power"), json!({ "target": target }));
    }

    pub fn sql(&self, statement: &str) -> String {
        Program::new("sqlite3 -cmd").arg(".timeout 30000").arg(self.file("ironic.db")).arg(statement).succeeds()
    }

    /// The API hides it.
    pub fn config_drive(&self, name: &str) -> Value {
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
