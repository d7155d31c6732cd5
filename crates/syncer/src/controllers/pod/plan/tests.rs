use jiff::SignedDuration;
use kubeocean_api::keys::pod_condition::PHYSICAL_POD_CREATED;
use kubeocean_translate::{
    json,
    pod::{
        network::Routes,
        references::{Kind, Reference},
        tokens::needed_by,
    },
};
use serde_json::{Value, json};

use super::*;
use crate::model::{
    additions::WorkerAdmission,
    fixtures::{self, Edit, closed, deleted, lending, merged, physical_pod, requesting, running, virtual_pod},
    keys::NodeName,
    mirrored::Readiness,
    node_state::{Eviction, WaitReason},
};

/// A new pod that asks for 1 CPU of an empty node with 4.
fn new_pod() -> PodSnapshot {
    PodSnapshot {
        now: fixtures::now(),
        settings: Arc::new(fixtures::settings()),
        worker: WorkerHealth::Healthy,
        is_stopping: false,
        worker_lists: 1,
        are_physical_pods_current: true,
        pod: Some(Arc::new(virtual_pod(json!({})))),
        physical: None,
        last_physical: None,
        orphans: Vec::new(),
        node: Some((lending(json!({})), NodeName::new("node"))),
        room: Some(Room {
            is_current: true,
            leased: Vec::new(),
            reserved: Vec::new(),
            namespace_labels: Arc::default(),
            admission: WorkerAdmission::default(),
        }),
        routes: Ok(Routes::default()),
        network: PodNetwork::default(),
        unready_copy: None,
        env_keys: Vec::new(),
        tokens: Vec::new(),
        token_secrets: Vec::new(),
        are_secrets_synced: true,
        eviction: None,
        excess_notice: None,
        history: History::default(),
    }
}

/// The same pod once it runs, with its status up to date.
fn running_pod() -> PodSnapshot {
    let pod = virtual_pod(running());
    PodSnapshot { physical: Some(physical_pod(&pod, running())), pod: Some(Arc::new(pod)), ..new_pod() }
}

impl PodSnapshot {
    fn with_pod(&mut self, edit: Value) -> &mut Self {
        let status = json!({ "status": self.pod.as_ref().unwrap().status });
        let pod = virtual_pod(merged(status, edit));
        self.tokens = needed_by(&pod).into_iter().map(|volume| (None, volume)).collect();
        self.pod = Some(Arc::new(pod));
        self
    }

    fn with_physical(&mut self, edit: Value) -> &mut Self {
        self.physical = Some(physical_pod(&virtual_pod(json!({})), edit));
        self
    }

    fn with_policy(&mut self, spec: Value) -> &mut Self {
        self.node.as_mut().unwrap().0 = lending(spec);
        self
    }

    fn with_neighbour(&mut self, cpu: &str, physical: Value) -> &mut Self {
        let pod = virtual_pod(merged(requesting(cpu), json!({ "metadata": { "name": "other", "uid": "other" } })));
        self.room.as_mut().unwrap().leased.push(fixtures::leased(pod, physical));
        self
    }

    fn with_orphan(&mut self, edit: Value, seen_deletion: Option<Option<i64>>) -> &mut Self {
        let physical = physical_pod(&virtual_pod(json!({ "metadata": { "uid": "earlier" } })), edit);
        self.orphans.push(Orphan { physical, seen_deletion, lending: lending(json!({})) });
        self
    }

    fn with_copy(&mut self, readiness: Readiness) -> &mut Self {
        self.unready_copy = Some((Reference::new(Kind::Secret, "team", "key"), readiness));
        self
    }

    fn marked(&mut self, create: Option<CreateState>) -> &mut Self {
        let conditions = [json!({ "type": PHYSICAL_POD_CREATED, "status": "True" })];
        self.with_pod(json!({ "spec": { "restartPolicy": "Never" }, "status": { "conditions": conditions } }));
        self.history = self.history.still_valid(&self.pod.as_ref().unwrap().id, self.now);
        self.history.create = create;
        self
    }

    fn losing_physical(&mut self) -> &mut Self {
        self.last_physical = self.physical.take();
        self
    }

