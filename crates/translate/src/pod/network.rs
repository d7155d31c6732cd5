//! Points a physical pod at the computing cluster's API server and DNS.

use serde_json::{Value, json};

use super::{CONTAINER_LISTS, VirtualPod, variables};
use crate::json;

const API_NAME: &str = "kubernetes.default.svc";
pub(super) const MAX_NAME_SERVERS: usize = 3;
const MAX_SEARCH_DOMAINS: usize = 32;
/// For all search domains, with a space between each two.
const MAX_SEARCH_BYTES: usize = 2048;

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
    let name = add_api_alias(pod, spec, &routes.api_address, cluster_domain);
    let host = if routes.api_address_is_certified { &routes.api_address } else { &name };
    set_api_variables(spec, Some((host, routes.api_port)));
    if uses_cluster_dns(pod) {
        json::set(spec, "dnsPolicy", "None");
        json::set(spec, "dnsConfig", dns_config(pod, &routes.dns_address, cluster_domain));
    }
}

/// Makes the API server's names lead to an address, and returns one of them.
pub(super) fn add_api_alias(pod: &VirtualPod, spec: &mut Value, address: &str, cluster_domain: &str) -> String {
    let names = api_names(pod, cluster_domain);
    let alias = (!names.is_empty()).then(|| json!({ "ip": address, "hostnames": names }));
    let aliases: Value = json::items(&spec["hostAliases"]).cloned().chain(alias).collect();
    json::set(spec, "hostAliases", aliases);
    names.into_iter().next().unwrap_or_else(|| API_NAME.to_owned())
}

/// Replaces the variables of the worker's kubelet with those for this host and port.
pub(super) fn set_api_variables(spec: &mut Value, server: Option<(&str, u64)>) {
    for list in CONTAINER_LISTS {
        json::items_mut(spec, list).for_each(|container| variables::add(container, server));
    }
    json::set(spec, "enableServiceLinks", false);
}

pub(super) fn uses_cluster_dns(pod: &VirtualPod) -> bool {
    match pod.spec["dnsPolicy"].as_str().unwrap_or("ClusterFirst") {
        "ClusterFirst" => pod.spec["hostNetwork"] != true,
        policy => policy == "ClusterFirstWithHostNet",
    }
}

/// The names that would lead the pod to the API server on a real node. `/etc/hosts` comes before DNS, so they must
/// not include one to which the pod or its namespace gives another meaning.
fn api_names(pod: &VirtualPod, cluster_domain: &str) -> Vec<String> {
    let default_domain = format!("default.svc.{cluster_domain}");
    let mut searches = json::items(&pod.spec["dnsConfig"]["searches"]).map(json::text);
    let searches_default =
        pod.id.namespace == "default" || searches.any(|domain| domain.trim_end_matches('.') == default_domain);
    let short = searches_default.then_some("kubernetes");
    let own_names = || json::items(&pod.spec["hostAliases"]).flat_map(|alias| json::items(&alias["hostnames"]));
    let host_name = pod.spec["hostname"].as_str().unwrap_or(&pod.id.name);
    let is_free = |name: &&str| *name != host_name && !own_names().any(|own| own == name);
    let full = format!("{API_NAME}.{cluster_domain}");
    [API_NAME, "kubernetes.default", &full].into_iter().chain(short).filter(is_free).map(str::to_owned).collect()
}

/// The DNS configuration that a kubelet would build from `ClusterFirst` and the pod's own `dnsConfig`.
fn dns_config(pod: &VirtualPod, server: &str, cluster_domain: &str) -> Value {
    let own = &pod.spec["dnsConfig"];
    let merge = |first: &[&str], field: &str, max: usize| {
        let mut merged = Vec::new();
        for entry in first.iter().copied().chain(json::items(&own[field]).map(json::text)) {
            let bytes = merged.iter().map(|earlier: &&str| earlier.len() + 1).sum::<usize>() + entry.len();
            if !merged.contains(&entry) && merged.len() < max && bytes <= MAX_SEARCH_BYTES {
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
    fn a_name_that_means_something_else_to_the_pod_does_not_lead_to_the_api_server() {
        let (long, own) =
            ("kubernetes.default kubernetes.default.svc.example.org", |name: &str| json!([{ "hostnames": [name] }]));
        for (namespace, spec, expected) in [
            ("team", json!({}), format!("{API_NAME} {long}")),
            ("default", json!({}), format!("{API_NAME} {long} kubernetes")),
            (
                "team",
                json!({ "dnsConfig": { "searches": ["default.svc.example.org."] } }),
                format!("{API_NAME} {long} kubernetes"),
            ),
            ("default", json!({ "hostAliases": own("kubernetes") }), format!("{API_NAME} {long}")),
            ("default", json!({ "hostname": "kubernetes" }), format!("{API_NAME} {long}")),
            ("team", json!({ "hostAliases": own(API_NAME) }), long.to_owned()),
        ] {
            let pod = virtual_pod(json!({ "metadata": { "namespace": namespace }, "spec": spec }));
            let mut spec = pod.spec.clone();
            redirect(&pod, &mut spec, &routes(), "example.org");
            let names: Vec<_> =
                json::items(&json::find(&spec["hostAliases"], "ip", "10.0.0.1")["hostnames"]).map(json::text).collect();
            assert_eq!(names.join(" "), expected);
            assert_eq!(json::find(&spec["containers"][0]["env"], "name", "KUBERNETES_SERVICE_HOST")["value"], names[0]);
        }
    }

    #[test]
    fn the_search_list_stays_as_short_as_an_api_server_demands() {
        let searches: Vec<_> = (0..8).map(|index| format!("{index:0250}")).collect();
        let spec = redirected(json!({ "dnsConfig": { "searches": searches } }));
        assert_eq!(json::items(&spec["dnsConfig"]["searches"]).count(), 3 + 7);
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
