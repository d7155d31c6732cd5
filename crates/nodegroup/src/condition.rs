//! The reason and message of a status condition.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, de::value::StrDeserializer};

use crate::error::Error;

pub const READY: &str = "Ready";
const MAX_MESSAGE_BYTES: usize = 1024;

/// What a machine is doing while it is not Ready and nothing is wrong. A variant's name is the condition's reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Activity {
    Provisioning,
    Joining,
    Draining,
    Releasing,
}

/// A condition's reason and message as they are stored. Decisions use the typed values that this is made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionText {
    pub reason: String,
    pub message: String,
}

impl ConditionText {
    pub fn new(reason: &str, message: impl AsRef<str>) -> Self {
        Self { reason: reason.to_owned(), message: truncate(message.as_ref()).to_owned() }
    }

    /// Returns the stored reason and message of a `Ready` condition that is not true.
    pub fn of_not_ready(conditions: &[Condition]) -> Option<Self> {
        not_ready(conditions).map(|condition| Self::new(&condition.reason, &condition.message))
    }

    /// Returns `None` if the reason reports a fault instead of normal progress.
    pub fn activity(&self) -> Option<Activity> {
        Activity::deserialize(StrDeserializer::<serde::de::value::Error>::new(&self.reason)).ok()
    }
}

impl fmt::Display for ConditionText {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.message.is_empty() {
            return formatter.write_str(&self.reason);
        }
        write!(formatter, "{}: {}", self.reason, self.message)
    }
}

impl From<&Error> for ConditionText {
    fn from(error: &Error) -> Self {
        Self::new(&format!("{:?}", error.kind), &error.message)
    }
}

/// Returns the `Ready` condition if it is not true.
pub fn not_ready(conditions: &[Condition]) -> Option<&Condition> {
    conditions.iter().find(|condition| condition.type_ == READY && condition.status != "True")
}

/// Cuts a message to the length that we allow in a condition.
pub fn truncate(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]
}

/// Joins the first few items for a message, and says how many more there are.
pub fn short_list(items: &[String]) -> String {
    const SHOWN: usize = 3;
    let shown = items[..items.len().min(SHOWN)].join("; ");
    if items.len() > SHOWN { format!("{shown}; and {} more", items.len() - SHOWN) } else { shown }
}
