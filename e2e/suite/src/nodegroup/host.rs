//! The lab's bare hosts. Each test has numbers of its own.

use std::{fs, path::PathBuf};

use super::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Host(pub u8);

impl Host {
    #[track_caller]
    pub fn boot(number: u8) -> Self {
        Self(number).command("boot").succeeds();
        Self(number)
    }

    pub fn command(self, verb: &str) -> Program {
        Program::new(&format!("bash e2e/lab/machines.sh {verb} {}", self.0))
    }

    pub fn address(self) -> String {
        lab::address(&format!("0.{}", self.0))
    }

    /// `lib` and `log` are its folders in /var, and `kubernetes` is the one in /etc.
    pub fn file(self, path: &str) -> PathBuf {
        lab::folder().join(format!("worker/host{}/{path}", self.0))
    }

    /// A file of the Ironic and the Keystone that run at this host's address.
    pub fn service_file(self, name: &str) -> PathBuf {
        lab::folder().join(format!("host{}/{name}", self.0))
    }

    /// Returns a file's text, which is empty if the file does not exist.
    pub fn read(self, path: &str) -> String {
        fs::read_to_string(self.file(path)).unwrap_or_default()
    }

    /// Returns the host's entry for `provider.ssh.hosts`.
    pub fn entry(self) -> Value {
        json!({ "address": self.address(), "hostKey": self.read("ed25519.pub") })
    }

    /// Returns the UID of the machine that has claimed the host.
    pub fn holder(self) -> Option<String> {
        fs::read_link(self.file("lib/kubeocean/claim")).ok().map(|uid| uid.display().to_string())
    }

    pub fn of(machine: &Value) -> Self {
        Self(machine["status"]["host"]["name"].text().strip_prefix("host").unwrap().parse().unwrap())
    }

    #[track_caller]
    pub fn assert_clean(self) {
        let left = fs::read_dir(self.file("lib/kubeocean")).into_iter().flatten().map(|entry| entry.unwrap().path());
        assert_eq!(left.collect::<Vec<_>>(), Vec::<PathBuf>::new());
        assert_eq!(self.read("kubernetes/kubelet.conf"), "");
    }
}
