//! Authenticates and authorizes callers with the computing cluster's API server, as a kubelet does.

use std::{collections::HashMap, time::Duration};

use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use k8s_openapi::api::{authentication::v1::TokenReview, authorization::v1::SubjectAccessReview};
use kube::Client;
use kubeocean_runtime::{ApiError, Objects, clock, fingerprint};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::Instant};
use x509_parser::{certificate::X509Certificate, prelude::FromDer, x509::AttributeTypeAndValue};

use crate::route::HttpError;

// These are a kubelet's default cache times.
const AUTHENTICATED_TTL: Duration = Duration::from_secs(120);
const ALLOWED_TTL: Duration = Duration::from_secs(300);
const DENIED_TTL: Duration = Duration::from_secs(30);
const MAX_CACHED_REVIEWS: usize = 8192;
/// Callers with invalid tokens must not be able to flood the API server with TokenReviews.
const MAX_CONCURRENT_TOKEN_REVIEWS: usize = 8;

/// A user as a SubjectAccessReview wants it: `user`, `uid`, `groups` and `extra`.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller(Value);

/// The subject of a client certificate that the TLS handshake has verified.
#[derive(Clone, Debug)]
pub struct ClientCertificate {
    caller: Caller,
    expires: i64,
}

impl ClientCertificate {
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

pub struct Authorizer {
    tokens: Objects,
    access: Objects,
    token_reviews: Semaphore,
    /// Each review's `status`, keyed by a digest of its `spec` so that no token is kept.
    cache: Mutex<HashMap<String, (Instant, Value)>>,
}

impl Authorizer {
    pub fn new(home: &Client) -> Self {
        Self {
            tokens: Objects::of::<TokenReview>(home).because("a caller sent a bearer token"),
            access: Objects::of::<SubjectAccessReview>(home).because("a caller asked for a vnode's kubelet API"),
            token_reviews: Semaphore::new(MAX_CONCURRENT_TOKEN_REVIEWS),
            cache: Mutex::default(),
        }
    }

    pub async fn authenticate(
        &self,
        client_certificate: Option<&ClientCertificate>,
        headers: &HeaderMap,
    ) -> Result<Caller, HttpError> {
        // A connection can outlast its certificate.
        if let Some(client_certificate) =
            client_certificate.filter(|client_certificate| clock::now().as_second() <= client_certificate.expires)
        {
            return Ok(client_certificate.caller.clone());
        }
        let unauthorized = || (StatusCode::UNAUTHORIZED, "Unauthorized".to_owned());
        let (scheme, token) = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '))
            .ok_or_else(unauthorized)?;
        if !scheme.eq_ignore_ascii_case("bearer") || token.trim().is_empty() {
            return Err(unauthorized());
        }
        let _permit = self.token_reviews.acquire().await;
        let ttl = |status: &Value| if status["authenticated"] == true { AUTHENTICATED_TTL } else { DENIED_TTL };
        let status = self.review(&self.tokens, json!({ "token": token.trim() }), ttl).await?;
        if status["authenticated"] != true {
            return Err(unauthorized());
        }
        let user = &status["user"];
        Ok(Caller(
            json!({ "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"] }),
        ))
    }

    pub async fn authorize(
        &self,
        caller: &Caller,
        vnode: &str,
        (verb, subresources): (&str, &[&str]),
    ) -> Result<(), HttpError> {
        for subresource in subresources {
            let mut spec = caller.0.clone();
            spec["resourceAttributes"] = json!({ "version": "v1", "resource": "nodes", "name": vnode, "subresource": subresource, "verb": verb });
            let ttl = |status: &Value| if status["allowed"] == true { ALLOWED_TTL } else { DENIED_TTL };
            if self.review(&self.access, spec, ttl).await?["allowed"] == true {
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

    async fn review(&self, reviews: &Objects, spec: Value, ttl: fn(&Value) -> Duration) -> Result<Value, HttpError> {
        let key = fingerprint(spec.to_string());
        if let Some((_, status)) = self.cache.lock().get(&key).filter(|(until, _)| Instant::now() < *until) {
            return Ok(status.clone());
        }
        let unavailable = |error: ApiError| {
            tracing::warn!(%error, "cannot check a caller");
            (StatusCode::SERVICE_UNAVAILABLE, "cannot check the caller with the API server".to_owned())
        };
        let status = reviews.create(&json!({ "spec": spec })).await.map_err(unavailable)?.data["status"].take();
        let mut cache = self.cache.lock();
        if cache.len() >= MAX_CACHED_REVIEWS {
            cache.clear();
        }
        cache.insert(key, (Instant::now() + ttl(&status), status.clone()));
        Ok(status)
    }
}
