//! A binding's status, as a pure function of what the manager found.

use jiff::Timestamp;
use kubeocean_api::{
    binding::{BindingPhase, BindingStatus, BoundWorker, syncer_condition},
    condition::Conditions,
    keys::annotation::ABANDON_WORKER,
};

use crate::{
    manifests::Component,
    problem::{Problem, Reason},
    server_pod::ServerPod,
};

/// What one of the manager's conditions says.
#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    Ready,
    Initializing(String),
    Unbinding(String),
    Failed(Problem),
}

impl Readiness {
    /// Whether a component serves, for which one ready pod is enough.
    pub fn of_component<'a>(
        component: Component,
        pods: impl IntoIterator<Item = &'a ServerPod>,
        deployment_failure: Option<String>,
    ) -> Self {
        let pods: Vec<_> = pods.into_iter().filter(|pod| pod.component == component.name()).collect();
        if pods.iter().any(|pod| pod.is_ready) {
            return Self::Ready;
        }
        let reason = if component == Component::Syncer { Reason::SyncerFailed } else { Reason::ProxierFailed };
        match deployment_failure.or_else(|| pods.iter().filter_map(|pod| pod.failure.clone()).min()) {
            Some(failure) => Self::Failed(Problem::new(reason, failure)),
            None => Self::Initializing(format!("no {} pod is ready yet", component.name())),
        }
    }

    /// The syncer's readiness with its own report taken in: its pods stay ready while it cannot watch the cluster.
    pub fn with_syncer_report(self, status: &BindingStatus) -> Self {
        match (&self, false_condition(status, syncer_condition::CACHES_SYNCED)) {
            // If no pod can run, that is the more recent cause.
            (Self::Failed(_), _) | (_, None) => self,
            (_, Some(message)) => Self::Failed(Problem::new(Reason::SyncerFailed, message)),
        }
    }

    fn of_check(outcome: &Result<(), Problem>) -> Self {
        outcome.clone().map_or_else(Self::Failed, |()| Self::Ready)
    }

    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Failed(problem) => Some(problem),
            _ => None,
        }
    }

    fn phase(&self) -> BindingPhase {
        match self {
            Self::Ready => BindingPhase::Ready,
            Self::Initializing(_) | Self::Unbinding(_) => BindingPhase::Pending,
            Self::Failed(_) => BindingPhase::Failed,
        }
    }

    /// Sets a condition. `reason` and `message` are for when it is true.
    fn set(&self, conditions: &mut Conditions, type_: &str, reason: &str, message: &str) {
        match self {
            Self::Ready => conditions.set(type_, true, reason, message),
            Self::Initializing(message) => conditions.set(type_, false, "Initializing", message),
            Self::Unbinding(message) => conditions.set(type_, false, "Unbinding", message),
            Self::Failed(problem) => conditions.set(type_, false, &problem.reason.to_string(), &problem.message),
        }
    }
}

/// The message of a condition that is false.
pub fn false_condition<'a>(status: &'a BindingStatus, type_: &str) -> Option<&'a str> {
    let found = status.conditions.iter().find(|condition| condition.type_ == type_ && condition.status == "False");
    found.map(|condition| condition.message.as_str())
}

#[derive(Clone, Debug)]
pub struct Findings {
    /// The outcome of checking the spec, the credential and the worker, and of claiming or releasing the anchor.
    pub connected: Result<(), Problem>,
    /// The outcome of writing the Deployments, the Service and the credential's copy.
    pub deployed: Result<(), Problem>,
    pub syncer: Readiness,
    pub proxier: Readiness,
    pub claimed: Option<BoundWorker>,
    pub deletion: Option<Deletion>,
}

/// How far the deletion of a binding has come.
#[derive(Clone, Debug)]
pub struct Deletion {
    pub abandons_worker: bool,
    pub has_syncer_finalizer: bool,
    /// What the cleanup waits for, in the words of whoever is doing it.
    pub waits_for: Option<String>,
}

impl Findings {
    /// What the `Ready` condition says.
    pub fn readiness(&self) -> Readiness {
        if let Some(deletion) = &self.deletion {
            return self.readiness_in(deletion);
        }
        let checks = [&self.connected, &self.deployed].map(Readiness::of_check);
        let parts = checks.iter().chain([&self.syncer, &self.proxier]);
        // What needs fixing comes before what only needs time.
        let worst = parts.filter(|part| **part != Readiness::Ready).min_by_key(|part| part.problem().is_none());
        worst.cloned().unwrap_or(Readiness::Ready)
    }

    fn readiness_in(&self, deletion: &Deletion) -> Readiness {
        let waits_for = deletion.waits_for.as_ref().map(|what| format!("; {what}")).unwrap_or_default();
        let blocked = |cause: &str, advice: &str| {
            let message = format!("{cause}{waits_for}. {advice}, annotate this binding with {ABANDON_WORKER}=true");
            Readiness::Failed(Problem::new(Reason::UnbindBlocked, message))
        };
        let progressing = |step: &str| Readiness::Unbinding(format!("{step}{waits_for}"));
        if deletion.abandons_worker {
            return progressing("the worker is abandoned: removing what this binding made in this cluster");
        }
        if let Err(problem) = &self.connected {
            return blocked(&problem.message, "If the worker is gone for good");
        }
        match (deletion.has_syncer_finalizer, &self.syncer, &self.deployed) {
            (true, Readiness::Failed(problem), _) | (true, Readiness::Initializing(_), Err(problem)) => blocked(
                &format!("the syncer must clean up the worker, and cannot run: {}", problem.message),
                "Fix that or, to leave the leased pods running in the worker",
            ),
            (true, Readiness::Initializing(message), _) => {
                progressing(&format!("the syncer must clean up the worker, and {message}"))
            }
            _ => progressing("stopping the leased pods and removing what this binding made"),
        }
    }

