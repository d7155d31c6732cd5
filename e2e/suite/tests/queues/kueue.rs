//! The files in `examples/kueue`, as they are shipped.

use crate::prelude::*;

/// A namespace with the queues of one example.
struct Queue {
    team: Namespace,
    name: &'static str,
}

impl Queue {
    fn new(file: &str, name: &'static str) -> Self {
        static INSTALLED: std::sync::Once = std::sync::Once::new();
        start();
        INSTALLED.call_once(|| _ = Program::new("bash e2e/suite/install-kueue.sh").succeeds());
        let team = Namespace::new();
        // Kueue's webhooks refuse everything until it has made its certificate.
        let apply = || team.kubectl(&format!("apply -f examples/kueue/{file}")).attempt();
        _ = wait::until("Kueue to take the example", apply, Result::is_ok);
        // Kueue's visibility API has a resource of the same plural.
        team.kubectl(&format!("wait localqueues.kueue.x-k8s.io/{name} --for condition=Active --timeout 3m")).succeeds();
        Self { team, name }
    }

    /// The example's Job, with changes to its spec. Any failure that counts ends it.
    fn submit_with(&self, name: &str, spec: Value) {
        let labels = json!({ "kueue.x-k8s.io/queue-name": self.name });
        let changes = json!({
            "metadata": { "namespace": self.team.name, "name": name, "labels": labels },
            "spec": merged(json!({ "backoffLimit": 0 }), spec),
        });
        COMPUTING.create(&merged(yaml(&lab::read("examples/kueue/job.yaml")), changes));
    }

    /// The same, with pods that run until they are told to finish.
    fn submit(&self, name: &str, pods: usize, cpu: &str) {
        let command = ["sh", "-c", "trap 'exit 143' TERM; until [ -e /dev/shm/done ]; do sleep 1; done"];
        let pod = merged(requesting(json!({ "cpu": cpu })), json!({ "containers": [{ "command": command }] }));
        self.submit_with(name, json!({ "parallelism": pods, "completions": pods, "template": { "spec": pod } }));
    }

    fn finish_pod(&self, pod: &Value) {
        self.team.exec(pod.name(), ": >/dev/shm/done");
    }

    fn workload(&self, job: &str) -> Value {
        let workloads = COMPUTING.list("workloads", &self.team.name, "");
        workloads.into_iter().find(|it| it["metadata"]["ownerReferences"][0]["name"] == job).unwrap_or_default()
    }

    /// The Job's pods that have not ended.
    fn pods(&self, job: &str) -> Vec<Value> {
        let mut pods = COMPUTING.list("pods", &self.team.name, &format!("job-name={job}"));
        pods.retain(|pod| !["Succeeded", "Failed"].contains(&pod.phase()));
        pods
    }

    /// Waits until Kueue has looked at the Job and holds it for this reason, with no pod.
    #[track_caller]
    fn until_held(&self, job: &str, why: &str) {
        let reserved = || self.workload(job).condition("QuotaReserved").clone();
        wait::until(why, reserved, |it| it["status"] == "False" && it["message"].text().contains(why));
        eventually_eq!(self.pods(job).len(), 0);
        assert_eq!(self.team.get("jobs", job)["spec"]["suspend"], true);
    }

    #[track_caller]
    fn until_running(&self, job: &str, count: usize) -> Vec<Value> {
        let are_ready = |pods: &Vec<Value>| pods.len() == count && pods.iter().all(|pod| pod.is("Ready"));
        let pods = wait::until(&format!("the pods of {job}"), || self.pods(job), are_ready);
        pods.iter().for_each(|pod| assert_eq!(FIRST.physical(pod).phase(), "Running"));
        pods
    }

    #[track_caller]
    fn finish(&self, job: &str, count: usize) {
        self.until_running(job, count).iter().for_each(|pod| self.finish_pod(pod));
        let ended = self.team.until("jobs", job, |job| job.is("Complete") || job.is("Failed"));
        assert!(ended.is("Complete"), "{ended}");
    }

