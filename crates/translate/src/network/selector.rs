//! Label selectors: what they match in the computing cluster, and their counterparts for physical pods.

use serde_json::{Value, json};

use super::NetworkTerms;
use crate::{Labels, json, pod::metadata::selectable_key};

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Selector {
    pub fn read(selector: &Value) -> Self {
        let text = |value: &Value| json::text(value).to_owned();
        let equal = |(key, value)| Requirement { key, operator: "In".to_owned(), values: vec![text(&value)] };
        let expression = |one: &Value| Requirement {
            key: text(&one["key"]),
            operator: text(&one["operator"]),
            values: json::items(&one["values"]).map(text).collect(),
        };
        let equalities = json::fields(&selector["matchLabels"]).into_iter().map(equal);
        Self(equalities.chain(json::items(&selector["matchExpressions"]).map(expression)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_by(|key| labels.get(key))
    }

    pub fn matches_by<'a>(&self, label: impl Fn(&str) -> Option<&'a String>) -> bool {
        self.0.iter().all(|Requirement { key, operator, values }| {
            let value = label(key);
            let is_listed = value.is_some_and(|value| values.contains(value));
            match operator.as_str() {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "Exists" => value.is_some(),
                "DoesNotExist" => value.is_none(),
                _ => false,
            }
        })
    }

    /// The selector for the same pods' physical pods, narrowed by the `further` expressions.
    pub fn physical(&self, terms: &NetworkTerms, further: impl IntoIterator<Item = Value>) -> Value {
        let own = self.0.iter().map(|Requirement { key, operator, values }| {
            expression(&selectable_key(key, &terms.held_back), operator, values.iter().map(String::as_str))
        });
        json!({ "matchExpressions": further.into_iter().chain(own).collect::<Value>() })
    }
}

pub fn expression<'a>(key: &str, operator: &str, values: impl IntoIterator<Item = &'a str>) -> Value {
    let mut expression = json!({ "key": key, "operator": operator });
    json::set(&mut expression, "values", values.into_iter().collect::<Value>());
    expression
}
