//! The validity schedules of policies and tags.

use std::ops::RangeInclusive;

use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Span};

use super::super::download;
use super::failing_closed;
use super::truth::Truth;
use crate::model::Timestamp;

const MINUTE_MS: i64 = 60_000;
/// Bounds a recurrence's interval, because a decision scans back over it a day at a time.
const INTERVAL_DAYS_MAX: i64 = 3660;

/// Java's own short names, which the system's database lacks.
const JAVA_ZONES: [(&str, &str); 8] = [
    ("PST", "America/Los_Angeles"),
    ("CST", "America/Chicago"),
    ("AST", "America/Anchorage"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("CTT", "Asia/Shanghai"),
    ("ECT", "Europe/Paris"),
    ("AET", "Australia/Sydney"),
];

/// Valid during any of its schedules, or always if it has none. A `None` is a schedule that could not be parsed.
pub struct Validity(Vec<Option<Schedule>>);

impl Validity {
    /// Recurrences are evaluated in the time zone `local`.
    pub fn new(schedules: &[download::Schedule], local: &TimeZone, problems: &mut Vec<String>) -> Self {
        let read = |given| Schedule::new(given, local).map_err(|problem| problems.push(failing_closed(problem))).ok();
        Self(schedules.iter().map(read).collect())
    }

    pub fn unknown() -> Self {
        Self(vec![None])
    }

    pub fn holds(&self, now: Timestamp) -> Truth {
        let holds = |schedule: &Option<Schedule>| schedule.as_ref().map_or(Truth::Unknown, |it| it.holds(now).into());
        Truth::from(self.0.is_empty()).or(|| Truth::any(&self.0, holds))
    }

    /// Whether the result of [`Self::holds`] may change between the two times.
    pub fn may_change(&self, from: Timestamp, to: Timestamp) -> bool {
        self.0.iter().flatten().any(|Schedule { span, recurrences }| {
            let passes_a_minute = (from.0 - 1).div_euclid(MINUTE_MS) != to.0.div_euclid(MINUTE_MS);
            [span.start(), span.end()].into_iter().any(|edge| (from..=to).contains(edge))
                || (!recurrences.is_empty() && span.contains(&to) && passes_a_minute)
        })
    }
}

struct Schedule {
    span: RangeInclusive<Timestamp>,
    recurrences: Vec<Recurrence>,
}

impl Schedule {
    fn new(given: &download::Schedule, local: &TimeZone) -> Result<Self, String> {
        let name = given.time_zone.trim();
        let zone = zone(name).ok_or_else(|| format!("the time zone {name:?} is not in this machine's database"))?;
        let time = |text: &str, absent| -> Result<_, String> {
            if text.trim().is_empty() {
                return Ok(Timestamp(absent));
            }
            let civil = DateTime::strptime("%Y/%m/%d %H:%M:%S", text.trim())
                .map_err(|_| format!("the time {text:?} is not yyyy/MM/dd HH:mm:ss"))?;
            // The first and last days of the calendar have no timestamp.
            let beyond = if civil.year() > 0 { i64::MAX } else { i64::MIN };
            Ok(Timestamp(zone.to_timestamp(civil).map_or(beyond, |time| time.as_millisecond())))
        };
        let span = time(&given.start_time, i64::MIN)?..=time(&given.end_time, i64::MAX)?;
        let recurrences = given.recurrences.iter().map(|recurrence| Recurrence::new(recurrence, local));
        Ok(Self { span, recurrences: recurrences.collect::<Result<_, _>>()? })
    }

    fn holds(&self, now: Timestamp) -> bool {
        self.span.contains(&now) && (self.recurrences.is_empty() || self.recurrences.iter().any(|it| it.holds(now)))
    }
}

fn zone(name: &str) -> Option<TimeZone> {
    if matches!(name, "" | "GMT" | "UTC") {
        return Some(TimeZone::UTC);
    }
    if let Some(offset) = name.strip_prefix("GMT").filter(|offset| offset.starts_with(['+', '-'])) {
        let (hours, minutes) = offset[1..].split_once(':').unwrap_or((&offset[1..], "0"));
        let seconds = i32::from(hours.parse::<u8>().ok()?) * 3600 + i32::from(minutes.parse::<u8>().ok()?) * 60;
        return Offset::from_seconds(if offset.starts_with('-') { -seconds } else { seconds })
            .ok()
            .map(TimeZone::fixed);
    }
    TimeZone::get(JAVA_ZONES.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long)).ok()
}

