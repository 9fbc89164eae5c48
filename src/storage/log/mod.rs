//! One partition's log, and appending to it.

mod aborted;
mod compact;
mod cut;
mod flush;
mod gate;
mod life;
mod load;
mod read;
mod recover;
mod repair;
mod replay;
mod replica;
mod retain;
mod scrub;
mod search;
mod segment_repair;
mod snapshot;
mod start_marker;
mod state;
mod swap;
mod tail;
mod truncate;
mod walk;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use self::gate::{Gate, Shut};
pub use self::segment_repair::{RepairError, RepairSource};
pub(super) use self::snapshot::LogIdentity;
#[cfg(test)]
pub(super) use self::snapshot::Snapshot;
use self::state::{Active, Closed, Folder, State, Summary};
use self::tail::Pending;
use super::aborts::Aborted;
use super::cache::RecentExtents;
use super::checkpoint::Known;
use super::journal::Staged;
use super::tenancy::Serial;
use super::{Resources, Store, layout};
use crate::config::TopicConfig;
use crate::host::{Guard, Host, Instant, Mutex, Signal, Slice};
use crate::model::{LeaderEpoch, Offset, PartitionId, TopicName};
use crate::protocol::record::CheckedBatch;

/// The state that a log's owner derives from its batches. The log tells it what happens to them, and keeps a snapshot
/// of it so that recovery need not read every batch. Only `on_written` may call back into the log: to `commit`, to
/// `set_replicated`, and to look at it.
pub trait Ledger {
    /// The state after every batch appended so far.
    fn snapshot(&self) -> Vec<u8>;
    /// Returns false, having changed nothing, if it cannot read the bytes.
    fn restore(&self, snapshot: &[u8]) -> bool;
    /// A batch that recovery found after the snapshot, in a log that is known to be `committed` that far. Returns the
    /// transaction that it aborts.
    fn replay(&self, batch: &[u8], committed: Offset) -> Option<Aborted>;
    /// Where the oldest transaction begins whose outcome is not committed. Compaction stays below it.
    fn first_unstable(&self) -> Option<Offset>;
    /// Takes back the batches from `end` on. If it returns false, the log rebuilds it by `restore` or `clear`, and `replay`.
    fn cut(&self, end: Offset) -> bool;
    /// Back to the state before any batch.
    fn clear(&self);
    /// Everything below `end` is written, and synced where the topic asks for that. It is `bytes` more than before.
    fn on_written(&self, end: Offset, bytes: usize);
    /// A write failed, and the batches that were not written are forgotten. Appends are refused until `on_repaired`.
    fn on_rolled_back(&self);
    fn on_repaired(&self);
    /// Corruption has been found that was not known yet.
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

impl Log {
    /// A log without records. It gets its folder when its first batch is stored.
    pub fn empty(store: &Rc<Store>, spec: LogSpec) -> Rc<Self> {
        let tenancy = &store.resources().limits.tenancy;
        let state = State::empty(tenancy.lease_vacant(spec.id));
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
    /// With `must_sync` the batch counts as written only once the log is synced that far, whatever the topic says.
    pub fn append(self: &Rc<Self>, batch: CheckedBatch, epoch: LeaderEpoch, must_sync: bool) -> Offset {
        let mut state = self.state.borrow_mut();
        assert!(state.failed.is_none());
        let base = state.tail.end();
        state.epochs.note(epoch, base);
        state.records_since_sync += batch.records().unsigned_abs();
        let sync = must_sync || state.records_since_sync >= self.config.borrow().flush_messages;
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

    /// The journal does not take the batch, so it goes to the segment, however small it is.
    pub(super) fn on_diverted(self: &Rc<Self>, staged: &Staged) {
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
