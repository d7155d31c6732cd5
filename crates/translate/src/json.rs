//! Reading and editing JSON of any shape without a panic.

use jiff::Timestamp;
use serde_json::{Map, Value};

/// The elements of an array. Any other value has none.
pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

pub fn items_mut<'a>(parent: &'a mut Value, field: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    parent.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten()
}

/// The text of a string. Any other value gives the empty string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn fields(object: &Value) -> Map<String, Value> {
    object.as_object().cloned().unwrap_or_default()
}

/// Sets a field of an object. Null and an empty array remove it, as the API server would.
pub fn set(object: &mut Value, field: &str, value: impl Into<Value>) {
    let value = value.into();
    match object.as_object_mut() {
        Some(fields) if value.is_null() || value.as_array().is_some_and(Vec::is_empty) => _ = fields.remove(field),
        Some(fields) => _ = fields.insert(field.to_owned(), value),
        None => {}
    }
}

pub fn take(object: &mut Value, field: &str) -> Value {
    object.as_object_mut().and_then(|fields| fields.remove(field)).unwrap_or_default()
}

/// The element of an array whose `key` is `value`, or null.
pub fn find<'a>(array: &'a Value, key: &str, value: &str) -> &'a Value {
    items(array).find(|item| item[key] == value).unwrap_or(&Value::Null)
}

/// A time as the API server stores it.
pub fn time(time: Timestamp) -> Value {
    format!("{time:.0}").into()
}

pub fn read_time(time: &Value) -> Option<Timestamp> {
    time.as_str()?.parse().ok()
}

/// The JSON merge patch from `old` to `new`, or `None` when they are equal.
pub fn merge_patch(old: &Value, new: &Value) -> Option<Value> {
    let (Some(old), Some(new)) = (old.as_object(), new.as_object()) else {
        return (old != new).then(|| new.clone());
    };
    let mut patch = Map::new();
    for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
        let [old, new] = [old, new].map(|fields| fields.get(key).unwrap_or(&Value::Null));
        patch.extend(merge_patch(old, new).map(|change| (key.clone(), change)));
    }
    (!patch.is_empty()).then(|| patch.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_merge_patch_holds_only_what_differs() {
        let old = json!({ "same": { "a": 1 }, "gone": 1, "map": { "a": 1, "b": 2 }, "list": [1, 2] });
        let new = json!({ "same": { "a": 1 }, "added": 1, "map": { "a": 1, "c": 3 }, "list": [1], "unset": null });
        let patch = json!({ "gone": null, "added": 1, "map": { "b": null, "c": 3 }, "list": [1] });
        assert_eq!(merge_patch(&old, &new), Some(patch));
        assert_eq!(merge_patch(&old, &old), None);
    }
}
