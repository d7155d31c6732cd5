//! What comes and goes. Every hour has the same events, and no name is used twice.

use std::collections::VecDeque;

use kubeocean_fake_api::Injection;
use kubeocean_runtime::clock;

use crate::{prelude::*, world::kubelet};

pub const PODS_EACH_MINUTE: usize = 6;
/// The minutes for which a team and its objects exist.
const TEAM_LIFE: usize = 3;
/// The minutes in which one node is replaced, one window closes and opens, and one kind of failure comes and goes.
const ROUND: usize = 10;
/// The minutes after which the date changes. The syncer holds each namespace's usage of today and yesterday, so it would
/// take two real days to reach its size.
const DATE_LIFE: usize = 30;

pub struct Load<'a> {
    world: &'a World,
    /// How many have begun.
    minutes: usize,
    /// The resource and the key of each object of each living team, oldest first.
    teams: VecDeque<Vec<(&'static str, String)>>,
    faults: Vec<Injection>,
}

impl<'a> Load<'a> {
    pub fn new(world: &'a World) -> Self {
        let consent = yaml("data: {services: 'true', serviceSettleSeconds: '2', networkPolicies: 'true'}");
        world.worker.patch("configmaps", ANCHOR, consent);
        world.worker.mutate_new("services", |service| service["spec"]["clusterIP"] = "10.96.0.101".into());
        Self { world, minutes: 0, teams: VecDeque::new(), faults: Vec::new() }
    }

    pub fn begin_minute(&mut self) {
        let round = self.minutes / ROUND;
        if self.minutes > 0 && self.minutes.is_multiple_of(DATE_LIFE) {
            clock::set_for_test(now() + minutes(24 * 60));
        }
        self.faults.drain(..).for_each(|fault| fault.lift());
        match self.minutes % ROUND {
            0 => self.replace_node(round),
            2 => self.faults = self.fail(round),
            4 => self.close_window_soon(),
            7 => self.world.set_policy(json!({})),
            _ => {}
        }
        self.disturb_pods();
        let team = self.add_team(round);
        self.teams.push_back(team);
        if self.teams.len() > TEAM_LIFE {
            let objects = self.teams.pop_front().unwrap().into_iter().rev();
            let left = objects.filter(|(resource, key)| self.world.computing.get(resource, key).is_some());
            left.for_each(|(resource, key)| self.world.computing.delete(resource, &key));
            // The real node's kubelet does this.
            self.world.computing.delete_now("pods", &format!("{}/client", numbered("team", self.minutes - TEAM_LIFE)));
            self.world.remove_owners_pod(&numbered("owners", self.minutes - TEAM_LIFE));
        }
        self.world.add_owners_pod(&numbered("owners", self.minutes), "500m");
        self.minutes += 1;
    }

    /// Whether a round has just ended, with the window open and nothing failing.
    pub fn is_calm(&self) -> bool {
        self.minutes.is_multiple_of(ROUND)
    }

    /// Does what Kubernetes does with old Events and with the Leases of nodes that are gone, and what the manager does with
    /// old usage records.
    pub fn collect_garbage(&self) {
        let World { computing, worker, .. } = self.world;
        for server in [computing, worker] {
            server.list("events").iter().for_each(|event| server.delete("events", &event.key()));
        }
        let orphans = computing.list("leases").into_iter().filter(|lease| self.world.vnode(lease.name()).is_null());
        orphans.for_each(|lease| computing.delete("leases", &lease.key()));
        let mut records = Vec::from_iter(computing.list("usagerecords").iter().map(|record| record.key()));
        records.sort();
        records.iter().rev().skip(2).for_each(|key| computing.delete("usagerecords", key));
    }

    fn replace_node(&self, round: usize) {
        self.world.worker.create("nodes", node(&numbered("node", round)));
        round.checked_sub(1).inspect(|earlier| self.world.worker.delete("nodes", &numbered("node", *earlier)));
    }

    fn close_window_soon(&self) {
        let minute = |time: Timestamp| time.strftime("%H:%M").to_string();
        let terms = yaml("{gracefulReclaimPeriodSeconds: 20, reclaimNoticeSeconds: 40}");
        self.world.set_policy(merged(window(&minute(now() - minutes(60)), &minute(now() + minutes(1))), terms));
    }

