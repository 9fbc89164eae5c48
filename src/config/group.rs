//! The settings of consumer groups and their offsets. `docs/groups.md` lists them.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::group_timing::{TimingConfig, timing_keys};
use super::report::ConfigError;
use super::settings::{INT_MAX, Settings, items, number};
use super::share::ShareConfig;
use super::streams::StreamsConfig;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupConfig {
    pub classic: ClassicConfig,
    pub consumer: ConsumerConfig,
    pub share: ShareConfig,
    pub streams: StreamsConfig,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention: Duration,
    pub offsets_retention_check_interval: Duration,
    pub offsets_topic_partitions: i32,
    /// `None` follows the size of the cluster.
    pub offsets_topic_replication_factor: Option<i16>,
    pub offsets_topic_segment_bytes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassicConfig {
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub initial_rebalance_delay: Duration,
    pub max_size: usize,
}

/// The settings of KIP-848 consumer groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerConfig {
    pub is_enabled: bool,
    pub(super) timing: TimingConfig,
    pub max_size: usize,
    /// Never empty. The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a classic group that has members may become a KIP-848 group.
    pub may_upgrade: bool,
    pub may_downgrade: bool,
}

/// What a bounded setting holds. A duration is written in milliseconds.
pub(super) trait Quantity: Copy + Ord {
    fn from_number(number: u64) -> Self;
    fn to_number(self) -> u64;
}

impl Quantity for Duration {
    fn from_number(number: u64) -> Self {
        Self::from_millis(number)
    }

    fn to_number(self) -> u64 {
        self.as_millis() as u64
    }
}

impl Quantity for u64 {
    fn from_number(number: u64) -> Self {
        number
    }

    fn to_number(self) -> u64 {
        self
    }
}

/// A setting whose bounds are two other settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bounded<T> {
    pub value: T,
    pub min: T,
    pub max: T,
    keys: (&'static str, &'static str),
}

pub(super) type BoundedDuration = Bounded<Duration>;

impl<T: Quantity> Bounded<T> {
    pub fn check(&self, text: &str) -> Result<T, String> {
        let Self { min, max, keys: (min_key, max_key), .. } = *self;
        match T::from_number(number(text, 0..=INT_MAX)?) {
            value if value < min => Err(format!("it must be at least {min_key}, which is {}", min.to_number())),
            value if value > max => Err(format!("it must be at most {max_key}, which is {}", max.to_number())),
            value => Ok(value),
        }
    }

    /// A group's own value may have been checked against other bounds than this node's, which prevail.
    pub fn or_override(&self, text: Option<&str>) -> T {
        let own = text.and_then(|text| text.trim().parse().ok());
        own.map_or(self.value, |number| T::from_number(number).clamp(self.min, self.max))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }
}

impl GroupConfig {
    pub(super) fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let retention_minutes = settings.number("offsets.retention.minutes", 1..=INT_MAX)?.unwrap_or(7 * 24 * 60);
        let protocols = settings.parsed("group.coordinator.rebalance.protocols", parse_protocols)?;
        let (has_consumer, has_streams) = protocols.unwrap_or((true, true));
        Ok(Self {
            classic: ClassicConfig::take(settings)?,
            consumer: ConsumerConfig::take(settings, has_consumer)?,
            share: ShareConfig::take(settings)?,
            streams: StreamsConfig::take(settings, has_streams)?,
            offset_metadata_max_bytes: settings.number("offset.metadata.max.bytes", 0..=INT_MAX)?.unwrap_or(4096),
            offsets_retention: Duration::from_mins(retention_minutes),
            offsets_retention_check_interval: Duration::from_millis(
                settings.number("offsets.retention.check.interval.ms", 1..=i64::MAX)?.unwrap_or(600_000),
            ),
            offsets_topic_partitions: settings.number("offsets.topic.num.partitions", 1..=INT_MAX)?.unwrap_or(50),
            offsets_topic_replication_factor: settings
                .number("offsets.topic.replication.factor", 1..=i16::MAX.into())?,
            offsets_topic_segment_bytes: settings
                .number("offsets.topic.segment.bytes", 1 << 20..=INT_MAX)?
                .unwrap_or(100 << 20),
        })
    }
}

impl ClassicConfig {
    fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let least = settings.number("group.min.session.timeout.ms", 0..=INT_MAX)?.unwrap_or(6000);
        Ok(Self {
            min_session_timeout: Duration::from_millis(least as u64),
            max_session_timeout: take_duration(settings, "group.max.session.timeout.ms", 1_800_000, least, INT_MAX)?,
            initial_rebalance_delay: take_duration(settings, "group.initial.rebalance.delay.ms", 3000, 0, INT_MAX)?,
            max_size: settings.number("group.max.size", 1..=INT_MAX)?.unwrap_or(INT_MAX as usize),
        })
    }
}