    fn evicted(&mut self) -> &mut Self {
        self.eviction = Some(Eviction { pod_uid: "pod-uid".to_owned(), why: "over the lease", decided: self.now });
        self
    }

    /// Has the worker refuse the first write that is planned now, and lets time pass.
    fn refused(&mut self, seconds_ago: i64) -> &mut Self {
        let mut plan = plan_pod(self);
        let (PodAction::Create(Creation { attempt, .. }) | PodAction::Patch { attempt, .. }) = plan.sequences[0][0]
        else {
            panic!("no write is planned");
        };
        plan.history.add_refusal(attempt, "exceeded quota".to_owned(), fixtures::ago(seconds_ago));
        self.history = plan.history;
        self
    }
}

/// What a plan reserves, waits for and does. A status is shown by its phase and the conditions that it sets.
fn describe(plan: &PodPlan) -> String {
    let status = |patch: &Value| {
        let conditions = json::items(&patch["status"]["conditions"]).filter(|condition| condition["status"] == "True");
        let words = [&patch["status"]["phase"]].into_iter().chain(conditions.map(|condition| &condition["reason"]));
        words.filter_map(Value::as_str).fold("status".to_owned(), |text, word| format!("{text} {word}"))
    };
    let actions = plan.sequences.iter().flatten().filter_map(|action| {
        Some(match action {
            PodAction::ConfirmVirtualGone(_) | PodAction::ConfirmPhysicalGone { .. } => "confirm".to_owned(),
            PodAction::RenewTokens(_) => "tokens".to_owned(),
            PodAction::DeleteTokens(_) => "delete tokens".to_owned(),
            PodAction::DryRun(_) => "dry run".to_owned(),
            PodAction::Create(_) => "create".to_owned(),
            PodAction::Patch { subresource, .. } => subresource.unwrap_or("patch").to_owned(),
            PodAction::DeletePhysical { pod, .. } => format!("stop in {}", pod.grace),
            PodAction::SetStatus { patch, .. } => status(patch),
            PodAction::DeleteVirtual(_) => "delete".to_owned(),
            PodAction::CloseVnode(_) => "close vnode".to_owned(),
            PodAction::Warn { reason, .. } => format!("warn {reason}"),
            PodAction::Count(_) => return None,
        })
    });
    let wait = plan.wait.as_ref().map(|reason| match reason {
        WaitReason::Node(_) => "await node",
        WaitReason::Copy(_) => "await copy",
        WaitReason::Services(_) => "await services",
        WaitReason::NetworkPolicies(_) => "await policies",
        WaitReason::Caches => "await caches",
        WaitReason::Forecast(_) => "await forecast",
        WaitReason::FirstCreate => "await first create",
    });
    let held = [plan.reservation.as_ref().and(Some("reserve")), wait].into_iter().flatten().map(str::to_owned);
    held.chain(actions).collect::<Vec<_>>().join(", ")
}

fn check(start: fn() -> PodSnapshot, cases: &[(&str, Edit<PodSnapshot>, &str)]) {
    for (case, edit, expected) in cases {
        let mut snapshot = start();
        edit(&mut snapshot);
        assert_eq!(describe(&plan_pod(&snapshot)), *expected, "{case}");
    }
}

fn volume(source: Value) -> Value {
    json!({ "spec": { "volumes": [merged(json!({ "name": "v" }), source)] } })
}

fn held(seconds_overdue: i64) -> Value {
    merged(deleted(seconds_overdue, 0), json!({ "metadata": { "finalizers": ["a/b"] } }))
}

