//! The real manager on two in-memory API servers, with a paused clock. The tests play the kubelet and the syncer.

use std::time::Duration;

use kubeocean_api::keys::{annotation, finalizer, label};
use kubeocean_fake_api::{FakeApi, Fault, WRITES};
use kubeocean_runtime::clock;
use kubeocean_translate::json;
use serde_json::{Value, json};
use tokio::{
    task::LocalSet,
    time::{Instant, sleep},
};

use crate::{manifests::Templates, run_controllers, state::Manager};

const BINDINGS: &str = "clusterbindings";
const BINDING: &str = "example";
const SYSTEM: &str = "kubeocean-system";
const ANCHOR: &str = "kubeocean-worker/kubeocean-anchor";
const FOREIGN: &str = "example.com/backup";
/// Far below the interval of the manager's probe, so that only a trigger can explain what happens within it.
const MOMENT: Duration = Duration::from_millis(500);

struct World {
    computing: FakeApi,
    worker: FakeApi,
}

/// Runs a test against a binding that is Ready, and has a syncer's finalizer and two vnodes.
async fn with_bound_worker(test: impl AsyncFnOnce(&World)) {
    clock::set_for_test("2027-01-04T12:00:00Z".parse().unwrap());
    let world = World { computing: FakeApi::new(clock::now), worker: FakeApi::new(clock::now) };
    let worker_client = world.worker.client();
    let manager = Manager::new(
        world.computing.client(),
        Templates::minimal(),
        Box::new(move |_| Box::pin(std::future::ready(Ok(worker_client.clone())))),
    );
    let tasks = LocalSet::new();
    tasks.spawn_local(run_controllers(manager));
    tasks.spawn_local(collect_garbage(world.computing.clone()));
    let run = async {
        world.bind().await;
        test(&world).await;
    };
    tasks.run_until(run).await;
}

/// Plays the garbage collector, which ends a foreground deletion.
async fn collect_garbage(computing: FakeApi) {
    let mut changes = computing.changes("deployments");
    while changes.recv().await.is_some() {
        for deleted in computing.list("deployments").iter().filter(|found| found["metadata"]["finalizers"].is_array()) {
            let key = format!("{SYSTEM}/{}", json::text(&deleted["metadata"]["name"]));
            computing.patch("deployments", &key, json!({ "metadata": { "finalizers": null } }));
        }
    }
}

impl World {
    async fn bind(&self) {
        for name in ["kube-system", "kubeocean-worker"] {
            self.worker.create("namespaces", json!({ "metadata": { "name": name } }));
        }
        let anchor = json!({ "namespace": "kubeocean-worker", "name": "kubeocean-anchor" });
        self.worker.create("configmaps", json!({ "metadata": anchor }));
        let cluster = json!({ "server": "https://worker.invalid", "certificate-authority-data": "Q0E=" });
        let kubeconfig = json!({
            "clusters": [{ "name": "w", "cluster": cluster }],
            "users": [{ "name": "u", "user": { "token": "t" } }],
            "contexts": [{ "name": "c", "context": { "cluster": "w", "user": "u" } }],
        });
        let secret = json!({ "namespace": SYSTEM, "name": "kubeconfig" });
        self.computing
            .create("secrets", json!({ "metadata": secret, "stringData": { "kubeconfig": kubeconfig.to_string() } }));
        let binding = self.computing.create(
            BINDINGS,
            json!({ "metadata": { "name": BINDING }, "spec": { "clusterID": "cls", "secretRef": secret } }),
        );
        self.until("the servers to be deployed", || self.ready()["reason"] == "Initializing").await;

        for component in ["syncer", "proxier"] {
            let labels = json!({ label::BINDING_UID: binding["metadata"]["uid"], label::COMPONENT: component });
            let metadata = json!({ "namespace": SYSTEM, "name": component, "labels": labels });
            let status = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
            self.computing.create("pods", json!({ "metadata": metadata, "spec": {}, "status": status }));
        }
        self.add_finalizer(BINDINGS, BINDING, finalizer::SYNCER);
        for (name, cluster_id, binding) in
            [("vnode-1", "cls", BINDING), ("vnode-2", "cls", BINDING), ("other", "x", "x")]
        {
            let metadata = json!({
                "name": name, "finalizers": [finalizer::VNODE], "annotations": { annotation::NODE_NAME: name },
                "labels": { label::CLUSTER_ID: cluster_id, label::CLUSTER_BINDING: binding },
            });
            self.computing.create("nodes", json!({ "metadata": metadata }));
        }
        self.computing.create("nodes", json!({ "metadata": { "name": "real" } }));
        self.until("the binding to be Ready", || self.ready()["status"] == "True").await;
    }