    /// The reasons for which Kueue has taken the Job's admission back.
    fn evictions(&self, job: &str) -> Vec<String> {
        let workload = self.workload(job);
        let evictions = workload["status"]["schedulingStats"]["evictions"].items();
        evictions.iter().map(|eviction| eviction["reason"].text().to_owned()).collect()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let status = self.team.kubectl("get jobs,workloads -o jsonpath={.items[*].status}").attempt();
            println!("{status:?}");
        }
    }
}

/// Changes to the policy that lend this much CPU on each node.
fn lending(cpu: &str) -> Value {
    json!({ "resourceLimits": [{ "resource": "cpu", "quantity": cpu }] })
}

fn until_each_lends(millicores: i64) {
    eventually!(FIRST.vnodes().iter().all(|vnode| vnode["status"]["capacity"]["cpu"].millicores() == millicores));
}

const CLOSED: &str = "kubeocean.io/out-of-time-windows";

#[test]
fn a_job_waits_for_the_window_and_runs_when_it_opens() {
    let queue = Queue::new("queue.yaml", "leased");
    close_window(json!({}));
    queue.team.kubectl("apply -f examples/kueue/job.yaml").succeeds();
    queue.until_held("queued", CLOSED);

    let opening = calendar::next_minute(10);
    FIRST.set_policy(json!({ "timeWindows": [calendar::hour_from(opening)] }));
    queue.team.until("jobs", "queued", |job| job.is("Complete"));
    calendar::assert_on_time(queue.workload("queued").condition("Admitted")["lastTransitionTime"].time(), opening);

    let six_hours = "template: {spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
        {nodeSelectorTerms: [{matchExpressions: [{key: kubeocean.io/lease-hours-left, operator: Gt, values: ['5']}]}]}}}}}";
    queue.submit_with("long", yaml(&six_hours.replace('\n', "")));
    queue.until_held("long", "affinity");

    // A finished Job keeps its log through the end of the window.
    close_window(json!({}));
    queue.submit("late", 1, "100m");
    queue.until_held("late", CLOSED);
    assert_contains(&queue.team.kubectl("logs job/queued").succeeds(), "Hello from queued-");
}

