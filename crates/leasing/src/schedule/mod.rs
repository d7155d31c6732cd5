//! A policy's calendar: its windows, its blackouts and its pause.

mod span;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};
use kubeocean_api::policy::{Blackout, PolicySpec, TimeWindow};

pub use self::span::read_date;
use self::span::{DAY, Span, minute_of_day, read_moment, read_zone};
use crate::{Invalid, limits::Limits};

/// Of all windows together, and of all blackouts.
/// The CRD cannot check this: Kubernetes 1.29 refuses a rule that adds up a mapped list, whose cost it cannot estimate.
const MOST_DATES: usize = 1000;
/// Between two listed dates every week is alike, but a clock change can hide a window in one of them.
const TWO_WEEKS: SignedDuration = SignedDuration::from_hours(15 * 24);
const ONE_WEEK: SignedDuration = SignedDuration::from_hours(8 * 24);

/// It is cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    calendar: Arc<Calendar>,
    /// It is closed at all times before this one, which is [`Timestamp::MAX`] for a pause without an end.
    paused_until: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
struct Calendar {
    /// Each with its own limits. None means always.
    windows: Vec<(Span, Limits)>,
    /// Each with its reason.
    blackouts: Vec<(Span, String)>,
    /// The minutes of a day at which a span can begin or end, sorted. The last is the next midnight.
    edges: Vec<usize>,
    /// The first instant of each range of dates, and the first after it, sorted.
    boundaries: Vec<Timestamp>,
    zone: TimeZone,
}

impl Schedule {
    pub fn read(windows: &[TimeWindow], zone: Option<&str>) -> Result<Self, Invalid> {
        Ok(Self { calendar: Arc::new(Calendar::read(windows, &[], zone)?), paused_until: None })
    }

    /// With the policy's blackouts, and the pause that it declares.
    pub fn of_policy(spec: &PolicySpec) -> Result<Self, Invalid> {
        let calendar = Calendar::read(&spec.time_windows, &spec.blackouts, spec.time_zone.as_deref())?;
        let until = spec.paused_until.as_deref().filter(|text| !text.trim().is_empty());
        let until = until.map(|text| read_moment("spec.pausedUntil", text, &calendar.zone)).transpose()?;
        Ok(Self { calendar: Arc::new(calendar), paused_until: until.max(spec.suspend.then_some(Timestamp::MAX)) })
    }

    /// The same, but also closed before `until`.
    pub fn paused(&self, until: Option<Timestamp>) -> Self {
        Self { calendar: self.calendar.clone(), paused_until: self.paused_until.max(until) }
    }

    /// The end of the pause that holds at `now`. It is [`Timestamp::MAX`] if that has no end.
    pub fn paused_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.paused_until.filter(|until| now < *until)
    }

    pub fn zone(&self) -> &TimeZone {
        &self.calendar.zone
    }

    /// Whether a wall-clock minute of a weekday is open in a week that has none of the listed dates. Monday is 0.
    pub fn includes(&self, weekday: usize, minute: usize) -> bool {
        let Calendar { windows, blackouts, .. } = &*self.calendar;
        let covers = |span: &Span| span.dates.is_empty() && span.covers(weekday, minute);
        (windows.is_empty() || windows.iter().any(|(span, _)| covers(span)))
            && !blackouts.iter().any(|(span, _)| covers(span))
    }

    pub fn is_open(&self, now: Timestamp) -> bool {
        let has_window = || self.calendar.windows.is_empty() || self.window_limits(now).next().is_some();
        self.paused_until(now).is_none() && has_window() && self.blackout(now).is_none()
    }

    /// The reason of the blackout that holds at `now`, which may be empty.
    pub fn blackout(&self, now: Timestamp) -> Option<&str> {
        let mut blackouts = self.calendar.blackouts.iter();
        blackouts.find(|(span, _)| span.contains(self.zone().to_datetime(now))).map(|(_, reason)| reason.as_str())
    }

    /// The first instant after the last listed date, if any is listed.
    pub fn end_of_dates(&self) -> Option<Timestamp> {
        self.calendar.boundaries.last().copied()
    }

    /// When a blackout next begins or ends, or the last date passes. That need not open or close anything.
    pub fn next_remark(&self, now: Timestamp) -> Option<Timestamp> {
        let blackout = || self.next_change(now, |time| self.blackout(time));
        let blackout = (!self.calendar.blackouts.is_empty()).then(blackout).flatten();
        blackout.into_iter().chain(self.end_of_dates().filter(|end| now < *end)).min()
    }

    /// The first instant after `now` at which [`Schedule::is_open`] answers differently, if there is one.
    pub fn next_transition(&self, now: Timestamp) -> Option<Timestamp> {
        match self.paused_until(now) {
            Some(until) if until == Timestamp::MAX => None,
            Some(until) if self.is_open(until) => Some(until),
            until => self.next_change(until.unwrap_or(now), |time| self.is_open(time)),
        }
    }

    /// The whole hours until the windows close, at most a week's, and when that figure next falls.
    pub fn hours_left(&self, now: Timestamp) -> (i64, Option<Timestamp>) {
        const MOST: i64 = 7 * 24;
        match self.next_transition(now) {
            _ if !self.is_open(now) => (0, None),
            None => (MOST, None),
            Some(end) => {
                // On the hour it is already the lower figure, so that it never promises too much.
                let hours = (end.duration_since(now) - SignedDuration::from_nanos(1)).as_hours().min(MOST);
                (hours, end.checked_sub(SignedDuration::from_hours(hours)).ok())
            }
        }
    }

    pub fn has_window_limits(&self) -> bool {
        self.calendar.windows.iter().any(|(_, limits)| !limits.is_empty())
    }

    /// The own limits of each window that contains `now`.
    pub(crate) fn window_limits(&self, now: Timestamp) -> impl Iterator<Item = &Limits> {
        let wall = self.zone().to_datetime(now);
        self.calendar.windows.iter().filter(move |(span, _)| span.contains(wall)).map(|(_, limits)| limits)
    }

    /// The first instant after `now` at which `value` differs. It must depend only on which spans contain the instant.
    pub(crate) fn next_change<T: PartialEq>(
        &self,
        now: Timestamp,
        value: impl Fn(Timestamp) -> T,
    ) -> Option<Timestamp> {
        if self.calendar.windows.is_empty() && self.calendar.blackouts.is_empty() {
            return None;
        }
        let (before, mut search, mut cursor) = (value(now), self.search_from(now), now);
        while value(cursor) == before {
            cursor = self.next_edge(search.skip_repeats(cursor)?)?;
        }
        Some(cursor)
    }

    /// The next instant at which a span could begin or end.
    fn next_edge(&self, now: Timestamp) -> Option<Timestamp> {
        let wall = self.zone().to_datetime(now);
        let ahead = self.calendar.edges.iter().find_map(|edge| edge.checked_sub(minute_of_day(wall) + 1))? + 1;
        let into_minute = SignedDuration::new(wall.second().into(), wall.subsec_nanosecond());
        let edge = now.checked_add(SignedDuration::from_mins(ahead as i64) - into_minute).ok()?;
        // A clock change on the way moves the edge, so look again from there.
        Some(self.zone().following(now).next().map_or(edge, |change| change.timestamp().min(edge)))
    }

    pub(crate) fn search_from(&self, start: Timestamp) -> Search<'_> {
        Search { boundaries: &self.calendar.boundaries, alike_since: self.paused_until(start).unwrap_or(start) }
    }
}

