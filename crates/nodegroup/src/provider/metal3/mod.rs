//! The provider for metal3's BareMetalHosts, which the Bare Metal Operator deploys.
//!
//! A host is first chosen without writing to it, then recorded in the machine's status, and only then claimed. Each
//! write names the version of the host on which it was decided, so it never overwrites another consumer's claim.

mod host;
mod spec;
mod states;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use async_trait::async_trait;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Resource, ResourceExt, api::ListParams};
use kubeocean_api::nodegroup::{
    GROUP_LABEL, LocalRef, WorkerMachine, group::Template, machine::Host, provider::Metal3Pool,
};
use kubeocean_runtime::{ApiError, DeleteParams, Objects, fingerprint};
use serde_json::{Value, json};

use self::{
    host::{BareMetalHost, secret_name},
    states::ReleaseAction,
};
use super::{
    interface::{AllMachines, Claim, ClaimState, NoCapacity, Provider, ProvisionState, ReleaseState},
    reservations::Reservations,
};
use crate::{
    boot::drive::{parse_network_data, static_addresses},
    error::{Error, ErrorKind, Result},
    keys::MachineKey,
    object::{MachineExt, ObjectExt},
    secrets::Secrets,
};

pub struct Metal3Provider<'a> {
    pool: &'a Metal3Pool,
    secrets: Secrets,
    hosts: Objects,
    machines: AllMachines<'a>,
    /// By the host's UID.
    reservations: &'a Reservations<String>,
}

impl<'a> Metal3Provider<'a> {
    pub fn new(
        pool: &'a Metal3Pool,
        secrets: Secrets,
        machines: AllMachines<'a>,
        reservations: &'a Reservations<String>,
    ) -> Self {
        // The inventory is most of a host's size.
        let hosts = secrets.objects_beside::<BareMetalHost>().without(["status.hardware"]);
        Self { pool, secrets, hosts, machines, reservations }
    }

    /// Each machine gets another order, so a host on which deploys fail is not chosen every time.
    async fn selected_hosts(&self, machine: &WorkerMachine) -> Result<Vec<BareMetalHost>> {
        let selection = ListParams::default().labels(&spec::selector(self.pool)?);
        let listed = self.hosts.list(&selection).await.map_err(list_error)?;
        let mut hosts: Vec<_> = listed.into_iter().filter_map(BareMetalHost::decode).collect();
        hosts.sort_by_cached_key(|host| fingerprint(format!("{} {}", machine.uid_str(), host.name())));
        Ok(hosts)
    }

    /// Returns `None` if the machine has recorded no host, or that host is gone.
    async fn recorded_host(&self, machine: &WorkerMachine) -> Result<Option<BareMetalHost>> {
        let Some(Host { name, .. }) = machine.host() else { return Ok(None) };
        let unreadable = || Error::new(ErrorKind::HostUnknown, format!("cannot read the BareMetalHost {name}"));
        let found = self.hosts.get(name).await.map_err(api_error)?;
        let host = found.map(|host| BareMetalHost::decode(host).ok_or_else(unreadable)).transpose()?;
        // A host that was restored from a backup has a new UID, but keeps its claim.
        Ok(host.filter(|host| recorded_uid(machine) == Some(host.uid_str()) || host.is_held_by(machine)))
    }

    /// Returns the static addresses in the network data that the operator will give this host.
    async fn addresses(&self, host: &BareMetalHost, of_group: Option<&Value>) -> Result<Vec<String>> {
        let own = host.spec.network_data.as_ref().and_then(|secret| secret.name.clone());
        let fallback = Some(&host.spec.preprovisioning_network_data_name).filter(|name| !name.is_empty());
        let Some(name) = own.or_else(|| fallback.filter(|_| of_group.is_none()).cloned()) else {
            return Ok(of_group.map(static_addresses).unwrap_or_default());
        };
        let read = async {
            let secret = self.secrets.get(&LocalRef { name }).await?;
            let is_under_value = secret.bytes("networkData").is_err() && secret.bytes("value").is_ok();
            parse_network_data(&secret.text(if is_under_value { "value" } else { "networkData" })?)
        };
        let of_host = |error: Error| Error::new(error.kind, format!("the BareMetalHost {}: {error}", host.name()));
        read.await.map(|data| static_addresses(&data)).map_err(of_host)
    }

    /// Does nothing if the host has changed since it was read. The next reconcile then decides again.
    async fn patch(&self, host: &BareMetalHost, machine: &WorkerMachine, why: &str, mut patch: Value) -> Result<()> {
        patch["metadata"]["resourceVersion"] = host.resource_version().into();
        let hosts = self.hosts.because(format!("the WorkerMachine {} is {why}", MachineKey::of(machine)));
        match hosts.patch(host.name(), &patch).await {
            Err(error) if !error.is_conflict() && !error.is_not_found() => Err(api_error(error)),
            _ => Ok(()),
        }
    }

    /// This applies the Secret instead of replacing it, because the operator adds a label of its own.
    async fn write_secret(&self, machine: &WorkerMachine, user_data: &str, network_data: Option<&Value>) -> Result<()> {
        // Without this, the host would boot under the BareMetalHost's name, and with the same ID for each machine.
        let name = machine.node_name();
        let meta_data = json!({
            "uuid": machine.uid_str(), "name": name, "hostname": name, "local-hostname": name, "local_hostname": name,
        });
        let texts = [("userData", user_data.to_owned()), ("metaData", meta_data.to_string())];
        let texts = texts.into_iter().chain(network_data.map(|data| ("networkData", data.to_string())));
        let data: BTreeMap<_, _> = texts.map(|(key, text)| (key, ByteString(text.into_bytes()))).collect();
        let metadata = json!({
            "name": secret_name(machine), "labels": { GROUP_LABEL: machine.spec.group_ref.name },
            "ownerReferences": Vec::from_iter(machine.owner_ref(&())),
        });
        let secrets = self.secrets.objects_beside::<Secret>().because("a BareMetalHost is about to boot from it");
        let secret = json!({ "metadata": metadata, "data": data });
        let stored = secrets.get(&secret_name(machine)).await.map_err(api_error)?;
        if stored.is_some_and(|stored| stored.data["data"] == secret["data"]) {
            return Ok(());
        }
        secrets.apply(&secret_name(machine), &secret).await.map(drop).map_err(api_error)
    }

