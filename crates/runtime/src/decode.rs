//! An API server's JSON as an [`Object`], without building `managedFields`: half of most objects, and read by nobody.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::Map;

use crate::Object;

pub struct Decoded(pub Object);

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

impl<'de> Deserialize<'de> for Decoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields)
    }
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Decoded;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an API object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Decoded, A::Error> {
        let (mut metadata, mut data) = (Metadata::default(), Map::new());
        while let Some(field) = fields.next_key::<String>()? {
            match field.as_str() {
                "metadata" => metadata = fields.next_value()?,
                "apiVersion" | "kind" => _ = fields.next_value::<IgnoredAny>()?,
                _ => _ = data.insert(field, fields.next_value()?),
            }
        }
        Ok(Decoded(Object { types: None, metadata: metadata.into(), data: data.into() }))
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
        assert_eq!(json!(serde_json::from_value::<Decoded>(object).unwrap().0), expected);
    }
}
