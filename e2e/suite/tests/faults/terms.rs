//! A policy's effect depends on what it says now, and not on what it said before.

use jiff::{SignedDuration, Timestamp};

use crate::{prelude::*, snapshot};

/// Some fields show only on a new pod, or when the owner squeezes it.
fn with_pods<T>(field: &str, team: &Namespace, owner: &Namespace, look: impl FnOnce() -> T) -> T {
    if !["maxTerminationGraceSeconds", "evictOverLease", "enforceLimits"].contains(&field) {
        return look();
    }
    let requests = |cpu: &str| {
        yaml(&format!(
            "{{terminationGracePeriodSeconds: 300, containers: [{{resources: {{requests: {{cpu: {cpu}, memory: 1Gi}}}}}}]}}"
        ))
    };
    team.run("leased", VNODE, requests("1"));
    owner.run("large", "node1", requests("6800m"));
    let seen = look();
    COMPUTING.remove("pods", &team.key("leased"));
    WORKER.remove("pods", &owner.key("large"));
    seen
}

#[test]
#[ignore = "long"]
fn setting_changing_and_unsetting_a_field_equals_applying_it_fresh() {
    let (world, team, start) = (World::new(), Namespace::new(), Timestamp::now());
    let owner = Namespace::within(&WORKER);
    let window = |from: i64, to: i64| {
        let minute = |offset| (start + SignedDuration::from_mins(offset)).strftime("%H:%M").to_string();
        json!([{ "start": minute(from), "end": minute(to) }])
    };
    let only = |node: &str| json!({ "nodeSelectorTerms": [{ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [node] }] }] });
    let (open, closed) = (json!({ "timeWindows": window(-90, 210) }), json!({ "timeWindows": window(90, 210) }));
    let fields = [
        ("timeWindows", json!({}), [window(-90, 210), window(90, 210)]),
        ("timeZone", open.clone(), [json!("Etc/GMT-1"), json!("Etc/GMT+6")]),
        ("nodeSelector", json!({}), [only("node1"), only("node2")]),
        ("scope", json!({}), [json!("Node"), json!("Cluster")]),
        (
            "resourceLimits",
            json!({}),
            [yaml("[{resource: cpu, quantity: 1}]"), yaml("[{resource: memory, percent: 5}]")],
        ),
        ("forceReclaim", closed.clone(), [json!(true), json!(false)]),
        ("hardDeadline", merged(closed.clone(), yaml("forceReclaim: false")), [json!(true), json!(false)]),
        ("gracefulReclaimPeriodSeconds", closed, [json!(3600), json!(0)]),
        ("reclaimNoticeSeconds", open, [json!(86_400), json!(60)]),
        ("maxTerminationGraceSeconds", json!({}), [json!(1), json!(500)]),
        ("evictOverLease", yaml("gracefulReclaimPeriodSeconds: 3600"), [json!(true), json!(false)]),
        ("enforceLimits", json!({}), [json!(true), json!(false)]),
    ];
    world.bind();
    world.until_open();
    let apply = |spec: &Value| {
        FIRST.set_policy(spec.clone());
        WORKER.until(POLICIES, POLICY, |policy| {
            policy.condition("Active")["observedGeneration"] == policy["metadata"]["generation"]
        });
    };
    for (field, rest, [first, second]) in fields {
        let specs = [first, second, Value::Null].map(|value| {
            let mut spec = rest.clone();
            spec[field] = value;
            spec
        });
        let fresh = specs.each_ref().map(|spec| {
            WORKER.remove(POLICIES, POLICY);
            eventually_eq!(FIRST.vnodes().len(), 0);
            apply(spec);
            with_pods(field, &team, &owner, || {
                world.settle();
                snapshot::take(&team.name)
            })
        });
        for (spec, expected) in specs.iter().zip(&fresh) {
            apply(spec);
            with_pods(field, &team, &owner, || snapshot::expect(&spec.to_string(), &team.name, expected));
        }
    }
}
