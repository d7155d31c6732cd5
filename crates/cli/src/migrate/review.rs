//! Where this kubeocean would decide otherwise than the Go one.

use kubeocean_api::names::PRIORITY_CLASS;
use kubeocean_leasing::{Quantity, policy::Policy};
use kubeocean_runtime::Binding;
use kubeocean_translate::{
    json,
    pod::{VirtualPod, references},
};
use serde_json::Value;

/// What the Pod Security level `baseline` lets a container add.
const BASELINE_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

pub fn lease_changes(binding: &Binding, policies: &[Value]) -> Vec<String> {
    let mut ours: Vec<_> = policies.iter().filter(|policy| policy["spec"]["cluster"] == binding.name()).collect();
    ours.sort_by_key(|policy| ["creationTimestamp", "name"].map(|field| json::text(&policy["metadata"][field])));
    let mut changes = Vec::new();
    for (index, policy) in ours.iter().enumerate() {
        let (name, spec) = (json::text(&policy["metadata"]["name"]), &policy["spec"]);
        let mut note = |change: &str| changes.push(format!("{name}: {change}"));
        if json::items(&spec["timeWindows"]).next().is_some() && spec["timeZone"].is_null() {
            note("its windows will be in UTC, not in the zone of the syncer's host. Set spec.timeZone");
        }
        for limit in json::items(&spec["resourceLimits"]) {
            let is_zero = |value: &Value| *value == 0 || json::text(value).parse() == Ok(Quantity::ZERO);
            for field in ["quantity", "percent"].into_iter().filter(|field| is_zero(&limit[field])) {
                note(&format!(
                    "{field} 0 of {} will lend nothing, where it meant no cap. Remove it",
                    json::text(&limit["resource"])
                ));
            }
        }
        if index == 0 && ours.len() > 1 && spec["scope"].is_null() {
            note(
                "as the oldest of several, it alone will take effect. Set spec.scope: Node to go on choosing node by node",
            );
        }
        if let Err(invalid) = Policy::read(name, jiff::Timestamp::MIN, spec).terms {
            note(&format!("it will fail, and close its vnodes: {invalid}"));
        }
    }
    let class = binding.0.spec.priority_class();
    if class != PRIORITY_CLASS {
        changes.push(format!(
            "{}: new pods need the PriorityClass {class} in the worker chart's allowedPriorityClasses",
            binding.name()
        ));
    }
    changes
}

/// By the worker chart's default fences. It knows the common breaches of Pod Security, not all.
pub fn refusal(pod: &VirtualPod, allows_storage: bool) -> Option<String> {
    let spec = &pod.spec;
    if let Err(refusal) = references::rename(&pod.id, &mut spec.clone(), allows_storage) {
        return Some(refusal.to_string());
    }
    let containers = || ["initContainers", "containers"].into_iter().flat_map(|list| json::items(&spec[list]));
    let mut added =
        containers().flat_map(|container| json::items(&container["securityContext"]["capabilities"]["add"]));
    let breaches = [
        ("host namespaces", ["hostNetwork", "hostPID", "hostIPC"].iter().any(|field| spec[field] == true)),
        ("hostPath volumes", json::items(&spec["volumes"]).any(|volume| volume["hostPath"].is_object())),
        ("privileged containers", containers().any(|container| container["securityContext"]["privileged"] == true)),
        (
            "host ports",
            containers()
                .flat_map(|container| json::items(&container["ports"]))
                .any(|port| port["hostPort"].as_u64() > Some(0)),
        ),
        ("added capabilities", added.any(|name| !BASELINE_CAPABILITIES.contains(&json::text(name)))),
    ];
    let found: Vec<_> = breaches.iter().filter(|(_, is_so)| *is_so).map(|(what, _)| *what).collect();
    (!found.is_empty())
        .then(|| format!("{} need the worker chart's namespace.podSecurity=privileged", found.join(" and ")))
}
