//! Bare metal from OpenStack Ironic. An allocation has its machine's UID, so a retry cannot claim a second node.

mod api;
mod image;
mod states;
#[cfg(test)]
mod tests;

use std::time::Duration;

use async_trait::async_trait;
use kubeocean_api::nodegroup::{WorkerMachine, group::Template, machine::Host, provider::IronicPool};
use kubeocean_translate::json::text;
use serde_json::{Value, json};

use self::{api::Api, states::Teardown};
use super::{Claim, Progress, Provider, Release, host_of, node_name};
use crate::{
    boot::drive::{ConfigDrive, static_addresses},
    problem::Problem,
    record::Record,
    secrets::Secrets,
};

/// An allocation usually settles within the first few.
const ALLOCATION_LOOKS: usize = 20;
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

pub struct Ironic<'a> {
    spec: &'a IronicPool,
    api: Api,
}

fn allocation_path(machine: &WorkerMachine) -> String {
    format!("allocations/{}", machine.id())
}

fn node_path(uuid: &str) -> Result<String, Problem> {
    match uuid.len() == 36 && uuid.chars().all(|letter| letter == '-' || letter.is_ascii_hexdigit()) {
        true => Ok(format!("nodes/{uuid}")),
        false => Err(Problem::new("HostUnknown", "the machine's Ironic node has no UUID")),
    }
}

fn recorded_node(machine: &WorkerMachine) -> Option<&str> {
    host_of(machine)?.ironic_node.as_deref()
}

/// A node's own network data wins over the group's.
fn network_data_of<'a>(node: &'a Value, of_group: Option<&'a Value>) -> Option<&'a Value> {
    Some(&node["network_data"]).filter(|own| own.as_object().is_some_and(|own| !own.is_empty())).or(of_group)
}

impl<'a> Ironic<'a> {
    pub async fn open(secrets: &Secrets, spec: &'a IronicPool) -> Result<Self, Problem> {
        let login = match &spec.credential_secret_ref {
            Some(secret) => {
                let secret = secrets.open(secret).await?;
                Some([secret.text("username")?, secret.text("password")?])
            }
            None => None,
        };
        // A file made with `echo` ends in a line end that nobody meant.
        let login = login.as_ref().map(|[user, password]| (user.trim(), password.trim_end_matches(['\r', '\n'])));
        let ca = secrets.text_of(spec.ca_secret_ref.as_ref(), "ca.crt").await?;
        Ok(Self { spec, api: Api::new(&spec.endpoint, login, ca.as_deref())? })
    }

    /// A missing node is not taken for a released one: the endpoint may have been changed to another Ironic.
    async fn on_node(&self, method: &str, uuid: &str, below: &str, body: Option<&Value>) -> Result<Value, Problem> {
        let answer = self.api.call(method, &(node_path(uuid)? + below), body).await?;
        answer.ok_or_else(|| Problem::new("HostUnknown", format!("Ironic has no node {uuid}")))
    }

    async fn node(&self, uuid: &str) -> Result<Value, Problem> {
        self.on_node("GET", uuid, "", None).await
    }

    async fn request_state(&self, uuid: &str, request: Value) -> Result<(), Problem> {
        self.on_node("PUT", uuid, "/states/provision", Some(&request)).await.map(drop)
    }

    async fn allocate(&self, machine: &WorkerMachine) -> Result<String, Problem> {
        let path = allocation_path(machine);
        for _ in 0..ALLOCATION_LOOKS {
            match self.api.call("GET", &path, None).await? {
                None => {
                    let request = json!({
                        "uuid": machine.id(), "name": format!("kubeocean-{}", machine.id()),
                        "resource_class": self.spec.resource_class.trim(), "traits": self.spec.traits,
                        "extra": { "worker_machine": machine.key() },
                    });
                    self.api.call("POST", "allocations", Some(&request)).await?;
                }
                Some(found) if found["state"] == "active" => return Ok(text(&found["node_uuid"]).to_owned()),
                // A failed allocation is never tried again, and would keep its UUID.
                Some(found) if found["state"] == "error" => {
                    self.api.call("DELETE", &path, None).await?;
                    let why = api::quotable(text(&found["last_error"]));
                    return Err(Problem::new("PoolExhausted", format!("Ironic has no free node: {why}")));
                }
                Some(_) => {}
            }
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
        Err(Problem::new("Provisioning", "Ironic is looking for a node"))
    }

    async fn tear_down(&self, machine: &WorkerMachine) -> Result<Release, Problem> {
        let path = allocation_path(machine);
        let deallocate = async || {
            self.api.call("DELETE", &path, None).await?;
            Ok(Release::Working("giving back the allocation".to_owned()))
        };
        let Some(uuid) = recorded_node(machine) else {
            // Nothing is deployed before the node is on record.
            let allocation = self.api.call("GET", &path, None).await?;
            return if allocation.is_some() { deallocate().await } else { Ok(Release::Done) };
        };
        let undeploy = async || self.request_state(uuid, json!({ "target": "deleted" })).await;
        match states::teardown(&self.node(uuid).await?, machine.id()) {
            Teardown::Done => Ok(Release::Done),
            Teardown::Wait(what) => Ok(Release::Working(what)),
            Teardown::Undeploy => undeploy().await.map(|()| Release::Working("undeploying".to_owned())),
            Teardown::Deallocate => {
                // The next user of the node must not inherit our image's checksum.
                let clear = json!([{ "op": "add", "path": "/instance_info", "value": {} }]);
                self.on_node("PATCH", uuid, "", Some(&clear)).await?;
                deallocate().await
            }
            Teardown::Stuck { problem, may_undeploy } => {
                if may_undeploy {
                    undeploy().await?;
                }
                Err(problem)
            }
        }
    }
}

#[async_trait]
impl Provider for Ironic<'_> {
    async fn check(&self, template: &Template, _: Option<&str>) -> Result<(), Problem> {
        image::patch(template)?;
        self.api.call("GET", "allocations?limit=1", None).await.map(drop)
    }

    async fn claim(&self, machine: &WorkerMachine, network_data: Option<&Value>) -> Result<Claim, Problem> {
        let uuid = self.allocate(machine).await?;
        let node = self.node(&uuid).await?;
        Ok(Claim {
            host: Host { name: states::name(&node).to_owned(), ssh: None, ironic_node: Some(uuid) },
            addresses: network_data_of(&node, network_data).map(static_addresses).unwrap_or_default(),
        })
    }

    async fn progress(&self, machine: &WorkerMachine) -> Result<Progress, Problem> {
        Ok(states::progress(&self.node(recorded_node(machine).unwrap_or_default()).await?, machine.id()))
    }

    async fn start(
        &self,
        machine: &WorkerMachine,
        user_data: &str,
        network_data: Option<&Value>,
    ) -> Result<(), Problem> {
        let uuid = recorded_node(machine).unwrap_or_default();
        let node = self.on_node("PATCH", uuid, "", Some(&image::patch(&machine.spec.template)?)).await?;
        let network_data = network_data_of(&node, network_data);
        let drive = ConfigDrive { instance_id: machine.id(), host_name: node_name(machine), user_data, network_data };
        self.request_state(uuid, json!({ "target": "active", "configdrive": drive.to_json() })).await
    }

    fn needs_reset(&self) -> bool {
        false
    }

    async fn release(&self, machine: &WorkerMachine, _: &str) -> Result<Release, Problem> {
        match self.tear_down(machine).await {
            Err(problem) if problem.reason == api::BUSY => Ok(Release::Working(problem.message)),
            outcome => outcome,
        }
    }
}
