use kubeocean_api::keys::finalizer;
use kubeocean_translate::json;
use serde_json::json;

use super::*;
use crate::model::fixtures::{self, Edit, closed, deleted, lending, merged};

/// An open, empty node whose vnode is up to date.
fn settled() -> NodeSnapshot {
    let mut snapshot = NodeSnapshot {
        now: fixtures::now(),
        lending: lending(json!({})),
        is_worker_synced: true,
        are_virtual_pods_synced: true,
        is_degraded: false,
        vnode: Some(fixtures::vnode(json!({}))),
        deleted_vnode: None,
        blank_vnode: Some(Vnode::new("vnode-c-node", "c", "node", 1)),
        leased: Vec::new(),
        virtual_pods: Vec::new(),
        reserved: Vec::new(),
        placement_failure: None,
        quota: QuotaEffect::None,
        proxiers: Vec::new(),
    };
    let VnodeAction::Update { next, .. } = plan_node(&snapshot).vnode else { panic!("a bare vnode needs an update") };
    snapshot.vnode = Some(next.into());
    snapshot
}

fn occupy(it: &mut NodeSnapshot) -> &mut NodeSnapshot {
    it.leased = vec![fixtures::leased(fixtures::virtual_pod(fixtures::running()), json!({}))];
    it
}

fn withdraw(it: &mut NodeSnapshot) -> &mut NodeSnapshot {
    it.lending.policies.clear();
    it
}

fn delete_vnode(it: &mut NodeSnapshot, finalizers: Value) -> &mut NodeSnapshot {
    it.vnode = Some(fixtures::vnode(merged(deleted(0, 0), json!({ "metadata": { "finalizers": finalizers } }))));
    it
}

fn shrink(it: &mut NodeSnapshot, since: Option<i64>) -> &mut NodeSnapshot {
    let limits = [json!({ "resource": "cpu", "quantity": "500m" })];
    it.lending =
        lending(json!({ "evictOverLease": true, "gracefulReclaimPeriodSeconds": 30, "resourceLimits": limits }));
    it.lending.countdown.over_lease_since = since.map(fixtures::ago);
    occupy(it)
}

/// The action, and for an update the taints that close the vnode.
fn describe(action: &VnodeAction) -> String {
    match action {
        VnodeAction::None => "nothing".to_owned(),
        VnodeAction::Create { .. } => "create".to_owned(),
        VnodeAction::NoFreeName => "no name".to_owned(),
        VnodeAction::Delete(_) => "delete".to_owned(),
        VnodeAction::RemoveFinalizer { .. } => "release".to_owned(),
        VnodeAction::ForgetDeleted => "forget".to_owned(),
        VnodeAction::Update { next, now, .. } => {
            let manifest = next.manifest(*now);
            let keys = json::items(&manifest["spec"]["taints"]).map(|taint| json::text(&taint["key"]));
            keys.filter(|key| *key != taint::VNODE).fold("update".to_owned(), |text, key| format!("{text} {key}"))
        }
    }
}

#[test]
fn the_vnode_follows_its_node() {
    let cases: [(&str, Edit<NodeSnapshot>, &str); 20] = [
        ("settled", |_| {}, "nothing"),
        ("newly lent", |it| it.vnode = None, "create"),
        ("no name", |it| (it.vnode, it.blank_vnode) = (None, None), "no name"),
        (
            "no finalizer yet",
            |it| (it.vnode, Arc::make_mut(&mut it.lending.settings).has_finalizer) = (None, false),
            "nothing",
        ),
        ("worker not listed", |it| (it.vnode, it.is_worker_synced) = (None, false), "nothing"),
        (
            "deleted in an outage",
            |it| (it.deleted_vnode, it.lending.worker) = (it.vnode.take(), WorkerHealth::Unreachable),
            "create",
        ),
        ("outage", |it| it.lending.worker = WorkerHealth::Unreachable, "update"),
        ("closed", |it| it.lending = lending(closed(json!({}))), "update kubeocean.io/out-of-time-windows"),
        ("degraded", |it| it.is_degraded = true, "update kubeocean.io/syncer-degraded"),
        (
            "placement failed",
            |it| it.placement_failure = Some(fixtures::ago(59)),
            "update kubeocean.io/placement-failed",
        ),
        ("placement failed long ago", |it| it.placement_failure = Some(fixtures::ago(60)), "nothing"),
        ("withdrawn", |it| _ = withdraw(it), "delete"),
        ("withdrawn and gone", |it| withdraw(it).vnode = None, "forget"),
        ("withdrawn and in use", |it| _ = occupy(withdraw(it)), "update kubeocean.io/vnode-deleting"),
        (
            "withdrawn and reserved",
            |it| withdraw(it).reserved = vec![PodKey::new("a/b")],
            "update kubeocean.io/vnode-deleting",
        ),
        (
            "withdrawn, pods unknown",
            |it| withdraw(it).are_virtual_pods_synced = false,
            "update kubeocean.io/vnode-deleting",
        ),
        ("abandoned", |it| Arc::make_mut(&mut occupy(withdraw(it)).lending.settings).abandons_worker = true, "delete"),
        ("deleted by someone", |it| _ = delete_vnode(it, json!([finalizer::VNODE, "a/b"])), "release"),
        ("about to vanish", |it| _ = delete_vnode(it, json!([])), "nothing"),
        (
            "held by someone",
            |it| delete_vnode(it, json!(["a/b"])).lending = lending(closed(json!({}))),
            "update kubeocean.io/out-of-time-windows",
        ),
    ];
    for (case, edit, expected) in cases {
        let mut snapshot = settled();
        edit(&mut snapshot);
        assert_eq!(describe(&plan_node(&snapshot).vnode), expected, "{case}");
    }
}

#[test]
fn names_the_pods_to_wake_and_the_next_timer() {
    // The numbers of outdated pods and of evictions, and the seconds until the timer.
    type Expected = (usize, usize, Option<i64>);
    let cases: [(&str, Edit<NodeSnapshot>, Expected); 8] = [
        ("open", |it| _ = occupy(it), (0, 0, None)),
        ("closed", |it| occupy(it).lending = lending(closed(json!({}))), (0, 0, Some(6 * 3600))),
        (
            "closed while reserved",
            |it| (it.reserved, it.lending) = (vec![PodKey::new("a/b")], lending(closed(json!({})))),
            (1, 0, Some(6 * 3600)),
        ),
        (
            "reclaimed",
            |it| occupy(it).lending = lending(closed(json!({ "forceReclaim": true }))),
            (0, 1, Some(6 * 3600)),
        ),
        ("withdrawn", |it| _ = occupy(withdraw(it)), (0, 0, Some(60))),
        ("just over its lease", |it| _ = shrink(it, None), (0, 0, Some(30))),
        ("long over its lease", |it| _ = shrink(it, Some(30)), (0, 1, None)),
        ("over its lease during a list", |it| shrink(it, Some(30)).lending.is_current = false, (0, 0, None)),
    ];
    for (case, edit, expected) in cases {
        let mut snapshot = settled();
        edit(&mut snapshot);
        let plan = plan_node(&snapshot);
        let (state, timer) = (plan.state.unwrap(), plan.requeue_at.map(|at| at.duration_since(snapshot.now).as_secs()));
        assert_eq!((state.outdated.len(), state.evict.len(), timer), expected, "{case}");
    }
}
