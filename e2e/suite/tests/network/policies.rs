//! NetworkPolicies have the same effect on vnodes as on real nodes.

use std::{collections::BTreeSet, net::TcpListener};

use fastrand::Rng;

use crate::prelude::*;

const ROUNDS: u64 = 12;
const PORTS: [u16; 2] = [8000, 8001];
const APPS: [&str; 3] = ["web", "db", "job"];
/// This label is held back from physical pods.
const HELD: &str = "istio.io/rev";

/// Two namespaces with one pod of each app.
struct Site {
    teams: [Namespace; 2],
    /// Each pod's namespace, app and address.
    pods: Vec<(usize, &'static str, String)>,
}

impl Site {
    fn new(nodes: [&str; 6]) -> Self {
        let teams = [Namespace::new(), Namespace::new()];
        let places = || (0..2).flat_map(|team| APPS.map(|app| (team, app))).zip(nodes);
        for (team, name) in teams.iter().zip(["x", "y"]) {
            COMPUTING.patch("namespaces", &team.name, json!({ "metadata": { "labels": { "team": name } } }));
        }
        for ((team, app), node) in places() {
            // The name `web` stands for another number on the databases.
            let own = json!({ "containers": [{ "ports": [{ "name": "web", "containerPort": PORTS[usize::from(app == "db")] }] }] });
            let held = json!({ "labels": { HELD: (app == "web").then_some("1") } });
            teams[team].create("Pod", app, merged(web::server(app, node), json!({ "metadata": held, "spec": own })));
        }
        let pods = places().map(|((team, app), _)| (team, app, address(&teams[team].ready(app)).to_owned())).collect();
        Self { teams, pods }
    }

