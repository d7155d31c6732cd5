//! The sizes `small` and `full`: one binding, taken through every step in turn.

mod baseline;
mod edge;
mod idling;
mod memory;
mod owner;
mod pods;
mod restart;
mod rig;
mod scrapes;
mod services;
mod tutorial;

use std::path::Path;

use self::rig::Rig;
use crate::{
    contender::Contender,
    patience::{Outcome, Unfinished},
    report::{Report, progress},
    scale::scaled,
};

type Step<'a> = &'a dyn Fn(&mut Rig, &mut Report) -> Outcome;

pub fn measure(contender: Contender, is_full: bool, baseline: Option<&Path>, report: &mut Report) {
    progress("Installing and binding");
    // The Go syncer runs without a manager, a proxier and an election, and mirrors no Services.
    let (all, not_go, ours) = (true, !contender.is_go(), contender.is_ours());
    let mut rig = Rig::start(contender, is_full);
    services::add(&rig);
    let mut run = |&(name, applies, step): &(&str, bool, Step)| {
        !applies
            || report.step(name, |report| match rig.syncer.process.ending() {
                Some(code) => Err(Unfinished(format!("a syncer that has ended with {code}"))),
                None => step(&mut rig, report),
            })
    };
    let preparations: [(_, _, Step); _] = [
        ("The tutorial's size", all, &tutorial::resident),
        ("Adding nodes and the owner's pods", all, &|rig, _| rig.grow(scaled(if is_full { 1000 } else { 100 }))),
    ];
    let steps: [(_, _, Step); _] = [
        ("Mirroring Services", not_go, &services::mirror),
        ("Idling without leased pods", all, &idling::before_pods),
        ("A burst of leased pods", all, &pods::burst),
        ("20 pods a second", all, &pods::latency),
        ("Changes of an endpoint", not_go, &services::endpoint_delay),
        ("Idling", all, &idling::with_pods),
        ("Removing pods", all, &pods::removal),
        ("The owner's pods come and go", all, &owner::follow),
        ("A window's edge", all, &edge::measure),
        ("Unrelated Secrets", all, &memory::unrelated_secrets),
        ("Scraping the syncer", ours, &scrapes::syncer),
        ("Restarting the API servers", all, &memory::relist),
        ("Scraping every vnode", ours, &scrapes::vnodes),
        ("Restarting the syncer", all, &restart::cold),
        ("Killing the leader", ours, &restart::failover),
        ("Unrelated Services", all, &services::unrelated),
        // Last, since another version may rewrite what ours has made.
        ("Beside the baseline", baseline.is_some(), &|rig, report| baseline::compare(baseline.unwrap(), rig, report)),
    ];
    if preparations.iter().all(&mut run) {
        steps.iter().for_each(|step| _ = run(step));
    }
}
