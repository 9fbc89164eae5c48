//! A topic's settings: the node's defaults, with the topic's own on top.

use std::collections::{BTreeMap, BTreeSet};

use super::report::ConfigError;
use super::settings::{INT_MAX, Settings, nearest, number};

const HOUR_MS: i64 = 3_600_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicConfig {
    pub segment_bytes: u32,
    pub segment_ms: i64,
    pub flush_messages: u64,
    pub flush_ms: u64,
    pub max_message_bytes: usize,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub min_insync_replicas: i32,
    /// The settings whose defaults the node's configuration gives.
    from_broker: BTreeSet<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicConfigError {
    #[error("{name} is not a topic setting{}", nearest.map(|name| format!("; did you mean {name}?")).unwrap_or_default())]
    Unknown { name: String, nearest: Option<&'static str> },
    #[error("ringmill does not implement the topic setting {0} yet")]
    Unsupported(&'static str),
    #[error("ringmill implements the topic setting {name} only with the value '{only}' yet")]
    OnlyValue { name: &'static str, only: &'static str },
    #[error("bad value for the topic setting {name}: {problem}")]
    Value { name: &'static str, problem: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DescribedSetting {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic,
    StaticBroker,
    Default,
}

/// A setting that works.
struct Setting {
    name: &'static str,
    broker_key: &'static str,
    set: fn(&mut TopicConfig, &str) -> Result<(), String>,
    get: fn(&TopicConfig) -> String,
}

macro_rules! settings {
    ($($field:ident: $name:literal, $broker_key:literal, $range:expr;)*) => {
        &[$(Setting {
            name: $name,
            broker_key: $broker_key,
            set: |config, text| number(text, $range).map(|value| config.$field = value),
            get: |config| config.$field.to_string(),
        }),*]
    };
}

const WORKING: &[Setting] = settings! {
    flush_messages: "flush.messages", "log.flush.interval.messages", 1..=i64::MAX;
    flush_ms: "flush.ms", "log.flush.interval.ms", 0..=i64::MAX;
    max_message_bytes: "max.message.bytes", "message.max.bytes", 0..=INT_MAX;
    timestamp_after_max_ms: "message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", 0..=i64::MAX;
    timestamp_before_max_ms: "message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", 0..=i64::MAX;
    min_insync_replicas: "min.insync.replicas", "min.insync.replicas", 1..=INT_MAX;
    segment_bytes: "segment.bytes", "log.segment.bytes", 1 << 20..=INT_MAX;
    segment_ms: "segment.ms", "log.roll.ms", 1..=i64::MAX;
};

/// Kafka's way round the least `segment.bytes`, for tests. It wins over `segment.bytes`, and is not described.
const INTERNAL_SEGMENT_BYTES: &str = "internal.segment.bytes";

/// Settings that work with the one value that describes what ringmill does anyway.
const FIXED: [(&str, &str); 13] = [
    ("cleanup.policy", "delete"),
    ("compression.type", "producer"),
    ("errors.deadletterqueue.group.enable", "false"),
    ("follower.replication.throttled.replicas", ""),
    ("leader.replication.throttled.replicas", ""),
    ("local.retention.bytes", "-2"),
    ("local.retention.ms", "-2"),
    ("message.timestamp.type", "CreateTime"),
    ("remote.storage.enable", "false"),
    ("retention.bytes", "-1"),
    ("retention.ms", "-1"),
    ("segment.jitter.ms", "0"),
    ("unclean.leader.election.enable", "false"),
];

/// The rest of Kafka 4.4's topic settings.
const UNSUPPORTED: [&str; 16] = [
    "compression.gzip.level",
    "compression.lz4.level",
    "compression.zstd.level",
    "delete.retention.ms",
    "file.delete.delay.ms",
    "index.interval.bytes",
    "max.compaction.lag.ms",
    "max.decompressed.message.bytes",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "preallocate",
    "remote.copy.lag.bytes",
    "remote.copy.lag.ms",
    "remote.log.copy.disable",
    "remote.log.delete.on.disable",
    "segment.index.bytes",
];

impl Default for TopicConfig {
    /// Kafka's defaults.
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: 168 * HOUR_MS,
            flush_messages: i64::MAX.unsigned_abs(),
            flush_ms: i64::MAX.unsigned_abs(),
            max_message_bytes: (1 << 20) + 12,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: HOUR_MS,
            min_insync_replicas: 1,
            from_broker: BTreeSet::new(),
        }
    }
}

impl TopicConfig {
    pub(super) fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        // These two come first, because they count only where the more exact key is not given.
        if let Some(hours) = settings.number::<i64>("log.roll.hours", 1..=INT_MAX)? {
            config.segment_ms = hours * HOUR_MS;
            config.from_broker.insert("segment.ms");
        }
        if let Some(interval) = settings.number("log.flush.scheduler.interval.ms", 0..=i64::MAX)? {
            config.flush_ms = interval;
            config.from_broker.insert("flush.ms");
        }
        for setting in WORKING {
            if settings.parsed(setting.broker_key, |text| (setting.set)(&mut config, text))?.is_some() {
                config.from_broker.insert(setting.name);
            }
        }
        Ok(config)
    }

    pub fn with_overrides<'a>(
        &self,
        overrides: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, TopicConfigError> {
        let mut config = self.clone();
        let mut internal_segment_bytes = None;
        for (name, value) in overrides {
            if name == INTERNAL_SEGMENT_BYTES {
                let bad = |problem| TopicConfigError::Value { name: INTERNAL_SEGMENT_BYTES, problem };
                internal_segment_bytes = Some(number(value, 1..=INT_MAX).map_err(bad)?);
            } else {
                config.set(name, value.trim())?;
            }
        }
        config.segment_bytes = internal_segment_bytes.unwrap_or(config.segment_bytes);
        Ok(config)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), TopicConfigError> {
        if let Some(&Setting { name, set, .. }) = WORKING.iter().find(|setting| setting.name == name) {
            return set(self, value).map_err(|problem| TopicConfigError::Value { name, problem });
        }
        if let Some((name, only)) = FIXED.into_iter().find(|(fixed, _)| *fixed == name) {
            // Kafka ignores case in booleans alone, and a value stored today must still parse once the setting works.
            let same = value == only || only == "false" && value.eq_ignore_ascii_case(only);
            return same.then_some(()).ok_or(TopicConfigError::OnlyValue { name, only });
        }
        Err(match UNSUPPORTED.into_iter().find(|known| *known == name) {
            Some(name) => TopicConfigError::Unsupported(name),
            None => {
                let nearest = nearest(name, accepted_names().chain(UNSUPPORTED));
                TopicConfigError::Unknown { name: name.chars().take(ECHOED_CHARS_MAX).collect(), nearest }
            }
        })
    }

    /// Every setting of a topic that has `overrides`, ordered by name.
    pub fn describe(&self, overrides: &BTreeMap<String, String>) -> Vec<DescribedSetting> {
        let working = WORKING.iter().map(|setting| (setting.name, (setting.get)(self)));
        let describe = |(name, value)| match overrides.get(name) {
            Some(own) => DescribedSetting { name, value: own.clone(), source: Source::Topic },
            None if self.from_broker.contains(name) => DescribedSetting { name, value, source: Source::StaticBroker },
            None => DescribedSetting { name, value, source: Source::Default },
        };
        let mut all: Vec<_> = working.chain(FIXED.map(|(name, only)| (name, only.into()))).map(describe).collect();
        all.sort_unstable_by_key(|setting| setting.name);
        all
    }
}

/// An error goes back to the client in a string of limited length.
const ECHOED_CHARS_MAX: usize = 200;

pub(super) fn accepted_names() -> impl Iterator<Item = &'static str> {
    WORKING.iter().map(|setting| setting.name).chain(FIXED.map(|(name, _)| name)).chain([INTERNAL_SEGMENT_BYTES])
}
