//! What keeps a binding from being Ready.

use kubeocean_runtime::{ApiError, credential::CredentialError};

/// A condition's reason and message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: &'static str,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &'static str, message: impl ToString) -> Self {
        Self { reason, message: message.to_string() }
    }

    pub fn of_credential(error: &CredentialError) -> Self {
        let reason = match error {
            CredentialError::SecretNotFound(_) => "SecretNotFound",
            CredentialError::KeyMissing { .. } => "KubeconfigKeyMissing",
            CredentialError::Unsafe(_) => "KubeconfigUnsafe",
            CredentialError::Invalid(_) => "KubeconfigInvalid",
            CredentialError::Api(_) => "SecretUnreadable",
        };
        Self::new(reason, error)
    }

    pub fn of_worker(server: &str, error: &ApiError) -> Self {
        match error.code {
            Some(401) => Self::new(
                "Unauthorized",
                format!("the worker at {server} rejects the credential: it has expired or was revoked"),
            ),
            Some(403) => Self::new("PermissionMissing", error),
            _ => Self::new("ConnectivityFailed", format!("the worker at {server} does not answer: {}", error.message)),
        }
    }
}
