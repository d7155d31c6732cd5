//! Finds the URL and the CA with which a new node reaches the worker's API server.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kubeocean_api::nodegroup::cluster::ClusterSpec;
use kubeocean_runtime::{Objects, credential::Credential};
use serde_json::Value;

use crate::error::{Error, ErrorKind, Result};

pub struct Endpoint {
    pub url: String,
    /// In PEM form.
    pub ca: String,
}

impl Endpoint {
    /// Takes the URL from the spec, else from `kube-public/cluster-info`, else from the credential.
    pub async fn discover(client: &Client, spec: &ClusterSpec, credential: Option<&Credential>) -> Result<Self> {
        let config_maps = Objects::of::<ConfigMap>(client).within("kube-public");
        let read = async |name, key: &str| {
            let found = config_maps.get(name).await?;
            Ok::<_, Error>(found.and_then(|found| found.data["data"][key].as_str().map(str::to_owned)))
        };
        let kubeconfig = read("cluster-info", "kubeconfig").await?.unwrap_or_default();
        let kubeconfig: Value = serde_saphyr::from_str(&kubeconfig).unwrap_or_default();
        let cluster_info = &kubeconfig["clusters"][0]["cluster"];

        let url = spec.api_server.as_deref().or(cluster_info["server"].as_str());
        let url = url.or(credential.map(Credential::server)).ok_or_else(|| {
            let message =
                "the cluster has no ConfigMap kube-public/cluster-info: set the WorkerCluster's spec.apiServer";
            Error::new(ErrorKind::APIServerUnknown, message)
        })?;
        let decode = |ca: &str| String::from_utf8(STANDARD.decode(ca).ok()?).ok();
        let ca = match cluster_info["certificate-authority-data"].as_str().and_then(decode) {
            Some(ca) => Some(ca),
            None => read("kube-root-ca.crt", "ca.crt").await?,
        };
        let ca = ca.ok_or_else(|| {
            Error::new(ErrorKind::ClusterCAUnknown, "kube-public has neither cluster-info nor kube-root-ca.crt")
        })?;
        Ok(Self { url: url.to_owned(), ca })
    }
}
