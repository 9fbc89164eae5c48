//! What follows from the fate of a partition's writes.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};

use smallvec::SmallVec;

use super::fsync_barrier::FsyncBarrier;
use super::receipt::{Doubt, Writers};
use super::watch::Watcher;
use super::{Commons, Isolation, Tie};
use crate::host::Event;
use crate::model::{BrokerId, LeaderEpoch, Offset, PartitionId};
use crate::protocol::record::{BatchHeader, Marker};
use crate::replica::isr::Followers;
use crate::replica::producer_state::ProducerTable;
use crate::storage::{Aborted, Ledger, Log};

pub(super) enum Role {
    /// There is no leader, or the replica is on its way out.
    Idle,
    Leader(Followers),
    Follower {
        leader: BrokerId,
        revision: i32,
        is_in_sync: bool,
        /// The leader's, which may be ahead of this log.
        high_watermark: Offset,
    },
}

pub struct Progress {
    id: PartitionId,
    itself: Weak<Self>,
    pub(super) commons: Rc<Commons>,
    /// Unset while the log is recovered.
    pub(super) log: OnceCell<Weak<Log>>,
    pub(super) role: RefCell<Role>,
    pub(super) leader_epoch: Cell<LeaderEpoch>,
    /// The last epoch that gave out offsets and took them back. An (epoch, offset) is assigned once.
    spent_epoch: Cell<Option<LeaderEpoch>>,
    /// The log is being cut, so it neither serves nor takes anything, whatever its role.
    pub(super) is_cutting: Cell<bool>,
    pub(super) producers: RefCell<ProducerTable>,
    pub(super) written: Cell<Offset>,
    /// Counts up for as long as the partition is open.
    pub(super) written_bytes: Cell<u64>,
    pub(super) high_watermark: Cell<Offset>,
    /// Those between the high watermark and `written`.
    pub(super) uncommitted_bytes: Cell<u64>,
    /// Those between the last stable offset and the high watermark.
    pub(super) unstable_bytes: Cell<u64>,
    /// The end of the last batch that every replica was asked to sync.
    pub(super) sync_below: Cell<Offset>,
    pub(super) fsync_barrier: FsyncBarrier,
    /// No replica can supply what is corrupt in this one, which is therefore as fit for the ISR as any.
    pub(super) is_beyond_repair: Cell<bool>,
    pub(super) writers: RefCell<Writers>,
    pub(super) readers: RefCell<Vec<Watcher>>,
    pub(super) ties: RefCell<SmallVec<[Rc<Tie>; 2]>>,
    /// For the few who wait for anything else: it follows every commit, new role and report of a follower.
    pub(super) changed: Event,
}

impl Progress {
    pub fn new(commons: &Rc<Commons>, id: PartitionId, leader_epoch: LeaderEpoch) -> Rc<Self> {
        Rc::new_cyclic(|itself| Self {
            id,
            itself: itself.clone(),
            commons: commons.clone(),
            log: OnceCell::new(),
            role: RefCell::new(Role::Idle),
            leader_epoch: Cell::new(leader_epoch),
            spent_epoch: Cell::new(None),
            is_cutting: Cell::new(false),
            producers: RefCell::new(ProducerTable::new(&commons.producer_entries)),
            written: Cell::default(),
            written_bytes: Cell::new(0),
            high_watermark: Cell::default(),
            uncommitted_bytes: Cell::new(0),
            unstable_bytes: Cell::new(0),
            sync_below: Cell::default(),
            fsync_barrier: FsyncBarrier::default(),
            is_beyond_repair: Cell::new(false),
            writers: RefCell::default(),
            readers: RefCell::default(),
            ties: RefCell::default(),
            changed: Event::default(),
        })
    }

    pub(super) fn has_fresh_epoch(&self) -> bool {
        self.spent_epoch.get() < Some(self.leader_epoch.get())
    }

    pub(super) fn has_leader_role(&self) -> bool {
        matches!(*self.role.borrow(), Role::Leader(_))
    }

    /// Wakes the connections to the other replicas.
    pub(super) fn ring(&self) {
        self.ties.borrow().iter().for_each(|tie| tie.ring());
    }

    pub(super) fn sever(&self, is_over: impl Fn(&Tie) -> bool) {
        let mut ties = self.ties.borrow_mut();
        ties.iter().filter(|tie| is_over(tie)).for_each(|tie| tie.sever());
        ties.retain(|tie| tie.holds());
    }

    /// Has every waiting reader look at the partition again.
    pub(super) fn rouse_readers(&self) {
        self.readers.borrow().iter().for_each(|reader| reader.feed(usize::MAX));
    }

    /// Followers learn of it now, and readers with their next reply.
    pub(super) fn on_new_start(&self) {
        self.ring();
        self.readers.borrow().iter().for_each(|reader| reader.feed(0));
    }

    /// Raises the high watermark as far as it may go, and tells those who wait. Readers are first, because a record's
    /// latency ends with them, and followers last.
    pub(super) fn advance(&self) {
        let (before, written) = (self.high_watermark.get(), self.written.get());
        let (committed, is_leader) = match &*self.role.borrow() {
            _ if self.is_cutting.get() => (before, false),
            Role::Leader(followers) => (followers.committable(self.durable(before, written)).max(before), true),
            Role::Follower { high_watermark, .. } => (written.min(*high_watermark).max(before), false),
            Role::Idle => (before, false),
        };
        if committed > before {
            self.commit(before, committed);
        }
        self.writers.borrow_mut().advance(committed, written);
        // The others learn of it with the next batch or the next review, which spares a message for each commit.
        if committed > before && is_leader {
            self.ties.borrow().iter().filter(|tie| tie.has_readers.get()).for_each(|tie| tie.ring());
        }
        self.changed.notify();
    }

