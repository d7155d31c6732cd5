//! Errors, which users see as the reason and message of a `Ready` condition.

use std::fmt::Display;

use kubeocean_runtime::ApiError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The message is public, so it must never quote a Secret or a script's output.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

/// A variant's name is the reason in conditions and Events, so renaming one breaks users' scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    // The user's objects and Secrets.
    InvalidSpec,
    ClusterDeleting,
    ClusterNotFound,
    GroupNotFound,
    KubeconfigInvalid,
    KubeconfigUnsafe,
    NetworkDataInvalid,
    SecretInvalid,
    SecretKeyMissing,
    SecretNotFound,
    SecretUnreadable,
    UserDataInvalid,

    // A Kubernetes API server.
    APIServerUnknown,
    ClusterCAUnknown,
    ClusterUnreachable,
    PermissionMissing,
    RequestRefused,
    Unauthorized,

    // A machine's join.
    HostLost,
    HostUnknown,
    JoinFailed,
    JoinTimedOut,
    NodeNameInvalid,
    NodeNameTaken,
    NoRandomness,

    // The SSH provider.
    HostInUse,
    HostKeyInvalid,
    HostKeyMismatch,
    HostUnreachable,
    HostUnusable,
    LoginRefused,
    ResetFailed,

    // The Ironic and metal3 providers.
    AllocationLost,
    DeployFailed,
    /// A node is locked, or no conductor is free.
    IronicBusy,
    IronicRefused,
    IronicTooOld,
    IronicUnauthorized,
    IronicUnreachable,
    KeystoneRefused,
    KeystoneUnauthorized,
    KeystoneUnreachable,
    Metal3NotInstalled,
    UndeployFailed,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn invalid_spec(field: &str, cause: impl Display) -> Self {
        Self::new(ErrorKind::InvalidSpec, format!("spec.{field}: {cause}"))
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        let kind = match error.code {
            Some(401) => ErrorKind::Unauthorized,
            Some(403) => ErrorKind::PermissionMissing,
            Some(400..500) => ErrorKind::RequestRefused,
            _ => ErrorKind::ClusterUnreachable,
        };
        Self::new(kind, error)
    }
}
