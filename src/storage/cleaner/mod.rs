//! The I/O of compaction (Kafka: `Cleaner`). It runs in the background, shares no state with the log, and modifies none
//! of its files.
//!
//! It first maps each key in the dirty part of the log to its last offset, as far as memory allows. It then rewrites
//! the log up to that point, one group of segments at a time.

mod key_map;
mod output;
mod transactions;

use std::io;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use self::key_map::KeyMap;
pub use self::output::SegmentWriter;
pub use self::transactions::AbortedTxnLookup;
use self::transactions::MarkerAction;
pub use self::transactions::{MarkerRules, RetainedTxns};
use super::epochs::LeaderEpochCache;
use super::index::Index;
use super::pacer::Pacer;
use super::scan::{ScanError, Scanner};
use super::{AbortedTxn, ReadError, layout};
use crate::host::{Host, OpenMode, Priority, Slice, Stalled, at_path};
use crate::model::{CompressionLevels, Offset, Set, Timestamp};
use crate::protocol::record::{self, BatchHeader, Marker, Record, Retained};

/// The size of each read or write. A write to another topic may have to wait behind one.
const STEP_BYTES: usize = 128 << 10;

/// An idle-priority compaction gives up once it is this far behind the minimum rate expected of a CPU with idle time.
const STARVED_AFTER: Duration = Duration::from_secs(10);
const BYTES_PER_SECOND_MIN: u64 = 2 << 20;

pub struct CleanableSegment {
    pub offsets: Range<Offset>,
    pub size: u64,
    /// For a segment that may have gaps: the sum of its base offsets according to its index.
    pub offset_sum: Option<i64>,
}

pub struct CleanerTask {
    pub dir: PathBuf,
    /// Not empty, and starts with the log's first segment.
    pub segments: Vec<CleanableSegment>,
    pub epochs: LeaderEpochCache,
    pub start: Offset,
    pub dirty_from: Offset,
    /// Tombstones below this offset are removed.
    pub expired_below: Offset,
    /// Compaction stops at or before this offset.
    pub limit: Offset,
    /// The aborted transactions that may have records below `limit`.
    pub aborted: Vec<AbortedTxn>,
    pub markers: MarkerRules,
    pub pinned: Set<Offset>,
    pub levels: CompressionLevels,
    pub segment_bytes: u64,
    pub chunk_bytes: u64,
    pub key_bytes: usize,
    pub priority: Priority,
    pub began: Timestamp,
    pub bytes_read: AtomicU64,
    /// Set once the shard has stopped waiting for the compaction.
    pub is_abandoned: Arc<AtomicBool>,
}

pub struct Cleaner {
    task: CleanerTask,
    keys: KeyMap,
    aborted_txns: AbortedTxnLookup,
    horizon: Offset,
}

pub struct RewrittenSegment {
    pub index: Index,
    pub is_different: bool,
    pub has_new_tombstones: bool,
    /// The offset after the last removed marker, or the last removed tombstone whose key has no later record.
    pub tombstones_gone_below: Offset,
    /// Carried over to the next group.
    pub survivors: RetainedTxns,
}

/// The payload of the cleaner's I/O error when it finds corruption, or cannot read a segment.
#[derive(Debug, thiserror::Error)]
#[error("{what}")]
pub struct Unreadable {
    pub from: Offset,
    what: String,
}

/// The payload of the cleaner's I/O error when it gives up for lack of CPU time.
#[derive(Debug, thiserror::Error)]
#[error("the compaction gets too little of the CPU")]
pub struct Starved;

impl CleanerTask {
    fn check_progress(&self, host: &Host, bytes: u64) -> io::Result<()> {
        if self.is_abandoned.load(Ordering::SeqCst) {
            return Err(Stalled.into());
        }
        let allowance = Duration::from_secs(self.bytes_read.fetch_add(bytes, Ordering::Relaxed) / BYTES_PER_SECOND_MIN);
        let is_starved =
            self.priority == Priority::Idle && host.wall_time().since(self.began) > STARVED_AFTER + allowance;
        if is_starved { Err(io::Error::other(Starved)) } else { Ok(()) }
    }

