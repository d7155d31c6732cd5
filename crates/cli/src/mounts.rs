//! The releases of the worker chart that a cluster has, one for each borrower.
//!
//! They are found by their cluster-scoped objects. Any tenant could make a ConfigMap that looks like an anchor.

use std::collections::BTreeSet;

use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRoleBinding, scheduling::v1::PriorityClass};
use kube::ResourceExt;
use kubeocean_api::names::{ANCHOR, MOUNT_NAMESPACE, PRIORITY_CLASS, WORKER_CHART_SELECTOR};
use kubeocean_runtime::Object;
use kubeocean_translate::anchor::{Anchor, Release};

use crate::cluster::Cluster;

pub struct Mount {
    pub namespace: String,
    /// Whether it is a further borrower's, whose cluster-scoped objects have the namespace in their names.
    pub is_further: bool,
    /// `None` while the owner has stopped lending.
    pub anchor: Option<Anchor>,
    pub release: Release,
}

impl Mount {
    /// The name of the binding that has claimed it.
    pub fn claimant(&self) -> Option<&str> {
        Some(&self.anchor.as_ref()?.claim.as_ref()?.binding_name)
    }

    /// The name of the binding that it is for, if that is settled.
    pub fn borrower(&self) -> Option<&str> {
        self.release.borrower.as_deref().or(self.claimant())
    }
}

/// The mount namespace of the further release that has this PriorityClass.
pub fn further_namespace(class: &Object) -> Option<&str> {
    class.metadata.name.as_ref()?.strip_prefix(PRIORITY_CLASS)?.strip_prefix('-')
}

/// The first release comes first.
pub async fn list(worker: &Cluster) -> anyhow::Result<Vec<Mount>> {
    let classes = worker.list_if_allowed::<PriorityClass>(WORKER_CHART_SELECTOR).await?;
    let further: BTreeSet<_> = classes.iter().filter_map(further_namespace).collect();
    let mut namespaces: Vec<_> = further.iter().map(|namespace| (*namespace).to_owned()).collect();
    if classes.iter().any(|class| class.name_any() == PRIORITY_CLASS) {
        let first = first_account(worker, &further).await?.map(|(namespace, _)| namespace);
        namespaces.insert(0, first.unwrap_or(MOUNT_NAMESPACE.to_owned()));
    }
    let mut mounts = Vec::new();
    for namespace in namespaces {
        let stored = worker.get::<ConfigMap>(&namespace, ANCHOR).await?;
        mounts.push(Mount {
            is_further: further.contains(namespace.as_str()),
            anchor: stored.as_ref().and_then(|stored| Anchor::read(&stored.metadata, &stored.data)),
            release: stored.map(|stored| Release::read(&stored.data)).unwrap_or_default(),
            namespace,
        });
    }
    Ok(mounts)
}

/// The namespace and name of each borrower's ServiceAccount, as the chart's ClusterRoleBindings show them.
pub async fn accounts(worker: &Cluster) -> anyhow::Result<Vec<(String, String)>> {
    let selector = format!("{WORKER_CHART_SELECTOR},app.kubernetes.io/component!=guard");
    let account = |binding: &Object| {
        let field = |name: &str| Some(binding.data["subjects"][0][name].as_str()?.to_owned());
        field("namespace").zip(field("name"))
    };
    Ok(worker.list_if_allowed::<ClusterRoleBinding>(&selector).await?.iter().filter_map(account).collect())
}

/// The one that is no further borrower's.
pub async fn first_account(worker: &Cluster, further: &BTreeSet<&str>) -> anyhow::Result<Option<(String, String)>> {
    Ok(accounts(worker).await?.into_iter().find(|(namespace, _)| !further.contains(namespace.as_str())))
}

/// The borrower whose syncer last said that it serves this namespace. That outlasts the anchor.
pub fn reported_borrower<'a>(policies: &'a [Object], namespace: &str) -> Option<&'a str> {
    let policy = policies.iter().find(|policy| policy.data["status"]["mountNamespace"] == namespace)?;
    Some(policy.data["spec"]["cluster"].as_str()?.trim())
}
