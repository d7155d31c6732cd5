//! Users' Secrets, which are read when needed and never cached.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Client, Resource};
use kubeocean_api::nodegroup::LocalRef;
use kubeocean_runtime::Objects;

use crate::{
    boot::text,
    error::{Error, ErrorKind, Result},
};

/// The Secrets of one namespace.
pub struct Secrets {
    client: Client,
    namespace: String,
}

/// The data of one Secret. It has no `Debug`, so that it cannot be logged.
pub struct SecretData {
    name: String,
    data: BTreeMap<String, ByteString>,
}

impl Secrets {
    pub fn within(client: &Client, namespace: &str) -> Self {
        Self { client: client.clone(), namespace: namespace.to_owned() }
    }

    /// Returns the objects of any kind in the same namespace, for a provider whose hosts are objects there.
    pub fn objects_beside<K: Resource<DynamicType = ()>>(&self) -> Objects {
        Objects::of::<K>(&self.client).within(&self.namespace)
    }

    pub async fn get(&self, secret: &LocalRef) -> Result<SecretData> {
        let name = secret.name.clone();
        let found = self.objects_beside::<Secret>().get(&name).await.map_err(|error| {
            let hint = if error.code == Some(403) { " (is the namespace in the chart's `namespaces`?)" } else { "" };
            Error::new(ErrorKind::SecretUnreadable, format!("{error}{hint}"))
        })?;
        let mut found =
            found.ok_or_else(|| Error::new(ErrorKind::SecretNotFound, format!("the Secret {name} does not exist")))?;
        let data = found.data.get_mut("data").and_then(|data| serde_json::from_value(data.take()).ok());
        Ok(SecretData { name, data: data.unwrap_or_default() })
    }

    /// Reads one key of a Secret. Returns `None` if the reference is unset.
    pub async fn text_of(&self, secret: Option<&LocalRef>, key: &str) -> Result<Option<String>> {
        match secret {
            Some(secret) => self.get(secret).await?.text(key).map(Some),
            None => Ok(None),
        }
    }
}

impl SecretData {
    #[cfg(test)]
    pub fn of(name: &str, data: &[(&str, &[u8])]) -> Self {
        let data = data.iter().map(|(key, value)| ((*key).to_owned(), ByteString(value.to_vec())));
        Self { name: name.to_owned(), data: data.collect() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.data.keys().map(String::as_str)
    }

    pub fn bytes(&self, key: &str) -> Result<&[u8]> {
        self.data.get(key).map(|value| value.0.as_slice()).ok_or_else(|| {
            let keys: Vec<_> = self.data.keys().collect();
            let message = format!("the Secret {} has no key {key:?}, only {keys:?}", self.name);
            Error::new(ErrorKind::SecretKeyMissing, message)
        })
    }

    pub fn text(&self, key: &str) -> Result<String> {
        text::decode(self.bytes(key)?).map_err(|error| {
            Error::new(ErrorKind::SecretInvalid, format!("the key {key:?} of the Secret {} {error}", self.name))
        })
    }

    pub fn optional_text(&self, key: &str) -> Result<Option<String>> {
        self.data.contains_key(key).then(|| self.text(key)).transpose()
    }
}
