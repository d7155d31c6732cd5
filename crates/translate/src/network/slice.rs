//! The EndpointSlices of a mirrored Service: one for each slice of the original, without the pods that are leased here.

use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::{
    NetworkTerms, Origin,
    service::{Service, mirror_name},
};
use crate::{Labels, anchor::Anchor, json, names};

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
pub const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
/// Our value of [`MANAGER_LABEL`].
pub const MANAGER: &str = "kubeocean";
const SELECTOR_MANAGER: &str = "endpointslice-controller.k8s.io";

/// Where a slice leads.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoints {
    is_ipv4: bool,
    /// Each port's name, protocol and number.
    ports: Vec<(String, String, u64)>,
    /// Sorted, since the original's order changes without meaning anything.
    endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Endpoint {
    address: IpAddr,
    ready: bool,
    serving: bool,
    terminating: bool,
    /// Only in the computing cluster, and only for a pod on a node that may be one of the binding's vnodes.
    vnode: Option<Box<str>>,
}

/// A slice in the computing cluster.
#[derive(Debug, PartialEq)]
pub struct Slice {
    pub service: Origin,
    name: String,
    is_from_selector: bool,
    endpoints: Endpoints,
}

/// One of our slices in the mount namespace, or one that should be there.
#[derive(Clone, Debug, PartialEq)]
pub struct SliceMirror {
    pub name: String,
    pub of: Origin,
    pub endpoints: Endpoints,
}

impl Endpoints {
    /// `None` for a slice of names, which no proxy uses.
    fn read(slice: &Value, vnode_prefix: Option<&str>) -> Option<Self> {
        let endpoint = |one: &Value| {
            let condition = |name: &str| one["conditions"][name].as_bool();
            let is_vnode = |node: &&str| vnode_prefix.is_some_and(|prefix| node.starts_with(prefix));
            Some(Endpoint {
                address: one["addresses"][0].as_str()?.parse().ok()?,
                ready: condition("ready").unwrap_or(true),
                serving: condition("serving").unwrap_or(true),
                terminating: condition("terminating").unwrap_or(false),
                vnode: one["nodeName"].as_str().filter(is_vnode).map(Box::from),
            })
        };
        let port = |port: &Value| {
            Some((
                json::text(&port["name"]).into(),
                port["protocol"].as_str().unwrap_or("TCP").into(),
                port["port"].as_u64()?,
            ))
        };
        let mut read = Self {
            is_ipv4: slice["addressType"] == "IPv4",
            ports: json::items(&slice["ports"]).filter_map(port).collect(),
            endpoints: json::items(&slice["endpoints"]).filter_map(endpoint).collect(),
        };
        read.ports.sort();
        read.endpoints.sort();
        (slice["addressType"] != "FQDN").then_some(read)
    }

    pub fn is_empty(&self) -> bool {
        self.endpoints.is_empty()
    }

    /// The merge patch that gives a slice these endpoints.
    pub fn patch(&self) -> Value {
        let endpoint = |Endpoint { address, ready, serving, terminating, .. }: &Endpoint| json!({ "addresses": [address], "conditions": { "ready": ready, "serving": serving, "terminating": terminating } });
        let port = |(name, protocol, port): &(String, String, u64)| json!({ "name": name, "protocol": protocol, "port": port });
        Value::from_iter([
            ("endpoints", self.endpoints.iter().map(endpoint).collect::<Value>()),
            ("ports", self.ports.iter().map(port).collect()),
        ])
    }
}

impl Slice {
    pub fn read(metadata: &ObjectMeta, body: &Value, vnode_prefix: &str) -> Option<Self> {
        let labels = metadata.labels.as_ref()?;
        Some(Self {
            service: Origin::new(metadata.namespace.as_ref()?, labels.get(SERVICE_LABEL)?),
            name: metadata.name.clone()?,
            is_from_selector: labels.get(MANAGER_LABEL).is_some_and(|manager| manager == SELECTOR_MANAGER),
            endpoints: Endpoints::read(body, Some(vnode_prefix))?,
        })
    }

    /// The nodes of its endpoints that may be the binding's vnodes.
    pub fn vnodes(&self) -> impl Iterator<Item = &str> {
        self.endpoints.endpoints.iter().filter_map(|one| one.vnode.as_deref())
    }

