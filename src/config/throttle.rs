//! The settings by which a reassignment limits its own speed: which replicas, and at what rate.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::settings::{INT_MAX, items, number};
use crate::model::{BrokerId, NodeId};

pub(super) const LEADER_REPLICAS: &str = "leader.replication.throttled.replicas";
pub(super) const FOLLOWER_REPLICAS: &str = "follower.replication.throttled.replicas";
pub(super) const LEADER_RATE: &str = "leader.replication.throttled.rate";
pub(super) const FOLLOWER_RATE: &str = "follower.replication.throttled.rate";
/// As in Kafka, these can only be set live. The last limits nothing, because no replica moves between folders.
pub(super) const RATES: [&str; 3] = [LEADER_RATE, FOLLOWER_RATE, "replica.alter.log.dirs.io.max.bytes.per.second"];

/// The longest string of the protocol's older versions, in which a list must still be described.
pub(super) const LIST_BYTES_MAX: usize = i16::MAX as usize;

/// The replicas of a topic whose catching up counts against the node's rate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Throttled {
    #[default]
    None,
    All,
    Listed(Arc<BTreeSet<(i32, NodeId)>>),
}

impl Throttled {
    pub fn covers(&self, partition: i32, node: NodeId) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Listed(replicas) => replicas.contains(&(partition, node)),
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
            let (node, _) = BrokerId(number(broker, 0..=INT_MAX).ok()?).split()?;
            Some((number(partition, 0..=INT_MAX).ok()?, node))
        };
        let replicas: Option<BTreeSet<_>> = items(text).map(replica).collect();
        let replicas = replicas.ok_or("expected * alone, or partition:broker with commas")?;
        Ok(if replicas.is_empty() { Self::None } else { Self::Listed(replicas.into()) })
    }
}

/// In bytes a second.
pub(super) fn parse_rate(text: &str) -> Result<u64, String> {
    number(text, 1..=i64::MAX)
}
