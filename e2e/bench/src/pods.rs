//! What pods cost: in a burst, one by one, and when they go.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use kubeocean_e2e::{cluster::RUNTIME, install::FIRST, prelude::*};
use tokio::time::{interval, sleep};

use crate::{
    bare::milliseconds,
    counters::{self, Calls},
    fleet::{self, Fleet, PODS_PER_GROUP, TEAM},
    observer::Milestone,
    report::{Report, percentile, progress, recorded},
};

const CPU_PER_POD: &str = "Burst: syncer CPU per pod";
const PACED_PODS: usize = 400;
const PACE: Duration = Duration::from_millis(50);

pub fn burst(fleet: &Fleet, small: Option<&Path>, report: &mut Report) {
    let count = fleet.leased_pods();
    progress(&format!("A burst of {count} leased pods"));
    let spent = || (counters::cpu(fleet.syncer_pid()), counters::control_planes_cpu());
    let (calls, before, started) = (Calls::once_settled(), spent(), Instant::now());
    fleet.computing.flood("POST", count, |index| fleet.leased("burst-", index));
    let ended = fleet.observer.until(Milestone::Running, "burst-", count);
    let (after, calls) = (spent(), Calls::since(calls));

    let per_pod = |amount: f64| amount / count as f64;
    report.note("Burst: pods running per second", count as f64 / (ended - started).as_secs_f64(), "");
    let (syncer, servers) = (per_pod(after.0 - before.0) * 1000.0, per_pod(after.1 - before.1) * 1000.0);
    report.against(CPU_PER_POD, syncer, "ms", servers, 0.1);
    if let Some(small) = small {
        report.against("Burst: the same, against the small size", syncer, "ms", recorded(small, CPU_PER_POD), 1.2);
    }
    report.note("Burst: syncer CPU", syncer * count as f64 / (ended - started).as_secs_f64(), "mCPU");
    // Two objects a group. The cluster's CA was copied for the tutorial's pod.
    let for_copies = (count / PODS_PER_GROUP * 2 * 2) as f64;
    report.at_most(
        "Burst: calls to start a pod, copies aside",
        per_pod(calls.writes + calls.gets - for_copies),
        "",
        3.0,
    );
    // A simulated kubelet reports once.
    report.at_most("Burst: status writes per pod", per_pod(calls.statuses), "", 1.0);
    report.at_most(
        "Burst: vnodes that left Ready",
        fleet.observer.times(Milestone::VnodeLeftReady, "").len() as f64,
        "",
        0.0,
    );
}

/// Leased pods and bare calls take turns, so that both meet the same load.
pub fn latency(fleet: &Fleet, report: &mut Report) {
    progress("20 pods a second");
    let round = async |index: usize| {
        let (path, pod) = fleet.leased("paced-", index);
        let leased = fleet.computing.call("POST", &path, &pod);
        let bare = async {
            sleep(PACE / 2).await;
            let name = format!("bare-{index}");
            // No scheduler has that name, so the pod is left alone.
            let unplaced = merged(fleet::pod(&name, "", 0), json!({ "spec": { "schedulerName": "none" } }));
            let create = fleet.worker.call("POST", "/api/v1/namespaces/bare/pods", &unplaced).await.1;
            let status = json!({ "status": { "message": "changed" } });
            (
                create,
                fleet.worker.call("PATCH", &format!("/api/v1/namespaces/bare/pods/{name}/status"), &status).await.1,
            )
        };
        futures::join!(leased, bare).1
    };
    let (creates, patches): (Vec<_>, Vec<_>) = RUNTIME.block_on(async {
        let (mut ticks, mut bare) = (interval(PACE), Vec::new());
        for index in 0..PACED_PODS {
            ticks.tick().await;
            bare.push(round(index).await);
        }
        bare.into_iter().unzip()
    });
    fleet.observer.until(Milestone::Running, "paced-", PACED_PODS);
    let delays = |from: Milestone, to: Milestone| {
        let (from, to) = (fleet.observer.times(from, "paced-"), fleet.observer.times(to, "paced-"));
        from.iter().map(|(name, start)| milliseconds(to[name].saturating_duration_since(*start))).collect::<Vec<_>>()
    };
    let (starts, statuses) =
        (delays(Milestone::Bound, Milestone::Created), delays(Milestone::PhysicalRunning, Milestone::Running));
    for (name, samples, bare, percent, factor) in [
        ("Bound until the physical pod exists, median", &starts, &creates, 50, 6.0),
        ("Bound until the physical pod exists, p99", &starts, &creates, 99, 6.0),
        ("Physical status until the virtual one, median", &statuses, &patches, 50, 3.0),
    ] {
        report.against(name, percentile(samples, percent), "ms", percentile(bare, percent), factor);
    }
}

pub fn removal(fleet: &Fleet, report: &mut Report) {
    progress(&format!("Removing {PACED_PODS} pods"));
    let (calls, tokens) = (Calls::so_far(), || {
        FIRST.cluster.list("secrets", "kubeocean-worker", "kubeocean.io/service-account-token").len()
    });
    let before = tokens();
    fleet
        .computing
        .flood("DELETE", PACED_PODS, |index| (format!("/api/v1/namespaces/{TEAM}/pods/paced-{index}"), Value::Null));
    fleet.observer.until(Milestone::Removed, "paced-", PACED_PODS);
    eventually_eq!(tokens(), before - PACED_PODS);
    let calls = Calls::since(calls);
    report.at_most(
        "Calls to remove a pod, its last status aside",
        (calls.writes + calls.gets) / PACED_PODS as f64,
        "",
        3.0,
    );
}
