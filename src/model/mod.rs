//! The protocol's ids, offsets and names, each with a type that owns its arithmetic.

mod broker_id;
mod dense;
pub mod pattern;

use std::borrow::Borrow;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

pub use self::broker_id::BrokerId;
pub use self::dense::{Dense, dense_entry_bytes};

/// A hash map whose iteration order depends only on its insertions and removals, so that a simulation replays exactly.
pub type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;
/// The set that matches [`Map`].
pub type Set<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

macro_rules! number {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

number! {
    /// One ringmill process.
    NodeId(i32);
    /// One core of a node, numbered from 0.
    ShardId(u16);
    /// Identifies one registration of a node. It increases with every registration in the cluster.
    BrokerEpoch(i64);
    /// A record's position in its partition.
    Offset(i64);
    /// Increases with each leader change of a partition.
    LeaderEpoch(i32);
    ProducerId(i64);
    ProducerEpoch(i16);
    /// A record's sequence number among those that its producer sent to the partition.
    Sequence(i32);
    /// Milliseconds since the Unix epoch.
    Timestamp(i64);
}

impl Offset {
    /// Far above any real offset, and low enough to keep sums from overflowing.
    pub const LIMIT: Self = Self(3 << 61);

    /// Whether a log can contain this offset.
    pub fn is_valid(self) -> bool {
        (0..Self::LIMIT.0).contains(&self.0)
    }
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

impl LeaderEpoch {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl Sequence {
    /// The sequence of a batch that a broker writes on a producer's behalf.
    pub const NONE: Self = Self(-1);

    /// Wraps from `i32::MAX` to zero, also inside a batch.
    pub fn plus(self, records: i32) -> Self {
        Self(self.0.wrapping_add(records) & i32::MAX)
    }

    /// The number of records from `earlier` to this sequence, allowing for wrap-around.
    pub fn since(self, earlier: Self) -> i32 {
        self.0.wrapping_sub(earlier.0) & i32::MAX
    }
}

impl Timestamp {
    /// Kafka's "no timestamp", which sorts below every real one.
    pub const NONE: Self = Self(-1);

    /// The time that has passed since `earlier`, or zero if it is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

/// The id of a topic, a cluster or a log directory. It is printed as Kafka prints it, in 22 characters of base64.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(pub [u8; 16]);

/// Distinguishes a topic from a deleted one of the same name.
pub type TopicId = Uuid;

impl Uuid {
    pub const ZERO: Self = Self([0; 16]);

    /// A version 4 id. It is never one of Kafka's reserved ids, and its text never starts with a dash.
    pub fn from_random(high: u64, low: u64) -> Self {
        let mut bytes = (u128::from(high) << 64 | u128::from(low)).to_be_bytes();
        bytes[0] &= 0x7f;
        bytes[6] = bytes[6] & 0x0f | 0x40;
        bytes[8] = bytes[8] & 0x3f | 0x80;
        Self(bytes)
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A name that Kafka allows for a topic, which makes it safe in a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicName(Arc<str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadTopicName {
    #[error("a topic name cannot be empty")]
    Empty,
    #[error("a topic name cannot be \".\" or \"..\"")]
    Dots,
    #[error("a topic name has at most {} characters", TopicName::LENGTH_MAX)]
    TooLong,
    #[error("a topic name holds only ASCII letters, digits, '.', '_' and '-', not {0:?}")]
    Character(char),
}

impl TopicName {
    const LENGTH_MAX: usize = 249;

    /// Truncates a client's text to just over the maximum name length, which bounds the cost of hashing or echoing it.
    pub fn clip(text: &str) -> &str {
        &text[..text.ceil_char_boundary(Self::LENGTH_MAX + 1)]
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for TopicName {
    type Err = BadTopicName;

    fn from_str(name: &str) -> Result<Self, BadTopicName> {
        if let Some(bad) = name.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '_' | '-')) {
            return Err(BadTopicName::Character(bad));
        }
        match name {
            "" => Err(BadTopicName::Empty),
            "." | ".." => Err(BadTopicName::Dots),
            _ if name.len() > Self::LENGTH_MAX => Err(BadTopicName::TooLong),
            _ => Ok(Self(name.into())),
        }
    }
}

impl Borrow<str> for TopicName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// The compression levels that the broker uses when it recompresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompressionLevels {
    /// -1 is gzip's own default.
    pub gzip: i32,
    pub zstd: i32,
}

impl CompressionLevels {
    pub const DEFAULT: Self = Self { gzip: -1, zstd: 3 };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequences_wrap_to_zero() {
        assert_eq!(Sequence(i32::MAX).plus(1), Sequence(0));
        assert_eq!(Sequence(i32::MAX - 1).plus(2), Sequence(0));
        assert_eq!(Sequence(i32::MAX).plus(i32::MAX), Sequence(i32::MAX - 1));
    }

    #[test]
    fn topic_names_cannot_leave_their_directory() {
        assert_eq!("..".parse::<TopicName>(), Err(BadTopicName::Dots));
        assert_eq!("../up".parse::<TopicName>(), Err(BadTopicName::Character('/')));
        assert_eq!("x".repeat(250).parse::<TopicName>(), Err(BadTopicName::TooLong));
        assert!("x".repeat(249).parse::<TopicName>().is_ok());
    }
}
