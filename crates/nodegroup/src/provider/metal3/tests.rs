//! The provider on an in-memory API server, where a test can order a race. The end-to-end tests use a real one.

use std::sync::Arc;

use kubeocean_api::nodegroup::machine::MachineStatus;
use kubeocean_fake_api::{FakeApi, Fault, WRITES};
use kubeocean_runtime::clock;
use tokio::{join, time::sleep};

use super::*;

const HOSTS: &str = "baremetalhosts";
const KEY: &str = "metal/a";

/// One controller, and the cluster that has its hosts.
struct Site {
    api: FakeApi,
    pool: Metal3Pool,
    reservations: Reservations<String>,
}

impl Site {
    /// Has the free host `a`, with these changes.
    fn new(changes: Value) -> Self {
        let site = Self::on(FakeApi::new(clock::now));
        site.add("a", changes);
        site
    }

    fn on(api: FakeApi) -> Self {
        let pool = serde_json::from_value(json!({ "hostSelector": { "matchLabels": { "pool": "ours" } } })).unwrap();
        Self { api, pool, reservations: Reservations::default() }
    }

    fn add(&self, name: &str, changes: Value) {
        let metadata = json!({ "namespace": "metal", "name": name, "labels": { "pool": "ours" } });
        self.api
            .create(HOSTS, json!({ "metadata": metadata, "spec": { "online": false }, "status": state("available") }));
        self.api.patch(HOSTS, &format!("metal/{name}"), changes);
    }

    fn provider_beside(&self, others: Vec<Arc<WorkerMachine>>) -> Metal3Provider<'_> {
        let secrets = Secrets::within(&self.api.client(), "metal");
        Metal3Provider::new(&self.pool, secrets, Box::new(move || others.clone()), &self.reservations)
    }

    fn provider(&self) -> Metal3Provider<'_> {
        self.provider_beside(Vec::new())
    }

    fn spec(&self) -> Value {
        self.api.get(HOSTS, KEY).unwrap()["spec"].take()
    }

    /// Returns a machine whose status names the host that it chose.
    async fn choose(&self, name: &str, network_data: Option<&Value>) -> WorkerMachine {
        let mut machine = machine(name);
        let ClaimState::Claimed(claim) = self.provider().claim(&machine, network_data).await.unwrap() else {
            panic!("{name} got no host");
        };
        let (host, node_name) = (Some(claim.host), Some(name.to_owned()));
        machine.status = Some(MachineStatus { host, node_name, addresses: claim.addresses, ..Default::default() });
        machine
    }

    async fn start(&self, name: &str) -> WorkerMachine {
        let machine = self.choose(name, None).await;
        self.provider().start(&machine, "#!/bin/sh", None).await.unwrap();
        machine
    }

    async fn progress(&self, machine: &WorkerMachine) -> String {
        format!("{:?}", self.provider().provision_state(machine).await.unwrap())
    }

    /// Calls `release` a few times, as reconciles would, and returns its last result.
    async fn release(&self, machine: &WorkerMachine) -> String {
        for _ in 0..2 {
            let _ = self.provider().release(machine, "").await;
        }
        format!("{:?}", self.provider().release(machine, "").await)
    }
}

fn machine(name: &str) -> WorkerMachine {
    let template = json!({ "image": { "url": "https://a.example/disk", "checksum": "ab".repeat(32) } });
    let spec = json!({ "groupRef": { "name": "g" }, "clusterRef": { "name": "c" }, "join": {}, "template": template });
    let metadata = json!({ "namespace": "metal", "name": name, "uid": format!("uid-{name}") });
    serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
}

fn state(state: &str) -> Value {
    json!({ "provisioning": { "state": state } })
}

fn annotated(key: &str) -> Value {
    json!({ "metadata": { "annotations": { key: "" } } })
}

fn failing(state: &str, type_: &str, count: u8) -> Value {
    json!({ "status": {
        "provisioning": { "state": state }, "errorType": type_, "errorMessage": "no disk", "errorCount": count,
    }})
}

fn network(address: &str) -> Value {
    json!({ "links": [], "networks": [{ "ip_address": address }] })
}

