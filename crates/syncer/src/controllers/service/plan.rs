//! Decides whether a Service has a mirror, and what leads where.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kubeocean_translate::{
    anchor::Anchor,
    network::{
        NetworkTerms,
        service::{Knowers, Service, ServiceMirror},
        slice::{Slice, SliceMirror},
    },
};
use serde_json::Value;

use crate::model::services::{Progress, StoredSlice};

/// No pod's end wakes the mirrors. One that may no longer be needed is looked at this often, which takes no call.
const NEED_CHECK: SignedDuration = SignedDuration::from_secs(60);
const UNBINDING_CHECK: SignedDuration = SignedDuration::from_millis(250);
/// Covers pods whose creation is under way, and the difference between our clock and the worker's.
const MARGIN: SignedDuration = SignedDuration::from_secs(60);

pub struct ServiceSnapshot {
    pub now: Timestamp,
    /// Whether the owner allows mirrors, the caches are whole, and the worker answers.
    pub can_write: bool,
    pub has_consent: bool,
    pub is_unbinding: bool,
    pub anchor: Option<Arc<Anchor>>,
    pub terms: Arc<NetworkTerms>,
    /// Absent also for a Service that needs no mirror.
    pub original: Option<Arc<Service>>,
    /// `None` until its namespace's slices have been listed.
    pub slices: Option<Vec<Arc<Slice>>>,
    /// Those of the nodes in the slices that are this binding's vnodes.
    pub vnodes: BTreeSet<String>,
    /// Whatever has the mirror's name.
    pub mirror: Option<Arc<ServiceMirror>>,
    pub slice_mirrors: Vec<Arc<StoredSlice>>,
    pub progress: Option<Progress>,
    pub no_room: Option<Progress>,
    /// Whether a pod waits for its namespace's variables.
    pub is_awaited: bool,
    /// Whether a pod runs that reads those when it restarts. It is found out only for a Service without a mirror.
    pub has_takers: bool,
    pub users: Users,
}

/// The leased pods that could know the mirror's address.
pub enum Users {
    /// A cache is incomplete.
    Unknown,
    /// One of the Service's namespace runs or is about to, and so the others were not looked at.
    InNamespace,
    /// When the oldest and the newest of the unfinished pods in the namespaces that know it were created.
    Elsewhere(Option<(Timestamp, Timestamp)>),
}

#[derive(Debug, PartialEq)]
pub enum ServiceWrite {
    Create(Value),
    Patch { name: String, patch: Value },
    Delete(Arc<ServiceMirror>),
    CreateSlice(Value),
    PatchSlice { name: String, patch: Value },
    DeleteSlice(Arc<StoredSlice>),
}

#[derive(Default)]
pub struct ServicePlan {
    pub writes: Vec<ServiceWrite>,
    /// The progress to record at once.
    pub progress: Option<Progress>,
    /// Present if the writes complete the mirror: how long after them it can be used.
    pub usable_after: Option<SignedDuration>,
    pub needs_slices: bool,
    pub denied: Vec<IpAddr>,
    pub original: Option<Arc<Service>>,
    pub requeue_at: Option<Timestamp>,
}

pub fn plan_service(snapshot: &ServiceSnapshot) -> ServicePlan {
    let (now, original) = (snapshot.now, snapshot.original.as_deref());
    let mut plan = ServicePlan { original: snapshot.original.clone(), ..ServicePlan::default() };
    if !snapshot.can_write {
        plan.progress = snapshot.progress.clone().filter(|_| snapshot.has_consent);
        plan.needs_slices = snapshot.has_consent && snapshot.mirror.is_some() && original.is_some();
        return plan;
    }
    let Some(mirror) = snapshot.mirror.as_ref().filter(|mirror| mirror.of.is_some() && mirror.held_by.is_none()) else {
        plan.writes.extend(remove_slices(snapshot, &[]));
        create(snapshot, &mut plan);
        return plan;
    };
    let patch = mirror.patch_towards(original, &snapshot.terms);
    let is_known = match snapshot.users {
        Users::Unknown | Users::InNamespace => true,
        // Until the mirror is emptied, its time does not count the pods of the Service's own namespace.
        Users::Elsewhere(Some(_)) if original.is_none() && patch.is_some() => true,
        Users::Elsewhere(pods) => pods.is_some_and(|(oldest, _)| oldest <= mirror.known_until),
    };
    if !is_known && (snapshot.is_unbinding || mirror.known_until < now) {
        plan.writes.push(ServiceWrite::Delete(mirror.clone()));
        return plan;
    }
    let next_check =
        if snapshot.is_unbinding { now + UNBINDING_CHECK } else { mirror.known_until.max(now + NEED_CHECK) };
    plan.requeue_at = Some(next_check);
    if let Some(mut patch) = patch {
        if original.is_none() {
            let newest = if let Users::Elsewhere(Some((_, newest))) = snapshot.users { newest.max(now) } else { now };
            let knowers = Knowers::in_its_namespace(newest.saturating_add(MARGIN).unwrap_or(newest));
            if let Some(mut keeping) = mirror.patch_keeping(&knowers) {
                patch["metadata"] = keeping["metadata"].take();
            }
        }
        plan.writes.push(ServiceWrite::Patch { name: mirror.name.clone(), patch });
    }
    match original {
        Some(original) => follow_slices(snapshot, original, mirror, &mut plan),
        None => plan.writes.extend(remove_slices(snapshot, &[])),
    }
    plan
}

