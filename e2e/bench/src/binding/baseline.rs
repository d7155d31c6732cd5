//! Our syncer, and then another build's in its place, under the same load.

use std::{path::Path, time::Instant};

use kubeocean_e2e::install::{FIRST, MOUNT};

use super::{idling, restart::Markers, rig::Rig};
use crate::{
    calls::Calls,
    idle::{Idle, Meter},
    kernel,
    observer::Milestone,
    patience::Outcome,
    report::Report,
    servers::{self, Access},
};

/// The milliseconds of CPU that the syncer and the computing cluster's API server spend on a pod, net of idle.
fn start_pods(rig: &Rig, prefix: &str, idle: &Idle) -> Outcome<[f64; 2]> {
    // So many that one more garbage collection of the API server does not decide the result.
    let (count, meters) = (rig.leased_pods() / 5, [rig.meter(), idle.computing_api_server()]);
    rig.computing.flood("POST", count, |index| rig.leased(prefix, index));
    rig.observer.until(Milestone::Running, prefix, count)?;
    Calls::once_settled();
    Ok(meters.each_ref().map(Meter::read).map(|spent| spent.net / count as f64))
}

pub fn compare(binary: &Path, rig: &mut Rig, report: &mut Report) -> Outcome {
    let (ours, _) = idling::measure(rig)?;
    let our_pod = start_pods(rig, "ours-", &ours)?;

    rig.syncer.stop()?;
    let markers = Markers::write(rig, "baseline-", 2);
    rig.syncer = servers::syncer(binary, &FIRST, &Access::direct("syncer", MOUNT));
    let started = Instant::now();
    report.note(
        "Beside the baseline: its start until in step",
        (markers.until_in_step(rig)? - started).as_secs_f64(),
        "s",
    );
    report.note("Beside the baseline: its CPU until then", kernel::cpu(rig.syncer.pid()), "s");

    let (theirs, calls) = idling::measure(rig)?;
    let most = rig.is_full.then_some(theirs.cpu[0] / 2.0);
    report.beside("Beside the baseline: idle syncer CPU", ours.cpu[0], "mCPU", theirs.cpu[0], most);
    report.at_most("Beside the baseline: its own writes, Leases aside", calls.all_writes(), "", 0.0);
    ours.report_api_servers(report, "Beside the baseline", Some(&theirs));

    let their_pod = start_pods(rig, "theirs-", &theirs)?;
    for (index, whose) in ["syncer", "computing API server"].into_iter().enumerate() {
        let name = format!("Beside the baseline: {whose} CPU per pod");
        report.beside(&name, our_pod[index], "ms", their_pod[index], None);
    }
    report.note("Beside the baseline: its peak resident", kernel::peak_resident(rig.syncer.pid()), "MiB");
    Ok(())
}
