use std::{net::IpAddr, sync::Arc};

use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::json;

use super::*;
use crate::fixtures::{anchor, seeded, split, terms, translated, virtual_pod};

const DENIED: &str = "10.2.0.0/16\n169.254.0.0/16\nfe80::/10";
const NAMESPACES: [(&str, &str); 3] = [("a", "x"), ("b", "x"), ("c", "y")];
/// This key is held back from physical pods.
const HELD: &str = "istio.io/rev";

fn policy(namespace: &str, name: &str, spec: &Value) -> NetworkPolicy {
    let (metadata, body) =
        split(json!({ "metadata": { "namespace": namespace, "name": name, "uid": "u" }, "spec": spec }));
    NetworkPolicy::read(&metadata, &body).unwrap()
}

fn labels(value: Value) -> Labels {
    serde_json::from_value(value).unwrap()
}

fn namespace_labels(name: &str) -> Labels {
    let team = NAMESPACES.iter().find(|(own, _)| *own == name).map_or("", |(_, team)| team);
    labels(json!({ "kubernetes.io/metadata.name": name, "team": team }))
}

/// One end of a connection. An outside host has no namespace.
#[derive(Clone, Debug)]
struct End {
    namespace: Option<String>,
    labels: Labels,
    address: IpAddr,
    /// The number of its port `web`.
    web: u64,
}

impl End {
    fn home_pod(&self) -> Option<Arc<HomePod>> {
        let (metadata, body) = split(json!({
            "metadata": { "namespace": self.namespace.as_ref()?, "labels": self.labels },
            "spec": { "containers": [{ "ports": [{ "name": "web", "containerPort": self.web }] }] },
            "status": { "podIP": self.address },
        }));
        HomePod::read(metadata, &body).map(Arc::new)
    }

    fn is_leased(&self) -> bool {
        self.address.to_string().starts_with("10.2.")
    }
}

/// Kubernetes' rules, read straight from the JSON. `policies` are each one's namespace and spec.
fn allows(policies: &[(String, Value)], type_: &str, own: &End, other: &End, port: u64) -> Option<bool> {
    let (field, peers, server) = if type_ == "Ingress" { ("ingress", "from", own) } else { ("egress", "to", other) };
    let holds = |range: &Value| json::text(range).parse::<IpNet>().unwrap().contains(&other.address);
    let is_peer = |peer: &Value| match (&other.namespace, &peer["namespaceSelector"]) {
        _ if peer["ipBlock"].is_object() => {
            holds(&peer["ipBlock"]["cidr"]) && !json::items(&peer["ipBlock"]["except"]).any(holds)
        }
        (None, _) => false,
        (Some(namespace), selector) => {
            let is_in_scope = if selector.is_null() {
                other.namespace == own.namespace
            } else {
                Selector::read(selector).matches(&namespace_labels(namespace))
            };
            is_in_scope && Selector::read(&peer["podSelector"]).matches(&other.labels)
        }
    };
    let is_port = |listed: &Value| {
        let has_number = match &listed["port"] {
            Value::Null => true,
            Value::String(_) => server.namespace.is_some() && server.web == port,
            first => (first.as_u64()..=listed["endPort"].as_u64().or(first.as_u64())).contains(&Some(port)),
        };
        has_number && listed["protocol"] == "TCP"
    };
    let any_or_none =
        |list: &Value, test: &dyn Fn(&Value) -> bool| json::items(list).next().is_none() || json::items(list).any(test);
    let selects = |(namespace, spec): &&(String, Value)| {
        own.namespace.as_ref() == Some(namespace)
            && json::items(&spec["policyTypes"]).any(|listed| listed == type_)
            && Selector::read(&spec["podSelector"]).matches(&own.labels)
    };
    let rule_allows = |rule: &Value| any_or_none(&rule[peers], &is_peer) && any_or_none(&rule["ports"], &is_port);
    policies.iter().filter(selects).map(|(_, spec)| json::items(&spec[field]).any(rule_allows)).max()
}

fn ends() -> Vec<End> {
    let mut ends = Vec::new();
    for (index, (namespace, _)) in NAMESPACES.iter().enumerate() {
        for (role, own) in [json!({ "app": "web", HELD: "1" }), json!({ "app": "db" })].into_iter().enumerate() {
            for cluster in [1, 2] {
                let address = format!("10.{cluster}.{index}.{role}").parse().unwrap();
                ends.push(End {
                    namespace: Some((*namespace).to_owned()),
                    labels: labels(own.clone()),
                    address,
                    web: 80 + role as u64,
                });
            }
        }
    }
    let outside =
        |address: &str| End { namespace: None, labels: Labels::new(), address: address.parse().unwrap(), web: 0 };
    ends.extend(["192.0.2.1", "169.254.169.254", "2001:db8::1", "fe80::1"].map(outside));
    ends
}