    /// Waits for a condition, and returns how long that took on the test clock.
    async fn until(&self, what: &str, is_met: impl Fn() -> bool) -> Duration {
        let started = Instant::now();
        while !is_met() {
            assert!(started.elapsed().as_secs() < 600, "gave up waiting for {what}: {}", self.binding());
            sleep(Duration::from_millis(20)).await;
        }
        started.elapsed()
    }

    async fn until_ready_says(&self, text: &str) -> Duration {
        self.until(text, || json::text(&self.ready()["message"]).contains(text)).await
    }

    async fn until_unbound(&self) -> Duration {
        self.until("the binding to go", || self.binding().is_null()).await
    }

    fn binding(&self) -> Value {
        self.computing.get(BINDINGS, BINDING).unwrap_or_default()
    }

    fn condition(&self, type_: &str) -> Value {
        json::find(&self.binding()["status"]["conditions"], "type", type_).clone()
    }

    fn ready(&self) -> Value {
        self.condition("Ready")
    }

    fn names(&self, resource: &str) -> Vec<String> {
        self.computing.list(resource).iter().map(|object| json::text(&object["metadata"]["name"]).to_owned()).collect()
    }

    fn claim(&self) -> Value {
        self.worker.get("configmaps", ANCHOR).unwrap()["metadata"]["annotations"][annotation::BINDING_NAME].clone()
    }

    fn add_finalizer(&self, resource: &str, key: &str, name: &str) {
        self.computing.edit(resource, key, |object| {
            let finalizers = &mut object["metadata"]["finalizers"];
            *finalizers = json::items(finalizers).cloned().chain([name.into()]).collect();
        });
    }

    fn remove_finalizer(&self, resource: &str, key: &str, name: &str) {
        self.computing.edit(resource, key, |object| {
            object["metadata"]["finalizers"].as_array_mut().unwrap().retain(|present| present != name);
        });
    }

    fn set_syncer_condition(&self, type_: &str, status: &str, message: &str) {
        self.computing.edit(BINDINGS, BINDING, |binding| {
            let conditions = binding["status"]["conditions"].as_array_mut().unwrap();
            conditions.retain(|condition| condition["type"] != type_);
            conditions.push(json!({
                "type": type_, "status": status, "reason": "Test", "message": message,
                "lastTransitionTime": json::time(clock::now()),
            }));
        });
    }

    fn break_syncer_image(&self) {
        let state = json!({ "waiting": { "reason": "ImagePullBackOff", "message": "no such image" } });
        let status = json!({ "conditions": [], "containerStatuses": [{ "name": "syncer", "state": state }] });
        self.computing.patch("pods", &format!("{SYSTEM}/syncer"), json!({ "status": status }));
    }

