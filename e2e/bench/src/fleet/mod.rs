//! The size `fleet`: many small bindings, in a computing cluster with many pods of its own.

mod churn;
mod large_pods;
mod member;
mod partition;
mod tap;

use kubeocean_e2e::{namespace::IMAGE, prelude::*};

use self::{
    member::{Member, VNODES},
    tap::Tap,
};
use crate::{
    bare::Bare,
    contender::Contender,
    idle::Idle,
    kernel,
    load::{self, TEAM},
    observer::{Milestone, Observer},
    patience::Outcome,
    report::{Report, progress},
    scale::scaled,
    servers::Server,
};

const BINDINGS: usize = 20;
const LEASED_PODS_PER_BINDING: usize = 50;
const OWN_PODS: usize = 20_000;
const OWN_PODS_PER_NODE: usize = 100;
/// The namespace of the pods on real nodes.
const OWN: &str = "own";
const PROPORTIONAL_MIB: f64 = 12.0;

struct Fleet {
    contender: Contender,
    computing: Bare,
    observer: Observer,
    manager: Option<Server>,
    members: Vec<Member>,
    /// For the first member's syncer and proxier, before the computing cluster and the worker.
    taps: [[Tap; 2]; 2],
}

pub fn measure(contender: Contender, report: &mut Report) {
    let (computing, bindings) = (Bare::of(&COMPUTING), scaled(BINDINGS).max(2));
    progress(&format!("Adding {} pods on real nodes", scaled(OWN_PODS)));
    add_own_pods(&computing);
    progress(&format!("Binding {bindings} times"));
    let (_kubelets, manager) = (load::start_kubelets(bindings * VNODES), contender.install());
    let members = (0..bindings).map(|number| Member::bind(&contender, number)).collect();
    load::add_namespace(&COMPUTING, TEAM);
    progress("Idling without syncers and proxiers");
    let without = Idle::measure(&[]);

    let observer = Observer::start(&computing, &Bare::of(&WORKER));
    let taps = [(); 2].map(|()| [&COMPUTING, &WORKER].map(Tap::before));
    let mut fleet = Fleet { contender, computing, observer, manager, members, taps };
    if !report.step("Starting the servers and their pods", |_| fleet.start()) {
        return;
    }
    progress("Idling");
    fleet.idle(&without, report);
    report.step("Churn on real nodes", |report| churn::on_real_nodes(&fleet, report));
    report.step("Churn on other bindings' vnodes", |report| churn::on_other_vnodes(&fleet, report));
    report.step("Churn on the binding's own vnodes", |report| churn::on_own_vnodes(&fleet, report));
    fleet.memory(report);
    report.step("Starting beside large pods", |report| large_pods::measure(&mut fleet, report));
}

/// A pod that is only bound: its node has no kubelet, and it tolerates what comes of that.
fn own_pod(name: &str, index: usize) -> (String, Value) {
    let spec = json!({
        "nodeName": format!("real{}", index / OWN_PODS_PER_NODE),
        "automountServiceAccountToken": false,
        "tolerations": [{ "operator": "Exists" }],
        "containers": [{ "name": "main", "image": IMAGE }],
    });
    (load::pods_path(OWN), json!({ "metadata": { "name": format!("{name}{index}") }, "spec": spec }))
}

fn add_own_pods(computing: &Bare) {
    load::add_namespace(&COMPUTING, OWN);
    computing.flood("POST", scaled(OWN_PODS).div_ceil(OWN_PODS_PER_NODE), |index| {
        ("/api/v1/nodes".to_owned(), json!({ "metadata": { "name": format!("real{index}") } }))
    });
    computing.flood("POST", scaled(OWN_PODS), |index| own_pod("own-", index));
}

impl Fleet {
    fn start(&mut self) -> Outcome {
        for (number, member) in self.members.iter_mut().enumerate() {
            match number {
                0 => member.start(
                    &self.contender,
                    self.taps.each_ref().map(|taps| taps.each_ref().map(|tap| tap.url.clone())),
                ),
                _ => member.start_untapped(&self.contender),
            }
            self.observer.until(Milestone::VnodeReady, "", (number + 1) * VNODES)?;
            member.servers.iter().skip(1).try_for_each(|(_, proxier)| proxier.until_ready())?;
        }
        let (bindings, count) = (self.members.len(), self.members.len() * scaled(LEASED_PODS_PER_BINDING));
        self.computing.flood("POST", count, |index| {
            (load::pods_path(TEAM), self.members[index % bindings].pod(&format!("leased-{index}"), index / bindings))
        });
        self.observer.until(Milestone::Running, "leased-", count).map(drop)
    }

    fn pids(&self) -> Vec<(&'static str, u32)> {
        let servers = self.members.iter().flat_map(|member| &member.servers).map(|(name, server)| (*name, server));
        servers
            .chain(self.manager.iter().map(|manager| ("manager", manager)))
            .map(|(name, server)| (name, server.pid()))
            .collect()
    }

    fn idle(&self, without: &Idle, report: &mut Report) {
        let idle = Idle::measure(&Vec::from_iter(self.pids().into_iter().map(|(_, pid)| pid)));
        report.note("Idle: CPU of all servers", idle.cpu.iter().sum(), "mCPU");
        idle.report_api_servers(report, "Idle", Some(without));
    }

    fn memory(&self, report: &mut Report) {
        let sizes = Vec::from_iter(self.pids().into_iter().map(|(name, pid)| (name, kernel::proportional(pid))));
        for component in ["syncer", "proxier", "manager"] {
            let sizes = sizes.iter().filter(|(name, _)| *name == component).map(|(_, size)| *size);
            if let Some(largest) = sizes.max_by(f64::total_cmp) {
                report.at_most(
                    &format!("Proportional set size: largest {component}"),
                    largest,
                    "MiB",
                    PROPORTIONAL_MIB,
                );
            }
        }
        let total: f64 = sizes.iter().map(|(_, size)| size).sum();
        report.at_most("Proportional set size: mean process", total / sizes.len() as f64, "MiB", PROPORTIONAL_MIB);
        report.note("Proportional set size: all processes", total, "MiB");
    }
}
