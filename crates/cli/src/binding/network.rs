//! Finds out whether the network between the two clusters is flat, so that `bind` can suggest a mode.

use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kubeocean_api::{keys::label, names::ANCHOR};
use kubeocean_runtime::Binding;
use kubeocean_translate::{anchor::Release, json};
use serde_json::json;

use crate::{cluster::Cluster, doctor::probe::Probe};

/// Long enough to pull a small image.
const TIMEOUT: Duration = Duration::from_secs(45);
/// It answers by its exit code: 64 if it can connect, and 65 if not. A new pod's network may need a moment.
const SCRIPT: &str = r#"for attempt in 1 2 3; do nc -w 3 "$0" "$1" </dev/null && exit 64; sleep 1; done; exit 65"#;

/// What to tell the user about a new binding's `spec.network`.
pub async fn advice(computing: &Cluster, worker: &Cluster, binding: &Binding, image: &str) -> String {
    let other_mode = "run bind again with --network Isolated, which needs no path between the pods";
    match is_flat(computing, worker, binding, image).await {
        Ok(true) => "A pod in the worker reaches a pod of this cluster, so the network mode Flat fits.".to_owned(),
        Ok(false) => format!(
            "warning: a pod in the worker cannot reach a pod of this cluster, so leased pods will resolve no names and \
             reach no Service. Route the pod networks to each other, or {other_mode}."
        ),
        Err(error) => format!("The network was not probed: {error:#}. If it is not flat, {other_mode}."),
    }
}

/// The pod runs in the mount namespace, and so behind the owner's fence. It needs no open vnode.
async fn is_flat(computing: &Cluster, worker: &Cluster, binding: &Binding, image: &str) -> anyhow::Result<bool> {
    let proxiers = format!("{}={},{}=proxier", label::BINDING_UID, binding.uid(), label::COMPONENT);
    let proxiers = computing.list::<Pod>("", &proxiers).await?;
    let target = proxiers.iter().find_map(|proxier| {
        let (spec, status) = (&proxier.data["spec"], &proxier.data["status"]);
        let port = json::find(&spec["containers"][0]["ports"], "name", "kubelet-api")["containerPort"].as_u64()?;
        let is_ready = json::find(&status["conditions"], "type", "Ready")["status"] == "True";
        Some([status["podIP"].as_str().filter(|_| is_ready)?.to_owned(), port.to_string()])
    });
    let anchor = worker.get::<ConfigMap>(binding.0.spec.mount_namespace(), ANCHOR).await?;
    let release = anchor.map(|anchor| Release::read(&anchor.data)).unwrap_or_default();
    let probe = Probe {
        image,
        script: SCRIPT,
        arguments: &target.context("no proxier is ready")?,
        placement: json!({ "priorityClassName": release.priority_class(&binding.0.spec) }),
        timeout: TIMEOUT,
    };
    match probe.run(&worker.objects::<Pod>(binding.0.spec.mount_namespace()), &[]).await?? {
        64 => Ok(true),
        65 => Ok(false),
        other => bail!("the probe ended with {other}"),
    }
}
