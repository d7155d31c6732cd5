use proptest::prelude::*;
use serde_json::{Value, json};

use super::{span::WEEKDAYS, *};
use crate::fixtures::{at, parse, policy, seeded};

fn read(windows: Value, zone: &str) -> Result<Schedule, Invalid> {
    Schedule::read(&parse::<Vec<TimeWindow>>(windows), Some(zone))
}

fn assert_edges(schedule: &Schedule, cases: &[(&str, bool, &str)]) {
    for (now, open, next) in cases {
        assert_eq!((schedule.is_open(at(now)), schedule.next_transition(at(now))), (*open, Some(at(next))), "{now}");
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
    for (start, end, day) in [("8:00", "24:00", "mon"), ("08:00:00", "", "MONDAY"), (" 08:00 ", "24:00:00", " Mon ")] {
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
        let scanned = minutes.take(21 * DAY).find(|minute| schedule.is_open(*minute) != schedule.is_open(now));
        prop_assert_eq!(schedule.next_transition(now), scanned);
    }
}

fn calendar(spec: Value) -> Result<Schedule, Invalid> {
    policy("p", 1, spec).terms.map(|terms| terms.schedule)
}

#[test]
fn dates_narrow_a_window_and_blackouts_and_pauses_beat_it() {
    let spec = json!({
        "timeZone": "Asia/Shanghai", "pausedUntil": "2027-01-01 9:30",
        "timeWindows": [
            { "dates": ["2027-01-01", "2027-02-06..2027-02-12"] },
            { "start": "22:00", "end": "01:59", "days": ["fri"], "dates": ["2027-03-01..2027-03-11"] },
        ],
        "blackouts": [{ "dates": ["2027-02-10"], "start": "12:00", "reason": "sale" }],
    });
    let schedule = calendar(spec).unwrap();
    assert_edges(
        &schedule,
        &[
            ("2026-12-01T00:00:00+08", false, "2027-01-01T09:30:00+08"),
            ("2027-01-01T09:30:00+08", true, "2027-01-02T00:00:00+08"),
            ("2027-01-02T00:00:00+08", false, "2027-02-06T00:00:00+08"),
            ("2027-02-06T00:00:00+08", true, "2027-02-10T12:00:00+08"),
            ("2027-02-10T12:00:00+08", false, "2027-02-11T00:00:00+08"),
            ("2027-02-11T00:00:00+08", true, "2027-02-13T00:00:00+08"),
            ("2027-02-13T00:00:00+08", false, "2027-03-05T00:00:00+08"),
            ("2027-03-05T22:00:00+08", true, "2027-03-06T00:00:00+08"),
        ],
    );
    assert_eq!(schedule.blackout(at("2027-02-10T12:00:00+08")), Some("sale"));
    assert_eq!(schedule.next_transition(at("2027-03-06T00:00:00+08")), None);
    assert_eq!(schedule.end_of_dates(), Some(at("2027-03-12T00:00:00+08")));
}

#[test]
fn an_edge_is_found_however_far_off() {
    let now = at("2027-01-01T00:00:00Z");
    for (spec, is_open, next) in [
        (json!({ "blackouts": [{ "dates": ["9000-06-01"] }] }), true, Some("9000-06-01T00:00:00Z")),
        (json!({ "timeWindows": [{ "dates": ["2020-01-01..2999-12-31"] }] }), true, Some("3000-01-01T00:00:00Z")),
        (json!({ "timeWindows": [{ "dates": ["0000-01-01..9999-12-31"] }] }), true, None),
        (json!({ "timeWindows": [{ "dates": ["2026-12-31"] }] }), false, None),
        (json!({ "blackouts": [{ "reason": "for good" }] }), false, None),
        (json!({ "suspend": true, "pausedUntil": "2027-01-02T00:00:00Z" }), false, None),
        (json!({ "pausedUntil": "2020-01-01T00:00:00Z" }), true, None),
        (
            json!({ "pausedUntil": "2127-01-01T12:00Z", "timeWindows": [{ "start": "18:00" }] }),
            false,
            Some("2127-01-01T18:00:00Z"),
        ),
    ] {
        let schedule = calendar(spec.clone()).unwrap();
        assert_eq!((schedule.is_open(now), schedule.next_transition(now)), (is_open, next.map(at)), "{spec}");
    }
}

#[test]
fn dates_mean_what_they_look_like() {
    let with = |date: &str| calendar(json!({ "timeZone": "America/Lima", "timeWindows": [{ "dates": [date] }] }));
    for typed in [
        "2027/1/2",
        "2027-1-2",
        "2027.01.02",
        " 2027-01-02 ",
        "2027-01-02T00:00:00Z",
        "2027-01-02T00:00:00.000Z",
        "2027-01-02 00:00:00+00:00",
        "2027/1/2 .. 2027-01-02",
    ] {
        assert_eq!(with(typed).unwrap(), with("2027-01-02").unwrap(), "{typed}");
    }
    let until = |time: &str| calendar(json!({ "timeZone": "America/Lima", "pausedUntil": time })).unwrap();
    for typed in ["2027-01-05T10:00", "2027/1/5 10:00:00", "2027-01-05 9:00 -06:00", "2027-01-05t15:00:00.000z"] {
        assert_eq!(until(typed), until("2027-01-05T15:00:00Z"), "{typed}");
    }
}

#[test]
fn a_bad_date_is_refused_with_its_field_and_cause() {
    for (typed, cause) in [
        ("01/02/2027", "ambiguous"),
        ("1.2.27", "ambiguous"),
        ("2027-01-01..01/02/2027", "ambiguous"),
        ("2027-02-29", "no day of the calendar"),
        ("2027-13-01", "no day of the calendar"),
        ("2027-02-12..2027-02-06", "ends before it starts"),
        ("2027-01-01 - 2027-01-05", "or a range such as 2027-01-31..2027-02-02"),
        ("2027-01-01T08:00:00Z", "is not a date"),
        ("2027-01-01..", "is not a date"),
        ("２０２７-01-01", "is not a date"),
        ("", "is not a date"),
    ] {
        for list in ["timeWindows", "blackouts"] {
            let error = calendar(json!({ list: [{}, { "dates": ["2027-01-01", typed] }] })).unwrap_err();
            assert_eq!((error.field, error.value.as_str()), (format!("spec.{list}[1].dates[1]"), typed));
            assert!(error.complaint.contains(cause), "{typed}: {}", error.complaint);
        }
    }
    let many = vec![json!({ "dates": vec!["2027-01-01"; 91] }); 11];
    for (spec, expected) in [
        (json!({ "timeWindows": [{ "dates": [] }] }), "spec.timeWindows[0].dates: \"[]\" could mean no date"),
        (json!({ "blackouts": many }), "spec.blackouts: \"1001\" dates"),
        (json!({ "pausedUntil": "2027-01-05" }), "spec.pausedUntil: \"2027-01-05\" could mean the start or the end"),
        (json!({ "pausedUntil": "05/01/2027 15:00" }), "spec.pausedUntil: \"05/01/2027 15:00\" is ambiguous"),
        (json!({ "pausedUntil": "2027-01-05 3pm" }), "spec.pausedUntil: \"2027-01-05 3pm\" is not a date with a time"),
        (
            json!({ "timeWindows": [{ "resourceLimits": [{ "resource": "cpus" }] }] }),
            "spec.timeWindows[0].resourceLimits[0].resource",
        ),
    ] {
        let error = calendar(spec).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
