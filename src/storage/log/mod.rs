//! One partition's log. Kafka's counterpart is `UnifiedLog`.
//!
//! [`Log`] is a facade. Its in-memory parts are in [`state`] and [`watermarks`], and its file operations in
//! [`partition_dir`]. Every other module is one job, which orders those operations and takes the [`locks`] it needs.

mod aborted;
mod append;
mod compact;
mod failure;
mod future_log;
mod identity;
mod lifecycle;
mod listener;
mod locks;
mod partition_dir;
mod preallocation;
mod read;
mod recover;
mod replay;
mod report;
mod retention;
mod scrub;
mod search;
mod segment_lock;
mod segment_reader;
mod segment_repair;
mod segment_scan;
mod snapshot;
mod start_marker;
mod state;
mod swap;
mod truncate;
mod truncate_files;
mod watermarks;
mod write_plan;
mod writer;

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

pub(super) use self::append::{on_diverted, on_journal_failed, on_journalled};
pub(super) use self::failure::{fail, repair};
pub use self::future_log::FutureLog;
pub(super) use self::identity::LogIdentity;
pub(super) use self::lifecycle::{close, create_files};
pub use self::listener::{LogListener, LogSpec};
use self::locks::Locks;
use self::partition_dir::PartitionDir;
pub(super) use self::preallocation::{has_spare_blocks, release_unless_busy};
pub(super) use self::recover::{open, replay_journal};
pub use self::segment_repair::{RepairError, RepairSource, Salvage};
#[cfg(test)]
pub(super) use self::snapshot::Snapshot;
pub(super) use self::snapshot::take as take_snapshot;
use self::start_marker::StartMarker;
use self::state::LogState;
use self::watermarks::Watermarks;
pub(super) use self::writer::{store, store_some, sync};
use super::checkpoint::RecoveryPoint;
use super::owners::LogSerial;
use super::recent_cache::RecentExtents;
use super::{AbortedTxn, LogDir, ReadCursor, ReadError, Resources, layout};
use crate::config::TopicConfig;
use crate::host::{Host, Instant, Priority, Signal};
use crate::model::{LeaderEpoch, Offset, PartitionId, Set, Timestamp};
use crate::protocol::record::CheckedBatch;
use crate::protocol::wire::repair::{RepairRequest, RepairResponse};

pub struct Log {
    id: PartitionId,
    config: RefCell<Rc<TopicConfig>>,
    listener: Rc<dyn LogListener>,
    log_dir: Rc<LogDir>,
    dir: PartitionDir,
    start_marker: StartMarker,
    locks: Locks,
    state: RefCell<LogState>,
    watermarks: Watermarks,
    recent: Rc<RecentExtents>,
    /// Notified when the journal has written a truncation entry, or has failed to.
    truncation_written: Signal,
    /// How many copies to another log dir are in progress.
    future_logs: Cell<u8>,
    pub(super) listed: ListMembership,
}

/// Which of the log dir's lists contain this log, so that it is added to each only once.
#[derive(Default)]
pub(super) struct ListMembership {
    pub journal_cycle: Cell<Option<u64>>,
    pub unsynced: Cell<bool>,
    pub uncreated: Cell<bool>,
    /// Since when the log has had stored bytes that its snapshot does not cover.
    pub unsnapshotted: Cell<Option<Instant>>,
}

