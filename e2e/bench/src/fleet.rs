//! The clusters under test: kubeocean's three servers, the nodes, and the pods' shape.

use std::{
    cell::Cell,
    path::{Path, PathBuf},
};

use kubeocean_e2e::{
    install::FIRST,
    local::{self, Process},
    namespace::IMAGE,
    prelude::*,
    wait,
};

use crate::{
    bare::Bare,
    counters,
    observer::{Milestone, Observer},
    report::progress,
};

pub const TEAM: &str = "team";
pub const PODS_PER_NODE: usize = 10;
pub const PODS_PER_GROUP: usize = 100;
/// A leader must sit out the restart of an API server, which at the full size can outlast the usual deadline.
const LONG_LEADER_LEASE: [&str; 2] = ["--leader-election-lease-duration=150s", "--leader-election-renew-deadline=120s"];

pub struct Fleet {
    pub computing: Bare,
    pub worker: Bare,
    pub observer: Observer,
    pub nodes: usize,
    pub manager: Process,
    pub proxier: Process,
    pub syncer: Option<Process>,
    /// The latest syncer's, if it is ours.
    pub metrics_port: Cell<Option<u16>>,
    other_syncer: Option<String>,
    kubelets: Option<Process>,
}

fn kubeconfig(component: &str) -> String {
    let file = lab::scratch(&format!("{component}.kubeconfig"));
    std::fs::write(&file, COMPUTING.kubeconfig_for(&COMPUTING.server(), &local::home_token(component))).unwrap();
    file.display().to_string()
}

fn start_server(component: &str, flags: &[String]) -> Process {
    let common = [
        component,
        "--metrics-bind-address=0",
        "--health-probe-bind-address=0",
        "--kubeconfig",
        &kubeconfig(component),
    ];
    Process::start(component, &local::binary(), &[&common.map(str::to_owned), flags].concat())
}

impl Fleet {
    /// The tutorial, with every resource lent in full.
    pub fn start(syncer: Option<String>) -> Self {
        progress("Installing and binding");
        local::install_without_pods();
        FIRST.chart("");
        counters::start_counting();
        // The manager and the proxier use another account, so that their calls are not counted as the syncer's.
        FIRST.store_secret("kubeconfig", &std::fs::read_to_string(WORKER.file("admin.kubeconfig")).unwrap());
        let manager =
            start_server("manager", &[&local::template_flags()[..], &LONG_LEADER_LEASE.map(str::to_owned)].concat());
        COMPUTING.create(&FIRST.binding_with(json!({ "nodeSelector": null })));
        COMPUTING.until("clusterbindings", FIRST.binding, |binding| binding.is("Connected"));
        FIRST.set_policy(json!({ "resourceLimits": null }));

        let binding = format!("--cluster-binding-name={}", FIRST.binding);
        let credential = format!("--worker-kubeconfig={}", WORKER.file("admin.kubeconfig").display());
        let proxier = start_server(
            "proxier",
            &[binding, credential, "--pod-ip=127.0.0.1".to_owned(), "--listen-port=0".to_owned()],
        );
        let (computing, worker) = (Bare::of(&COMPUTING), Bare::of(&WORKER));
        add_namespace(&COMPUTING, TEAM);
        add_namespace(&WORKER, "bare");
        let observer = Observer::start(&computing, &worker);
        let mut fleet = Self {
            computing,
            worker,
            observer,
            nodes: 0,
            manager,
            proxier,
            syncer: None,
            metrics_port: Cell::new(None),
            other_syncer: syncer,
            kubelets: None,
        };
        fleet.syncer = Some(fleet.start_syncer());
        fleet.observer.until(Milestone::VnodeReady, "", FIRST.nodes.len());
        fleet
    }

    pub fn start_syncer(&self) -> Process {
        let worker = lab::scratch("worker.kubeconfig");
        std::fs::write(&worker, WORKER.kubeconfig_for(&WORKER.server(), &local::worker_token(&WORKER))).unwrap();
        let command = self.other_syncer.clone().unwrap_or_else(|| {
            let port = crate::counters::free_port();
            self.metrics_port.set(Some(port));
            format!(
                "\"$KUBEOCEAN_BINARY\" syncer --metrics-bind-address=127.0.0.1:{port} --health-probe-bind-address=0 \
                 --worker-kubeconfig \"$WORKER_KUBECONFIG\" --leader-election-identity=$$ {}",
                LONG_LEADER_LEASE.join(" ")
            )
        });
        let arguments = [
            format!("KUBECONFIG={}", kubeconfig("syncer")),
            format!("WORKER_KUBECONFIG={}", worker.display()),
            format!("CLUSTER_BINDING_NAME={}", FIRST.binding),
            "sh".to_owned(),
            "-c".to_owned(),
            format!("exec {command}"),
        ];
        Process::start("syncer", Path::new("env"), &arguments)
    }

