//! Indexing a segment from its batches, as recovery and truncation do.

use std::io;
use std::ops::Range;

use super::{Active, Log};
use crate::host::{Entry, at_path};
use crate::model::{Offset, Timestamp};
use crate::protocol::record::BatchHeader;
use crate::storage::checkpoint::Mark;
use crate::storage::index::Index;
use crate::storage::scan::Scanner;
use crate::storage::{ReadError, layout};

#[derive(Clone, Copy)]
pub struct SegmentFile {
    pub base: Offset,
    pub len: u64,
}

/// Oldest first.
pub fn segment_files(entries: &[Entry]) -> Vec<SegmentFile> {
    entries.iter().filter_map(|it| Some(SegmentFile { base: layout::segment_base(&it.name)?, len: it.len })).collect()
}

pub const NO_END: Offset = Offset(i64::MAX);

pub enum Found<'a> {
    Batch(&'a [u8]),
    /// Offsets that had to be skipped.
    Damage(Range<Offset>),
}

/// Extends `segment` by the batches that follow it in its file and lie below `end`. A flaw before `synced` is damage,
/// which is reported and stepped over. The first flaw after it is the end.
pub async fn scan(
    log: &Log,
    segment: &mut Active,
    synced: &Mark,
    end: Offset,
    epoch_fits: impl Fn(&BatchHeader) -> bool,
    found: impl Fn(Found<'_>),
) -> io::Result<()> {
    let run_bytes = log.resources().limits.run_bytes;
    let path = layout::segment(&log.folder, segment.index.base);
    let file = log.segment_file(segment.index.base).await;
    let file = file.inspect_err(|error| log.note_read_error(segment.index.end, error))?;
    let has_gaps = segment.index.base < log.state.borrow().trimmed.gaps_below;
    let scanner = Scanner::new(&*file, segment.reserved, segment.index.size, segment.index.end);
    let mut scanner = scanner.with_gaps_below(has_gaps.then_some(synced.offset));
    // The damaged stretch gets a run that ends with it, so that what follows is reached without crossing it.
    let bridge = |index: &mut Index, offset: Offset, position: u64| {
        if position > index.size && offset > index.end && offset <= end {
            index.push(index.end..offset, position - index.size, Timestamp::NONE, run_bytes);
            return 0;
        }
        run_bytes
    };
    let mut damaged_from = None;
    while segment.index.end < end {
        let position = scanner.position();
        let next = scanner.next(&epoch_fits).await.map_err(at_path(&path));
        match next.inspect_err(|error| log.note_read_error(segment.index.end, error))? {
            Ok(batch) => {
                let header = BatchHeader::view(&batch).expect("it was verified");
                let run_bytes = bridge(&mut segment.index, header.base_offset(), position);
                if let Some(from) = damaged_from.take() {
                    found(Found::Damage(from..segment.index.end));
                }
                if header.next_offset() > end {
                    break;
                }
                segment.index.push_batch(header, run_bytes);
                found(Found::Batch(&batch));
            }
            Err(flaw) if position < synced.position => {
                let damage = ReadError::Damaged { path: path.clone(), position, cause: flaw.to_string() };
                log.note_damage(segment.index.end, damage);
                damaged_from = Some(segment.index.end);
                scanner.skip_damage(synced.position, synced.offset).await.map_err(at_path(&path))?;
            }
            Err(_) => {
                bridge(&mut segment.index, synced.offset, position);
                // The file ends too early, or the next one is missing.
                if !has_gaps && segment.index.end < synced.offset.min(end) {
                    log.missing(segment.index.end);
                    damaged_from = Some(segment.index.end);
                }
                break;
            }
        }
    }
    if let Some(from) = damaged_from {
        found(Found::Damage(from..segment.index.end.max(synced.offset.min(end))));
    }
    Ok(())
}

/// The index of a closed segment, from its batches.
pub async fn rebuild_index(log: &Log, base: Offset) -> io::Result<Index> {
    let files = segment_files(&log.host().list_if_present(&log.folder).await?.unwrap_or_default());
    let position = files.iter().find(|file| file.base == base).map_or(0, |file| file.len);
    let stored = log.state.borrow().tail.stored();
    let offset = files.iter().find(|file| file.base > base).map_or(stored, |next| next.base);
    index_of(log, base, position, offset).await
}

/// For a segment of `position` bytes, whose batches lie below `offset`.
pub async fn index_of(log: &Log, base: Offset, position: u64, offset: Offset) -> io::Result<Index> {
    let mut segment = Active { reserved: position, ..Active::empty(base) };
    scan(log, &mut segment, &Mark { offset, segment: base, position }, NO_END, |_| true, |_| ()).await?;
    Ok(segment.index)
}
