//! The state of a partition, and a compact encoding for changing many partitions at once.

use bytes::Bytes;
use smallvec::SmallVec;

use crate::model::{BrokerId, LeaderEpoch, NodeId, PartitionId, Set};
use crate::protocol::wire::message;

pub type Replicas = SmallVec<[BrokerId; 3]>;

/// The leader and every list name only members of `replicas`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionState {
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    /// Increases with every change.
    pub partition_epoch: i32,
    /// The preferred leader first, and those that a reassignment removes last.
    pub replicas: Replicas,
    pub isr: Replicas,
    /// Eligible leader replicas (KIP-966): out of the ISR, but known to have all committed records. The high watermark
    /// does not advance while there are any.
    pub elr: Replicas,
    /// Former ELR members, which may since have lost data that they had not fsynced, or are corrupt.
    pub last_known_elr: Replicas,
    pub adding: Replicas,
    pub removing: Replicas,
    /// The replicas that have promised to fsync every batch before they count it as written. It needs peer version 2.
    pub fsyncing: Replicas,
}

impl PartitionState {
    pub fn replica_on(&self, node: NodeId) -> Option<BrokerId> {
        self.replicas.iter().copied().find(|&replica| replica.node == node)
    }

    /// The replicas that a reassignment adds count only once it is complete.
    pub fn replication_factor(&self) -> usize {
        self.replicas.len() - self.adding.len()
    }

    pub fn is_being_reassigned(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }
}

message! {
    /// The reassignments in progress that the balancer started, and their throttle in bytes per second and node.
    pub struct BalancerMoves {
        rate: u64,
        partitions: Vec<PartitionId>,
    }

    /// A change that keeps the replica list. It refers to brokers by their index in `replicas`, so partitions on
    /// different brokers can share it.
    #[derive(Eq, Hash)]
    pub struct RelativeChange {
        /// -1 for none.
        leader: i16,
        bumps_leader_epoch: bool,
        isr: Vec<u16>,
        elr: Vec<u16>,
        last_known_elr: Vec<u16>,
    }

    /// Changes to any number of partitions, in at most two bytes for each partition of the cluster.
    pub struct BulkUpdate {
        changes: Vec<RelativeChange>,
        /// Run-length encoding over all partitions, ordered by topic name and index. Each pair of bytes is a count of
        /// partitions and the 1-based number of their change, or 0 for no change.
        runs: Bytes,
    }
}

impl RelativeChange {
    fn between(old: &PartitionState, new: &PartitionState) -> Option<Self> {
        let position = |broker: &BrokerId| new.replicas.iter().position(|replica| replica == broker);
        let positions =
            |brokers: &Replicas| brokers.iter().filter_map(position).map(|position| position as u16).collect();
        let change = Self {
            leader: new.leader.as_ref().and_then(position).map_or(-1, |position| position as i16),
            bumps_leader_epoch: new.leader_epoch != old.leader_epoch,
            isr: positions(&new.isr),
            elr: positions(&new.elr),
            last_known_elr: positions(&new.last_known_elr),
        };
        if old.replicas != new.replicas {
            return None;
        }
        let mut changed = old.clone();
        change.apply(&mut changed);
        (changed == *new).then_some(change)
    }

    pub(super) fn apply(&self, state: &mut PartitionState) {
        let brokers =
            |positions: &[u16]| positions.iter().map(|&position| state.replicas[usize::from(position)]).collect();
        state.leader = usize::try_from(self.leader).ok().map(|position| state.replicas[position]);
        state.isr = brokers(&self.isr);
        state.elr = brokers(&self.elr);
        state.last_known_elr = brokers(&self.last_known_elr);
        state.leader_epoch = if self.bumps_leader_epoch { state.leader_epoch.next() } else { state.leader_epoch };
        state.partition_epoch = state.partition_epoch.saturating_add(1);
    }
}

impl BulkUpdate {
    /// Whether it refers only to changes that it contains, and to replicas that these partitions have.
    pub(super) fn fits<'a>(&self, states: impl Iterator<Item = &'a PartitionState>) -> bool {
        let fits = |change: &RelativeChange, replicas: usize| {
            let positions = change.isr.iter().chain(&change.elr).chain(&change.last_known_elr).copied();
            positions.chain(u16::try_from(change.leader)).all(|position| usize::from(position) < replicas)
        };
        self.runs.as_chunks().0.iter().all(|&[_, number]| usize::from(number) <= self.changes.len())
            && states.zip(self.steps()).all(|(state, change)| change.is_none_or(|it| fits(it, state.replicas.len())))
    }

    /// The change for each partition, in the order of `runs`.
    pub(super) fn steps(&self) -> impl Iterator<Item = Option<&RelativeChange>> {
        let change = |number: u8| number.checked_sub(1).map(|index| &self.changes[usize::from(index)]);
        self.runs
            .as_chunks()
            .0
            .iter()
            .flat_map(move |&[count, number]| std::iter::repeat_n(change(number), count.into()))
    }
}

/// Builds a [`BulkUpdate`]. It must be given every partition, in order.
#[derive(Default)]
pub struct BulkUpdateBuilder {
    changes: Set<RelativeChange>,
    runs: Vec<[u8; 2]>,
}

impl BulkUpdateBuilder {
    pub fn skip(&mut self) {
        self.step(0);
    }

    /// Returns `false`, and skips the partition, if a bulk update cannot express its change.
    pub fn change(&mut self, old: &PartitionState, new: &PartitionState) -> bool {
        let change = RelativeChange::between(old, new);
        let fitting = change.filter(|change| self.changes.len() < u8::MAX.into() || self.changes.contains(change));
        let number = fitting.map_or(0, |change| self.changes.insert_full(change).0 as u8 + 1);
        self.step(number);
        number != 0
    }

    fn step(&mut self, number: u8) {
        match self.runs.last_mut() {
            Some([count, last]) if *last == number && *count < u8::MAX => *count += 1,
            _ => self.runs.push([1, number]),
        }
    }

    pub fn finish(self) -> Option<BulkUpdate> {
        let last = self.runs.iter().rposition(|&[_, number]| number != 0)?;
        Some(BulkUpdate { changes: self.changes.into_iter().collect(), runs: self.runs[..=last].concat().into() })
    }
}