/// Begins at every minute that its fields name, and lasts for its interval.
struct Recurrence {
    minutes: Field,
    hours: Field,
    days_of_month: Field,
    /// Sunday is 1.
    days_of_week: Field,
    months: Field,
    years: Field,
    /// Calendar days, which may have 23 or 25 hours.
    days: Span,
    time: SignedDuration,
    /// How many days back a start can lie and still count. `None` is an empty interval, which Ranger treats as always.
    reach: Option<usize>,
    zone: TimeZone,
}

impl Recurrence {
    fn new(given: &download::Recurrence, zone: &TimeZone) -> Result<Self, String> {
        let download::Recurrence { schedule, interval } = given;
        let (days, minutes) = (i64::from(interval.days), i64::from(interval.hours) * 60 + i64::from(interval.minutes));
        let whole_days = days + minutes / (24 * 60);
        if days < 0 || minutes < 0 || whole_days > INTERVAL_DAYS_MAX {
            return Err(format!("a recurrence's interval is not from 0 to {INTERVAL_DAYS_MAX} days"));
        }
        Ok(Self {
            minutes: Field::new(&schedule.minute, "0")?,
            hours: Field::new(&schedule.hour, "0")?,
            days_of_month: Field::new(&schedule.day_of_month, "")?,
            days_of_week: Field::new(&schedule.day_of_week, "")?,
            months: Field::new(&schedule.month, "*")?,
            years: Field::new(&schedule.year, "*")?,
            days: Span::new().days(days),
            time: SignedDuration::from_mins(minutes),
            reach: (days + minutes > 0).then_some(whole_days as usize + 2),
            zone: zone.clone(),
        })
    }

    fn holds(&self, now: Timestamp) -> bool {
        let Some(reach) = self.reach else { return true };
        let Ok(now) = jiff::Timestamp::from_millisecond(now.0) else { return false };
        let end = self.last_beginning(self.zone.to_datetime(now), reach).and_then(|beginning| {
            self.zone.to_zoned_datetime(beginning).ok()?.checked_add(self.time).ok()?.checked_add(self.days).ok()
        });
        end.is_some_and(|end| now <= end.timestamp())
    }

    fn last_beginning(&self, now: DateTime, reach: usize) -> Option<DateTime> {
        let days = std::iter::successors(Some(now.date()), |day| day.yesterday().ok()).take(reach + 1);
        days.filter(|day| self.begins_on(*day)).find_map(|day| {
            let hours = (0..24).rev().filter(|&hour| self.hours.has(hour));
            let minutes = || (0..60).rev().filter(|&minute| self.minutes.has(minute));
            let mut times = hours.flat_map(|hour| minutes().map(move |minute| day.at(hour, minute, 0, 0)));
            times.find(|time| *time <= now)
        })
    }

    /// A match in either day field is enough, so a `*` in one of them means every day.
    fn begins_on(&self, day: Date) -> bool {
        self.years.has(day.year())
            && self.months.has(day.month())
            && (self.days_of_month.has(day.day()) || self.days_of_week.has(day.weekday().to_sunday_one_offset()))
    }
}

/// Numbers as in `1, 5-7` or `*`.
struct Field(Vec<RangeInclusive<i16>>);

impl Field {
    fn new(text: &str, if_blank: &str) -> Result<Self, String> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            match (first.trim(), last.trim()) {
                ("*", _) | (_, "*") => Some(0..=i16::MAX),
                (first, last) => Some(first.parse().ok()?..=last.parse().ok()?),
            }
        };
        let ranges = crate::config::items(if text.trim().is_empty() { if_blank } else { text }).map(range);
        ranges.collect::<Option<_>>().map(Self).ok_or_else(|| format!("{text:?} is no field of a recurrence"))
    }

    fn has(&self, number: impl Into<i16>) -> bool {
        let number = number.into();
        self.0.iter().any(|range| range.contains(&number))
    }
}
