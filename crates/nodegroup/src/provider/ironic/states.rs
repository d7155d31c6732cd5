//! What a node's provision state means for its machine. Ironic's verbs fail when repeated, so this decides each one.

use kubeocean_translate::json::text;
use serde_json::Value;

use super::api::quotable;
use crate::{problem::Problem, provider::Progress};

#[derive(Debug, PartialEq)]
pub enum Teardown {
    Done,
    /// Nothing was deployed, so only the allocation has to go.
    Deallocate,
    Undeploy,
    Wait(String),
    /// It needs an operator. An undeploy that failed is also worth asking for again.
    Stuck {
        problem: Problem,
        may_undeploy: bool,
    },
}

pub fn name(node: &Value) -> &str {
    node["name"].as_str().unwrap_or(text(&node["uuid"]))
}

fn describe(node: &Value) -> String {
    let error = node["last_error"].as_str().map(|error| format!(": {}", quotable(error))).unwrap_or_default();
    format!("the Ironic node {} is in the state `{}`{error}", name(node), text(&node["provision_state"]))
}

pub fn progress(node: &Value, machine: &str) -> Progress {
    match text(&node["provision_state"]) {
        _ if node["instance_uuid"] != machine => {
            Progress::Failed(Problem::new("AllocationLost", format!("the Ironic node {} was taken away", name(node))))
        }
        "available" => Progress::NotStarted,
        "active" => Progress::Done,
        "deploy failed" | "error" => Progress::Failed(Problem::new("DeployFailed", describe(node))),
        _ => Progress::Working(describe(node)),
    }
}

pub fn teardown(node: &Value, machine: &str) -> Teardown {
    let stuck =
        |may_undeploy| Teardown::Stuck { problem: Problem::new("UndeployFailed", describe(node)), may_undeploy };
    // An undeploy drops the allocation before it cleans.
    match (node["instance_uuid"].as_str().map(|holder| holder == machine), text(&node["provision_state"])) {
        (Some(false), _) => Teardown::Done,
        (_, "deleting" | "cleaning" | "clean wait" | "clean hold") => Teardown::Wait(describe(node)),
        (_, "clean failed") => stuck(false),
        (holder, "error") => stuck(holder.is_some()),
        (None, "available" | "manageable" | "enroll") => Teardown::Done,
        // Its allocation was deleted by hand, and what runs there may or may not be ours.
        (None, _) => stuck(false),
        (_, "available" | "manageable" | "enroll") => Teardown::Deallocate,
        (_, state) if state.ends_with("ing") => Teardown::Wait(describe(node)),
        _ => Teardown::Undeploy,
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
            (Some("ours"), "deploying", "Working", "Wait"),
            (Some("ours"), "wait call-back", "Working", "Undeploy"),
            (Some("ours"), "active", "Done", "Undeploy"),
            (Some("ours"), "deploy failed", "DeployFailed", "Undeploy"),
            (Some("ours"), "error", "DeployFailed", "may_undeploy: true"),
            (Some("ours"), "deleting", "Working", "Wait"),
            (None, "clean wait", "AllocationLost", "Wait"),
            (None, "clean failed", "AllocationLost", "may_undeploy: false"),
            (None, "active", "AllocationLost", "may_undeploy: false"),
            (None, "available", "AllocationLost", "Done"),
            (Some("theirs"), "active", "AllocationLost", "Done"),
        ] {
            let node = json!({ "instance_uuid": holder, "provision_state": state });
            let found = [format!("{:?}", progress(&node, "ours")), format!("{:?}", teardown(&node, "ours"))];
            assert!(found[0].contains(deploying) && found[1].contains(releasing), "{node}: {found:?}");
        }
    }
}
