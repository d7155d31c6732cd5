//! Calling one function of `host.sh` on a host.

use std::{net::IpAddr, sync::Arc, time::Duration};

use kubeocean_api::nodegroup::provider::SshHost;
use russh::{
    ChannelMsg, Disconnect, Preferred,
    client::{self, Handle},
    keys::{Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate},
};
use tokio::{net::TcpStream, time::timeout};

use super::target::{Target, host_keys};
use crate::{boot::shell::quote, problem::Problem};

const LIBRARY: &str = include_str!("host.sh");
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const CALL_DEADLINE: Duration = Duration::from_secs(30);
const LONGEST_OUTPUT: usize = 64 * 1024;

pub struct Login {
    pub user: String,
    pub key: Arc<PrivateKey>,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    /// With the host's own name.
    Free(String),
    Taken,
    /// Somebody else has joined it to a cluster.
    Node,
    Idle,
    Running,
    /// Without a status if the job was killed, or the host rebooted.
    Ended(Option<u8>),
    Released,
}

impl Answer {
    fn read(output: &str) -> Option<Self> {
        let line = output.lines().rev().find_map(|line| line.strip_prefix("kubeocean: "))?.trim();
        Some(match line.split_once(' ').unwrap_or((line, "")) {
            ("free", name) => Self::Free(name.chars().take(253).collect()),
            ("taken", _) => Self::Taken,
            ("node", _) => Self::Node,
            ("idle", _) => Self::Idle,
            ("running", _) => Self::Running,
            ("ended", status) => Self::Ended(status.parse().ok()),
            ("released", _) => Self::Released,
            _ => return None,
        })
    }
}

#[derive(Debug)]
enum Failure {
    /// With the fingerprint of the key that the host showed.
    WrongKey(String),
    LoginRefused,
    Ssh(russh::Error),
}

impl From<russh::Error> for Failure {
    fn from(error: russh::Error) -> Self {
        Self::Ssh(error)
    }
}

struct Pinned(Vec<PublicKey>);

impl client::Handler for Pinned {
    type Error = Failure;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Failure> {
        let shown = shown.public_key();
        match self.0.iter().any(|pinned| pinned.key_data() == shown.key_data()) {
            true => Ok(true),
            false => Err(Failure::WrongKey(shown.fingerprint(HashAlg::Sha256).to_string())),
        }
    }
}

impl Login {
    /// Also returns the address that answered. The words travel on standard input, so they are on no command line.
    pub async fn call(&self, host: &SshHost, words: &[&str]) -> Result<(Answer, IpAddr), Problem> {
        let (target, keys) = (Target::of(host), host_keys(host)?);
        let unreachable =
            |why: &dyn std::fmt::Display| Problem::new("HostUnreachable", format!("cannot reach {target}: {why}"));
        let connection = timeout(CONNECT_DEADLINE, TcpStream::connect((target.address.as_str(), target.port))).await;
        let connection = connection.map_err(|_| unreachable(&"no answer"))?.map_err(|error| unreachable(&error))?;
        let peer =
            connection.set_nodelay(true).and_then(|()| connection.peer_addr()).map_err(|error| unreachable(&error))?;

        // In braces, so that a call which arrives only in part is a syntax error.
        let input =
            format!("{LIBRARY}\n{{ {}; }}\n", words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "));
        let exchange = async { self.run(self.log_in(connection, keys).await?, &input).await };
        let output = timeout(CALL_DEADLINE, exchange).await.map_err(|_| unreachable(&"no answer"))?;
        let output = output.map_err(|failure| match failure {
            Failure::WrongKey(shown) => {
                Problem::new("HostKeyMismatch", format!("{target} has the host key {shown}, which is not its hostKey"))
            }
            Failure::LoginRefused => {
                Problem::new("LoginRefused", format!("{target} refuses the key for {}", self.user))
            }
            Failure::Ssh(error) => unreachable(&error),
        })?;
        let answer = Answer::read(&output).ok_or_else(|| {
            let needs = if self.is_root() { "a writable /var" } else { "sudo without a password" };
            Problem::new("HostUnusable", format!("{} cannot run our commands on {target}: it needs {needs}", self.user))
        })?;
        Ok((answer, peer.ip().to_canonical()))
    }

    fn is_root(&self) -> bool {
        self.user == "root"
    }

    async fn log_in(&self, connection: TcpStream, keys: Vec<PublicKey>) -> Result<Handle<Pinned>, Failure> {
        // A host has keys of several kinds, and shows the first that we ask for.
        let is_pinned = |kind: &Algorithm| {
            keys.iter().any(|key| key.algorithm() == *kind || key.algorithm().is_rsa() && kind.clone().is_rsa())
        };
        let mut kinds = Preferred::default().key.into_owned();
        kinds.sort_by_key(|kind| !is_pinned(kind));
        let config = client::Config {
            preferred: Preferred { key: kinds.into(), ..Preferred::default() },
            inactivity_timeout: Some(CALL_DEADLINE),
            ..client::Config::default()
        };
        let mut session = client::connect_stream(Arc::new(config), connection, Pinned(keys)).await?;
        let key = PrivateKeyWithHashAlg::new(self.key.clone(), session.best_supported_rsa_hash().await?.flatten());
        match session.authenticate_publickey(&self.user, key).await?.success() {
            true => Ok(session),
            false => Err(Failure::LoginRefused),
        }
    }

    async fn run(&self, session: Handle<Pinned>, input: &str) -> Result<String, Failure> {
        let (mut replies, requests) = session.channel_open_session().await?.split();
        requests.exec(true, if self.is_root() { "sh -s" } else { "sudo -n sh -s" }).await?;
        let send = async {
            // A shell that does not start stops reading, and then gives no answer either.
            let _ = requests.data(input.as_bytes()).await;
            let _ = requests.eof().await;
            std::future::pending().await
        };
        let receive = async {
            let mut output = Vec::new();
            while let Some(reply) = replies.wait().await.filter(|_| output.len() < LONGEST_OUTPUT) {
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
            ("Welcome\nkubeocean: free a\n", Some(Answer::Free("a".into()))),
            ("\nkubeocean: ended 3\r\nbye", Some(Answer::Ended(Some(3)))),
            ("\nkubeocean: ended \n", Some(Answer::Ended(None))),
            ("a password is required", None),
        ] {
            assert_eq!(Answer::read(output), expected);
        }
    }
}
