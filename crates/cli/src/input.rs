//! Files of Kubernetes objects, as people and kubectl save them.

use std::{io::Read, path::Path};

use anyhow::{Context, anyhow, ensure};
use kubeocean_runtime::credential::decode_text;
use kubeocean_translate::json;
use serde_json::Value;

/// `kubectl get pods -A -o json` of a very large cluster.
const MOST_BYTES: u64 = 1 << 30;

pub struct File {
    pub name: String,
    pub text: String,
}

impl File {
    /// `-` is standard input.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let name = if path == "-" { "standard input".to_owned() } else { path.display().to_string() };
        let read = || {
            let source: Box<dyn Read> =
                if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
            let mut bytes = Vec::new();
            source.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= MOST_BYTES, "it is larger than 1 GiB");
            decode_text(&bytes).context("it is neither UTF-8 nor UTF-16 text")
        };
        read().with_context(|| format!("cannot read {name}")).map(|text| Self { name, text })
    }

    /// Each document of YAML, or each value of JSON.
    pub fn documents(&self) -> anyhow::Result<Vec<Value>> {
        if let Ok(values) = serde_json::Deserializer::from_str(&self.text).into_iter().collect() {
            return Ok(values);
        }
        serde_saphyr::from_multiple_with_options(&self.text, yaml_options())
            .map_err(|error| anyhow!("{}: {error}", self.name))
    }

    /// The objects of one kind, also those in a List. Other kinds are passed over, unless there are only others.
    pub fn objects(&self, kind: &str) -> anyhow::Result<Vec<Value>> {
        let (mut found, mut others) = (Vec::new(), Vec::new());
        let documents: Vec<_> = self.documents()?.into_iter().filter(|document| !document.is_null()).collect();
        // As a failed export leaves it. kubectl writes an empty List for no objects.
        ensure!(!documents.is_empty(), "{} is empty", self.name);
        for mut document in documents {
            // The items of a typed list, as the API server gives it, don't repeat their kind.
            let implied = json::text(&document["kind"]).strip_suffix("List").map(str::to_owned);
            let items = match (&implied, document.is_array()) {
                (Some(_), _) => json::take(&mut document, "items"),
                (None, true) => document,
                (None, false) => Value::Array(vec![document]),
            };
            let Value::Array(items) = items else { continue };
            for item in items {
                match item["kind"].as_str().or(implied.as_deref()).unwrap_or("text without a kind") {
                    actual if actual == kind => found.push(item),
                    other => others.push(other.to_owned()),
                }
            }
        }
        others.sort();
        others.dedup();
        ensure!(!found.is_empty() || others.is_empty(), "{} has no {kind}, only: {}", self.name, others.join(", "));
        Ok(found)
    }
}

/// The size of the file is the limit. Those on nesting and aliases stay.
pub fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: usize::MAX, max_nodes: usize::MAX, max_total_scalar_bytes: usize::MAX, max_documents: usize::MAX,
        },
    }
}
