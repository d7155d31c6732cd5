//! `kubeocean unbind`: says which pods will stop, and then undoes `bind`.

use std::{collections::HashSet, io::IsTerminal, time::Duration};

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use kubeocean_api::names::PLACEHOLDER_NAMESPACE;
use kubeocean_runtime::{ApiError, Binding, cache};
use kubeocean_translate::{
    json,
    pod::{is_finished, status::NOT_RUN},
};

use super::{
    borrower,
    claim::{self, Conflict},
    credential, deletion, leftovers,
    release::{Chart, Installation, Installer},
};
use crate::{
    cluster::{Cluster, Target, WorkerTarget, duration, wait_for},
    mounts,
    output::{confirm, progress, say},
};

/// A namespace that takes longer is held up by something else, such as an API that does not answer.
const NAMESPACE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The binding's name or cluster ID [default: the only one]
    #[arg(value_name = "NAME")]
    name: Option<String>,
    /// The binding's cluster ID, as another way to give NAME
    #[arg(long, value_name = "ID", conflicts_with = "name")]
    cluster_id: Option<String>,
    /// Finish although the worker cannot be reached or the syncer cannot run, leaving whatever runs in the worker
    #[arg(long)]
    abandon_worker: bool,
    /// Do not ask for confirmation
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
        // An earlier run deleted the binding, and was cut short or had no --worker-context.
        Err(error) if worker.is_some() && error.downcast_ref::<ApiError>().is_none() => {
            say(&format!("Only what is left can be removed: {error}."));
            None
        }
        Err(error) => return Err(error),
    };
    let worker_chart = match &worker {
        Some(worker) => read_worker(worker, binding.as_ref(), &options).await?,
        None => None,
    };
    // Unless the binding records its worker, nothing shows that --worker-context names the right cluster.
    let bound_worker = binding.as_ref().and_then(|binding| binding.0.status.as_ref()?.worker.as_ref());
    let mut abandons_worker = options.abandon_worker;
    if let (Some(chart), Some(bound)) = (&worker_chart, bound_worker)
        && leftovers::is_revoked(chart.cluster, &bound.mount_namespace).await?
    {
        say(&format!(
            "The owner has revoked the credential by deleting the namespace {}, which ends every leased pod.",
            bound.mount_namespace
        ));
        abandons_worker = true;
    }
    let computing_chart = Installation::read(&computing, Chart::Computing).await?;
    let system_namespace = computing_chart.names().namespace;
    let own_uid = binding.as_ref().map(Binding::uid);
    let is_last = computing.bindings().await?.iter().all(|other| Some(other.uid()) == own_uid);

    let pods = match &binding {
        Some(binding) => running_pods(&computing, binding).await?,
        None => Vec::new(),
    };
    if pods.is_empty() {
        say("This stops no pod.");
    } else {
        say(&format!("This stops these pods:\n  {}", pods.join("\n  ")));
    }
    let mut charts: Vec<_> = is_last.then_some(&computing_chart).into_iter().chain(&worker_chart).collect();
    charts.retain(|chart| announce_removal(chart));
    if options.dry_run {
        return Ok(());
    }
    let is_worker_verified = worker_chart.is_none() || bound_worker.is_some();
    // A person is always asked. A script needs --yes only to stop pods, or to change an unverified worker.
    confirm("Go on?", options.yes || pods.is_empty() && is_worker_verified && !std::io::stdin().is_terminal())?;

    if let Some(binding) = &binding {
        deletion::delete_and_wait(&computing, binding, abandons_worker, options.timeout).await?;
    }
    // What one context may not remove keeps nothing else from being removed.
    let mut removed = credential::delete_unused(&computing, &system_namespace).await;
    for installation in &charts {
        progress(&format!("Removing {} from {}", installation.release, installation.cluster.server));
        removed = removed.and(installation.remove().await);
    }
    match &worker_chart {
        Some(chart) => {
            let namespace = chart.names().namespace;
            removed = removed.and(leftovers::delete_volumes(chart.cluster, &namespace).await);
            // The binding is gone by now, and this only spares the other borrowers a wait for it.
            if let Err(error) = leftovers::release_policies(chart.cluster, &namespace).await {
                progress(&format!(
                    "warning: other borrowers leave this one its share until its policy is deleted: {error:#}"
                ));
            }
            let left = leftovers::list(chart.cluster, &namespace).await;
            if !left.is_empty() {
                say(&format!("The worker still has:\n  {}", left.join("\n  ")));
            }
        }
        None if worker.is_some() => say("The worker keeps its chart, and its credential is still valid."),
        None if binding.as_ref().is_some_and(deletion::is_rejected) => say(&format!(
            "The worker rejects the credential, but still has {}: run this again with --worker-context to remove them.",
            leftovers::UNSEEN
        )),
        None => say(
            "The worker's credential is still valid: run this again with --worker-context to remove the worker's side.",
        ),
    }
    removed.context("the binding is gone, but not all that bind made: run this again to finish")?;
    // Helm and kubectl would fail to install again until then.
    if let Err(error) = wait_for_namespaces(&charts, options.timeout.min(NAMESPACE_PATIENCE)).await {
        progress(&format!("warning: {error:#}"));
    }
    say("Unbound. The CRDs and the owner's policies stay.");
    Ok(())
}