    /// Its mirror, and the addresses that are left out of that because the owner denies them.
    pub fn mirror(
        &self,
        service: &Service,
        terms: &NetworkTerms,
        is_our_vnode: impl Fn(&str) -> bool,
    ) -> (SliceMirror, Vec<IpAddr>) {
        let is_selected_here = self.is_from_selector && service.has_selector();
        let elsewhere = self
            .endpoints
            .endpoints
            .iter()
            .filter(|one| !is_selected_here || !one.vnode.as_deref().is_some_and(&is_our_vnode));
        let (denied, allowed): (Vec<_>, Vec<_>) = elsewhere.partition(|one| terms.denies(one.address));
        let (is_ipv4, ports) = (self.endpoints.is_ipv4, self.endpoints.ports.clone());
        let endpoints = allowed.into_iter().map(|one| Endpoint { vnode: None, ..one.clone() }).collect();
        // A slice's family cannot change, so it is part of the name.
        let name = names::physical(&format!("{}/{}/{is_ipv4}", self.service.namespace, self.name), &self.service.name);
        let mirror = SliceMirror { name, of: self.service.clone(), endpoints: Endpoints { is_ipv4, ports, endpoints } };
        (mirror, denied.into_iter().map(|one| one.address).collect())
    }
}

impl SliceMirror {
    pub fn read(metadata: &ObjectMeta, body: &Value, binding_uid: &str) -> Option<Self> {
        let of = Origin::behind(metadata, binding_uid)?;
        Some(Self { name: metadata.name.clone()?, of, endpoints: Endpoints::read(body, None)? })
    }

    pub fn manifest(&self, anchor: &Anchor) -> Value {
        let labels =
            [(SERVICE_LABEL.to_owned(), mirror_name(&self.of)), (MANAGER_LABEL.to_owned(), MANAGER.to_owned())];
        let mut manifest = self.endpoints.patch();
        json::set(&mut manifest, "metadata", self.of.dependent(&self.name, Labels::from(labels), anchor));
        json::set(&mut manifest, "addressType", if self.endpoints.is_ipv4 { "IPv4" } else { "IPv6" });
        manifest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{BINDING, anchor, service, split, terms};

    fn slice(manager: &str) -> Slice {
        let on = |address: &str, node: &str| json!({ "addresses": [address], "nodeName": node });
        let leaving = json!({ "addresses": ["10.1.0.9"], "conditions": { "ready": false, "serving": true, "terminating": true } });
        let (metadata, body) = split(json!({
            "metadata": { "namespace": "team", "name": "db-x", "labels": { SERVICE_LABEL: "db", MANAGER_LABEL: manager } },
            "addressType": "IPv4", "ports": [{ "name": "sql", "protocol": "UDP", "port": 1 }],
            "endpoints": [leaving, on("10.1.0.1", "real"), on("10.2.0.1", "vnode-c-1"), on("10.3.0.1", "vnode-c-d-1"), on("10.9.0.1", "real")],
        }));
        Slice::read(&metadata, &body, "vnode-c-").unwrap()
    }

    #[test]
    fn pods_that_the_selector_finds_and_denied_addresses_are_left_out() {
        for (selector, manager, expected) in [
            (json!({ "app": "db" }), SELECTOR_MANAGER, "10.1.0.1 10.1.0.9 10.3.0.1"),
            (json!({ "app": "db" }), "someone", "10.1.0.1 10.1.0.9 10.2.0.1 10.3.0.1"),
            (Value::Null, SELECTOR_MANAGER, "10.1.0.1 10.1.0.9 10.2.0.1 10.3.0.1"),
        ] {
            let service = service(json!({ "selector": selector }));
            let (mirror, denied) = slice(manager).mirror(&service, &terms("10.9.0.0/16"), |node| node == "vnode-c-1");
            let manifest = mirror.manifest(&anchor());
            let written: Vec<_> =
                json::items(&manifest["endpoints"]).map(|one| json::text(&one["addresses"][0])).collect();
            assert_eq!((written.join(" ").as_str(), json!(denied)), (expected, json!(["10.9.0.1"])));
        }
    }

    #[test]
    fn conditions_and_ports_are_carried_and_read_back_unchanged() {
        let (mirror, _) = slice("").mirror(&service(json!({})), &terms(""), |_| false);
        let manifest = mirror.manifest(&anchor());
        assert_eq!(
            manifest["endpoints"][1]["conditions"],
            json!({ "ready": false, "serving": true, "terminating": true })
        );
        assert_eq!(manifest["ports"], json!([{ "name": "sql", "protocol": "UDP", "port": 1 }]));
        let (metadata, body) = split(manifest);
        assert_eq!(SliceMirror::read(&metadata, &body, BINDING), Some(mirror));
    }
}
