//! Services under change: rolling updates, restarts of kubeocean's servers, and the owner's quota.

use crate::prelude::*;

/// A script that runs `attempt` until /tmp/stop exists, and prints each outcome on a line.
fn repeating(attempt: &str) -> Value {
    let script = format!(
        "until [ -e /tmp/stop ]; do {attempt} 2>&1 || echo failed; sleep 0.05; done; echo stopped; sleep 86400"
    );
    json!({ "terminationGracePeriodSeconds": 1, "containers": [{ "command": ["sh", "-c", script] }] })
}

/// Stops that script, and returns its distinct outcomes.
fn outcomes(team: &Namespace, pod: &str) -> Vec<String> {
    team.exec(pod, "touch /tmp/stop");
    let log = wait::until("the client to stop", || team.log(pod, ""), |log| log.ends_with("stopped\n"));
    println!("{pod} made {} attempts", log.lines().count() - 1);
    let distinct: std::collections::BTreeSet<_> =
        log.lines().filter(|line| *line != "stopped").map(str::to_owned).collect();
    distinct.into_iter().collect()
}

#[test]
fn two_tiers_survive_a_rolling_update_wherever_each_runs() {
    start();
    for server_node in [REAL_NODE, VNODE2] {
        let team = Namespace::new();
        let version = |text: &str| merged(web::server(text, server_node), yaml("metadata: {labels: {app: db}}"));
        let spec = yaml(
            "{replicas: 2, minReadySeconds: 2, selector: {matchLabels: {app: db}}, strategy: {rollingUpdate: {maxUnavailable: 0}}}",
        );
        let deployment = |text| {
            team.object(
                "Deployment",
                "db",
                json!({ "spec": merged(spec.clone(), json!({ "template": version(text) })) }),
            )
        };
        team.expose("db");
        COMPUTING.put(&deployment("old"));
        team.kubectl("rollout status deployment/db --timeout 170s").succeeds();
        // The client on the real node shows what the update costs without kubeocean.
        let clients = [("real", REAL_NODE), ("leased", VNODE1)];
        for (name, node) in clients {
            team.pod(name, node, repeating("timeout 10 wget -qO- http://db"));
        }
        clients.iter().for_each(|(name, _)| _ = eventually!(team.log(name, "").contains("old")));

        COMPUTING.put(&deployment("new"));
        team.kubectl("rollout status deployment/db --timeout 170s").succeeds();
        eventually_eq!(COMPUTING.list("pods", &team.name, "app=db").len(), 2);
        for (name, _) in clients {
            assert_eq!(outcomes(&team, name), ["new", "old"], "the {name} client, with its server on {server_node}");
        }
    }
}

#[test]
fn names_keep_resolving_while_each_server_restarts_and_with_no_syncer() {
    start();
    let (team, other) = (Namespace::new(), Namespace::new());
    team.serve("db", REAL_NODE);
    other.serve("later", REAL_NODE);
    team.run("client", VNODE1, repeating("timeout 10 wget -qO- http://db"));
    for component in ["proxier", "syncer"] {
        for pod in FIRST.servers(component) {
            COMPUTING.remove("pods", &pod.key());
            FIRST.until_ready();
        }
    }
    FIRST.until_open();

    install::computing_chart("--set syncer.replicas=0");
    eventually!(COMPUTING.list("pods", SYSTEM, "app.kubernetes.io/component=syncer").is_empty());
    let first = team.fetch("client", &format!("later.{}", other.name));
    install::computing_chart("");
    FIRST.until_ready();
    FIRST.until_open();
    assert_eq!((first.as_str(), outcomes(&team, "client")), ("later", vec!["db".to_owned()]));
}

