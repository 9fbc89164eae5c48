//! The id of one shard of one node.

use std::fmt;

use super::{NodeId, ShardId};

/// Replicas, leaders and coordinators belong to shards. The number by which a client knows one depends on its listener.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BrokerId {
    pub shard: ShardId,
    pub node: NodeId,
}

impl BrokerId {
    /// The default numbers of one node's shards are this far apart.
    pub const STEP: i32 = 10_000;

    /// `node + 10000 * shard`, for a node whose id is below the step. Any other node's numbers could collide.
    pub fn default_number(self) -> Option<i32> {
        (0..Self::STEP).contains(&self.node.0).then(|| self.node.0 + Self::STEP * i32::from(self.shard.0))
    }

    /// The inverse of [`Self::default_number`]. Any other number gives the first shard of the node with that id.
    pub const fn numbered(number: i32) -> Self {
        match number.div_euclid(Self::STEP) {
            shard @ 0..=0xffff => Self { node: NodeId(number % Self::STEP), shard: ShardId(shard as u16) },
            _ => Self { node: NodeId(number), shard: ShardId(0) },
        }
    }
}

#[cfg(test)]
impl BrokerId {
    pub fn number(self) -> i32 {
        self.default_number().expect("the node's id is below the step")
    }
}

impl NodeId {
    pub fn broker(self, shard: ShardId) -> BrokerId {
        BrokerId { node: self, shard }
    }
}

impl ShardId {
    /// In an assignment of replicas, leaves the choice of the node's shard to the controller.
    pub const ANY: Self = Self(u16::MAX);
}

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.default_number() {
            _ if matches!(self.shard, ShardId(0) | ShardId::ANY) => self.node.fmt(f),
            Some(number) => number.fmt(f),
            None => write!(f, "{} (core {})", self.node, self.shard),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nodes_below_the_step_have_default_numbers() {
        assert_eq!(NodeId(7).broker(ShardId(3)).default_number(), Some(30_007));
        assert_eq!(BrokerId::numbered(30_007), NodeId(7).broker(ShardId(3)));
        assert_eq!(NodeId(30_007).broker(ShardId(0)).default_number(), None);
        assert_eq!(BrokerId::numbered(-1).default_number(), None);
    }
}
