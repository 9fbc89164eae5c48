//! One replica of a partition: its log, its producers, its role, its high watermark, and those who wait for it to rise.

mod commons;
mod follow;
mod fsync_barrier;
mod lead;
mod progress;
mod receipt;
mod repair;
#[cfg(test)]
mod tests;
mod tie;
mod transact;
mod watch;

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

pub use self::commons::Commons;
pub use self::follow::Allegiance;
pub use self::lead::{AppendRefusal, DeletionRefusal};
pub use self::progress::Progress;
use self::progress::Role;
pub use self::receipt::{Assurance, Doubt, Receipt};
pub use self::tie::{Agenda, Tie};
pub use self::transact::{Check, Isolation};
pub use self::watch::Watch;
use crate::cluster::metadata::PartitionState;
use crate::config::TopicConfig;
use crate::host::{Haste, Instant};
use crate::metrics;
use crate::model::{BrokerId, LeaderEpoch, Offset, Timestamp};
use crate::replica::isr::Followers;
use crate::storage::{Log, ReadError, Reading};

/// How a client's idea of the leader's epoch differs from ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochMismatch {
    Older,
    Newer,
}

/// A record, or a place between records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

pub struct Partition {
    log: Rc<Log>,
    progress: Rc<Progress>,
    /// Its start is being moved up to the leader's.
    is_trimming: Cell<bool>,
    /// A consumer has fetched from it as a follower.
    has_readers: Cell<bool>,
    /// The high watermark, and what was everywhere, at the last review.
    reviewed: Cell<(Offset, Option<Offset>)>,
}

impl Partition {
    /// `progress` is the ledger that the log was opened with. The partition has no role yet.
    pub fn new(log: Rc<Log>, progress: Rc<Progress>) -> Rc<Self> {
        progress.log.get_or_init(|| Rc::downgrade(&log));
        let partition = Self {
            log,
            progress,
            is_trimming: Cell::new(false),
            has_readers: Cell::new(false),
            reviewed: Cell::default(),
        };
        partition.read_marks();
        Rc::new(partition)
    }

    fn read_marks(&self) {
        self.progress.written.set(self.log.written());
        self.progress.high_watermark.set(self.log.committed());
        self.progress.producers.borrow_mut().on_committed(self.log.committed());
        self.progress.uncommitted_bytes.set(0);
        self.progress.unstable_bytes.set(0);
    }

    /// Takes the role that the metadata gives to `broker`, which this replica belongs to.
    pub fn assume(&self, now: Instant, broker: BrokerId, state: &PartitionState) {
        let progress = &self.progress;
        let before = progress.leader_epoch.replace(state.leader_epoch);
        assert!(before <= state.leader_epoch);
        if before < state.leader_epoch || state.leader.is_none() {
            self.resign();
        }
        let (mut role, min_in_sync) =
            (progress.role.borrow_mut(), self.config().min_in_sync(state.replication_factor()) as usize);
        match (state.leader, &mut *role) {
            (None, _) => {}
            (Some(leader), Role::Leader(followers)) if leader == broker => {
                // A revision that was never seen here may have taken a replica away, and another brought it back empty.
                let trusted = if state.revision > followers.revision() + 1 { &state.isr } else { &state.replicas };
                let before = followers.listed_in_sync();
                followers.on_state(now, state, min_in_sync);
                metrics::with(|meters| {
                    meters.isr_shrinks.add(before.saturating_sub(followers.listed_in_sync()));
                    meters.isr_expansions.add(followers.listed_in_sync().saturating_sub(before));
                });
                progress.sever(|tie| !trusted.contains(&tie.peer));
                state.replicas.iter().filter(|it| !trusted.contains(it)).for_each(|&it| followers.on_lost(it, false));
            }
            (Some(leader), role) if leader == broker => {
                let mut followers = Followers::new(self.log.end());
                followers.on_state(now, state, min_in_sync);
                *role = Role::Leader(followers);
            }
            (Some(leader), role) => {
                let high_watermark =
                    if let Role::Follower { high_watermark, .. } = role { *high_watermark } else { Offset(0) };
                let is_in_sync = state.isr.contains(&broker);
                *role = Role::Follower { leader, revision: state.revision, is_in_sync, high_watermark };
                if !is_in_sync {
                    progress.rouse_readers();
                }
            }
        }
        let is_only_copy = matches!(*role, Role::Leader(_)) && state.isr.len() == 1;
        drop(role);
        let is_new = progress.fsync_barrier.set(is_only_copy && !self.config().has_flush_policy(), self.log.end());
        // What is committed already has lost its second copy too.
        if is_new && self.log.synced() < self.log.written() {
            progress.begin_fsync(self.log.clone());
        }
        progress.advance();
    }

    /// Gives up its role. Whoever waits for the partition is answered.
    pub fn resign(&self) {
        let progress = &self.progress;
        progress.role.replace(Role::Idle);
        progress.fsync_barrier.set(false, self.log.end());
        progress.sever(|_| true);
        progress.writers.borrow_mut().doubt_all(Doubt::Deposed);
        progress.rouse_readers();
        progress.changed.notify();
    }

    /// Whether the metadata names this replica as the leader, though it may not be ready to lead.
    pub fn is_elected(&self) -> bool {
        self.progress.has_leader_role()
    }

