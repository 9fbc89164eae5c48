//! Classifies the settings that nothing has read: harmless, worth a warning, or fatal to startup.

use super::critical::{is_about_data, needs_a_value};
use super::harmless::{InUse, is_default_class};
use super::node_keys::NODE_KEYS;
use super::properties::Property;
use super::report::{ConfigError, Notice, Origin};
use super::settings::{Settings, nearest};
use super::topic::{SUPPORTED, node_key_of};

/// The broker settings of Kafka 4.4 that ringmill does not read, one per line.
const KAFKA_KEYS: &str = include_str!("kafka-keys.txt");

/// Substrings of the keys that tune thread pools, queues, checkpoints and reporters that ringmill does not have.
const JVM_ONLY: [&str; 14] = [
    ".threads",
    ".load.buffer.size",
    ".thread.pool.",
    ".purgatory.",
    "queued.max.",
    "kafka.metrics.",
    "metric.reporters",
    "num.replica.fetchers",
    "log.index.",
    ".checkpoint.interval.ms",
    "controller.performance.",
    "log.initial.task.delay.ms",
    "log.cleaner.dedupe.",
    "log.cleaner.io.buffer.",
];

/// Prefixes of the keys that restrict access. With a limit of 0, `max.connections.per.ip` makes an allow-list.
const SECURITY: [&str; 13] = [
    "audit.",
    "ssl.",
    "sasl.",
    "security.",
    "authorizer.",
    "principal.",
    "super.users",
    "allow.everyone.",
    "delegation.token.",
    "connections.max.reauth.",
    "max.connections.per.ip",
    "create.topic.policy.",
    "alter.config.policy.",
];

/// Values that match what ringmill does anyway.
const MATCHING_VALUES: &[(&str, &str)] = &[
    ("controller.quorum.auto.join.enable", "false"),
    ("follower.fetch.last.tiered.offset.enable", "false"),
    // Kafka 4.4 serves share groups with either value.
    ("group.share.enable", "false"),
    ("group.share.enable", "true"),
    ("remote.log.storage.system.enable", "false"),
    ("transaction.partition.verification.enable", "true"),
    ("transaction.two.phase.commit.enable", "false"),
    ("zookeeper.metadata.migration.enable", "false"),
];

/// Settings that cannot be ignored: they enable a feature that ringmill lacks, or the node would store different data,
/// or elsewhere, than the operator asked.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("client.quota.callback.class", "ringmill runs no Java classes; set quotas with kafka-configs.sh"),
    (
        "controller.quorum.auto.join.enable",
        "controllers do not become voters automatically; use `ringmill cluster add-voter`",
    ),
    ("follower.fetch.last.tiered.offset.enable", "ringmill has no tiered storage"),
    (
        "group.streams.topology.description.plugin.class",
        "ringmill runs no Java classes, and stores no topology descriptions",
    ),
    ("remote.log.storage.system.enable", "ringmill has no tiered storage"),
    ("transaction.two.phase.commit.enable", "ringmill has no two-phase commit"),
    (
        "zookeeper.connect",
        "ringmill cannot join a ZooKeeper cluster; set controller.quorum.voters, or remove this to run a single node",
    ),
    ("zookeeper.metadata.migration.enable", "ringmill cannot migrate a ZooKeeper cluster; use MirrorMaker 2"),
];

/// The broker settings of Kafka and of ringmill.
pub fn known_keys() -> impl Iterator<Item = &'static str> {
    NODE_KEYS.iter().map(|it| it.key).chain(SUPPORTED.iter().map(|it| it.broker_key)).chain(KAFKA_KEYS.lines())
}

pub fn is_known(key: &str) -> bool {
    known_keys().any(|known| known == key)
        || ["listener.name.", "config.providers.", "ranger."].iter().any(|prefix| key.starts_with(prefix))
}

