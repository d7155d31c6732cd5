//! Whatever waits for someone else's finalizer says so, and goes on when that is removed.

use crate::prelude::*;

const WAITING: &str = "WaitingForFinalizer";
/// A pod's grace period, and the minute within which the wait must be told.
const GRACE_AND_A_MINUTE: Duration = Duration::from_secs(90);

fn hold(server: &FakeApi, resource: &str, key: &str) {
    server.edit(resource, key, |object| {
        let present = object["metadata"]["finalizers"].items().iter().cloned();
        object["metadata"]["finalizers"] = present.chain([FOREIGN_FINALIZER.into()]).collect();
    });
}

/// Removes only the foreign finalizer.
fn release(server: &FakeApi, resource: &str, key: &str) {
    server.edit(resource, key, |object| {
        object["metadata"]["finalizers"].as_array_mut().unwrap().retain(|name| name != FOREIGN_FINALIZER);
    });
}

#[track_caller]
fn until_told(world: &World, name: &str, limit: Duration) -> impl Future<Output = ()> {
    world.within(limit, "an Event names the finalizer", move || world.events(name, WAITING).contains(FOREIGN_FINALIZER))
}

cases!(a_held_physical_pod_is_told_on_its_virtual_pod {
    that_is_deleted: (|world| world.computing.delete("pods", &key("app"))),
    that_is_evicted: (|world| world.set_policy(closed())),
});

