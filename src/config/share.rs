//! The settings of share groups: the node's, and the effective ones of a single group.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use super::group::{Bounded, BoundedDuration, Quantity, take_bounded};
use super::report::ConfigError;
use super::settings::{INT_MAX, Settings, boolean};
use super::{ConfigLayers, Overrides};

const AUTO_OFFSET_RESET: &str = "share.auto.offset.reset";
const DELIVERY_COUNT_LIMIT: &str = "share.delivery.count.limit";
const HEARTBEAT_INTERVAL: &str = "share.heartbeat.interval.ms";
const ISOLATION_LEVEL: &str = "share.isolation.level";
const MAX_RECORD_LOCKS: &str = "share.partition.max.record.locks";
const RECORD_LOCK_DURATION: &str = "share.record.lock.duration.ms";
const RENEW_ENABLE: &str = "share.renew.acknowledge.enable";
const SESSION_TIMEOUT: &str = "share.session.timeout.ms";
const DEAD_LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";
const DEAD_LETTER_COPY: &str = "errors.deadletterqueue.copy.record.enable";
const DEAD_LETTER_PREFIX: &str = "errors.deadletterqueue.topic.name.prefix";
const DEAD_LETTER_AUTO_CREATE: &str = "errors.deadletterqueue.auto.create.topics.enable";
/// The setting with which a topic accepts dead letters.
pub const ACCEPTS_DEAD_LETTERS: &str = "errors.deadletterqueue.group.enable";

/// The node's settings. The bounded ones are the defaults of [`ShareSettings`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareConfig {
    pub(super) session_timeout: BoundedDuration,
    pub(super) heartbeat_interval: BoundedDuration,
    pub(super) record_lock_duration: BoundedDuration,
    pub(super) delivery_count_limit: Bounded<u64>,
    pub(super) max_record_locks: Bounded<u64>,
    pub max_size: usize,
    /// For each core.
    pub max_sessions: usize,
    pub(super) dead_letter_prefix: String,
    pub(super) creates_dead_letter_topics: bool,
}

/// Where a share-partition starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoOffsetReset {
    Earliest,
    Latest,
    ByDuration(Duration),
}

/// The effective settings of one share group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareSettings {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub record_lock_duration: Duration,
    pub delivery_count_limit: i16,
    pub max_record_locks: i64,
    pub auto_offset_reset: AutoOffsetReset,
    pub is_read_committed: bool,
    pub is_renew_enabled: bool,
    pub dead_letter_topic: Option<String>,
    /// Whether a dead letter has the key and the value of its record.
    pub copies_dead_letters: bool,
}

impl ShareConfig {
    pub(super) fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let session_timeout: BoundedDuration = take_bounded(
            settings,
            ("group.share.min.session.timeout.ms", 45_000),
            ("group.share.session.timeout.ms", 45_000),
            ("group.share.max.session.timeout.ms", 60_000),
            1..=INT_MAX,
        )?;
        Ok(Self {
            heartbeat_interval: take_bounded(
                settings,
                ("group.share.min.heartbeat.interval.ms", 5000),
                ("group.share.heartbeat.interval.ms", 5000),
                ("group.share.max.heartbeat.interval.ms", 15_000),
                1..=session_timeout.value.as_millis() as i64 - 1,
            )?,
            session_timeout,
            record_lock_duration: take_bounded(
                settings,
                ("group.share.min.record.lock.duration.ms", 15_000),
                ("group.share.record.lock.duration.ms", 30_000),
                ("group.share.max.record.lock.duration.ms", 60_000),
                1000..=3_600_000,
            )?,
            delivery_count_limit: take_bounded(
                settings,
                ("group.share.min.delivery.count.limit", 2),
                ("group.share.delivery.count.limit", 5),
                ("group.share.max.delivery.count.limit", 10),
                2..=i16::MAX.into(),
            )?,
            max_record_locks: take_bounded(
                settings,
                ("group.share.min.partition.max.record.locks", 100),
                ("group.share.partition.max.record.locks", 2000),
                ("group.share.max.partition.max.record.locks", 4000),
                100..=10_000,
            )?,
            max_size: settings.number("group.share.max.size", 1..=1000)?.unwrap_or(200),
            max_sessions: settings.number("group.share.max.share.sessions", 1..=INT_MAX)?.unwrap_or(2000),
            dead_letter_prefix: settings.take_even_if_empty(DEAD_LETTER_PREFIX)?.map_or("dlq.".into(), |it| it.value),
            creates_dead_letter_topics: settings.parsed(DEAD_LETTER_AUTO_CREATE, boolean)?.unwrap_or(false),
        })
    }
}

impl AutoOffsetReset {
    fn parse(text: &str) -> Result<Self, String> {
        let by_duration = || {
            let span: Span =
                text.trim().strip_prefix("by_duration:").filter(|it| it.starts_with(['P', 'p']))?.parse().ok()?;
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok().map(Self::ByDuration)
        };
        match text.trim() {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => by_duration().ok_or("expected earliest, latest, or a duration as in by_duration:P1DT12H".into()),
        }
    }
}

