//! What large pods on real nodes add to the peak of a syncer and a proxier that start.

use kubeocean_e2e::prelude::*;

use super::{Fleet, own_pod};
use crate::{
    kernel,
    load::{self, TEAM},
    observer::Milestone,
    patience::Outcome,
    report::Report,
    scale::scaled,
};

const PODS: usize = 300;
const POD_BYTES: usize = 200_000;

pub fn measure(fleet: &mut Fleet, report: &mut Report) -> Outcome {
    let without = peaks_of_a_start(fleet, "first-start")?;
    fleet.computing.flood("POST", scaled(PODS), |index| {
        let (path, pod) = own_pod("large-", index);
        // Hexadecimal digits that do not repeat, since a cache may compress.
        let word =
            |at: usize| format!("{:016x}", ((index * POD_BYTES + at) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let env = json!([{ "name": "LARGE", "value": String::from_iter((0..POD_BYTES / 16).map(word)) }]);
        (path, merged(pod, json!({ "spec": { "containers": [{ "env": env }] } })))
    });
    for ((name, with), (_, without)) in peaks_of_a_start(fleet, "second-start")?.into_iter().zip(without) {
        report.beside(&format!("Start beside large pods: {name} peak resident"), with, "MiB", without, None);
        report.at_most(&format!("Start beside large pods: {name} growth"), with - without, "MiB", 1.0);
    }
    Ok(())
}

/// Restarts the last binding's servers, and reads their peaks once the syncer has run a pod and the proxier is ready.
fn peaks_of_a_start(fleet: &mut Fleet, pod: &str) -> Outcome<Vec<(&'static str, f64)>> {
    let member = fleet.members.last_mut().unwrap();
    member.servers.iter_mut().try_for_each(|(_, server)| server.stop())?;
    fleet.computing.flood("POST", 1, |_| (load::pods_path(TEAM), member.pod(pod, 0)));
    member.start_untapped(&fleet.contender);
    fleet.observer.until(Milestone::Running, pod, 1)?;
    member.servers.iter().skip(1).try_for_each(|(_, proxier)| proxier.until_ready())?;
    Ok(member.servers.iter().map(|(name, server)| (*name, kernel::peak_resident(server.pid()))).collect())
}
