//! What the queues share, and which change wakes what.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::{future::join_all, join};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use kubeocean_api::nodegroup::{LocalRef, NodeGroup, WorkerCluster, WorkerMachine, machine::Phase};
use kubeocean_runtime::{Cache, Objects, Queue, cache, events::Recorder};
use parking_lot::Mutex;

use crate::{
    problem::Problem,
    provider::ssh::Reservations,
    record::Record,
    secrets::Secrets,
    worker::{Worker, tokens},
};

/// A worker that answered its last probe, or why it did not.
pub type Link = Result<Arc<Worker>, Problem>;

pub struct Controller {
    pub client: Client,
    pub clusters: Cache<WorkerCluster>,
    pub groups: Cache<NodeGroup>,
    pub machines: Cache<WorkerMachine>,
    pub queues: Queues,
    pub events: Recorder,
    pub reservations: Reservations,
    /// Held from finding that no machine has a node name or an address until one has recorded it.
    pub identities: tokio::sync::Mutex<()>,
    links: Mutex<HashMap<String, Link>>,
}

pub struct Queues {
    pub clusters: Queue<String>,
    pub groups: Queue<String>,
    pub machines: Queue<String>,
    /// By machine.
    pub certificates: Queue<String>,
}

/// How machines are looked up. A cluster or group is given by its key.
pub enum By<'a> {
    Cluster(&'a str),
    Group(&'a str),
    Node(&'a str, &'a str),
    TokenUser(&'a str, &'a str),
}

impl By<'_> {
    fn key(&self) -> String {
        match self {
            Self::Cluster(cluster) => format!("cluster {cluster}"),
            Self::Group(group) => format!("group {group}"),
            Self::Node(cluster, name) => format!("node {cluster} {name}"),
            Self::TokenUser(cluster, user) => format!("user {cluster} {user}"),
        }
    }
}

fn index(machine: &WorkerMachine) -> Vec<String> {
    let (cluster, group) =
        (machine.sibling(&machine.spec.cluster_ref.name), machine.sibling(&machine.spec.group_ref.name));
    let mut keys = vec![By::Cluster(&cluster).key(), By::Group(&group).key()];
    if let Some(status) = &machine.status {
        keys.extend(status.node_name.as_ref().map(|name| By::Node(&cluster, name).key()));
        keys.extend(status.token_id.as_ref().map(|id| By::TokenUser(&cluster, &tokens::user(id)).key()));
    }
    keys
}

impl Controller {
    pub fn new(client: Client) -> Arc<Self> {
        let controller = Arc::new(Self {
            clusters: Cache::new(Objects::of::<WorkerCluster>(&client), Record::read),
            groups: Cache::new(Objects::of::<NodeGroup>(&client), Record::read)
                .indexed_by(|group: &NodeGroup| vec![group.sibling(&group.spec.cluster_ref.name)]),
            machines: Cache::new(Objects::of::<WorkerMachine>(&client), Record::read).indexed_by(index),
            queues: Queues {
                clusters: Queue::new("worker-clusters"),
                groups: Queue::new("node-groups"),
                machines: Queue::new("worker-machines"),
                certificates: Queue::new("kubelet-certificates"),
            },
            events: Recorder::start(&client, "kubeocean-nodegroup"),
            reservations: Reservations::default(),
            identities: tokio::sync::Mutex::default(),
            links: Mutex::default(),
            client,
        });
        controller.listen(&controller.clusters, Self::cluster_changed);
        controller.listen(&controller.groups, Self::group_changed);
        controller.listen(&controller.machines, Self::machine_changed);
        controller
    }

    /// `changed` gets the latest value, and the earlier one, which is the same for a new object.
    pub fn listen<T: PartialEq>(
        self: &Arc<Self>,
        cache: &Cache<T>,
        changed: impl Fn(&Self, &T, &T) + Send + Sync + 'static,
    ) {
        let controller = Arc::downgrade(self);
        cache.subscribe(move |old, new| {
            if let (Some(controller), Some(latest), Some(earlier)) = (controller.upgrade(), new.or(old), old.or(new)) {
                changed(&controller, latest, earlier);
            }
        });
    }

