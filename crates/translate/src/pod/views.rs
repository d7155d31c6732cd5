//! What we keep of a virtual and of a physical pod.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kubeocean_api::keys::{annotation, pod_condition};
use kubeocean_leasing::{Resources, requests};
use serde_json::{Map, Value};

use super::{CONTAINER_LISTS, hostname, references, references::Reference, status, update::Record};
use crate::{Labels, anchor, json};

/// Identifies a virtual pod. The UID tells it from a later pod of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl PodId {
    /// The virtual pod that an object of this binding points back at.
    pub fn behind(metadata: &ObjectMeta, binding_uid: &str) -> Option<Self> {
        let annotations = metadata.annotations.as_ref().filter(|_| anchor::is_marked(metadata, binding_uid))?;
        Some(Self {
            namespace: annotations.get(annotation::VIRTUAL_POD_NAMESPACE)?.clone(),
            name: annotations.get(annotation::VIRTUAL_POD_NAME)?.clone(),
            uid: annotations.get(annotation::VIRTUAL_POD_UID)?.clone(),
        })
    }

    /// The annotations that [`PodId::behind`] reads.
    pub fn annotations(&self) -> Labels {
        let keys = [annotation::VIRTUAL_POD_NAMESPACE, annotation::VIRTUAL_POD_NAME, annotation::VIRTUAL_POD_UID];
        keys.map(str::to_owned).into_iter().zip([&self.namespace, &self.name, &self.uid].map(String::clone)).collect()
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Pod".to_owned()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct VirtualPod {
    pub id: PodId,
    pub created: Timestamp,
    /// The grace of its deletion, once that has begun.
    pub deletion_grace: Option<i64>,
    /// The ConfigMaps, Secrets and claims that it names.
    pub references: Vec<Reference>,
    pub labels: Labels,
    pub annotations: Labels,
    pub spec: Value,
    pub status: Value,
    pub(super) version: Option<String>,
    pub(super) generation: Option<i64>,
    pub(super) owner: Option<OwnerReference>,
}

