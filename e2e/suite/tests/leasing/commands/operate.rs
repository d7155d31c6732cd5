//! Binding, inspecting, diagnosing and unbinding.

use super::{diagnosed, kubeocean, remarks};
use crate::{installation::uninstall, prelude::*};

const BIND: &str = "bind --worker-context worker --context computing --cluster-id cls-example -f -";

#[test]
fn the_binary_alone_binds_inspects_diagnoses_and_unbinds() {
    let _turn = turns::own_all();
    uninstall("helm");
    diagnosed("", "manager", "error", "not installed");
    let policy = lab::read("examples/policy-always.yaml");
    let bind = |more: &str| kubeocean(&format!("{BIND} {more}")).input(policy.clone());
    assert_contains(&bind("--dry-run").succeeds(), "kind: ClusterBinding");
    let before = "--worker-context worker";
    diagnosed(before, "DNS Service", "ok", &format!("--set dnsService={}", busy::DNS_SERVICE));
    let warned = remarks(bind("--dry-run"));
    assert_contains(&warned, &diagnosed(before, "Service ranges", "warning", "typed as a number"));
    assert_contains(&warned, "the worker chart gets services.enabled and networkPolicy.translate");
    assert_contains(&warned, &diagnosed(before, "node CIDRs", "warning", "2 new vnodes"));
    assert_eq!(WORKER.get("namespaces", MOUNT), Value::Null);
    kubeocean("bind --worker-context nowhere --cluster-id a").fails_with("only: computing, worker, worker2");
    kubeocean("bind --worker-context computing --cluster-id a").fails_with("one cluster");

    let own = COMPUTING.create(&json!({ "kind": "Namespace", "metadata": { "name": SYSTEM } }));
    assert_contains(&bind("").succeeds(), "example-cluster is Ready");
    kubeocean("bind --worker-context worker2 --cluster-id cls-example").fails_with("another worker");
    kubeocean("bind --worker-context worker --cluster-id rival").fails_with("already serves another");
    kubeocean("unbind --worker-context worker2 --yes").fails_with("is not the worker of example-cluster");
    FIRST.until_ready();
    FIRST.until_open();
    let team = Namespace::new();
    let pod = team.run("app", VNODE1, requesting(json!({ "cpu": "250m", "memory": "64Mi" })));
    inspect();
    diagnose(&team);

    // Binding again repairs what was broken, and disturbs nothing.
    bind("").succeeds();
    diagnosed("", "permissions", "ok", "");
    assert_undisturbed(&pod);
    for (cluster, helm, chart) in [(&COMPUTING, "helm", "kubeocean"), (&WORKER, "helm3", "kubeocean-worker")] {
        cluster.run(&format!("{helm} upgrade --install --dry-run=server {chart} charts/{chart}")).succeeds();
    }

    let unbind = "unbind --worker-context worker --cluster-id cls-example";
    kubeocean(unbind).fails_with(&format!("stops these pods:\n  {}\n", pod.key()));
    assert_undisturbed(&pod);
    assert_contains(&kubeocean("unbind --yes").succeeds(), "still valid");
    kubeocean(unbind).fails_with("add --yes");
    kubeocean(&format!("{unbind} --yes")).succeeds();
    assert_eq!((FIRST.vnodes(), team.get("pods", "app")), (Vec::new(), Value::Null));
    for (cluster, namespace) in [(&COMPUTING, "kubeocean-fake"), (&WORKER, MOUNT)] {
        cluster.until("namespaces", namespace, Value::is_null);
        assert_eq!(cluster.get("clusterroles", "kubeocean-syncer"), Value::Null);
    }
    let kept = COMPUTING.get("namespaces", SYSTEM);
    assert_eq!((kept.uid(), kept.phase()), (own.uid(), "Active"));
    assert_eq!(COMPUTING.names("secrets", SYSTEM, ""), [""; 0]);
    // It is marked to be kept, and the other tests expect a namespace that goes with the chart.
    COMPUTING.remove("namespaces", SYSTEM);
}

fn inspect() {
    let status = yaml(&kubeocean("status -o yaml").succeeds());
    let vnode = status["bindings"][0]["vnodes"].entry("name", VNODE1);
    assert_eq!([&vnode["state"], &vnode["used"]["cpu"]], ["Open", "250m"]);
    assert_contains(&kubeocean("status").succeeds(), "example-cluster   Ready   2/2    250m/");

    let preview = kubeocean("policy preview --context worker -o json -f -").input(lab::read("examples/policy.yaml"));
    let lease = yaml(&preview.succeeds())["nodes"].entry("name", "node1")["lease"].clone();
    assert_eq!(lease, vnode["lease"]);
}

