//! A client for Ironic's REST API: version negotiation, authentication and errors.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{Request, header};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{
    keystone::Keystone,
    transport::{Response, Transport},
};
use crate::{
    error::{Error, ErrorKind, Result},
    provider::redact::redact,
};

/// The first minor version that takes a config drive as JSON.
const MIN_VERSION: u32 = 56;
/// The first minor version that shows a node's network data. We need nothing later.
const MAX_VERSION: u32 = 66;
const TOKEN_HEADER: &str = "X-Auth-Token";

pub enum Authentication {
    None,
    /// The value of the `Authorization` header.
    Basic(String),
    Keystone(Box<Keystone>),
}

impl Authentication {
    pub fn basic(user: &str, password: &str) -> Self {
        // A file made with `echo` ends in a newline that is not part of the password.
        let pair = format!("{}:{}", user.trim(), password.trim_end_matches(['\r', '\n']));
        Self::Basic(format!("Basic {}", STANDARD.encode(pair)))
    }
}

pub struct IronicClient {
    transport: Transport,
    root: String,
    authentication: Authentication,
    version: OnceCell<u32>,
}

impl IronicClient {
    pub fn new(endpoint: &str, authentication: Authentication, ca: Option<&str>) -> Result<Self> {
        Ok(Self {
            transport: Transport::new(endpoint, ca)?,
            root: endpoint.trim_end_matches('/').trim_end_matches("/v1").to_owned(),
            authentication,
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
        let send = async |credential: Option<(&str, &str)>| {
            let mut request = Request::builder().method(method).uri(format!("{}/v1/{path}", self.root));
            let version = version.map(|minor| format!("1.{minor}"));
            let version = version.as_deref().map(|version| ("X-OpenStack-Ironic-API-Version", version));
            for (name, value) in credential.into_iter().chain(version) {
                request = request.header(name, value);
            }
            self.transport.send(request, body).await.map_err(|why| self.unreachable(why))
        };
        let keystone = match &self.authentication {
            Authentication::None => return send(None).await,
            Authentication::Basic(value) => return send(Some((header::AUTHORIZATION.as_str(), value))).await,
            Authentication::Keystone(keystone) => keystone,
        };
        let token = keystone.token().await?;
        let response = send(Some((TOKEN_HEADER, &token))).await?;
        // A token can be revoked before it expires. Ironic has done nothing after a 401, so any call may be repeated.
        if response.code == 401
            && let Some(token) = keystone.token_instead_of(&token).await?
        {
            return send(Some((TOKEN_HEADER, &token))).await;
        }
        Ok(response)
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

fn response_error(response: &Response) -> Error {
    let kind = match response.code {
        401 | 403 => ErrorKind::IronicUnauthorized,
        409 | 503 => ErrorKind::IronicBusy,
        _ => ErrorKind::IronicRefused,
    };
    let why = error_message(&response.body).map(|why| format!(": {why}")).unwrap_or_default();
    let challenge = response.headers.get(header::WWW_AUTHENTICATE);
    let wants_token = challenge.is_some_and(|challenge| challenge.as_bytes().starts_with(b"Keystone"));
    let hint = if wants_token { ": it needs a token of its own Keystone, from provider.ironic.keystone" } else { "" };
    Error::new(kind, format!("Ironic answers {}{why}{hint}", response.code))
}
