//! Opening a log from its folder: the snapshot, a scan of what follows it, and then the journal's entries.

use std::io;
use std::rc::Rc;

use super::cut::{Cut, Unfinished};
use super::snapshot::{LogIdentity, Snapshot};
use super::tail::Tail;
use super::walk::{Found, NO_END, SegmentFile, index_of, scan, segment_files};
use super::{Active, Closed, Folder, Log, LogSpec, State};
use crate::host::{Entry, Open, at_path};
use crate::model::{LeaderEpoch, Offset};
use crate::protocol::record::BatchHeader;
use crate::protocol::wire::stored;
use crate::storage::checkpoint::{Known, Mark};
use crate::storage::scan::Scanner;
use crate::storage::{Loss, RecoveryError, Store, journal, layout, unless_damaged};

impl State {
    /// Each of a log's small files has a word on these, and the highest holds.
    fn learn(&mut self, synced: Mark, committed: Offset) {
        self.committed = self.committed.max(committed);
        if synced.offset > self.synced.offset {
            self.synced = synced;
        }
    }
}

impl Log {
    /// Opens the log from the store's folder, where it need not exist. `known` is what a checkpoint or a roster says.
    pub(in crate::storage) async fn open(
        store: &Rc<Store>,
        spec: LogSpec,
        known: Option<Known>,
        on_loss: &impl AsyncFn(Loss) -> bool,
    ) -> Result<Rc<Self>, RecoveryError> {
        let latest_epoch = spec.leader_epoch;
        let log = Self::empty(store, spec);
        if let Some(elsewhere) = log.await_lease().await?.filter(|folder| **folder != log.folder) {
            return Err(RecoveryError::unusable(&elsewhere, format!("is not in {}", store.log_dir().display())));
        }
        let mut entries = log.list_folder().await?;
        let last_cut = log.read_identity(&segment_files(&entries), known).await?;
        if log.state.borrow().unfinished.is_some() {
            log.finish_cut().await?;
            entries = log.list_folder().await?;
        }
        let mut snapshot = log.latest_snapshot().await?;
        if log.check_start_marker(&entries, &segment_files(&entries)).await? {
            entries = log.list_folder().await?;
        }
        if log.recreate_missing_segments(&entries).await? {
            entries = log.list_folder().await?;
        }
        if log.cut_off_losses(&entries, on_loss).await? {
            (entries, snapshot) = (log.list_folder().await?, None);
        }
        let files = segment_files(&entries);
        if let Some(last) = files.last() {
            // A roll that was interrupted has left it, and the segment is about to change.
            if entries.iter().any(|entry| layout::index_base(&entry.name) == Some(last.base)) {
                log.remove_indexes([last.base]).await?;
            }
            let start = snapshot.and_then(|snapshot| log.restore(snapshot, &files));
            let synced = log.state.borrow().synced.clone();
            let (end, is_as_snapshot) = log.scan_segments(&files, start, &synced, latest_epoch).await?;
            // The process before this one may have died between the last step of a cut and its sync.
            if !is_as_snapshot || end.position != last.len || last_cut == Some(end.offset) {
                log.secure(&end, last.len, on_loss).await?;
            }
            log.ensure_start_marker().await;
            store.enlist(&log);
        }
        {
            let mut state = log.state.borrow_mut();
            (state.committed, state.replayed_end) = (state.committed().min(state.tail.end()), state.tail.end());
        }
        log.state.borrow_mut().has_stray_pages = entries.iter().any(|it| layout::aborts_first(&it.name).is_some());
        log.settle_lease();
        Ok(log)
    }

    /// Finishes the swap of a compaction first, if one was decided.
    async fn list_folder(&self) -> io::Result<Vec<Entry>> {
        loop {
            let Some(entries) = self.host().list_if_present(&self.folder).await? else { return Ok(Vec::new()) };
            let files = segment_files(&entries);
            self.state.borrow_mut().folder = if files.is_empty() { Folder::Claimed } else { Folder::Ready };
            let Some(offsets) = entries.iter().find_map(|entry| layout::swap_offsets(&entry.name)) else {
                return Ok(entries);
            };
            // The process before this one may have died before the decision was durable.
            self.host().sync_folder(&self.folder).await;
            let old: Vec<_> = files.iter().map(|file| file.base).filter(|base| offsets.contains(base)).collect();
            self.finish_swap(&offsets, &old).await?;
        }
    }

