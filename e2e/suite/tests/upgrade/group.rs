//! The manual's example of a node group, with two of the lab's bare hosts.

use std::{fs, path::PathBuf};

use kubeocean_e2e::prelude::*;

use crate::release::Release;

pub const NAMESPACE: &str = "kubeocean-nodegroup";
const GROUP: &str = "kubeocean-nodegroup/night-pool";
const HOSTS: [&str; 2] = ["41", "42"];

fn host_file(number: &str, path: &str) -> PathBuf {
    lab::folder().join(format!("worker/host{number}/{path}"))
}

/// Creates the group with one machine, and returns that once it has joined.
pub fn create(release: &Release) -> Value {
    let hosts = HOSTS.map(|number| {
        Program::new(&format!("bash e2e/lab/machines.sh boot {number}")).succeeds();
        let key = fs::read_to_string(host_file(number, "ed25519.pub")).unwrap();
        json!({ "address": lab::address(&format!("0.{number}")), "hostKey": key })
    });
    let create = |object, changes| {
        WORKER.create(&merged(merged(object, changes), json!({ "metadata": { "namespace": NAMESPACE } })))
    };
    let key = fs::read_to_string(lab::folder().join("ssh-key")).unwrap();
    create(yaml("{kind: Secret, metadata: {name: ssh-key}}"), json!({ "stringData": { "ssh-privatekey": key } }));
    create(release.example("nodegroup/cluster-kubeadm.yaml"), json!({}));
    let spec = json!({ "count": 1, "provider": { "ssh": { "hosts": hosts } } });
    create(release.example("nodegroup/group-ssh.yaml"), json!({ "spec": spec }));
    until_ready(1);
    let key = machines()[0].key();
    WORKER.until("workermachines", &key, |machine| machine.is("ServingCertificate"))
}

pub fn machines() -> Vec<Value> {
    WORKER.list("workermachines", NAMESPACE, "")
}

fn until_ready(count: usize) {
    WORKER.until("nodegroups", GROUP, |group| {
        let is_observed = group.condition("Ready")["observedGeneration"] == group["metadata"]["generation"];
        is_observed && group.is("Ready") && group["status"]["ready"] == count && group["status"]["upToDate"] == count
    });
    assert_eq!(machines().len(), count);
}

pub fn grow() {
    WORKER.patch("nodegroups", GROUP, json!({ "spec": { "count": HOSTS.len() } }));
    until_ready(HOSTS.len());
}

/// The claim on a machine's host, its kubelet's PID and its kubelet's certificate. Joining again changes the last two.
pub fn join_record(machine: &Value) -> String {
    let number = machine["status"]["host"]["name"].text().strip_prefix("host").unwrap();
    let script = "readlink /var/lib/kubeocean/claim /var/lib/kubelet/pki/kubelet-client-current.pem \
                  && systemctl is-active kubelet && cat /run/kubelet.pid";
    Program::new(&format!("bash e2e/lab/machines.sh exec {number} sh -c")).arg(script).succeeds()
}

/// Deletes the group, and checks that it gives back its hosts.
pub fn remove() {
    WORKER.remove("nodegroups", GROUP);
    assert_eq!(WORKER.names("nodes", "", ""), ["node1", "node2"]);
    for number in HOSTS {
        assert!(!host_file(number, "lib/kubeocean/claim").is_symlink(), "host{number} is still claimed");
    }
}
