//! The chart in both of its roles, installed as the manual says.

use std::sync::LazyLock;

use super::prelude::*;

/// The controller's namespace.
pub const OWN: &str = "kubeocean-nodegroup";
/// The other namespace that may hold groups.
pub const TEAM: &str = "machines";
const INSTALL: &str = "upgrade --install kubeocean-nodegroup charts/kubeocean-nodegroup --create-namespace --namespace";

static WORKER_KUBECONFIG: LazyLock<String> = LazyLock::new(|| {
    WORKER.run(&format!("helm3 {INSTALL} {OWN} --set controller.enabled=false")).succeeds();
    let file = lab::scratch("nodegroup.kubeconfig");
    WORKER.run(&format!("bash hack/kubeconfig.sh kubeocean-nodegroup {OWN}")).arg(&file).succeeds();
    COMPUTING.put(&json!({ "kind": "Namespace", "metadata": { "name": TEAM } }));
    chart("");
    std::fs::read_to_string(file).unwrap()
});

/// Installs everything, once, and returns the kubeconfig that the worker gave out.
pub fn worker_kubeconfig() -> &'static str {
    &WORKER_KUBECONFIG
}

#[track_caller]
pub fn chart(options: &str) {
    let namespaces = format!("--set namespaces={{{TEAM}}} --set metal3.namespaces={{{TEAM}}}");
    COMPUTING.run(&format!("helm {INSTALL} {OWN} --reset-values {namespaces} {options}")).succeeds();
    COMPUTING.until("deployments", &format!("{OWN}/kubeocean-nodegroup"), |deployment| {
        let (wanted, pods) = (deployment["spec"]["replicas"].as_u64().unwrap(), COMPUTING.list("pods", OWN, ""));
        pods.len() as u64 == wanted && pods.iter().all(|pod| pod.is("Ready"))
    });
}

/// All that the controller has made public: its objects, Events and logs.
pub fn public_record() -> String {
    let objects =
        COMPUTING.kubectl("get workerclusters,nodegroups,workermachines,events --all-namespaces -o json").succeeds();
    let logs =
        COMPUTING.kubectl(&format!("logs -n {OWN} -l app.kubernetes.io/name=kubeocean-nodegroup --tail=-1")).succeeds();
    assert_contains(&logs, "leading");
    objects + &logs
}
