//! The worker credential: when it expires, and whether it may do too little or too much.

use base64::prelude::*;
use jiff::Timestamp;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kubeocean_manager::permissions::Permission;
use kubeocean_runtime::credential::Credential;
use serde_json::{Value, json};

use super::{Finding, Level};
use crate::cluster::Cluster;

const WARNING_DAYS: i64 = 30;
/// Cluster-wide permissions that would each let the borrower take the worker over: verb, group, resource, subresource.
const EXCESSIVE: [[&str; 4]; 8] = [
    ["list", "", "secrets", ""],
    ["create", "", "pods", ""],
    ["create", "", "pods", "exec"],
    ["get", "", "nodes", "proxy"],
    ["patch", "", "nodes", ""],
    ["create", "", "persistentvolumes", ""],
    ["patch", "cloud.tencent.com", "resourceleasingpolicies", ""],
    ["create", "rbac.authorization.k8s.io", "clusterrolebindings", ""],
];

/// When the credential's token or client certificate says that it expires.
pub fn expires(credential: &Credential) -> Option<Timestamp> {
    let user = credential.user();
    let of_token = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(user["token"].as_str()?.split('.').nth(1)?).ok()?;
        serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()
    };
    let of_certificate = || {
        let pem = BASE64_STANDARD.decode(user["client-certificate-data"].as_str()?).ok()?;
        Some(x509_parser::pem::parse_x509_pem(&pem).ok()?.1.parse_x509().ok()?.validity().not_after.timestamp())
    };
    Timestamp::from_second(of_token().into_iter().chain(of_certificate()).min()?).ok()
}

pub fn expiry(expires: Option<Timestamp>, now: Timestamp) -> Finding {
    const ADVICE: &str = "replace the binding's Secret, or run `kubeocean bind` again";
    match expires {
        None => (Level::Ok, "it names no expiry".to_owned()),
        Some(time) if time <= now => (Level::Error, format!("it expired at {time}: {ADVICE}")),
        Some(time) if time.duration_since(now).as_hours() < WARNING_DAYS * 24 => {
            (Level::Warning, format!("it expires at {time}: {ADVICE}"))
        }
        Some(time) => (Level::Ok, format!("it expires at {time}")),
    }
}

async fn is_allowed(worker: &Cluster, review: &Value) -> anyhow::Result<bool> {
    let reviews = worker.objects::<SelfSubjectAccessReview>("");
    let answer: SelfSubjectAccessReview = reviews.create(review).await?.try_parse()?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

pub async fn missing(worker: &Cluster, mount_namespace: &str) -> anyhow::Result<Finding> {
    let needed = Permission::not_shown_by(&Value::Null).into_iter().map(|permission| (permission, Level::Error));
    let (mut level, mut missing) = (Level::Ok, Vec::new());
    for (permission, severity) in
        needed.chain(Permission::optional().into_iter().map(|permission| (permission, Level::Warning)))
    {
        if !is_allowed(worker, &permission.review(mount_namespace)).await? {
            level = level.max(severity);
            missing.push(permission.to_string());
        }
    }
    Ok(match level {
        Level::Ok => (level, "the worker credential has all that it needs".to_owned()),
        _ => (
            level,
            format!(
                "the worker credential may not {}: the owner must upgrade the kubeocean-worker chart",
                missing.join(", ")
            ),
        ),
    })
}

pub async fn excessive(worker: &Cluster, mount_namespace: &str) -> anyhow::Result<Finding> {
    let mut granted = Vec::new();
    for [verb, group, resource, subresource] in EXCESSIVE {
        let attributes = json!({ "verb": verb, "group": group, "resource": resource, "subresource": subresource });
        if is_allowed(worker, &json!({ "spec": { "resourceAttributes": attributes } })).await? {
            granted.push(format!("{verb} {resource}/{subresource}").trim_end_matches('/').to_owned());
        }
    }
    Ok(if granted.is_empty() {
        (Level::Ok, format!("it has none of {} dangerous permissions outside {mount_namespace}", EXCESSIVE.len()))
    } else {
        (
            Level::Warning,
            format!(
                "in the whole worker it may {}: use the worker chart's ServiceAccount, with its defaults",
                granted.join(", ")
            ),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_tells_when_it_expires() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        for (days, expected) in
            [(None, Level::Ok), (Some(31), Level::Ok), (Some(29), Level::Warning), (Some(0), Level::Error)]
        {
            let claims = json!({ "exp": days.map(|days: i64| now.as_second() + days * 86_400) });
            let kubeconfig = json!({
                "clusters": [{ "name": "c", "cluster": { "server": "https://worker", "certificate-authority-data": "YQ==" } }],
                "users": [{ "name": "u", "user": { "token": format!("a.{}.c", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())) } }],
                "contexts": [{ "name": "x", "context": { "cluster": "c", "user": "u" } }],
            });
            let credential = Credential::parse(kubeconfig.to_string().as_bytes()).unwrap();
            assert_eq!(expiry(expires(&credential), now).0, expected, "{days:?}");
        }
    }
}
