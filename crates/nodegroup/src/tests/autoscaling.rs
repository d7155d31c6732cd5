//! A group chooses its size from the pods in its cluster, and from what borrowers write in its offers.

use jiff::SignedDuration;
use kubeocean_api::nodegroup::{SCALE_DOWN_ANNOTATION, autoscaling::AutoscalingStatus};
use kubeocean_fake_api::{Fault, WRITES};
use kubeocean_runtime::clock;
use kubeocean_translate::json;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::fixture::{Fixture, key, minutes, seconds};

const OFFERS: &str = "capacityoffers";
const MOUNT: &str = "lent";

fn spec(mut autoscaling: Value) -> Value {
    (autoscaling["max"], autoscaling["capacity"]) = (json!(5), json!({ "cpu": 4, "memory": "8Gi" }));
    json!({ "autoscaling": autoscaling })
}

impl Fixture {
    fn autoscaled(&self) -> AutoscalingStatus {
        self.group_status().autoscaling.unwrap_or_default()
    }

    /// The pod waits unless `spec` names its node.
    fn add_pod(&self, key: &str, cpu: u8, mut spec: Value) {
        let (namespace, name) = key.split_once('/').unwrap();
        spec["containers"] = json!([{ "resources": { "requests": { "cpu": cpu.to_string() } } }]);
        let scheduled = json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
        let metadata = json!({ "namespace": namespace, "name": name });
        self.api.create("pods", json!({ "metadata": metadata, "spec": spec, "status": { "conditions": [scheduled] } }));
    }

    fn bind(&self, pod: &str, node: &str) {
        self.api.patch("pods", pod, json!({ "spec": { "nodeName": node } }));
    }

    async fn grow_to(&self, size: u16) -> Vec<String> {
        self.until("the size", || self.autoscaled().size == size && self.machines().len() == usize::from(size)).await;
        self.join_all().await
    }

    fn is_cordoned(&self, node: &str) -> bool {
        self.api.get("nodes", node).unwrap()["spec"]["unschedulable"] == true
    }

    /// The test starts at midnight, and the policy lends half of each node from 01:00 to 02:59.
    fn lend(&self) {
        let claim = json!({ "kubeocean.io/binding-name": "batch", "kubeocean.io/binding-uid": "1" });
        let anchor = json!({ "namespace": MOUNT, "name": "kubeocean-anchor", "annotations": claim });
        self.api.create("configmaps", json!({ "metadata": anchor }));
        let spec = json!({
            "cluster": "batch", "timeWindows": [{ "start": "01:00", "end": "02:59" }],
            "resourceLimits": [{ "resource": "cpu", "percent": 50 }],
        });
        let status = json!({ "mountNamespace": MOUNT, "phase": "Active" });
        self.api.create(
            "resourceleasingpolicies",
            json!({ "metadata": { "name": "night" }, "spec": spec, "status": status }),
        );
    }

    /// Answers the one offer with pods of one CPU each.
    fn demand(&self, count: u32, valid_minutes: i64) {
        let [offer] = self.api.list(OFFERS).try_into().unwrap();
        let expires = json::time(clock::now() + SignedDuration::from_mins(valid_minutes));
        let status =
            json!({ "expires": expires, "shapes": [{ "id": "a", "count": count, "requests": { "cpu": "1" } }] });
        self.api.patch(
            OFFERS,
            &format!("{MOUNT}/{}", json::text(&offer["metadata"]["name"])),
            json!({ "status": status }),
        );
    }

