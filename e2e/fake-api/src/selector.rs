//! The label and field selectors of lists and watches.

use serde_json::Value;

use crate::Call;

pub struct Selector {
    namespace: String,
    requirements: Vec<Requirement>,
}

struct Requirement {
    path: Vec<String>,
    /// `None` asks only whether the label is there.
    values: Option<Vec<String>>,
    is_negated: bool,
    is_field: bool,
}

impl Selector {
    pub fn of(call: &Call) -> Self {
        let labels = terms(call.option("labelSelector")).map(|term| Requirement::parse(term, false));
        let fields = terms(call.option("fieldSelector")).map(|term| Requirement::parse(term, true));
        Self { namespace: call.namespace.clone(), requirements: labels.chain(fields).collect() }
    }

    pub fn matches(&self, object: &Value) -> bool {
        (self.namespace.is_empty() || object["metadata"]["namespace"] == self.namespace)
            && self.requirements.iter().all(|requirement| requirement.matches(object))
    }
}

/// Splits at each comma that is outside parentheses.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut is_in_set = false;
    let is_separator = move |character| {
        is_in_set = character == '(' || is_in_set && character != ')';
        character == ',' && !is_in_set
    };
    selector.split(is_separator).map(str::trim).filter(|term| !term.is_empty())
}

impl Requirement {
    fn parse(term: &str, is_field: bool) -> Self {
        let operators = [(" notin ", true), (" in ", false), ("!=", true), ("==", false), ("=", false)];
        let comparison = operators.iter().find_map(|(operator, is_negated)| {
            let (key, values) = term.split_once(operator)?;
            let values = values.trim().trim_matches(['(', ')']).split(',').map(|value| value.trim().to_owned());
            Some((key.trim(), Some(values.collect()), *is_negated))
        });
        let (key, values, is_negated) =
            comparison.unwrap_or((term.trim_start_matches('!'), None, term.starts_with('!')));
        let path = match key {
            _ if !is_field => vec!["metadata", "labels", key],
            // An Event's `source` is selected by its component.
            "source" => vec!["source", "component"],
            _ => key.split('.').collect(),
        };
        Self { path: path.into_iter().map(str::to_owned).collect(), values, is_negated, is_field }
    }

    fn matches(&self, object: &Value) -> bool {
        let found = match self.path.iter().fold(object, |value, field| &value[field]) {
            // A missing field is empty, but a missing label has no value at all.
            Value::Null => self.is_field.then(String::new),
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let holds = found.is_some_and(|found| self.values.as_ref().is_none_or(|values| values.contains(&found)));
        holds != self.is_negated
    }
}
