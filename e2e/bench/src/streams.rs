//! 200 MB from a real kubelet, through the vnode and straight from the worker.

use std::{
    io::{Read, copy, sink},
    time::{Duration, Instant},
};

use kubeocean_e2e::{
    install::{self, FIRST, MOUNT},
    namespace::IDLE,
    prelude::*,
};

use crate::report::{Report, percentile, progress};

const BYTES: u64 = 200_000_000;
const ROUNDS: usize = 3;
const STALL: Duration = Duration::from_secs(10);

fn seconds_to_read(program: Program) -> f64 {
    let (started, mut running) = (Instant::now(), program.start());
    assert_eq!(copy(&mut running.stdout, &mut sink()).unwrap(), BYTES);
    started.elapsed().as_secs_f64()
}

/// A relay that buffers would take in the rest while its client stops reading.
fn memory_behind_a_stalled_reader(program: Program) -> f64 {
    let mut running = program.start();
    let first = copy(&mut running.stdout.by_ref().take(BYTES / 10), &mut sink()).unwrap();
    std::thread::sleep(STALL);
    let memory = proxiers_memory();
    assert_eq!(first + copy(&mut running.stdout, &mut sink()).unwrap(), BYTES);
    memory
}

fn proxiers_memory() -> f64 {
    let resident = |pod: &Value| {
        let metrics =
            COMPUTING.call("GET", &format!("{}:8080/proxy/metrics", COMPUTING.path("pods", &pod.key())), None).unwrap();
        metrics
            .lines()
            .find_map(|line| line.strip_prefix("process_resident_memory_bytes ")?.parse::<f64>().ok())
            .unwrap()
    };
    FIRST.servers("proxier").iter().map(resident).fold(0.0, f64::max) / f64::from(1 << 20)
}

pub fn measure(report: &mut Report) {
    progress("Installing, and writing a large log");
    install::computing_chart("");
    FIRST.lend();
    let team = Namespace::new();
    let write = format!("yes $(head -c 999 /dev/zero | tr '\\0' a) | head -c {BYTES}; touch /tmp/written; {IDLE}");
    let probe = json!({ "exec": { "command": ["test", "-e", "/tmp/written"] }, "periodSeconds": 1 });
    let container =
        json!({ "command": ["sh", "-c", write], "startupProbe": merged(probe, yaml("failureThreshold: 600")) });
    let physical = FIRST.physical(&team.run("source", &FIRST.vnode("node1"), json!({ "containers": [container] })));

    let (before, mut peak) = (proxiers_memory(), 0.0_f64);
    for (name, rest) in [("exec", format!("-- head -c {BYTES} /dev/zero")), ("logs", String::new())] {
        let round = |_| {
            let direct = seconds_to_read(WORKER.kubectl(&format!("-n {MOUNT} {name} {} {rest}", physical.name())));
            let relayed = seconds_to_read(team.kubectl(&format!("{name} source {rest}")));
            peak = peak.max(proxiers_memory());
            (direct, relayed)
        };
        let (direct, relayed): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
        report.against(
            &format!("200 MB through {name}, median of {ROUNDS}"),
            percentile(&relayed, 50),
            "s",
            percentile(&direct, 50),
            2.0,
        );
        peak = peak.max(memory_behind_a_stalled_reader(team.kubectl(&format!("{name} source {rest}"))));
    }
    report.note("Proxier resident before", before, "MiB");
    report.note("Proxier resident afterwards", peak, "MiB");
    report.at_most("Proxier growth, a stalled reader included", peak - before, "MiB", 10.0);
}
