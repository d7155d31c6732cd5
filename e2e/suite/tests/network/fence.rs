//! The owner's fence holds: against leased pods, against their policies, and against whoever has the credential.

use crate::prelude::*;

const HASH: &str = "0123456789abcdef0123456789abcdef";

/// kubectl with the worker credential alone.
fn as_borrower(arguments: &str) -> Program {
    Program::new(&format!("kubectl --namespace {MOUNT} {arguments}"))
        .env("KUBECONFIG", FIRST.kubeconfig_of("kubeocean-syncer"))
}

fn own(kind: &str, rest: Value) -> Value {
    let version = [
        ("Service", "v1"),
        ("Pod", "v1"),
        ("EndpointSlice", "discovery.k8s.io/v1"),
        ("NetworkPolicy", "networking.k8s.io/v1"),
    ];
    let metadata = json!({ "name": format!("own-{HASH}"), "labels": { "kubeocean.io/binding-uid": "any" } });
    let version = version.iter().find(|(listed, _)| *listed == kind).unwrap().1;
    merged(json!({ "apiVersion": version, "kind": kind, "metadata": metadata }), rest)
}

fn with_lab_addresses(text: &str) -> Value {
    yaml(&text.replace("NET.", &lab::address("")))
}

fn egress(peers: &str) -> Value {
    own(
        "NetworkPolicy",
        with_lab_addresses(&format!("spec: {{podSelector: {{}}, policyTypes: [Egress], egress: [{{to: {peers}}}]}}")),
    )
}

#[test]
fn the_credential_can_write_nothing_that_names_a_denied_range_or_is_the_owners() {
    start();
    let service =
        |spec: &str| own("Service", json!({ "spec": merged(yaml("ports: [{port: 80}]"), with_lab_addresses(spec)) }));
    let slice = |type_: &str, addresses: &str| {
        own(
            "EndpointSlice",
            with_lab_addresses(&format!("{{addressType: {type_}, endpoints: [{{addresses: {addresses}}}]}}")),
        )
    };
    let ingress = |rule: &str| {
        own("NetworkPolicy", with_lab_addresses(&format!("spec: {{podSelector: {{}}, ingress: [{rule}]}}")))
    };
    let (plain, denied, peers, foreign) =
        ("type ClusterIP", "ranges that the owner denies", "must name its peers", "objects of its own");
    let all_but_denied = "NET.21.0/24, NET.22.0/24, NET.200.0/24";
    // An admission policy takes a moment to follow the chart.
    let attempt = |object: &Value| as_borrower("create --dry-run=server -f -").input(object.to_string()).attempt();
    eventually!(attempt(&slice("IPv4", "[NET.21.5]")).is_err());
    for (object, refusal) in [
        (service("{}"), ""),
        (service("type: NodePort"), plain),
        (service("type: LoadBalancer"), plain),
        (service("{type: ExternalName, externalName: example.com}"), plain),
        (service("externalIPs: [NET.0.21]"), plain),
        (merged(service("{}"), yaml("metadata: {name: kubeocean-next}")), foreign),
        (slice("IPv4", "[NET.10.5]"), ""),
        (slice("IPv4", "[NET.10.5, NET.21.5]"), denied),
        (slice("IPv6", "['fd00:ec2::254']"), denied),
        (slice("FQDN", "[example.com]"), denied),
        (egress("[{podSelector: {}}, {ipBlock: {cidr: NET.10.0/24}}]"), ""),
        (egress(&format!("[{{ipBlock: {{cidr: NET.0.0/16, except: [{all_but_denied}]}}}}]")), ""),
        (egress("[{ipBlock: {cidr: NET.0.0/16, except: [NET.16.0/20, NET.128.0/17]}}]"), ""),
        (egress("[]"), peers),
        (egress("[{namespaceSelector: {}}]"), peers),
        (egress("[{podSelector: {}, namespaceSelector: {matchLabels: {a: b}}}]"), peers),
        (egress("[{ipBlock: {cidr: NET.21.5/32}}]"), denied),
        (egress("[{ipBlock: {cidr: NET.21.0/24}}]"), denied),
        (egress("[{ipBlock: {cidr: NET.10.5/16}}]"), denied),
        (egress("[{ipBlock: {cidr: NET.0.0/16, except: [NET.21.0/25, NET.22.0/24, NET.200.0/24]}}]"), denied),
        (egress(&format!("[{{ipBlock: {{cidr: 0.0.0.0/0, except: [{all_but_denied}]}}}}]")), denied),
        (egress("[{ipBlock: {cidr: '::/0'}}]"), denied),
        // Spellings that some network plugins read as a denied range.
        (egress("[{ipBlock: {cidr: '::ffff:NET.21.5/128'}}]"), "kubeocean-network"),
        (egress("[{ipBlock: {cidr: NET.021.5/32}}]"), "kubeocean-network"),
        (ingress("{}"), peers),
        (ingress("{from: [{ipBlock: {cidr: NET.22.0/25}}]}"), denied),
    ] {
        let outcome = attempt(&object);
        assert!(
            outcome
                .as_ref()
                .map_or_else(|error| !refusal.is_empty() && error.contains(refusal), |_| refusal.is_empty()),
            "{object}: {outcome:?}"
        );
    }

    let claimed = r#"-p {"metadata":{"labels":{"kubeocean.io/binding-uid":"any"}}}"#;
    for owners in
        ["networkpolicy/kubeocean-egress", "networkpolicy/kubeocean-default-deny-egress", "service/kubeocean-dns"]
    {
        as_borrower(&format!("delete {owners}")).fails_with(foreign);
        as_borrower(&format!("patch {owners} --type merge {claimed}")).fails_with(foreign);
    }
    as_borrower("delete --raw /apis/networking.k8s.io/v1/namespaces/kubeocean-worker/networkpolicies")
        .fails_with("deletecollection");
    as_borrower("create -f -").input(egress("[{podSelector: {}}]").to_string()).succeeds();
    as_borrower("apply --server-side --force-conflicts -f -").input(egress("[]").to_string()).fails_with(peers);
    as_borrower(&format!("delete networkpolicy own-{HASH}")).succeeds();
}