fn specs() -> impl Strategy<Value = Value> {
    let expression = |key: &str, operator: &str, values: Value| json!({ "matchExpressions": [{ "key": key, "operator": operator, "values": values }] });
    let pods = select(vec![
        json!({}),
        json!({ "matchLabels": { "app": "web" } }),
        json!({ "matchLabels": { HELD: "1" } }),
        expression("app", "NotIn", json!(["web"])),
        expression(HELD, "DoesNotExist", json!([])),
    ]);
    let namespaces = select(vec![
        json!({}),
        json!({ "matchLabels": { "team": "x" } }),
        json!({ "matchLabels": { "team": "none" } }),
    ]);
    // A block that holds only some leased pods cannot be kept where the owner denies their range, so there is none here.
    let block = select(vec![
        json!({ "cidr": "0.0.0.0/0" }),
        json!({ "cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"] }),
        json!({ "cidr": "10.1.0.0/16", "except": ["10.1.1.0/24"] }),
        json!({ "cidr": "169.254.169.254/32" }),
        json!({ "cidr": "::/0" }),
        json!({ "cidr": "::/0", "except": ["2001:db9::/32"] }),
    ]);
    let peer = prop_oneof![
        block.prop_map(|block| json!({ "ipBlock": block })),
        (option::of(namespaces), pods.clone())
            .prop_map(|(namespaces, pods)| json!({ "namespaceSelector": namespaces, "podSelector": pods })),
    ];
    let port = select(vec![
        json!({ "protocol": "TCP", "port": 80 }),
        json!({ "protocol": "TCP", "port": "web" }),
        json!({ "protocol": "TCP", "port": 81, "endPort": 90 }),
        json!({ "protocol": "UDP" }),
    ]);
    let rules = |field: &'static str| {
        vec(
            (vec(peer.clone(), 0..3), vec(port.clone(), 0..3))
                .prop_map(move |(peers, ports)| json!({ field: peers, "ports": ports })),
            0..3,
        )
    };
    let types = select(vec![json!(["Ingress"]), json!(["Egress"]), json!(["Ingress", "Egress"])]);
    (pods, types, rules("from"), rules("to"))
        .prop_map(|(pods, types, ingress, egress)| json!({ "podSelector": pods, "policyTypes": types, "ingress": ingress, "egress": egress }))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, ..seeded() })]

    #[test]
    fn a_leased_pod_is_allowed_what_it_would_be_at_home_but_for_the_denied_ranges(
        specs in vec((select(vec!["a", "c"]), specs()), 1..4),
    ) {
        let (ends, terms) = (ends(), terms(DENIED));
        let at_home: Vec<_> = specs.iter().map(|(namespace, spec)| ((*namespace).to_owned(), spec.clone())).collect();
        let policies: Vec<_> = specs.iter().map(|(namespace, spec)| policy(namespace, "p", spec)).collect();
        let namespaces: Vec<_> = NAMESPACES.iter().map(|(name, _)| Arc::new(namespace_labels(name))).collect();
        let mut in_worker = Vec::new();
        for policy in &policies {
            let read = policy.peer_namespaces(namespaces.iter().map(|labels| &**labels));
            let pods = ends.iter().filter(|end| !end.is_leased()).filter_map(End::home_pod);
            let pods = pods.filter(|pod| read.contains(pod.namespace.as_str())).collect();
            let around = Surroundings { namespaces: namespaces.clone(), pods, ..Surroundings::default() };
            let manifests = policy.translate(&around, &terms, &anchor()).unwrap();
            in_worker.extend(manifests.into_iter().map(|mut one| ("mount".to_owned(), one["spec"].take())));
        }
        let as_worker_sees = |end: &End| match end.namespace.as_ref().filter(|_| end.is_leased()) {
            None => End { namespace: None, labels: Labels::new(), ..end.clone() },
            Some(namespace) => {
                let pod = virtual_pod(json!({ "metadata": { "namespace": namespace, "labels": end.labels } }));
                let selecting = policies.iter().filter(|one| one.id.namespace == *namespace && one.selects(&end.labels));
                let physical = translated(&pod).selectable(&pod, &terms, isolation_labels(selecting, &[]));
                let metadata = physical.manifest(&anchor(), crate::fixtures::PLACEMENT)["metadata"].take();
                End { namespace: Some("mount".to_owned()), labels: labels(metadata["labels"].clone()), ..end.clone() }
            }
        };
        let seen: Vec<_> = ends.iter().map(as_worker_sees).collect();
        for (own, own_there) in ends.iter().zip(&seen).filter(|(own, _)| own.is_leased()) {
            for (type_, label) in [("Ingress", label::INGRESS_POLICY), ("Egress", label::EGRESS_POLICY)] {
                for (other, other_there) in ends.iter().zip(&seen) {
                    let is_denied = !other.is_leased() && terms.denies(other.address);
                    for port in [80, 81, 443] {
                        let expected = allows(&at_home, type_, own, other, port).map(|allowed| allowed && !is_denied);
                        prop_assert_eq!(own_there.labels.contains_key(label), expected.is_some());
                        let actual = allows(&in_worker, type_, own_there, other_there, port);
                        prop_assert_eq!(actual, expected, "{} of {:?} with {:?} on {}", type_, own, other, port);
                    }
                }
            }
        }
    }
}

