//! A client that only sends and receives: the load, and every baseline.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use kube::Client;
use kubeocean_e2e::{cluster::RUNTIME, prelude::*};
use serde::Deserialize;

/// As many as the syncer's queues use.
const CONNECTIONS: usize = 16;

#[derive(Clone)]
pub struct Bare(pub Client);

impl Bare {
    pub fn of(cluster: &Cluster) -> Self {
        Self(RUNTIME.block_on(kubeocean_runtime::client::home(Some(&cluster.file("admin.kubeconfig")), None)).unwrap())
    }

    /// The answer, and the milliseconds that it took.
    pub async fn call(&self, method: &str, path: &str, body: &Value) -> (String, f64) {
        let type_ = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        loop {
            let request = http::Request::builder().method(method).uri(path).header("Content-Type", type_);
            let (request, sent) = (request.body(body.clone()).unwrap(), Instant::now());
            match self.0.request_text(request).await {
                Err(kube::Error::Api(status)) if status.code == 429 => tokio::time::sleep(Duration::from_secs(1)).await,
                answer => return (answer.unwrap(), milliseconds(sent.elapsed())),
            }
        }
    }

    /// Makes `count` calls as fast as they go, and returns the seconds that it took.
    pub fn flood(&self, method: &str, count: usize, call: impl Fn(usize) -> (String, Value)) -> f64 {
        let started = Instant::now();
        RUNTIME.block_on(stream::iter(0..count).map(call).for_each_concurrent(CONNECTIONS, async |(path, body)| {
            self.call(method, &path, &body).await;
        }));
        started.elapsed().as_secs_f64()
    }

    /// Reads a whole collection in pages of 500.
    pub async fn list(&self, path: &str) {
        #[derive(Deserialize)]
        struct Page {
            metadata: Value,
        }
        let mut next = String::new();
        loop {
            let (page, _) = self.call("GET", &format!("{path}?limit=500&continue={next}"), &Value::Null).await;
            next = serde_json::from_str::<Page>(&page).unwrap().metadata["continue"].text().to_owned();
            if next.is_empty() {
                return;
            }
        }
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
