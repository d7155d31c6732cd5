//! A Service of the computing cluster, and its mirror in the mount namespace.

use std::{collections::BTreeSet, net::IpAddr};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kubeocean_api::keys::{annotation, label};
use serde_json::{Value, json};

use super::{NetworkTerms, Origin};
use crate::{Labels, anchor::Anchor, json, names, pod::metadata::selectable_key};

/// How far ahead a mirror's [`annotation::KNOWN_UNTIL`] is set, so that a stream of new pods costs one write in this time.
const KNOWN_AHEAD: SignedDuration = SignedDuration::from_mins(10);
/// With more namespaces than this in its [`annotation::KNOWN_IN`], a mirror counts as known in any.
const MOST_NAMESPACES: usize = 50;
const ANY_NAMESPACE: &str = "*";
/// The fields that a mirror follows, besides its ports and selector.
const CARRIED: [&str; 4] =
    ["internalTrafficPolicy", "publishNotReadyAddresses", "sessionAffinity", "sessionAffinityConfig"];
const CARRIED_OF_A_PORT: [&str; 5] = ["appProtocol", "name", "port", "protocol", "targetPort"];
/// No physical pod has this label.
const NO_POD: &str = "kubeocean.io/no-pod";
const DELETED: &str = "deleted";

/// The reason of the Event about a Service whose mirror the worker refuses.
pub const FAILED_MIRROR: &str = "FailedMirror";

/// Caches hold every Service of a cluster, so this is small.
#[derive(Debug, PartialEq)]
pub struct Service {
    pub id: Origin,
    pub created: Timestamp,
    /// Its ClusterIPs. A headless or ExternalName Service has none, and gets no mirror.
    pub addresses: Box<[IpAddr]>,
    /// Whether it has the label by which distributions mark their DNS Service.
    pub is_labelled_dns: bool,
    uid: Box<str>,
    /// The JSON of its [`shape`].
    shape: Box<str>,
}

/// A Service in the mount namespace.
#[derive(Debug, PartialEq)]
pub struct ServiceMirror {
    pub name: String,
    pub uid: String,
    pub version: Option<String>,
    pub created: Timestamp,
    /// `None` for the worker chart's Services, and any other that is not this binding's.
    pub of: Option<Origin>,
    pub addresses: Box<[IpAddr]>,
    pub known_until: Timestamp,
    known_in: BTreeSet<String>,
    /// Present once it has been deleted: the finalizers that keep it from going.
    pub held_by: Option<Vec<String>>,
    shape: Value,
}

/// The pods that are told a mirror's address.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Knowers {
    /// The Service's own always counts, and need not be among them.
    pub namespaces: BTreeSet<String>,
    /// When the youngest was created.
    pub created: Timestamp,
}

impl Knowers {
    pub fn in_its_namespace(created: Timestamp) -> Self {
        Self { namespaces: BTreeSet::new(), created }
    }

    pub fn and(&self, others: &Self) -> Self {
        Self { namespaces: &self.namespaces | &others.namespaces, created: self.created.max(others.created) }
    }
}

/// The name of a Service's mirror. Older workers want it to start with a letter.
pub fn mirror_name(id: &Origin) -> String {
    match id.name.starts_with(|c: char| c.is_ascii_lowercase()) {
        true => names::physical(&id.namespace, &id.name),
        false => names::physical(&format!("{}/", id.namespace), &format!("s{}", id.name)),
    }
}

/// Whether the worker chart mirrors this Service already.
pub fn is_api_server(id: &Origin) -> bool {
    id.namespace == "default" && id.name == "kubernetes"
}

fn cluster_ips(spec: &Value) -> Box<[IpAddr]> {
    let all = spec["clusterIPs"].as_array().map_or(std::slice::from_ref(&spec["clusterIP"]), Vec::as_slice);
    all.iter().filter_map(|address| address.as_str()?.parse().ok()).collect()
}

/// The part of a spec that a mirror follows.
fn shape(spec: &Value) -> Value {
    let pick = |from: &Value, fields: &[&str]| {
        let mut picked = json!({});
        fields.iter().for_each(|field| json::set(&mut picked, field, from[field].clone()));
        picked
    };
    let mut shape = pick(spec, &CARRIED);
    json::set(&mut shape, "selector", spec["selector"].clone());
    json::set(
        &mut shape,
        "ports",
        json::items(&spec["ports"]).map(|port| pick(port, &CARRIED_OF_A_PORT)).collect::<Value>(),
    );
    shape
}

/// A mirror always has a selector: if one were removed, the worker would keep its last endpoints for ever.
fn selecting_nothing(why: &str) -> Value {
    json!({ NO_POD: why })
}

/// Whether the message of a failed create says that the worker has room for no further Service.
pub fn is_out_of_room(message: &str) -> bool {
    message.contains("exceeded quota") || message.contains("range is full")
}

