//! When a policy is valid.

use super::*;

fn during(schedule: &Value) -> Fixture {
    Fixture::of(json!([with(open("t"), json!({"validitySchedules": [schedule]}))]))
}

fn valid<const N: usize>(schedule: Value, times: [&str; N]) -> [bool; N] {
    times.map(|time| Fixture { now: at(time), ..during(&schedule) }.writes("a", "t"))
}

fn recurring(fields: Value, interval: Value) -> Value {
    let always = json!({"minute": "0", "hour": "9", "month": "*", "year": "*"});
    json!({"recurrences": [{"schedule": with(always, fields), "interval": interval}]})
}

#[test]
fn both_ends_count_in_the_schedules_zone() {
    let schedule =
        json!({"startTime": "2030/05/01 12:00:00", "endTime": "2030/05/01 13:00:00", "timeZone": "GMT+5:30"});
    let times = ["2030-05-01T06:29:59.999", "2030-05-01T06:30:00", "2030-05-01T07:30:00", "2030-05-01T07:30:00.001"];
    assert_eq!(valid(schedule, times), [false, true, true, false]);
    let without_zone = json!({"startTime": "2030/05/01 12:00:00"});
    assert_eq!(valid(without_zone, ["2030-05-01T11:59:59", "2090-01-01T00:00:00"]), [false, true]);
}

#[test]
fn recurrences_follow_the_local_clock() {
    // The 6th is a Monday.
    let office_hours = recurring(json!({"dayOfWeek": "2-6"}), json!({"hours": 8}));
    let times = [
        "2030-05-06T06:59:00",
        "2030-05-06T07:00:00",
        "2030-05-10T15:00:00",
        "2030-05-10T15:00:01",
        "2030-05-11T08:00:00",
    ];
    assert_eq!(valid(office_hours, times), [false, true, true, false, false]);
    let over_new_year = recurring(json!({"dayOfMonth": "31", "month": "12", "year": "2030"}), json!({"days": 2}));
    assert_eq!(
        valid(over_new_year, ["2031-01-02T06:00:00", "2031-01-02T08:00:00", "2032-01-01T00:00:00"]),
        [true, false, false]
    );
    let either_day = recurring(json!({"dayOfMonth": "1, 2", "dayOfWeek": "2"}), json!({"minutes": 5}));
    assert_eq!(
        valid(either_day, ["2030-05-02T07:01:00", "2030-05-06T07:01:00", "2030-05-07T07:01:00"]),
        [true, true, false]
    );
}

#[test]
fn a_schedule_that_cannot_be_read_keeps_only_the_denies() {
    let endless = recurring(json!({}), json!({"days": i32::MAX}));
    for schedule in [json!({"timeZone": "Atlantis/Capital"}), recurring(json!({"hour": "noon"}), json!({})), endless] {
        assert_eq!((during(&schedule).warnings.len(), during(&schedule).writes("a", "t")), (1, false));
        let deny = on("t", json!({"denyPolicyItems": users("publish", &["a"]), "validitySchedules": [schedule]}));
        assert_eq!(Fixture::of(json!([open("t"), deny])).writers("t"), "bcd");
    }
}

#[test]
fn decisions_may_change_only_at_a_schedule_boundary() {
    let changes = |schedule: &Value, from, to| during(schedule).engine.may_change(at(from), at(to));
    let ending = json!({"endTime": "2030/05/01 12:00:30"});
    assert!(changes(&ending, "2030-05-01T12:00:30", "2030-05-01T12:00:31"));
    assert!(!changes(&ending, "2030-05-01T11:00:00", "2030-05-01T12:00:29"));
    let daily = recurring(json!({"dayOfMonth": "*"}), json!({"minutes": 1}));
    assert!(changes(&daily, "2030-05-01T07:01:00", "2030-05-01T07:01:00.1"));
    assert!(!changes(&daily, "2030-05-01T07:01:01", "2030-05-01T07:01:59"));
}

#[test]
fn the_last_day_of_the_calendar_is_far_away() {
    for (edge, is_valid) in [("startTime", false), ("endTime", true)] {
        let fixture = during(&json!({edge: "9999/12/31 23:59:59"}));
        assert_eq!((fixture.writes("a", "t"), fixture.warnings.len()), (is_valid, 0));
    }
}