    pub fn syncer_pid(&self) -> u32 {
        self.syncer.as_ref().unwrap().0.id()
    }

    /// Adds that many nodes, each with twenty of the owner's pods.
    pub fn grow(&mut self, nodes: usize) {
        progress(&format!("Adding {nodes} nodes and {} pods of the owner's", nodes * 20));
        self.nodes = nodes;
        self.kubelets = Some(start_kubelets(nodes));
        self.observer.until(Milestone::VnodeReady, "", nodes + FIRST.nodes.len());

        add_owners_pods(&self.worker, nodes);
        for kind in ["configmaps", "secrets"] {
            self.computing.flood("POST", self.leased_pods() / PODS_PER_GROUP, |group| {
                let object = json!({ "metadata": { "name": format!("group-{group}") }, "data": { "setting": "dmFsdWUh".repeat(128) } });
                (format!("/api/v1/namespaces/{TEAM}/{kind}"), object)
            });
        }
    }

    pub fn leased_pods(&self) -> usize {
        self.nodes * PODS_PER_NODE
    }

    /// The path and body that create a leased pod. Its group is the same as that of the burst's pod with that index.
    pub fn leased(&self, prefix: &str, index: usize) -> (String, Value) {
        let vnode = FIRST.vnode(&format!("n{}", index % self.nodes));
        (format!("/api/v1/namespaces/{TEAM}/pods"), pod(&format!("{prefix}{index}"), &vnode, index / PODS_PER_GROUP))
    }
}

/// For the worker's nodes n0, n1 and so on.
pub fn start_kubelets(nodes: usize) -> Process {
    let files = [
        ("kubeconfig", "admin.kubeconfig"),
        ("ca", "ca.crt"),
        ("certificate", "kubelets.crt"),
        ("key", "kubelets.key"),
    ];
    let files = files.map(|(flag, file)| format!("--{flag}={}", WORKER.file(file).display()));
    let folders = ["programs", "pods"].map(|flag| format!("--{flag}={}", lab::scratch(flag).display()));
    let names = (0..nodes).map(|index| format!("--node=n{index}={}", lab::address("0.40")));
    let arguments: Vec<_> =
        files.into_iter().chain(folders).chain(names).chain(["--pod-network=127.250.0.0".to_owned()]).collect();
    let simulator = PathBuf::from(std::env::var_os("KUBEOCEAN_SIMULATOR").unwrap());
    Process::start("bench-kubelets", &simulator, &arguments)
}

/// Twenty for each node.
pub fn add_owners_pods(worker: &Bare, nodes: usize) {
    add_namespace(&WORKER, "owner");
    worker.flood("POST", nodes * 20, |index| {
        ("/api/v1/namespaces/owner/pods".to_owned(), pod(&format!("own-{index}"), &format!("n{}", index % nodes), 0))
    });
    until_running("owner");
}

fn add_namespace(cluster: &Cluster, name: &str) {
    cluster.create(&json!({ "kind": "Namespace", "metadata": { "name": name } }));
    cluster.until("serviceaccounts", &format!("{name}/default"), Value::is_object);
}

pub fn until_running(namespace: &str) {
    let pending = format!("/api/v1/namespaces/{namespace}/pods?fieldSelector=status.phase%3DPending&resourceVersion=0");
    let is_done = || WORKER.call("GET", &pending, None).unwrap().contains("\"items\":[]");
    wait::until(&format!("the pods of {namespace} to run"), is_done, |is_done| *is_done);
}

/// With ten variables, its group's ConfigMap and Secret, and the token volume that the API server adds.
pub fn pod(name: &str, node: &str, group: usize) -> Value {
    let env: Value =
        (0..10).map(|index| json!({ "name": format!("SETTING_{index}"), "value": "a value of some length" })).collect();
    let (group, labels) = (format!("group-{group}"), json!({ "app": "bench", "tier": "batch" }));
    json!({
        "metadata": { "name": name, "labels": labels },
        "spec": {
            "nodeName": node,
            "tolerations": [{ "key": "kubeocean.io/vnode", "operator": "Exists" }],
            "containers": [{
                "name": "main", "image": IMAGE, "env": env,
                "resources": { "requests": { "cpu": "50m", "memory": "64Mi" } },
                "volumeMounts": [{ "name": "config", "mountPath": "/config" }, { "name": "secret", "mountPath": "/secret" }],
            }],
            "volumes": [{ "name": "config", "configMap": { "name": group } }, { "name": "secret", "secret": { "secretName": group } }],
        },
    })
}

/// The same without a group, on the tutorial's first vnode.
pub fn lone_pod(name: &str) -> (String, Value) {
    let no_group = yaml("spec: {volumes: null, containers: [{volumeMounts: null}]}");
    (format!("/api/v1/namespaces/{TEAM}/pods"), merged(pod(name, &FIRST.vnode("node1"), 0), no_group))
}
