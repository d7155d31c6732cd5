//! A borrower's queued Jobs bring up the owner's machines, which go again when the window closes.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use kubeocean_e2e::{
    calendar::{hour_from, next_minute},
    install::{self, FIRST, MOUNT, POLICY},
};

use crate::{crashes::Crashing, prelude::*};

const ONE_OF_EACH: &str = "--set manager.replicas=1,proxier.replicas=1,syncer.replicas=";
const CAP: usize = 2;

#[test]
fn queued_jobs_bring_up_machines_for_as_long_as_the_window_is_open() {
    let group = bound_to("story", 1);
    tell_the_story(&group, &[71, 72, 73].map(Host::boot), "Never");
}

#[test]
fn the_same_holds_while_both_controllers_are_killed_at_random_writes() {
    let group = bound_to("killed", 0);
    let crashing = Crashing::take_over(&group);
    // A pod that must not run twice fails if the syncer dies while starting it.
    tell_the_story(&group, &[74, 75, 76].map(Host::boot), "OnFailure");
    crashing.hand_back();
}

fn bound_to(name: &'static str, syncers: u8) -> Group {
    let group = Group::new(name);
    group.join(by_kubeadm());
    install::computing_chart(&format!("{ONE_OF_EACH}{syncers}"));
    FIRST.chart("");
    FIRST.store_secret("kubeconfig", &FIRST.kubeconfig());
    COMPUTING.put(&FIRST.binding_with(json!({})));
    install::rolled_out(&FIRST.deployment("proxier"));
    eventually_eq!(FIRST.servers("syncer").len(), usize::from(syncers));
    group
}

/// Each vnode has room for two of the Jobs.
fn lend(window: Value) {
    let limits = json!([{ "resource": "cpu", "quantity": "1" }]);
    FIRST.set_policy(json!({ "timeWindows": [window], "resourceLimits": limits }));
}

fn submit(team: &Namespace, name: &str, script: &str, restart_policy: &str) {
    let container = json!({ "command": ["sh", "-c", script], "resources": { "requests": { "cpu": "500m" } } });
    let changes =
        json!({ "spec": { "template": { "spec": { "containers": [container], "restartPolicy": restart_policy } } } });
    let job = merged(yaml(&lab::read("examples/job.yaml")), changes);
    team.create("Job", name, json!({ "spec": job["spec"] }));
}

fn offers() -> Vec<Value> {
    WORKER.list("capacityoffers", MOUNT, "")
}

fn tell_the_story(group: &Group, hosts: &[Host], restart_policy: &str) {
    let team = Namespace::new();
    let pods = || COMPUTING.list("pods", &team.name, "");
    lend(hour_from(Timestamp::now() + SignedDuration::from_hours(3)));
    let capacity = json!({ "cpu": 1, "memory": "1Gi" });
    autoscale(group, hosts, json!({ "capacity": capacity, "borrowed": { "max": CAP } }));
    // Exiting with 0 when it is reclaimed could complete the Job, which must queue again.
    submit(&team, "endless", "trap 'exit 1' TERM; sleep 86400 & wait", restart_policy);
    let brief: Vec<_> = (1..=5).map(|number| format!("brief-{number}")).collect();
    brief.iter().for_each(|job| submit(&team, job, "sleep 10", restart_policy));
    eventually_eq!(pods().iter().filter(|pod| pod.condition("PodScheduled")["reason"] == "Unschedulable").count(), 6);

    let opens = next_minute(30);
    lend(hour_from(opens));
    until_autoscaled(group, |status| status["borrowers"].text().starts_with("example-cluster: no offer"));
    let answered =
        wait::until("an answered offer", offers, |offers| offers.iter().any(|it| it["status"]["shapes"].is_array()));
    let shape = &answered[0]["status"]["shapes"][0];
    assert_eq!(json!([shape["count"], shape["requests"]["cpu"]]), json!([6, "500m"]));
    assert!(!answered[0].to_string().contains(&team.name), "{}", answered[0]);

    let mut machines = BTreeSet::new();
    let mut until = |what: &str, is_done: &dyn Fn() -> bool| {
        let look = || {
            machines.extend(
                group.machines().iter().map(|it| (it["metadata"]["creationTimestamp"].time(), it.name().to_owned())),
            );
            assert!(machines.len() <= CAP, "{machines:?}");
            is_done()
        };
        wait::until(what, look, |is_done| *is_done);
    };
    until("both machines to join", &|| group.get()["status"]["ready"] == CAP);
    let vnodes: Vec<_> = group.names().iter().map(|node| FIRST.vnode(node)).collect();
    for job in &brief {
        until(job, &|| team.get("jobs", job).is("Complete"));
    }
    until("the endless Job to run", &|| pods().iter().any(|pod| pod.is("Ready")));
    assert_eq!(pods().len(), 6, "no Job needed a second pod");
    assert!(pods().iter().all(|pod| vnodes.iter().any(|vnode| pod["spec"]["nodeName"] == *vnode)));
    until("the empty machine to go", &|| group.machines().len() == 1);

    let closes = next_minute(10);
    lend(hour_from(closes - SignedDuration::from_hours(1)));
    until("the group to be at zero", &|| group.machines().is_empty());
    assert!(Timestamp::now() >= closes && machines.first().unwrap().0 >= opens, "{machines:?}");
    eventually!(pods().iter().any(|pod| pod.condition("PodScheduled")["reason"] == "Unschedulable"));
    until_autoscaled(group, |status| status["size"] == 0 && status["borrowed"] == 0 && status["reason"] == "Steady");
    group.assert_nothing_left(hosts);
    eventually_eq!([FIRST.vnodes(), FIRST.made("pods"), FIRST.made("secrets"), offers()].concat(), Vec::<Value>::new());
    group.remove(hosts);
    WORKER.remove("resourceleasingpolicies", POLICY);
    hosts.iter().for_each(|host| _ = host.command("kill").succeeds());
}