    /// Every connection that works: between the pods, and from and to the host outside.
    fn connections(&self, outside: u16) -> BTreeSet<String> {
        let name = |(team, app, _): &(usize, &str, String)| format!("{team}/{app}");
        let targets = || {
            self.pods.iter().flat_map(|pod| PORTS.map(|port| (format!("{}:{port}", name(pod)), pod.2.clone(), port)))
        };
        let from_pod = |pod: &(usize, &'static str, String)| {
            let others = targets().filter(|(_, address, _)| *address != pod.2).chain([(
                "outside".to_owned(),
                lab::address("0.2"),
                outside,
            )]);
            let attempt = |(to, address, port)| {
                format!("(nc -w 3 {address} {port} -e true 2>/dev/null && echo '{} to {to}') &\n", name(pod))
            };
            let lookup = format!(
                "(nslookup -type=a -timeout=3 www.example.com. >/dev/null 2>&1 && echo '{} resolves') &\n",
                name(pod)
            );
            self.teams[pod.0].exec(pod.1, &format!("{}{lookup}wait", others.map(attempt).collect::<String>()))
        };
        std::thread::scope(|scope| {
            let running: Vec<_> = self.pods.iter().map(|pod| scope.spawn(move || from_pod(pod))).collect();
            let from_outside = targets()
                .filter(|(_, address, port)| connects(address, *port))
                .map(|(to, ..)| format!("outside to {to}"));
            let mut working: BTreeSet<_> = from_outside.collect();
            running.into_iter().for_each(|one| working.extend(one.join().unwrap().lines().map(str::to_owned)));
            working
        })
    }
}

fn connects(address: &str, port: u16) -> bool {
    std::net::TcpStream::connect_timeout(
        &(address.parse::<std::net::IpAddr>().unwrap(), port).into(),
        std::time::Duration::from_secs(3),
    )
    .is_ok()
}

fn generate(random: &mut Rng) -> Value {
    let pick = |random: &mut Rng, choices: &[&str]| {
        yaml(&choices[random.usize(..choices.len())].replace("NET", &lab::address("0")))
    };
    let pods = [
        "{}",
        "matchLabels: {app: web}",
        "matchLabels: {app: db}",
        "matchLabels: {istio.io/rev: '1'}",
        "matchExpressions: [{key: app, operator: NotIn, values: [db]}]",
    ];
    let namespaces = [
        "null",
        "null",
        "{}",
        "matchLabels: {team: x}",
        "matchExpressions: [{key: team, operator: In, values: ['y']}]",
    ];
    let blocks = ["cidr: 0.0.0.0/0", "cidr: NET.2/32", "{cidr: NET.0/24, except: [NET.2/32]}"];
    let ports =
        ["port: 8000", "{port: 8001, endPort: 65000}", "{protocol: UDP, port: 53}", "protocol: TCP", "port: web"];
    let rule = |random: &mut Rng, field: &str| {
        let mut peers = Vec::new();
        for _ in 0..[0, 1, 1, 2][random.usize(..4)] {
            peers.push(match random.u8(..4) {
                0 => json!({ "ipBlock": pick(random, &blocks) }),
                _ => merged(
                    json!({ "podSelector": pick(random, &pods) }),
                    json!({ "namespaceSelector": pick(random, &namespaces) }),
                ),
            });
        }
        // kube-router resolves a name on a real node only for peers that a selector names.
        let has_names = field == "from" || !peers.is_empty() && peers.iter().all(|peer| peer["ipBlock"].is_null());
        let choices = &ports[..ports.len() - usize::from(!has_names)];
        json!({ field: peers, "ports": (0..random.usize(..3)).map(|_| pick(random, choices)).collect::<Value>() })
    };
    let mut spec = json!({ "podSelector": pick(random, &pods), "policyTypes": pick(random, &["[Ingress]", "[Egress]", "[Ingress, Egress]"]) });
    for (type_, field, peers) in [("Ingress", "ingress", "from"), ("Egress", "egress", "to")] {
        if spec["policyTypes"].items().contains(&json!(type_)) {
            spec[field] = (0..[0, 1, 1, 2][random.usize(..4)]).map(|_| rule(random, peers)).collect();
        }
    }
    spec
}

/// In a policy of both directions, kube-router takes an ingress rule for an egress rule too. So real nodes get one for each.
fn by_direction(spec: &Value) -> Vec<Value> {
    let only = |type_: &Value| {
        let field = type_.text().to_lowercase();
        json!({ "podSelector": spec["podSelector"], "policyTypes": [type_], &field: spec[&field] })
    };
    spec["policyTypes"].items().iter().map(only).collect()
}

#[test]
fn who_reaches_whom_is_the_same_on_vnodes_as_on_real_nodes() {
    start();
    let outside = TcpListener::bind((lab::address("0.2"), 0)).unwrap();
    let port = outside.local_addr().unwrap().port();
    std::thread::spawn(move || outside.incoming().for_each(drop));
    let (real, mixed) = (Site::new([REAL_NODE; 6]), Site::new([VNODE1, VNODE2, REAL_NODE, VNODE1, REAL_NODE, VNODE2]));
    let watcher = Namespace::new();
    let canary = watcher.serve("canary", REAL_NODE);
    let mut distinct = BTreeSet::new();
    for seed in 0..ROUNDS {
        let mut random = Rng::with_seed(seed);
        let policies: Vec<_> = (0..3).map(|_| (random.usize(..2), generate(&mut random))).collect();
        for (site, leases_web) in [(&real, false), (&mixed, true)] {
            for (index, (chosen, spec)) in policies.iter().enumerate() {
                let is_only_leased = leases_web
                    && spec["podSelector"]["matchLabels"]
                        .as_object()
                        .is_some_and(|labels| !labels.values().any(|value| value == "db"));
                let parts = if is_only_leased { vec![spec.clone()] } else { by_direction(spec) };
                for (team, part) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                    let (name, namespace) = (format!("policy-{index}-{part}"), &site.teams[team]);
                    match parts.get(part).filter(|_| team == *chosen) {
                        Some(spec) => {
                            _ = COMPUTING.put(&namespace.object("NetworkPolicy", &name, json!({ "spec": spec })))
                        }
                        None => COMPUTING.delete("networkpolicies", &namespace.key(&name)),
                    }
                }
            }
        }
        // Once the real node has applied this, it has applied the earlier ones.
        let open = PORTS[seed as usize % 2];
        COMPUTING.put(&watcher.object(
            "NetworkPolicy",
            "canary",
            json!({ "spec": { "podSelector": {}, "ingress": [{ "ports": [{ "port": open }] }] } }),
        ));
        eventually_eq!(PORTS.map(|port| connects(address(&canary), port)), PORTS.map(|port| port == open));

        let differences = || {
            let (expected, actual) = (real.connections(port), mixed.connections(port));
            (expected.difference(&actual).cloned().collect(), actual.difference(&expected).cloned().collect(), expected)
        };
        let what = format!("no missing and no extra connections under seed {seed}: {}", json!(policies));
        let (.., expected) = wait::until(&what, differences, |(missing, extra, _): &(Vec<_>, Vec<_>, _)| {
            missing.is_empty() && extra.is_empty()
        });
        println!("seed {seed}: {} of 84 connections work", expected.len());
        distinct.insert(expected);
    }
    assert!(distinct.len() as u64 >= ROUNDS - 1, "the policies hardly differ in their effect");
}

