//! Installing kubeocean and binding a worker, with the tutorial's commands and files.

use std::path::PathBuf;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::{
    busy,
    cluster::Cluster,
    command::Program,
    lab::{self, COMPUTING, WORKER, WORKER2},
    nodes::{NODE1, NODE2, NODE3},
    object::{Fields, merged, yaml},
};

pub const SYSTEM: &str = "kubeocean-system";
pub const MOUNT: &str = "kubeocean-worker";
pub const POLICY: &str = "example-policy";

/// A worker, and the names under which it is bound.
pub struct Lender {
    pub cluster: &'static Cluster,
    pub binding: &'static str,
    pub cluster_id: &'static str,
    pub nodes: &'static [&'static str],
    /// One for each major version.
    pub helm: &'static str,
    /// Whether its owner allows Services and NetworkPolicies, as in the tutorial, where Kubernetes is new enough for that.
    pub consents: bool,
}

pub static FIRST: Lender = Lender {
    cluster: &WORKER,
    binding: "example-cluster",
    cluster_id: "cls-example",
    nodes: &[NODE1, NODE2],
    helm: "helm",
    consents: true,
};
pub static SECOND: Lender = Lender {
    cluster: &WORKER2,
    binding: "second",
    cluster_id: "cls-second",
    nodes: &[NODE3],
    helm: "helm3",
    consents: false,
};

/// A cluster that needs other values than the chart's has them in its `values.yaml`.
fn upgrade(cluster: &Cluster, helm: &str, chart: &str, options: &str) -> Program {
    let upgrade = cluster.run(&format!("{helm} upgrade --install --reset-values {chart} charts/{chart} {options}"));
    let values = cluster.file("values.yaml");
    if values.exists() { upgrade.arg("--values").arg(values) } else { upgrade }
}

/// Installs or upgrades the computing cluster's chart, with `options` and otherwise its defaults.
#[track_caller]
pub fn computing_chart(options: &str) {
    upgrade(&COMPUTING, "helm", "kubeocean", options).succeeds();
    rolled_out("kubeocean-manager");
}

/// Waits until a Deployment of kubeocean's has only ready pods of its newest template.
#[track_caller]
pub fn rolled_out(deployment: &str) -> Value {
    COMPUTING.until("deployments", &format!("{SYSTEM}/{deployment}"), |deployment| {
        let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
        let counts = ["replicas", "updatedReplicas", "readyReplicas"];
        let is_observed = status["observedGeneration"] == deployment["metadata"]["generation"];
        wanted.is_number() && is_observed && counts.iter().all(|count| status[count] == *wanted)
    })
}

impl Lender {
    /// Installs or upgrades the worker chart, with `options`, the owner's consent, and otherwise its defaults.
    #[track_caller]
    pub fn chart(&self, options: &str) {
        let version = yaml(&self.cluster.call("GET", "/version", None).unwrap());
        let minor: u32 = version["gitVersion"].text().split('.').nth(1).unwrap().parse().unwrap();
        let consent =
            if self.consents && minor >= 31 { "--set services.enabled=true,networkPolicy.translate=true" } else { "" };
        upgrade(self.cluster, self.helm, "kubeocean-worker", &format!("{consent} {options}")).succeeds();
    }

    /// Writes the kubeconfig of a ServiceAccount in the mount namespace.
    #[track_caller]
    pub fn kubeconfig_of(&self, account: &str) -> PathBuf {
        let file = lab::scratch(&format!("{}-{account}.kubeconfig", self.binding));
        self.cluster.run(&format!("bash hack/kubeconfig.sh {account} {MOUNT}")).arg(&file).succeeds();
        file
    }

    #[track_caller]
    pub fn kubeconfig(&self) -> String {
        std::fs::read_to_string(self.kubeconfig_of("kubeocean-syncer")).unwrap()
    }

    pub fn secret_name(&self) -> String {
        format!("{}-kubeconfig", self.binding)
    }

    #[track_caller]
    pub fn store_secret(&self, key: &str, kubeconfig: &str) {
        let metadata = json!({ "namespace": SYSTEM, "name": self.secret_name() });
        COMPUTING.put(
            &json!({ "kind": "Secret", "metadata": metadata, "data": { key: BASE64_STANDARD.encode(kubeconfig) } }),
        );
    }

    /// The tutorial's binding, with changes to its spec.
    pub fn binding_with(&self, spec: Value) -> Value {
        let own = json!({ "clusterID": self.cluster_id, "secretRef": { "name": self.secret_name() } });
        let own = json!({ "metadata": { "name": self.binding }, "spec": own });
        merged(merged(yaml(&lab::read("examples/binding.yaml")), own), json!({ "spec": spec }))
    }

    /// The tutorial's policy that is always open, with changes to its spec.
    pub fn policy_with(&self, name: &str, spec: Value) -> Value {
        let own = json!({ "metadata": { "name": name }, "spec": { "cluster": self.binding } });
        merged(merged(yaml(&lab::read("examples/policy-always.yaml")), own), json!({ "spec": spec }))
    }

