//! Keeping a connection to each WorkerCluster, and saying whether it works.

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
    problem::Problem,
    record::{self, READY, Record},
    state::{By, Controller},
    worker::{Worker, access},
};

const PROBE_INTERVAL: Duration = Duration::from_secs(10);
const TOKENS_BOUND: &str = "TokensBound";

pub async fn reconcile(controller: &Arc<Controller>, key: String) -> anyhow::Result<Requeue> {
    let Some(cluster) = controller.clusters.get(&key) else {
        controller.set_link(&key, None);
        return Ok(Requeue::ON_CHANGE);
    };
    // Its machines need it until they are released.
    let is_needed = !cluster.is_deleting() || !controller.machines_by(&By::Cluster(&key)).is_empty();
    if cluster.is_protected() != is_needed && !(is_needed && cluster.is_deleting()) {
        record::protect(&controller.clusters, &*cluster, is_needed).await?;
        return Ok(Requeue::ON_CHANGE);
    }

    let probed = probe(controller, &cluster).await;
    controller.set_link(&key, Some(probed.clone().map(|(worker, _)| worker)));

    let previous = cluster.status.as_ref();
    let conditions = previous.map_or(&[][..], |status| &status.conditions);
    let mut conditions = Conditions::after(conditions, cluster.metadata.generation, clock::now());
    match probed {
        Err(problem) => conditions.set(READY, false, &problem.reason, &problem.message),
        Ok((_, approves_any_token)) => {
            match cluster.is_deleting() {
                true => conditions.set(READY, false, "Deleting", "waiting until its NodeGroups have no machines"),
                false => conditions.set(READY, true, "Connected", ""),
            }
            if approves_any_token {
                let message = format!(
                    "the cluster grants certificatesigningrequests/nodeclient to {BOOTSTRAP_GROUP} or a wider group, \
                     so any token gets any node's name"
                );
                conditions.set(TOKENS_BOUND, false, "AutoApproval", &message);
            } else {
                conditions.set(TOKENS_BOUND, true, "ApprovedByRecord", "");
            }
        }
    }
    let status = ClusterStatus { conditions: conditions.finish() };
    record::write_status(&controller.clusters, &*cluster, previous, &status).await?;
    Ok(Requeue::after(PROBE_INTERVAL))
}

/// A worker that has failed a probe is connected anew, so its caches never date from before an outage.
async fn probe(controller: &Arc<Controller>, cluster: &WorkerCluster) -> Result<(Arc<Worker>, bool), Problem> {
    let credential = credential(controller, cluster).await?;
    let kept = controller.link(&cluster.key()).and_then(Result::ok);
    let worker = match kept.filter(|worker| worker.credential == credential && !worker.is_going_stale()) {
        Some(worker) => worker,
        None => {
            let client = match &credential {
                Some(credential) => credential.connect().await.map_err(unusable)?,
                None => controller.client.clone(),
            };
            access::check_permissions(&client).await?;
            Worker::connect(controller, cluster.key(), client, credential).await?
        }
    };
    let approves_any_token = access::approves_any_token(&worker.client).await?;
    Ok((worker, approves_any_token))
}

/// `None` stands for the controller's own cluster and account.
async fn credential(controller: &Controller, cluster: &WorkerCluster) -> Result<Option<Credential>, Problem> {
    let own = controller.client.default_namespace();
    match &cluster.spec.kubeconfig_secret_ref {
        Some(secret) => {
            let secret = controller.secrets_of(cluster).open(secret).await?;
            Credential::parse(secret.bytes(KUBECONFIG_KEY)?).map(Some).map_err(unusable)
        }
        None if cluster.home() == own => Ok(None),
        None => Err(Problem::invalid_spec("kubeconfigSecretRef", format!("is required outside the namespace {own}"))),
    }
}

fn unusable(error: CredentialError) -> Problem {
    let reason = if matches!(error, CredentialError::Unsafe(_)) { "KubeconfigUnsafe" } else { "KubeconfigInvalid" };
    Problem::new(reason, error)
}
