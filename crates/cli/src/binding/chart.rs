//! The two charts with their default values, built in, so that binding needs no Helm.
//!
//! They are applied as Helm would apply them, so `helm upgrade --install` can take over later.

use anyhow::{Context, anyhow};
use k8s_openapi::api::{
    core::v1::{Secret, ServiceAccount},
    rbac::v1::ClusterRole,
};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{ApiResource, DeleteParams, GroupVersionKind, Patch, PatchParams},
};
use kubeocean_api::{ClusterBinding, ResourceLeasingPolicy, names::MOUNT_NAMESPACE};
use kubeocean_runtime::{Object, objects::describe};
use kubeocean_translate::json;
use serde_json::{Value, json};

use crate::{cluster::Cluster, input::File};

pub const SYSTEM: &str = "kubeocean-system";
pub const DEFAULT_IMAGE: &str = concat!("localhost/kubeocean:", env!("CARGO_PKG_VERSION"));
/// On all that `bind` made, which is all that `unbind` removes.
pub const MADE_BY_BIND: &str = "kubeocean.io/made-by-bind";

#[derive(Clone, Copy, PartialEq)]
pub enum Chart {
    Computing,
    Worker,
}

#[derive(PartialEq)]
pub enum Installed {
    No,
    ByBind,
    /// With values that we don't know, so it is left alone.
    Otherwise,
}

impl Chart {
    pub fn name(self) -> &'static str {
        if self == Self::Worker { "kubeocean-worker" } else { "kubeocean" }
    }

    /// The CRD first, and then in the order to install.
    pub fn objects(self, image: &str) -> anyhow::Result<Vec<Value>> {
        let (text, crd) = match self {
            Self::Computing => (include_str!("../../manifests/kubeocean.yaml"), ClusterBinding::crd()),
            Self::Worker => (include_str!("../../manifests/kubeocean-worker.yaml"), ResourceLeasingPolicy::crd()),
        };
        let rest = File { name: self.name().to_owned(), text: text.replace(DEFAULT_IMAGE, image) }.documents()?;
        let mut objects: Vec<_> = [json!(crd)].into_iter().chain(rest).filter(Value::is_object).collect();
        objects[0]["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
        for metadata in objects.iter_mut().map(|object| &mut object["metadata"]) {
            metadata["labels"]["app.kubernetes.io/managed-by"] = "Helm".into();
            for (key, value) in [
                ("meta.helm.sh/release-name", self.name()),
                ("meta.helm.sh/release-namespace", "default"),
                (MADE_BY_BIND, "true"),
            ] {
                metadata["annotations"][key] = value.into();
            }
        }
        Ok(objects)
    }

    /// Judged by the object of each chart that `bind` makes early and `unbind` removes late.
    pub async fn installed(self, cluster: &Cluster) -> anyhow::Result<Installed> {
        let sign = match self {
            Self::Computing => cluster.get::<ClusterRole>("", "kubeocean-manager").await?,
            Self::Worker => cluster.get::<ServiceAccount>(MOUNT_NAMESPACE, "kubeocean-syncer").await?,
        };
        let releases = cluster.list::<Secret>("", &format!("owner=helm,name={}", self.name())).await?;
        Ok(match sign.map(|sign| sign.annotations().contains_key(MADE_BY_BIND)) {
            _ if !releases.is_empty() => Installed::Otherwise,
            Some(true) => Installed::ByBind,
            Some(false) => Installed::Otherwise,
            None => Installed::No,
        })
    }

    /// All but the CRD, which Helm keeps too.
    pub async fn remove(self, cluster: &Cluster) -> anyhow::Result<()> {
        for object in self.objects(DEFAULT_IMAGE)?.iter().skip(1).rev() {
            let (api, name) = locate(cluster, object)?;
            let present = api.get_opt(name).await.map_err(|error| failure("read", object, &error))?;
            if present.is_some_and(|present| present.annotations().contains_key(MADE_BY_BIND)) {
                match api.delete(name, &DeleteParams::background()).await {
                    Err(kube::Error::Api(status)) if status.code == 404 => {}
                    deleted => _ = deleted.map_err(|error| failure("delete", object, &error))?,
                }
            }
        }
        Ok(())
    }
}

fn locate<'a>(cluster: &Cluster, object: &'a Value) -> anyhow::Result<(Api<Object>, &'a str)> {
    let version = json::text(&object["apiVersion"]);
    let (group, version) = version.split_once('/').unwrap_or(("", version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, json::text(&object["kind"])));
    let api = match object["metadata"]["namespace"].as_str() {
        Some(namespace) => Api::namespaced_with(cluster.client.clone(), namespace, &resource),
        None => Api::all_with(cluster.client.clone(), &resource),
    };
    Ok((api, object["metadata"]["name"].as_str().context("an object has no metadata.name")?))
}

fn failure(verb: &str, object: &Value, error: &kube::Error) -> anyhow::Error {
    anyhow!(
        "cannot {verb} {} {}: {}",
        json::text(&object["kind"]),
        json::text(&object["metadata"]["name"]),
        describe(error)
    )
}

/// `Err` inside is for what passes by itself: a CRD that is not served yet, or a namespace that is still being deleted.
pub async fn apply(cluster: &Cluster, object: &Value, manager: &str) -> anyhow::Result<Result<(), String>> {
    let (api, name) = locate(cluster, object)?;
    match api.patch(name, &PatchParams::apply(manager).force(), &Patch::Apply(object)).await {
        Ok(applied) if applied.metadata.deletion_timestamp.is_some() => {
            Ok(Err(format!("the earlier {name} is still being deleted")))
        }
        Ok(_) => Ok(Ok(())),
        Err(kube::Error::Api(status)) if status.code == 404 => {
            Ok(Err(format!("{} is not served yet", json::text(&object["kind"]))))
        }
        Err(error) => Err(failure("apply", object, &error)),
    }
}