/// Identity, configuration and offsets.
impl Log {
    /// An empty log. Its directory is created when its first batch is stored.
    pub fn empty(log_dir: &Rc<LogDir>, spec: LogSpec) -> Rc<Self> {
        let (owners, name) = (&log_dir.resources().owners, layout::partition_dir_name(&spec.topic, spec.id.index));
        Rc::new(Self {
            id: spec.id,
            config: RefCell::new(spec.config),
            listener: spec.listener,
            log_dir: log_dir.clone(),
            dir: PartitionDir::new(log_dir, owners.next_serial(), &name),
            start_marker: StartMarker::default(),
            locks: Locks::default(),
            state: RefCell::new(LogState::empty(owners.lease_vacant(spec.id), owners.broker_epoch())),
            watermarks: Watermarks::default(),
            recent: Rc::default(),
            truncation_written: Signal::default(),
            future_logs: Cell::new(0),
            listed: ListMembership::default(),
        })
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn is_in(&self, log_dir: &Rc<LogDir>) -> bool {
        Rc::ptr_eq(&self.log_dir, log_dir)
    }

    pub fn log_dir(&self) -> &Rc<LogDir> {
        &self.log_dir
    }

    pub fn config(&self) -> Rc<TopicConfig> {
        self.config.borrow().clone()
    }

    /// Takes effect with the next append, write or cleanup.
    pub fn configure(&self, config: &Rc<TopicConfig>) {
        self.config.replace(config.clone());
    }

    /// The total size of the written batches.
    pub fn size(&self) -> u64 {
        let state = self.state();
        state.segments.bytes() + state.tail.written_batches().map(|batch| batch.len() as u64).sum::<u64>()
    }

    /// The offsets and the size of each segment, oldest first.
    pub fn segments(&self) -> Vec<(Range<Offset>, u64)> {
        self.state().segments.iter().map(|segment| (segment.offsets, segment.size)).collect()
    }

    pub fn log_start_offset(&self) -> Offset {
        self.state().log_start_offset()
    }

    /// The offset that the next record gets.
    pub fn log_end_offset(&self) -> Offset {
        self.state().tail.end()
    }

    pub fn written(&self) -> Offset {
        self.state().tail.written()
    }

    /// Everything below this offset survives power loss. Later records may too, through the journal.
    pub fn synced(&self) -> Offset {
        self.state().durability.synced().offset
    }

    /// Exact after a clean shutdown. After a crash it may be a few seconds old.
    #[inline]
    pub fn high_watermark(&self) -> Offset {
        self.watermarks.high()
    }

    /// Advances the high watermark. Only a truncation lowers it.
    pub fn commit(&self, offset: Offset) {
        let state = self.state();
        assert!(offset <= state.tail.written());
        // The persisted high watermark is capped at the synced offset, and an fsync also marks the manifest as stale.
        if self.high_watermark() < offset.min(state.durability.synced().offset) {
            self.log_dir.mark_manifest_stale();
        }
        self.watermarks.raise_high(offset);
    }

    /// Every replica has the records below `offset`, so their tombstones may be removed.
    pub fn set_fully_replicated_offset(&self, offset: Offset) {
        self.watermarks.set_fully_replicated(offset);
    }

    /// A replica whose log ends below this offset may hold keys whose tombstones this log has removed.
    pub fn tombstones_gone_below(&self) -> Offset {
        self.state().cleanup.tombstones_gone_below
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state().epochs.at(offset)
    }

    /// The last epoch up to `epoch` that wrote a record, and the first offset written by a later epoch.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.state().epochs.end_of(epoch)
    }

    /// The epoch of the last batch, even if retention has deleted it.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.state().epochs.latest()
    }

    /// The end offset of the epoch that wrote `offset`, or the log end offset for the latest epoch.
    pub fn epoch_end(&self, offset: Offset) -> Offset {
        let state = self.state();
        state.epochs.next_start(offset).unwrap_or(state.tail.end())
    }

    /// False from a failed write until the log has been repaired.
    pub fn is_writable(&self) -> bool {
        self.state().lifecycle.is_writable()
    }

    /// The lowest offset that is known to be corrupt or unreadable, or that a replay has skipped for that reason.
    pub fn first_corrupt_offset(&self) -> Option<Offset> {
        self.state().corruption.first()
    }

    /// Whether corruption hid batches from the listener and left some leader epochs uncertain.
    pub fn has_skipped_batches(&self) -> bool {
        !self.state().corruption.skipped().is_empty()
    }

    /// Calls `take` for each unwritten batch, starting with the one that contains `from`, until it returns false.
    pub fn unwritten(&self, from: Offset, mut take: impl FnMut(&CheckedBatch, Offset, LeaderEpoch) -> bool) {
        let state = self.state();
        assert!(from >= state.tail.written());
        state.tail.pending_from(from).all(|pending| take(&pending.batch, pending.base, pending.epoch));
    }
}

/// The jobs that the log's owner starts.
impl Log {
    /// Starts writing the batch, and returns its base offset, the previous log end offset. The result is reported to
    /// the listener. With `must_sync` the batch counts as written only once it is fsynced, regardless of the topic
    /// config.
    pub fn append(self: &Rc<Self>, batch: CheckedBatch, epoch: LeaderEpoch, must_sync: bool) -> Offset {
        append::append(self, batch, epoch, must_sync)
    }

