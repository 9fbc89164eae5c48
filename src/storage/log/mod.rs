//! One partition's log: its state, and appending to it.

mod compact;
mod cut;
mod flush;
mod gate;
mod life;
mod load;
mod read;
mod recover;
mod repair;
mod replica;
mod retain;
mod search;
mod snapshot;
mod swap;
mod tail;
mod truncate;
mod walk;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use self::cut::Unfinished;
use self::gate::{Gate, Shut};
use self::life::Life;
pub(super) use self::snapshot::LogIdentity;
use self::snapshot::Trimmed;
use self::tail::{Pending, Tail};
use super::cache::RecentExtents;
use super::checkpoint::{Known, Mark};
use super::epochs::Epochs;
use super::index::Index;
use super::journal::Staged;
use super::tenancy::{Lease, Serial};
use super::{Resources, Store, layout};
use crate::config::TopicConfig;
use crate::host::{Guard, Host, Instant, Mutex, Signal, Slice};
use crate::model::{LeaderEpoch, Offset, PartitionId, Timestamp, TopicName};
use crate::record::{BatchHeader, CheckedBatch};

/// The state that a log's owner derives from its batches. The log tells it what happens to them, and keeps a snapshot
/// of it so that recovery need not read every batch. Only `on_written` may call back into the log: to `commit`, to
/// `set_replicated`, and to look at it.
pub trait Ledger {
    /// The state after every batch appended so far.
    fn snapshot(&self) -> Vec<u8>;
    /// Returns false, having changed nothing, if it cannot read the bytes.
    fn restore(&self, snapshot: &[u8]) -> bool;
    /// A batch that recovery found after the snapshot.
    fn replay(&self, batch: &BatchHeader);
    /// Takes back the batches from `end` on. If it returns false, the log rebuilds it by `restore` or `clear`, and `replay`.
    fn cut(&self, end: Offset) -> bool;
    /// Back to the state before any batch.
    fn clear(&self);
    /// Everything below `end` is written, and synced where the topic asks for that. It is `bytes` more than before.
    fn on_written(&self, end: Offset, bytes: usize);
    /// A write failed, and the batches that were not written are forgotten. Appends are refused until `on_repaired`.
    fn on_rolled_back(&self);
    fn on_repaired(&self);
    /// [`Log::damage`] has been `None` until now.
    fn on_damage(&self);
}

/// Which log is meant, and whose it is.
#[derive(Clone)]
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
    serial: Serial,
    folder: PathBuf,
    config: RefCell<Rc<TopicConfig>>,
    store: Rc<Store>,
    ledger: Rc<dyn Ledger>,
    /// Held by whoever changes the segment files. Consecutive writes share a block, so they must not overlap in time.
    writer: Mutex,
    /// Held while closed segments are removed or replaced. Locks are taken in this order: `housework`, `snapshotting`,
    /// `gate`, `writer`.
    housework: Mutex,
    snapshotting: Mutex,
    gate: Gate,
    state: RefCell<State>,
    recent: Rc<RecentExtents>,
    /// The journal is done with the entry that a truncation gave it, for better or worse.
    cut_ended: Signal,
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
    /// Raised when a write fails or a segment is cut. Completions of an earlier one are ignored.
    generation: u32,
    /// The one that `partition.meta` gets, after which journal entries and marks of an earlier one are ignored. It lags
    /// while those are still needed.
    kept_generation: u32,
    /// Counts truncations, and `stored_cuts` those among them that the segments or the ledger may have felt.
    truncations: u64,
    stored_cuts: u64,
    /// A truncation that has happened in memory, and not yet on the disk.
    unfinished: Option<Unfinished>,
    /// Set by a failed write, to the room that the repair must find on the disk.
    failed: Option<u64>,
    life: Life,
    /// Without it nothing of the log may reach the disk.
    lease: Option<Lease>,
    folder: Folder,
    trimmed: Trimmed,
    /// The segment in which the snapshot on disk ends. Recovery needs nothing of those before it.
    snapshot_segment: Offset,
    /// No snapshot on disk covers a batch from here on.
    snapshot_end: Offset,
    closed: Vec<Closed>,
    /// Missing until the first batch is stored, and in the middle of a roll.
    active: Option<Active>,
    tail: Tail,
    epochs: Epochs,
    /// The high watermark. Retention and compaction stay below it.
    committed: Offset,
    /// Every replica has the records below it.
    replicated: Offset,
    /// The ledger has the batches below it from the disk, and so cannot say what a cut among them would uncover.
    /// Compaction waits until they are committed.
    replayed_end: Offset,
    damage: Option<Offset>,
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

