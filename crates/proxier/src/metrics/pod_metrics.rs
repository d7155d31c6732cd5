//! The metrics of a worker whose kubelets cannot be reached: what its `metrics.k8s.io` says, in a kubelet's formats.

use std::{collections::HashMap, fmt::Write, sync::Arc, time::Duration};

use anyhow::anyhow;
use axum::body::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use kube::Client;
use kubeocean_leasing::Quantity;
use kubeocean_runtime::objects::describe;
use kubeocean_translate::json;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::{limits, route::MetricsEndpoint, worker::PodMapping};

/// One list serves every vnode for this long.
const CACHE_TTL: Duration = Duration::from_secs(5);

pub struct PodMetrics {
    worker: Client,
    mount_namespace: String,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    listed: Option<Instant>,
    by_pod: HashMap<String, Sample>,
}

struct Sample {
    time: Timestamp,
    containers: Vec<Usage>,
}

struct Usage {
    container: String,
    cores: f64,
    /// The API has only rates. Added up over time they make a counter, from which a reader gets the same rates back.
    core_seconds: f64,
    bytes: u64,
}

impl PodMetrics {
    pub fn new(worker: &Client, mount_namespace: &str) -> Self {
        Self { worker: worker.clone(), mount_namespace: mount_namespace.to_owned(), latest: Mutex::default() }
    }

    /// What the kubelet of these pods would report of their CPU and memory.
    pub async fn report(&self, pods: &[Arc<PodMapping>], report: MetricsEndpoint) -> anyhow::Result<Bytes> {
        let mut latest = self.latest.lock().await;
        if latest.listed.is_none_or(|listed| listed.elapsed() >= CACHE_TTL) {
            latest.by_pod = read(&self.list().await?, &latest.by_pod);
            latest.listed = Some(Instant::now());
        }
        let samples: Vec<_> = pods.iter().filter_map(|pod| Some((&**pod, latest.by_pod.get(&pod.name)?))).collect();
        Ok(match report {
            MetricsEndpoint::Summary { .. } => summary(&samples, &self.mount_namespace).to_string(),
            _ => text(&samples, &self.mount_namespace, report == MetricsEndpoint::Resource),
        }
        .into())
    }

    /// A worker without that API has no metrics, which is no error.
    async fn list(&self) -> anyhow::Result<Value> {
        let path = format!("/apis/metrics.k8s.io/v1beta1/namespaces/{}/pods", self.mount_namespace);
        let answer = self.worker.send(Request::get(path).body(kube::client::Body::empty())?).await;
        let answer = answer.map_err(|error| anyhow!(describe(&error)))?;
        match answer.status() {
            StatusCode::NOT_FOUND => Ok(Value::Null),
            StatusCode::OK => {
                let body = Limited::new(answer.into_body(), limits::MAX_SCRAPE_BYTES).collect().await;
                Ok(serde_json::from_slice(&body.map_err(|error| anyhow!(error))?.to_bytes())?)
            }
            status => Err(anyhow!("the worker's metrics.k8s.io answered {status}")),
        }
    }
}

fn read(list: &Value, earlier: &HashMap<String, Sample>) -> HashMap<String, Sample> {
    let sample = |item: &Value| {
        let (name, time) = (item["metadata"]["name"].as_str()?, json::read_time(&item["timestamp"])?);
        let before = earlier.get(name);
        let seconds = before.map_or(1.0, |before| time.duration_since(before.time).as_secs_f64().max(0.0));
        let usage = |one: &Value| {
            let amount =
                |resource: &str| Some(one["usage"][resource].as_str()?.parse::<Quantity>().ok()?.approximate());
            let (container, cores) = (one["name"].as_str()?.to_owned(), amount("cpu")?);
            let so_far = before.iter().flat_map(|before| &before.containers).find(|usage| usage.container == container);
            // metrics-server takes a zero for a missing figure.
            let core_seconds = so_far.map_or(1e-6, |usage| usage.core_seconds) + cores * seconds;
            Some(Usage { container, cores, core_seconds, bytes: amount("memory")? as u64 })
        };
        Some((
            name.to_owned(),
            Sample { time, containers: json::items(&item["containers"]).filter_map(usage).collect() },
        ))
    };
    json::items(&list["items"]).filter_map(sample).collect()
}