    /// Calls `visit` for each batch of a segment. Corruption and read errors are reported as [`Unreadable`].
    async fn scan(
        &self,
        host: &Host,
        segment: &CleanableSegment,
        mut visit: impl AsyncFnMut(&BatchHeader, &Slice) -> io::Result<Result<ControlFlow<()>, record::CorruptBatch>>,
    ) -> io::Result<()> {
        let path = layout::segment(&self.dir, segment.offsets.start);
        let corruption_error = |(from, position), error: ScanError| {
            let what = ReadError::Corrupt { path: path.clone(), position, cause: error.to_string() }.to_string();
            io::Error::new(io::ErrorKind::InvalidData, Unreadable { from, what })
        };
        self.check_progress(host, 0)?;
        let file = host.disk().open(&path, OpenMode::Existing).await.map_err(at_path(&path))?;
        let scanner = Scanner::new(&*file, segment.size, 0, segment.offsets.start).with_window(STEP_BYTES as u64);
        let mut scanner = scanner.with_gaps_below(segment.offset_sum.map(|_| segment.offsets.end));
        let epoch_fits = |batch: &BatchHeader| self.epochs.matches(batch);
        let (mut offset_sum, mut pacer, mut paused_at) = (0_i64, Pacer::new(host, self.priority), 0);
        while let position = scanner.position()
            && position < segment.size
        {
            if position - paused_at >= STEP_BYTES as u64 {
                pacer.pause().await;
                self.check_progress(host, position - paused_at)?;
                paused_at = position;
            }
            let location = (scanner.offset(), position);
            let read = scanner.next(epoch_fits).await.map_err(|error| {
                let what = format!("cannot read {}: {error}", path.display());
                io::Error::new(error.kind(), Unreadable { from: location.0, what })
            })?;
            let batch = read.map_err(|error| corruption_error(location, error))?;
            let header = BatchHeader::view(&batch).expect("it was verified");
            offset_sum = offset_sum.wrapping_add(header.base_offset().0);
            let flow = visit(header, &batch).await?.map_err(|error| corruption_error(location, error.into()))?;
            // Always read a segment with gaps to its end, so that its offset sum is verified before its offsets are
            // trusted.
            if flow.is_break() && segment.offset_sum.is_none() {
                return Ok(());
            }
        }
        if segment.offset_sum.is_none_or(|sum| sum == offset_sum) {
            Ok(())
        } else {
            Err(corruption_error((segment.offsets.start, 0), ScanError::OffsetSum))
        }
    }
}

impl Cleaner {
    pub async fn build_key_map(host: &Host, mut task: CleanerTask) -> io::Result<Self> {
        let end = task.segments.last().expect("a task has a segment").offsets.end;
        let records = usize::try_from(end - task.dirty_from).unwrap_or(0);
        let mut keys = KeyMap::new((host.random(), host.random()), task.key_bytes, records);
        let (aborted_txns, mut first_unmapped) = (AbortedTxnLookup::new(std::mem::take(&mut task.aborted)), None);
        for segment in task.segments.iter().filter(|segment| segment.offsets.end > task.dirty_from) {
            let build_key_map = async |header: &BatchHeader, batch: &Slice| {
                let mut mapped = Ok(());
                first_unmapped = first_unmapped.or((header.base_offset() >= task.limit).then_some(task.limit));
                let has_keys = !header.is_control() && !aborted_txns.is_aborted(header);
                if header.next_offset() > task.dirty_from && first_unmapped.is_none() && has_keys {
                    mapped = record::for_each_record(batch, |Record { offset, key, .. }| {
                        if first_unmapped.is_none()
                            && offset >= task.dirty_from
                            && !key.is_none_or(|key| keys.insert(key, offset))
                        {
                            first_unmapped = Some(offset);
                        }
                    });
                }
                Ok(mapped.map(|()| {
                    if first_unmapped.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                }))
            };
            task.scan(host, segment, build_key_map).await?;
            if first_unmapped.is_some() {
                break;
            }
        }
        Ok(Self { task, keys, aborted_txns, horizon: first_unmapped.unwrap_or(end) })
    }

    /// The key map does not cover the records from this offset on, so all of them are retained.
    pub fn horizon(&self) -> Offset {
        self.horizon
    }

    /// Groups consecutive segments that would fit in one segment even without compaction. Each group becomes one
    /// segment.
    pub fn groups(&self) -> Vec<Range<usize>> {
        let (mut groups, mut size) = (Vec::<Range<usize>>::new(), 0);
        for (nth, segment) in self.task.segments.iter().take_while(|it| it.offsets.start < self.horizon).enumerate() {
            size += segment.size;
            match groups.last_mut() {
                Some(last) if size <= self.task.segment_bytes => last.end += 1,
                _ => {
                    groups.push(nth..nth + 1);
                    size = segment.size;
                }
            }
        }
        groups
    }

    /// The base offsets of a group's segments, and the end offset of the last one.
    pub fn bounds(&self, group: Range<usize>) -> (Vec<Offset>, Offset) {
        let end = self.task.segments[group.end - 1].offsets.end;
        (self.task.segments[group].iter().map(|segment| segment.offsets.start).collect(), end)
    }

