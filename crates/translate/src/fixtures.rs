//! Short ways to write test inputs. Each `edit` is a merge patch on a plain object.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::{
    anchor::{Anchor, Claim},
    json,
    network::{
        NetworkTerms,
        service::{Service, ServiceMirror},
    },
    pod::{
        PhysicalPod, VirtualPod,
        network::Routes,
        physical::{Placement, Translated},
    },
};

pub const BINDING: &str = "binding-uid";
pub const PLACEMENT: Placement = Placement {
    node: "node1",
    priority_class: "leased",
    direct: false,
    max_grace: 120,
    now: Timestamp::UNIX_EPOCH,
    ends_at: None,
};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn now() -> Timestamp {
    "2027-01-01T12:00:00Z".parse().unwrap()
}

pub fn apply_merge_patch(target: &mut Value, patch: &Value) {
    let Some(patch) = patch.as_object() else { return *target = patch.clone() };
    let mut fields = json::fields(target);
    for (key, change) in patch {
        if change.is_null() {
            fields.remove(key);
        } else {
            apply_merge_patch(fields.entry(key).or_insert(Value::Null), change);
        }
    }
    *target = fields.into();
}

pub fn split(mut object: Value) -> (ObjectMeta, Value) {
    (serde_json::from_value(json::take(&mut object, "metadata")).unwrap(), object)
}

pub fn anchor() -> Anchor {
    let claim = Claim { binding_name: "b".to_owned(), binding_uid: BINDING.to_owned() };
    Anchor { uid: "anchor-uid".to_owned(), namespace: "mount".to_owned(), claim: Some(claim), allows_storage: true }
}

pub fn routes() -> Routes {
    Routes {
        api_address: "10.0.0.1".into(),
        api_port: 443,
        api_address_is_certified: false,
        dns_address: "10.0.0.10".into(),
    }
}

pub fn virtual_pod(edit: Value) -> VirtualPod {
    let mut pod = json!({
        "metadata": { "namespace": "team", "name": "app", "uid": "virtual-uid", "creationTimestamp": json::time(now()) },
        "spec": { "nodeName": "vnode-c-node1", "containers": [{ "name": "main", "image": "v1" }] },
        "status": { "phase": "Pending" },
    });
    apply_merge_patch(&mut pod, &edit);
    let (metadata, body) = split(pod);
    VirtualPod::read(metadata, body).unwrap()
}

pub fn translated(pod: &VirtualPod) -> Translated {
    Translated::new(pod, "node1", true, &routes(), "cluster.local").unwrap()
}

pub fn physical_pod(of: &VirtualPod, edit: Value) -> PhysicalPod {
    let mut pod = translated(of).manifest(&anchor(), PLACEMENT);
    let created = json!({ "metadata": { "uid": "physical-uid", "creationTimestamp": json::time(now()) }, "status": { "phase": "Pending" } });
    [created, edit].iter().for_each(|patch| apply_merge_patch(&mut pod, patch));
    let (metadata, body) = split(pod);
    PhysicalPod::read(&metadata, &body, BINDING).unwrap()
}

/// Full consent, with these denied ranges, one on each line.
pub fn terms(denied: &str) -> NetworkTerms {
    NetworkTerms::read(&json!({ "data": { "services": "true", "networkPolicies": "true", "deniedCIDRs": denied } }))
}

/// The Service `team/db`. The edit is to its spec.
pub fn service(edit: Value) -> Service {
    let mut spec = json!({ "clusterIP": "10.96.0.5", "ports": [{ "port": 80, "protocol": "TCP" }] });
    apply_merge_patch(&mut spec, &edit);
    let metadata = json!({ "namespace": "team", "name": "db", "uid": "u", "creationTimestamp": json::time(now()) });
    let (metadata, body) = split(json!({ "metadata": metadata, "spec": spec }));
    Service::read(&metadata, &body).unwrap()
}

pub fn mirror_of(service: &Service, address: &str) -> ServiceMirror {
    let mut mirror = service.mirror(&terms(""), &anchor(), &Default::default());
    let created =
        json!({ "metadata": { "uid": "u", "creationTimestamp": json::time(now()) }, "spec": { "clusterIP": address } });
    apply_merge_patch(&mut mirror, &created);
    let (metadata, body) = split(mirror);
    ServiceMirror::read(metadata, &body, BINDING).unwrap()
}
