//! Kubernetes' own controllers, and a pod that is one.

use super::{KUBECTL_IMAGE, on_both};
use crate::prelude::*;

fn replicated(node: &str, replicas: u32) -> Value {
    let labels = json!({ "app": "web" });
    let template = template(node, json!({ "metadata": { "labels": labels } }));
    json!({ "spec": { "replicas": replicas, "selector": { "matchLabels": labels }, "template": template } })
}

#[test]
fn a_deployment_rolls_out() {
    let seen = on_both(|team, node| {
        team.create("Deployment", "web", replicated(node, 2));
        team.until("deployments", "web", |web| web["status"]["readyReplicas"] == 2);
        team.kubectl("set env deployment/web VERSION=2").succeeds();
        team.kubectl("rollout status deployment/web --timeout 180s").succeeds();
        let pods =
            wait::until("the old pods to go", || COMPUTING.names("pods", &team.name, ""), |pods| pods.len() == 2);
        pods.iter().map(|pod| team.exec(pod, "echo $VERSION")).collect()
    });
    assert_eq!(seen, json!(["2\n", "2\n"]));
}

#[test]
fn a_stateful_set_replaces_a_member_under_its_name() {
    let seen = on_both(|team, node| {
        team.create("StatefulSet", "db", merged(replicated(node, 2), yaml("spec: {serviceName: db}")));
        let first = team.ready("db-1");
        COMPUTING.remove("pods", &first.key());
        team.ready("db-1");
        json!(["db-0", "db-1"].map(|pod| team.exec(pod, "hostname")))
    });
    assert_eq!(seen, json!(["db-0\n", "db-1\n"]));
}

#[test]
fn an_indexed_job_gives_each_pod_its_index() {
    let seen = on_both(|team, node| {
        let template = template(node, json!({ "spec": script("echo $(hostname) $JOB_COMPLETION_INDEX") }));
        let spec = json!({ "completionMode": "Indexed", "completions": 3, "parallelism": 3, "template": template });
        team.create("Job", "shards", json!({ "spec": spec }));
        team.until("jobs", "shards", |job| job.is("Complete"));
        COMPUTING.names("pods", &team.name, "").iter().map(|pod| team.log(pod, "")).collect()
    });
    assert_eq!(seen, json!(["shards-0 0\n", "shards-1 1\n", "shards-2 2\n"]));
}

/// As a Spark driver does: with its own token, TLS verified, and as the owner of what it creates.
#[test]
fn a_driver_pod_runs_an_executor_through_the_api() {
    let seen = on_both(|team, node| {
        team.create("Role", "driver", yaml("rules: [{apiGroups: [''], resources: [pods, pods/log], verbs: ['*']}]"));
        let grant = "{roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: driver}, subjects: [{kind: ServiceAccount, name: default}]}";
        team.create("RoleBinding", "driver", yaml(grant));
        let owner = yaml("{apiVersion: v1, kind: Pod, name: driver, uid: $(UID)}");
        let executor = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "executor", "ownerReferences": [owner] }, "spec": script("echo 42") });
        let drive = "echo \"$EXECUTOR\" | kubectl create -f - && \
                     kubectl wait --timeout 180s --for 'jsonpath={.status.phase}=Succeeded' pod/executor && kubectl logs executor";
        let env = json!([
            { "name": "UID", "valueFrom": { "fieldRef": { "fieldPath": "metadata.uid" } } },
            { "name": "EXECUTOR", "value": template(node, executor).to_string() },
        ]);
        team.pod(
            "driver",
            node,
            merged(script(drive), json!({ "containers": [{ "image": KUBECTL_IMAGE, "env": env }] })),
        );
        let driver = team.finished("driver");
        let log = team.log("driver", "");
        assert_eq!(team.get("pods", "executor")["metadata"]["ownerReferences"][0]["uid"], driver.uid(), "{log}");
        COMPUTING.remove("pods", &driver.key());
        team.gone("executor");
        json!(log)
    });
    assert_eq!(seen, "pod/executor created\npod/executor condition met\n42\n");
}
