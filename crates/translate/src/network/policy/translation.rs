//! Writes a policy's rules in terms that hold in the mount namespace, and that the worker's admission policy accepts.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use kubeocean_api::keys::label;
use serde_json::{Value, json};

use super::{Block, HomePod, NetworkPolicy, Numbers, Peer, Port, Rule, Surroundings, peers::matching_namespaces};
use crate::{
    Labels,
    anchor::Anchor,
    json, names,
    network::{
        NetworkTerms,
        selector::{Selector, expression},
    },
    pod::Refusal,
};

/// More addresses than this are spread over several policies, so that one pod's change rewrites only a small object.
const ADDRESSES_PER_POLICY: usize = 400;

/// A direction's policy type, its field, its rules' field for peers, and the label of the pods that it closes.
const INGRESS: [&str; 4] = ["Ingress", "ingress", "from", label::INGRESS_POLICY];
const EGRESS: [&str; 4] = ["Egress", "egress", "to", label::EGRESS_POLICY];

/// The translated rules of one direction. An empty list of ports means every port.
#[derive(Default)]
struct Allowed {
    leased: Vec<(Vec<Port>, Vec<Value>)>,
    blocks: Vec<(Vec<Port>, Vec<Block>)>,
    addresses: BTreeMap<Vec<Port>, BTreeSet<IpAddr>>,
}

struct Translator<'a> {
    namespace: &'a str,
    around: &'a Surroundings,
    terms: &'a NetworkTerms,
}

impl NetworkPolicy {
    /// The policies that together allow what this one does, outside the denied ranges.
    pub fn translate(
        &self,
        around: &Surroundings,
        terms: &NetworkTerms,
        anchor: &Anchor,
    ) -> Result<Vec<Value>, Refusal> {
        for peer in self.rules().flat_map(|rule| &rule.peers) {
            if let Peer::Unreadable(refusal) = peer {
                return Err(refusal.clone());
            }
        }
        let translator = Translator { namespace: &self.id.namespace, around, terms };
        let ingress = self.ingress.as_ref().map(|rules| (INGRESS, translator.ingress(rules)));
        let egress = self.egress.as_ref().map(|rules| (EGRESS, translator.egress(rules)));
        // Each direction has its own policies, so that one holds while the pods wait for the other's label.
        let mut manifests = Vec::new();
        for ([type_, field, peers, label], allowed) in ingress.into_iter().chain(egress) {
            // With that label in the selector, a translation that the owner no longer lets us remove selects nothing.
            let scope = [expression(label, "Exists", []), in_namespaces([self.id.namespace.as_str()])];
            let pods = self.pods.physical(terms, scope);
            let count: usize = allowed.addresses.values().map(BTreeSet::len).sum();
            // Doubling or halving the parts moves an address only between a part that stays and one that comes or goes.
            let parts = count.div_ceil(ADDRESSES_PER_POLICY).next_power_of_two();
            for part in 0..parts {
                let mut spec = json!({ "podSelector": pods, "policyTypes": [type_] });
                json::set(&mut spec, field, allowed.rules(peers, part, parts, terms));
                let name = names::physical(&format!("{}/{field}/{part}", self.id.namespace), &self.id.name);
                manifests.push(json!({ "metadata": self.id.dependent(&name, Labels::new(), anchor), "spec": spec }));
            }
        }
        Ok(manifests)
    }

    /// A block or a pod that it names, and that the translation leaves out because the owner denies all of it.
    pub fn denied_peer(&self, around: &Surroundings, terms: &NetworkTerms) -> Option<IpNet> {
        let translator = Translator { namespace: &self.id.namespace, around, terms };
        let of_rule = |rule| {
            let pods = translator.home_peers(rule).flat_map(|pod| pod.addresses.iter().copied().map(IpNet::from));
            pods.chain(blocks(rule).into_iter().map(|block| block.range))
        };
        self.rules().flat_map(of_rule).filter(|range| terms.denied.iter().any(|denied| denied.contains(range))).min()
    }
}

