//! A policy's effect depends on what it says now, and not on what it said before.

use crate::prelude::*;

/// Both clusters' state, without what differs between any two runs.
fn snapshot(world: &World) -> Value {
    let all = |objects: Vec<Value>, essence: fn(&Value) -> Value| {
        let mut lines: Vec<_> = objects.iter().map(|object| essence(object).to_string()).collect();
        lines.sort();
        lines
    };
    let vnodes = all(world.computing.list("nodes"), |vnode| {
        let mut metadata = vnode["metadata"].clone();
        for key in ["kubeocean.io/over-lease-since", "kubeocean.io/next-reclaim"] {
            metadata["annotations"].get_mut(key).map(|time| *time = "some time".into()).unwrap_or_default();
        }
        let lease = [&vnode["status"]["capacity"], &vnode["status"]["allocatable"]["cpu"]];
        json!([metadata["labels"], metadata["annotations"], vnode.taints(), lease, vnode.is("Ready")])
    });
    let pods = all(world.computing.list("pods"), |pod| {
        // The guard's name holds its vnode's UID.
        let name = pod.name().split('-').next();
        json!([name, pod.phase(), pod.is("Ready"), pod.condition("DisruptionTarget")["reason"], is_deleting(pod)])
    });
    let policies = all(world.worker.list(POLICIES), |policy| {
        let fields = ["phase", "activeTimeWindow", "nextTransitionTime", "matchedNodes", "lentNodes", "lentResources"];
        json!([fields.map(|field| &policy["status"][field]), policy.condition("Active")["message"]])
    });
    let made = ["pods", "secrets", "configmaps", "endpointslices"].map(|resource| {
        all(world.made(resource), |object| {
            let (spec, origin) =
                (&object["spec"], ["virtual-name", "virtual-pod-name"].map(|key| annotation(object, key)));
            let terms = [&spec["terminationGracePeriodSeconds"], &spec["containers"][0]["resources"]];
            json!([origin, object.phase(), spec["nodeName"], terms, object["ports"]])
        })
    });
    json!({ "binding": world.binding()["metadata"]["finalizers"], "vnodes": vnodes, "pods": pods, "policies": policies, "made": made })
}

/// Applies the policy, and looks while a new pod is squeezed by the owner's. Some fields show only then.
async fn effect_of(world: &World, spec: &Value) -> Value {
    world.set_policy(spec.clone());
    world.settle().await;
    let policy = world.policy(POLICY);
    assert_eq!(policy.condition("Active")["observedGeneration"], policy["metadata"]["generation"]);
    let leased = "{terminationGracePeriodSeconds: 300, containers: [{resources: {requests: {cpu: '1', memory: 1Gi}}}]}";
    world.add_pod("leased", yaml(leased));
    world.settle().await;
    world.add_owners_pod("large", "7500m");
    world.settle().await;
    let seen = snapshot(world);
    world.computing.delete_now("pods", &key("leased"));
    world.remove_owners_pod("large");
    world.settle().await;
    seen
}

fn open() -> Value {
    window("10:30", "15:30")
}

cases!(setting_changing_and_unsetting_a_field_equals_applying_it_fresh {
    time_windows: ("timeWindows", json!({}), json!([open()["timeWindows"], closed()["timeWindows"]])),
    blackouts: ("blackouts", json!({}), yaml("[[{dates: ['2027-01-04']}], [{dates: ['2027-01-09']}]]")),
    paused_until: ("pausedUntil", json!({}), yaml("['2027-01-05T00:00:00Z', '2027-01-01T00:00:00Z']")),
    suspend: ("suspend", json!({}), json!([true, false])),
    time_zone: ("timeZone", open(), yaml("[Etc/GMT-1, Etc/GMT+6]")),
    node_selector: ("nodeSelector", json!({}), json!([only_node("node1"), only_node("node2")])),
    scope: ("scope", json!({}), yaml("[Node, Cluster]")),
    limits: ("resourceLimits", json!({}), yaml("[[{resource: cpu, quantity: 1}], [{resource: memory, percent: 5}]]")),
    force_reclaim: ("forceReclaim", closed(), json!([true, false])),
    hard_deadline: ("hardDeadline", merged(closed(), yaml("forceReclaim: false")), json!([true, false])),
    reclaim_period: ("gracefulReclaimPeriodSeconds", closed(), json!([3600, 0])),
    notice: ("reclaimNoticeSeconds", open(), json!([86_400, 60])),
    longest_grace: ("maxTerminationGraceSeconds", json!({}), json!([1, 500])),
    evict_over_lease: ("evictOverLease", yaml("gracefulReclaimPeriodSeconds: 3600"), json!([true, false])),
    enforce_limits: ("enforceLimits", json!({}), json!([true, false])),
});

async fn setting_changing_and_unsetting_a_field_equals_applying_it_fresh(field: &str, rest: Value, values: Value) {
    let world = World::new().await;
    let specs = [&values[0], &values[1], &Value::Null].map(|value| {
        let mut spec = rest.clone();
        spec[field] = value.clone();
        spec
    });
    let mut fresh = Vec::new();
    for spec in &specs {
        world.worker.delete(POLICIES, POLICY);
        world.until("the vnodes are gone", || world.computing.list("nodes").is_empty()).await;
        fresh.push(effect_of(&world, spec).await);
    }
    for (spec, expected) in specs.iter().zip(&fresh) {
        assert_eq!(effect_of(&world, spec).await, *expected, "{spec}");
    }
}
