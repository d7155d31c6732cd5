//! Leasing, end to end: kubeocean is installed through its charts into a busy lab with real kubelets and two workers.
//!
//! Tests take [`turns`], so give them more threads than there are tests. Those marked `ignore` are the long ones.

#![cfg(test)]

mod autoscaling;
mod bindings;
mod closing;
mod commands;
mod idling;
mod in_use;
mod installation;
mod lending;
mod monitoring;
mod outages;
mod parity;
mod proxier;
mod reclaiming;
mod schema;
mod turns;

mod prelude {
    pub use kubeocean_e2e::{
        busy,
        install::{self, FIRST, Lender, MOUNT, POLICY, SECOND, SYSTEM},
        namespace::{IDLE, IMAGE, template},
        nodes::*,
        prelude::*,
        wait, web,
    };

    pub(crate) use crate::turns;

    pub const BINDINGS: &str = "clusterbindings";
    pub const POLICIES: &str = "resourceleasingpolicies";

    /// Changes to a pod's spec that give its container these requests.
    pub fn requesting(requests: Value) -> Value {
        json!({ "containers": [{ "resources": { "requests": requests } }] })
    }

    /// Changes to a pod's spec that make it run a script once.
    pub fn script(text: &str) -> Value {
        json!({ "restartPolicy": "Never", "containers": [{ "command": ["sh", "-c", text] }] })
    }

    #[track_caller]
    pub fn assert_contains(text: &str, expected: &str) {
        assert!(text.contains(expected), "{expected:?} is not in {text:?}");
    }

    /// Checks that a pod is the one that was started, and has run ever since.
    #[track_caller]
    pub fn assert_undisturbed(pod: &Value) {
        let now = COMPUTING.until("pods", &pod.key(), |now| now.uid() != pod.uid() || now.is("Ready"));
        let life = |pod: &Value| {
            let container = &pod["status"]["containerStatuses"][0];
            json!([pod.uid(), pod["metadata"]["deletionTimestamp"], container["containerID"], container["state"]])
        };
        assert_eq!(life(&now), life(pod));
    }
}
