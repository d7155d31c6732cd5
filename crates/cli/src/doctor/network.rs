//! What the two clusters need of each other: versions that fit, ranges that don't overlap, and a way to the proxier.

use std::time::Duration;

use anyhow::{Context, anyhow};
use ipnet::IpNet;
use k8s_openapi::{
    api::core::v1::{Node, Service},
    apimachinery::pkg::version::Info,
};
use kube::{Api, ResourceExt, api::PostParams};
use kubeocean_api::names::API_MIRROR;
use kubeocean_runtime::objects::describe;
use serde_json::json;
use tokio::time::timeout;

use super::{Finding, Level};
use crate::cluster::Cluster;

/// The minor versions of Kubernetes 1 that the tests run on.
const TESTED: std::ops::RangeInclusive<u32> = 29..=34;
const TIMEOUT: Duration = Duration::from_secs(10);

async fn fetch(cluster: &Cluster, path: &str) -> anyhow::Result<String> {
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

pub async fn proxier(computing: &Cluster, vnodes: &[&Node]) -> anyhow::Result<Finding> {
    let vnode = vnodes.first().context("there is no vnode. `kubeocean doctor node/NAME` says why")?;
    let name = vnode.name_any();
    Ok(match fetch(computing, &format!("/api/v1/nodes/{name}/proxy/healthz")).await {
        Ok(_) => (Level::Ok, format!("the API server reaches it for {name}")),
        Err(error) if error.to_string().contains("is forbidden") => return Err(error),
        Err(error) => (
            Level::Error,
            format!("logs and exec will fail on {name}, whose address the API server must reach and trust: {error}"),
        ),
    })
}

pub async fn pod_ranges(computing: &Cluster, worker: &Cluster) -> anyhow::Result<Finding> {
    let ranges = async |cluster: &Cluster| {
        let nodes = cluster.list_typed::<Node>("", "").await?;
        let texts = nodes.iter().flat_map(|node| &node.spec).flat_map(|spec| spec.pod_cidrs.iter().flatten());
        anyhow::Ok(texts.filter_map(|range| range.parse().ok()).collect::<Vec<IpNet>>())
    };
    let (own, theirs) = (ranges(computing).await?, ranges(worker).await?);
    let overlapping = |own: &IpNet| {
        theirs.iter().find(|other| own.contains(*other) || other.contains(own)).map(|other| (*own, *other))
    };
    Ok(match own.iter().find_map(overlapping) {
        Some((own, other)) => {
            (Level::Error, format!("{own} here overlaps {other} in the worker, so pods cannot reach each other"))
        }
        None if own.is_empty() || theirs.is_empty() => {
            (Level::Warning, "not checked: the nodes have no spec.podCIDRs".to_owned())
        }
        None => (Level::Ok, "they do not overlap".to_owned()),
    })
}

/// Tries one of the worker's addresses in a dry run, since not every version of Kubernetes shows its Service range.
pub async fn service_ranges(computing: &Cluster, worker: &Cluster, mount_namespace: &str) -> anyhow::Result<Finding> {
    let services = worker.list_typed::<Service>(mount_namespace, "").await?;
    let mirror = services.iter().find(|service| service.metadata.name.as_deref() == Some(API_MIRROR));
    let address = mirror.and_then(|mirror| mirror.spec.as_ref()?.cluster_ip.as_deref());
    let address = address.context("the worker chart's Services are missing")?;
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
        _ => Ok((
            Level::Warning,
            format!(
                "the worker's {address} overlaps this cluster's range, so leased pods can use only headless Services"
            ),
        )),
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
