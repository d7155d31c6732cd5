//! Asks the worker what the controller and its bootstrap tokens are allowed to do.

use std::time::Duration;

use k8s_openapi::api::authorization::v1::{SelfSubjectAccessReview, SubjectAccessReview};
use kube::Client;
use kubeocean_api::nodegroup::BOOTSTRAP_GROUP;
use kubeocean_runtime::Objects;
use serde_json::json;

use super::{csrs::Signer, tokens};
use crate::error::{Error, ErrorKind, Result};

const REVIEW_TIMEOUT: Duration = Duration::from_secs(8);
const CERTIFICATES: &str = "certificates.k8s.io";

/// Checks the controller's permissions, so that a missing one is found before a machine is half joined or half drained.
pub async fn check(client: &Client) -> Result<()> {
    let reviews = Objects::of::<SelfSubjectAccessReview>(client).with_deadline(REVIEW_TIMEOUT);
    for (verbs, group, resource, namespace, name) in [
        ("get list watch patch delete", "", "nodes", "", ""),
        ("list", "", "pods", "", ""),
        ("create", "", "pods/eviction", "", ""),
        ("get create delete", "", "secrets", tokens::NAMESPACE, ""),
        ("list watch", CERTIFICATES, "certificatesigningrequests", "", ""),
        ("patch", CERTIFICATES, "certificatesigningrequests/approval", "", ""),
        ("approve", CERTIFICATES, "signers", "", Signer::KubeletClient.name()),
        ("approve", CERTIFICATES, "signers", "", Signer::KubeletServing.name()),
    ] {
        let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        for verb in verbs.split(' ') {
            let attributes = json!({
                "verb": verb, "group": group, "resource": plural, "subresource": subresource,
                "namespace": namespace, "name": name,
            });
            let review = reviews.create(&json!({ "spec": { "resourceAttributes": attributes } })).await?;
            if review.data["status"]["allowed"] != true {
                let message = format!(
                    "the credential may not {verb} {resource}: install the kubeocean-nodegroup chart in that cluster, \
                     with worker.enabled"
                );
                return Err(Error::new(ErrorKind::PermissionMissing, message));
            }
        }
    }
    Ok(())
}

/// Returns true if kube-controller-manager would approve our tokens' requests. It does not check the node name.
pub async fn auto_approves_tokens(client: &Client) -> Result<bool> {
    let review = json!({ "spec": {
        "user": tokens::user("000000"),
        "groups": [BOOTSTRAP_GROUP, "system:bootstrappers", "system:authenticated"],
        "resourceAttributes": {
            "verb": "create", "group": CERTIFICATES, "resource": "certificatesigningrequests", "subresource": "nodeclient",
        },
    }});
    let review = Objects::of::<SubjectAccessReview>(client).with_deadline(REVIEW_TIMEOUT).create(&review).await?;
    Ok(review.data["status"]["allowed"] == true)
}
