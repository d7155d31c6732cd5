//! ConfigMaps, Secrets, claims and volumes in the worker, and whether they match their originals.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_runtime::fingerprint;
use kubeocean_translate::{
    copies::{self, ForeignMetadata, Purpose},
    json,
    pod::{
        references::{Kind, Reference},
        variables,
    },
    storage,
};
use serde_json::Value;

/// The reason of the Event about an object that somebody else's finalizer keeps from going.
pub const WAITING_FOR_FINALIZER: &str = "WaitingForFinalizer";
/// The reason of the Event about any other obstacle to a pod's start in the worker.
pub const FAILED_CREATE: &str = "FailedCreatePod";

/// An object in the worker, without its content.
#[derive(Debug, PartialEq)]
pub struct MirroredObject {
    pub name: String,
    pub uid: Box<str>,
    pub purpose: Purpose,
    /// Stands for the content. For a claim or a volume, that is the name of the volume's copy. Tokens have none.
    pub fingerprint: String,
    pub is_deleting: bool,
    /// Whether it is being deleted, or is a volume whose claim is gone. It has to go before it can be made again.
    pub needs_recreate: bool,
    /// The Secrets that a volume needs.
    pub secrets: Box<[Reference]>,
    /// Its keys that can set a `KUBERNETES_*` variable.
    pub env_keys: Box<[String]>,
    is_immutable: bool,
    secret_type: Option<Box<str>>,
    foreign: Option<Box<ForeignMetadata>>,
    version: Option<Box<str>>,
}

/// How an object in the worker gets new content.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Create(Value),
    Replace(Value),
    Delete(Arc<MirroredObject>),
}

impl MirroredObject {
    pub fn read(kind: Kind, metadata: ObjectMeta, body: &Value, binding_uid: &str) -> Option<Self> {
        let (name, is_deleting) = (metadata.name.clone()?, metadata.deletion_timestamp.is_some());
        let purpose = Purpose::read(kind, &metadata, binding_uid);
        Some(Self {
            fingerprint: match kind {
                _ if matches!(purpose, Purpose::Tokens { .. }) => String::new(),
                Kind::Claim => body["spec"]["volumeName"].as_str().unwrap_or(&name).to_owned(),
                Kind::ConfigMap | Kind::Secret => content_fingerprint(&copies::content(body)),
            },
            needs_recreate: is_deleting || matches!(json::text(&body["status"]["phase"]), "Released" | "Lost"),
            secrets: storage::secrets_of(&metadata).into(),
            env_keys: variables::keys_in(body).into(),
            is_immutable: body["immutable"] == true,
            secret_type: secret_type(body).map(Box::from),
            foreign: if purpose == Purpose::Foreign { None } else { ForeignMetadata::read(&metadata).map(Box::new) },
            uid: metadata.uid?.into(),
            version: metadata.resource_version.map(Box::from),
            is_deleting,
            purpose,
            name,
        })
    }

    pub fn is_ours(&self) -> bool {
        self.purpose != Purpose::Foreign
    }

    pub fn is_copy_of(&self, source: &Reference) -> bool {
        matches!(&self.purpose, Purpose::Copy(copied) if copied == source)
    }

    /// The finalizers that keep it from going, once it is being deleted.
    pub fn blocking_finalizers(&self) -> &[String] {
        match &self.foreign {
            Some(foreign) if self.is_deleting => foreign.finalizers(),
            _ => &[],
        }
    }
}

impl Write {
    /// The write that turns `present` into `wanted`, or `None` while `present` has to go first and is going.
    ///
    /// An update keeps what others have added to the metadata. An immutable object, or a Secret of another type,
    /// cannot be updated: it is deleted, and then created as any missing one is.
    pub fn towards(mut wanted: Value, present: Option<&Arc<MirroredObject>>) -> Option<Self> {
        let Some(present) = present else { return Some(Self::Create(wanted)) };
        if present.is_immutable || present.secret_type.as_deref() != secret_type(&wanted) {
            return Self::delete(present);
        }
        if let Some(foreign) = &present.foreign {
            foreign.add_to(&mut wanted);
        }
        wanted["metadata"]["resourceVersion"] = present.version.as_deref().into();
        Some(Self::Replace(wanted))
    }