    /// The transaction's marker must be the next batch to be appended.
    pub fn note_aborted(self: &Rc<Self>, aborted: AbortedTxn) {
        aborted::push(self, aborted);
    }

    /// Fsyncs every written batch, whether it is in the journal or a segment.
    pub async fn sync_written(self: &Rc<Self>) -> io::Result<()> {
        self.log_dir.journal().sync().await?;
        writer::sync(self).await
    }

    /// Collects batches into the cursor. On corruption it returns the batches collected so far, if any, and the next
    /// read fails.
    pub fn read(self: &Rc<Self>, cursor: &mut ReadCursor) -> impl Future<Output = Result<(), ReadError>> {
        read::read(self, cursor)
    }

    /// Serves recently written data from memory. Returns whether the read also needs older data from disk.
    pub fn read_recent(&self, cursor: &mut ReadCursor) -> bool {
        read::read_recent(self, cursor)
    }

    /// Like [`Self::read`], but also collects the aborted transactions that overlap the result. Returns nothing if the
    /// log is truncated during the read.
    pub fn read_with_aborted(
        self: &Rc<Self>,
        begin: impl Fn() -> ReadCursor,
        aborted: &mut Vec<AbortedTxn>,
    ) -> impl Future<Output = Result<ReadCursor, ReadError>> {
        aborted::read(self, begin, aborted)
    }

    /// The offset and timestamp of the first record below `below` whose timestamp is `target` or later.
    pub async fn find_time(
        self: &Rc<Self>,
        target: Timestamp,
        below: Offset,
    ) -> Result<Option<(Offset, Timestamp)>, ReadError> {
        search::find_time(self, target, below).await
    }

    /// The first record below `below` with the largest timestamp.
    pub async fn find_max_time(self: &Rc<Self>, below: Offset) -> Result<Option<(Offset, Timestamp)>, ReadError> {
        search::find_max_time(self, below).await
    }

    /// Durably truncates the log at the last batch boundary at or before `end`. If that is before the first segment,
    /// the log becomes empty and starts there. Nothing may be appended meanwhile.
    ///
    /// After a read error the log is unchanged. After any other it is marked as failed: it may have the old or the new
    /// end, and the call can be retried after the repair.
    pub async fn truncate(self: &Rc<Self>, end: Offset) -> io::Result<()> {
        truncate::truncate(self, end).await
    }

    /// Durably empties the log and its listener, and sets the log start offset to `start`. Otherwise like
    /// [`Self::truncate`].
    pub async fn truncate_fully(self: &Rc<Self>, start: Offset, tombstones_gone_below: Offset) -> io::Result<()> {
        truncate::truncate_fully(self, start, tombstones_gone_below).await
    }

    /// Deletes the segments that have expired under the topic's retention, or lie below the log start offset.
    pub async fn enforce_retention(self: &Rc<Self>) -> Result<(), ReadError> {
        self.ignore_if_closed(retention::enforce(self).await)
    }

    /// Durably advances the log start offset to `start`, which must be committed. It is saved in the manifest, so many
    /// logs share one write. The next retention pass deletes the segments.
    pub async fn delete_before(self: &Rc<Self>, start: Offset) -> io::Result<()> {
        self.run_to_completion(async move |log| retention::delete_before(log, start).await).await
    }

    /// The log's dirty ratio if it needs compaction, plus 1 if compaction is overdue.
    pub async fn dirtiness(self: &Rc<Self>) -> Result<Option<f64>, ReadError> {
        self.ignore_if_closed(compact::dirtiness(self).await)
    }

    /// Removes records whose keys occur again later, as far as one key map reaches. Batches whose base offsets are in
    /// `pinned` are retained even if empty.
    pub async fn compact(self: &Rc<Self>, pinned: Set<Offset>, priority: Priority) -> Result<(), ReadError> {
        compact::compact(self, pinned, priority).await
    }

    /// Reads and verifies the chunk that contains `offset`, bypassing the cache. Returns the next offset to scrub and
    /// the bytes read, or `None` if nothing more can be read from that segment.
    pub async fn scrub(self: &Rc<Self>, offset: Offset) -> Option<(Offset, usize)> {
        scrub::scrub_chunk(self, offset).await
    }

