//! A pool of existing hosts, joined and reset over SSH.
//!
//! A host is chosen without writing to it, recorded in the machine's status, and only then claimed on its own disk.
//! That claim also keeps out other controllers, and pools that know the host by another address.

mod session;
mod target;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use kubeocean_api::nodegroup::{
    WorkerMachine,
    group::Template,
    machine::Host,
    provider::{SshHost, SshPool},
};
use parking_lot::Mutex;
use serde_json::Value;

use self::{
    session::{Answer, Login},
    target::{Target, canonical, private_key},
};
use super::{Claim, Progress, Provider, Release, host_of, node_name};
use crate::{
    boot::{
        shell::executable,
        user_data::{self, Format},
    },
    problem::{Problem, some_of},
    record::Record,
    secrets::Secrets,
    state::Controller,
};

const PROBES_AT_ONCE: usize = 4;

/// The machine that has chosen each host, from before its status says so.
#[derive(Default)]
pub struct Reservations(Mutex<HashMap<Target, String>>);

impl Reservations {
    fn take(&self, target: Target, machine: &str) -> bool {
        self.0.lock().entry(target).or_insert_with(|| machine.to_owned()) == machine
    }

    pub fn cancel(&self, machine: &str) {
        self.0.lock().retain(|_, holder| holder != machine);
    }
}

/// The pool's present entry for a machine's host.
pub fn entry<'a>(pool: &'a SshPool, recorded: &SshHost) -> Option<&'a SshHost> {
    let target = Target::of(recorded);
    pool.hosts.iter().find(|host| Target::of(host) == target)
}

pub struct Pool<'a> {
    controller: &'a Controller,
    spec: &'a SshPool,
    login: Login,
}

impl<'a> Pool<'a> {
    pub async fn open(controller: &'a Controller, secrets: &Secrets, spec: &'a SshPool) -> Result<Self, Problem> {
        let secret = &spec.credential_secret_ref;
        let key = private_key(&secret.name, &secrets.open(secret).await?.text("ssh-privatekey")?)?;
        let user = spec.user.clone().unwrap_or_else(|| "root".to_owned());
        Ok(Self { controller, spec, login: Login { user, key: Arc::new(key) } })
    }

    /// The present entry wins over the recorded one, so that a host's key can be replaced.
    fn host<'m>(&'m self, machine: &'m WorkerMachine) -> Result<&'m SshHost, Problem> {
        let recorded = host_of(machine).and_then(|host| host.ssh.as_ref());
        let recorded = recorded.ok_or_else(|| Problem::new("HostUnknown", "the machine has no SSH host on record"))?;
        Ok(entry(self.spec, recorded).unwrap_or(recorded))
    }

    /// `None` for a host that another machine has.
    async fn probe(&self, host: &SshHost) -> Result<Option<(Target, Claim)>, Problem> {
        let target = Target::of(host);
        match self.login.call(host, &["probe"]).await? {
            (Answer::Free(name), peer) => {
                let mut addresses = vec![peer.to_string()];
                for address in host.node_addresses.iter().chain([&target.address]).map(|address| canonical(address)) {
                    addresses.extend((!addresses.contains(&address)).then_some(address));
                }
                let host = Host { name, ssh: Some(host.clone()), ironic_node: None };
                Ok(Some((target, Claim { host, addresses })))
            }
            (Answer::Node, _) => Err(Problem::new(
                "HostInUse",
                format!("{target} is already a node: it has /etc/kubernetes/kubelet.conf"),
            )),
            _ => Ok(None),
        }
    }
}

fn ending(job: &str, status: Option<u8>, host: &SshHost) -> String {
    let how = status.map_or("was interrupted".to_owned(), |status| format!("exited with status {status}"));
    format!("the {job} {how}: see /var/log/kubeocean-{job}.log on {}", Target::of(host))
}

#[async_trait]
impl Provider for Pool<'_> {
    async fn check(&self, template: &Template, user_data: Option<&str>) -> Result<(), Problem> {
        if template.image.is_some() {
            Err(Problem::invalid_spec("template.image", "SSH hosts keep their own systems, and take no image"))
        } else if template.network_data_secret_ref.is_some() {
            Err(Problem::invalid_spec("template.networkDataSecretRef", "SSH hosts keep their own networks"))
        } else if user_data.is_some_and(|user_data| Format::of(user_data) != Some(Format::Script)) {
            Err(user_data::invalid("must be a script that starts with `#!` for SSH hosts"))
        } else {
            Ok(())
        }
    }

    async fn claim(&self, machine: &WorkerMachine, _: Option<&Value>) -> Result<Claim, Problem> {
        let Controller { machines, reservations, .. } = self.controller;
        reservations.cancel(machine.id());
        let recorded: HashSet<_> =
            machines.all().iter().filter_map(|other| host_of(other)?.ssh.as_ref().map(Target::of)).collect();
        let mut candidates: Vec<_> =
            self.spec.hosts.iter().filter(|host| !recorded.contains(&Target::of(host))).collect();
        // An order of its own for each machine: they don't all ask one host, and a host that fails joins is passed by.
        candidates
            .sort_by_cached_key(|host| kubeocean_runtime::fingerprint(format!("{} {}", machine.id(), host.address)));

        let probes: Vec<_> = candidates.into_iter().map(|host| self.probe(host)).collect();
        let mut probes = stream::iter(probes).buffer_unordered(PROBES_AT_ONCE);
        let mut faults = Vec::new();
        while let Some(probed) = probes.next().await {
            match probed {
                Ok(Some((target, claim))) if reservations.take(target.clone(), machine.id()) => return Ok(claim),
                Ok(_) => {}
                Err(fault) => faults.push(fault),
            }
        }
        faults.sort_by(|one, other| one.message.cmp(&other.message));
        let messages: Vec<_> = faults.iter().map(|fault| fault.message.clone()).collect();
        Err(match faults.first() {
            Some(first) => Problem::new(&first.reason, format!("no host is free and usable: {}", some_of(&messages))),
            None => {
                Problem::new("PoolExhausted", format!("none of the pool's {} hosts is free", self.spec.hosts.len()))
            }
        })
    }

    async fn progress(&self, machine: &WorkerMachine) -> Result<Progress, Problem> {
        let host = self.host(machine)?;
        Ok(match self.login.call(host, &["progress", machine.id()]).await?.0 {
            Answer::Idle => Progress::NotStarted,
            Answer::Running => Progress::Working(format!("the join is running on {}", Target::of(host))),
            Answer::Ended(Some(0)) => Progress::Done,
            Answer::Ended(status) => Progress::Failed(Problem::new("JoinFailed", ending("join", status, host))),
            _ => Progress::Lost,
        })
    }

    async fn start(&self, machine: &WorkerMachine, user_data: &str, _: Option<&Value>) -> Result<(), Problem> {
        let words = ["start", machine.id(), node_name(machine), &executable(user_data)];
        self.login.call(self.host(machine)?, &words).await.map(drop)
    }

    fn needs_reset(&self) -> bool {
        true
    }

    async fn release(&self, machine: &WorkerMachine, reset: &str) -> Result<Release, Problem> {
        let host = self.host(machine)?;
        match self.login.call(host, &["release", machine.id(), node_name(machine), &executable(reset)]).await?.0 {
            Answer::Released => Ok(Release::Done),
            Answer::Ended(status) => Err(Problem::new("ResetFailed", ending("reset", status, host))),
            _ => Ok(Release::Working(format!("the reset is running on {}", Target::of(host)))),
        }
    }
}
