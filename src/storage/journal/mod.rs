//! The journal, which merges the small appends of many partitions into one write (group commit).
//!
//! A frame holds the appends that have arrived since the last one. It is copied into the page cache, so an append waits
//! for the disk only if it needs an fsync. The files are numbered slots that are reused. Each use of a slot is a
//! *cycle*, and cycles are numbered in the order in which they start.

mod frame;
mod replay;
mod slots;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::time::Duration;

pub use self::frame::JournalEntry;
use self::frame::{Placement, WriteMode};
pub use self::replay::{decode_cycle, list_files, live_batches, logs_with_entries, read_entries};
use self::slots::{Slot, Slots};
use super::checkpoint::{Checkpoint, SyncedJournalFile};
use super::{Log, LogDir, block_end, log};
use crate::host::{Host, Instant, Mutex, Signal, Slice, at_path, yield_now};
use crate::model::{LeaderEpoch, Offset, PartitionId};
use crate::protocol::record::CheckedBatch;

/// The maximum size of one frame.
const FRAME_BYTES_MAX: usize = 1 << 20;

/// An entry with this leader epoch holds no records. It truncates the log's earlier entries from its base offset on.
const TRUNCATION_EPOCH: LeaderEpoch = LeaderEpoch(-1);

/// A batch waiting to be written to the journal. Their total size is bounded by the requests that the shard has
/// accepted.
pub struct StagedBatch {
    pub log: Weak<Log>,
    pub id: PartitionId,
    pub generation: u32,
    pub batch: CheckedBatch,
    pub base: Offset,
    pub epoch: LeaderEpoch,
    pub sync: bool,
}

impl StagedBatch {
    pub fn truncation(log: &Rc<Log>, generation: u32, end: Offset) -> Self {
        let (id, batch) = (log.id(), CheckedBatch::filler(1));
        Self { log: Rc::downgrade(log), id, generation, batch, base: end, epoch: TRUNCATION_EPOCH, sync: true }
    }

    pub fn is_truncation(&self) -> bool {
        self.epoch == TRUNCATION_EPOCH
    }
}

struct JournalCycle {
    number: u64,
    slot: Slot,
    began: Instant,
    written: Cell<u64>,
    synced: Cell<u64>,
    /// The cycle accepts no more frames.
    sealed: Cell<bool>,
    /// Keeps the logs alive until they are drained, because the cycle may hold the only copy of their batches.
    logs: RefCell<Vec<Rc<Log>>>,
}

impl JournalCycle {
    fn is_synced(&self) -> bool {
        self.synced.get() == self.written.get()
    }
}

pub struct Journal {
    host: Host,
    file_bytes: usize,
    files_max: usize,
    salt: u64,
    staged: RefCell<VecDeque<StagedBatch>>,
    /// The cycles that recovery would replay, oldest first.
    cycles: RefCell<VecDeque<Rc<JournalCycle>>>,
    /// While the previous process's journal is retained as cycle 0, the logs with entries in it.
    retained_logs: RefCell<Option<Vec<Rc<Log>>>>,
    next_cycle: Cell<u64>,
    /// Increases monotonically while the log dir is open.
    written_bytes: Cell<u64>,
    slots: Rc<Slots>,
    /// No cycle can be retired at the moment, so waiting for a slot is pointless.
    stuck: Cell<bool>,
    work: Rc<Signal>,
    /// Linux reports a failed writeback to only one fsync of an open file, so a concurrent one could succeed wrongly.
    fsync_lock: Mutex,
}

impl Journal {
    pub fn new(host: &Host, dir: PathBuf, file_bytes: usize, files_max: usize) -> Self {
        let work = Rc::new(Signal::default());
        Self {
            host: host.clone(),
            file_bytes,
            files_max,
            salt: host.random(),
            staged: RefCell::default(),
            cycles: RefCell::default(),
            retained_logs: RefCell::default(),
            next_cycle: Cell::new(0),
            written_bytes: Cell::new(0),
            slots: Slots::new(host, dir, file_bytes, files_max, work.clone()),
            stuck: Cell::new(false),
            work,
            fsync_lock: Mutex::default(),
        }
    }

    /// Counts the previous process's journal as cycle 0. Until [`Self::resume`], batches go to their segments, because
    /// the checkpoint on disk does not have this journal's salt.
    pub fn suspend(&self) {
        assert_eq!(self.next_cycle.replace(1), 0);
        self.retained_logs.replace(Some(Vec::new()));
    }

    pub fn add_retained_log(&self, log: &Rc<Log>) {
        log.listed.journal_cycle.set(Some(0));
        self.retained_logs.borrow_mut().as_mut().expect("the journal is suspended").push(log.clone());
    }

    pub fn resume(&self) {
        self.retained_logs.take();
    }

    fn is_suspended(&self) -> bool {
        self.retained_logs.borrow().is_some()
    }

