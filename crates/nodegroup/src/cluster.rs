//! Reconciles a WorkerCluster: probes it, keeps the connection to it, and writes its conditions.

use std::{sync::Arc, time::Duration};

use kubeocean_api::{
    condition::Conditions,
    names::KUBECONFIG_KEY,
    nodegroup::{BOOTSTRAP_GROUP, WorkerCluster, cluster::ClusterStatus},
};
use kubeocean_runtime::{
    Requeue, clock,
    credential::{Credential, CredentialError},
};

use crate::{
    condition::{ConditionText, READY},
    error::{Error, ErrorKind, Result},
    keys::ClusterKey,
    object::{self, ObjectExt},
    state::{Context, MachineIndex},
    triggers,
    worker::{Worker, permissions},
};

const PROBE_INTERVAL: Duration = Duration::from_secs(10);
const TOKENS_BOUND: &str = "TokensBound";

struct Probe {
    worker: Arc<Worker>,
    auto_approves_tokens: bool,
}

pub async fn reconcile(context: &Arc<Context>, key: ClusterKey) -> anyhow::Result<Requeue> {
    let Ok(cluster) = context.cluster(&key) else {
        context.remove_connection(&key);
        return Ok(Requeue::ON_CHANGE);
    };
    // Machines need the connection until they are released. A deleted object cannot be given a finalizer.
    let wants_finalizer = !cluster.is_deleting()
        || cluster.has_finalizer() && !context.machines.find(&MachineIndex::Cluster(key.clone())).is_empty();
    if cluster.has_finalizer() != wants_finalizer {
        object::set_finalizer(context.clusters.objects(), &*cluster, wants_finalizer).await?;
        return Ok(Requeue::ON_CHANGE);
    }

    let began = clock::now();
    let probe = probe(context, &key, &cluster).await;
    if context.record_probe(&key, began, probe.as_ref().map(|probe| probe.worker.clone()).map_err(Error::clone)) {
        triggers::connection_changed(context, &key);
    }
    write_status(context, &cluster, &probe).await?;
    Ok(Requeue::after(PROBE_INTERVAL))
}

/// Connects again after a failed probe or a stale watch, so that no cache dates from before an outage.
async fn probe(context: &Arc<Context>, key: &ClusterKey, cluster: &WorkerCluster) -> Result<Probe> {
    let credential = credential(context, cluster).await?;
    let worker = match context.connection(key) {
        Some(Ok(worker)) if worker.credential == credential && !worker.has_stale_cache() => worker,
        _ => {
            let client = match &credential {
                Some(credential) => credential.connect().await.map_err(kubeconfig_error)?,
                None => context.client.clone(),
            };
            permissions::check(&client).await?;
            let worker = Arc::new(Worker::connect(client, credential).await?);
            triggers::subscribe_to_worker(context, key, &worker);
            worker
        }
    };
    Ok(Probe { auto_approves_tokens: permissions::auto_approves_tokens(&worker.client).await?, worker })
}

/// Returns `None` for the controller's own cluster, which it reaches with its ServiceAccount.
async fn credential(context: &Context, cluster: &WorkerCluster) -> Result<Option<Credential>> {
    let own = context.client.default_namespace();
    match &cluster.spec.kubeconfig_secret_ref {
        Some(secret) => {
            let secret = context.secrets_of(cluster).get(secret).await?;
            Credential::parse(secret.bytes(KUBECONFIG_KEY)?).map(Some).map_err(kubeconfig_error)
        }
        None if cluster.namespace_str() == own => Ok(None),
        None => Err(Error::invalid_spec("kubeconfigSecretRef", format!("is required outside the namespace {own}"))),
    }
}

fn kubeconfig_error(error: CredentialError) -> Error {
    match error {
        CredentialError::Unsafe(_) => Error::new(ErrorKind::KubeconfigUnsafe, error),
        _ => Error::new(ErrorKind::KubeconfigInvalid, error),
    }
}

async fn write_status(context: &Context, cluster: &WorkerCluster, probe: &Result<Probe>) -> anyhow::Result<()> {
    let previous = cluster.status.as_ref();
    let conditions = previous.map_or(&[][..], |status| &status.conditions);
    let mut conditions = Conditions::after(conditions, cluster.metadata.generation, clock::now());
    let (is_ready, text) = match probe {
        Err(error) => (false, error.into()),
        Ok(_) if cluster.is_deleting() => {
            (false, ConditionText::new("Deleting", "waiting until its NodeGroups have no machines"))
        }
        Ok(_) => (true, ConditionText::new("Connected", "")),
    };
    conditions.set(READY, is_ready, &text.reason, &text.message);
    match probe {
        Ok(Probe { auto_approves_tokens: true, .. }) => {
            let message = format!(
                "the cluster grants certificatesigningrequests/nodeclient to {BOOTSTRAP_GROUP} or a wider group, \
                 so any token gets any node's name"
            );
            conditions.set(TOKENS_BOUND, false, "AutoApproval", &message);
        }
        Ok(_) => conditions.set(TOKENS_BOUND, true, "ApprovedByRecord", ""),
        Err(_) => {}
    }
    let status = ClusterStatus { conditions: conditions.finish() };
    Ok(object::write_status(&context.clusters, cluster, previous, &status, &text.to_string()).await?)
}
