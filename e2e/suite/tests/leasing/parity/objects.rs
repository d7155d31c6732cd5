//! ConfigMaps and Secrets.

use super::{main_container, on_both};
use crate::prelude::*;

fn mounting(source: &str) -> Value {
    yaml(&format!("{{containers: [{{volumeMounts: [{{name: v, mountPath: /v}}]}}], volumes: [{{name: v, {source}}}]}}"))
}

/// The copy of an object in the first worker, or null.
fn copy(resource: &str, team: &Namespace, name: &str) -> Value {
    let is_copy = |object: &Value| {
        let annotations = &object["metadata"]["annotations"];
        annotations["kubeocean.io/virtual-namespace"] == team.name && annotations["kubeocean.io/virtual-name"] == name
    };
    FIRST.made(resource).into_iter().find(is_copy).unwrap_or_default()
}

#[test]
fn objects_arrive_wherever_a_pod_can_name_them() {
    let seen = on_both(|team, node| {
        team.create("ConfigMap", "same", yaml("{data: {A: config}, binaryData: {raw: AP8=}}"));
        team.create("Secret", "same", yaml("stringData: {A: secret}"));
        team.create(
            "Secret",
            "pull",
            yaml("{type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: '{}'}}"),
        );
        let spec = yaml(
            "{imagePullSecrets: [{name: pull}, {name: absent}],
              containers: [{
                env: [{name: X_1, valueFrom: {configMapKeyRef: {name: same, key: A}}},
                      {name: X_2, valueFrom: {secretKeyRef: {name: same, key: A}}},
                      {name: X_3, valueFrom: {secretKeyRef: {name: absent, key: A, optional: true}}}],
                envFrom: [{prefix: X_C, configMapRef: {name: same}}, {prefix: X_S, secretRef: {name: same}},
                          {configMapRef: {name: absent, optional: true}}],
                volumeMounts: [{name: c, mountPath: /v/c}, {name: s, mountPath: /v/s}, {name: p, mountPath: /v/p}]}],
              volumes: [{name: c, configMap: {name: same}}, {name: s, secret: {secretName: same, defaultMode: 256}},
                {name: p, projected: {sources: [{configMap: {name: same, items: [{key: A, path: c}]}},
                  {secret: {name: same, items: [{key: A, path: s}]}}, {secret: {name: absent, optional: true}}]}}]}",
        );
        let show = "env | grep ^X_ | sort; grep '' /v/*/A /v/p/*; od -An -tx1 /v/c/raw; stat -Lc %a /v/s/A";
        team.pod("app", node, merged(script(show), spec));
        team.finished("app");
        json!(team.log("app", ""))
    });
    let files = "/v/c/A:config\n/v/s/A:secret\n/v/p/c:config\n/v/p/s:secret\n 00 ff\n400\n";
    assert_eq!(seen, format!("X_1=config\nX_2=secret\nX_CA=config\nX_SA=secret\n{files}"));
}

#[test]
fn a_pod_waits_for_a_missing_object_and_sees_it_change() {
    let seen = on_both(|team, node| {
        team.pod("mounts", node, mounting("configMap: {name: late}"));
        team.pod("reads", node, yaml("containers: [{envFrom: [{secretRef: {name: late}}]}]"));
        let waiting = |pod: &Value| main_container(pod)["state"]["waiting"].clone();
        let reads = team.until("pods", "reads", |pod| waiting(pod)["reason"] == "CreateContainerConfigError");
        let complaints = json!([waiting(&reads)["message"], team.event("mounts", "FailedMount")]);

        team.create("ConfigMap", "late", yaml("data: {a: first}"));
        team.create("Secret", "late", yaml("stringData: {A: b}"));
        ["mounts", "reads"].iter().for_each(|pod| _ = team.ready(pod));
        assert_eq!(team.exec("mounts", "cat /v/a"), "first");
        COMPUTING.patch("configmaps", &team.key("late"), yaml("data: {a: second}"));
        team.exec("mounts", "for i in $(seq 150); do grep -q second /v/a && exit; sleep 1; done; false");
        complaints
    });
    assert_eq!(seen[0], "secret \"late\" not found");
    assert_contains(seen[1].text(), "configmap \"late\" not found");
}

#[test]
fn a_copy_is_repaired_and_goes_with_its_last_pod() {
    let _turn = turns::share();
    let team = Namespace::new();
    let original = team.create("Secret", "shared", yaml("stringData: {a: b}"));
    for name in ["first", "second"] {
        team.run(name, VNODE1, mounting("secret: {secretName: shared}"));
    }
    let key = copy("secrets", &team, "shared").key();
    WORKER.patch("secrets", &key, yaml("stringData: {a: changed, added: c}"));
    WORKER.until("secrets", &key, |copy| copy["data"] == original["data"]);
    WORKER.remove("secrets", &key);
    let repaired = WORKER.until("secrets", &key, |copy| copy["data"] == original["data"]);

    team.kubectl("delete pod first").succeeds();
    assert_eq!(WORKER.get("secrets", &key), repaired);
    team.kubectl("delete pod second").succeeds();
    WORKER.until("secrets", &key, Value::is_null);
    assert_eq!(team.get("secrets", "shared"), original);
}

#[test]
fn an_immutable_object_that_is_made_again_reaches_the_next_pod() {
    let seen = on_both(|team, node| {
        json!(["one", "two"].map(|value| {
            team.create("ConfigMap", "fixed", json!({ "immutable": true, "data": { "a": value } }));
            team.run(value, node, mounting("configMap: {name: fixed}"));
            let read = team.exec(value, "cat /v/a");
            team.kubectl(&format!("delete pod/{value} configmap/fixed")).succeeds();
            read
        }))
    });
    assert_eq!(seen, json!(["one", "two"]));
}
