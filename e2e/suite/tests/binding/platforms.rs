//! What other distributions and add-ons ask of the charts.

use crate::prelude::*;

/// Refuses pods that name their user, as OpenShift's `restricted-v2` does.
const NO_FIXED_USER: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-fixed-user}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  validations:
    - expression: >-
        !object.spec.?securityContext.?runAsUser.hasValue() &&
        object.spec.containers.all(c, !c.?securityContext.?runAsUser.hasValue())
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-fixed-user}
spec: {policyName: no-fixed-user, validationActions: [Deny]}
"#;

fn dns_flags() -> Vec<String> {
    let syncers = COMPUTING.get("deployments", &format!("{SYSTEM}/{}", FIRST.deployment("syncer")));
    let arguments = syncers["spec"]["template"]["spec"]["containers"][0]["args"].items().iter();
    arguments.filter_map(|argument| Some(argument.text().strip_prefix("--dns-service=")?.to_owned())).collect()
}

#[test]
fn bind_finds_openshifts_dns_service_without_helm_and_its_pods_name_no_user() {
    COMPUTING.kubectl("apply -f -").input(NO_FIXED_USER).succeeds();
    let as_user = r#"run a --image a --dry-run=server --overrides {"spec":{"securityContext":{"runAsUser":65532}}}"#;
    eventually!(COMPUTING.kubectl(as_user).attempt().is_err_and(|said| said.contains("no-fixed-user")));
    COMPUTING.create(&json!({ "kind": "Namespace", "metadata": { "name": "openshift-dns" } }));
    let metadata = json!({ "namespace": "openshift-dns", "name": "dns-default" });
    let spec = json!({ "ports": [{ "name": "dns", "port": 53, "protocol": "UDP" }] });
    COMPUTING.create(&json!({ "kind": "Service", "metadata": metadata, "spec": spec }));

    let output = bind(None, "").output();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && said.contains("DNS Service is openshift-dns/dns-default"), "{said}");
    assert_recorded_as_helm_renders(&COMPUTING, "kubeocean");
    assert_eq!(dns_flags(), ["openshift-dns/dns-default"]);
    let rights =
        ["watch", "patch"].map(|verb| COMPUTING.syncer_can(SYSTEM, &format!("-n openshift-dns {verb} endpointslices")));
    assert_eq!(rights, [true, false]);

    // A value that the user gave outlives later runs.
    bind(Some("helm3"), "--set dnsService=kube-system/kube-dns").succeeds();
    bind(None, "").succeeds();
    eventually_eq!(dns_flags(), [""; 0]);

    unbind("").succeeds();
    COMPUTING.kubectl("delete -f -").input(NO_FIXED_USER).succeeds();
    COMPUTING.remove("namespaces", "openshift-dns");
    until_uninstalled();
}

#[test]
fn placeholders_have_a_quota_and_the_owners_own_word_on_injection_outlives_upgrades() {
    lend(None, "");
    let owner = Namespace::within(&WORKER);
    let container = json!({ "name": "main", "image": "a", "ports": [{ "containerPort": 80, "hostPort": 8080 }] });
    owner.run("web", "node1", json!({ "containers": [container] }));
    eventually_eq!(COMPUTING.list("pods", "kubeocean-fake", "kubeocean.io/hostport-fake-pod").len(), 1);
    // GKE admits a pod of a critical class only if a quota counts it.
    eventually!({
        let quota = COMPUTING.get("resourcequotas", "kubeocean-fake/kubeocean-critical-pods");
        quota["status"]["used"]["pods"].text().parse() == Ok(COMPUTING.list("pods", "kubeocean-fake", "").len())
    });

    let marks = || injection(&WORKER.get("namespaces", MOUNT));
    assert_eq!(marks(), json!(["disabled", "disabled", "disabled"]));
    WORKER.kubectl(&format!("label namespace {MOUNT} istio-injection- istio.io/rev=canary")).succeeds();
    WORKER.kubectl(&format!("annotate --overwrite namespace {MOUNT} linkerd.io/inject=enabled")).succeeds();
    let owners = json!([null, "disabled", "enabled"]);
    bind(None, "").succeeds();
    assert_eq!(marks(), owners);
    for helm in HELMS {
        WORKER.run(&format!("{helm} upgrade kubeocean-worker charts/kubeocean-worker")).succeeds();
        assert_eq!(marks(), owners);
    }
    unbind("").succeeds();
    until_uninstalled();
}
