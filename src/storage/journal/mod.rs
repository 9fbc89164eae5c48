//! The journal, which turns the small appends of many partitions into one write.
//!
//! One group is written at a time, and what arrives meanwhile forms the next. The files are numbered slots that are
//! used over and over; each use is a *lap*, and laps are numbered in the order in which they begin.

mod group;
mod replay;
mod slots;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::time::Duration;

pub use self::group::Entry;
pub use self::replay::{in_effect, lap_in, read_entries};
use self::slots::{Slot, Slots};
use super::checkpoint::{Checkpoint, SyncedJournalFile};
use super::{Log, Store};
use crate::host::{Host, Instant, Signal, Slice, at_path};
use crate::model::{LeaderEpoch, Offset, PartitionId};
use crate::protocol::record::CheckedBatch;

/// The most that one write gathers.
const GROUP_BYTES_MAX: usize = 1 << 20;
/// A log that has the journal to itself twice running goes past it with this fraction of what any batch needs to.
const HOT_DIVISOR: usize = 4;

/// An entry with this leader epoch holds no records. It takes back the log's earlier entries from its base offset on.
const CUT: LeaderEpoch = LeaderEpoch(-1);

/// A batch on its way into the journal. Their total is bounded by the requests that a shard has accepted.
pub struct Staged {
    pub log: Weak<Log>,
    pub id: PartitionId,
    pub generation: u32,
    pub batch: CheckedBatch,
    pub base: Offset,
    pub epoch: LeaderEpoch,
    pub sync: bool,
}

impl Staged {
    pub fn cut(log: &Rc<Log>, generation: u32, end: Offset) -> Self {
        let (id, batch) = (log.id(), CheckedBatch::filler(1));
        Self { log: Rc::downgrade(log), id, generation, batch, base: end, epoch: CUT, sync: true }
    }

    pub fn is_cut(&self) -> bool {
        self.epoch == CUT
    }
}

struct Lap {
    number: u64,
    slot: Slot,
    began: Instant,
    written: Cell<u64>,
    synced: Cell<u64>,
    /// Takes no more groups.
    sealed: Cell<bool>,
    /// They stay alive until they are drained, because the lap may hold the only copy of their batches.
    logs: RefCell<Vec<Rc<Log>>>,
}

impl Lap {
    fn is_synced(&self) -> bool {
        self.synced.get() == self.written.get()
    }
}

pub struct Journal {
    host: Host,
    file_bytes: usize,
    files_max: usize,
    salt: u64,
    staged: RefCell<VecDeque<Staged>>,
    /// The laps that would replay, oldest first.
    laps: RefCell<VecDeque<Rc<Lap>>>,
    next_lap: Cell<u64>,
    /// Counts up for as long as the store runs.
    written_bytes: Cell<u64>,
    slots: Rc<Slots>,
    /// No lap can be retired for now, so it is no use waiting for a slot.
    stuck: Cell<bool>,
    work: Rc<Signal>,
}

impl Journal {
    pub fn new(host: &Host, folder: PathBuf, file_bytes: usize, files_max: usize) -> Self {
        let work = Rc::new(Signal::default());
        Self {
            host: host.clone(),
            file_bytes,
            files_max,
            salt: host.random(),
            staged: RefCell::default(),
            laps: RefCell::default(),
            next_lap: Cell::new(0),
            written_bytes: Cell::new(0),
            slots: Slots::new(host, folder, file_bytes, files_max, work.clone()),
            stuck: Cell::new(false),
            work,
        }
    }

    pub fn stage(&self, staged: Staged) {
        self.staged.borrow_mut().push_back(staged);
        self.work.raise();
    }

    /// Drops what is staged for a log that needs the journal no more.
    pub fn unstage(&self, log: &Rc<Log>) {
        self.staged.borrow_mut().retain(|staged| staged.log.as_ptr() != Rc::as_ptr(log));
    }