impl State {
    fn stored_bytes(&self) -> u64 {
        self.closed.iter().map(|closed| closed.size).chain(self.active.iter().map(|active| active.index.size)).sum()
    }

    /// Where the segments begin, which the log's start may lie beyond.
    fn first_stored(&self) -> Offset {
        let active = self.active.as_ref().map(|active| active.index.base);
        self.closed.first().map(|first| first.base).or(active).unwrap_or(self.tail.stored())
    }

    fn start(&self) -> Offset {
        self.first_stored().max(self.trimmed.start)
    }

    fn committed(&self) -> Offset {
        self.committed.max(self.start())
    }

    fn known(&self, log: PartitionId) -> Known {
        if let Some(unfinished) = &self.unfinished {
            return unfinished.before.clone();
        }
        let mark = self.synced.clone();
        let (committed, start) = (self.committed.min(mark.offset), self.trimmed.start.min(mark.offset));
        Known { log, generation: self.kept_generation, mark, committed, start }
    }

    /// The base of the segment after the `nth` closed one.
    fn end_of_closed(&self, nth: usize) -> Offset {
        let active = || self.active.as_ref().map_or(self.tail.stored(), |active| active.index.base);
        self.closed.get(nth + 1).map_or_else(active, |next| next.base)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Folder {
    /// A folder of that name may still be a deleted topic's.
    Missing,
    /// Made by this log, and not yet known to be durable.
    Claimed,
    Ready,
}

/// A segment that is complete, synced and indexed on disk.
struct Closed {
    base: Offset,
    size: u64,
    /// Known once its index has been seen.
    summary: Option<Summary>,
}

#[derive(Clone, Copy)]
struct Summary {
    first_timestamp: Timestamp,
    max_timestamp: Timestamp,
    offset_sum: i64,
    /// From when the segment's age counts. If no record has a time, that is when we first saw its index.
    aged_from: Timestamp,
}

impl Summary {
    fn of(index: &Index, now: Timestamp) -> Self {
        let max_timestamp = index.max_timestamp();
        let aged_from = if max_timestamp == Timestamp::NONE && index.size > 0 { now } else { max_timestamp };
        Self { first_timestamp: index.first_timestamp, max_timestamp, offset_sum: index.offset_sum(), aged_from }
    }
}

impl Closed {
    fn new(index: &Index, now: Timestamp) -> Self {
        Self { base: index.base, size: index.size, summary: Some(Summary::of(index, now)) }
    }

    fn summary(&self) -> Summary {
        self.summary.expect("the caller has had the segments summarised")
    }
}

struct Active {
    index: Index,
    /// The length of the file, whose bytes after the last batch are zeros.
    reserved: u64,
}

impl Active {
    fn empty(base: Offset) -> Self {
        Self { index: Index::empty(base), reserved: 0 }
    }

    fn end(&self) -> Mark {
        self.index.end_mark()
    }
}

impl Log {
    /// A log without records. It gets its folder when its first batch is stored.
    pub fn empty(store: &Rc<Store>, spec: LogSpec) -> Rc<Self> {
        let tenancy = &store.resources().limits.tenancy;
        let state = State {
            generation: 0,
            kept_generation: 0,
            truncations: 0,
            stored_cuts: 0,
            unfinished: None,
            failed: None,
            life: Life::Open,
            lease: tenancy.lease_vacant(spec.id),
            folder: Folder::Missing,
            trimmed: Trimmed::default(),
            snapshot_segment: Offset(0),
            snapshot_end: Offset(0),
            closed: Vec::new(),
            active: None,
            tail: Tail::at(Offset(0)),
            epochs: Epochs::default(),
            committed: Offset(0),
            replicated: Offset(0),
            replayed_end: Offset(0),
            damage: None,
            synced: Mark::default(),
            direct_end: Offset(0),
            storing: false,
            lazy_direct_end: Offset(0),
            records_since_sync: 0,
            unsnapshotted_bytes: 0,
        };
        Rc::new(Self {
            id: spec.id,
            serial: tenancy.next_serial(),
            folder: store.log_dir().join(layout::partition_folder_name(&spec.topic, spec.id.index)),
            config: RefCell::new(spec.config),
            store: store.clone(),
            ledger: spec.ledger,
            writer: Mutex::default(),
            housework: Mutex::default(),
            snapshotting: Mutex::default(),
            gate: Gate::default(),
            state: RefCell::new(state),
            recent: Rc::default(),
            cut_ended: Signal::default(),
            listed: Listed::default(),
        })
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn is_in(&self, store: &Rc<Store>) -> bool {
        Rc::ptr_eq(&self.store, store)
    }

    pub fn config(&self) -> Rc<TopicConfig> {
        self.config.borrow().clone()
    }

    /// It counts from the next append, write or cleanup on.
    pub fn configure(&self, config: &Rc<TopicConfig>) {
        self.config.replace(config.clone());
    }

    /// The bytes of its written batches.
    pub fn size(&self) -> u64 {
        let state = self.state.borrow();
        let journalled = state.tail.batches().take_while(|batch| batch.next() <= state.tail.written());
        state.stored_bytes() + journalled.map(|batch| batch.len() as u64).sum::<u64>()
    }

    pub fn start(&self) -> Offset {
        self.state.borrow().start()
    }

    /// The offset that the next record gets.
    pub fn end(&self) -> Offset {
        self.state.borrow().tail.end()
    }

    pub fn written(&self) -> Offset {
        self.state.borrow().tail.written()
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
        let sync = state.records_since_sync >= self.config.borrow().flush_messages;
        if sync {
            state.records_since_sync = 0;
        }
        // A sync of the journal would not cover earlier batches that are only in the segment. And it is on the way to
        // its first segment that a log waits for its lease.
        let direct = batch.len() >= self.resources().limits.direct_bytes
            || (sync && state.lazy_direct_end > state.synced.offset)
            || state.lease.is_none();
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
        if staged.is_cut() {
            return self.cut_ended.raise();
        }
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
        if staged.is_cut() {
            return self.on_journal_failed(staged, &std::io::Error::other("the journal has no room"));
        }
        let mut state = self.state.borrow_mut();
        if staged.generation == state.generation {
            // It may be in the segment already, and then a sync that it asked for has happened.
            self.store_directly(&mut state, staged.base + staged.batch.records(), staged.sync);
        }
    }

    /// How soon after a write its sync must begin.
    pub(super) fn sync_delay(&self) -> Duration {
        Duration::from_millis(self.config.borrow().flush_ms)
    }

    pub(super) fn serial(&self) -> Serial {
        self.serial
    }

    pub(super) fn known(&self) -> Known {
        self.state.borrow().known(self.id)
    }

    /// Keeps out everything that reads or changes the log's files.
    async fn lock_all(&self) -> (Guard<'_>, Guard<'_>, Shut<'_>, Guard<'_>) {
        (self.housework.lock().await, self.snapshotting.lock().await, self.gate.shut().await, self.writer.lock().await)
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