#[test]
fn a_policy_is_written_before_its_pod_and_follows_its_peers_at_home() {
    start();
    let team = Namespace::new();
    let spec = "spec: {podSelector: {matchLabels: {app: db}}, ingress: [{from: [{podSelector: {matchLabels: {role: friend}}}]}]}";
    team.create("NetworkPolicy", "friends", yaml(spec));
    let db = team.serve("db", VNODE1);
    let version = |object: &Value| object["metadata"]["resourceVersion"].text().parse::<u64>().unwrap();
    let (translation, physical) = (FIRST.made("networkpolicies").remove(0), FIRST.physical(&db));
    assert!(translation["metadata"]["creationTimestamp"].time() <= physical["metadata"]["creationTimestamp"].time());
    assert_eq!(physical["metadata"]["labels"]["kubeocean.io/ingress-policy"], "true");

    team.run("client", REAL_NODE, json!({}));
    eventually_eq!(team.fetch("client", "db"), "failed");
    for (role, expected) in [("friend", "db"), ("other", "failed")] {
        COMPUTING.patch("pods", &team.key("client"), json!({ "metadata": { "labels": { "role": role } } }));
        eventually_eq!(team.fetch("client", "db"), expected);
    }

    // A new syncer finds what the worker stored equal to what it would write.
    let before = version(&FIRST.made("networkpolicies")[0]);
    let writes = || lab::audit_log(WORKER.name).matches("\"resource\":\"networkpolicies\"").count();
    let written = writes();
    FIRST.servers("syncer").iter().for_each(|pod| COMPUTING.remove("pods", &pod.key()));
    team.create("Pod", "second", web::server("db", VNODE2));
    team.ready("second");
    assert_eq!((version(&FIRST.made("networkpolicies")[0]), writes()), (before, written));

    COMPUTING.remove("networkpolicies", &team.key("friends"));
    eventually_eq!(team.fetch("client", "db"), "db");
    eventually_eq!(FIRST.made("networkpolicies").len(), 0);
}

#[test]
fn without_consent_a_pod_runs_with_a_warning_or_waits_if_the_binding_says_so() {
    start();
    let team = Namespace::new();
    team.create("NetworkPolicy", "closed", yaml("spec: {podSelector: {}, policyTypes: [Ingress]}"));
    let before = team.serve("before", VNODE1);
    eventually!(!connects(address(&before), 8000));

    worker_chart("--set networkPolicy.translate=false");
    let binding = COMPUTING
        .until(BINDINGS, FIRST.binding, |binding| binding.condition("NetworkPoliciesTranslated")["status"] == "False");
    assert_contains(binding.condition("NetworkPoliciesTranslated")["message"].text(), "networkPolicy.translate");
    assert_contains(&team.event("before", "NetworkPolicyNotEnforced"), "closed does not hold");
    eventually!(connects(address(&before), 8000));

    COMPUTING.patch(BINDINGS, FIRST.binding, yaml("spec: {requireNetworkPolicies: true}"));
    FIRST.until_ready();
    team.create("Pod", "careful", web::server("careful", VNODE1));
    team.event("careful", "NetworkPolicyNotEnforced");
    assert_eq!(FIRST.physical(&team.get("pods", "careful")), Value::Null);
    worker_chart("");
    let careful = team.ready("careful");
    eventually!(!connects(address(&careful), 8000) && !connects(address(&before), 8000));
}
