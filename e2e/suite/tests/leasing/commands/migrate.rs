//! Taking over from the Go kubeocean. These objects are shaped as it leaves them; the stage `migration` runs it.

use base64::prelude::*;

use super::kubeocean;
use crate::prelude::*;

const MIGRATE: &str = "migrate second --worker-context worker2";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

fn physical_name(namespace: &str, name: &str) -> String {
    let hash = Program::new("md5sum").input(format!("{namespace}/{name}")).succeeds();
    format!("{name:.30}-{hash:.32}")
}

/// Metadata whose keys get the prefix `kubeocean.io/`, with the label that the Go one puts on everything.
fn marked(labels: Value, annotations: Value) -> Value {
    let prefixed = |map: Value| {
        map.as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| (format!("kubeocean.io/{key}"), value.clone()))
            .collect::<Value>()
    };
    json!({ "labels": prefixed(merged(labels, json!({ "managed-by": "kubeocean" }))), "annotations": prefixed(annotations) })
}

fn in_worker(kind: &str, name: &str, metadata: Value, rest: Value) -> Value {
    let metadata = merged(metadata, json!({ "namespace": MOUNT, "name": name }));
    WORKER2.create(&merged(json!({ "kind": kind, "metadata": metadata }), rest))
}

/// A binding with the Go Deployments, a vnode, and a policy whose meaning will change.
fn bind_as_the_go_one() {
    COMPUTING.remove(BINDINGS, SECOND.binding);
    for component in ["syncer", "proxier"] {
        let name = SECOND.deployment(component);
        let labels = json!({ "k8s-app": name, "kubeocean.io/cluster-binding": "second", "app.kubernetes.io/managed-by": "kubeocean-manager" });
        let spec = json!({ "selector": { "matchLabels": labels }, "template": template("cnode", json!({ "metadata": { "labels": labels } })) });
        COMPUTING.create(&json!({ "kind": "Deployment", "metadata": { "namespace": SYSTEM, "name": name, "labels": labels }, "spec": spec }));
    }
    let finalizers =
        yaml("metadata: {finalizers: [kubeocean.io/clusterbinding-manager, kubeocean.io/clusterbinding-syncer]}");
    COMPUTING.create(&merged(SECOND.binding_with(json!({})), finalizers));
    COMPUTING.until(BINDINGS, SECOND.binding, |binding| binding.condition("Ready")["reason"] == "NameTaken");

    // The worker node has lost this label and this taint since.
    let (labels, taints) =
        (json!({ "example.com/rack": "7" }), yaml("[{key: example.com/repair, effect: NoSchedule}]"));
    let copied = json!({ "labels": labels, "annotations": { "csi.example.com/node": "i-1" }, "taints": taints });
    let expected = BASE64_STANDARD.encode(copied.to_string());
    let metadata = marked(
        json!({ "cluster-binding": "second", "physical-cluster-id": "cls-second", "physical-node-name": "node3" }),
        json!({ "physical-node-name": "node3", "expected-metadata": expected, "last-sync-time": "2027-01-01T00:00:00Z" }),
    );
    let own = json!({ "name": VNODE3, "labels": labels, "finalizers": ["kubeocean.io/vnode"], "annotations": { "csi.example.com/node": "i-1", "note": "mine" } });
    let status =
        yaml("{daemonEndpoints: {kubeletEndpoint: {Port: 20473}}, conditions: [{type: Ready, status: 'True'}]}");
    COMPUTING.create(
        &json!({ "kind": "Node", "metadata": merged(metadata, own), "spec": { "taints": taints }, "status": status }),
    );
    WORKER2.patch("nodes", "node3", yaml("metadata: {labels: {kubeocean.io/policy-applied: example-policy}}"));
    let policy = "{metadata: {finalizers: [policy.kubeocean.io/finalizer]},
                   spec: {timeWindows: [{start: '08:01', end: '08:00'}], resourceLimits: [{resource: nvidia.com/gpu, quantity: '0'}]}}";
    WORKER2.patch(POLICIES, POLICY, yaml(policy));
}

