//! The approver, with the test in the kubelet's place.

use kubeocean_fake_api::Fault;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::fixture::{Fixture, seconds};
use crate::worker::{
    csrs::{Signer, tests::spec},
    tokens,
};

const CSRS: &str = "certificatesigningrequests";

/// Creates a request, and returns its condition as `Type: message`, or an empty text if it gets none within a minute.
async fn request(test: &Fixture, spec: Value) -> String {
    let name = format!("csr-{}", test.api.list(CSRS).len());
    test.api.create(CSRS, json!({ "metadata": { "name": name }, "spec": spec }));
    sleep(seconds(60)).await;
    let condition = &test.api.get(CSRS, &name).unwrap()["status"]["conditions"][0];
    [&condition["type"], &condition["message"]].into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(": ")
}

async fn request_serving(test: &Fixture, node: &str, address: &str) -> String {
    request(test, spec(Signer::KubeletServing, &format!("system:node:{node}"), node, &[address])).await
}

#[tokio::test(start_paused = true)]
async fn a_token_gets_a_certificate_for_its_own_machine_only() {
    Fixture::run(1, json!({ "count": 1 }), async |test| {
        test.until_group_is("Joining").await;
        let [name] = test.machines().try_into().unwrap();
        let token = tokens::user(&test.machine_status(&name).token_id.unwrap());
        let client = async |user: &str, node: &str| request(test, spec(Signer::KubeletClient, user, node, &[])).await;

        assert_eq!(
            client(&token, "other").await,
            format!("Denied: it is for the node \"other\", but this machine is {name}")
        );
        assert!(test.is_group("CertificateDenied") && test.has_event("CertificateDenied"));
        assert_eq!(client("system:bootstrap:others", &name).await, "");
        assert_eq!(client(&token, &name).await, format!("Approved: it matches the WorkerMachine machines/{name}"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_first_free_address_in_a_cidr_is_recorded_and_no_other_is_approved() {
    Fixture::run(2, json!({ "count": 2, "addressCIDRs": ["198.51.100.0/24"] }), async |test| {
        let [one, other] = test.join_all().await.try_into().unwrap();
        // The API server has this address.
        assert!(request_serving(test, &one, "198.51.100.1").await.ends_with("is another's"));
        assert!(request_serving(test, &one, "198.51.100.7").await.starts_with("Approved"));
        assert!(request_serving(test, &one, "198.51.100.8").await.contains("is not this machine's"));
        assert!(request_serving(test, &other, "198.51.100.7").await.ends_with("is another's"));
        assert_eq!(test.machine_status(&one).addresses[1..], ["198.51.100.7"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn another_nodes_address_is_not_approved_while_the_node_watch_fails() {
    Fixture::run(1, json!({ "count": 1, "addressCIDRs": ["198.51.100.0/24"] }), async |test| {
        let [name] = test.join_all().await.try_into().unwrap();
        let failure = test.api.inject("watch", "nodes", Fault::Refuse(500));
        test.api.break_watches("nodes");
        test.until("a failed watch", || failure.hits() > 0).await;
        let status = json!({ "addresses": [{ "type": "InternalIP", "address": "198.51.100.7" }] });
        test.api.create("nodes", json!({ "metadata": { "name": "other" }, "status": status }));

        let decision = request_serving(test, &name, "198.51.100.7").await;
        assert!(!decision.starts_with("Approved"), "{decision}");
        failure.lift();
        let is_denied = || test.api.list(CSRS)[0]["status"]["conditions"][0]["type"] == "Denied";
        test.until("the denial", is_denied).await;
    })
    .await;
}