#[test]
fn admits_as_a_kubelet_does() {
    check(
        new_pod,
        &[
            ("fits", |_| {}, "reserve, create"),
            ("no room", |it| _ = it.with_neighbour("3500m", json!({})), "status Failed OutOfcpu, warn OutOfcpu"),
            (
                "no room during a list",
                |it| it.with_neighbour("3500m", json!({})).room.as_mut().unwrap().is_current = false,
                "await caches",
            ),
            ("room is being freed", |it| _ = it.with_neighbour("3500m", deleted(-30, 30)), "await node"),
            ("closed", |it| _ = it.with_policy(closed(json!({}))), "await node, status, warn VnodeClosed"),
            (
                "system pod",
                |it| _ = it.with_pod(json!({ "metadata": { "namespace": "kube-system" } })),
                "status, warn Skipped",
            ),
            ("unknown volume", |it| _ = it.with_pod(volume(json!({ "novel": {} }))), "status, warn Unsupported"),
            ("no Service", |it| it.routes = Err("kubeocean-api"), "status, warn FailedCreatePod"),
            ("another binding's", |it| it.node = None, ""),
            ("outage", |it| it.worker = WorkerHealth::Unreachable, ""),
            (
                "long grace",
                |it| _ = it.with_pod(json!({ "spec": { "terminationGracePeriodSeconds": 121 } })),
                "reserve, create, warn GraceCut",
            ),
        ],
    );
}

#[test]
fn keeps_its_reservation_while_it_waits_for_what_it_needs() {
    check(
        new_pod,
        &[
            (
                "tokens",
                |it| _ = it.with_pod(volume(json!({ "projected": { "sources": [{ "serviceAccountToken": {} }] } }))),
                "reserve, tokens",
            ),
            ("a copy", |it| _ = it.with_copy(Readiness::Pending), "reserve, await copy"),
            (
                "a blocked copy",
                |it| _ = it.with_copy(Readiness::Blocked { reason: "Why", message: "no".to_owned() }),
                "reserve, await copy, status, warn Why",
            ),
            ("just refused", |it| _ = it.refused(59), "reserve, status, warn FailedCreatePod"),
            ("refused a minute ago", |it| _ = it.refused(60), "reserve, create"),
            ("changed since", |it| _ = it.refused(0).with_pod(requesting("500m")), "reserve, create"),
        ],
    );
}

#[test]
fn a_pod_that_must_not_repeat_runs_at_most_once() {
    const LOST: &str = "confirm, status Failed PhysicalPodLost, warn PhysicalPodLost";
    check(
        new_pod,
        &[
            (
                "new",
                |it| _ = it.with_pod(json!({ "spec": { "restartPolicy": "Never" } })),
                "reserve, status RunsAtMostOnce",
            ),
            ("marked by us", |it| _ = it.marked(Some(CreateState::NotSent)), "reserve, create"),
            ("marked by an earlier syncer", |it| _ = it.marked(None), LOST),
            ("unanswered", |it| _ = it.marked(Some(CreateState::Sent { lists: 1 })), "reserve, create"),
            ("unanswered before a list", |it| _ = it.marked(Some(CreateState::Sent { lists: 0 })), LOST),
            (
                "never placed",
                |it| _ = it.marked(None).with_physical(json!({ "spec": { "nodeName": null } })).losing_physical(),
                "reserve, create",
            ),
            ("placed", |it| _ = it.marked(None).with_physical(json!({})).losing_physical(), &LOST["confirm, ".len()..]),
        ],
    );
    let mut waiting = new_pod();
    let plan = plan_pod(waiting.marked(Some(CreateState::NotSent)).refused(0));
    let PodAction::SetStatus { patch, .. } = &plan.sequences[0][0] else { panic!("the status is not written") };
    assert_eq!(patch["status"]["conditions"], json!([]), "a pod that waits is not marked");
}