impl ConsumerConfig {
    fn take(settings: &mut Settings, is_enabled: bool) -> Result<Self, ConfigError> {
        let (may_upgrade, may_downgrade) =
            settings.parsed("group.consumer.migration.policy", parse_migration)?.unwrap_or((true, true));
        Ok(Self {
            is_enabled,
            timing: TimingConfig::take(settings, timing_keys!("consumer"))?,
            max_size: settings.number("group.consumer.max.size", 1..=INT_MAX)?.unwrap_or(INT_MAX as usize),
            assignors: settings.take_or("group.consumer.assignors", "uniform,range")?.parse(parse_assignors)?,
            may_upgrade,
            may_downgrade,
        })
    }
}

/// The default is checked too, because other settings may have moved the bounds.
fn take_duration(
    settings: &mut Settings,
    key: &'static str,
    default: i64,
    least: i64,
    most: i64,
) -> Result<Duration, ConfigError> {
    let property = settings.take_or(key, &default.to_string())?;
    property.parse(|text| number(text, least..=most)).map(Duration::from_millis)
}

/// Reads a value that must lie within `valid`, and between two other settings. Each key comes with its default.
pub(super) fn take_bounded<T: Quantity>(
    settings: &mut Settings,
    (min_key, min): (&'static str, u64),
    default: (&'static str, i64),
    (max_key, max): (&'static str, u64),
    valid: RangeInclusive<i64>,
) -> Result<Bounded<T>, ConfigError> {
    let min = settings.number(min_key, 0..=INT_MAX)?.unwrap_or(min);
    let max = settings.number(max_key, 0..=INT_MAX)?.unwrap_or(max);
    take_within(settings, (min_key, min), default, (max_key, max), valid)
}

/// Like [`take_bounded`], with bounds that are already known.
pub(super) fn take_within<T: Quantity>(
    settings: &mut Settings,
    (min_key, min): (&'static str, u64),
    (key, default): (&'static str, i64),
    (max_key, max): (&'static str, u64),
    valid: RangeInclusive<i64>,
) -> Result<Bounded<T>, ConfigError> {
    let (min, max) = (T::from_number(min), T::from_number(max));
    let bounds = Bounded { value: min, min, max, keys: (min_key, max_key) };
    let parse = |text: &str| number::<i64>(text, valid).and_then(|_| bounds.check(text));
    Ok(Bounded { value: settings.take_or(key, &default.to_string())?.parse(parse)?, ..bounds })
}

fn parse_migration(text: &str) -> Result<(bool, bool), String> {
    match text.to_ascii_lowercase().as_str() {
        "bidirectional" => Ok((true, true)),
        "upgrade" => Ok((true, false)),
        "downgrade" => Ok((false, true)),
        "disabled" => Ok((false, false)),
        _ => Err("expected bidirectional, upgrade, downgrade or disabled".into()),
    }
}

/// Returns whether the list has `consumer`, and `streams`. As in Kafka, `share` has no effect.
fn parse_protocols(text: &str) -> Result<(bool, bool), String> {
    let text = text.to_ascii_lowercase();
    let has = |protocol| items(&text).any(|item| item == protocol);
    if has("classic") && items(&text).all(|item| ["classic", "consumer", "share", "streams"].contains(&item)) {
        Ok((has("consumer"), has("streams")))
    } else {
        Err("expected classic, and any of consumer, share and streams".into())
    }
}

fn parse_assignors(text: &str) -> Result<Vec<Assignor>, String> {
    let parse = |item: &str| match item.strip_prefix("org.apache.kafka.coordinator.group.assignor.").unwrap_or(item) {
        "uniform" | "UniformAssignor" => Some(Assignor::Uniform),
        "range" | "RangeAssignor" => Some(Assignor::Range),
        _ => None,
    };
    let assignors = items(text).map(parse).collect::<Option<Vec<_>>>().filter(|assignors| !assignors.is_empty());
    assignors.ok_or_else(|| "expected uniform, range or both; ringmill cannot load a Java class".into())
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    fn error_of(settings: &[&str]) -> String {
        let settings: Vec<_> = settings.iter().map(|setting| setting.to_string()).collect();
        Config::load(None, &settings).unwrap_err().to_string()
    }

    #[test]
    fn a_duration_outside_its_bounds_names_the_bound() {
        assert!(
            error_of(&["group.consumer.heartbeat.interval.ms=200"]).contains("min.heartbeat.interval.ms, which is")
        );
        let short = ["group.consumer.min.session.timeout.ms=1", "group.consumer.session.timeout.ms=5000"];
        assert!(error_of(&short).starts_with("group.consumer.heartbeat.interval.ms=5000 (by default)"));
        assert!(error_of(&["group.max.session.timeout.ms=10"]).contains("from 6000"));
        assert!(error_of(&["group.consumer.assignors=com.example.Mine"]).contains("Java class"));
    }
}