    /// Returns where the log ended when its identity was written, if it has ever been cut.
    async fn read_identity(
        &self,
        files: &[SegmentFile],
        known: Option<Known>,
    ) -> Result<Option<Offset>, RecoveryError> {
        let mut last_cut = None;
        let path = self.folder.join(layout::LOG_IDENTITY);
        let bytes = self.host().read_if_present(&path).await?;
        match bytes.map(|bytes| unless_damaged(&path, stored::open::<LogIdentity>(&bytes))).transpose()?.flatten() {
            Some(mut identity) if identity.log == self.id => {
                let mut state = self.state.borrow_mut();
                (state.generation, state.kept_generation) = (identity.generation, identity.generation);
                state.unfinished = identity.cuts.pop().map(Unfinished::at_start);
                state.trimmed = identity.trimmed;
                last_cut = (identity.generation > 0).then_some(identity.synced.offset);
                state.learn(identity.synced, identity.committed);
            }
            Some(other) => {
                let (found, ours) = (other.log.topic, self.id.topic);
                let problem = format!("belongs to topic id {found}, but the topic's id is {ours}; move it away");
                return Err(RecoveryError::unusable(&self.folder, problem));
            }
            // Any closed segment may have been compacted, and may have lost its tombstones.
            None if let Some(last) = files.last() => {
                self.distrust_aborts().await?;
                let gone_below = if self.config().cleanup.compact { last.base } else { Offset(0) };
                self.record(|it| (it.gaps_below, it.tombstones_gone_below) = (last.base, gone_below)).await?;
            }
            None => {}
        }
        let mut state = self.state.borrow_mut();
        if let Some(known) = known.filter(|known| known.generation >= state.generation) {
            state.trimmed.start = state.trimmed.start.max(known.start);
            state.learn(known.mark, known.committed);
        }
        Ok(last_cut)
    }

