//! An API server's JSON as an [`Object`], without building what nobody reads: `managedFields`, which is half of most
//! objects, and whatever else the caller can do without.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

use crate::Object;

/// A tree of field names, whose leaves are passed over. An array stands for each of its elements.
#[derive(Default)]
pub struct Unread(Vec<(String, Unread)>);

impl Unread {
    pub fn of<'a>(paths: impl IntoIterator<Item = &'a str>) -> Self {
        let mut branches = BTreeMap::<_, Vec<_>>::new();
        for path in paths {
            let (field, rest) = path.split_once('.').map_or((path, None), |(field, rest)| (field, Some(rest)));
            branches.entry(field).or_default().extend(rest);
        }
        Self(branches.into_iter().map(|(field, rests)| (field.to_owned(), Self::of(rests))).collect())
    }

    /// The object in `text`. Its `data` is null unless `wants_data` says yes to its metadata.
    pub fn decode(&self, text: &str, wants_data: &dyn Fn(&ObjectMeta) -> bool) -> serde_json::Result<Object> {
        serde_json::Deserializer::from_str(text).deserialize_map(Fields { unread: self, wants_data })
    }

    fn read_field<'de, A: MapAccess<'de>>(
        &self,
        field: String,
        fields: &mut A,
        into: &mut Map<String, Value>,
    ) -> Result<(), A::Error> {
        match self.0.iter().find(|(listed, _)| *listed == field) {
            Some((_, within)) if within.0.is_empty() => _ = fields.next_value::<IgnoredAny>()?,
            Some((_, within)) => _ = into.insert(field, fields.next_value_seed(within)?),
            None => _ = into.insert(field, fields.next_value()?),
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &Unread {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &Unread {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object or an array")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    /// A delete may be answered with a `Status`, whose `status` is a word.
    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| elements.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut read = Map::new();
        while let Some(field) = fields.next_key()? {
            self.read_field(field, &mut fields, &mut read)?;
        }
        Ok(read.into())
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    generate_name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    owner_references: Option<Vec<OwnerReference>>,
    finalizers: Option<Vec<String>>,
}

impl From<Metadata> for ObjectMeta {
    fn from(read: Metadata) -> Self {
        Self {
            name: read.name,
            generate_name: read.generate_name,
            namespace: read.namespace,
            uid: read.uid,
            resource_version: read.resource_version,
            generation: read.generation,
            creation_timestamp: read.creation_timestamp,
            deletion_timestamp: read.deletion_timestamp,
            deletion_grace_period_seconds: read.deletion_grace_period_seconds,
            labels: read.labels,
            annotations: read.annotations,
            owner_references: read.owner_references,
            finalizers: read.finalizers,
            ..Self::default()
        }
    }
}

struct Fields<'a> {
    unread: &'a Unread,
    wants_data: &'a dyn Fn(&ObjectMeta) -> bool,
}

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = Object;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an API object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Object, A::Error> {
        let (mut metadata, mut data) = (ObjectMeta::default(), Some(Map::new()));
        while let Some(field) = fields.next_key::<String>()? {
            match (field.as_str(), &mut data) {
                ("metadata", _) => {
                    metadata = fields.next_value::<Metadata>()?.into();
                    data = data.filter(|_| (self.wants_data)(&metadata));
                }
                ("apiVersion" | "kind", _) | (_, None) => _ = fields.next_value::<IgnoredAny>()?,
                (_, Some(data)) => self.unread.read_field(field, &mut fields, data)?,
            }
        }
        Ok(Object { types: None, metadata, data: data.into() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keeps_all_but_the_managed_fields() {
        let time = "2027-01-01T00:00:00Z";
        let mut object = json!({
            "metadata": {
                "name": "a", "generateName": "a", "namespace": "b", "uid": "c", "resourceVersion": "1", "generation": 2,
                "creationTimestamp": time, "deletionTimestamp": time, "deletionGracePeriodSeconds": 3,
                "labels": { "d": "e" }, "annotations": { "f": "g" }, "finalizers": ["h"],
                "ownerReferences": [{ "apiVersion": "v1", "kind": "Node", "name": "i", "uid": "j" }],
            },
            "spec": { "novel": [1] },
        });
        let expected = object.clone();
        object["metadata"]["managedFields"] = json!([{ "fieldsV1": {} }]);
        assert_eq!(json!(Unread::default().decode(&object.to_string(), &|_| true).unwrap()), expected);
    }

    #[test]
    fn passes_over_the_named_fields_and_no_namesake() {
        let unread = Unread::of(["spec.volumes", "spec.containers.env", "spec.initContainers.env", "data"]);
        let container = json!({ "name": "a", "env": [1], "volumes": 2 });
        let object = json!({
            "data": 1, "metadata": {}, "status": { "volumes": 3 },
            "spec": { "volumes": [{}], "containers": [container, container], "initContainers": null, "env": 4 },
        });
        let container = json!({ "name": "a", "volumes": 2 });
        let expected = json!({
            "status": { "volumes": 3 },
            "spec": { "containers": [container, container], "initContainers": null, "env": 4 },
        });
        assert_eq!(unread.decode(&object.to_string(), &|_| true).unwrap().data, expected);
    }

    #[test]
    fn reads_the_answer_to_a_delete() {
        let answer = Unread::of(["status.images"]).decode(r#"{"metadata":{},"status":"Success"}"#, &|_| true);
        assert_eq!(answer.unwrap().data["status"], "Success");
    }

    #[test]
    fn unwanted_data_is_null_on_either_side_of_the_metadata() {
        let text = r#"{"data":1,"metadata":{"name":"known"},"spec":2}"#;
        let object = Unread::default().decode(text, &|metadata| metadata.name.as_deref() != Some("known")).unwrap();
        assert_eq!((object.metadata.name.as_deref(), object.data), (Some("known"), Value::Null));
    }
}
