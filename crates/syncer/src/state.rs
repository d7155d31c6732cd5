//! All that the reconcilers share. None of it needs to survive a restart.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use kube::Client;
use kubeocean_leasing::{Resources, state::ClosedSince};
use kubeocean_runtime::{Binding, Queue, events::Recorder};
use kubeocean_translate::{
    anchor::Anchor,
    node::Vnode,
    pod::{PackedPhysical, references::Reference},
};
use parking_lot::Mutex;

use crate::{
    Config,
    binding::Settings,
    computing::Computing,
    ledger::Ledger,
    link::Link,
    metrics::meter::{self, Meter},
    objects::sources::Sources,
    worker::Worker,
};

/// The key of a queue that has only one.
pub const ONLY: &str = "all";

pub struct Syncer {
    pub name: String,
    pub uid: String,
    pub cluster_id: String,
    pub cluster_domain: String,
    pub own_namespace: String,
    pub open_metrics_port: Option<u16>,
    pub computing: Computing,
    pub worker: Worker,
    pub link: Link,
    pub queues: Queues,
    pub events: Recorder,
    pub ledger: Ledger,
    pub sources: Sources,
    pub lent: Meter,
    pub used: Meter,
    pub settings: Mutex<Arc<Settings>>,
    pub memory: Mutex<Memory>,
}

pub struct Queues {
    /// By worker node name, as are the next two.
    pub nodes: Queue<String>,
    pub heartbeats: Queue<String>,
    pub companions: Queue<String>,
    /// By the virtual pod's `namespace/name`, as is the next.
    pub pods: Queue<String>,
    pub reclaims: Queue<String>,
    pub copies: Queue<Reference>,
    pub endpoints: Queue<&'static str>,
    pub policies: Queue<&'static str>,
    pub binding: Queue<&'static str>,
}

/// What a watch showed only for a moment.
#[derive(Default)]
pub struct Memory {
    /// The last state of deleted vnodes, by worker node, to recreate them from.
    pub deleted_vnodes: HashMap<String, Arc<Vnode>>,
    /// The last state of deleted physical pods, by virtual pod key. It says how they ended.
    pub deleted_physical: HashMap<String, Arc<PackedPhysical>>,
    /// The UID and grace of deleted virtual pods that left a physical pod, by key.
    pub deleted_virtual: HashMap<String, (String, Option<i64>)>,
    /// When the worker last failed to place a pod, by worker node.
    pub placement_failures: HashMap<String, Timestamp>,
    /// Since when a vnode has been closed or over its lease, by worker node. The vnode records both, but a reclaim
    /// must come even while the computing cluster refuses that record.
    pub countdowns: HashMap<String, (ClosedSince, Option<Timestamp>)>,
    /// What the meter counts as lent, by worker node.
    pub lent: HashMap<String, Resources>,
    /// The ports of vnodes that are being created, by worker node.
    pub new_vnodes: HashMap<String, u16>,
    /// When the first lists began, until all are complete.
    pub listing_since: Option<tokio::time::Instant>,
}

impl Syncer {
    pub fn new(home: &Client, worker: &Client, binding: Binding, options: &Config) -> Self {
        Self {
            name: binding.name().to_owned(),
            uid: binding.uid().to_owned(),
            cluster_id: binding.0.spec.cluster_id.clone(),
            cluster_domain: options.cluster_domain.trim().trim_matches('.').to_owned(),
            own_namespace: home.default_namespace().to_owned(),
            open_metrics_port: options.open_metrics_port,
            computing: Computing::new(home, &binding),
            worker: Worker::new(worker, &binding),
            link: Link::default(),
            queues: Queues {
                nodes: Queue::new("nodes"),
                heartbeats: Queue::new("heartbeats"),
                companions: Queue::new("companions"),
                pods: Queue::new("pods"),
                reclaims: Queue::new("reclaims"),
                copies: Queue::new("copies"),
                endpoints: Queue::new("endpoints"),
                policies: Queue::new("policies"),
                binding: Queue::new("binding"),
            },
            events: Recorder::start(home, "kubeocean-syncer"),
            ledger: Ledger::default(),
            sources: Sources::default(),
            lent: Meter::new(&meter::LENT),
            used: Meter::new(&meter::USED),
            settings: Mutex::new(Arc::new(Settings::of(&binding))),
            memory: Mutex::new(Memory { listing_since: Some(tokio::time::Instant::now()), ..Memory::default() }),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    /// The anchor, while it records this binding. Without it nothing is created in the worker.
    pub fn anchor(&self) -> Option<Arc<Anchor>> {
        self.worker.anchor.only().filter(|anchor| anchor.serves(&self.uid))
    }

    pub fn vnode_of(&self, node: &str) -> Option<Arc<Vnode>> {
        self.computing.vnodes.find(node).into_iter().min_by(|a, b| a.name.cmp(&b.name))
    }

    /// The worker node behind a vnode of this binding.
    pub fn node_behind(&self, vnode: &str) -> Option<String> {
        self.computing.vnodes.get(vnode)?.node_in(&self.cluster_id).map(str::to_owned)
    }
}
