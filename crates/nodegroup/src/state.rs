//! The caches, queues and connections that the reconcilers share.

use std::{collections::HashMap, sync::Arc};

use futures::join;
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use kubeocean_api::nodegroup::{NodeGroup, WorkerCluster, WorkerMachine};
use kubeocean_runtime::{Cache, Objects, Queue, cache::WatchHealth, clock, events::Recorder};
use parking_lot::Mutex;

use crate::{
    error::{Error, ErrorKind, Result},
    keys::{ClusterKey, GroupKey, MachineKey},
    object::ObjectExt,
    provider::{Provider, ProviderFactory},
    secrets::Secrets,
    worker::{Worker, outages::Outages, tokens},
};

/// The result of a cluster's last probe.
pub type Connection = Result<Arc<Worker>>;

pub struct Context {
    /// The cluster that the controller runs in.
    pub client: Client,
    pub clusters: Cache<WorkerCluster, ClusterKey>,
    /// Indexed by their cluster.
    pub groups: Cache<NodeGroup, GroupKey, ClusterKey>,
    pub machines: Cache<WorkerMachine, MachineKey, MachineIndex>,
    pub queues: Queues,
    pub events: Recorder,
    pub providers: Box<dyn ProviderFactory>,
    /// Keeps two machines from taking the same node name or address. Hold it from the check until the status write.
    pub identity_lock: tokio::sync::Mutex<()>,
    probed: Mutex<HashMap<ClusterKey, ProbedCluster>>,
}

struct ProbedCluster {
    connection: Connection,
    /// These outlast the connection, which is replaced after each outage.
    outages: Outages,
}

pub struct Queues {
    pub clusters: Queue<ClusterKey>,
    pub autoscaling: Queue<ClusterKey>,
    pub groups: Queue<GroupKey>,
    pub machines: Queue<MachineKey>,
    pub certificates: Queue<MachineKey>,
}

/// The ways to look up WorkerMachines.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MachineIndex {
    Cluster(ClusterKey),
    Group(GroupKey),
    NodeName(ClusterKey, String),
    /// By the user name of the machine's bootstrap token.
    TokenUser(ClusterKey, String),
}

impl MachineIndex {
    fn all_of(machine: &WorkerMachine) -> Vec<Self> {
        let cluster = ClusterKey::of_machine(machine);
        let mut all = vec![Self::Cluster(cluster.clone()), Self::Group(GroupKey::of_machine(machine))];
        if let Some(status) = &machine.status {
            all.extend(status.node_name.clone().map(|name| Self::NodeName(cluster.clone(), name)));
            all.extend(status.token_id.as_ref().map(|id| Self::TokenUser(cluster, tokens::user(id))));
        }
        all
    }
}

fn cache_of<T: ObjectExt + 'static>(client: &Client) -> Cache<T> {
    Cache::new(Objects::of::<T>(client), T::decode).keeping_last_good()
}

impl Context {
    pub fn new(client: Client, providers: Box<dyn ProviderFactory>) -> Arc<Self> {
        Arc::new(Self {
            clusters: cache_of(&client).typed(|_| Vec::new()),
            groups: cache_of(&client).typed(|group| vec![ClusterKey::of_group(group)]),
            machines: cache_of(&client).typed(MachineIndex::all_of),
            queues: Queues {
                clusters: Queue::new("worker-clusters"),
                autoscaling: Queue::new("autoscaling"),
                groups: Queue::new("node-groups"),
                machines: Queue::new("worker-machines"),
                certificates: Queue::new("kubelet-certificates"),
            },
            events: Recorder::start(&client, "kubeocean-nodegroup"),
            providers,
            identity_lock: tokio::sync::Mutex::default(),
            probed: Mutex::default(),
            client,
        })
    }

    /// Keeps the caches current. Never returns.
    pub async fn watch(&self) {
        join!(self.clusters.watch(), self.groups.watch(), self.machines.watch());
    }

    pub async fn synced(&self) {
        join!(self.clusters.synced(), self.groups.synced(), self.machines.synced());
    }

    pub fn cluster(&self, key: &ClusterKey) -> Result<Arc<WorkerCluster>> {
        self.clusters.get(key).ok_or_else(|| {
            Error::new(ErrorKind::ClusterNotFound, format!("the WorkerCluster {} does not exist", key.name()))
        })
    }

    /// Returns the Secrets that an object may name, which are those in its own namespace.
    pub fn secrets_of(&self, object: &impl ObjectExt) -> Secrets {
        Secrets::within(&self.client, object.namespace_str())
    }

    pub fn provider_of<'a>(&'a self, group: &'a NodeGroup) -> Result<Box<dyn Provider + 'a>> {
        self.providers.provider(&group.spec.provider, self.secrets_of(group), Box::new(|| self.machines.all()))
    }

    /// Returns `None` before the cluster's first probe. That probe enqueues the cluster's groups and machines.
    pub fn connection(&self, cluster: &ClusterKey) -> Option<Connection> {
        if let Err(not_found) = self.cluster(cluster) {
            return Some(Err(not_found));
        }
        self.probed.lock().get(cluster).map(|probed| probed.connection.clone())
    }

    /// Stores the result of a probe that began at `began`. Returns true if it differs from the previous result.
    pub fn record_probe(&self, cluster: &ClusterKey, began: Timestamp, connection: Connection) -> bool {
        let mut probed = self.probed.lock();
        let (previous, mut outages) = match probed.remove(cluster) {
            Some(ProbedCluster { connection, outages }) => (Some(connection), outages),
            None => (None, Outages::new(clock::now())),
        };
        match &connection {
            Ok(_) => outages.probe_succeeded(clock::now()),
            Err(_) => outages.probe_failed(began),
        }
        let has_changed = match (&previous, &connection) {
            (Some(Ok(previous)), Ok(worker)) => !Arc::ptr_eq(previous, worker),
            (Some(Err(previous)), Err(error)) => previous != error,
            _ => true,
        };
        probed.insert(cluster.clone(), ProbedCluster { connection, outages });
        has_changed
    }

    /// Returns when a timeout that began at `start` expires. A machine is not at fault for an outage of its cluster,
    /// so only the time during which the cluster was reachable counts.
    pub fn deadline(&self, cluster: &ClusterKey, start: Timestamp, timeout: SignedDuration) -> Timestamp {
        self.probed.lock().get(cluster).map_or(Timestamp::MAX, |probed| probed.outages.deadline(start, timeout))
    }

    pub fn remove_connection(&self, cluster: &ClusterKey) {
        self.probed.lock().remove(cluster);
    }
}

/// Fails unless the cache's watch is working. Call it before a decision that cannot be undone rests on the cache.
pub fn require_current(cache: &WatchHealth, kind: &str) -> Result<()> {
    if cache.is_current() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::ClusterUnreachable, format!("waiting for the watch of {kind} to work again")))
}
