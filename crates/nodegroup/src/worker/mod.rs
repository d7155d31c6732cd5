//! One worker cluster, as far as its machines need it.

pub mod access;
pub mod node;
pub mod pods;
pub mod tokens;

use std::{sync::Arc, time::Duration};

use futures::join;
use jiff::Timestamp;
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1};
use kube::{Client, api::ListParams};
use kubeocean_runtime::{Cache, Objects, clock, credential::Credential};
use tokio_util::task::AbortOnDropHandle;

use self::node::Node;
use crate::{
    certificates::request::Request,
    problem::Problem,
    state::{By, Controller},
};

const SYNC_DEADLINE: Duration = Duration::from_secs(60);

pub struct Worker {
    pub client: Client,
    pub credential: Option<Credential>,
    pub nodes: Arc<Cache<Node>>,
    pub requests: Arc<Cache<Request>>,
    /// No deadline counts time before this: a machine is not to blame for an outage of its cluster, or of ours.
    pub watched_since: Timestamp,
    _watches: AbortOnDropHandle<()>,
}

impl Worker {
    /// Returns once the caches are full.
    pub async fn connect(
        controller: &Arc<Controller>,
        cluster: String,
        client: Client,
        credential: Option<Credential>,
    ) -> Result<Arc<Self>, Problem> {
        let nodes = Arc::new(Cache::new(Objects::of::<v1::Node>(&client), |node| Some(Node::read(&node))));
        let requests = Cache::new(Objects::of::<CertificateSigningRequest>(&client), |found| Request::read(&found));
        let requests = Arc::new(requests.indexed_by(Request::index));

        let key = cluster.clone();
        controller.listen(&nodes, move |controller, node, _| {
            controller.machines_by(&By::Node(&key, &node.name)).iter().for_each(|machine| controller.wake(machine));
        });
        controller.listen(&requests, move |controller, request, _| {
            let names = request.index();
            let by_node = names.iter().map(|name| By::Node(&cluster, name));
            for by in by_node.chain([By::TokenUser(&cluster, &request.user)]) {
                controller.machines_by(&by).iter().for_each(|machine| controller.wake(machine));
            }
        });

        let followed = (nodes.clone(), requests.clone());
        let watches = AbortOnDropHandle::new(tokio::spawn(async move {
            join!(followed.0.watch(), followed.1.watch());
        }));
        tokio::time::timeout(SYNC_DEADLINE, async { join!(nodes.synced(), requests.synced()) })
            .await
            .map_err(|_| Problem::new("ClusterUnreachable", "cannot list its nodes and certificate requests"))?;
        Ok(Arc::new(Self { client, credential, nodes, requests, watched_since: clock::now(), _watches: watches }))
    }

    pub async fn confirm_reachable(&self) -> Result<(), Problem> {
        Ok(self.nodes.objects().list(&ListParams::default().limit(1)).await.map(drop)?)
    }

    pub fn is_going_stale(&self) -> bool {
        self.nodes.health().is_refused() || self.requests.health().is_refused()
    }
}
