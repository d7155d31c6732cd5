//! Deleting a binding, and saying what its deletion waits for.

use std::{cell::Cell, time::Duration};

use anyhow::{Context, ensure};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Node};
use kube::{ResourceExt, api::ListParams};
use kubeocean_api::{
    ClusterBinding,
    keys::{annotation, finalizer, label},
};
use kubeocean_runtime::{Binding, DeleteParams, Object};
use serde_json::json;
use tokio::time::Instant;

use super::{MANAGER_SELECTOR, ready_condition};
use crate::{
    cluster::{Cluster, wait_for},
    conditions,
};

/// More would fill the screen, and they usually share one cause.
const MAX_VNODES_NAMED: usize = 3;
/// The manager checks the worker every 10 s, so a credential that has just been replaced is seen by then.
const REJECTION_PATIENCE: Duration = Duration::from_secs(12);
const NEEDS_CREDENTIAL: &str = "the binding cannot go without a valid credential. Run this again with --worker-context if \
                                the owner deleted the mount namespace, or with --abandon-worker to leave the worker as it is";

/// Whether the manager reports that the worker answers, but rejects the credential.
pub fn is_rejected(binding: &Binding) -> bool {
    conditions::find(binding, "Connected").is_some_and(|connected| connected.reason == "Unauthorized")
}

/// The binding's vnodes, without their status.
pub async fn vnodes(computing: &Cluster, binding: &Binding) -> anyhow::Result<Vec<Object>> {
    let selector = format!("{}={}", label::CLUSTER_ID, binding.0.spec.cluster_id);
    Ok(computing.objects::<Node>("").without(["status"]).list(&ListParams::default().labels(&selector)).await?)
}

pub async fn delete_and_wait(
    computing: &Cluster,
    binding: &Binding,
    abandon_worker: bool,
    timeout: Duration,
) -> anyhow::Result<()> {
    let bindings = computing.objects::<ClusterBinding>("");
    if abandon_worker {
        let patch = json!({ "metadata": { "annotations": { annotation::ABANDON_WORKER: "true" } } });
        bindings.patch(binding.name(), &patch).await?;
    }
    bindings.delete(binding.name(), binding.uid(), DeleteParams::default()).await?;

    let (abandoning_helps, needs_credential, started) = (Cell::new(false), Cell::new(false), Instant::now());
    let check = async || {
        let present = bindings.get(binding.name()).await?.and_then(Binding::read);
        let Some(present) = present.filter(|present| present.uid() == binding.uid()) else { return Ok(Ok(())) };
        let managers = computing.list::<Deployment>("", MANAGER_SELECTOR).await?;
        let has_manager = managers.iter().any(|manager| manager.data["status"]["readyReplicas"].as_u64() > Some(0));
        abandoning_helps.set(would_abandoning_help(&present));
        needs_credential.set(abandoning_helps.get() && is_rejected(&present));
        if needs_credential.get() {
            ensure!(started.elapsed() < REJECTION_PATIENCE);
            return Ok(Err("the worker rejects the credential".to_owned()));
        }
        Ok(Err(obstacles(&present, &vnodes(computing, &present).await?, has_manager).join("; ")))
    };
    let outcome = wait_for("the binding to go", timeout, check).await;
    ensure!(outcome.is_ok() || !needs_credential.get(), NEEDS_CREDENTIAL);
    outcome.with_context(|| {
        let advice =
            if abandoning_helps.get() { ". To go on without cleaning up the worker, add --abandon-worker" } else { "" };
        format!("the binding goes by itself once nothing holds it up; then run this again{advice}")
    })
}

fn has_own_finalizer(binding: &Binding) -> bool {
    binding.has_finalizer(finalizer::MANAGER) || binding.has_finalizer(finalizer::SYNCER)
}

fn would_abandoning_help(binding: &Binding) -> bool {
    has_own_finalizer(binding) && !binding.abandons_worker()
}

