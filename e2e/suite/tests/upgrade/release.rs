//! A build's charts and image, installed with the manual's commands.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use kubeocean_e2e::{
    install::{FIRST, SYSTEM},
    prelude::*,
    wait,
};

use crate::group;

/// The manager, the syncer, the proxier and the node group controller each have two replicas.
const SERVERS: usize = 8;

pub struct Release {
    /// Has the charts and the examples.
    pub folder: PathBuf,
    /// Empty for the charts' default.
    tag: String,
    /// The program in its image.
    pub binary: Vec<u8>,
}

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this test with e2e/suite/upgrade.sh"))
}

impl Release {
    pub fn old() -> Self {
        let binary = fs::read(lab::folder().join("old/kubeocean")).unwrap();
        Self { folder: setting("KUBEOCEAN_OLD_RELEASE").into(), tag: String::new(), binary }
    }

    pub fn current() -> Self {
        let binary = fs::read(lab::folder().join("new/kubeocean")).unwrap();
        Self { folder: lab::repository().into(), tag: setting("KUBEOCEAN_NEW_TAG"), binary }
    }

    /// Installs or upgrades all three charts. The node group controller runs in the worker cluster.
    pub fn install_charts(&self) {
        self.install_charts_with("");
    }

    /// `more` is for the computing cluster's chart.
    pub fn install_charts_with(&self, more: &str) {
        let install = |cluster: &Cluster, chart: &str, options: &str| {
            let command = cluster.run(&format!("helm upgrade --install {options} {chart}"));
            command.arg(self.folder.join("charts").join(chart)).succeeds();
        };
        let image = format!("--set image.tag={}", self.tag);
        // The group's hosts lack the image.
        let placement = r"--set controller.nodeSelector.kubernetes\.io/hostname=node2";
        if self.tag.is_empty() {
            // The manual's step for going back, since another test may have upgraded.
            WORKER.remove("validatingadmissionpolicybindings", "kubeocean-crd-revision");
        }
        _ = wait::until("the worker chart", || self.install_worker_chart().attempt(), Result::is_ok);
        install(&COMPUTING, "kubeocean", &format!("{image} {more}"));
        let namespace = format!("--namespace {} --create-namespace", group::NAMESPACE);
        install(&WORKER, "kubeocean-nodegroup", &format!("{image} {placement} {namespace}"));
    }

    pub fn install_worker_chart(&self) -> Program {
        WORKER.run("helm upgrade --install kubeocean-worker").arg(self.folder.join("charts/kubeocean-worker"))
    }

    pub fn example(&self, name: &str) -> Value {
        yaml(&fs::read_to_string(self.folder.join("examples").join(name)).unwrap())
    }

    pub fn bind(&self) {
        FIRST.store_secret("kubeconfig", &FIRST.kubeconfig());
        COMPUTING.create(&self.example("binding.yaml"));
        WORKER.put(&self.example("policy-always.yaml"));
        WORKER.kubectl("label --overwrite node node1 node2 kubeocean.io/role=worker").succeeds();
        FIRST.until_ready();
        FIRST.until_open();
    }

    /// Waits until only ready servers with this release's tag are left, and compares the program of each with the image's.
    pub fn assert_every_server_runs_it(&self) {
        let tag = self.image_tag();
        let list = || [COMPUTING.list("pods", SYSTEM, ""), WORKER.list("pods", group::NAMESPACE, "")].concat();
        let is_rolled_out = |pod: &Value| {
            let has_tag = pod["spec"]["containers"][0]["image"].text().ends_with(&format!(":{tag}"));
            has_tag && pod.is("Ready") && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let look = || Vec::from_iter(list().iter().map(|pod| (pod.key(), is_rolled_out(pod))));
        wait::until(&format!("servers with the tag {tag}"), look, |servers| {
            servers.len() == SERVERS && servers.iter().all(|(_, is_rolled_out)| *is_rolled_out)
        });
        for pod in list() {
            let container = &pod["status"]["containerStatuses"][0];
            assert_eq!(container["restartCount"], 0, "{} has crashed", pod.key());
            let program = fs::read(process_of(container).join("exe")).unwrap();
            assert!(program == self.binary, "{} runs another program than the image {tag} has", pod.key());
        }
    }

    pub fn image_tag(&self) -> String {
        if !self.tag.is_empty() {
            return self.tag.clone();
        }
        yaml(&fs::read_to_string(self.folder.join("charts/kubeocean/Chart.yaml")).unwrap())["appVersion"].text().into()
    }
}

/// The folder in /proc of a container's process. Its cgroup is named after the container.
fn process_of(container: &Value) -> PathBuf {
    let id = container["containerID"].text().strip_prefix("containerd://").unwrap();
    let is_inside = |process: &Path| fs::read_to_string(process.join("cgroup")).is_ok_and(|names| names.contains(id));
    let mut processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    processes.find(|process| is_inside(process)).expect("the container has no process")
}