async fn a_held_physical_pod_is_told_on_its_virtual_pod(end: fn(&World)) {
    let world = World::new().await;
    world.run_pod("app", json!({})).await;
    let physical = world.physical("app").key();
    hold(&world.worker, "pods", &physical);
    end(&world);
    until_told(&world, "app", GRACE_AND_A_MINUTE).await;
    world.advance(minutes(5)).await;
    assert_eq!(world.events("app", WAITING).lines().count(), 1);
    assert_eq!(world.worker.get("pods", &physical).unwrap()["metadata"]["finalizers"], json!([FOREIGN_FINALIZER]));
    release(&world.worker, "pods", &physical);
    world.until("the virtual pod is gone", || world.pod("app").is_null()).await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_waits_for_its_namesakes_physical_pod_is_told() {
    let world = World::new().await;
    world.run_pod("app", json!({})).await;
    let physical = world.physical("app").key();
    hold(&world.worker, "pods", &physical);
    world.computing.delete_now("pods", &key("app"));
    world.add_pod("app", json!({}));
    until_told(&world, "app", GRACE_AND_A_MINUTE).await;
    release(&world.worker, "pods", &physical);
    world.until_ready("app").await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_only_uses_its_grace_period_gets_no_event() {
    let world = World::new().await;
    world.run_pod("app", yaml("{terminationGracePeriodSeconds: 100, containers: [{image: deaf}]}")).await;
    world.computing.delete("pods", &key("app"));
    world.within(seconds(102), "the pod is gone", || world.pod("app").is_null()).await;
    assert_eq!(world.events("app", WAITING), "");
}

cases!(a_pod_that_waits_for_a_held_copy_is_told {
    of_an_immutable_config_map: ("configmaps", "settings", yaml("immutable: true"), yaml("immutable: true")),
    of_a_secret_of_another_type: ("secrets", "password", json!({}), yaml("type: example.com/other")),
});

async fn a_pod_that_waits_for_a_held_copy_is_told(resource: &str, name: &str, before: Value, after: Value) {
    let world = World::new().await;
    world.computing.patch(resource, &key(name), before);
    let running = world.run_pod("running", with_copies()).await;
    let copy = world.copy(resource, name).key();
    hold(&world.worker, resource, &copy);
    world.computing.delete(resource, &key(name));
    world.computing.create(resource, object(&key(name), merged(yaml("data: {key: bmV3}"), after)));
    world.settle().await;

    world.add_pod("waiting", with_copies());
    until_told(&world, "waiting", minutes(1)).await;
    let writes = world.worker.calls(WRITES, resource).len();
    world.advance(minutes(5)).await;
    assert_eq!(world.worker.calls(WRITES, resource).len(), writes, "nothing can be written meanwhile");
    assert_eq!(world.physical_pods_created("waiting"), 0);

    release(&world.worker, resource, &copy);
    world.until_ready("waiting").await;
    assert_eq!(world.copy(resource, name)["data"]["key"], "bmV3");
    world.assert_undisturbed(&running);
}

#[tokio::test(start_paused = true)]
async fn a_held_vnode_is_told_and_comes_back_once_released() {
    let world = World::new().await;
    let pod = world.run_pod("app", json!({})).await;
    hold(&world.computing, "nodes", VNODE);
    world.computing.delete("nodes", VNODE);
    until_told(&world, VNODE, minutes(1)).await;
    release(&world.computing, "nodes", VNODE);
    world.until("the vnode is back", || world.vnode(VNODE).is("Ready") && !is_deleting(&world.vnode(VNODE))).await;
    world.assert_undisturbed(&pod);
}

#[tokio::test(start_paused = true)]
async fn a_held_vnode_still_follows_its_lease_and_closes_with_its_window() {
    let world = World::new().await;
    world.set_policy(merged(window("11:00", "12:04"), yaml("gracefulReclaimPeriodSeconds: 60")));
    world.run_pod("app", json!({})).await;
    hold(&world.computing, "nodes", VNODE);
    world.computing.delete("nodes", VNODE);
    world.advance_to(time("12:05:01")).await;
    assert_eq!(world.vnode(VNODE).taints(), [CLOSED_TAINT, DEFAULT_TAINT]);
    world.add_owners_pod("own", "3");
    world.advance_to(time("12:06:02")).await;
    assert_eq!(world.vnode(VNODE).taints(), [EVICTING_TAINT, DEFAULT_TAINT]);
    assert_eq!((world.lent_cpu(VNODE).as_str(), world.physical("app")), ("5", Value::Null));
}

/// The server, resource and key of an object that the syncer has made for the pod `app`.
type Made = fn(&World) -> (&FakeApi, &'static str, String);

cases!(an_unbinding_names_what_is_left {
    a_physical_pod: (|world| (&world.worker, "pods", world.physical("app").key())),
    a_config_map: (|world| (&world.worker, "configmaps", world.copy("configmaps", "settings").key())),
    a_token_secret: (|world| (&world.worker, "secrets", world.token_secret("app").key())),
    an_endpoint_slice: (|world| (&world.worker, "endpointslices", format!("{MOUNT}/kubeocean-dns"))),
    a_vnode: (|world| (&world.computing, "nodes", VNODE.to_owned())),
});

async fn an_unbinding_names_what_is_left(made: Made) {
    let world = World::new().await;
    world.run_pod("app", with_copies()).await;
    let (server, resource, key) = made(&world);
    hold(server, resource, &key);
    world.computing.delete(BINDINGS, BINDING);
    let condition = || world.binding().condition("CleanedUp").clone();
    let names_it = || condition()["status"] == "False" && condition()["message"].text().contains(FOREIGN_FINALIZER);
    world.within(GRACE_AND_A_MINUTE, "the binding names the finalizer", names_it).await;
    assert_contains(condition()["message"].text(), key.rsplit('/').next().unwrap());

    world.advance(minutes(2)).await;
    let since = now();
    world.advance(minutes(2)).await;
    assert_eq!(crate::calls::writes_since(&world, since), [""; 0], "nothing can be written meanwhile");
    release(server, resource, &key);
    world.until("the binding is gone", || world.binding().is_null()).await;
}

#[tokio::test(start_paused = true)]
async fn an_unhindered_unbinding_removes_everything() {
    let world = World::new().await;
    world.run_pod("app", with_copies()).await;
    world.computing.delete(BINDINGS, BINDING);
    world.until("the binding is gone", || world.binding().is_null()).await;
    for resource in ["pods", "configmaps", "secrets", "endpointslices"] {
        assert_eq!(world.made(resource), [Value::Null; 0]);
    }
    assert_eq!([world.computing.list("nodes"), world.computing.list("pods")].concat(), [Value::Null; 0]);
}
