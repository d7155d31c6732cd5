//! Tests that would disturb the others.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use kubeocean_e2e::{
    local::{Process, binary},
    relay::{Call, Fault, Relay, Saboteur},
};
use parking_lot::Mutex;

use crate::{
    metal3::{
        self,
        operator::{self, Operator},
    },
    prelude::*,
};

#[test]
fn a_cluster_that_approves_any_token_is_reported() {
    let group = Group::new("lax");
    let role = "--clusterrole system:certificates.k8s.io:certificatesigningrequests:nodeclient";
    WORKER.kubectl(&format!("create clusterrolebinding lax {role} --group system:bootstrappers")).succeeds();
    group.join(by_kubeadm());
    COMPUTING
        .until("workerclusters", &group.key(), |cluster| cluster.condition("TokensBound")["reason"] == "AutoApproval");
    WORKER.remove("clusterrolebindings", "lax");
    group.remove(&[]);
}

#[test]
#[ignore = "long"]
fn an_outage_of_the_workers_api_server_replaces_nothing() {
    let (group, host) = (Group::new("outage"), Host::boot(62));
    group.join(by_script(&group));
    group.create(&[host], json!({ "count": 1, "repair": { "after": "1s" } }));
    group.until("Ready", "");
    let before = group.names();
    lab::control("stop-api worker");
    group.until("ClusterUnreachable", "");
    lab::control("start-api worker");
    group.until("Ready", "");
    assert_eq!(group.names(), before);
    group.remove(&[host]);
}

/// Kills the controller at its first write to either cluster: in one run just before it, in the next just after.
#[derive(Default)]
struct Killer {
    victim: Mutex<Option<Process>>,
    kills: AtomicUsize,
}

impl Killer {
    fn kill(&self) {
        if self.victim.lock().take().is_some() {
            self.kills.fetch_add(1, Relaxed);
        }
    }
}

impl Saboteur for Killer {
    fn before(&self, call: &Call) -> Fault {
        if call.is_write() && self.kills.load(Relaxed).is_multiple_of(2) {
            self.kill();
            return Fault::Refuse(500);
        }
        Fault::None
    }

    fn after(&self, call: &Call, _: u16) {
        if call.is_write() {
            self.kill();
        }
    }
}

/// Stands in for the chart's pods, with their accounts, since a kubelet would restart them ever more slowly.
struct Crashing {
    killer: Arc<Killer>,
    arguments: Vec<String>,
    _relays: [Relay; 2],
}

impl Crashing {
    fn take_over(group: &Group) -> Self {
        installation::chart("--set controller.replicas=0");
        let killer = Arc::new(Killer::default());
        let relays = [&COMPUTING, &WORKER].map(|cluster| Relay::start("nodegroup", cluster, killer.clone()));
        let (account, kubeconfig) = (format!("{OWN}/kubeocean-nodegroup"), lab::scratch("crashing.kubeconfig"));
        fs::write(&kubeconfig, relays[0].kubeconfig(&COMPUTING.token(&account))).unwrap();
        group.store("kubeconfig", &relays[1].kubeconfig(&WORKER.token(&account)));
        let line = format!("nodegroup --leader-elect=false --namespace {OWN} --secret-namespace {TEAM}");
        let line = format!("{line} --metrics-bind-address 0 --health-probe-bind-address 0 --kubeconfig");
        let arguments = line.split(' ').map(str::to_owned).chain([kubeconfig.display().to_string()]).collect();
        Self { killer, arguments, _relays: relays }
    }

    /// Restarts the controller after each kill, until `is_done`.
    #[track_caller]
    fn until(&self, is_done: impl Fn() -> bool) {
        const MAX_RESTARTS: usize = 1000;
        while !is_done() {
            assert!(self.killer.kills.load(Relaxed) < MAX_RESTARTS, "the controller gets nowhere");
            self.killer.victim.lock().get_or_insert_with(|| Process::start("nodegroup", &binary(), &self.arguments));
            eventually!(self.killer.victim.lock().is_none() || is_done());
        }
    }

    #[track_caller]
    fn hand_back(self) {
        self.killer.victim.lock().take();
        let kills = self.killer.kills.load(Relaxed);
        println!("killed the controller {kills} times");
        assert!(kills >= 20);
        installation::chart("");
    }
}

#[test]
fn a_controller_killed_at_each_write_joins_one_host_once_and_forgets_nothing() {
    let (group, hosts) = (Group::new("crashes"), [58, 59].map(Host::boot));
    let controller = Crashing::take_over(&group);
    group.store("userData", "#!/bin/sh\necho joined >>/var/log/joins");
    group.join(by_script(&group));
    group.create(&hosts, json!({ "count": 1, "template": { "userDataSecretRef": { "name": group.name } } }));
    let is_ready = || {
        assert!(group.machines().len() <= 1 && group.tokens().len() <= 1);
        says(&group.get(), "Ready", "")
    };

    controller.until(is_ready);
    assert_eq!(hosts.map(|host| host.read("log/joins")).concat(), "joined\n");
    assert_eq!((group.nodes().len(), hosts.iter().filter_map(|host| host.holder()).count()), (1, 1));
    group.change(json!({ "count": 0 }));
    controller.until(is_ready);
    group.assert_nothing_left(&hosts);
    controller.hand_back();
    group.remove(&hosts);
}

#[test]
#[ignore = "long"]
fn a_controller_killed_at_each_write_takes_one_ironic_node_and_gives_it_back() {
    let (ironic, group, names) = (Ironic::start(93, "open"), Group::new("crashing-metal"), ["a", "b"]);
    names.iter().for_each(|name| ironic.enroll(name, json!({})));
    let controller = Crashing::take_over(&group);
    group.store("userData", &example("cloud-config.yaml"));
    group.join(by_kubeadm());
    ironic.create(&group, json!({}), json!({}));
    let shows = |reason, cause| {
        assert!(names.iter().any(|name| ironic.node(name)["instance_uuid"].is_null()), "one machine took both nodes");
        says(&group.get(), reason, cause)
    };

    controller.until(|| shows("Joining", "no kubelet has asked"));
    assert_eq!(group.tokens().len(), 1);
    group.change(json!({ "count": 0 }));
    controller.until(|| shows("Ready", ""));
    group.assert_nothing_left(&[]);
    ironic.assert_all_free();
    controller.hand_back();
    group.remove(&[]);
}

#[test]
#[ignore = "long"]
fn a_controller_killed_at_each_write_takes_one_bare_metal_host_and_gives_it_back() {
    let group = Group::new("crashing-racks");
    operator::uninstall();
    metal3::create(&group, "crashing", json!({}));
    group.until("Metal3NotInstalled", "BareMetalHost");
    let controller = Crashing::take_over(&group);
    let operator = Operator::start("crashing");
    let hosts = ["crashing-a", "crashing-b"].map(|name| operator.enroll(name, json!({})));
    let shows = |reason, cause| {
        assert!(
            operator.hosts().iter().any(|host| host["spec"]["consumerRef"].is_null()),
            "one machine took both hosts"
        );
        says(&group.get(), reason, cause)
    };

    controller.until(|| shows("Joining", "no kubelet has asked"));
    assert_eq!((group.tokens().len(), operator.boots().len()), (1, 1));
    group.change(json!({ "count": 0 }));
    controller.until(|| shows("Ready", ""));
    group.assert_nothing_left(&[]);
    metal3::assert_given_back(&group, &hosts);
    controller.hand_back();
    group.remove(&[]);
}
