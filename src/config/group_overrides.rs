//! The dynamic settings of single groups (Kafka's GroupConfig).

use std::time::Duration;

use super::dynamic::ASSIGNMENT_INTERVAL as DEFAULT_ASSIGNMENT_INTERVAL;
use super::settings::{INT_MAX, nearest};
use super::value::Domain::{self, *};
use super::{ConfigLayers, Overrides};

pub(super) const SESSION_TIMEOUT: &str = "consumer.session.timeout.ms";
pub(super) const HEARTBEAT_INTERVAL: &str = "consumer.heartbeat.interval.ms";
pub(super) const ASSIGNMENT_INTERVAL: &str = "consumer.assignment.interval.ms";

/// Those about offloading, streams groups and the assignment interval of share groups have no effect. They are stored, so
/// that settings can be copied from Kafka.
pub(super) const GROUP_KEYS: &[(&str, Domain)] = &[
    (ASSIGNMENT_INTERVAL, Int(0, INT_MAX)),
    (HEARTBEAT_INTERVAL, Int(1, INT_MAX)),
    (SESSION_TIMEOUT, Int(1, INT_MAX)),
    ("consumer.assignor.offload.enable", Boolean),
    ("errors.deadletterqueue.copy.record.enable", Boolean),
    ("errors.deadletterqueue.topic.name", Text),
    ("share.assignment.interval.ms", Int(0, INT_MAX)),
    ("share.assignor.offload.enable", Boolean),
    ("share.auto.offset.reset", Text),
    ("share.delivery.count.limit", Int(2, INT_MAX)),
    ("share.heartbeat.interval.ms", Int(1, INT_MAX)),
    ("share.isolation.level", OneOf(&["read_committed", "read_uncommitted"])),
    ("share.partition.max.record.locks", Int(100, INT_MAX)),
    ("share.record.lock.duration.ms", Int(1000, INT_MAX)),
    ("share.renew.acknowledge.enable", Boolean),
    ("share.session.timeout.ms", Int(1, INT_MAX)),
    ("streams.acceptable.recovery.lag", Long(0, i64::MAX)),
    ("streams.assignment.interval.ms", Int(0, INT_MAX)),
    ("streams.assignor.name", Text),
    ("streams.assignor.offload.enable", Boolean),
    ("streams.heartbeat.interval.ms", Int(1, INT_MAX)),
    ("streams.initial.rebalance.delay.ms", Int(0, INT_MAX)),
    ("streams.num.standby.replicas", Int(0, INT_MAX)),
    ("streams.num.warmup.replicas", Int(0, INT_MAX)),
    ("streams.rack.aware.assignment.tags", List),
    ("streams.session.timeout.ms", Int(1, INT_MAX)),
    ("streams.task.offset.interval.ms", Int(1, INT_MAX)),
];

/// The effective times of one KIP-848 group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsumerTiming {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub assignment_interval: Duration,
}

/// The checks that need no node's file.
pub fn check_group(own: &Overrides) -> Result<(), String> {
    own.iter().try_for_each(|(name, value)| match GROUP_KEYS.iter().find(|(key, _)| key == name) {
        Some((_, domain)) => domain.check(value).map_err(|problem| bad_value(name, &problem)),
        None => {
            let nearest = nearest(name, GROUP_KEYS.iter().map(|(key, _)| *key));
            let hint = nearest.map(|key| format!("; did you mean {key}?")).unwrap_or_default();
            Err(format!("{name:.200} is not a group setting{hint}"))
        }
    })
}

fn bad_value(name: &str, problem: &str) -> String {
    format!("bad value for the setting {name}: {problem}")
}

impl ConfigLayers<'_> {
    /// Checks the `changed` ones among a group's `own` settings against this node's bounds.
    pub fn check_group_bounds(&self, own: &Overrides, changed: &Overrides) -> Result<(), String> {
        let config = &self.file.groups.consumer;
        for (name, bounded) in [
            (SESSION_TIMEOUT, config.session_timeout),
            (HEARTBEAT_INTERVAL, config.heartbeat_interval),
            (ASSIGNMENT_INTERVAL, config.assignment_interval),
        ] {
            changed.get(name).map(|value| bounded.check(value)).transpose().map_err(|it| bad_value(name, &it))?;
        }
        for (name, value) in changed {
            self.check_share_setting(own, name, value).map_err(|it| bad_value(name, &it))?;
        }
        let timing = self.clamped_timing(own);
        let is_valid = changed.is_empty() || timing.heartbeat_interval < timing.session_timeout;
        is_valid.then_some(()).ok_or_else(|| format!("{HEARTBEAT_INTERVAL} must be less than {SESSION_TIMEOUT}"))
    }

    /// The group's `own` settings may have been checked against other bounds than this node's, which prevail.
    pub fn consumer_timing(&self, own: &Overrides) -> ConsumerTiming {
        let mut timing = self.clamped_timing(own);
        if timing.heartbeat_interval >= timing.session_timeout {
            timing.heartbeat_interval = timing.session_timeout / 2;
        }
        timing
    }

    fn clamped_timing(&self, own: &Overrides) -> ConsumerTiming {
        let (config, own) = (&self.file.groups.consumer, |name| own.get(name).map(String::as_str));
        let assignment_interval = own(ASSIGNMENT_INTERVAL).or_else(|| self.dynamic_value(DEFAULT_ASSIGNMENT_INTERVAL));
        ConsumerTiming {
            session_timeout: config.session_timeout.or_override(own(SESSION_TIMEOUT)),
            heartbeat_interval: config.heartbeat_interval.or_override(own(HEARTBEAT_INTERVAL)),
            assignment_interval: config.assignment_interval.or_override(assignment_interval),
        }
    }
}