fn diagnose(team: &Namespace) {
    assert_contains(&diagnosed("", "proxier", "ok", "reaches it"), "Vnodes tried: 2. Logs fetched: 1");
    diagnosed("", "least privilege", "ok", "");
    diagnosed("", "Service ranges", "warning", "overlaps");
    diagnosed("", "pod ranges", "ok", "do not overlap");
    let probe = format!("--probe -n {}", team.name);
    diagnosed(&probe, "probe", "ok", "reaches this cluster's API server and DNS");
    diagnosed("node/node2", "node", "ok", "lent by the policy example-policy");

    let dns = COMPUTING.get("endpointslices", busy::DNS_SERVICE);
    COMPUTING.patch("endpointslices", &dns.key(), json!({ "endpoints": [] }));
    diagnosed(&probe, "probe", "error", "cannot reach this cluster's DNS");
    assert_contains(&kubeocean("status").succeeds(), &diagnosed("", "DNS mirror", "error", busy::DNS_SERVICE));
    COMPUTING.patch("endpointslices", &dns.key(), json!({ "endpoints": dns["endpoints"] }));

    team.pod("intolerant", VNODE1, json!({ "tolerations": null }));
    team.pod("privileged", VNODE1, yaml("containers: [{securityContext: {privileged: true}}]"));
    diagnosed(&format!("pod/intolerant -n {}", team.name), "pod", "error", "needs the toleration");
    diagnosed(&format!("pod privileged -n {}", team.name), "pod", "error", "violates PodSecurity");
    team.kubectl("delete pod intolerant privileged").succeeds();

    WORKER.patch(
        POLICIES,
        POLICY,
        merged(json!({ "spec": window_ending(-600).0 }), yaml("spec: {forceReclaim: false}")),
    );
    diagnosed("node/node2", "node", "warning", "outside its lease's time windows");
    eventually!(kubeocean("status").succeeds().contains(" opens 20"));
    WORKER.patch(POLICIES, POLICY, yaml("spec: {timeWindows: null}"));

    for cluster in [&COMPUTING, &WORKER] {
        cluster.create(&yaml("{kind: Node, metadata: {name: overlapping}, spec: {podCIDR: 192.0.2.0/24}}"));
    }
    diagnosed("", "pod ranges", "error", "192.0.2.0/24 here overlaps");
    [&COMPUTING, &WORKER].iter().for_each(|cluster| cluster.remove("nodes", "overlapping"));

    // The clusters share their Service range, so an address outside it needs a second range in the worker.
    let range = json!({ "cidrs": [lab::address("201.0/24")] });
    WORKER.create(&json!({ "kind": "ServiceCIDR", "metadata": { "name": "apart" }, "spec": range }));
    let mirror = format!("{MOUNT}/kubeocean-api");
    let mut moved = WORKER.get("services", &mirror);
    moved["spec"] = json!({ "ports": moved["spec"]["ports"], "clusterIP": lab::address("201.9") });
    moved["metadata"]["resourceVersion"].take();
    WORKER.remove("services", &mirror);
    eventually!(WORKER.try_create(&moved).is_ok());
    diagnosed("", "Service ranges", "ok", "outside");
    WORKER.remove("services", &mirror);
    WORKER.delete("servicecidrs", "apart");

    WORKER
        .kubectl(&format!(
            "create clusterrolebinding too-wide --clusterrole edit --serviceaccount {MOUNT}:kubeocean-syncer"
        ))
        .succeeds();
    diagnosed("", "least privilege", "warning", "list secrets");
    WORKER.remove("clusterrolebindings", "too-wide");
    WORKER.remove("rolebindings", &format!("{MOUNT}/kubeocean-syncer"));
    diagnosed("", "permissions", "error", "create pods");
}

#[test]
#[ignore = "long"]
fn doctor_names_the_permissions_that_a_server_lacks_in_the_computing_cluster() {
    let _turn = turns::own_all();
    for (server, resource, taken, expected) in [
        ("syncer", "pods", ["list", "watch"], "may not list pods, watch pods:"),
        ("proxier", "nodes", ["list", "watch"], "may not list nodes, watch nodes:"),
        (
            "manager",
            "certificatesigningrequests/approval",
            ["patch", "update"],
            "may not patch certificatesigningrequests/approval:",
        ),
    ] {
        let (check, role) = (format!("{server} permissions"), format!("kubeocean-{server}"));
        diagnosed("", &check, "ok", &format!("{SYSTEM}/{role} has all"));
        let rules = COMPUTING.get("clusterroles", &role)["rules"].clone();
        let mut fewer = rules.as_array().unwrap().clone();
        fewer.retain_mut(|rule| {
            let is_affected = rule["resources"] == json!([resource]);
            let verbs = rule["verbs"].as_array_mut().unwrap();
            verbs.retain(|verb| !is_affected || !taken.contains(&verb.text()));
            !verbs.is_empty()
        });
        COMPUTING.patch("clusterroles", &role, json!({ "rules": fewer }));
        diagnosed("", &check, "error", expected);
        COMPUTING.patch("clusterroles", &role, json!({ "rules": rules }));
        diagnosed("", &check, "ok", "has all");
    }
}

#[test]
#[ignore = "long"]
fn doctor_names_the_foreign_finalizers_that_deletions_wait_for() {
    let _turn = turns::own_all();
    let team = Namespace::new();
    team.create("ConfigMap", "settings", json!({}));
    let pod = team.run("app", VNODE1, yaml("containers: [{envFrom: [{configMapRef: {name: settings}}]}]"));
    diagnosed("", "finalizers", "ok", "");

    let physical = FIRST.physical(&pod);
    // The first source holds the namespace's Service variables.
    let copy = format!("{MOUNT}/{}", physical["spec"]["containers"][0]["envFrom"][1]["configMapRef"]["name"].text());
    for (cluster, resource, key, what) in [
        (&WORKER, "configmaps", copy, "ConfigMap"),
        (&COMPUTING, "nodes", VNODE1.to_owned(), "vnode"),
        (&WORKER, "pods", physical.key(), "physical pod"),
    ] {
        let mut finalizers =
            cluster.get(resource, &key)["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        finalizers.push("example.com/hold".into());
        cluster.patch(resource, &key, json!({ "metadata": { "finalizers": finalizers } }));
        cluster.delete(resource, &key);
        let expected = format!("{what} {key} is deleted, and waits for the finalizer example.com/hold,");
        diagnosed("", "finalizers", "error", &expected);
        diagnosed(&format!("pod/app -n {}", team.name), "finalizers", "error", &expected);
        cluster.patch(resource, &key, json!({ "metadata": { "finalizers": null } }));
        diagnosed("", "finalizers", "ok", "");
        FIRST.until_open();
    }
}
