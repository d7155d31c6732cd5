//! Decides the next step from an Ironic node's provision state. Ironic refuses a state change that is repeated.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    error::{Error, ErrorKind},
    provider::{interface::ProvisionState, redact::redact},
};

/// The fields that we read of a node in Ironic.
#[derive(Debug, Deserialize)]
pub struct IronicNode {
    uuid: String,
    name: Option<String>,
    provision_state: String,
    /// The UID of the machine to which the node is allocated.
    instance_uuid: Option<String>,
    last_error: Option<String>,
    network_data: Option<Value>,
}

impl IronicNode {
    pub fn name(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.uuid)
    }

    /// Returns the node's own network data if it has any, and else the group's.
    pub fn network_data_or<'a>(&'a self, of_group: Option<&'a Value>) -> Option<&'a Value> {
        self.network_data.as_ref().filter(|own| own.as_object().is_some_and(|own| !own.is_empty())).or(of_group)
    }

    fn describe(&self) -> String {
        let error = self.last_error.as_ref().map(|error| format!(": {}", redact(error))).unwrap_or_default();
        format!("the Ironic node {} is in the state `{}`{error}", self.name(), self.provision_state)
    }
}

#[derive(Debug, PartialEq)]
pub enum ReleaseAction {
    Done,
    /// Nothing was deployed, so only the allocation has to be deleted.
    Deallocate,
    Undeploy,
    Wait(String),
    /// The node needs an operator. After a failed undeploy, another may also help.
    Stuck {
        error: Error,
        retry_undeploy: bool,
    },
}

pub fn provision_state(node: &IronicNode, machine_uid: &str) -> ProvisionState {
    if node.instance_uuid.as_deref() != Some(machine_uid) {
        let message = format!("the Ironic node {} was taken away", node.name());
        return ProvisionState::Failed(Error::new(ErrorKind::AllocationLost, message));
    }
    match node.provision_state.as_str() {
        "available" => ProvisionState::NotStarted,
        "active" => ProvisionState::Done,
        "deploy failed" | "error" => ProvisionState::Failed(Error::new(ErrorKind::DeployFailed, node.describe())),
        _ => ProvisionState::InProgress(node.describe()),
    }
}

pub fn release_action(node: &IronicNode, machine_uid: &str) -> ReleaseAction {
    let stuck = |retry_undeploy| ReleaseAction::Stuck {
        error: Error::new(ErrorKind::UndeployFailed, node.describe()),
        retry_undeploy,
    };
    // An undeploy deletes the allocation before it cleans, so a node without one may still be on its way out.
    let is_allocated = node.instance_uuid.is_some();
    if is_allocated && node.instance_uuid.as_deref() != Some(machine_uid) {
        return ReleaseAction::Done;
    }
    match node.provision_state.as_str() {
        "deleting" | "cleaning" | "clean wait" => ReleaseAction::Wait(node.describe()),
        // Only a person ends a hold, and until then Ironic refuses an undeploy.
        "clean failed" | "clean hold" | "deploy hold" | "service hold" => stuck(false),
        // Only a failed undeploy leads here, and even that deletes the allocation. So a retry ends nothing in use.
        "error" => stuck(true),
        "available" | "manageable" | "enroll" if is_allocated => ReleaseAction::Deallocate,
        "available" | "manageable" | "enroll" => ReleaseAction::Done,
        // Somebody has deleted the allocation, so what runs on the node may not be ours.
        _ if !is_allocated => stuck(false),
        state if state.ends_with("ing") => ReleaseAction::Wait(node.describe()),
        _ => ReleaseAction::Undeploy,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_state_has_its_step() {
        for (holder, state, deploying, releasing) in [
            (Some("ours"), "available", "NotStarted", "Deallocate"),
            (Some("ours"), "deploying", "InProgress", "Wait"),
            (Some("ours"), "wait call-back", "InProgress", "Undeploy"),
            (Some("ours"), "active", "Done", "Undeploy"),
            (Some("ours"), "deploy failed", "DeployFailed", "Undeploy"),
            (Some("ours"), "error", "DeployFailed", "retry_undeploy: true"),
            (Some("ours"), "deleting", "InProgress", "Wait"),
            (Some("ours"), "deploy hold", "InProgress", "retry_undeploy: false"),
            (Some("ours"), "service hold", "InProgress", "retry_undeploy: false"),
            (None, "clean hold", "AllocationLost", "retry_undeploy: false"),
            (None, "error", "AllocationLost", "retry_undeploy: true"),
            (Some("theirs"), "error", "AllocationLost", "Done"),
            (None, "clean wait", "AllocationLost", "Wait"),
            (None, "clean failed", "AllocationLost", "retry_undeploy: false"),
            (None, "active", "AllocationLost", "retry_undeploy: false"),
            (None, "available", "AllocationLost", "Done"),
            (Some("theirs"), "active", "AllocationLost", "Done"),
        ] {
            let node = json!({ "uuid": "a", "instance_uuid": holder, "provision_state": state });
            let node: IronicNode = serde_json::from_value(node).unwrap();
            let found =
                [format!("{:?}", provision_state(&node, "ours")), format!("{:?}", release_action(&node, "ours"))];
            assert!(found[0].contains(deploying) && found[1].contains(releasing), "{node:?}: {found:?}");
        }
    }
}
