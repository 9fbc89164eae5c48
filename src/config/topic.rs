//! A topic's configuration: the node's defaults plus the topic's overrides (Kafka: `LogConfig`).

use std::borrow::Cow;

use super::dynamic::dynamic_key;
use super::replication::default_min_insync_replicas;
use super::report::ConfigError;
use super::settings::{INT_MAX, Settings, items, nearest, number};
use super::throttle::{self, FOLLOWER_REPLICAS, LEADER_REPLICAS, ThrottledReplicas};
use super::tuning::TUNING;
use super::value::{self, CleanupPolicy, ConfigType, Ratio, Validator};
use crate::model::{Codec, CompressionLevels, Set};

const HOUR_MS: i64 = 3_600_000;
/// The largest array that Java can allocate.
const RECORD_BYTES_MAX: i32 = i32::MAX - 8;
pub const SEGMENT_BYTES_MIN: u32 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicConfig {
    pub segment_bytes: u32,
    pub segment_ms: i64,
    pub flush_messages: u64,
    pub flush_ms: u64,
    /// Whether `flush.messages` or `flush.ms` was set, at any level and to any value.
    pub is_flush_explicit: bool,
    pub max_message_bytes: usize,
    pub max_decompressed_message_bytes: i32,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// Unless set explicitly, it follows the replication factor: see [`Self::min_isr`].
    pub min_insync_replicas: i32,
    pub is_min_insync_explicit: bool,
    pub unclean_leader_election: bool,
    pub leader_throttled: ThrottledReplicas,
    pub follower_throttled: ThrottledReplicas,
    pub segment_jitter_ms: i64,
    pub log_append_time: bool,
    /// `None` keeps the producer's codec.
    pub codec: Option<Codec>,
    pub levels: CompressionLevels,
    pub cleanup: CleanupPolicy,
    /// Negative means unlimited, for both retention limits.
    pub retention_ms: i64,
    pub retention_bytes: i64,
    pub file_delete_delay_ms: u64,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_ratio: Ratio,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicConfigError {
    #[error("{name} is not a topic setting{}", nearest.map(|name| format!("; did you mean {name}?")).unwrap_or_default())]
    Unknown { name: String, nearest: Option<&'static str> },
    #[error("ringmill implements the topic setting {name} only with the value '{only}' yet")]
    OnlyValue { name: &'static str, only: &'static str },
    #[error("{0} cannot be changed while the node runs: it is not one of Kafka's dynamic broker settings")]
    NotDynamic(String),
    #[error("a broker, or the cluster, may have {0} dynamic settings")]
    TooMany(usize),
    #[error("bad value for the setting {name}: {problem}")]
    Value { name: Cow<'static, str>, problem: String },
    #[error("min.compaction.lag.ms is greater than max.compaction.lag.ms")]
    CompactionLags,
}

/// A topic setting that ringmill implements.
pub(super) struct TopicSetting {
    pub name: &'static str,
    pub broker_key: &'static str,
    pub kind: ConfigType,
    set: fn(&mut TopicConfig, &str) -> Result<(), String>,
    pub get: fn(&TopicConfig) -> String,
}

impl TopicSetting {
    /// Normalises a value as Kafka's DescribeConfigs does: `TRUE` becomes `true`, and a list loses its duplicates.
    pub fn canonical(&self, value: String) -> String {
        let mut config = TopicConfig::default();
        match self.kind {
            ConfigType::List => Vec::from_iter(items(&value).collect::<Set<_>>()).join(","),
            _ => (self.set)(&mut config, value.trim()).map_or(value, |()| (self.get)(&config)),
        }
    }
}

/// A row may end with a field that records that the setting was given.
macro_rules! settings {
    ($($($field:ident).+: $name:literal, $broker_key:literal, $kind:ident, $domain:expr $(, $explicit:ident)?;)*) => {
        &[$(TopicSetting {
            name: $name,
            broker_key: $broker_key,
            kind: ConfigType::$kind,
            set: |config, text| {
                config.$($field).+ = Validator::parse(&$domain, text)?;
                $(config.$explicit = true;)?
                Ok(())
            },
            get: |config| Validator::show(&$domain, &config.$($field).+),
        }),*]
    };
}

pub(super) const SUPPORTED: &[TopicSetting] = settings! {
    cleanup: "cleanup.policy", "log.cleanup.policy", List, value::CleanupPolicies;
    levels.gzip: "compression.gzip.level", "compression.gzip.level", Int, value::GzipLevels;
    codec: "compression.type", "compression.type", String, value::CODECS;
    levels.zstd: "compression.zstd.level", "compression.zstd.level", Int, -131_072..=22;
    delete_retention_ms: "delete.retention.ms", "log.cleaner.delete.retention.ms", Long, 0..=i64::MAX;
    file_delete_delay_ms: "file.delete.delay.ms", "log.segment.delete.delay.ms", Long, 0..=i64::MAX;
    flush_messages: "flush.messages", "log.flush.interval.messages", Long, 1..=i64::MAX, is_flush_explicit;
    flush_ms: "flush.ms", "log.flush.interval.ms", Long, 0..=i64::MAX, is_flush_explicit;
    max_compaction_lag_ms: "max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", Long, 1..=i64::MAX;
    max_decompressed_message_bytes:
        "max.decompressed.message.bytes", "max.decompressed.message.bytes", Int, 1..=RECORD_BYTES_MAX.into();
    max_message_bytes: "max.message.bytes", "message.max.bytes", Int, 0..=INT_MAX;
    timestamp_after_max_ms: "message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", Long, 0..=i64::MAX;
    timestamp_before_max_ms:
        "message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", Long, 0..=i64::MAX;
    log_append_time: "message.timestamp.type", "log.message.timestamp.type", String, value::TIMESTAMP_TYPES;
    min_cleanable_ratio: "min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", Double, value::Ratios;
    min_compaction_lag_ms: "min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms", Long, 0..=i64::MAX;
    min_insync_replicas: "min.insync.replicas", "min.insync.replicas", Int, 1..=INT_MAX, is_min_insync_explicit;
    retention_bytes: "retention.bytes", "log.retention.bytes", Long, i64::MIN..=i64::MAX;
    retention_ms: "retention.ms", "log.retention.ms", Long, -1..=i64::MAX;
    segment_bytes: "segment.bytes", "log.segment.bytes", Int, i64::from(SEGMENT_BYTES_MIN)..=INT_MAX;
    segment_jitter_ms: "segment.jitter.ms", "log.roll.jitter.ms", Long, 0..=i64::MAX;
    segment_ms: "segment.ms", "log.roll.ms", Long, 1..=i64::MAX;
    unclean_leader_election:
        "unclean.leader.election.enable", "unclean.leader.election.enable", Boolean, value::Booleans;
};

/// Supported topic settings that have no broker-level default.
pub(super) const THROTTLED: [&str; 2] = [LEADER_REPLICAS, FOLLOWER_REPLICAS];

/// Broker keys that apply only when the primary key is unset, lowest precedence first. Each row holds the key, its unit
/// in milliseconds, its minimum, and the topic setting.
pub(super) const FALLBACKS: [(&str, i64, i64, &str); 5] = [
    ("log.roll.hours", HOUR_MS, 1, "segment.ms"),
    ("log.roll.jitter.hours", HOUR_MS, 0, "segment.jitter.ms"),
    ("log.retention.hours", HOUR_MS, -1, "retention.ms"),
    ("log.retention.minutes", HOUR_MS / 60, -1, "retention.ms"),
    ("log.flush.scheduler.interval.ms", 1, 0, "flush.ms"),
];

/// Kafka's test setting that bypasses the minimum of `segment.bytes`. It wins over `segment.bytes`, and is described
/// only when set.
pub(super) const INTERNAL_SEGMENT_BYTES: &str = "internal.segment.bytes";

/// Settings accepted with one value only, which matches ringmill's behaviour. Any other value needs a missing feature.
pub(super) const FIXED: [(&str, ConfigType, &str); 1] = [("remote.storage.enable", ConfigType::Boolean, "false")];

impl Default for TopicConfig {
    /// Kafka's defaults.
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: 168 * HOUR_MS,
            flush_messages: i64::MAX.unsigned_abs(),
            flush_ms: i64::MAX.unsigned_abs(),
            is_flush_explicit: false,
            max_message_bytes: (1 << 20) + 12,
            max_decompressed_message_bytes: RECORD_BYTES_MAX,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: HOUR_MS,
            min_insync_replicas: 1,
            is_min_insync_explicit: false,
            unclean_leader_election: false,
            leader_throttled: ThrottledReplicas::None,
            follower_throttled: ThrottledReplicas::None,
            segment_jitter_ms: 0,
            log_append_time: false,
            codec: None,
            levels: CompressionLevels::DEFAULT,
            cleanup: CleanupPolicy { compact: false, delete: true },
            retention_ms: 168 * HOUR_MS,
            retention_bytes: -1,
            file_delete_delay_ms: 60_000,
            delete_retention_ms: 24 * HOUR_MS,
            min_compaction_lag_ms: 0,
            max_compaction_lag_ms: i64::MAX,
            min_cleanable_ratio: Ratio(0.5),
        }
    }
}

impl TopicConfig {
    /// Whether the topic promises that every acknowledged record survives a power cut.
    pub fn syncs_before_ack(&self) -> bool {
        self.flush_messages == 1
    }

    /// Whether the operator has chosen when to fsync. Kafka's default value counts too, if it was given explicitly.
    pub fn has_flush_policy(&self) -> bool {
        self.is_flush_explicit
    }

    /// The effective `min.insync.replicas` of a partition with this replication factor.
    pub fn min_isr(&self, replication_factor: usize) -> i32 {
        self.explicit_min_isr().unwrap_or(default_min_insync_replicas(replication_factor))
    }

    pub fn explicit_min_isr(&self) -> Option<i32> {
        self.is_min_insync_explicit.then_some(self.min_insync_replicas)
    }

    pub(super) fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        for (key, unit, least, name) in FALLBACKS {
            if let Some(count) = settings.number::<i64>(key, least..=i64::MAX / unit)? {
                config.set(name, &(count * unit).max(-1).to_string()).expect("it is within the setting's range");
            }
        }
        for setting in SUPPORTED {
            // An empty list is a value: an empty cleanup policy keeps everything.
            let take = if setting.kind == ConfigType::List { Settings::take_even_if_empty } else { Settings::take };
            if let Some(given) = take(settings, setting.broker_key)? {
                given.parse(|text| (setting.set)(&mut config, text))?;
            }
        }
        config.check_lags().map_err(|_| ConfigError::Lags)?;
        Ok(config)
    }

    pub fn with_overrides<'a>(
        &self,
        overrides: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, TopicConfigError> {
        let mut config = self.clone();
        config.set_each(overrides).collect::<Result<(), _>>()?;
        config.check_lags()?;
        Ok(config)
    }

    pub(super) fn check_lags(&self) -> Result<(), TopicConfigError> {
        (self.min_compaction_lag_ms <= self.max_compaction_lag_ms).then_some(()).ok_or(TopicConfigError::CompactionLags)
    }

    /// Applies the overrides lazily, yielding one result for each.
    pub(super) fn set_each<'a>(
        &mut self,
        own: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> impl Iterator<Item = Result<(), TopicConfigError>> {
        let (internal, usual): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|(name, _)| *name == INTERNAL_SEGMENT_BYTES);
        usual.into_iter().chain(internal).map(|(name, value)| self.set(name, value.trim()))
    }

    /// Sets a topic default by its broker-level key, such as `log.retention.ms`.
    pub(super) fn set_default(&mut self, key: &str, value: &str) -> Result<(), TopicConfigError> {
        let setting = SUPPORTED.iter().find(|setting| setting.broker_key == key);
        let setting =
            setting.ok_or_else(|| TopicConfigError::NotDynamic(key.chars().take(ECHOED_CHARS_MAX).collect()))?;
        (setting.set)(self, value)
            .map_err(|problem| TopicConfigError::Value { name: setting.broker_key.into(), problem })
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), TopicConfigError> {
        if name == INTERNAL_SEGMENT_BYTES {
            let bad = |problem| TopicConfigError::Value { name: INTERNAL_SEGMENT_BYTES.into(), problem };
            return number(value, 1..=INT_MAX).map(|bytes| self.segment_bytes = bytes).map_err(bad);
        }
        if let Some(name) = THROTTLED.into_iter().find(|known| *known == name) {
            let list = if name == LEADER_REPLICAS { &mut self.leader_throttled } else { &mut self.follower_throttled };
            *list = ThrottledReplicas::parse(value)
                .map_err(|problem| TopicConfigError::Value { name: name.into(), problem })?;
            return Ok(());
        }
        if let Some(&TopicSetting { name, set, .. }) = SUPPORTED.iter().find(|setting| setting.name == name) {
            return set(self, value).map_err(|problem| TopicConfigError::Value { name: name.into(), problem });
        }
        if let Some(setting) = TUNING.iter().find(|setting| setting.name == name) {
            let bad = |problem| TopicConfigError::Value { name: setting.name.into(), problem };
            return setting.canonical(value).map(drop).map_err(bad);
        }
        if let Some((name, _, only)) = FIXED.into_iter().find(|(fixed, ..)| *fixed == name) {
            // Kafka ignores case in booleans alone, and a value stored today must still parse once the setting works.
            let same = value == only || only == "false" && value.eq_ignore_ascii_case(only);
            return same.then_some(()).ok_or(TopicConfigError::OnlyValue { name, only });
        }
        let nearest = nearest(name, accepted_names());
        Err(TopicConfigError::Unknown { name: name.chars().take(ECHOED_CHARS_MAX).collect(), nearest })
    }
}

/// Limits how much of a name is echoed in an error, because the response's string has a maximum length.
const ECHOED_CHARS_MAX: usize = 200;

pub(super) fn accepted_names() -> impl Iterator<Item = &'static str> {
    let working = SUPPORTED.iter().map(|setting| setting.name).chain(THROTTLED);
    let tuning = TUNING.iter().map(|setting| setting.name);
    working.chain(tuning).chain(FIXED.map(|(name, ..)| name)).chain([INTERNAL_SEGMENT_BYTES])
}

/// The broker-level key that holds the default of a topic setting.
pub(super) fn node_key_of(name: &str) -> Option<&'static str> {
    SUPPORTED.iter().find(|setting| setting.name == name).map(|setting| setting.broker_key)
}

/// The longest accepted value. Leading zeros and commas can pad a valid value to any length, and dynamic values are
/// stored.
pub fn value_bytes_max(name: &str) -> usize {
    let may_be_long = |kind| matches!(kind, ConfigType::String | ConfigType::List | ConfigType::Password);
    if THROTTLED.contains(&name) || dynamic_key(name).is_some_and(|known| may_be_long(known.domain.kind())) {
        throttle::LIST_BYTES_MAX
    } else {
        128
    }
}
