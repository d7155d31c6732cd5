//! What the reconcilers need from a provider. A provider gets opaque user data, and does not know how a node joins.

use std::sync::Arc;

use async_trait::async_trait;
use kubeocean_api::nodegroup::{WorkerMachine, group::Template, machine::Host, provider::ProviderSpec};
use serde_json::Value;

use crate::{
    condition::short_list,
    error::{Error, Result},
    secrets::Secrets,
};

/// Returns the machines of all groups, for a provider that must know which hosts they have recorded.
pub type AllMachines<'a> = Box<dyn Fn() -> Vec<Arc<WorkerMachine>> + Send + Sync + 'a>;

pub trait ProviderFactory: Send + Sync {
    /// Returns the provider for one reconcile. This does no I/O: a provider reads its Secrets when it needs them.
    fn provider<'a>(
        &'a self,
        spec: &'a ProviderSpec,
        secrets: Secrets,
        machines: AllMachines<'a>,
    ) -> Result<Box<dyn Provider + 'a>>;

    /// Drops whatever is kept in memory for a machine that no longer exists.
    fn forget(&self, machine: &WorkerMachine);
}

/// Any call may be repeated, also by another process, and must then not claim or start anything a second time.
///
/// The caller retries after an error. Calls after `claim` find the claimed host in the machine's status.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Checks the provider's credentials, and that it could make machines from this template and user data.
    async fn validate(&self, template: &Template, user_data: Option<&str>) -> Result<()>;

    async fn claim(&self, machine: &WorkerMachine, network_data: Option<&Value>) -> Result<ClaimState>;

    async fn provision_state(&self, machine: &WorkerMachine) -> Result<ProvisionState>;

    /// Starts to run the user data on the claimed host, and returns without waiting for it.
    async fn start(&self, machine: &WorkerMachine, user_data: &str, network_data: Option<&Value>) -> Result<()>;

    /// Gives back the machine's host. `reset_script` is empty unless [`Provider::needs_reset_script`].
    async fn release(&self, machine: &WorkerMachine, reset_script: &str) -> Result<ReleaseState>;

    /// Returns true if hosts keep their disks, so that `release` needs a script that undoes the user data.
    fn needs_reset_script(&self) -> bool;

    /// Returns true if `claim` reserves a host outside this process. Its result may be lost before it is recorded, so
    /// `release` is then also called for a machine whose status has no host.
    fn claims_before_recording(&self) -> bool;

    /// Returns true if the spec no longer offers this host. Its machine is then replaced, as in a rollout.
    fn is_withdrawn(&self, host: &Host) -> bool;
}

#[derive(Debug, PartialEq)]
pub enum ClaimState {
    Claimed(Claim),
    /// The provider is still looking for a host. The text is for the machine's condition.
    InProgress(String),
    NoCapacity(NoCapacity),
}

#[derive(Debug, PartialEq)]
pub struct Claim {
    pub host: Host,
    /// The addresses and DNS names that the node's serving certificate may have.
    pub addresses: Vec<String>,
}

/// Why a provider that works has no host to give.
#[derive(Debug, PartialEq)]
pub enum NoCapacity {
    /// Every host is taken.
    PoolExhausted(String),
    /// Some hosts may be free, but none of those can be used.
    HostsUnusable(Error),
}

impl NoCapacity {
    /// Sums up why each free host cannot be used. Returns `None` if there is no such host.
    pub fn of_unusable(mut errors: Vec<Error>) -> Option<Self> {
        // Sorted, so that the order in which the hosts were tried does not change the status.
        errors.sort_by(|one, other| one.message.cmp(&other.message));
        let messages: Vec<_> = errors.iter().map(Error::to_string).collect();
        let message = format!("no host is free and usable: {}", short_list(&messages));
        Some(Self::HostsUnusable(Error::new(errors.first()?.kind, message)))
    }
}

#[derive(Debug, PartialEq)]
pub enum ProvisionState {
    NotStarted,
    InProgress(String),
    Done,
    /// Retrying on this host is pointless.
    Failed(Error),
    /// Another machine has the host, and nothing of this machine is on it.
    ClaimLost,
}

#[derive(Debug, PartialEq)]
pub enum ReleaseState {
    InProgress(String),
    Done,
}
