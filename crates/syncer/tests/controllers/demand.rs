//! The syncer answers a node group's offer with the shapes of the pods that wait for such a node.

use crate::prelude::*;

const OFFERS: &str = "capacityoffers";
const OFFER: &str = "kubeocean-worker/pool";

async fn with_offer(labels: Value) -> World {
    let world = World::new().await;
    world.worker.patch("configmaps", ANCHOR, json!({ "data": { "capacityOffers": "true" } }));
    let spec = json!({ "labels": labels, "lease": { "cpu": "4", "pods": "10" } });
    world.worker.create(OFFERS, object(OFFER, json!({ "spec": spec })));
    world
}

fn add_waiting(world: &World, key: &str, spec: Value) {
    let usual = yaml("{tolerations: [{key: kubeocean.io/vnode, operator: Exists}], containers: [{name: main}]}");
    let status = yaml("conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]");
    world.computing.create("pods", object(key, json!({ "spec": merged(usual, spec), "status": status })));
}

/// Each shape's count and CPUs, once the syncer has had time to answer.
async fn answer(world: &World) -> Vec<String> {
    world.advance(seconds(11)).await;
    let offer = world.worker.get(OFFERS, OFFER).unwrap();
    let shapes = offer["status"]["shapes"].items().iter();
    shapes.map(|shape| format!("{} x {}", shape["count"], shape["requests"]["cpu"].text())).collect()
}

fn worker_role() -> Value {
    json!({ "kubeocean.io/role": "worker", "zone": "a" })
}

#[tokio::test(start_paused = true)]
async fn only_pods_that_would_run_on_the_new_vnode_are_counted() {
    let world = with_offer(worker_role()).await;
    let selecting = |labels: Value| merged(cpu("1"), json!({ "nodeSelector": labels }));
    add_waiting(&world, &key("plain"), cpu("1"));
    add_waiting(&world, &key("of-the-node"), selecting(json!({ "zone": "a" })));
    add_waiting(&world, &key("of-the-vnode"), selecting(json!({ "type": "virtual-kubelet" })));
    add_waiting(&world, &key("whole"), cpu("4"));

    add_waiting(&world, &key("too-large"), cpu("5"));
    add_waiting(&world, &key("elsewhere"), selecting(json!({ "zone": "b" })));
    add_waiting(&world, &key("intolerant"), merged(cpu("1"), yaml("tolerations: [{key: other}]")));
    add_waiting(&world, "kube-system/critical", cpu("1"));
    let claim = yaml("volumes: [{name: a, persistentVolumeClaim: {claimName: a}}]");
    add_waiting(&world, &key("without-consent"), merged(cpu("1"), claim));
    assert_eq!(answer(&world).await, ["3 x 1", "1 x 4"]);
    let status = world.worker.get(OFFERS, OFFER).unwrap()["status"].to_string();
    assert!(!["team", "plain", "zone"].iter().any(|word| status.contains(word)), "{status}");

    let selector = yaml("spec: {namespaceSelector: {matchLabels: {lends: 'yes'}}}");
    world.computing.patch(BINDINGS, BINDING, selector);
    assert_eq!(answer(&world).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn there_is_no_demand_for_a_node_that_would_get_no_open_vnode() {
    let world = with_offer(json!({ "kubeocean.io/role": "other" })).await;
    add_waiting(&world, &key("a"), cpu("1"));
    assert_eq!(answer(&world).await, [""; 0]);
    world.worker.patch(OFFERS, OFFER, json!({ "spec": { "labels": worker_role() } }));
    assert_eq!(answer(&world).await, ["1 x 1"]);
    world.set_policy(closed());
    assert_eq!(answer(&world).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn no_more_pods_count_than_the_owners_quota_leaves_room_for() {
    let world = with_offer(worker_role()).await;
    let quota = json!({ "spec": { "hard": { "requests.cpu": "5" } } });
    world.worker.create("resourcequotas", object("kubeocean-worker/budget", quota));
    world.run_pod("running", cpu("2")).await;
    (0..9).for_each(|name| add_waiting(&world, &key(&format!("p{name}")), cpu("1")));
    assert_eq!(answer(&world).await, ["3 x 1"]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_renewed_each_minute_while_pods_wait_and_costs_nothing_afterwards() {
    let world = with_offer(worker_role()).await;
    add_waiting(&world, &key("a"), cpu("1"));
    answer(&world).await;
    let writes_in_ten_minutes = async || {
        world.worker.clear_calls();
        world.advance(seconds(600)).await;
        world.worker.calls("patch", "capacityoffers/status").len()
    };
    assert!((9..=10).contains(&writes_in_ten_minutes().await));
    let expires = world.worker.get(OFFERS, OFFER).unwrap()["status"]["expires"].time();
    assert!((1..=3).contains(&expires.duration_since(now()).as_mins()));

    world.computing.delete("pods", &key("a"));
    assert_eq!((answer(&world).await.len(), writes_in_ten_minutes().await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_older_chart_is_not_asked_for_offers() {
    let world = World::new().await;
    world.advance(seconds(120)).await;
    assert_eq!(world.worker.calls("list watch", OFFERS).len(), 0);
}