impl VirtualPod {
    pub fn read(metadata: ObjectMeta, mut body: Value) -> Option<Self> {
        let deletion_grace = deletion_grace(&metadata);
        let id = PodId { namespace: metadata.namespace?, name: metadata.name?, uid: metadata.uid? };
        let spec = Some(json::take(&mut body, "spec")).filter(Value::is_object)?;
        let owners = metadata.owner_references.unwrap_or_default();
        Some(Self {
            references: references::find(&id, &spec),
            created: metadata.creation_timestamp?.0,
            labels: metadata.labels.unwrap_or_default(),
            annotations: metadata.annotations.unwrap_or_default(),
            status: Some(json::take(&mut body, "status")).filter(Value::is_object).unwrap_or_else(|| Map::new().into()),
            version: metadata.resource_version,
            generation: metadata.generation,
            owner: owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first()).cloned(),
            deletion_grace,
            id,
            spec,
        })
    }

    pub fn vnode(&self) -> &str {
        json::text(&self.spec["nodeName"])
    }

    pub fn physical_name(&self, cluster_domain: &str) -> String {
        hostname::choose(self, cluster_domain).pod_name
    }

    pub fn requests(&self) -> Resources {
        requests::of_pod(&self.spec, &Value::Null)
    }

    pub fn is_finished(&self) -> bool {
        is_finished(&self.status)
    }

    /// Judged by its status, since annotations are copied along when someone clones a pod.
    pub fn has_started(&self) -> bool {
        has_started(&self.status)
    }

    /// Whether it is a DaemonSet's pod that is reported Ready although nothing runs for it.
    pub fn is_stand_in(&self) -> bool {
        is_stand_in(&self.status)
    }

    /// Its controller, or else its first owner.
    pub fn owner(&self) -> Option<&OwnerReference> {
        self.owner.as_ref()
    }

    pub fn is_daemon(&self) -> bool {
        self.owner().is_some_and(|owner| owner.kind == "DaemonSet")
    }

    /// Whether its containers get the variables of its namespace's Services.
    pub fn has_service_links(&self) -> bool {
        self.spec["enableServiceLinks"] != false
    }

    /// When it was bound to its vnode.
    pub fn bound_at(&self) -> Timestamp {
        let scheduled = json::find(&self.status["conditions"], "type", "PodScheduled");
        json::read_time(&scheduled["lastTransitionTime"]).unwrap_or(self.created)
    }

    /// Whether it is neither finished nor being deleted.
    pub fn is_wanted(&self) -> bool {
        !self.is_finished() && self.deletion_grace.is_none()
    }

    /// The reclaim of which it has been given notice.
    pub fn notice(&self) -> Option<Timestamp> {
        self.annotations.get(annotation::RECLAIM_AT)?.parse().ok()
    }

    /// Whether its status says that a physical pod may have been created for it.
    pub fn has_create_mark(&self) -> bool {
        json::find(&self.status["conditions"], "type", pod_condition::PHYSICAL_POD_CREATED)["status"] == "True"
    }

    pub fn is_reclaimed(&self) -> bool {
        let disruption = json::find(&self.status["conditions"], "type", status::DISRUPTION);
        disruption["status"] == "True" && disruption["reason"] == status::RECLAIMED
    }

    /// When the scheduler chose it to make room for another pod.
    pub fn preempted_at(&self) -> Option<Timestamp> {
        let disruption = json::find(&self.status["conditions"], "type", status::DISRUPTION);
        json::read_time(&disruption["lastTransitionTime"]).filter(|_| disruption["reason"] == "PreemptionByScheduler")
    }

    pub fn has_container(&self, name: &str) -> bool {
        CONTAINER_LISTS.iter().any(|list| !json::find(&self.spec[list], "name", name).is_null())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PhysicalPod {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    /// The virtual pod that this one runs for.
    pub of: PodId,
    /// The worker node that it runs on or waits for.
    pub node: String,
    pub vnode: String,
    pub created: Timestamp,
    pub deletion_grace: Option<i64>,
    /// When the grace of its deletion runs out.
    pub deletion_due: Option<Timestamp>,
    pub finalizers: Vec<String>,
    /// The pod's `terminationGracePeriodSeconds`.
    pub grace: i64,
    pub requests: Resources,
    pub status: Value,
    pub(super) is_placed: bool,
    pub(super) deadline: Option<i64>,
    pub(super) generation: Option<i64>,
    pub(super) record: Record,
    pub(super) tolerations: Value,
    pub(super) ephemeral_containers: Vec<String>,
    /// The parts of its spec that its requests follow from, with what the worker added.
    pub(super) sizes: Value,
}

impl PhysicalPod {
    /// `None` for a pod that this binding did not create.
    pub fn read(metadata: &ObjectMeta, body: &Value, binding_uid: &str) -> Option<Self> {
        let of = PodId::behind(metadata, binding_uid)?;
        let (spec, annotations) = (&body["spec"], metadata.annotations.as_ref()?);
        let record = annotations.get(annotation::MANAGED_KEYS).and_then(|record| serde_json::from_str(record).ok());
        let names =
            json::items(&spec["ephemeralContainers"]).map(|container| json::text(&container["name"]).to_owned());
        Some(Self {
            name: metadata.name.clone()?,
            namespace: metadata.namespace.clone()?,
            uid: metadata.uid.clone()?,
            node: spec["nodeName"]
                .as_str()
                .or_else(|| annotations.get(annotation::NODE_NAME).map(String::as_str))?
                .to_owned(),
            vnode: annotations.get(annotation::VIRTUAL_NODE_NAME)?.clone(),
            created: metadata.creation_timestamp.as_ref()?.0,
            deletion_grace: deletion_grace(metadata),
            deletion_due: metadata.deletion_timestamp.as_ref().map(|due| due.0),
            finalizers: metadata.finalizers.clone().unwrap_or_default(),
            grace: spec["terminationGracePeriodSeconds"].as_i64().unwrap_or_default(),
            requests: requests::of_pod(spec, &body["status"]),
            status: body["status"].clone(),
            is_placed: spec["nodeName"].is_string(),
            deadline: spec["activeDeadlineSeconds"].as_i64(),
            generation: metadata.generation,
            record: record.unwrap_or_default(),
            tolerations: spec["tolerations"].clone(),
            ephemeral_containers: names.collect(),
            sizes: super::update::sizes(spec),
            of,
        })
    }

    pub fn is_finished(&self) -> bool {
        is_finished(&self.status)
    }

    pub fn has_started(&self) -> bool {
        has_started(&self.status)
    }

    /// The time from which `activeDeadlineSeconds` counts, as far as that is known.
    pub(super) fn start(&self) -> Timestamp {
        json::read_time(&self.status["startTime"]).unwrap_or(self.created)
    }

    /// Whether it has been bound to its node.
    pub fn is_placed(&self) -> bool {
        self.is_placed
    }

    pub fn is_limited(&self) -> bool {
        self.record.limited
    }
}

fn deletion_grace(metadata: &ObjectMeta) -> Option<i64> {
    metadata.deletion_timestamp.as_ref().map(|_| metadata.deletion_grace_period_seconds.unwrap_or_default())
}

pub fn is_finished(status: &Value) -> bool {
    status["phase"] == "Succeeded" || status["phase"] == "Failed"
}

/// The addresses in a status under `podIP` or `hostIP`, of every family.
pub fn addresses(status: &Value, field: &str) -> Vec<IpAddr> {
    let others = json::items(&status[format!("{field}s")]).map(|entry| &entry["ip"]).filter(|ip| **ip != status[field]);
    [&status[field]].into_iter().chain(others).filter_map(|address| address.as_str()?.parse().ok()).collect()
}

pub(super) fn has_started(status: &Value) -> bool {
    status["startTime"].is_string() || status["phase"] == "Running" && !is_stand_in(status) || is_finished(status)
}

fn is_stand_in(status: &Value) -> bool {
    status["phase"] == "Running" && status["reason"] == status::NOT_RUN && status["startTime"].is_null()
}
