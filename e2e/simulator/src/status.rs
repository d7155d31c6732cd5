//! Pod statuses as a kubelet would write them. No I/O and no clock.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    HostIP, Pod, PodCondition, PodIP, PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

/// Where and since when a pod runs.
#[derive(Clone)]
pub struct Placement {
    pub host: Ipv4Addr,
    pub address: Ipv4Addr,
    pub started: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Waiting { reason: &'static str, message: Option<String> },
    Running { since: Time },
    Exited(Exit),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exit {
    code: i32,
    message: Option<String>,
    started: Option<Time>,
    finished: Time,
}

/// What there is to say about one container. `State::Exited` is final: one that will be restarted is waiting.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub state: State,
    pub ready: bool,
    last_exit: Option<Exit>,
    restarts: i32,
}

impl Default for Report {
    fn default() -> Self {
        let state = State::Waiting { reason: "ContainerCreating", message: None };
        Self { state, ready: false, last_exit: None, restarts: 0 }
    }
}

impl Report {
    pub fn wait(&mut self, reason: &'static str, message: String) {
        if let State::Exited(exit) = &self.state {
            self.last_exit = Some(exit.clone());
        }
        self.state = State::Waiting { reason, message: Some(message) };
    }

    pub fn start(&mut self, now: Time) {
        self.restarts += i32::from(self.last_exit.is_some());
        self.state = State::Running { since: now };
    }

    pub fn exit(&mut self, code: i32, message: Option<String>, now: Time) {
        if self.exit_code().is_none() {
            self.state = State::Exited(Exit { code, message, started: self.started(), finished: now });
            self.ready = false;
        }
    }

    pub fn started(&self) -> Option<Time> {
        match &self.state {
            State::Waiting { .. } => None,
            State::Running { since } => Some(since.clone()),
            State::Exited(exit) => exit.started.clone(),
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running { .. })
    }

    fn exit_code(&self) -> Option<i32> {
        if let State::Exited(exit) = &self.state { Some(exit.code) } else { None }
    }
}

pub fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

pub fn is_finished(status: &PodStatus) -> bool {
    matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"))
}

/// The parts of the status that a kubelet owns. `reports` are those of the init containers, then of the others.
/// Conditions that have not changed since `previous` keep their time.
pub fn pod_status(pod: &Pod, placement: &Placement, reports: &[Report], previous: &PodStatus, now: &Time) -> PodStatus {
    let Some(spec) = &pod.spec else { return PodStatus::default() };
    let uid = pod.metadata.uid.as_deref().unwrap_or_default();
    let init_specs = spec.init_containers.as_deref().unwrap_or_default();
    let (init_reports, main_reports) = reports.split_at(init_specs.len().min(reports.len()));
    let phase = phase(main_reports);
    let finished = matches!(phase, "Succeeded" | "Failed");

    let init_statuses = init_specs.iter().zip(init_reports).map(|(spec, report)| {
        let mut report = report.clone();
        if finished {
            report.exit(0, None, now.clone());
        }
        // An init container counts as ready once it has done its work.
        report.ready |= !is_sidecar(spec) && report.exit_code() == Some(0);
        container_status(uid, spec, &report)
    });
    let statuses = spec.containers.iter().zip(main_reports).map(|(spec, report)| container_status(uid, spec, report));

    let unready = match phase {
        "Succeeded" => Some("PodCompleted"),
        "Failed" => Some("PodFailed"),
        _ => main_reports.iter().any(|report| !report.ready).then_some("ContainersNotReady"),
    };
    let gated = (!readiness_gates_are_open(pod)).then_some("ReadinessGatesNotReady");
    let conditions = [
        ("PodReadyToStartContainers", !finished, None),
        ("Initialized", true, None),
        ("Ready", unready.or(gated).is_none(), unready.or(gated)),
        ("ContainersReady", unready.is_none(), unready),
        ("PodScheduled", true, None),
    ];

    PodStatus {
        phase: Some(phase.to_owned()),
        conditions: Some(conditions.map(|(kind, holds, reason)| condition(kind, holds, reason, previous, now)).into()),
        host_ip: Some(placement.host.to_string()),
        host_ips: Some(vec![HostIP { ip: placement.host.to_string() }]),
        pod_ip: Some(placement.address.to_string()),
        pod_ips: Some(vec![PodIP { ip: placement.address.to_string() }]),
        start_time: Some(placement.started.clone()),
        init_container_statuses: (!init_specs.is_empty()).then(|| init_statuses.collect()),
        container_statuses: Some(statuses.collect()),
        ..PodStatus::default()
    }
}

/// Whether writing `wanted` would change nothing.
pub fn is_stored(wanted: &PodStatus, stored: &PodStatus) -> bool {
    wanted.phase == stored.phase
        && wanted.pod_ip == stored.pod_ip
        && wanted.container_statuses == stored.container_statuses
        && wanted.init_container_statuses == stored.init_container_statuses
        && wanted.conditions.iter().flatten().all(|wanted| find_condition(stored, &wanted.type_) == Some(wanted))
}

/// Conditions are merged field by field, so a reason that no longer applies has to be removed with a null.
pub fn as_patch(status: &PodStatus) -> Value {
    let mut patch = json!(status);
    let conditions = patch.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten();
    for condition in conditions.filter_map(Value::as_object_mut) {
        for field in ["reason", "message", "observedGeneration"] {
            condition.entry(field).or_insert(Value::Null);
        }
    }
    patch
}

fn phase(reports: &[Report]) -> &'static str {
    if reports.iter().all(|report| report.exit_code() == Some(0)) {
        "Succeeded"
    } else if reports.iter().all(|report| report.exit_code().is_some()) {
        "Failed"
    } else if reports.iter().any(|report| matches!(report.state, State::Waiting { .. }) && report.last_exit.is_none()) {
        "Pending"
    } else {
        "Running"
    }
}