async fn wait_for_namespaces(removed: &[&Installation<'_>], patience: Duration) -> anyhow::Result<()> {
    let check = async || {
        let mut going = Vec::new();
        for installation in removed {
            let placeholders = (installation.chart == Chart::Computing).then(|| PLACEHOLDER_NAMESPACE.to_owned());
            for name in [installation.names().namespace].into_iter().chain(placeholders) {
                let namespace = installation.cluster.get::<Namespace>("", &name).await?;
                going.extend(namespace.and_then(|it| it.metadata.deletion_timestamp).map(|_| name));
            }
        }
        Ok(if going.is_empty() { Ok(()) } else { Err(going.join(", ")) })
    };
    wait_for("these namespaces to go", patience, check).await
}

/// The worker's chart, after checking that this cluster is the binding's worker. `None` if it does not answer and is
/// being abandoned.
async fn read_worker<'a>(
    worker: &'a Cluster,
    binding: Option<&Binding>,
    options: &Options,
) -> anyhow::Result<Option<Installation<'a>>> {
    let is_unanswered =
        |error: &anyhow::Error| error.downcast_ref::<ApiError>().is_some_and(|error| error.code.is_none());
    let read = async {
        let namespace = match (binding, options.name.as_ref().or(options.cluster_id.as_ref())) {
            (Some(binding), _) => Some(binding.0.spec.mount_namespace().to_owned()),
            (None, Some(name)) => {
                let reserved = mounts::list(worker).await?.into_iter().find(|mount| mount.borrower() == Some(name));
                Some(reserved.map_or_else(|| borrower::namespace_for(name), |mount| mount.namespace))
            }
            (None, None) => None,
        };
        borrower::release_of(worker, namespace.as_deref()).await
    };
    let installation = match read.await {
        Err(error) if options.abandon_worker && is_unanswered(&error) => {
            say(&format!("The worker does not answer, so nothing is removed there: {error:#}."));
            return Ok(None);
        }
        Err(error) if is_unanswered(&error) => {
            return Err(error.context("the worker does not answer. If it is gone for good, add --abandon-worker"));
        }
        installation => installation?,
    };
    let server = &worker.server;
    let namespace = installation.names().namespace;
    if binding.is_none() {
        let name = options.name.as_deref().or(options.cluster_id.as_deref());
        borrower::refuse_anothers_release(worker, &namespace, name).await?;
    }
    // Without this, a further borrower whose release is gone would take the first borrower's with it.
    let is_anothers = binding.is_some_and(|binding| binding.0.spec.mount_namespace() != namespace);
    match claim::conflict(worker, &namespace, binding).await? {
        None | Some(Conflict::OtherBinding(_)) if let Some(binding) = binding.filter(|_| is_anothers) => {
            Ok(Some(Installation::read_further(worker, binding.0.spec.mount_namespace()).await?))
        }
        None => Ok(Some(installation)),
        Some(Conflict::OtherWorker) => {
            bail!("the cluster at {server} is not the worker of {}", binding.map(Binding::name).unwrap_or_default())
        }
        Some(Conflict::OtherBinding(other)) => bail!("the cluster at {server} serves another ClusterBinding, {other}"),
    }
}

/// Says what becomes of a chart, and returns whether it is removed.
fn announce_removal(installation: &Installation) -> bool {
    let (chart, server) = (&installation.release, &installation.cluster.server);
    match installation.installer {
        Installer::Bind | Installer::BindWithoutRelease => {
            say(&format!(
                "It removes {chart} from {server}, with the namespaces that bind made and all that they hold."
            ));
            true
        }
        Installer::Other => {
            let advice = match installation.uninstall_command() {
                Some(command) => format!("`{command}` removes it"),
                None => "remove it with the tool that applied it".to_owned(),
            };
            say(&format!("bind did not install the chart {chart}, so it stays: {advice}."));
            false
        }
        Installer::Nobody => false,
    }
}

async fn running_pods(computing: &Cluster, binding: &Binding) -> anyhow::Result<Vec<String>> {
    let vnodes: HashSet<_> = deletion::vnodes(computing, binding).await?.iter().map(ResourceExt::name_any).collect();
    let mut pods = computing.list::<Pod>("", "").await?;
    pods.retain(|pod| {
        let is_placeholder = pod.metadata.namespace.as_deref() == Some(PLACEHOLDER_NAMESPACE);
        vnodes.contains(json::text(&pod.data["spec"]["nodeName"]))
            && !is_finished(&pod.data["status"])
            && !is_placeholder
            && pod.data["status"]["reason"] != NOT_RUN
    });
    Ok(pods.iter().map(|pod| cache::key(&pod.metadata)).collect())
}
