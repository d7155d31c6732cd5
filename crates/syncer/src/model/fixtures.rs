//! Values for the plans' table tests. Each builder takes a JSON merge patch to a plain default.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_api::keys::{annotation, finalizer, label};
use kubeocean_leasing::state::ClosedSince;
use kubeocean_translate::{
    anchor::{Anchor, Claim},
    copies, json,
    network::NetworkTerms,
    node::{Vnode, WorkerNode},
    pod::{
        PackedPhysical, PackedVirtual, PhysicalPod, VirtualPod,
        network::Routes,
        physical::{Placement, Translated},
        references::{Kind, Reference},
    },
};
use serde_json::{Value, json};

use super::{
    health::WorkerHealth,
    lending::{LeasedPod, LendingInputs},
    mirrored::{Mirror, MirroredObject, SourceState, content_fingerprint},
    objects::StoredPolicy,
    settings::{Identity, Settings},
};

/// One row's change to a table test's snapshot.
pub type Edit<T> = fn(&mut T);

pub const BINDING_UID: &str = "binding-uid";
const VNODE: &str = "vnode-c-node";

pub fn now() -> Timestamp {
    "2027-01-01T12:00:00Z".parse().unwrap()
}

pub fn ago(seconds: i64) -> Timestamp {
    now() - SignedDuration::from_secs(seconds)
}

pub fn merged(base: Value, edit: Value) -> Value {
    let Value::Object(edit) = edit else { return edit };
    let mut fields = json::fields(&base);
    for (field, value) in edit {
        let present = fields.remove(&field).unwrap_or_default();
        fields.extend((!value.is_null()).then(|| (field, merged(present, value))));
    }
    fields.into()
}

/// An object as an API server would hold it, an hour after it was created.
pub fn stored(object: Value) -> (ObjectMeta, Value) {
    let mut object = merged(json!({ "metadata": { "uid": "uid", "creationTimestamp": ago(3600) } }), object);
    (serde_json::from_value(json::take(&mut object, "metadata")).unwrap(), object)
}

/// The edit that makes an object's deletion due that long ago.
pub fn deleted(seconds_ago: i64, grace: i64) -> Value {
    json!({ "metadata": { "deletionTimestamp": ago(seconds_ago), "deletionGracePeriodSeconds": grace } })
}

/// The edit that makes a pod run.
pub fn running() -> Value {
    json!({ "status": { "phase": "Running", "startTime": ago(3000) } })
}

/// A policy spec whose window is hours away.
pub fn closed(spec: Value) -> Value {
    merged(json!({ "timeWindows": [{ "start": "18:00", "end": "20:00" }] }), spec)
}

pub fn settings() -> Settings {
    let identity = Identity {
        binding_name: "binding".to_owned(),
        binding_uid: BINDING_UID.to_owned(),
        cluster_id: "c".to_owned(),
        ..Identity::default()
    };
    let spec = json!({ "clusterID": "c", "secretRef": { "name": "s", "namespace": "s" } });
    Settings { has_finalizer: true, ..Settings::new(identity, serde_json::from_value(spec).unwrap()) }
}

pub fn anchor() -> Arc<Anchor> {
    let claim = Some(Claim { binding_name: "binding".to_owned(), binding_uid: BINDING_UID.to_owned() });
    Arc::new(Anchor { uid: "anchor-uid".to_owned(), namespace: "mount".to_owned(), claim, allows_storage: false })
}

/// The owner allows Services and NetworkPolicies.
pub fn consent() -> Arc<NetworkTerms> {
    Arc::new(NetworkTerms::read(&json!({ "data": { "services": "true", "networkPolicies": "true" } })))
}

pub fn policy(edit: Value) -> Arc<StoredPolicy> {
    let (metadata, body) =
        stored(merged(json!({ "metadata": { "name": "policy" }, "spec": { "cluster": "binding" } }), edit));
    Arc::new(StoredPolicy::read(metadata, body))
}

