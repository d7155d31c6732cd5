//! The commands of `docs/operations/migrating.md`, read from that page and run as they stand there.

use std::fs;

use kubeocean_e2e::{
    install::{Lender, POLICY},
    local,
    prelude::*,
};

use crate::go;

/// The commands of one of the page's shell blocks, without their comments.
fn block(index: usize) -> Vec<String> {
    let page = lab::read("docs/operations/migrating.md");
    let block = page.split("```sh\n").nth(index + 1).unwrap().split("```").next().unwrap();
    let commands = block.lines().map(|line| line.split('#').next().unwrap().trim().to_owned());
    commands.filter(|command| !command.is_empty()).collect()
}

/// A command of the page, with its placeholders filled in.
fn program(command: &str, lender: &Lender) -> Program {
    let file = |name: &str, content: Value| {
        fs::write(lab::scratch(name), content.to_string()).unwrap();
        lab::scratch(name).display().to_string()
    };
    let fill = |(index, word): (usize, &str)| match word {
        "kubeocean" if index == 0 => local::binary().display().to_string(),
        "helm" if is_for_a_worker(command) => lender.helm.to_owned(),
        "NAME" => lender.binding.to_owned(),
        "W" => lender.cluster.name.to_owned(),
        "C" => COMPUTING.name.to_owned(),
        "values.yaml" => file(word, go::kept_values()),
        "worker-values.yaml" => file(word, yaml("persistentVolumes: {enabled: true}")),
        "policies.yaml" => file(word, lender.policy_with(POLICY, json!({}))),
        _ => word.to_owned(),
    };
    let mut words = command.split_whitespace().enumerate().map(fill);
    let files = [&COMPUTING, lender.cluster].map(|cluster| cluster.file("admin.kubeconfig"));
    let program = Program::new("env").arg(words.next().unwrap());
    words.fold(program, Program::arg).env("KUBECONFIG", std::env::join_paths(files).unwrap())
}

fn is_for_a_worker(command: &str) -> bool {
    command.split_whitespace().any(|word| word == "W")
}

fn is_migrate(command: &str) -> bool {
    command.starts_with("kubeocean migrate")
}

pub fn dry_run(lender: &Lender) -> String {
    let [command] = block(0).try_into().unwrap();
    program(&command, lender).succeeds()
}

/// The commands before `migrate` that are run for each worker.
pub fn upgrade_worker(lender: &Lender) {
    for command in block(1).iter().filter(|command| is_for_a_worker(command) && !is_migrate(command)) {
        program(command, lender).succeeds();
    }
}

/// The commands that are run once. They name no worker, so any lender will do.
pub fn upgrade_computing_cluster(any: &Lender) {
    for command in block(1).iter().filter(|command| !is_for_a_worker(command)) {
        program(command, any).succeeds();
    }
}

pub fn migrate(lender: &Lender) -> Program {
    program(&block(1).into_iter().find(|command| is_migrate(command)).unwrap(), lender)
}
