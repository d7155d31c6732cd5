//! What does not wait: a running pod for new ones, and heartbeats and a window's end for slow lists.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::Semaphore;

use crate::{life, prelude::*};

#[test]
fn a_running_pod_does_not_wait_behind_new_ones() {
    const NEW: usize = 60;
    let world = World::new();
    world.bind();
    let team = Namespace::new();
    team.run("running", VNODE, json!({}));
    let is_on_pods =
        |call: &Call, method| call.cluster == "worker" && call.method == method && call.path.contains("/pods");
    let gate = Arc::new(Semaphore::new(0));
    let held = Fault::Hold(gate.clone());
    world.inject(move |call| if is_on_pods(call, "POST") { held.clone() } else { Fault::None });
    for index in 0..NEW {
        let bound = json!({ "nodeName": VNODE, "tolerations": [{ "operator": "Exists" }] });
        team.pod(&format!("new-{index}"), VNODE, bound);
    }
    team.kubectl("label pod running changed=yes").succeeds();
    world.settle();
    world.take_record();

    gate.add_permits(NEW);
    let calls = || world.record().into_iter().map(|(call, _)| call);
    eventually_eq!(calls().filter(|call| is_on_pods(call, "POST")).count(), NEW);
    let before_the_label = calls().take_while(|call| !is_on_pods(call, "PATCH"));
    // Only those that were in flight, and those that were started beside it.
    assert!(before_the_label.filter(|call| is_on_pods(call, "POST")).count() < NEW / 2 + 8);
}

fn renewed() -> Timestamp {
    COMPUTING.get("leases", &format!("kube-node-lease/{VNODE}"))["spec"]["renewTime"].text().parse().unwrap()
}

/// The window closes while no syncer runs, and the next one can never list the worker's Secrets.
fn start_without_secrets(world: &World) {
    world.bind();
    world.until_open();
    world.keep_syncer(false);
    FIRST.set_policy(life::closed());
    world.inject(|call| match call {
        _ if call.caller != SYNCER || call.cluster != "worker" || !call.is_list() => Fault::None,
        _ if call.path.ends_with("/secrets") => Fault::Refuse(403),
        _ if call.path.ends_with("/pods") => Fault::Delay(Duration::from_secs(1)),
        _ => Fault::None,
    });
    let stopped = Timestamp::now();
    world.keep_syncer(true);
    eventually!(renewed() > stopped);
}

#[test]
fn heartbeats_and_a_windows_end_do_not_wait_for_every_list() {
    let world = World::new();
    start_without_secrets(&world);
    COMPUTING.until("nodes", VNODE, |vnode| vnode.taints().iter().any(|taint| taint.contains("out-of-time-windows")));
}

#[test]
#[ignore = "long"]
fn heartbeats_stop_if_a_list_never_completes() {
    let world = World::new();
    start_without_secrets(&world);
    eventually!(Timestamp::now().duration_since(renewed()).as_secs() > 20);
}