    fn fail(&self, round: usize) -> Vec<Injection> {
        let World { computing, worker, .. } = self.world;
        let half_of_all_writes = |fault: Fault| {
            let damage = |server: &FakeApi| {
                let mut is_damaged = false;
                server.inject(WRITES, "*", fault.clone()).when(move |_| {
                    is_damaged = !is_damaged;
                    is_damaged
                })
            };
            vec![damage(computing), damage(worker)]
        };
        match round % 6 {
            0 => half_of_all_writes(Fault::Refuse(500)),
            1 => half_of_all_writes(Fault::Refuse(429)),
            2 => half_of_all_writes(Fault::LoseAnswer),
            3 => vec![worker.inject("create", "pods services networkpolicies", Fault::Refuse(403))],
            4 => {
                worker.break_watches("*");
                vec![worker.inject("*", "*", Fault::Disconnect)]
            }
            _ => {
                for resource in ["pods", "nodes", "configmaps", "secrets", "services", "endpointslices"] {
                    [computing, worker].iter().for_each(|server| server.expire_watches(resource));
                }
                vec![computing.inject("patch", "pods/status", Fault::Delay(seconds(20)))]
            }
        }
    }

    /// Of the newest team's pods, one ends, one is deleted in the worker, and one gets an Event there.
    fn disturb_pods(&self) {
        let (world, Some(minute)) = (self.world, self.minutes.checked_sub(1)) else { return };
        let running = |role| Some(world.physical(&numbered(role, minute))).filter(|pod| pod.phase() == "Running");
        running("job").inspect(|pod| kubelet::exit(&world.worker, pod, 0));
        running("victim").inspect(|pod| world.worker.delete("pods", &pod.key()));
        if let Some(pod) = running("server") {
            let about = json!({ "kind": "Pod", "namespace": MOUNT, "name": pod.name(), "uid": pod.uid() });
            let event = json!({ "involvedObject": about, "type": "Warning", "reason": "Unhealthy", "message": "no" });
            world.worker.create("events", object(&pod.key(), event));
        }
    }

    /// A namespace with pods, and with all that they use.
    fn add_team(&self, round: usize) -> Vec<(&'static str, String)> {
        let (team, mut created) = (numbered("team", self.minutes), Vec::new());
        let mut create =
            |resource, object| created.push((resource, self.world.computing.create(resource, object).key()));
        create(
            "namespaces",
            object(&team, json!({ "metadata": { "labels": { "kubernetes.io/metadata.name": team } } })),
        );
        let slice = "{metadata: {labels: {kubernetes.io/service-name: db,
                                          endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io}},
                      addressType: IPv4, ports: [{port: 8080}], endpoints: [{addresses: [10.1.0.1]}]}";
        let client = "{metadata: {labels: {role: client}}, spec: {nodeName: home, containers: [{name: main}]},
                       status: {phase: Running, podIP: 10.1.0.1, podIPs: [{ip: 10.1.0.1}]}}";
        let policy = "spec: {podSelector: {}, policyTypes: [Ingress],
                             ingress: [{from: [{podSelector: {matchLabels: {role: client}}}]}]}";
        for (resource, name, rest) in [
            ("serviceaccounts", "default", "{}"),
            ("configmaps", "kube-root-ca.crt", "data: {key: b2xk}"),
            ("configmaps", "settings", "data: {key: b2xk}"),
            ("secrets", "password", "data: {key: b2xk}"),
            ("services", "db", "spec: {clusterIP: 10.96.0.7, selector: {app: db}, ports: [{port: 80, protocol: TCP}]}"),
            ("endpointslices", "db-1", slice),
            ("pods", "client", client),
            ("networkpolicies", "closed", policy),
            ("poddisruptionbudgets", "all", "{spec: {selector: {}}, status: {disruptionsAllowed: 1}}"),
        ] {
            create(resource, object(&format!("{team}/{name}"), yaml(rest)));
        }
        let pods: [_; PODS_EACH_MINUTE] = [
            ("server", merged(with_copies(), cpu("100m"))),
            ("job", json!({ "restartPolicy": "Never", "nodeName": VNODE2 })),
            ("victim", json!({ "nodeName": VNODE2 })),
            ("passing", json!({ "nodeName": format!("vnode-cls-{}", numbered("node", round)) })),
            ("waiting", json!({ "volumes": [{ "name": "a", "configMap": { "name": "missing" } }] })),
            ("oversized", cpu("100")),
        ];
        // Once in an hour, while statuses are slow, more pods come than a queue works on at once.
        let burst =
            (0..if self.minutes % 60 == 52 { 30 } else { 0 }).map(|index| (numbered("burst", index), json!({})));
        for (role, spec) in pods.into_iter().map(|(role, spec)| (role.to_owned(), spec)).chain(burst) {
            let pod = virtual_pod(&numbered(&role, self.minutes), spec);
            create("pods", merged(pod, json!({ "metadata": { "namespace": team } })));
        }
        created
    }
}

/// All names of one kind are equally long, so that they take the same memory.
fn numbered(kind: &str, number: usize) -> String {
    format!("{kind}-{number:03}")
}
