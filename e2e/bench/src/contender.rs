//! Whose syncer is measured, and how a worker is bound for it.

use kubeocean_e2e::{
    install::{Lender, MOUNT},
    local,
    prelude::*,
};

use crate::{
    go::Go,
    servers::{self, Access, Server},
};

pub enum Contender {
    Ours,
    /// A shell command's syncer, with our charts, manager and proxier.
    Command(String),
    Go(Go),
}

impl Contender {
    pub fn is_ours(&self) -> bool {
        matches!(self, Self::Ours)
    }

    pub fn is_go(&self) -> bool {
        matches!(self, Self::Go(_))
    }

    /// Prepares the clusters, and returns the manager if there is one.
    pub fn install(&self) -> Option<Server> {
        if let Self::Go(go) = self {
            go.install();
            return None;
        }
        local::install_without_pods();
        Some(servers::manager())
    }

    /// Admits a borrower to the worker, and binds it to the nodes that `selector` picks.
    pub fn bind(&self, lender: &Lender, mount: &str, selector: Value) {
        if !self.is_go() {
            install_worker_chart(lender, mount);
        }
        // The manager uses another account, so that its calls are not counted as the syncer's.
        lender.store_secret("kubeconfig", &std::fs::read_to_string(WORKER.file("admin.kubeconfig")).unwrap());
        COMPUTING.create(&lender.binding_with(json!({ "mountNamespace": mount, "nodeSelector": selector })));
        if !self.is_go() {
            COMPUTING.until("clusterbindings", lender.binding, |binding| binding.is("Connected"));
        }
    }

    pub fn start_syncer(&self, lender: &Lender, access: &Access) -> Server {
        match self {
            Self::Ours => servers::syncer(&local::binary(), lender, access),
            Self::Command(command) => servers::command(command, lender, access),
            Self::Go(go) => go.start(lender, access),
        }
    }
}

fn install_worker_chart(lender: &Lender, mount: &str) {
    if mount == MOUNT {
        lender.chart("");
    } else {
        let values = format!("borrower={},namespace.name={mount}", lender.binding);
        let consent = "services.enabled=true,networkPolicy.translate=true";
        WORKER.run(&format!("helm install {mount} charts/kubeocean-worker --set {values},{consent}")).succeeds();
    }
}
