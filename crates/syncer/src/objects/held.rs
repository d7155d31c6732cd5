//! A ConfigMap, Secret, claim or volume in the worker, without its content.

use kubeocean_runtime::{ApiError, Cache, Object, fingerprint};
use kubeocean_translate::{
    copies::{self, Purpose},
    json,
    pod::references::{Kind, Reference},
    storage,
};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub struct Held {
    pub name: String,
    pub purpose: Purpose,
    /// Stands for the content. For a claim or a volume that is the name of the volume's copy.
    pub fingerprint: String,
    /// Being deleted, or a volume whose claim is gone. It has to go before it can be made again.
    pub is_spent: bool,
    /// The Secrets that a volume needs.
    pub secrets: Vec<Reference>,
    is_deleting: bool,
    uid: String,
    version: Option<String>,
}

impl Held {
    pub fn read(kind: Kind, object: Object, binding_uid: &str) -> Option<Self> {
        let (metadata, body) = (&object.metadata, &object.data);
        let (name, is_deleting) = (metadata.name.clone()?, metadata.deletion_timestamp.is_some());
        Some(Self {
            purpose: Purpose::read(kind, metadata, binding_uid),
            fingerprint: match kind {
                Kind::Claim => body["spec"]["volumeName"].as_str().unwrap_or(&name).to_owned(),
                Kind::ConfigMap | Kind::Secret => fingerprint(copies::content(body).to_string()),
            },
            is_spent: is_deleting || matches!(json::text(&body["status"]["phase"]), "Released" | "Lost"),
            secrets: storage::secrets_of(metadata),
            uid: metadata.uid.clone()?,
            version: metadata.resource_version.clone(),
            is_deleting,
            name,
        })
    }

    /// A copy is found by its source, a token Secret by its pod's key, and a volume also by the Secrets that it needs.
    pub fn index_keys(&self) -> Vec<String> {
        match &self.purpose {
            Purpose::Copy(source) => self.secrets.iter().chain([source]).map(ToString::to_string).collect(),
            Purpose::Tokens { of, .. } => vec![of.key()],
            Purpose::Foreign => Vec::new(),
        }
    }

    pub fn is_ours(&self) -> bool {
        self.purpose != Purpose::Foreign
    }

    pub fn is_copy_of(&self, source: &Reference) -> bool {
        matches!(&self.purpose, Purpose::Copy(copied) if copied == source)
    }
}

/// Creates the object, or replaces the version of ours that is `present`.
pub async fn write(cache: &Cache<Held>, present: Option<&Held>, object: Value) -> Result<(), ApiError> {
    if let Some(present) = present {
        let mut update = object.clone();
        update["metadata"]["resourceVersion"] = present.version.clone().into();
        match cache.write_through(cache.objects().replace(&present.name, &update)).await {
            // Immutable, or of another type.
            Err(error) if error.code == Some(422) => remove(cache, present).await?,
            Err(error) if error.is_not_found() => {}
            replaced => return replaced.map(drop),
        }
    }
    cache.write_through(cache.objects().create(&object)).await.map(drop)
}

pub async fn remove(cache: &Cache<Held>, held: &Held) -> Result<(), ApiError> {
    if held.is_deleting { Ok(()) } else { cache.delete(cache.objects(), &held.name, &held.uid).await }
}
