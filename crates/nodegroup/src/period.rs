//! Reads the lengths of time in our kinds' specs.

use jiff::{SignedDuration, Span, SpanRelativeTo};
use kubeocean_api::nodegroup::Period;

use crate::error::{Error, Result};

const MAX_PERIOD: SignedDuration = SignedDuration::from_hours(365 * 24);

pub fn parse_period(field: &str, period: Option<&Period>) -> Result<Option<SignedDuration>> {
    let Some(Period(text)) = period else { return Ok(None) };
    let span = text.trim().to_ascii_lowercase().parse::<Span>();
    let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    match length {
        Ok(length) if (SignedDuration::from_secs(1)..=MAX_PERIOD).contains(&length) => Ok(Some(length)),
        _ => Err(Error::invalid_spec(field, format!("{text:?} is not a time between 1s and 365d, such as 1h30m"))),
    }
}