    /// Repairs every segment with known corruption, and returns the first error. Afterwards the log may need
    /// [`Self::replay_all`].
    pub async fn repair_corruption(self: &Rc<Self>, source: &mut impl RepairSource) -> Result<(), RepairError> {
        segment_repair::repair(self, source).await
    }

    /// Finds what could be kept of the unreadable batches, as a source for [`Self::repair_corruption`].
    pub async fn survey_corruption(self: &Rc<Self>, leader_epoch: LeaderEpoch) -> Result<Salvage, RepairError> {
        segment_repair::survey(self, leader_epoch).await
    }

    /// Reads batches for another replica's repair. The caller fills in the fields that depend on the replica's role.
    /// Returns `None` if the log changed during the read.
    pub async fn read_for_repair(self: &Rc<Self>, request: &RepairRequest) -> Option<RepairResponse> {
        segment_repair::serve(self, request).await
    }

    /// Rebuilds the listener and the aborted transaction index from the whole log, because every snapshot is missing
    /// the batches that were skipped. Nothing may be appended meanwhile. After an error the log is unchanged.
    pub async fn replay_all(self: &Rc<Self>) -> io::Result<()> {
        replay::replay_all(self).await
    }

    /// Stores, fsyncs and closes the log, so that any shard can adopt it. Nothing may be appended during or after the
    /// call, and later disk reads fail with `Deleted`. After an error the log is still open, and the call can be
    /// retried.
    pub async fn release(self: &Rc<Self>) -> io::Result<()> {
        self.run_to_completion(lifecycle::release).await
    }

    /// Creates the directory in the background, instead of with the first stored batch.
    pub fn create_dir_soon(self: &Rc<Self>) {
        if self.state().segments.iter().next().is_none() {
            self.log_dir.create_soon(self);
        }
    }

    /// Called once the log dir is offline. Unwritten batches are rolled back, and the files stay as they are.
    pub fn close_offline(self: &Rc<Self>) {
        lifecycle::close_offline(self);
    }

    /// Called when the topic is deleted or the replica leaves the node. Unwritten batches are rolled back immediately,
    /// and the directory is deleted after `file.delete.delay.ms`. This also applies to a released log, unless another
    /// shard has claimed or adopted it.
    pub fn delete(self: &Rc<Self>) {
        lifecycle::delete(self);
    }
}

/// For the log dir and the jobs.
impl Log {
    pub(super) fn serial(&self) -> LogSerial {
        self.dir.serial()
    }

    /// Whether the log has been released, deleted or closed as offline.
    pub fn is_closed(&self) -> bool {
        !self.state().lifecycle.is_open()
    }

    /// How soon after a write its fsync must start (`flush.ms`).
    pub(super) fn sync_delay(&self) -> Duration {
        Duration::from_millis(self.config.borrow().flush_ms)
    }

    pub(super) fn recovery_point(&self) -> RecoveryPoint {
        let state = self.state();
        state.durability.recovery_point(self.id, self.high_watermark(), state.cleanup.start)
    }

    /// Whether an acknowledged batch may be durable neither in a segment nor, after its next fsync, in the journal.
    pub(super) fn has_unsynced_direct_writes(&self) -> bool {
        self.state().direct_writes.has_unsynced(self.synced())
    }

    pub(super) fn unsnapshotted_bytes(&self) -> u64 {
        self.state().snapshots.uncovered_bytes()
    }

    /// Ignores errors once the log has been released or deleted.
    fn ignore_if_closed<T: Default, E>(&self, result: Result<T, E>) -> Result<T, E> {
        if self.is_closed() { Ok(T::default()) } else { result }
    }

    /// Runs `job` to its end even if the caller is cancelled.
    async fn run_to_completion(
        self: &Rc<Self>,
        job: impl AsyncFnOnce(&Rc<Self>) -> io::Result<()> + 'static,
    ) -> io::Result<()> {
        let log = self.clone();
        self.host().uncancellable(async move { log.ignore_if_closed(job(&log).await) }).await
    }

    fn state(&self) -> Ref<'_, LogState> {
        self.state.borrow()
    }

    fn state_mut(&self) -> RefMut<'_, LogState> {
        self.state.borrow_mut()
    }

    fn resources(&self) -> &Resources {
        self.log_dir.resources()
    }

    fn host(&self) -> &Host {
        &self.resources().host
    }
}
