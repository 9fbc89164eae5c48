//! Validates and reads the dynamic settings of nodes (Kafka's DynamicBrokerConfig).

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::dynamic_keys::{DYNAMIC_KEYS, DynamicKey, Effect, OF_LISTENERS, OF_MECHANISMS};
use super::harmless::is_default_class;
use super::properties::Property;
use super::quota::PER_ADDRESS;
use super::report::Origin;
use super::settings::items;
use super::throttle::{RATES, parse_rate};
use super::topic::SUPPORTED;
use super::tuning::TUNING;
use super::value::Domain;
use super::{ConfigLayers, ConnectionLimits, Overrides, TopicConfig, TopicConfigError};

/// The limit on the dynamic settings of one node, or of the cluster. Prefixes make the possible keys unbounded.
const KEYS_MAX: usize = 512;
const KEY_BYTES_MAX: usize = 255;
pub(super) const CORDONED: &str = "cordoned.log.dirs";
const CONSUMER_ASSIGNMENT: &str = "group.consumer.assignment.interval.ms";
const STREAMS_ASSIGNMENT: &str = "group.streams.assignment.interval.ms";

/// Splits `listener.name.<listener>.<key>`.
pub(super) fn split_listener(key: &str) -> (Option<&str>, &str) {
    let split = key.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
    split.map_or((None, key), |(listener, general)| (Some(listener), general))
}

/// Finds a key, with any prefixes that it may have.
pub(super) fn dynamic_key(key: &str) -> Option<&'static DynamicKey> {
    let (listener, mut general) = split_listener(key);
    if listener.is_some() {
        let of_mechanism = general.split_once('.').map(|(_, rest)| rest).filter(|rest| OF_MECHANISMS.contains(rest));
        general = of_mechanism.unwrap_or(general);
        let is_about_security = general.starts_with("ssl.") || general.starts_with("sasl.");
        if !(is_about_security || OF_MECHANISMS.contains(&general) || OF_LISTENERS.contains(&general)) {
            return None;
        }
    }
    DYNAMIC_KEYS.iter().find(|known| known.key == general && key.len() <= KEY_BYTES_MAX)
}

pub(super) fn is_about_security(key: &str) -> bool {
    dynamic_key(key).is_some_and(|known| matches!(known.effect, Effect::Security | Effect::Store))
}

/// Whether the value can be checked only against the files and settings of the node that it is for.
pub fn is_checked_by_its_node(key: &str) -> bool {
    key == CORDONED || dynamic_key(key).is_some_and(|known| !matches!(known.effect, Effect::Harmless | Effect::Live))
}

/// Whether it is a list that starts out empty on every node, so that items can be added without knowing any file.
pub fn is_dynamic_list(key: &str) -> bool {
    dynamic_key(key).is_some_and(|known| known.domain == Domain::List && known.effect == Effect::Harmless)
}

const DECOMPRESSED_BYTES: &str = "max.decompressed.message.bytes";

/// Whether leaders of peer version 0 would enforce all of a topic's settings.
pub fn is_topic_in_peer_version_0(own: &Overrides) -> bool {
    let default = || TopicConfig::default().max_decompressed_message_bytes;
    own.get(DECOMPRESSED_BYTES).is_none_or(|value| value.parse() == Ok(default()))
}

/// Whether nodes of peer version 0 know the key. They ignore any other, and as controllers reject every later change.
pub fn is_in_peer_version_0(key: &str) -> bool {
    let is_topic_default = SUPPORTED.iter().any(|setting| setting.broker_key == key);
    RATES.contains(&key) || (is_topic_default && key != DECOMPRESSED_BYTES)
}

/// Whether a node's dynamic settings cordon the log directory. `None` leaves that to its file.
pub fn is_cordoned_by(dynamic: &Overrides, dir: &Path) -> Option<bool> {
    Some(items(dynamic.get(CORDONED)?).any(|item| item == "*" || Path::new(item) == dir))
}

fn check_value(key: &str, value: &str, is_for_cluster: bool) -> Option<Result<(), String>> {
    if RATES.contains(&key) {
        return Some(parse_rate(value).map(drop));
    }
    if let Some(setting) = TUNING.iter().find(|setting| setting.broker_key == Some(key)) {
        return Some(setting.canonical(value).map(drop));
    }
    let known = dynamic_key(key)?;
    Some(match known.effect {
        Effect::Refused(reason) if is_for_cluster => Err(reason.into()),
        _ if is_for_cluster && is_checked_by_its_node(key) => Err("it can be set only for one broker".into()),
        Effect::Store if known.key == key => Err("it needs the prefix listener.name.<listener>.".into()),
        _ => known.domain.check(value),
    })
}

