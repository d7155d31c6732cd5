//! Holds the calendar to a model that shares no code with it, and looks at each minute of a year by itself.

#![cfg(test)]

use jiff::{SignedDuration, Timestamp, ToSpan, civil::date, tz::TimeZone};
use kubeocean_leasing::{Quantity, Resources, policy::Policy};
use serde_json::{Value, json};

const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const YEAR: usize = 365 * 24 * 60;
const PERIOD_MINUTES: usize = 90;

/// Minutes of the day, weekdays from Monday as 0, and days of 2027 from 1.
struct Span {
    start: i32,
    end: i32,
    weekdays: Vec<usize>,
    days: Vec<(i16, i16)>,
    percent: Option<i32>,
}

impl Span {
    /// Times and dates gather around midnight and the clock changes.
    fn random(rng: &mut fastrand::Rng, changes: &[i16]) -> Self {
        let start = if rng.bool() { rng.i32(0..8) * 30 } else { rng.i32(0..1440) };
        let (start, end) = if rng.u8(..3) == 0 { (0, 1439) } else { (start, (start + rng.i32(1..900)) % 1440) };
        let weekdays = if rng.bool() { Vec::new() } else { (0..7).filter(|_| rng.bool()).collect() };
        let count = rng.usize(0..4);
        let range = |_| {
            let first = if rng.bool() { changes[rng.usize(..changes.len())] - rng.i16(0..2) } else { rng.i16(1..300) };
            (first, (first + [0, 0, 2, 60][rng.usize(..4)]).min(365))
        };
        let days = (0..count).map(range).collect();
        Self { start, end, weekdays, days, percent: rng.bool().then(|| rng.i32(0..=100)) }
    }

    fn json(&self) -> Value {
        let clock = |minute: i32| format!("{}:{:02}", minute / 60, minute % 60);
        let day = |number: i16| date(2026, 12, 31) + number.days();
        let days: Value = self.weekdays.iter().map(|day| DAYS[*day]).collect();
        let mut span = json!({ "start": clock(self.start), "end": clock(self.end), "days": days });
        if !self.days.is_empty() {
            span["dates"] = self.days.iter().map(|(first, last)| format!("{}..{}", day(*first), day(*last))).collect();
        }
        span
    }

    fn has(&self, (day, weekday, minute): (i16, usize, i32)) -> bool {
        (minute - self.start).rem_euclid(1440) <= (self.end - self.start).rem_euclid(1440)
            && (self.weekdays.is_empty() || self.weekdays.contains(&weekday))
            && (self.days.is_empty() || self.days.iter().any(|(first, last)| *first <= day && day <= *last))
    }
}

fn check(zone_name: &str, seeds: std::ops::Range<u64>) {
    let zone = TimeZone::get(zone_name).unwrap();
    let first = zone.to_timestamp(date(2027, 1, 1).into()).unwrap();
    let time = |minute: usize| first + SignedDuration::from_mins(minute as i64);
    let wall = |minute| {
        let wall = zone.to_datetime(time(minute));
        let weekday = wall.weekday().to_monday_zero_offset() as usize;
        (wall.day_of_year(), weekday, i32::from(wall.hour()) * 60 + i32::from(wall.minute()))
    };
    let walls: Vec<_> = (0..YEAR).map(wall).collect();
    let jumps = walls.windows(2).filter(|pair| (pair[0].2 + 1) % 1440 != pair[1].2);
    let changes: Vec<_> = jumps.map(|pair| pair[1].0).collect();
    assert!(changes.len() >= 2, "{zone_name} has no clock changes");

    let mut edges_seen = 0;
    for seed in seeds {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let windows: Vec<_> = (0..rng.usize(0..4)).map(|_| Span::random(rng, &changes)).collect();
        let blackouts: Vec<_> = (0..rng.usize(0..3)).map(|_| Span::random(rng, &changes)).collect();
        let pause_ends = if rng.bool() { rng.usize(..YEAR / 4) } else { 0 };
        let limits = |percent: i32| json!([{ "resource": "cpu", "percent": percent }]);
        let window = |span: &Span| {
            let mut window = span.json();
            window["resourceLimits"] = span.percent.map_or(json!([]), limits);
            window
        };
        let spec = json!({
            "cluster": "c", "timeZone": zone_name, "resourceLimits": limits(50), "pausedUntil": time(pause_ends),
            "timeWindows": Value::from_iter(windows.iter().map(window)),
            "blackouts": Value::from_iter(blackouts.iter().map(Span::json)),
            "forceReclaim": true, "gracefulReclaimPeriodSeconds": PERIOD_MINUTES * 60,
        });
        let terms = Policy::read("p", Timestamp::MIN, &spec).terms.unwrap();

        let model = |(minute, wall): (usize, &(i16, usize, i32))| {
            let percent = windows.iter().filter(|span| span.has(*wall)).map(|span| span.percent.unwrap_or(50)).min();
            let is_barred = minute < pause_ends || blackouts.iter().any(|span| span.has(*wall));
            (!is_barred && (windows.is_empty() || percent.is_some()), percent.unwrap_or(50))
        };
        let (open, percents): (Vec<_>, Vec<_>) = walls.iter().enumerate().map(model).unzip();

        // The calendar is asked only at its own edges, so one that it misses shows in the minutes that follow.
        let cpus: Resources = [("cpu".to_owned(), "100".parse::<Quantity>().unwrap())].into_iter().collect();
        let (mut is_open, mut percent, mut flips_at, mut limits_at) = (false, 0, Some(first), Some(first));
        for minute in 0..YEAR {
            let now = time(minute);
            if flips_at == Some(now) {
                assert!(minute == 0 || open[minute] != is_open, "nothing changes at {now} in {spec}");
                (is_open, flips_at) = (terms.schedule.is_open(now), terms.schedule.next_transition(now));
                edges_seen += 1;
            }
            if limits_at == Some(now) {
                percent = terms.limits_at(now).lease(&cpus, &Resources::default()).get("cpu").approximate() as i32;
                limits_at = terms.next_limits(now);
            }
            assert!((is_open, percent) == (open[minute], percents[minute]), "{is_open} {percent} at {now} in {spec}");
        }

        let mut closed_for = 0;
        let is_due = |minute: &usize| {
            closed_for = if open[*minute] { 0 } else { closed_for + 1 };
            closed_for == PERIOD_MINUTES + 1
        };
        let reclaims: Vec<_> = (0..YEAR).filter(is_due).collect();
        for minute in (0..YEAR).step_by(4999).filter(|minute| open[*minute]) {
            let next = terms.next_reclaim(None, time(minute)).filter(|due| *due < time(YEAR));
            assert_eq!(
                next,
                reclaims.iter().find(|due| **due > minute).map(|due| time(*due)),
                "{} in {spec}",
                time(minute)
            );
            let closes = open[minute..].iter().take(169 * 60).position(|is_open| !is_open);
            if let Some(minutes) = closes {
                assert_eq!(terms.schedule.hours_left(time(minute)).0, ((minutes as i64 - 1) / 60).min(168));
            }
        }
    }
    assert!(edges_seen > 100, "only {edges_seen} edges were compared");
}

#[test]
fn in_berlin() {
    check("Europe/Berlin", 0..5);
}

#[test]
fn in_new_york() {
    check("America/New_York", 5..10);
}

#[test]
fn where_clocks_change_by_half_an_hour() {
    check("Australia/Lord_Howe", 10..15);
}

#[test]
fn where_clocks_change_at_midnight() {
    check("America/Santiago", 15..20);
}
