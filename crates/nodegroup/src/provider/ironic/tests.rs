//! Answers that a present-day, healthy Ironic cannot be made to give. The end-to-end tests use a real one.

use axum::Router;
use http::{HeaderMap, StatusCode, Uri};
use tokio::net::TcpListener;

use super::{ErrorKind::*, *};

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
    IronicClient::new(&endpoint, None, None).unwrap()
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
    let ironic = IronicProvider { pool: &IronicPool::default(), secrets, client: OnceCell::from(client) };
    let released = ironic.release(&WorkerMachine::new("a", Default::default()), "").await;
    assert_eq!(released, Ok(ReleaseState::InProgress("Ironic answers 409: is locked".to_owned())));
}