/// A Ready node with 4 CPUs.
pub fn node(edit: Value) -> Arc<WorkerNode> {
    let status =
        json!({ "allocatable": { "cpu": "4", "pods": "10" }, "conditions": [{ "type": "Ready", "status": "True" }] });
    let (metadata, body) = stored(merged(json!({ "metadata": { "name": "node" }, "status": status }), edit));
    Arc::new(WorkerNode::read(metadata, &body).unwrap())
}

pub fn vnode(edit: Value) -> Arc<Vnode> {
    let metadata = json!({
        "name": VNODE, "uid": "vnode-uid", "finalizers": [finalizer::VNODE],
        "labels": { label::CLUSTER_ID: "c" }, "annotations": { annotation::NODE_NAME: "node" },
    });
    let (metadata, body) = stored(merged(json!({ "metadata": metadata }), edit));
    Arc::new(Vnode::read(metadata, &body).unwrap())
}

/// That node, empty, under a policy with this spec.
pub fn lending(policy_spec: Value) -> LendingInputs {
    LendingInputs {
        settings: Arc::new(settings()),
        anchor: Some(anchor()),
        held_back: Arc::default(),
        release: Arc::default(),
        pauses: Vec::new(),
        planned: Default::default(),
        countdown: Default::default(),
        policies: vec![policy(json!({ "spec": policy_spec }))],
        node: Some(node(json!({}))),
        pods: Vec::new(),
        closed_since: ClosedSince::default(),
        worker: WorkerHealth::Healthy,
        is_current: true,
    }
}

/// The edit that makes a pod request this much CPU.
pub fn requesting(cpu: &str) -> Value {
    json!({ "spec": { "containers": [{ "name": "main", "image": "app", "resources": { "requests": { "cpu": cpu } } }] } })
}

/// A pending pod that requests 1 CPU.
pub fn virtual_pod(edit: Value) -> VirtualPod {
    let pod = json!({
        "metadata": { "namespace": "team", "name": "app", "uid": "pod-uid" },
        "spec": { "nodeName": VNODE, "terminationGracePeriodSeconds": 30 },
        "status": { "phase": "Pending" },
    });
    let (metadata, body) = stored(merged(merged(pod, requesting("1")), edit));
    VirtualPod::read(metadata, body).unwrap()
}

/// The physical pod that the syncer makes for a pod, bound to its node.
pub fn physical_pod(of: &VirtualPod, edit: Value) -> PhysicalPod {
    let placement =
        Placement { node: "node", priority_class: "", direct: true, max_grace: 120, now: now(), ends_at: None };
    let manifest = Translated::new(of, "node", false, &Routes::default(), "").unwrap().manifest(&anchor(), placement);
    let (metadata, body) = stored(merged(merged(manifest, json!({ "status": { "phase": "Pending" } })), edit));
    PhysicalPod::read(&metadata, &body, BINDING_UID).unwrap()
}

/// A pod with its running physical pod, to which the edit applies.
pub fn leased(pod: VirtualPod, edit: Value) -> LeasedPod {
    let physical = Arc::new(PackedPhysical::of(physical_pod(&pod, merged(running(), edit))));
    LeasedPod { physical, pod: Some(Arc::new(PackedVirtual::of(pod))) }
}

/// A Secret whose copy, before the edit, is known to match it.
pub fn mirror(edit: Value) -> Mirror {
    let (source, content) = (Reference::new(Kind::Secret, "team", "key"), json!({ "data": { "key": "value" } }));
    let state = Some(SourceState::Read(Some(content_fingerprint(&content))));
    let (metadata, body) = stored(merged(copies::manifest(&source, content, &anchor()), edit));
    let copy = MirroredObject::read(Kind::Secret, metadata, &body, BINDING_UID).map(Arc::new);
    Mirror { source, state, copy, volumes: Vec::new() }
}
