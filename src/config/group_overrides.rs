//! The dynamic settings of single groups (Kafka's GroupConfig).

use super::settings::{INT_MAX, nearest};
use super::value::Domain::{self, *};
use super::{ConfigLayers, GroupTiming, Overrides};

/// Those about offloading and the assignment interval of share groups have no effect. They are stored, so that settings
/// can be copied from Kafka.
pub(super) const GROUP_KEYS: &[(&str, Domain)] = &[
    ("consumer.assignment.interval.ms", Int(0, INT_MAX)),
    ("consumer.heartbeat.interval.ms", Int(1, INT_MAX)),
    ("consumer.session.timeout.ms", Int(1, INT_MAX)),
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
        changed.iter().try_for_each(|(name, value)| {
            self.check_timing(&self.file.groups.consumer.timing, own, (name, value))
                .and_then(|()| self.check_share_setting(own, name, value))
                .and_then(|()| self.check_streams_setting(own, name, value))
                .map_err(|problem| bad_value(name, &problem))
        })
    }

    pub fn consumer_timing(&self, own: &Overrides) -> GroupTiming {
        self.timing(&self.file.groups.consumer.timing, own)
    }

    /// The effective value of a group's setting, if it has an effect.
    pub(super) fn group_value(&self, own: &Overrides, name: &str) -> Option<String> {
        let of_consumers = self.timing_value(&self.file.groups.consumer.timing, own, name);
        of_consumers.or_else(|| self.share_value(own, name)).or_else(|| self.streams_value(own, name))
    }
}
