//! Matching nodes and namespaces against the selectors of a policy or a binding.

use std::collections::{BTreeMap, BTreeSet};

use kubeocean_api::selector::{LabelSelector, NodeSelector, Requirement};

use crate::Invalid;

/// Terms are ORed and their matchers ANDed. The default selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<Vec<Matcher>>);

#[derive(Clone, Debug, PartialEq)]
struct Matcher {
    /// The label to look at. `None` stands for the node's name.
    label: Option<String>,
    operator: Operator,
}

#[derive(Clone, Debug, PartialEq)]
enum Operator {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

impl Selector {
    pub fn read(selector: Option<&NodeSelector>) -> Result<Self, Invalid> {
        let mut terms = Vec::new();
        for (index, term) in selector.iter().flat_map(|selector| &selector.node_selector_terms).enumerate() {
            let field = format!("spec.nodeSelector.nodeSelectorTerms[{index}]");
            let mut matchers = Vec::new();
            for (index, requirement) in term.match_expressions.iter().enumerate() {
                matchers.push(Matcher::of_label(&format!("{field}.matchExpressions[{index}]"), requirement)?);
            }
            for (index, requirement) in term.match_fields.iter().enumerate() {
                let field = format!("{field}.matchFields[{index}]");
                if requirement.key.trim() != "metadata.name" {
                    return Err(Invalid::new(format!("{field}.key"), &requirement.key, "is not metadata.name"));
                }
                matchers.push(Matcher { label: None, operator: Operator::read(&field, requirement)? });
            }
            terms.push(matchers);
        }
        Ok(Self(terms))
    }

    pub fn read_namespaces(selector: Option<&LabelSelector>) -> Result<Self, Invalid> {
        let mut matchers = Vec::new();
        for (key, value) in selector.iter().flat_map(|selector| &selector.match_labels) {
            let operator = Operator::In([value.trim().to_owned()].into());
            matchers.push(Matcher { label: Some(key.trim().to_owned()), operator });
        }
        for (index, requirement) in selector.iter().flat_map(|selector| &selector.match_expressions).enumerate() {
            matchers
                .push(Matcher::of_label(&format!("spec.namespaceSelector.matchExpressions[{index}]"), requirement)?);
        }
        Ok(if matchers.is_empty() { Self::default() } else { Self(vec![matchers]) })
    }

    pub fn matches(&self, name: &str, labels: &BTreeMap<String, String>) -> bool {
        let passes = |matcher: &Matcher| {
            matcher.operator.holds(matcher.label.as_ref().map_or(Some(name), |key| labels.get(key).map(String::as_str)))
        };
        self.0.is_empty() || self.0.iter().any(|term| !term.is_empty() && term.iter().all(passes))
    }
}

impl Matcher {
    fn of_label(field: &str, requirement: &Requirement) -> Result<Self, Invalid> {
        Ok(Self { label: Some(requirement.key.trim().to_owned()), operator: Operator::read(field, requirement)? })
    }
}

impl Operator {
    fn read(field: &str, requirement: &Requirement) -> Result<Self, Invalid> {
        let operator = requirement.operator.as_str();
        let values: Vec<_> = requirement.values.iter().map(|value| value.trim().to_owned()).collect();
        let wrong_values =
            || Invalid::new(format!("{field}.values"), values.join(", "), format!("does not suit {operator}"));
        match (operator, values.as_slice()) {
            ("In", [_, ..]) => Ok(Self::In(values.iter().cloned().collect())),
            ("NotIn", [_, ..]) => Ok(Self::NotIn(values.iter().cloned().collect())),
            ("Exists", []) => Ok(Self::Exists),
            ("DoesNotExist", []) => Ok(Self::DoesNotExist),
            ("Gt", [bound]) => bound.parse().map(Self::GreaterThan).map_err(|_| wrong_values()),
            ("Lt", [bound]) => bound.parse().map(Self::LessThan).map_err(|_| wrong_values()),
            ("In" | "NotIn" | "Exists" | "DoesNotExist" | "Gt" | "Lt", _) => Err(wrong_values()),
            _ => Err(Invalid::new(
                format!("{field}.operator"),
                operator,
                "is not In, NotIn, Exists, DoesNotExist, Gt or Lt",
            )),
        }
    }

    fn holds(&self, value: Option<&str>) -> bool {
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::parse;

    fn label(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({ "matchExpressions": [{ "key": key, "operator": operator, "values": values }] })
    }

    fn field(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({ "matchFields": [{ "key": key, "operator": operator, "values": values }] })
    }

    fn read(terms: &Value) -> Result<Selector, Invalid> {
        Selector::read(Some(&parse(json!({ "nodeSelectorTerms": terms }))))
    }

    #[test]
    fn matches_as_node_affinity_does() {
        let labels = parse(json!({ "role": "worker", "cores": "8" }));
        let mut both = label("role", "Exists", &[]);
        both["matchFields"] = field("metadata.name", "In", &["node2"])["matchFields"].take();
        for (terms, expected) in [
            (json!([]), true),
            (json!([{}]), false),
            (json!([{}, label(" role", "In", &["worker "])]), true),
            (json!([both]), false),
            (json!([label("role", "In", &["db"])]), false),
            (json!([label("role", "NotIn", &["worker"])]), false),
            (json!([label("absent", "NotIn", &["x"])]), true),
            (json!([label("absent", "Exists", &[])]), false),
            (json!([label("absent", "DoesNotExist", &[])]), true),
            (json!([label("cores", "Gt", &["7"])]), true),
            (json!([label("cores", "Gt", &["8"])]), false),
            (json!([label("cores", "Lt", &["10"])]), true),
            (json!([label("role", "Lt", &["10"])]), false),
            (json!([field("metadata.name", "In", &["node0", "node1"])]), true),
            (json!([field("metadata.name", "NotIn", &["node2"])]), true),
        ] {
            assert_eq!(read(&terms).unwrap().matches("node1", &labels), expected, "{terms}");
        }
        assert!(Selector::read(None).unwrap().matches("node1", &labels));
    }

    #[test]
    fn a_namespace_must_meet_every_requirement() {
        let labels = parse(json!({ "team": "ml" }));
        let mut both = label("secret", "Exists", &[]);
        both["matchLabels"] = json!({ "team": "ml" });
        for (selector, expected) in [
            (json!({}), true),
            (json!({ "matchLabels": { "team": "ml" } }), true),
            (json!({ "matchLabels": { "team": "web" } }), false),
            (both, false),
        ] {
            let read = Selector::read_namespaces(Some(&parse(selector.clone()))).unwrap();
            assert_eq!(read.matches("jobs", &labels), expected, "{selector}");
        }
    }

    #[test]
    fn names_the_field_that_it_cannot_read() {
        for (term, expected) in [
            (label("role", "Is", &["worker"]), "matchExpressions[0].operator"),
            (label("role", "NotIn", &[]), "matchExpressions[0].values"),
            (label("cores", "Gt", &["many"]), "matchExpressions[0].values"),
            (field("spec.podCIDR", "In", &["x"]), "matchFields[0].key"),
        ] {
            assert_eq!(
                read(&json!([term])).unwrap_err().field,
                format!("spec.nodeSelector.nodeSelectorTerms[0].{expected}")
            );
        }
    }
}
