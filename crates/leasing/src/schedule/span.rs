//! The times, weekdays and dates of one window or blackout, read as people type them.

use std::ops::RangeInclusive;

use jiff::{
    Timestamp,
    civil::{Date, DateTime, Weekday},
    tz::TimeZone,
};

use crate::Invalid;

pub const DAY: usize = 24 * 60;
pub const WEEKDAYS: [&[&str]; 7] = [
    &["monday", "mon"],
    &["tuesday", "tue", "tues"],
    &["wednesday", "wed", "weds"],
    &["thursday", "thu", "thur", "thurs"],
    &["friday", "fri"],
    &["saturday", "sat"],
    &["sunday", "sun"],
];

const NOT_A_DATE: &str = "is not a date such as 2027-01-31";
const YEAR_LAST: &str =
    "is ambiguous, since the day or the month could come first: start with the year, as in 2027-01-31";

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    /// The first and last minute of the day. The last may be the earlier one.
    pub minutes: (usize, usize),
    /// Monday is 0.
    weekdays: Vec<usize>,
    /// None means every date.
    pub dates: Vec<RangeInclusive<Date>>,
}

impl Span {
    pub fn read(
        field: &str,
        [start, end]: [&Option<String>; 2],
        days: &[String],
        dates: Option<&[String]>,
    ) -> Result<Self, Invalid> {
        if dates.is_some_and(<[_]>::is_empty) {
            let complaint = "could mean no date or every date: list one, or leave the field out";
            return Err(Invalid::new(format!("{field}.dates"), "[]", complaint));
        }
        let read = |(index, text): (usize, &String)| {
            read_range(text).map_err(|complaint| Invalid::new(format!("{field}.dates[{index}]"), text, complaint))
        };
        Ok(Self {
            minutes: read_minutes(field, start.as_deref(), end.as_deref())?,
            weekdays: read_days(field, days)?,
            dates: dates.unwrap_or_default().iter().enumerate().map(read).collect::<Result<_, _>>()?,
        })
    }

    pub fn contains(&self, wall: DateTime) -> bool {
        let is_listed = || self.dates.is_empty() || self.dates.iter().any(|range| range.contains(&wall.date()));
        self.covers(Weekday::to_monday_zero_offset(wall.weekday()) as usize, minute_of_day(wall)) && is_listed()
    }

    /// Whether it has that minute of that weekday, on some date.
    pub fn covers(&self, weekday: usize, minute: usize) -> bool {
        let (start, end) = self.minutes;
        let has_minute = if start <= end { start <= minute && minute <= end } else { start <= minute || minute <= end };
        has_minute && self.weekdays.contains(&weekday)
    }
}

pub fn minute_of_day(wall: DateTime) -> usize {
    wall.hour() as usize * 60 + wall.minute() as usize
}

fn read_range(text: &str) -> Result<RangeInclusive<Date>, &'static str> {
    let read_date = |text| match read_date(text) {
        Err(NOT_A_DATE) => Err("is not a date such as 2027-01-31, or a range such as 2027-01-31..2027-02-02"),
        read => read,
    };
    let Some((first, last)) = text.split_once("..") else {
        // Some YAML tools turn an unquoted date into its midnight.
        let (date, time) = text.trim().split_once(['T', ' ']).unwrap_or((text, "00:00:00"));
        let is_midnight = time.strip_prefix("00:00:00").is_some_and(|rest| rest.chars().all(|c| ".0Z+:".contains(c)));
        return read_date(if is_midnight { date } else { text }).map(|date| date..=date);
    };
    let range = read_date(first)?..=read_date(last)?;
    if range.is_empty() { Err("ends before it starts") } else { Ok(range) }
}

/// A date that starts with its year, or the complaint about it.
pub fn read_date(text: &str) -> Result<Date, &'static str> {
    let parts: Vec<_> = text.trim().splitn(4, ['-', '/', '.']).collect();
    let is_number = |part: &&str| part.bytes().all(|byte| byte.is_ascii_digit());
    let lengths: Vec<_> = parts.iter().filter(|_| parts.iter().all(is_number)).map(|part| part.len()).collect();
    match (lengths.as_slice(), parts.as_slice()) {
        ([4, 1 | 2, 1 | 2], [year, month, day]) => {
            format!("{year}-{month:0>2}-{day:0>2}").parse().map_err(|_| "is no day of the calendar")
        }
        ([1 | 2, 1 | 2, 2 | 4], _) => Err(YEAR_LAST),
        _ => Err(NOT_A_DATE),
    }
}

/// A date with a time. Without an offset it is in `zone`.
pub fn read_moment(field: &str, text: &str, zone: &TimeZone) -> Result<Timestamp, Invalid> {
    let invalid = |complaint| Invalid::new(field, text, complaint);
    let Some((date, time)) = text.trim().split_once(['T', 't', ' ']) else {
        let lacks_time = "could mean the start or the end of that day: add a time, as in 2027-01-05T15:00:00Z";
        return Err(invalid(read_date(text).err().unwrap_or(lacks_time)));
    };
    let (date, time) = (read_date(date).map_err(invalid)?, time.replace(' ', ""));
    let whole = format!("{date}T{}{time}", if time.find(':') == Some(1) { "0" } else { "" });
    let in_zone = |_| whole.parse::<DateTime>().and_then(|wall| zone.to_timestamp(wall));
    whole.parse().or_else(in_zone).map_err(|_| invalid("is not a date with a time, such as 2027-01-05T15:00:00Z"))
}

/// The first and last minute of the day that a window covers.
fn read_minutes(field: &str, start: Option<&str>, end: Option<&str>) -> Result<(usize, usize), Invalid> {
    let start_text = start.map(str::trim).filter(|text| !text.is_empty()).unwrap_or("00:00");
    let end_text = end.map(str::trim).filter(|text| !text.is_empty()).unwrap_or("23:59");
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

pub fn read_zone(name: &str) -> Result<TimeZone, Invalid> {
    match name.trim() {
        "" => Ok(TimeZone::UTC),
        name => TimeZone::get(name)
            .ok()
            .filter(|zone| !zone.is_unknown())
            .ok_or_else(|| Invalid::new("spec.timeZone", name, "is not an IANA time zone, such as Europe/Berlin")),
    }
}
