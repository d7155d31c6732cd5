//! Mirrored Services: when they come, where they lead, and how long they stay.

use std::sync::atomic::{AtomicU8, Ordering};

use crate::{calls::writes_since, prelude::*};

const FROM_SELECTOR: &str = "endpointslice-controller.k8s.io";

/// The owner allows Services and denies 10.9.0.0/16. The worker gives addresses from 10.96.0.101 on.
async fn with_consent() -> World {
    let world = World::new().await;
    let next = AtomicU8::new(101);
    world.worker.mutate_new("services", move |service| {
        service["spec"]["clusterIP"] = format!("10.96.0.{}", next.fetch_add(1, Ordering::Relaxed)).into();
    });
    let consent = "data: {services: 'true', serviceSettleSeconds: '2', deniedCIDRs: 10.9.0.0/16}";
    world.worker.patch("configmaps", ANCHOR, yaml(consent));
    world.settle().await;
    world
}

/// A Service with one endpoint at home.
fn add_service(world: &World, key: &str) {
    let spec = "spec: {clusterIP: 10.96.0.7, selector: {app: db}, ports: [{port: 80, protocol: TCP}]}";
    let service = world.computing.create("services", object(key, yaml(spec)));
    let labels = json!({ "kubernetes.io/service-name": service.name(), "endpointslice.kubernetes.io/managed-by": FROM_SELECTOR });
    let slice = yaml("{addressType: IPv4, ports: [{port: 8080}], endpoints: [{addresses: [10.1.0.1]}]}");
    let slice = merged(slice, json!({ "metadata": { "labels": labels } }));
    world.computing.create("endpointslices", object(&format!("{key}-1"), slice));
}

fn set_endpoints(world: &World, endpoints: &str) {
    world.computing.patch("endpointslices", &key("db-1"), json!({ "endpoints": yaml(endpoints) }));
}

fn endpoints(world: &World) -> Vec<Value> {
    let slice = world.copy("endpointslices", "db");
    slice["endpoints"].items().iter().map(|endpoint| endpoint["addresses"][0].clone()).collect()
}

fn variables(world: &World, pod: &str) -> Value {
    let physical = world.physical(pod);
    let name = physical["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"].text();
    world.worker.get("configmaps", &format!("{MOUNT}/{name}")).unwrap_or_default()["data"].take()
}

async fn remove_pod(world: &World, name: &str) {
    world.computing.delete("pods", &key(name));
    world.until("the pod has gone", || world.pod(name).is_null()).await;
}

/// The Service `db` is mirrored for the running pod `app`.
async fn mirrored() -> World {
    let world = with_consent().await;
    add_service(&world, &key("db"));
    world.settle().await;
    world.run_pod("app", json!({})).await;
    world.settle().await;
    world
}

#[tokio::test(start_paused = true)]
async fn a_pod_starts_once_the_workers_nodes_have_had_time_to_apply_its_services() {
    let world = mirrored().await;
    let created = |resource| world.worker.calls("create", resource).last().unwrap().at;
    assert!(created("services") <= created("endpointslices"));
    assert_eq!(created("pods").duration_since(created("endpointslices")).as_secs(), 2);
    assert_eq!(variables(&world, "app")["DB_PORT_80_TCP"], "tcp://10.96.0.101:80");
    assert_eq!(endpoints(&world), ["10.1.0.1"]);
    let selector = yaml("{app: db, kubeocean.io/virtual-namespace: team}");
    assert_eq!(world.copy("services", "db")["spec"]["selector"], selector);
    assert_eq!(world.binding().condition("ServicesMirrored")["status"], "True");
}

