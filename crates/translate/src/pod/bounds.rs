//! The owner's caps on a physical pod's grace period, deadline and limits. The worker's own kubelet enforces them.

use jiff::Timestamp;
use kubeocean_leasing::{
    Quantity, Resources,
    resources::{CPU, MEMORY},
};
use serde_json::{Value, json};

use super::{CONTAINER_LISTS, Refusal};
use crate::json;

/// Caps every wait that could keep a pod on the node after it was told to stop.
pub(super) fn cap_grace(spec: &mut Value, max_seconds: i64) {
    const GRACE: &str = "terminationGracePeriodSeconds";
    json::set(spec, GRACE, spec[GRACE].as_i64().unwrap_or(30).min(max_seconds));
    let probes = ["livenessProbe", "startupProbe"].map(|probe| format!("/{probe}/{GRACE}"));
    // The API server refuses a sleep that is longer than the grace.
    let sleeps = ["preStop", "postStart"].map(|hook| format!("/lifecycle/{hook}/sleep/seconds"));
    for list in CONTAINER_LISTS {
        for container in json::items_mut(spec, list) {
            for (pointer, max_seconds) in probes
                .iter()
                .map(|probe| (probe, max_seconds.max(1)))
                .chain(sleeps.iter().map(|sleep| (sleep, max_seconds)))
            {
                if let Some(seconds) =
                    container.pointer_mut(pointer).filter(|seconds| seconds.as_i64() > Some(max_seconds))
                {
                    *seconds = max_seconds.into();
                }
            }
        }
    }
}

/// The `activeDeadlineSeconds` of a pod that started at `start`: its own, or less so that it ends by `ends_at`.
pub(super) fn deadline(spec: &Value, start: Timestamp, ends_at: Option<Timestamp>) -> Option<i64> {
    let leased = ends_at.map(|end| (end.as_second() - start.as_second()).clamp(1, i32::MAX.into()));
    spec["activeDeadlineSeconds"].as_i64().into_iter().chain(leased).min()
}

/// Makes the CPU and memory limits equal the requests, which must be there for the pod or for each container.
pub(super) fn limit_to_requests(spec: &mut Value) -> Result<(), Refusal> {
    let limit = |pod_or_container: &mut Value, resource: &str| {
        let request = pod_or_container["resources"]["requests"][resource].clone();
        let is_set = Resources::from_json(&json!({ resource: request }), Quantity::ZERO).get(resource) > Quantity::ZERO;
        if let Some(resources) = pod_or_container.get_mut("resources") {
            let mut limits = Value::from(json::fields(&resources["limits"]));
            json::set(&mut limits, resource, is_set.then_some(request));
            json::set(resources, "limits", limits);
        }
        is_set
    };
    for resource in [CPU, MEMORY] {
        let pod_is_limited = limit(spec, resource);
        // Ephemeral containers can have no resources. They share the pod's.
        for list in ["initContainers", "containers"] {
            for (index, container) in json::items_mut(spec, list).enumerate() {
                if !limit(container, resource) && !pod_is_limited {
                    let field = format!("spec.{list}[{index}].resources.requests.{resource}");
                    return Err(Refusal::new(field, "is required, since the owner's policy has enforceLimits"));
                }
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::now;

    #[test]
    fn limits_become_the_requests() {
        let both = json!({ "cpu": "1", "memory": "1Gi" });
        let pod_or_container =
            |requests: &Value, limits: Value| json!({ "resources": { "requests": requests, "limits": limits } });
        let mut spec =
            json!({ "containers": [pod_or_container(&both, json!({ "cpu": "8", "example.com/gpu": "1" }))] });
        limit_to_requests(&mut spec).unwrap();
        assert_eq!(
            spec["containers"][0],
            pod_or_container(&both, json!({ "cpu": "1", "memory": "1Gi", "example.com/gpu": "1" }))
        );

        let mut spec = json!({ "resources": { "requests": both }, "containers": [{}] });
        limit_to_requests(&mut spec).unwrap();
        assert_eq!((&spec["resources"]["limits"], &spec["containers"][0]), (&both, &json!({})));

        for (mut spec, field) in [
            (json!({ "containers": [{}] }), "spec.containers[0].resources.requests.cpu"),
            (
                json!({ "containers": [pod_or_container(&json!({ "cpu": "1", "memory": "0" }), json!({}))] }),
                "spec.containers[0].resources.requests.memory",
            ),
            (
                json!({ "initContainers": [{}], "containers": [pod_or_container(&both, json!({}))] }),
                "spec.initContainers[0].resources.requests.cpu",
            ),
        ] {
            assert_eq!(limit_to_requests(&mut spec).unwrap_err().field, field);
        }
    }

    #[test]
    fn the_earlier_of_two_deadlines_counts() {
        for (own, left, expected) in [
            (None, None, None),
            (Some(50), None, Some(50)),
            (None, Some(90), Some(90)),
            (Some(50), Some(90), Some(50)),
            (Some(500), Some(90), Some(90)),
            (None, Some(-5), Some(1)),
        ] {
            let ends_at = left.map(|left| now() + jiff::SignedDuration::from_secs(left));
            assert_eq!(
                deadline(&json!({ "activeDeadlineSeconds": own }), now(), ends_at),
                expected,
                "{own:?} {left:?}"
            );
        }
    }
}