impl Translator<'_> {
    /// A named port is the selected pod's own, so it needs no resolving.
    fn ingress(&self, rules: &[Rule]) -> Allowed {
        let mut allowed = Allowed::default();
        for rule in rules {
            allowed.leased.push((rule.ports.clone(), self.leased_peers(rule)));
            allowed.blocks.push((rule.ports.clone(), blocks(rule)));
            self.home_peers(rule).for_each(|pod| allowed.add_pod(rule.ports.clone(), pod));
        }
        allowed
    }

    /// A named port is the peer's, and the worker knows the ports only of leased pods.
    fn egress(&self, rules: &[Rule]) -> Allowed {
        let mut allowed = Allowed::default();
        for rule in rules {
            allowed.leased.push((rule.ports.clone(), self.leased_peers(rule)));
            let (blocks, numbered) =
                (blocks(rule), Vec::from_iter(rule.ports.iter().filter(|port| !port.is_named()).cloned()));
            if numbered.len() < rule.ports.len() {
                let is_in_block =
                    |pod: &&HomePod| pod.addresses.iter().any(|own| blocks.iter().any(|block| block.contains(*own)));
                for pod in self.home_peers(rule).chain(self.pods().filter(is_in_block)) {
                    pod.resolve(&rule.ports).into_iter().for_each(|port| allowed.add_pod(vec![port], pod));
                }
            }
            if rule.ports.is_empty() || !numbered.is_empty() {
                self.home_peers(rule).for_each(|pod| allowed.add_pod(numbered.clone(), pod));
                allowed.blocks.push((numbered, blocks));
            }
        }
        for detour in &self.around.detours {
            let reaches =
                |allowed: &Allowed, (address, port): &(IpAddr, u64)| allowed.reaches(*address, detour.protocol, *port);
            if !detour.usual.iter().any(|server| reaches(&allowed, server)) {
                continue;
            }
            for server @ (address, port) in &detour.instead {
                if !reaches(&allowed, server) {
                    allowed.addresses.entry(vec![Port::single(detour.protocol, *port)]).or_default().insert(*address);
                }
            }
        }
        allowed
    }

    fn pods(&self) -> impl Iterator<Item = &HomePod> {
        self.around.pods.iter().map(|pod| &**pod)
    }

    fn namespaces(&self, selector: Option<&Selector>) -> BTreeSet<&str> {
        let all = self.around.namespaces.iter().map(|labels| &**labels);
        selector.map_or([self.namespace].into(), |selector| matching_namespaces(selector, all).collect())
    }

    fn home_peers<'r>(&'r self, rule: &'r Rule) -> impl Iterator<Item = &'r HomePod> {
        selectors(rule).flat_map(|(namespaces, pods)| {
            let namespaces = self.namespaces(namespaces);
            self.pods().filter(move |pod| namespaces.contains(pod.namespace.as_str()) && pod.matches(pods))
        })
    }

    fn leased_peers(&self, rule: &Rule) -> Vec<Value> {
        let anywhere = || expression(label::VIRTUAL_NAMESPACE, "Exists", []);
        // Leased pods are usually in a denied range, so a block of every address would not cover them.
        let is_of_their_family = |block: &&Block| block.range.addr().is_ipv6() == self.around.is_ipv6;
        if blocks(rule)
            .iter()
            .filter(is_of_their_family)
            .any(|block| block.range.prefix_len() == 0 && block.except.is_empty())
        {
            return vec![json!({ "podSelector": Selector::default().physical(self.terms, [anywhere()]) })];
        }
        let peer = |(namespaces, pods): (Option<&Selector>, &Selector)| {
            let scope = match namespaces {
                Some(selector) if selector.is_empty() => anywhere(),
                _ => in_namespaces(Some(self.namespaces(namespaces)).filter(|names| !names.is_empty())?),
            };
            Some(json!({ "podSelector": pods.physical(self.terms, [scope]) }))
        };
        selectors(rule).filter_map(peer).collect()
    }
}

fn in_namespaces<'a>(names: impl IntoIterator<Item = &'a str>) -> Value {
    expression(label::VIRTUAL_NAMESPACE, "In", names)
}

