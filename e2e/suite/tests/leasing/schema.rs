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
        ("nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a]}]}]}", None),
        ("timeWindows: [{start: '25:00'}]", Some(r#""25:00" is not a time"#)),
        ("timeWindows: [{start: '8:00', end: '08:00:00'}]", Some("start equals end")),
        ("timeWindows: [{days: [Mondy]}]", Some(r#""Mondy" is not a weekday"#)),
        (
            "{timeWindows: [{dates: ['2027/1/1', ' 2028-02-29 .. 2028-3-1']}], blackouts: [{days: [sun], reason: x}]}",
            None,
        ),
        ("timeWindows: [{dates: [01/02/2027]}]", Some("ambiguous")),
        ("timeWindows: [{dates: [2027-02-29]}]", Some("spec.timeWindows[0].dates[0]")),
        ("blackouts: [{}, {dates: [2027-02-12..2027-02-06]}]", Some("spec.blackouts[1].dates[0]")),
        ("timeWindows: [{dates: []}]", Some("spec.timeWindows[0].dates")),
        ("timeWindows: [{resourceLimits: [{resource: cpus}]}]", Some(r#""cpus" is not a resource"#)),
        ("pausedUntil: tomorrow", Some("spec.pausedUntil")),
        ("resourceLimits: [{resource: cpus, percent: 5}]", Some(r#""cpus" is not a resource"#)),
        ("resourceLimits: [{resource: cpu, percent: 101}]", Some("spec.resourceLimits[0].percent")),
        ("resourceLimits: [{resource: cpu, quantity: -1}]", Some("spec.resourceLimits[0].quantity")),
        ("resourceLimits: [{resource: cpu, quantity: lots}]", Some("spec.resourceLimits[0].quantity")),
        ("resourceLimits: [{resource: cpu, quantity: true}]", Some("spec.resourceLimits[0].quantity")),
        ("nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Near}]}]}", Some("operator")),
    ] {
        check(&WORKER, &FIRST.policy_with("candidate", yaml(spec)), refusal);
    }
    let unquoted = lab::read("examples/policy-calendar.yaml").replace("\"2027-01-01\"", "2027-01-01");
    let create = WORKER.kubectl("create --dry-run=server -o json -f -").input(unquoted.replace(POLICY, "candidate"));
    assert_eq!(yaml(&create.succeeds())["spec"]["timeWindows"][2]["dates"][0], "2027-01-01");
    assert_contains(&WORKER.kubectl("explain rlp.spec.timeWindows.end").succeeds(), "The last minute");
}

/// Changes to a policy that each have one unknown field, and its path.
/// What can be read of each is open at all times. A window that had closed would reclaim, with another taint.
const MISSPELT: [(&str, &str); 11] = [
    ("spec: {blackouts: [{dates: ['2020-01-01'], day: [mon]}]}", "spec.blackouts[].day"),
    ("spec: {timeWindows: [{from: '22:00', until: '06:00'}]}", "spec.timeWindows[].from"),
    ("spec: {timeWindows: [{start: '00:00', day: [mon]}]}", "spec.timeWindows[].day"),
    ("spec: {timeWindow: [{start: '22:00'}]}", "spec.timeWindow"),
    ("spec: {nodeSelectors: {nodeSelectorTerms: [{}]}}", "spec.nodeSelectors"),
    ("spec: {resourceLimit: [{resource: cpu, percent: 5}]}", "spec.resourceLimit"),
    ("spec: {resourceLimits: [{resource: cpu, precent: 5}]}", "spec.resourceLimits[].precent"),
    ("spec: {forceReclame: true}", "spec.forceReclame"),
    (
        "spec: {nodeSelector: {nodeSelectorTerms: [{matchLabel: {a: b}}]}}",
        "spec.nodeSelector.nodeSelectorTerms[].matchLabel",
    ),
    (
        "spec: {nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists, value: [b]}]}]}}",
        "spec.nodeSelector.nodeSelectorTerms[].matchExpressions[].value",
    ),
    ("timeWindows: [{start: '22:00'}]", "timeWindows"),
];

fn misspelt(name: &str, change: &str) -> Value {
    merged(FIRST.policy_with(name, json!({})), yaml(change))
}

/// The API server takes a moment to follow a change of an admission policy.
fn until_misspellings_are_refused(expected: bool) {
    let trial = || WORKER.kubectl("create --dry-run=server -f -").input(misspelt("trial", MISSPELT[0].0).to_string());
    eventually_eq!(trial().attempt().is_err(), expected);
}

#[test]
fn a_misspelt_field_is_refused_however_it_is_applied() {
    let _turn = turns::share();
    until_misspellings_are_refused(true);
    for (change, field) in MISSPELT {
        for (verb, name) in [
            ("create --validate=strict", "candidate"),
            ("apply --validate=warn", "candidate"),
            ("apply --validate=ignore --server-side --force-conflicts", POLICY),
        ] {
            let apply = WORKER.kubectl(&format!("{verb} --dry-run=server -f -"));
            apply.input(misspelt(name, change).to_string()).fails_with(&format!(" {field}"));
        }
    }
    for selector in ["{matchLabel: {a: b}}", "{nodeSelectorTerms: [], matchLabels: {a: b}}"] {
        let mut policy = FIRST.policy_with("candidate", json!({}));
        policy["spec"]["nodeSelector"] = yaml(selector);
        let apply = WORKER.kubectl("create --validate=ignore --dry-run=server -f -");
        apply.input(policy.to_string()).fails_with("spec.nodeSelector");
    }
}

/// As on a worker that is too old for admission policies.
#[test]
fn a_misspelt_field_that_was_stored_fails_the_policy_and_closes_its_vnodes() {
    let _turn = turns::own(&FIRST);
    WORKER.remove("validatingadmissionpolicybindings", "kubeocean-policy-fields");
    until_misspellings_are_refused(false);
    for (change, field) in MISSPELT {
        WORKER.kubectl("replace --validate=ignore -f -").input(misspelt(POLICY, change).to_string()).succeeds();
        let named = format!("{}: ", field.replace("[]", "[0]"));
        WORKER.until(POLICIES, POLICY, |policy| {
            policy.phase() == "Failed" && policy.condition("Valid")["message"].text().starts_with(&named)
        });
        for vnode in [VNODE1, VNODE2] {
            COMPUTING.until("nodes", vnode, |vnode| vnode.taints().iter().any(|taint| taint.contains("policy-failed")));
        }
    }

    FIRST.chart("");
    until_misspellings_are_refused(true);
    WORKER.patch(POLICIES, POLICY, yaml("metadata: {labels: {still: editable}}"));
    FIRST.set_policy(json!({}));
    FIRST.until_open();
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