    pub fn stage(&self, staged: StagedBatch) {
        self.staged.borrow_mut().push_back(staged);
        self.work.notify();
    }

    /// Drops the staged batches of a log that no longer needs the journal.
    pub fn unstage(&self, log: &Rc<Log>) {
        self.staged.borrow_mut().retain(|staged| staged.log.as_ptr() != Rc::as_ptr(log));
    }

    /// Writes frames until the log dir shuts down.
    pub async fn run(&self, log_dir: &LogDir) {
        let mut entries = Vec::new();
        loop {
            let first = self.staged.borrow().front().map(frame::entry_bytes);
            match first {
                Some(_) if self.is_suspended() => self.divert(),
                Some(bytes) => match self.cycle_with_room(frame::HEADER_BYTES + bytes, log_dir) {
                    Some(cycle) => self.write_frame(&cycle, &mut entries, log_dir).await,
                    None if self.stuck.get() || self.slots.is_short_of_files() => self.divert(),
                    None => self.work.wait().await,
                },
                None if log_dir.is_stopping() => return,
                None => self.work.wait().await,
            }
        }
    }

    /// The size of the largest frame that fits, however it is written.
    fn room_in(&self, cycle: &JournalCycle) -> usize {
        self.file_bytes - block_end(cycle.written.get()) as usize
    }

    fn cycle_with_room(&self, bytes: usize, log_dir: &LogDir) -> Option<Rc<JournalCycle>> {
        if let Some(last) = self.cycles.borrow().back() {
            if !last.sealed.get() && bytes <= self.room_in(last) {
                return Some(last.clone());
            }
            last.sealed.set(true);
        }
        let slot = self.slots.take()?;
        let cycle = Rc::new(JournalCycle {
            number: self.next_cycle.replace(self.next_cycle.get() + 1),
            slot,
            began: self.host.now(),
            written: Cell::new(0),
            synced: Cell::new(0),
            sealed: Cell::new(false),
            logs: RefCell::default(),
        });
        self.cycles.borrow_mut().push_back(cycle.clone());
        log_dir.wake_maintenance();
        Some(cycle)
    }

    /// Sends the staged batches directly to their segments. If the disk is failing, those writes report it.
    fn divert(&self) {
        for staged in self.staged.take() {
            if let Some(log) = staged.log.upgrade() {
                log::on_diverted(&log, &staged);
            }
        }
    }

    async fn write_frame(&self, cycle: &JournalCycle, entries: &mut Vec<StagedBatch>, log_dir: &LogDir) {
        self.take_frame(cycle, entries);
        let result = self.write(cycle, entries).await;
        let mut sync_delay = Duration::MAX;
        for (staged, range) in frame::batch_ranges(entries) {
            let Some(log) = staged.log.upgrade() else { continue };
            sync_delay = sync_delay.min(log.sync_delay());
            match &result {
                Ok(bytes) => log::on_journalled(&log, staged, bytes.slice(range)),
                Err(error) => log::on_journal_failed(&log, staged, error),
            }
        }
        entries.clear();
        log_dir.sync_within(sync_delay);
        // A buffered write does not wait, so a backlog of frames would hold up the shard.
        if !self.staged.borrow().is_empty() {
            yield_now().await;
        }
    }

    /// A frame stays in memory until it is drained. At low throughput a direct one is mostly padding, which would make
    /// the process keep faulting in new pages.
    fn without_padding(&self, padded: Slice, len: usize) -> Slice {
        if len > padded.len() / 2 {
            return padded;
        }
        let mut bare = self.host.allocate(len);
        bare.copy_from_slice(&padded[..len]);
        bare.freeze()
    }

    /// Moves the staged batches that fit into `entries`, and registers their logs with the cycle.
    fn take_frame(&self, cycle: &JournalCycle, entries: &mut Vec<StagedBatch>) {
        let mut room = FRAME_BYTES_MAX.min(self.room_in(cycle)) - frame::HEADER_BYTES;
        let mut staged = self.staged.borrow_mut();
        while let Some(next) = staged.pop_front_if(|next| frame::entry_bytes(next) <= room) {
            room -= frame::entry_bytes(&next);
            let is_new = |log: &Rc<Log>| log.listed.journal_cycle.replace(Some(cycle.number)) != Some(cycle.number);
            cycle.logs.borrow_mut().extend(next.log.upgrade().filter(is_new));
            entries.push(next);
        }
        assert!(!entries.is_empty(), "a batch that is small enough for the journal fits in a frame");
    }