#[test]
fn the_admission_policy_can_check_the_largest_objects_against_a_hundred_ranges() {
    start();
    let ranges: Vec<_> = (100..200).map(|byte| lab::address(&format!("{byte}.0/24"))).collect();
    FIRST.chart(&format!("--set networkPolicy.deniedCIDRs={{{}}}", ranges.join(",")));
    let addresses =
        |count: usize| (0..count).map(|index| lab::address(&format!("{}.{}", 8 + index / 250, index % 250)));
    let slice = |addresses: Vec<String>| {
        let endpoints: Value = addresses.into_iter().map(|address| json!({ "addresses": [address] })).collect();
        own("EndpointSlice", json!({ "addressType": "IPv4", "endpoints": endpoints }))
    };
    let attempt = |object: Value| as_borrower("create --dry-run=server -f -").input(object.to_string()).attempt();
    eventually!(attempt(slice(vec![lab::address("199.1")])).is_err());
    attempt(slice(addresses(1000).collect())).unwrap();
    let wide = json!({ "ipBlock": { "cidr": lab::address("0.0/16"), "except": ranges } });
    let peers: Value = addresses(500)
        .map(|address| json!({ "ipBlock": { "cidr": format!("{address}/32") } }))
        .chain(vec![wide; 40])
        .collect();
    attempt(egress(&peers.to_string())).unwrap();
}

#[test]
fn no_leased_pod_reaches_a_denied_range_whatever_its_policy_or_labels() {
    start();
    let (team, owner) = (Namespace::new(), Namespace::within(&WORKER));
    let (owners, home) = (owner.serve("private", NODE2), team.serve("home", REAL_NODE));
    let service = owner.get("services", "private");
    let targets = [
        format!("{}:8000", address(&home)),
        format!("{}:8000", address(&owners)),
        service["spec"]["clusterIP"].text().to_owned(),
    ];
    team.create(
        "NetworkPolicy",
        "everything",
        yaml("spec: {podSelector: {matchLabels: {app: selected}}, policyTypes: [Egress], egress: [{}]}"),
    );
    // A Service at home can list any address as an endpoint.
    team.create("Service", "tunnel", yaml("spec: {ports: [{port: 80}]}"));
    let slice = json!({ "addressType": "IPv4", "endpoints": [{ "addresses": [address(&owners)] }], "ports": [{ "port": 8000 }] });
    team.create(
        "EndpointSlice",
        "tunnel",
        merged(slice, yaml("metadata: {labels: {kubernetes.io/service-name: tunnel}}")),
    );
    for app in ["plain", "selected"] {
        team.create("Pod", app, web::server(app, VNODE1));
        team.ready(app);
        eventually_eq!(targets.each_ref().map(|target| team.fetch(app, target)), ["home", "failed", "failed"]);
        assert_eq!(team.fetch(app, "tunnel"), "failed");
    }
    assert_contains(&team.event("tunnel", "EndpointsDenied"), address(&owners));

    // The label that takes a pod out of the fence gives it nothing.
    let labelled = yaml(
        "{metadata: {labels: {kubeocean.io/egress-policy: with-dns}}, spec: {priorityClassName: kubeocean-leased}}",
    );
    as_borrower("create -f -").input(own("Pod", merged(template(NODE1, json!({})), labelled)).to_string()).succeeds();
    let pod = WORKER.until("pods", &format!("{MOUNT}/own-{HASH}"), |pod| pod.is("Ready"));
    let fetch = |target: &String| {
        as_borrower(&format!("exec {} -c main -- timeout 20 wget -qO- http://{target}", pod.name())).attempt().is_ok()
    };
    eventually_eq!(targets.each_ref().map(fetch), [false; 3]);
    let widest =
        egress("[{ipBlock: {cidr: NET.0.0/16, except: [NET.21.0/24, NET.22.0/24, NET.200.0/24]}}, {podSelector: {}}]");
    as_borrower("create -f -").input(widest.to_string()).succeeds();
    eventually_eq!(targets.each_ref().map(fetch), [true, false, false]);
    as_borrower(&format!("delete pod,networkpolicy own-{HASH} --wait=false")).succeeds();

    // Without the denied ranges the same pod gets through, so it was the fence that stopped it.
    FIRST.chart("");
    eventually_eq!(["plain", "selected"].map(|app| team.fetch(app, &targets[1])), ["private"; 2]);
}
