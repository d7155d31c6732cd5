//! Makes the downward API describe the virtual pod.
//!
//! Each field that would describe the physical pod is pointed at an annotation that holds the virtual pod's value.
//! The worker's kubelet then keeps files up to date by itself.

use std::fmt::Write;

use kubeocean_api::keys::annotation;
use serde_json::Value;

use super::{CONTAINER_LISTS, VirtualPod, tokens};
use crate::{Labels, json, names};

/// Redirects the field references in `spec`, and returns the annotations that they now need.
pub(super) fn redirect(pod: &VirtualPod, spec: &mut Value) -> Labels {
    let mut annotations = Labels::new();
    let mut visit = |holder: &mut Value| {
        if let Some(Value::String(path)) = holder.pointer_mut("/fieldRef/fieldPath")
            && let Some((key, value)) = annotation_for(pod, path)
        {
            *path = format!("metadata.annotations['{key}']");
            annotations.insert(key, value);
        }
    };
    for list in CONTAINER_LISTS {
        let variables = json::items_mut(spec, list).flat_map(|container| json::items_mut(container, "env"));
        variables.filter_map(|variable| variable.get_mut("valueFrom")).for_each(&mut visit);
    }
    let mut visit_files = |source: &mut Value| {
        source
            .get_mut("downwardAPI")
            .into_iter()
            .flat_map(|files| json::items_mut(files, "items"))
            .for_each(&mut visit);
    };
    for volume in json::items_mut(spec, "volumes") {
        visit_files(volume);
        volume
            .get_mut("projected")
            .into_iter()
            .flat_map(|projected| json::items_mut(projected, "sources"))
            .for_each(&mut visit_files);
    }
    annotations
}

/// The annotation for a field path and its value. `None` for addresses, which both pods share.
fn annotation_for(pod: &VirtualPod, path: &str) -> Option<(String, String)> {
    let known = |key: &str, value: &str| Some((key.to_owned(), value.to_owned()));
    let entry = |map: &str| path.strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']");
    let value = match path {
        "metadata.name" => return known(annotation::VIRTUAL_POD_NAME, &pod.id.name),
        "metadata.namespace" => return known(annotation::VIRTUAL_POD_NAMESPACE, &pod.id.namespace),
        "metadata.uid" => return known(annotation::VIRTUAL_POD_UID, &pod.id.uid),
        "spec.nodeName" | "spec.host" => return known(annotation::VIRTUAL_NODE_NAME, pod.vnode()),
        "spec.serviceAccountName" => return known(annotation::SERVICE_ACCOUNT, tokens::account(pod)),
        "metadata.labels" => render(pod.labels.iter()),
        "metadata.annotations" => {
            render(pod.annotations.iter().filter(|(key, _)| !key.starts_with("kubeocean.io/physical-pod-")))
        }
        _ => match (entry("metadata.labels"), entry("metadata.annotations")) {
            (Some(key), _) => pod.labels.get(key).cloned().unwrap_or_default(),
            (_, Some(key)) => pod.annotations.get(key).cloned().unwrap_or_default(),
            _ => return None,
        },
    };
    Some((format!("kubeocean.io/field-{}", names::hash(path)), value))
}

/// A map as a kubelet writes it: sorted `key="value"` lines, with no newline at the end.
fn render<'a>(entries: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    entries.map(|(key, value)| format!("{key}=\"{}\"", escape(value))).collect::<Vec<_>>().join("\n")
}

/// Escapes text as Go's `%q` does.
fn escape(text: &str) -> String {
    const NAMED: [(char, char); 9] = [
        ('"', '"'),
        ('\\', '\\'),
        ('\x07', 'a'),
        ('\x08', 'b'),
        ('\x0c', 'f'),
        ('\n', 'n'),
        ('\r', 'r'),
        ('\t', 't'),
        ('\x0b', 'v'),
    ];
    // Rust and Go agree on what is printable. Rust also escapes a combining mark, but only at the very start.
    let is_printable = |c: char| c == '\'' || format!("a{c}").escape_debug().count() == 2;
    let mut escaped = String::new();
    for c in text.chars() {
        // Writing to a String cannot fail.
        let _ = match (NAMED.iter().find(|(plain, _)| *plain == c), u32::from(c)) {
            (Some((_, letter)), _) => write!(escaped, "\\{letter}"),
            _ if is_printable(c) => write!(escaped, "{c}"),
            (_, code @ ..0x80) => write!(escaped, "\\x{code:02x}"),
            (_, code @ ..0x1_0000) => write!(escaped, "\\u{code:04x}"),
            (_, code) => write!(escaped, "\\U{code:08x}"),
        };
    }
    escaped
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::virtual_pod;

    #[test]
    fn quotes_as_go_does() {
        assert_eq!(
            escape("é'e\u{301}😀 \"\\\n\t\x01\x7f\u{a0}\u{e0001}"),
            "é'e\u{301}😀 \\\"\\\\\\n\\t\\x01\\x7f\\u00a0\\U000e0001"
        );
    }

    #[test]
    fn every_field_gives_the_virtual_value_wherever_it_is_asked_for() {
        let annotations = json!({ "note": "x", annotation::PHYSICAL_POD_NAMESPACE: "mount" });
        let pod = virtual_pod(json!({ "metadata": { "labels": { "b": "2", "a": "1" }, "annotations": annotations } }));
        for (path, expected) in [
            ("metadata.name", Some("app")),
            ("metadata.namespace", Some("team")),
            ("metadata.uid", Some("virtual-uid")),
            ("spec.nodeName", Some("vnode-c-node1")),
            ("spec.serviceAccountName", Some("default")),
            ("metadata.labels", Some("a=\"1\"\nb=\"2\"")),
            ("metadata.labels['a']", Some("1")),
            ("metadata.labels['kubeocean.io/binding-uid']", Some("")),
            ("metadata.annotations", Some("note=\"x\"")),
            ("metadata.annotations['note']", Some("x")),
            ("status.podIP", None),
        ] {
            let asks = json!({ "fieldRef": { "fieldPath": path } });
            let (container, files) =
                (json!({ "env": [{ "valueFrom": asks }] }), json!({ "downwardAPI": { "items": [asks] } }));
            let mut spec = json!({
                "initContainers": [container], "containers": [container], "ephemeralContainers": [container],
                "volumes": [files, { "projected": { "sources": [files] } }],
            });
            let answer = redirect(&pod, &mut spec).pop_first();
            assert_eq!(answer.as_ref().map(|(_, value)| value.as_str()), expected, "{path}");
            let target = answer.map_or(path.to_owned(), |(key, _)| format!("metadata.annotations['{key}']"));
            assert_eq!(spec.to_string().matches(&target).count(), 5, "{path}");
        }
    }
}
