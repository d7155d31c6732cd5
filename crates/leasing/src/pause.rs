//! The owner's emergency: a LeasePause.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Pause {
    pub name: String,
    /// `None` means every borrower.
    pub borrower: Option<String>,
    /// None means every node.
    pub nodes: BTreeSet<String>,
    pub since: Timestamp,
    /// [`Timestamp::MAX`] for a pause that lasts until it is deleted.
    pub until: Timestamp,
    /// Whether pods go without notice and period.
    pub is_immediate: bool,
}

impl Pause {
    /// What cannot be read is taken to pause more. `None` for a pause that is being deleted.
    pub fn read(metadata: &ObjectMeta, spec: &Value) -> Option<Self> {
        let trimmed = |value: &Value| Some(value.as_str()?.trim().to_owned()).filter(|text| !text.is_empty());
        metadata.deletion_timestamp.is_none().then(|| Self {
            name: metadata.name.clone().unwrap_or_default(),
            borrower: trimmed(&spec["borrower"]),
            nodes: spec["nodes"].as_array().into_iter().flatten().filter_map(trimmed).collect(),
            since: metadata.creation_timestamp.as_ref().map_or(Timestamp::MIN, |created| created.0),
            until: spec["until"].as_str().and_then(|time| time.parse().ok()).unwrap_or(Timestamp::MAX),
            is_immediate: spec["immediate"] == true,
        })
    }

    /// Whether it holds for this borrower on this node at `now`. Without a node, it must hold on all of them.
    pub fn covers(&self, borrower: &str, node: Option<&str>, now: Timestamp) -> bool {
        now < self.until
            && self.borrower.as_deref().is_none_or(|named| named == borrower)
            && (self.nodes.is_empty() || node.is_some_and(|node| self.nodes.contains(node)))
    }
}