pub fn check(settings: &Settings, in_use: &InUse<'_>) -> Result<Vec<Notice>, ConfigError> {
    if let Some(empty) = settings.emptied().find(|empty| needs_a_value(without_listener(&empty.key))) {
        return Err(empty.refuse("this setting cannot be empty; give it a value, or remove it for the default"));
    }
    let (mut jvm_only, mut no_effect, mut unused, mut notices) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for property in settings.unread().filter(|property| !matches_behaviour(property) && !is_default_class(property)) {
        let Property { key, value, origin } = property.clone();
        let (listener, general) = split_listener(&key);
        if in_use.cannot_matter(listener, general) {
            unused.extend((!value.is_empty()).then_some(key));
            continue;
        }
        let known = KAFKA_KEYS.lines().chain(settings.supported_keys());
        let meant = node_key_of(general).or_else(|| nearest(general, known));
        if !value.is_empty() {
            if is_security(&key)
                || in_use.lacks_listener_prefix(&key)
                || meant.is_some_and(|meant| is_security(meant) || secures_listeners(meant, &value))
            {
                return Err(ConfigError::Security { origin, key });
            }
            if let Some((_, problem)) = UNSUPPORTED.iter().find(|(unsupported, _)| *unsupported == general) {
                return Err(property.refuse(*problem));
            }
        }
        if meant != Some(general) {
            // Other programs have KAFKA_* variables too, so only a near miss counts there.
            if is_critical(general, meant) && (origin != Origin::Environment || meant.is_some()) {
                return Err(ConfigError::Misspelt { origin, key, nearest: meant });
            }
            notices.push(Notice::Unknown { origin, key, nearest: meant });
        } else if is_jvm_only(general) {
            jvm_only.push(key);
        } else if !value.is_empty() {
            no_effect.push(key);
        }
    }
    notices.extend((!no_effect.is_empty()).then_some(Notice::NoEffectYet(no_effect)));
    notices.extend((!unused.is_empty()).then_some(Notice::Unused(unused)));
    notices.extend((!jvm_only.is_empty()).then_some(Notice::JvmOnly(jvm_only)));
    Ok(notices)
}

fn is_jvm_only(key: &str) -> bool {
    JVM_ONLY.iter().any(|part| key.contains(part))
}

/// Whether an unknown key may be a misspelling of one that must not be ignored.
fn is_critical(unknown: &str, meant: Option<&str>) -> bool {
    match meant {
        Some(meant) if is_jvm_only(meant) => false,
        Some(meant) => is_about_data(unknown) || is_about_data(meant) || UNSUPPORTED.iter().any(|it| it.0 == meant),
        None => is_about_data(unknown),
    }
}

fn matches_behaviour(property: &Property) -> bool {
    MATCHING_VALUES
        .iter()
        .any(|(key, value)| without_listener(&property.key) == *key && property.value.eq_ignore_ascii_case(value))
}

/// `listener.name.<listener>.<key>` sets a key for one listener.
fn split_listener(key: &str) -> (Option<&str>, &str) {
    let parts = key.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
    parts.map_or((None, key), |(listener, general)| (Some(listener), general))
}

fn without_listener(key: &str) -> &str {
    split_listener(key).1
}

/// `ssl.` and `sasl.` may follow a listener or a mechanism, however misspelt. After any other prefix they configure a
/// plugin's own client, which has no `ssl.client.auth`.
fn is_security(key: &str) -> bool {
    let first = key.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let is_ours = strsim::osa_distance(&first, "listener") <= 2 || first == "plain" || first.starts_with("scram");
    SECURITY.iter().any(|start| without_listener(key).starts_with(start))
        || is_ours && (key.contains(".sasl.") || key.contains(".ssl."))
        || key.ends_with(".ssl.client.auth")
}

/// Ignoring a misspelt `listeners=SSL://...` would open the default plaintext listener in its place.
fn secures_listeners(meant: &str, value: &str) -> bool {
    let value = value.to_ascii_uppercase();
    meant.starts_with("listener") && (value.contains("SSL") || value.contains("SASL"))
}
