//! A binding whose only path is from the computing cluster to the worker's API server.

use kubeocean_e2e::{lab::Partition, local, metrics_server::MetricsServer};

use crate::prelude::*;

fn bind(options: &str) -> String {
    let mut bind = Program::new(&format!(
        "{} bind --cluster-id {} --name {} {options}",
        local::binary().display(),
        FIRST.cluster_id,
        FIRST.binding
    ));
    for (flag, cluster) in [("--kubeconfig", &COMPUTING), ("--worker-kubeconfig", &WORKER)] {
        bind = bind.arg(flag).arg(cluster.file("admin.kubeconfig"));
    }
    let output = bind.output();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{printed}");
    printed
}

/// The owner's DNS server, which also knows a Service of the owner's. Returns the chart's options that name it.
fn owners_resolver(owner: &Namespace) -> String {
    Program::new("bash e2e/suite/load-program.sh nodes coredns").succeeds();
    let corefile = ". {\n hosts {\n 192.0.2.7 store.example.com\n 192.0.2.66 db.prod.svc.cluster.local\n }\n}";
    owner.create("ConfigMap", "dns", json!({ "data": { "Corefile": corefile } }));
    let spec =
        "{volumes: [{name: dns, configMap: {name: dns}}], containers: [{image: 'localhost/coredns:lab', command: null,
                 args: [-conf, /dns/Corefile], volumeMounts: [{name: dns, mountPath: /dns}]}]}";
    owner.create(
        "Pod",
        "dns",
        template(NODE2, json!({ "metadata": { "labels": { "app": "dns" } }, "spec": yaml(spec) })),
    );
    owner.ready("dns");
    let service =
        owner.create("Service", "dns", yaml("spec: {selector: {app: dns}, ports: [{port: 53, protocol: UDP}]}"));
    let peers = json!([{ "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": owner.name } } }]);
    format!("--set resolver.addresses={{{}}} --set-json resolver.peers={peers}", service["spec"]["clusterIP"].text())
}

#[test]
fn bind_suggests_the_mode_and_an_isolated_binding_runs_a_job_and_shows_its_log() {
    start();
    let (team, owner) = (Namespace::new(), Namespace::within(&WORKER));
    let (resolver, _metrics) = (owners_resolver(&owner), MetricsServer::install(&WORKER));
    COMPUTING.remove(BINDINGS, FIRST.binding);
    assert_contains(&bind(""), "the network mode Flat fits");
    COMPUTING.remove(BINDINGS, FIRST.binding);
    let _cut = Partition::between("computing", "worker/nodes");
    assert_contains(&bind(""), "run bind again with --network Isolated");
    bind("--network isolated --api-server-address api.example.com:6443");
    // Running it again keeps the mode.
    bind("");
    let binding =
        COMPUTING.until(BINDINGS, FIRST.binding, |binding| binding.condition("DNSMirrored")["reason"] == "NoResolver");
    assert_eq!(binding["spec"]["network"], "Isolated");
    worker_chart(&resolver);
    COMPUTING.until(BINDINGS, FIRST.binding, |binding| binding.is("DNSMirrored"));
    FIRST.until_ready();
    FIRST.until_open();

    team.expose("db");
    let script = "until nslookup -type=a store.example.com. >/tmp/answer; do sleep 1; done; tail -n 2 /tmp/answer | xargs
                  wget -qO- http://db.prod 2>&1; grep -c search /etc/resolv.conf; echo $KUBERNETES_SERVICE_HOST $DB_SERVICE_HOST";
    let pod = json!({ "restartPolicy": "Never", "containers": [{ "command": ["sh", "-c", script] }] });
    team.create("Job", "batch", json!({ "spec": { "template": template(VNODE1, json!({ "spec": pod })) } }));
    team.until("jobs", "batch", |job| job.is("Complete"));
    assert_eq!(
        team.kubectl("logs job/batch").succeeds(),
        "Address: 192.0.2.7\nwget: bad address 'db.prod'\n0\napi.example.com\n"
    );

    team.create("Pod", "db", web::server("db", VNODE1));
    let db = team.ready("db");
    assert_eq!(["podIP", "podIPs", "hostIP"].map(|field| &db["status"][field]), [&Value::Null; 3]);
    assert!(COMPUTING.list("endpointslices", &team.name, "").iter().all(|slice| slice["endpoints"].items().is_empty()));
    assert_eq!(team.fetch("db", "localhost:8000"), "db");
    let mut forward = team.kubectl("port-forward --address 127.0.0.1 db :8000").start();
    let local = forward.line().split_whitespace().nth(2).unwrap().to_owned();
    assert_eq!(Program::new(&format!("curl --silent --noproxy * http://{local}")).succeeds(), "db\n");
    assert_eq!((FIRST.made("endpointslices"), FIRST.made("services")), (Vec::new(), Vec::new()));

    // A policy that allows port 53 keeps the resolver, although no translated rule may name its range.
    let resolves = || team.exec("db", "nslookup -type=a -timeout=2 store.example.com. >/dev/null 2>&1; echo $?");
    for (rules, expected) in [("[]", "1\n"), ("[{ports: [{protocol: UDP, port: 53}]}]", "0\n")] {
        COMPUTING.put(&team.object(
            "NetworkPolicy",
            "egress",
            yaml(&format!("spec: {{podSelector: {{}}, policyTypes: [Egress], egress: {rules}}}")),
        ));
        eventually_eq!(resolves(), expected);
    }

    let _here = MetricsServer::install(&COMPUTING);
    let memory = || team.kubectl("top pod db --no-headers").attempt().unwrap_or_default();
    team.exec("db", "head -c 20971520 /dev/zero > /dev/shm/held");
    wait::until("kubectl top to show the memory", memory, |line| {
        line.split_whitespace().nth(2).is_some_and(|word| word.len() == 4 && word.starts_with('2'))
    });

    let doctor = COMPUTING.run(&format!("{} doctor", local::binary().display())).attempt();
    assert!(doctor.as_ref().is_ok_and(|report| !report.contains("ranges")), "{doctor:?}");
}