    pub fn status(&self, previous: &BindingStatus, generation: Option<i64>, now: Timestamp) -> BindingStatus {
        let (ready, connected) = (self.readiness(), Readiness::of_check(&self.connected));
        let mut conditions = Conditions::after(&previous.conditions, generation, now);
        for (type_, readiness, reason, message) in [
            ("Ready", &ready, "ValidationPassed", "the worker answers, and the syncer and proxier run"),
            ("Connected", &connected, "ConnectivityPassed", "the worker answers and serves this binding"),
            ("SyncerReady", &self.syncer, "SyncerCreated", "the syncer runs"),
            ("ProxierReady", &self.proxier, "ProxierCreated", "the proxier runs"),
        ] {
            readiness.set(&mut conditions, type_, reason, message);
        }
        let became_ready = ready == Readiness::Ready && previous.phase != Some(BindingPhase::Ready);
        BindingStatus {
            phase: Some(ready.phase()),
            last_sync_time: if became_ready { Some(conditions.now()) } else { previous.last_sync_time.clone() },
            worker: previous.worker.clone().or_else(|| self.claimed.clone()),
            conditions: conditions.finish(),
        }
    }
}

/// The status of a binding that is cleaned up, and that only other controllers' finalizers keep.
pub fn held_by(
    finalizers: &[String],
    previous: &BindingStatus,
    generation: Option<i64>,
    now: Timestamp,
) -> BindingStatus {
    let message = format!("kubeocean is done, and the binding is held by the finalizer {}", finalizers.join(" and "));
    let mut conditions = Conditions::after(&previous.conditions, generation, now);
    conditions.set("Ready", false, "Unbinding", &message);
    BindingStatus { phase: Some(BindingPhase::Pending), conditions: conditions.finish(), ..previous.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn healthy() -> Findings {
        let (syncer, proxier) = (Readiness::Ready, Readiness::Ready);
        Findings { connected: Ok(()), deployed: Ok(()), syncer, proxier, claimed: None, deletion: None }
    }

    /// The phase with `Ready`'s reason, and `Ready`'s message.
    fn summary(findings: &Findings) -> (String, String) {
        let status = findings.status(&BindingStatus::default(), Some(1), Timestamp::UNIX_EPOCH);
        assert_eq!(findings.status(&status, Some(1), Timestamp::MAX), status);
        let ready = &status.conditions[0];
        (format!("{:?} {}", status.phase.unwrap(), ready.reason), ready.message.clone())
    }

    #[test]
    fn the_phase_and_reason_name_what_most_needs_attention() {
        let pod = |is_ready, failure: Option<&str>| ServerPod {
            component: "proxier".into(),
            is_ready,
            failure: failure.map(Into::into),
            ..ServerPod::default()
        };
        let (starting, unreachable) =
            (Readiness::Initializing("".into()), Problem::new(Reason::ConnectivityFailed, ""));
        for (connected, syncer, proxiers, expected) in [
            (Ok(()), Readiness::Ready, vec![pod(true, None), pod(false, Some("crashes"))], "Ready ValidationPassed"),
            (Ok(()), Readiness::Ready, vec![pod(false, None)], "Pending Initializing"),
            (Ok(()), starting, vec![pod(false, Some("no image"))], "Failed ProxierFailed"),
            (Err(unreachable), Readiness::Ready, vec![pod(true, None)], "Failed ConnectivityFailed"),
        ] {
            let proxier = Readiness::of_component(Component::Proxier, &proxiers, None);
            assert_eq!(summary(&Findings { connected, syncer, proxier, ..healthy() }).0, expected);
        }
    }

    #[test]
    fn an_unbinding_names_its_obstacle_and_advises_abandoning_only_until_that_is_done() {
        let unreachable =
            Findings { connected: Err(Problem::new(Reason::ConnectivityFailed, "no answer")), ..healthy() };
        let broken =
            Findings { syncer: Readiness::Failed(Problem::new(Reason::SyncerFailed, "no image")), ..healthy() };
        let starting = Findings { syncer: Readiness::Initializing("no pod yet".into()), ..healthy() };
        let undeployed =
            Findings { deployed: Err(Problem::new(Reason::DeploymentFailed, "denied")), ..starting.clone() };
        for (findings, has_syncer_finalizer, expected, cause) in [
            (healthy(), true, "Pending Unbinding", "stopping the leased pods"),
            (unreachable, true, "Failed UnbindBlocked", "no answer"),
            (broken.clone(), true, "Failed UnbindBlocked", "cannot run: no image"),
            (broken, false, "Pending Unbinding", "stopping the leased pods"),
            (starting, true, "Pending Unbinding", "no pod yet"),
            (undeployed, true, "Failed UnbindBlocked", "cannot run: denied"),
        ] {
            let deleted = |abandons_worker| {
                let deletion =
                    Deletion { abandons_worker, has_syncer_finalizer, waits_for: Some("a finalizer".into()) };
                summary(&Findings { deletion: Some(deletion), ..findings.clone() })
            };
            let (state, message) = deleted(false);
            assert_eq!(state, expected);
            assert!(message.contains(cause) && message.contains("a finalizer"), "{message}");
            assert_eq!(message.contains(ABANDON_WORKER), expected.ends_with("Blocked"), "{message}");

            let (state, message) = deleted(true);
            assert_eq!(state, "Pending Unbinding");
            assert!(message.contains("a finalizer") && !message.contains(ABANDON_WORKER), "{message}");
        }
    }
}
