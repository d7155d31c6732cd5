//! Bootstrap tokens. The worker's Secret is the only place that keeps one.

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kubeocean_api::nodegroup::{BOOTSTRAP_GROUP, MACHINE_ANNOTATION, WorkerMachine};
use kubeocean_runtime::{DeleteParams, Object, Objects};
use kubeocean_translate::json;
use serde_json::json;

use super::Worker;
use crate::{problem::Problem, record::Record};

pub const NAMESPACE: &str = "kube-system";

pub fn user(id: &str) -> String {
    format!("system:bootstrap:{id}")
}

pub fn new_id() -> Result<String, Problem> {
    random_word(6)
}

/// Five bits to a letter. There are no vowels but `a`, so that a machine's name is unlikely to spell anything.
pub fn random_word(length: usize) -> Result<String, Problem> {
    const LETTERS: &[u8; 32] = b"0123456789abcdfghjklmnpqrstvwxyz";
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).map_err(|error| Problem::new("NoRandomness", error))?;
    Ok(bytes.into_iter().map(|byte| char::from(LETTERS[usize::from(byte) % LETTERS.len()])).collect())
}

fn secret_name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

fn is_for(secret: &Object, machine: &WorkerMachine) -> bool {
    secret.annotations().get(MACHINE_ANNOTATION) == Some(&machine.key())
}

impl Worker {
    fn tokens(&self) -> Objects {
        Objects::of::<Secret>(&self.client).within(NAMESPACE)
    }

    /// The machine's whole token, made now unless it exists. `None` if that ID is somebody else's.
    pub async fn issue_token(
        &self,
        machine: &WorkerMachine,
        id: &str,
        expiry: Timestamp,
    ) -> Result<Option<String>, Problem> {
        let secret = match self.tokens().get(&secret_name(id)).await? {
            Some(secret) => secret,
            None => {
                let secret = json!({
                    "metadata": { "name": secret_name(id), "annotations": { MACHINE_ANNOTATION: machine.key() } },
                    "type": "bootstrap.kubernetes.io/token",
                    "stringData": {
                        "token-id": id, "token-secret": random_word(16)?, "expiration": json::time(expiry),
                        "usage-bootstrap-authentication": "true", "usage-bootstrap-signing": "true",
                        "auth-extra-groups": BOOTSTRAP_GROUP,
                        "description": format!("Joins the WorkerMachine {}", machine.key()),
                    },
                });
                self.tokens().create(&secret).await?
            }
        };
        let hidden = STANDARD.decode(json::text(&secret.data["data"]["token-secret"])).unwrap_or_default();
        Ok(is_for(&secret, machine).then(|| format!("{id}.{}", String::from_utf8_lossy(&hidden))))
    }

    pub async fn revoke_token(&self, machine: &WorkerMachine, id: &str) -> Result<(), Problem> {
        if let Some(secret) = self.tokens().get(&secret_name(id)).await?.filter(|secret| is_for(secret, machine)) {
            self.tokens().delete(&secret_name(id), &secret.uid().unwrap_or_default(), DeleteParams::default()).await?;
        }
        Ok(())
    }
}