    fn abandon(&self) {
        let annotations = json!({ annotation::ABANDON_WORKER: "true" });
        self.computing.patch(BINDINGS, BINDING, json!({ "metadata": { "annotations": annotations } }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_ready_binding_is_claimed_and_deployed_and_then_causes_no_write() {
    with_bound_worker(async |world| {
        assert_eq!(world.claim(), BINDING);
        assert_eq!(world.names("deployments"), ["kubeocean-proxier-cls", "kubeocean-syncer-cls"]);
        sleep(MOMENT).await;
        [&world.computing, &world.worker].iter().for_each(|server| server.clear_calls());

        sleep(Duration::from_secs(300)).await;
        assert_eq!(world.computing.calls(WRITES, "*").len(), 0);
        assert_eq!(world.worker.calls(WRITES, "configmaps").len(), 0);
        assert!((29..=30).contains(&world.worker.calls("create", "selfsubjectrulesreviews").len()));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_syncer_that_cannot_watch_fails_its_binding_until_it_can() {
    with_bound_worker(async |world| {
        world.set_syncer_condition("CachesSynced", "False", "cannot list pods: forbidden");
        assert!(world.until_ready_says("cannot list pods: forbidden").await < MOMENT);
        assert_eq!(world.binding()["status"]["phase"], "Failed");
        for condition in [world.ready(), world.condition("SyncerReady")] {
            assert_eq!([&condition["status"], &condition["message"]], ["False", "cannot list pods: forbidden"]);
        }

        sleep(Duration::from_secs(2)).await;
        world.set_syncer_condition("CachesSynced", "True", "");
        assert!(world.until("Ready", || world.binding()["status"]["phase"] == "Ready").await < MOMENT);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_unbinding_waits_for_the_syncer_and_repeats_what_that_waits_for() {
    with_bound_worker(async |world| {
        world.computing.delete(BINDINGS, BINDING);
        world.until_ready_says("stopping the leased pods").await;
        world.set_syncer_condition("CleanedUp", "False", "the pod a has the finalizer b");
        assert!(world.until_ready_says("the pod a has the finalizer b").await < MOMENT);
        sleep(Duration::from_secs(300)).await;
        assert_eq!((world.names("nodes").len(), world.names("deployments").len()), (4, 2));
        assert_eq!(world.claim(), BINDING);

        world.remove_finalizer(BINDINGS, BINDING, finalizer::SYNCER);
        world.until_unbound().await;
        assert_eq!(world.claim(), Value::Null);
        assert_eq!(["deployments", "services", "secrets"].map(|kind| world.names(kind)).concat(), ["kubeconfig"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_broken_syncer_blocks_an_unbinding_until_the_worker_is_abandoned() {
    with_bound_worker(async |world| {
        world.break_syncer_image();
        world.computing.delete(BINDINGS, BINDING);
        world.until_ready_says("cannot run: the pod syncer is ImagePullBackOff: no such image").await;
        assert_eq!(world.ready()["reason"], "UnbindBlocked");
        sleep(Duration::from_secs(300)).await;
        assert_eq!(world.names("nodes").len(), 4);

        world.abandon();
        assert!(world.until_unbound().await < MOMENT);
        assert_eq!(world.names("nodes"), ["other", "real"]);
        assert!(world.computing.list("events").iter().any(|event| event["reason"] == "WorkerAbandoned"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_syncer_that_shows_no_failure_gets_a_minute_from_the_abandonment() {
    with_bound_worker(async |world| {
        world.worker.inject("*", "*", Fault::Disconnect);
        world.computing.delete(BINDINGS, BINDING);
        world.until_ready_says(annotation::ABANDON_WORKER).await;
        sleep(Duration::from_secs(300)).await;

        world.abandon();
        assert!(world.until_ready_says("the worker is abandoned").await < MOMENT);
        assert!((59..=70).contains(&world.until_unbound().await.as_secs()));
        assert_eq!(world.names("nodes"), ["other", "real"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_annotation_alone_removes_nothing() {
    with_bound_worker(async |world| {
        world.break_syncer_image();
        world.abandon();
        sleep(Duration::from_secs(300)).await;
        assert_eq!(world.computing.calls("*", "nodes").len(), 0);
        assert_eq!(world.ready()["reason"], "SyncerFailed");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_abandonment_names_each_refusal_and_foreign_finalizer_that_it_waits_for() {
    with_bound_worker(async |world| {
        world.add_finalizer("nodes", "vnode-2", FOREIGN);
        world.add_finalizer(BINDINGS, BINDING, FOREIGN);
        let refusal = world.computing.inject("delete", "nodes", Fault::RefuseWith(403, "a webhook denies it"));
        world.break_syncer_image();
        world.abandon();
        world.computing.delete(BINDINGS, BINDING);
        world.until_ready_says("a webhook denies it").await;

        refusal.lift();
        world.until_ready_says("the vnode vnode-2 is held by the finalizer example.com/backup").await;
        assert_eq!(world.names("nodes"), ["other", "real", "vnode-2"]);

        world.remove_finalizer("nodes", "vnode-2", FOREIGN);
        world.until_ready_says("the binding is held by the finalizer example.com/backup").await;
        assert_eq!(world.binding()["metadata"]["finalizers"], json!([FOREIGN]));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_abandonment_survives_losing_the_answer_to_each_write() {
    with_bound_worker(async |world| {
        let mut seen = std::collections::HashSet::new();
        let losses = world.computing.inject(WRITES, "*", Fault::LoseAnswer);
        let losses = losses.when(move |call| seen.insert((call.verb, call.resource.clone(), call.key())));
        world.break_syncer_image();
        world.abandon();
        world.computing.delete(BINDINGS, BINDING);
        world.until_unbound().await;
        assert!(losses.hits() >= 8);
        assert_eq!(world.names("nodes"), ["other", "real"]);
        assert_eq!(["deployments", "services", "secrets"].map(|kind| world.names(kind)).concat(), ["kubeconfig"]);
    })
    .await;
}
