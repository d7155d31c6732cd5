//! The policy's stronger terms: notice, the hard deadline, and enforced limits.

use jiff::{SignedDuration, Timestamp};

use crate::{
    closing::{ending, stubborn},
    prelude::*,
};

const RECLAIM_AT: &str = "kubeocean.io/reclaim-at";

#[test]
fn pods_get_notice_of_a_reclaim_and_vnodes_show_the_hours_left() {
    let _turn = turns::own(&SECOND);
    let team = Namespace::new();
    let hours = |vnode: &Value| vnode["metadata"]["labels"]["kubeocean.io/lease-hours-left"].clone();
    assert_eq!(hours(&COMPUTING.get("nodes", VNODE3)), "168");
    let end = Timestamp::from_second(Timestamp::now().as_second() / 60 * 60).unwrap() + SignedDuration::from_mins(210);
    let minute = |before: i64| (end - SignedDuration::from_mins(before)).strftime("%H:%M").to_string();
    let window = json!({ "timeWindows": [{ "start": minute(300), "end": minute(1) }] });
    SECOND.set_policy(window.clone());
    COMPUTING.until("nodes", VNODE3, |vnode| hours(vnode) == "3");

    let outlasting = |hours: u8| {
        yaml(&format!(
            "{{affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [
                 {{matchExpressions: [{{key: kubeocean.io/lease-hours-left, operator: Gt, values: ['{hours}']}}]}}]}}}}}},
               containers: [{{volumeMounts: [{{name: v, mountPath: /v}}]}}],
               volumes: [{{name: v, downwardAPI: {{items: [{{path: at, fieldRef: {{fieldPath: \"metadata.annotations['{RECLAIM_AT}']\"}}}}]}}}}]}}"
        ))
    };
    team.pod("long", VNODE3, outlasting(3));
    let pod = team.run("short", VNODE3, outlasting(2));
    assert_contains(&team.event("long", "FailedScheduling"), "affinity");

    SECOND.set_policy(merged(window.clone(), yaml("{reclaimNoticeSeconds: 14400, gracefulReclaimPeriodSeconds: 30}")));
    let at = (end + SignedDuration::from_secs(30)).to_string();
    assert_contains(&team.event("short", "ReclaimNotice"), &at);
    eventually_eq!(team.exec("short", "cat /v/at"), at);
    COMPUTING.until("nodes", VNODE3, |vnode| vnode.taints()[0] == "kubeocean.io/reclaim-notice:NoSchedule");
    team.pod("late", VNODE3, yaml("tolerations: [{operator: Exists}]"));
    assert_contains(&team.event("late", "VnodeClosed"), "about to reclaim");

    SECOND.set_policy(window);
    team.until("pods", "short", |pod| pod["metadata"]["annotations"][RECLAIM_AT].is_null());
    team.ready("late");
    assert_undisturbed(&pod);
}

#[test]
#[ignore = "long"]
fn with_a_hard_deadline_the_worker_ends_pods_while_the_borrower_is_cut_off() {
    let _turn = turns::own(&SECOND);
    let team = Namespace::new();
    let older = stubborn(&team, "older", VNODE3, json!({}));
    let (window, end) = window_ending(40);
    SECOND
        .set_policy(merged(window, yaml("{forceReclaim: false, hardDeadline: true, gracefulReclaimPeriodSeconds: 2}")));
    let end = end + SignedDuration::from_secs(2);
    let ends_at = |pod: &Value| {
        let physical = SECOND.physical(pod);
        let seconds = physical["spec"]["activeDeadlineSeconds"].as_i64()?;
        Some(physical["status"]["startTime"].time() + SignedDuration::from_secs(seconds))
    };
    eventually_eq!(ends_at(&older), Some(end));
    let newer = stubborn(&team, "newer", VNODE3, yaml("activeDeadlineSeconds: 9999"));
    eventually_eq!(ends_at(&newer), Some(end));

    let partition = lab::Partition::between("computing", "worker2");
    for pod in [&older, &newer] {
        let ended = WORKER2.until("pods", &SECOND.physical(pod).key(), |physical| physical.phase() == "Failed");
        assert_eq!(ended["status"]["reason"], "DeadlineExceeded");
        assert_on_time(ended["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"].time(), end);
    }
    drop(partition);
    for name in ["older", "newer"] {
        assert_eq!(ending(&team, name).condition("DisruptionTarget")["reason"], "LeaseReclaimed");
    }
}

#[test]
fn enforced_limits_equal_the_requests_and_follow_a_resize() {
    let _turn = turns::own(&SECOND);
    SECOND.set_policy(yaml("enforceLimits: true"));
    WORKER2.until(POLICIES, POLICY, |policy| {
        policy.condition("Active")["observedGeneration"] == policy["metadata"]["generation"]
    });
    let team = Namespace::new();
    team.pod("unbounded", VNODE3, json!({}));
    assert_contains(&team.event("unbounded", "Unsupported"), "resources.requests.cpu is required");

    let pod = team.run(
        "app",
        VNODE3,
        yaml("containers: [{resources: {requests: {cpu: 200m, memory: 64Mi}, limits: {cpu: 2}}}]"),
    );
    assert_eq!(pod["status"]["qosClass"], "Burstable");
    let limit = "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes";
    assert_eq!(team.exec("app", limit), format!("{}\n", 64 << 20));
    COMPUTING.merge(
        "pods",
        &team.key("app/resize"),
        yaml("spec: {containers: [{name: main, resources: {requests: {cpu: 300m}}}]}"),
    );
    team.until("pods", "app", |pod| pod["status"]["containerStatuses"][0]["resources"]["limits"]["cpu"] == "300m");

    SECOND.set_policy(json!({}));
    team.ready("unbounded");
    assert_undisturbed(&pod);
}
