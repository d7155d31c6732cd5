//! The worker's credential, and the Secret in the computing cluster that holds it.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::{
    ByteString,
    api::core::v1::{Secret, ServiceAccount},
};
use kube::ResourceExt;
use kubeocean_api::binding::SecretRef;
use kubeocean_runtime::{DeleteParams, credential::Credential};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{MADE_BY_BIND, release::Names};
use crate::cluster::{Cluster, wait_for};

const TOKEN_TIMEOUT: Duration = Duration::from_secs(60);
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

/// The `data` of a ServiceAccount's token Secret, once the worker has filled it in.
#[derive(Deserialize)]
struct TokenData {
    token: ByteString,
    #[serde(rename = "ca.crt")]
    authority: ByteString,
}

/// Waits for the token in the Secret that the worker chart made.
async fn issued_token(worker: &Cluster, names: &Names) -> anyhow::Result<TokenData> {
    let Names { namespace, service_account } = names;
    let read = async || {
        let secret = worker.get::<Secret>(namespace, service_account).await?.with_context(|| {
            format!(
                "the worker has no token Secret {namespace}/{service_account}: \
                 use hack/kubeconfig.sh and write the binding yourself"
            )
        })?;
        let account = worker.get::<ServiceAccount>(namespace, service_account).await?.and_then(|it| it.uid());
        // A token controller whose cache is behind issues the token to a deleted namesake, and never corrects that.
        if account.zip(secret.annotations().get(ACCOUNT_UID)).is_some_and(|(present, issued)| present != *issued) {
            let patch = json!({ "metadata": { "annotations": { ACCOUNT_UID: null } }, "data": { "token": null } });
            worker.objects::<Secret>(namespace).patch(service_account, &patch).await?;
            return Ok(Err("the worker issued it to an earlier ServiceAccount, and is asked for another".to_owned()));
        }
        Ok(TokenData::deserialize(&secret.data["data"]).map_err(|_| "the worker has not issued it yet".to_owned()))
    };
    wait_for("the token", TOKEN_TIMEOUT, read).await
}

/// Builds a credential for `server` from the worker chart's token.
pub async fn from_worker(worker: &Cluster, names: &Names, server: &str) -> anyhow::Result<Credential> {
    let TokenData { token, authority } = issued_token(worker, names).await?;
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

#[cfg(test)]
mod tests {
    use kubeocean_fake_api::FakeApi;

    use super::*;
    use crate::cluster::Target;

    #[tokio::test]
    async fn a_token_of_an_earlier_service_account_is_issued_again() {
        let (api, metadata) = (FakeApi::new(jiff::Timestamp::now), json!({ "namespace": "lent", "name": "syncer" }));
        let account = api.create("serviceaccounts", json!({ "metadata": metadata }));
        api.create("secrets", json!({ "metadata": metadata }));
        let issue = |uid: &Value, token: &str| {
            let data = json!({ "token": token, "ca.crt": "ca" });
            api.patch(
                "secrets",
                "lent/syncer",
                json!({ "metadata": { "annotations": { ACCOUNT_UID: uid } }, "stringData": data }),
            );
        };
        issue(&json!("earlier"), "dead");
        let mut changes = api.changes("secrets");
        let token_controller = async {
            while let Some(change) = changes.recv().await {
                if change.new.is_some_and(|secret| secret["data"]["token"].is_null()) {
                    issue(&account["metadata"]["uid"], "alive");
                }
            }
        };
        let target = Target { kubeconfig: None, context: None };
        let worker = Cluster { client: api.client(), server: String::new(), tls_server_name: None, target };
        let names = Names { namespace: "lent".to_owned(), service_account: "syncer".to_owned() };
        tokio::select! {
            issued = issued_token(&worker, &names) => assert_eq!(issued.unwrap().token.0, b"alive"),
            () = token_controller => unreachable!(),
        }
    }
}