fn egress(rules: Value, around: &Surroundings) -> Result<Vec<Value>, Refusal> {
    let policy = policy("a", "p", &json!({ "policyTypes": ["Egress"], "egress": rules }));
    policy.translate(around, &terms(DENIED), &anchor())
}

#[test]
fn a_rule_that_allows_the_clusters_dns_allows_the_responders() {
    let server = |address: &str, port| (address.parse().unwrap(), port);
    let detour =
        Detour { protocol: "UDP", usual: vec![server("10.1.0.53", 53)], instead: vec![server("10.1.0.7", 10053)] };
    let around = Surroundings { detours: vec![detour], ..Surroundings::default() };
    let to = |range: &str| json!([{ "ipBlock": { "cidr": range } }]);
    for (rule, expected) in [
        (json!({ "ports": [{ "protocol": "UDP", "port": 53 }] }), true),
        (json!({ "to": to("10.1.0.53/32") }), true),
        (json!({ "ports": [{ "protocol": "TCP", "port": 53 }] }), false),
        (json!({ "to": to("192.0.2.53/32"), "ports": [{ "protocol": "UDP", "port": 53 }] }), false),
    ] {
        let rules = egress(json!([rule]), &around).unwrap()[0]["spec"]["egress"].take();
        let responder = json!({ "to": to("10.1.0.7/32"), "ports": [{ "protocol": "UDP", "port": 10053 }] });
        assert_eq!(json::items(&rules).any(|rule| *rule == responder), expected, "{rule}");
    }
}

#[test]
fn many_peers_are_spread_over_policies_of_which_a_new_pod_changes_one() {
    let translated = |count: u32| {
        let pod = |index: u32| {
            End { address: IpAddr::from((0x0a01_0000 + index).to_be_bytes()), ..ends().remove(0) }.home_pod()
        };
        let around = Surroundings { pods: (0..count).filter_map(pod).collect(), ..Surroundings::default() };
        egress(json!([{ "to": [{ "podSelector": {} }] }]), &around).unwrap()
    };
    let (before, after) = (translated(1500), translated(1501));
    let sizes: Vec<_> = before.iter().map(|one| one.to_string().matches("/32").count()).collect();
    assert_eq!((sizes.len(), sizes.iter().sum::<usize>()), (4, 1500));
    assert!(sizes.iter().all(|size| *size < 400), "{sizes:?}");
    assert_eq!(before.iter().zip(&after).filter(|(before, after)| before != after).count(), 1);
}

#[test]
fn a_peer_that_cannot_be_read_is_named() {
    for peer in [json!({ "ipBlock": { "cidr": "10.0.0.0/8", "except": ["ten"] } }), json!({ "newKind": {} })] {
        let refusal = egress(json!([{}, { "to": [peer] }]), &Surroundings::default()).unwrap_err();
        assert_eq!(refusal.field, "spec.egress[1].to[0]");
    }
}

#[test]
fn the_owners_resolver_is_opened_only_by_a_rule_that_could_reach_a_dns_server() {
    let to = |peer: Value| json!({ "to": [peer] });
    for (rule, expected) in [
        (json!({}), "with-dns"),
        (json!({ "to": [{ "ipBlock": { "cidr": "10.96.0.10/32" } }], "ports": [{ "port": 53 }] }), "with-dns"),
        (to(json!({ "namespaceSelector": {} })), "with-dns"),
        (to(json!({ "ipBlock": { "cidr": "192.0.2.0/24" } })), "with-dns"),
        (to(json!({ "ipBlock": { "cidr": "198.51.100.0/24" } })), "without-dns"),
        (to(json!({ "podSelector": {} })), "without-dns"),
        (json!({ "ports": [{ "port": 443 }] }), "without-dns"),
    ] {
        let policy = policy("a", "p", &json!({ "policyTypes": ["Egress"], "egress": [rule] }));
        let label =
            |resolvers: &[IpAddr]| isolation_labels([&policy].into_iter(), resolvers)[label::EGRESS_POLICY].clone();
        assert_eq!([label(&["192.0.2.53".parse().unwrap()]), label(&[])], [expected, "without-dns"], "{rule}");
    }
}
