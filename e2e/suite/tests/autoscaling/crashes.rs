//! Runs the node group controller and the syncer as processes of the test, and kills them at random writes.
//!
//! They stand in for the charts' pods, with their accounts, since a kubelet would restart those ever more slowly.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use kubeocean_e2e::{
    install::FIRST,
    local::{self, Process},
    relay::{Call, Fault, Relay, Saboteur},
};
use parking_lot::Mutex;

use crate::prelude::*;

/// One write in this many ends its caller, half of them before the server has it and half after.
const WRITES_PER_KILL: u8 = 6;
const FEWEST_KILLS: usize = 4;

struct Victim {
    name: &'static str,
    process: Mutex<Option<Process>>,
    kills: AtomicUsize,
    random: Mutex<fastrand::Rng>,
}

impl Victim {
    fn dies_at(&self, call: &Call) -> bool {
        let dies = call.is_write() && self.random.lock().u8(..2 * WRITES_PER_KILL) == 0;
        self.kills.fetch_add(usize::from(dies && self.process.lock().take().is_some()), Relaxed);
        dies
    }
}

impl Saboteur for Victim {
    fn before(&self, call: &Call) -> Fault {
        if self.dies_at(call) { Fault::Refuse(500) } else { Fault::None }
    }

    fn after(&self, call: &Call, _: u16) {
        self.dies_at(call);
    }
}

pub struct Crashing {
    victims: [Arc<Victim>; 2],
    is_over: Arc<AtomicBool>,
    supervisor: Option<JoinHandle<()>>,
    _relays: Vec<Relay>,
}

impl Crashing {
    /// The syncer's Deployment must have no pods.
    pub fn take_over(group: &Group) -> Self {
        installation::chart("--set controller.replicas=0");
        let victims = ["nodegroup", "syncer"].map(|name| {
            let random = Mutex::new(fastrand::Rng::with_seed(1));
            Arc::new(Victim { name, process: Mutex::default(), kills: AtomicUsize::new(0), random })
        });
        let mut relays = Vec::new();
        let mut kubeconfig = |victim: &Arc<Victim>, cluster: &'static Cluster, token: String| {
            let file = lab::scratch(&format!("{}-{}.kubeconfig", victim.name, cluster.name));
            let relay = Relay::start(victim.name, cluster, victim.clone());
            fs::write(&file, relay.kubeconfig(&token)).unwrap();
            relays.push(relay);
            file.display().to_string()
        };
        let ([controller, syncer], account) = (&victims, format!("{OWN}/kubeocean-nodegroup"));
        let of_worker = kubeconfig(controller, &WORKER, WORKER.token(&account));
        group.store("kubeconfig", &fs::read_to_string(of_worker).unwrap());
        let own_arguments = [
            vec![
                format!("--kubeconfig={}", kubeconfig(controller, &COMPUTING, COMPUTING.token(&account))),
                format!("--namespace={OWN}"),
                format!("--secret-namespace={TEAM}"),
            ],
            vec![
                format!("--kubeconfig={}", kubeconfig(syncer, &COMPUTING, local::home_token("syncer"))),
                format!("--worker-kubeconfig={}", kubeconfig(syncer, &WORKER, local::worker_token(&WORKER))),
                format!("--cluster-binding-name={}", FIRST.binding),
            ],
        ];
        let is_over = Arc::new(AtomicBool::new(false));
        let supervisor = thread::spawn({
            let (victims, is_over) = (victims.clone(), is_over.clone());
            move || supervise(&victims, &own_arguments, &is_over)
        });
        Self { victims, is_over, supervisor: Some(supervisor), _relays: relays }
    }

    #[track_caller]
    pub fn hand_back(mut self) {
        self.is_over.store(true, Relaxed);
        self.supervisor.take().unwrap().join().unwrap();
        for victim in &self.victims {
            let kills = victim.kills.load(Relaxed);
            println!("killed the {} {kills} times", victim.name);
            assert!(kills >= FEWEST_KILLS);
        }
    }
}

fn supervise(victims: &[Arc<Victim>], own_arguments: &[Vec<String>], is_over: &AtomicBool) {
    while !is_over.load(Relaxed) {
        for (victim, own) in victims.iter().zip(own_arguments) {
            let usual =
                [victim.name, "--leader-elect=false", "--metrics-bind-address=0", "--health-probe-bind-address=0"];
            let arguments = [&usual.map(str::to_owned)[..], own].concat();
            let mut process = victim.process.lock();
            let process = process.get_or_insert_with(|| Process::start(victim.name, &local::binary(), &arguments));
            assert_eq!(process.ending(), None, "the {} has ended by itself", victim.name);
        }
        thread::sleep(Duration::from_millis(200));
    }
}

impl Drop for Crashing {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
        _ = self.supervisor.take().map(JoinHandle::join);
        self.victims.iter().for_each(|victim| _ = victim.process.lock().take());
        // A second panic would end the whole run.
        _ = std::panic::catch_unwind(|| installation::chart(""));
    }
}
