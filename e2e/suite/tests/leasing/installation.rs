//! The charts: the tutorial, upgrading and uninstalling, and what the servers may do.

use jiff::{Timestamp, civil::Weekday, tz::TimeZone};

use crate::prelude::*;

pub fn uninstall(helm: &str) {
    let bindings = COMPUTING.names(BINDINGS, "", "");
    COMPUTING
        .run(&format!("{helm} uninstall kubeocean"))
        .fails_with(&format!("kubectl delete clusterbinding {}", bindings.join(" ")));
    assert!(COMPUTING.get("deployments", &format!("{SYSTEM}/kubeocean-manager")).is_object());

    bindings.iter().for_each(|binding| COMPUTING.remove(BINDINGS, binding));
    COMPUTING.run(&format!("{helm} uninstall kubeocean")).succeeds();
    WORKER.run(&format!("{helm} uninstall kubeocean-worker")).succeeds();
    assert!(COMPUTING.get("customresourcedefinitions", "clusterbindings.cloud.tencent.com").is_object());
    assert!(WORKER.get(POLICIES, POLICY).is_object());

    WORKER.remove(POLICIES, POLICY);
    WORKER.kubectl("label node node1 node2 kubeocean.io/role-").succeeds();
    for (cluster, namespace) in [(&COMPUTING, SYSTEM), (&COMPUTING, "kubeocean-fake"), (&WORKER, MOUNT)] {
        cluster.until("namespaces", namespace, Value::is_null);
    }
}

fn follow_the_tutorial(helm: &str) {
    let _turn = turns::own_all();
    uninstall(helm);

    let kubeconfig = lab::scratch("tutorial.kubeconfig").display().to_string();
    WORKER.run(&format!("{helm} upgrade --install kubeocean-worker charts/kubeocean-worker")).succeeds();
    WORKER.run("bash hack/kubeconfig.sh kubeocean-syncer kubeocean-worker").arg(&kubeconfig).succeeds();
    COMPUTING.run(&format!("{helm} upgrade --install kubeocean charts/kubeocean")).succeeds();
    let secret = COMPUTING.kubectl("-nkubeocean-system create secret generic example-cluster-kubeconfig");
    secret.arg(format!("--from-file=kubeconfig={kubeconfig}")).succeeds();
    COMPUTING.kubectl("apply -f examples/binding.yaml").succeeds();
    FIRST.until_ready();
    let table = COMPUTING.kubectl("get cb example-cluster").succeeds();
    assert_eq!(
        table.split_whitespace().take(5).collect::<Vec<_>>(),
        ["NAME", "PHASE", "AGE", "example-cluster", "Ready"]
    );

    WORKER.kubectl("apply -f examples/policy.yaml").succeeds();
    WORKER.kubectl("label node node1 node2 kubeocean.io/role=worker").succeeds();
    for node in FIRST.nodes {
        let vnode = COMPUTING.until("nodes", &FIRST.vnode(node), |vnode| vnode.is("Ready"));
        assert_eq!(vnode["status"]["nodeInfo"], WORKER.get("nodes", node)["status"]["nodeInfo"]);
    }
    eventually!({
        let now = Timestamp::now().to_zoned(TimeZone::UTC);
        let is_night = now.hour() >= 18 || (now.hour(), now.minute()) <= (8, 0);
        let is_open = is_night || [Weekday::Saturday, Weekday::Sunday].contains(&now.weekday());
        let is_closed = COMPUTING.get("nodes", VNODE1).taints().iter().any(|taint| taint.contains("out-of-time"));
        is_closed != is_open && WORKER.get(POLICIES, POLICY)["status"]["activeTimeWindow"] == is_open
    });

    WORKER.kubectl("apply -f examples/policy-always.yaml").succeeds();
    FIRST.until_open();
    let team = Namespace::new();
    team.kubectl("apply -f examples/job.yaml").succeeds();
    team.until("jobs", "hello", |job| job.is("Complete"));
    let pod = COMPUTING.list("pods", &team.name, "").remove(0);
    let greeting = format!("Hello from {} on {}\n", pod.name(), pod["spec"]["nodeName"].text());
    assert_eq!(team.kubectl("logs job/hello").succeeds(), greeting);
    assert_eq!(FIRST.vnode(FIRST.physical(&pod)["spec"]["nodeName"].text()), pod["spec"]["nodeName"]);
    // A release keeps the way of applying that it was installed with, and the other tests expect Helm 4's.
    if helm != FIRST.helm {
        uninstall(helm);
    }
}

#[test]
fn the_tutorial_works_with_helm_4() {
    follow_the_tutorial("helm");
}

#[test]
#[ignore = "long"]
fn the_tutorial_works_with_helm_3() {
    follow_the_tutorial("helm3");
}

