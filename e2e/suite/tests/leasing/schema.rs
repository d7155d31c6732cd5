//! What `kubectl apply` accepts and refuses.

use crate::prelude::*;

fn check(cluster: &Cluster, manifest: &Value, refusal: Option<&str>) {
    let apply = cluster.kubectl("create --dry-run=server -f -").input(manifest.to_string());
    match refusal {
        Some(expected) => apply.fails_with(expected),
        None => _ = apply.succeeds(),
    }
}

#[test]
fn policies_are_read_as_people_type_them_and_refused_with_the_cause() {
    let _turn = turns::share();
    for (spec, refusal) in [
        (
            "timeWindows: [{start: '8:00', end: '24:00', days: [mon, ' TUESDAY ']}, {start: '08:00:00'}, {start: ''}, {}]",
            None,
        ),
        (
            "resourceLimits: [{resource: cpu, quantity: 0.5}, {resource: Memory, quantity: ' 4Gi'}, {resource: a.b/gpu, quantity: 4}]",
            None,
        ),
        ("nodeSelector: {}", None),
        ("timeWindows: [{start: '25:00'}]", Some(r#""25:00" is not a time"#)),
        ("timeWindows: [{start: '8:00', end: '08:00:00'}]", Some("start equals end")),
        ("timeWindows: [{days: [Mondy]}]", Some(r#""Mondy" is not a weekday"#)),
        ("resourceLimits: [{resource: cpus, percent: 5}]", Some(r#""cpus" is not a resource"#)),
        ("resourceLimits: [{resource: cpu, percent: 101}]", Some("spec.resourceLimits[0].percent")),
        ("resourceLimits: [{resource: cpu, quantity: -1}]", Some("spec.resourceLimits[0].quantity")),
        ("resourceLimits: [{resource: cpu, quantity: lots}]", Some("spec.resourceLimits[0].quantity")),
        ("resourceLimits: [{resource: cpu, quantity: true}]", Some("spec.resourceLimits[0].quantity")),
        ("nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Near}]}]}", Some("operator")),
        ("forceReclame: true", Some("forceReclame")),
    ] {
        check(&WORKER, &FIRST.policy_with("candidate", yaml(spec)), refusal);
    }
    assert_contains(&WORKER.kubectl("explain rlp.spec.timeWindows.end").succeeds(), "The last minute");
}

#[test]
fn a_binding_keeps_its_identity() {
    let _turn = turns::share();
    for (spec, refusal) in [
        ("{mountNamespace: null, nodeSelector: null, serviceNamespaces: [default]}", None),
        ("clusterID: Not_A_Name", Some("spec.clusterID")),
        ("secretRef: null", Some("spec.secretRef")),
    ] {
        check(&COMPUTING, &merged(FIRST.binding_with(yaml(spec)), yaml("metadata: {name: candidate}")), refusal);
    }
    for field in ["clusterID", "mountNamespace"] {
        let refusal = COMPUTING.try_patch(BINDINGS, FIRST.binding, &json!({ "spec": { field: "other" } })).unwrap_err();
        assert_contains(&refusal.1, &format!("{field} cannot change"));
    }
}
