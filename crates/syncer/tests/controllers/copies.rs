//! Copies and token Secrets last as long as their pod, and keep what others put on them.

use crate::prelude::*;

const COPIES: [(&str, &str); 2] = [("configmaps", "settings"), ("secrets", "password")];

/// Puts an entry first in a list of the pod's spec.
fn prepend(list: &mut Value, entry: &str) {
    *list = [yaml(entry)].into_iter().chain(list.items().iter().cloned()).collect();
}

cases!(a_running_pod_keeps_its_copies_despite_an_unsupported {
    volume: (|spec| prepend(&mut spec["volumes"], "{name: repo, gitRepo: {repository: x}}")),
    projection: (|spec| prepend(&mut spec["volumes"][2]["projected"]["sources"], "clusterTrustBundle: {path: x}")),
    source_of_a_variable: (|spec| prepend(&mut spec["containers"][0]["env"], "{name: A, valueFrom: {newRef: {}}}")),
    resource_claim: (|spec| prepend(&mut spec["resourceClaims"], "name: gpu")),
    ephemeral_container: (|spec| prepend(&mut spec["ephemeralContainers"], "{name: debug, envFrom: [{newRef: {}}]}")),
});

/// As a pod that `kubeocean migrate` took over: it runs, although this syncer would not have started it.
async fn a_running_pod_keeps_its_copies_despite_an_unsupported(change: fn(&mut Value)) {
    let world = World::new().await;
    let pod = world.run_pod("app", with_copies()).await;
    let made =
        || ["configmaps", "secrets"].map(|kind| world.made(kind).iter().map(|made| made.uid().to_owned()).collect());
    let before: [Vec<_>; 2] = made();
    world.kill_syncer();
    world.computing.edit("pods", &key("app"), |pod| change(&mut pod["spec"]));
    world.start_syncer();
    world.advance(minutes(1)).await;
    assert_eq!(made(), before);
    world.assert_undisturbed(&pod);

    for (resource, name) in COPIES {
        world.computing.patch(resource, &key(name), yaml("data: {key: bmV3}"));
        world.until("the copy follows", || world.copy(resource, name)["data"]["key"] == "bmV3").await;
    }
    let token = world.token_secret("app")["data"].clone();
    world.within(minutes(50), "the token is renewed", || world.token_secret("app")["data"] != token).await;
    world.computing.delete("pods", &key("app"));
    world.until("all is removed", || made().iter().all(Vec::is_empty)).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_pod_with_an_unsupported_volume_gets_no_copies() {
    let world = World::new().await;
    world.add_pod("app", yaml("volumes: [{name: a, secret: {secretName: password}}, {name: b, gitRepo: {}}]"));
    world.settle().await;
    assert_contains(&world.events("app", "Unsupported"), "gitRepo");
    assert_eq!(world.worker.calls(WRITES, "pods secrets configmaps").len(), 0);
}

fn add_foreign_metadata(world: &World, resource: &str, object: &Value) {
    let metadata = json!({
        "labels": { "backup": "daily" }, "annotations": { "example.com/scanned": "yes" }, "finalizers": [FOREIGN_FINALIZER],
    });
    world.worker.patch(resource, &object.key(), json!({ "metadata": metadata }));
}

#[track_caller]
fn assert_keeps_foreign_metadata(object: &Value) {
    let metadata = &object["metadata"];
    let kept =
        json!([metadata["labels"]["backup"], metadata["annotations"]["example.com/scanned"], metadata["finalizers"]]);
    assert_eq!(kept, json!(["daily", "yes", [FOREIGN_FINALIZER]]));
}

cases!(an_update_changes_only_the_content_of_a_copy {
    of_a_config_map: ("configmaps", "settings"),
    of_a_secret: ("secrets", "password"),
});

async fn an_update_changes_only_the_content_of_a_copy(resource: &str, name: &str) {
    let world = World::new().await;
    world.run_pod("app", with_copies()).await;
    let copy = world.copy(resource, name);
    add_foreign_metadata(&world, resource, &copy);
    world.settle().await;
    // A key that changes, one that is replaced by another, and none at all.
    for data in [json!({ "key": "bmV3" }), json!({ "other": "bmV3" }), Value::Null] {
        world.computing.edit(resource, &key(name), |original| original["data"] = data.clone());
        world.until("the copy follows", || world.copy(resource, name)["data"] == data).await;
        assert_eq!(world.copy(resource, name).uid(), copy.uid());
        assert_keeps_foreign_metadata(&world.copy(resource, name));
    }
}

#[tokio::test(start_paused = true)]
async fn repairing_a_copy_removes_foreign_content_and_keeps_foreign_metadata() {
    let world = World::new().await;
    world.run_pod("app", with_copies()).await;
    let copy = world.copy("configmaps", "settings");
    add_foreign_metadata(&world, "configmaps", &copy);
    world.worker.patch("configmaps", &copy.key(), yaml("{data: {key: edited, added: x}, binaryData: {more: eA==}}"));
    world.until("the copy is repaired", || world.copy("configmaps", "settings")["data"] == copy["data"]).await;
    assert_eq!(world.copy("configmaps", "settings")["binaryData"], Value::Null);
    assert_keeps_foreign_metadata(&world.copy("configmaps", "settings"));
}

#[tokio::test(start_paused = true)]
async fn renewing_a_token_keeps_foreign_metadata() {
    let world = World::new().await;
    world.run_pod("app", json!({})).await;
    let secret = world.token_secret("app");
    add_foreign_metadata(&world, "secrets", &secret);
    world.within(minutes(50), "the token is renewed", || world.token_secret("app")["data"] != secret["data"]).await;
    assert_keeps_foreign_metadata(&world.token_secret("app"));
    assert!(annotation(&world.token_secret("app"), "renew-at") > annotation(&secret, "renew-at"));
}
