//! A cluster in miniature: pods, a scheduler, and groups that make machines from pools of hosts. Time moves in ticks of 5 s.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kubeocean_autoscaling::{
    Cordon, Decision, Demand, Group, Machine, MachineState, Memory, Party, Reason, Workloads, plan,
};
use kubeocean_leasing::{Quantity, Resources};
use serde_json::json;

const TICK: SignedDuration = SignedDuration::from_secs(5);
pub const SCALE_DOWN_MINUTES: i64 = 10;

pub fn borrower(name: &str) -> Party {
    Party::Borrower(name.to_owned())
}

fn cpus(count: u32) -> Resources {
    Resources::from_json(&json!({ "cpu": count, "pods": 1 }), Quantity::ZERO)
}

/// Pods that are all alike.
#[derive(Clone, Default)]
pub struct Job {
    pub party: Party,
    pub cpu: u32,
    /// How long each runs. Zero is for ever.
    pub minutes: i64,
    pub is_unsure: bool,
    pub is_one_per_node: bool,
    /// The scheduler refuses them for a reason that the plan cannot see.
    pub never_fits: bool,
}

struct Pod {
    job: usize,
    /// Its machine, and when it was placed there.
    place: Option<(String, Timestamp)>,
}

pub struct Pool {
    pub group: Group,
    pub cpu: u32,
    pub hosts: usize,
    /// The chance that a join fails.
    pub failure_rate: f64,
    pub failures: u32,
    /// How many machines have ever got a host, and the most that have had one at once.
    pub bought: usize,
    pub peak: usize,
    pub reason: Reason,
    ready_at: BTreeMap<String, Timestamp>,
}

impl Pool {
    pub fn new(name: &str, cpu: u32, max: usize) -> Self {
        let scale_down_after = SignedDuration::from_mins(SCALE_DOWN_MINUTES);
        let group = Group { name: name.to_owned(), max, scale_down_after, ..Group::default() };
        let (bought, peak, failures, reason, ready_at) = Default::default();
        Self { group, cpu, hosts: usize::MAX, failure_rate: 0.0, failures, bought, peak, reason, ready_at }
            .open_to(Party::Owner)
    }

    pub fn open_to(mut self, party: Party) -> Self {
        let mut room = cpus(self.cpu);
        room.set("pods", "110".parse().unwrap());
        self.group.rooms.insert(party, Some(room));
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn with_hosts(&self) -> usize {
        self.group.machines.iter().filter(|machine| machine.state != MachineState::WithoutHost).count()
    }
}

pub struct World {
    pub now: Timestamp,
    pub pools: Vec<Pool>,
    pub random: fastrand::Rng,
    /// The chance in each tick that the controller restarts.
    pub restart_rate: f64,
    pub jobs: Vec<Job>,
    pods: Vec<Pod>,
    memory: Memory,
    /// A borrower's demand is a tick behind its pods.
    reported: Vec<Demand>,
    names: usize,
}

impl World {
    pub fn new(seed: u64, pools: impl Into<Vec<Pool>>) -> Self {
        let (now, random) = ("2027-01-04T00:00:00Z".parse().unwrap(), fastrand::Rng::with_seed(seed));
        let (jobs, pods, memory, reported) = Default::default();
        Self { now, pools: pools.into(), random, restart_rate: 0.0, jobs, pods, memory, reported, names: 0 }
    }

    /// Returns the job's number.
    pub fn submit(&mut self, count: usize, job: Job) -> usize {
        self.pods.extend((0..count).map(|_| Pod { job: self.jobs.len(), place: None }));
        self.jobs.push(job);
        self.jobs.len() - 1
    }

    pub fn end(&mut self, job: usize) {
        self.end_pods(|pod, _| pod.job == job);
    }

    pub fn waiting(&self) -> usize {
        self.pods.iter().filter(|pod| pod.place.is_none()).count()
    }

    pub fn sizes(&self) -> Vec<usize> {
        self.pools.iter().map(|pool| pool.group.size).collect()
    }

    pub fn run(&mut self, minutes: i64) {
        (0..minutes * 12).for_each(|_| self.tick());
    }

    pub fn tick(&mut self) {
        self.now += TICK;
        let now = self.now;
        self.end_pods(|pod, job| {
            job.minutes > 0
                && pod.place.as_ref().is_some_and(|(_, since)| now.duration_since(*since).as_mins() >= job.minutes)
        });
        (0..self.pools.len()).for_each(|pool| self.provision(pool));
        self.schedule();
        if self.random.f64() < self.restart_rate {
            self.memory = Memory::default();
            self.machines().for_each(|machine| (machine.idle_since, machine.owner_idle_since) = (now, now));
        }
        let (mut demands, borrowed): (Vec<_>, _) = self.demands().into_iter().partition(|it| it.party == Party::Owner);
        demands.extend(std::mem::replace(&mut self.reported, borrowed));
        let groups: Vec<_> = self.pools.iter().map(|pool| pool.group.clone()).collect();
        let decisions;
        (decisions, self.memory) = plan(&groups, &demands, &self.memory, now);
        self.pools.iter_mut().zip(decisions).for_each(|(pool, decision)| apply(pool, decision, now));
    }

    fn machines(&mut self) -> impl Iterator<Item = &mut Machine> {
        self.pools.iter_mut().flat_map(|pool| &mut pool.group.machines)
    }