#[test]
fn an_upgrade_reaches_every_server_and_the_crd_and_restarts_no_pod() {
    let _turn = turns::own_all();
    let team = Namespace::new();
    let pods = [team.run("first", VNODE1, json!({})), team.run("second", VNODE3, json!({}))];
    let crd = "resourceleasingpolicies.cloud.tencent.com";
    WORKER
        .kubectl(&format!("patch crd {crd} --field-manager helm -p"))
        .arg(r#"{"spec":{"names":{"shortNames":["old"]}}}"#)
        .succeeds();

    let churn = template(VNODE2, json!({ "spec": script("sleep 2") }));
    team.create(
        "Job",
        "load",
        json!({ "spec": { "completions": 8, "parallelism": 2, "backoffLimit": 0, "template": churn } }),
    );

    FIRST.chart("--set quota.pods=50 --force-conflicts");
    install::computing_chart("--set logging.level=debug");

    assert_eq!(WORKER.get("customresourcedefinitions", crd)["spec"]["names"]["shortNames"], json!(["rlp"]));
    for lender in [&FIRST, &SECOND] {
        for component in ["syncer", "proxier"] {
            let is_new =
                |pod: &Value| pod["spec"]["containers"][0]["args"].items().contains(&json!("--log-level=debug"));
            eventually_eq!(lender.servers(component).iter().map(is_new).collect::<Vec<_>>(), [true, true]);
        }
        lender.until_ready();
        lender.until_open();
    }
    team.until("jobs", "load", |job| job.is("Complete"));
    for pod in &pods {
        assert_undisturbed(pod);
        assert_eq!(team.exec(pod.name(), "echo alive"), "alive\n");
    }
}

#[test]
fn every_server_has_probes_metrics_and_json_logs() {
    let _turn = turns::share();
    let managers = COMPUTING.list("pods", SYSTEM, "control-plane=kubeocean-manager");
    let managers = managers.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect();
    for (pods, leaders) in [(managers, 1), (FIRST.servers("syncer"), 1), (FIRST.servers("proxier"), 0)] {
        let fetch = |pod: &Value, port: u16, path: &str| {
            COMPUTING.call("GET", &format!("{}:{port}/proxy/{path}", COMPUTING.path("pods", &pod.key())), None).unwrap()
        };
        for pod in &pods {
            assert_eq!([fetch(pod, 8081, "healthz"), fetch(pod, 8081, "readyz")], ["ok", "ok"]);
            assert_contains(&fetch(pod, 8080, "metrics"), "process_resident_memory_bytes");
            let log = COMPUTING.kubectl(&format!("-n {SYSTEM} logs {}", pod.name())).succeeds();
            let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            assert_eq!(lines[0]["message"], "started");
            // How every token of a ServiceAccount begins.
            assert!(!log.contains("eyJhbGci"));
        }
        let leads = |pod: &&Value| fetch(pod, 8080, "metrics").contains("\nkubeocean_leader 1");
        eventually_eq!(pods.iter().filter(leads).count(), leaders);
    }
}

#[test]
fn a_stopped_leader_exits_cleanly_and_its_standby_goes_on() {
    let _turn = turns::own(&SECOND);
    let (team, lease) = (Namespace::new(), format!("{SYSTEM}/{}", SECOND.deployment("syncer")));
    let holder = |lease: &Value| lease["spec"]["holderIdentity"].text().to_owned();
    let leading = || {
        SECOND
            .servers("syncer")
            .into_iter()
            .find(|pod| holder(&COMPUTING.get("leases", &lease)).starts_with(pod.name()))
    };
    let leader = wait::until("a leader", leading, Option::is_some).unwrap();

    COMPUTING.patch("pods", &leader.key(), json!({ "metadata": { "finalizers": ["example.com/keep-the-exit-code"] } }));
    COMPUTING.delete("pods", &leader.key());
    let ending = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].clone();
    let stopped = COMPUTING.until("pods", &leader.key(), |pod| ending(pod).is_number());
    COMPUTING.patch("pods", &leader.key(), json!({ "metadata": { "finalizers": null } }));

    assert_eq!(ending(&stopped), 0);
    assert!(!holder(&COMPUTING.get("leases", &lease)).starts_with(leader.name()));
    team.run("after", VNODE3, json!({}));
}

#[test]
fn without_consent_the_worker_credential_writes_no_service_or_policy() {
    let _turn = turns::own(&SECOND);
    assert!(WORKER2.syncer_can(MOUNT, "-n kubeocean-worker patch endpointslices/kubeocean-dns"));
    for action in ["create services", "create networkpolicies", "patch endpointslices/other"] {
        assert!(!WORKER2.syncer_can(MOUNT, &format!("-n kubeocean-worker {action}")), "{action}");
    }
}

#[test]
fn the_worker_credential_can_do_no_more_than_the_manual_says() {
    let _turn = turns::share();
    let can = |action: &str| WORKER.syncer_can(MOUNT, action);
    assert!(can("-n kubeocean-worker create pods"));
    assert!(can("-n kubeocean-worker patch capacityoffers --subresource status"));
    assert!(!can("-n kubeocean-worker patch capacityoffers") && !can("-n kubeocean-worker create capacityoffers"));
    assert!(can("-n kubeocean-worker watch resourcequotas") && can("-n kubeocean-worker watch limitranges"));
    for action in [
        "-n default get secrets",
        "-n default list resourcequotas",
        "-n default create pods",
        "-n default create pods --subresource exec",
        "-n default create services",
        "-n default create networkpolicies",
        "-n default patch endpointslices",
        "-n kubeocean-worker patch services --subresource status",
        "-n kubeocean-worker create serviceaccounts --subresource token",
        "-n kubeocean-worker delete resourcequotas",
        "patch nodes",
        "get nodes --subresource proxy",
        "patch resourceleasingpolicies",
        "patch namespaces/kubeocean-worker",
        "create persistentvolumes",
    ] {
        assert!(!can(action), "{action}");
    }
    let unfenced =
        merged(json!({ "kind": "Pod", "metadata": { "namespace": MOUNT, "name": "x" } }), template("node1", json!({})));
    assert_contains(&WORKER.try_create(&unfenced).unwrap_err().1, "kubeocean-priority-classes");
}
