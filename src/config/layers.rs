//! Where a topic's settings come from: the node's file, then what was set live for the cluster and for the node, and
//! last the topic itself.

use std::collections::BTreeMap;

use super::throttle::{FOLLOWER_RATE, LEADER_RATE, RATES, parse_rate};
use super::{Config, TopicConfig, TopicConfigError};

/// Settings that were made through the protocol, by name.
pub type Overrides = BTreeMap<String, String>;

/// The defaults of topics on one node. The live ones go by the node's keys, such as `log.retention.ms`.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    pub file: &'a Config,
    pub cluster: &'a Overrides,
    pub node: &'a Overrides,
}

impl Layers<'_> {
    /// The layers were checked when they were set, but the file may have changed since. Lags that have come to cross
    /// both take the greater value, so that nothing is compacted sooner than anybody asked.
    pub fn topic_config(&self, own: &Overrides) -> TopicConfig {
        let mut config = self.file.topic_defaults.clone();
        for (key, value) in self.cluster.iter().chain(self.node) {
            _ = config.set_default(key, value);
        }
        config.set_each(own.iter().map(|(name, value)| (name.as_str(), value.as_str()))).for_each(drop);
        config.max_compaction_lag_ms = config.max_compaction_lag_ms.max(config.min_compaction_lag_ms);
        config
    }

    /// The bytes a second that the node's throttled replicas may send as leaders, and take as followers.
    pub fn throttle_rates(&self) -> (Option<u64>, Option<u64>) {
        let rate = |key| parse_rate(self.node.get(key).or(self.cluster.get(key))?).ok();
        (rate(LEADER_RATE), rate(FOLLOWER_RATE))
    }

    pub fn check_topic(&self, own: &Overrides) -> Result<(), TopicConfigError> {
        let own = own.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        self.topic_config(&Overrides::new()).with_overrides(own).map(drop)
    }

    pub fn check_defaults(&self) -> Result<(), TopicConfigError> {
        let mut config = self.file.topic_defaults.clone();
        for (key, value) in self.cluster.iter().chain(self.node) {
            match RATES.into_iter().find(|rate| rate == key) {
                Some(name) => _ = parse_rate(value).map_err(|problem| TopicConfigError::Value { name, problem })?,
                None => config.set_default(key, value)?,
            }
        }
        config.check_lags()
    }
}