    fn cluster_changed(&self, cluster: &WorkerCluster, _: &WorkerCluster) {
        self.queues.clusters.add(cluster.key());
        self.wake_users_of(&cluster.key());
    }

    fn group_changed(&self, group: &NodeGroup, earlier: &NodeGroup) {
        self.queues.groups.add(group.key());
        if group.status == earlier.status {
            self.machines_by(&By::Group(&group.key())).iter().for_each(|machine| self.wake(machine));
        }
    }

    fn machine_changed(&self, machine: &WorkerMachine, _: &WorkerMachine) {
        self.wake(machine);
        if self.machines.get(&machine.key()).is_none() {
            // Its host is free now, and its cluster may have been waiting to go.
            self.reservations.cancel(machine.id());
            self.queues.clusters.add(machine.sibling(&machine.spec.cluster_ref.name));
            let waiting = self.machines.all().into_iter().filter(|other| phase(other) == Phase::Pending);
            waiting.for_each(|other| self.queues.machines.add(other.key()));
        }
    }

    fn secrets_changed(&self, namespace: &str) {
        let clusters = self.clusters.all().into_iter().filter(|cluster| cluster.home() == namespace);
        clusters.for_each(|cluster| self.cluster_changed(&cluster, &cluster));
    }

    pub fn wake(&self, machine: &WorkerMachine) {
        self.queues.machines.add(machine.key());
        self.queues.certificates.add(machine.key());
        self.queues.groups.add(machine.sibling(&machine.spec.group_ref.name));
    }

    fn wake_users_of(&self, cluster: &str) {
        self.groups.find(cluster).iter().for_each(|group| self.queues.groups.add(group.key()));
        self.machines_by(&By::Cluster(cluster)).iter().for_each(|machine| self.wake(machine));
    }

    pub async fn watch(&self, other_namespaces: &[String]) {
        let namespaces: BTreeSet<_> =
            other_namespaces.iter().map(String::as_str).chain([self.client.default_namespace()]).collect();
        let secrets = namespaces.into_iter().map(async |namespace| {
            let secrets = Objects::of::<Secret>(&self.client).within(namespace);
            cache::MetadataWatch::new(secrets).watch(|_| self.secrets_changed(namespace)).await;
        });
        join!(self.clusters.watch(), self.groups.watch(), self.machines.watch(), join_all(secrets));
    }

    pub async fn synced(&self) {
        join!(self.clusters.synced(), self.groups.synced(), self.machines.synced());
    }

    pub fn machines_by(&self, by: &By) -> Vec<Arc<WorkerMachine>> {
        self.machines.find(&by.key())
    }

    pub fn secrets_of(&self, record: &impl Record) -> Secrets {
        Secrets::within(&self.client, record.home())
    }

    /// `None` until the cluster has been probed, which then wakes its users.
    pub fn link_of(&self, user: &impl Record, cluster: &LocalRef) -> Option<Link> {
        let key = user.sibling(&cluster.name);
        if self.clusters.get(&key).is_none() {
            return Some(Err(cluster_not_found(cluster)));
        }
        self.link(&key)
    }

    pub fn link(&self, cluster: &str) -> Option<Link> {
        self.links.lock().get(cluster).cloned()
    }

    pub fn set_link(&self, cluster: &str, link: Option<Link>) {
        let previous = match &link {
            Some(link) => self.links.lock().insert(cluster.to_owned(), link.clone()),
            None => self.links.lock().remove(cluster),
        };
        let identity =
            |link: &Option<Link>| link.as_ref().map(|link| link.as_ref().map(Arc::as_ptr).map_err(Problem::clone));
        if identity(&previous) != identity(&link) {
            self.wake_users_of(cluster);
        }
    }
}

pub fn cluster_not_found(cluster: &LocalRef) -> Problem {
    Problem::new("ClusterNotFound", format!("the WorkerCluster {} does not exist", cluster.name))
}

pub fn phase(machine: &WorkerMachine) -> Phase {
    machine.status.as_ref().and_then(|status| status.phase).unwrap_or_default()
}
