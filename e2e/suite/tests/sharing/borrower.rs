//! The two borrowers, bound with `kubeocean bind`, and what the owner and a holder of their credentials can run.

use std::fs;

use kubeocean_e2e::{install::FIRST, local};

use crate::prelude::*;

pub struct Borrower {
    pub home: &'static Cluster,
    /// Of its binding, and of its policy.
    pub name: &'static str,
    pub cluster_id: &'static str,
    pub mount: &'static str,
    pub guard: &'static str,
    /// The second computing cluster has no DNS.
    network: &'static str,
}

pub static OLDER: Borrower = Borrower {
    home: &COMPUTING,
    name: "analytics",
    cluster_id: "cls-a",
    mount: "kubeocean-worker",
    guard: "default/kubeocean-guard",
    network: "Flat",
};
pub static YOUNGER: Borrower = Borrower {
    home: &WORKER2,
    name: "builds",
    cluster_id: "cls-b",
    mount: "kubeocean-worker-builds",
    guard: "default/kubeocean-guard-kubeocean-worker-builds",
    network: "Isolated",
};

/// Both are bound and open with no pod, and each is lent 800m of each node, whatever the test before left.
pub fn start() {
    WORKER.kubectl("label --overwrite node node1 node2 kubeocean.io/role=worker").succeeds();
    for borrower in [&OLDER, &YOUNGER] {
        if WORKER.get("deployments", borrower.guard).is_null() {
            borrower.bind("").succeeds();
        }
        WORKER.patch("deployments", borrower.guard, yaml("spec: {replicas: 1}"));
        WORKER.kubectl(&format!("-n {} delete pods --all --grace-period 1", borrower.mount)).succeeds();
        borrower.set_policy(json!({}));
    }
    owner("resume").succeeds();
    for (borrower, node) in [(&OLDER, NODE1), (&OLDER, NODE2), (&YOUNGER, NODE1), (&YOUNGER, NODE2)] {
        borrower.until_lent(node, "800m");
        borrower.until_admitted(node, Ok(()));
    }
}

/// The command line with only the worker's kubeconfig.
pub fn owner(arguments: &str) -> Program {
    WORKER.run(&format!("{} {arguments}", local::binary().display()))
}

impl Borrower {
    /// The command line with the kubeconfigs of this borrower's cluster and of the worker.
    pub fn kubeocean(&self, arguments: &str) -> Program {
        let kubeconfigs = [self.home, &WORKER].map(|cluster| cluster.file("admin.kubeconfig"));
        owner(&format!("{arguments} --worker-context worker"))
            .env("KUBECONFIG", std::env::join_paths(kubeconfigs).unwrap())
    }

    pub fn bind(&self, more: &str) -> Program {
        let Self { cluster_id, network, .. } = self;
        let options = format!("--cluster-id {cluster_id} --network {network} --worker-set guard.enabled=true {more}");
        self.kubeocean(&format!("bind {options} -f -")).input(self.policy_with(json!({})).to_string())
    }

    pub fn policy_with(&self, spec: Value) -> Value {
        let lent = yaml(
            "nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: kubeocean.io/role, operator: Exists}]}]}",
        );
        let own = json!({ "cluster": self.name, "gracefulReclaimPeriodSeconds": 2, "maxTerminationGraceSeconds": 3 });
        FIRST.policy_with(self.name, [lent, lending("800m"), own, spec].into_iter().reduce(merged).unwrap())
    }

    /// Waits until the syncer has read it.
    #[track_caller]
    pub fn set_policy(&self, spec: Value) {
        let generation = WORKER.put(&self.policy_with(spec))["metadata"]["generation"].clone();
        WORKER.until(POLICIES, self.name, |policy| policy.condition("Active")["observedGeneration"] == generation);
    }

    pub fn vnode(&self, node: &str) -> String {
        format!("vnode-{}-{node}", self.cluster_id)
    }

    #[track_caller]
    pub fn until_lent(&self, node: &str, cpu: &str) {
        self.home.until("nodes", &self.vnode(node), |vnode| {
            vnode.is("Ready") && vnode.taints().len() == 1 && vnode["status"]["allocatable"]["cpu"] == cpu
        });
    }

