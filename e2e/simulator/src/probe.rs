//! Readiness probes of local processes.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{self as core, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::container::Container;

/// Tests wait for readiness, so a container that is not ready is asked more often than its probe says.
const UNREADY_PERIOD: Duration = Duration::from_millis(250);

pub async fn probe_readiness(container: &Container, spec: &core::Container, address: Ipv4Addr) -> Infallible {
    let Some(probe) = &spec.readiness_probe else {
        container.update(|report| report.ready = true);
        return std::future::pending().await;
    };
    let seconds = |value: Option<i32>, default| Duration::from_secs(value.unwrap_or(default).unsigned_abs().into());
    let mut failures_left = 0;
    loop {
        failures_left = match timeout(seconds(probe.timeout_seconds, 1), check(probe, spec, address)).await {
            Ok(Ok(())) => probe.failure_threshold.unwrap_or(3),
            _ => (failures_left - 1).max(0),
        };
        let ready = failures_left > 0;
        container.update(|report| report.ready = ready);
        sleep(if ready { seconds(probe.period_seconds, 10) } else { UNREADY_PERIOD }).await;
    }
}

/// Always asks the pod's own address. An HTTPS probe counts as a TCP one, and exec and gRPC probes never pass.
async fn check(probe: &Probe, spec: &core::Container, address: Ipv4Addr) -> Result<()> {
    let port = probe.http_get.as_ref().map(|get| &get.port).or(probe.tcp_socket.as_ref().map(|tcp| &tcp.port));
    let port = port.and_then(|port| port_number(port, spec)).context("the probe has no port")?;
    let mut stream = TcpStream::connect((address, port)).await?;
    let Some(get) = probe.http_get.as_ref().filter(|get| get.scheme.as_deref() != Some("HTTPS")) else { return Ok(()) };

    let path = get.path.as_deref().unwrap_or_default().trim_start_matches('/');
    let request = format!("GET /{path} HTTP/1.1\r\nHost: {address}:{port}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut status_line = String::new();
    BufReader::new(stream).read_line(&mut status_line).await?;
    ensure!(is_success(&status_line), "{status_line}");
    Ok(())
}

fn port_number(port: &IntOrString, spec: &core::Container) -> Option<u16> {
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            spec.ports.iter().flatten().find(|port| port.name.as_ref() == Some(name))?.container_port
        }
    };
    number.try_into().ok()
}

fn is_success(status_line: &str) -> bool {
    matches!(status_line.split_whitespace().nth(1).map(str::parse), Some(Ok(200..400_u16)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_port_may_be_named() {
        let spec = json!({"name": "c", "ports": [{"name": "health", "containerPort": 8081}]});
        let spec = serde_json::from_value(spec).unwrap();
        assert_eq!(port_number(&IntOrString::String("health".into()), &spec), Some(8081));
        assert_eq!(port_number(&IntOrString::String("other".into()), &spec), None);
        assert_eq!(port_number(&IntOrString::Int(80), &spec), Some(80));
    }

    #[test]
    fn codes_from_200_to_399_pass() {
        assert!(is_success("HTTP/1.1 200 OK\r\n") && is_success("HTTP/1.0 302\r\n"));
        assert!(!is_success("HTTP/1.1 503 Service Unavailable\r\n") && !is_success(""));
    }
}
