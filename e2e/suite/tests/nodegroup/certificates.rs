//! The approver, with the test in the kubelet's place, and user data that joins by itself.

use std::{
    fs,
    sync::atomic::{AtomicU32, Ordering},
};

use base64::prelude::*;

use crate::prelude::*;

const REQUESTS: &str = "certificatesigningrequests";

/// Asks for a certificate with kubectl's `identity` flags: a client's, or with `names` a server's. Returns the request's name.
fn ask(identity: &str, node: &str, names: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let name = format!("test-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
    let (signer, usage, extension) = match names {
        "" => ("kube-apiserver-client-kubelet", "client auth", String::new()),
        _ => ("kubelet-serving", "server auth", format!("-addext subjectAltName={names}")),
    };
    let openssl = "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let pem = Program::new(&format!("{openssl} -subj /O=system:nodes/CN=system:node:{node} {extension} -keyout"));
    let pem = pem.arg(lab::scratch(&format!("{name}.key"))).succeeds();
    let request = json!({
        "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": { "name": name },
        "spec": { "request": BASE64_STANDARD.encode(pem), "signerName": format!("kubernetes.io/{signer}"), "usages": ["digital signature", usage] },
    });
    kubectl(identity, "create --validate=false -f -").input(request.to_string()).succeeds();
    name
}

fn kubectl(identity: &str, arguments: &str) -> Program {
    let line = format!("kubectl --server {} {identity} {arguments}", COMPUTING.server());
    Program::new(&line).env("KUBECONFIG", "/dev/null").arg("--certificate-authority").arg(COMPUTING.file("ca.crt"))
}

/// Waits for the certificate, and returns the flags that use it.
#[track_caller]
fn issued(request: &str) -> String {
    let found =
        COMPUTING.until(REQUESTS, request, |found| found["status"]["certificate"].is_string() || found.is("Denied"));
    assert_eq!(found.condition("Approved")["reason"], "KubeoceanNodeGroup", "{}", found["status"]);
    let [certificate, key] = ["crt", "key"].map(|ending| lab::scratch(&format!("{request}.{ending}")));
    fs::write(&certificate, BASE64_STANDARD.decode(found["status"]["certificate"].text()).unwrap()).unwrap();
    format!("--client-certificate {} --client-key {}", certificate.display(), key.display())
}

#[track_caller]
fn denied(request: &str, cause: &str) {
    let found = COMPUTING.until(REQUESTS, request, |found| found["status"]["conditions"].is_array());
    assert_contains(found.condition("Denied")["message"].text(), cause);
}

#[test]
fn a_token_gets_one_name_and_a_node_only_its_own_addresses() {
    let (group, hosts) = (Group::at_home("approver"), [54, 55].map(Host::boot));
    group.store("register", "cat /proc/[0-9]*/cmdline >/var/log/command-lines 2>/dev/null || true");
    group.store("reset", "true");
    group.join(by_script(&group));
    group.create(&hosts, json!({ "count": 2, "addressCIDRs": ["192.0.2.0/24"] }));
    eventually_eq!(group.machines().iter().filter(|machine| machine["status"]["waitingFor"] == "TokenUse").count(), 2);
    let [one, other] = group.machines().try_into().unwrap();
    let waits_for =
        |stage: &str| COMPUTING.until(MACHINES, &one.key(), |machine| machine["status"]["waitingFor"] == stage);
    assert_contains(&group.kubectl(&format!("get workermachine {}", one.name())).succeeds(), "TokenUse");

    let tokens = [&one, &other].map(|machine| Host::of(machine).read("lib/kubeocean/join/token"));
    let [token, others_token] = tokens.each_ref().map(|token| format!("--token {token}"));
    assert_ne!(token, others_token);
    let expiry = String::from_utf8(BASE64_STANDARD.decode(group.tokens()[0]["data"]["expiration"].text()).unwrap());
    let lifetime = json!(expiry.unwrap()).time().duration_since(group.get()["metadata"]["creationTimestamp"].time());
    assert_eq!(lifetime.as_hours(), 24);
    assert_eq!(Host::of(&one).read("lib/kubeocean/join/ca.crt"), fs::read_to_string(COMPUTING.file("ca.crt")).unwrap());
    denied(&ask(&token, other.name(), ""), &format!("this machine is {}", one.name()));
    group.until("CertificateDenied", other.name());
    waits_for("Certificate");
    let node = issued(&ask(&token, one.name(), ""));
    waits_for("Node");

    let manifest = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": one.name() } });
    kubectl(&node, "create --validate=false -f -").input(manifest.to_string()).succeeds();
    assert_eq!(waits_for("Ready")["status"]["tokenID"], Value::Null);
    assert_eq!(
        group.tokens().iter().map(Value::name).collect::<Vec<_>>(),
        [format!("bootstrap-token-{}", &tokens[1][..6])]
    );

    let stranger = ask(&as_lab_node("cnode"), "cnode", "DNS:cnode");
    let [own, others] = [&one, &other].map(|machine| format!("IP:{}", Host::of(machine).address()));
    issued(&ask(&node, one.name(), &format!("DNS:{},{own}", one.name())));
    denied(&ask(&node, one.name(), &others), "is not this machine's");
    denied(&ask(&node, one.name(), "DNS:kubernetes.default.svc"), "is not this machine's");
    let renewed = issued(&ask(&node, one.name(), ""));

    issued(&ask(&renewed, one.name(), "IP:192.0.2.7"));
    denied(&ask(&renewed, one.name(), "IP:192.0.2.8"), "is not this machine's");
    let other_node = issued(&ask(&others_token, other.name(), ""));
    denied(&ask(&other_node, other.name(), "IP:192.0.2.7"), "is another's");
    assert_eq!(
        COMPUTING.get(MACHINES, &one.key())["status"]["addresses"],
        json!([Host::of(&one).address(), "192.0.2.7"])
    );
    assert_eq!(COMPUTING.get(REQUESTS, &stranger)["status"], json!({}));

    let command_lines = Host::of(&one).read("log/command-lines");
    assert_contains(&command_lines, "kubeocean-job");
    assert!(!(installation::public_record() + &command_lines).contains(&tokens[0][7..]));

    group.annotate(&one, "kubeocean.io/remove-first", "true".into());
    group.change(json!({ "count": 1 }));
    eventually_eq!(group.names(), [other.name()]);
    group.remove(&hosts);
}

fn as_lab_node(node: &str) -> String {
    let [certificate, key] = ["crt", "key"].map(|ending| COMPUTING.file(&format!("{node}.{ending}")));
    format!("--client-certificate {} --client-key {}", certificate.display(), key.display())
}

#[test]
fn user_data_that_joins_by_itself_gets_no_token_of_ours() {
    let (group, host) = (Group::at_home("self-joining"), Host::boot(56));
    let token = json!({
        "token-id": "shared", "token-secret": "0123456789abcdef", "usage-bootstrap-authentication": "true",
        "auth-extra-groups": "system:bootstrappers:kubeocean",
    });
    let metadata = json!({ "namespace": "kube-system", "name": "bootstrap-token-shared" });
    COMPUTING.put(&json!({ "kind": "Secret", "type": "bootstrap.kubernetes.io/token", "metadata": metadata, "stringData": token }));
    let mut kubeconfig = yaml(&fs::read_to_string(COMPUTING.file("admin.kubeconfig")).unwrap());
    kubeconfig["users"][0]["user"] = json!({ "token": "shared.0123456789abcdef" });
    let user_data = [
        format!("#!/bin/sh\necho '{kubeconfig}' >/run/own.kubeconfig"),
        format!(
            "KUBEOCEAN_BOOTSTRAP_KUBECONFIG=/run/own.kubeconfig KUBEOCEAN_CA_FILE='{}'",
            COMPUTING.file("ca.crt").display()
        ),
        "KUBEOCEAN_NODE_NAME=$(uname -n) KUBEOCEAN_NODE_TAINTS=own=:NoSchedule".to_owned(),
        example("scripts/bootstrap.sh"),
        example("scripts/register.sh"),
    ];
    group.store("userData", &user_data.join("\n"));
    let join = json!({ "secretRef": { "name": group.name }, "bootstrapUser": "system:bootstrap:shared", "nodeNameFrom": "Host" });
    group.join(json!({ "userData": join }));

    // A Node of that name is somebody else's, and stays as it is.
    let anothers = COMPUTING.create(&json!({ "kind": "Node", "metadata": { "name": "host56" } }));
    group
        .create(&[host], json!({ "count": 1, "template": { "taints": [{ "key": "night", "effect": "NoSchedule" }] } }));
    group.until("NodeNameTaken", "host56");
    group.change(json!({ "count": 0 }));
    group.until("Ready", "");
    assert_eq!(COMPUTING.get("nodes", "host56").uid(), anothers.uid());

    COMPUTING.remove("nodes", "host56");
    group.change(json!({ "count": 1 }));
    COMPUTING.until("nodegroups", &group.key(), |now| {
        assert_eq!(group.tokens(), [Value::Null; 0]);
        says(now, "Ready", "")
    });
    eventually_eq!(COMPUTING.get("nodes", "host56").taints(), ["night:NoSchedule", "own:NoSchedule"]);
    group.machine(|machine| machine.is("ServingCertificate"));
    group.remove(&[host]);
}