#[test]
fn jobs_are_admitted_as_far_as_the_leases_go() {
    let queue = Queue::new("queue.yaml", "leased");
    FIRST.set_policy(lending("500m"));
    until_each_lends(500);
    // The two leases together would hold this pod, but neither does alone.
    queue.submit("large", 1, "600m");
    queue.until_held("large", r#"resource "cpu""#);
    queue.submit("first", 2, "400m");
    queue.until_running("first", 2);
    queue.submit("second", 1, "400m");
    queue.until_held("second", r#"resource "cpu""#);

    queue.finish("first", 2);
    queue.finish("second", 1);
    FIRST.set_policy(lending("700m"));
    queue.finish("large", 1);
}

#[test]
fn reclaimed_jobs_are_requeued_and_finish_in_the_next_window() {
    let queue = Queue::new("queue.yaml", "leased");
    FIRST.set_policy(lending("500m"));
    until_each_lends(500);
    // Kueue first looks for another node for a Job that has lost one, and requeues at once a Job that has lost two.
    let jobs = [("wide", 2, "300m"), ("single", 1, "100m")];
    for (job, pods, cpu) in jobs {
        queue.submit(job, pods, cpu);
        queue.until_running(job, pods);
    }
    FIRST.set_policy(merged(lending("500m"), calendar::window_ending(5).0));
    for (job, ..) in jobs {
        queue.until_held(job, CLOSED);
        assert_eq!(queue.evictions(job), ["NodeFailures"]);
    }
    eventually_eq!(FIRST.made("pods").len(), 0);

    FIRST.set_policy(lending("500m"));
    jobs.iter().for_each(|(job, pods, _)| queue.finish(job, *pods));
}

#[test]
fn without_a_forced_reclaim_a_job_outlasts_the_window_if_it_runs_on_all_its_vnodes() {
    // Kueue 0.17.0 takes any pod of a Job's namespace on a vnode for one of the Job's own, so each Job has its own.
    let [queue, other] = [(); 2].map(|()| Queue::new("queue.yaml", "leased"));
    FIRST.set_policy(lending("500m"));
    until_each_lends(500);
    queue.submit("half-done", 2, "300m");
    let halves = queue.until_running("half-done", 2);
    queue.finish_pod(&halves[0]);
    other.submit("running", 1, "100m");
    let pods = other.until_running("running", 1);

    close_window(json!({ "forceReclaim": false }));
    queue.until_held("half-done", CLOSED);
    assert_undisturbed(&pods[0]);
    assert_eq!(other.evictions("running"), [""; 0]);
    // Kueue may see this pod end before the Job does, and record an eviction. The Job completes all the same.
    other.finish("running", 1);
    assert_eq!(COMPUTING.names("pods", &other.team.name, ""), [pods[0].name()]);
    FIRST.set_policy(json!({}));
    queue.finish("half-done", 1);
}

/// If only the flavor has the toleration, Kueue takes a vnode for failed whenever the Job has no pod on it.
#[test]
fn a_job_keeps_its_admission_between_its_pods() {
    let queue = Queue::new("queue.yaml", "leased");
    queue.submit_with("intolerant", yaml("template: {spec: {tolerations: null}}"));
    queue.until_held("intolerant", "kubeocean.io/vnode:NoSchedule");
    queue.submit_with("steps", json!({ "completions": 3 }));
    queue.team.until("jobs", "steps", |job| job.is("Complete"));
    assert_eq!(queue.evictions("steps"), [""; 0]);
    let pods = COMPUTING.list("pods", &queue.team.name, "job-name=steps");
    let places: Vec<_> = pods.iter().map(|pod| (pod.phase(), &pod["spec"]["nodeName"])).collect();
    assert_eq!(places, [("Succeeded", places[0].1); 3]);
}

#[test]
fn a_job_moves_to_another_vnode_when_the_owner_drains_its_node() {
    let queue = Queue::new("queue.yaml", "leased");
    queue.submit("moving", 1, "100m");
    let first = queue.until_running("moving", 1).remove(0);
    let node = FIRST.physical(&first)["spec"]["nodeName"].text().to_owned();
    WORKER.kubectl(&format!("drain {node} --force --pod-selector kubeocean.io/binding-uid")).succeeds();
    let has_moved = |pod: &Value| pod.is("Ready") && pod["spec"]["nodeName"] != first["spec"]["nodeName"];
    eventually!(queue.pods("moving").iter().any(has_moved));
    queue.finish("moving", 1);
    assert_eq!(queue.evictions("moving"), [""; 0]);
}

#[test]
fn a_job_that_a_shrinking_lease_evicts_is_requeued() {
    let queue = Queue::new("queue.yaml", "leased");
    queue.submit("evicted", 1, "400m");
    queue.until_running("evicted", 1);
    eventually!(queue.workload("evicted").is("PodsReady"));
    FIRST.set_policy(merged(lending("200m"), json!({ "evictOverLease": true })));
    queue.until_held("evicted", r#"resource "cpu""#);
    assert_eq!(queue.evictions("evicted"), ["PodsReadyTimeout"]);

    FIRST.set_policy(json!({}));
    queue.finish("evicted", 1);
}

#[test]
fn without_vnodes_only_the_queue_for_growing_groups_makes_pods() {
    let queue = Queue::new("queue-from-zero.yaml", "on-demand");
    let by_topology = Queue::new("queue.yaml", "leased");
    WORKER.remove("resourceleasingpolicies", install::POLICY);
    eventually_eq!(FIRST.vnodes().len(), 0);
    by_topology.submit("held", 1, "100m");
    by_topology.until_held("held", "no topology domains");
    queue.submit("demand", 2, "100m");
    eventually_eq!(queue.pods("demand").iter().filter(|pod| is_unschedulable(pod)).count(), 2);
    queue.submit("beyond", 1, "8");
    queue.until_held("beyond", "insufficient unused quota");
    COMPUTING.remove("jobs", &queue.team.key("beyond"));

    FIRST.set_policy(json!({}));
    by_topology.finish("held", 1);
    // The pods that replace reclaimed ones wait as the first did.
    queue.until_running("demand", 2);
    close_window(json!({}));
    eventually_eq!(queue.pods("demand").iter().filter(|pod| is_unschedulable(pod)).count(), 2);
    FIRST.set_policy(json!({}));
    queue.finish("demand", 2);
}
