//! One container, simulated or real, and what it reports to its pod.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{self as core, Pod};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cluster::{Cluster, now};
use crate::process;
use crate::sandbox::{self, Sandbox};
use crate::status::{Report, is_sidecar};

/// How long a simulated container takes to finish, in a pod that is meant to finish.
const SIMULATED_WORK: Duration = Duration::from_secs(2);

pub enum Kind {
    /// Pretends to run, for this long or for ever, and has a log of one line.
    Simulated { runs_for: Option<Duration>, log: String },
    /// Runs as a local process, whose output is in this file.
    Process { log: PathBuf },
}

pub struct Container {
    pub name: String,
    pub kind: Kind,
    report: watch::Sender<Report>,
}

impl Container {
    /// The pod's init containers, which are always simulated, then the others.
    pub fn all_of(cluster: &Cluster, pod: &Pod) -> Vec<Self> {
        let Some(spec) = &pod.spec else { return Vec::new() };
        let finishes = matches!(spec.restart_policy.as_deref(), Some("Never" | "OnFailure"));
        let init = spec.init_containers.iter().flatten().map(|container| {
            Self::simulated(container, if is_sidecar(container) { None } else { Some(Duration::ZERO) })
        });
        let main = spec.containers.iter().map(|container| {
            if cluster.programs.runs_for_real(container.image.as_deref().unwrap_or_default()) {
                let log = sandbox::folder(cluster, pod).join(format!("{}.log", container.name));
                let report = watch::Sender::new(Report::default());
                Self { name: container.name.clone(), kind: Kind::Process { log }, report }
            } else {
                Self::simulated(container, finishes.then_some(SIMULATED_WORK))
            }
        });
        init.chain(main).collect()
    }

    /// It runs from the start, so that a pod is Running after one write.
    fn simulated(spec: &core::Container, runs_for: Option<Duration>) -> Self {
        let mut report = Report::default();
        report.start(now());
        report.ready = true;
        if runs_for == Some(Duration::ZERO) {
            report.exit(0, None, now());
        }
        let kind = Kind::Simulated { runs_for, log: simulated_log(spec) };
        Self { name: spec.name.clone(), kind, report: watch::Sender::new(report) }
    }

    pub fn reports(&self) -> watch::Receiver<Report> {
        self.report.subscribe()
    }

    pub fn update(&self, change: impl FnOnce(&mut Report)) {
        self.report.send_if_modified(|report| {
            let before = report.clone();
            change(report);
            *report != before
        });
    }

    /// Returns when the container has ended for good.
    pub async fn run(self: Arc<Self>, sandbox: Arc<Sandbox>, mut stop: StopSignal) {
        match &self.kind {
            Kind::Simulated { runs_for, .. } => {
                tokio::select! {
                    () = stop.requested() => {}
                    () = sleep(runs_for.unwrap_or_default()), if runs_for.is_some() => {}
                }
                self.update(|report| report.exit(0, None, now()));
            }
            // Boxed, so that the many simulated containers don't each pay for this large future.
            Kind::Process { log } => Box::pin(process::supervise(&self, log, &sandbox, stop)).await,
        }
    }
}

fn simulated_log(spec: &core::Container) -> String {
    let image = spec.image.as_deref().unwrap_or_default();
    let words: Vec<_> = spec.command.iter().chain(&spec.args).flatten().collect();
    let command = if words.is_empty() { "its default command".to_owned() } else { format!("{words:?}") };
    format!("This container is simulated. The image {image} would have run {command}.\n")
}

/// Tells a pod's containers to stop, and by when.
pub struct Stop(watch::Sender<Option<Instant>>);

#[derive(Clone)]
pub struct StopSignal(watch::Receiver<Option<Instant>>);

impl Stop {
    pub fn channel() -> (Self, StopSignal) {
        let (sender, receiver) = watch::channel(None);
        (Self(sender), StopSignal(receiver))
    }

    /// A grace period can be shortened, but never lengthened.
    pub fn within(&self, grace: Duration) {
        let Some(wanted) = Instant::now().checked_add(grace) else { return };
        self.0.send_modify(|deadline| *deadline = Some(deadline.map_or(wanted, |earlier| earlier.min(wanted))));
    }
}

impl StopSignal {
    pub fn is_requested(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub async fn requested(&mut self) {
        self.0.wait_for(Option::is_some).await.ok();
    }

    pub async fn grace_is_over(&mut self) {
        loop {
            let deadline = *self.0.borrow_and_update();
            tokio::select! {
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => return,
                changed = self.0.changed() => if changed.is_err() { return },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_simulated_log_is_one_line_that_names_the_command() {
        let spec = core::Container {
            image: Some("busybox".into()),
            command: Some(vec!["sh".into(), "-c".into()]),
            args: Some(vec!["echo a\necho b".into()]),
            ..Default::default()
        };
        assert_eq!(
            simulated_log(&spec),
            "This container is simulated. The image busybox would have run [\"sh\", \"-c\", \"echo a\\necho b\"].\n"
        );
    }

    #[tokio::test]
    async fn the_shortest_grace_period_wins() {
        let (stop, mut signal) = Stop::channel();
        assert!(!signal.is_requested());
        for seconds in [3600, 0, 3600] {
            stop.within(Duration::from_secs(seconds));
        }
        tokio::time::timeout(Duration::from_secs(10), signal.grace_is_over()).await.unwrap();
    }
}
