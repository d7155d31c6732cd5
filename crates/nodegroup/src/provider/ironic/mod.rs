//! The provider for bare metal from OpenStack Ironic.
//!
//! An allocation's UUID is its machine's UID, so a retry cannot claim a second node.

mod client;
mod image;
mod keystone;
mod states;
#[cfg(test)]
mod tests;
mod transport;

use std::time::Duration;

use async_trait::async_trait;
use kubeocean_api::nodegroup::{WorkerMachine, group::Template, machine::Host, provider::IronicPool};
use kubeocean_translate::json::text;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub use self::keystone::TokenCache;
use self::{
    client::{Authentication, IronicClient},
    keystone::Keystone,
    states::{IronicNode, ReleaseAction},
};
use super::{
    interface::{Claim, ClaimState, NoCapacity, Provider, ProvisionState, ReleaseState},
    redact::redact,
};
use crate::{
    boot::drive::{ConfigDrive, static_addresses},
    error::{Error, ErrorKind, Result},
    keys::MachineKey,
    object::{MachineExt, ObjectExt},
    secrets::Secrets,
};

/// How often one `claim` polls its allocation. Ironic usually decides within the first few polls.
const ALLOCATION_POLLS: usize = 20;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct IronicProvider<'a> {
    pool: &'a IronicPool,
    secrets: Secrets,
    tokens: &'a TokenCache,
    client: OnceCell<IronicClient>,
}

impl<'a> IronicProvider<'a> {
    pub fn new(pool: &'a IronicPool, secrets: Secrets, tokens: &'a TokenCache) -> Self {
        Self { pool, secrets, tokens, client: OnceCell::new() }
    }

    async fn client(&self) -> Result<&IronicClient> {
        let load = async || {
            let ca = self.secrets.text_of(self.pool.ca_secret_ref.as_ref(), "ca.crt").await?;
            let authentication = match (&self.pool.keystone, &self.pool.credential_secret_ref) {
                (Some(login), _) => {
                    let secret = self.secrets.get(&login.secret_ref).await?;
                    Authentication::Keystone(Box::new(Keystone::new(login, &secret, ca.as_deref(), self.tokens)?))
                }
                (None, Some(secret)) => {
                    let secret = self.secrets.get(secret).await?;
                    Authentication::basic(&secret.text("username")?, &secret.text("password")?)
                }
                (None, None) => Authentication::None,
            };
            IronicClient::new(&self.pool.endpoint, authentication, ca.as_deref())
        };
        self.client.get_or_try_init(load).await
    }

    async fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Option<Value>> {
        self.client().await?.call(method, path, body).await
    }

    /// A missing node is an error and does not count as released, because the endpoint may now be another Ironic's.
    async fn call_node(&self, method: &str, uuid: &str, subpath: &str, body: Option<&Value>) -> Result<Value> {
        let response = self.call(method, &(node_path(uuid)? + subpath), body).await?;
        response.ok_or_else(|| Error::new(ErrorKind::HostUnknown, format!("Ironic has no node {uuid}")))
    }

    async fn get_node(&self, uuid: &str) -> Result<IronicNode> {
        decode_node(uuid, self.call_node("GET", uuid, "", None).await?)
    }

    async fn patch_node(&self, uuid: &str, patch: &Value) -> Result<IronicNode> {
        decode_node(uuid, self.call_node("PATCH", uuid, "", Some(patch)).await?)
    }

    async fn set_provision_state(&self, uuid: &str, request: Value) -> Result<()> {
        self.call_node("PUT", uuid, "/states/provision", Some(&request)).await.map(drop)
    }

    async fn create_allocation(&self, machine: &WorkerMachine) -> Result<()> {
        let allocation = json!({
            "uuid": machine.uid_str(), "name": format!("kubeocean-{}", machine.uid_str()),
            "resource_class": self.pool.resource_class.trim(), "traits": self.pool.traits,
            "extra": { "worker_machine": MachineKey::of(machine).to_string() },
        });
        self.call("POST", "allocations", Some(&allocation)).await.map(drop)
    }

    async fn claim_of(&self, uuid: &str, network_data: Option<&Value>) -> Result<Claim> {
        let node = self.get_node(uuid).await?;
        Ok(Claim {
            host: Host { name: node.name().to_owned(), ironic_node: Some(uuid.to_owned()), ..Host::default() },
            addresses: node.network_data_or(network_data).map(static_addresses).unwrap_or_default(),
        })
    }

