//! What others count: the kernel for CPU and memory, and the API servers for the syncer's calls.

use std::{
    fs::{read_dir, read_to_string},
    io::{self, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
};

use kubeocean_e2e::{
    install::{MOUNT, SYSTEM},
    prelude::*,
};

/// The seconds that a process has spent on a CPU.
pub fn cpu(pid: u32) -> f64 {
    let stat = read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    // Linux reports these in hundredths, whatever its own tick.
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// `VmRSS` or `VmHWM`, in MiB.
pub fn memory(pid: u32, field: &str) -> f64 {
    let status = read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

pub fn resident(pid: u32) -> f64 {
    memory(pid, "VmRSS")
}

pub fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

/// How many series of its own a server gives on this port.
pub fn scrape(port: u16) -> io::Result<usize> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    Ok(io::read_to_string(socket)?.lines().filter(|line| line.starts_with("kubeocean_")).count())
}

/// The CPU seconds of this lab's API servers and etcds, which run in their clusters' folders.
pub fn control_planes_cpu() -> f64 {
    let is_one = |pid: &u32| {
        let is_ours =
            std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|folder| folder.starts_with(lab::folder()));
        is_ours
            && read_to_string(format!("/proc/{pid}/comm"))
                .is_ok_and(|name| ["etcd", "kube-apiserver"].contains(&name.trim()))
    };
    let pids = read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let pids: Vec<_> = pids.filter(is_one).collect();
    assert_eq!(pids.len(), 4);
    pids.into_iter().map(cpu).sum()
}

/// Kinds of call. The first that matches counts.
const KINDS: [(&str, &str, &str); 6] = [
    ("lists", "list", "*"),
    ("watches", "watch", "*"),
    ("chatter", "*", "events,leases"),
    ("gets", "get", "*"),
    ("statuses", "*", "pods/status"),
    ("writes", "*", "*"),
];

/// An API server counts calls by FlowSchema. These keep the priority level that a ServiceAccount has anyway.
pub fn start_counting() {
    for (cluster, namespace) in [(&COMPUTING, SYSTEM), (&WORKER, MOUNT)] {
        for (index, (kind, verb, resources)) in KINDS.into_iter().enumerate() {
            let resources: Vec<_> = resources.split(',').collect();
            let rule = json!({
                "subjects": [{ "kind": "ServiceAccount", "serviceAccount": { "namespace": namespace, "name": "kubeocean-syncer" } }],
                "resourceRules": [{ "verbs": [verb], "apiGroups": ["*"], "resources": resources, "clusterScope": true, "namespaces": ["*"] }],
            });
            let spec = json!({ "matchingPrecedence": 8000 + index, "priorityLevelConfiguration": { "name": "workload-low" }, "rules": [rule] });
            cluster.create(
                &json!({ "kind": "FlowSchema", "metadata": { "name": format!("syncer-{kind}") }, "spec": spec }),
            );
        }
    }
}

fn metrics(cluster: &Cluster) -> String {
    cluster.call("GET", "/metrics", None).unwrap()
}

fn count(metrics: &str, kind: &str) -> f64 {
    let series = format!("apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"syncer-{kind}\"");
    let line = metrics.lines().find(|line| line.starts_with(&series));
    line.map_or(0.0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

/// The pages that the syncer has listed since the API server started.
pub fn pages_listed(cluster: &Cluster) -> f64 {
    count(&metrics(cluster), "lists")
}

#[derive(Clone, Copy)]
pub struct Calls {
    /// In the computing cluster only: in the worker they cannot be told from the liveness probe.
    pub gets: f64,
    pub statuses: f64,
    /// All others but Events and Leases.
    pub writes: f64,
}

impl Calls {
    pub fn so_far() -> Self {
        let [computing, worker] = [metrics(&COMPUTING), metrics(&WORKER)];
        let both = |kind| count(&computing, kind) + count(&worker, kind);
        Self { gets: count(&computing, "gets"), statuses: both("statuses"), writes: both("writes") }
    }

    /// A policy's status is written up to a second after what it tells of, and belongs to the step before.
    pub fn once_settled() -> Self {
        loop {
            let before = Self::so_far();
            std::thread::sleep(std::time::Duration::from_secs(2));
            let after = Self::so_far();
            if after.writes + after.statuses == before.writes + before.statuses {
                return after;
            }
        }
    }

    pub fn since(earlier: Self) -> Self {
        let now = Self::so_far();
        Self {
            gets: now.gets - earlier.gets,
            statuses: now.statuses - earlier.statuses,
            writes: now.writes - earlier.writes,
        }
    }
}
