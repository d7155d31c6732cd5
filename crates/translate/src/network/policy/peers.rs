//! What a policy's peers stand for in the computing cluster.

use std::{net::IpAddr, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::{Numbers, Port};
use crate::{Labels, json, network::selector::Selector, pod};

/// Every namespace has its name in this label.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The parts of the computing cluster that a translation depends on.
#[derive(Debug, Default)]
pub struct Surroundings {
    /// The labels of every namespace.
    pub namespaces: Vec<Arc<Labels>>,
    /// The pods of the policy's peer namespaces, but for those that are leased in this worker.
    pub pods: Vec<Arc<HomePod>>,
    pub detours: Vec<Detour>,
    /// Whether the worker's first address family is IPv6.
    pub is_ipv6: bool,
}

/// A server that leased pods reach by another address. A rule that allows the one must allow the other.
#[derive(Clone, Debug, PartialEq)]
pub struct Detour {
    pub protocol: &'static str,
    /// The addresses and ports that a pod on a real node would connect to.
    pub usual: Vec<(IpAddr, u64)>,
    pub instead: Vec<(IpAddr, u64)>,
}

/// A pod of the computing cluster that has an address of its own.
#[derive(Debug, PartialEq)]
pub struct HomePod {
    pub namespace: String,
    pub node: String,
    pub(super) labels: Vec<(String, String)>,
    pub(super) addresses: Vec<IpAddr>,
    /// Each named port's name, protocol and number.
    ports: Vec<(String, String, u64)>,
}

impl HomePod {
    /// The fields that [`HomePod::read`] does not need, and that are most of a pod.
    pub const UNREAD: [&str; 9] = [
        "spec.affinity",
        "spec.containers.env",
        "spec.containers.volumeMounts",
        "spec.initContainers.env",
        "spec.initContainers.volumeMounts",
        "spec.tolerations",
        "spec.volumes",
        "status.conditions",
        "status.containerStatuses",
    ];

    pub fn read(metadata: ObjectMeta, body: &Value) -> Option<Self> {
        let (spec, status) = (&body["spec"], &body["status"]);
        let addresses = pod::addresses(status, "podIP");
        if addresses.is_empty() || spec["hostNetwork"] == true || pod::is_finished(status) {
            return None;
        }
        let sidecars = json::items(&spec["initContainers"]).filter(|init| init["restartPolicy"] == "Always");
        let ports = json::items(&spec["containers"]).chain(sidecars).flat_map(|one| json::items(&one["ports"]));
        let named = |port: &Value| {
            let protocol = port["protocol"].as_str().unwrap_or("TCP");
            Some((port["name"].as_str()?.to_owned(), protocol.to_owned(), port["containerPort"].as_u64()?))
        };
        Some(Self {
            namespace: metadata.namespace?,
            node: json::text(&spec["nodeName"]).to_owned(),
            // A map would take ten times the room.
            labels: metadata.labels.into_iter().flatten().collect(),
            ports: ports.filter_map(named).collect(),
            addresses,
        })
    }

    pub(super) fn matches(&self, selector: &Selector) -> bool {
        selector.matches_by(|key| self.labels.iter().find(|(own, _)| own == key).map(|(_, value)| value))
    }

    /// The numbers that the named ones among these ports have on this pod.
    pub(super) fn resolve(&self, ports: &[Port]) -> Vec<Port> {
        let is_listed = |(name, protocol, _): &&(String, String, u64)| {
            ports
                .iter()
                .any(|port| port.protocol == *protocol && matches!(&port.numbers, Numbers::Named(own) if own == name))
        };
        self.ports.iter().filter(is_listed).map(|(_, protocol, number)| Port::single(protocol, *number)).collect()
    }
}

pub(super) fn matching_namespaces<'a>(
    selector: &Selector,
    all: impl Iterator<Item = &'a Labels>,
) -> impl Iterator<Item = &'a str> {
    all.filter(|labels| selector.matches(labels)).filter_map(|labels| Some(labels.get(NAME_LABEL)?.as_str()))
}
