//! The settings that throttle reassignment traffic: the throttled replicas and the rates.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::settings::{INT_MAX, items, number};

pub const LEADER_REPLICAS: &str = "leader.replication.throttled.replicas";
pub const FOLLOWER_REPLICAS: &str = "follower.replication.throttled.replicas";
pub const LEADER_RATE: &str = "leader.replication.throttled.rate";
pub const FOLLOWER_RATE: &str = "follower.replication.throttled.rate";
pub const LOG_DIR_RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";
/// As in Kafka, these are dynamic only.
pub(super) const RATES: [&str; 3] = [LEADER_RATE, FOLLOWER_RATE, LOG_DIR_RATE];

/// The longest string in non-flexible protocol versions. DescribeConfigs must be able to return the list in those too.
pub const LIST_BYTES_MAX: usize = i16::MAX as usize;

/// The replicas of a topic whose catch-up traffic counts against the node's throttle rate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ThrottledReplicas {
    #[default]
    None,
    All,
    /// Pairs of a partition and a broker id.
    Listed(Arc<BTreeSet<(i32, i32)>>),
}

impl ThrottledReplicas {
    /// `ids` are all those by which clients may know the replica's node.
    pub fn covers(&self, partition: i32, ids: impl IntoIterator<Item = i32>) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Listed(replicas) => ids.into_iter().any(|id| replicas.contains(&(partition, id))),
        }
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.len() > LIST_BYTES_MAX {
            return Err(format!("it has more than {LIST_BYTES_MAX} bytes; * stands for every replica"));
        }
        if text == "*" {
            return Ok(Self::All);
        }
        let replica = |item: &str| {
            let (partition, broker) = item.split_once(':')?;
            Some((number(partition, 0..=INT_MAX).ok()?, number(broker, 0..=INT_MAX).ok()?))
        };
        let replicas: Option<BTreeSet<_>> = items(text).map(replica).collect();
        let replicas = replicas.ok_or("expected * alone, or partition:broker with commas")?;
        Ok(if replicas.is_empty() { Self::None } else { Self::Listed(replicas.into()) })
    }
}

/// Parses a rate in bytes per second.
pub(super) fn parse_rate(text: &str) -> Result<u64, String> {
    number(text, 1..=i64::MAX)
}
