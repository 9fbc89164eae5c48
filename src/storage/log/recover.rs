//! Opens a log from its directory: loads the snapshot, scans the data after it, and then replays the journal entries.

use std::io;
use std::rc::Rc;

use super::identity::{self, LogIdentity};
use super::locks::Exclusive;
use super::partition_dir::{SegmentFile, segment_files};
use super::segment_scan::{SegmentScan, build_index};
use super::snapshot::{self, Snapshot};
use super::state::{DirState, PendingTruncation, Tail, TruncationPoint};
use super::writer::Writer;
use super::{Log, LogSpec, aborted, lifecycle, replay, report, truncate_files};
use crate::host::{DirEntry, at_path};
use crate::model::{LeaderEpoch, Offset, Timestamp};
use crate::protocol::record::BatchHeader;
use crate::protocol::wire::stored;
use crate::storage::checkpoint::{LogPosition, RecoveryPoint};
use crate::storage::index::Index;
use crate::storage::owners::LeasePurpose;
use crate::storage::scan::Scanner;
use crate::storage::{LogDir, Loss, RecoveryError, ignore_if_corrupt, journal, layout};

/// Opens the log in `log_dir`, where it need not exist yet. `recovery_point` comes from a checkpoint or a manifest.
pub async fn open(
    log_dir: &Rc<LogDir>,
    spec: LogSpec,
    purpose: LeasePurpose,
    recovery_point: Option<RecoveryPoint>,
    on_loss: &impl AsyncFn(Loss) -> bool,
) -> Result<Rc<Log>, RecoveryError> {
    let latest_epoch = spec.leader_epoch;
    let log = Log::empty(log_dir, spec);
    if let Some(elsewhere) = lifecycle::acquire_lease(&log, purpose).await?.filter(|dir| **dir != *log.dir()) {
        return Err(RecoveryError::unusable(&elsewhere, format!("is not in {}", log_dir.path().display())));
    }
    let mut recovery = Recovery { log: &log, latest_epoch, on_loss, entries: Vec::new(), files: Vec::new() };
    recovery.run(recovery_point).await?;
    Ok(log)
}

/// Applies the journal entries that continue the log. An entry that would leave a gap follows a lost unsynced write,
/// and is ignored.
pub fn replay_journal(log: &Log, entries: Vec<journal::JournalEntry>) {
    // A lost `partition.meta` took the generation with it. The next one must be above those of the entries.
    let generation = entries.iter().map(|entry| entry.generation).fold(log.state().durability.generation(), u32::max);
    if generation > log.state().durability.generation() {
        log.state_mut().durability.restore(generation, None);
    }
    for batch in journal::live_batches(entries, generation) {
        let header = BatchHeader::view(&batch).expect("the journal holds whole batches");
        if header.base_offset() == log.log_end_offset() {
            apply_batch(log, &batch);
            let next = header.next_offset();
            log.state_mut().tail.push_replayed(batch, next);
        }
    }
    log.watermarks.on_replayed(log.log_end_offset());
}

fn apply_batch(log: &Log, batch: &[u8]) {
    let header = BatchHeader::view(batch).expect("it was verified");
    replay::replay_batch(log, batch);
    log.state_mut().epochs.assign(header.leader_epoch(), header.base_offset());
}

struct Recovery<'a, L> {
    log: &'a Rc<Log>,
    /// No batch in the log has a later epoch.
    latest_epoch: LeaderEpoch,
    on_loss: &'a L,
    /// The directory's content, which each step that adds or removes a segment or an index lists again.
    entries: Vec<DirEntry>,
    /// The segments among `entries`.
    files: Vec<SegmentFile>,
}