/// A search forward through time, which takes as long for a date that is centuries away as for one next month.
pub(crate) struct Search<'a> {
    boundaries: &'a [Timestamp],
    alike_since: Timestamp,
}

impl Search<'_> {
    /// Where to go on from `cursor`: there, or later if the weeks between are like those seen. `None` if all are.
    pub fn skip_repeats(&mut self, cursor: Timestamp) -> Option<Timestamp> {
        let (passed, ahead) = self.boundaries.split_at(self.boundaries.partition_point(|boundary| *boundary <= cursor));
        self.alike_since = passed.last().map_or(self.alike_since, |latest| self.alike_since.max(*latest));
        if cursor.duration_since(self.alike_since) < TWO_WEEKS {
            return Some(cursor);
        }
        Some(ahead.first()?.checked_sub(ONE_WEEK).ok()?.max(cursor))
    }
}

impl Calendar {
    fn read(windows: &[TimeWindow], blackouts: &[Blackout], zone: Option<&str>) -> Result<Self, Invalid> {
        let window = |(index, TimeWindow { start, end, days, dates, resource_limits }): (usize, &TimeWindow)| {
            let field = format!("spec.timeWindows[{index}]");
            Ok((Span::read(&field, [start, end], days, dates.as_deref())?, Limits::read_at(&field, resource_limits)?))
        };
        let blackout = |(index, Blackout { start, end, days, dates, reason }): (usize, &Blackout)| {
            let span = Span::read(&format!("spec.blackouts[{index}]"), [start, end], days, dates.as_deref())?;
            Ok((span, reason.as_deref().unwrap_or_default().trim().to_owned()))
        };
        let windows = with_few_dates("spec.timeWindows", windows.iter().enumerate().map(window))?;
        let blackouts = with_few_dates("spec.blackouts", blackouts.iter().enumerate().map(blackout))?;
        let zone = read_zone(zone.unwrap_or_default())?;

        let spans = || windows.iter().map(|(span, _)| span).chain(blackouts.iter().map(|(span, _)| span));
        let edges: BTreeSet<_> = spans().flat_map(|span| [span.minutes.0, span.minutes.1 + 1]).chain([DAY]).collect();
        // The last days of the year 9999 have no instant.
        let midnight = |date: Option<Date>| date.and_then(|date| zone.to_timestamp(date.into()).ok());
        let ends =
            spans().flat_map(|span| &span.dates).flat_map(|range| [Some(*range.start()), range.end().tomorrow().ok()]);
        let boundaries: BTreeSet<_> = ends.map(|date| midnight(date).unwrap_or(Timestamp::MAX)).collect();
        Ok(Self { edges: Vec::from_iter(edges), boundaries: Vec::from_iter(boundaries), windows, blackouts, zone })
    }
}

fn with_few_dates<T>(
    field: &str,
    spans: impl Iterator<Item = Result<(Span, T), Invalid>>,
) -> Result<Vec<(Span, T)>, Invalid> {
    let spans: Vec<_> = spans.collect::<Result<_, _>>()?;
    match spans.iter().map(|(span, _)| span.dates.len()).sum() {
        ..=MOST_DATES => Ok(spans),
        count => Err(Invalid::new(field, count, format!("dates and ranges are more than {MOST_DATES}"))),
    }
}
