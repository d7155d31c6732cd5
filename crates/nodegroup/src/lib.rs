//! The node group controller, which supplies the machines of worker clusters.
//!
//! Four queues share the work. `cluster` keeps a connection to each WorkerCluster. `group` only creates and deletes
//! WorkerMachines. `machine` takes each of those from claim to release, and `certificates` answers its kubelet.
//! A machine's status names a host or a token before either is used, so any process can take over at any point.

mod boot;
mod certificates;
mod cluster;
mod group;
mod machine;
pub mod offline;
mod problem;
mod provider;
mod recipe;
mod record;
mod secrets;
mod settings;
mod state;
mod worker;

use futures::join;
use kubeocean_runtime::{
    leader::Election,
    server::{Server, ServerOptions},
};

use crate::state::Controller;

/// Most of a reconcile is waiting for a host or a cluster, and one that does not answer must hold up no other.
const CONCURRENCY: usize = 256;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A namespace besides its own whose Secrets the controller watches; may be repeated
    #[arg(long, value_name = "NAMESPACE")]
    secret_namespace: Vec<String>,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    election: Election,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let server = Server::start(&options.server).await?;
    let work = async {
        let controller = &Controller::new(server.client.clone());
        let reconcile = async {
            controller.synced().await;
            let queues = &controller.queues;
            join!(
                queues.clusters.run(CONCURRENCY, |key| cluster::reconcile(controller, key)),
                queues.groups.run(CONCURRENCY, |key| group::reconcile(controller, key)),
                queues.machines.run(CONCURRENCY, |key| machine::reconcile(controller, key)),
                queues.certificates.run(CONCURRENCY, |key| certificates::reconcile(controller, key)),
            )
        };
        join!(controller.watch(&options.secret_namespace), reconcile);
        Ok(())
    };
    options.election.lead(&server, "kubeocean-nodegroup-leader", work).await
}
