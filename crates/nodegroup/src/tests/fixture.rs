//! One cluster that holds the controller, a WorkerCluster for itself, and the NodeGroup `pool`.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kubeocean_api::nodegroup::{NodeGroup, WorkerMachine, group::GroupStatus, machine::MachineStatus};
use kubeocean_fake_api::{FakeApi, Fault};
use kubeocean_runtime::clock;
use kubeocean_translate::json;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    task::{LocalSet, spawn_local},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::provider::{FakeProvider, Pool};
use crate::{object::ObjectExt, state::Context};

const NAMESPACE: &str = "machines";
const GROUP: &str = "machines/pool";
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

pub fn key(machine: &str) -> String {
    format!("{NAMESPACE}/{machine}")
}

pub struct Fixture {
    pub api: FakeApi,
    pub pool: Arc<Mutex<Pool>>,
    controller: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Fixture {
    /// Starts the controller with a pool of `hosts` hosts and a group with this spec, and runs `test`.
    pub async fn run(hosts: usize, mut spec: Value, test: impl AsyncFnOnce(&Self)) {
        clock::set_for_test("2027-01-04T00:00:00Z".parse().unwrap());
        let api = FakeApi::new(clock::now);
        let ca = json!({ "namespace": "kube-public", "name": "kube-root-ca.crt" });
        api.create("configmaps", json!({ "metadata": ca, "data": { "ca.crt": "the CA" } }));
        let cluster = json!({ "apiServer": "https://198.51.100.1:6443", "join": { "kubeadm": {} } });
        (spec["clusterRef"], spec["provider"]) = (json!({ "name": "own" }), json!({}));
        for (resource, name, spec) in [("workerclusters", "own", cluster), ("nodegroups", "pool", spec)] {
            api.create(resource, json!({ "metadata": { "namespace": NAMESPACE, "name": name }, "spec": spec }));
        }
        let pool = Arc::new(Mutex::new(Pool { holders: vec![None; hosts], ..Pool::default() }));
        let fixture = Self { api, pool, controller: Mutex::default() };
        let run = async {
            fixture.restart_controller();
            test(&fixture).await;
            assert!(!fixture.controller.lock().as_ref().unwrap().is_finished(), "the controller has panicked");
        };
        LocalSet::new().run_until(run).await;
    }

    /// Stops the controller wherever it is, as a crash would, and starts a new one.
    pub fn restart_controller(&self) {
        let context = Context::new(self.api.client_as("", NAMESPACE), Box::new(FakeProvider(self.pool.clone())));
        let controller = spawn_local(async move { crate::run_reconcilers(&context, &[]).await });
        *self.controller.lock() = Some(AbortOnDropHandle::new(controller));
    }

    /// Waits for up to an hour of test time, and returns how long it took.
    pub async fn until(&self, what: &str, mut is_done: impl FnMut() -> bool) -> Duration {
        let began = Instant::now();
        while !is_done() {
            assert!(began.elapsed() < minutes(60), "timed out waiting for {what}: {:#?}", self.group_status());
            sleep(POLL_INTERVAL).await;
        }
        began.elapsed()
    }

    /// Waits until the group's `Ready` condition is about its current spec and has this reason. Returns its message.
    pub async fn until_group_is(&self, reason: &str) -> String {
        self.until(reason, || self.is_group(reason)).await;
        ready_condition(&self.group_status().conditions).unwrap().message.clone()
    }

    pub fn is_group(&self, reason: &str) -> bool {
        let group = self.group();
        let ready = group.status.as_ref().and_then(|status| ready_condition(&status.conditions));
        ready.is_some_and(|ready| ready.reason == reason && ready.observed_generation == group.metadata.generation)
    }

    /// Registers a Ready Node for each machine that has been started, until the group is Ready. Returns the machines.
    pub async fn join_all(&self) -> Vec<String> {
        self.until("the group to be Ready", || {
            self.register_started_nodes();
            self.is_group("Ready")
        })
        .await;
        self.machines()
    }

    pub fn register_started_nodes(&self) {
        for name in self.machines() {
            let is_started = self.pool.lock().starts.iter().any(|(started, _)| *started == name);
            if is_started && self.machine_status(&name).join_time.is_none() && self.api.get("nodes", &name).is_none() {
                self.api.create("nodes", json!({ "metadata": { "name": name }, "status": node_status("True") }));
            }
        }
    }

    /// Sets the status of a Node's `Ready` condition.
    pub fn set_node_ready(&self, name: &str, status: &str) {
        self.api.patch("nodes", name, json!({ "status": node_status(status) }));
    }

    pub fn create_pod(&self, name: &str, node: &str) {
        self.api
            .create("pods", json!({ "metadata": { "namespace": "team", "name": name }, "spec": { "nodeName": node } }));
    }

    /// Makes every eviction fail as it does under a disruption budget.
    pub fn block_evictions(&self) -> kubeocean_fake_api::Injection {
        self.api.inject("create", "pods/eviction", Fault::RefuseWith(429, "The disruption budget keep-one needs it"))
    }

    pub fn patch_group(&self, spec: Value) {
        self.api.patch("nodegroups", GROUP, json!({ "spec": spec }));
    }

    fn group(&self) -> NodeGroup {
        serde_json::from_value(self.api.get("nodegroups", GROUP).unwrap()).unwrap()
    }

    pub fn group_status(&self) -> GroupStatus {
        self.group().status.unwrap_or_default()
    }

    /// Returns the names of all WorkerMachines, sorted.
    pub fn machines(&self) -> Vec<String> {
        let name = |machine| serde_json::from_value::<WorkerMachine>(machine).unwrap().name().to_owned();
        self.api.list("workermachines").into_iter().map(name).collect()
    }

    pub fn machine_status(&self, name: &str) -> MachineStatus {
        let machine = self.api.get("workermachines", &key(name)).unwrap();
        serde_json::from_value::<WorkerMachine>(machine).unwrap().status.unwrap_or_default()
    }

    /// Returns the names of the machines that the controller has deleted, in that order.
    pub fn deleted_machines(&self) -> Vec<String> {
        self.api.calls("delete", "workermachines").into_iter().map(|call| call.name).collect()
    }

    pub fn has_event(&self, reason: &str) -> bool {
        self.api.list("events").iter().any(|event| event["reason"] == reason)
    }

    pub fn assert_nothing_is_left(&self) {
        for resource in ["workermachines", "nodes", "secrets"] {
            assert_eq!(self.api.list(resource), [Value::Null; 0]);
        }
        assert_eq!(self.pool.lock().holders.iter().flatten().count(), 0);
    }
}

fn ready_condition(conditions: &[Condition]) -> Option<&Condition> {
    conditions.iter().find(|condition| condition.type_ == "Ready")
}

fn node_status(ready: &str) -> Value {
    let ready = json!({ "type": "Ready", "status": ready, "lastTransitionTime": json::time(clock::now()) });
    json!({ "conditions": [ready], "allocatable": { "cpu": "4", "memory": "8Gi", "pods": "110" } })
}
