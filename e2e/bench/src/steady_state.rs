//! What the servers cost between pods: memory, idling, a window's edge, and restarts.

use std::time::{Duration, Instant};

use futures::future::join_all;
use jiff::Timestamp;
use kubeocean_e2e::{
    calendar::window_ending,
    cluster::RUNTIME,
    install::{FIRST, MOUNT, POLICY, SYSTEM},
    prelude::*,
};

use crate::{
    bare::milliseconds,
    counters::{self, Calls, resident},
    fleet::{self, Fleet, TEAM},
    observer::{Milestone, NEW_LABEL},
    report::{Report, progress},
};

const MARKERS: usize = 20;

pub fn tutorial(fleet: &mut Fleet, report: &mut Report) {
    progress("The tutorial's size");
    let lease = format!("{SYSTEM}/{}", FIRST.deployment("syncer"));
    let holder = || COMPUTING.get("leases", &lease)["spec"]["holderIdentity"].text().to_owned();
    let (leader, standby) = (holder(), fleet.start_syncer());
    fleet.computing.flood("POST", 1, |_| fleet::lone_pod("hello"));
    fleet.observer.until(Milestone::Running, "hello", 1);
    for (name, pid) in
        [("syncer", fleet.syncer_pid()), ("manager", fleet.manager.0.id()), ("proxier", fleet.proxier.0.id())]
    {
        report.at_most(&format!("Tutorial: {name} resident"), resident(pid), "MiB", 20.0);
    }

    let (stopping, started) = (fleet.syncer.replace(standby).unwrap(), Instant::now());
    stopping.signal("TERM");
    eventually!(![leader.as_str(), ""].contains(&holder().as_str()));
    report.at_most("Hand-over after a clean stop", started.elapsed().as_secs_f64(), "s", 2.0);
}

pub fn idle(fleet: &Fleet, report: &mut Report) {
    const PERIOD: Duration = Duration::from_secs(20);
    progress("Idling");
    let (calls, cpu) = (Calls::so_far(), counters::cpu(fleet.syncer_pid()));
    std::thread::sleep(PERIOD);
    report.note("Idle: syncer CPU", (counters::cpu(fleet.syncer_pid()) - cpu) / PERIOD.as_secs_f64() * 1000.0, "mCPU");
    let calls = Calls::since(calls);
    report.at_most("Idle: writes in 20 s, Leases aside", calls.writes + calls.statuses, "", 0.0);
}

pub fn window_edge(fleet: &Fleet, report: &mut Report) {
    progress("A window's edge");
    let bare = fleet.computing.flood("PATCH", fleet.nodes, |index| {
        (
            format!("/api/v1/nodes/{}", FIRST.vnode(&format!("n{index}"))),
            json!({ "metadata": { "labels": { "bare": "yes" } } }),
        )
    });
    // Far enough away for the vnodes to have taken in the new policy.
    let lead = 5 + (bare * 3.0) as i64;
    let (window, end) = window_ending(lead);
    let edge = Instant::now() + end.duration_since(Timestamp::now()).unsigned_abs();
    let policy = json!({ "resourceLimits": null, "forceReclaim": false });
    FIRST.set_policy(merged(policy.clone(), window));

    let last = fleet.observer.until(Milestone::VnodeClosed, "", fleet.nodes + FIRST.nodes.len());
    let first = fleet.observer.times(Milestone::VnodeClosed, "").into_values().min().unwrap();
    report.at_most("Window edge: first taint", (first - edge).as_secs_f64(), "s", 1.0);
    report.against("Window edge: last taint", (last - edge).as_secs_f64(), "s", bare, 1.5);
    FIRST.set_policy(policy);
    WORKER.until("resourceleasingpolicies", POLICY, |policy| policy.phase() == "Active");
    eventually_eq!(COMPUTING.names("nodes", "", "kubeocean.io/lease-hours-left=0").len(), 0);
}

pub fn unrelated_secrets(fleet: &Fleet, report: &mut Report) {
    let count = fleet.leased_pods();
    progress(&format!("{count} unrelated Secrets"));
    let before = resident(fleet.syncer_pid());
    fleet.computing.flood("POST", count, |index| {
        let secret =
            json!({ "metadata": { "name": format!("unrelated-{index}") }, "data": { "key": "c2VjcmV0".repeat(256) } });
        ("/api/v1/namespaces/default/secrets".to_owned(), secret)
    });
    report.at_most("Syncer growth with unrelated Secrets", resident(fleet.syncer_pid()) - before, "MiB", 1.0);
}