    /// Writes groups until the store stops.
    pub async fn run(&self, store: &Store) {
        let (mut entries, mut last_lone) = (Vec::new(), None);
        loop {
            let first = self.staged.borrow().front().map(group::entry_bytes);
            let lone = self.lone_log(store.resources().limits.direct_bytes / HOT_DIVISOR);
            match first {
                Some(_) if lone.is_some() && lone == last_lone => self.divert(),
                Some(bytes) => match self.lap_with_room(group::HEADER_BYTES + bytes, store) {
                    Some(lap) => {
                        last_lone = lone;
                        self.write_group(&lap, &mut entries, store).await;
                    }
                    None if self.stuck.get() || self.slots.are_short() => self.divert(),
                    None => self.work.wait().await,
                },
                None if store.is_stopping() => return,
                None => self.work.wait().await,
            }
        }
    }

    /// The log that has all that is staged, if that is so much that to write it twice costs more than a shared write could
    /// save. A sync is cheaper in the journal.
    fn lone_log(&self, bytes_min: usize) -> Option<PartitionId> {
        let staged = self.staged.borrow();
        let first = staged.front()?;
        let is_alone = staged.iter().all(|it| !it.sync && it.log.ptr_eq(&first.log));
        (is_alone && staged.iter().map(|it| it.batch.len()).sum::<usize>() >= bytes_min).then_some(first.id)
    }

    fn lap_with_room(&self, bytes: usize, store: &Store) -> Option<Rc<Lap>> {
        if let Some(last) = self.laps.borrow().back() {
            if !last.sealed.get() && last.written.get() as usize + bytes <= self.file_bytes {
                return Some(last.clone());
            }
            last.sealed.set(true);
        }
        let slot = self.slots.take()?;
        let lap = Rc::new(Lap {
            number: self.next_lap.replace(self.next_lap.get() + 1),
            slot,
            began: self.host.now(),
            written: Cell::new(0),
            synced: Cell::new(0),
            sealed: Cell::new(false),
            logs: RefCell::default(),
        });
        self.laps.borrow_mut().push_back(lap.clone());
        store.wake_upkeep();
        Some(lap)
    }

    /// Sends what is staged to the segments instead. If the disk is in trouble, they report it.
    fn divert(&self) {
        for staged in self.staged.take() {
            if let Some(log) = staged.log.upgrade() {
                log.on_diverted(&staged);
            }
        }
    }

    async fn write_group(&self, lap: &Lap, entries: &mut Vec<Staged>, store: &Store) {
        self.take_group(lap, entries);
        let (padded, len) = group::encode(&self.host, self.salt, lap.number, entries);
        let outcome = self.write(lap, padded.clone(), entries.iter().any(|staged| staged.sync)).await;
        self.written_bytes.update(|sum| sum + padded.len() as u64);
        store.on_disk_write(padded.len() as u64);
        let bytes = self.without_padding(padded, len);
        let mut sync_delay = Duration::MAX;
        for (staged, place) in group::places(entries) {
            let Some(log) = staged.log.upgrade() else { continue };
            sync_delay = sync_delay.min(log.sync_delay());
            match &outcome {
                Ok(()) => log.on_journalled(staged, bytes.slice(place)),
                Err(error) => log.on_journal_failed(staged, error),
            }
        }
        entries.clear();
        store.sync_within(sync_delay);
    }

    /// A group stays in memory until it is drained. At a low rate most of it is padding, for which the process would
    /// keep faulting in fresh pages.
    fn without_padding(&self, padded: Slice, len: usize) -> Slice {
        if len > padded.len() / 2 {
            return padded;
        }
        let mut bare = self.host.allocate(len);
        bare.copy_from_slice(&padded[..len]);
        bare.freeze()
    }

    /// Moves the staged batches that fit into `entries`, and binds their logs to the lap.
    fn take_group(&self, lap: &Lap, entries: &mut Vec<Staged>) {
        let mut room = GROUP_BYTES_MAX.min(self.file_bytes - lap.written.get() as usize) - group::HEADER_BYTES;
        let mut staged = self.staged.borrow_mut();
        while let Some(next) = staged.pop_front_if(|next| group::entry_bytes(next) <= room) {
            room -= group::entry_bytes(&next);
            let is_new = |log: &Rc<Log>| log.listed.journal_lap.replace(Some(lap.number)) != Some(lap.number);
            lap.logs.borrow_mut().extend(next.log.upgrade().filter(is_new));
            entries.push(next);
        }
        assert!(!entries.is_empty(), "a batch that is small enough for the journal fits in a group");
    }