/// What a binding that is being deleted waits for.
fn obstacles(binding: &Binding, vnodes: &[Object], has_manager: bool) -> Vec<String> {
    let mut obstacles = Vec::new();
    if has_own_finalizer(binding) {
        obstacles.push(manager_report(binding, has_manager).to_owned());
    }
    let report = obstacles.join("");
    let is_unreported = |vnode: &&Object| !report.split([' ', ',', ';', ':']).any(|word| word == vnode.name_any());
    let deleted_vnodes =
        vnodes.iter().filter(|vnode| vnode.metadata.deletion_timestamp.is_some()).filter(is_unreported);
    let held_vnodes = deleted_vnodes
        .filter_map(|vnode| foreign_finalizers(&format!("the vnode {}", vnode.name_any()), vnode.finalizers()));
    obstacles.extend(held_vnodes.take(MAX_VNODES_NAMED));
    obstacles.extend(foreign_finalizers("the binding", binding.0.finalizers()));
    obstacles
}

fn manager_report(binding: &Binding, has_manager: bool) -> &str {
    if !has_manager {
        return "no manager pod is ready, and only the manager can finish the deletion";
    }
    match ready_condition(binding).filter(|ready| ready.status != "True") {
        None => "the manager has not begun",
        // An annotation does not change the generation, so this message can be from before the worker was abandoned.
        Some(ready) if binding.abandons_worker() && ready.message.contains(annotation::ABANDON_WORKER) => {
            "the manager has not yet seen that the worker is abandoned"
        }
        Some(ready) => &ready.message,
    }
}

fn foreign_finalizers(subject: &str, finalizers: &[String]) -> Option<String> {
    const OWN: [&str; 3] = [finalizer::MANAGER, finalizer::SYNCER, finalizer::VNODE];
    let foreign: Vec<_> = finalizers.iter().map(String::as_str).filter(|name| !OWN.contains(name)).collect();
    (!foreign.is_empty()).then(|| format!("{subject} is held by the finalizer {}", foreign.join(" and ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELETED: &str = "2027-01-01T00:00:00Z";
    const BLOCKED: &str = "the syncer cannot run. Annotate it with kubeocean.io/abandon-worker=true";

    fn binding(finalizers: &[&str], is_abandoned: bool) -> Binding {
        let ready = json!({
            "type": "Ready", "status": "False", "reason": "UnbindBlocked", "message": BLOCKED,
            "observedGeneration": 2, "lastTransitionTime": DELETED,
        });
        let metadata = json!({
            "generation": 2, "deletionTimestamp": DELETED, "finalizers": finalizers,
            "annotations": { annotation::ABANDON_WORKER: is_abandoned.to_string() },
        });
        let spec = json!({ "clusterID": "a", "secretRef": { "name": "a", "namespace": "a" } });
        let object = json!({ "metadata": metadata, "spec": spec, "status": { "conditions": [ready] } });
        Binding::read(serde_json::from_value(object).unwrap()).unwrap()
    }

    #[test]
    fn names_what_it_waits_for_and_advises_only_what_is_left_to_try() {
        let own = [finalizer::MANAGER, finalizer::SYNCER];
        for (binding, has_manager, expected, advises) in [
            (binding(&own, false), true, BLOCKED, true),
            (binding(&own, true), true, "the manager has not yet seen that the worker is abandoned", false),
            (
                binding(&own, true),
                false,
                "no manager pod is ready, and only the manager can finish the deletion",
                false,
            ),
            (binding(&["example.com/a"], false), true, "the binding is held by the finalizer example.com/a", false),
        ] {
            assert_eq!(obstacles(&binding, &[], has_manager), [expected]);
            assert_eq!(would_abandoning_help(&binding), advises);
        }
    }

    #[test]
    fn names_foreign_finalizers_of_deleted_vnodes() {
        let vnode = |name: &str, deleted: Option<&str>, finalizers: &[&str]| {
            let metadata = json!({ "name": name, "deletionTimestamp": deleted, "finalizers": finalizers });
            serde_json::from_value(json!({ "metadata": metadata })).unwrap()
        };
        let vnodes = [
            vnode("going", Some(DELETED), &[finalizer::VNODE]),
            vnode("held", Some(DELETED), &[finalizer::VNODE, "example.com/a"]),
            vnode("not-yet", None, &["example.com/a"]),
        ];
        assert_eq!(
            obstacles(&binding(&[finalizer::SYNCER], false), &vnodes, true),
            [BLOCKED, "the vnode held is held by the finalizer example.com/a"]
        );
    }
}
