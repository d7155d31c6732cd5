//! The command line, as an installed binary: away from the repository, and with no other program on PATH.

mod migrate;
mod operate;

use kubeocean_e2e::local;

use crate::prelude::*;

/// With each cluster as a context of its name, and the computing cluster as the current one.
fn kubeocean(arguments: &str) -> Program {
    let files = [&COMPUTING, &WORKER, &WORKER2].map(|cluster| cluster.file("admin.kubeconfig"));
    let program = Program::new("env --chdir / PATH=").arg(local::binary());
    arguments.split_whitespace().fold(program, Program::arg).env("KUBECONFIG", std::env::join_paths(files).unwrap())
}
