//! Mirrored Services, and whether a pod that takes their variables may start.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_api::keys::label;
use kubeocean_translate::{
    Labels,
    network::{
        service::{Service, ServiceMirror},
        service_variables,
        slice::SliceMirror,
    },
};
use serde_json::Value;

const AFTER_REFUSAL: SignedDuration = SignedDuration::from_secs(30);

/// One of our objects in the mount namespace, with what is needed to delete it.
#[derive(Debug, PartialEq)]
pub struct Stored<T> {
    pub name: String,
    pub uid: String,
    /// Present once it has been deleted: the finalizers that keep it from going.
    pub held_by: Option<Vec<String>>,
    pub content: T,
}

impl<T> Stored<T> {
    pub fn new(metadata: ObjectMeta, content: T) -> Option<Self> {
        let held_by = metadata.deletion_timestamp.map(|_| metadata.finalizers.unwrap_or_default());
        Some(Self { name: metadata.name?, uid: metadata.uid?, held_by, content })
    }
}

pub type StoredSlice = Stored<SliceMirror>;

/// The ConfigMap with the variables of one namespace's Services.
#[derive(Debug, PartialEq)]
pub struct Variables {
    pub namespace: String,
    pub version: Option<String>,
    pub values: Labels,
}

impl Variables {
    pub fn read(metadata: ObjectMeta, mut body: Value) -> Option<Stored<Self>> {
        let namespace = metadata.labels.as_ref()?.get(label::VIRTUAL_NAMESPACE)?.clone();
        let values = body.get_mut("data").and_then(|data| serde_json::from_value(data.take()).ok()).unwrap_or_default();
        let content = Self { namespace, version: metadata.resource_version.clone(), values };
        Stored::new(metadata, content)
    }
}

/// What has come of the last attempt to write something that pods wait for.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// It is complete, and the worker's nodes have applied it by this time.
    UsableAt(Timestamp),
    /// A call failed, and is repeated.
    Failing(String),
    /// The worker refused it. Until this time pods start without it, and it is not tried again.
    Refused { message: String, until: Timestamp },
}

impl Progress {
    pub fn refused(message: String, now: Timestamp) -> Self {
        Self::Refused { message, until: now + AFTER_REFUSAL }
    }

    pub fn refusal(&self, now: Timestamp) -> Option<&str> {
        match self {
            Self::Refused { message, until } if now < *until => Some(message),
            _ => None,
        }
    }
}

/// A Service that needs a mirror, with all that the worker has for it.
pub struct MirroredService {
    pub service: Arc<Service>,
    pub mirror: Option<Arc<ServiceMirror>>,
    pub progress: Option<Progress>,
}

/// The Services of one namespace.
#[derive(Default)]
pub struct NamespaceServices {
    pub services: Vec<MirroredService>,
    pub variables: Option<Arc<Stored<Variables>>>,
    pub variables_progress: Option<Progress>,
}

#[derive(Debug, PartialEq)]
pub enum ServicesReadiness {
    /// The pod may start at this time. `missing` says which variables it then lacks, and why.
    At { time: Timestamp, missing: Option<String> },
    /// Something has yet to be written. There is a message if that has failed.
    Pending(Option<String>),
}

impl NamespaceServices {
    /// Later Services do not count for a pod, or a namespace whose Services keep changing would never start one.
    pub fn readiness(&self, pod_bound: Timestamp, now: Timestamp) -> ServicesReadiness {
        let (mut time, mut missing) = (Timestamp::MIN, Vec::new());
        let is_listed = |service, mirror| {
            self.variables
                .as_ref()
                .is_some_and(|stored| service_variables::lists(&stored.content.values, service, mirror))
        };
        for MirroredService { service, mirror, progress } in &self.services {
            let obstacle = match (mirror, progress) {
                _ if pod_bound < service.created => continue,
                (Some(mirror), Some(Progress::UsableAt(usable))) => {
                    time = time.max(*usable);
                    if is_listed(service, mirror) {
                        continue;
                    }
                    &self.variables_progress
                }
                _ => progress,
            };
            let name = &service.id.name;
            match (obstacle.as_ref().and_then(|obstacle| obstacle.refusal(now)), obstacle) {
                (Some(message), _) => missing.push((name.as_str(), message)),
                (_, Some(Progress::Failing(message))) => {
                    return ServicesReadiness::Pending(Some(format!("Waiting for the Service {name}: {message}")));
                }
                _ => return ServicesReadiness::Pending(None),
            }
        }
        missing.sort();
        let missing = missing.first().map(|(name, message)| match missing.len() - 1 {
            0 => format!("The pod lacks the variables of the Service {name}: {message}"),
            more => format!("The pod lacks the variables of the Service {name} and {more} more: {message}"),
        });
        ServicesReadiness::At { time, missing }
    }
}
