//! The `Status` objects with which an API server refuses a call.

use serde_json::{Value, json};

#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn new(code: u16, message: impl ToString) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "InternalError",
        };
        Self { code, reason, message: message.to_string() }
    }

    pub fn not_found(resource: &str, key: &str) -> Self {
        Self::new(404, format!("{resource} {:?} not found", name_in(key)))
    }

    pub fn already_exists(resource: &str, key: &str) -> Self {
        Self { reason: "AlreadyExists", ..Self::new(409, format!("{resource} {:?} already exists", name_in(key))) }
    }

    pub fn conflict(resource: &str, key: &str, why: &str) -> Self {
        Self::new(409, format!("Operation cannot be fulfilled on {resource} {:?}: {why}", name_in(key)))
    }

    pub fn invalid(resource: &str, key: &str, why: &str) -> Self {
        Self::new(422, format!("{resource} {:?} is invalid: {why}", name_in(key)))
    }

    pub fn status(&self) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": self.code, "reason": self.reason, "message": self.message,
            "details": { "causes": [{ "message": self.message }] },
        })
    }
}

pub fn success() -> Value {
    json!({ "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success" })
}

fn name_in(key: &str) -> &str {
    key.split_once('/').map_or(key, |(_, name)| name)
}
