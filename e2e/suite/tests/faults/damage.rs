//! API servers that fail, lag and restart, and objects that people delete.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use crate::{life, prelude::*};

const LAG: Duration = Duration::from_millis(1500);

/// One life in which about every `one_in`th call that `choose` has a fault for gets it.
fn live_with(
    world: &World,
    seed: u64,
    one_in: u64,
    choose: impl Fn(&Call, u64) -> Option<Fault> + Clone + Send + 'static,
) {
    let (injected, mut seeds) = (Arc::new(AtomicUsize::new(0)), fastrand::Rng::with_seed(seed));
    life::live(world, &format!("faults of seed {seed}"), |_| {
        let (counter, choose, mut random) = (injected.clone(), choose.clone(), seeds.fork());
        world.inject(move |call| {
            let fault = choose(call, random.u64(..)).filter(|_| random.u64(..one_in) == 0);
            fault.inspect(|_| _ = counter.fetch_add(1, Ordering::Relaxed)).unwrap_or_default()
        });
        // So that each phase begins with lists and new watches.
        [MANAGER, SYNCER].iter().for_each(|server| world.kill(server));
    });
    let injected = injected.load(Ordering::Relaxed);
    println!("{injected} faults");
    assert!(injected > 0);
}

fn any_fault(call: &Call, roll: u64) -> Option<Fault> {
    let faults = match call {
        _ if call.is_watch() => vec![Fault::Expire, Fault::Refuse(500), Fault::Garble],
        _ if call.is_list() => vec![Fault::Delay(LAG), Fault::Refuse(429), Fault::LoseReply, Fault::Garble],
        _ if call.is_write() => {
            vec![Fault::LoseReply, Fault::FailAfterwards, Fault::Refuse(409), Fault::Refuse(429), Fault::Delay(LAG)]
        }
        _ => vec![Fault::Refuse(500)],
    };
    faults.get(roll as usize % faults.len()).cloned()
}

#[test]
fn a_mix_of_faults() {
    live_with(&World::new(), 1, 5, any_fault);
}

#[test]
#[ignore = "long"]
fn more_mixes_of_faults() {
    (2..4).for_each(|seed| live_with(&World::new(), seed, 4, any_fault));
}

#[test]
#[ignore = "long"]
fn each_fault_by_itself() {
    type Target = fn(&Call) -> bool;
    let faults: [(Fault, Target, u64); 7] = [
        (Fault::LoseReply, Call::is_write, 2),
        (Fault::Refuse(409), Call::is_write, 2),
        (Fault::Refuse(429), Call::is_write, 3),
        (Fault::FailAfterwards, Call::is_write, 2),
        (Fault::Expire, Call::is_watch, 2),
        (Fault::Delay(LAG), Call::is_list, 2),
        (Fault::Garble, |call| call.is_list() || call.is_watch(), 1),
    ];
    for (fault, is_target, one_in) in faults {
        live_with(&World::new(), 0, one_in, move |call, _| is_target(call).then(|| fault.clone()));
    }
}

#[test]
#[ignore = "long"]
fn watches_that_fall_silent_delay_a_reclaim_and_lose_nothing() {
    let world = World::new();
    life::live(&world, "silent watches", |phase| {
        let mut silenced = Vec::new();
        if phase == "reclaim" {
            world.inject(move |call| {
                let watch = (call.caller, call.cluster, call.path.clone(), call.query.contains("labelSelector"));
                let is_first = call.is_watch() && !silenced.contains(&watch);
                silenced.extend(is_first.then_some(watch));
                if is_first { Fault::Silence } else { Fault::None }
            });
            world.kill(SYNCER);
            let earlier = world.record().len();
            eventually!(
                world.record()[earlier..].iter().any(|(call, _)| call.is_list() && call.path.ends_with(POLICIES))
            );
        }
    });
}

#[test]
#[ignore = "long"]
fn either_api_server_restarts() {
    let world = World::new();
    life::live(&world, "restarts of the API servers", |phase| {
        let cluster = match phase {
            "change" | "unbind" => "computing",
            "reclaim" => "worker",
            _ => return,
        };
        lab::control(&format!("stop-api {cluster}"));
        lab::control(&format!("start-api {cluster}"));
    });
}

#[test]
fn what_is_deleted_by_hand_comes_back_unless_it_has_run() {
    let world = World::new();
    world.bind();
    let team = Namespace::new();
    let [kept, lost] = ["kept", "lost"].map(|name| FIRST.physical(&team.run(name, VNODE, json!({}))));

    let lease = format!("kube-node-lease/{VNODE}");
    COMPUTING.remove("leases", &lease);
    COMPUTING.until("leases", &lease, Value::is_object);
    COMPUTING.remove("nodes", VNODE);
    world.until_open();

    // While nobody is watching.
    world.keep_syncer(false);
    WORKER.remove("pods", &lost.key());
    let mut node = WORKER.get("nodes", "node2");
    WORKER.remove("nodes", "node2");
    node["metadata"] = json!({ "name": "node2", "labels": node["metadata"]["labels"] });
    let node = WORKER.try_create(&node).unwrap_or_else(|_| WORKER.get("nodes", "node2"));
    world.keep_syncer(true);

    assert_eq!(team.finished("lost")["status"]["reason"], "PhysicalPodLost");
    let stands_for = |vnode: &Value| vnode["metadata"]["labels"]["kubeocean.io/physical-node-uid"] == node.uid();
    COMPUTING.until("nodes", &FIRST.vnode("node2"), |vnode| stands_for(vnode) && vnode.is("Ready"));
    world.settle();
    assert_eq!(FIRST.made("pods").iter().map(Value::uid).collect::<Vec<_>>(), [kept.uid()]);
    assert_eq!(crate::invariants::violations(&world.take_record()), [""; 0]);
}

#[test]
fn a_reclaim_comes_although_no_vnode_can_record_it() {
    let world = World::new();
    world.bind();
    let team = Namespace::new();
    let physical = FIRST.physical(&team.run("app", VNODE, json!({})));
    world
        .inject(|call| if call.is_write() && call.path.contains("/nodes/") { Fault::Refuse(500) } else { Fault::None });
    FIRST.set_policy(merged(life::closed(), yaml("gracefulReclaimPeriodSeconds: 2")));
    WORKER.until("pods", &physical.key(), Value::is_null);
    assert_eq!(COMPUTING.get("nodes", VNODE).taints().len(), 1);
}

#[test]
#[ignore = "long"]
fn nothing_starts_once_the_policies_cannot_be_watched() {
    let world = World::new();
    world.bind();
    world.until_open();
    world.inject(|call| {
        if call.method == "GET" && call.path.ends_with(POLICIES) && call.is_watch() {
            Fault::Refuse(500)
        } else {
            Fault::None
        }
    });
    let listed = world.record().len();
    world.kill(SYNCER);
    eventually!(world.record()[listed..].iter().any(|(call, _)| call.is_list() && call.path.ends_with(POLICIES)));
    world.inject(|call| if call.path.ends_with(POLICIES) { Fault::Refuse(500) } else { Fault::None });
    COMPUTING.until("nodes", VNODE, |vnode| vnode.condition("Ready")["reason"] == "WorkerUnreachable");

    FIRST.set_policy(life::closed());
    let team = Namespace::new();
    team.pod("late", VNODE, json!({ "nodeName": VNODE, "tolerations": [{ "operator": "Exists" }] }));
    world.inject(|_| Fault::None);
    team.event("late", "VnodeClosed");
    assert_eq!(crate::invariants::violations(&world.take_record()), [""; 0]);
}
