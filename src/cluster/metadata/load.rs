//! Replica counts per broker, which guide the placement of new replicas.

use rpds::RedBlackTreeMapSync as Tree;

use crate::model::{BrokerId, NodeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Counted {
    Replicas(BrokerId),
    PreferredLeaders(BrokerId),
    Successions(NodeId, NodeId),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplicaLoad(Tree<Counted, usize>);

impl ReplicaLoad {
    pub fn replicas(&self, broker: BrokerId) -> usize {
        self.get(Counted::Replicas(broker))
    }

    /// The number of partitions whose preferred leader is the broker.
    pub fn preferred_leaders(&self, broker: BrokerId) -> usize {
        self.get(Counted::PreferredLeaders(broker))
    }

    /// How many of `leader`'s preferred leaderships fail over to `successor`.
    pub fn successions(&self, leader: NodeId, successor: NodeId) -> usize {
        self.get(Counted::Successions(leader, successor))
    }

    /// Adds a partition to the counts with a `change` of 1, or removes it with -1.
    pub fn count(&mut self, replicas: &[BrokerId], change: isize) {
        let first = replicas.first().map(|&first| Counted::PreferredLeaders(first));
        let succession =
            replicas.first_chunk().map(|&[first, successor]| Counted::Successions(first.node, successor.node));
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
