//! The responder's sockets.

use std::{io, sync::Arc, time::Duration};

use futures::join;
use kubeocean_api::names::DNS_RESPONDER_PORT;
use kubeocean_runtime::server::Server;
use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    time::{sleep, timeout},
};

use super::{
    Responder, Transport,
    limits::IDLE_CONNECTION,
    upstream::{read_message, write_message},
};

const RETRY: Duration = Duration::from_secs(1);
/// A query has one name of up to 255 bytes, and a few options.
const MAX_QUERY_BYTES: usize = 4096;

/// Opens the port once the owner allows Services. Never returns.
pub async fn serve(responder: &Arc<Responder>, server: &Server) {
    responder.allowed().await;
    loop {
        match join!(server.listen_udp(DNS_RESPONDER_PORT), server.listen(DNS_RESPONDER_PORT)) {
            (Ok(socket), Ok(listener)) => {
                _ = join!(serve_udp(responder, Arc::new(socket)), serve_tcp(responder, listener))
            }
            (Err(error), _) | (_, Err(error)) => {
                tracing::warn!(%error, "cannot listen for lookups on port {DNS_RESPONDER_PORT}")
            }
        }
        sleep(RETRY).await;
    }
}

async fn serve_udp(responder: &Arc<Responder>, socket: Arc<UdpSocket>) {
    let mut buffer = vec![0; MAX_QUERY_BYTES];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut buffer).await else { continue };
        let (responder, socket, query) = (responder.clone(), socket.clone(), buffer[..length].to_vec());
        tokio::spawn(async move {
            if let Some(reply) = responder.answer(&query, client.ip().to_canonical(), Transport::Udp).await {
                // A client that misses the reply asks again.
                let _ = socket.send_to(&reply, client).await;
            }
        });
        // The query is admitted or refused before the next is read, so a flood piles up in the kernel and not here.
        tokio::task::yield_now().await;
    }
}

async fn serve_tcp(responder: &Arc<Responder>, listener: TcpListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let responder = responder.clone();
                tokio::spawn(async move { converse(&responder, stream).await });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(RETRY).await;
            }
        }
    }
}

async fn converse(responder: &Responder, mut stream: TcpStream) -> io::Result<()> {
    let source = stream.peer_addr()?.ip().to_canonical();
    let Ok(_permit) = responder.admit(source) else { return Ok(()) };
    stream.set_nodelay(true)?;
    loop {
        let query = timeout(IDLE_CONNECTION, read_message(&mut stream)).await??;
        let Some(reply) = responder.answer(&query, source, Transport::Tcp).await else { return Ok(()) };
        timeout(IDLE_CONNECTION, write_message(&mut stream, &reply)).await??;
    }
}
