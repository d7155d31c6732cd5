//! Tests that would disturb the others.

use std::{cell::Cell, fs};

use crate::{group::says, installation::TEAM, ironic::Ironic, prelude::*};

#[test]
fn a_cluster_that_approves_any_token_is_reported() {
    let group = Group::new("lax");
    let role = "--clusterrole system:certificates.k8s.io:certificatesigningrequests:nodeclient";
    WORKER.kubectl(&format!("create clusterrolebinding lax {role} --group system:bootstrappers")).succeeds();
    group.join(by_kubeadm());
    COMPUTING.until("workerclusters", &group.key(), |cluster| cluster.condition("TokensBound")["reason"] == "AutoApproval");
    WORKER.remove("clusterrolebindings", "lax");
    group.remove(&[]);
}

/// Stands in for the chart's pods, with their account, since a kubelet would restart them ever more slowly.
struct Crashing {
    kubeconfig: std::path::PathBuf,
    kills: Cell<usize>,
}

impl Crashing {
    fn take_over() -> Self {
        installation::chart("--set controller.replicas=0");
        let mut config = yaml(&fs::read_to_string(COMPUTING.file("admin.kubeconfig")).unwrap());
        let token = COMPUTING.kubectl(&format!("create token kubeocean-nodegroup --namespace {OWN}")).succeeds();
        config["users"][0]["user"] = json!({ "token": token.trim() });
        let kubeconfig = lab::scratch("crashing.kubeconfig");
        fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { kubeconfig, kills: Cell::new(0) }
    }

    /// Starts the controller, and kills it as soon as `world` shows that anything was written, over and over.
    #[track_caller]
    fn until(&self, world: impl Fn() -> Vec<String>, is_done: impl Fn() -> bool) {
        let options = "--leader-elect=false --metrics-bind-address 0 --health-probe-bind-address 0 --log-level error";
        let one_life = || {
            let before = world();
            let command = kubeocean(&format!("nodegroup {options} --namespace {OWN} --secret-namespace {TEAM} --kubeconfig"));
            let _running = command.arg(&self.kubeconfig).start();
            let began = std::time::Instant::now();
            // No pause between looks, or it would get several writes in.
            while world() == before && !is_done() && began.elapsed().as_secs() < 10 {}
            self.kills.set(self.kills.get() + 1);
            is_done()
        };
        wait::until("the controller to get there", one_life, |is_done| *is_done);
    }
}

impl Drop for Crashing {
    fn drop(&mut self) {
        println!("killed the controller {} times", self.kills.get());
        if !std::thread::panicking() {
            installation::chart("");
        }
    }
}

fn versions(group: &Group) -> Vec<String> {
    let objects = [vec![group.get()], group.machines(), group.tokens()].concat();
    objects.iter().map(|object| object["metadata"]["resourceVersion"].to_string()).collect()
}

#[test]
fn a_controller_killed_after_each_write_joins_each_host_once_and_forgets_nothing() {
    let (group, hosts) = (Group::new("crashes"), [58, 59, 60].map(Host::boot));
    let controller = Crashing::take_over();
    group.store("userData", "#!/bin/sh\necho joined >>/var/log/joins");
    group.join(by_script(&group));
    group.create(&hosts, json!({ "count": 2, "template": { "userDataSecretRef": { "name": group.name } } }));
    let world = || {
        assert!(group.machines().len() <= 2 && group.tokens().len() <= 2);
        let nodes = group.nodes().iter().map(|node| node["spec"].to_string()).collect();
        [versions(&group), nodes, hosts.map(|host| format!("{:?}", host.holder())).into()].concat()
    };

    controller.until(world, || says(&group.get(), "Ready", ""));
    assert_eq!(hosts.map(|host| host.read("log/joins")).concat(), "joined\njoined\n");
    assert_eq!((group.nodes().len(), hosts.iter().filter_map(|host| host.holder()).count()), (2, 2));
    group.change(json!({ "count": 0 }));
    controller.until(world, || says(&group.get(), "Ready", ""));
    group.assert_nothing_left(&hosts);
    assert!(controller.kills.get() >= 10, "the controller was hardly killed");
    drop(controller);
    group.remove(&hosts);
}

#[test]
#[ignore = "long"]
fn a_controller_killed_after_each_write_takes_one_ironic_node_and_gives_it_back() {
    let (ironic, group, names) = (Ironic::start(93, "open"), Group::new("crashing-metal"), ["a", "b"]);
    names.iter().for_each(|name| ironic.enroll(name, json!({})));
    let controller = Crashing::take_over();
    group.store("userData", &example("cloud-config.yaml"));
    group.join(by_kubeadm());
    ironic.create(&group, json!({}), json!({}));
    let world = || {
        let nodes = names.map(|name| ironic.node(name));
        assert!(nodes.iter().any(|node| node["instance_uuid"].is_null()), "one machine took both nodes");
        let state = |node: Value| json!([node["instance_uuid"], node["instance_info"], node["provision_state"]]).to_string();
        [versions(&group), nodes.map(state).into()].concat()
    };

    controller.until(world, || says(&group.get(), "Joining", "no kubelet has asked"));
    assert_eq!(group.tokens().len(), 1);
    group.change(json!({ "count": 0 }));
    controller.until(world, || says(&group.get(), "Ready", ""));
    group.assert_nothing_left(&[]);
    ironic.assert_all_free();
    drop(controller);
    group.remove(&[]);
}