    /// Makes the rewrite in progress stop at its next step and delete its file.
    pub fn abandon(&self) {
        self.task.is_abandoned.store(true, Ordering::SeqCst);
    }

    /// Writes the retained records of a group to a new file, and fsyncs it.
    pub async fn rewrite(
        &self,
        host: &Host,
        group: Range<usize>,
        survivors: RetainedTxns,
        target: &Path,
    ) -> io::Result<RewrittenSegment> {
        let result = self.write_group(host, group, survivors, target).await;
        if self.task.is_abandoned.load(Ordering::SeqCst) {
            // The shard may have tried to delete the file before it was created.
            _ = host.disk().remove_file(target).await;
        }
        result
    }

    async fn write_group(
        &self,
        host: &Host,
        group: Range<usize>,
        survivors: RetainedTxns,
        target: &Path,
    ) -> io::Result<RewrittenSegment> {
        let segments = &self.task.segments[group];
        let file = host.disk().open(target, OpenMode::Create).await.map_err(at_path(target))?;
        let mut output = SegmentWriter::new(host, file, self.task.priority);
        let index = Index::empty(segments[0].offsets.start);
        let mut rewritten = RewrittenSegment {
            index,
            is_different: segments.len() > 1,
            has_new_tombstones: false,
            tombstones_gone_below: Offset(0),
            survivors,
        };
        for segment in segments {
            let copy = async |header: &BatchHeader, batch: &Slice| {
                let kept = match self.filter_batch(header, batch, &mut rewritten) {
                    Ok(kept) => kept,
                    Err(error) => return Ok(Err(error)),
                };
                let bytes = match &kept {
                    Retained::All => &batch[..],
                    Retained::Some(fewer) => fewer,
                    Retained::Nothing(empty) if self.must_keep(header) => empty,
                    Retained::Nothing(_) => &[],
                };
                rewritten.survivors.note(header, !bytes.is_empty());
                rewritten.is_different |= !matches!(kept, Retained::All) && bytes != &batch[..];
                if let Some(header) = BatchHeader::view(bytes) {
                    rewritten.index.push_batch(header, self.task.chunk_bytes);
                }
                output.append(bytes).await.map_err(at_path(target))?;
                Ok(Ok(ControlFlow::Continue(())))
            };
            self.task.scan(host, segment, copy).await?;
        }
        output.finish().await.map_err(at_path(target))?;
        Ok(rewritten)
    }

    /// Each producer's last batch is retained even if empty. So is the very last batch, which lets a consumer reach the
    /// end.
    fn must_keep(&self, batch: &BatchHeader) -> bool {
        batch.next_offset() >= self.horizon || self.task.pinned.contains(&batch.base_offset())
    }

    /// All markers have the same key, but do not supersede each other.
    fn filter_marker(&self, header: &BatchHeader, batch: &[u8], rewritten: &mut RewrittenSegment) -> Retained {
        let Some(marker) = Marker::read(batch) else { return Retained::All };
        match rewritten.survivors.marker_action(marker, header, &self.task.markers) {
            MarkerAction::SetDeleteHorizon(horizon) => Retained::Some(marker.with_delete_horizon(header, horizon)),
            MarkerAction::Remove if !self.must_keep(header) => {
                rewritten.tombstones_gone_below = header.next_offset();
                Retained::Nothing(Vec::new())
            }
            MarkerAction::Remove | MarkerAction::Keep => Retained::All,
        }
    }

    fn filter_batch(
        &self,
        header: &BatchHeader,
        batch: &[u8],
        rewritten: &mut RewrittenSegment,
    ) -> Result<Retained, record::CorruptBatch> {
        if header.base_offset() >= self.horizon {
            return Ok(Retained::All);
        }
        if header.is_control() {
            return Ok(self.filter_marker(header, batch, rewritten));
        }
        if self.aborted_txns.is_aborted(header) {
            return record::retain(batch, self.task.levels, |_| false);
        }
        record::retain(batch, self.task.levels, |Record { offset, key, value, .. }| {
            if offset >= self.horizon {
                return true;
            }
            // As in Kafka, a record without a key, written before the topic became compacted, is removed.
            let is_last = offset >= self.task.start && key.is_some_and(|key| !self.keys.occurs_after(key, offset));
            let is_tombstone = is_last && value.is_none();
            rewritten.has_new_tombstones |= is_tombstone && offset >= self.task.dirty_from;
            if is_tombstone && offset < self.task.expired_below {
                rewritten.tombstones_gone_below = offset + 1;
                return false;
            }
            is_last
        })
    }
}