fn selectors(rule: &Rule) -> impl Iterator<Item = (Option<&Selector>, &Selector)> {
    rule.peers.iter().filter_map(|peer| match peer {
        Peer::Pods { namespaces, pods } => Some((namespaces.as_ref(), pods)),
        _ => None,
    })
}

fn blocks(rule: &Rule) -> Vec<Block> {
    if rule.peers.is_empty() {
        let everything = [IpNet::V4(Default::default()), IpNet::V6(Default::default())];
        return everything.map(|range| Block { range, except: Vec::new() }).into();
    }
    rule.peers
        .iter()
        .filter_map(|peer| if let Peer::Block(block) = peer { Some(block.clone()) } else { None })
        .collect()
}

impl Block {
    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.range.contains(&address) && !self.except.iter().any(|range| range.contains(&address))
    }

    /// The peer for what is left of it outside the denied ranges, if anything is.
    fn peer(&self, terms: &NetworkTerms) -> Option<Value> {
        if terms.denied.iter().any(|denied| denied.contains(&self.range)) {
            return None;
        }
        let is_open =
            |denied: &&IpNet| self.range.contains(*denied) && !self.except.iter().any(|own| own.contains(*denied));
        let except = self.except.iter().chain(terms.denied.iter().filter(is_open));
        let mut block = json!({ "cidr": self.range.to_string() });
        json::set(&mut block, "except", except.map(IpNet::to_string).collect::<Value>());
        Some(json!({ "ipBlock": block }))
    }
}

impl Allowed {
    fn add_pod(&mut self, ports: Vec<Port>, pod: &HomePod) {
        self.addresses.entry(ports).or_default().extend(&pod.addresses);
    }

    fn reaches(&self, address: IpAddr, protocol: &str, number: u64) -> bool {
        let covers = |ports: &[Port]| ports.is_empty() || ports.iter().any(|port| port.covers(protocol, number));
        self.addresses.iter().any(|(ports, addresses)| covers(ports) && addresses.contains(&address))
            || self
                .blocks
                .iter()
                .any(|(ports, blocks)| covers(ports) && blocks.iter().any(|block| block.contains(address)))
    }

    /// The rules of one of `parts` policies. The first has all but the addresses of other parts.
    fn rules(&self, peers_field: &str, part: usize, parts: usize, terms: &NetworkTerms) -> Value {
        let mut rules = Vec::new();
        if part == 0 {
            rules.extend(self.leased.iter().map(|(ports, peers)| (ports, peers.clone())));
            let peers = |blocks: &[Block]| blocks.iter().filter_map(|block| block.peer(terms)).collect();
            rules.extend(self.blocks.iter().map(|(ports, blocks)| (ports, peers(blocks))));
        }
        for (ports, addresses) in &self.addresses {
            let own = addresses.iter().filter(|address| spread(**address) % parts == part && !terms.denies(**address));
            rules.push((
                ports,
                own.map(|address| json!({ "ipBlock": { "cidr": IpNet::from(*address).to_string() } })).collect(),
            ));
        }
        // A rule without peers would allow every peer.
        let named = rules.into_iter().filter(|(_, peers)| !peers.is_empty());
        let render = |(ports, peers): (&Vec<Port>, Vec<Value>)| {
            let mut rule = Value::from_iter([(peers_field, peers)]);
            json::set(&mut rule, "ports", ports.iter().map(Port::to_json).collect::<Value>());
            rule
        };
        named.map(render).collect()
    }
}

/// A number that differs between neighbouring addresses, and is the same in every release.
fn spread(address: IpAddr) -> usize {
    let bytes = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    bytes.into_iter().fold(0, |sum: usize, byte| sum.wrapping_mul(31).wrapping_add(byte.into()))
}

impl Port {
    fn to_json(&self) -> Value {
        let mut port = json!({ "protocol": self.protocol });
        match &self.numbers {
            Numbers::All => {}
            Numbers::Named(name) => json::set(&mut port, "port", name.as_str()),
            Numbers::Range(first, last) => {
                json::set(&mut port, "port", *first);
                json::set(&mut port, "endPort", Some(*last).filter(|last| last != first));
            }
        }
        port
    }
}
