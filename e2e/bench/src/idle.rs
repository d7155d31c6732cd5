//! What processes and the API servers cost while nothing happens.

use std::time::{Duration, Instant};

use kubeocean_e2e::prelude::*;

use crate::{calls, kernel, report::Report, scale::scaled};

/// Periods are multiples of this, so that each holds the same share of every vnode's heartbeats.
pub const HEARTBEAT_SECONDS: usize = 10;

pub struct Idle {
    /// The millicores of each process that was named.
    pub cpu: Vec<f64>,
    /// The computing cluster's and the worker's.
    api_servers: [ApiServer; 2],
}

struct ApiServer {
    cpu: f64,
    resident: f64,
    /// Unlike resident memory, this does not depend on when garbage was last collected.
    live: f64,
}

impl Idle {
    pub fn measure(pids: &[u32]) -> Self {
        let api_servers = kernel::api_servers();
        let spent = || Vec::from_iter(api_servers.iter().chain(pids).copied().map(kernel::cpu));
        let (before, started) = (spent(), Instant::now());
        std::thread::sleep(Duration::from_secs((scaled(6) * HEARTBEAT_SECONDS) as u64));
        let rate = |(after, before): (f64, f64)| (after - before) * 1000.0 / started.elapsed().as_secs_f64();
        let mut cpu: Vec<_> = spent().into_iter().zip(before).map(rate).collect();
        let api_servers = [(0, &COMPUTING), (1, &WORKER)].map(|(index, cluster)| {
            let metrics = calls::metrics(cluster);
            let live = ["go_gc_heap_live_bytes ", "go_memstats_stack_inuse_bytes "];
            let live = live.iter().map(|series| calls::sample(&metrics, series).unwrap()).sum::<f64>() / 1_048_576.0;
            ApiServer { cpu: cpu[index], resident: kernel::resident(api_servers[index]), live }
        });
        Self { cpu: cpu.split_off(2), api_servers }
    }

    pub fn computing_api_server(&self) -> Meter {
        Meter::start(kernel::api_servers()[0], self.api_servers[0].cpu)
    }

    pub fn report_api_servers(&self, report: &mut Report, prefix: &str, baseline: Option<&Self>) {
        for (index, cluster) in ["computing", "worker's"].into_iter().enumerate() {
            let figures = |idle: &Self| {
                let server = &idle.api_servers[index];
                [
                    ("CPU", server.cpu, "mCPU"),
                    ("resident", server.resident, "MiB"),
                    ("live heap and stacks", server.live, "MiB"),
                ]
            };
            for (position, (name, value, unit)) in figures(self).into_iter().enumerate() {
                let name = format!("{prefix}: {cluster} API server {name}");
                match baseline {
                    Some(baseline) => report.beside(&name, value, unit, figures(baseline)[position].1, None),
                    None => report.note(&name, value, unit),
                }
            }
        }
    }
}

/// A process's CPU from now on.
pub struct Meter {
    pid: u32,
    idle_millicores: f64,
    before: f64,
    started: Instant,
}

/// In milliseconds.
pub struct Spent {
    pub gross: f64,
    /// Less what the process would have spent idling for as long.
    pub net: f64,
}

impl Meter {
    pub fn start(pid: u32, idle_millicores: f64) -> Self {
        Self { pid, idle_millicores, before: kernel::cpu(pid), started: Instant::now() }
    }

    pub fn read(&self) -> Spent {
        let gross = (kernel::cpu(self.pid) - self.before) * 1000.0;
        Spent { gross, net: gross - self.idle_millicores * self.started.elapsed().as_secs_f64() }
    }
}
