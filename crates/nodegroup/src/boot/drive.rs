//! A config drive's contents, as JSON for Ironic and as the files that the machine sees.

use std::net::IpAddr;

use kubeocean_translate::json::{self, items};
use serde_json::{Value, json};

use crate::error::{Error, ErrorKind, Result};

pub struct ConfigDrive<'a> {
    /// cloud-init runs once for each instance ID.
    pub instance_id: &'a str,
    pub host_name: &'a str,
    pub user_data: &'a str,
    pub network_data: Option<&'a Value>,
}

impl ConfigDrive<'_> {
    fn meta_data(&self) -> Value {
        json!({ "uuid": self.instance_id, "name": self.host_name, "hostname": self.host_name })
    }

    /// Returns the field `configdrive` of a deploy request.
    pub fn to_json(&self) -> Value {
        let mut drive = json!({ "meta_data": self.meta_data(), "user_data": self.user_data });
        json::set(&mut drive, "network_data", self.network_data.cloned());
        drive
    }

    /// Returns the name and content of each file in `openstack/latest`. A file that the drive lacks has no content.
    pub fn files(&self) -> [(&'static str, Option<String>); 3] {
        [
            ("meta_data.json", Some(self.meta_data().to_string())),
            ("user_data", Some(self.user_data.to_owned())),
            ("network_data.json", self.network_data.map(Value::to_string)),
        ]
    }
}

/// Parses OpenStack's network data, written as JSON or YAML.
pub fn parse_network_data(text: &str) -> Result<Value> {
    let invalid = |what: &str| Error::new(ErrorKind::NetworkDataInvalid, format!("the network data {what}"));
    let data: Value = serde_saphyr::from_str(text).map_err(|error| {
        invalid(&format!("is neither JSON nor YAML at line {}", error.location().map_or(1, |place| place.line())))
    })?;
    if data["links"].is_array() && data["networks"].is_array() {
        Ok(data)
    } else {
        Err(invalid("lacks the lists `links` and `networks` of OpenStack's network_data.json"))
    }
}

pub fn static_addresses(network_data: &Value) -> Vec<String> {
    let address = |network: &Value| network["ip_address"].as_str()?.split('/').next()?.parse::<IpAddr>().ok();
    items(&network_data["networks"]).filter_map(address).map(|address| address.to_string()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn static_addresses_are_found_with_or_without_a_prefix_length() {
        let text =
            "links: []\nnetworks: [{ip_address: 192.0.2.7}, {type: ipv4_dhcp}, {ip_address: '2001:DB8::0:7/64'}]";
        assert_eq!(static_addresses(&parse_network_data(text).unwrap()), ["192.0.2.7", "2001:db8::7"]);
    }

    #[test]
    fn netplan_is_not_network_data() {
        assert!(parse_network_data("network: {version: 2}").unwrap_err().message.contains("`links` and `networks`"));
    }
}
