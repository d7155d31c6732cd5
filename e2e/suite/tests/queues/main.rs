//! The real Kueue, and namespaces that opt in, in a busy lab with real nodes.
//!
//! The tests change the binding and the policy, so they run one at a time.

#![cfg(test)]

mod kueue;
mod opt_in;

mod prelude {
    pub use kubeocean_e2e::{
        calendar,
        install::{self, FIRST, SYSTEM},
        namespace::{requesting, template},
        nodes::*,
        prelude::*,
        wait,
    };

    /// The tutorial's end, with no leased pod, whatever the test before left.
    pub fn start() {
        static INSTALLED: std::sync::Once = std::sync::Once::new();
        INSTALLED.call_once(|| install::computing_chart(""));
        FIRST.lend();
        eventually_eq!(FIRST.made("pods").len(), 0);
    }

    /// Changes the policy so that its only window is hours away, and waits until the vnodes show that.
    pub fn close_window(spec: Value) {
        let later = calendar::hour_from(calendar::next_minute(6 * 3600));
        FIRST.set_policy(merged(spec, json!({ "timeWindows": [later] })));
        let is_closed = |vnode: &Value| vnode.taints().iter().any(|taint| taint.contains("out-of-time-windows"));
        eventually!(FIRST.vnodes().iter().all(is_closed));
    }

    pub fn is_unschedulable(pod: &Value) -> bool {
        pod.condition("PodScheduled")["reason"] == "Unschedulable"
    }
}