impl ConfigLayers<'_> {
    pub fn share_settings(&self, own: &Overrides) -> ShareSettings {
        let mut settings = self.clamped_share_settings(own);
        if settings.heartbeat_interval >= settings.session_timeout {
            settings.heartbeat_interval = settings.session_timeout / 2;
        }
        settings
    }

    /// The same as in [`Self::share_settings`], without the cost of the others.
    pub fn record_lock_duration(&self, own: &Overrides) -> Duration {
        self.file.groups.share.record_lock_duration.or_override(own.get(RECORD_LOCK_DURATION).map(String::as_str))
    }

    fn clamped_share_settings(&self, own: &Overrides) -> ShareSettings {
        let record_lock_duration = self.record_lock_duration(own);
        let (config, own) = (&self.file.groups.share, |name| own.get(name).map(|value| value.trim()));
        let flag = |name| own(name).and_then(|text| boolean(text).ok());
        let reset = own(AUTO_OFFSET_RESET).and_then(|text| AutoOffsetReset::parse(text).ok());
        ShareSettings {
            session_timeout: config.session_timeout.or_override(own(SESSION_TIMEOUT)),
            heartbeat_interval: config.heartbeat_interval.or_override(own(HEARTBEAT_INTERVAL)),
            record_lock_duration,
            delivery_count_limit: (config.delivery_count_limit.or_override(own(DELIVERY_COUNT_LIMIT)).try_into())
                .unwrap_or(i16::MAX),
            max_record_locks: config.max_record_locks.or_override(own(MAX_RECORD_LOCKS)) as i64,
            auto_offset_reset: reset.unwrap_or(AutoOffsetReset::Latest),
            is_read_committed: own(ISOLATION_LEVEL).is_some_and(|it| it.eq_ignore_ascii_case("read_committed")),
            is_renew_enabled: flag(RENEW_ENABLE).unwrap_or(true),
            dead_letter_topic: own(DEAD_LETTER_TOPIC).filter(|name| !name.is_empty()).map(String::from),
            copies_dead_letters: flag(DEAD_LETTER_COPY).unwrap_or(false),
        }
    }

    /// Checks one changed setting among a group's `own`, if it is about share groups.
    pub(super) fn check_share_setting(&self, own: &Overrides, name: &str, value: &str) -> Result<(), String> {
        let config = &self.file.groups.share;
        let check_timing = |_| match self.clamped_share_settings(own) {
            it if it.heartbeat_interval < it.session_timeout => Ok(()),
            _ => Err(format!("{HEARTBEAT_INTERVAL} must be less than {SESSION_TIMEOUT}")),
        };
        match name {
            SESSION_TIMEOUT => config.session_timeout.check(value).and_then(check_timing),
            HEARTBEAT_INTERVAL => config.heartbeat_interval.check(value).and_then(check_timing),
            RECORD_LOCK_DURATION => config.record_lock_duration.check(value).map(drop),
            DELIVERY_COUNT_LIMIT => config.delivery_count_limit.check(value).map(drop),
            MAX_RECORD_LOCKS => config.max_record_locks.check(value).map(drop),
            AUTO_OFFSET_RESET => AutoOffsetReset::parse(value).map(drop),
            DEAD_LETTER_TOPIC if !value.trim().is_empty() => self.check_dead_letter_topic(value.trim()),
            _ => Ok(()),
        }
    }

    /// The effective value of a group's setting, if it is about share groups and has an effect.
    pub(super) fn share_value(&self, own: &Overrides, name: &str) -> Option<String> {
        let settings = self.share_settings(own);
        Some(match name {
            SESSION_TIMEOUT => settings.session_timeout.to_number().to_string(),
            HEARTBEAT_INTERVAL => settings.heartbeat_interval.to_number().to_string(),
            RECORD_LOCK_DURATION => settings.record_lock_duration.to_number().to_string(),
            DELIVERY_COUNT_LIMIT => settings.delivery_count_limit.to_string(),
            MAX_RECORD_LOCKS => settings.max_record_locks.to_string(),
            AUTO_OFFSET_RESET => own.get(name).map_or("latest", String::as_str).into(),
            ISOLATION_LEVEL => if settings.is_read_committed { "read_committed" } else { "read_uncommitted" }.into(),
            RENEW_ENABLE => settings.is_renew_enabled.to_string(),
            DEAD_LETTER_TOPIC => settings.dead_letter_topic.unwrap_or_default(),
            DEAD_LETTER_COPY => settings.copies_dead_letters.to_string(),
            _ => return None,
        })
    }

    /// Whoever may configure a group can make the broker write to this topic, so its name is restricted.
    pub fn check_dead_letter_topic(&self, name: &str) -> Result<(), String> {
        let prefix = self.dynamic_value(DEAD_LETTER_PREFIX).unwrap_or(&self.file.groups.share.dead_letter_prefix);
        name.parse::<crate::model::TopicName>().map_err(|error| error.to_string())?;
        match name {
            _ if name.starts_with("__") => Err("a dead-letter topic's name must not start with __".into()),
            _ if name.starts_with(prefix) => Ok(()),
            _ => Err(format!("a dead-letter topic's name must start with {prefix} ({DEAD_LETTER_PREFIX})")),
        }
    }

    pub fn creates_dead_letter_topics(&self) -> bool {
        let dynamic = self.dynamic_value(DEAD_LETTER_AUTO_CREATE).and_then(|text| boolean(text).ok());
        dynamic.unwrap_or(self.file.groups.share.creates_dead_letter_topics)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_by_duration_is_in_iso_8601() {
        let seconds = |count| Ok(AutoOffsetReset::ByDuration(Duration::from_secs(count)));
        assert_eq!(AutoOffsetReset::parse("by_duration:P1DT12H"), seconds(36 * 3600));
        assert_eq!(AutoOffsetReset::parse("by_duration:PT90S"), seconds(90));
        for bad in ["none", "by_duration", "by_duration:", "by_duration:1h", "by_duration:-PT1H", "by_duration:P1M"] {
            assert!(AutoOffsetReset::parse(bad).is_err(), "{bad}");
        }
    }
}
