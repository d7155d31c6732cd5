//! Translated NetworkPolicies: they precede their pods and follow their peers, and a pod hears when one does not hold.

use crate::{calls::writes_since, prelude::*};

const KIND: &str = "networkpolicies";
const NOT_ENFORCED: &str = "NetworkPolicyNotEnforced";

/// The policy `closed` lets only the clients of `team` reach its other pods.
async fn with_policy(has_consent: bool) -> World {
    let world = World::new().await;
    world.worker.patch("configmaps", ANCHOR, json!({ "data": { "networkPolicies": has_consent.to_string() } }));
    let spec = "spec: {podSelector: {matchExpressions: [{key: role, operator: DoesNotExist}]}, policyTypes: [Ingress],
                       ingress: [{from: [{podSelector: {matchLabels: {role: client}}}]}]}";
    world.computing.create(KIND, object(&key("closed"), yaml(spec)));
    add_client(&world, 1);
    world.settle().await;
    world
}

/// A pod on a real node, with the address 10.1.0.0 plus `number`.
fn add_client(world: &World, number: u32) {
    let address = std::net::Ipv4Addr::from(0x0a01_0000 + number);
    let status = json!({ "phase": "Running", "podIP": address, "podIPs": [{ "ip": address }] });
    let pod = yaml("{metadata: {labels: {role: client}}, spec: {nodeName: home, containers: [{name: main}]}}");
    world.computing.create("pods", object(&key(&format!("client{number}")), merged(pod, json!({ "status": status }))));
}

fn blocks(world: &World) -> Vec<String> {
    let policies = world.made(KIND);
    let rules = policies.iter().flat_map(|policy| policy["spec"]["ingress"].items());
    let peers = rules.flat_map(|rule| rule["from"].items());
    peers.filter_map(|peer| peer["ipBlock"]["cidr"].as_str()).map(str::to_owned).collect()
}

fn is_closed(world: &World, pod: &str) -> bool {
    world.physical(pod)["metadata"]["labels"]["kubeocean.io/ingress-policy"].is_string()
}

