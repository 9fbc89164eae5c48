//! The layers of a topic's configuration, lowest precedence first: the node's file, the dynamic cluster defaults, the
//! dynamic node defaults, and the topic's overrides.

use std::collections::BTreeMap;

use super::throttle::{FOLLOWER_RATE, LEADER_RATE, LOG_DIR_RATE, parse_rate};
use super::{Config, TopicConfig, TopicConfigError};

/// Dynamic settings, as set with IncrementalAlterConfigs or CreateTopics, by name.
pub type Overrides = BTreeMap<String, String>;

/// The settings of one node, which include its topic defaults. The dynamic layers use broker-level keys, such as `log.retention.ms`.
#[derive(Clone, Copy)]
pub struct ConfigLayers<'a> {
    pub file: &'a Config,
    pub cluster: &'a Overrides,
    pub node: &'a Overrides,
}

impl ConfigLayers<'_> {
    /// The dynamic layers were validated when they were set, but the file may have changed since. If the minimum
    /// compaction lag now exceeds the maximum, both take the minimum's value, so that nothing is compacted sooner than
    /// configured.
    pub fn topic_config(&self, own: &Overrides) -> TopicConfig {
        let mut config = self.file.topic_defaults.clone();
        for (key, value) in self.cluster.iter().chain(self.node) {
            _ = config.set_default(key, value);
        }
        config.set_each(own.iter().map(|(name, value)| (name.as_str(), value.as_str()))).for_each(drop);
        config.max_compaction_lag_ms = config.max_compaction_lag_ms.max(config.min_compaction_lag_ms);
        config
    }

    /// The leader and follower replication throttle rates, in bytes per second.
    pub fn throttle_rates(&self) -> (Option<u64>, Option<u64>) {
        let rate = |key| parse_rate(self.dynamic_value(key)?).ok();
        (rate(LEADER_RATE), rate(FOLLOWER_RATE))
    }

    /// The rate of copies between the node's log directories, in bytes per second.
    pub fn log_dir_throttle_rate(&self) -> Option<u64> {
        parse_rate(self.dynamic_value(LOG_DIR_RATE)?).ok()
    }

    pub fn check_topic(&self, own: &Overrides) -> Result<(), TopicConfigError> {
        let own = own.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        self.topic_config(&Overrides::new()).with_overrides(own).map(drop)
    }
}
