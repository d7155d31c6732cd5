//! Whether the manager, syncers and proxiers have the permissions that the chart grants in the computing cluster.

use std::collections::BTreeMap;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    apps::v1::Deployment,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    rbac::v1::PolicyRule,
};
use serde::Deserialize;
use serde_json::json;

use super::{Finding, Level};
use crate::cluster::Cluster;

/// The chart makes its roles from this file.
const PERMISSIONS: &str = include_str!("../../../../charts/kubeocean/permissions.yaml");
const CONCURRENT_REVIEWS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Component {
    Manager,
    Syncer,
    Proxier,
}

impl Component {
    /// From the value of a Deployment's component label.
    pub fn of_binding(label: &str) -> Option<Self> {
        match label {
            "syncer" => Some(Self::Syncer),
            "proxier" => Some(Self::Proxier),
            _ => None,
        }
    }

    pub fn check_name(self) -> &'static str {
        match self {
            Self::Manager => "manager permissions",
            Self::Syncer => "syncer permissions",
            Self::Proxier => "proxier permissions",
        }
    }
}

/// One component's section of the chart's file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rules {
    cluster: Vec<PolicyRule>,
    /// The rules for the namespace that the component runs in.
    own: Vec<PolicyRule>,
    namespaces: BTreeMap<String, Vec<PolicyRule>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceAccount {
    namespace: String,
    name: String,
}

impl ServiceAccount {
    /// The account that a Deployment's pods run as.
    pub fn of(deployment: &Deployment) -> Option<Self> {
        let name = deployment.spec.as_ref()?.template.spec.as_ref()?.service_account_name.as_deref();
        Some(Self { namespace: deployment.metadata.namespace.clone()?, name: name.unwrap_or("default").to_owned() })
    }

    fn review(&self, access: &ResourceAttributes) -> SubjectAccessReview {
        let Self { namespace, name, .. } = self;
        let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("system:serviceaccount:{namespace}:{name}")),
            groups: Some(groups.map(str::to_owned).into()),
            resource_attributes: Some(access.clone()),
            ..SubjectAccessReviewSpec::default()
        };
        SubjectAccessReview { spec, ..SubjectAccessReview::default() }
    }
}

/// Asks the API server about each permission, so that any authorizer and any role that grants it counts.
pub async fn check(computing: &Cluster, component: Component, account: &ServiceAccount) -> anyhow::Result<Finding> {
    let (needed, reviews) = (needed(component, &account.namespace)?, computing.objects::<SubjectAccessReview>(""));
    let denied = async |access| {
        let answer: SubjectAccessReview = reviews.create(&json!(account.review(access))).await?.try_parse()?;
        anyhow::Ok((!answer.status.is_some_and(|status| status.allowed)).then(|| describe(access)))
    };
    let answers: Vec<_> = stream::iter(&needed).map(denied).buffered(CONCURRENT_REVIEWS).try_collect().await?;
    let missing: Vec<_> = answers.into_iter().flatten().collect();
    let account = format!("the ServiceAccount {}/{}", account.namespace, account.name);
    if missing.is_empty() {
        return Ok((Level::Ok, format!("{account} has all {} that it needs", needed.len())));
    }
    let advice = "upgrade the kubeocean chart, or run `kubeocean bind` again, to restore its roles";
    Ok((Level::Error, format!("{account} may not {}: {advice}", missing.join(", "))))
}

/// Every combination of verb, resource and name that the chart grants to a component.
fn needed(component: Component, own_namespace: &str) -> anyhow::Result<Vec<ResourceAttributes>> {
    let mut all: BTreeMap<Component, Rules> = serde_saphyr::from_str(PERMISSIONS)?;
    let rules = all.remove(&component).context("the chart grants it nothing")?;
    let by_name = rules.namespaces.iter().map(|(namespace, rules)| (Some(namespace.as_str()), rules));
    let scopes = [(None, &rules.cluster), (Some(own_namespace), &rules.own)].into_iter().chain(by_name);
    Ok(scopes.flat_map(|(namespace, rules)| rules.iter().flat_map(move |rule| expand(rule, namespace))).collect())
}

fn expand(rule: &PolicyRule, namespace: Option<&str>) -> Vec<ResourceAttributes> {
    let names = match &rule.resource_names {
        Some(names) => names.iter().map(Some).collect(),
        None => vec![None],
    };
    let mut expanded = Vec::new();
    for group in rule.api_groups.iter().flatten() {
        for path in rule.resources.iter().flatten() {
            let mut parts = path.splitn(2, '/').map(str::to_owned);
            let (resource, subresource) = (parts.next(), parts.next());
            for name in &names {
                expanded.extend(rule.verbs.iter().map(|verb| ResourceAttributes {
                    verb: Some(verb.clone()),
                    group: Some(group.clone()),
                    resource: resource.clone(),
                    subresource: subresource.clone(),
                    name: name.cloned(),
                    namespace: namespace.map(str::to_owned),
                    ..ResourceAttributes::default()
                }));
            }
        }
    }
    expanded
}

/// Such as `patch pods/status` or `create pods in kubeocean-fake`.
fn describe(access: &ResourceAttributes) -> String {
    let parts = [
        ("", &access.verb),
        (" ", &access.resource),
        ("/", &access.subresource),
        (" ", &access.name),
        (" in ", &access.namespace),
    ];
    parts.into_iter().filter_map(|(before, part)| Some(format!("{before}{}", part.as_ref()?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scope_of_the_charts_file_is_checked() {
        for (component, permission, is_needed) in [
            (Component::Syncer, "watch pods", true),
            (Component::Syncer, "patch pods/status", true),
            (Component::Syncer, "patch leases in home", true),
            (Component::Proxier, "list configmaps extension-apiserver-authentication in kube-system", true),
            (Component::Proxier, "list configmaps in kube-system", false),
            (Component::Proxier, "create tokenreviews", true),
            (Component::Proxier, "delete pods", false),
            (Component::Manager, "approve signers kubernetes.io/kubelet-serving", true),
            (Component::Manager, "create deployments", false),
        ] {
            let needed: Vec<_> = needed(component, "home").unwrap().iter().map(describe).collect();
            assert_eq!(needed.iter().any(|entry| entry == permission), is_needed, "{component:?} {permission}");
        }
    }
}
