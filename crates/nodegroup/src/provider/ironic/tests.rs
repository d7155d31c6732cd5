//! Answers that a present-day, healthy Ironic cannot be made to give. The end-to-end tests use a real one.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use axum::{Router, routing::post};
use http::{HeaderMap, StatusCode, Uri};
use kubeocean_api::nodegroup::provider::KeystoneLogin;
use tokio::net::TcpListener;

use super::{ErrorKind::*, *};
use crate::secrets::SecretData;

/// Starts a server that offers versions up to `newest`, and answers every call with `code` and `body`. In the body,
/// `{version}` stands for the version that the call asked for.
async fn server(newest: &'static str, code: u16, body: &'static str) -> IronicClient {
    let answer = move |uri: Uri, headers: HeaderMap| async move {
        let asked = headers.get("X-OpenStack-Ironic-API-Version").map_or("", |version| version.to_str().unwrap());
        let code = StatusCode::from_u16(if uri.path() == "/prefix/v1/" { 200 } else { code }).unwrap();
        (code, [("X-OpenStack-Ironic-API-Maximum-Version", newest)], body.replace("{version}", asked))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}/prefix/v1/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    IronicClient::new(&endpoint, Authentication::None, None).unwrap()
}

#[tokio::test]
async fn the_version_is_the_newest_that_both_know() {
    for (newest, expected) in [("1.56", "1.56"), ("1.60", "1.60"), ("1.115", "1.66")] {
        let client = server(newest, 200, r#""{version}""#).await;
        assert_eq!(client.call("GET", "nodes", None).await, Ok(Some(json!(expected))));
    }
}

#[tokio::test]
async fn each_refusal_has_its_reason_and_none_quotes_the_config_drive() {
    for (newest, code, body, kind, cause) in [
        ("1.55", 200, "{}", IronicTooOld, "offers API 1.55"),
        ("none", 200, "{}", IronicUnreachable, "names no API version"),
        ("1.80", 404, "<h1>hunter2</h1>", IronicRefused, "404"),
        ("1.80", 409, r#"{"error_message": "{\"faultstring\": \"is locked\"}"}"#, IronicBusy, "is locked"),
        ("1.80", 503, r#"{"error_message": {"faultstring": "no free conductor"}}"#, IronicBusy, "no free conductor"),
        (
            "1.80",
            400,
            r#"{"error_message": {"faultstring": "{'user_data': 'hunter2'}"}}"#,
            IronicRefused,
            "config drive",
        ),
    ] {
        let error = server(newest, code, body).await.call("GET", "nodes", None).await.unwrap_err();
        assert_eq!(error.kind, kind);
        assert!(error.message.contains(cause) && !error.message.contains("hunter2"), "{error:?}");
    }
}

#[tokio::test]
async fn a_locked_node_delays_a_release_without_failing_it() {
    let client = server("1.80", 409, r#"{"error_message": {"faultstring": "is locked"}}"#).await;
    // With its client set, the provider reads no Secret.
    let unused = tower::service_fn(|_| std::future::pending::<Result<http::Response<kube::client::Body>>>());
    let secrets = Secrets::within(&kube::Client::new(unused, "default"), "default");
    let (pool, tokens) = (&IronicPool::default(), &TokenCache::default());
    let ironic = IronicProvider { pool, secrets, tokens, client: OnceCell::from(client) };
    let released = ironic.release(&WorkerMachine::new("a", Default::default()), "").await;
    assert_eq!(released, Ok(ReleaseState::InProgress("Ironic answers 409: is locked".to_owned())));
}

#[tokio::test]
async fn a_refused_token_is_replaced_and_the_call_repeated_once() {
    // Keystone numbers its tokens, and Ironic takes those from `oldest` on.
    let [logins, oldest] = [0, 0].map(|count| Arc::new(AtomicU32::new(count)));
    let (issued, accepted) = (logins.clone(), oldest.clone());
    let log_in = async move || {
        let times = json!({ "token": { "issued_at": "2020-01-01T00:00:00Z", "expires_at": "2020-01-01T01:00:00Z" } });
        ([("X-Subject-Token", (issued.fetch_add(1, Relaxed) + 1).to_string())], times.to_string())
    };
    let answer = async move |headers: HeaderMap| {
        let token: u32 = headers["X-Auth-Token"].to_str().unwrap().parse().unwrap();
        let code = if token >= accepted.load(Relaxed) { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
        (code, [("X-OpenStack-Ironic-API-Maximum-Version", "1.80")], token.to_string())
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = Router::new().route("/v3/auth/tokens", post(log_in)).fallback(answer);
    tokio::spawn(axum::serve(listener, routes).into_future());

    let cache = TokenCache::default();
    // Each reconcile makes a client of its own.
    let call = async |secret: &str| {
        let keys =
            [("auth_url", url.as_str()), ("application_credential_id", "a"), ("application_credential_secret", secret)];
        let secret = SecretData::of("login", &keys.map(|(key, value)| (key, value.as_bytes())));
        let keystone = Keystone::new(&KeystoneLogin::default(), &secret, None, &cache).unwrap();
        let client = IronicClient::new(&url, Authentication::Keystone(Box::new(keystone)), None).unwrap();
        client.call("GET", "nodes", None).await.map_err(|error| error.kind)
    };
    for (secret, first_accepted, expected, expected_logins) in [
        ("a", 1, Ok(1), 1),
        ("a", 1, Ok(1), 1),
        ("a", 2, Ok(2), 2),
        ("edited", 2, Ok(3), 3),
        ("edited", 100, Err(IronicUnauthorized), 4),
    ] {
        oldest.store(first_accepted, Relaxed);
        assert_eq!(
            (call(secret).await, logins.load(Relaxed)),
            (expected.map(|token| Some(json!(token))), expected_logins)
        );
    }
}
