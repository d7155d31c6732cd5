//! Spark's own word count in cluster mode, with its executors on vnodes.

use crate::prelude::*;

const IMAGE: &str = "localhost/spark:lab";

#[test]
fn a_spark_job_gives_the_right_answer_although_a_reclaim_takes_its_executors() {
    Program::new("bash e2e/suite/load-spark.sh").succeeds();
    start();
    let team = Namespace::new();
    team.kubectl(&format!("create rolebinding spark --clusterrole edit --serviceaccount {}:default", team.name))
        .succeeds();
    let executor = yaml(
        "{apiVersion: v1, kind: Pod, spec: {tolerations: [{key: kubeocean.io/vnode, operator: Exists}], containers: [{name: executor}]}}",
    );
    team.create("ConfigMap", "executor", json!({ "data": { "pod.yaml": executor.to_string() } }));
    let settings = [
        &format!("kubernetes.namespace={}", team.name),
        &format!("kubernetes.container.image={IMAGE}"),
        "kubernetes.driver.pod.name=driver",
        "kubernetes.submission.waitAppCompletion=false",
        "kubernetes.executor.podTemplateFile=/template/pod.yaml",
        "kubernetes.executor.node.selector.node.kubernetes.io/instance-type=vnode",
        "kubernetes.driver.request.cores=100m",
        "kubernetes.executor.request.cores=100m",
        "executor.instances=2",
        // Many small tasks, so that the job is under way when the reclaim comes.
        "sql.files.maxPartitionBytes=10000",
        "ui.enabled=false",
    ];
    let mut submit = vec![
        "spark-submit".to_owned(),
        "--master=k8s://https://kubernetes.default.svc".to_owned(),
        "--deploy-mode=cluster".to_owned(),
    ];
    submit.extend(settings.map(|setting| format!("--conf=spark.{setting}")));
    submit.extend(
        ["local:///opt/spark/examples/src/main/python/wordcount.py", "file:///opt/words.txt"].map(str::to_owned),
    );
    let container = json!({ "image": IMAGE, "command": submit, "volumeMounts": [{ "name": "template", "mountPath": "/template" }] });
    let volumes = yaml("[{name: template, configMap: {name: executor}}]");
    team.pod("submit", REAL_NODE, json!({ "restartPolicy": "Never", "containers": [container], "volumes": volumes }));
    assert_eq!(team.finished("submit").phase(), "Succeeded", "{}", team.log("submit", ""));

    let until_logged = |text: &str| {
        let has_ended = || ["Succeeded", "Failed"].contains(&team.get("pods", "driver").phase());
        wait::until(text, || has_ended() || team.log("driver", "").contains(text), |is_done| *is_done);
        assert_contains(&team.log("driver", ""), text);
    };
    until_logged("Registered executor");
    until_logged("Finished task");
    let executors = COMPUTING.list("pods", &team.name, "spark-role=executor");
    assert!(!executors.is_empty() && executors.iter().all(|pod| pod["spec"]["nodeName"].text().starts_with("vnode-")));
    let closed = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(12);
    let window = json!({ "start": closed.strftime("%H:00").to_string(), "end": closed.strftime("%H:30").to_string() });
    FIRST.set_policy(json!({ "timeWindows": [window], "forceReclaim": true, "gracefulReclaimPeriodSeconds": 0 }));
    team.event(executors[0].name(), "LeaseReclaimed");
    until_logged("Lost executor");
    FIRST.set_policy(json!({}));

    until_logged("in stage 1.0");
    assert_eq!(team.finished("driver").phase(), "Succeeded");
    let log = team.log("driver", "");
    let mut counts: Vec<_> = log.lines().filter(|line| line.starts_with("word")).collect();
    counts.sort_unstable();
    assert_eq!(counts, (0..7).map(|word| format!("word{word}: 10000")).collect::<Vec<_>>());
}
