//! The address and port of an SSH host, in one canonical form.

use std::{fmt, net::IpAddr};

use kubeocean_api::nodegroup::provider::SshHost;

/// Where a host listens. Two entries with the same target are the same host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub address: String,
    pub port: u16,
}

impl Target {
    pub fn of(host: &SshHost) -> Self {
        let written = host.address.trim();
        let (address, port) = split_port(written).unwrap_or((written, 22));
        Self { address: canonical_address(address), port: host.port.unwrap_or(port) }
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

fn split_port(written: &str) -> Option<(&str, u16)> {
    // The last group of a bare IPv6 address is not a port.
    if written.parse::<IpAddr>().is_ok() {
        return None;
    }
    let (address, port) = written.rsplit_once(':')?;
    Some((address, port.parse().ok()?))
}

/// Returns the same text for every spelling of an IP address or a DNS name.
pub fn canonical_address(address: &str) -> String {
    let address = address.trim().trim_matches(['[', ']']).trim_end_matches('.');
    address
        .parse::<IpAddr>()
        .map_or_else(|_| address.to_ascii_lowercase(), |address| address.to_canonical().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_spellings_of_an_address_are_accepted() {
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
}
