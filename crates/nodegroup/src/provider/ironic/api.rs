//! Ironic's REST API: versions, authentication and errors.

use std::{error::Error, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, Request, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::problem::Problem;

/// The first minor version that takes a config drive as JSON.
const OLDEST: u32 = 56;
/// The first that shows a node's network data. We need nothing later.
const NEWEST: u32 = 66;
const DEADLINE: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: usize = 4 << 20;

/// The reason for a locked node or a busy conductor. The caller reads the state again before it retries.
pub const BUSY: &str = "IronicBusy";

pub struct Api {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    root: String,
    authorization: Option<String>,
    version: OnceCell<u32>,
}

struct Answer {
    code: u16,
    headers: HeaderMap,
    body: Value,
}

impl Api {
    pub fn new(endpoint: &str, login: Option<(&str, &str)>, ca: Option<&str>) -> Result<Self, Problem> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.unwrap_or_default().as_bytes()).flatten());
        if endpoint.starts_with("https:") && roots.is_empty() {
            let why = "an https endpoint needs a Secret whose `ca.crt` holds a PEM certificate";
            return Err(Problem::invalid_spec("provider.ironic.caSecretRef", why));
        }
        let tls = ClientConfig::builder_with_provider(Arc::new(kubeocean_runtime::client::crypto()));
        let tls =
            tls.with_safe_default_protocol_versions().map_err(|error| Problem::new("IronicUnreachable", error))?;
        let tls = tls.with_root_certificates(roots).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            root: endpoint.trim_end_matches('/').trim_end_matches("/v1").to_owned(),
            authorization: login
                .map(|(user, password)| format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))),
            version: OnceCell::new(),
        })
    }

    async fn version(&self) -> Result<u32, Problem> {
        let negotiate = async || {
            let answer = self.send("GET", "", None, None).await?;
            let newest = answer.headers.get("X-OpenStack-Ironic-API-Maximum-Version");
            match newest.and_then(|newest| newest.to_str().ok()?.strip_prefix("1.")?.parse::<u32>().ok()) {
                Some(newest) if newest >= OLDEST => Ok(newest.min(NEWEST)),
                Some(newest) => {
                    let message = format!("Ironic offers API 1.{newest}, but config drives need 1.{OLDEST} or later");
                    Err(Problem::new("IronicTooOld", message))
                }
                None if [401, 403].contains(&answer.code) => Err(refusal(&answer)),
                None => Err(self.unreachable(format!("it answers {} and names no API version", answer.code))),
            }
        };
        self.version.get_or_try_init(negotiate).await.copied()
    }

    /// `None` is Ironic's own word that there is no such thing: a proxy's 404 must not pass for that.
    pub async fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Option<Value>, Problem> {
        let answer = self.send(method, path, Some(self.version().await?), body).await?;
        match answer.code {
            200..300 => Ok(Some(answer.body)),
            404 if fault(&answer.body).is_some() => Ok(None),
            _ => Err(refusal(&answer)),
        }
    }

    async fn send(
        &self,
        method: &str,
        path: &str,
        version: Option<u32>,
        body: Option<&Value>,
    ) -> Result<Answer, Problem> {
        let mut request = Request::builder().method(method).uri(format!("{}/v1/{path}", self.root));
        for (name, value) in [
            (header::ACCEPT.as_str(), Some("application/json".to_owned())),
            (header::CONTENT_TYPE.as_str(), body.map(|_| "application/json".to_owned())),
            (header::AUTHORIZATION.as_str(), self.authorization.clone()),
            ("X-OpenStack-Ironic-API-Version", version.map(|minor| format!("1.{minor}"))),
        ] {
            request = value.into_iter().fold(request, |request, value| request.header(name, value));
        }
        let exchange = async {
            let request = request.body(body.map(Value::to_string).unwrap_or_default().into())?;
            let (head, body) = self.client.request(request).await?.into_parts();
            let body = Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes();
            let body = serde_json::from_slice(&body).unwrap_or_default();
            Ok::<_, Box<dyn Error + Send + Sync>>(Answer { code: head.status.as_u16(), headers: head.headers, body })
        };
        let answer = tokio::time::timeout(DEADLINE, exchange).await.map_err(|_| self.unreachable("no answer"))?;
        answer.map_err(|error| {
            let causes = std::iter::successors(Some(&*error as &dyn Error), |cause| (*cause).source());
            self.unreachable(causes.last().map(ToString::to_string).unwrap_or_default())
        })
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Problem {
        Problem::new("IronicUnreachable", format!("cannot reach Ironic at {}: {why}", self.root))
    }
}

/// Ironic wraps its errors in JSON twice, or once, by version.
fn fault(body: &Value) -> Option<String> {
    let wrapped = &body["error_message"];
    let unwrapped = wrapped.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    unwrapped.as_ref().unwrap_or(wrapped)["faultstring"].as_str().map(quotable)
}

/// Ironic's complaints about a config drive may quote it, token and all.
pub fn quotable(text: &str) -> String {
    let squeezed = text.to_ascii_lowercase().replace(['_', ' ', '-'], "");
    match ["configdrive", "userdata"].iter().any(|word| squeezed.contains(word)) {
        true => "an error about the config drive, which Ironic's own log has".to_owned(),
        false => text.to_owned(),
    }
}

fn refusal(answer: &Answer) -> Problem {
    let reason = match answer.code {
        401 | 403 => "IronicUnauthorized",
        409 | 503 => BUSY,
        _ => "IronicRefused",
    };
    let why = fault(&answer.body).map(|why| format!(": {why}")).unwrap_or_default();
    Problem::new(reason, format!("Ironic answers {}{why}", answer.code))
}