    #[track_caller]
    pub fn set_policy(&self, spec: Value) {
        self.cluster.put(&self.policy_with(POLICY, spec));
    }

    pub fn vnode(&self, node: &str) -> String {
        format!("vnode-{}-{node}", self.cluster_id)
    }

    pub fn vnodes(&self) -> Vec<Value> {
        COMPUTING.list("nodes", "", &format!("kubeocean.io/cluster-binding={}", self.binding))
    }

    /// The Deployment of the `syncer` or the `proxier`.
    pub fn deployment(&self, component: &str) -> String {
        format!("kubeocean-{component}-{}", self.cluster_id)
    }

    /// The pods of the `syncer` or the `proxier` that are not being deleted.
    pub fn servers(&self, component: &str) -> Vec<Value> {
        let labels = format!("kubeocean.io/cluster-binding={},app.kubernetes.io/component={component}", self.binding);
        COMPUTING
            .list("pods", SYSTEM, &labels)
            .into_iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .collect()
    }

    /// Waits until the binding is Ready, and its servers have stopped changing.
    #[track_caller]
    pub fn until_ready(&self) {
        COMPUTING.until("clusterbindings", self.binding, |binding| {
            binding.is("Ready") && binding.condition("Ready")["observedGeneration"] == binding["metadata"]["generation"]
        });
        ["syncer", "proxier"].iter().for_each(|component| _ = rolled_out(&self.deployment(component)));
    }

    /// Waits until each node's vnode is Ready, takes pods, and is served by a proxier that stays.
    #[track_caller]
    pub fn until_open(&self) {
        for node in self.nodes {
            COMPUTING.until("nodes", &self.vnode(node), |vnode| {
                let address = &vnode["status"]["addresses"].entry("type", "InternalIP")["address"];
                vnode.is("Ready")
                    && vnode.taints() == ["kubeocean.io/vnode:NoSchedule"]
                    && self.servers("proxier").iter().any(|proxier| proxier["status"]["podIP"] == *address)
            });
        }
    }

    /// From any state to the tutorial's end, with a policy that is always open.
    #[track_caller]
    pub fn lend(&self) {
        self.chart("");
        if lab::is_busy() {
            busy::restore_owners_rules(self.cluster);
        }
        self.store_secret("kubeconfig", &self.kubeconfig());
        COMPUTING.until("clusterbindings", self.binding, |binding| binding["metadata"]["deletionTimestamp"].is_null());
        COMPUTING.put(&self.binding_with(json!({})));
        for other in self.cluster.names("resourceleasingpolicies", "", "").iter().filter(|name| *name != POLICY) {
            self.cluster.remove("resourceleasingpolicies", other);
        }
        self.set_policy(json!({}));
        for node in self.nodes {
            self.cluster.patch("nodes", node, json!({ "metadata": { "labels": { "kubeocean.io/role": "worker" } } }));
            // Outside the lab, a taint or a cordon is someone else's.
            if lab::is_lab() {
                self.cluster.patch("nodes", node, json!({ "spec": { "unschedulable": null, "taints": null } }));
            }
        }
        self.until_ready();
        self.until_open();
    }

    /// The millicores of a node that the owner's pods leave.
    pub fn unrequested_cpu(&self, node: &str) -> i64 {
        let is_owners = |pod: &Value| {
            let is_finished = ["Succeeded", "Failed"].contains(&pod.phase());
            pod["spec"]["nodeName"] == node && pod["metadata"]["namespace"] != MOUNT && !is_finished
        };
        let request = |pod: Value| {
            let sidecars =
                pod["spec"]["initContainers"].items().iter().filter(|init| init["restartPolicy"] == "Always");
            let containers = pod["spec"]["containers"].items().iter().chain(sidecars);
            containers.map(|container| container["resources"]["requests"]["cpu"].millicores()).sum::<i64>()
        };
        let requested: i64 = self.cluster.list("pods", "", "").into_iter().filter(is_owners).map(request).sum();
        self.cluster.get("nodes", node)["status"]["allocatable"]["cpu"].millicores() - requested
    }

    /// The physical pod of a virtual one, or null.
    pub fn physical(&self, pod: &Value) -> Value {
        let points_back = |found: &Value| found["metadata"]["annotations"]["kubeocean.io/virtual-pod-uid"] == pod.uid();
        let labels = format!("kubeocean.io/virtual-namespace={}", pod["metadata"]["namespace"].text());
        self.cluster.list("pods", MOUNT, &labels).into_iter().find(points_back).unwrap_or_default()
    }

    /// The objects of one kind that a binding made in the mount namespace.
    pub fn made(&self, resource: &str) -> Vec<Value> {
        self.cluster.list(resource, MOUNT, "kubeocean.io/binding-uid")
    }
}
