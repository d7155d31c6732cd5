//! What differs between resources: defaults, generations, immutable fields and grace periods.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::call::is_among;

const WITHOUT_GENERATION: &str = "certificatesigningrequests configmaps csinodes events leases namespaces nodes \
    persistentvolumeclaims persistentvolumes secrets serviceaccounts services";
/// The deletion of any other resource is answered with a `Status`.
const RETURNED_WHEN_DELETED: &str = "csinodes persistentvolumeclaims persistentvolumes pods serviceaccounts services";

pub fn has_generation(resource: &str) -> bool {
    !is_among(resource, WITHOUT_GENERATION)
}

pub fn is_returned_when_deleted(resource: &str) -> bool {
    is_among(resource, RETURNED_WHEN_DELETED)
}

/// Brings an object into the form in which it is stored.
pub fn normalize(resource: &str, object: &mut Value) {
    remove_nulls(object);
    if let Value::Object(metadata) = &mut object["metadata"] {
        metadata.retain(|_, value| *value != json!({}) && *value != json!([]));
    }
    let default = |field: &mut Value, value: Value| {
        if field.is_null() {
            *field = value;
        }
    };
    match resource {
        "pods" => {
            default(&mut object["spec"]["restartPolicy"], json!("Always"));
            default(&mut object["spec"]["terminationGracePeriodSeconds"], json!(30));
            default(&mut object["status"]["phase"], json!("Pending"));
        }
        "secrets" => {
            default(&mut object["type"], json!("Opaque"));
            if let Some(Value::Object(texts)) = remove(object, "stringData") {
                for (key, text) in texts {
                    object["data"][key] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
                }
            }
        }
        _ => {}
    }
    if is_among(resource, "configmaps secrets") && object["data"] == json!({}) {
        remove(object, "data");
    }
}

pub fn remove(object: &mut Value, field: &str) -> Option<Value> {
    object.as_object_mut()?.remove(field)
}

fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(elements) => elements.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// Why `old` may not become `new`, if so.
pub fn forbidden_change(resource: &str, old: &Value, new: &Value) -> Option<&'static str> {
    let differs = |field: &&str| old[field] != new[field];
    let had = finalizers(old);
    if old["metadata"]["uid"] != new["metadata"]["uid"] {
        Some("metadata.uid: Invalid value: field is immutable")
    } else if is_deleting(old) && finalizers(new).iter().any(|finalizer| !had.contains(finalizer)) {
        Some("metadata.finalizers: Forbidden: no new finalizers can be added if the object is being deleted")
    } else if old["immutable"] == true && ["immutable", "data", "binaryData"].iter().any(differs) {
        Some("data: Forbidden: field is immutable when `immutable` is set")
    } else if resource == "secrets" && differs(&"type") {
        Some("type: Invalid value: field is immutable")
    } else {
        None
    }
}

/// The grace period of a first deletion. Only a pod that may be running gets one.
pub fn grace_period(resource: &str, object: &Value, asked: Option<i64>) -> i64 {
    let is_finished = matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    if resource != "pods" || is_finished || object["spec"]["nodeName"].is_null() {
        return 0;
    }
    asked.or(object["spec"]["terminationGracePeriodSeconds"].as_i64()).unwrap_or_default()
}

pub fn finalizers(object: &Value) -> &[Value] {
    object["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Whether it is being deleted, and neither a grace period nor a finalizer holds it.
pub fn is_released(object: &Value) -> bool {
    is_deleting(object) && object["metadata"]["deletionGracePeriodSeconds"] == 0 && finalizers(object).is_empty()
}
