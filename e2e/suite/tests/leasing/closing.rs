//! Ways in which a vnode closes, and what becomes of its pods on real kubelets.

use jiff::{SignedDuration, Timestamp};

use crate::prelude::*;

const DEFAULT: &str = "kubeocean.io/vnode:NoSchedule";
const CLOSED: &str = "kubeocean.io/out-of-time-windows:NoSchedule";
const EVICTING: &str = "kubeocean.io/out-of-time-windows:NoExecute";

fn taints(vnode: &str) -> Vec<String> {
    COMPUTING.get("nodes", vnode).taints()
}

/// A pod that tolerates everything, and whose last state can be read after its deletion.
pub fn stubborn(team: &Namespace, name: &str, vnode: &str, spec: Value) -> Value {
    let spec = merged(yaml("tolerations: [{operator: Exists}]"), spec);
    team.create(
        "Pod",
        name,
        template(vnode, json!({ "metadata": { "finalizers": ["example.com/keep"] }, "spec": spec })),
    );
    team.ready(name)
}

/// Waits for the end of a [`stubborn`] pod, and lets it go.
#[track_caller]
pub fn ending(team: &Namespace, name: &str) -> Value {
    let pod = team.finished(name);
    COMPUTING.patch("pods", &pod.key(), json!({ "metadata": { "finalizers": null } }));
    pod
}

#[test]
fn at_a_real_window_edge_the_vnode_closes_and_after_the_period_it_is_emptied() {
    let _turn = turns::own(&SECOND);
    let team = Namespace::new();
    let deaf = yaml("{terminationGracePeriodSeconds: 3600, containers: [{command: [sleep, '9999']}]}");
    SECOND.set_policy(yaml("maxTerminationGraceSeconds: 2"));
    WORKER2.until(POLICIES, POLICY, |policy| {
        policy.condition("Active")["observedGeneration"] == policy["metadata"]["generation"]
    });
    stubborn(&team, "deaf", VNODE3, deaf);
    assert_contains(&team.event("deaf", "GraceCut"), "from 3600 to 2");

    let (window, end) = window_ending(15);
    SECOND.set_policy(merged(window, yaml("{gracefulReclaimPeriodSeconds: 10, maxTerminationGraceSeconds: 2}")));
    WORKER2.until(POLICIES, POLICY, |policy| policy["status"]["nextTransitionTime"] == end.to_string());
    eventually_eq!(taints(VNODE3), [CLOSED, DEFAULT]);
    assert!(Timestamp::now() >= end);

    team.pod("late", VNODE3, yaml("tolerations: [{operator: Exists}]"));
    assert_contains(&team.event("late", "VnodeClosed"), "time windows");
    eventually!(taints(VNODE3).contains(&EVICTING.to_owned()));
    let evicted = ending(&team, "deaf");
    assert_eq!(evicted.condition("DisruptionTarget")["reason"], "LeaseReclaimed");
    assert_on_time(
        evicted.condition("DisruptionTarget")["lastTransitionTime"].time(),
        end + SignedDuration::from_secs(10),
    );
    eventually_eq!(SECOND.made("pods"), [Value::Null; 0]);
    assert_eq!(WORKER2.get(POLICIES, POLICY).phase(), "Inactive");

    SECOND.set_policy(json!({}));
    team.ready("late");
    assert_eq!(taints(VNODE3), [DEFAULT]);
}

#[test]
fn the_owners_plain_drain_empties_a_node() {
    let _turn = turns::own(&FIRST);
    let team = Namespace::new();
    stubborn(&team, "drained", VNODE1, json!({}));
    let other = team.run("other", VNODE2, json!({}));

    WORKER.kubectl("drain node1 --ignore-daemonsets").succeeds();

    assert!(ending(&team, "drained").is("DisruptionTarget"));
    assert!(taints(VNODE1).contains(&"kubeocean.io/physical-node-unschedulable:NoSchedule".to_owned()));
    team.pod("late", VNODE1, yaml("tolerations: [{operator: Exists}]"));
    assert_contains(&team.event("late", "VnodeClosed"), "cordoned");
    WORKER.kubectl("uncordon node1").succeeds();
    team.ready("late");
    assert_undisturbed(&other);
}

#[test]
fn the_stop_switch_ends_every_pod_until_the_owner_upgrades() {
    let _turn = turns::own(&SECOND);
    let team = Namespace::new();
    stubborn(&team, "stopped", VNODE3, json!({}));

    WORKER2.kubectl("-n kubeocean-worker delete configmap kubeocean-anchor").succeeds();

    assert!(ending(&team, "stopped").is("DisruptionTarget"));
    COMPUTING.until(BINDINGS, SECOND.binding, |binding| binding.condition("Ready")["reason"] == "AnchorMissing");
    eventually_eq!(SECOND.vnodes(), [Value::Null; 0]);
    team.pod("waiting", VNODE3, json!({}));
    team.event("waiting", "FailedScheduling");
    assert_eq!(SECOND.made("pods"), [Value::Null; 0]);

    SECOND.chart("");
    team.ready("waiting");
}

#[test]
fn a_deleted_vnode_comes_back_with_its_pods() {
    let _turn = turns::own(&SECOND);
    let team = Namespace::new();
    let pod = team.run("kept", VNODE3, json!({}));
    COMPUTING.remove("nodes", VNODE3);
    SECOND.until_open();
    assert_undisturbed(&pod);
    assert_eq!(team.exec("kept", "echo alive"), "alive\n");
}
