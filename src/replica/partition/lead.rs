//! A partition as its leader: appends, followers, and the deletion of records.

use std::cell::{Ref, RefMut};
use std::rc::Rc;
use std::time::Duration;

use super::progress::Role;
use super::{Partition, Receipt, Tie};
use crate::host::Instant;
use crate::model::{BrokerId, Incarnation, Offset, Timestamp};
use crate::protocol::record::{BatchProducer, CheckedBatch};
use crate::replica::isr::{Followers, Place, Proposal};
use crate::replica::producer_state::{self, Leave, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendRefusal {
    #[error(transparent)]
    Producer(#[from] producer_state::Refusal),
    #[error("the partition's disk refuses writes")]
    Unwritable,
    #[error("fewer replicas than min.insync.replicas are in sync")]
    TooFewReplicas,
    #[error("this broker does not lead the partition")]
    NotLeader,
    #[error("the batch is stored already, and too many have followed it to tell where")]
    LongStored,
    #[error("the batch is stored already, but may not be committed yet")]
    LongStoredUncommitted,
    #[error("the batch is out of order here, but this leader is out of touch and may have been replaced")]
    OutOfTouch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeletionRefusal {
    #[error("the offset is negative, or beyond the high watermark")]
    OutOfRange,
    #[error("the topic's cleanup.policy is only compact")]
    Policy,
    #[error("the partition's disk refuses writes")]
    Unwritable,
    #[error("this broker has ceased to lead the partition")]
    Deposed,
}

impl Partition {
    pub fn is_leader(&self) -> bool {
        self.followers().is_some()
    }

    /// `None` unless this replica leads.
    pub fn followers(&self) -> Option<Ref<'_, Followers>> {
        let followers = Ref::filter_map(self.progress.role.borrow(), |role| match role {
            Role::Leader(followers) => Some(followers),
            _ => None,
        });
        followers.ok().filter(|_| !self.progress.is_cutting.get())
    }

    fn followers_mut(&self) -> Option<RefMut<'_, Followers>> {
        let followers = RefMut::filter_map(self.progress.role.borrow_mut(), |role| match role {
            Role::Leader(followers) => Some(followers),
            _ => None,
        });
        followers.ok().filter(|_| !self.progress.is_cutting.get())
    }

    /// What keeps the partition from taking a batch now, if its writer `needs_commit`.
    pub fn hindrance(&self, needs_commit: bool) -> Option<AppendRefusal> {
        match self.followers() {
            None => Some(AppendRefusal::NotLeader),
            Some(followers) if needs_commit && !followers.has_enough() => Some(AppendRefusal::TooFewReplicas),
            // It could not tell a retry of a batch that it has skipped, and another replica is about to take over.
            Some(followers) if self.lacks_state() && followers.listed_in_sync() > 0 => Some(AppendRefusal::Unwritable),
            Some(_) if self.log.is_writable() && self.progress.has_fresh_epoch() => None,
            Some(_) => Some(AppendRefusal::Unwritable),
        }
    }

    /// Returns the batch's base offset and when it got it. The receipt learns its fate under `slot`. A retry shares the
    /// fate of the original, which may still be on its way to the disk or to the followers. To open a transaction takes
    /// [`Self::append_checked`].
    pub fn append(
        &self,
        batch: CheckedBatch,
        now: Timestamp,
        receipt: &Rc<Receipt>,
        slot: usize,
    ) -> Result<(Offset, Timestamp), AppendRefusal> {
        let verdict = self.admit(&batch, None, now, self.hindrance(receipt.needs_commit()))?;
        Ok(self.carry_out(verdict, batch, now, receipt, slot))
    }

    #[inline]
    pub(super) fn carry_out(
        &self,
        verdict: Verdict,
        batch: CheckedBatch,
        now: Timestamp,
        receipt: &Rc<Receipt>,
        slot: usize,
    ) -> (Offset, Timestamp) {
        let (progress, records) = (&self.progress, batch.records());
        let (base, time) = match verdict {
            Verdict::Duplicate(base, time) => (base, time),
            Verdict::Append => {
                if receipt.needs_sync() {
                    progress.sync_below.set(self.log.end() + records);
                }
                progress.ring();
                let must_sync = receipt.needs_sync() || (receipt.needs_commit() && progress.fsync_barrier.is_on());
                (self.log.append(batch, self.leader_epoch(), must_sync), now)
            }
        };
        let reached = (self.high_watermark(), progress.written.get());
        progress.writers.borrow_mut().add(base + records, reached, receipt, slot);
        (base, time)
    }

    #[inline]
    pub(super) fn admit(
        &self,
        batch: &CheckedBatch,
        leave: Option<Leave>,
        now: Timestamp,
        hindrance: Option<AppendRefusal>,
    ) -> Result<Verdict, AppendRefusal> {
        let Some(producer) = batch.producer().filter(|_| hindrance != Some(AppendRefusal::NotLeader)) else {
            let nameless = batch.is_transactional().then_some(producer_state::Refusal::NoTransaction.into());
            return hindrance.or(nameless).map_or(Ok(Verdict::Append), Err);
        };
        let (mut producers, end) = (self.progress.producers.borrow_mut(), self.log.end());
        match (producers.judge(producer, end, leave), hindrance) {
            (Ok(Verdict::Append), None) => {
                producers.on_appended(producer, end, now);
                Ok(Verdict::Append)
            }
            (Ok(Verdict::Append) | Err(producer_state::Refusal::TableFull), _) => {
                producers.on_turned_away(producer);
                Err(hindrance.unwrap_or(producer_state::Refusal::TableFull.into()))
            }
            // A gap is what our own refusals leave, and a client takes it for lost records.
            (Err(producer_state::Refusal::OutOfOrder { .. }), Some(hindrance)) => Err(hindrance),
            (Err(refusal @ producer_state::Refusal::OutOfOrder { .. }), None) => {
                let followers = self.followers().ok_or(AppendRefusal::NotLeader)?;
                Err(match producers.stored_below(producer, followers.epoch_start()) {
                    Some(below) if below <= self.high_watermark() => AppendRefusal::LongStored,
                    Some(_) => AppendRefusal::LongStoredUncommitted,
                    None if followers.are_in_touch() => refusal.into(),
                    // The missing batches may be with its successor, and librdkafka would give up for good.
                    None => AppendRefusal::OutOfTouch,
                })
            }
            (verdict, _) => Ok(verdict?),
        }
    }

    /// A producer's batch was refused before this replica could judge it, and no later one may overtake it.
    pub fn expect_first(&self, batch: BatchProducer) {
        self.progress.producers.borrow_mut().on_unjudged(batch);
    }

    /// Ties each follower that has no tie yet to the connection that `connect` finds for it.
    pub fn tie_followers(&self, mut connect: impl FnMut(BrokerId) -> Rc<Tie>) {
        if let Role::Leader(followers) = &*self.progress.role.borrow() {
            let mut ties = self.progress.ties.borrow_mut();
            for broker in followers.brokers() {
                if ties.iter().all(|tie| tie.peer != broker) {
                    ties.push(connect(broker));
                }
            }
        }
    }

    pub fn on_follower_place(&self, now: Instant, tie: &Tie, place: Place) {
        if let Some(mut followers) = self.followers_mut().filter(|_| tie.holds()) {
            followers.on_place(now, tie.peer, place, self.log.end());
        }
        self.progress.advance();
    }

    pub fn on_follower_lost(&self, tie: &Tie, is_unfit: bool) {
        if let Some(mut followers) = self.followers_mut().filter(|_| tie.holds()) {
            followers.on_lost(tie.peer, is_unfit);
        }
        self.progress.advance();
    }

    pub fn producers_forgotten_below(&self) -> Offset {
        self.progress.producers.borrow().last_batches().min().unwrap_or(self.log.end())
    }

    /// What every replica is known to hold. Only compaction asks, so other topics spare their followers the news.
    pub fn everywhere(&self) -> Option<Offset> {
        let limit = if self.config().cleanup.compact { self.high_watermark() } else { Offset(0) };
        self.followers().map(|followers| followers.everywhere(limit))
    }

    /// Followers sync the batches below it before they report them.
    pub fn sync_below(&self) -> Offset {
        self.progress.sync_below.get()
    }

    /// Keeps the time of a leader. Returns the ISR to ask the controller for, if it should change.
    pub fn review(
        &self,
        now: Instant,
        lag_max: Duration,
        is_live: impl Fn(BrokerId, Incarnation) -> bool,
    ) -> Option<Proposal> {
        let mut followers = self.followers_mut()?;
        let proposal = followers.review(now, lag_max, (self.high_watermark(), self.log.end()), is_live).cloned();
        self.progress.writers.borrow_mut().review(now, !followers.has_enough());
        drop(followers);
        self.progress.advance();
        let marks = (self.high_watermark(), self.everywhere());
        if self.reviewed.replace(marks) != marks {
            self.progress.ring();
        }
        proposal
    }

    /// Waits until this replica leads, and all that its log holds is committed.
    pub async fn settled(&self) {
        self.progress.changed.until(|| self.is_leader() && self.high_watermark() == self.log.end()).await;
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
        let (log, progress) = (self.log.clone(), self.progress.clone());
        let delete = async move { log.delete_before(offset).await.inspect(|()| progress.on_new_start()) };
        self.progress.commons.host().to_the_end(delete).await.map_err(|_| DeletionRefusal::Unwritable)?;
        Ok(self.start())
    }

    /// Waits until no failover can bring the records below `start` back.
    pub async fn followed_to(&self, start: Offset) -> Result<(), DeletionRefusal> {
        self.progress.changed.until(|| self.followers().is_none_or(|it| it.have_deleted_before(start))).await;
        if self.is_leader() { Ok(()) } else { Err(DeletionRefusal::Deposed) }
    }
}