    /// Returns the frame.
    async fn write(&self, cycle: &JournalCycle, entries: &[StagedBatch]) -> io::Result<Slice> {
        let sync = entries.iter().any(|staged| staged.sync);
        // A synchronous direct write is the fastest fsync. But replay stops at a hole, so it makes a frame durable only
        // if all earlier frames are.
        let mode = if sync && self.is_synced() { WriteMode::Direct } else { WriteMode::Buffered };
        let at = cycle.written.get().next_multiple_of(mode.alignment() as u64);
        let skipped = (at - cycle.written.get()) as usize;
        let placement = Placement { salt: self.salt, cycle: cycle.number, mode, skipped };
        let (padded, len) = frame::encode(&self.host, placement, entries);
        let result = match mode {
            WriteMode::Direct => cycle.slot.write_synchronously(at, padded.clone()).await,
            WriteMode::Buffered => cycle.slot.write_buffered(at, &padded),
        };
        if let Err(error) = result {
            if mode == WriteMode::Direct && error.kind() != io::ErrorKind::StorageFull {
                return Err(self.host.on_failed_fsync(&cycle.slot.path, &error).await);
            }
            cycle.sealed.set(true);
            return Err(at_path(&cycle.slot.path)(error));
        }
        let end = at + padded.len() as u64;
        self.written_bytes.update(|sum| sum + end - cycle.written.replace(end));
        if mode == WriteMode::Direct {
            cycle.synced.set(end);
        } else if sync {
            self.sync().await?;
        }
        Ok(self.without_padding(padded, len))
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes.get()
    }

    /// The bytes in the live cycles, and the bytes that can be written before the journal must wait for a drain.
    pub fn held_and_free_bytes(&self) -> (u64, u64) {
        let (cycles, file_bytes) = (self.cycles.borrow(), self.file_bytes as u64);
        let open: u64 =
            cycles.iter().filter(|cycle| !cycle.sealed.get()).map(|cycle| file_bytes - cycle.written.get()).sum();
        (
            cycles.iter().map(|cycle| cycle.written.get()).sum(),
            (self.files_max - cycles.len()) as u64 * file_bytes + open,
        )
    }

    pub fn is_synced(&self) -> bool {
        self.cycles.borrow().iter().all(|cycle| cycle.is_synced())
    }

    /// Fsyncs every written frame.
    pub async fn sync(&self) -> io::Result<()> {
        let _guard = self.fsync_lock.lock().await;
        let unsynced: Vec<_> = self.cycles.borrow().iter().filter(|cycle| !cycle.is_synced()).cloned().collect();
        for cycle in unsynced {
            let written = cycle.written.get();
            cycle.slot.fsync(&self.host).await?;
            cycle.synced.set(cycle.synced.get().max(written));
        }
        Ok(())
    }

    /// Frees the undrained logs, once nothing can drain them any more.
    pub fn drop_logs(&self) {
        self.cycles.take();
        self.retained_logs.take();
    }

    /// When the cycles should be drained to their segments: immediately if over half the slots are in use, otherwise at
    /// `age`.
    pub fn drain_due(&self, age: Duration) -> Option<Instant> {
        if self.is_suspended() {
            return Some(self.host.now());
        }
        let cycles = self.cycles.borrow();
        let oldest = cycles.front()?.began;
        Some(if cycles.len() > self.files_max / 2 { oldest } else { oldest + age })
    }

    /// Seals the current cycle, unless older ones exist. Returns the first cycle that stays open, and the logs with
    /// entries in the cycles before it.
    pub fn seal(&self) -> (u64, Vec<Rc<Log>>) {
        if let Some(logs) = self.retained_logs.borrow().clone() {
            return (self.next_cycle.get(), logs);
        }
        let cycles = self.cycles.borrow();
        if cycles.len() == 1 {
            cycles[0].sealed.set(true);
        }
        let first_cycle =
            cycles.iter().find(|cycle| !cycle.sealed.get()).map_or(self.next_cycle.get(), |open| open.number);
        let mut logs = crate::model::Map::default();
        for cycle in cycles.iter().filter(|cycle| cycle.number < first_cycle) {
            logs.extend(cycle.logs.borrow().iter().map(|log| (log.id(), log.clone())));
        }
        (first_cycle, logs.into_values().collect())
    }

    /// The journal's part of a checkpoint that retires the cycles before `first_cycle`.
    pub fn checkpoint(&self, first_cycle: u64) -> Checkpoint {
        let describe = |cycle: &Rc<JournalCycle>| SyncedJournalFile {
            slot: cycle.slot.number,
            cycle: cycle.number,
            len: cycle.synced.get(),
        };
        let journal = self.cycles.borrow().iter().filter(|cycle| cycle.number >= first_cycle).map(describe).collect();
        Checkpoint { salt: self.salt, first_cycle, journal, logs: Vec::new() }
    }

    /// Frees the slots of the cycles that a durable checkpoint has retired.
    pub fn recycle(&self, first_cycle: u64) {
        let mut cycles = self.cycles.borrow_mut();
        while let Some(cycle) = cycles.pop_front_if(|cycle| cycle.number < first_cycle) {
            self.slots.release(cycle.slot.clone());
        }
    }

    pub fn set_stuck(&self, stuck: bool) {
        self.stuck.set(stuck);
        self.work.notify();
    }
}
