//! What the first binding's servers receive and spend while pods come and go.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use kubeocean_e2e::{nodes::REAL_NODE, prelude::*};

use super::{Fleet, tap::MARK};
use crate::{
    idle::HEARTBEAT_SECONDS,
    kernel,
    load::{self, TEAM},
    observer::Milestone,
    patience::{Outcome, Unfinished},
    report::Report,
    scale::scaled,
};

const PODS: usize = 300;

/// Creates pods with the tap's mark in the leased pods' namespace, and deletes them once they run.
fn churn(fleet: &Fleet, prefix: &str, count: usize, pod: impl Fn(&str, usize) -> Value) -> Outcome {
    let path = load::pods_path(TEAM);
    fleet.computing.flood("POST", count, |index| {
        let pod = pod(&format!("{prefix}{index}"), index);
        (path.clone(), merged(pod, json!({ "metadata": { "labels": { "churn": MARK } } })))
    });
    fleet.observer.until(Milestone::Running, prefix, count)?;
    fleet.computing.flood("DELETE", count, |index| (format!("{path}/{prefix}{index}"), Value::Null));
    fleet.observer.until(Milestone::Removed, prefix, count).map(drop)
}

/// For each server: marked events and KiB from the computing cluster, KiB from the worker, and milliseconds of CPU.
fn counters(fleet: &Fleet) -> Vec<[f64; 4]> {
    let servers = fleet.members[0].servers.iter().zip(&fleet.taps);
    Vec::from_iter(servers.map(|((_, server), [home, worker])| {
        [home.marks(), home.bytes() / 1024.0, worker.bytes() / 1024.0, kernel::cpu(server.pid()) * 1000.0]
    }))
}

/// Compares the churn with an idle period that is as long.
fn measure(
    fleet: &Fleet,
    report: &mut Report,
    title: &str,
    prefix: &str,
    pod: impl Fn(&str, usize) -> Value,
) -> Outcome {
    let (before, started) = (counters(fleet), Instant::now());
    churn(fleet, prefix, scaled(PODS), pod)?;
    // With a few seconds for a server that lags.
    let period = Duration::from_secs((started.elapsed().as_secs() + 3).next_multiple_of(HEARTBEAT_SECONDS as u64));
    sleep(period.saturating_sub(started.elapsed()));
    let between = counters(fleet);
    sleep(period);
    let after = counters(fleet);

    for (index, (server, _)) in fleet.members[0].servers.iter().enumerate() {
        let (before, between, after) = (before[index], between[index], after[index]);
        report.at_most(&format!("{title}: {server}'s events from home"), after[0] - before[0], "", 0.0);
        for (at, name, unit) in [(1, "bytes from home", "KiB"), (2, "bytes from the worker", "KiB"), (3, "CPU", "ms")] {
            let (busy, idle) = (between[at] - before[at], after[at] - between[at]);
            report.beside(&format!("{title}: {server}'s {name}"), busy, unit, idle, None);
        }
    }
    Ok(())
}

pub fn on_real_nodes(fleet: &Fleet, report: &mut Report) -> Outcome {
    measure(fleet, report, "Churn on real nodes", "real-", |name, _| load::lone_pod(name, REAL_NODE))
}

pub fn on_other_vnodes(fleet: &Fleet, report: &mut Report) -> Outcome {
    let others = &fleet.members[1..];
    measure(fleet, report, "Churn on other vnodes", "other-", |name, index| {
        others[index % others.len()].pod(name, index / others.len())
    })
}

/// The syncer must hear of these, or the tap is blind and its zeros mean nothing.
pub fn on_own_vnodes(fleet: &Fleet, report: &mut Report) -> Outcome {
    const PODS: usize = 10;
    let before = counters(fleet)[0][0];
    churn(fleet, "mine-", PODS, |name, index| fleet.members[0].pod(name, index))?;
    let per_pod = (counters(fleet)[0][0] - before) / PODS as f64;
    if per_pod < 1.0 {
        return Err(Unfinished("the tap, which missed the binding's own pods".to_owned()));
    }
    report.note("Churn on own vnodes: syncer's events and answers per pod", per_pod, "");
    Ok(())
}
