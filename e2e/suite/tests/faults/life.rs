//! One binding's whole life under a mixed workload. After each phase, the state must be the undisturbed one.

use std::sync::OnceLock;

use jiff::{SignedDuration, Timestamp};

use crate::{
    invariants,
    prelude::*,
    snapshot::{self, Snapshot},
};

pub const PHASES: [&str; 7] = ["bind", "start", "change", "delete", "reclaim", "reopen", "unbind"];

/// What each phase leaves when nothing goes wrong.
pub struct Undisturbed {
    states: Vec<Snapshot>,
    /// The most writes that one server makes in one phase.
    pub most_writes: usize,
}

pub fn undisturbed(world: &World) -> &'static Undisturbed {
    static KNOWN: OnceLock<Undisturbed> = OnceLock::new();
    KNOWN.get_or_init(|| {
        let mut known = Undisturbed { states: Vec::new(), most_writes: 0 };
        let mut counted = 0;
        run(world, &mut |_| {}, &mut |_, namespace| {
            world.settle();
            known.states.push(snapshot::take(namespace));
            let record = world.record();
            let writes =
                |server| record[counted..].iter().filter(|(call, _)| call.is_write() && call.caller == server).count();
            known.most_writes = known.most_writes.max(writes(MANAGER)).max(writes(SYNCER));
            counted = record.len();
        });
        known
    })
}

/// Lives once, calling `disturb` as each phase begins.
pub fn live(world: &World, what: &str, mut disturb: impl FnMut(&str)) {
    let expected = &undisturbed(world).states;
    run(world, &mut disturb, &mut |index, namespace| {
        // A server that is refused rightly says so, which the undisturbed state does not.
        world.inject(|_| Fault::None);
        let what = format!("{}, with {what}", PHASES[index]);
        snapshot::expect(&what, namespace, &expected[index]);
        world.settle();
        snapshot::expect(&what, namespace, &expected[index]);
    });
}

/// A window that is hours away, and the same for every life.
pub fn closed() -> Value {
    static START: OnceLock<Timestamp> = OnceLock::new();
    let minute =
        |hours| (*START.get_or_init(Timestamp::now) + SignedDuration::from_hours(hours)).strftime("%H:%M").to_string();
    json!({ "timeWindows": [{ "start": minute(6), "end": minute(7) }] })
}

fn run(world: &World, disturb: &mut dyn FnMut(&str), check: &mut dyn FnMut(usize, &str)) {
    let (team, owner) = (Namespace::new(), Namespace::within(&WORKER));
    let cpu = |amount: &str| json!({ "containers": [{ "resources": { "requests": { "cpu": amount } } }] });
    let owners = [
        ("pods", owner.run("the-owners", "node1", cpu("4"))),
        ("secrets", WORKER.put(&json!({ "kind": "Secret", "metadata": { "namespace": MOUNT, "name": "the-owners" } }))),
    ];
    team.create("ConfigMap", "settings", yaml("data: {setting: first}"));
    team.create("Secret", "key", yaml("stringData: {setting: secret}"));
    let bound = json!({ "nodeName": VNODE, "tolerations": [{ "operator": "Exists" }] });
    let mut keeper = Value::Null;

    for (index, phase) in PHASES.into_iter().enumerate() {
        disturb(phase);
        match phase {
            "bind" => {
                world.bind();
                world.until_open();
            }
            "start" => {
                let spec = merged(bound.clone(), yaml("volumes: [{name: v, configMap: {name: settings}}]"));
                let kept = json!({ "metadata": { "finalizers": ["example.com/keep"] }, "spec": spec });
                team.create("Pod", "keeper", template(VNODE, kept));
                team.pod("brief", VNODE, merged(cpu("1"), yaml("volumes: [{name: v, secret: {secretName: key}}]")));
                team.pod("oversized", VNODE, merged(cpu("3500m"), bound.clone()));
                team.ready("brief");
                team.finished("oversized");
                keeper = FIRST.physical(&team.ready("keeper"));
            }
            "change" => {
                COMPUTING.patch("configmaps", &team.key("settings"), yaml("data: {setting: second}"));
                COMPUTING.patch("pods", &team.key("keeper"), yaml("metadata: {labels: {changed: 'yes'}}"));
                WORKER.until("pods", &keeper.key(), |physical| physical["metadata"]["labels"]["changed"] == "yes");
            }
            "delete" => COMPUTING.remove("pods", &team.key("brief")),
            "reclaim" => {
                let now = WORKER.get("pods", &keeper.key());
                assert_eq!(
                    (now.uid(), &now["status"]),
                    (keeper.uid(), &keeper["status"]),
                    "a healthy pod was disturbed"
                );
                FIRST.set_policy(closed());
                WORKER.until("pods", &keeper.key(), Value::is_null);
                team.finished("keeper");
                team.pod("late", VNODE, bound.clone());
                team.until("pods", "late", |pod| pod["status"]["message"].is_string());
            }
            "reopen" => {
                COMPUTING.patch("pods", &team.key("keeper"), yaml("metadata: {finalizers: null}"));
                COMPUTING.remove("pods", &team.key("late"));
                FIRST.set_policy(json!({}));
                world.until_open();
                team.run("last", VNODE, json!({}));
            }
            _ => {
                COMPUTING.remove("pods", &team.key("oversized"));
                world.unbind();
            }
        }
        check(index, &team.name);
    }

    assert_eq!(invariants::violations(&world.take_record()), [""; 0]);
    for (resource, object) in owners {
        assert_eq!(WORKER.get(resource, &object.key()), object);
        WORKER.remove(resource, &object.key());
    }
    WORKER.remove(POLICIES, POLICY);
}
