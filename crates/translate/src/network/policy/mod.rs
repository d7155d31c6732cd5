//! A NetworkPolicy of the computing cluster, and the policies in the mount namespace that have the same effect.

mod peers;
#[cfg(test)]
mod tests;
mod translation;

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kubeocean_api::keys::label;
use serde_json::Value;

pub use self::peers::{Detour, HomePod, Surroundings};
use super::{Origin, selector::Selector};
use crate::{Labels, json, pod::Refusal};

const DNS_PORT: u64 = 53;

#[derive(Debug, PartialEq)]
pub struct NetworkPolicy {
    pub id: Origin,
    uid: String,
    pods: Selector,
    /// `None` for a direction that the policy leaves alone.
    ingress: Option<Vec<Rule>>,
    egress: Option<Vec<Rule>>,
}

/// Without peers it allows every peer, and without ports every port.
#[derive(Debug, PartialEq)]
struct Rule {
    peers: Vec<Peer>,
    ports: Vec<Port>,
}

#[derive(Debug, PartialEq)]
enum Peer {
    /// Without `namespaces`, in the policy's own.
    Pods {
        namespaces: Option<Selector>,
        pods: Selector,
    },
    Block(Block),
    Unreadable(Refusal),
}

#[derive(Clone, Debug, PartialEq)]
struct Block {
    range: IpNet,
    except: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Port {
    protocol: String,
    numbers: Numbers,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Numbers {
    All,
    /// Both ends are included.
    Range(u64, u64),
    Named(String),
}

impl NetworkPolicy {
    pub fn read(metadata: &ObjectMeta, body: &Value) -> Option<Self> {
        let spec = &body["spec"];
        let rules = |type_: &str, field: &str, peers: &str| {
            let read = |(index, rule)| Rule::read(rule, peers, &format!("spec.{field}[{index}].{peers}"));
            let applies = json::items(&spec["policyTypes"]).any(|listed| listed == type_);
            applies.then(|| json::items(&spec[field]).enumerate().map(read).collect())
        };
        Some(Self {
            id: Origin::of(metadata)?,
            uid: metadata.uid.clone()?,
            pods: Selector::read(&spec["podSelector"]),
            ingress: rules("Ingress", "ingress", "from"),
            egress: rules("Egress", "egress", "to"),
        })
    }

    /// Whether it selects a pod of its own namespace that has these labels.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.pods.matches(labels)
    }

    pub fn reference(&self) -> ObjectReference {
        self.id.reference("networking.k8s.io/v1", "NetworkPolicy", &self.uid)
    }

    /// The namespaces whose pods the translation depends on, given the labels of all.
    pub fn peer_namespaces<'a>(&'a self, all: impl Iterator<Item = &'a Labels> + Clone) -> BTreeSet<&'a str> {
        let mut names = BTreeSet::new();
        let everywhere = Selector::default();
        // Only the pods themselves say which number a port's name stands for.
        let resolves_names = |rule: &Rule| {
            rule.ports.iter().any(Port::is_named)
                && (rule.peers.is_empty() || rule.peers.iter().any(|peer| matches!(peer, Peer::Block(_))))
        };
        if self.egress.iter().flatten().any(resolves_names) {
            names.extend(peers::matching_namespaces(&everywhere, all.clone()));
        }
        for peer in self.rules().flat_map(|rule| &rule.peers) {
            match peer {
                Peer::Pods { namespaces: None, .. } => _ = names.insert(self.id.namespace.as_str()),
                Peer::Pods { namespaces: Some(selector), .. } => {
                    names.extend(peers::matching_namespaces(selector, all.clone()))
                }
                Peer::Block(_) | Peer::Unreadable(_) => {}
            }
        }
        names
    }

    /// False if the translation does not depend on this pod of one of its peer namespaces.
    pub fn may_name(&self, pod: &HomePod) -> bool {
        let is_peer = |peer: &Peer| matches!(peer, Peer::Pods { pods, .. } if pod.matches(pods));
        self.rules().any(|rule| rule.peers.iter().any(is_peer) || !pod.resolve(&rule.ports).is_empty())
    }

    fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.ingress.iter().chain(&self.egress).flatten()
    }
}

