//! Where a group's machines come from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LocalRef;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    { "rule": "has(self.ssh) != has(self.ironic)", "message": "set exactly one of ssh and ironic" },
    { "rule": "has(self.ssh) == has(oldSelf.ssh)", "message": "the kind of provider cannot change: create another group" },
]))]
pub struct ProviderSpec {
    /// Existing hosts, which are joined and reset over SSH.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh: Option<SshPool>,
    /// Bare metal that OpenStack Ironic deploys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ironic: Option<IronicPool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SshPool {
    /// The Secret whose key `ssh-privatekey` holds a private key without a passphrase.
    pub credential_secret_ref: LocalRef,
    /// Who logs in. Anyone but `root` (the default) needs `sudo` without a password.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[!-~]+$"))]
    pub user: Option<String>,
    /// The pool. Groups may share hosts. The machine on a host that leaves the list is replaced as in a rollout.
    #[schemars(length(max = 1000))]
    pub hosts: Vec<SshHost>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SshHost {
    /// The host's IP address or DNS name.
    #[schemars(length(min = 1, max = 253))]
    pub address: String,
    /// The port of its SSH server. Default: 22.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// Its public host key, as in its `.pub` file or a line of `ssh-keyscan`. No other key is accepted.
    #[schemars(length(min = 1, max = 4096))]
    pub host_key: String,
    /// Further IP addresses and DNS names that its kubelet's serving certificate may have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(min = 1, max = 253)))]
    pub node_addresses: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IronicPool {
    /// The URL of Ironic's API, such as `https://ironic.example:6385`. It must offer version 1.56 or later.
    #[schemars(length(max = 300), pattern(r"^https?://[^\s@?#]+$"))]
    pub endpoint: String,
    /// The Secret whose keys `username` and `password` are sent as HTTP basic authentication. Absent means none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential_secret_ref: Option<LocalRef>,
    /// The Secret whose key `ca.crt` holds the CAs that may sign Ironic's certificate. Needed with `https`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<LocalRef>,
    /// The resource class of the Ironic nodes to take.
    #[schemars(length(min = 1, max = 80))]
    pub resource_class: String,
    /// Traits that those nodes must have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50), inner(length(min = 1, max = 255)))]
    pub traits: Vec<String>,
}
