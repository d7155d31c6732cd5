//! Windows whose edges come within a test's time.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// The first whole minute that is more than `lead` seconds away.
pub fn next_minute(lead: i64) -> Timestamp {
    Timestamp::from_second((Timestamp::now().as_second() + lead) / 60 * 60 + 60).unwrap()
}

/// A window of an hour that begins then.
pub fn hour_from(start: Timestamp) -> Value {
    let minute = |after: i64| (start + SignedDuration::from_mins(after)).strftime("%H:%M").to_string();
    json!({ "start": minute(0), "end": minute(59) })
}

/// A policy whose window ends on the [`next_minute`], and that end.
pub fn window_ending(lead: i64) -> (Value, Timestamp) {
    let end = next_minute(lead);
    (json!({ "timeWindows": [hour_from(end - SignedDuration::from_hours(1))] }), end)
}

/// Never early, and not so late that only a poll or a retry can have caught it. The syncer's own tests check exact times.
#[track_caller]
pub fn assert_on_time(actual: Timestamp, due: Timestamp) {
    assert!((due..due + SignedDuration::from_secs(30)).contains(&actual), "due at {due}, but came at {actual}");
}
