//! The state of a partition, and a compact form for changing many at once.

use bytes::Bytes;
use smallvec::SmallVec;

use crate::model::{BrokerId, LeaderEpoch, NodeId, Set};
use crate::protocol::wire::message;

pub type Replicas = SmallVec<[BrokerId; 3]>;

/// The leader and every list name only members of `replicas`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionState {
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change. Kafka calls it the partition epoch.
    pub revision: i32,
    /// The preferred leader first, and those that a reassignment removes last.
    pub replicas: Replicas,
    pub isr: Replicas,
    /// Out of the ISR, but known to hold everything committed (KIP-966). The high watermark stands still for them.
    pub eligible: Replicas,
    /// They were eligible, and may since have lost what they had not synced.
    pub last_eligible: Replicas,
    pub adding: Replicas,
    pub removing: Replicas,
}

impl PartitionState {
    pub fn replica_on(&self, node: NodeId) -> Option<BrokerId> {
        self.replicas.iter().copied().find(|&replica| super::node_of(replica) == node)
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
    /// A change that leaves the replicas as they are. It names them by their places in `replicas`, so partitions on
    /// different brokers share it.
    #[derive(Eq, Hash)]
    pub struct Shift {
        /// -1 for none.
        leader: i16,
        raises_epoch: bool,
        isr: Vec<u16>,
        eligible: Vec<u16>,
        last_eligible: Vec<u16>,
    }

    /// Changes to any number of partitions, in at most two bytes for each partition of the cluster.
    pub struct Sweep {
        shifts: Vec<Shift>,
        /// Goes through all partitions, by topic name and index, in pairs of bytes: a count of partitions, and the
        /// number of their shift, counted from 1. 0 leaves them alone.
        runs: Bytes,
    }
}

impl Shift {
    fn between(old: &PartitionState, new: &PartitionState) -> Option<Self> {
        let place = |broker: &BrokerId| new.replicas.iter().position(|replica| replica == broker);
        let places = |brokers: &Replicas| brokers.iter().filter_map(place).map(|place| place as u16).collect();
        let shift = Self {
            leader: new.leader.as_ref().and_then(place).map_or(-1, |place| place as i16),
            raises_epoch: new.leader_epoch != old.leader_epoch,
            isr: places(&new.isr),
            eligible: places(&new.eligible),
            last_eligible: places(&new.last_eligible),
        };
        if old.replicas != new.replicas {
            return None;
        }
        let mut shifted = old.clone();
        shift.apply(&mut shifted);
        (shifted == *new).then_some(shift)
    }

    pub(super) fn apply(&self, state: &mut PartitionState) {
        let brokers = |places: &[u16]| places.iter().map(|&place| state.replicas[usize::from(place)]).collect();
        state.leader = usize::try_from(self.leader).ok().map(|place| state.replicas[place]);
        state.isr = brokers(&self.isr);
        state.eligible = brokers(&self.eligible);
        state.last_eligible = brokers(&self.last_eligible);
        state.leader_epoch = if self.raises_epoch { state.leader_epoch.next() } else { state.leader_epoch };
        state.revision = state.revision.saturating_add(1);
    }
}

impl Sweep {
    /// Whether it names only shifts that it has, and only replicas that these partitions have.
    pub(super) fn fits<'a>(&self, states: impl Iterator<Item = &'a PartitionState>) -> bool {
        let fits = |shift: &Shift, replicas: usize| {
            let places = shift.isr.iter().chain(&shift.eligible).chain(&shift.last_eligible).copied();
            places.chain(u16::try_from(shift.leader)).all(|place| usize::from(place) < replicas)
        };
        self.runs.as_chunks().0.iter().all(|&[_, number]| usize::from(number) <= self.shifts.len())
            && states.zip(self.steps()).all(|(state, shift)| shift.is_none_or(|it| fits(it, state.replicas.len())))
    }

    /// What becomes of each partition, in the order of `runs`.
    pub(super) fn steps(&self) -> impl Iterator<Item = Option<&Shift>> {
        let shift = |number: u8| number.checked_sub(1).map(|index| &self.shifts[usize::from(index)]);
        self.runs
            .as_chunks()
            .0
            .iter()
            .flat_map(move |&[count, number]| std::iter::repeat_n(shift(number), count.into()))
    }
}

/// Builds a [`Sweep`]. It is told of every partition in turn.
#[derive(Default)]
pub struct Sweeper {
    shifts: Set<Shift>,
    runs: Vec<[u8; 2]>,
}

impl Sweeper {
    pub fn pass(&mut self) {
        self.step(0);
    }

    /// Passes the partition, and returns false, if a sweep cannot hold its change.
    pub fn shift(&mut self, old: &PartitionState, new: &PartitionState) -> bool {
        let shift = Shift::between(old, new);
        let fitting = shift.filter(|shift| self.shifts.len() < u8::MAX.into() || self.shifts.contains(shift));
        let number = fitting.map_or(0, |shift| self.shifts.insert_full(shift).0 as u8 + 1);
        self.step(number);
        number != 0
    }

    fn step(&mut self, number: u8) {
        match self.runs.last_mut() {
            Some([count, last]) if *last == number && *count < u8::MAX => *count += 1,
            _ => self.runs.push([1, number]),
        }
    }

    pub fn finish(self) -> Option<Sweep> {
        let last = self.runs.iter().rposition(|&[_, number]| number != 0)?;
        Some(Sweep { shifts: self.shifts.into_iter().collect(), runs: self.runs[..=last].concat().into() })
    }
}
