//! One listening port for each vnode, since a kubelet's URLs don't say which node they mean.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, Request, StatusCode, header::CONNECTION};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{auth::ClientCertificate, handler, limits, route::HttpError, state::Proxier};

const RETRY: Duration = Duration::from_secs(1);
/// TCP keepalive detects a caller that has vanished, and lets a quiet stream stay open indefinitely.
const KEEPALIVE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
enum Role {
    Vnode(u16),
    Shared,
    OpenMetrics,
}

/// Opens and closes ports as vnodes come and go. Returns only if a fixed port cannot be bound.
pub async fn serve(proxier: &Arc<Proxier>) -> anyhow::Result<()> {
    let connections = Arc::new(Semaphore::new(limits::MAX_CONNECTIONS));
    let open = async |port: u16, role: Role| {
        let listener = proxier.server.listen(port).await.with_context(|| format!("cannot listen on port {port}"))?;
        anyhow::Ok(AbortOnDropHandle::new(tokio::spawn(accept(proxier.clone(), listener, role, connections.clone()))))
    };
    let mut fixed = vec![open(proxier.options.listen_port, Role::Shared).await?];
    if let Some(port) = proxier.options.prometheus_vnode_base_port {
        fixed.push(open(port, Role::OpenMetrics).await?);
    }

    let (mut listening, mut changes) = (HashMap::new(), proxier.vnodes_changed.subscribe());
    loop {
        let wanted: HashSet<_> =
            proxier.vnodes.all().iter().map(|vnode| vnode.port).filter(|port| *port != 0).collect();
        listening.retain(|port, _| wanted.contains(port));
        proxier.kubelets.retain(|vnode| proxier.vnodes.get(vnode).is_some());
        for port in wanted.iter().filter(|port| !listening.contains_key(*port)).collect::<Vec<_>>() {
            match open(*port, Role::Vnode(*port)).await {
                Ok(task) => _ = listening.insert(*port, task),
                Err(error) => tracing::warn!(error = format!("{error:#}"), "retrying"),
            }
        }
        proxier.server.set_ready();
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep(RETRY), if listening.len() < wanted.len() => {}
        }
    }
}

async fn accept(proxier: Arc<Proxier>, listener: TcpListener, role: Role, connections: Arc<Semaphore>) {
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(RETRY).await;
                continue;
            }
        };
        let (proxier, permit) = (proxier.clone(), connections.clone().acquire_owned().await);
        let connections = connections.clone();
        let is_crowded = move || limits::MAX_CONNECTIONS - connections.available_permits() > limits::KEPT_CONNECTIONS;
        tokio::spawn(async move {
            if let Err(error) = connect(&proxier, socket, role, is_crowded).await {
                tracing::debug!(error = format!("{error:#}"), "a connection ended badly");
            }
            drop(permit);
        });
    }
}

async fn connect(
    proxier: &Proxier,
    socket: TcpStream,
    role: Role,
    is_crowded: impl Fn() -> bool,
) -> anyhow::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 3))?;
    let port = match role {
        Role::OpenMetrics => {
            return serve_http(socket, is_crowded, |request| handler::handle_open_metrics(proxier, request)).await;
        }
        Role::Vnode(port) => Some(port),
        Role::Shared => None,
    };
    let stream = timeout(limits::TLS_HANDSHAKE_TIMEOUT, proxier.tls.acceptor()?.accept(socket)).await??;
    let client_certificate =
        stream.get_ref().1.peer_certificates().and_then(|chain| ClientCertificate::read(chain.first()?));
    serve_http(stream, is_crowded, |request| handler::handle(proxier, port, client_certificate.as_ref(), request)).await
}

async fn serve_http<F: Future<Output = Result<Response, HttpError>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    is_crowded: impl Fn() -> bool,
    handle: impl Fn(Request<Incoming>) -> F,
) -> anyhow::Result<()> {
    let service = service_fn(|request| {
        // Boxed, or hyper would keep room for it while the connection idles.
        let answer = Box::pin(handle(request));
        async {
            let mut answer = answer.await.into_response();
            if is_crowded() && answer.status() != StatusCode::SWITCHING_PROTOCOLS {
                answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(answer)
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(limits::HEADER_TIMEOUT).max_buf_size(limits::MAX_HEADER_BYTES);
    Ok(http.serve_connection(TokioIo::new(stream), service).with_upgrades().await?)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    /// What a caller gets for two requests on one connection.
    async fn answers(is_crowded: bool, status: StatusCode) -> String {
        let (mut caller, served) = duplex(4096);
        caller.write_all("GET / HTTP/1.1\r\n\r\n".repeat(2).as_bytes()).await.unwrap();
        let answer = async |_| Ok((status, [(CONNECTION, "as-given")]).into_response());
        // A connection that is kept ends with an error, once it has idled for too long.
        let _ = serve_http(served, || is_crowded, answer).await;
        let mut text = String::new();
        caller.read_to_string(&mut text).await.unwrap();
        text.lines().filter_map(|line| line.strip_prefix("connection: ")).collect::<Vec<_>>().join(" ")
    }

    #[tokio::test(start_paused = true)]
    async fn among_many_connections_each_ends_with_its_answer_unless_that_starts_a_stream() {
        assert_eq!(answers(false, StatusCode::OK).await, "as-given as-given");
        assert_eq!(answers(true, StatusCode::OK).await, "close");
        assert_eq!(answers(true, StatusCode::SWITCHING_PROTOCOLS).await, "as-given");
    }
}