    fn end_pods(&mut self, has_ended: impl Fn(&Pod, &Job) -> bool) {
        let (now, jobs) = (self.now, self.jobs.clone());
        let ended: Vec<_> = self.pods.extract_if(.., |pod| has_ended(pod, &jobs[pod.job])).collect();
        for (job, (name, _)) in ended.into_iter().filter_map(|pod| Some((pod.job, pod.place?))) {
            let machine = self.machines().find(|machine| machine.name == name).unwrap();
            machine.idle_since = now;
            if jobs[job].party == Party::Owner {
                machine.owner_idle_since = now;
            }
        }
    }

    /// What the group's and the machines' reconcilers do.
    fn provision(&mut self, index: usize) {
        let (pool, now) = (&mut self.pools[index], self.now);
        assert!(pool.group.machines.len() <= pool.group.size, "the group would drain a machine of its own choice");
        while pool.group.machines.len() < pool.group.size {
            self.names += 1;
            let name = format!("{}-{}", pool.group.name, self.names);
            pool.group.machines.push(Machine {
                name,
                created: now,
                state: MachineState::WithoutHost,
                ..Machine::default()
            });
        }
        let mut free = pool.hosts.saturating_sub(pool.with_hosts());
        pool.group.machines.retain_mut(|machine| {
            if machine.state == MachineState::WithoutHost && free > 0 {
                (machine.state, free, pool.bought) = (MachineState::Joining, free - 1, pool.bought + 1);
                pool.ready_at.insert(machine.name.clone(), now + SignedDuration::from_secs(self.random.i64(30..300)));
            } else if machine.state == MachineState::Joining && pool.ready_at[&machine.name] <= now {
                if self.random.f64() < pool.failure_rate {
                    pool.failures += 1;
                    return false;
                }
                (machine.state, pool.failures) = (MachineState::Ready, 0);
                make_available(machine, now);
            }
            true
        });
        pool.failures *= u32::from(pool.group.size > 0);
        (pool.group.is_failing, pool.peak) = (pool.failures >= 2, pool.peak.max(pool.with_hosts()));
    }

    /// Like kube-scheduler, it spreads pods over the emptiest nodes.
    fn schedule(&mut self) {
        let mut placed = BTreeMap::<String, Vec<(usize, Timestamp)>>::new();
        for pod in &self.pods {
            pod.place.iter().for_each(|(name, since)| placed.entry(name.clone()).or_default().push((pod.job, *since)));
        }
        let mut full = Vec::new();
        for pod in self.pods.iter_mut().filter(|pod| pod.place.is_none() && !self.jobs[pod.job].never_fits) {
            if full.contains(&pod.job) {
                continue;
            }
            let job = &self.jobs[pod.job];
            let pools = self.pools.iter().filter(|pool| pool.group.rooms.contains_key(&job.party));
            let nodes = pools.flat_map(|pool| pool.group.machines.iter().map(move |machine| (pool.cpu, machine)));
            let open = nodes.filter(|(_, it)| (it.state, it.cordon) == (MachineState::Ready, Cordon::None));
            let fitting = open.filter_map(|(cpu, machine)| {
                let there = placed.get(&machine.name).map_or(&[][..], Vec::as_slice);
                let left = cpu.checked_sub(job.cpu + there.iter().map(|(job, _)| self.jobs[*job].cpu).sum::<u32>())?;
                (!job.is_one_per_node || there.iter().all(|(job, _)| *job != pod.job)).then_some((left, &machine.name))
            });
            match fitting.max() {
                Some((_, name)) => {
                    placed.entry(name.clone()).or_default().push((pod.job, self.now));
                    pod.place = Some((name.clone(), self.now));
                }
                None => full.push(pod.job),
            }
        }
        for machine in self.pools.iter_mut().flat_map(|pool| &mut pool.group.machines) {
            let there = placed.remove(&machine.name).unwrap_or_default();
            let kind = |job: usize| {
                if self.jobs[job].party == Party::Owner { Workloads::Owned } else { Workloads::OnlyLeased }
            };
            machine.workloads = there.iter().map(|(job, _)| kind(*job)).max().unwrap_or_default();
            machine.busy_since = there.iter().map(|(_, since)| *since).min();
        }
        assert!(placed.is_empty(), "a machine was removed with pods on it");
    }

    fn demands(&self) -> Vec<Demand> {
        let mut counts = BTreeMap::<_, usize>::new();
        self.pods.iter().filter(|pod| pod.place.is_none()).for_each(|pod| *counts.entry(pod.job).or_default() += 1);
        let demand = |(number, count): (usize, usize)| {
            let Job { party, cpu, is_unsure, is_one_per_node, .. } = self.jobs[number].clone();
            let (id, groups) = (number.to_string(), Vec::from_iter(0..self.pools.len()));
            Demand { example: id.clone(), id, party, count, requests: cpus(cpu), is_unsure, is_one_per_node, groups }
        };
        counts.into_iter().map(demand).collect()
    }
}

fn make_available(machine: &mut Machine, now: Timestamp) {
    (machine.available_since, machine.idle_since, machine.owner_idle_since) = (now, now, now);
}

fn apply(pool: &mut Pool, decision: Decision, now: Timestamp) {
    let group = &mut pool.group;
    assert!(decision.size <= group.max && decision.borrowed <= group.borrowed_max.max(group.borrowed));
    (group.size, group.borrowed, group.refused) = (decision.size, decision.borrowed, decision.refused);
    pool.reason = decision.reason;
    group.machines.retain(|machine| !decision.remove.contains(&machine.name));
    for machine in &mut group.machines {
        if decision.cordon.contains(&machine.name) {
            machine.cordon = Cordon::Ours(now);
        } else if decision.uncordon.contains(&machine.name) {
            machine.cordon = Cordon::None;
            make_available(machine, now);
        }
    }
}