fn find_condition<'a>(status: &'a PodStatus, kind: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == kind)
}

fn readiness_gates_are_open(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten()).all(|gate| {
        let condition = pod.status.as_ref().and_then(|status| find_condition(status, &gate.condition_type));
        condition.is_some_and(|condition| condition.status == "True")
    })
}

fn condition(kind: &str, holds: bool, reason: Option<&str>, previous: &PodStatus, now: &Time) -> PodCondition {
    let status = if holds { "True" } else { "False" };
    let unchanged = find_condition(previous, kind).filter(|previous| previous.status == status);
    PodCondition {
        type_: kind.to_owned(),
        status: status.to_owned(),
        reason: reason.map(str::to_owned),
        last_transition_time: unchanged.map_or(Some(now.clone()), |previous| previous.last_transition_time.clone()),
        ..PodCondition::default()
    }
}

fn container_status(pod_uid: &str, spec: &Container, report: &Report) -> ContainerStatus {
    let image = spec.image.clone().unwrap_or_default();
    let has_run = !matches!(report.state, State::Waiting { .. }) || report.last_exit.is_some();
    let state = match &report.state {
        State::Waiting { reason, message } => ContainerState {
            waiting: Some(ContainerStateWaiting { reason: Some((*reason).to_owned()), message: message.clone() }),
            ..ContainerState::default()
        },
        State::Running { since } => ContainerState {
            running: Some(ContainerStateRunning { started_at: Some(since.clone()) }),
            ..ContainerState::default()
        },
        State::Exited(exit) => terminated(exit),
    };
    ContainerStatus {
        name: spec.name.clone(),
        container_id: has_run.then(|| format!("simulated://{pod_uid}-{}-{}", spec.name, report.restarts)),
        image_id: if has_run { format!("simulated://{image}") } else { String::new() },
        image,
        ready: report.ready,
        started: Some(report.is_running()),
        restart_count: report.restarts,
        state: Some(state),
        last_state: Some(report.last_exit.as_ref().map(terminated).unwrap_or_default()),
        ..ContainerStatus::default()
    }
}

