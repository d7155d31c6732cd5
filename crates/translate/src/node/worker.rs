//! What we keep of a worker node.

use k8s_openapi::{api::core::v1::Taint, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kubeocean_leasing::{Quantity, Resources, decision};
use serde::Deserialize;
use serde_json::Value;

use crate::{Labels, compact::Compact, json};

#[derive(Clone, Debug, PartialEq)]
pub struct WorkerNode {
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    pub cordoned: bool,
    pub allocatable: Resources,
    pub address: Option<String>,
    pub(super) taints: Vec<Taint>,
    pub(super) conditions: Compact,
    pub(super) info: Compact,
    /// The Ready condition, or `None` while the node's kubelet does not report.
    readiness: Option<bool>,
}

impl WorkerNode {
    /// Large fields that [`WorkerNode::read`] has no use for.
    pub const UNREAD: [&str; 4] =
        ["status.images", "status.runtimeHandlers", "status.volumesAttached", "status.volumesInUse"];

    pub fn read(metadata: ObjectMeta, body: &Value) -> Option<Self> {
        let (spec, status) = (&body["spec"], &body["status"]);
        let allocatable = if status["allocatable"].is_null() { &status["capacity"] } else { &status["allocatable"] };
        Some(Self {
            name: metadata.name?,
            uid: metadata.uid?,
            labels: metadata.labels.unwrap_or_default(),
            cordoned: spec["unschedulable"] == true,
            allocatable: Resources::from_json(allocatable, Quantity::ZERO),
            address: json::find(&status["addresses"], "type", "InternalIP")["address"].as_str().map(str::to_owned),
            taints: read_taints(spec),
            conditions: without_heartbeats(&status["conditions"]),
            info: Compact::of(&status["nodeInfo"]),
            readiness: match json::text(&json::find(&status["conditions"], "type", "Ready")["status"]) {
                "True" => Some(true),
                "False" => Some(false),
                _ => None,
            },
        })
    }

    /// The node as [`kubeocean_leasing::evaluate`] takes it.
    pub fn for_leasing(&self) -> decision::Node<'_> {
        let (name, labels, allocatable) = (&self.name, &self.labels, &self.allocatable);
        decision::Node { name, labels, allocatable, is_cordoned: self.cordoned }
    }

    pub fn is_ready(&self) -> bool {
        self.readiness == Some(true)
    }

    /// Whether its kubelet reports at all. One that reports NotReady still renews its Lease.
    pub fn is_reporting(&self) -> bool {
        self.readiness.is_some()
    }
}

pub(super) fn read_taints(spec: &Value) -> Vec<Taint> {
    json::items(&spec["taints"]).filter_map(|taint| Taint::deserialize(taint).ok()).collect()
}

/// A node's conditions without their heartbeat times, which change often and say no more than its Lease does.
pub(super) fn without_heartbeats(conditions: &Value) -> Compact {
    let trim = |mut condition: Value| {
        json::take(&mut condition, "lastHeartbeatTime");
        condition
    };
    Compact::of(json::items(conditions).cloned().map(trim).collect::<Value>())
}
