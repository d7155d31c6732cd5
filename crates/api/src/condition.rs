//! Builds status conditions, keeping each `lastTransitionTime` until the status changes.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

/// The next list of conditions, built over the previous one. Types that are not set stay as they were.
#[derive(Debug)]
pub struct Conditions {
    list: Vec<Condition>,
    generation: Option<i64>,
    now: Timestamp,
}

impl Conditions {
    pub fn after(previous: &[Condition], generation: Option<i64>, now: Timestamp) -> Self {
        Self { list: previous.to_vec(), generation, now }
    }

    /// The time in whole seconds, as the API server stores it.
    pub fn now(&self) -> Time {
        Time(Timestamp::from_second(self.now.as_second()).unwrap_or(self.now))
    }

    pub fn set(&mut self, type_: &str, is_true: bool, reason: &str, message: &str) {
        let mut next = Condition {
            type_: type_.to_owned(),
            status: if is_true { "True" } else { "False" }.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            observed_generation: self.generation,
            last_transition_time: self.now(),
        };
        match self.list.iter_mut().find(|condition| condition.type_ == type_) {
            Some(previous) => {
                if previous.status == next.status {
                    next.last_transition_time = previous.last_transition_time.clone();
                }
                *previous = next;
            }
            None => self.list.push(next),
        }
    }

    pub fn finish(self) -> Vec<Condition> {
        self.list
    }
}
