//! Opens a log from its directory: loads the snapshot, scans the data after it, and then replays the journal entries.

use std::io;
use std::rc::Rc;

use super::snapshot::{LogIdentity, Snapshot};
use super::tail::Tail;
use super::truncate_files::{PendingTruncation, TruncationPoint};
use super::walk::{NO_END, ScanItem, SegmentFile, index_of, scan, segment_files};
use super::{ActiveSegment, ClosedSegment, DirState, Log, LogSpec, LogState};
use crate::host::{DirEntry, OpenMode, at_path};
use crate::model::{LeaderEpoch, Offset};
use crate::protocol::record::BatchHeader;
use crate::protocol::wire::stored;
use crate::storage::checkpoint::{LogPosition, RecoveryPoint};
use crate::storage::scan::Scanner;
use crate::storage::{LogDir, Loss, RecoveryError, ignore_if_corrupt, journal, layout};

impl LogState {
    /// Several metadata files record these two values, and the highest wins.
    fn merge_recovery_point(&mut self, synced: LogPosition, committed: Offset) {
        self.high_watermark = self.high_watermark.max(committed);
        if synced.offset > self.synced.offset {
            self.synced = synced;
        }
    }
}

impl Log {
    /// Opens the log in `log_dir`, where it need not exist yet. `recovery_point` comes from a checkpoint or a manifest.
    pub(in crate::storage) async fn open(
        log_dir: &Rc<LogDir>,
        spec: LogSpec,
        recovery_point: Option<RecoveryPoint>,
        on_loss: &impl AsyncFn(Loss) -> bool,
    ) -> Result<Rc<Self>, RecoveryError> {
        let latest_epoch = spec.leader_epoch;
        let log = Self::empty(log_dir, spec);
        if let Some(elsewhere) = log.await_lease().await?.filter(|dir| **dir != log.dir) {
            return Err(RecoveryError::unusable(&elsewhere, format!("is not in {}", log_dir.path().display())));
        }
        let mut entries = log.list_dir().await?;
        let last_truncation = log.read_identity(&segment_files(&entries), recovery_point).await?;
        if log.state.borrow().pending_truncation.is_some() {
            log.finish_truncation().await?;
            entries = log.list_dir().await?;
        }
        let mut snapshot = log.latest_snapshot().await?;
        if log.check_start_marker(&entries, &segment_files(&entries)).await? {
            entries = log.list_dir().await?;
        }
        if log.recreate_missing_segments(&entries).await? {
            entries = log.list_dir().await?;
        }
        if log.truncate_missing_segments(&entries, on_loss).await? {
            (entries, snapshot) = (log.list_dir().await?, None);
        }
        let files = segment_files(&entries);
        if let Some(last) = files.last() {
            // An interrupted roll left this index, and the segment is about to change.
            if entries.iter().any(|entry| layout::index_base(&entry.name) == Some(last.base)) {
                log.remove_indexes([last.base]).await?;
            }
            let start = snapshot.and_then(|snapshot| log.restore(snapshot, &files));
            let synced = log.state.borrow().synced.clone();
            let (end, matches_snapshot) = log.scan_segments(&files, start, &synced, latest_epoch).await?;
            // The previous process may have crashed between the last step of a truncation and its fsync.
            if !matches_snapshot || end.position != last.len || last_truncation == Some(end.offset) {
                log.truncate_and_fsync_tail(&end, last.len, on_loss).await?;
            }
            log.ensure_start_marker().await;
            log_dir.add_to_manifest(&log);
        }
        {
            let mut state = log.state.borrow_mut();
            (state.high_watermark, state.replayed_end) =
                (state.high_watermark().min(state.tail.end()), state.tail.end());
        }
        log.state.borrow_mut().has_stray_pages = entries.iter().any(|it| layout::aborts_first(&it.name).is_some());
        log.clear_inherited_dir();
        Ok(log)
    }

