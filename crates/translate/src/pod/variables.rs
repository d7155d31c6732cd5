//! The `KUBERNETES_*` variables. Without ours, the worker's kubelet would set them for its own cluster.
//!
//! A kubelet gives them the lowest rank, under a container's `env` and `envFrom`. Ours can only go into `env`, so each
//! is left out where the container has its own.

use serde_json::{Value, json};

use super::{
    CONTAINER_LISTS, VirtualPod,
    physical::Translated,
    references::{Kind, Reference},
};
use crate::json;

const NAMES: [&str; 8] = [
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
    "KUBERNETES_SERVICE_PORT_HTTPS",
    "KUBERNETES_PORT",
    "KUBERNETES_PORT_443_TCP",
    "KUBERNETES_PORT_443_TCP_ADDR",
    "KUBERNETES_PORT_443_TCP_PORT",
    "KUBERNETES_PORT_443_TCP_PROTO",
];

/// The keys of a ConfigMap or Secret that can become one of these variables through `envFrom`, with some prefix.
pub fn keys_in(object: &Value) -> Vec<String> {
    let keys = object["data"].as_object().into_iter().flat_map(|data| data.keys());
    keys.filter(|key| NAMES.iter().any(|name| name.ends_with(*key))).cloned().collect()
}

/// Without a server they are empty, which tells clients that they run in no cluster.
pub(super) fn add(container: &mut Value, server: Option<(&str, u64)>) {
    let (host, port) = server.unwrap_or_default();
    let url = if host.contains(':') { format!("tcp://[{host}]:{port}") } else { format!("tcp://{host}:{port}") };
    let port = port.to_string();
    let values = if server.is_some() { [host, &port, &port, &url, &url, host, &port, "tcp"] } else { [""; 8] };
    // Ours come first, so that the user's variables can both refer to them and replace them.
    let own = json::take(container, "env");
    let needed = NAMES.into_iter().zip(values).filter(|(name, _)| is_needed(&own, name));
    let added = needed.map(|(name, value)| json!({ "name": name, "value": value }));
    json::set(container, "env", added.chain(json::items(&own).cloned()).collect::<Value>());
}

/// Whether a container with this `env` can come to see the kubelet's value of a variable.
fn is_needed(env: &Value, name: &str) -> bool {
    let reference = format!("$({name})");
    for variable in json::items(env) {
        if json::text(&variable["value"]).contains(&reference) {
            return true;
        }
        let mut sources = variable["valueFrom"].as_object().into_iter().flatten();
        if variable["name"] == name && !sources.any(|(_, source)| source["optional"] == true) {
            return false;
        }
    }
    true
}

impl Translated {
    /// Leaves out each variable of ours that a container takes from its `envFrom`. `keys` are the [`keys_in`] its sources.
    pub fn yielding_to_env_from(mut self, pod: &VirtualPod, keys: &[(Reference, String)]) -> Self {
        for list in CONTAINER_LISTS {
            for (own, container) in json::items(&pod.spec[list]).zip(json::items_mut(&mut self.spec, list)) {
                let taken = taken_from_sources(own, &pod.id.namespace, keys);
                let env = json::take(container, "env");
                let ours = json::items(&env).count().saturating_sub(json::items(&own["env"]).count());
                let stays = |(index, variable): &(usize, &Value)| {
                    *index >= ours || !taken.iter().any(|name| variable["name"] == **name)
                };
                let kept = json::items(&env).enumerate().filter(stays).map(|(_, variable)| variable.clone());
                json::set(container, "env", kept.collect::<Value>());
            }
        }
        self
    }
}

fn taken_from_sources(container: &Value, namespace: &str, keys: &[(Reference, String)]) -> Vec<String> {
    let mut names = Vec::new();
    for source in json::items(&container["envFrom"]) {
        for (object, key) in keys.iter().filter(|(object, _)| object.namespace == namespace) {
            let field = if object.kind == Kind::Secret { "secretRef" } else { "configMapRef" };
            if source[field]["name"] == *object.name {
                names.push(format!("{}{key}", json::text(&source["prefix"])));
            }
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{translated, virtual_pod};

    const HOST: &str = "KUBERNETES_SERVICE_HOST";

    #[test]
    fn ours_is_there_exactly_when_a_kubelets_own_would_be_seen() {
        let object = json!({ "data": { HOST: "own", "SERVICE_HOST": "own", "OTHER": "x" } });
        let keys: Vec<_> =
            keys_in(&object).into_iter().map(|key| (Reference::new(Kind::ConfigMap, "team", "env"), key)).collect();
        assert_eq!(keys.len(), 2);
        let (own, source) = (json!({ "name": HOST, "value": "own" }), json!({ "name": "env" }));
        let optional = json!({ "name": HOST, "valueFrom": { "secretKeyRef": { "optional": true } } });
        let referring = json!({ "name": "URL", "value": format!("https://$({HOST})") });
        for (container, expected) in [
            (json!({}), "ours"),
            (json!({ "env": [own] }), "own"),
            (json!({ "env": [own, referring] }), "own"),
            (json!({ "env": [referring, own] }), "ours own"),
            (json!({ "env": [optional] }), "ours own"),
            (json!({ "envFrom": [{ "configMapRef": source }] }), ""),
            (json!({ "envFrom": [{ "configMapRef": source }], "env": [optional] }), "own"),
            (json!({ "envFrom": [{ "configMapRef": source, "prefix": "KUBERNETES_" }] }), ""),
            (json!({ "envFrom": [{ "configMapRef": source, "prefix": "APP_" }] }), "ours"),
            (json!({ "envFrom": [{ "secretRef": source }, { "configMapRef": { "name": "other" } }] }), "ours"),
        ] {
            for list in CONTAINER_LISTS {
                let pod = virtual_pod(json!({ "spec": { list: [{}, container] } }));
                let spec = translated(&pod).yielding_to_env_from(&pod, &keys).spec;
                let whose =
                    |variable: &Value| if variable["value"] == "kubernetes.default.svc" { "ours" } else { "own" };
                let hosts = json::items(&spec[list][1]["env"]).filter(|variable| variable["name"] == HOST);
                assert_eq!(hosts.map(whose).collect::<Vec<_>>().join(" "), expected, "{list} {container}");
                assert_eq!(json::find(&spec[list][1]["env"], "name", "KUBERNETES_SERVICE_PORT")["value"], "443");
                assert_eq!(json::items(&spec[list][0]["env"]).count(), NAMES.len());
            }
        }
    }
}
