//! What only asking both API servers can show: whether their versions fit, and whether their Service ranges overlap.

use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::version::Info};
use kube::{Api, api::PostParams};
use kubeocean_runtime::objects::describe;
use serde_json::json;
use tokio::time::timeout;

use super::{Finding, Level, ranges::BY_NAME_ONLY};
use crate::cluster::Cluster;

/// The minor versions of Kubernetes 1 that the tests run on.
const TESTED: std::ops::RangeInclusive<u32> = 29..=34;
const TIMEOUT: Duration = Duration::from_secs(10);

pub async fn fetch(cluster: &Cluster, path: &str) -> anyhow::Result<String> {
    let call = cluster.client.request_text(http::Request::get(path).body(Vec::new())?);
    timeout(TIMEOUT, call).await.context("no answer within 10 s")?.map_err(|error| anyhow!(describe(&error)))
}

pub async fn versions(computing: &Cluster, worker: &Cluster) -> anyhow::Result<Finding> {
    let minor = async |cluster: &Cluster| {
        let version = fetch(cluster, "/version")
            .await
            .with_context(|| format!("cannot ask {} from this machine", cluster.server))?;
        let version: Info = serde_json::from_str(&version)?;
        version.git_version.split('.').nth(1).and_then(|minor| minor.parse().ok()).context("it gives no version")
    };
    Ok(skew(minor(computing).await?, minor(worker).await?))
}

fn skew(computing: u32, worker: u32) -> Finding {
    let both = format!("1.{computing} here and 1.{worker} in the worker");
    if !TESTED.contains(&computing) || !TESTED.contains(&worker) {
        (Level::Warning, format!("{both}: kubeocean is tested from 1.{} to 1.{}", TESTED.start(), TESTED.end()))
    } else if worker < computing {
        (Level::Warning, format!("{both}, which ignores the pod fields that are newer than it"))
    } else {
        (Level::Ok, both)
    }
}

/// Tries the address of one of the worker's Services in a dry run, since not every Kubernetes shows its Service range.
pub async fn service_ranges(
    computing: &Cluster,
    worker: &Cluster,
    namespace: &str,
    name: &str,
) -> anyhow::Result<Finding> {
    let services = worker.list_typed::<Service>(namespace, "").await?;
    let service = services.iter().find(|service| service.metadata.name.as_deref() == Some(name));
    let address = service.and_then(|service| service.spec.as_ref()?.cluster_ip.as_deref());
    let address = address.with_context(|| format!("the worker has no Service {namespace}/{name}"))?;
    let trial = json!({ "metadata": { "generateName": "kubeocean-doctor-" }, "spec": { "clusterIP": address, "ports": [{ "port": 1 }] } });
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let answer = Api::<Service>::default_namespaced(computing.client.clone())
        .create(&dry_run, &serde_json::from_value(trial)?)
        .await;
    match answer {
        Err(kube::Error::Api(status)) if status.code == 422 && !status.message.contains("already allocated") => {
            Ok((Level::Ok, format!("the worker's {address} is outside this cluster's range")))
        }
        Err(error) if !describe(&error).contains("already allocated") => Err(anyhow!(describe(&error))),
        _ => Ok((Level::Warning, format!("the worker's {address} overlaps this cluster's range, {BY_NAME_ONLY}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_worker_or_an_untested_version_is_a_warning() {
        let levels =
            [(34, 34), (29, 34), (34, 29), (28, 30), (34, 35)].map(|(computing, worker)| skew(computing, worker).0);
        assert_eq!(levels, [Level::Ok, Level::Ok, Level::Warning, Level::Warning, Level::Warning]);
    }
}
