//! Parsing YAML that users wrote, in memory that is bounded by the size of the text.
//!
//! An alias repeats a value, so a small file can expand to gigabytes.

use serde_json::Value;
use serde_saphyr::{Error, Options, budget::BudgetBreach};

/// The text that aliases may add to a file.
const MAX_ALIASED_BYTES: usize = 4 << 20;
/// The most keys and values in a kubeconfig or another configuration file, with its aliases expanded.
pub const MAX_CONFIG_NODES: usize = 100_000;

/// Why YAML was refused. It never quotes the text, which may hold a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum YamlError {
    #[error("is too large with its YAML aliases expanded: write the repeated values out, or use fewer")]
    TooManyAliases,
    #[error("has too many keys and values, counting those that YAML aliases repeat")]
    TooManyNodes,
    #[error("is nested too deeply")]
    TooDeep,
    #[error("is not valid YAML at line {line}")]
    Syntax { line: u64 },
}

impl From<&Error> for YamlError {
    fn from(error: &Error) -> Self {
        match error {
            Error::AliasError { error, .. } | Error::WithSnippet { error, .. } => Self::from(&**error),
            Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => Self::TooManyNodes,
            Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => Self::TooDeep,
            Error::Budget { .. }
            | Error::AliasReplayLimitExceeded { .. }
            | Error::AliasReplayStackDepthExceeded { .. } => Self::TooManyAliases,
            _ => Self::Syntax { line: error.location().map_or(1, |location| location.line()) },
        }
    }
}

/// Parser options under which `text` yields at most `max_nodes` keys and values, and little more text than it has.
pub fn options(text: &str, max_nodes: usize) -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: max_nodes,
            // Escapes and tags can make a scalar longer than its source.
            max_total_scalar_bytes: text.len().saturating_mul(2).saturating_add(MAX_ALIASED_BYTES),
            // The two limits above bound the memory. These would only refuse harmless files.
            max_events: usize::MAX, max_documents: usize::MAX, enforce_alias_anchor_ratio: false,
        },
    }
}

/// Parses a configuration file of one document.
pub fn parse(text: &str) -> Result<Value, YamlError> {
    serde_saphyr::from_str_with_options(text, options(text, MAX_CONFIG_NODES)).map_err(|error| (&error).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn aliased(scalar_bytes: usize, times: usize) -> String {
        format!("a: &a {}\nb: [{}]\n", "x".repeat(scalar_bytes), "*a,".repeat(times))
    }

    #[test]
    fn refuses_what_would_take_far_more_memory_than_its_text() {
        let level = |n: usize| format!("l{}: &l{} [{}]\n", n + 1, n + 1, format!("*l{n},").repeat(10));
        let doubling = format!("l0: &l0 x\n{}", (0..9).map(level).collect::<String>());
        for (case, text, expected) in [
            ("one long scalar", aliased(20_000, 27_000), YamlError::TooManyAliases),
            ("just over the limit", aliased(20_000, 220), YamlError::TooManyAliases),
            ("aliases of aliases", doubling, YamlError::TooManyNodes),
            ("no aliases", format!("[{}]", "{a},".repeat(40_000)), YamlError::TooManyNodes),
            ("nesting", "[".repeat(100) + &"]".repeat(100), YamlError::TooDeep),
            ("syntax", "a: 1\nb: c: d\n".to_owned(), YamlError::Syntax { line: 2 }),
        ] {
            assert_eq!(parse(&text).err(), Some(expected), "{case}");
        }
    }

    #[test]
    fn expands_aliases_within_the_limits() {
        assert_eq!(parse(&aliased(20_000, 200)).unwrap()["b"].as_array().unwrap().len(), 200);
        assert_eq!(parse("a: &a {x: 1}\nb: {<<: *a, z: 2}").unwrap()["b"], json!({ "x": 1, "z": 2 }));
    }
}