/// Returns the physical pod, which runs.
fn run_as_the_go_one(team: &Namespace) -> Value {
    let [copy, name] = ["settings", "app"].map(|name| physical_name(&team.name, name));
    let source = marked(
        json!({ "synced-by-cls-second": "true" }),
        json!({ "physical-name": copy, "physical-namespace": MOUNT }),
    );
    let source = merged(source, yaml("finalizers: [kubeocean.io/finalizer-cls-second]"));
    team.create("ConfigMap", "settings", json!({ "metadata": source, "data": { "a": "old" } }));
    let origin = json!({ "virtual-name": "settings", "virtual-namespace": team.name });
    let brought = json!({ "annotations": { LAST_APPLIED: "{}" } });
    in_worker("ConfigMap", &copy, merged(marked(json!({}), origin), brought), yaml("data: {a: old}"));

    let mounts = yaml(
        "containers: [{volumeMounts: [{name: settings, mountPath: /settings}, {name: token, mountPath: /token}]}]",
    );
    let spec = |settings: &str, token: Value| {
        let volumes = json!([{ "name": "settings", "configMap": { "name": settings } }, { "name": "token", "projected": { "sources": [token] } }]);
        merged(
            mounts.clone(),
            json!({ "volumes": volumes, "automountServiceAccountToken": false, "nodeSelector": null }),
        )
    };
    let own = merged(spec("settings", yaml("serviceAccountToken: {path: token}")), json!({ "nodeName": VNODE3 }));
    let mapping = marked(
        json!({}),
        json!({ "physical-pod-namespace": MOUNT, "physical-pod-name": name, "last-sync-time": "then" }),
    );
    let pod = team.create("Pod", "app", template(VNODE3, json!({ "metadata": mapping, "spec": own })));
    COMPUTING.patch(
        "pods",
        &team.key("app/status"),
        json!({ "status": { "phase": "Running", "startTime": pod["metadata"]["creationTimestamp"] } }),
    );

    let back = json!({ "virtual-pod-namespace": team.name, "virtual-pod-name": "app", "virtual-pod-uid": pod.uid() });
    let secret = physical_name(&team.name, &format!("app-token-{}", pod.uid()));
    in_worker(
        "Secret",
        &secret,
        marked(json!({ "service-account-token": "true" }), back.clone()),
        yaml("stringData: {token: stale}"),
    );
    let token = json!({ "secret": { "name": secret, "items": [{ "key": "token", "path": "token" }] } });
    let physical = merged(spec(&copy, token), yaml("{nodeName: node3, priorityClassName: kubeocean-leased}"));
    let metadata = marked(
        json!({ "virtual-namespace": team.name }),
        merged(back, json!({ "virtual-node-name": VNODE3, "expected-metadata": "e30=" })),
    );
    let physical = in_worker("Pod", &name, metadata, template("node3", json!({ "spec": physical })));
    WORKER2.until("pods", &physical.key(), |physical| physical.is("Ready"))
}

#[test]
fn a_migration_shows_the_changes_survives_an_interruption_and_restarts_no_pod() {
    let _turn = turns::own(&SECOND);
    let team = Namespace::new();
    bind_as_the_go_one();
    let physical = run_as_the_go_one(&team);

    let review = kubeocean(&format!("{MIGRATE} --dry-run")).succeeds();
    for change in ["windows will be in UTC", "quantity 0 of nvidia.com/gpu will lend nothing", "1 physical pods"] {
        assert_contains(&review, change);
    }
    kubeocean(MIGRATE).fails_with("add --yes");
    assert_eq!(WORKER2.get("pods", &physical.key()), physical);

    // An admin of the mount namespace alone gets as far as the worker's nodes.
    let admin = Namespace::within(&WORKER2);
    let grant = |line: &str| WORKER2.kubectl(&format!("{line} --serviceaccount {}:default", admin.name)).succeeds();
    grant(&format!("create clusterrolebinding {} --clusterrole kubeocean-syncer", admin.name));
    grant(&format!("-n {MOUNT} create rolebinding {} --clusterrole admin", admin.name));
    let weak = lab::scratch("weak.kubeconfig");
    std::fs::write(&weak, WORKER2.kubeconfig_for(&WORKER2.server(), &WORKER2.token(&admin.key("default")))).unwrap();
    kubeocean("migrate second --yes --worker-kubeconfig").arg(weak).fails_with("can be run again");
    assert_eq!((SECOND.made("pods").len(), SECOND.servers("syncer").len()), (1, 0));

    for _ in 0..2 {
        kubeocean(&format!("{MIGRATE} --yes")).succeeds();
    }
    SECOND.until_ready();
    let review = kubeocean(&format!("{MIGRATE} --dry-run")).succeeds();
    assert_eq!(review.trim(), "second is already served by this kubeocean, so there is nothing to take over.");
    SECOND.until_open();
    let pod = team.ready("app");
    COMPUTING.patch("configmaps", &team.key("settings"), yaml("data: {a: new}"));
    eventually_eq!(team.exec("app", "cat /settings/a; head -c 3 /token/token"), "neweyJ");
    assert_eq!(pod["status"]["containerStatuses"], physical["status"]["containerStatuses"]);
    assert_eq!(SECOND.physical(&pod).uid(), physical.uid());

    let (source, vnode) = (team.get("configmaps", "settings"), COMPUTING.get("nodes", VNODE3));
    assert!(
        ["labels", "annotations", "finalizers"].iter().all(|field| source["metadata"][field].is_null()),
        "{source}"
    );
    assert_eq!(
        [&vnode["metadata"]["annotations"]["csi.example.com/node"], &vnode["metadata"]["annotations"]["note"]],
        [&Value::Null, &json!("mine")]
    );
    assert_eq!(vnode["metadata"]["labels"]["example.com/rack"], Value::Null);
    assert!(SECOND.made("configmaps").iter().all(|copy| copy["metadata"]["annotations"][LAST_APPLIED].is_null()));
    assert_eq!(WORKER2.get(POLICIES, POLICY)["metadata"]["finalizers"], Value::Null);
    assert_eq!(WORKER2.names("nodes", "", "kubeocean.io/policy-applied"), [""; 0]);
    COMPUTING.remove("pods", &pod.key());
    eventually_eq!(["pods", "secrets", "configmaps"].map(|resource| SECOND.made(resource).len()), [0; 3]);
}
