//! A leader's view of its followers within one leader epoch. Computes the high watermark and the ISR changes to
//! propose.

use std::time::Duration;

use smallvec::SmallVec;

use crate::cluster::metadata::PartitionState;
use crate::host::Instant;
use crate::model::{BrokerEpoch, BrokerId, Offset};

/// The high watermark waits for an out-of-sync follower whose lag is at most this. Otherwise the follower might never
/// catch a moving high watermark.
const JOINING_LAG: Duration = Duration::from_secs(1);

/// The range of the leader's log that a follower holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FollowerPosition {
    pub broker_epoch: BrokerEpoch,
    pub start: Offset,
    pub written: Offset,
}

/// An ISR to propose with AlterPartition. The controller bumps the partition epoch whether or not it accepts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsrProposal {
    pub partition_epoch: i32,
    /// Followers that are being added carry the broker epoch under which they caught up.
    pub followers: Vec<(BrokerId, Option<BrokerEpoch>)>,
}

/// The high watermark waits for followers in every state except `Out` and `Eligible`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum IsrState {
    Out,
    /// Out of the ISR but in the ELR, so the controller relies on its data (KIP-966).
    Eligible,
    Joining,
    /// Proposed to the controller, which may already have added it to the ISR.
    Proposed,
    InSync,
}

struct Follower {
    broker: BrokerId,
    state: IsrState,
    /// The state according to the metadata. A follower that stops joining reverts to it.
    committed_state: IsrState,
    /// `None` until the follower's log has been matched with the leader's, and again after a disconnect.
    position: Option<FollowerPosition>,
    /// The follower's disk rejects writes or its log is corrupt, so waiting for it is pointless.
    is_faulty: bool,
    /// The last time at which the leader's log had nothing that the follower still lacks (Kafka: `lastCaughtUpTimeMs`).
    caught_up: Option<Instant>,
    /// An earlier log end offset of the leader that the follower has not reached yet, and when it was sampled.
    catch_up_target: Option<(Offset, Instant)>,
}

impl Follower {
    fn update_caught_up(&mut self, now: Instant, end: Offset) {
        let Some(FollowerPosition { written, .. }) = self.position else { return };
        if written >= end {
            (self.caught_up, self.catch_up_target) = (Some(now), None);
        } else if self.catch_up_target.is_none_or(|(catch_up_target, _)| written >= catch_up_target) {
            self.caught_up = self.caught_up.max(self.catch_up_target.replace((end, now)).map(|(_, since)| since));
        }
    }

    fn is_within(&self, now: Instant, lag: Duration) -> bool {
        !self.is_faulty && self.caught_up.is_some_and(|since| now - since <= lag)
    }

    fn written(&self) -> Offset {
        self.position.map_or(Offset(0), |position| position.written)
    }
}

pub struct Followers {
    all: SmallVec<[Follower; 2]>,
    /// An earlier leader may have committed any offset below this one.
    epoch_start: Offset,
    partition_epoch: i32,
    has_min_isr: bool,
    proposal: Option<IsrProposal>,
}

impl Followers {
    pub fn new(epoch_start: Offset) -> Self {
        Self { all: SmallVec::new(), epoch_start, partition_epoch: -1, has_min_isr: false, proposal: None }
    }

    /// Applies the partition state that the controller has committed. `min_isr` is the topic's `min.insync.replicas`.
    pub fn on_partition_state(&mut self, now: Instant, state: &PartitionState, min_isr: usize) {
        // An ELR member holds all committed records only while the high watermark stands still.
        self.has_min_isr = state.isr.len() >= min_isr.min(state.replicas.len())
            && state.elr.is_empty()
            && state.last_known_elr.is_empty();
        if std::mem::replace(&mut self.partition_epoch, state.partition_epoch) == state.partition_epoch {
            return;
        }
        self.proposal = None;
        self.all.retain(|follower| state.replicas.contains(&follower.broker));
        for &broker in state.replicas.iter().filter(|&&broker| Some(broker) != state.leader) {
            let committed_state = if state.isr.contains(&broker) {
                IsrState::InSync
            } else if state.elr.contains(&broker) {
                IsrState::Eligible
            } else {
                IsrState::Out
            };
            if let Some(known) = self.find(broker) {
                (known.state, known.committed_state) = (committed_state, committed_state);
            } else {
                let caught_up = (committed_state == IsrState::InSync).then_some(now);
                let (position, catch_up_target) = (None, None);
                self.all.push(Follower {
                    broker,
                    state: committed_state,
                    committed_state,
                    position,
                    is_faulty: false,
                    caught_up,
                    catch_up_target,
                });
            }
        }
    }

    fn find(&mut self, broker: BrokerId) -> Option<&mut Follower> {
        self.all.iter_mut().find(|follower| follower.broker == broker)
    }

    fn state_of(&self, broker: BrokerId) -> Option<IsrState> {
        self.all.iter().find(|follower| follower.broker == broker).map(|follower| follower.state)
    }

    pub fn brokers(&self) -> impl Iterator<Item = BrokerId> {
        self.all.iter().map(|follower| follower.broker)
    }

