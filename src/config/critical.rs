//! The keys in which a mistake could lose data or grant access, and so fails startup.

/// Substrings of the keys about retention, cleanup, deletion, flushing and replication.
const DATA_STEMS: [&str; 14] = [
    "retention",
    "cleanup",
    "cleaner",
    "compact",
    "segment",
    "delete",
    "flush",
    "fsync",
    "scrub",
    "replica",
    "insync",
    "unclean",
    "quorum",
    "director",
];

/// Likewise, but matched as whole words, because `roll` also occurs in `controller`.
const DATA_WORDS: [&str; 4] = ["roll", "isr", "rack", "roles"];

/// Prefixes of vendors' and plugins' keys, which are not misspellings of Kafka's.
const FOREIGN: [&str; 5] = ["confluent.", "cruise.control.", "ranger.", "rlmm.config.", "rsm.config."];

/// Keys about data whose empty value means none, in Kafka too.
const MAY_BE_EMPTY: [&str; 7] = [
    "broker.rack",
    "cordoned.log.dirs",
    "controller.quorum.bootstrap.servers",
    "controller.quorum.voters",
    "group.streams.rack.aware.assignment.tags",
    "log.cleanup.policy",
    "replica.selector.class",
];

/// Keys whose default is more permissive than what Kafka makes of an empty value.
const OPEN_BY_DEFAULT: [&str; 6] = [
    "connections.max.reauth.ms",
    "listeners",
    "max.connections.per.ip",
    "security.inter.broker.protocol",
    "ssl.client.auth",
    "ssl.principal.mapping.rules",
];

/// Whether the key, however it is spelt, is about directories, retention, cleanup, flushing or replication.
pub fn is_about_data(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let is_data_word = |word: &str| word.ends_with("dir") || word.ends_with("dirs") || DATA_WORDS.contains(&word);
    !FOREIGN.iter().any(|start| key.starts_with(start))
        && (DATA_STEMS.iter().any(|stem| key.contains(stem)) || key.split(['.', '_', '-']).any(is_data_word))
}

/// An empty value is often an unset template variable, and for these keys the default is not a safe guess.
pub fn needs_a_value(key: &str) -> bool {
    (is_about_data(key) && !MAY_BE_EMPTY.contains(&key)) || OPEN_BY_DEFAULT.contains(&key)
}
