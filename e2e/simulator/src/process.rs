//! Runs a container as a local process, and restarts it as its pod's policy says.

use std::convert::Infallible;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::cluster::now;
use crate::container::{Container, StopSignal};
use crate::invocation::invocation;
use crate::sandbox::Sandbox;
use crate::{logs, probe};

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
const VOLUME_REFRESH_PERIOD: Duration = Duration::from_secs(10);
const KILLED: i32 = 137;

/// Why a container cannot start yet: a kubelet's reason, and the cause.
type WaitingReason = (&'static str, anyhow::Error);

pub async fn supervise(container: &Container, log: &Path, sandbox: &Sandbox, mut stop: StopSignal) {
    let Some(pod_spec) = &sandbox.pod.spec else { return };
    let Some(spec) = pod_spec.containers.iter().find(|spec| spec.name == container.name) else { return };
    let mut back_off = Duration::ZERO;
    loop {
        let mut child = tokio::select! {
            biased;
            () = stop.requested() => return container.update(|report| report.exit(KILLED, None, now())),
            child = start_when_possible(back_off, container, spec, log, sandbox) => child,
        };
        let started = Instant::now();
        container.update(|report| report.start(now()));
        let code = tokio::select! {
            code = wait_or_stop(&mut child, &mut stop) => code,
            never = probe::probe_readiness(container, spec, sandbox.placement.address) => match never {},
            never = refresh_volumes(sandbox) => match never {},
        };
        info!(pod = sandbox.pod.name_any(), container = container.name, code, "exited");

        let message = termination_message(spec, code, log).await;
        let restart = !stop.is_requested() && restarts(pod_spec.restart_policy.as_deref(), code);
        back_off = next_back_off(back_off, started.elapsed());
        container.update(|report| {
            report.exit(code, message, now());
            if restart {
                report.wait("CrashLoopBackOff", format!("back-off {back_off:?} restarting the container"));
            }
        });
        if !restart {
            return;
        }
    }
}

fn restarts(policy: Option<&str>, code: i32) -> bool {
    match policy {
        Some("Never") => false,
        Some("OnFailure") => code != 0,
        _ => true,
    }
}

fn next_back_off(last: Duration, ran_for: Duration) -> Duration {
    if ran_for > LONGEST_BACK_OFF { FIRST_BACK_OFF } else { (last * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF) }
}

async fn start_when_possible(
    delay: Duration,
    container: &Container,
    spec: &core::Container,
    log: &Path,
    sandbox: &Sandbox,
) -> Child {
    sleep(delay).await;
    loop {
        match start(spec, log, sandbox).await {
            Ok(child) => return child,
            Err((reason, error)) => container.update(|report| report.wait(reason, format!("{error:#}"))),
        }
        sleep(FIRST_BACK_OFF).await;
    }
}

async fn start(spec: &core::Container, log: &Path, sandbox: &Sandbox) -> Result<Child, WaitingReason> {
    let image = spec.image.as_deref().unwrap_or_default();
    let program = (sandbox.cluster.programs.find(image))
        .with_context(|| format!("the image {image} is not in the lab: add it with `lab.sh load`"))
        .map_err(|error| ("ErrImagePull", error))?;
    let invocation = invocation(&sandbox.pod, spec, &sandbox.placement, &sandbox.volumes())
        .map_err(|error| ("CreateContainerConfigError", error))?;
    sandbox.write_volumes().await.map_err(|error| ("ContainerCreating", error))?;
    let kubeconfig = sandbox.write_kubeconfig().await.map_err(|error| ("ContainerCreating", error))?;

    let mut command = Command::new(program);
    command
        .args(invocation.args)
        .current_dir(sandbox.volumes())
        .env_clear()
        .env("HOME", sandbox.volumes())
        .env("HOSTNAME", sandbox.pod.name_any())
        .envs(invocation.env)
        .env("KUBECONFIG", kubeconfig)
        .env("KUBEOCEAN_BIND_ADDRESS", sandbox.placement.address.to_string());
    spawn_with_log(command, log).map_err(|error| ("RunContainerError", error))
}

fn spawn_with_log(mut command: Command, log: &Path) -> Result<Child> {
    if log.exists() {
        std::fs::rename(log, logs::previous(log))?;
    }
    let output = std::fs::File::create(log)?;
    Ok(command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).kill_on_drop(true).spawn()?)
}

/// Returns the exit code, as a container runtime reports it.
async fn wait_or_stop(child: &mut Child, stop: &mut StopSignal) -> i32 {
    let status = tokio::select! {
        status = child.wait() => status,
        () = stop.requested() => {
            terminate(child).await;
            tokio::select! {
                status = child.wait() => status,
                () = stop.grace_is_over() => {
                    child.start_kill().ok();
                    child.wait().await
                }
            }
        }
    };
    status.ok().and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal))).unwrap_or(KILLED)
}

/// The standard library can send only SIGKILL. The PID is still the child's, since it has not been reaped.
async fn terminate(child: &Child) {
    let Some(pid) = child.id() else { return };
    if let Err(error) = Command::new("sh").args(["-c", &format!("kill -TERM {pid}")]).status().await {
        warn!(pid, %error, "cannot send SIGTERM");
    }
}

async fn refresh_volumes(sandbox: &Sandbox) -> Infallible {
    loop {
        sleep(VOLUME_REFRESH_PERIOD).await;
        if let Err(error) = sandbox.write_volumes().await {
            warn!(pod = sandbox.pod.name_any(), "cannot refresh the volumes: {error:#}");
        }
    }
}

async fn termination_message(spec: &core::Container, code: i32, log: &Path) -> Option<String> {
    if code == 0 || spec.termination_message_policy.as_deref() != Some("FallbackToLogsOnError") {
        return None;
    }
    // A kubelet's limits: 80 lines and 2 KiB.
    let log = tokio::fs::read(log).await.ok()?;
    let tail = logs::last_lines(&log, 80);
    Some(String::from_utf8_lossy(&tail[tail.len().saturating_sub(2048)..]).into_owned()).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_restart_policy_decides() {
        assert!(restarts(Some("Always"), 0) && restarts(Some("OnFailure"), 1));
        assert!(!restarts(Some("OnFailure"), 0) && !restarts(Some("Never"), 1));
    }

    #[test]
    fn the_back_off_doubles_until_a_run_lasts() {
        let after = |last, ran| next_back_off(Duration::from_secs(last), Duration::from_secs(ran)).as_secs();
        assert_eq!([after(0, 0), after(2, 0), after(8, 0), after(8, 60)], [1, 4, 10, 1]);
    }
}