fn listed(namespaces: &BTreeSet<String>) -> String {
    let is_any = namespaces.len() > MOST_NAMESPACES || namespaces.contains(ANY_NAMESPACE);
    if is_any { ANY_NAMESPACE.to_owned() } else { Vec::from_iter(namespaces.iter().map(String::as_str)).join(",") }
}

fn ahead_of(time: Timestamp) -> Value {
    json::time(time.saturating_add(KNOWN_AHEAD).unwrap_or(time))
}

impl Service {
    pub fn read(metadata: &ObjectMeta, body: &Value) -> Option<Self> {
        let addresses = cluster_ips(&body["spec"]);
        let app = metadata.labels.as_ref().and_then(|labels| labels.get("k8s-app"));
        Some(Self {
            id: Origin::of(metadata)?,
            uid: metadata.uid.as_deref()?.into(),
            created: metadata.creation_timestamp.as_ref()?.0,
            is_labelled_dns: app.is_some_and(|app| app == "kube-dns"),
            shape: if addresses.is_empty() { Box::default() } else { shape(&body["spec"]).to_string().into() },
            addresses,
        })
    }

    pub fn needs_mirror(&self) -> bool {
        !self.addresses.is_empty() && !is_api_server(&self.id)
    }

    pub fn reference(&self) -> ObjectReference {
        self.id.reference("v1", "Service", &self.uid)
    }

    pub(super) fn shape(&self) -> Value {
        serde_json::from_str(&self.shape).unwrap_or_default()
    }

    pub(super) fn has_selector(&self) -> bool {
        !json::fields(&self.shape()["selector"]).is_empty()
    }

    fn mirrored_shape(&self, terms: &NetworkTerms) -> Value {
        let mut shape = self.shape();
        let own = json::fields(&shape["selector"]);
        let renamed = own.iter().map(|(key, value)| (selectable_key(key, &terms.held_back), value.clone()));
        let narrowed = renamed.chain([(label::VIRTUAL_NAMESPACE.to_owned(), self.id.namespace.as_str().into())]);
        json::set(
            &mut shape,
            "selector",
            if own.is_empty() { selecting_nothing("no-selector") } else { narrowed.collect() },
        );
        shape
    }

    /// The mirror to create for these pods.
    pub fn mirror(&self, terms: &NetworkTerms, anchor: &Anchor, knowers: &Knowers) -> Value {
        let mut spec = self.mirrored_shape(terms);
        match *self.addresses {
            [only] => json::set(&mut spec, "ipFamilies", json!([if only.is_ipv4() { "IPv4" } else { "IPv6" }])),
            _ => json::set(&mut spec, "ipFamilyPolicy", "PreferDualStack"),
        }
        let mut metadata = self.id.dependent(&mirror_name(&self.id), Labels::new(), anchor);
        metadata["annotations"][annotation::KNOWN_UNTIL] = ahead_of(knowers.created);
        metadata["annotations"][annotation::KNOWN_IN] = listed(&knowers.namespaces).into();
        json!({ "metadata": metadata, "spec": spec })
    }
}

impl ServiceMirror {
    pub fn read(metadata: ObjectMeta, body: &Value, binding_uid: &str) -> Option<Self> {
        let read = |key| metadata.annotations.as_ref().and_then(|all| all.get(key));
        let known_until = read(annotation::KNOWN_UNTIL).and_then(|time| time.parse().ok());
        let known_in = read(annotation::KNOWN_IN).into_iter().flat_map(|list| list.split_terminator(','));
        Some(Self {
            of: Origin::behind(&metadata, binding_uid),
            known_in: known_in.map(str::to_owned).collect(),
            name: metadata.name?,
            uid: metadata.uid?,
            version: metadata.resource_version,
            created: metadata.creation_timestamp?.0,
            addresses: cluster_ips(&body["spec"]),
            known_until: known_until.unwrap_or_default(),
            held_by: metadata.deletion_timestamp.map(|_| metadata.finalizers.unwrap_or_default()),
            shape: shape(&body["spec"]),
        })
    }

    /// Its address in the family of `original`.
    pub fn address_like(&self, original: IpAddr) -> Option<IpAddr> {
        self.addresses.iter().copied().find(|address| address.is_ipv4() == original.is_ipv4())
    }

    /// The patch that makes it follow its Service, or lead nowhere once that is gone.
    pub fn patch_towards(&self, service: Option<&Service>, terms: &NetworkTerms) -> Option<Value> {
        let emptied = || {
            let mut shape = self.shape.clone();
            json::set(&mut shape, "selector", selecting_nothing(DELETED));
            shape
        };
        let wanted = service.map_or_else(emptied, |service| service.mirrored_shape(terms));
        let spec = json::merge_patch(&self.shape, &wanted)?;
        Some(json!({ "metadata": { "resourceVersion": self.version }, "spec": spec }))
    }