    async fn try_release(&self, machine: &WorkerMachine) -> Result<ReleaseState> {
        let path = allocation_path(machine);
        let deallocate = async || {
            self.call("DELETE", &path, None).await?;
            Ok(ReleaseState::InProgress("giving back the allocation".to_owned()))
        };
        let Some(uuid) = recorded_node(machine) else {
            // Nothing is deployed until the status names the node, so at most an allocation exists.
            let allocation = self.call("GET", &path, None).await?;
            return if allocation.is_some() { deallocate().await } else { Ok(ReleaseState::Done) };
        };
        let undeploy = async || self.set_provision_state(uuid, json!({ "target": "deleted" })).await;
        match states::release_action(&self.get_node(uuid).await?, machine.uid_str()) {
            ReleaseAction::Done => Ok(ReleaseState::Done),
            ReleaseAction::Wait(message) => Ok(ReleaseState::InProgress(message)),
            ReleaseAction::Undeploy => undeploy().await.map(|()| ReleaseState::InProgress("undeploying".to_owned())),
            ReleaseAction::Deallocate => {
                // The next user of the node must not inherit our image's checksum.
                self.patch_node(uuid, &json!([{ "op": "add", "path": "/instance_info", "value": {} }])).await?;
                deallocate().await
            }
            ReleaseAction::Stuck { error, retry_undeploy } => {
                if retry_undeploy {
                    undeploy().await?;
                }
                Err(error)
            }
        }
    }
}

fn allocation_path(machine: &WorkerMachine) -> String {
    format!("allocations/{}", machine.uid_str())
}

fn node_path(uuid: &str) -> Result<String> {
    if uuid.len() != 36 || !uuid.chars().all(|letter| letter == '-' || letter.is_ascii_hexdigit()) {
        return Err(Error::new(ErrorKind::HostUnknown, "the machine's Ironic node has no UUID"));
    }
    Ok(format!("nodes/{uuid}"))
}

fn recorded_node(machine: &WorkerMachine) -> Option<&str> {
    machine.host()?.ironic_node.as_deref()
}

/// The error leaves out serde's text, which may quote the node's config drive.
fn decode_node(uuid: &str, node: Value) -> Result<IronicNode> {
    serde_json::from_value(node)
        .map_err(|_| Error::new(ErrorKind::IronicRefused, format!("Ironic's answer about {uuid} is not a node")))
}

#[async_trait]
impl Provider for IronicProvider<'_> {
    async fn validate(&self, template: &Template, _: Option<&str>) -> Result<()> {
        let client = self.client().await?;
        image::patch(template)?;
        client.call("GET", "allocations?limit=1", None).await.map(drop)
    }

    async fn claim(&self, machine: &WorkerMachine, network_data: Option<&Value>) -> Result<ClaimState> {
        let path = allocation_path(machine);
        for _ in 0..ALLOCATION_POLLS {
            match self.call("GET", &path, None).await? {
                None => self.create_allocation(machine).await?,
                Some(allocation) if allocation["state"] == "active" => {
                    return self.claim_of(text(&allocation["node_uuid"]), network_data).await.map(ClaimState::Claimed);
                }
                // Ironic never retries a failed allocation. It is deleted, so that the next one can have its UUID.
                Some(allocation) if allocation["state"] == "error" => {
                    self.call("DELETE", &path, None).await?;
                    let cause = redact(text(&allocation["last_error"]));
                    let message = format!("Ironic has no free node: {cause}");
                    return Ok(ClaimState::NoCapacity(NoCapacity::PoolExhausted(message)));
                }
                Some(_) => {}
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(ClaimState::InProgress("Ironic is looking for a node".to_owned()))
    }

    async fn provision_state(&self, machine: &WorkerMachine) -> Result<ProvisionState> {
        let node = self.get_node(recorded_node(machine).unwrap_or_default()).await?;
        Ok(states::provision_state(&node, machine.uid_str()))
    }

    async fn start(&self, machine: &WorkerMachine, user_data: &str, network_data: Option<&Value>) -> Result<()> {
        let uuid = recorded_node(machine).unwrap_or_default();
        let node = self.patch_node(uuid, &image::patch(&machine.spec.template)?).await?;
        let drive = ConfigDrive {
            instance_id: machine.uid_str(),
            host_name: machine.node_name().unwrap_or_default(),
            user_data,
            network_data: node.network_data_or(network_data),
        };
        self.set_provision_state(uuid, json!({ "target": "active", "configdrive": drive.to_json() })).await
    }

    async fn release(&self, machine: &WorkerMachine, _: &str) -> Result<ReleaseState> {
        match self.try_release(machine).await {
            // A lock passes by itself, so it must not quarantine the machine.
            Err(error) if error.kind == ErrorKind::IronicBusy => Ok(ReleaseState::InProgress(error.message)),
            result => result,
        }
    }

    fn needs_reset_script(&self) -> bool {
        false
    }

    fn claims_before_recording(&self) -> bool {
        true
    }

    fn is_withdrawn(&self, _: &Host) -> bool {
        false
    }
}
