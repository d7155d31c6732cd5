//! The provider for a pool of existing hosts, which are joined and reset over SSH.
//!
//! A host is first chosen without writing to it, then recorded in the machine's status, and only then claimed on its
//! own disk. That claim also keeps out other controllers, and pools that know the host by another address.

mod client;
mod keys;
mod target;

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use kubeocean_api::nodegroup::{
    WorkerMachine,
    group::Template,
    machine::Host,
    provider::{SshHost, SshPool},
};
use kubeocean_runtime::fingerprint;
use serde_json::Value;
use tokio::sync::OnceCell;

use self::{
    client::{HostState, SshClient},
    target::{Target, canonical_address},
};
use super::{
    interface::{AllMachines, Claim, ClaimState, NoCapacity, Provider, ProvisionState, ReleaseState},
    reservations::Reservations,
};
use crate::{
    boot::{
        shell::executable,
        user_data::{self, Format},
    },
    error::{Error, ErrorKind, Result},
    object::{MachineExt, ObjectExt},
    secrets::Secrets,
};

const CONCURRENT_PROBES: usize = 4;

pub type SshReservations = Reservations<Target>;

pub struct SshProvider<'a> {
    pool: &'a SshPool,
    secrets: Secrets,
    machines: AllMachines<'a>,
    reservations: &'a SshReservations,
    client: OnceCell<SshClient>,
}

impl<'a> SshProvider<'a> {
    pub fn new(
        pool: &'a SshPool,
        secrets: Secrets,
        machines: AllMachines<'a>,
        reservations: &'a SshReservations,
    ) -> Self {
        Self { pool, secrets, machines, reservations, client: OnceCell::new() }
    }

    async fn client(&self) -> Result<&SshClient> {
        let load = async || {
            let secret = &self.pool.credential_secret_ref;
            let key = keys::private_key(&secret.name, &self.secrets.get(secret).await?.text("ssh-privatekey")?)?;
            Ok(SshClient { user: self.pool.user.clone().unwrap_or_else(|| "root".to_owned()), key: Arc::new(key) })
        };
        self.client.get_or_try_init(load).await
    }

    /// Returns the pool's current entry for a host that a machine has recorded.
    fn pool_entry(&self, recorded: &SshHost) -> Option<&'a SshHost> {
        let target = Target::of(recorded);
        self.pool.hosts.iter().find(|host| Target::of(host) == target)
    }

    /// Prefers the pool's current entry to the recorded one, so that a host's key can be replaced.
    fn host_of<'m>(&'m self, machine: &'m WorkerMachine) -> Result<&'m SshHost> {
        let recorded = machine.host().and_then(|host| host.ssh.as_ref());
        let recorded =
            recorded.ok_or_else(|| Error::new(ErrorKind::HostUnknown, "the machine has no SSH host on record"))?;
        Ok(self.pool_entry(recorded).unwrap_or(recorded))
    }

    /// Returns the hosts that no machine has recorded.
    ///
    /// Each machine gets another order. So they do not all probe one host, and a host on which joins fail is not
    /// chosen every time.
    fn candidates(&self, machine: &WorkerMachine) -> Vec<&'a SshHost> {
        let recorded: HashSet<_> =
            (self.machines)().iter().filter_map(|other| other.host()?.ssh.as_ref().map(Target::of)).collect();
        let mut hosts: Vec<_> = self.pool.hosts.iter().filter(|host| !recorded.contains(&Target::of(host))).collect();
        hosts.sort_by_cached_key(|host| fingerprint(format!("{} {}", machine.uid_str(), host.address)));
        hosts
    }

    fn no_capacity(&self, errors: Vec<Error>) -> NoCapacity {
        let exhausted = || format!("none of the pool's {} hosts is free", self.pool.hosts.len());
        NoCapacity::of_unusable(errors).unwrap_or_else(|| NoCapacity::PoolExhausted(exhausted()))
    }
}

