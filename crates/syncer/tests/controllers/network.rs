//! The way from leased pods to DNS, on a flat network and without one, and what the binding says when there is none.

use crate::prelude::*;

fn condition(world: &World, type_: &str) -> Value {
    let binding = world.binding();
    binding["status"]["conditions"].items().iter().find(|found| found["type"] == type_).cloned().unwrap_or_default()
}

#[tokio::test(start_paused = true)]
async fn the_named_dns_service_is_mirrored_and_the_binding_says_when_it_is_empty() {
    let world = World::new().await;
    let mirror = world.worker.get("endpointslices", &format!("{MOUNT}/kubeocean-dns")).unwrap();
    assert_eq!(mirror["endpoints"], json!([{ "addresses": ["10.0.0.53"] }]));
    assert_eq!(condition(&world, "DNSMirrored"), Value::Null);

    world.computing.delete("endpointslices", &dns_slice().key());
    world.until("the condition is false", || condition(&world, "DNSMirrored")["status"] == "False").await;
    assert_contains(
        condition(&world, "DNSMirrored")["message"].text(),
        "the Service dns/coredns has no ready endpoint",
    );
    world.computing.create("endpointslices", dns_slice());
    world.until("the condition is true", || condition(&world, "DNSMirrored")["status"] == "True").await;
}

#[tokio::test(start_paused = true)]
async fn an_intranet_service_with_only_a_host_name_is_named_and_not_used() {
    const SERVICE: &str = "kube-system/kube-dns-intranet";
    let world = World::new().await;
    let usable = || condition(&world, "IntranetServicesUsable");
    let name_server = |pod: &str| world.physical(pod)["spec"]["dnsConfig"]["nameservers"][0].clone();
    let service = "{spec: {ports: [{port: 53}]}, status: {loadBalancer: {ingress: [{hostname: lb.example.com}]}}}";
    world.computing.create("services", object(SERVICE, yaml(service)));
    world.until("the condition is false", || usable()["status"] == "False").await;
    assert_contains(usable()["message"].text(), "kube-dns-intranet has no IP address");
    world.run_pod("before", json!({})).await;
    assert_eq!(name_server("before"), "10.96.0.3");

    world.computing.patch("services", SERVICE, yaml("status: {loadBalancer: {ingress: [{ip: 192.0.2.53}]}}"));
    world.until("the condition is true", || usable()["status"] == "True").await;
    world.run_pod("after", json!({})).await;
    assert_eq!(name_server("after"), "192.0.2.53");
}

#[tokio::test(start_paused = true)]
async fn an_isolated_binding_gives_pods_the_owners_resolver_and_reports_no_address() {
    let world = World::new().await;
    assert_eq!(world.run_pod("flat", json!({})).await["status"]["podIP"], "10.0.0.1");
    world.computing.patch(BINDINGS, BINDING, yaml("spec: {network: Isolated}"));
    world.until("the condition is false", || condition(&world, "DNSMirrored")["reason"] == "NoResolver").await;
    world.run_pod("deaf", json!({})).await;
    assert_contains(&world.events("deaf", "NoResolver"), "resolves no names");

    world.worker.patch("configmaps", ANCHOR, yaml("data: {resolvers: 192.0.2.53}"));
    world.until("the condition is true", || condition(&world, "DNSMirrored")["status"] == "True").await;
    assert_eq!(world.run_pod("app", json!({})).await["status"]["podIP"], Value::Null);
    assert_eq!(world.physical("app")["spec"]["dnsConfig"], yaml("nameservers: [192.0.2.53]"));
    assert_eq!(world.pod("flat")["status"]["podIP"], Value::Null);
}
