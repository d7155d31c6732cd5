//! Decides what each CapacityOffer's status says.

use std::{collections::HashMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_api::offer::PodShape;
use kubeocean_autoscaling::{Demand, NodeShape};
use kubeocean_leasing::{Quantity, Resources};
use kubeocean_translate::{
    Labels, json,
    node::{Lending, Mirror, Vnode, WorkerNode},
    pod::PackedPhysical,
};
use serde_json::{Value, json};

use crate::model::{
    demand::{Candidate, Offer},
    lending::LendingInputs,
    quota::Quota,
};

/// An answer holds for this long, and is renewed once less than `RENEWAL` is left.
const VALIDITY: SignedDuration = SignedDuration::from_mins(3);
const RENEWAL: SignedDuration = SignedDuration::from_mins(2);

pub struct DemandSnapshot {
    pub now: Timestamp,
    /// If not, the answers stay as they are until they expire.
    pub is_current: bool,
    /// Those of a node that does not exist.
    pub lending: LendingInputs,
    pub offers: Vec<Arc<Offer>>,
    pub candidates: Vec<Arc<Candidate>>,
    /// The labels of the candidates' namespaces.
    pub namespaces: HashMap<String, Arc<Labels>>,
    pub quotas: Vec<Arc<Quota>>,
    /// The physical pods, if there is a quota.
    pub leased: Vec<Arc<PackedPhysical>>,
}

/// The names of offers, each with a patch of its status.
pub type DemandPlan = Vec<(String, Value)>;

/// The vnode that an offered node would become.
struct OfferedVnode {
    shape: NodeShape,
    enforces_limits: bool,
}

pub fn plan_answers(snapshot: &DemandSnapshot) -> DemandPlan {
    if !snapshot.is_current {
        return Vec::new();
    }
    let mut offers: Vec<_> = snapshot.offers.iter().map(|offer| (offer, offered_vnode(snapshot, offer))).collect();
    // A shape's ID says which offers it fits, by their positions.
    offers.sort_by_key(|(offer, _)| &offer.name);
    let open = || offers.iter().filter_map(|(_, vnode)| vnode.as_ref());
    let (settings, anchor) = (&snapshot.lending.settings, snapshot.lending.anchor.as_ref());
    let could_start = |candidate: &&Arc<Candidate>| {
        let namespace = &candidate.pod.namespace;
        let labels = snapshot.namespaces.get(namespace).cloned().unwrap_or_default();
        settings.selects_namespace(namespace, &labels)
            && (!candidate.needs_storage || anchor.is_some_and(|anchor| anchor.allows_storage))
            && (candidate.can_be_limited || open().all(|vnode| !vnode.enforces_limits))
    };
    let mut pods: Vec<_> = snapshot.candidates.iter().filter(could_start).map(|candidate| &candidate.pod).collect();
    // A quota must leave out the same pods each time.
    pods.sort_by_key(|pod| (&pod.namespace, &pod.name));
    let vnodes: Vec<_> = open().map(|vnode| vnode.shape.clone()).collect();
    let mut answers = Demand::answers(pods, &vnodes, quota_left(snapshot)).into_iter();
    let patches = offers.iter().filter_map(|(offer, vnode)| {
        let shapes = vnode.as_ref().and_then(|_| answers.next()).unwrap_or_default();
        Some((offer.name.clone(), patch(offer, shapes, snapshot.now)?))
    });
    patches.collect()
}

/// `None` if the binding would not take the node, or its vnode would be closed.
fn offered_vnode(snapshot: &DemandSnapshot, offer: &Offer) -> Option<OfferedVnode> {
    let (name, labels) = (Some(offer.name.clone()), Some(offer.spec.labels.clone()));
    let metadata = ObjectMeta { uid: name.clone(), name, labels, ..ObjectMeta::default() };
    let node = Arc::new(WorkerNode::read(metadata, &json!({ "spec": { "taints": offer.spec.taints } }))?);
    let inputs = LendingInputs { node: Some(node.clone()), ..snapshot.lending.clone() };
    let (decision, settings) = (inputs.decide(snapshot.now), &inputs.settings);
    let terms = decision.terms().filter(|_| decision.why_closed().is_none())?;
    let lending = Lending {
        standing: decision.state,
        policy: decision.policy,
        lease: None,
        default_taint: !settings.spec.disable_node_default_taint,
        placement_failed: None,
        over_lease_since: None,
    };
    let mirror = Mirror {
        binding: &settings.identity.binding_name,
        node: Some(&node),
        lending: Some(&lending),
        worker_is_down: false,
        proxiers: &[],
        open_metrics_port: None,
        now: snapshot.now,
    };
    let vnode = Vnode::new("", &settings.identity.cluster_id, &offer.name, 0).mirroring_for(&settings.spec, mirror);
    let manifest = vnode.manifest(snapshot.now);
    let shape = NodeShape {
        labels: serde_json::from_value(manifest["metadata"]["labels"].clone()).ok()?,
        taints: serde_json::from_value(manifest["spec"]["taints"].clone()).ok()?,
        room: offer.spec.lease.as_ref().map(|lease| Resources::from_json(&json!(lease), Quantity::ZERO)),
    };
    Some(OfferedVnode { shape, enforces_limits: terms.enforces_limits })
}

/// What the owner's quotas leave, of the resources that they cap.
fn quota_left(snapshot: &DemandSnapshot) -> Resources {
    let mut used = Resources::default();
    snapshot.leased.iter().filter(|pod| !pod.is_finished()).for_each(|pod| used.add(&pod.requests));
    let mut caps: Vec<_> = snapshot.quotas.iter().flat_map(|quota| quota.hard.iter()).collect();
    // Of two caps on one resource, the last is kept.
    caps.sort_by_key(|(_, most)| std::cmp::Reverse(*most));
    caps.into_iter().map(|(name, most)| (name.to_owned(), most - used.get(name))).collect()
}

fn patch(offer: &Offer, shapes: Vec<PodShape>, now: Timestamp) -> Option<Value> {
    let left = offer.status.expires.as_ref().map(|expires| expires.0.duration_since(now));
    let is_fresh = left.is_some_and(|left| (RENEWAL..=VALIDITY).contains(&left));
    if shapes == offer.status.shapes && (shapes.is_empty() || is_fresh) {
        return None;
    }
    let expires = now.checked_add(VALIDITY).ok().filter(|_| !shapes.is_empty()).map(json::time);
    Some(json!({ "status": { "shapes": shapes, "expires": expires } }))
}
