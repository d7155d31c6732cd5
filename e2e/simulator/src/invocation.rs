//! The arguments and environment of a container that runs as a local process. No I/O.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Container, EnvVar, Pod};

use crate::status::Placement;

#[derive(Debug)]
pub struct Invocation {
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

/// `volumes` is the folder that holds a folder for each of the pod's volumes.
/// What can't be honoured is refused, since ignoring it would run something else than a real node does.
pub fn invocation(pod: &Pod, container: &Container, placement: &Placement, volumes: &Path) -> Result<Invocation> {
    ensure!(container.command.is_none(), "the simulator runs only an image's entry point, not a command");
    ensure!(container.env_from.is_none(), "the simulator does not support envFrom");
    let mut env = BTreeMap::new();
    for variable in container.env.iter().flatten() {
        let value = value_of(variable, pod, placement, &env).with_context(|| format!("env {}", variable.name))?;
        env.insert(variable.name.clone(), value);
    }
    let args = container.args.iter().flatten().map(|arg| relocate(&expand(arg, &env), container, volumes)).collect();
    for value in env.values_mut() {
        *value = relocate(value, container, volumes);
    }
    Ok(Invocation { args, env })
}

fn value_of(variable: &EnvVar, pod: &Pod, placement: &Placement, earlier: &BTreeMap<String, String>) -> Result<String> {
    let Some(source) = &variable.value_from else {
        return Ok(expand(variable.value.as_deref().unwrap_or_default(), earlier));
    };
    let field = source.field_ref.as_ref().context("of valueFrom, the simulator supports only fieldRef")?;
    let (metadata, spec) = (&pod.metadata, pod.spec.as_ref());
    let value = match field.field_path.strip_suffix("']").and_then(|path| path.split_once("['")) {
        Some(("metadata.labels", key)) => metadata.labels.as_ref().and_then(|map| map.get(key).cloned()),
        Some(("metadata.annotations", key)) => metadata.annotations.as_ref().and_then(|map| map.get(key).cloned()),
        _ => match field.field_path.as_str() {
            "metadata.name" => metadata.name.clone(),
            "metadata.namespace" => metadata.namespace.clone(),
            "metadata.uid" => metadata.uid.clone(),
            "spec.nodeName" => spec.and_then(|spec| spec.node_name.clone()),
            "spec.serviceAccountName" => spec.and_then(|spec| spec.service_account_name.clone()),
            "status.podIP" | "status.podIPs" => Some(placement.address.to_string()),
            "status.hostIP" | "status.hostIPs" => Some(placement.host.to_string()),
            other => bail!("unknown field {other}"),
        },
    };
    Ok(value.unwrap_or_default())
}

/// Replaces `$(NAME)` as a kubelet does: `$$` is a `$`, and an unknown name stays as it is.
fn expand(text: &str, variables: &BTreeMap<String, String>) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        if let Some((name, after)) = after.strip_prefix('(').and_then(|inner| inner.split_once(')')) {
            expanded.push_str(&variables.get(name).cloned().unwrap_or_else(|| format!("$({name})")));
            rest = after;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    expanded + rest
}

/// Points a path below a volume mount, alone or as the value of `--flag=`, at the volume's local folder.
fn relocate(text: &str, container: &Container, volumes: &Path) -> String {
    let value_start = if text.starts_with('-') { text.find('=').map_or(0, |index| index + 1) } else { 0 };
    let (flag, path) = text.split_at(value_start);
    let mounts = container.volume_mounts.iter().flatten().filter_map(|mount| {
        let below = path.strip_prefix(mount.mount_path.trim_end_matches('/'))?;
        (below.is_empty() || below.starts_with('/')).then_some((mount, below))
    });
    let Some((mount, below)) = mounts.min_by_key(|(_, below)| below.len()) else { return text.to_owned() };
    let mut local = volumes.join(&mount.name);
    local.extend(&mount.sub_path);
    format!("{flag}{}{below}", local.display())
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::now;

    fn invoke(container: Value) -> Result<Invocation> {
        let pod = serde_json::from_value(json!({"metadata": {"name": "p", "labels": {"app": "web"}}})).unwrap();
        let placement = Placement { host: Ipv4Addr::LOCALHOST, address: Ipv4Addr::new(127, 1, 0, 9), started: now() };
        invocation(&pod, &serde_json::from_value(container).unwrap(), &placement, Path::new("/v"))
    }

    #[test]
    fn expansion_follows_the_kubelet() {
        let variables = BTreeMap::from([("A".to_owned(), "$(A)1".to_owned())]);
        for (text, expanded) in [
            ("x$(A)y", "x$(A)1y"),
            ("$$(A)", "$(A)"),
            ("$$$(A)", "$$(A)1"),
            ("$(B)", "$(B)"),
            ("$(A", "$(A"),
            ("$", "$"),
        ] {
            assert_eq!(expand(text, &variables), expanded, "{text}");
        }
    }

    #[test]
    fn variables_see_fields_and_earlier_variables() {
        let invocation = invoke(json!({
            "name": "c",
            "args": ["--at=$(URL)"],
            "env": [
                {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
                {"name": "URL", "value": "$(IP)/$(APP)"},
                {"name": "APP", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['app']"}}},
            ],
        }))
        .unwrap();
        assert_eq!(invocation.args, ["--at=127.1.0.9/$(APP)"]);
        assert_eq!(invocation.env["APP"], "web");
    }

    #[test]
    fn paths_move_to_the_innermost_mount() {
        let invocation = invoke(json!({
            "name": "c",
            "args": ["--a=/etc/app/x", "/etc/app/tls/key", "/etc/application", "/etc/one"],
            "env": [{"name": "DIR", "value": "/etc/app"}],
            "volumeMounts": [
                {"name": "app", "mountPath": "/etc/app/"},
                {"name": "tls", "mountPath": "/etc/app/tls"},
                {"name": "app", "mountPath": "/etc/one", "subPath": "x"},
            ],
        }))
        .unwrap();
        assert_eq!(invocation.args, ["--a=/v/app/x", "/v/tls/key", "/etc/application", "/v/app/x"]);
        assert_eq!(invocation.env["DIR"], "/v/app");
    }

    #[test]
    fn what_cannot_be_honoured_is_refused() {
        assert!(invoke(json!({"name": "c", "command": ["sh"]})).is_err());
        let secret = json!({"name": "S", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}});
        assert!(invoke(json!({"name": "c", "env": [secret]})).is_err());
    }
}
