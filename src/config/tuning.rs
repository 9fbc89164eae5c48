//! Kafka's topic settings that change nothing about which records are kept or served. They are checked, stored and
//! described, so that a topic can be copied from Kafka with its settings, and have no effect.

use std::ops::RangeInclusive;

use super::settings::{INT_MAX, boolean, number};
use super::value::Kind;

pub struct TuningSetting {
    pub name: &'static str,
    pub kind: Kind,
    /// `None` for one that Kafka 4 has dropped, which is described only where it is set.
    pub default: Option<&'static str>,
    /// For a number.
    range: Option<RangeInclusive<i64>>,
}

impl TuningSetting {
    const fn number(name: &'static str, kind: Kind, default: &'static str, range: RangeInclusive<i64>) -> Self {
        Self { name, kind, default: Some(default), range: Some(range) }
    }

    const fn boolean(name: &'static str) -> Self {
        Self { name, kind: Kind::Boolean, default: Some("false"), range: None }
    }

    const fn of_kafka_3(name: &'static str, kind: Kind) -> Self {
        Self { name, kind, default: None, range: None }
    }

    /// A valid value as Kafka describes it.
    pub fn canonical(&self, text: &str) -> Result<String, String> {
        match self.range.clone() {
            Some(range) => number::<i64>(text, range).map(|value| value.to_string()),
            None if self.kind == Kind::Boolean => boolean(text).map(|value| value.to_string()),
            None => Ok(text.into()),
        }
    }
}

/// Those about tiered storage and share groups have no effect in Kafka either while these features are off.
pub const TUNING: &[TuningSetting] = &[
    TuningSetting::number("compression.lz4.level", Kind::Int, "9", 1..=17),
    TuningSetting::boolean("errors.deadletterqueue.group.enable"),
    TuningSetting::number("index.interval.bytes", Kind::Int, "4096", 0..=INT_MAX),
    TuningSetting::number("local.retention.bytes", Kind::Long, "-2", -2..=i64::MAX),
    TuningSetting::number("local.retention.ms", Kind::Long, "-2", -2..=i64::MAX),
    TuningSetting::of_kafka_3("message.downconversion.enable", Kind::Boolean),
    TuningSetting::of_kafka_3("message.format.version", Kind::String),
    TuningSetting::boolean("preallocate"),
    TuningSetting::number("remote.copy.lag.bytes", Kind::Long, "-1", -1..=i64::MAX),
    TuningSetting::number("remote.copy.lag.ms", Kind::Long, "0", -1..=i64::MAX),
    TuningSetting::boolean("remote.log.copy.disable"),
    TuningSetting::boolean("remote.log.delete.on.disable"),
    TuningSetting::number("segment.index.bytes", Kind::Int, "10485760", 4..=INT_MAX),
];