impl ConfigLayers<'_> {
    /// The checks that need no file but the controller's.
    pub fn check_defaults(&self) -> Result<(), TopicConfigError> {
        let mut config = self.file.topic_defaults.clone();
        self.check_each(&mut config)?;
        config.check_lags()
    }

    /// Checks each setting alone, and applies the topic defaults among them to `config`.
    fn check_each(&self, config: &mut TopicConfig) -> Result<(), TopicConfigError> {
        if self.cluster.len().max(self.node.len()) > KEYS_MAX {
            return Err(TopicConfigError::TooMany(KEYS_MAX));
        }
        for (layer, is_for_cluster) in [(self.cluster, true), (self.node, false)] {
            for (key, value) in layer {
                match check_value(key, value, is_for_cluster) {
                    Some(result) => result.map_err(|problem| bad_value(key, problem))?,
                    None => config.set_default(key, value)?,
                }
            }
        }
        self.limits_with_errors().1
    }

    /// The checks of `changed` settings against the file of the node that they apply to, apart from TLS and SASL.
    pub fn check_against_file(&self, changed: &Overrides) -> Result<(), TopicConfigError> {
        self.check_each(&mut self.file.topic_defaults.clone())?;
        changed.iter().try_for_each(|(key, value)| {
            let result = match dynamic_key(key).map(|known| (known.key, known.effect)) {
                Some((general, Effect::Refused(reason))) if !self.applies_anyway(general, value) => Err(reason.into()),
                Some((CORDONED, _)) => parse_cordoned(value, &self.file.log_dirs).map(drop),
                Some((CONSUMER_ASSIGNMENT, _)) => {
                    self.file.groups.consumer.timing.assignment_interval.check(value).map(drop)
                }
                Some((STREAMS_ASSIGNMENT, _)) => {
                    self.file.groups.streams.timing.assignment_interval.check(value).map(drop)
                }
                _ => Ok(()),
            };
            result.map_err(|problem| bad_value(key, problem))
        })?;
        self.limits_with_errors().0.check().map_err(|problem| bad_value(PER_ADDRESS, problem))
    }

    fn applies_anyway(&self, key: &str, value: &str) -> bool {
        let property = Property { key: key.into(), value: value.into(), origin: Origin::Dynamic };
        is_default_class(&property) || items(value).eq(items(self.file.given.get(key).map_or("", String::as_str)))
    }

    pub(super) fn dynamic_value(&self, key: &str) -> Option<&str> {
        self.node.get(key).or(self.cluster.get(key)).map(String::as_str)
    }

    fn duration(&self, key: &str) -> Option<Duration> {
        self.dynamic_value(key)?.parse().ok().map(Duration::from_millis)
    }

    pub fn cleaner_backoff(&self) -> Duration {
        self.duration("log.cleaner.backoff.ms").unwrap_or(self.file.cleaner_backoff)
    }

    pub fn producer_id_expiration(&self) -> Duration {
        self.duration("producer.id.expiration.ms").unwrap_or(self.file.producer_id_expiration)
    }

    /// Whether new replicas avoid the log directory (KIP-1066).
    pub fn is_cordoned(&self, dir: &Path) -> bool {
        is_cordoned_by(self.node, dir).unwrap_or_else(|| self.file.cordoned_log_dirs.iter().any(|it| it == dir))
    }

    /// The hosts in dynamic overrides have yet to be [looked up](ConnectionLimits::resolve).
    pub fn connection_limits(&self) -> ConnectionLimits {
        self.limits_with_errors().0
    }

    fn limits_with_errors(&self) -> (ConnectionLimits, Result<(), TopicConfigError>) {
        let (mut limits, mut result) = (self.file.connections.clone(), Ok(()));
        for (key, value) in self.cluster.iter().chain(self.node) {
            result = result.and(limits.set(key, value).map_err(|problem| bad_value(key, problem)));
        }
        (limits, result)
    }
}

fn bad_value(key: &str, problem: String) -> TopicConfigError {
    TopicConfigError::Value { name: key.to_owned().into(), problem }
}

pub(super) fn parse_cordoned(text: &str, log_dirs: &[PathBuf]) -> Result<Vec<PathBuf>, String> {
    if text == "*" {
        return Ok(log_dirs.into());
    }
    let find = |item| log_dirs.iter().find(|dir| *dir == Path::new(item)).cloned();
    items(text).map(|item| find(item).ok_or_else(|| format!("{item:.200} is not in log.dirs"))).collect()
}
