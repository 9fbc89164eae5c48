//! A partition as a follower: it copies what its leader sends, and cuts what the leader lacks.

use std::io;
use std::rc::Rc;

use super::progress::Role;
use super::{Partition, Receipt, Tie};
use crate::model::{LeaderEpoch, Offset, Timestamp};
use crate::protocol::record::CheckedBatch;

/// Whether a replica follows the leader that asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allegiance {
    Given,
    /// The leader knows of metadata that has yet to arrive here.
    NotYet,
    Over,
}

impl Partition {
    /// If the allegiance is given, `tie` replaces any other.
    pub fn tie_leader(&self, tie: &Rc<Tie>, epoch: LeaderEpoch, leaders_revision: i32) -> Allegiance {
        match *self.progress.role.borrow() {
            _ if self.leader_epoch() < epoch => return Allegiance::NotYet,
            Role::Follower { leader, revision, .. } if leader == tie.peer && self.leader_epoch() == epoch => {
                // One of the revisions between may take this replica away, and with it what it would report.
                if revision < leaders_revision {
                    return Allegiance::NotYet;
                }
            }
            _ => return Allegiance::Over,
        }
        self.progress.sever(|_| true);
        self.progress.ties.borrow_mut().push(tie.clone());
        Allegiance::Given
    }

    pub fn untie(&self, tie: &Tie) {
        self.progress.sever(|other| std::ptr::eq(other, tie));
        if !self.serves_readers() {
            self.progress.rouse_readers();
        }
    }

    /// Whether no write and no cut is under way. The leader's tie is rung when one ends.
    pub fn is_at_rest(&self) -> bool {
        !self.progress.is_cutting.get() && self.log.written() == self.log.end()
    }

    pub fn on_reader(&self) {
        if !self.has_readers.replace(true) {
            self.progress.ring();
        }
    }

    pub fn has_readers(&self) -> bool {
        self.has_readers.get()
    }

    pub fn written_bytes(&self) -> u64 {
        self.progress.written_bytes.get()
    }

    /// Appends the batch that comes next in the leader's log. The receipt keeps its memory charged until it is written.
    pub fn copy(&self, batch: CheckedBatch, epoch: LeaderEpoch, time: Timestamp, receipt: &Rc<Receipt>) {
        let (progress, base) = (&self.progress, self.log.end());
        assert!(!progress.has_leader_role() && !progress.is_cutting.get());
        if let Some(marker) = batch.marker() {
            self.note_marker(marker, time);
        } else if let Some(producer) = batch.producer() {
            progress.producers.borrow_mut().on_appended(producer, base, time);
        }
        let end = base + batch.records();
        self.log.append(batch, epoch, base < progress.sync_below.get());
        progress.writers.borrow_mut().add(end, (self.high_watermark(), progress.written.get()), receipt, 0);
    }

    /// The leader wants the batches below `offset` synced. It says so before it sends them.
    pub fn follow_syncs(&self, offset: Offset) {
        self.progress.sync_below.set(offset);
    }

    /// Only for a log that has been matched with the leader's.
    pub fn on_leaders_marks(&self, everywhere: Offset, committed: Offset) {
        if let Role::Follower { high_watermark, .. } = &mut *self.progress.role.borrow_mut() {
            *high_watermark = committed;
        }
        self.log.set_replicated(everywhere);
        self.progress.advance();
    }

    /// Deletes what the leader has deleted, once it is committed here. The leader's tie is rung when that is done.
    pub fn follow_start(self: &Rc<Self>, start: Offset) {
        if self.start() < start && start <= self.high_watermark() && !self.is_trimming.replace(true) {
            let partition = self.clone();
            self.progress.commons.add_chore(async move {
                let may = start <= partition.high_watermark() && !partition.progress.is_cutting.get();
                let has_failed = may && partition.log.follow_start(start).await.is_err();
                partition.is_trimming.set(false);
                if has_failed {
                    partition.progress.sever(|_| !partition.is_elected())
                } else {
                    partition.progress.on_new_start()
                }
            });
        }
    }

    /// `None` while it is being moved, since a crash could still take it back.
    pub fn recorded_start(&self) -> Option<Offset> {
        (!self.is_trimming.get()).then(|| self.start())
    }

    /// An in-sync replica can be elected at any moment, so it gives up nothing that it knows to be committed.
    fn may_end_at(&self, end: Offset) -> bool {
        end >= self.high_watermark() || !matches!(*self.progress.role.borrow(), Role::Follower { is_in_sync: true, .. })
    }

    /// Begins to drop the records from `end` on, and those of epochs after `epoch`. Returns false if it will not.
    pub fn cut(self: &Rc<Self>, epoch: LeaderEpoch, end: Offset) -> bool {
        let end = self.log.end_of_epoch(epoch).map_or(self.log.end(), |(_, its_end)| its_end).min(end);
        if !self.may_end_at(end) {
            return false;
        }
        if end < self.high_watermark() && self.log.damage().is_none() {
            let (name, committed) = (self.log.folder().display(), self.high_watermark());
            tracing::warn!("{name} drops committed records from {end} to {committed}, which its leader lacks");
        }
        self.reshape(async move |partition| partition.log.truncate(end).await);
        true
    }

    /// Begins to drop every record, and to go on from `start`. Returns false if it will not.
    pub fn restart_at(self: &Rc<Self>, start: Offset, tombstones_gone_below: Offset) -> bool {
        let may = self.may_end_at(start);
        if may {
            self.reshape(async move |partition| partition.log.restart_at(start, tombstones_gone_below).await);
        }
        may
    }

    pub(super) fn reshape(self: &Rc<Self>, work: impl AsyncFnOnce(&Self) -> io::Result<()> + 'static) {
        assert!(!self.progress.is_cutting.replace(true));
        self.progress.rouse_readers();
        let partition = self.clone();
        self.progress.commons.add_chore(async move {
            let log = &partition.log;
            partition.progress.changed.until(|| log.written() == log.end()).await;
            if let Err(error) = work(&partition).await {
                tracing::warn!("{} cannot be brought in line with the other replicas: {error}", log.folder().display());
            }
            partition.on_reshaped();
        });
    }

    fn on_reshaped(&self) {
        let progress = &self.progress;
        progress.is_cutting.set(false);
        self.read_marks();
        match &mut *progress.role.borrow_mut() {
            Role::Leader(followers) => followers.begin_at(self.log.end()),
            Role::Follower { high_watermark, .. } => *high_watermark = Offset(0),
            Role::Idle => {}
        }
        progress.advance();
        progress.ring();
    }
}
