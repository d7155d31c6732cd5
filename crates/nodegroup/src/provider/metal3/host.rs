//! The fields that we read of a BareMetalHost, and what they say about whose it is.

use k8s_openapi::api::core::v1::{ObjectReference, SecretReference};
use kube::{CustomResource, Resource, ResourceExt};
use kubeocean_api::nodegroup::WorkerMachine;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{object::ObjectExt, provider::redact::redact};

/// With one of these annotations, the operator leaves the host as it is.
const HANDS_OFF: [&str; 2] = ["baremetalhost.metal3.io/paused", "baremetalhost.metal3.io/detached"];
/// Cluster API puts one of these on a host that it has given up on.
const UNHEALTHY: [&str; 2] = ["capm3.metal3.io/unhealthy", "capi.metal3.io/unhealthy"];

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "metal3.io", version = "v1alpha1", kind = "BareMetalHost", namespaced)]
#[kube(status = "HostStatus", derive = "PartialEq", schema = "disabled")]
#[serde(rename_all = "camelCase", default)]
pub struct HostSpec {
    pub consumer_ref: Option<ObjectReference>,
    pub image: Option<Value>,
    pub custom_deploy: Option<Value>,
    pub user_data: Option<SecretReference>,
    pub meta_data: Option<SecretReference>,
    pub network_data: Option<SecretReference>,
    pub preprovisioning_network_data_name: String,
    pub externally_provisioned: bool,
    pub disable_power_off: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HostStatus {
    pub provisioning: Provisioning,
    pub error_type: String,
    pub error_message: String,
    /// How many operations have failed since one succeeded.
    pub error_count: u64,
    /// How many deploys have failed. It outlasts the error, which the operator clears when it tries again.
    pub provisioning_fail_count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provisioning {
    pub state: String,
}

/// The name of the Secret from which a machine's host boots. With the UID in it, it can be nobody else's.
pub fn secret_name(machine: &WorkerMachine) -> String {
    format!("{}-{}", machine.name(), machine.uid_str())
}

pub fn is_secret_of(machine: &WorkerMachine, reference: Option<&SecretReference>) -> bool {
    reference.is_some_and(|reference| reference.name == Some(secret_name(machine)))
}

impl BareMetalHost {
    pub fn reported(&self) -> HostStatus {
        self.status.clone().unwrap_or_default()
    }

    pub fn state(&self) -> &str {
        self.status.as_ref().map_or("", |status| &status.provisioning.state)
    }

    /// Older operators call this state `ready`.
    pub fn is_available(&self) -> bool {
        ["available", "ready"].contains(&self.state())
    }

    pub fn is_hands_off(&self) -> bool {
        HANDS_OFF.iter().any(|key| self.annotations().contains_key(*key))
    }

    pub fn wants_deploy(&self) -> bool {
        let has = |value: &Option<Value>, field: &str| value.as_ref().is_some_and(|value| value[field] != "");
        has(&self.spec.image, "url") || has(&self.spec.custom_deploy, "method")
    }

    /// Returns what keeps the host from being claimed, in words that follow a number of hosts.
    pub fn obstacle(&self) -> Option<&'static str> {
        let spec = &self.spec;
        let obstacles = [
            (spec.consumer_ref.is_some() || spec.externally_provisioned, "in use"),
            (self.is_deleting(), "being deleted"),
            (self.is_hands_off(), "paused or detached"),
            (UNHEALTHY.iter().any(|key| self.annotations().contains_key(*key)), "marked unhealthy"),
            (!self.reported().error_message.is_empty(), "with an error"),
            (
                self.wants_deploy() || spec.user_data.is_some() || spec.meta_data.is_some(),
                "with an image, userData or metaData",
            ),
            (!self.is_available(), "not in the state `available`"),
        ];
        obstacles.into_iter().find_map(|(applies, words)| applies.then_some(words))
    }

    /// Cluster API claims with a merge patch that has no UID, so the UID of ours can outlive our claim.
    pub fn is_held_by(&self, machine: &WorkerMachine) -> bool {
        match &self.spec.consumer_ref {
            Some(consumer) => {
                consumer.kind.as_deref() == Some(&WorkerMachine::kind(&()))
                    && consumer.name.as_deref() == Some(machine.name())
                    && self.has_uid_of(machine)
            }
            // Somebody has removed only the claim.
            None => self.boots(machine),
        }
    }

    pub fn has_uid_of(&self, machine: &WorkerMachine) -> bool {
        self.spec.consumer_ref.as_ref().is_some_and(|consumer| consumer.uid.as_deref() == Some(machine.uid_str()))
    }

    /// Returns true if the host's user data is this machine's.
    pub fn boots(&self, machine: &WorkerMachine) -> bool {
        is_secret_of(machine, self.spec.user_data.as_ref())
    }

    pub fn describe(&self) -> String {
        let error = match self.reported().error_message.as_str() {
            "" => String::new(),
            message => format!(": {}", redact(message)),
        };
        let hands_off = if self.is_hands_off() { ", and paused or detached" } else { "" };
        format!("the BareMetalHost {} is in the state `{}`{hands_off}{error}", self.name(), self.state())
    }
}
