//! A connection to one worker cluster, with the caches and calls that its machines need.

pub mod csrs;
pub mod endpoint;
pub mod lending;
pub mod nodes;
mod on_demand;
pub mod outages;
pub mod permissions;
pub mod pods;
pub mod tokens;
pub mod usage;

use std::{sync::Arc, time::Duration};

use futures::join;
use kube::Client;
use kubeocean_api::nodegroup::WorkerCluster;
use kubeocean_runtime::{cache::Freshness, credential::Credential};
use tokio_util::task::AbortOnDropHandle;

use self::{
    csrs::Csrs, endpoint::Endpoint, lending::Lending, nodes::Nodes, on_demand::OnDemand, pods::Pods, tokens::Tokens,
    usage::Usage,
};
use crate::error::{Error, ErrorKind, Result};

const SYNC_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Worker {
    pub client: Client,
    /// `None` for the controller's own cluster.
    pub credential: Option<Credential>,
    pub nodes: Arc<Nodes>,
    pub csrs: Arc<Csrs>,
    pub pods: Pods,
    pub tokens: Tokens,
    pub usage: OnDemand<Usage>,
    pub lending: OnDemand<Lending>,
    _watches: AbortOnDropHandle<()>,
}

impl Worker {
    /// Starts the watches, and returns once the caches have synced.
    pub async fn connect(client: Client, credential: Option<Credential>) -> Result<Self> {
        let (nodes, csrs) = (Arc::new(Nodes::new(&client)), Arc::new(Csrs::new(&client)));
        let watches = AbortOnDropHandle::new(tokio::spawn({
            let (nodes, csrs) = (nodes.clone(), csrs.clone());
            async move {
                join!(nodes.cache.watch(), csrs.cache.watch());
            }
        }));
        tokio::time::timeout(SYNC_TIMEOUT, async { join!(nodes.cache.synced(), csrs.cache.synced()) })
            .await
            .map_err(|_| Error::new(ErrorKind::ClusterUnreachable, "cannot list its nodes and certificate requests"))?;
        let (pods, tokens) = (Pods::new(&client), Tokens::new(&client));
        let (usage, lending) = Default::default();
        Ok(Self { client, credential, nodes, csrs, pods, tokens, usage, lending, _watches: watches })
    }

    pub fn has_stale_cache(&self) -> bool {
        [self.nodes.cache.freshness(), self.csrs.cache.freshness()].contains(&Freshness::Stale)
    }

    pub async fn endpoint(&self, cluster: &WorkerCluster) -> Result<Endpoint> {
        Endpoint::discover(&self.client, &cluster.spec, self.credential.as_ref()).await
    }
}
