//! A physical pod's DNS and API server where the worker cannot reach the computing cluster's network.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{
    VirtualPod,
    network::{MAX_NAME_SERVERS, add_api_alias, set_api_variables, uses_cluster_dns},
};
use crate::{json, network::NetworkTerms};

const HTTPS_PORT: u64 = 443;
/// A pod must have a name server. Lookups at this one fail at once.
const NO_RESOLVER: &str = "127.0.0.1";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IsolatedRoutes {
    /// The API server's host and port.
    api_server: Option<(String, u64)>,
    resolvers: Vec<IpAddr>,
}

impl IsolatedRoutes {
    /// `api_server` is a binding's `spec.apiServerAddress`, whose form the CRD has checked.
    pub fn new(api_server: Option<&str>, terms: &NetworkTerms) -> Self {
        let split = |address: &str| {
            let address = address.trim().trim_start_matches("https://").trim_end_matches('/');
            let with_port = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
            let (host, port) = with_port.unwrap_or((address, HTTPS_PORT));
            (host.trim_matches(['[', ']']).to_owned(), port)
        };
        Self { api_server: api_server.map(split), resolvers: terms.resolvers.clone() }
    }

    /// Whether the pod wants a resolver, and neither the owner nor the pod names one.
    pub fn lacks_resolver(&self, pod: &VirtualPod) -> bool {
        uses_cluster_dns(pod) && self.resolvers.is_empty() && pod.spec["dnsConfig"]["nameservers"][0].is_null()
    }
}

pub(super) fn redirect(pod: &VirtualPod, spec: &mut Value, routes: &IsolatedRoutes, cluster_domain: &str) {
    let server = routes.api_server.as_ref().map(|(host, port)| match host.parse::<IpAddr>() {
        // Every API server's certificate has the name, and few have the address of a load balancer.
        Ok(_) => (add_api_alias(pod, spec, host, cluster_domain), *port),
        Err(_) => (host.clone(), *port),
    });
    set_api_variables(spec, server.as_ref().map(|(host, port)| (host.as_str(), *port)));
    if !uses_cluster_dns(pod) {
        return;
    }
    let mut config = Value::from(json::fields(&pod.spec["dnsConfig"]));
    let mut servers: Vec<_> = routes.resolvers.iter().map(|address| json!(address)).collect();
    servers
        .extend(json::items(&config["nameservers"]).filter(|own| !servers.contains(own)).cloned().collect::<Vec<_>>());
    servers.extend(servers.is_empty().then(|| NO_RESOLVER.into()));
    servers.truncate(MAX_NAME_SERVERS);
    json::set(&mut config, "nameservers", servers);
    // With such a search domain, `db.prod` could mean a Service of the owner's.
    let is_of_a_cluster = |domain: &&Value| {
        let domain = format!(".{}", json::text(domain).trim_end_matches('.').to_ascii_lowercase());
        [cluster_domain, "cluster.local"].iter().any(|cluster| domain.ends_with(&format!(".{cluster}")))
    };
    let searches: Value = json::items(&config["searches"]).filter(|domain| !is_of_a_cluster(domain)).cloned().collect();
    json::set(&mut config, "searches", searches);
    json::set(spec, "dnsPolicy", "None");
    json::set(spec, "dnsConfig", config);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::virtual_pod;

    fn redirected(api_server: Option<&str>, resolvers: &str, spec: Value) -> Value {
        let routes =
            IsolatedRoutes::new(api_server, &NetworkTerms::read(&json!({ "data": { "resolvers": resolvers } })));
        let pod = virtual_pod(json!({ "spec": spec }));
        let mut spec = pod.spec.clone();
        redirect(&pod, &mut spec, &routes, "example.org");
        spec
    }

    #[test]
    fn the_api_server_is_the_given_one_and_never_the_workers() {
        for (address, expected) in [
            (None, json!(["", "", null])),
            (Some("api.example.com"), json!(["api.example.com", "443", null])),
            (Some(" https://api.example.com:6443/ "), json!(["api.example.com", "6443", null])),
            (Some("192.0.2.1:6443"), json!(["kubernetes.default.svc", "6443", "192.0.2.1"])),
            (Some("[2001:db8::1]"), json!(["kubernetes.default.svc", "443", "2001:db8::1"])),
        ] {
            let spec = redirected(address, "", json!({}));
            let variable = |name| &json::find(&spec["containers"][0]["env"], "name", name)["value"];
            let seen = [
                variable("KUBERNETES_SERVICE_HOST"),
                variable("KUBERNETES_SERVICE_PORT"),
                &spec["hostAliases"][0]["ip"],
            ];
            assert_eq!((json!(seen), &spec["enableServiceLinks"]), (expected, &json!(false)), "{address:?}");
        }
    }

    #[test]
    fn the_resolver_is_the_owners_and_no_search_domain_is_a_clusters() {
        let own = json!({ "nameservers": ["192.0.2.9"], "searches": ["corp.example", "prod.svc.example.org.", "svc.cluster.local"] });
        for (resolvers, own, expected) in [
            ("192.0.2.53", Value::Null, json!({ "nameservers": ["192.0.2.53"] })),
            ("", Value::Null, json!({ "nameservers": ["127.0.0.1"] })),
            ("192.0.2.53", own, json!({ "nameservers": ["192.0.2.53", "192.0.2.9"], "searches": ["corp.example"] })),
        ] {
            assert_eq!(redirected(None, resolvers, json!({ "dnsConfig": own }))["dnsConfig"], expected);
        }
    }
}