    pub fn is_leaderless(&self) -> bool {
        matches!(*self.progress.role.borrow(), Role::Idle)
    }

    /// A follower that has fallen behind, or has lost touch with its leader, sends its consumers back.
    pub fn serves_readers(&self) -> bool {
        let is_current = match *self.progress.role.borrow() {
            Role::Leader(_) => true,
            Role::Follower { is_in_sync, .. } => is_in_sync && !self.progress.ties.borrow().is_empty(),
            Role::Idle => false,
        };
        is_current && !self.progress.is_cutting.get()
    }

    /// False for a new leader until it has committed all that an earlier one may have (KIP-207).
    pub fn knows_high_watermark(&self) -> bool {
        self.followers().is_some_and(|followers| self.high_watermark() >= followers.epoch_start().min(self.log.end()))
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    pub fn config(&self) -> Rc<TopicConfig> {
        self.log.config()
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.progress.leader_epoch.get()
    }

    pub fn check_epoch(&self, believed: Option<LeaderEpoch>) -> Result<(), EpochMismatch> {
        match believed {
            Some(believed) if believed < self.leader_epoch() => Err(EpochMismatch::Older),
            Some(believed) if believed > self.leader_epoch() => Err(EpochMismatch::Newer),
            _ => Ok(()),
        }
    }

    pub fn start(&self) -> Offset {
        self.log.start()
    }

    /// Readers see the records below it.
    pub fn high_watermark(&self) -> Offset {
        self.progress.high_watermark.get()
    }

    pub fn expire_producers(&self, now: Timestamp, silence: Duration) {
        self.progress.producers.borrow_mut().expire(now, silence);
    }

    /// Whether a reader may stand at `offset`. Between the high watermark and the end it waits.
    pub fn has_place(&self, offset: Offset) -> bool {
        (self.start()..=self.log.end()).contains(&offset)
    }

    /// Committed batches from the one that holds `from`, up to `limit` bytes.
    pub async fn read(&self, from: Offset, limit: usize, at_least_one: bool) -> Result<Reading, ReadError> {
        let mut reading = Reading::new(from, self.high_watermark(), limit, at_least_one);
        self.log.read(&mut reading).await.map_err(|error| self.for_clients(error))?;
        Ok(reading)
    }

    /// The last epoch up to `epoch` that the log knows, and where it ended. `None` for an epoch that is yet to come.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let end = self.log.end();
        match epoch.cmp(&self.leader_epoch()) {
            std::cmp::Ordering::Greater => None,
            std::cmp::Ordering::Equal => Some((epoch, end)),
            std::cmp::Ordering::Less => {
                Some(self.log.end_of_epoch(epoch).unwrap_or_else(|| (self.log.epoch_at(end).unwrap_or(epoch), end)))
            }
        }
    }

    pub fn earliest(&self) -> Found {
        self.found(self.start(), Timestamp::NONE)
    }

    pub fn latest(&self, isolation: Isolation) -> Found {
        Found { offset: self.visible_end(isolation), timestamp: Timestamp::NONE, epoch: self.leader_epoch() }
    }

    /// The first visible record of time `target` or later.
    pub async fn find_time(&self, target: Timestamp, isolation: Isolation) -> Result<Option<Found>, ReadError> {
        let found = self.log.find_time(target, self.visible_end(isolation)).await.map_err(|it| self.for_clients(it))?;
        Ok(found.map(|(offset, timestamp)| self.found(offset, timestamp)))
    }

    /// The first record that has the greatest time.
    pub async fn find_max_time(&self, isolation: Isolation) -> Result<Option<Found>, ReadError> {
        let found = self.log.find_max_time(self.visible_end(isolation)).await.map_err(|it| self.for_clients(it))?;
        Ok(found.map(|(offset, timestamp)| self.found(offset, timestamp)))
    }

    pub async fn enforce_retention(&self) -> Result<(), ReadError> {
        let (start, outcome) = (self.start(), self.log.enforce_retention().await);
        if self.start() > start {
            self.progress.on_new_start();
        }
        outcome
    }

    /// How much a compaction would gain, if one is due.
    pub async fn dirtiness(&self) -> Result<Option<f64>, ReadError> {
        self.everywhere().into_iter().for_each(|offset| self.log.set_replicated(offset));
        self.log.dirtiness().await
    }

    pub async fn compact(&self, haste: Haste) -> Result<(), ReadError> {
        self.everywhere().into_iter().for_each(|offset| self.log.set_replicated(offset));
        let pinned = self.progress.producers.borrow().last_batches().collect();
        self.log.compact(pinned, haste).await
    }

    /// Leaves the log for another shard to open. The partition has resigned.
    pub async fn release(&self) -> io::Result<()> {
        self.progress.changed.until(|| !self.progress.is_cutting.get()).await;
        self.log.release().await
    }

    /// The topic has been deleted, or the replica has moved to another node.
    pub fn retire(&self) {
        self.resign();
        self.log.retire();
    }

    fn found(&self, offset: Offset, timestamp: Timestamp) -> Found {
        Found { offset, timestamp, epoch: self.log.epoch_at(offset).unwrap_or(self.leader_epoch()) }
    }
}
