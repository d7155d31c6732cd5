//! Shows a Go syncer only its own nodes and pods of the fleet's worker, as if it had that worker to itself.
//!
//! Each Go syncer acts on every node and physical pod that it sees, so twenty in one worker only fight.

use std::path::Path;

use http::{Method, Request, Uri, header::HOST};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kubeocean_e2e::cluster::RUNTIME;
use tokio::net::TcpListener;

/// On nodes and leased pods. Its value is the binding's name.
pub const LABEL: &str = "partition";

/// Passes calls on with that kubeconfig until the benchmark ends, and returns the URL to send them to.
pub fn serve(kubeconfig: &Path, binding: &'static str) -> String {
    let upstream = RUNTIME.block_on(kubeocean_runtime::client::home(Some(kubeconfig), None)).unwrap();
    let pass = service_fn(move |request: Request<Incoming>| {
        let (upstream, (mut head, body)) = (upstream.clone(), request.into_parts());
        head.headers.remove(HOST);
        if head.method == Method::GET {
            head.uri = narrowed(head.uri, binding);
        }
        async move {
            let body = body.collect().await.map_err(|error| kube::Error::Service(error.into()))?.to_bytes();
            upstream.send(Request::from_parts(head, body.into())).await
        }
    });
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(async move {
        loop {
            let socket = listener.accept().await.unwrap().0;
            socket.set_nodelay(true).unwrap();
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), pass.clone()));
        }
    });
    url
}

fn narrowed(uri: Uri, binding: &str) -> Uri {
    match uri.path() {
        path @ ("/api/v1/nodes" | "/api/v1/pods") => {
            format!("{path}?{}&labelSelector={LABEL}%3D{binding}", uri.query().unwrap_or_default()).parse().unwrap()
        }
        _ => uri,
    }
}
