//! One binding of the fleet, with its own mount namespace, nodes and servers.

use kubeocean_e2e::{
    install::{Lender, MOUNT},
    prelude::*,
};

use super::partition;
use crate::{
    contender::Contender,
    load,
    servers::{self, Access, Server},
};

pub const VNODES: usize = 10;

pub struct Member {
    lender: Lender,
    mount: String,
    /// The syncer, and the proxier if there is one.
    pub servers: Vec<(&'static str, Server)>,
}

impl Member {
    pub fn bind(contender: &Contender, number: usize) -> Self {
        let name: &str = format!("b{number}").leak();
        let nodes = (number * VNODES..(number + 1) * VNODES).map(|index| &*format!("n{index}").leak());
        let nodes = &*Vec::from_iter(nodes).leak();
        let lender = Lender { cluster: &WORKER, binding: name, cluster_id: name, nodes, helm: "helm", consents: true };
        let term =
            json!({ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": nodes }] });
        // Go syncers note their mount namespace on each original, and undo each other's notes unless those agree.
        let mount = if contender.is_go() { MOUNT.to_owned() } else { format!("{MOUNT}-{name}") };
        let selector = json!({ "nodeSelectorTerms": [term] });
        for node in nodes {
            WORKER.until("nodes", node, Value::is_object);
            WORKER.patch("nodes", node, json!({ "metadata": { "labels": { partition::LABEL: name } } }));
        }
        contender.bind(&lender, &mount, selector.clone());
        WORKER.put(&lender.policy_with(name, json!({ "resourceLimits": null, "nodeSelector": selector })));
        Self { lender, mount, servers: Vec::new() }
    }

    /// `urls` gives the computing cluster's and the worker's, for the syncer and for the proxier.
    pub fn start(&mut self, contender: &Contender, urls: [[String; 2]; 2]) {
        let mut access = Access::at(&urls[0], "syncer", &self.mount);
        if contender.is_go() {
            access.worker = servers::kubeconfig(&WORKER, &partition::serve(&access.worker, self.lender.binding), "");
        }
        self.servers = vec![("syncer", contender.start_syncer(&self.lender, &access))];
        if !contender.is_go() {
            let proxier = servers::proxier(&self.lender, &Access::at(&urls[1], "proxier", &self.mount));
            self.servers.push(("proxier", proxier));
        }
    }

    pub fn start_untapped(&mut self, contender: &Contender) {
        self.start(contender, [(); 2].map(|()| [COMPUTING.server(), WORKER.server()]));
    }

    /// A pod on one of its vnodes, which take turns.
    pub fn pod(&self, name: &str, turn: usize) -> Value {
        let pod = load::lone_pod(name, &self.lender.vnode(self.lender.nodes[turn % VNODES]));
        merged(pod, json!({ "metadata": { "labels": { partition::LABEL: self.lender.binding } } }))
    }
}
