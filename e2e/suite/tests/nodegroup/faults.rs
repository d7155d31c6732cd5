//! What can be wrong with a group, a pool or a host, and how each is named.

use crate::prelude::*;

/// A join that succeeds without a kubelet, which keeps a host claimed.
fn idle(name: &'static str) -> Group {
    let group = Group::new(name);
    group.store("register", "true");
    group.store("reset", "true");
    group.join(by_script(&group));
    group
}

#[test]
fn each_fault_of_a_group_is_named_before_any_host_is_touched() {
    let (group, host) = (idle("faults"), Host::boot(52));
    let ssh = |ssh: Value| json!({ "provider": { "ssh": ssh } });
    let entry = |changes| ssh(json!({ "hosts": [merged(host.entry(), changes)] }));
    let own = json!({ "name": group.name });
    let stranger = std::fs::read_to_string(lab::folder().join("ssh-key.pub")).unwrap();
    let expect = |changes, reason: &str, cause: &str| {
        group.create(&[host], merged(json!({ "count": 1 }), changes));
        group.until(reason, cause);
    };
    expect(ssh(json!({ "credentialSecretRef": { "name": "absent" } })), "SecretNotFound", "absent");
    expect(json!({ "joinTimeout": "3 fortnights" }), "InvalidSpec", "spec.joinTimeout");
    expect(
        json!({ "template": { "image": { "url": "https://a.example/a", "checksum": "a" } } }),
        "InvalidSpec",
        "spec.template.image",
    );
    expect(json!({ "template": { "userDataSecretRef": own } }), "SecretKeyMissing", "userData");
    for (user_data, cause) in
        [("#cloud-config\na: [hunter2", "not valid YAML"), ("#cloud-config\na: hunter2", "must be a script")]
    {
        group.store("userData", user_data);
        group.until("UserDataInvalid", cause);
    }
    assert_eq!(group.names(), [""; 0]);
    assert!(!installation::public_record().contains("hunter2"));

    expect(ssh(json!({ "hosts": [] })), "PoolExhausted", "none of the pool's 0 hosts");
    for method in [by_kubeadm(), by_script(&group)] {
        group.join(method.clone());
        eventually_eq!(
            json!(group.machines().iter().map(|machine| &machine["spec"]["join"]).collect::<Vec<_>>()),
            json!([method])
        );
    }
    expect(entry(json!({ "hostKey": stranger })), "HostKeyMismatch", "has the host key SHA256:");
    expect(entry(json!({ "hostKey": "SHA256:abc" })), "HostKeyInvalid", &host.address());
    expect(entry(json!({ "port": 2222 })), "HostUnreachable", "port 2222");
    expect(ssh(json!({ "user": "nobody" })), "LoginRefused", "nobody");
    expect(ssh(json!({ "user": "guest" })), "HostUnusable", "sudo");
    host.assert_clean();
    std::fs::write(host.file("kubernetes/kubelet.conf"), "another's").unwrap();
    expect(json!({}), "HostInUse", "already a node");
    assert_eq!(group.machines()[0]["status"]["waitingFor"], "Provider");

    // One bad entry spoils no other, and any of a host's keys will do.
    let hosts = json!([{ "address": host.address(), "port": 2222, "hostKey": "none" }, merged(host.entry(), json!({ "hostKey": host.read("ecdsa.pub") }))]);
    group.change(ssh(json!({ "hosts": hosts })));
    std::fs::remove_file(host.file("kubernetes/kubelet.conf")).unwrap();
    group.until("Joining", "no kubelet has asked");

    // The release logs in with RSA on both sides, from a file with Windows line ends.
    let read = |file| std::fs::read_to_string(lab::folder().join(file)).unwrap();
    group.store("ssh-privatekey", &read("ssh-key-rsa").replace('\n', "\r\n"));
    group.change(entry(json!({ "hostKey": read("ssh-key-rsa.pub") })));
    group.remove(&[host]);
}

#[test]
fn a_cluster_is_reached_only_with_a_credential_of_its_own_namespace() {
    let group = idle("credentials");
    let expect = |reason: &str, cause: &str| {
        COMPUTING.until("workerclusters", &group.key(), |cluster| says(cluster, reason, cause))
    };
    assert!(expect("Connected", "").is("TokensBound"));
    let with_user = |user: Value| {
        let mut config = yaml(installation::worker_kubeconfig());
        config["users"][0]["user"] = user;
        group.store("kubeconfig", &config.to_string());
    };
    with_user(json!({ "tokenFile": "/absent" }));
    expect("KubeconfigUnsafe", "tokenFile");
    with_user(json!({ "token": "wrong" }));
    expect("Unauthorized", "");
    with_user(json!({ "token": WORKER.kubectl("create token default").succeeds() }));
    expect("PermissionMissing", "get nodes");
    COMPUTING.patch("workerclusters", &group.key(), json!({ "spec": { "kubeconfigSecretRef": null } }));
    expect("InvalidSpec", "required outside the namespace kubeocean-nodegroup");
    COMPUTING.remove("workerclusters", &group.key());
    group.create(&[], json!({}));
    group.until("ClusterNotFound", group.name);

    let outsider = Group { name: "outsider", namespace: "default", cluster: &WORKER };
    outsider.join(by_kubeadm());
    COMPUTING.until("workerclusters", &outsider.key(), |cluster| says(cluster, "SecretUnreadable", "`namespaces`"));
    [&group, &outsider].into_iter().for_each(|group| group.remove(&[]));
}

