//! `kubeocean migrate`: taking over a binding of the Go kubeocean without restarting a pod.
//!
//! The Go Deployments hold the names that ours need, so ours start only when this deletes them, as its last step.
//! Until then every step can be repeated.

mod marks;
mod review;
mod takeover;

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kubeocean_api::{ResourceLeasingPolicy, keys::label, names::MOUNT_NAMESPACE};
use kubeocean_runtime::{Binding, Object};
use kubeocean_translate::pod::VirtualPod;

use crate::{
    cluster::{Cluster, Target, WorkerTarget},
    output::{confirm, plain, say},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The binding's name or cluster ID [default: the only one]
    #[arg(value_name = "NAME")]
    name: Option<String>,
    /// Only show what would differ. This works before the charts are upgraded
    #[arg(long)]
    dry_run: bool,
    /// Go on without asking
    #[arg(short = 'y', long)]
    yes: bool,
    /// The computing cluster's DNS domain
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local")]
    cluster_domain: String,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    worker: WorkerTarget,
}

/// Selects the objects that the Go kubeocean made and that have not been taken over yet.
fn legacy_selector() -> String {
    format!("{}={},!{}", label::MANAGED_BY, label::KUBEOCEAN, label::BINDING_UID)
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (worker, computing) =
        (options.worker.required(&options.target)?.connect().await?, options.target.connect().await?);
    let binding = computing.binding(options.name.as_deref()).await?;
    let mount = binding.0.spec.mount_namespace();
    anyhow::ensure!(
        worker.may_serve(&binding).await?,
        "the cluster at {} is not the worker of {}",
        worker.server,
        binding.name()
    );
    let pods = takeover::pair_pods(&computing, &binding, worker.list::<Pod>(mount, &legacy_selector()).await?).await?;
    let question = if pods.is_empty() && takeover::has_only_our_servers(&computing, &binding).await? {
        say(&format!("{} is already served by this kubeocean, so there is nothing to take over.", binding.name()));
        "Remove any marks and finalizers that the Go kubeocean has left?"
    } else {
        print_review(&computing, &worker, &binding, &pods).await?;
        "Take over?"
    };
    if options.dry_run {
        return Ok(());
    }
    confirm(question, options.yes)?;
    takeover::run(&computing, &worker, &binding, &options.cluster_domain).await?;
    say(&format!("{} is taken over. `kubeocean status` shows when it is Ready.", binding.name()));
    Ok(())
}

/// Says what a takeover would change.
async fn print_review(
    computing: &Cluster,
    worker: &Cluster,
    binding: &Binding,
    pods: &[(Object, Option<VirtualPod>)],
) -> anyhow::Result<()> {
    let mount = binding.0.spec.mount_namespace();
    let anchor = worker.anchor(mount).await?;
    if anchor.is_none() && mount != MOUNT_NAMESPACE {
        say(&format!(
            "Upgrade the worker chart with --set namespace.name={mount}, or Helm deletes that namespace with all its pods."
        ));
    }
    let policies = worker.list::<ResourceLeasingPolicy>("", "").await?;

    let allows_storage = anchor.as_ref().is_some_and(|anchor| anchor.allows_storage);
    let refused = pods.iter().filter_map(|(_, pod)| {
        let why = review::refusal(pod.as_ref()?, allows_storage)?;
        Some(format!("{}: {why}", pod.as_ref()?.id.key()))
    });
    print_list("The lease would change", "The leases stay as they are.", review::lease_changes(binding, &policies));
    print_list(
        "These pods run on, but a new one like them would be refused",
        "No running pod would be refused.",
        refused.collect(),
    );
    let sharing = pods.iter().filter_map(|(_, pod)| pod.as_ref().filter(|pod| review::shares_a_token_file(pod)));
    print_if_any(
        "Replace these pods. A volume of theirs has several tokens, and all its files would get the first",
        sharing.map(|pod| pod.id.key()).collect(),
    );
    let vnodes = takeover::vnodes(computing, binding).await?;
    let adoptions = vnodes.iter().filter_map(|vnode| marks::vnode_adoption(vnode, &binding.0.spec));
    print_if_any(
        "These labels stay on the vnodes, but new vnodes get only those in the binding's spec.allowedNodeLabels",
        adoptions.flat_map(|adoption| adoption.frozen_labels).collect::<BTreeSet<_>>().into_iter().collect(),
    );
    let orphans = pods.iter().filter(|(_, pod)| pod.is_none()).count();
    say(&format!(
        "{} physical pods would be taken over, and {orphans} without a virtual pod then stopped.",
        pods.len()
    ));
    Ok(())
}

fn print_if_any(title: &str, lines: Vec<String>) {
    if !lines.is_empty() {
        print_list(title, "", lines);
    }
}

fn print_list(title: &str, otherwise: &str, lines: Vec<String>) {
    let list: String = lines.iter().map(|line| format!("\n  {}", plain(line))).collect();
    say(&if lines.is_empty() { otherwise.to_owned() } else { format!("{title}:{list}") });
}
