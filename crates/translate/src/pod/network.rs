//! Points a physical pod at the computing cluster's API server and DNS.

use serde_json::{Value, json};

use super::{CONTAINER_LISTS, VirtualPod};
use crate::json;

const API_NAME: &str = "kubernetes.default.svc";
const MAX_NAME_SERVERS: usize = 3;
const MAX_SEARCH_DOMAINS: usize = 32;

/// Where pods in the worker find the computing cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    pub api_address: String,
    pub api_port: u64,
    /// Whether the API server's certificate can be expected to list `api_address`.
    pub api_address_is_certified: bool,
    pub dns_address: String,
}

pub(super) fn redirect(pod: &VirtualPod, spec: &mut Value, routes: &Routes, cluster_domain: &str) {
    let names = [API_NAME, "kubernetes.default", "kubernetes", &format!("{API_NAME}.{cluster_domain}")];
    let alias = json!({ "ip": routes.api_address, "hostnames": names });
    let aliases: Value = json::items(&spec["hostAliases"]).chain([&alias]).cloned().collect();
    json::set(spec, "hostAliases", aliases);

    for list in CONTAINER_LISTS {
        json::items_mut(spec, list).for_each(|container| add_api_variables(container, routes));
    }
    json::set(spec, "enableServiceLinks", false);

    let uses_cluster_dns = match pod.spec["dnsPolicy"].as_str().unwrap_or("ClusterFirst") {
        "ClusterFirst" => pod.spec["hostNetwork"] != true,
        policy => policy == "ClusterFirstWithHostNet",
    };
    if uses_cluster_dns {
        json::set(spec, "dnsPolicy", "None");
        json::set(spec, "dnsConfig", dns_config(pod, &routes.dns_address, cluster_domain));
    }
}

/// Sets the eight `KUBERNETES_*` variables. Otherwise the worker's kubelet would set them for its own cluster.
fn add_api_variables(container: &mut Value, routes: &Routes) {
    let host = if routes.api_address_is_certified { &routes.api_address } else { API_NAME };
    let port = routes.api_port.to_string();
    let url = if host.contains(':') { format!("tcp://[{host}]:{port}") } else { format!("tcp://{host}:{port}") };
    let variables = [
        ("KUBERNETES_SERVICE_HOST", host),
        ("KUBERNETES_SERVICE_PORT", &port),
        ("KUBERNETES_SERVICE_PORT_HTTPS", &port),
        ("KUBERNETES_PORT", &url),
        ("KUBERNETES_PORT_443_TCP", &url),
        ("KUBERNETES_PORT_443_TCP_ADDR", host),
        ("KUBERNETES_PORT_443_TCP_PORT", &port),
        ("KUBERNETES_PORT_443_TCP_PROTO", "tcp"),
    ];
    // Ours come first, so that the user's variables can both refer to them and replace them.
    let own = json::take(container, "env");
    let missing = variables.into_iter().filter(|(name, _)| json::find(&own, "name", name).is_null());
    let added = missing.map(|(name, value)| json!({ "name": name, "value": value }));
    json::set(container, "env", added.chain(json::items(&own).cloned()).collect::<Value>());
}

/// The DNS configuration that a kubelet would build from `ClusterFirst` and the pod's own `dnsConfig`.
fn dns_config(pod: &VirtualPod, server: &str, cluster_domain: &str) -> Value {
    let own = &pod.spec["dnsConfig"];
    let merge = |first: &[&str], field: &str, max: usize| {
        let mut merged = Vec::new();
        for entry in first.iter().copied().chain(json::items(&own[field]).map(json::text)) {
            if !merged.contains(&entry) && merged.len() < max {
                merged.push(entry);
            }
        }
        json!(merged)
    };
    let services = format!("svc.{cluster_domain}");
    let ndots =
        json::find(&own["options"], "name", "ndots").is_null().then(|| json!({ "name": "ndots", "value": "5" }));
    json!({
        "nameservers": merge(&[server], "nameservers", MAX_NAME_SERVERS),
        "searches": merge(&[&format!("{}.{services}", pod.id.namespace), &services, cluster_domain], "searches", MAX_SEARCH_DOMAINS),
        "options": ndots.into_iter().chain(json::items(&own["options"]).cloned()).collect::<Value>(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{routes, virtual_pod};

    fn redirected(spec: Value) -> Value {
        let pod = virtual_pod(json!({ "spec": spec }));
        let mut spec = pod.spec.clone();
        redirect(&pod, &mut spec, &routes(), "example.org");
        spec
    }

    #[test]
    fn keeps_the_users_dns_settings_aliases_and_variables() {
        let spec = redirected(json!({
            "dnsConfig": { "nameservers": ["1.1.1.1", "2.2.2.2", "3.3.3.3"], "searches": ["example.org", "corp"], "options": [{ "name": "ndots", "value": "2" }] },
            "hostAliases": [{ "ip": "10.1.1.1", "hostnames": ["db"] }],
            "containers": [{ "env": [{ "name": "KUBERNETES_SERVICE_PORT", "value": "1" }] }],
        }));
        let expected = json!({
            "nameservers": ["10.0.0.10", "1.1.1.1", "2.2.2.2"],
            "searches": ["team.svc.example.org", "svc.example.org", "example.org", "corp"],
            "options": [{ "name": "ndots", "value": "2" }],
        });
        assert_eq!(spec["dnsConfig"], expected);
        assert_eq!([&spec["hostAliases"][0]["ip"], &spec["hostAliases"][1]["ip"]], ["10.1.1.1", "10.0.0.1"]);
        let variable = |name| &json::find(&spec["containers"][0]["env"], "name", name)["value"];
        assert_eq!([variable("KUBERNETES_SERVICE_HOST"), variable("KUBERNETES_SERVICE_PORT")], [API_NAME, "1"]);
    }

    #[test]
    fn only_cluster_dns_is_redirected() {
        for (policy, host_network, expected) in [
            ("ClusterFirst", false, "None"),
            ("ClusterFirst", true, "ClusterFirst"),
            ("ClusterFirstWithHostNet", true, "None"),
            ("Default", false, "Default"),
        ] {
            assert_eq!(redirected(json!({ "dnsPolicy": policy, "hostNetwork": host_network }))["dnsPolicy"], expected);
        }
    }
}