    pub fn delete(present: &Arc<MirroredObject>) -> Option<Self> {
        (!present.is_deleting).then(|| Self::Delete(present.clone()))
    }
}

/// A Secret's type, unless that is the default.
fn secret_type(object: &Value) -> Option<&str> {
    object["type"].as_str().filter(|type_| *type_ != "Opaque")
}

pub fn content_fingerprint(content: &Value) -> String {
    fingerprint(content.to_string())
}

/// What is known of an original. It is forgotten when the original changes, so each is read once for each change.
#[derive(Clone, Debug, PartialEq)]
pub enum SourceState {
    Reading,
    /// The fingerprint that its copy should have, or `None` when the original does not exist.
    Read(Option<String>),
    /// It cannot be copied as it is, for this reason.
    Unusable(String),
    /// An API server refused a call. The next attempt is at `retry_at`, which is `delay` after the last.
    Refused {
        message: String,
        retry_at: Timestamp,
        delay: Duration,
    },
}

/// Whether a pod that names an object may start.
#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    Ready,
    /// The copy is being made, which is not worth telling.
    Pending,
    Blocked {
        reason: &'static str,
        message: String,
    },
}

/// Everything that the worker holds for one original.
#[derive(Clone, Debug)]
pub struct Mirror {
    pub source: Reference,
    pub state: Option<SourceState>,
    /// Whatever has the copy's name, ours or not.
    pub copy: Option<Arc<MirroredObject>>,
    /// For a claim, the copies of its volume.
    pub volumes: Vec<Arc<MirroredObject>>,
}

impl Mirror {
    pub fn objects(&self) -> impl Iterator<Item = &Arc<MirroredObject>> {
        self.copy.iter().chain(&self.volumes)
    }

    pub fn is_name_taken(&self) -> bool {
        self.copy.as_ref().is_some_and(|copy| !copy.is_copy_of(&self.source))
    }

    /// Whether the copies are known to match the original.
    pub fn is_in_sync(&self) -> bool {
        let Some(SourceState::Read(wanted)) = &self.state else { return false };
        match self.source.kind {
            Kind::ConfigMap | Kind::Secret => self.copy.as_ref().map(|copy| &copy.fingerprint) == wanted.as_ref(),
            Kind::Claim => {
                let matches =
                    |copy: &Arc<MirroredObject>| !copy.needs_recreate && Some(&copy.fingerprint) == wanted.as_ref();
                self.copy.is_some() && self.volumes.len() == 1 && self.objects().all(matches)
            }
        }
    }

    pub fn readiness(&self) -> Readiness {
        let (source, blocked) = (&self.source, |message| Readiness::Blocked { reason: FAILED_CREATE, message });
        if self.is_name_taken() {
            return blocked(format!(
                "The name for the copy of {source} is taken in the worker by an object that is not its copy"
            ));
        }
        if self.is_in_sync() {
            return Readiness::Ready;
        }
        match (&self.state, self.objects().find(|copy| !copy.blocking_finalizers().is_empty())) {
            (Some(SourceState::Unusable(message) | SourceState::Refused { message, .. }), _) => {
                blocked(message.clone())
            }
            (Some(SourceState::Reading), _) | (_, None) => Readiness::Pending,
            (_, Some(held)) => Readiness::Blocked {
                reason: WAITING_FOR_FINALIZER,
                message: format!(
                    "Waiting for the earlier copy of {source} to be removed: {} in the worker is {}",
                    held.name,
                    held_by(held.blocking_finalizers())
                ),
            },
        }
    }
}

/// The words in which every wait for finalizers names them.
pub fn held_by(finalizers: &[impl AsRef<str>]) -> String {
    let names: Vec<_> = finalizers.iter().map(AsRef::as_ref).collect();
    format!("held by the finalizer {}", names.join(" and "))
}