fn text(samples: &[(&PodMapping, &Sample)], namespace: &str, with_pods: bool) -> String {
    type Amount = fn(&Usage) -> f64;
    let families: [(&str, &str, Amount); 2] = [
        ("cpu_usage_seconds_total", "counter", |usage| usage.core_seconds),
        ("memory_working_set_bytes", "gauge", |usage| usage.bytes as f64),
    ];
    let mut text = String::new();
    // Writing to a String cannot fail.
    for level in ["container", "pod"].into_iter().take(1 + usize::from(with_pods)) {
        for (family, type_, amount) in families {
            let _ = writeln!(
                text,
                "# HELP {level}_{family} From the worker's metrics.k8s.io.\n# TYPE {level}_{family} {type_}"
            );
            for (pod, Sample { time, containers }) in samples {
                let (labels, time) = (format!("namespace=\"{namespace}\",pod=\"{}\"", pod.name), time.as_millisecond());
                let _ = match level {
                    "pod" => {
                        writeln!(text, "pod_{family}{{{labels}}} {} {time}", containers.iter().map(amount).sum::<f64>())
                    }
                    _ => containers.iter().try_for_each(|usage| {
                        writeln!(
                            text,
                            "container_{family}{{container=\"{}\",{labels}}} {} {time}",
                            usage.container,
                            amount(usage)
                        )
                    }),
                };
            }
        }
    }
    text
}

fn summary(samples: &[(&PodMapping, &Sample)], namespace: &str) -> Value {
    let stats = |time: Timestamp, usages: &[Usage]| {
        let nano = |amount: fn(&Usage) -> f64| (usages.iter().map(amount).sum::<f64>() * 1e9) as u64;
        json!({
            "cpu": { "time": time, "usageNanoCores": nano(|usage| usage.cores), "usageCoreNanoSeconds": nano(|usage| usage.core_seconds) },
            "memory": { "time": time, "workingSetBytes": usages.iter().map(|usage| usage.bytes).fold(0, u64::saturating_add) },
        })
    };
    let of_pod = |(pod, Sample { time, containers }): &(&PodMapping, &Sample)| {
        let of_container = |usage: &Usage| {
            let mut stats = stats(*time, std::slice::from_ref(usage));
            json::set(&mut stats, "name", usage.container.as_str());
            stats
        };
        let mut whole = stats(*time, containers);
        json::set(&mut whole, "podRef", json!({ "namespace": namespace, "name": pod.name, "uid": pod.uid }));
        json::set(&mut whole, "containers", containers.iter().map(of_container).collect::<Value>());
        whole
    };
    let time = samples.iter().map(|(_, sample)| sample.time).max();
    json!({ "node": { "cpu": { "time": time }, "memory": { "time": time } }, "pods": samples.iter().map(of_pod).collect::<Value>() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::example_pod;

    #[test]
    fn rates_become_counters_that_give_the_same_rates() {
        let list = |second: u32, cpu: &str| {
            let containers =
                [json!({ "name": "main", "usage": { "cpu": cpu, "memory": "2Ki" } }), json!({ "name": "bad" })];
            json!({ "items": [{ "metadata": { "name": "app-hash" }, "timestamp": format!("1970-01-01T00:00:{second}Z"), "containers": containers }, {}] })
        };
        let (mut samples, pod) = (HashMap::new(), example_pod());
        for (second, cpu, expected) in [(10, "500m", 0.5), (10, "500m", 0.5), (30, "250000000n", 5.5)] {
            samples = read(&list(second, cpu), &samples);
            assert!((samples["app-hash"].containers[0].core_seconds - expected).abs() < 1e-5, "{second}");
        }
        let shown = [(&pod, &samples["app-hash"])];
        let line =
            "container_memory_working_set_bytes{container=\"main\",namespace=\"mount\",pod=\"app-hash\"} 2048 30000\n";
        assert!(text(&shown, "mount", false).ends_with(line), "{}", text(&shown, "mount", false));
        assert_eq!(summary(&shown, "mount")["pods"][0]["containers"][0]["cpu"]["usageNanoCores"], 250_000_000);
    }
}
