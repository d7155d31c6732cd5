//! The computing cluster's DNS, as any pod there finds and asks it.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::Context;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

use super::Transport;

const PORT: u16 = 53;
/// Shorter than a client's own patience, so that it hears of the failure.
const TIMEOUT: Duration = Duration::from_secs(4);

/// The name server that the kubelet gave this pod.
pub fn from_resolv_conf() -> anyhow::Result<SocketAddr> {
    let config = resolv_conf::Config::parse_with_errors(&std::fs::read("/etc/resolv.conf")?).0;
    Ok(SocketAddr::new(config.nameservers.first().context("it names no server")?.into(), PORT))
}

/// Sends a query and returns the reply, of which no more than `limit` bytes are expected.
pub async fn exchange(
    server: Option<SocketAddr>,
    query: &[u8],
    transport: Transport,
    limit: usize,
) -> io::Result<Vec<u8>> {
    let server = server.ok_or(io::ErrorKind::NotFound)?;
    let call = async {
        if transport == Transport::Tcp {
            let mut stream = TcpStream::connect(server).await?;
            write_message(&mut stream, query).await?;
            return read_message(&mut stream).await;
        }
        // A socket of its own gives each query a port that nobody can guess, and needs no table of IDs.
        let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect(server).await?;
        socket.send(query).await?;
        // A late reply to an earlier user of the port has another ID.
        loop {
            let mut reply = Vec::with_capacity(limit);
            socket.recv_buf(&mut reply).await?;
            if reply.get(..2) == query.get(..2) {
                return Ok(reply);
            }
        }
    };
    timeout(TIMEOUT, call).await?
}

pub async fn read_message(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

/// In one write, since some servers take a length that comes alone for a whole message.
pub async fn write_message(stream: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
