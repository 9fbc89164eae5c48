//! Reads a segment's batches in order, to build its index and to replay them.

use std::io;
use std::ops::Range;

use super::partition_dir::segment_files;
use super::{Log, report};
use crate::host::at_path;
use crate::model::{Offset, Timestamp};
use crate::protocol::record::BatchHeader;
use crate::storage::ReadError;
use crate::storage::checkpoint::LogPosition;
use crate::storage::index::Index;
use crate::storage::scan::Scanner;

pub const NO_END: Offset = Offset(i64::MAX);

enum ScanItem<'a> {
    Batch(&'a [u8]),
    /// Offsets that had to be skipped.
    Skipped(Range<Offset>),
}

/// Invalid data before the synced position is corruption, which is reported and skipped. The first invalid data after
/// it ends the scan.
pub struct SegmentScan<'a> {
    log: &'a Log,
    file_len: u64,
    synced: LogPosition,
    end: Offset,
}

impl<'a> SegmentScan<'a> {
    pub fn new(log: &'a Log, file_len: u64, synced: LogPosition) -> Self {
        Self { log, file_len, synced, end: NO_END }
    }

    /// A scan up to a position that is known to be a batch boundary.
    pub fn up_to(log: &'a Log, known: LogPosition) -> Self {
        Self::new(log, known.position, known)
    }

    /// Stops before the first batch that reaches beyond `end`.
    pub fn below(self, end: Offset) -> Self {
        Self { end, ..self }
    }

    /// Extends `index` with the batches that follow it.
    pub async fn extend(&self, index: &mut Index, epoch_fits: impl Fn(&BatchHeader) -> bool) -> io::Result<()> {
        self.run(index, epoch_fits, |_| ()).await
    }

    /// Like [`Self::extend`], but also passes each batch to `apply`, and records which ones had to be skipped.
    pub async fn replay(
        &self,
        index: &mut Index,
        epoch_fits: impl Fn(&BatchHeader) -> bool,
        apply: impl Fn(&[u8]),
    ) -> io::Result<()> {
        let visit = |item: ScanItem<'_>| match item {
            ScanItem::Batch(batch) => apply(batch),
            ScanItem::Skipped(offsets) => self.on_skipped(offsets),
        };
        self.run(index, epoch_fits, visit).await
    }

    /// The skipped offsets may contain the marker of any open transaction.
    fn on_skipped(&self, offsets: Range<Offset>) {
        let corrupt_from = offsets.start;
        report::skipped(self.log, offsets);
        if let Some(first) = self.log.listener.first_unstable() {
            self.log.state_mut().aborted.add_uncertain(first..corrupt_from);
        }
    }

    async fn run(
        &self,
        index: &mut Index,
        epoch_fits: impl Fn(&BatchHeader) -> bool,
        visit: impl Fn(ScanItem<'_>),
    ) -> io::Result<()> {
        let Self { log, file_len, ref synced, end } = *self;
        let (chunk_bytes, path) = (log.resources().limits.chunk_bytes, log.dir.segment_path(index.base));
        let file =
            log.dir.open_segment(index.base).await.inspect_err(|error| report::read_error(log, index.end, error))?;
        let has_gaps = log.state().cleanup.has_gaps(index.base);
        let mut scanner =
            Scanner::new(&*file, file_len, index.size, index.end).with_gaps_below(has_gaps.then_some(synced.offset));
        // End a chunk with the corrupt range, so that later batches can be read without crossing it.
        let bridge = |index: &mut Index, offset: Offset, position: u64| {
            if position > index.size && offset > index.end && offset <= end {
                index.push(index.end..offset, position - index.size, Timestamp::NONE, chunk_bytes);
                return 0;
            }
            chunk_bytes
        };
        let mut corrupt_from = None;
        while index.end < end {
            let position = scanner.position();
            let next = scanner.next(&epoch_fits).await.map_err(at_path(&path));
            match next.inspect_err(|error| report::read_error(log, index.end, error))? {
                Ok(batch) => {
                    let header = BatchHeader::view(&batch).expect("it was verified");
                    let chunk_bytes = bridge(index, header.base_offset(), position);
                    if let Some(from) = corrupt_from.take() {
                        visit(ScanItem::Skipped(from..index.end));
                    }
                    if header.next_offset() > end {
                        break;
                    }
                    index.push_batch(header, chunk_bytes);
                    visit(ScanItem::Batch(&batch));
                }
                Err(error) if position < synced.position => {
                    let corruption = ReadError::Corrupt { path: path.clone(), position, cause: error.to_string() };
                    report::corruption(log, index.end, corruption);
                    corrupt_from = Some(index.end);
                    scanner.skip_corrupt_batch(synced.position, synced.offset).await.map_err(at_path(&path))?;
                }
                Err(_) => {
                    bridge(index, synced.offset, position);
                    // The file ends too early, or the next segment is missing.
                    if !has_gaps && index.end < synced.offset.min(end) {
                        report::missing(log, index.end);
                        corrupt_from = Some(index.end);
                    }
                    break;
                }
            }
        }
        if let Some(from) = corrupt_from {
            visit(ScanItem::Skipped(from..index.end.max(synced.offset.min(end))));
        }
        Ok(())
    }
}

/// Rebuilds the index of a closed segment from its batches.
pub async fn rebuild_index(log: &Log, base: Offset) -> io::Result<Index> {
    let files = segment_files(&log.dir.list_if_present().await?.unwrap_or_default());
    let position = files.iter().find(|file| file.base == base).map_or(0, |file| file.len);
    let offset = files.iter().find(|file| file.base > base).map_or(log.state().tail.stored(), |next| next.base);
    build_index(log, LogPosition { offset, segment: base, position }).await
}

/// Builds the index of the segment that ends at `end`.
pub async fn build_index(log: &Log, end: LogPosition) -> io::Result<Index> {
    let mut index = Index::empty(end.segment);
    SegmentScan::up_to(log, end).extend(&mut index, |_| true).await?;
    Ok(index)
}