    #[track_caller]
    pub fn until_closed(&self, node: &str) -> Value {
        self.home.until("nodes", &self.vnode(node), |vnode| vnode.taints().len() > 1)
    }

    /// kubectl in the mount namespace, with nothing but this borrower's credential for the worker.
    pub fn kubectl(&self, arguments: &str) -> Program {
        let file = lab::scratch(&format!("{}.kubeconfig", self.name));
        let token = WORKER.token(&format!("{}/kubeocean-syncer", self.mount));
        fs::write(&file, WORKER.kubeconfig_for(&WORKER.server(), &token)).unwrap();
        Program::new(&format!("kubectl --namespace {} {arguments}", self.mount)).env("KUBECONFIG", file)
    }

    /// The worker's answer to a merge patch with the credential. kubectl would read the object first.
    pub fn patch(&self, path: &str, patch: &Value) -> String {
        let token = WORKER.token(&format!("{}/kubeocean-syncer", self.mount));
        let curl =
            Program::new("curl --silent --noproxy * -X PATCH -H Content-Type:application/merge-patch+json --cacert");
        let curl =
            curl.arg(WORKER.file("ca.crt")).arg("--oauth2-bearer").arg(token).arg("--data").arg(patch.to_string());
        curl.arg(WORKER.server() + path).succeeds()
    }

    /// Creates a [`clinging`] pod in the worker, with the credential and past the syncer.
    pub fn create(&self, options: &str, name: &str, spec: Value) -> Program {
        let class = self.mount.replace("kubeocean-worker-", "kubeocean-leased-kubeocean-worker-");
        let class = if class == self.mount { "kubeocean-leased" } else { &class };
        let container = json!({ "name": "main", "image": IMAGE });
        let base = json!({ "priorityClassName": class, "terminationGracePeriodSeconds": 3, "containers": [container] });
        let spec = merged(merged(base, clinging(name)), spec);
        let metadata = json!({ "name": name, "labels": { "kubeocean.io/binding-uid": "none" } });
        let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec });
        self.kubectl(&format!("create {options} -f -")).input(pod.to_string())
    }

    /// Waits until admission takes a pod for that node, or refuses it with those words.
    #[track_caller]
    pub fn until_admitted(&self, node: &str, expected: Result<(), &str>) {
        let attempt = || self.create("--dry-run=server", "trial", json!({ "nodeName": node })).attempt();
        _ = wait::until(&format!("admission to {node} to be {expected:?}"), attempt, |outcome| {
            match (outcome, expected) {
                (Err(refusal), Err(words)) => refusal.contains(words),
                (outcome, expected) => outcome.is_ok() && expected.is_ok(),
            }
        });
    }
}

fn mark(name: &str) -> String {
    format!("sharing-{}-{name}.", std::process::id())
}

/// Changes to a pod's spec that make it tolerate everything and ignore SIGTERM. [`is_running`] finds its process.
pub fn clinging(name: &str) -> Value {
    let command = ["sh", "-c", "trap '' TERM; echo private; while :; do sleep 1; done", &mark(name)];
    json!({ "tolerations": [{ "operator": "Exists" }], "containers": [{ "command": command }] })
}

/// Asks the kernel, which all the lab's nodes share, and no API server.
pub fn is_running(name: &str) -> bool {
    let mut commands = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
    commands.any(|command| command.starts_with("sh\0") && command.contains(&mark(name)))
}

/// The first computing cluster's API server is off until this is dropped, and so its syncer does nothing.
pub struct Outage(());

impl Outage {
    pub fn begin() -> Self {
        // A syncer that has lost only its API server would go on reclaiming for a while.
        for (component, name) in [("manager", "manager"), ("syncer", "syncer-cls-a")] {
            COMPUTING.patch("deployments", &format!("kubeocean-system/kubeocean-{name}"), yaml("spec: {replicas: 0}"));
            let selector = format!("app.kubernetes.io/component={component}");
            eventually_eq!(COMPUTING.names("pods", "kubeocean-system", &selector), [""; 0]);
        }
        lab::control("stop-api computing");
        Self(())
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        lab::control("start-api computing");
        COMPUTING.kubectl("-n kubeocean-system scale --replicas 2 deployment kubeocean-manager").succeeds();
    }
}
