//! The running lab, which `KUBEOCEAN_LAB` names. On a user's own clusters, that folder has only their kubeconfigs.

use std::path::{Path, PathBuf};

use crate::{cluster::Cluster, command::Program};

/// Has the node `cnode`.
pub static COMPUTING: Cluster = Cluster::new("computing");
/// Has the nodes `node1` and `node2`.
pub static WORKER: Cluster = Cluster::new("worker");
/// Has the node `node3`.
pub static WORKER2: Cluster = Cluster::new("worker2");

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

pub fn folder() -> PathBuf {
    std::env::var_os("KUBEOCEAN_LAB").expect("KUBEOCEAN_LAB names no lab: run these tests with hack/test.sh").into()
}

/// False on a user's own clusters.
pub fn is_lab() -> bool {
    folder().join(".kubeocean-lab").exists()
}

/// Whether the lab was started with `--busy`.
pub fn is_busy() -> bool {
    std::fs::read_to_string(folder().join("traits")).is_ok_and(|traits| traits.contains("busy"))
}

/// An address of the lab, from its last two bytes.
pub fn address(tail: &str) -> String {
    format!("{}.{tail}", std::fs::read_to_string(folder().join("net")).unwrap().trim())
}

/// A file of the repository.
#[track_caller]
pub fn read(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

/// One JSON line for each call that a cluster's API server has recorded. It needs `--busy` or `--audit`.
#[track_caller]
pub fn audit_log(cluster: &str) -> String {
    std::fs::read_to_string(folder().join(format!("logs/{cluster}-audit.log"))).unwrap()
}

/// A path for a test's own file, which goes with the lab.
pub fn scratch(name: &str) -> PathBuf {
    let folder = folder().join("scratch");
    std::fs::create_dir_all(&folder).unwrap();
    folder.join(name)
}

/// Runs `e2e/lab/lab.sh`.
#[track_caller]
pub fn control(arguments: &str) {
    Program::new(&format!("bash e2e/lab/lab.sh {arguments}")).succeeds();
}

/// No packet passes between two clusters until this is dropped.
#[must_use]
pub struct Partition([&'static str; 2]);

impl Partition {
    pub fn between(one: &'static str, other: &'static str) -> Self {
        control(&format!("cut {one} {other}"));
        Self([one, other])
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        control(&format!("heal {}", self.0.join(" ")));
    }
}
