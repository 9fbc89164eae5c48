//! A partition that this shard leads: its log, its producers, its high watermark, and those who wait for it to rise.

mod progress;
mod waiting;

use std::rc::Rc;
use std::time::Duration;

pub use self::progress::{Commons, Progress};
pub use self::waiting::{Receipt, Watch};
use crate::config::TopicConfig;
use crate::model::{LeaderEpoch, Offset, Timestamp};
use crate::producer::{self, Verdict};
use crate::record::CheckedBatch;
use crate::storage::{Haste, Log, ReadError, Reading};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendRefusal {
    #[error(transparent)]
    Producer(#[from] producer::Refusal),
    #[error("the partition's disk refuses writes")]
    Unwritable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeletionRefusal {
    #[error("the offset is negative, or beyond the high watermark")]
    OutOfRange,
    #[error("the topic's cleanup.policy is only compact")]
    Policy,
    #[error("the partition's disk refuses writes")]
    Unwritable,
}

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
}

impl Partition {
    /// `progress` is the ledger that the log was opened with.
    pub fn new(log: Rc<Log>, progress: Rc<Progress>) -> Rc<Self> {
        progress.high_watermark.set(log.written());
        progress.log.replace(Rc::downgrade(&log));
        log.commit(log.written());
        log.set_replicated(log.written());
        Rc::new(Self { log, progress })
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

    pub fn lead_under(&self, epoch: LeaderEpoch) {
        assert!(self.progress.leader_epoch.replace(epoch) <= epoch);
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

    /// Returns the batch's base offset and when it got it. The receipt learns under `slot` whether it was committed. A
    /// retry shares the fate of the original, which may still be on its way to the disk.
    pub fn append(
        &self,
        batch: CheckedBatch,
        now: Timestamp,
        receipt: &Rc<Receipt>,
        slot: usize,
    ) -> Result<(Offset, Timestamp), AppendRefusal> {
        let records = batch.records();
        let (base, time) = match self.admit(&batch, now)? {
            Verdict::Duplicate(base, time) => (base, time),
            Verdict::Append => (self.log.append(batch, self.leader_epoch()), now),
        };
        self.progress.await_commit(base + records, receipt, slot);
        Ok((base, time))
    }

    fn admit(&self, batch: &CheckedBatch, now: Timestamp) -> Result<Verdict, AppendRefusal> {
        let writable = self.log.is_writable() && self.progress.has_fresh_epoch();
        let Some(producer) = batch.producer() else {
            return if writable { Ok(Verdict::Append) } else { Err(AppendRefusal::Unwritable) };
        };
        let (mut producers, end) = (self.progress.producers.borrow_mut(), self.log.end());
        let verdict = match producers.judge(producer, end) {
            // A gap is what our own refusals leave, and a client takes it for lost records.
            Err(producer::Refusal::OutOfOrder { .. }) if !writable => return Err(AppendRefusal::Unwritable),
            Ok(Verdict::Append) if !writable => Err(AppendRefusal::Unwritable),
            other => other.map_err(AppendRefusal::from),
        };
        match verdict {
            Ok(Verdict::Append) => producers.on_appended(producer, end, now),
            Err(AppendRefusal::Unwritable | AppendRefusal::Producer(producer::Refusal::TableFull)) => {
                producers.on_turned_away(producer);
            }
            _ => {}
        }
        verdict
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
        self.log.read(&mut reading).await?;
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

    pub fn latest(&self) -> Found {
        Found { offset: self.high_watermark(), timestamp: Timestamp::NONE, epoch: self.leader_epoch() }
    }

    /// The first committed record of time `target` or later.
    pub async fn find_time(&self, target: Timestamp) -> Result<Option<Found>, ReadError> {
        let found = self.log.find_time(target, self.high_watermark()).await?;
        Ok(found.map(|(offset, timestamp)| self.found(offset, timestamp)))
    }

    /// The first record that has the greatest time.
    pub async fn find_max_time(&self) -> Result<Option<Found>, ReadError> {
        let found = self.log.find_max_time(self.high_watermark()).await?;
        Ok(found.map(|(offset, timestamp)| self.found(offset, timestamp)))
    }

    /// Moves the start of the log up to `offset`, or to the high watermark, and returns the new start.
    pub async fn delete_before(&self, offset: Option<Offset>) -> Result<Offset, DeletionRefusal> {
        let (cleanup, offset) = (self.config().cleanup, offset.unwrap_or(self.high_watermark()));
        if cleanup.compact && !cleanup.delete {
            return Err(DeletionRefusal::Policy);
        }
        if !(Offset(0)..=self.high_watermark()).contains(&offset) {
            return Err(DeletionRefusal::OutOfRange);
        }
        let log = self.log.clone();
        let deleted = self.progress.host().to_the_end(async move { log.delete_before(offset).await }).await;
        deleted.map(|()| self.start()).map_err(|_| DeletionRefusal::Unwritable)
    }

    pub async fn compact(&self, haste: Haste) -> Result<(), ReadError> {
        let pinned = self.progress.producers.borrow().last_batches().collect();
        self.log.compact(pinned, haste).await
    }

    /// The topic has been deleted. Whoever waits for the partition is answered.
    pub fn retire(&self) {
        self.log.retire();
        self.progress.readers.borrow().iter().for_each(|reader| reader.feed(usize::MAX));
    }

    fn found(&self, offset: Offset, timestamp: Timestamp) -> Found {
        Found { offset, timestamp, epoch: self.log.epoch_at(offset).unwrap_or(self.leader_epoch()) }
    }
}