#[test]
fn only_leased_pods_are_answered_also_over_tcp() {
    start();
    let (team, owner) = (Namespace::new(), Namespace::within(&WORKER));
    let service = team.expose("db");
    let askers = [(&team, "leased", VNODE1), (&team, "home", REAL_NODE), (&owner, "owners", NODE1)];
    askers.iter().for_each(|(namespace, name, node)| _ = namespace.run(name, node, json!({})));
    let responder = address(&FIRST.servers("proxier")[0]).to_owned();
    let labels: String = format!("db.{}.svc.cluster.local", team.name)
        .split('.')
        .map(|label| format!("\\x{:02x}{label}", label.len()))
        .collect();
    let length = 12 + team.name.len() + 23 + 4;
    let query = format!(
        "\\x00\\x{length:02x}\\x00\\x07\\x01\\x00\\x00\\x01\\x00\\x00\\x00\\x00\\x00\\x00{labels}\\x00\\x00\\x01\\x00\\x01"
    );
    let over_tcp =
        format!("(printf '{query}'; sleep 5) | nc -w 5 {responder} 10053 | tail -c 4 | od -An -tu1 | xargs | tr ' ' .");
    let over_udp = format!("nslookup -type=a -port=10053 db.{}.svc.cluster.local. {responder} 2>&1 || true", team.name);

    let mirrors = WORKER.list("services", MOUNT, &format!("kubeocean.io/virtual-namespace={}", team.name));
    let mirror = mirrors[0]["spec"]["clusterIP"].text();
    assert_eq!(team.exec("leased", &over_tcp).trim(), mirror, "the original is {}", service["spec"]["clusterIP"]);
    assert_contains(&team.exec("leased", &over_udp), &format!("Address: {mirror}\n"));
    for (namespace, name, _) in &askers[1..] {
        assert_contains(&namespace.exec(name, &over_udp), "REFUSED");
        assert_eq!(namespace.exec(name, &over_tcp).trim(), "");
    }
}

#[test]
fn at_the_quota_lookups_fail_with_an_event_and_pods_still_start() {
    start();
    let (team, other) = (Namespace::new(), Namespace::new());
    team.serve("db", REAL_NODE);
    team.run("client", VNODE1, json!({}));
    worker_chart(&format!("--set services.max={}", FIRST.made("services").len()));
    let quota = format!("{MOUNT}/kubeocean-network");
    WORKER.until("resourcequotas", &quota, |quota| {
        quota["status"]["hard"]["services"] == quota["status"]["used"]["services"]
    });

    other.serve("cache", REAL_NODE);
    assert_eq!([team.fetch("client", &format!("cache.{}", other.name)), team.fetch("client", "db")], ["failed", "db"]);
    assert_contains(&team.event("client", "FailedMirror"), "exceeded quota");
    other.run("app", VNODE1, json!({}));
    assert_contains(&other.event("app", "FailedMirror"), "lacks the variables of the Service cache");

    worker_chart("");
    eventually_eq!(team.fetch("client", &format!("cache.{}", other.name)), "cache");
}

#[test]
fn a_deleted_services_address_leads_nowhere_and_is_not_given_away_until_the_binding_goes() {
    start();
    let team = Namespace::new();
    team.serve("db", VNODE2);
    team.run("client", VNODE1, json!({}));
    let remembered = team.exec("client", "echo -n $DB_SERVICE_HOST");
    assert_eq!(team.fetch("client", &remembered), "db");
    COMPUTING.remove("services", &team.key("db"));
    eventually_eq!(team.fetch("client", &remembered), "failed");
    let owners = json!({ "kind": "Service", "metadata": { "namespace": "default", "name": "next" }, "spec": { "clusterIP": remembered, "ports": [{ "port": 80 }] } });
    assert_contains(&WORKER.try_create(&owners).unwrap_err().1, "already allocated");

    team.create("NetworkPolicy", "closed", yaml("spec: {podSelector: {}, policyTypes: [Ingress]}"));
    eventually_eq!(FIRST.made("networkpolicies").len(), 1);
    COMPUTING.remove(BINDINGS, FIRST.binding);
    for resource in ["services", "networkpolicies", "configmaps"] {
        assert_eq!(FIRST.made(resource), [Value::Null; 0]);
    }
    eventually_eq!(FIRST.made("endpointslices").len(), 0);
}