#[tokio::test(start_paused = true)]
async fn a_pod_of_a_mirrored_namespace_takes_the_calls_and_the_time_of_any_other() {
    let mut costs = Vec::new();
    for has_services in [false, true] {
        let world = if has_services { mirrored().await } else { World::new().await };
        world.run_pod("first", json!({})).await;
        world.settle().await;
        [&world.computing, &world.worker].iter().for_each(|server| server.clear_calls());
        let started = now();
        world.run_pod("second", json!({})).await;
        let calls = [&world.computing, &world.worker].into_iter().flat_map(|server| server.calls("*", "*"));
        let calls = calls.filter(|call| call.resource != "leases" && call.key() != ANCHOR);
        let calls: Vec<_> = calls.map(|call| (call.verb, call.resource)).collect();
        costs.push((calls, now().duration_since(started).as_secs()));
    }
    assert_eq!(costs[0], costs[1]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_or_watched_for_services_that_no_pod_takes() {
    let world = with_consent().await;
    ["elsewhere/db", "team/db"].iter().for_each(|key| add_service(&world, key));
    world.run_pod("unlinked", yaml("enableServiceLinks: false")).await;
    world.settle().await;
    assert_eq!(world.worker.calls(WRITES, "services").len(), 0);
    assert_eq!(variables(&world, "unlinked"), Value::Null);

    world.run_pod("app", json!({})).await;
    assert_eq!(world.made("services").len(), 1);
    let watches = world.computing.calls("watch", "endpointslices");
    assert!(watches.iter().all(|watch| !["", "elsewhere"].contains(&watch.namespace.as_str())), "{watches:?}");
}

#[tokio::test(start_paused = true)]
async fn a_change_of_endpoints_is_one_write_and_leaves_out_leased_and_denied_ones() {
    let world = mirrored().await;
    let since = now();
    set_endpoints(
        &world,
        "[{addresses: [10.1.0.2], conditions: {ready: false, serving: true, terminating: true}},
          {addresses: [10.2.0.1], nodeName: vnode-cls-node1}, {addresses: [10.3.0.1], nodeName: vnode-other-node1}]",
    );
    world.settle().await;
    let slice = world.copy("endpointslices", "db");
    assert_eq!(writes_since(&world, since), [format!("patch endpointslices {}", slice.key())]);
    assert_eq!(endpoints(&world), ["10.1.0.2", "10.3.0.1"]);
    assert_eq!(slice["endpoints"][0]["conditions"], yaml("{ready: false, serving: true, terminating: true}"));

    set_endpoints(&world, "[{addresses: [10.9.0.1]}, {addresses: [10.1.0.3]}]");
    world.settle().await;
    assert_eq!(endpoints(&world), ["10.1.0.3"]);
    assert_contains(&world.events("db", "EndpointsDenied"), "10.9.0.1");
}

#[tokio::test(start_paused = true)]
async fn a_mirror_follows_its_service_and_what_is_removed_in_the_worker_comes_back() {
    let world = mirrored().await;
    world.computing.patch("services", &key("db"), yaml("spec: {sessionAffinity: ClientIP, ports: [{port: 81}]}"));
    world.until("the variables follow", || variables(&world, "app")["DB_SERVICE_PORT"] == "81").await;
    world.until("the mirror follows", || world.copy("services", "db")["spec"]["sessionAffinity"] == "ClientIP").await;

    world.worker.delete("endpointslices", &world.copy("endpointslices", "db").key());
    world.until("the slice is back", || endpoints(&world) == ["10.1.0.1"]).await;
}

#[tokio::test(start_paused = true)]
async fn an_idle_or_restarted_syncer_writes_nothing_for_its_mirrors() {
    let world = mirrored().await;
    let since = now();
    world.advance(minutes(15)).await;
    world.start_syncer();
    world.advance(minutes(15)).await;
    assert_eq!(writes_since(&world, since), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_service_keeps_its_address_until_the_last_pod_that_knew_it_has_gone() {
    let world = mirrored().await;
    world.advance(minutes(30)).await;
    world.run_pod("later", json!({})).await;
    world.computing.delete("services", &key("db"));
    world.until("it leads nowhere", || endpoints(&world).is_empty()).await;
    assert_eq!(world.copy("services", "db")["spec"]["selector"], yaml("kubeocean.io/no-pod: deleted"));

    remove_pod(&world, "app").await;
    world.start_syncer();
    world.advance(minutes(30)).await;
    world.run_pod("ignorant", json!({})).await;
    assert_eq!(variables(&world, "ignorant"), Value::Null);
    assert_eq!(world.copy("services", "db")["spec"]["clusterIP"], "10.96.0.101");

    remove_pod(&world, "later").await;
    world.within(minutes(2), "the mirror has gone", || world.made("services").is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_made_again_has_its_old_mirror() {
    let world = mirrored().await;
    world.computing.delete("services", &key("db"));
    world.computing.delete("endpointslices", &key("db-1"));
    world.until("it leads nowhere", || endpoints(&world).is_empty()).await;
    add_service(&world, &key("db"));
    world.until("it leads home", || endpoints(&world) == ["10.1.0.1"]).await;
    assert_eq!(world.worker.calls("create", "services").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_comes_after_its_pod_is_in_the_variables_of_a_restart() {
    let world = with_consent().await;
    world.run_pod("app", json!({})).await;
    add_service(&world, &key("db"));
    world.until("the variables are there", || variables(&world, "app")["DB_SERVICE_HOST"] == "10.96.0.101").await;

    let full = world.worker.inject("create", "services", Fault::RefuseWith(403, "exceeded quota"));
    add_service(&world, &key("cache"));
    world.advance(minutes(10)).await;
    assert_eq!(full.hits(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_old_pod_of_another_namespace_keeps_only_the_mirrors_that_were_looked_up_from_there() {
    let world = with_consent().await;
    world.run_pod("old", json!({})).await;
    world.computing.create("namespaces", object("ci", json!({})));
    world.computing.create("serviceaccounts", object("ci/default", json!({})));
    world.computing.create("configmaps", object("ci/kube-root-ca.crt", json!({})));
    ["ci/db", "ci/cache"].iter().for_each(|key| add_service(&world, key));
    world.computing.create("pods", merged(virtual_pod("job", json!({})), yaml("metadata: {namespace: ci}")));
    world.within(seconds(5), "the job runs", || world.physical("job").is("Ready")).await;
    let looked_up = yaml("metadata: {annotations: {kubeocean.io/known-in: 'other,team'}}");
    world.worker.patch("services", &world.copy("services", "cache").key(), looked_up);

    world.computing.delete("pods", "ci/job");
    world.advance(minutes(15)).await;
    assert_eq!(["db", "cache"].map(|name| world.copy("services", name).is_object()), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_names_the_finalizer_that_holds_its_variables() {
    let world = mirrored().await;
    let name = world.physical("app")["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"].clone();
    let map = format!("{MOUNT}/{}", name.text());
    world.worker.patch("configmaps", &map, json!({ "metadata": { "finalizers": [FOREIGN_FINALIZER] } }));
    world.worker.delete("configmaps", &map);
    add_service(&world, &key("cache"));
    world.add_pod("next", json!({}));
    world.advance(seconds(10)).await;
    assert_contains(&world.events("next", "FailedCreatePod"), FOREIGN_FINALIZER);
    world.worker.patch("configmaps", &map, yaml("metadata: {finalizers: null}"));
    world.until_ready("next").await;
}

#[tokio::test(start_paused = true)]
async fn all_that_was_made_for_a_namespace_goes_after_its_last_pod() {
    let world = mirrored().await;
    remove_pod(&world, "app").await;
    let left = || ["services", "endpointslices", "configmaps"].map(|resource| world.copy(resource, "db"));
    world.within(minutes(12), "the mirror has gone", || left().iter().all(Value::is_null)).await;
    world.settle().await;
    let is_variables = |map: &Value| map["metadata"]["labels"]["kubeocean.io/service-variables"].is_string();
    assert_eq!(world.made("configmaps").into_iter().find(is_variables), None);
}

#[tokio::test(start_paused = true)]
async fn at_the_owners_quota_pods_start_without_the_variables_and_few_creates_are_tried() {
    let world = with_consent().await;
    (0..20).for_each(|number| add_service(&world, &key(&format!("db{number}"))));
    let full = world.worker.inject("create", "services", Fault::RefuseWith(403, "exceeded quota: kubeocean-network"));
    world.settle().await;
    world.run_pod("first", json!({})).await;
    assert_contains(&world.events("first", "FailedMirror"), "and 19 more");
    let tried = full.hits();
    world.run_pod("second", json!({})).await;
    assert_eq!(full.hits(), tried);

    full.lift();
    world.advance(minutes(1)).await;
    world.run_pod("third", json!({})).await;
    assert!(variables(&world, "third")["DB19_SERVICE_HOST"].is_string());
}

#[tokio::test(start_paused = true)]
async fn a_pod_waits_out_a_failing_worker_and_says_why() {
    let world = with_consent().await;
    add_service(&world, &key("db"));
    let failing = world.worker.inject("create", "services", Fault::RefuseWith(500, "etcd is slow"));
    world.settle().await;
    world.add_pod("app", json!({}));
    world.advance(seconds(20)).await;
    assert_eq!(world.physical("app"), Value::Null);
    assert_contains(&world.events("app", "FailedCreatePod"), "Waiting for the Service db");
    failing.lift();
    world.within(minutes(1), "the pod is ready", || world.pod("app").is("Ready")).await;
    assert_eq!(variables(&world, "app")["DB_SERVICE_HOST"], "10.96.0.101");
}

#[tokio::test(start_paused = true)]
async fn without_consent_nothing_is_mirrored_and_a_condition_says_why() {
    let world = World::new().await;
    add_service(&world, &key("db"));
    world.run_pod("app", json!({})).await;
    assert_eq!(world.worker.calls(WRITES, "services").len(), 0);
    assert_eq!(world.physical("app")["spec"]["containers"][0]["envFrom"], Value::Null);
    assert_contains(world.binding().condition("ServicesMirrored")["message"].text(), "services.enabled");
}

#[tokio::test(start_paused = true)]
async fn once_consent_is_withdrawn_pods_start_and_no_service_is_written() {
    let world = mirrored().await;
    world.worker.patch("configmaps", ANCHOR, yaml("data: {services: null}"));
    world.settle().await;
    world.worker.clear_calls();
    add_service(&world, &key("cache"));
    set_endpoints(&world, "[{addresses: [10.1.0.2]}]");
    world.run_pod("later", json!({})).await;
    world.advance(minutes(15)).await;
    assert_eq!(world.worker.calls(WRITES, "services endpointslices").len(), 0);
}

#[tokio::test(start_paused = true)]
async fn unbinding_removes_the_mirrors_as_soon_as_the_pods_have_gone() {
    let world = mirrored().await;
    world.computing.delete(BINDINGS, BINDING);
    world.within(seconds(10), "the binding has gone", || world.binding().is_null()).await;
    assert_eq!(["services", "configmaps"].map(|resource| world.made(resource).len()), [0, 0]);
    assert_eq!(world.copy("endpointslices", "db"), Value::Null);
}