    /// Lists the directory, after finishing any compaction swap that was committed.
    async fn list_dir(&self) -> io::Result<Vec<DirEntry>> {
        loop {
            let Some(entries) = self.host().list_if_present(&self.dir).await? else { return Ok(Vec::new()) };
            let files = segment_files(&entries);
            self.state.borrow_mut().dir = if files.is_empty() { DirState::Created } else { DirState::Ready };
            let Some(offsets) = entries.iter().find_map(|entry| layout::swap_offsets(&entry.name)) else {
                return Ok(entries);
            };
            // The previous process may have crashed before the swap's rename was durable.
            self.host().fsync_dir(&self.dir).await;
            let old: Vec<_> = files.iter().map(|file| file.base).filter(|base| offsets.contains(base)).collect();
            self.finish_swap(&offsets, &old).await?;
        }
    }

    /// If the log has ever been truncated, returns its synced offset at the time its identity file was written.
    async fn read_identity(
        &self,
        files: &[SegmentFile],
        recovery_point: Option<RecoveryPoint>,
    ) -> Result<Option<Offset>, RecoveryError> {
        let mut last_truncation = None;
        let path = self.dir.join(layout::LOG_IDENTITY);
        let bytes = self.host().read_if_present(&path).await?;
        match bytes.map(|bytes| ignore_if_corrupt(&path, stored::open::<LogIdentity>(&bytes))).transpose()?.flatten() {
            Some(mut identity) if identity.log == self.id => {
                let mut state = self.state.borrow_mut();
                (state.generation, state.persisted_generation) = (identity.generation, identity.generation);
                state.pending_truncation = identity.pending_truncations.pop().map(PendingTruncation::at_startup);
                state.cleanup_state = identity.cleanup_state;
                last_truncation = (identity.generation > 0).then_some(identity.synced.offset);
                state.merge_recovery_point(identity.synced, identity.high_watermark);
            }
            Some(other) => {
                let (found, ours) = (other.log.topic, self.id.topic);
                let problem = format!("belongs to topic id {found}, but the topic's id is {ours}; move it away");
                return Err(RecoveryError::unusable(&self.dir, problem));
            }
            // Without an identity file, assume that any closed segment was compacted and lost its tombstones.
            None if let Some(last) = files.last() => {
                self.discard_snapshots_with_aborts().await?;
                let gone_below = if self.config().cleanup.compact { last.base } else { Offset(0) };
                self.update_identity(|it| (it.gaps_below, it.tombstones_gone_below) = (last.base, gone_below)).await?;
            }
            None => {}
        }
        let mut state = self.state.borrow_mut();
        if let Some(recovery_point) =
            recovery_point.filter(|recovery_point| recovery_point.generation >= state.generation)
        {
            state.cleanup_state.start = state.cleanup_state.start.max(recovery_point.start);
            state.merge_recovery_point(recovery_point.synced, recovery_point.high_watermark);
        }
        Ok(last_truncation)
    }

    /// A snapshot may list transactions whose markers have since been compacted away, which only `partition.meta`
    /// records.
    async fn discard_snapshots_with_aborts(&self) -> Result<(), RecoveryError> {
        for name in [layout::SNAPSHOT, layout::FALLBACK] {
            if self.read_snapshot(name).await?.is_some_and(|snapshot| !snapshot.aborts.is_empty()) {
                self.remove_snapshots().await?;
            }
        }
        Ok(())
    }

    async fn latest_snapshot(&self) -> Result<Option<Snapshot>, RecoveryError> {
        for name in [layout::SNAPSHOT, layout::FALLBACK] {
            if let Some(snapshot) = self.read_snapshot(name).await? {
                self.state.borrow_mut().snapshot_end = snapshot.index.end;
                self.state.borrow_mut().merge_recovery_point(snapshot.index.end_position(), snapshot.high_watermark);
                return Ok(Some(snapshot).filter(|snapshot| !self.is_outdated(name, snapshot)));
            }
        }
        Ok(None)
    }