/// Measures a scrape of the syncer's metrics. It is skipped for another syncer, whose metrics port is unknown.
pub fn scrape(fleet: &Fleet, report: &mut Report) {
    let Some(port) = fleet.metrics_port.get() else { return };
    progress("Scraping the syncer");
    let (started, series) = (Instant::now(), counters::scrape(port).unwrap());
    report.note("Scrape of the syncer: time", milliseconds(started.elapsed()), "ms");
    assert!(series > fleet.nodes);
    report.note("Scrape of the syncer: series", series as f64, "");
}

/// A restarted API server turns old watches away, so each cluster is listed again with the caches full.
pub fn relist(fleet: &Fleet, report: &mut Report) {
    for (restarts, (name, cluster)) in [("worker", &WORKER), ("computing", &COMPUTING)].into_iter().enumerate() {
        progress(&format!("Restarting the {name} cluster's API server"));
        lab::control(&format!("stop-api {name}"));
        lab::control(&format!("start-api {name}"));
        // This pod runs only once the pods of both clusters are watched again.
        fleet.computing.flood("POST", 1, |_| fleet.leased("relisted-", restarts));
        fleet.observer.until(Milestone::Running, "relisted-", restarts + 1);
        assert!(counters::pages_listed(cluster) > (fleet.leased_pods() / 500) as f64);
    }
    report.at_most(
        "Syncer peak resident, a relist included",
        counters::memory(fleet.syncer_pid(), "VmHWM"),
        "MiB",
        128.0,
    );
    report.at_most("Proxier peak resident", counters::memory(fleet.proxier.0.id(), "VmHWM"), "MiB", 64.0);
    report.note("Manager peak resident", counters::memory(fleet.manager.0.id(), "VmHWM"), "MiB");
}

/// Pods that were bound or relabelled while it was down show when it is in step again. Nothing gives the relabelled
/// ones away, so it finds them only by checking every pod.
pub fn restart(fleet: &mut Fleet, report: &mut Report) {
    progress("Restarting the syncer");
    let mounted = |resource| format!("/api/v1/namespaces/{MOUNT}/{resource}");
    let lists = [
        (&fleet.computing, "/api/v1/pods".to_owned()),
        (&fleet.computing, "/api/v1/nodes".to_owned()),
        (&fleet.worker, "/api/v1/pods".to_owned()),
        (&fleet.worker, "/api/v1/nodes".to_owned()),
        (&fleet.worker, mounted("secrets")),
        (&fleet.worker, mounted("configmaps")),
    ];
    let started = Instant::now();
    RUNTIME.block_on(join_all(lists.iter().map(|(client, path)| client.list(path))));
    let bare = started.elapsed().as_secs_f64();

    let mut stopping = fleet.syncer.take().unwrap();
    stopping.signal("TERM");
    eventually!(stopping.ending().is_some());
    fleet.computing.flood("POST", MARKERS, |index| fleet.leased("marker-", index));
    fleet.computing.flood("PATCH", MARKERS, |index| {
        let path = format!("/api/v1/namespaces/{TEAM}/pods/burst-{}", index * fleet.leased_pods() / MARKERS);
        (path, json!({ "metadata": { "labels": { NEW_LABEL: "yes" } } }))
    });
    let calls = Calls::so_far();
    fleet.syncer = Some(fleet.start_syncer());
    let started = Instant::now();
    let created = fleet.observer.until(Milestone::Created, "marker-", MARKERS);
    let in_step = created.max(fleet.observer.until(Milestone::PhysicalRelabelled, "burst-", MARKERS));
    report.note("Restart: syncer CPU", counters::cpu(fleet.syncer_pid()), "s");
    report.against("Restart: in step", (in_step - started).as_secs_f64(), "s", bare, 2.0);
    fleet.observer.until(Milestone::Running, "marker-", MARKERS);
    Calls::once_settled();
    let calls = Calls::since(calls);
    report.at_most(
        "Restart: writes, Leases and new pods aside",
        // Four for each new pod, and one for each new label.
        calls.writes + calls.statuses - (MARKERS * 5) as f64,
        "",
        0.0,
    );
}
