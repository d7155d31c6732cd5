//! The variables that a kubelet sets for each Service of a pod's namespace.
//!
//! They are in one ConfigMap for the namespace, which is the first of each container's `envFrom`. So they rank below the
//! container's own variables, expand in `$(...)`, and are read again when it restarts, as a kubelet's are.

use std::net::{IpAddr, SocketAddr};

use kubeocean_api::keys::label;
use serde_json::{Value, json};

use super::service::{Service, ServiceMirror};
use crate::{Labels, anchor::Anchor, json, names};

const NAME: &str = "service-variables";

/// No copy can have this name, since no namespace has a slash.
pub fn config_map_name(namespace: &str) -> String {
    names::physical(&format!("{namespace}/"), NAME)
}

pub fn config_map(namespace: &str, variables: &Labels, anchor: &Anchor) -> Value {
    let labels = [(label::SERVICE_VARIABLES, "true"), (label::VIRTUAL_NAMESPACE, namespace)];
    let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    json!({ "metadata": anchor.dependent(&config_map_name(namespace), labels, Labels::new()), "data": variables })
}

fn spelled(name: &str) -> String {
    name.to_uppercase().replace('-', "_")
}

fn address(service: &Service, mirror: &ServiceMirror) -> Option<IpAddr> {
    service.addresses.iter().find_map(|own| mirror.address_like(*own))
}

/// Whether these variables give a Service this mirror's address.
pub fn lists(variables: &Labels, service: &Service, mirror: &ServiceMirror) -> bool {
    let listed = variables.get(&format!("{}_SERVICE_HOST", spelled(&service.id.name)));
    listed.and_then(|listed| listed.parse().ok()) == address(service, mirror)
}

/// A Service's variables, with its mirror's address.
pub fn of(service: &Service, mirror: &ServiceMirror) -> Labels {
    let Some(address) = address(service, mirror) else { return Labels::new() };
    let (prefix, shape) = (spelled(&service.id.name), service.shape());
    let mut variables = Labels::from([(format!("{prefix}_SERVICE_HOST"), address.to_string())]);
    for (index, port) in json::items(&shape["ports"]).enumerate() {
        let Some(number) = port["port"].as_u64().and_then(|number| u16::try_from(number).ok()) else { continue };
        let protocol = port["protocol"].as_str().unwrap_or("TCP");
        let url = format!("{}://{}", protocol.to_lowercase(), SocketAddr::new(address, number));
        if index == 0 {
            variables.insert(format!("{prefix}_SERVICE_PORT"), number.to_string());
            variables.insert(format!("{prefix}_PORT"), url.clone());
        }
        if let Some(name) = port["name"].as_str().filter(|name| !name.is_empty()) {
            variables.insert(format!("{prefix}_SERVICE_PORT_{}", spelled(name)), number.to_string());
        }
        let link = format!("{prefix}_PORT_{number}_{protocol}");
        let parts =
            [("_PROTO", protocol.to_lowercase()), ("_PORT", number.to_string()), ("_ADDR", address.to_string())];
        variables
            .extend(parts.into_iter().chain([("", url)]).map(|(suffix, value)| (format!("{link}{suffix}"), value)));
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{mirror_of, service};

    #[test]
    fn the_variables_are_a_kubelets() {
        let ports = json!([{ "name": "web-ui", "port": 80 }, { "name": "dns", "port": 53, "protocol": "UDP" }]);
        let service = service(json!({ "clusterIP": "fd00::5", "ports": ports }));
        let lines: Vec<_> = of(&service, &mirror_of(&service, "fd01::9"))
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let expected = "DB_PORT=tcp://[fd01::9]:80 DB_PORT_53_UDP=udp://[fd01::9]:53 DB_PORT_53_UDP_ADDR=fd01::9 \
            DB_PORT_53_UDP_PORT=53 DB_PORT_53_UDP_PROTO=udp DB_PORT_80_TCP=tcp://[fd01::9]:80 DB_PORT_80_TCP_ADDR=fd01::9 \
            DB_PORT_80_TCP_PORT=80 DB_PORT_80_TCP_PROTO=tcp DB_SERVICE_HOST=fd01::9 DB_SERVICE_PORT=80 \
            DB_SERVICE_PORT_DNS=53 DB_SERVICE_PORT_WEB_UI=80";
        assert_eq!(lines.join(" "), expected);
    }
}