    /// The number of followers in the ISR according to the metadata.
    pub fn committed_isr_count(&self) -> u64 {
        self.all.iter().filter(|follower| follower.committed_state == IsrState::InSync).count() as u64
    }

    pub fn partition_epoch(&self) -> i32 {
        self.partition_epoch
    }

    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    /// Needed when the leader's log was still being truncated at the start of its epoch.
    pub fn set_epoch_start(&mut self, epoch_start: Offset) {
        self.epoch_start = epoch_start;
    }

    /// Whether the ISR is large enough for the high watermark to advance.
    pub fn has_min_isr(&self) -> bool {
        self.has_min_isr
    }

    /// Whether every electable follower is still connected. If not, one of them may have become leader without our
    /// knowledge.
    pub fn are_electable_connected(&self) -> bool {
        self.all.iter().all(|it| it.state < IsrState::Proposed || it.position.is_some())
    }

    pub fn is_awaited(&self, broker: BrokerId) -> bool {
        self.state_of(broker) >= Some(IsrState::Joining)
    }

    /// Whether the follower may truncate committed records, because no election assumes that it has them all.
    pub fn may_truncate_committed(&self, broker: BrokerId) -> bool {
        self.state_of(broker) == Some(IsrState::Out)
    }

    /// `end` is the leader's log end offset.
    pub fn on_position(&mut self, now: Instant, broker: BrokerId, position: FollowerPosition, end: Offset) {
        if let Some(follower) = self.find(broker) {
            (follower.position, follower.is_faulty) = (Some(position), false);
            follower.update_caught_up(now, end);
        }
    }

    pub fn on_disconnected(&mut self, broker: BrokerId, is_faulty: bool) {
        if let Some(follower) = self.find(broker) {
            (follower.position, follower.catch_up_target) = (None, None);
            follower.is_faulty |= is_faulty;
            if follower.state <= IsrState::Joining {
                (follower.state, follower.caught_up) = (follower.committed_state, None);
            }
        }
    }

    /// The highest possible high watermark, given the offset that the leader has `written`.
    pub fn max_high_watermark(&self, written: Offset) -> Offset {
        let awaited = self.all.iter().filter(|follower| follower.state >= IsrState::Joining);
        if self.has_min_isr { awaited.map(Follower::written).fold(written, Offset::min) } else { Offset(0) }
    }

    /// The offset that every replica, in sync or not, is known to have reached.
    pub fn fully_replicated_offset(&self, written: Offset) -> Offset {
        self.all.iter().map(Follower::written).fold(written, Offset::min)
    }

    /// The followers in the ISR whose positions are known.
    pub fn in_sync(&self) -> impl Iterator<Item = (BrokerId, FollowerPosition)> {
        self.all.iter().filter(|it| it.state == IsrState::InSync).filter_map(|it| Some((it.broker, it.position?)))
    }

    /// Whether every follower that is electable or connected has deleted the records below `start`.
    pub fn have_deleted_before(&self, start: Offset) -> bool {
        self.all.iter().all(|it| it.position.map_or(it.state < IsrState::Proposed, |position| position.start >= start))
    }

    /// Proposes to shrink the ISR for followers that have fallen behind, or to expand it for those that have caught up.
    /// The same proposal is returned until the partition epoch changes.
    pub fn maybe_propose_isr(
        &mut self,
        now: Instant,
        lag_max: Duration,
        (high_watermark, end): (Offset, Offset),
        is_live: impl Fn(BrokerId, BrokerEpoch) -> bool,
    ) -> Option<&IsrProposal> {
        for follower in &mut self.all {
            follower.update_caught_up(now, end);
            if follower.state <= IsrState::Joining {
                let is_close = follower.is_within(now, JOINING_LAG.min(lag_max));
                let may_join =
                    is_close && follower.position.is_some_and(|it| is_live(follower.broker, it.broker_epoch));
                follower.state = if may_join { IsrState::Joining } else { follower.committed_state };
            }
        }
        if self.proposal.is_none() {
            self.proposal = self.propose(now, lag_max, high_watermark.max(self.epoch_start));
        }
        self.proposal.as_ref()
    }

    fn propose(&mut self, now: Instant, lag_max: Duration, committed: Offset) -> Option<IsrProposal> {
        let enters = |it: &Follower| it.state == IsrState::Joining && it.written() >= committed;
        let leaves = |it: &Follower| it.state == IsrState::InSync && !it.is_within(now, lag_max);
        if !self.all.iter().any(|follower| enters(follower) || leaves(follower)) {
            return None;
        }
        let mut followers = Vec::new();
        for follower in &mut self.all {
            if enters(follower) {
                follower.state = IsrState::Proposed;
                followers.push((follower.broker, follower.position.map(|position| position.broker_epoch)));
            } else if follower.state == IsrState::InSync && !leaves(follower) {
                followers.push((follower.broker, None));
            }
        }
        Some(IsrProposal { partition_epoch: self.partition_epoch, followers })
    }
}
