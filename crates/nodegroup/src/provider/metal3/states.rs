//! Decides the next step from a BareMetalHost, and the patch that takes it. No I/O.

use kube::{Resource, ResourceExt};
use kubeocean_api::nodegroup::WorkerMachine;
use kubeocean_translate::json;
use serde_json::{Value, json};

use super::host::{BareMetalHost, is_secret_of, secret_name};
use crate::{
    error::{Error, ErrorKind},
    object::ObjectExt,
    provider::interface::ProvisionState,
};

/// On a claimed host: its `provisioningFailCount` at the claim, unless that was 0. The operator need not have reset it.
const EARLIER_FAILURES: &str = "kubeocean.io/earlier-deploy-failures";

#[derive(Debug, PartialEq)]
pub enum ReleaseAction {
    Done,
    /// Holds the reason and the patch.
    Patch(&'static str, Value),
    Wait(String),
    /// The host needs an operator, or more of the operator's retries.
    Stuck(Error),
}

/// One patch both claims a host and starts its deploy. `deploy` has the spec's `image` or `customDeploy`.
pub fn claim_patch(host: &BareMetalHost, machine: &WorkerMachine, mut deploy: Value, has_network_data: bool) -> Value {
    let secret = json!({ "namespace": machine.namespace_str(), "name": secret_name(machine) });
    json::set(&mut deploy, "consumerRef", json!(machine.object_ref(&())));
    json::set(&mut deploy, "online", true);
    json::set(
        &mut deploy,
        "networkData",
        (has_network_data && host.spec.network_data.is_none()).then(|| secret.clone()),
    );
    json::set(&mut deploy, "metaData", secret.clone());
    json::set(&mut deploy, "userData", secret);
    let failures = host.reported().provisioning_fail_count;
    json!({ "metadata": { "annotations": { EARLIER_FAILURES: (failures > 0).then(|| failures.to_string()) } }, "spec": deploy })
}

pub fn provision_state(host: &BareMetalHost, machine: &WorkerMachine) -> ProvisionState {
    let failed = |kind, message| ProvisionState::Failed(Error::new(kind, message));
    let lost = |how| failed(ErrorKind::HostLost, format!("the BareMetalHost {} {how}", host.name()));
    if !host.is_held_by(machine) {
        return match host.obstacle() {
            _ if leftovers(host, machine).is_some() => lost("was taken by another consumer: check the selectors"),
            Some(_) => ProvisionState::ClaimLost,
            None => ProvisionState::NotStarted,
        };
    }
    let status = host.reported();
    let earlier = host.annotations().get(EARLIER_FAILURES).and_then(|count| count.parse().ok()).unwrap_or(0);
    if host.is_deleting() {
        lost("is being deleted")
    } else if !host.wants_deploy() || !host.boots(machine) {
        lost("no longer has this machine's image or user data")
    } else if host.state() == "provisioned" {
        // Errors of power or registration can befall a host that works.
        ProvisionState::Done
    } else if status.error_type == "provisioning error" {
        failed(ErrorKind::DeployFailed, host.describe())
    } else if host.state() == "deprovisioning" || ![0, earlier].contains(&status.provisioning_fail_count) {
        failed(ErrorKind::DeployFailed, format!("a deploy to the BareMetalHost {} failed: see its Events", host.name()))
    } else {
        ProvisionState::InProgress(host.describe())
    }
}

/// The claim goes last, so that nobody takes a host that still has our machine on it.
pub fn release_action(host: &BareMetalHost, machine: &WorkerMachine) -> ReleaseAction {
    if !host.is_held_by(machine) {
        let withdraw = |patch| ReleaseAction::Patch("withdrawing from a host that another consumer has taken", patch);
        return leftovers(host, machine).map_or(ReleaseAction::Done, withdraw);
    }
    let mut spec = without_secret(host, machine);
    if host.wants_deploy() || spec != json!({}) {
        // The operator refuses to power off a host with `disablePowerOff`.
        (spec["image"], spec["customDeploy"]) = (Value::Null, Value::Null);
        spec["online"] = host.spec.disable_power_off.into();
        spec["consumerRef"] = json!(machine.object_ref(&()));
        return ReleaseAction::Patch("deprovisioning", json!({ "spec": spec }));
    }
    if host.is_available() || ["powering off before delete", "deleting"].contains(&host.state()) {
        return ReleaseAction::Patch("giving up the claim", unannotated(json!({ "consumerRef": null })));
    }
    // The first error may be that of the deploy, which the operator is about to clear.
    let status = host.reported();
    let keeps_failing = !status.error_message.is_empty() && status.error_count > 1;
    if keeps_failing || host.is_hands_off() || host.spec.externally_provisioned {
        return ReleaseAction::Stuck(Error::new(ErrorKind::UndeployFailed, host.describe()));
    }
    ReleaseAction::Wait(host.describe())
}

/// Returns the patch that removes what is ours from a host whose claim was overwritten, and nothing else.
fn leftovers(host: &BareMetalHost, machine: &WorkerMachine) -> Option<Value> {
    let mut spec = without_secret(host, machine);
    if host.boots(machine) {
        (spec["image"], spec["customDeploy"]) = (Value::Null, Value::Null);
    }
    if host.has_uid_of(machine) {
        spec["consumerRef"] = json!({ "uid": null });
    }
    (spec != json!({})).then(|| unannotated(spec))
}

/// Returns a patch of the spec that removes each reference to the machine's Secret. The host's own network data stays.
fn without_secret(host: &BareMetalHost, machine: &WorkerMachine) -> Value {
    let spec = &host.spec;
    let references =
        [("userData", &spec.user_data), ("metaData", &spec.meta_data), ("networkData", &spec.network_data)];
    let ours = references.into_iter().filter(|(_, reference)| is_secret_of(machine, reference.as_ref()));
    ours.map(|(field, _)| (field, Value::Null)).collect()
}

fn unannotated(spec: Value) -> Value {
    json!({ "metadata": { "annotations": { EARLIER_FAILURES: null } }, "spec": spec })
}