    /// A snapshot may list transactions whose markers compaction has removed since, which only `partition.meta` tells.
    async fn distrust_aborts(&self) -> Result<(), RecoveryError> {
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
                self.state.borrow_mut().learn(snapshot.index.end_mark(), snapshot.committed);
                return Ok(Some(snapshot).filter(|snapshot| !self.is_outdated(name, snapshot)));
            }
        }
        Ok(None)
    }

    /// A closed segment that is missing gets an empty file, in which all its batches count as corrupt. So the segments
    /// after it stay, and it can be repaired. Returns whether there was one.
    async fn recreate_missing_segments(&self, entries: &[Entry]) -> io::Result<bool> {
        let (files, mut is_any_missing) = (segment_files(entries), false);
        for base in entries.iter().filter_map(|entry| layout::index_base(&entry.name)) {
            let Err(next) = files.binary_search_by_key(&base, |file| file.base) else { continue };
            let Some(next) = files.get(next) else { break };
            self.note_damage(base, format_args!("{} is missing", layout::segment(&self.folder, base).display()));
            self.note_skipped(base..next.base);
            self.resources().files.segment(self.serial, &self.folder, base, Open::Create).await?;
            self.host().sync_folder(&self.folder).await;
            is_any_missing = true;
        }
        Ok(is_any_missing)
    }

    /// If the last segments are missing and the hook allows it, ends the log before them and returns true.
    async fn cut_off_losses(
        self: &Rc<Self>,
        entries: &[Entry],
        on_loss: &impl AsyncFn(Loss) -> bool,
    ) -> Result<bool, RecoveryError> {
        let (files, synced) = (segment_files(entries), self.state.borrow().synced.clone());
        let mut indexed = entries.iter().filter_map(|entry| layout::index_base(&entry.name));
        let orphan = indexed.find(|base| files.binary_search_by_key(base, |file| file.base).is_err());
        let lacks_last = synced.offset > Offset(0) && files.last().is_none_or(|last| last.base < synced.segment);
        let Some(missing) = orphan.or(lacks_last.then_some(synced.segment)) else { return Ok(false) };
        let (problem, remedy) = if lacks_last {
            let problem = format!("is missing, but held synced records below offset {}", synced.offset);
            (problem, "restore it, or move the partition's folder away to start without any of its records")
        } else {
            ("is missing, but its index is there".to_owned(), "restore it, or remove the index to start without it")
        };
        Loss::Log(self.id).report(on_loss, &layout::segment(&self.folder, missing), &problem, remedy).await?;
        let cut = match files.iter().rfind(|file| file.base < missing) {
            Some(&SegmentFile { base, len }) => Cut::after(&index_of(self, base, len, missing).await?),
            None => Cut::all(missing),
        };
        tracing::error!("{} is cut at offset {}", self.folder.display(), cut.end);
        self.remove_snapshots().await?;
        {
            let mut state = self.state.borrow_mut();
            state.trimmed.cut(cut.end);
            state.generation += 1;
            (state.kept_generation, state.synced) = (state.generation, Mark::default());
            state.corruption.truncate(cut.end);
            state.unfinished = Some(Unfinished::at_start(cut));
        }
        self.finish_cut().await?;
        Ok(true)
    }

    /// Takes over the snapshot's state if it is of use, and returns the segment as far as the snapshot knows it.
    fn restore(&self, snapshot: Snapshot, files: &[SegmentFile]) -> Option<Active> {
        let file = files.iter().find(|file| file.base == snapshot.index.base)?;
        self.ledger.restore(&snapshot.ledger).then(|| {
            let skipped =
                snapshot.skipped.iter().filter(|(start, end)| *start >= files[0].base || *end > files[0].base);
            let skipped = Vec::from_iter(skipped.map(|&(start, end)| start.max(files[0].base)..end));
            for offset in skipped.iter().map(|range| range.start).chain([snapshot.damage]) {
                if offset >= files[0].base {
                    self.note_damage(offset, format_args!("{} was corrupt before this start", self.folder.display()));
                }
            }
            skipped.into_iter().for_each(|range| self.note_skipped(range));
            let mut state = self.state.borrow_mut();
            state.doubted = snapshot.doubted.0..snapshot.doubted.1;
            (state.epochs, state.aborts, state.snapshot_segment) = (snapshot.epochs, snapshot.aborts, file.base);
            Active { index: snapshot.index, reserved: file.len }
        })
    }

    /// Returns where the last one ends, and whether `start` did too.
    async fn scan_segments(
        self: &Rc<Self>,
        files: &[SegmentFile],
        mut start: Option<Active>,
        synced: &Mark,
        latest_epoch: LeaderEpoch,
    ) -> io::Result<(Mark, bool)> {
        let (_, closed) = files.split_last().expect("the caller checked");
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
            if file.len < before {
                let path = layout::segment(&self.folder, file.base);
                let cause = format_args!("{} ends at byte {}, but {before} were synced", path.display(), file.len);
                self.note_damage(segment.index.run_around(file.len), cause);
            }
            if before < file.len.max(synced.position) {
                let note = |found: Found<'_>| match found {
                    Found::Batch(batch) => self.take_note(batch),
                    Found::Damage(skipped) => self.doubt_outcomes(skipped),
                };
                scan(self, &mut segment, &synced, NO_END, epoch_fits, note).await?;
            }
            scanned += segment.index.size - before;
            {
                let mut state = self.state.borrow_mut();
                (state.tail, state.synced) = (Tail::at(segment.index.end), segment.end());
                state.active = Some(segment);
            }
            // What a full disk has no room for stays in memory.
            let _ = self.write_pages().await;
        }
        let end = {
            let mut state = self.state.borrow_mut();
            state.closed =
                closed.iter().map(|file| Closed { base: file.base, size: file.len, summary: None }).collect();
            state.unsnapshotted_bytes = scanned;
            state.active().end()
        };
        if scanned > 0 {
            self.store.on_stored(self, scanned);
        }
        Ok((end.clone(), known == Some(end)))
    }

    /// Cuts what follows the last batch, and syncs what the process before this one may have left unsynced.
    async fn secure(&self, end: &Mark, file_len: u64, on_loss: &impl AsyncFn(Loss) -> bool) -> io::Result<()> {
        let path = layout::segment(&self.folder, end.segment);
        let file = self.segment_file(end.segment).await?;
        if Scanner::new(&*file, file_len, end.position, end.offset).is_torn().await.map_err(at_path(&path))? {
            on_loss(Loss::Tail(Some(self.id))).await;
            tracing::warn!(
                "{} ends in a write that did not finish, and is cut at byte {}",
                path.display(),
                end.position
            );
        }
        self.cut_padding().await?;
        self.host().sync_folder(&self.folder).await;
        self.host().sync_folder(self.store.log_dir()).await;
        Ok(())
    }

    fn take_note(&self, batch: &[u8]) {
        let header = BatchHeader::view(batch).expect("it was verified");
        self.replay_batch(batch);
        self.state.borrow_mut().epochs.note(header.leader_epoch(), header.base_offset());
    }

    /// Takes the journal entries that continue the log. One that leaves a gap follows an unsynced write that was lost.
    pub(in crate::storage) fn replay(&self, entries: Vec<journal::Entry>) {
        let generation = self.state.borrow().generation;
        for batch in journal::in_effect(entries, generation) {
            let header = BatchHeader::view(&batch).expect("the journal holds whole batches");
            if header.base_offset() == self.end() {
                self.take_note(&batch);
                let next = header.next_offset();
                self.state.borrow_mut().tail.push_replayed(batch, next);
            }
        }
    }
}
