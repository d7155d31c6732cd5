//! Bootstrap tokens. A token's secret half is stored only in its Secret in the worker.

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt};
use kubeocean_api::nodegroup::{BOOTSTRAP_GROUP, MACHINE_ANNOTATION};
use kubeocean_runtime::{DeleteParams, Object, Objects};
use kubeocean_translate::json;
use serde_json::json;

use crate::{error::Result, keys::MachineKey, random};

pub const NAMESPACE: &str = "kube-system";

/// Returns the user name under which the API server authenticates the token with this ID.
pub fn user(id: &str) -> String {
    format!("system:bootstrap:{id}")
}

pub fn new_id() -> Result<String> {
    random::string(6)
}

pub struct Tokens(Objects);

impl Tokens {
    pub fn new(client: &Client) -> Self {
        Self(Objects::of::<Secret>(client).within(NAMESPACE))
    }

    /// Returns the machine's token as `id.secret`, and creates it if needed. Returns `None` if the ID is taken.
    pub async fn get_or_create(&self, machine: &MachineKey, id: &str, expiry: Timestamp) -> Result<Option<String>> {
        let secret = match self.0.get(&secret_name(id)).await? {
            Some(secret) => secret,
            None => {
                let secret = json!({
                    "metadata": { "name": secret_name(id), "annotations": { MACHINE_ANNOTATION: machine.as_ref() } },
                    "type": "bootstrap.kubernetes.io/token",
                    "stringData": {
                        "token-id": id, "token-secret": random::string(16)?, "expiration": json::time(expiry),
                        "usage-bootstrap-authentication": "true", "usage-bootstrap-signing": "true",
                        "auth-extra-groups": BOOTSTRAP_GROUP,
                        "description": format!("Joins the WorkerMachine {machine}"),
                    },
                });
                self.0.because(format!("the WorkerMachine {machine} needs a token to join")).create(&secret).await?
            }
        };
        if !belongs_to(&secret, machine) {
            return Ok(None);
        }
        let secret_half = STANDARD.decode(json::text(&secret.data["data"]["token-secret"])).unwrap_or_default();
        Ok(Some(format!("{id}.{}", String::from_utf8_lossy(&secret_half))))
    }

    pub async fn revoke(&self, machine: &MachineKey, id: &str) -> Result<()> {
        if let Some(secret) = self.0.get(&secret_name(id)).await?
            && belongs_to(&secret, machine)
        {
            let secrets = self.0.because(format!("the WorkerMachine {machine} no longer needs its token"));
            secrets.delete(&secret_name(id), &secret.uid().unwrap_or_default(), DeleteParams::default()).await?;
        }
        Ok(())
    }
}

fn secret_name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

fn belongs_to(secret: &Object, machine: &MachineKey) -> bool {
    secret.annotations().get(MACHINE_ANNOTATION).is_some_and(|owner| owner == machine.as_ref())
}