#[test]
fn carries_changes_down_and_status_up() {
    fn labelled() -> Value {
        json!({ "metadata": { "labels": { "a": "b" } } })
    }
    fn debugged() -> Value {
        json!({ "spec": { "ephemeralContainers": [{ "name": "debug" }] } })
    }
    check(
        running_pod,
        &[
            ("in step", |_| {}, ""),
            ("succeeded", |it| _ = it.with_physical(json!({ "status": { "phase": "Succeeded" } })), "status Succeeded"),
            ("a label", |it| _ = it.with_pod(labelled()), "patch"),
            ("a refused label", |it| _ = it.with_pod(labelled()).refused(599), "warn FailedUpdatePod"),
            ("a label refused long ago", |it| _ = it.with_pod(labelled()).refused(600), "patch"),
            (
                "shrinks while closed",
                |it| _ = it.with_pod(requesting("500m")).with_policy(closed(json!({}))),
                "resize, patch",
            ),
            ("grows", |it| _ = it.with_pod(requesting("2")), "reserve, resize, patch"),
            ("grows too far", |it| _ = it.with_pod(requesting("5")), "await node, status Infeasible"),
            (
                "grows without room",
                |it| _ = it.with_pod(requesting("2")).with_neighbour("3", json!({})),
                "await node, status Deferred",
            ),
            ("a refused resize", |it| _ = it.with_pod(requesting("2")).refused(0), "status Deferred"),
            (
                "another size after a refusal",
                |it| _ = it.with_pod(requesting("3")).refused(0).with_pod(requesting("2")),
                "reserve, resize, patch",
            ),
            ("debugged", |it| _ = it.with_pod(debugged()), "ephemeralcontainers"),
            (
                "debugged before a copy is there",
                |it| _ = it.with_pod(debugged()).with_copy(Readiness::Pending),
                "await copy",
            ),
            ("cannot be translated", |it| _ = it.with_pod(volume(json!({ "novel": {} }))), "warn Unsupported"),
        ],
    );
}

#[test]
fn every_ending_names_its_cause() {
    fn stopping() -> Value {
        merged(running(), deleted(-30, 30))
    }
    check(
        running_pod,
        &[
            ("deleted", |it| _ = it.with_pod(deleted(-10, 10)), "stop in 10"),
            ("deleted and gone", |it| _ = it.with_pod(deleted(-10, 10)).losing_physical(), "status Failed, delete"),
            ("deleted in the worker", |it| _ = it.with_physical(stopping()), "status DeletionByWorker"),
            (
                "gone from the worker",
                |it| _ = it.losing_physical(),
                "status Failed PhysicalPodLost, warn PhysicalPodLost",
            ),
            ("gone unseen", |it| it.physical = None, "confirm, status Failed PhysicalPodLost, warn PhysicalPodLost"),
            ("gone in an outage", |it| it.losing_physical().worker = WorkerHealth::Unreachable, ""),
            ("reclaimed", |it| _ = it.with_policy(closed(json!({ "forceReclaim": true }))), ""),
            ("evicted", |it| _ = it.with_physical(stopping()).evicted(), "status LeaseReclaimed, warn LeaseReclaimed"),
            (
                "evicted and gone",
                |it| _ = it.losing_physical().evicted(),
                "status Failed LeaseReclaimed, warn LeaseReclaimed",
            ),
            ("held briefly", |it| _ = it.with_pod(deleted(9, 10)).with_physical(merged(running(), held(9))), ""),
            (
                "held",
                |it| _ = it.with_pod(deleted(10, 10)).with_physical(merged(running(), held(10))),
                "warn WaitingForFinalizer",
            ),
        ],
    );
    check(
        new_pod,
        &[
            (
                "never placed",
                |it| _ = it.with_physical(json!({ "spec": { "nodeName": null } })),
                "close vnode, status Failed FailedSchedulingPod, warn FailedSchedulingPod",
            ),
            ("an orphan", |it| it.with_orphan(json!({}), Some(Some(5))).pod = None, "stop in 5"),
            ("an orphan, unseen", |it| it.with_orphan(json!({}), None).pod = None, "confirm, stop in 30"),
            ("a predecessor", |it| _ = it.with_orphan(deleted(-5, 5), None), ""),
            (
                "a held predecessor",
                |it| _ = it.with_orphan(held(10), None),
                "warn WaitingForFinalizer, status, warn WaitingForFinalizer",
            ),
        ],
    );
}

#[test]
fn a_refused_write_sets_its_own_timer() {
    let (mut new, mut resized) = (new_pod(), running_pod());
    let waits = [new.refused(0), resized.with_pod(requesting("2")).refused(0)]
        .map(|snapshot| plan_pod(snapshot).requeue_at.unwrap().duration_since(snapshot.now));
    assert_eq!(waits, [SignedDuration::from_mins(1), SignedDuration::from_mins(10)]);
}
