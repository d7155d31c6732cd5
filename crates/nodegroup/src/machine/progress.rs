//! The result of a step that did not fail.

use crate::{
    condition::{Activity, ConditionText},
    error::Result,
    health::UnhealthyCondition,
    provider::NoCapacity,
};

#[derive(Debug, PartialEq)]
pub enum Progress {
    Done,
    Waiting(WaitReason),
}

#[derive(Debug, PartialEq)]
pub enum WaitReason {
    /// Nothing is wrong. The text says what is happening.
    InProgress(Activity, String),
    NoCapacity(NoCapacity),
    CertificateDenied(String),
    DrainBlocked(String),
    Unhealthy(UnhealthyCondition),
    /// A failed or quarantined machine keeps showing the cause that its condition already has.
    Unchanged(ConditionText),
}

impl Progress {
    pub fn in_progress(activity: Activity, message: impl Into<String>) -> Self {
        Self::Waiting(WaitReason::InProgress(activity, message.into()))
    }
}

/// Returns the text of the machine's `Ready` condition after a step.
pub fn condition_text(result: &Result<Progress>) -> ConditionText {
    let reason = match result {
        Ok(Progress::Done) => return ConditionText::new("NodeReady", "the node is Ready"),
        Ok(Progress::Waiting(reason)) => reason,
        Err(error) => return error.into(),
    };
    match reason {
        WaitReason::InProgress(activity, message) => ConditionText::new(&format!("{activity:?}"), message),
        WaitReason::NoCapacity(NoCapacity::PoolExhausted(message)) => ConditionText::new("PoolExhausted", message),
        WaitReason::NoCapacity(NoCapacity::HostsUnusable(error)) => error.into(),
        WaitReason::CertificateDenied(message) => ConditionText::new("CertificateDenied", message),
        WaitReason::DrainBlocked(message) => ConditionText::new("DrainBlocked", message),
        WaitReason::Unhealthy(condition) => condition.into(),
        WaitReason::Unchanged(text) => text.clone(),
    }
}
