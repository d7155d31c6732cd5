//! A test's own namespace, and pods in it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU32, Ordering},
};

use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    command::Program,
    lab::COMPUTING,
    object::{Fields, merged},
    recovery, wait,
};

pub const IMAGE: &str = "busybox:1.37";
/// Runs until told to stop, and then stops at once.
pub const IDLE: &str = "trap 'exit 0' TERM; sleep 86400 & wait";

/// Deleted when dropped. If its test failed, it first prints its pods and Events, and frees those that the test held.
pub struct Namespace {
    pub cluster: &'static Cluster,
    pub name: String,
}

/// A pod template for `node`, whether real or a vnode, with `changes` laid over it.
pub fn template(node: &str, changes: Value) -> Value {
    let spec = json!({
        "nodeSelector": { "kubernetes.io/hostname": node },
        "tolerations": [{ "key": "kubeocean.io/vnode", "operator": "Exists" }],
        "containers": [{ "name": "main", "image": IMAGE, "command": ["sh", "-c", IDLE] }],
    });
    merged(json!({ "spec": spec }), changes)
}

/// Changes to a pod's spec that give its container these requests.
pub fn requesting(requests: Value) -> Value {
    json!({ "containers": [{ "resources": { "requests": requests } }] })
}

/// Changes to a pod's spec that make it run a script once.
pub fn script(text: &str) -> Value {
    json!({ "restartPolicy": "Never", "containers": [{ "command": ["sh", "-c", text] }] })
}

impl Namespace {
    pub fn new() -> Self {
        Self::within(&COMPUTING)
    }

    pub fn within(cluster: &'static Cluster) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        // By this label, own-clusters.sh finds those of an interrupted run.
        let metadata = json!({ "name": name, "labels": { "example.com/kubeocean-test": "true" } });
        cluster.create(&json!({ "kind": "Namespace", "metadata": metadata }));
        let namespace = Self { cluster, name };
        namespace.until("serviceaccounts", "default", Value::is_object);
        namespace.until("configmaps", "kube-root-ca.crt", Value::is_object);
        namespace
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    pub fn kubectl(&self, arguments: &str) -> Program {
        self.cluster.kubectl(&format!("--namespace {} {arguments}", self.name))
    }

    pub fn object(&self, kind: &str, name: &str, rest: Value) -> Value {
        merged(json!({ "kind": kind, "metadata": { "namespace": self.name, "name": name } }), rest)
    }

    #[track_caller]
    pub fn create(&self, kind: &str, name: &str, rest: Value) -> Value {
        self.cluster.create(&self.object(kind, name, rest))
    }

    #[track_caller]
    pub fn get(&self, resource: &str, name: &str) -> Value {
        self.cluster.get(resource, &self.key(name))
    }

    #[track_caller]
    pub fn until(&self, resource: &str, name: &str, is_done: impl Fn(&Value) -> bool) -> Value {
        self.cluster.until(resource, &self.key(name), is_done)
    }

    /// Creates a pod with changes to its spec.
    #[track_caller]
    pub fn pod(&self, name: &str, node: &str, spec: Value) -> Value {
        self.create("Pod", name, template(node, json!({ "spec": spec })))
    }

    /// Creates a pod, and waits until it is ready.
    #[track_caller]
    pub fn run(&self, name: &str, node: &str, spec: Value) -> Value {
        self.pod(name, node, spec);
        self.ready(name)
    }

    #[track_caller]
    pub fn ready(&self, pod: &str) -> Value {
        self.until("pods", pod, |pod| pod.is("Ready"))
    }

    #[track_caller]
    pub fn finished(&self, pod: &str) -> Value {
        self.until("pods", pod, |pod| ["Succeeded", "Failed"].contains(&pod.phase()))
    }

    #[track_caller]
    pub fn gone(&self, pod: &str) {
        self.until("pods", pod, Value::is_null);
    }

    /// What a script prints in the pod's first container.
    #[track_caller]
    pub fn exec(&self, pod: &str, script: &str) -> String {
        self.kubectl(&format!("exec {pod} -- sh -c")).arg(script).succeeds()
    }

    /// The log of a container, or of the only one if `container` is empty. It is empty until there is one.
    pub fn log(&self, pod: &str, container: &str) -> String {
        let path = format!("{}?container={container}", self.cluster.path("pods", &self.key(&format!("{pod}/log"))));
        self.cluster.call("GET", &path, None).unwrap_or_default()
    }

    /// Waits for an Event with that reason about an object, and returns its message.
    #[track_caller]
    pub fn event(&self, about: &str, reason: &str) -> String {
        let events = wait::until(
            &format!("an Event {reason} about {about}"),
            || self.events(about),
            |events| events.iter().any(|(found, _)| found == reason),
        );
        events.into_iter().rfind(|(found, _)| found == reason).unwrap().1
    }

    /// The reason and message of each Event about an object.
    pub fn events(&self, about: &str) -> Vec<(String, String)> {
        let events = self.cluster.list("events", &self.name, "");
        let events = events.iter().filter(|event| event["involvedObject"]["name"] == about);
        events.map(|event| (event["reason"].text().to_owned(), event["message"].text().to_owned())).collect()
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.kubectl("get pods,events -o wide").attempt().unwrap_or_else(|failure| failure));
            // A second panic would end the whole run.
            let _ = catch_unwind(AssertUnwindSafe(|| recovery::release(self.cluster, "pods", &self.name)));
        }
        // The pods too, since the namespace controller waits five seconds before it starts.
        for path in ["", "/pods?gracePeriodSeconds=1"] {
            let _ = self.cluster.call("DELETE", &format!("/api/v1/namespaces/{}{path}", self.name), None);
        }
    }
}
