//! The worker's credential, and the Secret in the computing cluster that holds it.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use kubeocean_api::binding::SecretRef;
use kubeocean_runtime::{DeleteParams, credential::Credential};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{MADE_BY_BIND, release::Names};
use crate::cluster::{Cluster, wait_for};

const TOKEN_TIMEOUT: Duration = Duration::from_secs(60);

/// The `data` of a ServiceAccount's token Secret, once the worker has filled it in.
#[derive(Deserialize)]
struct TokenData {
    token: ByteString,
    #[serde(rename = "ca.crt")]
    authority: ByteString,
}

/// Builds a credential for `server` from the token Secret that the worker chart made.
pub async fn from_worker(worker: &Cluster, names: &Names, server: &str) -> anyhow::Result<Credential> {
    let Names { namespace, service_account } = names;
    let read = async || {
        let secret = worker.get::<Secret>(namespace, service_account).await?.with_context(|| {
            format!(
                "the worker has no token Secret {namespace}/{service_account}: \
                 use hack/kubeconfig.sh and write the binding yourself"
            )
        })?;
        Ok(TokenData::deserialize(&secret.data["data"]).map_err(|_| "the worker has not issued it yet".to_owned()))
    };
    let TokenData { token, authority } = wait_for("the token", TOKEN_TIMEOUT, read).await?;
    let cluster =
        json!({ "server": server, "certificate-authority-data": authority, "tls-server-name": worker.tls_server_name });
    let kubeconfig = json!({
        "clusters": [{ "name": "worker", "cluster": cluster }],
        "users": [{ "name": "syncer", "user": { "token": String::from_utf8_lossy(&token.0) } }],
        "contexts": [{ "name": "worker", "context": { "cluster": "worker", "user": "syncer" } }],
    });
    Credential::parse(kubeconfig.to_string().as_bytes()).context("check --worker-server")
}

pub fn secret(at: &SecretRef, data: Value) -> Value {
    let metadata = json!({ "name": at.name, "namespace": at.namespace, "annotations": { MADE_BY_BIND: "true" } });
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data })
}

/// Deletes the credential Secrets that `bind` made in `namespace` and that no binding names.
pub async fn delete_unused(computing: &Cluster, namespace: &str) -> anyhow::Result<()> {
    let bindings = computing.bindings().await?;
    for secret in computing.list::<Secret>(namespace, "").await? {
        let name = secret.name_any();
        let is_used = bindings.iter().any(|binding| binding.0.spec.secret_ref.name == name);
        if secret.annotations().contains_key(MADE_BY_BIND) && !is_used {
            let uid = secret.uid().unwrap_or_default();
            computing.objects::<Secret>(namespace).delete(&name, &uid, DeleteParams::default()).await?;
        }
    }
    Ok(())
}
