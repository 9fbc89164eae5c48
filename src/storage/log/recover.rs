//! Opening a log from its folder: the snapshot, a scan of what follows it, and then the journal's entries.

use std::io;
use std::rc::Rc;

use super::snapshot::{LogIdentity, Snapshot};
use super::tail::Tail;
use super::{Active, Closed, Folder, Log, LogSpec};
use crate::host::{Entry, Slice, at_path};
use crate::model::{LeaderEpoch, Offset, Timestamp};
use crate::record::BatchHeader;
use crate::storage::checkpoint::Mark;
use crate::storage::index::Index;
use crate::storage::scan::Scanner;
use crate::storage::{ReadError, RecoveryError, Store, layout, unless_damaged};
use crate::wire::stored;

#[derive(Clone, Copy)]
struct SegmentFile {
    base: Offset,
    len: u64,
}

/// Oldest first.
fn segment_files(entries: &[Entry]) -> Vec<SegmentFile> {
    entries.iter().filter_map(|it| Some(SegmentFile { base: layout::segment_base(&it.name)?, len: it.len })).collect()
}

/// Extends `segment` by the batches that follow it in its file. A flaw before `synced` is damage, which is reported
/// and stepped over. The first flaw after it is the end.
async fn scan(
    log: &Log,
    segment: &mut Active,
    synced: &Mark,
    epoch_fits: impl Fn(&BatchHeader) -> bool,
    found: impl Fn(&BatchHeader),
) -> io::Result<()> {
    let run_bytes = log.resources().limits.run_bytes;
    let path = layout::segment(&log.folder, segment.index.base);
    let file = log.segment_file(segment.index.base).await?;
    let has_gaps = segment.index.base < log.state.borrow().trimmed.gaps_below;
    let scanner = Scanner::new(&*file, segment.reserved, segment.index.size, segment.index.end);
    let mut scanner = scanner.with_gaps_below(has_gaps.then_some(synced.offset));
    // The damaged stretch gets a run that ends with it, so that what follows is reached without crossing it.
    let bridge = |index: &mut Index, offset: Offset, position: u64| {
        if position > index.size && offset > index.end {
            index.push(index.end..offset, position - index.size, Timestamp::NONE, run_bytes);
            return 0;
        }
        run_bytes
    };
    loop {
        let position = scanner.position();
        match scanner.next(&epoch_fits).await.map_err(at_path(&path))? {
            Ok(batch) => {
                let header = BatchHeader::view(&batch).expect("it was verified");
                let run_bytes = bridge(&mut segment.index, header.base_offset(), position);
                segment.index.push_batch(header, run_bytes);
                found(header);
            }
            Err(flaw) if position < synced.position => {
                let damage = ReadError::Damaged { path: path.clone(), position, cause: flaw.to_string() };
                tracing::error!("{damage}; those records are not served");
                scanner.skip_damage(synced.position, synced.offset).await.map_err(at_path(&path))?;
            }
            Err(_) => {
                bridge(&mut segment.index, synced.offset, position);
                return Ok(());
            }
        }
    }
}

/// The index of a closed segment, from its batches.
pub(super) async fn rebuild_index(log: &Log, base: Offset) -> io::Result<Index> {
    let files = segment_files(&log.host().list_if_present(&log.folder).await?.unwrap_or_default());
    let position = files.iter().find(|file| file.base == base).map_or(0, |file| file.len);
    let stored = log.state.borrow().tail.stored();
    let offset = files.iter().find(|file| file.base > base).map_or(stored, |next| next.base);
    let mut segment = Active { reserved: position, ..Active::empty(base) };
    scan(log, &mut segment, &Mark { offset, segment: base, position }, |_| true, |_| ()).await?;
    Ok(segment.index)
}

impl Log {
    /// Opens the log from the store's folder, where it need not exist. `synced` is what a checkpoint says of it.
    pub(in crate::storage) async fn open(
        store: &Rc<Store>,
        spec: LogSpec,
        synced: Option<Mark>,
    ) -> Result<Rc<Self>, RecoveryError> {
        let latest_epoch = spec.leader_epoch;
        let log = Self::empty(store, spec);
        let files = log.list_segments().await?;
        log.check_identity(&files).await?;
        let snapshot = log.read_snapshot().await?;
        let marks =
            snapshot.iter().map(|it| Mark { offset: it.index.end, segment: it.index.base, position: it.index.size });
        let synced = marks.chain(synced).max_by_key(|mark| mark.offset).unwrap_or_default();
        if synced.offset > Offset(0) && files.last().is_none_or(|last| last.base < synced.segment) {
            let problem = format!("is missing, but held synced records below offset {}; restore it", synced.offset);
            return Err(RecoveryError::unusable(&layout::segment(&log.folder, synced.segment), problem));
        }
        if !files.is_empty() {
            let start = snapshot.and_then(|snapshot| log.restore(snapshot, &files));
            log.scan_segments(&files, start, &synced, latest_epoch).await?;
        }
        Ok(log)
    }

    /// Finishes the swap of a compaction first, if one was decided.
    async fn list_segments(&self) -> io::Result<Vec<SegmentFile>> {
        loop {
            let Some(entries) = self.host().list_if_present(&self.folder).await? else { return Ok(Vec::new()) };
            let files = segment_files(&entries);
            self.state.borrow_mut().folder = if files.is_empty() { Folder::Claimed } else { Folder::Ready };
            let Some(offsets) = entries.iter().find_map(|entry| layout::swap_offsets(&entry.name)) else {
                return Ok(files);
            };
            // The process before this one may have died before the decision was durable.
            self.host().sync_folder(&self.folder).await;
            let old: Vec<_> = files.iter().map(|file| file.base).filter(|base| offsets.contains(base)).collect();
            self.finish_swap(&offsets, &old).await?;
        }
    }