impl<L: AsyncFn(Loss) -> bool> Recovery<'_, L> {
    async fn run(&mut self, recovery_point: Option<RecoveryPoint>) -> Result<(), RecoveryError> {
        let log = self.log;
        self.list_dir().await?;
        let last_truncation = self.read_identity().await?;
        recovery_point.into_iter().for_each(|point| self.apply_recovery_point(point));
        if log.state().durability.pending_truncation().is_some() {
            self.finish_truncation().await?;
        }
        let mut snapshot = self.latest_snapshot().await?;
        self.check_start_marker().await?;
        self.recreate_missing_segments().await?;
        if self.truncate_missing_segments().await? {
            snapshot = None;
        }
        self.open_segments(snapshot, last_truncation).await?;
        log.watermarks.truncate(log.log_end_offset());
        log.watermarks.raise_high(log.log_start_offset());
        log.watermarks.on_replayed(log.log_end_offset());
        let mut state = log.state_mut();
        if self.entries.iter().any(|entry| layout::aborts_first(&entry.name).is_some()) {
            state.aborted.suspect_stray_pages();
        }
        state.lifecycle.clear_inherited_dir();
        Ok(())
    }

    /// Lists the directory, after finishing any compaction swap that was committed.
    async fn list_dir(&mut self) -> io::Result<()> {
        let log = self.log;
        loop {
            let Some(entries) = log.dir.list_if_present().await? else {
                (self.entries, self.files) = Default::default();
                return Ok(());
            };
            (self.files, self.entries) = (segment_files(&entries), entries);
            log.state_mut().lifecycle.set_dir(if self.files.is_empty() { DirState::Created } else { DirState::Ready });
            let Some(offsets) = self.entries.iter().find_map(|entry| layout::swap_offsets(&entry.name)) else {
                return Ok(());
            };
            // The previous process may have crashed before the swap's rename was durable.
            log.dir.fsync().await?;
            let old = Vec::from_iter(self.files.iter().map(|file| file.base).filter(|base| offsets.contains(base)));
            log.dir.finish_swap(&offsets, &old).await?;
        }
    }

    /// The base offsets of the index files, in order.
    fn indexed(&self) -> impl Iterator<Item = Offset> {
        self.entries.iter().filter_map(|entry| layout::index_base(&entry.name))
    }

    async fn finish_truncation(&mut self) -> io::Result<()> {
        truncate_files::finish(&Exclusive::lock(self.log).await).await?;
        self.list_dir().await
    }

    /// Several metadata files record the synced position and the high watermark, and the highest of each wins.
    fn merge_progress(&self, synced: LogPosition, high_watermark: Offset) {
        self.log.watermarks.raise_high(high_watermark);
        if synced.offset > self.log.synced() {
            self.log.state_mut().durability.set_synced(synced);
        }
    }

    /// If the log has ever been truncated, returns its synced offset at the time its identity file was written.
    async fn read_identity(&self) -> Result<Option<Offset>, RecoveryError> {
        let (log, path) = (self.log, self.log.dir().join(layout::LOG_IDENTITY));
        let bytes = if self.entries.is_empty() { None } else { log.host().read_if_present(&path).await? };
        match bytes.map(|bytes| ignore_if_corrupt(&path, stored::open::<LogIdentity>(&bytes))).transpose()?.flatten() {
            Some(mut identity) if identity.log == log.id => {
                log.state_mut().durability.restore(identity.generation, identity.pending_truncations.pop());
                log.state_mut().start_in_identity = identity.cleanup_state.start;
                log.state_mut().created_in = identity.created_in;
                log.state_mut().cleanup = identity.cleanup_state;
                let last_truncation = (identity.generation > 0).then_some(identity.synced.offset);
                self.merge_progress(identity.synced, identity.high_watermark);
                Ok(last_truncation)
            }
            Some(other) => {
                let (found, ours) = (other.log.topic, log.id.topic);
                let problem = format!("belongs to topic id {found}, but the topic's id is {ours}; move it away");
                Err(RecoveryError::unusable(log.dir(), problem))
            }
            None => self.recreate_identity().await.map(|()| None),
        }
    }

    /// Without an identity file, assume that any closed segment was compacted and lost its tombstones.
    async fn recreate_identity(&self) -> Result<(), RecoveryError> {
        let (log, Some(last)) = (self.log, self.files.last()) else { return Ok(()) };
        // A snapshot may list transactions whose markers have since been compacted away, which only `partition.meta`
        // records.
        for name in snapshot::NAMES {
            if snapshot::read(log, name).await?.is_some_and(|snapshot| !snapshot.aborts.is_empty()) {
                snapshot::remove_all(log).await?;
            }
        }
        let gone_below = if log.config().cleanup.compact { last.base } else { Offset(0) };
        let writer = Writer::lock(log).await;
        Ok(identity::update(&writer, |it| (it.gaps_below, it.tombstones_gone_below) = (last.base, gone_below)).await?)
    }

    fn apply_recovery_point(&self, point: RecoveryPoint) {
        let mut state = self.log.state_mut();
        if point.generation >= state.durability.generation() {
            state.cleanup.start = state.cleanup.start.max(point.start);
            drop(state);
            self.merge_progress(point.synced, point.high_watermark);
        }
    }

    async fn latest_snapshot(&self) -> Result<Option<Snapshot>, RecoveryError> {
        for name in snapshot::NAMES.into_iter().filter(|name| self.entries.iter().any(|entry| entry.name == *name)) {
            if let Some(snapshot) = snapshot::read(self.log, name).await? {
                self.log.state_mut().snapshots.on_found(snapshot.index.end);
                self.merge_progress(snapshot.index.end_position(), snapshot.high_watermark);
                return Ok(Some(snapshot).filter(|snapshot| !snapshot::is_outdated(self.log, name, snapshot)));
            }
        }
        Ok(None)
    }

    /// If the first segments and their indexes are missing, writes a placeholder index for them.
    async fn check_start_marker(&mut self) -> io::Result<()> {
        let log = self.log;
        let marked = log.start_marker.recover(&log.dir, &self.entries).await?;
        let first = self.files.first().and_then(|file| self.indexed().chain([file.base]).min());
        let Some((marked, first)) = marked.zip(first) else { return Ok(()) };
        if first <= marked || first <= log.state().cleanup.start {
            return Ok(());
        }
        let mut index = Index::empty(marked);
        index.push(marked..first, 1, Timestamp::NONE, 0);
        log.host().replace_file(&layout::index(log.dir(), marked), stored::seal(&index)).await?;
        self.list_dir().await
    }

    /// Creates an empty file for each missing closed segment, so that all its batches count as corrupt. The later
    /// segments are thus kept, and the missing one can be repaired.
    async fn recreate_missing_segments(&mut self) -> io::Result<()> {
        let (log, mut is_any_missing) = (self.log, false);
        for base in self.indexed() {
            let Err(next) = self.files.binary_search_by_key(&base, |file| file.base) else { continue };
            let Some(next) = self.files.get(next) else { break };
            report::corruption(log, base, format_args!("{} is missing", log.dir.segment_path(base).display()));
            report::skipped(log, base..next.base);
            log.dir.create_segment(base).await?;
            is_any_missing = true;
        }
        if is_any_missing { self.list_dir().await } else { Ok(()) }
    }

    /// If the last segments are missing and the hook allows it, truncates the log before them and returns true.
    async fn truncate_missing_segments(&mut self) -> Result<bool, RecoveryError> {
        let (log, files, synced) = (self.log, &self.files, self.log.state().durability.synced().clone());
        let orphan = self.indexed().find(|base| files.binary_search_by_key(base, |file| file.base).is_err());
        let lacks_last = synced.offset > Offset(0) && files.last().is_none_or(|last| last.base < synced.segment);
        let Some(missing) = orphan.or(lacks_last.then_some(synced.segment)) else { return Ok(false) };
        let (problem, remedy) = if lacks_last {
            let problem = format!("is missing, but held synced records below offset {}", synced.offset);
            (problem, "restore it, or move the partition's directory away to start without any of its records")
        } else {
            ("is missing, but its index is there".to_owned(), "restore it, or remove the index to start without it")
        };
        Loss::Log(log.id).report(self.on_loss, &log.dir.segment_path(missing), &problem, remedy).await?;
        let point = match files.iter().rfind(|file| file.base < missing) {
            Some(last) => {
                let end = LogPosition { offset: missing, segment: last.base, position: last.len };
                TruncationPoint::after(&build_index(log, end).await?)
            }
            None => TruncationPoint::all(missing),
        };
        tracing::error!("{} is cut at offset {}", log.dir().display(), point.end);
        snapshot::remove_all(log).await?;
        {
            let mut state = log.state_mut();
            state.cleanup.truncate(point.end);
            state.corruption.truncate(point.end);
            state.durability.begin_truncation(PendingTruncation::at_startup(point), LogPosition::default());
        }
        self.finish_truncation().await?;
        Ok(true)
    }

    /// `last_truncation` comes from [`Self::read_identity`].
    async fn open_segments(&self, snapshot: Option<Snapshot>, last_truncation: Option<Offset>) -> io::Result<()> {
        let (log, Some(last)) = (self.log, self.files.last()) else { return Ok(()) };
        // An interrupted roll left this index, and the segment is about to change.
        if self.indexed().any(|base| base == last.base) {
            log.dir.remove_indexes([last.base]).await?;
        }
        let restored = snapshot.and_then(|snapshot| self.restore(snapshot));
        let restored_end = restored.as_ref().map(Index::end_position);
        self.scan_segments(restored).await?;
        let end = log.state().segments.active_end();
        // The previous process may have crashed between the last step of a truncation and its fsync.
        if restored_end.as_ref() != Some(&end) || end.position != last.len || last_truncation == Some(end.offset) {
            self.truncate_and_fsync_tail(&end, last.len).await?;
        }
        Writer::lock(log).await.ensure_start_marker().await;
        log.log_dir.add_to_manifest(log);
        Ok(())
    }

    /// Restores the snapshot's state if it is usable, and returns the index of the part of the segment that it covers.
    fn restore(&self, snapshot: Snapshot) -> Option<Index> {
        let (log, first) = (self.log, self.files[0].base);
        let has_segment = self.files.iter().any(|file| file.base == snapshot.index.base);
        if !has_segment || !log.listener.restore(&snapshot.listener_state) {
            return None;
        }
        let skipped = snapshot.skipped.iter().filter(|(start, end)| *start >= first || *end > first);
        let skipped = Vec::from_iter(skipped.map(|&(start, end)| start.max(first)..end));
        for offset in skipped.iter().map(|range| range.start).chain([snapshot.first_corrupt_offset]) {
            if offset >= first {
                report::corruption(log, offset, format_args!("{} was corrupt before this start", log.dir().display()));
            }
        }
        skipped.into_iter().for_each(|range| report::skipped(log, range));
        let mut state = log.state_mut();
        state.epochs = snapshot.epochs;
        state.aborted.restore(snapshot.aborts, snapshot.uncertain_txns);
        state.snapshots.on_usable(&snapshot.index.end_position());
        Some(snapshot.index)
    }

    /// Replays the batches that follow `restored`, the index in the snapshot, and lists the segments.
    async fn scan_segments(&self, mut restored: Option<Index>) -> io::Result<()> {
        let (log, files) = (self.log, &self.files);
        let recorded = log.state().durability.synced().clone();
        let (first, mut scanned) = (restored.as_ref().map_or(Offset(0), |index| index.base), 0);
        for (at, file) in files.iter().enumerate().filter(|(_, file)| file.base >= first) {
            let synced = match files.get(at + 1) {
                Some(next) => LogPosition { offset: next.base, segment: file.base, position: file.len },
                None if recorded.segment == file.base => recorded.clone(),
                None => LogPosition::default(),
            };
            let mut index = restored.take().unwrap_or(Index::empty(file.base));
            let before = index.size;
            self.scan_segment(&mut index, file.len, synced).await?;
            scanned += index.size - before;
            {
                let mut state = log.state_mut();
                state.tail = Tail::at(index.end);
                state.durability.set_synced(index.end_position());
                state.segments.set_active(index, file.len);
            }
            // On a full disk the pages stay in memory.
            let _ = aborted::write_pages(log).await;
        }
        log.state_mut().segments.restore_closed(files[..files.len() - 1].iter().map(|file| (file.base, file.len)));
        if scanned > 0 {
            log.state_mut().snapshots.on_stored(scanned);
            log.log_dir.on_stored(log, scanned);
        }
        Ok(())
    }

    async fn scan_segment(&self, index: &mut Index, file_len: u64, synced: LogPosition) -> io::Result<()> {
        let log = self.log;
        if file_len < index.size {
            let path = log.dir.segment_path(index.base);
            let cause = format!("{} ends at byte {file_len}, but {} were synced", path.display(), index.size);
            report::corruption(log, index.chunk_at_position(file_len), cause);
        }
        if index.size >= file_len.max(synced.position) {
            return Ok(());
        }
        let epoch_fits = |batch: &BatchHeader| {
            (log.last_epoch().unwrap_or_default()..=self.latest_epoch).contains(&batch.leader_epoch())
        };
        SegmentScan::new(log, file_len, synced).replay(index, epoch_fits, |batch| apply_batch(log, batch)).await
    }

    /// Truncates the data after the last batch, and fsyncs whatever the previous process may have left unsynced.
    async fn truncate_and_fsync_tail(&self, end: &LogPosition, file_len: u64) -> io::Result<()> {
        let (log, path) = (self.log, self.log.dir.segment_path(end.segment));
        let file = log.dir.open_segment(end.segment).await?;
        if Scanner::new(&*file, file_len, end.position, end.offset).is_torn().await.map_err(at_path(&path))? {
            (self.on_loss)(Loss::Tail(Some(log.id))).await;
            tracing::warn!(
                "{} ends in a write that did not finish, and is cut at byte {}",
                path.display(),
                end.position
            );
        }
        drop(file);
        Writer::lock(log).await.trim_preallocation().await?;
        log.dir.fsync().await?;
        log.dir.fsync_parent().await
    }
}
