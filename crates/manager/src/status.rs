//! A binding's status, from what the manager found.

use jiff::Timestamp;
use kube::ResourceExt;
use kubeocean_api::{
    binding::{BindingPhase, BindingStatus, BoundWorker},
    condition::Conditions,
    keys::{annotation, label},
};
use kubeocean_runtime::Object;
use kubeocean_translate::json;

use crate::{manifests::Component, problem::Problem};

/// Reasons for a container to wait that are part of every start.
const ORDINARY_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];
const INITIALIZING: &str = "Initializing";

/// A syncer's or proxier's pod.
#[derive(Debug, Default, PartialEq)]
pub struct ServerPod {
    pub name: String,
    pub uid: String,
    pub binding_uid: String,
    pub component: String,
    /// Its own addresses. A pod in the host's network has none.
    pub addresses: Vec<String>,
    is_ready: bool,
    trouble: Option<String>,
}

impl ServerPod {
    pub fn read(pod: Object) -> Option<Self> {
        let status = &pod.data["status"];
        let (waiting, scheduled) = (
            &status["containerStatuses"][0]["state"]["waiting"],
            json::find(&status["conditions"], "type", "PodScheduled"),
        );
        let cause = if scheduled["status"] == "False" { scheduled } else { waiting };
        let trouble = cause["reason"].as_str().filter(|reason| !ORDINARY_WAITS.contains(reason));
        let addresses = json::items(&status["podIPs"]).filter(|_| pod.data["spec"]["hostNetwork"] != true);
        pod.metadata.deletion_timestamp.is_none().then_some(())?;
        Some(Self {
            name: pod.name_any(),
            uid: pod.uid()?,
            binding_uid: pod.labels().get(label::BINDING_UID)?.clone(),
            component: pod.labels().get(label::COMPONENT)?.clone(),
            addresses: addresses.map(|address| json::text(&address["ip"]).to_owned()).collect(),
            is_ready: json::find(&status["conditions"], "type", "Ready")["status"] == "True",
            trouble: trouble
                .map(|reason| format!("the pod {} is {reason}: {}", pod.name_any(), json::text(&cause["message"]))),
        })
    }
}

/// Whether a component serves: one ready pod is enough. `failure` is its Deployment's own.
pub fn health<'a>(
    component: Component,
    pods: impl IntoIterator<Item = &'a ServerPod>,
    failure: Option<String>,
) -> Result<(), Problem> {
    let pods: Vec<_> = pods.into_iter().filter(|pod| pod.component == component.name()).collect();
    let reason = if component == Component::Syncer { "SyncerFailed" } else { "ProxierFailed" };
    match failure.or_else(|| pods.iter().filter_map(|pod| pod.trouble.clone()).min()) {
        _ if pods.iter().any(|pod| pod.is_ready) => Ok(()),
        Some(trouble) => Err(Problem::new(reason, trouble)),
        None => Err(Problem::new(INITIALIZING, format!("no {} pod is ready yet", component.name()))),
    }
}

#[derive(Clone, Debug)]
pub struct Findings {
    /// The outcome of every check up to the claim.
    pub connected: Result<(), Problem>,
    pub deployed: Result<(), Problem>,
    pub syncer: Result<(), Problem>,
    pub proxier: Result<(), Problem>,
    pub claimed: Option<BoundWorker>,
    pub is_deleting: bool,
}

impl Findings {
    /// What the `Ready` condition reports.
    pub fn problem(&self) -> Option<Problem> {
        let parts = [&self.connected, &self.deployed, &self.syncer, &self.proxier];
        // What needs fixing comes before what only needs time.
        let worst = parts
            .into_iter()
            .filter_map(|part| part.clone().err())
            .min_by_key(|problem| problem.reason == INITIALIZING);
        match worst {
            _ if !self.is_deleting => worst,
            Some(problem) if self.connected.is_err() => Some(Problem::new(
                "UnbindBlocked",
                format!(
                    "{}. If the worker is gone for good, annotate this binding with {}=true",
                    problem.message,
                    annotation::ABANDON_WORKER
                ),
            )),
            _ => Some(Problem::new("Unbinding", "stopping the leased pods and removing what this binding made")),
        }
    }

    pub fn status(&self, previous: &BindingStatus, generation: Option<i64>, now: Timestamp) -> BindingStatus {
        let ready = self.problem().map_or(Ok(()), Err);
        let mut conditions = Conditions::after(&previous.conditions, generation, now);
        for (type_, outcome, reason, message) in [
            ("Ready", &ready, "ValidationPassed", "the worker answers, and the syncer and proxier run"),
            ("Connected", &self.connected, "ConnectivityPassed", "the worker answers and serves this binding"),
            ("SyncerReady", &self.syncer, "SyncerCreated", "the syncer runs"),
            ("ProxierReady", &self.proxier, "ProxierCreated", "the proxier runs"),
        ] {
            match outcome {
                Ok(()) => conditions.set(type_, true, reason, message),
                Err(problem) => conditions.set(type_, false, problem.reason, &problem.message),
            }
        }
        let phase = match &ready {
            Ok(()) => BindingPhase::Ready,
            Err(problem) if [INITIALIZING, "Unbinding"].contains(&problem.reason) => BindingPhase::Pending,
            Err(_) => BindingPhase::Failed,
        };
        let became_ready = phase == BindingPhase::Ready && previous.phase != Some(phase);
        BindingStatus {
            phase: Some(phase),
            last_sync_time: if became_ready { Some(conditions.now()) } else { previous.last_sync_time.clone() },
            worker: previous.worker.clone().or_else(|| self.claimed.clone()),
            conditions: conditions.finish(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_phase_and_reason_name_what_most_needs_attention() {
        let pod = |is_ready, trouble: Option<&str>| ServerPod {
            component: "proxier".into(),
            is_ready,
            trouble: trouble.map(Into::into),
            ..ServerPod::default()
        };
        let (starting, unreachable) = (Problem::new(INITIALIZING, ""), Problem::new("ConnectivityFailed", ""));
        for (connected, syncer, proxiers, is_deleting, expected) in [
            (Ok(()), Ok(()), vec![pod(true, None), pod(false, Some("crashes"))], false, "Ready ValidationPassed"),
            (Ok(()), Ok(()), vec![pod(false, None)], false, "Pending Initializing"),
            (Ok(()), Err(starting), vec![pod(false, Some("no image"))], false, "Failed ProxierFailed"),
            (Err(unreachable.clone()), Ok(()), vec![pod(true, None)], false, "Failed ConnectivityFailed"),
            (Ok(()), Ok(()), vec![pod(true, None)], true, "Pending Unbinding"),
            (Err(unreachable), Ok(()), vec![pod(true, None)], true, "Failed UnbindBlocked"),
        ] {
            let proxier = health(Component::Proxier, &proxiers, None);
            let findings = Findings { connected, deployed: Ok(()), syncer, proxier, claimed: None, is_deleting };
            let status = findings.status(&BindingStatus::default(), Some(1), Timestamp::UNIX_EPOCH);
            assert_eq!(format!("{:?} {}", status.phase.unwrap(), status.conditions[0].reason), expected);
            assert_eq!(findings.status(&status, Some(1), Timestamp::MAX), status);
        }
    }
}
