//! A binding's life: each way to fail and to heal, rotation, and unbinding.

use crate::prelude::*;

#[track_caller]
fn expect(binding: &str, reason: &str, cause: &str) {
    let binding = COMPUTING.until(BINDINGS, binding, |binding| {
        let ready = binding.condition("Ready");
        ready["reason"] == reason && ready["message"].text().contains(cause)
    });
    assert_eq!(binding.phase(), "Failed");
}

pub fn with_user(kubeconfig: &str, user: Value) -> String {
    let mut config = yaml(kubeconfig);
    config["users"][0]["user"] = user;
    config.to_string()
}

#[test]
fn each_fault_of_a_new_binding_is_named_until_it_is_fixed() {
    let _turn = turns::own(&SECOND);
    let (name, good) = (SECOND.binding, SECOND.kubeconfig());
    COMPUTING.remove(BINDINGS, name);
    COMPUTING.remove("secrets", &format!("{SYSTEM}/{}", SECOND.secret_name()));
    COMPUTING.create(&SECOND.binding_with(json!({ "mountNamespace": "elsewhere" })));
    expect(name, "SecretNotFound", "second-kubeconfig");

    SECOND.store_secret("config", &good);
    expect(name, "KubeconfigKeyMissing", "config");
    for (kubeconfig, reason, cause) in [
        ("clusters: [".to_owned(), "KubeconfigInvalid", ""),
        (with_user(&good, yaml("exec: {command: /bin/true, apiVersion: v1}")), "KubeconfigUnsafe", "exec"),
        (with_user(&good, yaml("tokenFile: /var/run/token")), "KubeconfigUnsafe", "tokenFile"),
        (good.replace(":6443", ":6444"), "ConnectivityFailed", ":6444"),
        (with_user(&good, yaml("token: wrong")), "Unauthorized", ""),
        (good.replace('\n', "\r\n"), "MountNamespaceNotFound", "elsewhere"),
    ] {
        SECOND.store_secret("kubeconfig", &kubeconfig);
        expect(name, reason, cause);
    }
    WORKER2.remove("clusterrolebindings", "kubeocean-syncer");
    COMPUTING.put(&SECOND.binding_with(json!({})));
    expect(name, "PermissionMissing", "list nodes");
    assert_eq!(SECOND.servers("syncer"), [Value::Null; 0]);

    SECOND.chart("");
    SECOND.until_ready();
    SECOND.until_open();
}

#[test]
fn a_rival_binding_waits_for_the_id_and_the_worker_and_takes_nothing_with_it() {
    let _turn = turns::own(&SECOND);
    let team = Namespace::new();
    let pod = team.run("kept", VNODE3, json!({}));
    let rival = |name: &str, spec| merged(SECOND.binding_with(spec), json!({ "metadata": { "name": name } }));
    COMPUTING.create(&rival("same-id", json!({})));
    COMPUTING.create(&rival("same-worker", json!({ "clusterID": "other" })));
    expect("same-id", "DuplicateClusterID", "second");
    expect("same-worker", "WorkerInUse", "second");

    let servers = || SECOND.servers("syncer").iter().map(|pod| pod.uid().to_owned()).collect::<Vec<_>>();
    let before = servers();
    COMPUTING.remove(BINDINGS, "same-id");
    assert_eq!(servers(), before);
    assert_undisturbed(&pod);

    COMPUTING.remove(BINDINGS, SECOND.binding);
    COMPUTING.until(BINDINGS, "same-worker", |binding| binding.is("Ready"));
    COMPUTING.create(&rival("same-id", json!({ "clusterID": "other" })));
    expect("same-id", "DuplicateClusterID", "same-worker");
    COMPUTING.remove(BINDINGS, "same-worker");
    COMPUTING.until(BINDINGS, "same-id", |binding| binding.is("Ready"));
    COMPUTING.remove(BINDINGS, "same-id");
}

#[test]
fn a_revoked_credential_is_reported_and_a_new_one_takes_effect() {
    let _turn = turns::own(&SECOND);
    let team = Namespace::new();
    let pod = team.run("kept", VNODE3, json!({}));

    WORKER2.remove("serviceaccounts", &format!("{MOUNT}/kubeocean-syncer"));
    WORKER2.until("secrets", &format!("{MOUNT}/kubeocean-syncer"), Value::is_null);
    expect(SECOND.binding, "Unauthorized", "");
    SECOND.store_secret("kubeconfig", &std::fs::read_to_string(WORKER.file("admin.kubeconfig")).unwrap());
    expect(SECOND.binding, "WorkerChanged", "another cluster");

    SECOND.chart("");
    SECOND.store_secret("kubeconfig", &SECOND.kubeconfig());
    SECOND.until_ready();
    team.run("new", VNODE3, json!({}));
    assert_undisturbed(&pod);
}

#[test]
fn a_deleted_or_edited_deployment_is_put_right() {
    let _turn = turns::own(&SECOND);
    let key = |component| format!("{SYSTEM}/{}", SECOND.deployment(component));
    COMPUTING.remove("deployments", &key("proxier"));
    COMPUTING.patch("deployments", &key("syncer"), json!({ "spec": { "replicas": 0 } }));
    COMPUTING.until("deployments", &key("syncer"), |deployment| deployment["spec"]["replicas"] == 2);
    SECOND.until_ready();
}

#[test]
fn unbinding_removes_all_that_the_binding_made_and_nothing_else() {
    let _turn = turns::own_all();
    let team = Namespace::new();
    team.create("ConfigMap", "settings", json!({ "data": { "a": "b" } }));
    let mounts = yaml("volumes: [{name: settings, configMap: {name: settings}}]");
    let other = team.run("other", VNODE1, mounts.clone());
    team.run("evicted", VNODE3, mounts);
    let foreign =
        WORKER2.put(&json!({ "kind": "ConfigMap", "metadata": { "namespace": MOUNT, "name": "the-owners" } }));
    let marked = format!("kubeocean.io/binding-uid={}", COMPUTING.get(BINDINGS, SECOND.binding).uid());

    COMPUTING.remove(BINDINGS, SECOND.binding);

    for resource in ["pods", "secrets", "configmaps", "endpointslices"] {
        assert_eq!(SECOND.made(resource), [Value::Null; 0]);
    }
    assert_eq!((SECOND.vnodes(), team.get("pods", "evicted")), (Vec::new(), Value::Null));
    for resource in ["deployments", "replicasets", "pods", "secrets", "services", "certificatesigningrequests"] {
        eventually_eq!(COMPUTING.names(resource, "", &marked), [""; 0]);
    }
    eventually!(!COMPUTING.names("leases", "", "").iter().any(|lease| lease.contains(SECOND.cluster_id)));
    assert_eq!(WORKER2.get(POLICIES, POLICY).phase(), "Pending");
    assert_eq!(WORKER2.get("configmaps", &foreign.key()), foreign);
    assert!(COMPUTING.get("secrets", &format!("{SYSTEM}/{}", SECOND.secret_name())).is_object());
    assert_undisturbed(&other);
}