fn create(snapshot: &ServiceSnapshot, plan: &mut ServicePlan) {
    let (now, Some(original)) = (snapshot.now, &snapshot.original) else { return };
    let refusal = [&snapshot.progress, &snapshot.no_room].into_iter().flatten().find(|it| it.refusal(now).is_some());
    // A refused mirror is not tried again and again for pods that run already.
    let is_wanted =
        snapshot.is_awaited || snapshot.has_takers && !matches!(snapshot.progress, Some(Progress::Refused { .. }));
    if let Some(Progress::Refused { until, .. }) = refusal {
        plan.progress = snapshot.progress.clone().filter(|own| own.refusal(now).is_some());
        plan.requeue_at = Some(*until);
    } else if let (true, false, Some(anchor)) = (is_wanted, snapshot.is_unbinding, &snapshot.anchor) {
        plan.progress = snapshot.progress.clone().filter(|own| matches!(own, Progress::Failing(_)));
        plan.needs_slices = true;
        match &snapshot.mirror {
            None => plan.writes.push(ServiceWrite::Create(original.mirror(
                &snapshot.terms,
                anchor,
                &Knowers::in_its_namespace(now),
            ))),
            Some(other) => {
                let message = format!("the name {} is taken in the worker", other.name);
                plan.progress = Some(Progress::refused(message, now));
            }
        }
    }
}

fn follow_slices(snapshot: &ServiceSnapshot, original: &Service, mirror: &ServiceMirror, plan: &mut ServicePlan) {
    plan.needs_slices = true;
    plan.progress = snapshot.progress.clone().filter(|own| !matches!(own, Progress::Refused { .. }));
    let (Some(slices), Some(anchor)) = (&snapshot.slices, &snapshot.anchor) else { return };
    let mut wanted = Vec::new();
    for slice in slices {
        let (slice, denied) = slice.mirror(original, &snapshot.terms, |node| snapshot.vnodes.contains(node));
        let name = slice.name.clone();
        match snapshot.slice_mirrors.iter().find(|present| present.name == name) {
            None if slice.endpoints.is_empty() => {}
            None => plan.writes.push(ServiceWrite::CreateSlice(slice.manifest(anchor))),
            Some(present) if present.content == slice => {}
            Some(_) => plan.writes.push(ServiceWrite::PatchSlice { name, patch: slice.endpoints.patch() }),
        }
        plan.denied.extend(denied);
        wanted.push(slice);
    }
    plan.denied.sort();
    plan.writes.extend(remove_slices(snapshot, &wanted));
    if !matches!(plan.progress, Some(Progress::UsableAt(_))) {
        let is_new = snapshot.now.duration_since(mirror.created.max(original.created)) < MARGIN;
        plan.usable_after = Some(if is_new { snapshot.terms.settle_time } else { SignedDuration::ZERO });
    }
}

fn remove_slices(snapshot: &ServiceSnapshot, wanted: &[SliceMirror]) -> Vec<ServiceWrite> {
    let is_unwanted = |present: &&Arc<StoredSlice>| {
        present.held_by.is_none() && wanted.iter().all(|slice| slice.name != present.name)
    };
    snapshot.slice_mirrors.iter().filter(is_unwanted).cloned().map(ServiceWrite::DeleteSlice).collect()
}

