//! A client for Ironic's REST API: version negotiation, authentication and errors.

use std::{error::Error as StdError, sync::Arc, time::Duration};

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

use crate::error::{Error, ErrorKind, Result};

/// The first minor version that takes a config drive as JSON.
const MIN_VERSION: u32 = 56;
/// The first minor version that shows a node's network data. We need nothing later.
const MAX_VERSION: u32 = 66;
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 4 << 20;

pub struct IronicClient {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    root: String,
    authorization: Option<String>,
    version: OnceCell<u32>,
}

struct Response {
    code: u16,
    headers: HeaderMap,
    body: Value,
}

impl IronicClient {
    pub fn new(endpoint: &str, basic_auth: Option<(&str, &str)>, ca: Option<&str>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.unwrap_or_default().as_bytes()).flatten());
        if endpoint.starts_with("https:") && roots.is_empty() {
            let why = "an https endpoint needs a Secret whose `ca.crt` holds a PEM certificate";
            return Err(Error::invalid_spec("provider.ironic.caSecretRef", why));
        }
        let tls = ClientConfig::builder_with_provider(Arc::new(kubeocean_runtime::client::crypto()));
        let tls = tls
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::new(ErrorKind::IronicUnreachable, error))?;
        let tls = tls.with_root_certificates(roots).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            root: endpoint.trim_end_matches('/').trim_end_matches("/v1").to_owned(),
            authorization: basic_auth
                .map(|(user, password)| format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))),
            version: OnceCell::new(),
        })
    }

    async fn version(&self) -> Result<u32> {
        let negotiate = async || {
            let response = self.send("GET", "", None, None).await?;
            let newest = response.headers.get("X-OpenStack-Ironic-API-Maximum-Version");
            match newest.and_then(|newest| newest.to_str().ok()?.strip_prefix("1.")?.parse::<u32>().ok()) {
                Some(newest) if newest >= MIN_VERSION => Ok(newest.min(MAX_VERSION)),
                Some(newest) => {
                    let message =
                        format!("Ironic offers API 1.{newest}, but config drives need 1.{MIN_VERSION} or later");
                    Err(Error::new(ErrorKind::IronicTooOld, message))
                }
                None if [401, 403].contains(&response.code) => Err(response_error(&response)),
                None => Err(self.unreachable(format!("it answers {} and names no API version", response.code))),
            }
        };
        self.version.get_or_try_init(negotiate).await.copied()
    }

    /// Returns `None` if Ironic itself says that the object does not exist. A 404 from a proxy is an error.
    pub async fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Option<Value>> {
        let response = self.send(method, path, Some(self.version().await?), body).await?;
        match response.code {
            200..300 => Ok(Some(response.body)),
            404 if error_message(&response.body).is_some() => Ok(None),
            _ => Err(response_error(&response)),
        }
    }

    async fn send(&self, method: &str, path: &str, version: Option<u32>, body: Option<&Value>) -> Result<Response> {
        let mut request = Request::builder().method(method).uri(format!("{}/v1/{path}", self.root));
        for (name, value) in [
            (header::ACCEPT.as_str(), Some("application/json".to_owned())),
            (header::CONTENT_TYPE.as_str(), body.map(|_| "application/json".to_owned())),
            (header::AUTHORIZATION.as_str(), self.authorization.clone()),
            ("X-OpenStack-Ironic-API-Version", version.map(|minor| format!("1.{minor}"))),
        ] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        let exchange = async {
            let request = request.body(body.map(Value::to_string).unwrap_or_default().into())?;
            let (head, body) = self.client.request(request).await?.into_parts();
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await?.to_bytes();
            let body = serde_json::from_slice(&body).unwrap_or_default();
            Ok::<_, Box<dyn StdError + Send + Sync>>(Response {
                code: head.status.as_u16(),
                headers: head.headers,
                body,
            })
        };
        let response = tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| self.unreachable("no answer"))?;
        response.map_err(|error| {
            let causes = std::iter::successors(Some(&*error as &dyn StdError), |cause| (*cause).source());
            self.unreachable(causes.last().map(ToString::to_string).unwrap_or_default())
        })
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::IronicUnreachable, format!("cannot reach Ironic at {}: {why}", self.root))
    }
}

/// Returns the message of an Ironic error. Depending on its version, Ironic encodes that as JSON once or twice.
fn error_message(body: &Value) -> Option<String> {
    let wrapped = &body["error_message"];
    let unwrapped = wrapped.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    unwrapped.as_ref().unwrap_or(wrapped)["faultstring"].as_str().map(redact)
}

/// Replaces an Ironic message about the config drive, because it may quote the drive and the token in it.
pub fn redact(text: &str) -> String {
    let squeezed = text.to_ascii_lowercase().replace(['_', ' ', '-'], "");
    match ["configdrive", "userdata"].iter().any(|word| squeezed.contains(word)) {
        true => "an error about the config drive, which Ironic's own log has".to_owned(),
        false => text.to_owned(),
    }
}

fn response_error(response: &Response) -> Error {
    let kind = match response.code {
        401 | 403 => ErrorKind::IronicUnauthorized,
        409 | 503 => ErrorKind::IronicBusy,
        _ => ErrorKind::IronicRefused,
    };
    let why = error_message(&response.body).map(|why| format!(": {why}")).unwrap_or_default();
    Error::new(kind, format!("Ironic answers {}{why}", response.code))
}
