//! Undoing `bind`, after saying which pods that stops.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use kube::ResourceExt;
use kubeocean_api::{
    ClusterBinding,
    keys::{annotation, label},
    names::{MOUNT_NAMESPACE, PLACEHOLDER_NAMESPACE},
};
use kubeocean_runtime::{ApiError, Binding, DeleteParams, cache};
use kubeocean_translate::{json, pod::is_finished};
use serde_json::json;

use super::chart::{Chart, Installed, MADE_BY_BIND, SYSTEM};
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
    let binding = match computing.binding(options.name.as_deref().or(options.cluster_id.as_deref())).await {
        Ok(binding) => Some(binding),
        // An earlier run was cut short, or had no --worker-context.
        Err(error) if worker.is_some() && error.downcast_ref::<ApiError>().is_none() => {
            say(&format!("Only what is left can be removed: {error}."));
            None
        }
        Err(error) => return Err(error),
    };
    let mut is_verified =
        binding.as_ref().is_some_and(|binding| binding.0.status.as_ref().is_some_and(|status| status.worker.is_some()));
    let mut charts = Vec::new();
    if computing.bindings().await?.iter().all(|other| Some(other.uid()) == binding.as_ref().map(Binding::uid)) {
        charts.push((&computing, Chart::Computing));
    }
    match &worker {
        Some(worker) => charts.push((check_worker(worker, binding.as_ref()).await?, Chart::Worker)),
        None => is_verified = true,
    }
    let pods = match &binding {
        Some(binding) => running_pods(&computing, binding).await?,
        None => Vec::new(),
    };
    say(&if pods.is_empty() {
        "This stops no pod.".to_owned()
    } else {
        format!("This stops these pods:\n  {}", pods.join("\n  "))
    });
    let charts = removable(charts).await?;
    if options.dry_run {
        return Ok(());
    }
    confirm("Go on?", options.yes || pods.is_empty() && is_verified)?;

    if let Some(binding) = &binding {
        delete(&computing, binding, &options).await?;
    }
    delete_unused_credentials(&computing).await?;
    for (cluster, chart) in charts {
        progress(&format!("Removing {} from {}", chart.name(), cluster.server));
        chart.remove(cluster).await?;
    }
    if worker.is_none() {
        say(
            "The worker's credential is still valid: run this again with --worker-context to remove the worker's side.",
        );
    }
    say("Unbound. The CRDs and the owner's policies stay.");
    Ok(())
}

async fn check_worker<'a>(worker: &'a Cluster, binding: Option<&Binding>) -> anyhow::Result<&'a Cluster> {
    if let Some(binding) = binding {
        ensure!(
            worker.may_serve(binding).await?,
            "the cluster at {} is not the worker of {}",
            worker.server,
            binding.name()
        );
    }
    if let Some(claim) = worker.anchor(MOUNT_NAMESPACE).await?.and_then(|anchor| anchor.claim) {
        let is_its = binding.is_some_and(|binding| binding.uid() == claim.binding_uid);
        ensure!(is_its, "the cluster at {} serves another ClusterBinding, {}", worker.server, claim.binding_name);
    }
    Ok(worker)
}

/// Those that `bind` installed. It says what becomes of each.
async fn removable(charts: Vec<(&Cluster, Chart)>) -> anyhow::Result<Vec<(&Cluster, Chart)>> {
    let mut ours = Vec::new();
    for (cluster, chart) in charts {
        match chart.installed(cluster).await? {
            Installed::ByBind => {
                say(&format!(
                    "It removes {} from {}, with the namespaces that bind made and all that they hold.",
                    chart.name(),
                    cluster.server
                ));
                ours.push((cluster, chart));
            }
            Installed::Otherwise => say(&format!(
                "bind did not install the chart {0}, so it stays: `helm uninstall {0}` removes it.",
                chart.name()
            )),
            Installed::No => {}
        }
    }
    Ok(ours)
}

async fn delete_unused_credentials(computing: &Cluster) -> anyhow::Result<()> {
    let bindings = computing.bindings().await?;
    for secret in computing
        .list::<Secret>(SYSTEM, "")
        .await?
        .iter()
        .filter(|secret| secret.annotations().contains_key(MADE_BY_BIND))
    {
        let name = secret.name_any();
        if !bindings.iter().any(|binding| binding.0.spec.secret_ref.name == name) {
            computing
                .objects::<Secret>(SYSTEM)
                .delete(&name, &secret.uid().unwrap_or_default(), DeleteParams::default())
                .await?;
        }
    }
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
    wait_for("the binding to go", options.timeout, look).await.context(
        "the binding goes by itself later; then run this again. If the worker is gone for good, add --abandon-worker",
    )
}
