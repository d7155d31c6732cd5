//! Assertions that several suites make.

use serde_json::{Value, json};

use crate::{cluster::Cluster, lab::COMPUTING, object::Fields};

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in {text:?}");
}

/// Checks that a pod is the one that was started, and has run ever since.
#[track_caller]
pub fn assert_undisturbed(pod: &Value) {
    assert_undisturbed_in(&COMPUTING, pod);
}

#[track_caller]
pub fn assert_undisturbed_in(cluster: &Cluster, pod: &Value) {
    let now = cluster.until("pods", &pod.key(), |now| now.uid() != pod.uid() || now.is("Ready"));
    let life = |pod: &Value| {
        let container = &pod["status"]["containerStatuses"][0];
        json!([pod.uid(), pod["metadata"]["deletionTimestamp"], container["containerID"], container["state"]])
    };
    assert_eq!(life(&now), life(pod));
}
