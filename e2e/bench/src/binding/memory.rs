//! The servers' peak memory, and what must not add to it.

use kubeocean_e2e::prelude::*;

use super::rig::Rig;
use crate::{
    calls::{self, Calls},
    kernel,
    observer::Milestone,
    patience::Outcome,
    report::Report,
};

pub const SYNCER_PEAK: f64 = 80.0;
pub const PROXIER_PEAK: f64 = 64.0;

pub fn unrelated_secrets(rig: &mut Rig, report: &mut Report) -> Outcome {
    let before = kernel::resident(rig.syncer.pid());
    rig.computing.flood("POST", rig.leased_pods(), |index| {
        let secret =
            json!({ "metadata": { "name": format!("unrelated-{index}") }, "data": { "key": "c2VjcmV0".repeat(256) } });
        ("/api/v1/namespaces/default/secrets".to_owned(), secret)
    });
    report.at_most("Syncer growth with unrelated Secrets", kernel::resident(rig.syncer.pid()) - before, "MiB", 1.0);
    Ok(())
}

/// A restarted API server turns old watches away, so each cluster is listed again with the caches full.
pub fn relist(rig: &mut Rig, report: &mut Report) -> Outcome {
    for (restarts, cluster) in [&WORKER, &COMPUTING].into_iter().enumerate() {
        lab::control(&format!("stop-api {}", cluster.name));
        lab::control(&format!("start-api {}", cluster.name));
        // This pod runs only once the pods of both clusters are watched again.
        rig.computing.flood("POST", 1, |_| rig.leased("relisted-", restarts));
        rig.observer.until(Milestone::Running, "relisted-", restarts + 1)?;
        // Another syncer may list without pages.
        calls::until_listed(cluster, if rig.contender.is_ours() { rig.leased_pods() / 500 } else { 0 })?;
    }
    Calls::once_settled();
    for (name, pid) in rig.pids() {
        let peak = kernel::peak_resident(pid);
        match name {
            "syncer" => report.at_most("Syncer peak resident, a relist included", peak, "MiB", SYNCER_PEAK),
            "proxier" => report.at_most("Proxier peak resident", peak, "MiB", PROXIER_PEAK),
            _ => report.note("Manager peak resident", peak, "MiB"),
        }
    }
    Ok(())
}
