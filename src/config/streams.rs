//! The settings of streams groups: the node's, and the effective ones of a single group.

use std::time::Duration;

use super::group::{Bounded, BoundedDuration, take_within};
use super::group_timing::{GroupTiming, TimingConfig, timing_keys};
use super::report::ConfigError;
use super::settings::{INT_MAX, Settings, items};
use super::{ConfigLayers, Overrides};
use crate::model::Set;

/// The name of the only assignor.
pub const STREAMS_ASSIGNOR: &str = "sticky";
const ASSIGNOR_CLASS: &str = "org.apache.kafka.coordinator.group.streams.assignor.StickyTaskAssignor";
/// The assignor compares each tag for each standby task and member.
const RACK_AWARE_TAGS_MAX: usize = 16;

const ACCEPTABLE_RECOVERY_LAG: &str = "streams.acceptable.recovery.lag";
const ASSIGNOR_NAME: &str = "streams.assignor.name";
const INITIAL_REBALANCE_DELAY: &str = "streams.initial.rebalance.delay.ms";
const RACK_AWARE_TAGS: &str = "streams.rack.aware.assignment.tags";
const STANDBY_REPLICAS: &str = "streams.num.standby.replicas";
const TASK_OFFSET_INTERVAL: &str = "streams.task.offset.interval.ms";
const WARMUP_REPLICAS: &str = "streams.num.warmup.replicas";

/// The node's settings. The private ones are the defaults of [`StreamsSettings`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamsConfig {
    pub is_enabled: bool,
    pub max_size: usize,
    pub(super) timing: TimingConfig,
    pub(super) initial_rebalance_delay: Duration,
    pub(super) task_offset_interval: BoundedDuration,
    pub(super) standby_replicas: Bounded<u64>,
    pub(super) warmup_replicas: Bounded<u64>,
    pub(super) acceptable_recovery_lag: i64,
    rack_aware_tags: Vec<String>,
}

/// The effective settings of one streams group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamsSettings {
    pub timing: GroupTiming,
    pub initial_rebalance_delay: Duration,
    pub task_offset_interval: Duration,
    /// For each stateful task.
    pub standby_replicas: usize,
    /// For the whole group.
    pub warmup_replicas: usize,
    pub acceptable_recovery_lag: i64,
    pub rack_aware_tags: Vec<String>,
}

impl StreamsConfig {
    pub(super) fn take(settings: &mut Settings, is_enabled: bool) -> Result<Self, ConfigError> {
        settings.parsed("group.streams.assignors", check_assignors)?;
        let delay = settings.number("group.streams.initial.rebalance.delay.ms", 0..=INT_MAX)?.unwrap_or(3000);
        let (key, min_key) = ("group.streams.task.offset.interval.ms", "group.streams.min.task.offset.interval.ms");
        let min = (min_key, settings.number(min_key, 1..=INT_MAX)?.unwrap_or(15_000));
        Ok(Self {
            is_enabled,
            max_size: settings.number("group.streams.max.size", 1..=INT_MAX)?.unwrap_or(INT_MAX as usize),
            timing: TimingConfig::take(settings, timing_keys!("streams"))?,
            initial_rebalance_delay: Duration::from_millis(delay),
            task_offset_interval: take_within(settings, min, (key, 60_000), (key, INT_MAX as u64), 1..=INT_MAX)?,
            standby_replicas: take_count(
                settings,
                ("group.streams.num.standby.replicas", 0),
                ("group.streams.max.standby.replicas", 2),
            )?,
            warmup_replicas: take_count(
                settings,
                ("group.streams.num.warmup.replicas", 2),
                ("group.streams.max.warmup.replicas", 20),
            )?,
            acceptable_recovery_lag: (settings.number("group.streams.acceptable.recovery.lag", 0..=i64::MAX)?)
                .unwrap_or(10_000),
            rack_aware_tags: settings
                .parsed("group.streams.rack.aware.assignment.tags", parse_tags)?
                .unwrap_or_default(),
        })
    }
}

