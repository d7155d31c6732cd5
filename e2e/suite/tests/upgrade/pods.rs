//! The leased pods that must live through the upgrade.

use kubeocean_e2e::{install::FIRST, prelude::*};

const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const RUNNING: [&str; 3] = ["always", "never", "on-machine"];

pub struct Workload {
    pub team: Namespace,
    finished: Value,
}

/// Changes to a pod's spec that mount the ConfigMap and the Secret.
fn with_volumes(restart_policy: &str) -> Value {
    let spec = yaml(
        "{containers: [{volumeMounts: [{name: config, mountPath: /config}, {name: secret, mountPath: /secret}]}],
          volumes: [{name: config, configMap: {name: settings}}, {name: secret, secret: {secretName: password}}]}",
    );
    merged(spec, json!({ "restartPolicy": restart_policy }))
}

impl Workload {
    /// Runs a pod on each of three vnodes, and one more to its end.
    pub fn start(machine_vnode: &str) -> Self {
        let team = Namespace::new();
        team.create("ConfigMap", "settings", yaml("data: {value: old-setting}"));
        team.create("Secret", "password", yaml("stringData: {value: old-password}"));
        team.pod("always", &FIRST.vnode("node1"), with_volumes("Always"));
        team.pod("never", &FIRST.vnode("node2"), with_volumes("Never"));
        team.pod("on-machine", machine_vnode, with_volumes("Always"));
        team.pod("finished", &FIRST.vnode("node1"), yaml("{restartPolicy: Never, containers: [{command: [date]}]}"));
        let finished = team.finished("finished");
        assert_eq!(finished.phase(), "Succeeded");
        let workload = Self { team, finished };
        for pod in RUNNING {
            workload.team.ready(pod);
            workload.assert_sees(pod, "old-setting old-password");
        }
        workload
    }

    /// Waits until the pod's volumes hold these values, and checks that its token is valid.
    #[track_caller]
    fn assert_sees(&self, pod: &str, expected: &str) {
        eventually_eq!(self.team.exec(pod, "echo -n $(cat /config/value) $(cat /secret/value)"), expected);
        let token = self.team.exec(pod, &format!("cat {TOKEN}"));
        let review = COMPUTING.create(&json!({ "kind": "TokenReview", "spec": { "token": token } }));
        assert_eq!(review["status"]["authenticated"], true, "the token of {pod} is not valid");
    }

    pub fn assert_changes_reach_every_pod(&self) {
        COMPUTING.patch("configmaps", &self.team.key("settings"), yaml("data: {value: new-setting}"));
        COMPUTING.patch("secrets", &self.team.key("password"), yaml("stringData: {value: new-password}"));
        let pods = RUNNING.map(|pod| COMPUTING.patch("pods", &self.team.key(pod), yaml("metadata: {labels: {a: b}}")));
        for pod in &pods {
            eventually_eq!(FIRST.physical(pod)["metadata"]["labels"]["a"], json!("b"));
            self.assert_sees(pod.name(), "new-setting new-password");
        }
    }

    pub fn assert_a_new_pod_runs(&self) {
        self.team.run("new", &FIRST.vnode("node1"), with_volumes("Always"));
        self.assert_sees("new", "new-setting new-password");
    }

    pub fn assert_the_finished_pod_ran_once(&self) {
        assert_eq!(self.team.get("pods", "finished").phase(), "Succeeded");
        let container = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].clone();
        assert_eq!(container(&FIRST.physical(&self.finished)), container(&self.finished));
    }
}
