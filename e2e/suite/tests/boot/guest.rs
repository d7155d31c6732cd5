//! The lab's virtual machines. Each test has a number of its own.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::prelude::*;

/// What systemd, cloud-init and kubeadm print when they give up.
const FAILURES: [&str; 4] = ["Failed to start ", "Failed to run module", "error execution phase", "ordering cycle"];

/// Loses its power when dropped. If its test failed, it first prints the end of its console.
pub struct Guest(pub u8);

impl Guest {
    #[track_caller]
    pub fn create(number: u8) -> Self {
        let guest = Self(number);
        guest.command("create").succeeds();
        guest
    }

    pub fn command(&self, verb: &str) -> Program {
        Program::new(&format!("bash e2e/lab/guests.sh {verb} {}", self.0))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        lab::folder().join(format!("guest{}/{name}", self.0))
    }

    pub fn address(&self) -> String {
        lab::address(&format!("0.{}", self.0))
    }

    pub fn mac_address(&self) -> String {
        format!("52:54:00:00:00:{}", self.0)
    }

    /// The example, with the guest's addresses and the lab's gateway.
    pub fn network_data(&self) -> String {
        example("network-data.json")
            .replace("52:54:00:12:34:56", &self.mac_address())
            .replace("192.0.2.21", &self.address())
            .replace("192.0.2.1", &lab::address("0.1"))
    }

    /// The path and the text of a file that gives its pods the range which the lab routes to it.
    pub fn pod_network(&self) -> (&'static str, String) {
        let subnet = lab::address(&format!("{}.0/24", self.0));
        let ipam = json!({ "type": "host-local", "subnet": subnet, "routes": [{ "dst": "0.0.0.0/0" }] });
        let plugin = json!({ "type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": ipam });
        let settings = json!({ "cniVersion": "0.4.0", "name": "lab", "plugins": [plugin] });
        ("/etc/cni/net.d/10-lab.conflist", settings.to_string())
    }

    /// The kernel's messages and the journal, of every boot so far.
    pub fn console(&self) -> String {
        let log = lab::folder().join(format!("logs/guest{}-console.log", self.0));
        String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
    }

    /// Fails if its QEMU or libvirt was started and has ended, so that nothing waits for a dead machine.
    #[track_caller]
    pub fn assert_not_dead(&self) {
        let record = fs::read_to_string(lab::folder().join(format!("processes/guest{}-qemu", self.0)));
        if let Some((leader, _)) = record.unwrap_or_default().split_once(' ') {
            assert!(Path::new("/proc").join(leader).exists(), "guest{} has ended: see its log in the lab", self.0);
        }
    }

    /// Waits until the console has shown a text that many times, and fails at once if it shows a failure.
    #[track_caller]
    pub fn until_logged(&self, text: &str, times: usize) {
        let count = || {
            self.assert_not_dead();
            let console = self.console();
            assert_eq!(console.lines().find(|line| FAILURES.iter().any(|failure| line.contains(failure))), None);
            console.matches(text).count()
        };
        wait::until(&format!("{text:?} on the console"), count, |count| *count >= times);
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let console = self.console();
            let lines: Vec<_> = console.lines().collect();
            println!("{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
        let _ = self.command("kill").attempt();
    }
}
