//! The Go kubeocean's syncer, and what it needs in the clusters. Its manager and proxier are not run.

use std::path::PathBuf;

use kubeocean_e2e::{
    install::{Lender, MOUNT, SYSTEM},
    local::Process,
    prelude::*,
};

use crate::{
    endpoints::Endpoints,
    load,
    servers::{Access, Server},
};

pub struct Go {
    pub binary: PathBuf,
    pub crds: PathBuf,
}

impl Go {
    pub fn install(&self) {
        for cluster in [&COMPUTING, &WORKER] {
            cluster.kubectl("apply --server-side --filename").arg(&self.crds).succeeds();
            cluster.kubectl("wait --for=condition=Established --timeout=120s crd --all").succeeds();
        }
        add_account(&COMPUTING, SYSTEM);
        add_account(&WORKER, MOUNT);
        // It starts no pod without these addresses, which it only writes into the pods.
        for (namespace, name, port) in
            [("default", "kubernetes-intranet", 443), ("kube-system", "kube-dns-intranet", 53)]
        {
            let spec = json!({ "type": "LoadBalancer", "ports": [{ "port": port }] });
            COMPUTING.create(
                &json!({ "kind": "Service", "metadata": { "namespace": namespace, "name": name }, "spec": spec }),
            );
            let status = json!({ "status": { "loadBalancer": { "ingress": [{ "ip": lab::address("0.10") }] } } });
            COMPUTING.patch("services", &format!("{namespace}/{name}/status"), status);
        }
    }

    pub fn start(&self, lender: &Lender, access: &Access) -> Server {
        // It takes the worker's credential from the binding's Secret only.
        lender.store_secret("kubeconfig", &std::fs::read_to_string(&access.worker).unwrap());
        let (endpoints, own) = (
            Endpoints::new(),
            [
                format!("--kubeconfig={}", access.home.display()),
                format!("--cluster-binding-name={}", lender.binding),
                "--leader-elect=false".to_owned(),
            ],
        );
        Server { process: Process::start("syncer", &self.binary, &[&own[..], &endpoints.flags()].concat()), endpoints }
    }
}

/// A namespace with a ServiceAccount that may do anything. It is named as ours is, so its calls are counted alike.
fn add_account(cluster: &Cluster, namespace: &str) {
    load::add_namespace(cluster, namespace);
    cluster.create(
        &json!({ "kind": "ServiceAccount", "metadata": { "namespace": namespace, "name": "kubeocean-syncer" } }),
    );
    cluster.create(&json!({
        "kind": "ClusterRoleBinding",
        "metadata": { "name": namespace },
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "kind": "ServiceAccount", "namespace": namespace, "name": "kubeocean-syncer" }],
    }));
}
