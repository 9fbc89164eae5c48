//! The times that consumer groups and streams groups both have: the node's settings, and a group's overrides.

use std::time::Duration;

use super::group::{BoundedDuration, take_bounded};
use super::report::ConfigError;
use super::settings::{INT_MAX, Settings};
use super::{ConfigLayers, Overrides};

/// The effective times of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupTiming {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub assignment_interval: Duration,
}

/// The defaults and bounds of [`GroupTiming`] for one type of group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TimingConfig {
    pub session_timeout: BoundedDuration,
    pub heartbeat_interval: BoundedDuration,
    pub assignment_interval: BoundedDuration,
    /// In the same order.
    keys: [&'static str; 3],
}

/// For each field of [`GroupTiming`], the keys of its minimum, its value and its maximum in one type of group.
macro_rules! timing_keys {
    ($type:literal) => {
        timing_keys!($type: "session.timeout.ms", "heartbeat.interval.ms", "assignment.interval.ms")
    };
    ($type:literal: $($name:literal),*) => {
        [$([
            concat!("group.", $type, ".min.", $name),
            concat!("group.", $type, ".", $name),
            concat!("group.", $type, ".max.", $name),
        ]),*]
    };
}

pub(super) use timing_keys;

impl TimingConfig {
    pub fn take(settings: &mut Settings, keys: [[&'static str; 3]; 3]) -> Result<Self, ConfigError> {
        let mut take = |[min_key, key, max_key]: [&'static str; 3], (min, default, max), valid| {
            take_bounded::<Duration>(settings, (min_key, min), (key, default), (max_key, max), valid)
        };
        let session_timeout = take(keys[0], (45_000, 45_000, 60_000), 1..=INT_MAX)?;
        Ok(Self {
            heartbeat_interval: take(keys[1], (5000, 5000, 15_000), 1..=session_timeout.value.as_millis() as i64 - 1)?,
            assignment_interval: take(keys[2], (0, 1000, 15_000), 0..=INT_MAX)?,
            session_timeout,
            keys: keys.map(|[_, key, _]| key),
        })
    }

    /// The names under which a group overrides the keys.
    fn names(&self) -> [&'static str; 3] {
        self.keys.map(|key| &key["group.".len()..])
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.names().iter().position(|it| *it == name)
    }
}

impl ConfigLayers<'_> {
    /// The group's `own` settings may have been checked against other bounds than this node's, which prevail.
    pub(super) fn timing(&self, config: &TimingConfig, own: &Overrides) -> GroupTiming {
        let mut timing = self.clamped_timing(config, own);
        if timing.heartbeat_interval >= timing.session_timeout {
            timing.heartbeat_interval = timing.session_timeout / 2;
        }
        timing
    }

    fn clamped_timing(&self, config: &TimingConfig, own: &Overrides) -> GroupTiming {
        let [session, heartbeat, assignment] = config.names().map(|name| own.get(name).map(String::as_str));
        let assignment = assignment.or_else(|| self.dynamic_value(config.keys[2]));
        GroupTiming {
            session_timeout: config.session_timeout.or_override(session),
            heartbeat_interval: config.heartbeat_interval.or_override(heartbeat),
            assignment_interval: config.assignment_interval.or_override(assignment),
        }
    }

    /// Checks one changed setting among a group's `own`, if it is one of these times.
    pub(super) fn check_timing(
        &self,
        config: &TimingConfig,
        own: &Overrides,
        (name, value): (&str, &str),
    ) -> Result<(), String> {
        let Some(position) = config.position(name) else { return Ok(()) };
        [config.session_timeout, config.heartbeat_interval, config.assignment_interval][position].check(value)?;
        let (timing, [session, heartbeat, _]) = (self.clamped_timing(config, own), config.names());
        let is_valid = timing.heartbeat_interval < timing.session_timeout;
        is_valid.then_some(()).ok_or_else(|| format!("{heartbeat} must be less than {session}"))
    }

    /// The effective value of a group's setting, if it is one of these times.
    pub(super) fn timing_value(&self, config: &TimingConfig, own: &Overrides, name: &str) -> Option<String> {
        let GroupTiming { session_timeout, heartbeat_interval, assignment_interval } = self.timing(config, own);
        Some([session_timeout, heartbeat_interval, assignment_interval][config.position(name)?].as_millis().to_string())
    }
}
