//! A test's NodeGroup, with a WorkerCluster and Secrets that are named after it.

use super::prelude::*;

pub const MACHINES: &str = "workermachines";

pub fn by_kubeadm() -> Value {
    yaml(&example("cluster-kubeadm.yaml"))["spec"]["join"].clone()
}

/// Returns the join method that runs the scripts in the group's own Secret.
pub fn by_script(group: &Group) -> Value {
    json!({ "script": { "secretRef": { "name": group.name } } })
}

pub struct Group {
    pub name: &'static str,
    pub namespace: &'static str,
    /// The cluster that its machines join.
    pub cluster: &'static Cluster,
}

impl Group {
    /// A group whose machines join the worker cluster. Only its Secret exists yet, with the SSH key,
    /// the kubeconfig and the example's scripts.
    pub fn new(name: &'static str) -> Self {
        Self { name, namespace: TEAM, cluster: &WORKER }.with_secret()
    }

    /// A group whose machines join the cluster that the controller runs in.
    pub fn at_home(name: &'static str) -> Self {
        Self { name, namespace: OWN, cluster: &COMPUTING }.with_secret()
    }

    fn with_secret(self) -> Self {
        let mut data = json!({
            "kubeconfig": installation::worker_kubeconfig(),
            "ssh-privatekey": std::fs::read_to_string(lab::folder().join("ssh-key")).unwrap(),
        });
        for script in ["bootstrap", "register", "reset"] {
            data[script] = example(&format!("scripts/{script}.sh")).into();
        }
        COMPUTING.put(&self.object("Secret", json!({ "stringData": data })));
        self
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn object(&self, kind: &str, rest: Value) -> Value {
        merged(rest, json!({ "kind": kind, "metadata": { "namespace": self.namespace, "name": self.name } }))
    }

    pub fn kubectl(&self, arguments: &str) -> Program {
        COMPUTING.kubectl(&format!("--namespace {} {arguments}", self.namespace))
    }

    #[track_caller]
    pub fn store(&self, key: &str, text: &str) {
        COMPUTING.patch("secrets", &self.key(), json!({ "stringData": { key: text } }));
    }

    /// Creates or replaces its WorkerCluster.
    #[track_caller]
    pub fn join(&self, method: Value) {
        let mut spec = json!({ "join": method });
        if self.cluster.name == WORKER.name {
            spec["kubeconfigSecretRef"] = json!({ "name": self.name });
        } else {
            spec["apiServer"] = COMPUTING.server().into();
        }
        COMPUTING.put(&self.object("WorkerCluster", json!({ "spec": spec })));
    }

    /// Returns the SSH example without machines, with these hosts and changes to its spec.
    pub fn manifest(&self, hosts: &[Host], spec: Value) -> Value {
        let hosts: Vec<_> = hosts.iter().map(|host| host.entry()).collect();
        let ssh = json!({ "credentialSecretRef": { "name": self.name }, "hosts": hosts });
        let own = json!({ "spec": { "count": 0, "clusterRef": { "name": self.name }, "provider": { "ssh": ssh } } });
        self.object("NodeGroup", merged(merged(yaml(&example("group-ssh.yaml")), own), json!({ "spec": spec })))
    }

    #[track_caller]
    pub fn create(&self, hosts: &[Host], spec: Value) {
        COMPUTING.put(&self.manifest(hosts, spec));
    }

    #[track_caller]
    pub fn change(&self, spec: Value) {
        COMPUTING.patch("nodegroups", &self.key(), json!({ "spec": spec }));
    }

    pub fn get(&self) -> Value {
        COMPUTING.get("nodegroups", &self.key())
    }

    /// Waits until its condition, for the present spec, has that reason and names that cause.
    #[track_caller]
    pub fn until(&self, reason: &str, cause: &str) -> Value {
        COMPUTING.until("nodegroups", &self.key(), |group| says(group, reason, cause))
    }

    pub fn machines(&self) -> Vec<Value> {
        COMPUTING.list(MACHINES, self.namespace, &format!("kubeocean.io/node-group={}", self.name))
    }

    pub fn names(&self) -> Vec<String> {
        self.machines().iter().map(|machine| machine.name().to_owned()).collect()
    }

    /// Waits for a machine that is as wanted.
    #[track_caller]
    pub fn machine(&self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let find = || self.machines().into_iter().find(&is_wanted);
        wait::until(&format!("a machine of {}", self.name), find, Option::is_some).unwrap()
    }

    #[track_caller]
    pub fn annotate(&self, machine: &Value, annotation: &str, value: Value) {
        COMPUTING.patch(MACHINES, &machine.key(), json!({ "metadata": { "annotations": { annotation: value } } }));
    }

    pub fn nodes(&self) -> Vec<Value> {
        self.cluster.list("nodes", "", &format!("kubeocean.io/node-group={}", self.name))
    }

    pub fn tokens(&self) -> Vec<Value> {
        let owner = |secret: &Value| secret["metadata"]["annotations"]["kubeocean.io/worker-machine"].text().to_owned();
        let is_ours = |secret: &Value| owner(secret).rsplit_once('-').is_some_and(|(group, _)| group == self.key());
        self.cluster.list("secrets", "kube-system", "").into_iter().filter(is_ours).collect()
    }

    /// Waits for an Event with that reason about an object, and returns its message.
    #[track_caller]
    pub fn event(&self, about: &str, reason: &str) -> String {
        let is_wanted = |event: &Value| event["involvedObject"]["name"] == about && event["reason"] == reason;
        let find = || COMPUTING.list("events", self.namespace, "").into_iter().find(is_wanted);
        wait::until(&format!("the Event {reason}"), find, Option::is_some).unwrap()["message"].text().to_owned()
    }

    /// Deletes the group and its WorkerCluster at once, and checks that nothing is left.
    #[track_caller]
    pub fn remove(&self, hosts: &[Host]) {
        COMPUTING.delete("workerclusters", &self.key());
        COMPUTING.remove("nodegroups", &self.key());
        self.assert_nothing_left(hosts);
        COMPUTING.remove("workerclusters", &self.key());
    }

    #[track_caller]
    pub fn assert_nothing_left(&self, hosts: &[Host]) {
        assert_eq!([self.machines(), self.nodes(), self.tokens()].concat(), [Value::Null; 0]);
        hosts.iter().for_each(|host| host.assert_clean());
    }
}

/// Whether the condition `Ready` is about the present spec, has that reason and names that cause.
pub fn says(object: &Value, reason: &str, cause: &str) -> bool {
    let ready = object.condition("Ready");
    ready["observedGeneration"] == object["metadata"]["generation"]
        && ready["reason"] == reason
        && ready["message"].text().contains(cause)
}

impl Drop for Group {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let shown = self
                .kubectl("get nodegroups,workermachines,events -o wide")
                .attempt()
                .unwrap_or_else(|failure| failure);
            shown.lines().filter(|line| line.contains(self.name)).for_each(|line| println!("{line}"));
        }
    }
}
