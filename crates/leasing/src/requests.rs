//! What a pod takes from its node, counted as kube-scheduler counts it.

use serde_json::Value;

use crate::{
    Quantity, Resources,
    resources::{PODS, unit},
};

/// The requests of an unfinished pod, with one `pods`.
pub fn of_pod(spec: &Value, status: &Value) -> Resources {
    let resize_refused = status["resize"] == "Infeasible"
        || items(&status["conditions"])
            .any(|condition| condition["type"] == "PodResizePending" && condition["reason"] == "Infeasible");
    let container = |container: &Value, statuses: &str| {
        let actual = items(&status[statuses]).find(|actual| actual["name"] == container["name"]);
        held_by(container, actual.unwrap_or(&Value::Null), resize_refused)
    };

    let mut sidecars = Resources::default();
    let mut peak_of_init = Resources::default();
    for init in items(&spec["initContainers"]) {
        if init["restartPolicy"] == "Always" {
            sidecars.add(&container(init, "initContainerStatuses"));
        } else {
            // An ordinary init container runs beside the sidecars that were started before it.
            let mut meanwhile = list(&init["resources"]["requests"]);
            meanwhile.add(&sidecars);
            peak_of_init.raise_to(&meanwhile);
        }
    }

    let mut total = sidecars;
    for main in items(&spec["containers"]) {
        total.add(&container(main, "containerStatuses"));
    }
    total.raise_to(&peak_of_init);
    let of_whole_pod = held_by(spec, status, resize_refused);
    for (name, _) in list(&spec["resources"]["requests"]).iter() {
        total.set(name, of_whole_pod.get(name));
    }
    total.add(&list(&spec["overhead"]));
    total.set(PODS, Quantity::ONE);
    Resources::from_iter(total.iter().map(|(name, amount)| (name.to_owned(), amount.round_up(unit(name))))).shared()
}

/// During a resize, a container or a whole pod counts with the largest of its desired, allocated and actual requests.
fn held_by(spec: &Value, actual: &Value, resize_refused: bool) -> Resources {
    let wanted = list(&spec["resources"]["requests"]);
    if actual["resources"].is_null() {
        return wanted;
    }
    let mut held = list(&actual["resources"]["requests"]);
    held.raise_to(&list(&actual["allocatedResources"]));
    if !resize_refused {
        held.raise_to(&wanted);
    }
    held
}

fn list(list: &Value) -> Resources {
    Resources::from_json(list, Quantity::MAX)
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::resources;

    fn cpu(amount: &str) -> Value {
        json!({ "name": "app", "resources": { "requests": { "cpu": amount } } })
    }

    fn sidecar(amount: &str) -> Value {
        json!({ "restartPolicy": "Always", "resources": { "requests": { "cpu": amount } } })
    }

    #[test]
    fn counts_a_spec_as_the_scheduler_does() {
        for (case, spec, expected) in [
            ("containers add up", json!({ "containers": [cpu("1"), cpu("500m")] }), "1500m"),
            ("small init", json!({ "initContainers": [cpu("1"), cpu("1")], "containers": [cpu("1500m")] }), "1500m"),
            ("large init", json!({ "initContainers": [cpu("3"), cpu("2")], "containers": [cpu("1")] }), "3"),
            ("sidecar", json!({ "initContainers": [sidecar("1")], "containers": [cpu("2")] }), "3"),
            (
                "init after sidecar",
                json!({ "initContainers": [sidecar("1"), cpu("4")], "containers": [cpu("1")] }),
                "5",
            ),
            (
                "init before sidecar",
                json!({ "initContainers": [cpu("4"), sidecar("1")], "containers": [cpu("1")] }),
                "4",
            ),
            ("overhead", json!({ "containers": [cpu("1")], "overhead": { "cpu": "250m" } }), "1250m"),
            (
                "pod level",
                json!({ "containers": [cpu("1")], "resources": { "requests": { "cpu": "2" } }, "overhead": { "cpu": "1" } }),
                "3",
            ),
            ("finer than a millicore", json!({ "containers": [cpu("100u")] }), "1m"),
        ] {
            assert_eq!(of_pod(&spec, &Value::Null), resources(&format!("cpu={expected},pods=1")), "{case}");
        }
    }

    #[test]
    fn a_resize_holds_the_larger_amount_unless_it_was_refused() {
        let running = json!([{ "name": "app", "resources": { "requests": { "cpu": "2" } } }]);
        let refused = json!([{ "type": "PodResizePending", "reason": "Infeasible" }]);
        for (wanted, conditions, expected) in [("1", json!([]), "2"), ("3", json!([]), "3"), ("99", refused, "2")] {
            let status = json!({ "containerStatuses": running, "conditions": conditions });
            let counted = of_pod(&json!({ "containers": [cpu(wanted)] }), &status);
            assert_eq!(counted.get("cpu").decimal(), expected, "resized to {wanted}");
        }
    }

    #[test]
    fn so_does_a_resize_of_the_whole_pod() {
        let refused = json!([{ "type": "PodResizePending", "reason": "Infeasible" }]);
        for (wanted, allocated, conditions, expected) in [
            ("1", "1", json!([]), "2"),
            ("1", "4", json!([]), "4"),
            ("3", "2", json!([]), "3"),
            ("99", "2", refused, "2"),
        ] {
            let spec = json!({ "resources": { "requests": { "cpu": wanted } }, "containers": [cpu("500m")] });
            let status = json!({
                "resources": { "requests": { "cpu": "2", "memory": "1Gi" } },
                "allocatedResources": { "cpu": allocated }, "conditions": conditions,
            });
            assert_eq!(of_pod(&spec, &status), resources(&format!("cpu={expected},pods=1")), "resized to {wanted}");
        }
    }
}
