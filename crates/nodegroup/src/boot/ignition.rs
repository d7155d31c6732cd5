//! Adds the join script to an Ignition config, as a file and a systemd unit that runs it once.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::invalid::InvalidUserData;

const SCRIPT: &str = "/etc/kubeocean/join";
const UNIT: &str = "kubeocean-join.service";
/// kubeadm gives up at once if the container runtime does not answer. systemd ignores those that a machine does not start.
const RUNTIMES: &str = "containerd.service crio.service cri-docker.service";

pub fn parse(text: &str) -> Result<Value, InvalidUserData> {
    let config: Value = serde_json::from_str(text).map_err(|error| InvalidUserData::Json(error.line()))?;
    if config["ignition"]["version"].is_string() { Ok(config) } else { Err(InvalidUserData::NoIgnitionVersion) }
}

/// Adds only fields that Ignition 3.0.0 has, so that the config can keep its own version.
pub fn merge(base: &str, join: &str) -> Result<String, InvalidUserData> {
    let mut config = parse(base)?;
    if !config["ignition"]["version"].as_str().is_some_and(|version| version.starts_with("3.")) {
        return Err(InvalidUserData::OldIgnitionVersion);
    }
    let source = format!("data:;base64,{}", STANDARD.encode(join));
    let file = json!({ "path": SCRIPT, "mode": 0o600, "overwrite": true, "contents": { "source": source } });
    append(&mut config, ["storage", "files", "path"], file)?;
    let contents = format!(
        "[Unit]\nDescription=Join the Kubernetes cluster\nConditionPathExists={SCRIPT}\n\
         Wants=network-online.target\nAfter=network-online.target {RUNTIMES}\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh {SCRIPT}\nExecStart=/bin/rm {SCRIPT}\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    append(&mut config, ["systemd", "units", "name"], json!({ "name": UNIT, "enabled": true, "contents": contents }))?;
    Ok(config.to_string())
}

fn append(config: &mut Value, [section, list, key]: [&str; 3], entry: Value) -> Result<(), InvalidUserData> {
    let entries = get_or_insert(config, section, json!({})).and_then(|section| get_or_insert(section, list, json!([])));
    let entries =
        entries.and_then(Value::as_array_mut).ok_or_else(|| InvalidUserData::NotAList(format!("{section}.{list}")))?;
    if entries.iter().any(|present| present[key] == entry[key]) {
        return Err(InvalidUserData::Duplicate { entry: entry[key].to_string(), list: format!("{section}.{list}") });
    }
    entries.push(entry);
    Ok(())
}

fn get_or_insert<'a>(parent: &'a mut Value, field: &str, empty: Value) -> Option<&'a mut Value> {
    let child = parent.as_object_mut()?.entry(field).or_insert(Value::Null);
    if child.is_null() {
        *child = empty;
    }
    Some(child)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_of_the_original_stays() {
        let base = json!({
            "ignition": { "version": "3.4.0", "config": { "merge": [{ "source": "https://config.example/worker" }] } },
            "storage": { "files": [{ "path": "/a" }], "disks": [{ "device": "/dev/b" }] },
            "systemd": { "units": [{ "name": "c.service" }] }, "unknown": 1,
        });
        let mut merged = parse(&merge(&base.to_string(), "join").unwrap()).unwrap();
        assert_eq!(
            merged["storage"]["files"].as_array_mut().unwrap().pop().unwrap()["contents"]["source"],
            "data:;base64,am9pbg=="
        );
        assert_eq!(merged["systemd"]["units"].as_array_mut().unwrap().pop().unwrap()["name"], UNIT);
        assert_eq!(merged, base);
    }

    #[test]
    fn the_join_waits_for_the_network_and_the_container_runtime() {
        let merged = parse(&merge(r#"{"ignition": {"version": "3.0.0"}}"#, "join").unwrap()).unwrap();
        let unit = merged["systemd"]["units"][0]["contents"].as_str().unwrap();
        let after: Vec<_> =
            unit.lines().filter_map(|line| line.strip_prefix("After=")).flat_map(str::split_whitespace).collect();
        assert_eq!(after, ["network-online.target", "containerd.service", "crio.service", "cri-docker.service"]);
    }
}
