//! Where machines come from. A provider gets opaque user data, and knows nothing of how a node joins.

pub mod ironic;
pub mod ssh;

use async_trait::async_trait;
use kubeocean_api::nodegroup::{NodeGroup, WorkerMachine, group::Template, machine::Host};
use serde_json::Value;

use crate::{problem::Problem, state::Controller};

#[derive(Debug, PartialEq)]
pub struct Claim {
    pub host: Host,
    pub addresses: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    NotStarted,
    Working(String),
    Done,
    Failed(Problem),
    /// Somebody else got the host first, and nothing of ours is on it.
    Lost,
}

#[derive(Debug, PartialEq)]
pub enum Release {
    Working(String),
    Done,
}

/// Any call may be repeated, by another process too, and must then claim or start nothing a second time.
/// An error is worth another try. Calls after `claim` find its host in the machine's status.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Whether machines could be made from these, without making one.
    async fn check(&self, template: &Template, user_data: Option<&str>) -> Result<(), Problem>;

    async fn claim(&self, machine: &WorkerMachine, network_data: Option<&Value>) -> Result<Claim, Problem>;

    async fn progress(&self, machine: &WorkerMachine) -> Result<Progress, Problem>;

    async fn start(
        &self,
        machine: &WorkerMachine,
        user_data: &str,
        network_data: Option<&Value>,
    ) -> Result<(), Problem>;

    /// Whether hosts keep their disks, so that `release` needs a script which undoes the user data.
    fn needs_reset(&self) -> bool;

    /// Also gives back what a `claim` got whose answer was never recorded.
    async fn release(&self, machine: &WorkerMachine, reset: &str) -> Result<Release, Problem>;
}

pub async fn open<'a>(controller: &'a Controller, group: &'a NodeGroup) -> Result<Box<dyn Provider + 'a>, Problem> {
    let (secrets, provider) = (controller.secrets_of(group), &group.spec.provider);
    match (&provider.ssh, &provider.ironic) {
        (Some(pool), None) => Ok(Box::new(ssh::Pool::open(controller, &secrets, pool).await?)),
        (None, Some(pool)) => Ok(Box::new(ironic::Ironic::open(&secrets, pool).await?)),
        _ => Err(Problem::invalid_spec("provider", "set exactly one of ssh and ironic")),
    }
}

pub fn host_of(machine: &WorkerMachine) -> Option<&Host> {
    machine.status.as_ref()?.host.as_ref()
}

fn node_name(machine: &WorkerMachine) -> &str {
    machine.status.as_ref().and_then(|status| status.node_name.as_deref()).unwrap_or_default()
}