#[test]
fn the_api_server_refuses_what_can_never_work() {
    let group = Group::new("schema");
    for name in [
        "cluster-kubeadm",
        "cluster-script",
        "cluster-user-data",
        "group-ssh",
        "group-ironic",
        "group-keystone",
        "group-metal3",
        "group-autoscaling",
    ] {
        // The other tests' groups may have the examples' names.
        COMPUTING
            .kubectl(&format!("create --namespace default --dry-run=server -f examples/nodegroup/{name}.yaml"))
            .succeeds();
    }
    let ironic = json!({ "endpoint": "http://a.example", "resourceClass": "a" });
    let both_logins = json!({ "credentialSecretRef": { "name": "a" }, "keystone": { "secretRef": { "name": "a" } } });
    let instead = |mut provider: Value| {
        provider["ssh"] = Value::Null;
        group.manifest(&[], json!({ "provider": provider }))
    };
    let cluster = |join| group.object("WorkerCluster", json!({ "spec": { "join": join } }));
    for (object, cause) in [
        (group.manifest(&[], json!({ "count": -1 })), "spec.count"),
        (group.manifest(&[], json!({ "count": 1001 })), "spec.count"),
        (group.manifest(&[], json!({ "joinTimeout": "30" })), "spec.joinTimeout"),
        (group.manifest(&[], json!({ "provider": { "ironic": ironic } })), "exactly one of ssh, ironic and metal3"),
        (instead(json!({})), "exactly one of ssh, ironic and metal3"),
        (instead(json!({ "ironic": merged(ironic.clone(), both_logins) })), "at most one of credentialSecretRef"),
        (instead(json!({ "metal3": {} })), "hostSelector: Required"),
        (instead(json!({ "metal3": { "hostSelector": { "pool": "a" } } })), "hostSelector"),
        (merged(group.manifest(&[], json!({})), json!({ "metadata": { "name": "a.b" } })), "host names"),
        (cluster(json!({})), "exactly one of kubeadm"),
        (cluster(merged(by_kubeadm(), by_script(&group))), "exactly one of kubeadm"),
    ] {
        assert_contains(&COMPUTING.try_create(&object).unwrap_err().1, cause);
    }
    group.create(&[], json!({}));
    for change in
        [json!({ "clusterRef": { "name": "other" } }), json!({ "provider": { "ssh": null, "ironic": ironic } })]
    {
        assert_contains(
            &COMPUTING.try_patch("nodegroups", &group.key(), &json!({ "spec": change })).unwrap_err().1,
            "cannot change",
        );
    }
    group.remove(&[]);
    COMPUTING.create(&merged(instead(json!({ "metal3": { "hostSelector": {} } })), json!({ "spec": { "count": 0 } })));
    let change = json!({ "spec": { "provider": { "metal3": null, "ironic": ironic } } });
    assert_contains(&COMPUTING.try_patch("nodegroups", &group.key(), &change).unwrap_err().1, "cannot change");
    group.remove(&[]);
}

#[test]
fn two_groups_never_share_a_host_and_a_failed_reset_quarantines_it() {
    let (groups, host) = ([idle("first"), idle("second")], Host::boot(53));
    for group in &groups {
        group.store("register", "echo \"$KUBEOCEAN_NODE_NAME\" >>/var/log/joins");
        group.store("reset", "exit 7");
    }
    // The second group knows the host by another address, so only the host can tell.
    let alias = lab::address("0.153");
    host.command("exec").arg("sh").arg("-c").arg(format!("ip address add {alias}/24 dev eth0")).succeeds();
    groups[0].create(&[host], json!({ "count": 1 }));
    groups[1].create(
        &[],
        json!({ "count": 1, "provider": { "ssh": { "hosts": [merged(host.entry(), json!({ "address": alias }))] } } }),
    );
    let holder = wait::until("a claim", || host.holder(), Option::is_some).unwrap();
    let winner = usize::from(groups[1].machines().iter().any(|machine| machine.uid() == holder));
    let (winner, loser) = (&groups[winner], &groups[1 - winner]);
    winner.until("Joining", "no kubelet");
    loser.until("PoolExhausted", "");
    let machine = winner.machine(|_| true);

    winner.change(json!({ "count": 0 }));
    winner.until("HostsQuarantined", machine.name());
    assert!(says(&winner.machine(|_| true), "ResetFailed", "exited with status 7"));
    assert_eq!((winner.tokens(), host.holder()), (vec![], Some(holder)));
    assert_eq!(host.read("log/joins"), format!("{}\n", machine.name()));

    winner.store("reset", "true");
    loser.until("Joining", "no kubelet");
    winner.remove(&[]);

    // Abandoning leaves the claim, so that nobody takes the host as it is.
    loser.change(json!({ "count": 0 }));
    let stuck = loser.machine(|machine| machine.phase() == "Quarantined");
    loser.annotate(&stuck, "kubeocean.io/abandon", "true".into());
    loser.remove(&[]);
    assert_eq!(host.holder().as_deref(), Some(stuck.uid()));
}
