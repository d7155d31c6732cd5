//! Logs in to Keystone, and keeps the token for Ironic.

mod credential;
mod settings;
mod tokens;

use std::{sync::Arc, time::Duration};

use http::Request;
use jiff::Timestamp;
use kubeocean_api::nodegroup::provider::KeystoneLogin;
use kubeocean_runtime::{clock, fingerprint};
use kubeocean_translate::json::read_time;
use serde_json::{Value, json};

pub use self::tokens::TokenCache;
use self::{
    credential::Credential,
    settings::Settings,
    tokens::{Token, TokenSlot},
};
use super::transport::{Response, Transport};
use crate::{
    error::{Error, ErrorKind, Result},
    secrets::SecretData,
};

/// An answer that promises more is not believed.
const MAX_TOKEN_LIFETIME: Duration = Duration::from_hours(24);

pub struct Keystone {
    transport: Transport,
    credential: Credential,
    slot: Arc<TokenSlot>,
}

impl Keystone {
    pub fn new(login: &KeystoneLogin, secret: &SecretData, ca: Option<&str>, cache: &TokenCache) -> Result<Self> {
        let credential = Credential::new(&Settings::of_secret(secret, login.cloud.as_deref())?)?;
        // Groups share a token only if they would log in alike. So an edited Secret takes effect at once.
        let key = fingerprint(json!([credential.url, credential.request, ca]).to_string());
        Ok(Self { transport: Transport::new(&credential.url, ca)?, slot: cache.slot(key), credential })
    }

    pub async fn token(&self) -> Result<String> {
        self.slot.get(self.log_in()).await
    }

    /// Returns a token to try after Ironic has refused this one, or `None` if a new one would not help.
    pub async fn token_instead_of(&self, refused: &str) -> Result<Option<String>> {
        self.slot.discard(refused).await;
        Ok(Some(self.token().await?).filter(|token| token != refused))
    }

    async fn log_in(&self) -> Result<Token> {
        let url = &self.credential.url;
        let request = Request::post(format!("{url}/auth/tokens?nocatalog"));
        let response = self.transport.send(request, Some(&self.credential.request)).await.map_err(|why| {
            Error::new(ErrorKind::KeystoneUnreachable, format!("cannot reach Keystone at {url}: {why}"))
        })?;
        let token = read_token(&response, clock::now())
            .map_err(|(kind, why)| Error::new(kind, format!("Keystone at {url} answers {}: {why}", response.code)))?;
        tracing::info!(url, lifetime = ?token.lifetime, "logged in to Keystone");
        Ok(token)
    }
}

/// The error leaves out Keystone's own text, which may quote the password.
fn read_token(response: &Response, now: Timestamp) -> Result<Token, (ErrorKind, &'static str)> {
    let is_keystone_error = response.body["error"]["code"] == response.code;
    let refused = "check the credential, and that its user has a role in that project or scope";
    match response.code {
        200..300 => {
            let text = response.headers.get("X-Subject-Token").and_then(|text| text.to_str().ok());
            let token = text.zip(lifetime(&response.body["token"], now));
            let (text, lifetime) = token.ok_or((ErrorKind::KeystoneRefused, "that is no token, so check auth_url"))?;
            Ok(Token { text: text.to_owned(), lifetime })
        }
        401 | 403 => Err((ErrorKind::KeystoneUnauthorized, refused)),
        // This is how Keystone refuses an application credential that has been deleted.
        404 if is_keystone_error => Err((ErrorKind::KeystoneUnauthorized, refused)),
        400 => Err((ErrorKind::KeystoneRefused, "it finds the login malformed, and its own log says why")),
        429 | 500.. => Err((ErrorKind::KeystoneUnreachable, "it is out of service")),
        _ => Err((ErrorKind::KeystoneRefused, "auth_url must be its version 3 API, without a redirect")),
    }
}

/// Both ends are taken from Keystone's clock, so ours need not agree with it.
fn lifetime(token: &Value, now: Timestamp) -> Option<Duration> {
    let issued = read_time(&token["issued_at"]).unwrap_or(now);
    let lifetime = Duration::try_from(read_time(&token["expires_at"])?.duration_since(issued)).ok()?;
    Some(lifetime.min(MAX_TOKEN_LIFETIME))
}

#[cfg(test)]
mod tests {
    use http::{HeaderMap, HeaderValue};

    use super::{ErrorKind::*, *};

    #[test]
    fn each_answer_gives_a_lifetime_or_a_reason() {
        let token = |issued: &str, expires: &str| json!({ "token": { "issued_at": issued, "expires_at": expires } });
        let error = |code: u16| json!({ "error": { "code": code, "message": "hunter2" } });
        let now = "2027-01-04T00:00:00Z".parse().unwrap();
        for (code, body, expected) in [
            (201, token("2020-01-01T10:00:00.000000Z", "2020-01-01T11:00:00.000000Z"), Ok(3600)),
            (201, token("", "2027-01-04T00:10:00Z"), Ok(600)),
            (201, token("", "9999-01-01T00:00:00Z"), Ok(86_400)),
            (201, token("2020-01-01T11:00:00Z", "2020-01-01T10:00:00Z"), Err(KeystoneRefused)),
            (200, Value::Null, Err(KeystoneRefused)),
            (302, Value::Null, Err(KeystoneRefused)),
            (400, error(400), Err(KeystoneRefused)),
            (401, error(401), Err(KeystoneUnauthorized)),
            (404, error(404), Err(KeystoneUnauthorized)),
            (404, Value::Null, Err(KeystoneRefused)),
            (503, Value::Null, Err(KeystoneUnreachable)),
        ] {
            let mut response = Response { code, headers: HeaderMap::new(), body };
            response.headers.insert("X-Subject-Token", HeaderValue::from_static("a"));
            let found = read_token(&response, now).map(|token| token.lifetime.as_secs()).map_err(|(kind, _)| kind);
            assert_eq!(found, expected, "{code} {}", response.body);
        }
    }
}
