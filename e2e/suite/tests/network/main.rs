//! Services, NetworkPolicies and isolated bindings, in a busy lab whose nodes enforce policies.
//!
//! The tests change the installation, so they run one at a time. The owner denies its own pod and Service ranges.

#![cfg(test)]

mod fence;
mod isolated;
mod policies;
mod services;
mod spark;

mod prelude {
    pub use kubeocean_e2e::{
        install::{self, FIRST, MOUNT, SYSTEM},
        namespace::template,
        nodes::*,
        prelude::*,
        wait, web,
    };

    pub const BINDINGS: &str = "clusterbindings";

    pub fn denied_ranges() -> [String; 3] {
        ["21.0/24", "22.0/24", "200.0/24"].map(lab::address)
    }

    /// Upgrades the worker chart with the denied ranges and these options.
    pub fn worker_chart(options: &str) {
        FIRST.chart(&format!("--set networkPolicy.deniedCIDRs={{{}}} {options}", denied_ranges().join(",")));
    }

    /// The tutorial's end, with no leased pod, whatever the test before left.
    pub fn start() {
        static INSTALLED: std::sync::Once = std::sync::Once::new();
        INSTALLED.call_once(|| install::computing_chart(""));
        FIRST.lend();
        worker_chart("");
        eventually_eq!(FIRST.made("pods").len(), 0);
    }

    pub fn address(pod: &Value) -> &str {
        pod["status"]["podIP"].text()
    }
}