#[tokio::test(start_paused = true)]
async fn a_policy_is_written_before_its_first_pod_and_removed_after_its_last() {
    let world = with_policy(true).await;
    assert_eq!(world.worker.calls(WRITES, KIND).len(), 0);
    assert_eq!(world.binding().condition("NetworkPoliciesTranslated")["status"], "True");

    let held = world.worker.inject("create", KIND, Fault::Hold);
    world.add_pod("app", json!({}));
    world.settle().await;
    assert_eq!(world.physical("app"), Value::Null);
    held.lift();
    world.until_ready("app").await;
    let created = &world.worker.calls("create", "pods")[0].body;
    assert!(created["metadata"]["labels"]["kubeocean.io/ingress-policy"].is_string());
    assert_eq!(blocks(&world), ["10.1.0.1/32"]);
    assert_eq!(world.events("app", NOT_ENFORCED), "");

    world.computing.delete("pods", &key("app"));
    world.until("the translation has gone", || world.made(KIND).is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn peers_at_home_are_followed_with_one_write_a_second() {
    let world = with_policy(true).await;
    world.run_pod("app", json!({})).await;
    world.computing.delete_now("pods", &key("client1"));
    world.until("its address is closed", || blocks(&world).is_empty()).await;

    world.worker.clear_calls();
    for number in 2..52 {
        add_client(&world, number);
        world.advance(Duration::from_millis(100)).await;
    }
    world.until("all are allowed", || blocks(&world).len() == 50).await;
    assert!(world.worker.calls(WRITES, KIND).len() <= 6);
}

#[tokio::test(start_paused = true)]
async fn many_peers_are_spread_over_several_policies_and_a_new_one_rewrites_one() {
    let world = with_policy(true).await;
    (2..=1000).for_each(|number| add_client(&world, number));
    world.run_pod("app", json!({})).await;
    world.settle().await;
    assert_eq!((world.made(KIND).len(), blocks(&world).len()), (4, 1000));
    world.worker.clear_calls();
    add_client(&world, 1001);
    world.settle().await;
    assert_eq!((world.worker.calls(WRITES, KIND).len(), blocks(&world).len()), (1, 1001));
}

#[tokio::test(start_paused = true)]
async fn a_running_pod_is_closed_and_opened_as_its_labels_and_its_policies_change() {
    let world = with_policy(true).await;
    let pod = world.run_pod("app", json!({})).await;
    let label =
        |role: Value| world.computing.patch("pods", &pod.key(), json!({ "metadata": { "labels": { "role": role } } }));
    let state = || (is_closed(&world, "app"), world.made(KIND).len());
    label("free".into());
    world.until("it is open", || state() == (false, 0)).await;
    label(Value::Null);
    world.until("it is closed", || state() == (true, 1)).await;
    world.computing.delete(KIND, &key("closed"));
    world.until("it is open without the policy", || state() == (false, 0)).await;
    world.computing.create(KIND, object(&key("new"), yaml("spec: {podSelector: {}, policyTypes: [Ingress]}")));
    world.until("a new policy closes it", || state() == (true, 1)).await;
    world.assert_undisturbed(&pod);
}

#[tokio::test(start_paused = true)]
async fn a_restart_writes_nothing_and_an_edit_in_the_worker_is_undone() {
    let world = with_policy(true).await;
    world.run_pod("app", json!({})).await;
    world.settle().await;
    let since = now();
    world.start_syncer();
    world.advance(minutes(10)).await;
    assert_eq!(writes_since(&world, since), [""; 0]);

    world.worker.patch(KIND, &world.copy(KIND, "closed").key(), yaml("spec: {ingress: []}"));
    world.until("the rule is back", || blocks(&world) == ["10.1.0.1/32"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_refused_policy_leaves_its_pod_closed_and_warned() {
    let world = with_policy(true).await;
    let full = world.worker.inject("create", KIND, Fault::RefuseWith(403, "exceeded quota"));
    world.run_pod("app", json!({})).await;
    world.settle().await;
    assert!(is_closed(&world, "app"));
    assert_contains(&world.events("app", NOT_ENFORCED), "exceeded quota");
    assert_contains(&world.events("closed", "FailedTranslation"), "exceeded quota");
    full.lift();
    world.within(minutes(1), "it is written", || blocks(&world) == ["10.1.0.1/32"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_translation_that_cannot_be_narrowed_is_removed() {
    let world = with_policy(true).await;
    world.run_pod("app", json!({})).await;
    world.worker.inject("patch", KIND, Fault::Refuse(422));
    world.computing.delete_now("pods", &key("client1"));
    world.until("the address is closed", || blocks(&world).is_empty()).await;
    assert!(is_closed(&world, "app"));
}

#[tokio::test(start_paused = true)]
async fn a_pod_whose_other_changes_are_refused_is_closed_all_the_same() {
    let world = with_policy(true).await;
    world.computing.delete(KIND, &key("closed"));
    world.run_pod("app", json!({})).await;
    world.worker.inject("patch", "pods", Fault::Refuse(403)).when(|call| call.body.to_string().contains("forbidden:1"));
    world.change_pod("app", yaml("containers: [{image: 'forbidden:1'}]"));
    world.settle().await;
    world.computing.create(KIND, object(&key("new"), yaml("spec: {podSelector: {}, policyTypes: [Ingress]}")));
    world.until("it is closed", || is_closed(&world, "app")).await;
}

#[tokio::test(start_paused = true)]
async fn the_rules_of_a_deleted_policy_outlast_the_label_that_closed_its_pod() {
    let world = with_policy(true).await;
    world.run_pod("app", json!({})).await;
    world.settle().await;
    world.computing.delete(KIND, &key("closed"));
    world.until("the pod is open", || !is_closed(&world, "app")).await;
    assert_eq!(blocks(&world), ["10.1.0.1/32"]);
    world.until("the translation has gone", || world.made(KIND).is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_range_that_the_owner_denies_later_is_closed_and_named() {
    let world = with_policy(true).await;
    world.run_pod("app", json!({})).await;
    world.worker.patch("configmaps", ANCHOR, yaml("data: {deniedCIDRs: 10.0.0.0/8}"));
    world.until("the address is closed", || blocks(&world).is_empty()).await;
    world.settle().await;
    assert_contains(&world.events("closed", "PeersDenied"), "10.1.0.1/32");
    assert_eq!(world.binding().condition("DNSMirrored")["reason"], "EndpointsDenied");
    let dns = world.worker.get("endpointslices", &format!("{MOUNT}/kubeocean-dns")).unwrap();
    assert_eq!(dns["endpoints"].items().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn without_consent_a_pod_runs_with_a_warning() {
    let world = with_policy(false).await;
    world.run_pod("app", json!({})).await;
    world.settle().await;
    assert_contains(&world.events("app", NOT_ENFORCED), "networkPolicy.translate");
    assert_eq!((is_closed(&world, "app"), world.worker.calls("*", KIND).len()), (false, 0));
    assert_eq!(world.binding().condition("NetworkPoliciesTranslated")["reason"], "NoConsent");
}

#[tokio::test(start_paused = true)]
async fn a_binding_that_requires_policies_makes_the_pod_wait_for_consent() {
    let world = with_policy(false).await;
    world.computing.patch(BINDINGS, BINDING, yaml("spec: {requireNetworkPolicies: true}"));
    world.settle().await;
    world.add_pod("app", json!({}));
    world.advance(minutes(1)).await;
    assert_eq!(world.physical("app"), Value::Null);
    assert_contains(&world.events("app", NOT_ENFORCED), "networkPolicy.translate");

    world.worker.patch("configmaps", ANCHOR, yaml("data: {networkPolicies: 'true'}"));
    world.until_ready("app").await;
    assert!(is_closed(&world, "app"));
}

#[tokio::test(start_paused = true)]
async fn an_isolated_binding_allows_no_address_of_a_pod_at_home() {
    let world = with_policy(true).await;
    world.computing.patch(BINDINGS, BINDING, yaml("spec: {network: Isolated}"));
    world.settle().await;
    world.run_pod("app", json!({})).await;
    assert_eq!((world.made(KIND).len(), blocks(&world).len()), (1, 0));
}