/// Returns `None` for a host that another machine has claimed.
async fn probe(client: &SshClient, host: &SshHost) -> Result<Option<(Target, Claim)>> {
    let target = Target::of(host);
    match client.call(host, &["probe"]).await? {
        (HostState::Free(name), peer) => {
            let mut addresses = vec![peer.to_string()];
            for address in host.node_addresses.iter().chain([&target.address]) {
                let address = canonical_address(address);
                if !addresses.contains(&address) {
                    addresses.push(address);
                }
            }
            let host = Host { name, ssh: Some(host.clone()), ..Host::default() };
            Ok(Some((target, Claim { host, addresses })))
        }
        (HostState::AlreadyNode, _) => {
            let message = format!("{target} is already a node: it has /etc/kubernetes/kubelet.conf");
            Err(Error::new(ErrorKind::HostInUse, message))
        }
        _ => Ok(None),
    }
}

fn describe_exit(job: &str, status: Option<u8>, host: &SshHost) -> String {
    let how = status.map_or("was interrupted".to_owned(), |status| format!("exited with status {status}"));
    format!("the {job} {how}: see /var/log/kubeocean-{job}.log on {}", Target::of(host))
}

#[async_trait]
impl Provider for SshProvider<'_> {
    async fn validate(&self, template: &Template, user_data: Option<&str>) -> Result<()> {
        self.client().await?;
        if template.image.is_some() {
            Err(Error::invalid_spec("template.image", "SSH hosts keep their own systems, and take no image"))
        } else if template.network_data_secret_ref.is_some() {
            Err(Error::invalid_spec("template.networkDataSecretRef", "SSH hosts keep their own networks"))
        } else if user_data.is_some_and(|user_data| Format::of(user_data) != Some(Format::Script)) {
            Err(user_data::invalid("must be a script that starts with `#!` for SSH hosts"))
        } else {
            Ok(())
        }
    }

    async fn claim(&self, machine: &WorkerMachine, _: Option<&Value>) -> Result<ClaimState> {
        let client = self.client().await?;
        self.reservations.cancel(machine);
        let probes: Vec<_> = self.candidates(machine).into_iter().map(|host| probe(client, host)).collect();
        let mut probes = stream::iter(probes).buffer_unordered(CONCURRENT_PROBES);
        let mut errors = Vec::new();
        while let Some(probed) = probes.next().await {
            match probed {
                Ok(Some((target, claim))) if self.reservations.reserve(target.clone(), machine) => {
                    return Ok(ClaimState::Claimed(claim));
                }
                Ok(_) => {}
                Err(error) => errors.push(error),
            }
        }
        Ok(ClaimState::NoCapacity(self.no_capacity(errors)))
    }

    async fn provision_state(&self, machine: &WorkerMachine) -> Result<ProvisionState> {
        let host = self.host_of(machine)?;
        Ok(match self.client().await?.call(host, &["progress", machine.uid_str()]).await?.0 {
            HostState::Idle => ProvisionState::NotStarted,
            HostState::Running => ProvisionState::InProgress(format!("the join is running on {}", Target::of(host))),
            HostState::Exited(Some(0)) => ProvisionState::Done,
            HostState::Exited(status) => {
                ProvisionState::Failed(Error::new(ErrorKind::JoinFailed, describe_exit("join", status, host)))
            }
            _ => ProvisionState::ClaimLost,
        })
    }

    async fn start(&self, machine: &WorkerMachine, user_data: &str, _: Option<&Value>) -> Result<()> {
        let command = ["start", machine.uid_str(), machine.node_name().unwrap_or_default(), &executable(user_data)];
        self.client().await?.call(self.host_of(machine)?, &command).await.map(drop)
    }

    async fn release(&self, machine: &WorkerMachine, reset_script: &str) -> Result<ReleaseState> {
        let host = self.host_of(machine)?;
        let command =
            ["release", machine.uid_str(), machine.node_name().unwrap_or_default(), &executable(reset_script)];
        match self.client().await?.call(host, &command).await?.0 {
            HostState::Released => Ok(ReleaseState::Done),
            HostState::Exited(status) => Err(Error::new(ErrorKind::ResetFailed, describe_exit("reset", status, host))),
            _ => Ok(ReleaseState::InProgress(format!("the reset is running on {}", Target::of(host)))),
        }
    }

    fn needs_reset_script(&self) -> bool {
        true
    }

    fn claims_before_recording(&self) -> bool {
        false
    }

    fn is_withdrawn(&self, host: &Host) -> bool {
        host.ssh.as_ref().is_some_and(|recorded| self.pool_entry(recorded).is_none())
    }
}
