//! A policy's time windows.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use kubeocean_api::policy::TimeWindow;

use crate::Invalid;

const DAY: usize = 24 * 60;
const WEEK: usize = 7 * DAY;
const WEEKDAYS: [&[&str]; 7] = [
    &["monday", "mon"],
    &["tuesday", "tue", "tues"],
    &["wednesday", "wed", "weds"],
    &["thursday", "thu", "thur", "thurs"],
    &["friday", "fri"],
    &["saturday", "sat"],
    &["sunday", "sun"],
];

#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    /// The wall-clock minutes inside a window, counted from Monday 00:00. The ranges are sorted and do not touch.
    open: Vec<Range<usize>>,
    /// The minutes at which the schedule opens or closes.
    edges: Vec<usize>,
    zone: TimeZone,
}

impl Schedule {
    pub fn read(windows: &[TimeWindow], zone: Option<&str>) -> Result<Self, Invalid> {
        let mut ranges = Vec::from_iter(windows.is_empty().then_some(0..WEEK));
        for (index, window) in windows.iter().enumerate() {
            let field = format!("spec.timeWindows[{index}]");
            let (start, end) = read_span(&field, window)?;
            for midnight in read_days(&field, &window.days)?.into_iter().map(|day| day * DAY) {
                if start <= end {
                    ranges.push(midnight + start..midnight + end + 1);
                } else {
                    ranges.extend([midnight..midnight + end + 1, midnight + start..midnight + DAY]);
                }
            }
        }
        let open = merge(ranges);
        let mut edges: Vec<_> = open.iter().flat_map(|range| [range.start, range.end]).collect();
        if edges.first() == Some(&0) && edges.last() == Some(&WEEK) {
            // Sunday's last window runs on into Monday's first.
            edges.retain(|edge| edge % WEEK != 0);
        }
        Ok(Self { open, edges, zone: read_zone(zone.unwrap_or_default())? })
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// Whether a wall-clock minute of a weekday is inside a window. Monday is 0.
    pub fn includes(&self, weekday: usize, minute: usize) -> bool {
        self.contains(weekday * DAY + minute)
    }

    pub fn is_open(&self, now: Timestamp) -> bool {
        self.contains(self.minute_of_week(now))
    }

    /// The first instant after `now` at which [`Schedule::is_open`] answers differently, if there is one.
    pub fn next_transition(&self, now: Timestamp) -> Option<Timestamp> {
        let was_open = self.is_open(now);
        let mut cursor = now;
        while self.is_open(cursor) == was_open {
            let minute = self.minute_of_week(cursor);
            let ahead = self.edges.iter().map(|edge| (edge + WEEK - minute - 1) % WEEK + 1).min()?;
            let wall = self.zone.to_datetime(cursor);
            let into_minute = SignedDuration::new(wall.second().into(), wall.subsec_nanosecond());
            let edge = cursor.checked_add(SignedDuration::from_mins(ahead as i64) - into_minute).ok()?;
            // A clock change on the way moves the edge, so look again from there.
            let clock_change = self.zone.following(cursor).next().map(|change| change.timestamp());
            cursor = clock_change.map_or(edge, |change| change.min(edge));
        }
        Some(cursor)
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

    fn contains(&self, minute_of_week: usize) -> bool {
        self.open.iter().any(|range| range.contains(&minute_of_week))
    }

    fn minute_of_week(&self, now: Timestamp) -> usize {
        let wall = self.zone.to_datetime(now);
        wall.weekday().to_monday_zero_offset() as usize * DAY + wall.hour() as usize * 60 + wall.minute() as usize
    }
}

/// Sorts ranges, and joins those that overlap or touch.
fn merge(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    let mut merged = Vec::<Range<usize>>::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}

/// The first and last minute of the day that a window covers.
fn read_span(field: &str, window: &TimeWindow) -> Result<(usize, usize), Invalid> {
    let start_text = window.start.as_deref().map(str::trim).filter(|text| !text.is_empty()).unwrap_or("00:00");
    let end_text = window.end.as_deref().map(str::trim).filter(|text| !text.is_empty()).unwrap_or("23:59");
    let start = match read_clock(start_text) {
        Some((minute, 0)) if minute < DAY => minute,
        _ => return Err(Invalid::new(format!("{field}.start"), start_text, "is not a time from 00:00 to 23:59")),
    };
    let end = match read_clock(end_text) {
        Some((minute, 0 | 59)) if minute < DAY => minute,
        Some((DAY, 0)) => DAY,
        _ => return Err(Invalid::new(format!("{field}.end"), end_text, "is not a time from 00:00 to 24:00")),
    };
    if start == end {
        let complaint = "equals the start, which could mean one minute or all day: for all day, leave both out";
        return Err(Invalid::new(format!("{field}.end"), end_text, complaint));
    }
    Ok((start, end.min(DAY - 1)))
}

/// `H:MM`, `HH:MM` or `HH:MM:SS`, as minutes since midnight and seconds.
fn read_clock(text: &str) -> Option<(usize, usize)> {
    let number = |part: &str, shortest: usize| {
        let is_number = (shortest..=2).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit());
        part.parse::<usize>().ok().filter(|number| is_number && *number < 60)
    };
    let mut parts = text.splitn(3, ':');
    let minutes = number(parts.next()?, 1)? * 60 + number(parts.next()?, 2)?;
    Some((minutes, number(parts.next().unwrap_or("00"), 2)?))
}

fn read_days(field: &str, days: &[String]) -> Result<Vec<usize>, Invalid> {
    if days.is_empty() {
        return Ok((0..7).collect());
    }
    let read = |(index, day): (usize, &String)| {
        let typed = day.trim().to_ascii_lowercase();
        WEEKDAYS.iter().position(|names| names.contains(&typed.as_str())).ok_or_else(|| {
            Invalid::new(format!("{field}.days[{index}]"), day, "is not a weekday: list each day by its English name")
        })
    };
    days.iter().enumerate().map(read).collect()
}

fn read_zone(name: &str) -> Result<TimeZone, Invalid> {
    match name.trim() {
        "" => Ok(TimeZone::UTC),
        name => TimeZone::get(name)
            .ok()
            .filter(|zone| !zone.is_unknown())
            .ok_or_else(|| Invalid::new("spec.timeZone", name, "is not an IANA time zone, such as Europe/Berlin")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, parse, seeded};

    fn read(windows: Value, zone: &str) -> Result<Schedule, Invalid> {
        Schedule::read(&parse::<Vec<TimeWindow>>(windows), Some(zone))
    }

    fn assert_edges(schedule: &Schedule, cases: &[(&str, bool, &str)]) {
        for (now, open, next) in cases {
            assert_eq!(
                (schedule.is_open(at(now)), schedule.next_transition(at(now))),
                (*open, Some(at(next))),
                "{now}"
            );
        }
    }

    #[test]
    fn nights_and_weekends_are_one_lease_from_friday_to_monday() {
        let nights = json!({ "start": "18:00", "end": "08:00", "days": ["Mon", "Tue", "Wed", "Thu", "Fri"] });
        let weekends = json!({ "start": "00:00", "end": "23:59", "days": ["Saturday", "Sunday"] });
        // 2027-01-01 is a Friday.
        assert_edges(
            &read(json!([nights, weekends]), "").unwrap(),
            &[
                ("2027-01-01T17:59:59.9Z", false, "2027-01-01T18:00:00Z"),
                ("2027-01-01T18:00:00Z", true, "2027-01-04T08:01:00Z"),
                ("2027-01-04T08:00:59Z", true, "2027-01-04T08:01:00Z"),
                ("2027-01-04T08:01:00Z", false, "2027-01-04T18:00:00Z"),
            ],
        );
        assert_edges(&read(json!([nights]), "").unwrap(), &[("2027-01-02T00:00:00Z", false, "2027-01-04T00:00:00Z")]);
    }

    #[test]
    fn follows_the_wall_clock_through_clock_changes() {
        assert_edges(
            &read(json!([{ "start": "02:10", "end": "02:20", "days": ["sun"] }]), "Europe/Berlin").unwrap(),
            &[
                // In March that hour is skipped; in October it comes twice.
                ("2027-03-27T12:00:00Z", false, "2027-04-04T00:10:00Z"),
                ("2027-10-31T00:15:00Z", true, "2027-10-31T00:21:00Z"),
                ("2027-10-31T00:21:00Z", false, "2027-10-31T01:10:00Z"),
            ],
        );
    }

    #[test]
    fn windows_that_cover_everything_make_no_transition() {
        for windows in [
            json!([]),
            json!([{}]),
            json!([{ "start": "", "end": " " }]),
            json!([{ "start": "0:00", "end": "24:00" }]),
            json!([{ "start": "08:01", "end": "08:00" }]),
            json!([{ "end": "11:59:59" }, { "start": "12:00" }]),
        ] {
            let (schedule, now) = (read(windows.clone(), "Asia/Tokyo").unwrap(), at("2027-01-01T00:00:00Z"));
            assert_eq!((schedule.is_open(now), schedule.next_transition(now)), (true, None), "{windows}");
        }
    }

    #[test]
    fn ordinary_spellings_mean_the_same() {
        let plain = read(json!([{ "start": "08:00", "end": "23:59", "days": ["Monday"] }]), "Europe/Berlin").unwrap();
        for (start, end, day) in
            [("8:00", "24:00", "mon"), ("08:00:00", "", "MONDAY"), (" 08:00 ", "24:00:00", " Mon ")]
        {
            let typed = read(json!([{ "start": start, "end": end, "days": [day] }]), " europe/berlin ");
            assert_eq!(typed.as_ref(), Ok(&plain), "{start} {end} {day}");
        }
    }

    #[test]
    fn names_the_field_and_value_that_it_cannot_read() {
        for (window, zone, field, value) in [
            (json!({ "start": "24:00" }), "", "spec.timeWindows[0].start", "24:00"),
            (json!({ "start": "8" }), "", "spec.timeWindows[0].start", "8"),
            (json!({ "start": "+8:00" }), "", "spec.timeWindows[0].start", "+8:00"),
            (json!({ "start": "8:00:30" }), "", "spec.timeWindows[0].start", "8:00:30"),
            (json!({ "end": "6:00 pm" }), "", "spec.timeWindows[0].end", "6:00 pm"),
            (json!({ "end": "24:01" }), "", "spec.timeWindows[0].end", "24:01"),
            (json!({ "start": "8:00", "end": "08:00" }), "", "spec.timeWindows[0].end", "08:00"),
            (json!({ "end": "00:00" }), "", "spec.timeWindows[0].end", "00:00"),
            (json!({ "days": ["mon", "Funday"] }), "", "spec.timeWindows[0].days[1]", "Funday"),
            (json!({}), "Mars/Olympus", "spec.timeZone", "Mars/Olympus"),
            (json!({}), "Etc/Unknown", "spec.timeZone", "Etc/Unknown"),
        ] {
            let error = read(json!([window]), zone).unwrap_err();
            assert_eq!((error.field.as_str(), error.value.as_str()), (field, value));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_next_transition_is_the_first_minute_that_differs(
            start in 0..DAY, length in 1..DAY - 1, day in 0..7_usize, days_before in 0..4_i64, second in 0..86_400_i64,
            (zone, clock_change) in prop::sample::select(vec![
                ("America/New_York", "2027-03-14T00:00:00Z"),
                ("Europe/Berlin", "2027-10-31T00:00:00Z"),
                ("Australia/Lord_Howe", "2027-04-03T00:00:00Z"),
            ]),
        ) {
            let clock = |minute: usize| format!("{}:{:02}", minute % DAY / 60, minute % 60);
            let window = json!({ "start": clock(start), "end": clock(start + length), "days": [WEEKDAYS[day][0]] });
            let schedule = read(json!([window]), zone).unwrap();
            let now = at(clock_change) + SignedDuration::from_secs(second - days_before * 86_400);
            let minutes = (now.as_second() / 60 + 1..).map(|minute| Timestamp::from_second(minute * 60).unwrap());
            let scanned = minutes.take(3 * WEEK).find(|minute| schedule.is_open(*minute) != schedule.is_open(now));
            prop_assert_eq!(schedule.next_transition(now), scanned);
        }
    }
}
