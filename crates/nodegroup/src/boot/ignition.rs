//! Adding the join to an Ignition config, as a file and a unit that runs it once.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

const SCRIPT: &str = "/etc/kubeocean/join";
const UNIT: &str = "kubeocean-join.service";

pub fn read(text: &str) -> Result<Value, String> {
    let config: Value =
        serde_json::from_str(text).map_err(|error| format!("is not valid JSON at line {}", error.line()))?;
    if config["ignition"]["version"].is_string() { Ok(config) } else { Err("has no ignition.version".to_owned()) }
}

/// Uses only what version 3.0.0 has, so the config keeps its own version.
pub fn merge(base: &str, join: &str) -> Result<String, String> {
    let mut config = read(base)?;
    if !config["ignition"]["version"].as_str().is_some_and(|version| version.starts_with("3.")) {
        return Err("needs to be an Ignition config of version 3 to take the join".to_owned());
    }
    let source = format!("data:;base64,{}", STANDARD.encode(join));
    let file = json!({ "path": SCRIPT, "mode": 0o600, "overwrite": true, "contents": { "source": source } });
    append(&mut config, ["storage", "files", "path"], file)?;
    let contents = format!(
        "[Unit]\nDescription=Join the Kubernetes cluster\nConditionPathExists={SCRIPT}\n\
         Wants=network-online.target\nAfter=network-online.target\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh {SCRIPT}\nExecStart=/bin/rm {SCRIPT}\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    append(&mut config, ["systemd", "units", "name"], json!({ "name": UNIT, "enabled": true, "contents": contents }))?;
    Ok(config.to_string())
}

fn append(config: &mut Value, [section, list, key]: [&str; 3], entry: Value) -> Result<(), String> {
    let entries = child(config, section, json!({})).and_then(|section| child(section, list, json!([])));
    let entries =
        entries.and_then(Value::as_array_mut).ok_or_else(|| format!("has a {section}.{list} that is not a list"))?;
    if entries.iter().any(|present| present[key] == entry[key]) {
        return Err(format!("already has {} in {section}.{list}", entry[key]));
    }
    entries.push(entry);
    Ok(())
}

fn child<'a>(parent: &'a mut Value, field: &str, empty: Value) -> Option<&'a mut Value> {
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
        let mut merged = read(&merge(&base.to_string(), "join").unwrap()).unwrap();
        assert_eq!(
            merged["storage"]["files"].as_array_mut().unwrap().pop().unwrap()["contents"]["source"],
            "data:;base64,am9pbg=="
        );
        assert_eq!(merged["systemd"]["units"].as_array_mut().unwrap().pop().unwrap()["name"], UNIT);
        assert_eq!(merged, base);
    }
}