/// The labels by which the worker chart closes a physical pod that these policies select, and that asks these `resolvers`.
pub fn isolation_labels<'a>(
    selecting: impl Iterator<Item = &'a NetworkPolicy> + Clone,
    resolvers: &[IpAddr],
) -> Labels {
    let mut labels = Labels::new();
    if selecting.clone().any(|policy| policy.ingress.is_some()) {
        labels.insert(label::INGRESS_POLICY.to_owned(), "true".to_owned());
    }
    let mut egress = selecting.filter_map(|policy| policy.egress.as_ref()).peekable();
    if egress.peek().is_some() {
        let allows_dns = !resolvers.is_empty() && egress.flatten().any(|rule| rule.allows_dns(resolvers));
        labels.insert(label::EGRESS_POLICY.to_owned(), if allows_dns { "with-dns" } else { "without-dns" }.to_owned());
    }
    labels
}

impl Rule {
    /// Whether it names the DNS port, or covers that port of peers among which a DNS server may be.
    fn allows_dns(&self, resolvers: &[IpAddr]) -> bool {
        let names_it = |port: &Port| match &port.numbers {
            Numbers::Named(name) => name.starts_with("dns"),
            numbers => *numbers == Numbers::Range(DNS_PORT, DNS_PORT),
        };
        let may_be_server = |peer: &Peer| match peer {
            Peer::Pods { namespaces, .. } => namespaces.is_some(),
            Peer::Block(block) => resolvers.iter().any(|address| block.contains(*address)),
            Peer::Unreadable(_) => false,
        };
        let covers_it = self.ports.is_empty() || self.ports.iter().any(|port| port.covers(&port.protocol, DNS_PORT));
        self.ports.iter().any(names_it) || covers_it && (self.peers.is_empty() || self.peers.iter().any(may_be_server))
    }

    fn read(rule: &Value, peers: &str, field: &str) -> Self {
        let read = |(index, peer)| {
            let unreadable =
                || Refusal::new(format!("{field}[{index}]"), "is neither a selector nor a range in CIDR form");
            Peer::read(peer).unwrap_or_else(|| Peer::Unreadable(unreadable()))
        };
        Self {
            peers: json::items(&rule[peers]).enumerate().map(read).collect(),
            ports: json::items(&rule["ports"]).map(Port::read).collect(),
        }
    }
}

impl Peer {
    fn read(peer: &Value) -> Option<Self> {
        let (namespaces, pods) = (&peer["namespaceSelector"], &peer["podSelector"]);
        if namespaces.is_object() || pods.is_object() {
            let namespaces = namespaces.is_object().then(|| Selector::read(namespaces));
            return Some(Self::Pods { namespaces, pods: Selector::read(pods) });
        }
        let range = |text: &Value| Some(text.as_str()?.parse::<IpNet>().ok()?.trunc());
        let except = json::items(&peer["ipBlock"]["except"]).map(range).collect::<Option<_>>()?;
        Some(Self::Block(Block { range: range(&peer["ipBlock"]["cidr"])?, except }))
    }
}

impl Port {
    fn read(port: &Value) -> Self {
        let numbers = match (port["port"].as_u64(), port["port"].as_str()) {
            (Some(first), _) => Numbers::Range(first, port["endPort"].as_u64().unwrap_or(first)),
            (None, Some(name)) => Numbers::Named(name.to_owned()),
            (None, None) => Numbers::All,
        };
        Self { protocol: port["protocol"].as_str().unwrap_or("TCP").to_owned(), numbers }
    }

    fn single(protocol: &str, number: u64) -> Self {
        Self { protocol: protocol.to_owned(), numbers: Numbers::Range(number, number) }
    }

    fn is_named(&self) -> bool {
        matches!(self.numbers, Numbers::Named(_))
    }

    fn covers(&self, protocol: &str, number: u64) -> bool {
        let has_number = match self.numbers {
            Numbers::All => true,
            Numbers::Range(first, last) => (first..=last).contains(&number),
            Numbers::Named(_) => false,
        };
        has_number && self.protocol == protocol
    }
}