    async fn delete_secret(&self, machine: &WorkerMachine) -> Result<()> {
        let secrets = self.secrets.objects_beside::<Secret>().because("no BareMetalHost boots from it any more");
        if let Some(secret) = secrets.get(&secret_name(machine)).await.map_err(api_error)? {
            let uid = secret.uid().unwrap_or_default();
            secrets.delete(&secret_name(machine), &uid, DeleteParams::default()).await.map_err(api_error)?;
        }
        Ok(())
    }
}

fn recorded_uid(machine: &WorkerMachine) -> Option<&str> {
    machine.host()?.bare_metal_host.as_deref()
}

fn pool_exhausted(obstacles: &BTreeMap<&str, usize>) -> NoCapacity {
    let counts: Vec<_> = obstacles.iter().map(|(obstacle, count)| format!("{count} {obstacle}")).collect();
    NoCapacity::PoolExhausted(match counts.as_slice() {
        [] => "no BareMetalHost in the group's namespace matches hostSelector".to_owned(),
        counts => format!("none of the selected BareMetalHosts is free: {}", counts.join("; ")),
    })
}

fn api_error(error: ApiError) -> Error {
    let hint = if error.code == Some(403) { " (is the namespace in the chart's `metal3.namespaces`?)" } else { "" };
    let error = Error::from(error);
    Error::new(error.kind, format!("{error}{hint}"))
}

fn list_error(error: ApiError) -> Error {
    match error.code {
        Some(400) => Error::invalid_spec(spec::SELECTOR_FIELD, error.message),
        Some(404) => Error::new(ErrorKind::Metal3NotInstalled, "the controller's cluster has no kind BareMetalHost"),
        _ => api_error(error),
    }
}

#[async_trait]
impl Provider for Metal3Provider<'_> {
    async fn validate(&self, template: &Template, _: Option<&str>) -> Result<()> {
        spec::deploy(self.pool, template)?;
        spec::selector(self.pool)?;
        self.hosts.check_listable().await.map_err(list_error)
    }

    async fn claim(&self, machine: &WorkerMachine, network_data: Option<&Value>) -> Result<ClaimState> {
        self.reservations.cancel(machine);
        let hosts = self.selected_hosts(machine).await?;
        let recorded: HashSet<_> =
            (self.machines)().iter().filter_map(|other| recorded_uid(other).map(str::to_owned)).collect();
        let (mut obstacles, mut errors) = (BTreeMap::new(), Vec::new());
        for host in hosts {
            let uid = host.uid_str().to_owned();
            let obstacle = host.obstacle().or(recorded.contains(&uid).then_some("in use"));
            if obstacle.is_none() {
                match self.addresses(&host, network_data).await {
                    Ok(addresses) if self.reservations.reserve(uid.clone(), machine) => {
                        let host = Host { name: host.name().to_owned(), bare_metal_host: Some(uid), ..Host::default() };
                        return Ok(ClaimState::Claimed(Claim { host, addresses }));
                    }
                    Ok(_) => {}
                    Err(error) => errors.push(error),
                }
            }
            *obstacles.entry(obstacle.unwrap_or("in use")).or_default() += 1;
        }
        Ok(ClaimState::NoCapacity(NoCapacity::of_unusable(errors).unwrap_or_else(|| pool_exhausted(&obstacles))))
    }

    async fn provision_state(&self, machine: &WorkerMachine) -> Result<ProvisionState> {
        let host = self.recorded_host(machine).await?;
        let state = host.map_or(ProvisionState::ClaimLost, |host| states::provision_state(&host, machine));
        if state == ProvisionState::ClaimLost {
            // A machine without a host is not released, so this is the last chance.
            self.delete_secret(machine).await?;
        }
        Ok(state)
    }

    async fn start(&self, machine: &WorkerMachine, user_data: &str, network_data: Option<&Value>) -> Result<()> {
        let deploy = spec::deploy(self.pool, &machine.spec.template)?;
        let Some(host) = self.recorded_host(machine).await?.filter(|host| host.obstacle().is_none()) else {
            return Ok(());
        };
        self.write_secret(machine, user_data, network_data).await?;
        let patch = states::claim_patch(&host, machine, deploy, network_data.is_some());
        self.patch(&host, machine, "claiming it", patch).await
    }

    async fn release(&self, machine: &WorkerMachine, _: &str) -> Result<ReleaseState> {
        if let Some(host) = self.recorded_host(machine).await? {
            match states::release_action(&host, machine) {
                ReleaseAction::Done => {}
                ReleaseAction::Patch(why, patch) => {
                    self.patch(&host, machine, why, patch).await?;
                    return Ok(ReleaseState::InProgress(why.to_owned()));
                }
                ReleaseAction::Wait(message) => return Ok(ReleaseState::InProgress(message)),
                ReleaseAction::Stuck(error) => return Err(error),
            }
        }
        self.delete_secret(machine).await.map(|()| ReleaseState::Done)
    }

    fn needs_reset_script(&self) -> bool {
        false
    }

    fn claims_before_recording(&self) -> bool {
        false
    }

    fn is_withdrawn(&self, _: &Host) -> bool {
        false
    }
}
