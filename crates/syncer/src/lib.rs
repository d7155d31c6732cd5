//! The syncer of one binding.
//!
//! ```text
//! computing cluster                         worker cluster
//!   vnodes, Leases, CSINodes   <-- nodes ----   nodes, policies, the owner's pods
//!   virtual pods               --- pods ---->   physical pods, token Secrets
//!   their status and Events    <-- pods -----
//!   ConfigMaps, Secrets, claims -- objects ->   copies, EndpointSlices
//! ```
//!
//! [`computing`] and [`worker`] hold the caches, and [`triggers`] says which change wakes which queue. Every reconcile
//! is a future of one task, so code between two awaits sees one unchanging state.

mod binding;
mod computing;
mod ledger;
mod lending;
mod link;
mod metrics;
mod nodes;
mod objects;
mod over_lease;
mod pods;
mod policies;
mod state;
mod triggers;
mod worker;

use std::sync::Arc;

use futures::join;
use kubeocean_runtime::{
    binding::BindingOptions,
    client::paced,
    leader::Election,
    metrics::before_each_scrape,
    server::{Server, ServerOptions},
    together,
};

use crate::state::Syncer;

/// How many keys of one queue are worked on at once. Heartbeats and reclaims have their own, so no burst of pod starts
/// holds them up.
const CONCURRENCY: usize = 16;

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    binding: BindingOptions,
    /// The computing cluster's DNS domain
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local")]
    cluster_domain: String,
    /// The proxier's open metrics port, to announce on each vnode [default: none]
    #[arg(long, value_name = "PORT")]
    prometheus_vnode_base_port: Option<u16>,
    /// The most calls a second to the computing cluster, or 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 0.0)]
    virtual_client_qps: f64,
    /// How many of those may come at once
    #[arg(long, value_name = "N", default_value_t = 0)]
    virtual_client_burst: u32,
    /// The most calls a second to the worker, or 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 0.0)]
    physical_client_qps: f64,
    /// How many of those may come at once
    #[arg(long, value_name = "N", default_value_t = 0)]
    physical_client_burst: u32,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    election: Election,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let server = Server::start(&options.server).await?;
    let (binding, credential) = options.binding.read(&server.client).await?;
    let home = paced(&server.client, options.virtual_client_qps, options.virtual_client_burst);
    let worker = paced(&credential.connect().await?, options.physical_client_qps, options.physical_client_burst);
    let lease = format!("kubeocean-syncer-{}", binding.0.spec.cluster_id);
    let config =
        Config { cluster_domain: options.cluster_domain, open_metrics_port: options.prometheus_vnode_base_port };
    let work = async {
        sync(&home, &worker, binding, &config).await;
        Ok(())
    };
    options.election.lead(&server, &lease, Box::pin(work)).await
}

/// The flags that bear on what the syncer writes.
#[derive(Clone, Debug)]
pub struct Config {
    pub cluster_domain: String,
    pub open_metrics_port: Option<u16>,
}

/// Runs the watches and controllers of one binding. Never returns; dropping it stops them.
pub async fn sync(
    computing: &kube::Client,
    worker: &kube::Client,
    binding: kubeocean_runtime::Binding,
    config: &Config,
) {
    let syncer = Arc::new(Syncer::new(computing, worker, binding, config));
    triggers::connect(&syncer);
    let measured = syncer.clone();
    before_each_scrape(move || metrics::refresh(&measured));
    together!(syncer.computing.watch(), syncer.worker.watch(), beat(&syncer), reconcile(&syncer)).await;
}

/// Does not wait for the pods. After a crash the Leases are old already, and a large cluster's pods take long to list.
async fn beat(syncer: &Syncer) {
    let heartbeats = async {
        join!(syncer.computing.vnodes.synced(), syncer.worker.nodes.synced());
        syncer.queues.heartbeats.run(CONCURRENCY, |node| nodes::heartbeat::renew(syncer, node)).await;
    };
    together!(link::probe(syncer), heartbeats).await;
}

async fn reconcile(syncer: &Syncer) {
    let queues = &syncer.queues;
    let with_worker = async {
        syncer.worker.known().await;
        triggers::all_nodes(syncer);
        syncer.worker.synced().await;
        syncer.memory.lock().listing_since = None;
        triggers::all_objects(syncer);
        together!(
            queues.companions.run(CONCURRENCY, |node| nodes::companions::reconcile(syncer, node)),
            queues.pods.run(CONCURRENCY, |key| pods::reconcile(syncer, key)),
            queues.reclaims.run(CONCURRENCY, |key| pods::reclaim::reconcile(syncer, key)),
            queues.copies.run(CONCURRENCY, |reference| objects::copies::reconcile(syncer, reference)),
            queues.endpoints.run(1, |_| objects::endpoints::reconcile(syncer)),
            queues.policies.run(1, |_| policies::reconcile(syncer)),
            objects::copies::follow_sources(syncer),
            pods::events::relay(syncer),
        )
        .await;
    };
    syncer.computing.synced().await;
    // These work without the worker too: a syncer that starts during an outage must still report it.
    together!(
        queues.binding.run(1, |_| binding::reconcile(syncer)),
        queues.nodes.run(CONCURRENCY, |node| nodes::reconcile(syncer, node)),
        with_worker,
    )
    .await;
}
