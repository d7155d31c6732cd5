//! `bind` and `unbind` after the owner has stopped lending or revoked the credential.

use crate::prelude::*;

const CHART_OBJECTS: [&str; 3] =
    ["ClusterRole kubeocean-syncer", "ClusterRoleBinding kubeocean-syncer", "PriorityClass kubeocean-leased"];
const POLICY_CRD: &str = "resourceleasingpolicies.cloud.tencent.com";

/// The lines under the heading of what `unbind` left.
fn left_in_worker(said: &str) -> Vec<&str> {
    let lines = said.lines().skip_while(|line| *line != "The worker still has:").skip(1);
    lines.map_while(|line| line.strip_prefix("  ")).collect()
}

#[test]
#[ignore = "long"]
fn bind_resumes_a_worker_that_helm_installed_and_unbind_lists_what_its_revocation_left() {
    for (helm, release, mount) in
        [("helm", "kubeocean-worker --namespace default", MOUNT), ("helm3", "lend --namespace kube-public", "lent")]
    {
        // The CRD outlives its release, and no release of another name may take it.
        WORKER.remove("customresourcedefinitions", POLICY_CRD);
        let chart = format!("{helm} upgrade --install {release} charts/kubeocean-worker");
        WORKER.run(&format!("{chart} --set namespace.name={mount},heldBackPodKeys={{a.example/}}")).succeeds();
        lend(None, "");
        let anchor = format!("{mount}/kubeocean-anchor");
        let settings = WORKER.get("configmaps", &anchor)["data"].clone();
        WORKER.remove("configmaps", &anchor);
        COMPUTING
            .until("clusterbindings", FIRST.binding, |binding| binding.condition("Ready")["reason"] == "AnchorMissing");

        let again = "bind --worker-context worker --cluster-id cls-example";
        assert!(kubeocean(None, &format!("{again} --dry-run")).succeeds().contains("name: kubeocean-anchor"));
        assert_eq!(WORKER.get("configmaps", &anchor), Value::Null);
        let said = kubeocean(None, again).succeeds();
        assert!(said.contains("`kubeocean status` shows what is lent") && !said.contains("needs"), "{said}");
        assert_eq!(WORKER.get("configmaps", &anchor)["data"], settings);
        Namespace::new().run("resumed", VNODE, json!({}));
        WORKER.run(&format!("{chart} --reuse-values")).succeeds();

        WORKER.remove("namespaces", mount);
        let release = format!("{release} --kube-context worker");
        bind(None, "").fails_with(&format!("`helm upgrade --reuse-values {release}`"));
        let said = unbind("").succeeds();
        assert!(said.contains("has revoked") && said.contains(&format!("`helm uninstall {release}`")), "{said}");
        assert_eq!(left_in_worker(&said)[..3], CHART_OBJECTS);
        WORKER.run(&format!("{helm} uninstall {release}")).succeeds();
        until_uninstalled();
    }
    WORKER.remove("customresourcedefinitions", POLICY_CRD);
}

/// A kubeconfig for the worker that may do all but delete PriorityClasses.
fn limited_admin(home: &Namespace) -> std::path::PathBuf {
    let groups = ["", "rbac.authorization.k8s.io", "networking.k8s.io", "admissionregistration.k8s.io"];
    let rules = json!([
        { "apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"] },
        { "apiGroups": groups, "resources": ["*"], "verbs": ["*"] },
    ]);
    WORKER.put(&json!({ "kind": "ClusterRole", "metadata": { "name": &home.name }, "rules": rules }));
    let grant = format!("create clusterrolebinding {0} --clusterrole {0} --serviceaccount {0}:default", home.name);
    WORKER.kubectl(&grant).succeeds();
    let file = lab::scratch("limited.kubeconfig");
    std::fs::write(&file, WORKER.kubeconfig_for(&WORKER.server(), &WORKER.token(&home.key("default")))).unwrap();
    file
}

#[test]
#[ignore = "long"]
fn unbind_sees_a_revocation_removes_what_its_context_may_and_lists_the_rest() {
    lend(None, "");
    let (team, admins) = (Namespace::new(), Namespace::within(&WORKER));
    team.run("app", VNODE, json!({}));
    let volume = |name: &str, labels: Value| {
        let spec = json!({
            "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteOnce"], "persistentVolumeReclaimPolicy": "Retain",
            "csi": { "driver": "a.example", "volumeHandle": name }, "claimRef": { "namespace": MOUNT, "name": name },
        });
        WORKER.create(
            &json!({ "kind": "PersistentVolume", "metadata": { "name": name, "labels": labels }, "spec": spec }),
        );
    };
    volume("copy", json!({ "kubeocean.io/binding-uid": COMPUTING.get("clusterbindings", FIRST.binding).uid() }));
    volume("owners", json!({}));
    WORKER.remove("namespaces", MOUNT);

    let said = kubeocean(None, "unbind --yes").attempt().unwrap_err();
    assert!(said.contains("cannot go without a valid credential"), "{said}");
    assert!(!said.contains("by itself") && !said.contains("gave up"), "{said}");
    assert!(said.trim_end().ends_with("to leave the worker as it is"), "{said}");

    let said = kubeocean(None, "unbind --yes --worker-kubeconfig").arg(limited_admin(&admins)).attempt().unwrap_err();
    assert!(said.contains("has revoked") && said.contains("cannot delete PriorityClass kubeocean-leased"), "{said}");
    assert_eq!(left_in_worker(&said), ["PriorityClass kubeocean-leased"]);
    assert_eq!((FIRST.vnodes(), COMPUTING.get("clusterbindings", FIRST.binding)), (Vec::new(), Value::Null));
    eventually_eq!(WORKER.names("persistentvolumes", "", ""), ["owners"]);

    assert_eq!(left_in_worker(&unbind("").succeeds()), [""; 0]);
    WORKER.remove("persistentvolumes", "owners");
    until_uninstalled();
}

#[test]
#[ignore = "long"]
fn abandoning_a_revoked_worker_without_its_context_names_what_stays_there() {
    lend(None, "");
    WORKER.remove("namespaces", MOUNT);
    COMPUTING.until("clusterbindings", FIRST.binding, |binding| binding.condition("Ready")["reason"] == "Unauthorized");
    let said = kubeocean(None, "unbind --yes --abandon-worker").succeeds();
    assert!(said.contains("ClusterRoleBinding, PriorityClass") && !said.contains("still valid"), "{said}");
    unbind("").succeeds();
    until_uninstalled();
}
