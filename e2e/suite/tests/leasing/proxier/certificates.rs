//! The proxiers' serving certificates.

use base64::prelude::*;

use super::{endpoint, reconfigure, serving};
use crate::prelude::*;

const REQUESTS: &str = "certificatesigningrequests";

/// The certificate that a vnode shows, as PEM.
fn shown(vnode: &str) -> String {
    let talk = Program::new(&format!("openssl s_client -connect {}", endpoint(vnode))).output().stdout;
    Program::new("openssl x509").input(talk).succeeds()
}

fn until_served(reason: &str) -> Value {
    let condition = |binding: &Value| binding.condition("ServingCertificate").clone();
    condition(&COMPUTING.until(BINDINGS, SECOND.binding, |binding| condition(binding)["reason"] == reason))
}

#[test]
fn the_manager_approves_a_proxiers_own_address_and_no_other() {
    let _turn = turns::own(&SECOND);
    until_served("Issued");
    let proxier = serving(&SECOND, VNODE3);
    let bound = format!("--bound-object-kind Pod --bound-object-name {}", proxier.name());
    let token = COMPUTING.kubectl(&format!("-n {SYSTEM} create token kubeocean-proxier {bound}")).succeeds();
    let own = proxier["status"]["podIP"].text();
    let ask = |name: &str, names: &str| {
        let subject = format!("/O=system:nodes/CN=system:node:{}", proxier.name());
        let options = "-new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /dev/null";
        let pem =
            Program::new(&format!("openssl req {options} -subj {subject} -addext subjectAltName={names}")).succeeds();
        let binding = &proxier["metadata"]["labels"]["kubeocean.io/binding-uid"];
        let request = json!({
            "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest",
            "metadata": { "name": name, "labels": { "kubeocean.io/binding-uid": binding } },
            "spec": {
                "signerName": "kubernetes.io/kubelet-serving", "usages": ["digital signature", "server auth"],
                "request": BASE64_STANDARD.encode(pem), "expirationSeconds": 600,
            },
        });
        let server = format!("--server https://{}:6443 --token {token}", lab::address("0.10"));
        let create = Program::new(&format!("kubectl --kubeconfig /dev/null {server} create --validate=false -f -"));
        create.arg("--certificate-authority").arg(COMPUTING.file("ca.crt")).input(request.to_string()).succeeds();
    };

    ask("for-the-api-server", &format!("IP:{}", lab::address("0.10")));
    ask("for-a-name", &format!("IP:{own},DNS:kubernetes.default.svc"));
    ask("for-itself", &format!("IP:{own}"));
    COMPUTING.until(REQUESTS, "for-itself", |request| request.is("Approved"));
    for name in ["for-the-api-server", "for-a-name"] {
        assert!(!COMPUTING.get(REQUESTS, name).is("Approved"), "{name}");
    }
    ["for-the-api-server", "for-a-name", "for-itself"].iter().for_each(|name| COMPUTING.delete(REQUESTS, name));
}

#[test]
#[ignore = "long"]
fn where_nothing_is_issued_a_self_signed_or_supplied_certificate_is_served() {
    let _turn = turns::own_all();
    // Without the right to approve, requests stay unanswered, as on a cluster whose signer is off.
    let rules = COMPUTING.get("clusterroles", "kubeocean-manager")["rules"].clone();
    let grant = |rules: Value| COMPUTING.patch("clusterroles", "kubeocean-manager", json!({ "rules": rules }));
    grant(rules.items().iter().filter(|rule| rule["verbs"] != json!(["approve"])).cloned().collect());
    COMPUTING.kubectl(&format!("-n {SYSTEM} delete pod -l app.kubernetes.io/component=proxier")).succeeds();
    assert_contains(until_served("SelfSigned")["message"].text(), "proxier.tls.secretName");
    SECOND.until_ready();
    SECOND.until_open();

    let [certificate, key] = ["crt", "key"].map(|ending| COMPUTING.file(&format!("cnode-serving.{ending}")));
    let supply = COMPUTING.kubectl(&format!("-n {SYSTEM} create secret tls kubeocean-proxier-tls"));
    supply.arg("--cert").arg(&certificate).arg("--key").arg(key).succeeds();
    eventually_eq!(shown(VNODE3), std::fs::read_to_string(&certificate).unwrap());
    until_served("Supplied");

    COMPUTING.remove("secrets", &format!("{SYSTEM}/kubeocean-proxier-tls"));
    grant(rules);
    until_served("Issued");
}

#[test]
#[ignore = "long"]
fn a_certificate_is_renewed_without_a_restart() {
    let _turn = turns::own_all();
    reconfigure("--set proxier.extraArgs={--certificate-seconds=600}", "--certificate-seconds=600");
    let (team, proxier) = (Namespace::new(), serving(&SECOND, VNODE3));
    team.run("app", VNODE3, json!({}));
    let first = shown(VNODE3);
    let is_valid = || Program::new("openssl x509 -checkend 0").input(first.clone()).attempt().is_ok();
    while shown(VNODE3) == first {
        assert!(is_valid(), "it expired");
        // This takes as long as it waits, and needs a good certificate.
        team.exec("app", "sleep 10");
    }
    assert_eq!(team.exec("app", "echo renewed"), "renewed\n");
    assert_undisturbed(&proxier);
}