    async fn until_offered(&self) {
        sleep(minutes(59)).await;
        assert_eq!(self.api.list(OFFERS).len(), 0, "{:?}", self.autoscaled());
        self.until("an offer", || self.api.list(OFFERS).len() == 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_grows_for_waiting_pods_and_removes_only_the_machine_that_stays_empty() {
    Fixture::run(5, spec(json!({})), async |test| {
        ["team/a", "team/b", "team/c"].iter().for_each(|pod| test.add_pod(pod, 2, json!({})));
        test.add_pod("team/elsewhere", 1, json!({ "nodeSelector": { "zone": "b" } }));
        let [first, second] = test.grow_to(2).await.try_into().unwrap();
        let change = test.autoscaled().last_change.unwrap();
        assert_eq!((change.from, change.to), (0, 2));
        assert!(change.message.starts_with("no node has room for 3 pods, such as team/"), "{}", change.message);
        [("team/a", &first), ("team/b", &first), ("team/c", &second)]
            .iter()
            .for_each(|(pod, node)| test.bind(pod, node));

        sleep(minutes(1)).await;
        test.api.clear_calls();
        sleep(minutes(30)).await;
        let calls = test.api.calls(&format!("get list {WRITES}"), "*");
        assert_eq!(calls.iter().find(|call| call.resource != "subjectaccessreviews").map(|call| &call.resource), None);
        assert_eq!(test.autoscaled().reason, "PodsDoNotFit");

        test.api.delete_now("pods", "team/c");
        sleep(minutes(8)).await;
        // This pod is gone again before the next plan.
        test.create_pod("brief", &second);
        test.api.delete_now("pods", "team/brief");
        let waited = test.until("the machine to go", || test.machines() == [first.clone()]).await;
        assert!((minutes(10)..minutes(11)).contains(&waited), "{waited:?}");
        assert_eq!((test.deleted_machines(), test.is_cordoned(&first)), (vec![second], false));
        assert!(test.has_event("ScaledUp") && test.has_event("ScaledDown"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_node_is_measured_without_its_daemons_and_remembered_at_zero() {
    Fixture::run(5, json!({ "autoscaling": { "max": 5 } }), async |test| {
        test.add_pod("team/first", 1, json!({}));
        let [node] = test.grow_to(1).await.try_into().unwrap();
        test.api.delete_now("pods", "team/first");
        test.create_pod("daemon", &node);
        let owner =
            json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "a", "controller": true });
        let containers = json!([{ "resources": { "requests": { "cpu": "1" } } }]);
        test.api.patch(
            "pods",
            "team/daemon",
            json!({ "metadata": { "ownerReferences": [owner] }, "spec": { "containers": containers } }),
        );
        test.until("the group to be empty", || test.machines().is_empty()).await;
        test.restart_controller();
        ["team/a", "team/b", "team/c"].iter().for_each(|pod| test.add_pod(pod, 2, json!({})));
        test.grow_to(3).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_lands_as_its_node_is_cordoned_keeps_the_node_even_if_the_watch_is_behind() {
    Fixture::run(1, spec(json!({})), async |test| {
        test.add_pod("team/a", 1, json!({}));
        let [node] = test.grow_to(1).await.try_into().unwrap();
        test.api.delete_now("pods", "team/a");
        test.until("the cordon", || test.is_cordoned(&node)).await;
        test.api.pause_watches("pods");
        test.create_pod("late", &node);
        sleep(seconds(30)).await;
        test.api.resume_watches("pods");
        test.until("the cordon to be lifted", || !test.is_cordoned(&node)).await;
        assert!(test.api.get("nodes", &node).unwrap()["metadata"]["annotations"][SCALE_DOWN_ANNOTATION].is_null());
        assert_eq!((test.autoscaled().size, test.deleted_machines().len()), (1, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_refused_pod_adds_no_second_machine_after_a_restart_but_does_after_an_edit() {
    Fixture::run(5, spec(json!({})), async |test| {
        test.add_pod("team/stuck", 1, json!({}));
        test.grow_to(1).await;
        test.until("the machine to go", || test.machines().is_empty()).await;
        test.restart_controller();
        sleep(minutes(120)).await;
        let status = test.autoscaled();
        assert_eq!((test.pool.lock().starts.len(), status.reason.as_str()), (1, "PodsRefused"));
        assert!(status.message.contains("team/stuck"), "{}", status.message);
        test.patch_group(json!({ "autoscaling": { "max": 4 } }));
        test.grow_to(1).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn turning_autoscaling_on_and_off_disturbs_no_busy_machine() {
    Fixture::run(3, json!({ "count": 2 }), async |test| {
        let [busy, idle] = test.join_all().await.try_into().unwrap();
        assert_eq!(test.api.calls("list watch", "pods").len(), 0, "pods are watched only for autoscaling");
        test.create_pod("a", &busy);
        test.patch_group(json!({ "count": null, "autoscaling": { "max": 3 } }));
        test.until("the cordon", || test.is_cordoned(&idle)).await;
        test.patch_group(json!({ "count": 2, "autoscaling": null }));
        test.until("the status to be cleared", || test.group_status().autoscaling.is_none()).await;
        assert_eq!((test.is_cordoned(&idle), test.deleted_machines().len()), (false, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_schedule_raises_the_minimum_and_a_machine_put_on_hold_stays() {
    let schedules = json!([{ "min": 2, "start": "00:30", "end": "00:59" }]);
    Fixture::run(2, spec(json!({ "schedules": schedules })), async |test| {
        let waited = test.until("growth", || test.autoscaled().size == 2).await;
        assert!((minutes(30)..minutes(31)).contains(&waited), "{waited:?}");
        let [_, held] = test.grow_to(2).await.try_into().unwrap();
        test.api.patch(
            "workermachines",
            &key(&held),
            json!({ "metadata": { "annotations": { "kubeocean.io/hold": "" } } }),
        );
        sleep(minutes(60)).await;
        assert_eq!(test.machines(), [held]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn without_permission_to_watch_pods_the_group_keeps_its_size_and_says_why() {
    Fixture::run(2, json!({ "count": 2 }), async |test| {
        test.join_all().await;
        let _refusal = test.api.inject("list watch", "pods", Fault::RefuseWith(403, "forbidden"));
        test.patch_group(json!({ "count": 0, "autoscaling": { "max": 3 } }));
        sleep(minutes(30)).await;
        let status = test.autoscaled();
        assert_eq!((test.machines().len(), status.reason.as_str()), (2, "PermissionMissing"));
        assert!(status.message.contains("upgrade the kubeocean-nodegroup chart"), "{}", status.message);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_borrower_is_offered_its_lease_while_the_window_outlasts_a_join_and_never_passes_the_cap() {
    Fixture::run(5, spec(json!({ "borrowed": { "max": 3 } })), async |test| {
        test.lend();
        test.until_offered().await;
        assert_eq!(test.api.list(OFFERS)[0]["spec"]["lease"]["cpu"], "2");
        test.demand(3, 3);
        test.grow_to(2).await;
        test.demand(1_000_000, 3);
        (0..9).for_each(|name| test.add_pod(&format!("{MOUNT}/unmarked{name}"), 4, json!({})));
        test.grow_to(3).await;
        sleep(minutes(1)).await;
        let status = test.autoscaled();
        assert_eq!((status.size, status.borrowed, status.reason.as_str()), (3, 3, "AtBorrowedMaximum"));

        test.until("the expired demand's machines to go", || test.machines().is_empty()).await;
        sleep(minutes(30)).await;
        test.until("the offer to end", || test.api.list(OFFERS).is_empty()).await;
        assert_eq!(clock::now().strftime("%H:%M").to_string(), "02:30");
        sleep(seconds(1)).await;
        assert!(test.autoscaled().borrowers.unwrap().contains("lending ends at 2027-01-04T03:00:00Z"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn demand_that_claims_to_last_long_is_void_and_a_pause_or_a_deletion_ends_the_offer() {
    Fixture::run(5, spec(json!({ "borrowed": { "max": 3 } })), async |test| {
        test.lend();
        test.until_offered().await;
        test.demand(3, 600);
        sleep(minutes(5)).await;
        assert_eq!(test.autoscaled().size, 0);

        test.api.create("leasepauses", json!({ "metadata": { "name": "now" }, "spec": {} }));
        assert!(test.until("the offer to end", || test.api.list(OFFERS).is_empty()).await < seconds(10));
        test.api.delete("leasepauses", "now");
        test.until("an offer", || test.api.list(OFFERS).len() == 1).await;
        test.api.delete("nodegroups", &key("pool"));
        test.restart_controller();
        test.until("the group to go", || test.api.list("nodegroups").is_empty()).await;
        assert_eq!(test.api.list(OFFERS).len(), 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_group_that_has_not_opted_in_makes_no_offer_and_reads_no_policy() {
    Fixture::run(5, spec(json!({})), async |test| {
        test.lend();
        sleep(minutes(90)).await;
        assert_eq!(test.api.calls("list watch create", "capacityoffers resourceleasingpolicies").len(), 0);
        assert_eq!(test.autoscaled().reason, "Steady");
    })
    .await;
}