    async fn check_identity(&self, files: &[SegmentFile]) -> Result<(), RecoveryError> {
        let path = self.folder.join(layout::LOG_IDENTITY);
        let bytes = self.host().read_if_present(&path).await?;
        match bytes.map(|bytes| unless_damaged(&path, stored::open::<LogIdentity>(&bytes))).transpose()?.flatten() {
            Some(identity) if identity.log == self.id => {
                let mut state = self.state.borrow_mut();
                (state.generation, state.trimmed) = (identity.generation, identity.trimmed);
            }
            Some(other) => {
                let (found, ours) = (other.log.topic, self.id.topic);
                let problem = format!("belongs to topic id {found}, but the topic's id is {ours}; move it away");
                return Err(RecoveryError::unusable(&self.folder, problem));
            }
            // Any closed segment may have been compacted.
            None if let Some(last) = files.last() => self.record(|trimmed| trimmed.gaps_below = last.base).await?,
            None => {}
        }
        Ok(())
    }

    async fn read_snapshot(&self) -> Result<Option<Snapshot>, RecoveryError> {
        let path = self.folder.join(layout::SNAPSHOT);
        let Some(bytes) = self.host().read_if_present(&path).await? else { return Ok(None) };
        Ok(unless_damaged(&path, stored::open::<Snapshot>(&bytes))?.filter(|snapshot| snapshot.log == self.id))
    }

    /// Takes over the snapshot's state if it is of use, and returns the segment as far as the snapshot knows it.
    fn restore(&self, snapshot: Snapshot, files: &[SegmentFile]) -> Option<Active> {
        let file = files.iter().find(|file| file.base == snapshot.index.base)?;
        self.ledger.restore(&snapshot.ledger).then(|| {
            let mut state = self.state.borrow_mut();
            (state.epochs, state.snapshot_segment) = (snapshot.epochs, file.base);
            Active { index: snapshot.index, reserved: file.len }
        })
    }

    async fn scan_segments(
        self: &Rc<Self>,
        files: &[SegmentFile],
        mut start: Option<Active>,
        synced: &Mark,
        latest_epoch: LeaderEpoch,
    ) -> io::Result<()> {
        let (last, closed) = files.split_last().expect("the caller checked");
        let known = start.as_ref().map(Active::end);
        let epoch_fits = |batch: &BatchHeader| {
            (self.state.borrow().epochs.latest().unwrap_or_default()..=latest_epoch).contains(&batch.leader_epoch())
        };
        let mut scanned = 0;
        for (at, file) in files.iter().enumerate() {
            if known.as_ref().is_some_and(|known| file.base < known.segment) {
                continue;
            }
            let synced = match files.get(at + 1) {
                Some(next) => Mark { offset: next.base, segment: file.base, position: file.len },
                None if synced.segment == file.base => synced.clone(),
                None => Mark::default(),
            };
            let mut segment = start.take().unwrap_or(Active { reserved: file.len, ..Active::empty(file.base) });
            let before = segment.index.size;
            if before < file.len.max(synced.position) {
                scan(self, &mut segment, &synced, epoch_fits, |batch| self.take_note(batch)).await?;
            }
            scanned += segment.index.size - before;
            let mut state = self.state.borrow_mut();
            (state.tail, state.synced) = (Tail::at(segment.index.end), segment.end());
            state.active = Some(segment);
        }
        let end = {
            let mut state = self.state.borrow_mut();
            state.closed =
                closed.iter().map(|file| Closed { base: file.base, size: file.len, summary: None }).collect();
            state.unsnapshotted_bytes = scanned;
            state.active().end()
        };
        if known.as_ref() != Some(&end) || end.position != last.len {
            self.secure(&end, last.len).await?;
        }
        if scanned > 0 {
            self.store.on_stored(self, scanned);
        }
        Ok(())
    }

    /// Cuts what follows the last batch, and syncs what the process before this one may have left unsynced.
    async fn secure(&self, end: &Mark, file_len: u64) -> io::Result<()> {
        let path = layout::segment(&self.folder, end.segment);
        let file = self.segment_file(end.segment).await?;
        if Scanner::new(&*file, file_len, end.position, end.offset).is_torn().await.map_err(at_path(&path))? {
            tracing::warn!(
                "{} ends in a write that did not finish, and is cut at byte {}",
                path.display(),
                end.position
            );
        }
        self.trim().await?;
        self.host().sync_folder(&self.folder).await;
        self.host().sync_folder(self.store.log_dir()).await;
        Ok(())
    }

    fn take_note(&self, batch: &BatchHeader) {
        self.state.borrow_mut().epochs.note(batch.leader_epoch(), batch.base_offset());
        self.ledger.replay(batch);
    }

    /// Takes a journal entry if it continues the log. One that leaves a gap follows an unsynced write that was lost.
    pub(in crate::storage) fn replay(&self, generation: u32, batch: Slice) {
        let header = BatchHeader::view(&batch).expect("the journal holds whole batches");
        if generation >= self.state.borrow().generation && header.base_offset() == self.end() {
            self.take_note(header);
            let next = header.next_offset();
            self.state.borrow_mut().tail.push_replayed(batch, next);
        }
    }
}
