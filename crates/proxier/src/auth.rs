//! Who is calling, and whether they may: asked of the computing cluster, as a kubelet asks.

use std::{collections::HashMap, time::Duration};

use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use k8s_openapi::api::{authentication::v1::TokenReview, authorization::v1::SubjectAccessReview};
use kube::Client;
use kubeocean_runtime::{ApiError, Objects, clock, fingerprint};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::Instant};
use x509_parser::{certificate::X509Certificate, prelude::FromDer, x509::AttributeTypeAndValue};

use crate::route::Refusal;

// A kubelet's own figures.
const KEEP_IDENTITY: Duration = Duration::from_secs(120);
const KEEP_ALLOWED: Duration = Duration::from_secs(300);
const KEEP_DENIED: Duration = Duration::from_secs(30);
const MOST_ANSWERS: usize = 8192;
/// Strangers with made-up tokens must not be able to flood the API server through us.
const TOKEN_REVIEWS_AT_ONCE: usize = 8;

/// A user as a SubjectAccessReview wants it: `user`, `uid`, `groups` and `extra`.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller(Value);

/// The subject of a client certificate that the TLS handshake has verified.
#[derive(Clone, Debug)]
pub struct Certified {
    caller: Caller,
    expires: i64,
}

impl Certified {
    pub fn read(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let text = |attribute: &AttributeTypeAndValue| attribute.as_str().ok().map(str::to_owned);
        let subject = certificate.subject();
        let groups: Vec<_> =
            subject.iter_organization().filter_map(text).chain(["system:authenticated".to_owned()]).collect();
        let user = subject.iter_common_name().last().and_then(text).filter(|user| !user.is_empty())?;
        Some(Self {
            caller: Caller(json!({ "user": user, "groups": groups })),
            expires: certificate.validity().not_after.timestamp(),
        })
    }
}

pub struct Gate {
    tokens: Objects,
    access: Objects,
    token_reviews: Semaphore,
    /// Each review's `status`, by a digest of the question, so that no token is kept.
    answers: Mutex<HashMap<String, (Instant, Value)>>,
}

impl Gate {
    pub fn new(home: &Client) -> Self {
        Self {
            tokens: Objects::of::<TokenReview>(home),
            access: Objects::of::<SubjectAccessReview>(home),
            token_reviews: Semaphore::new(TOKEN_REVIEWS_AT_ONCE),
            answers: Mutex::default(),
        }
    }

    pub async fn authenticate(&self, certified: Option<&Certified>, headers: &HeaderMap) -> Result<Caller, Refusal> {
        // A connection can outlast its certificate.
        if let Some(certified) = certified.filter(|certified| clock::now().as_second() <= certified.expires) {
            return Ok(certified.caller.clone());
        }
        let unauthorized = || (StatusCode::UNAUTHORIZED, "Unauthorized".to_owned());
        let (scheme, token) = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '))
            .ok_or_else(unauthorized)?;
        if !scheme.eq_ignore_ascii_case("bearer") || token.trim().is_empty() {
            return Err(unauthorized());
        }
        let _turn = self.token_reviews.acquire().await;
        let keep = |status: &Value| if status["authenticated"] == true { KEEP_IDENTITY } else { KEEP_DENIED };
        let status = self.review(&self.tokens, json!({ "token": token.trim() }), keep).await?;
        let user = Some(&status["user"]).filter(|_| status["authenticated"] == true).ok_or_else(unauthorized)?;
        Ok(Caller(
            json!({ "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"] }),
        ))
    }

    pub async fn authorize(
        &self,
        caller: &Caller,
        vnode: &str,
        (verb, subresources): (&str, &[&str]),
    ) -> Result<(), Refusal> {
        for subresource in subresources {
            let mut question = caller.0.clone();
            question["resourceAttributes"] = json!({ "version": "v1", "resource": "nodes", "name": vnode, "subresource": subresource, "verb": verb });
            let keep = |status: &Value| if status["allowed"] == true { KEEP_ALLOWED } else { KEEP_DENIED };
            if self.review(&self.access, question, keep).await?["allowed"] == true {
                return Ok(());
            }
        }
        let user = caller.0["user"].as_str().unwrap_or_default();
        Err((
            StatusCode::FORBIDDEN,
            format!(
                "Forbidden (user={user}, verb={verb}, resource=nodes, subresource(s)=[{}])",
                subresources.join(" ")
            ),
        ))
    }

    async fn review(&self, reviews: &Objects, spec: Value, keep: fn(&Value) -> Duration) -> Result<Value, Refusal> {
        let key = fingerprint(spec.to_string());
        if let Some((_, status)) = self.answers.lock().get(&key).filter(|(until, _)| Instant::now() < *until) {
            return Ok(status.clone());
        }
        let unavailable = |error: ApiError| {
            tracing::warn!(%error, "cannot check a caller");
            (StatusCode::SERVICE_UNAVAILABLE, "cannot check the caller with the API server".to_owned())
        };
        let status = reviews.create(&json!({ "spec": spec })).await.map_err(unavailable)?.data["status"].take();
        let mut answers = self.answers.lock();
        if answers.len() >= MOST_ANSWERS {
            answers.clear();
        }
        answers.insert(key, (Instant::now() + keep(&status), status.clone()));
        Ok(status)
    }
}
