//! What is lent: the choice of policy, and admission to the lease.

use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn pods_that_bypass_the_scheduler_cannot_overfill_the_lease() {
    let world = World::new().await;
    world.set_policy(cpu_limit("250m"));
    world.until("the lease shrinks", || world.lent_cpu(VNODE) == "250m").await;
    let names = ["a", "b", "c", "d", "e"];
    names.iter().for_each(|name| world.add_pod(name, cpu("100m")));
    world.settle().await;
    let pods = names.map(|name| world.pod(name));
    let refused = pods.iter().filter(|pod| pod["status"]["reason"] == "OutOfcpu" && pod.is("DisruptionTarget"));
    let running = pods.iter().filter(|pod| pod.is("Ready"));
    assert_eq!((refused.count(), running.count(), world.worker.calls("create", "pods").len()), (3, 2, 2));
}

#[tokio::test(start_paused = true)]
async fn the_oldest_policy_wins_and_hands_over_without_stopping_a_pod() {
    let world = World::new().await;
    let lent = || [VNODE, VNODE2].map(|vnode| world.lent_cpu(vnode));
    world.set_policy(cpu_limit("700m"));
    let pod = world.run_pod("kept", json!({})).await;
    world.worker.create(POLICIES, policy("a-younger", cpu_limit("300m")));
    world.worker.create(POLICIES, policy("another-bindings", json!({ "cluster": "someone-else" })));
    world.settle().await;
    let younger = world.policy("a-younger");
    assert_eq!((younger.phase(), younger.condition("Active")["reason"].text()), ("Inactive", "Superseded"));
    assert_contains(younger.condition("Active")["message"].text(), POLICY);
    assert_eq!(lent(), ["700m", "700m"]);

    world.set_policy(merged(cpu_limit("700m"), json!({ "scope": "Node", "nodeSelector": only_node("node1") })));
    world.until("the policies share the nodes", || lent() == ["700m", "300m"]).await;

    // A winner that fails closes its vnodes, and keeps its place.
    world.set_policy(json!({ "timeZone": "Mars/Olympus" }));
    world.settle().await;
    assert_eq!([POLICY, "a-younger"].map(|name| world.policy(name).phase().to_owned()), ["Failed", "Inactive"]);
    assert_contains(world.policy(POLICY).condition("Valid")["message"].text(), "Mars/Olympus");
    assert_eq!(world.vnode(VNODE2).taints(), ["kubeocean.io/policy-failed:NoSchedule", DEFAULT_TAINT]);

    world.worker.delete(POLICIES, POLICY);
    world.until("the younger policy takes over", || lent() == ["300m", "300m"]).await;
    world.until_open().await;
    world.advance(minutes(2)).await;
    world.assert_undisturbed(&pod);
    assert_eq!(world.policy("another-bindings")["status"], Value::Null);
}

#[tokio::test(start_paused = true)]
async fn replacing_a_policy_kills_nothing() {
    let world = World::new().await;
    let pod = world.run_pod("kept", json!({})).await;
    world.worker.delete(POLICIES, POLICY);
    world.until("the empty vnode goes", || world.vnode(VNODE2).is_null()).await;
    world.advance(seconds(55)).await;
    assert_eq!(world.vnode(VNODE).taints(), ["kubeocean.io/vnode-deleting:NoSchedule", DEFAULT_TAINT]);
    world.set_policy(json!({}));
    world.until_open().await;
    world.advance(minutes(2)).await;
    world.assert_undisturbed(&pod);
}
