//! Undoing `bind`, after saying which pods that stops.

use std::{collections::HashSet, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Secret};
use kube::ResourceExt;
use kubeocean_api::{
    ClusterBinding,
    keys::{annotation, label},
    names::{ANCHOR, MOUNT_NAMESPACE, PLACEHOLDER_NAMESPACE},
};
use kubeocean_runtime::{Binding, DeleteParams, cache};
use kubeocean_translate::{json, pod::is_finished};
use serde_json::json;

use super::chart::{Chart, Installed, MADE_BY_BIND};
use crate::{
    cluster::{Cluster, Target, WorkerTarget, as_json, condition, duration, wait_for},
    output::{confirm, progress, say},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The binding's name or cluster ID [default: the only one]
    #[arg(value_name = "NAME")]
    name: Option<String>,
    /// The same as NAME
    #[arg(long, value_name = "ID", conflicts_with = "name")]
    cluster_id: Option<String>,
    /// Finish although the worker cannot be reached, leaving whatever runs there
    #[arg(long)]
    abandon_worker: bool,
    /// Stop running pods without asking
    #[arg(short = 'y', long)]
    yes: bool,
    /// Only say which pods would stop
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the binding to go
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    worker: WorkerTarget,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let computing = options.target.connect().await?;
    let worker = match options.worker.beside(&options.target) {
        Some(target) => Some(target.connect().await?),
        None => None,
    };
    let binding = computing.binding(options.name.as_deref().or(options.cluster_id.as_deref())).await?;
    let pods = running_pods(&computing, &binding).await?;
    say(&match pods.len() {
        0 => format!("Unbinding {} stops no pod.", binding.name()),
        _ => format!("Unbinding {} stops these pods:\n  {}", binding.name(), pods.join("\n  ")),
    });
    if options.dry_run {
        return Ok(());
    }
    confirm("Stop them?", options.yes || pods.is_empty())?;
    delete(&computing, &binding, &options).await?;

    let secret = &binding.0.spec.secret_ref;
    let is_shared = computing.bindings().await?.iter().any(|other| other.0.spec.secret_ref == *secret);
    let stored = computing.get::<Secret>(&secret.namespace, &secret.name).await?;
    if let Some(uid) = stored
        .filter(|stored| !is_shared && stored.annotations().contains_key(MADE_BY_BIND))
        .and_then(|stored| stored.uid())
    {
        computing.objects::<Secret>(&secret.namespace).delete(&secret.name, &uid, DeleteParams::default()).await?;
    }
    if computing.bindings().await?.is_empty() {
        uninstall(&computing, Chart::Computing).await?;
    }
    match worker {
        Some(worker) if is_free_of_others(&worker, &binding).await? => uninstall(&worker, Chart::Worker).await?,
        Some(worker) => say(&format!("The cluster at {} serves another binding, and is left as it is.", worker.server)),
        None => say("The worker's credential is still valid: only with --worker-context is the worker's side removed."),
    }
    say(&format!("{} is unbound. The CRDs and the owner's policies stay.", binding.name()));
    Ok(())
}

async fn running_pods(computing: &Cluster, binding: &Binding) -> anyhow::Result<Vec<String>> {
    let ours = format!("{}={}", label::CLUSTER_ID, binding.0.spec.cluster_id);
    let vnodes: HashSet<_> = computing.list::<Node>("", &ours).await?.iter().map(ResourceExt::name_any).collect();
    let mut pods = computing.list::<Pod>("", "").await?;
    pods.retain(|pod| {
        let is_placeholder = pod.metadata.namespace.as_deref() == Some(PLACEHOLDER_NAMESPACE);
        vnodes.contains(json::text(&pod.data["spec"]["nodeName"]))
            && !is_finished(&pod.data["status"])
            && !is_placeholder
    });
    Ok(pods.iter().map(|pod| cache::key(&pod.metadata)).collect())
}

async fn delete(computing: &Cluster, binding: &Binding, options: &Options) -> anyhow::Result<()> {
    let bindings = computing.objects::<ClusterBinding>("");
    if options.abandon_worker {
        bindings
            .patch(binding.name(), &json!({ "metadata": { "annotations": { annotation::ABANDON_WORKER: "true" } } }))
            .await?;
    }
    bindings.delete(binding.name(), binding.uid(), DeleteParams::default()).await?;
    let look = async || {
        let present =
            bindings.get(binding.name()).await?.filter(|present| present.uid().as_deref() == Some(binding.uid()));
        let why = |present| {
            let ready = condition(&as_json(&present), "Ready").clone();
            ready["message"]
                .as_str()
                .filter(|_| ready["status"] != "True")
                .unwrap_or("the manager has not begun")
                .to_owned()
        };
        Ok(present.map_or(Ok(()), |present| Err(why(present))))
    };
    wait_for("the binding to go", options.timeout, look)
        .await
        .context("unbinding goes on by itself. If the worker is gone for good, add --abandon-worker")
}

async fn is_free_of_others(worker: &Cluster, binding: &Binding) -> anyhow::Result<bool> {
    let anchor = worker.get::<ConfigMap>(MOUNT_NAMESPACE, ANCHOR).await?;
    Ok(anchor
        .is_none_or(|anchor| anchor.annotations().get(annotation::BINDING_UID).is_none_or(|uid| uid == binding.uid())))
}

async fn uninstall(cluster: &Cluster, chart: Chart) -> anyhow::Result<()> {
    match chart.installed(cluster).await? {
        Installed::ByBind => {
            progress(&format!("Removing {} from {}", chart.name(), cluster.server));
            chart.remove(cluster).await?;
        }
        Installed::Otherwise => say(&format!(
            "bind did not install the chart {0}, so it stays: `helm uninstall {0}` removes it.",
            chart.name()
        )),
        Installed::No => {}
    }
    Ok(())
}