    /// Creates an empty file for each missing closed segment, so that all its batches count as corrupt. The later
    /// segments are thus kept, and the missing one can be repaired. Returns whether any was missing.
    async fn recreate_missing_segments(&self, entries: &[DirEntry]) -> io::Result<bool> {
        let (files, mut is_any_missing) = (segment_files(entries), false);
        for base in entries.iter().filter_map(|entry| layout::index_base(&entry.name)) {
            let Err(next) = files.binary_search_by_key(&base, |file| file.base) else { continue };
            let Some(next) = files.get(next) else { break };
            self.note_corruption(base, format_args!("{} is missing", layout::segment(&self.dir, base).display()));
            self.note_skipped(base..next.base);
            self.resources().files.segment(self.serial, &self.dir, base, OpenMode::Create).await?;
            self.host().fsync_dir(&self.dir).await;
            is_any_missing = true;
        }
        Ok(is_any_missing)
    }

    /// If the last segments are missing and the hook allows it, truncates the log before them and returns true.
    async fn truncate_missing_segments(
        self: &Rc<Self>,
        entries: &[DirEntry],
        on_loss: &impl AsyncFn(Loss) -> bool,
    ) -> Result<bool, RecoveryError> {
        let (files, synced) = (segment_files(entries), self.state.borrow().synced.clone());
        let mut indexed = entries.iter().filter_map(|entry| layout::index_base(&entry.name));
        let orphan = indexed.find(|base| files.binary_search_by_key(base, |file| file.base).is_err());
        let lacks_last = synced.offset > Offset(0) && files.last().is_none_or(|last| last.base < synced.segment);
        let Some(missing) = orphan.or(lacks_last.then_some(synced.segment)) else { return Ok(false) };
        let (problem, remedy) = if lacks_last {
            let problem = format!("is missing, but held synced records below offset {}", synced.offset);
            (problem, "restore it, or move the partition's directory away to start without any of its records")
        } else {
            ("is missing, but its index is there".to_owned(), "restore it, or remove the index to start without it")
        };
        Loss::Log(self.id).report(on_loss, &layout::segment(&self.dir, missing), &problem, remedy).await?;
        let point = match files.iter().rfind(|file| file.base < missing) {
            Some(&SegmentFile { base, len }) => TruncationPoint::after(&index_of(self, base, len, missing).await?),
            None => TruncationPoint::all(missing),
        };
        tracing::error!("{} is cut at offset {}", self.dir.display(), point.end);
        self.remove_snapshots().await?;
        {
            let mut state = self.state.borrow_mut();
            state.cleanup_state.truncate(point.end);
            state.generation += 1;
            (state.persisted_generation, state.synced) = (state.generation, LogPosition::default());
            state.corruption.truncate(point.end);
            state.pending_truncation = Some(PendingTruncation::at_startup(point));
        }
        self.finish_truncation().await?;
        Ok(true)
    }

    /// Restores the snapshot's state if it is usable, and returns the part of the segment that the snapshot covers.
    fn restore(&self, snapshot: Snapshot, files: &[SegmentFile]) -> Option<ActiveSegment> {
        let file = files.iter().find(|file| file.base == snapshot.index.base)?;
        self.listener.restore(&snapshot.listener_state).then(|| {
            let skipped =
                snapshot.skipped.iter().filter(|(start, end)| *start >= files[0].base || *end > files[0].base);
            let skipped = Vec::from_iter(skipped.map(|&(start, end)| start.max(files[0].base)..end));
            for offset in skipped.iter().map(|range| range.start).chain([snapshot.first_corrupt_offset]) {
                if offset >= files[0].base {
                    self.note_corruption(offset, format_args!("{} was corrupt before this start", self.dir.display()));
                }
            }
            skipped.into_iter().for_each(|range| self.note_skipped(range));
            let mut state = self.state.borrow_mut();
            state.uncertain_txns = snapshot.uncertain_txns.0..snapshot.uncertain_txns.1;
            (state.epochs, state.aborts, state.snapshot_segment) = (snapshot.epochs, snapshot.aborts, file.base);
            ActiveSegment { index: snapshot.index, reserved: file.len }
        })
    }

