//! Namespaces share one mount namespace, and still keep their secrets.

use crate::prelude::*;

#[test]
fn no_pod_reaches_another_tenants_secret_or_the_credential_or_poses_as_another() {
    let _turn = turns::share();
    let (victim, intruder) = (Namespace::new(), Namespace::new());
    victim.create("Secret", "key", yaml("stringData: {password: theirs}"));
    let theirs = victim.run("app", VNODE1, yaml("volumes: [{name: key, secret: {secretName: key}}]"));
    let physical = FIRST.physical(&theirs);
    let copy = physical["spec"]["volumes"].entry("name", "key")["secret"]["secretName"].text();

    let names = [copy, "key", "kubeocean-syncer", &format!("../{}/secrets/key", victim.name)];
    let sources: Value = names.iter().map(|name| json!({ "secret": { "name": name, "optional": true } })).collect();
    let spec = json!({
        "containers": [{ "volumeMounts": [{ "name": "loot", "mountPath": "/loot" }] }],
        "volumes": [{ "name": "loot", "projected": { "sources": sources } }],
    });
    let borrowed = |field: &str| merged(physical["metadata"][field].clone(), theirs["metadata"][field].clone());
    let metadata = json!({ "annotations": borrowed("annotations"), "labels": physical["metadata"]["labels"] });
    intruder.create("Pod", "app", template(VNODE1, json!({ "metadata": metadata, "spec": spec })));
    let own = intruder.ready("app");
    COMPUTING.patch("pods", &own.key(), json!({ "metadata": metadata }));

    let look = "ls /loot; cat /var/run/secrets/kubernetes.io/serviceaccount/namespace";
    assert_eq!(intruder.exec("app", look), intruder.name);
    intruder.kubectl("delete pod app").succeeds();
    assert_undisturbed(&theirs);
}

#[test]
fn annotations_that_drive_the_owners_controllers_are_held_back() {
    let _turn = turns::share();
    let team = Namespace::new();
    let metadata = yaml("metadata: {annotations: {iam.amazonaws.com/role: admin, example.com/note: kept}}");
    team.create("Pod", "app", template(VNODE1, metadata));
    let annotations = FIRST.physical(&team.ready("app"))["metadata"]["annotations"].clone();
    assert_eq!(
        [&annotations["iam.amazonaws.com/role"], &annotations["example.com/note"]],
        [&Value::Null, &json!("kept")]
    );
    assert_contains(&team.event("app", "MetadataHeldBack"), "iam.amazonaws.com/role");
}
