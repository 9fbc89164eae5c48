//! Counts of where replicas lie, by which new ones are placed.

use rpds::RedBlackTreeMapSync as Tree;

use super::node_of;
use crate::model::{BrokerId, NodeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Counted {
    Replicas(BrokerId),
    Firsts(BrokerId),
    Successions(NodeId, NodeId),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load(Tree<Counted, usize>);

impl Load {
    pub fn replicas(&self, broker: BrokerId) -> usize {
        self.get(Counted::Replicas(broker))
    }

    /// Of how many partitions the broker is the preferred leader.
    pub fn firsts(&self, broker: BrokerId) -> usize {
        self.get(Counted::Firsts(broker))
    }

    /// How many of the leaderships that belong to `leader` fall to `heir` in its absence.
    pub fn successions(&self, leader: NodeId, heir: NodeId) -> usize {
        self.get(Counted::Successions(leader, heir))
    }

    /// Counts a partition in, with a `change` of 1, or out, with -1.
    pub fn count(&mut self, replicas: &[BrokerId], change: isize) {
        let first = replicas.first().map(|&first| Counted::Firsts(first));
        let succession =
            replicas.first_chunk().map(|&[first, heir]| Counted::Successions(node_of(first), node_of(heir)));
        for counted in replicas.iter().map(|&broker| Counted::Replicas(broker)).chain(first).chain(succession) {
            match self.get(counted).strict_add_signed(change) {
                0 => _ = self.0.remove_mut(&counted),
                count => self.0.insert_mut(counted, count),
            }
        }
    }

    fn get(&self, counted: Counted) -> usize {
        self.0.get(&counted).copied().unwrap_or(0)
    }
}
