//! One partition's log: its state, and appending to it.

mod flush;
mod read;
mod recover;
mod repair;
mod snapshot;
mod tail;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use self::tail::{Pending, Tail};
use super::cache::RecentExtents;
use super::checkpoint::Mark;
use super::epochs::Epochs;
use super::index::Index;
use super::journal::Staged;
use super::{Resources, Store, layout};
use crate::config::TopicConfig;
use crate::host::{Host, Instant, Mutex, Slice};
use crate::model::{LeaderEpoch, Offset, PartitionId, Timestamp, TopicName};
use crate::record::{BatchHeader, CheckedBatch};

/// The state that a log's owner derives from its batches. The log tells it what happens to them, and keeps a snapshot
/// of it so that recovery need not read every batch. No call may call back into the log.
pub trait Ledger {
    /// The state after every batch appended so far.
    fn snapshot(&self) -> Vec<u8>;
    /// Returns false, having changed nothing, if it cannot read the bytes.
    fn restore(&self, snapshot: &[u8]) -> bool;
    /// A batch that recovery found after the snapshot.
    fn replay(&self, batch: &BatchHeader);
    /// Everything below `end` is written, and synced where the topic asks for that. It is `bytes` more than before.
    fn on_written(&self, end: Offset, bytes: usize);
    /// A write failed, and the batches that were not written are forgotten. Appends are refused until `on_repaired`.
    fn on_rolled_back(&self);
    fn on_repaired(&self);
}

/// Which log is meant, and whose it is.
pub struct LogSpec {
    pub id: PartitionId,
    pub topic: TopicName,
    pub config: Rc<TopicConfig>,
    /// No batch of the log has a later one.
    pub leader_epoch: LeaderEpoch,
    pub ledger: Rc<dyn Ledger>,
}

pub struct Log {
    id: PartitionId,
    folder: PathBuf,
    config: Rc<TopicConfig>,
    store: Rc<Store>,
    ledger: Rc<dyn Ledger>,
    /// Held by whoever changes the segment files. Consecutive writes share a block, so they must not overlap in time.
    writer: Mutex,
    state: RefCell<State>,
    recent: Rc<RecentExtents>,
    pub(super) listed: Listed,
}

/// Which of the store's lists hold this log, so that it joins each once.
#[derive(Default)]
pub(super) struct Listed {
    pub journal_lap: Cell<Option<u64>>,
    pub unsynced: Cell<bool>,
    /// Since when it has stored bytes that its snapshot does not cover.
    pub unsnapshotted: Cell<Option<Instant>>,
}

struct State {
    /// Raised whenever offsets are taken back. Completions and journal entries of an earlier one are ignored.
    generation: u32,
    /// Set by a failed write, to the room that the repair must find on the disk.
    failed: Option<u64>,
    has_folder: bool,
    closed: Vec<Closed>,
    /// Missing until the first batch is stored, and in the middle of a roll.
    active: Option<Active>,
    tail: Tail,
    epochs: Epochs,
    /// How far the segments are synced.
    synced: Mark,
    /// The end of the last batch that goes past the journal. A task stores the log until it gets there.
    direct_end: Offset,
    storing: bool,
    /// The end of the last such batch that is not synced as it is written.
    lazy_direct_end: Offset,
    /// Counts towards `flush.messages`.
    records_since_sync: u64,
    unsnapshotted_bytes: u64,
}

/// A segment that is complete, synced and indexed on disk.
struct Closed {
    base: Offset,
    /// Known once its index has been seen.
    max_timestamp: Option<Timestamp>,
}

struct Active {
    index: Index,
    /// The time of its first batch, from which `segment.ms` counts.
    first_timestamp: Timestamp,
    /// The length of the file, whose bytes after the last batch are zeros.
    reserved: u64,
}

impl Active {
    fn empty(base: Offset) -> Self {
        Self { index: Index::empty(base), first_timestamp: Timestamp::NONE, reserved: 0 }
    }

    fn push(&mut self, next: Offset, len: usize, max_timestamp: Timestamp, run_bytes: u64) {
        if self.index.size == 0 {
            self.first_timestamp = max_timestamp;
        }
        self.index.push(next, len as u64, max_timestamp, run_bytes);
    }

    fn end(&self) -> Mark {
        Mark { offset: self.index.end, segment: self.index.base, position: self.index.size }
    }
}

