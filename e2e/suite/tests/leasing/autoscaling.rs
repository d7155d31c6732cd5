//! The real metrics-server, and what reads it: `kubectl top` and a HorizontalPodAutoscaler.

use kubeocean_e2e::metrics_server::MetricsServer;

use crate::prelude::*;

/// The words of each line that `kubectl top` prints, or none while it has no figures.
fn top(team: &Namespace, arguments: &str) -> Vec<Vec<String>> {
    let table = team.kubectl(&format!("top {arguments} --no-headers")).attempt().unwrap_or_default();
    table.lines().map(|line| line.split_whitespace().map(str::to_owned).collect()).collect()
}

fn amount(word: &str, unit: &str) -> u32 {
    word.strip_suffix(unit).and_then(|number| number.parse().ok()).unwrap_or_default()
}

#[test]
#[ignore = "long"]
fn top_shows_vnodes_and_their_pods_and_an_autoscaler_follows_the_load() {
    let _turn = turns::own_all();
    let (_server, team) = (MetricsServer::install(&COMPUTING), Namespace::new());
    // It holds 8 MiB, and until told to rest it uses its whole limit, which is five times its request.
    let work = format!("head -c 8388608 /dev/zero > /dev/shm/held; until [ -e /tmp/rest ]; do :; done; {IDLE}");
    let resources = yaml("{requests: {cpu: 20m}, limits: {cpu: 100m}}");
    let labels = json!({ "app": "web" });
    let spec = json!({ "containers": [{ "command": ["sh", "-c", work], "resources": resources }] });
    let template = template(VNODE1, json!({ "metadata": { "labels": labels }, "spec": spec }));
    team.create(
        "Deployment",
        "web",
        json!({ "spec": { "selector": { "matchLabels": labels }, "template": template } }),
    );
    let pods = || COMPUTING.names("pods", &team.name, "");
    let until_ready = |count: u32| team.until("deployments", "web", |web| web["status"]["readyReplicas"] == count);
    until_ready(1);

    let is_at_work = |cpu: &str, memory: &str| (30..150).contains(&amount(cpu, "m")) && amount(memory, "Mi") >= 8;
    let containers = wait::until(
        "the pod's figures",
        || top(&team, "pod --containers"),
        |rows| rows.iter().any(|row| is_at_work(&row[2], &row[3])),
    );
    let names: Vec<_> = containers.iter().map(|row| row[..2].join("/")).collect();
    assert_eq!(names, [format!("{}/main", pods()[0])], "the owner's sidecar is none of the pod's containers");
    wait::until(
        "figures for every node, with the pod's on its vnode alone",
        || top(&team, "node"),
        |rows| {
            let is_right = |row: &Vec<String>| match row[0].as_str() {
                VNODE1 => is_at_work(&row[1], &row[3]),
                REAL_NODE => amount(&row[3], "Mi") > 0,
                _ => row[1] == "0m",
            };
            rows.len() == 4 && rows.iter().all(is_right)
        },
    );

    let autoscaler = yaml(
        "spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 3,
                metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}],
                behavior: {scaleDown: {stabilizationWindowSeconds: 0}}}",
    );
    team.create("HorizontalPodAutoscaler", "web", autoscaler);
    until_ready(3);
    pods().iter().for_each(|pod| _ = team.exec(pod, "touch /tmp/rest"));
    team.until("deployments", "web", |web| web["spec"]["replicas"] == 1);
}
