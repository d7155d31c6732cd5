//! Runs one function of `host.sh` on a host, over SSH.

use std::{net::IpAddr, sync::Arc, time::Duration};

use kubeocean_api::nodegroup::provider::SshHost;
use russh::{
    ChannelMsg, Disconnect, Preferred,
    client::{self, Handle},
    keys::{Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate},
};
use tokio::{net::TcpStream, time::timeout};

use super::{keys::host_keys, target::Target};
use crate::{
    boot::shell::quote,
    error::{Error, ErrorKind, Result},
};

const HOST_SCRIPT: &str = include_str!("host.sh");
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: usize = 64 * 1024;

pub struct SshClient {
    pub user: String,
    pub key: Arc<PrivateKey>,
}

/// The answer of `host.sh`. `Idle`, `Running` and `Exited` are about the join or the reset script.
#[derive(Debug, PartialEq)]
pub enum HostState {
    /// Holds the host's own name.
    Free(String),
    Taken,
    /// Somebody else has joined the host to a cluster.
    AlreadyNode,
    Idle,
    Running,
    /// Holds the exit status. There is none if the script was killed or the host rebooted.
    Exited(Option<u8>),
    Released,
}

impl HostState {
    fn parse(output: &str) -> Option<Self> {
        let line = output.lines().rev().find_map(|line| line.strip_prefix("kubeocean: "))?.trim();
        Some(match line.split_once(' ').unwrap_or((line, "")) {
            ("free", name) => Self::Free(name.chars().take(253).collect()),
            ("taken", _) => Self::Taken,
            ("node", _) => Self::AlreadyNode,
            ("idle", _) => Self::Idle,
            ("running", _) => Self::Running,
            ("ended", status) => Self::Exited(status.parse().ok()),
            ("released", _) => Self::Released,
            _ => return None,
        })
    }
}

#[derive(Debug)]
enum SessionError {
    /// Holds the fingerprint of the key that the host showed.
    WrongKey(String),
    LoginRefused,
    Ssh(russh::Error),
}

impl From<russh::Error> for SessionError {
    fn from(error: russh::Error) -> Self {
        Self::Ssh(error)
    }
}

struct HostKeyVerifier(Vec<PublicKey>);

impl client::Handler for HostKeyVerifier {
    type Error = SessionError;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, SessionError> {
        let shown = shown.public_key();
        match self.0.iter().any(|pinned| pinned.key_data() == shown.key_data()) {
            true => Ok(true),
            false => Err(SessionError::WrongKey(shown.fingerprint(HashAlg::Sha256).to_string())),
        }
    }
}

impl SshClient {
    /// Returns the answer and the address that gave it. The command is sent on standard input, so `ps` cannot show it.
    pub async fn call(&self, host: &SshHost, command: &[&str]) -> Result<(HostState, IpAddr)> {
        let (target, keys) = (Target::of(host), host_keys(host)?);
        let unreachable = |why: &dyn std::fmt::Display| {
            Error::new(ErrorKind::HostUnreachable, format!("cannot reach {target}: {why}"))
        };
        let connection = timeout(CONNECT_TIMEOUT, TcpStream::connect((target.address.as_str(), target.port))).await;
        let connection = connection.map_err(|_| unreachable(&"no answer"))?.map_err(|error| unreachable(&error))?;
        let peer =
            connection.set_nodelay(true).and_then(|()| connection.peer_addr()).map_err(|error| unreachable(&error))?;

        // The braces make a command that arrives only in part a syntax error.
        let input =
            format!("{HOST_SCRIPT}\n{{ {}; }}\n", command.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "));
        let exchange = async { self.run(self.log_in(connection, keys).await?, &input).await };
        let output = timeout(CALL_TIMEOUT, exchange).await.map_err(|_| unreachable(&"no answer"))?;
        let output = output.map_err(|error| match error {
            SessionError::WrongKey(shown) => Error::new(
                ErrorKind::HostKeyMismatch,
                format!("{target} has the host key {shown}, which is not its hostKey"),
            ),
            SessionError::LoginRefused => {
                Error::new(ErrorKind::LoginRefused, format!("{target} refuses the key for {}", self.user))
            }
            SessionError::Ssh(error) => unreachable(&error),
        })?;
        let answer = HostState::parse(&output).ok_or_else(|| {
            let needs = if self.is_root() { "a writable /var" } else { "sudo without a password" };
            Error::new(
                ErrorKind::HostUnusable,
                format!("{} cannot run our commands on {target}: it needs {needs}", self.user),
            )
        })?;
        Ok((answer, peer.ip().to_canonical()))
    }

    fn is_root(&self) -> bool {
        self.user == "root"
    }

    async fn log_in(
        &self,
        connection: TcpStream,
        keys: Vec<PublicKey>,
    ) -> Result<Handle<HostKeyVerifier>, SessionError> {
        // A host has keys of several algorithms, and shows the first that we ask for. So ask for the pinned ones first.
        let is_pinned = |algorithm: &Algorithm| {
            keys.iter()
                .any(|key| key.algorithm() == *algorithm || key.algorithm().is_rsa() && algorithm.clone().is_rsa())
        };
        let mut algorithms = Preferred::default().key.into_owned();
        algorithms.sort_by_key(|algorithm| !is_pinned(algorithm));
        let config = client::Config {
            preferred: Preferred { key: algorithms.into(), ..Preferred::default() },
            inactivity_timeout: Some(CALL_TIMEOUT),
            ..client::Config::default()
        };
        let mut session = client::connect_stream(Arc::new(config), connection, HostKeyVerifier(keys)).await?;
        let key = PrivateKeyWithHashAlg::new(self.key.clone(), session.best_supported_rsa_hash().await?.flatten());
        match session.authenticate_publickey(&self.user, key).await?.success() {
            true => Ok(session),
            false => Err(SessionError::LoginRefused),
        }
    }

    async fn run(&self, session: Handle<HostKeyVerifier>, input: &str) -> Result<String, SessionError> {
        let (mut replies, requests) = session.channel_open_session().await?.split();
        requests.exec(true, if self.is_root() { "sh -s" } else { "sudo -n sh -s" }).await?;
        let send = async {
            // Sending fails if the shell did not start. The caller reports that, because there is no answer either.
            let _ = requests.data(input.as_bytes()).await;
            let _ = requests.eof().await;
            std::future::pending().await
        };
        let receive = async {
            let mut output = Vec::new();
            while output.len() < MAX_OUTPUT_BYTES
                && let Some(reply) = replies.wait().await
            {
                if let ChannelMsg::Data { data } = reply {
                    output.extend_from_slice(&data);
                }
            }
            output
        };
        let output = tokio::select! { output = receive => output, never = send => never };
        let _ = session.disconnect(Disconnect::ByApplication, "", "").await;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_is_found_among_whatever_a_login_prints() {
        for (output, expected) in [
            ("Welcome\nkubeocean: free a\n", Some(HostState::Free("a".into()))),
            ("\nkubeocean: ended 3\r\nbye", Some(HostState::Exited(Some(3)))),
            ("\nkubeocean: ended \n", Some(HostState::Exited(None))),
            ("a password is required", None),
        ] {
            assert_eq!(HostState::parse(output), expected);
        }
    }
}
