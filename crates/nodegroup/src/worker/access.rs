//! What the worker allows us and our tokens, and where new nodes reach it.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::{
    authorization::v1::{SelfSubjectAccessReview, SubjectAccessReview},
    core::v1::ConfigMap,
};
use kube::Client;
use kubeocean_api::nodegroup::{BOOTSTRAP_GROUP, WorkerCluster};
use kubeocean_runtime::Objects;
use serde_json::{Value, json};

use super::{Worker, tokens};
use crate::{certificates::request::Purpose, problem::Problem};

const PROBE_DEADLINE: Duration = Duration::from_secs(8);
const CERTIFICATES: &str = "certificates.k8s.io";

/// Checks what would otherwise fail only once a machine is half joined, or half drained.
pub async fn check_permissions(client: &Client) -> Result<(), Problem> {
    let reviews = Objects::of::<SelfSubjectAccessReview>(client).with_deadline(PROBE_DEADLINE);
    for (verbs, group, resource, namespace, name) in [
        ("get list watch patch delete", "", "nodes", "", ""),
        ("list", "", "pods", "", ""),
        ("create", "", "pods/eviction", "", ""),
        ("get create delete", "", "secrets", tokens::NAMESPACE, ""),
        ("list watch", CERTIFICATES, "certificatesigningrequests", "", ""),
        ("patch", CERTIFICATES, "certificatesigningrequests/approval", "", ""),
        ("approve", CERTIFICATES, "signers", "", Purpose::Client.signer()),
        ("approve", CERTIFICATES, "signers", "", Purpose::Serving.signer()),
    ] {
        let (kind, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        for verb in verbs.split(' ') {
            let wanted = json!({
                "verb": verb, "group": group, "resource": kind, "subresource": subresource,
                "namespace": namespace, "name": name,
            });
            let review = reviews.create(&json!({ "spec": { "resourceAttributes": wanted } })).await?;
            if review.data["status"]["allowed"] != true {
                let message = format!(
                    "the credential may not {verb} {resource}: install the kubeocean-nodegroup chart in that cluster, \
                     with worker.enabled"
                );
                return Err(Problem::new("PermissionMissing", message));
            }
        }
    }
    Ok(())
}

/// Whether the controller manager would approve our tokens' requests, which it does without a look at the name.
pub async fn approves_any_token(client: &Client) -> Result<bool, Problem> {
    let review = json!({ "spec": {
        "user": tokens::user("000000"),
        "groups": [BOOTSTRAP_GROUP, "system:bootstrappers", "system:authenticated"],
        "resourceAttributes": {
            "verb": "create", "group": CERTIFICATES, "resource": "certificatesigningrequests", "subresource": "nodeclient",
        },
    }});
    let answer = Objects::of::<SubjectAccessReview>(client).with_deadline(PROBE_DEADLINE).create(&review).await?;
    Ok(answer.data["status"]["allowed"] == true)
}

/// Where a new node reaches the API server, and how it knows it.
pub struct Endpoint {
    pub url: String,
    pub ca: String,
}

impl Worker {
    pub async fn endpoint(&self, cluster: &WorkerCluster) -> Result<Endpoint, Problem> {
        let public = Objects::of::<ConfigMap>(&self.client).within("kube-public");
        let read = async |name, key: &str| {
            let found = public.get(name).await?;
            Ok::<_, Problem>(found.and_then(|found| found.data["data"][key].as_str().map(str::to_owned)))
        };
        let published = read("cluster-info", "kubeconfig").await?.unwrap_or_default();
        let published: Value = serde_saphyr::from_str(&published).unwrap_or_default();
        let published = &published["clusters"][0]["cluster"];

        let url = cluster.spec.api_server.as_deref().or(published["server"].as_str());
        let url = url.or(self.credential.as_ref().map(|credential| credential.server())).ok_or_else(|| {
            let message =
                "the cluster has no ConfigMap kube-public/cluster-info: set the WorkerCluster's spec.apiServer";
            Problem::new("APIServerUnknown", message)
        })?;
        let decode = |ca: &str| String::from_utf8(STANDARD.decode(ca).ok()?).ok();
        let ca = match published["certificate-authority-data"].as_str().and_then(decode) {
            Some(ca) => Some(ca),
            None => read("kube-root-ca.crt", "ca.crt").await?,
        };
        let unknown = || Problem::new("ClusterCAUnknown", "kube-public has neither cluster-info nor kube-root-ca.crt");
        Ok(Endpoint { url: url.to_owned(), ca: ca.ok_or_else(unknown)? })
    }
}
