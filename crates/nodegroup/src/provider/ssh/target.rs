//! A pool's entries and keys, as people write them.

use std::{fmt, net::IpAddr};

use kubeocean_api::nodegroup::provider::SshHost;
use russh::keys::{self, PrivateKey, PublicKey};

use crate::{boot::text, problem::Problem};

/// Where a host listens. Two entries with the same target are the same host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub address: String,
    pub port: u16,
}

impl Target {
    pub fn of(host: &SshHost) -> Self {
        let written = host.address.trim();
        let with_port = written.rsplit_once(':').filter(|_| written.parse::<IpAddr>().is_err());
        let with_port = with_port.and_then(|(address, port)| Some((address, port.parse().ok()?)));
        let (address, port) = with_port.unwrap_or((written, 22));
        Self { address: canonical(address), port: host.port.unwrap_or(port) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.port {
            22 => write!(formatter, "{}", self.address),
            port => write!(formatter, "{} port {port}", self.address),
        }
    }
}

/// One spelling for each address or DNS name.
pub fn canonical(address: &str) -> String {
    let address = address.trim().trim_matches(['[', ']']).trim_end_matches('.');
    address
        .parse::<IpAddr>()
        .map_or_else(|_| address.to_ascii_lowercase(), |address| address.to_canonical().to_string())
}

/// The keys in a `.pub` file, or in the output of `ssh-keyscan`.
pub fn host_keys(host: &SshHost) -> Result<Vec<PublicKey>, Problem> {
    let lines = host.host_key.lines().filter(|line| !line.trim_start().starts_with(['#', '@']));
    let words = lines.flat_map(str::split_whitespace);
    let keys: Vec<_> = words.filter_map(|word| keys::parse_public_key_base64(word).ok()).collect();
    if keys.is_empty() {
        let message = format!("the hostKey of {} is not a public key such as `ssh-ed25519 AAAA...`", Target::of(host));
        return Err(Problem::new("HostKeyInvalid", message));
    }
    Ok(keys)
}

pub fn private_key(secret: &str, file: &str) -> Result<PrivateKey, Problem> {
    keys::decode_secret_key(text::tidy(file).trim_end(), None).map_err(|_| {
        let message = format!("the Secret {secret} holds no Ed25519, ECDSA or RSA private key without a passphrase");
        Problem::new("SecretInvalid", message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";

    #[test]
    fn addresses_mean_what_they_look_like() {
        for (address, port, expected) in [
            (" Host.Example. ", None, "host.example"),
            ("192.0.2.1:2222", None, "192.0.2.1 port 2222"),
            ("192.0.2.1", Some(22), "192.0.2.1"),
            ("2001:DB8::0:22", None, "2001:db8::22"),
            ("[2001:db8::1]", Some(23), "2001:db8::1 port 23"),
            ("[2001:db8::1]:24", None, "2001:db8::1 port 24"),
        ] {
            assert_eq!(
                Target::of(&SshHost { address: address.into(), port, ..SshHost::default() }).to_string(),
                expected
            );
        }
    }

    #[test]
    fn a_host_key_is_found_wherever_it_was_copied_from() {
        let count =
            |host_key: String| host_keys(&SshHost { host_key, ..SshHost::default() }).map_or(0, |keys| keys.len());
        assert_eq!(count(format!("ssh-ed25519 {KEY} root@a\r\n")), 1);
        assert_eq!(count(format!("# a:22 SSH-2.0\na ssh-ed25519 {KEY}\n[a]:23 ssh-ed25519 {KEY}")), 2);
        assert_eq!(count(format!("@revoked a ssh-ed25519 {KEY}")), 0);
        assert_eq!(count("SHA256:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU".into()), 0);
    }
}