impl Log {
    /// A log without records. It gets its folder when its first batch is stored.
    pub fn empty(store: &Rc<Store>, spec: LogSpec) -> Rc<Self> {
        let state = State {
            generation: 0,
            failed: None,
            has_folder: false,
            closed: Vec::new(),
            active: None,
            tail: Tail::at(Offset(0)),
            epochs: Epochs::default(),
            synced: Mark::default(),
            direct_end: Offset(0),
            storing: false,
            lazy_direct_end: Offset(0),
            records_since_sync: 0,
            unsnapshotted_bytes: 0,
        };
        Rc::new(Self {
            id: spec.id,
            folder: store.log_dir().join(layout::partition_folder_name(&spec.topic, spec.id.index)),
            config: spec.config,
            store: store.clone(),
            ledger: spec.ledger,
            writer: Mutex::default(),
            state: RefCell::new(state),
            recent: Rc::default(),
            listed: Listed::default(),
        })
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn is_in(&self, store: &Rc<Store>) -> bool {
        Rc::ptr_eq(&self.store, store)
    }

    pub fn config(&self) -> &TopicConfig {
        &self.config
    }

    pub fn start(&self) -> Offset {
        let state = self.state.borrow();
        let active = state.active.as_ref().map(|active| active.index.base);
        state.closed.first().map(|first| first.base).or(active).unwrap_or(state.tail.stored())
    }

    /// The offset that the next record gets.
    pub fn end(&self) -> Offset {
        self.state.borrow().tail.end()
    }

    pub fn written(&self) -> Offset {
        self.state.borrow().tail.written()
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.at(offset)
    }

    /// The first offset that a later epoch than `epoch` wrote, and the last epoch up to `epoch` that wrote any.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.state.borrow().epochs.end_of(epoch)
    }

    /// False from a failed write until the log has been repaired.
    pub fn is_writable(&self) -> bool {
        self.state.borrow().failed.is_none()
    }

    /// Starts writing the batch, and returns its base offset, which was the log's end. The ledger hears of the outcome.
    pub fn append(self: &Rc<Self>, batch: CheckedBatch, epoch: LeaderEpoch) -> Offset {
        let mut state = self.state.borrow_mut();
        assert!(state.failed.is_none());
        let base = state.tail.end();
        state.epochs.note(epoch, base);
        state.records_since_sync += batch.records().unsigned_abs();
        let sync = state.records_since_sync >= self.config.flush_messages;
        if sync {
            state.records_since_sync = 0;
        }
        // A sync of the journal would not cover earlier batches that are only in the segment.
        let direct = batch.len() >= self.resources().limits.direct_bytes
            || (sync && state.lazy_direct_end > state.synced.offset);
        if !direct {
            let generation = state.generation;
            let log = Rc::downgrade(self);
            self.store.journal().stage(Staged {
                log,
                id: self.id,
                generation,
                batch: batch.clone(),
                base,
                epoch,
                sync,
            });
        }
        state.tail.push(Pending { batch, base, epoch, sync, journalled: None });
        if direct {
            let end = state.tail.end();
            self.store_directly(&mut state, end, sync);
        }
        base
    }

    fn store_directly(self: &Rc<Self>, state: &mut State, end: Offset, sync: bool) {
        state.direct_end = state.direct_end.max(end);
        if !sync {
            state.lazy_direct_end = state.lazy_direct_end.max(end);
        }
        if !std::mem::replace(&mut state.storing, true) {
            self.host().spawn(self.clone().store_direct_batches());
        }
    }

    /// The journal has written the batch.
    pub(super) fn on_journalled(&self, staged: &Staged, bytes: Slice) {
        let mut state = self.state.borrow_mut();
        if staged.generation != state.generation {
            return; // Rolled back since: those offsets may hold other records now.
        }
        let grown = state.tail.on_journalled(staged.base, bytes);
        let written = state.tail.written();
        drop(state);
        if grown > 0 {
            self.ledger.on_written(written, grown);
        }
    }

    /// The journal has no room for the batch, so it goes to the segment, however small it is.
    pub(super) fn on_journal_full(self: &Rc<Self>, staged: &Staged) {
        let mut state = self.state.borrow_mut();
        if staged.generation == state.generation {
            // It may be in the segment already, and then a sync that it asked for has happened.
            self.store_directly(&mut state, staged.base + staged.batch.records(), staged.sync);
        }
    }

    /// How soon after a write its sync must begin.
    pub(super) fn sync_delay(&self) -> Duration {
        Duration::from_millis(self.config.flush_ms)
    }

    pub(super) fn synced(&self) -> Mark {
        self.state.borrow().synced.clone()
    }

    pub(super) fn unsnapshotted_bytes(&self) -> u64 {
        self.state.borrow().unsnapshotted_bytes
    }

    fn resources(&self) -> &Resources {
        self.store.resources()
    }

    fn host(&self) -> &Host {
        &self.resources().host
    }
}