    /// Whether it leads nowhere because its Service was deleted.
    pub fn is_emptied(&self) -> bool {
        self.shape["selector"] == selecting_nothing(DELETED)
    }

    /// Whether pods of this namespace may have been told its address.
    pub fn is_known_in(&self, namespace: &str) -> bool {
        self.of.as_ref().is_some_and(|id| id.namespace == namespace)
            || [namespace, ANY_NAMESPACE].iter().any(|listed| self.known_in.contains(*listed))
    }

    /// The patch that keeps it for these pods, unless it is kept for them already.
    pub fn patch_keeping(&self, knowers: &Knowers) -> Option<Value> {
        let mut annotations = json!({});
        if self.known_until < knowers.created {
            annotations[annotation::KNOWN_UNTIL] = ahead_of(knowers.created);
        }
        if !knowers.namespaces.iter().all(|namespace| self.is_known_in(namespace)) {
            annotations[annotation::KNOWN_IN] = listed(&(&self.known_in | &knowers.namespaces)).into();
        }
        (annotations != json!({}))
            .then(|| json!({ "metadata": { "resourceVersion": self.version, "annotations": annotations } }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{anchor, apply_merge_patch, mirror_of, service, terms};

    #[test]
    fn a_mirror_is_a_plain_service_that_selects_only_its_own_namespaces_pods() {
        let original = service(json!({
            "type": "LoadBalancer", "externalIPs": ["192.0.2.1"], "externalTrafficPolicy": "Local",
            "sessionAffinity": "ClientIP", "publishNotReadyAddresses": true, "selector": { "app": "db", "istio.io/rev": "a" },
            "ports": [{ "name": "sql", "port": 5432, "protocol": "TCP", "targetPort": "pg", "nodePort": 30000 }],
        }));
        let alias = format!("kubeocean.io/label-{}", names::hash("istio.io/rev"));
        let expected = json!({
            "ipFamilies": ["IPv4"], "sessionAffinity": "ClientIP", "publishNotReadyAddresses": true,
            "selector": { "app": "db", alias: "a", "kubeocean.io/virtual-namespace": "team" },
            "ports": [{ "name": "sql", "port": 5432, "protocol": "TCP", "targetPort": "pg" }],
        });
        assert_eq!(original.mirror(&terms(""), &anchor(), &Knowers::default())["spec"], expected);
    }

    #[test]
    fn only_a_service_with_a_cluster_ip_needs_a_mirror() {
        for (spec, expected) in [
            (json!({}), true),
            (json!({ "clusterIP": "None", "clusterIPs": ["None"] }), false),
            (json!({ "type": "ExternalName", "clusterIP": null }), false),
        ] {
            assert_eq!(service(spec).needs_mirror(), expected);
        }
        let dual = service(json!({ "clusterIPs": ["fd00::5", "10.96.0.5"] })).mirror(
            &terms(""),
            &anchor(),
            &Knowers::default(),
        );
        assert_eq!(
            [&dual["spec"]["ipFamilyPolicy"], &dual["spec"]["ipFamilies"]],
            [&json!("PreferDualStack"), &Value::Null]
        );
    }

    #[test]
    fn a_patch_brings_a_mirror_in_step_and_never_removes_its_selector() {
        let first = service(json!({ "selector": { "app": "db", "old": "x" }, "sessionAffinity": "ClientIP" }));
        let mirror = mirror_of(&first, "10.96.9.9");
        assert_eq!(mirror.patch_towards(Some(&first), &terms("")), None);
        for next in [Some(service(json!({ "selector": { "app": "db" } }))), Some(service(json!({}))), None] {
            let mut shape = mirror.shape.clone();
            apply_merge_patch(&mut shape, &mirror.patch_towards(next.as_ref(), &terms("")).unwrap()["spec"]);
            let selects = next.as_ref().is_some_and(Service::has_selector);
            let expected = json!({ "app": "db", "kubeocean.io/virtual-namespace": "team" });
            let nothing = selecting_nothing(if next.is_some() { "no-selector" } else { "deleted" });
            assert_eq!(shape["selector"], if selects { expected } else { nothing });
            let patched = ServiceMirror { shape, ..mirror_of(&first, "10.96.9.9") };
            assert_eq!(patched.patch_towards(next.as_ref(), &terms("")), None);
        }
    }

    #[test]
    fn names_are_valid_and_differ() {
        let names = [("a", "1db"), ("a", "s1db"), ("b", "1db"), ("a", &"x".repeat(63))]
            .map(|(namespace, name)| mirror_name(&Origin::new(namespace, name)));
        assert!(names.iter().all(|name| name.len() <= 63 && name.starts_with(['s', 'x'])), "{names:?}");
        assert_eq!(std::collections::BTreeSet::from(names).len(), 4);
    }
}
