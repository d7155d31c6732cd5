//! What one borrower's credential can do to another, and what removing one leaves.

use crate::prelude::*;

#[test]
fn neither_credential_reaches_the_others_pods_secrets_or_policy() {
    start();
    for (own, other) in [(&OLDER, &YOUNGER), (&YOUNGER, &OLDER)] {
        other.create("", "victim", json!({ "nodeName": NODE1 })).succeeds();
        WORKER.until("pods", &format!("{}/victim", other.mount), |pod| pod.is("Ready"));
        eventually_eq!(other.kubectl("logs victim").succeeds(), "private\n");
        let there = |arguments: &str| own.kubectl(&format!("--namespace {} {arguments}", other.mount));
        let pod = format!("/api/v1/namespaces/{}/pods/victim", other.mount);
        for arguments in [
            "get secrets".to_owned(),
            "get configmaps".to_owned(),
            "delete pod victim".to_owned(),
            "label pod victim a=b".to_owned(),
            "run intruder --image busybox".to_owned(),
            "create token kubeocean-syncer".to_owned(),
            format!("get --raw {pod}/log"),
            format!("get --raw {pod}/exec?command=id&stdout=true"),
            format!("get --raw {pod}/attach?stdout=true"),
            format!("get --raw {pod}/portforward?ports=80"),
            format!("get --raw {pod}/proxy/"),
            format!("get --raw /api/v1/nodes/node1/proxy/containerLogs/{}/victim/main", other.mount),
        ] {
            there(&arguments).fails_with("forbidden");
        }

        let write_status = |policy: &str, status: Value| {
            own.patch(&WORKER.path(POLICIES, &format!("/{policy}/status")), &json!({ "status": status }))
        };
        assert_contains(&write_status(other.name, yaml("phase: Failed")), "denied request");
        assert_contains(&write_status(other.name, yaml("mountNamespace: null")), "status of its own policies only");
        assert_contains(
            &write_status(own.name, json!({ "mountNamespace": other.mount })),
            "must be the borrower's own",
        );
        own.kubectl(&format!(
            "annotate --overwrite configmap kubeocean-anchor kubeocean.io/binding-name={}",
            other.name
        ))
        .fails_with("belongs to the borrower in the namespace");
        own.kubectl("patch configmap kubeocean-anchor -p")
            .arg(json!({ "data": { "borrower": other.name } }).to_string())
            .fails_with("may change only the two annotations");
        own.create("", "classy", json!({ "nodeName": NODE1, "priorityClassName": "system-node-critical" }))
            .fails_with("quota");
        assert!(is_running("victim"));
        other.kubectl("delete pod victim").succeeds();
    }

    // Posing as an outdated syncer gives neither a say in the owner's edits.
    let pose = |borrower: &Borrower| {
        borrower.patch(&WORKER.path(POLICIES, &format!("/{}/status", borrower.name)), &yaml("status: {features: null}"))
    };
    assert_contains(&pose(&YOUNGER), "must know the calendar");
    let _outage = Outage::begin();
    assert!(yaml(&pose(&OLDER))["status"]["features"].is_null());
    WORKER.put(&OLDER.policy_with(yaml("suspend: true")));
    OLDER.until_admitted(NODE1, Err("closed"));
}

#[test]
fn a_binding_that_is_named_like_another_borrowers_gets_nothing() {
    start();
    let own = YOUNGER.home.get("clusterbindings", YOUNGER.name);
    YOUNGER.home.remove("clusterbindings", YOUNGER.name);
    let binding = |name| json!({ "kind": "ClusterBinding", "metadata": { "name": name }, "spec": own["spec"] });
    YOUNGER.home.create(&binding(OLDER.name));
    let is_refused = |binding: &Value| binding["status"]["conditions"].entry("reason", "WrongBindingName").is_object();
    YOUNGER.home.until("clusterbindings", OLDER.name, is_refused);
    assert_eq!(YOUNGER.home.names("nodes", "", "kubeocean.io/cluster-binding"), [""; 0]);
    assert_eq!(WORKER.get(POLICIES, OLDER.name)["status"]["mountNamespace"], OLDER.mount);
    YOUNGER.home.remove("clusterbindings", OLDER.name);
    YOUNGER.bind("").succeeds();
}

#[test]
fn unbinding_either_borrower_leaves_the_crds_and_the_other_alone() {
    for (leaving, staying) in [(&YOUNGER, &OLDER), (&OLDER, &YOUNGER)] {
        start();
        let team = Namespace::within(staying.home);
        let pod = team.run("staying", &staying.vnode(NODE1), cpu("100m"));
        let definitions =
            || Vec::from_iter(WORKER.list("customresourcedefinitions", "", "").iter().map(|it| it.uid().to_owned()));
        let before = definitions();
        leaving.kubeocean("unbind --yes").succeeds();
        WORKER.until("namespaces", leaving.mount, Value::is_null);
        WORKER.until("guardstates", leaving.mount, Value::is_null);
        assert_eq!(definitions(), before);
        staying.set_policy(lending("1500m"));
        staying.until_lent(NODE1, "1500m");
        team.run("later", &staying.vnode(NODE1), cpu("1400m"));
        staying.create("", "nowhere", json!({})).fails_with("must name a node");
        assert_undisturbed_in(staying.home, &pod);
        // The two must be as old as their names say.
        [&OLDER, &YOUNGER].iter().for_each(|borrower| WORKER.remove(POLICIES, borrower.name));
    }
}

#[test]
fn a_stopped_borrowers_release_goes_to_nobody_else() {
    start();
    YOUNGER.kubeocean("unbind --yes").succeeds();
    WORKER.until("namespaces", YOUNGER.mount, Value::is_null);
    WORKER.remove("configmaps", &format!("{}/kubeocean-anchor", OLDER.mount));
    YOUNGER.bind("").fails_with("the owner has stopped lending to analytics");
    YOUNGER.kubeocean("unbind builds --yes").fails_with("nothing was removed");
    OLDER.bind("").succeeds();
}
