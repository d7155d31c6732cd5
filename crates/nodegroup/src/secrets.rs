//! Users' Secrets, which are read when needed and never kept.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::Client;
use kubeocean_api::nodegroup::LocalRef;
use kubeocean_runtime::Objects;

use crate::{boot::text, problem::Problem};

/// The Secrets of one namespace.
pub struct Secrets(Objects);

/// Has no `Debug`, so that it cannot be logged.
pub struct Contents {
    name: String,
    data: BTreeMap<String, ByteString>,
}

impl Secrets {
    pub fn within(client: &Client, namespace: &str) -> Self {
        Self(Objects::of::<Secret>(client).within(namespace))
    }

    pub async fn open(&self, secret: &LocalRef) -> Result<Contents, Problem> {
        let name = secret.name.clone();
        let found = self.0.get(&name).await.map_err(|error| {
            let hint = if error.code == Some(403) { " (is the namespace in the chart's `namespaces`?)" } else { "" };
            Problem::new("SecretUnreadable", format!("{error}{hint}"))
        })?;
        let mut found =
            found.ok_or_else(|| Problem::new("SecretNotFound", format!("the Secret {name} does not exist")))?;
        let data = found.data.get_mut("data").and_then(|data| serde_json::from_value(data.take()).ok());
        Ok(Contents { name, data: data.unwrap_or_default() })
    }

    /// One key of a Secret that may not be named.
    pub async fn text_of(&self, secret: Option<&LocalRef>, key: &str) -> Result<Option<String>, Problem> {
        match secret {
            Some(secret) => self.open(secret).await?.text(key).map(Some),
            None => Ok(None),
        }
    }
}

impl Contents {
    pub fn bytes(&self, key: &str) -> Result<&[u8], Problem> {
        self.data.get(key).map(|value| value.0.as_slice()).ok_or_else(|| {
            let keys: Vec<_> = self.data.keys().collect();
            Problem::new("SecretKeyMissing", format!("the Secret {} has no key {key:?}, only {keys:?}", self.name))
        })
    }

    pub fn text(&self, key: &str) -> Result<String, Problem> {
        let invalid =
            |what| Problem::new("SecretInvalid", format!("the key {key:?} of the Secret {} {what}", self.name));
        text::decode(self.bytes(key)?).map_err(invalid)
    }

    pub fn optional_text(&self, key: &str) -> Result<Option<String>, Problem> {
        self.data.contains_key(key).then(|| self.text(key)).transpose()
    }
}