#[cfg(test)]
mod tests {
    use kubeocean_translate::network::service::ServiceMirror;
    use serde_json::json;

    use super::*;
    use crate::model::fixtures::{self, Edit, ago, merged};

    fn service() -> Arc<Service> {
        let (metadata, body) = fixtures::stored(json!({
            "metadata": { "namespace": "team", "name": "db" }, "spec": { "clusterIP": "10.96.0.5", "selector": { "app": "db" } },
        }));
        Arc::new(Service::read(&metadata, &body).unwrap())
    }

    /// It is known to the pods that were created up to 50 minutes ago.
    fn mirror(edit: Value) -> Option<Arc<ServiceMirror>> {
        let made =
            service().mirror(&NetworkTerms::default(), &fixtures::anchor(), &Knowers::in_its_namespace(ago(3600)));
        let (metadata, body) = fixtures::stored(merged(made, edit));
        ServiceMirror::read(metadata, &body, fixtures::BINDING_UID).map(Arc::new)
    }

    fn emptied() -> Option<Arc<ServiceMirror>> {
        let patch = mirror(json!({})).unwrap().patch_towards(None, &NetworkTerms::default()).unwrap();
        mirror(json!({ "spec": patch["spec"] }))
    }

    fn created(seconds_ago: i64) -> Users {
        Users::Elsewhere(Some((ago(seconds_ago), ago(0))))
    }

    #[test]
    fn a_mirror_is_made_for_a_waiting_pod_and_stays_while_a_pod_may_know_it() {
        let cases: [(&str, Edit<ServiceSnapshot>, &str); 14] = [
            ("its namespace has a pod", |_| {}, ""),
            ("nobody waits", |it| it.mirror = None, ""),
            ("a pod waits", |it| (it.mirror, it.is_awaited) = (None, true), "create"),
            ("no consent", |it| (it.mirror, it.is_awaited, it.can_write) = (None, true, false), ""),
            (
                "at the quota",
                |it| {
                    (it.mirror, it.is_awaited, it.no_room) =
                        (None, true, Some(Progress::refused(String::new(), it.now)))
                },
                "",
            ),
            ("an older pod lives", |it| it.users = created(3000), ""),
            ("only younger pods live", |it| it.users = created(2999), "delete"),
            ("no pod lives", |it| it.users = Users::Elsewhere(None), "delete"),
            ("it was needed just now", |it| (it.users, it.now) = (Users::Elsewhere(None), ago(3001)), ""),
            (
                "the same, unbinding",
                |it| (it.users, it.now, it.is_unbinding) = (Users::Elsewhere(None), ago(3001), true),
                "delete",
            ),
            ("pods unknown", |it| it.users = Users::Unknown, ""),
            (
                "its Service has gone",
                |it| (it.original, it.users) = (None, created(10)),
                "patch, keeping it until 12:11:00",
            ),
            ("that, earlier", |it| (it.original, it.mirror, it.users) = (None, emptied(), created(10)), "delete"),
            (
                "the owner's",
                |it| (it.mirror, it.users) = (mirror(json!({ "metadata": { "labels": null } })), created(0)),
                "",
            ),
        ];
        for (case, edit, expected) in cases {
            let mut snapshot = ServiceSnapshot {
                now: fixtures::now(),
                can_write: true,
                has_consent: true,
                is_unbinding: false,
                anchor: Some(fixtures::anchor()),
                terms: Arc::default(),
                original: Some(service()),
                slices: Some(Vec::new()),
                vnodes: BTreeSet::new(),
                mirror: mirror(json!({})),
                slice_mirrors: Vec::new(),
                progress: None,
                no_room: None,
                is_awaited: false,
                has_takers: false,
                users: Users::InNamespace,
            };
            edit(&mut snapshot);
            let describe = |write: &ServiceWrite| match write {
                ServiceWrite::Create(_) => "create".to_owned(),
                ServiceWrite::Delete(_) => "delete".to_owned(),
                ServiceWrite::Patch { patch, .. } => {
                    let until = patch["metadata"]["annotations"]["kubeocean.io/known-until"].as_str().unwrap();
                    format!("patch, keeping it until {}", &until[11..19])
                }
                other => format!("{other:?}"),
            };
            assert_eq!(plan_service(&snapshot).writes.iter().map(describe).collect::<String>(), expected, "{case}");
        }
    }
}