fn cluster_api() -> Value {
    json!({ "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "Metal3Machine", "namespace": "metal", "name": "m" })
}

#[tokio::test(start_paused = true)]
async fn a_host_that_is_not_free_leaves_the_pool_exhausted() {
    for (changes, cause) in [
        (json!({ "metadata": { "labels": { "pool": "theirs" } } }), "matches hostSelector"),
        (json!({ "spec": { "consumerRef": cluster_api() } }), "1 in use"),
        (json!({ "spec": { "externallyProvisioned": true } }), "1 in use"),
        (json!({ "spec": { "image": { "url": "https://a.example/theirs" } } }), "1 with an image"),
        (json!({ "spec": { "customDeploy": { "method": "theirs" } } }), "1 with an image"),
        (json!({ "spec": { "userData": { "name": "theirs" } } }), "userData"),
        (json!({ "spec": { "metaData": { "name": "theirs" } } }), "metaData"),
        (annotated("baremetalhost.metal3.io/paused"), "1 paused"),
        (annotated("baremetalhost.metal3.io/detached"), "detached"),
        (annotated("capm3.metal3.io/unhealthy"), "1 marked unhealthy"),
        (annotated("capi.metal3.io/unhealthy"), "1 marked unhealthy"),
        (failing("available", "power management error", 1), "1 with an error"),
        (json!({ "status": state("inspecting") }), "1 not in the state"),
        (json!({ "status": null }), "1 not in the state"),
    ] {
        let site = Site::new(changes);
        let found = site.provider().claim(&machine("m"), None).await.unwrap();
        let is_named = matches!(&found, ClaimState::NoCapacity(NoCapacity::PoolExhausted(why)) if why.contains(cause));
        assert!(is_named, "{cause}: {found:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_is_not_offered_twice_before_it_is_claimed() {
    let site = Site::new(json!({}));
    let first = site.choose("first", None).await;
    let restarted = Site::on(site.api.clone());
    for provider in [site.provider(), restarted.provider_beside(vec![Arc::new(first)])] {
        let found = provider.claim(&machine("second"), None).await;
        assert!(matches!(found, Ok(ClaimState::NoCapacity(NoCapacity::PoolExhausted(_)))), "{found:?}");
    }
    assert!(site.api.calls(WRITES, "*").is_empty());
}

#[tokio::test(start_paused = true)]
async fn of_two_controllers_that_claim_at_once_only_one_keeps_the_host() {
    let one = Site::new(json!({}));
    let other = Site::on(one.api.clone());
    let (first, second) = join!(one.start("first"), other.start("second"));
    let mut codes: Vec<_> = one.api.calls("patch", HOSTS).iter().map(|call| call.code).collect();
    codes.sort_unstable();
    assert_eq!(codes, [Some(200), Some(409)]);
    let (winner, loser) = if one.spec()["consumerRef"]["name"] == "first" { (first, second) } else { (second, first) };
    let held = one.spec();
    assert!(one.progress(&winner).await.starts_with("InProgress"));
    assert_eq!(one.progress(&loser).await, "ClaimLost");
    assert_eq!(one.api.list("secrets").len(), 1);
    assert_eq!((one.release(&loser).await.as_str(), one.spec()), ("Ok(Done)", held));
}

#[tokio::test(start_paused = true)]
async fn a_claim_whose_answer_was_lost_is_found_and_not_repeated() {
    let site = Site::new(json!({}));
    let machine = site.choose("m", None).await;
    site.api.inject("patch", HOSTS, Fault::LoseAnswer);
    assert!(site.provider().start(&machine, "#!/bin/sh", None).await.is_err());
    assert!(site.progress(&machine).await.starts_with("InProgress"));
    assert_eq!(site.provider().start(&machine, "#!/bin/sh", None).await, Ok(()));
    assert_eq!(site.api.calls("patch", HOSTS).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_is_tried_again_writes_its_secret_only_if_that_has_changed() {
    let site = Site::new(json!({}));
    let machine = site.choose("m", None).await;
    site.api.inject("patch", HOSTS, Fault::Refuse(500));
    for (user_data, writes) in [("#!/bin/sh", 1), ("#!/bin/sh", 1), ("#!/bin/bash", 2)] {
        assert!(site.provider().start(&machine, user_data, None).await.is_err());
        assert_eq!(site.api.calls(WRITES, "secrets").len(), writes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_cluster_api_overwrites_is_given_up_and_only_ours_is_removed() {
    let image = json!({ "url": "https://a.example/theirs", "checksum": "cd", "checksumType": "md5" });
    let secret = json!({ "namespace": "metal", "name": "theirs" });
    for theirs in [
        json!({ "consumerRef": cluster_api(), "online": true }),
        json!({ "consumerRef": cluster_api(), "online": true, "image": image, "userData": secret }),
    ] {
        let site = Site::new(json!({}));
        let machine = site.start("m").await;
        site.api.patch(HOSTS, KEY, json!({ "spec": theirs, "status": state("provisioned") }));
        assert!(site.progress(&machine).await.contains("HostLost"));
        assert_eq!(site.release(&machine).await, "Ok(Done)");
        assert_eq!((site.spec(), site.api.list("secrets")), (theirs, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_that_races_with_another_claim_leaves_that_claim_alone() {
    let site = Site::new(json!({}));
    let (machine, provider) = (site.start("m").await, site.provider());
    let held = site.api.inject("patch", HOSTS, Fault::Hold);
    let theirs = json!({ "consumerRef": cluster_api(), "image": { "url": "https://a.example/theirs" } });
    let overwrite = async {
        sleep(std::time::Duration::from_secs(1)).await;
        site.api.edit(HOSTS, KEY, |host| host["spec"] = theirs.clone());
        held.lift();
    };
    assert!(matches!(join!(provider.release(&machine, ""), overwrite).0, Ok(ReleaseState::InProgress(_))));
    assert_eq!((site.release(&machine).await.as_str(), site.spec()), ("Ok(Done)", theirs));
}

#[tokio::test(start_paused = true)]
async fn each_state_has_its_step() {
    let status = |name| json!({ "status": state(name) });
    let retrying = json!({ "status": { "provisioning": { "state": "provisioning" }, "provisioningFailCount": 1 } });
    let mut detached = annotated("baremetalhost.metal3.io/detached");
    detached["status"] = state("provisioned");
    for (changes, deploying, releasing) in [
        (status("available"), "InProgress", "Ok(Done)"),
        (status("ready"), "InProgress", "Ok(Done)"),
        (status("preparing"), "InProgress", "Ok(InProgress"),
        (status("provisioning"), "InProgress", "Ok(InProgress"),
        (status("provisioned"), "Done", "Ok(InProgress"),
        (status("deprovisioning"), "DeployFailed", "Ok(InProgress"),
        (status("deleting"), "InProgress", "Ok(Done)"),
        (retrying, "DeployFailed", "Ok(InProgress"),
        (failing("provisioning", "provisioning error", 1), "DeployFailed", "Ok(InProgress"),
        (failing("deprovisioning", "provisioning error", 2), "no disk", "UndeployFailed"),
        (failing("available", "provisioning error", 6), "DeployFailed", "Ok(Done)"),
        (failing("provisioned", "power management error", 1), "Done", "Ok(InProgress"),
        (detached, "Done", "paused or detached"),
        (json!({ "spec": { "image": null } }), "HostLost", "Ok(Done)"),
        (json!({ "spec": { "consumerRef": null }, "status": state("provisioned") }), "Done", "Ok(InProgress"),
    ] {
        let site = Site::new(json!({}));
        let machine = site.start("m").await;
        site.api.patch(HOSTS, KEY, changes.clone());
        let found = [site.progress(&machine).await, site.release(&machine).await];
        assert!(found[0].contains(deploying) && found[1].contains(releasing), "{changes}: {found:?}");
        // The claim and the Secret last exactly as long as the release.
        let is_done = releasing == "Ok(Done)";
        let mut spec = site.spec();
        let has_claim = !kubeocean_translate::json::take(&mut spec, "consumerRef").is_null();
        assert_eq!((has_claim, site.api.list("secrets").is_empty()), (!is_done, is_done), "{changes}");
        assert_eq!(spec, json!({ "online": false }));
    }
}

#[tokio::test(start_paused = true)]
async fn failures_from_before_the_claim_do_not_count() {
    let site = Site::new(json!({ "status": { "provisioningFailCount": 2 } }));
    let machine = site.start("m").await;
    for (count, expected) in [(2, "InProgress"), (0, "InProgress"), (1, "Failed"), (3, "Failed")] {
        site.api.patch(HOSTS, KEY, json!({ "status": { "provisioningFailCount": count } }));
        assert!(site.progress(&machine).await.starts_with(expected), "{count}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_that_is_replaced_under_its_name_is_not_the_one_that_was_chosen() {
    let site = Site::new(json!({}));
    let machine = site.start("m").await;
    site.api.delete(HOSTS, KEY);
    site.add("a", json!({}));
    assert_eq!([site.progress(&machine).await, site.release(&machine).await], ["ClaimLost", "Ok(Done)"]);
    assert_eq!((site.spec(), site.api.list("secrets")), (json!({ "online": false }), vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_hosts_own_network_data_wins_and_outlasts_the_machine() {
    let (of_group, own) = (network("192.0.2.1"), json!({ "name": "own" }));
    for (spec, key, of_group, address, secret) in [
        (json!({}), "networkData", Some(&of_group), "192.0.2.1", Some("m-uid-m")),
        (json!({ "networkData": own }), "networkData", Some(&of_group), "192.0.2.2", Some("own")),
        (json!({ "networkData": own }), "value", None, "192.0.2.2", Some("own")),
        (json!({ "preprovisioningNetworkDataName": "own" }), "networkData", None, "192.0.2.2", None),
        (json!({ "preprovisioningNetworkDataName": "own" }), "value", Some(&of_group), "192.0.2.1", Some("m-uid-m")),
    ] {
        let site = Site::new(json!({ "spec": spec }));
        let data = json!({ key: ByteString(network("192.0.2.2").to_string().into_bytes()) });
        site.api.create("secrets", json!({ "metadata": { "namespace": "metal", "name": "own" }, "data": data }));
        let (before, machine) = (site.spec(), site.choose("m", of_group).await);
        site.provider().start(&machine, "#!/bin/sh", of_group).await.unwrap();
        assert_eq!(machine.status.as_ref().unwrap().addresses, [address]);
        assert_eq!(site.spec()["networkData"]["name"].as_str(), secret);
        assert_eq!((site.release(&machine).await.as_str(), site.spec()), ("Ok(Done)", before));
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_host_spoils_no_other() {
    let site = Site::new(json!({ "spec": { "networkData": { "name": "absent" } } }));
    site.add("unreadable", json!({ "spec": { "consumerRef": "text" } }));
    let found = format!("{:?}", site.provider().claim(&machine("m"), None).await);
    assert!(found.contains("HostsUnusable") && found.contains("BareMetalHost a: the Secret absent"), "{found}");
    site.add("good", json!({}));
    assert_eq!(site.choose("m", None).await.host().unwrap().name, "good");
}