fn terminated(exit: &Exit) -> ContainerState {
    let terminated = ContainerStateTerminated {
        exit_code: exit.code,
        reason: Some(if exit.code == 0 { "Completed" } else { "Error" }.to_owned()),
        message: exit.message.clone(),
        started_at: exit.started.clone(),
        finished_at: Some(exit.finished.clone()),
        ..ContainerStateTerminated::default()
    };
    ContainerState { terminated: Some(terminated), ..ContainerState::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Time {
        Time(jiff::Timestamp::from_second(second).unwrap())
    }

    fn pod(spec: Value) -> Pod {
        serde_json::from_value(json!({"metadata": {"uid": "u"}, "spec": spec})).unwrap()
    }

    fn simple_pod() -> Pod {
        pod(json!({"containers": [{"name": "a", "image": "busybox"}]}))
    }

    fn status_at(second: i64, pod: &Pod, reports: &[Report], previous: &PodStatus) -> PodStatus {
        let placement = Placement { host: Ipv4Addr::LOCALHOST, address: Ipv4Addr::new(127, 1, 0, 1), started: at(1) };
        pod_status(pod, &placement, reports, previous, &at(second))
    }

    fn running() -> Report {
        let mut report = Report::default();
        report.start(at(1));
        report.ready = true;
        report
    }

    fn exited(code: i32) -> Report {
        let mut report = running();
        report.exit(code, None, at(2));
        report
    }

    fn crash_looping() -> Report {
        let mut report = exited(1);
        report.wait("CrashLoopBackOff", String::new());
        report
    }

    #[test]
    fn the_phase_follows_the_containers() {
        assert_eq!(phase(&[Report::default(), running()]), "Pending");
        assert_eq!(phase(&[running(), exited(1)]), "Running");
        assert_eq!(phase(&[crash_looping()]), "Running");
        assert_eq!(phase(&[exited(0), exited(0)]), "Succeeded");
        assert_eq!(phase(&[exited(0), exited(1)]), "Failed");
    }

    #[test]
    fn a_running_pod_has_addresses_and_only_true_conditions() {
        let status = status_at(1, &simple_pod(), &[running()], &PodStatus::default());
        assert_eq!((status.pod_ip.as_deref(), status.host_ip.as_deref()), (Some("127.1.0.1"), Some("127.0.0.1")));
        assert_eq!(status.conditions.unwrap().iter().filter(|condition| condition.status == "True").count(), 5);
        assert_eq!(status.container_statuses.unwrap()[0].started, Some(true));
    }

    #[test]
    fn only_a_changed_condition_gets_a_new_time() {
        let before = status_at(1, &simple_pod(), &[running()], &PodStatus::default());
        assert!(is_stored(&status_at(5, &simple_pod(), &[running()], &before), &before));

        let after = status_at(5, &simple_pod(), &[exited(0)], &before);
        assert!(!is_stored(&after, &before));
        let ready = find_condition(&after, "Ready").unwrap();
        assert_eq!((ready.reason.as_deref(), &ready.last_transition_time), (Some("PodCompleted"), &Some(at(5))));
        assert_eq!(find_condition(&after, "Initialized").unwrap().last_transition_time, Some(at(1)));
    }

    #[test]
    fn a_restart_is_counted_and_keeps_the_last_exit() {
        let mut report = crash_looping();
        report.start(at(3));
        let status = container_status("u", &Container::default(), &report);
        assert_eq!((status.restart_count, status.ready), (1, false));
        assert_eq!(status.last_state.unwrap().terminated.unwrap().exit_code, 1);
    }

    #[test]
    fn a_sidecar_ends_with_its_pod() {
        let pod = pod(json!({
            "initContainers": [{"name": "setup"}, {"name": "sidecar", "restartPolicy": "Always"}],
            "containers": [{"name": "a"}],
        }));
        let status = status_at(5, &pod, &[exited(0), running(), exited(0)], &PodStatus::default());
        assert!(is_finished(&status));
        let init = status.init_container_statuses.unwrap();
        assert_eq!((init[0].ready, init[1].ready, init[1].started), (true, false, Some(false)));
    }

    #[test]
    fn a_closed_readiness_gate_holds_back_ready_alone() {
        let pod = pod(json!({"containers": [{"name": "a"}], "readinessGates": [{"conditionType": "example/gate"}]}));
        let status = status_at(1, &pod, &[running()], &PodStatus::default());
        assert_eq!(find_condition(&status, "Ready").unwrap().status, "False");
        assert_eq!(find_condition(&status, "ContainersReady").unwrap().status, "True");
    }

    #[test]
    fn a_patch_removes_a_stale_reason() {
        let patch = as_patch(&status_at(1, &simple_pod(), &[running()], &PodStatus::default()));
        assert_eq!(patch["conditions"][2].get("reason"), Some(&Value::Null));
    }
}