/// Reads a count whose maximum is another setting. Each key comes with its default.
fn take_count(
    settings: &mut Settings,
    (key, default): (&'static str, i64),
    (max_key, max): (&'static str, u64),
) -> Result<Bounded<u64>, ConfigError> {
    let max = settings.number(max_key, 0..=INT_MAX)?.unwrap_or(max);
    take_within(settings, (key, 0), (key, default), (max_key, max), 0..=INT_MAX)
}

fn check_assignors(text: &str) -> Result<(), String> {
    let are_known = items(text).all(|name| [STREAMS_ASSIGNOR, ASSIGNOR_CLASS].contains(&name));
    are_known.then_some(()).ok_or_else(|| format!("expected {STREAMS_ASSIGNOR}; ringmill cannot load a Java class"))
}

fn parse_tags(text: &str) -> Result<Vec<String>, String> {
    let mut tags = Set::default();
    match items(text).find(|tag| !tags.insert(tag.to_string())) {
        Some(tag) => Err(format!("{tag:.200} is listed twice")),
        None if tags.len() > RACK_AWARE_TAGS_MAX => Err(format!("expected at most {RACK_AWARE_TAGS_MAX} tags")),
        None => Ok(tags.into_iter().collect()),
    }
}

impl ConfigLayers<'_> {
    pub fn streams_settings(&self, own: &Overrides) -> StreamsSettings {
        let config = &self.file.groups.streams;
        let timing = self.timing(&config.timing, own);
        let own = |name| own.get(name).map(|value| value.trim());
        let delay = own(INITIAL_REBALANCE_DELAY).and_then(|text| text.parse().ok()).map(Duration::from_millis);
        let lag = own(ACCEPTABLE_RECOVERY_LAG).and_then(|text| text.parse().ok());
        let tags = own(RACK_AWARE_TAGS).and_then(|text| parse_tags(text).ok());
        StreamsSettings {
            timing,
            initial_rebalance_delay: delay.unwrap_or(config.initial_rebalance_delay),
            task_offset_interval: config.task_offset_interval.or_override(own(TASK_OFFSET_INTERVAL)),
            standby_replicas: config.standby_replicas.or_override(own(STANDBY_REPLICAS)) as usize,
            warmup_replicas: config.warmup_replicas.or_override(own(WARMUP_REPLICAS)) as usize,
            acceptable_recovery_lag: lag.unwrap_or(config.acceptable_recovery_lag),
            rack_aware_tags: tags.unwrap_or_else(|| config.rack_aware_tags.clone()),
        }
    }

    /// Checks one changed setting among a group's `own`, if it is about streams groups.
    pub(super) fn check_streams_setting(&self, own: &Overrides, name: &str, value: &str) -> Result<(), String> {
        let config = &self.file.groups.streams;
        match name {
            TASK_OFFSET_INTERVAL => config.task_offset_interval.check(value).map(drop),
            STANDBY_REPLICAS => config.standby_replicas.check(value).map(drop),
            WARMUP_REPLICAS => config.warmup_replicas.check(value).map(drop),
            ASSIGNOR_NAME if value.trim() != STREAMS_ASSIGNOR => {
                Err(format!("the only assignor is {STREAMS_ASSIGNOR}"))
            }
            RACK_AWARE_TAGS => parse_tags(value).map(drop),
            _ => self.check_timing(&config.timing, own, (name, value)),
        }
    }

    /// The effective value of a group's setting, if it is about streams groups and has an effect.
    pub(super) fn streams_value(&self, own: &Overrides, name: &str) -> Option<String> {
        let settings = self.streams_settings(own);
        Some(match name {
            INITIAL_REBALANCE_DELAY => settings.initial_rebalance_delay.as_millis().to_string(),
            TASK_OFFSET_INTERVAL => settings.task_offset_interval.as_millis().to_string(),
            STANDBY_REPLICAS => settings.standby_replicas.to_string(),
            WARMUP_REPLICAS => settings.warmup_replicas.to_string(),
            ACCEPTABLE_RECOVERY_LAG => settings.acceptable_recovery_lag.to_string(),
            RACK_AWARE_TAGS => settings.rack_aware_tags.join(","),
            _ => return self.timing_value(&self.file.groups.streams.timing, own, name),
        })
    }
}
