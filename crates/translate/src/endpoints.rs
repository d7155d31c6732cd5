//! The two EndpointSlices that lead from the mount namespace to the computing cluster's API server and DNS.

use std::{collections::BTreeSet, net::IpAddr};

use kubeocean_api::names::{API_MIRROR, DNS_MIRROR, DNS_RESPONDER_PORT};
use serde_json::{Value, json};

use crate::{Labels, anchor::Anchor, json, network::NetworkTerms};

/// The most endpoints that one EndpointSlice may hold.
const MAX_ENDPOINTS: usize = 1000;

/// A Service of the computing cluster that pods need.
#[derive(Clone, Copy, Debug)]
pub struct Mirrored {
    pub namespace: &'static str,
    pub service: &'static str,
    /// The Service and EndpointSlice in the mount namespace.
    pub mirror: &'static str,
    /// The mirror's port names, as the worker chart has them, with their protocols.
    ports: &'static [(&'static str, &'static str)],
}

pub const API: Mirrored =
    Mirrored { namespace: "default", service: "kubernetes", mirror: API_MIRROR, ports: &[("https", "TCP")] };
pub const DNS: Mirrored = Mirrored {
    namespace: "kube-system",
    service: "kube-dns",
    mirror: DNS_MIRROR,
    ports: &[("dns", "UDP"), ("dns-tcp", "TCP")],
};

/// The part of an EndpointSlice that says where traffic goes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Targets {
    addresses: BTreeSet<String>,
    /// Each port's name, protocol and number.
    ports: Vec<(String, String, u64)>,
}

impl Targets {
    pub fn is_empty(&self) -> bool {
        self.addresses.is_empty()
    }

    /// The proxiers with these addresses, as the endpoints of a DNS Service.
    pub fn of_responders(addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        let port =
            |(name, protocol): &(&str, &str)| ((*name).to_owned(), (*protocol).to_owned(), DNS_RESPONDER_PORT.into());
        Self {
            addresses: addresses.into_iter().map(|address| address.to_string()).collect(),
            ports: DNS.ports.iter().map(port).collect(),
        }
    }

    /// Without the addresses for which the worker would refuse the whole slice.
    pub fn outside_denied(&self, terms: &NetworkTerms) -> Self {
        let allowed =
            self.addresses.iter().filter(|address| !address.parse().is_ok_and(|address| terms.denies(address)));
        Self { addresses: allowed.cloned().collect(), ports: self.ports.clone() }
    }

    /// Each address with each of its ports of this protocol.
    pub fn servers(&self, protocol: &str) -> impl Iterator<Item = (IpAddr, u64)> {
        let ports = move || self.ports.iter().filter(move |port| port.1 == protocol && port.0 != "metrics");
        self.addresses
            .iter()
            .filter_map(|address| address.parse().ok())
            .flat_map(move |address| ports().map(move |port| (address, port.2)))
    }

    pub fn read(slice: &Value) -> Self {
        let ready = json::items(&slice["endpoints"]).filter(|endpoint| endpoint["conditions"]["ready"] != false);
        let port = |port: &Value| {
            Some((json::text(&port["name"]).into(), json::text(&port["protocol"]).into(), port["port"].as_u64()?))
        };
        Self {
            addresses: ready.filter_map(|endpoint| endpoint["addresses"][0].as_str()).map(str::to_owned).collect(),
            ports: json::items(&slice["ports"]).filter_map(port).collect(),
        }
    }
}

impl Mirrored {
    /// The same mirror, of a Service that has another name in this cluster.
    pub fn of(self, namespace: &'static str, service: &'static str) -> Self {
        Self { namespace, service, ..self }
    }

    /// The LoadBalancer Service that is used instead of the mirror where it exists, as in the Go kubeocean.
    pub fn intranet_service(&self) -> String {
        format!("{}-intranet", self.service)
    }

    /// Where the mirror at `cluster_ip` should lead, given the slices of the real Service.
    pub fn targets<'a>(&self, slices: impl IntoIterator<Item = &'a Targets>, cluster_ip: &str) -> Targets {
        let mut merged = Targets::default();
        for slice in slices {
            let same_family =
                slice.addresses.iter().filter(|address| address.contains(':') == cluster_ip.contains(':'));
            merged.addresses.extend(same_family.take(MAX_ENDPOINTS - merged.addresses.len()).cloned());
            let port = |(name, protocol): &(&str, &str)| {
                let mut fitting = slice.ports.iter().filter(|port| port.1 == *protocol);
                let number = fitting.clone().find(|port| port.0 == *name).or_else(|| fitting.next())?.2;
                Some(((*name).to_owned(), (*protocol).to_owned(), number))
            };
            merged.ports = merged.ports.max(self.ports.iter().filter_map(port).collect());
        }
        merged
    }

    pub fn manifest(&self, targets: &Targets, cluster_ip: &str, anchor: &Anchor) -> Value {
        let labels =
            [("kubernetes.io/service-name", self.mirror), ("endpointslice.kubernetes.io/managed-by", "kubeocean")];
        let port = |(name, protocol, port): &(String, String, u64)| json!({ "name": name, "protocol": protocol, "port": port });
        json!({
            "metadata": anchor.dependent(self.mirror, labels.map(|(key, value)| (key.into(), value.into())).into(), Labels::new()),
            "addressType": if cluster_ip.contains(':') { "IPv6" } else { "IPv4" },
            "endpoints": targets.addresses.iter().map(|address| json!({ "addresses": [address] })).collect::<Value>(),
            "ports": targets.ports.iter().map(port).collect::<Value>(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::anchor;

    #[test]
    fn leads_to_the_ready_endpoints_of_the_mirrors_family() {
        let port = |name: &str, protocol: &str, port: u16| json!({ "name": name, "protocol": protocol, "port": port });
        let ports = [port("metrics", "TCP", 9153), port("dns-tcp", "TCP", 1053), port("udp", "UDP", 1053)];
        let slice = |address: &str, ready: bool| {
            Targets::read(
                &json!({ "ports": ports, "endpoints": [{ "addresses": [address], "conditions": { "ready": ready } }] }),
            )
        };
        let targets =
            DNS.targets(&[slice("10.0.0.5", true), slice("10.0.0.6", false), slice("fd00::5", true)], "10.96.0.9");
        let manifest = DNS.manifest(&targets, "10.96.0.9", &anchor());
        assert_eq!(manifest["endpoints"], json!([{ "addresses": ["10.0.0.5"] }]));
        assert_eq!(manifest["ports"], json!([port("dns", "UDP", 1053), port("dns-tcp", "TCP", 1053)]));
        assert_eq!(Targets::read(&manifest), targets);
    }
}
