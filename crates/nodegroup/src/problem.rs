//! Why something waits, in the words of a condition.

use kubeocean_runtime::ApiError;

const LONGEST_MESSAGE: usize = 1024;

/// A condition's reason and message. The message must never quote a Secret or a script's output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: String,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &str, message: impl ToString) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self { reason: reason.to_owned(), message }
    }

    pub fn invalid_spec(field: &str, what: impl std::fmt::Display) -> Self {
        Self::new("InvalidSpec", format!("spec.{field}: {what}"))
    }
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        let reason = match error.code {
            Some(401) => "Unauthorized",
            Some(403) => "PermissionMissing",
            Some(400..500) => "RequestRefused",
            _ => "ClusterUnreachable",
        };
        Self::new(reason, error)
    }
}

impl From<Problem> for anyhow::Error {
    fn from(problem: Problem) -> Self {
        Self::msg(problem.message)
    }
}

/// The first few of a list, for a message.
pub fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 3;
    let shown = items[..items.len().min(SHOWN)].join("; ");
    if items.len() > SHOWN { format!("{shown}; and {} more", items.len() - SHOWN) } else { shown }
}