    /// Returns the end of the last segment, and whether `start` already ended there.
    async fn scan_segments(
        self: &Rc<Self>,
        files: &[SegmentFile],
        mut start: Option<ActiveSegment>,
        synced: &LogPosition,
        latest_epoch: LeaderEpoch,
    ) -> io::Result<(LogPosition, bool)> {
        let (_, closed) = files.split_last().expect("the caller checked");
        let known = start.as_ref().map(ActiveSegment::end);
        let epoch_fits = |batch: &BatchHeader| {
            (self.state.borrow().epochs.latest().unwrap_or_default()..=latest_epoch).contains(&batch.leader_epoch())
        };
        let mut scanned = 0;
        for (at, file) in files.iter().enumerate() {
            if known.as_ref().is_some_and(|known| file.base < known.segment) {
                continue;
            }
            let synced = match files.get(at + 1) {
                Some(next) => LogPosition { offset: next.base, segment: file.base, position: file.len },
                None if synced.segment == file.base => synced.clone(),
                None => LogPosition::default(),
            };
            let mut segment =
                start.take().unwrap_or(ActiveSegment { reserved: file.len, ..ActiveSegment::empty(file.base) });
            let before = segment.index.size;
            if file.len < before {
                let path = layout::segment(&self.dir, file.base);
                let cause = format_args!("{} ends at byte {}, but {before} were synced", path.display(), file.len);
                self.note_corruption(segment.index.chunk_at_position(file.len), cause);
            }
            if before < file.len.max(synced.position) {
                let note = |item: ScanItem<'_>| match item {
                    ScanItem::Batch(batch) => self.apply_batch(batch),
                    ScanItem::Skipped(skipped) => self.mark_txns_uncertain(skipped),
                };
                scan(self, &mut segment, &synced, NO_END, epoch_fits, note).await?;
            }
            scanned += segment.index.size - before;
            {
                let mut state = self.state.borrow_mut();
                (state.tail, state.synced) = (Tail::at(segment.index.end), segment.end());
                state.active = Some(segment);
            }
            // On a full disk the pages stay in memory.
            let _ = self.write_pages().await;
        }
        let end = {
            let mut state = self.state.borrow_mut();
            state.closed =
                closed.iter().map(|file| ClosedSegment { base: file.base, size: file.len, summary: None }).collect();
            state.unsnapshotted_bytes = scanned;
            state.active().end()
        };
        if scanned > 0 {
            self.log_dir.on_stored(self, scanned);
        }
        Ok((end.clone(), known == Some(end)))
    }

    /// Truncates the data after the last batch, and fsyncs whatever the previous process may have left unsynced.
    async fn truncate_and_fsync_tail(
        &self,
        end: &LogPosition,
        file_len: u64,
        on_loss: &impl AsyncFn(Loss) -> bool,
    ) -> io::Result<()> {
        let path = layout::segment(&self.dir, end.segment);
        let file = self.segment_file(end.segment).await?;
        if Scanner::new(&*file, file_len, end.position, end.offset).is_torn().await.map_err(at_path(&path))? {
            on_loss(Loss::Tail(Some(self.id))).await;
            tracing::warn!(
                "{} ends in a write that did not finish, and is cut at byte {}",
                path.display(),
                end.position
            );
        }
        self.trim_preallocation().await?;
        self.host().fsync_dir(&self.dir).await;
        self.host().fsync_dir(self.log_dir.path()).await;
        Ok(())
    }

    fn apply_batch(&self, batch: &[u8]) {
        let header = BatchHeader::view(batch).expect("it was verified");
        self.replay_batch(batch);
        self.state.borrow_mut().epochs.assign(header.leader_epoch(), header.base_offset());
    }

    /// Applies the journal entries that continue the log. An entry that would leave a gap follows a lost unsynced
    /// write, and is ignored.
    pub(in crate::storage) fn replay(&self, entries: Vec<journal::JournalEntry>) {
        let generation = self.state.borrow().generation;
        for batch in journal::live_batches(entries, generation) {
            let header = BatchHeader::view(&batch).expect("the journal holds whole batches");
            if header.base_offset() == self.log_end_offset() {
                self.apply_batch(&batch);
                let next = header.next_offset();
                self.state.borrow_mut().tail.push_replayed(batch, next);
            }
        }
    }
}
