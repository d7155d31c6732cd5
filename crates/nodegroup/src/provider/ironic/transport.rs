//! JSON over HTTP or HTTPS, for Ironic and Keystone. It follows no redirect, so a credential goes only where it was sent.

use std::{error::Error as StdError, sync::Arc, time::Duration};

use http::{HeaderMap, header, request};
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

use crate::error::{Error, ErrorKind, Result};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 4 << 20;

pub struct Transport(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

pub struct Response {
    pub code: u16,
    pub headers: HeaderMap,
    /// Null unless the answer is JSON.
    pub body: Value,
}

impl Transport {
    /// Returns a transport for the server at `url`, which trusts only the certificates in `ca`.
    pub fn new(url: &str, ca: Option<&str>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.unwrap_or_default().as_bytes()).flatten());
        if url.starts_with("https:") && roots.is_empty() {
            let why = format!("{url} needs a Secret whose `ca.crt` holds a PEM certificate");
            return Err(Error::invalid_spec("provider.ironic.caSecretRef", why));
        }
        let tls = ClientConfig::builder_with_provider(Arc::new(kubeocean_runtime::client::crypto()));
        let tls = tls
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::new(ErrorKind::IronicUnreachable, error))?;
        let tls = tls.with_root_certificates(roots).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector)))
    }

    /// The error says why no answer came.
    pub async fn send(&self, request: request::Builder, body: Option<&Value>) -> Result<Response, String> {
        let mut request = request.header(header::ACCEPT, "application/json").header(header::USER_AGENT, "kubeocean");
        if body.is_some() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        let exchange = async {
            let request = request.body(body.map(Value::to_string).unwrap_or_default().into())?;
            let (head, body) = self.0.request(request).await?.into_parts();
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await?.to_bytes();
            let body = serde_json::from_slice(&body).unwrap_or_default();
            Ok::<_, Box<dyn StdError + Send + Sync>>(Response {
                code: head.status.as_u16(),
                headers: head.headers,
                body,
            })
        };
        let response = tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| "no answer")?;
        response.map_err(|error| {
            let causes = std::iter::successors(Some(&*error as &dyn StdError), |cause| (*cause).source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        })
    }
}
