//! Builds a segment's index from its batches, for recovery and truncation.

use std::io;
use std::ops::Range;

use super::{ActiveSegment, Log};
use crate::host::{DirEntry, at_path};
use crate::model::{Offset, Timestamp};
use crate::protocol::record::BatchHeader;
use crate::storage::checkpoint::LogPosition;
use crate::storage::index::Index;
use crate::storage::scan::Scanner;
use crate::storage::{ReadError, layout};

#[derive(Clone, Copy)]
pub struct SegmentFile {
    pub base: Offset,
    pub len: u64,
}

/// Oldest first.
pub fn segment_files(entries: &[DirEntry]) -> Vec<SegmentFile> {
    entries.iter().filter_map(|it| Some(SegmentFile { base: layout::segment_base(&it.name)?, len: it.len })).collect()
}

pub const NO_END: Offset = Offset(i64::MAX);

pub enum ScanItem<'a> {
    Batch(&'a [u8]),
    /// Offsets that had to be skipped.
    Skipped(Range<Offset>),
}

/// Extends `segment` with the following batches in its file that are below `end`. Invalid data before `synced` is
/// corruption, which is reported and skipped. The first invalid data after `synced` ends the scan.
pub async fn scan(
    log: &Log,
    segment: &mut ActiveSegment,
    synced: &LogPosition,
    end: Offset,
    epoch_fits: impl Fn(&BatchHeader) -> bool,
    visit: impl Fn(ScanItem<'_>),
) -> io::Result<()> {
    let chunk_bytes = log.resources().limits.chunk_bytes;
    let path = layout::segment(&log.dir, segment.index.base);
    let file = log.segment_file(segment.index.base).await;
    let file = file.inspect_err(|error| log.note_read_error(segment.index.end, error))?;
    let has_gaps = segment.index.base < log.state.borrow().cleanup_state.gaps_below;
    let scanner = Scanner::new(&*file, segment.reserved, segment.index.size, segment.index.end);
    let mut scanner = scanner.with_gaps_below(has_gaps.then_some(synced.offset));
    // End a chunk with the corrupt range, so that later batches can be read without crossing it.
    let bridge = |index: &mut Index, offset: Offset, position: u64| {
        if position > index.size && offset > index.end && offset <= end {
            index.push(index.end..offset, position - index.size, Timestamp::NONE, chunk_bytes);
            return 0;
        }
        chunk_bytes
    };
    let mut corrupt_from = None;
    while segment.index.end < end {
        let position = scanner.position();
        let next = scanner.next(&epoch_fits).await.map_err(at_path(&path));
        match next.inspect_err(|error| log.note_read_error(segment.index.end, error))? {
            Ok(batch) => {
                let header = BatchHeader::view(&batch).expect("it was verified");
                let chunk_bytes = bridge(&mut segment.index, header.base_offset(), position);
                if let Some(from) = corrupt_from.take() {
                    visit(ScanItem::Skipped(from..segment.index.end));
                }
                if header.next_offset() > end {
                    break;
                }
                segment.index.push_batch(header, chunk_bytes);
                visit(ScanItem::Batch(&batch));
            }
            Err(error) if position < synced.position => {
                let corruption = ReadError::Corrupt { path: path.clone(), position, cause: error.to_string() };
                log.note_corruption(segment.index.end, corruption);
                corrupt_from = Some(segment.index.end);
                scanner.skip_corrupt_batch(synced.position, synced.offset).await.map_err(at_path(&path))?;
            }
            Err(_) => {
                bridge(&mut segment.index, synced.offset, position);
                // The file ends too early, or the next segment is missing.
                if !has_gaps && segment.index.end < synced.offset.min(end) {
                    log.report_missing(segment.index.end);
                    corrupt_from = Some(segment.index.end);
                }
                break;
            }
        }
    }
    if let Some(from) = corrupt_from {
        visit(ScanItem::Skipped(from..segment.index.end.max(synced.offset.min(end))));
    }
    Ok(())
}

/// Rebuilds the index of a closed segment from its batches.
pub async fn rebuild_index(log: &Log, base: Offset) -> io::Result<Index> {
    let files = segment_files(&log.host().list_if_present(&log.dir).await?.unwrap_or_default());
    let position = files.iter().find(|file| file.base == base).map_or(0, |file| file.len);
    let stored = log.state.borrow().tail.stored();
    let offset = files.iter().find(|file| file.base > base).map_or(stored, |next| next.base);
    index_of(log, base, position, offset).await
}

/// Builds the index of a segment of `position` bytes whose batches are below `offset`.
pub async fn index_of(log: &Log, base: Offset, position: u64, offset: Offset) -> io::Result<Index> {
    let mut segment = ActiveSegment { reserved: position, ..ActiveSegment::empty(base) };
    scan(log, &mut segment, &LogPosition { offset, segment: base, position }, NO_END, |_| true, |_| ()).await?;
    Ok(segment.index)
}
