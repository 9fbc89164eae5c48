//! Kafka's topic settings that do not affect which records are kept or served. They are validated, stored and
//! described, so that a topic can be copied from Kafka with its settings, and have no other effect.

use std::ops::RangeInclusive;

use super::settings::{INT_MAX, boolean, number};
use super::share::ACCEPTS_DEAD_LETTERS;
use super::value::ConfigType;

pub struct TuningSetting {
    pub name: &'static str,
    /// The key of its default, which can be set only dynamically.
    pub broker_key: Option<&'static str>,
    pub kind: ConfigType,
    /// `None` for a setting that Kafka 4 removed. It is described only when set.
    pub default: Option<&'static str>,
    /// The valid range of a numeric setting.
    range: Option<RangeInclusive<i64>>,
}

impl TuningSetting {
    const fn number(name: &'static str, kind: ConfigType, default: &'static str, range: RangeInclusive<i64>) -> Self {
        Self { name, broker_key: None, kind, default: Some(default), range: Some(range) }
    }

    const fn boolean(name: &'static str) -> Self {
        Self { name, broker_key: None, kind: ConfigType::Boolean, default: Some("false"), range: None }
    }

    const fn removed_in_kafka_4(name: &'static str, kind: ConfigType) -> Self {
        Self { name, broker_key: None, kind, default: None, range: None }
    }

    const fn by_default(self, broker_key: &'static str) -> Self {
        Self { broker_key: Some(broker_key), ..self }
    }

    /// Validates a value, and normalises it as Kafka's DescribeConfigs does.
    pub fn canonical(&self, text: &str) -> Result<String, String> {
        match self.range.clone() {
            Some(range) => number::<i64>(text, range).map(|value| value.to_string()),
            None if self.kind == ConfigType::Boolean => boolean(text).map(|value| value.to_string()),
            None => Ok(text.into()),
        }
    }
}

/// Those about tiered storage have no effect in Kafka either while that is off. [`ACCEPTS_DEAD_LETTERS`] is read by the
/// brokers that write dead letters, and not by the topic's replicas.
pub const TUNING: &[TuningSetting] = &[
    TuningSetting::number("compression.lz4.level", ConfigType::Int, "9", 1..=17).by_default("compression.lz4.level"),
    TuningSetting::boolean(ACCEPTS_DEAD_LETTERS),
    TuningSetting::number("index.interval.bytes", ConfigType::Int, "4096", 0..=INT_MAX)
        .by_default("log.index.interval.bytes"),
    TuningSetting::number("local.retention.bytes", ConfigType::Long, "-2", -2..=i64::MAX)
        .by_default("log.local.retention.bytes"),
    TuningSetting::number("local.retention.ms", ConfigType::Long, "-2", -2..=i64::MAX)
        .by_default("log.local.retention.ms"),
    TuningSetting::removed_in_kafka_4("message.downconversion.enable", ConfigType::Boolean),
    TuningSetting::removed_in_kafka_4("message.format.version", ConfigType::String),
    TuningSetting::boolean("preallocate").by_default("log.preallocate"),
    TuningSetting::number("remote.copy.lag.bytes", ConfigType::Long, "-1", -1..=i64::MAX)
        .by_default("log.remote.copy.lag.bytes"),
    TuningSetting::number("remote.copy.lag.ms", ConfigType::Long, "0", -1..=i64::MAX)
        .by_default("log.remote.copy.lag.ms"),
    TuningSetting::boolean("remote.log.copy.disable"),
    TuningSetting::boolean("remote.log.delete.on.disable"),
    TuningSetting::number("segment.index.bytes", ConfigType::Int, "10485760", 4..=INT_MAX)
        .by_default("log.index.size.max.bytes"),
];