    async fn write(&self, lap: &Lap, bytes: Slice, sync: bool) -> io::Result<()> {
        // Replay stops at a hole, so a synced group is only as good as the groups before it.
        let in_one_step = sync && self.is_synced();
        let end = lap.written.get() + bytes.len() as u64;
        let file = if in_one_step { &lap.slot.syncing_file } else { &lap.slot.file };
        if let Err(error) = file.write(lap.written.get(), bytes).await {
            if in_one_step && error.kind() != io::ErrorKind::StorageFull {
                return self.host.halt_after_failed_fsync(&lap.slot.path, error).await;
            }
            lap.sealed.set(true);
            return Err(at_path(&lap.slot.path)(error));
        }
        lap.written.set(end);
        if in_one_step {
            lap.synced.set(end);
        } else if sync {
            self.sync().await;
        }
        Ok(())
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes.get()
    }

    /// What its laps hold, and what it can take before it must wait for a drain.
    pub fn held_and_free_bytes(&self) -> (u64, u64) {
        let (laps, file_bytes) = (self.laps.borrow(), self.file_bytes as u64);
        let open: u64 = laps.iter().filter(|lap| !lap.sealed.get()).map(|lap| file_bytes - lap.written.get()).sum();
        (laps.iter().map(|lap| lap.written.get()).sum(), (self.files_max - laps.len()) as u64 * file_bytes + open)
    }

    pub fn is_synced(&self) -> bool {
        self.laps.borrow().iter().all(|lap| lap.is_synced())
    }

    /// Syncs every group that is written.
    pub async fn sync(&self) {
        let unsynced: Vec<_> = self.laps.borrow().iter().filter(|lap| !lap.is_synced()).cloned().collect();
        for lap in unsynced {
            let written = lap.written.get();
            self.host.sync_file(&*lap.slot.file, &lap.slot.path).await;
            lap.synced.set(lap.synced.get().max(written));
        }
    }

    #[cfg(test)]
    pub fn forget_logs(&self) {
        self.laps.take();
    }

    /// When the laps should be drained into their segments: at once if half the slots are full, else at `age`.
    pub fn drain_due(&self, age: Duration) -> Option<Instant> {
        let laps = self.laps.borrow();
        let oldest = laps.front()?.began;
        Some(if laps.len() > self.files_max / 2 { oldest } else { oldest + age })
    }

    /// Ends the current lap, or leaves it going if older ones exist. Returns the first lap that goes on, and the logs
    /// with entries in those before it.
    pub fn seal(&self) -> (u64, Vec<Rc<Log>>) {
        let laps = self.laps.borrow();
        if laps.len() == 1 {
            laps[0].sealed.set(true);
        }
        let first_lap = laps.iter().find(|lap| !lap.sealed.get()).map_or(self.next_lap.get(), |open| open.number);
        let mut logs = crate::model::Map::default();
        for lap in laps.iter().filter(|lap| lap.number < first_lap) {
            logs.extend(lap.logs.borrow().iter().map(|log| (log.id(), log.clone())));
        }
        (first_lap, logs.into_values().collect())
    }

    /// The journal's part of a checkpoint that retires the laps before `first_lap`.
    pub fn checkpoint(&self, first_lap: u64) -> Checkpoint {
        let describe =
            |lap: &Rc<Lap>| SyncedJournalFile { slot: lap.slot.number, lap: lap.number, len: lap.synced.get() };
        let journal = self.laps.borrow().iter().filter(|lap| lap.number >= first_lap).map(describe).collect();
        Checkpoint { salt: self.salt, first_lap, journal, logs: Vec::new() }
    }

    /// Frees the slots of the laps that a durable checkpoint has retired.
    pub fn recycle(&self, first_lap: u64) {
        let mut laps = self.laps.borrow_mut();
        while let Some(lap) = laps.pop_front_if(|lap| lap.number < first_lap) {
            self.slots.give_back(lap.slot.clone());
        }
    }

    pub fn set_stuck(&self, stuck: bool) {
        self.stuck.set(stuck);
        self.work.raise();
    }
}