    /// How much of what a leader has `written` may be committed, as far as its own disk goes. If that is held back for
    /// an fsync, it begins one.
    #[inline]
    fn durable(&self, committed: Offset, written: Offset) -> Offset {
        if !self.fsync_barrier.holds_back(committed) {
            return written;
        }
        let Some(log) = self.log.get().and_then(Weak::upgrade) else { return committed };
        let durable = self.fsync_barrier.durable(log.synced(), written);
        if durable < written {
            self.begin_fsync(log);
        }
        durable
    }

    /// Does nothing while one is under way.
    pub(super) fn begin_fsync(&self, log: Rc<Log>) {
        let Some((progress, fsync)) = self.itself.upgrade().zip(self.fsync_barrier.begin_fsync(self.written.get()))
        else {
            return;
        };
        self.commons.add_chore(async move {
            // A log that cannot be synced has failed, and its repair syncs it.
            let is_synced = log.sync_written().await.is_ok();
            progress.fsync_barrier.end_fsync(fsync, is_synced);
            if is_synced {
                progress.advance();
            }
        });
    }

    /// Appends are refused until the controller has given the partition a new leader epoch.
    pub(super) fn renew_epoch(&self) {
        self.spent_epoch.set(Some(self.leader_epoch.get()));
        self.commons.on_epoch_spent(self.id, self.leader_epoch.get());
    }

    /// It may lie below the log's start.
    #[inline]
    pub(super) fn stable(&self) -> Offset {
        let high_watermark = self.high_watermark.get();
        self.producers.borrow().first_unstable().map_or(high_watermark, |first| first.min(high_watermark))
    }

    fn commit(&self, before: Offset, committed: Offset) {
        let stable_before = self.stable();
        self.high_watermark.set(committed);
        self.producers.borrow_mut().on_committed(committed);
        if let Some(log) = self.log.get().and_then(Weak::upgrade) {
            log.commit(committed);
        }
        let bytes = take_share(&self.uncommitted_bytes, before..self.written.get(), committed);
        self.unstable_bytes.update(|sum| sum + bytes as u64);
        let stable_bytes = take_share(&self.unstable_bytes, stable_before..committed, self.stable());
        for reader in &*self.readers.borrow() {
            reader.feed(if reader.isolation() == Isolation::Committed { stable_bytes } else { bytes });
        }
    }
}

/// Takes from the `bytes` of some `offsets` those that lie below `end`, and counts at least one if any offset does. They
/// only decide when a fetch is worth answering, so an even share of them will do.
#[inline]
fn take_share(bytes: &Cell<u64>, offsets: Range<Offset>, end: Offset) -> usize {
    if end <= offsets.start {
        return 0;
    }
    let (all, count) = (bytes.get(), (offsets.end - offsets.start) as u64);
    let share = if end == offsets.end { all } else { all / count * (end - offsets.start) as u64 };
    bytes.set(all - share);
    share.max(1) as usize
}

impl Ledger for Progress {
    fn snapshot(&self) -> Vec<u8> {
        self.producers.borrow().snapshot()
    }

    fn restore(&self, snapshot: &[u8]) -> bool {
        self.producers.borrow_mut().restore(snapshot)
    }

    fn replay(&self, batch: &[u8], committed: Offset) -> Option<Aborted> {
        let header = BatchHeader::view(batch)?;
        let (producer, base, mut producers) = (header.producer()?, header.base_offset(), self.producers.borrow_mut());
        let time = header.append_time().unwrap_or_else(|| self.commons.host().wall_time());
        let Some(marker) = Marker::read(batch) else {
            producers.replay(producer, base, time);
            return None;
        };
        let first = producers.replay_marker(marker, base, time);
        producers.on_committed(committed);
        Aborted::by(marker, first, base)
    }

    fn first_unstable(&self) -> Option<Offset> {
        self.producers.borrow().first_unstable()
    }

    fn cut(&self, end: Offset) -> bool {
        self.producers.borrow_mut().cut(end)
    }

    fn clear(&self) {
        self.producers.borrow_mut().clear();
    }

    fn on_written(&self, end: Offset, bytes: usize) {
        self.producers.borrow_mut().on_written(end);
        self.written.set(end);
        self.written_bytes.update(|sum| sum + bytes as u64);
        self.uncommitted_bytes.update(|sum| sum + bytes as u64);
        if !self.has_leader_role() {
            self.ring();
        }
        self.advance();
    }

    fn on_rolled_back(&self) {
        self.producers.borrow_mut().roll_back();
        self.writers.borrow_mut().doubt_unwritten(Doubt::Unwritable);
        if self.has_leader_role() {
            self.spent_epoch.set(Some(self.leader_epoch.get()));
        } else {
            self.sever(|_| true);
        }
        self.changed.notify();
    }

    fn on_repaired(&self) {
        if !self.has_fresh_epoch() {
            self.commons.on_epoch_spent(self.id, self.leader_epoch.get());
        }
    }

    fn on_damage(&self) {
        self.is_beyond_repair.set(false);
        self.commons.on_corruption(self.id);
        if !self.has_leader_role() {
            self.sever(|_| true);
        }
    }
}
