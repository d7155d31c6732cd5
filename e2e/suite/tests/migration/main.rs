//! Takes over a running installation of the Go kubeocean. `e2e/suite/migration.sh` prepares and runs this.
//!
//! It has two workers. One is migrated in one go, and the other with an interruption after every write.

#![cfg(test)]

mod go;
mod interruption;
mod manual;
mod traces;
mod workload;

use kubeocean_e2e::{
    install::{FIRST, Lender, SECOND, SYSTEM},
    prelude::*,
};

use crate::{interruption::Interrupted, workload::Workload};

static LENDERS: [&Lender; 2] = [&SECOND, &FIRST];

#[test]
fn the_manuals_steps_take_over_the_go_kubeocean_and_restart_no_container() {
    println!("installing the Go kubeocean");
    go::install();
    LENDERS.iter().for_each(|lender| go::bind(lender));
    LENDERS.iter().for_each(|lender| lender.until_open());
    let _owners = LENDERS.map(traces::dress_node);
    let team = Namespace::new();
    workload::set_shared_value(&team, "first");
    let workloads = LENDERS.map(|lender| Workload::start(lender, &team));
    for workload in &workloads {
        workload.settle();
        workload.assert_sees("app", "first");
        traces::until_the_vnode_is_dressed(workload.lender);
        assert_eq!(go::servers(workload.lender).len(), 2);
    }
    let identities = workloads.each_ref().map(Workload::identities);
    let assert_kept = || workloads.iter().zip(&identities).for_each(|(workload, before)| workload.assert_kept(before));
    let tokens = workloads.each_ref().map(Workload::tokens);

    println!("upgrading the charts");
    for workload in &workloads {
        let review = manual::dry_run(workload.lender);
        println!("{review}");
        for part in [&workload.name("on-host"), &workload.name("doomed"), traces::POOL, "6 physical pods"] {
            assert_contains(&review, part);
        }
        manual::upgrade_worker(workload.lender);
        workload.create("late", json!({}));
    }
    manual::upgrade_computing_cluster(&FIRST);

    println!("migrating");
    let [at_once, in_pieces] = &workloads;
    let lease = || COMPUTING.get("leases", &format!("{SYSTEM}/{}", at_once.lender.deployment("syncer")));
    let held = lease();
    manual::migrate(at_once.lender).succeeds();
    assert_ne!(COMPUTING.get("clusterbindings", at_once.lender.binding).condition("Ready")["reason"], "NameTaken");
    assert!(held.is_object() && lease().uid() != held.uid(), "our syncer has to wait for the Go one's Lease to expire");
    traces::undress_node(at_once.lender);
    COMPUTING.delete("pods", &team.key(&at_once.name("doomed")));
    migrate_in_pieces(in_pieces, &team);

    println!("using ours");
    for workload in &workloads {
        workload.lender.until_ready();
        workload.lender.until_open();
        assert_eq!(go::servers(workload.lender), [Value::Null; 0]);
        traces::assert_the_worker_is_ours(workload.lender);
        team.gone(&workload.name("doomed"));
        team.ready(&workload.name("late"));
    }
    traces::assert_the_users_objects_are_clean(&team);
    assert_kept();
    workloads.iter().for_each(|workload| workload.assert_sees("app", "meanwhile"));
    let tokens = [0, 1].map(|index| workloads[index].assert_tokens_are_renewed(&tokens[index]));
    // It finds nothing left to do, and leaves our servers alone.
    let servers = || COMPUTING.names("pods", SYSTEM, "");
    let running = servers();
    manual::migrate(&FIRST).succeeds();
    workload::set_shared_value(&team, "last");
    workloads.iter().for_each(|workload| workload.assert_a_new_pod_runs("last"));
    workloads.iter().for_each(|workload| workload.assert_sees("app", "last"));
    assert_eq!(servers(), running);

    println!("waiting for the next tokens");
    workloads.iter().zip(&tokens).for_each(|(workload, old)| workload.assert_short_token_is_renewed_again(old));
    assert_kept();
    workloads.iter().for_each(Workload::assert_the_controllers_noticed_nothing);

    println!("deleting the pods, and unbinding");
    // One of the Go kubeocean's finalizers would hold the namespace.
    COMPUTING.remove("namespaces", &team.name);
    for workload in &workloads {
        eventually_eq!(workload.in_the_worker(), [""; 0]);
        COMPUTING.remove("clusterbindings", workload.lender.binding);
        assert_eq!(workload.lender.vnodes(), [Value::Null; 0]);
    }
}

/// Once the Go servers have stopped, things change that neither syncer is there to see.
fn migrate_in_pieces(workload: &Workload, team: &Namespace) {
    let migration = Interrupted::new(workload.lender);
    // The first two writes scale the Go Deployments down.
    assert!(migration.run() && migration.run());
    eventually_eq!(go::servers(workload.lender).len(), 0);
    traces::undress_node(workload.lender);
    workload::set_shared_value(team, "meanwhile");
    COMPUTING.delete("pods", &team.key(&workload.name("doomed")));
    team.until("pods", &workload.name("app"), |pod| !pod.is("Ready"));
    while migration.run() {}
    println!("{} interruptions", migration.count());
}
