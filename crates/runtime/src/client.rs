//! Connections to an API server.

use std::{path::Path, time::Duration};

use anyhow::Context;
use http::{HeaderValue, header::USER_AGENT};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::{BoxError, ServiceBuilder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A quiet watch looks like a dead one. With these, the kernel tells them apart within half a minute.
const KEEPALIVE: Duration = Duration::from_secs(10);
const UNACKNOWLEDGED_LIMIT: Duration = Duration::from_secs(30);
/// A little over the minute that an API server allows itself.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(65);
const IDLE_CONNECTIONS: usize = 16;

/// The cluster that this process belongs to: the given kubeconfig, else `KUBECONFIG`, else the pod's own account.
pub async fn home(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let config = match kubeconfig {
        Some(path) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await?
        }
        None => Config::infer().await.context("found no cluster: run in a pod, or pass --kubeconfig")?,
    };
    Ok(connect(config)?)
}

/// kube's own stack has no keepalive or TCP_NODELAY, and retries inside a call for minutes. Our queues retry instead.
pub(crate) fn connect(mut config: Config) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(UNACKNOWLEDGED_LIMIT));
    config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("kubeocean/", env!("CARGO_PKG_VERSION")))));

    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(IDLE_CONNECTIONS)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .timeout(FIRST_BYTE_TIMEOUT)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}
