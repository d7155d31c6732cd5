//! Services, their names and their variables. Both clusters have the same Service range.

use super::on_both;
use crate::prelude::*;

fn cluster_ip(service: &Value) -> &str {
    service["spec"]["clusterIP"].text()
}

#[test]
fn the_variables_of_services_are_a_kubelets_and_work_at_the_first_attempt() {
    let seen = on_both(|team, node| {
        let ports = yaml("[{name: web-ui, port: 80}, {name: dns, port: 53, protocol: UDP}]");
        team.create("Service", "my-cache", json!({ "spec": { "ports": ports } }));
        team.create("Service", "peers", yaml("spec: {clusterIP: None}"));
        team.create("ConfigMap", "own", yaml("data: {DB_SERVICE_PORT: from-source}"));
        team.serve("db", REAL_NODE);
        let show = r#"wget -qO- "$URL"; echo "$0"; env | grep -E '^(DB|MY_CACHE|PEERS)_' | sort"#;
        let container = json!({
            "command": ["sh", "-c", format!("({show}) | sed -E 's/([0-9]+[.]){{3}}[0-9]+/ADDRESS/'"), "$(MY_CACHE_PORT)"],
            "envFrom": [{ "configMapRef": { "name": "own" } }],
            "env": yaml("[{name: URL, value: 'http://$(DB_SERVICE_HOST)'}, {name: DB_PORT, value: own}]"),
        });
        team.pod("linked", node, json!({ "restartPolicy": "Never", "containers": [container] }));
        team.pod("unlinked", node, merged(script("env | grep -c ^DB_"), yaml("enableServiceLinks: false")));
        json!(["linked", "unlinked"].map(|name| {
            team.finished(name);
            team.log(name, "")
        }))
    });
    assert!(seen[0].text().starts_with("db\ntcp://ADDRESS:80\nDB_PORT=own\n"), "{seen}");
    for line in
        ["DB_SERVICE_PORT=from-source", "MY_CACHE_SERVICE_PORT_WEB_UI=80", "MY_CACHE_PORT_53_UDP=udp://ADDRESS:53"]
    {
        assert_contains(seen[0].text(), line);
    }
    assert_eq!(seen[1], "0\n");
}

#[test]
fn names_resolve_as_on_a_real_node_and_the_first_connection_works() {
    let seen = on_both(|team, node| {
        let other = Namespace::new();
        other.serve("db", REAL_NODE);
        team.create("Service", "alias", json!({ "spec": { "type": "ExternalName", "externalName": format!("db.{}.svc.cluster.local", other.name) } }));
        team.run("client", node, json!({}));
        let lookups = r#"ask() { nslookup -type="$1" "$2" | tail -n +3 | grep . | sed "s/$address/ADDRESS/"; }
            address=$(nslookup -type=a db.OTHER.svc.cluster.local. | awk '/^Address/ { last = $2 } END { print last }')
            ask a dB.OTHER.Svc.CLUSTER.local.; ask a alias.TEAM.svc.cluster.local.; ask aaaa db.OTHER.svc.cluster.local.
            ask srv _http._tcp.db.OTHER.svc.cluster.local.; ask a www.example.com.; ask a none.TEAM.svc.cluster.local.
            ask ptr $(echo $address | awk -F. '{ print $4 "." $3 "." $2 "." $1 }').in-addr.arpa. | sed 's/.*name = //'"#;
        let first = [team.fetch("client", &format!("db.{}", other.name)), team.fetch("client", "alias")];
        let answers = team.exec("client", &lookups.replace("OTHER", &other.name).replace("TEAM", &team.name));
        json!([first, answers.replace(&other.name, "<other>")])
    });
    assert_eq!(seen[0], json!(["db", "db"]));
    for line in
        ["Address: ADDRESS", "canonical name = db.<other>", "service = 0 100 80 db.<other>", "192.0.2.80", "NXDOMAIN"]
    {
        assert_contains(seen[1].text(), line);
    }
    assert!(seen[1].text().ends_with("\ndb.<other>.svc.cluster.local\n"), "{seen}");
}

#[test]
fn a_service_leads_to_its_own_namespaces_pods_wherever_they_run_and_never_to_the_owners() {
    let _turn = turns::share();
    let (team, other, owner) = (Namespace::new(), Namespace::new(), Namespace::within(&WORKER));
    let service = team.expose("db");
    // With equal ranges, the owner has a Service at the same address, unless a mirror took it first.
    let _ = WORKER.try_create(&owner.object(
        "Service",
        "db",
        json!({ "spec": { "clusterIP": cluster_ip(&service), "ports": [{ "port": 80 }] } }),
    ));
    let answering = |text: &str, node: &str| merged(web::server(text, node), yaml("metadata: {labels: {app: db}}"));
    team.create("Pod", "home", answering("home", REAL_NODE));
    team.create("Pod", "leased", answering("leased", VNODE2));
    other.create("Pod", "stranger", answering("stranger", VNODE2));
    team.run("client", VNODE1, json!({}));
    let (home, _, _) = (team.ready("home"), team.ready("leased"), other.ready("stranger"));
    let answers = || {
        team.exec(
            "client",
            "for _ in $(seq 40); do wget -qO- http://db || echo failed; done 2>/dev/null | sort -u | xargs",
        )
    };
    eventually_eq!(answers(), "home leased\n");

    let of_team =
        format!("kubeocean.io/virtual-namespace={},endpointslice.kubernetes.io/managed-by=kubeocean", team.name);
    let written: Vec<_> = WORKER
        .list("endpointslices", MOUNT, &of_team)
        .iter()
        .flat_map(|slice| slice["endpoints"].items().to_vec())
        .collect();
    assert_eq!(
        written.iter().map(|endpoint| &endpoint["addresses"][0]).collect::<Vec<_>>(),
        [&home["status"]["podIP"]]
    );

    COMPUTING.patch("services", &service.key(), yaml("spec: {sessionAffinity: ClientIP}"));
    eventually_eq!(answers().split_whitespace().count(), 1);
}
