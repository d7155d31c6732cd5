//! The benchmark. `hack/bench.sh` starts a lab for it, and `docs/performance.md` has the method and the results.

#![expect(clippy::unwrap_used, reason = "a run that cannot measure must stop")]

mod autoscaling;
mod bare;
mod counters;
mod dns;
mod fleet;
mod guard;
mod observer;
mod pods;
mod report;
mod services;
mod steady_state;
mod streams;

use std::{net::IpAddr, path::PathBuf};

use clap::{Parser, ValueEnum};

use crate::{fleet::Fleet, report::Report};

#[derive(Parser)]
#[command(args_override_self = true)]
struct Options {
    #[arg(long, default_value = "small")]
    size: Size,
    /// Also write the figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// A shell command that runs another syncer. It gets KUBECONFIG and CLUSTER_BINDING_NAME.
    #[arg(long, value_name = "COMMAND")]
    syncer: Option<String>,
    /// The JSON of a small run, to show the growth from it
    #[arg(long, value_name = "FILE")]
    small: Option<PathBuf>,
    /// How the size `dns` calls this program in a pod's network namespace
    #[arg(long, hide = true, requires = "name")]
    time_lookups_at: Option<IpAddr>,
    #[arg(long, hide = true)]
    name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Size {
    /// 100 vnodes, 1,000 leased pods and 2,000 of the owner's
    Small,
    /// Ten times that
    Full,
    /// 200 MB through exec and logs, on real kubelets
    Streams,
    /// Lookups from a leased pod, on real kubelets
    Dns,
    /// The guard at the full size, without a computing cluster
    Guard,
    /// One plan of 50 node groups for 10,000 waiting pods, without a lab
    Autoscaling,
}

fn main() {
    let (options, mut report) = (Options::parse(), Report::default());
    if let (Some(server), Some(name)) = (options.time_lookups_at, &options.name) {
        return dns::time_lookups(server, name);
    }
    match options.size {
        Size::Autoscaling => autoscaling::measure(&mut report),
        Size::Dns => dns::measure(&mut report),
        Size::Guard => guard::measure(&mut report),
        Size::Streams => streams::measure(&mut report),
        size => {
            let mut fleet = Fleet::start(options.syncer);
            steady_state::tutorial(&mut fleet, &mut report);
            services::mirror(&fleet);
            fleet.grow(if size == Size::Full { 1000 } else { 100 });
            pods::burst(&fleet, options.small.as_deref(), &mut report);
            pods::latency(&fleet, &mut report);
            services::endpoint_delay(&fleet, &mut report);
            steady_state::idle(&fleet, &mut report);
            steady_state::window_edge(&fleet, &mut report);
            steady_state::unrelated_secrets(&fleet, &mut report);
            steady_state::scrape(&fleet, &mut report);
            steady_state::relist(&fleet, &mut report);
            steady_state::restart(&mut fleet, &mut report);
            pods::removal(&fleet, &mut report);
            services::unrelated(&fleet, &mut report);
        }
    }
    print!("\n{report}");
    if let Some(file) = options.json {
        std::fs::write(file, serde_json::to_string_pretty(&report).unwrap()).unwrap();
    }
}
