//! Strategic merge patches and server-side apply, for the lists that kubeocean writes.

use serde_json::{Map, Value};

/// The field by which the elements of a list are merged. Other lists are replaced whole.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "ephemeralContainers" | "env" | "volumes" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "conditions" => Some("type"),
        "ownerReferences" => Some("uid"),
        _ => None,
    }
}

pub fn strategic(target: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else { return *target = patch.clone() };
    if !target.is_object() || patch.get("$patch").is_some_and(|directive| directive == "replace") {
        *target = Map::new().into();
    }
    let Value::Object(fields) = target else { return };
    for (field, change) in patch {
        if let Some(list) = field.strip_prefix("$deleteFromPrimitiveList/") {
            if let (Some(Value::Array(elements)), Value::Array(removed)) = (fields.get_mut(list), change) {
                elements.retain(|element| !removed.contains(element));
            }
        } else if change.is_null() {
            fields.remove(field);
        } else if !field.starts_with('$') {
            match (fields.entry(field).or_insert(Value::Null), change) {
                (Value::Array(elements), Value::Array(changes)) => merge_list(field, elements, changes),
                (value, _) => strategic(value, change),
            }
        }
    }
}

fn merge_list(list: &str, elements: &mut Vec<Value>, changes: &[Value]) {
    if list == "finalizers" {
        let added: Vec<_> = changes.iter().filter(|change| !elements.contains(change)).cloned().collect();
        return elements.extend(added);
    }
    let Some(key) = merge_key(list) else { return *elements = changes.to_vec() };
    for change in changes {
        match elements.iter().position(|element| element[key] == change[key]) {
            _ if change["$patch"] == "delete" => elements.retain(|element| element[key] != change[key]),
            Some(position) => strategic(&mut elements[position], change),
            None => elements.push(change.clone()),
        }
    }
}

/// Sets what `applied` has, and removes what only the same manager's `previous` had. Every apply counts as forced.
pub fn apply(target: &mut Value, previous: &Value, applied: &Value) {
    remove_dropped(target, previous, applied);
    strategic(target, applied);
}

fn remove_dropped(target: &mut Value, previous: &Value, applied: &Value) {
    let (Value::Object(fields), Value::Object(previous)) = (target, previous) else { return };
    for (field, before) in previous {
        let now = &applied[field];
        match (fields.get_mut(field), before, merge_key(field)) {
            (Some(Value::Array(elements)), Value::Array(before), Some(key)) => {
                let now = now.as_array().map_or(&[][..], Vec::as_slice);
                elements.retain_mut(|element| {
                    let [before, now] = [before, now].map(|list| list.iter().find(|other| other[key] == element[key]));
                    if let (Some(before), Some(now)) = (before, now) {
                        remove_dropped(element, before, now);
                    }
                    before.is_none() || now.is_some()
                });
            }
            (Some(Value::Array(elements)), Value::Array(before), None) if field == "finalizers" => {
                let is_kept = |element: &Value| now.as_array().is_some_and(|now| now.contains(element));
                elements.retain(|element| !before.contains(element) || is_kept(element));
            }
            (Some(value), Value::Object(_), _) => {
                remove_dropped(value, before, now);
                if now.is_null() && value.as_object().is_some_and(Map::is_empty) {
                    fields.remove(field);
                }
            }
            _ if now.is_null() => _ = fields.remove(field),
            _ => {}
        }
    }
}
