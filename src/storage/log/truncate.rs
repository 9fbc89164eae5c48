//! Taking a log's last batches back, or all of them: finding the place, and what that does in memory.
//!
//! Batches that only the journal holds are cut by an entry in it, so one sync serves all logs that are cut at once.
//! Anything else changes the memory in one step, and then has [`super::cut`] bring the files into line.

use std::io;
use std::rc::Rc;

use super::cut::{Cut, Unfinished};
use super::flush::rolled_back;
use super::snapshot::Trimmed;
use super::tail::Tail;
use super::walk::{Found, scan};
use super::{Active, Closed, Log, State};
use crate::model::Offset;
use crate::protocol::record::BatchHeader;
use crate::storage::checkpoint::Mark;
use crate::storage::index::Index;
use crate::storage::journal::Staged;
use crate::storage::{cache, layout, store};

impl Trimmed {
    pub(super) fn cut(&mut self, end: Offset) {
        let seen = self.tombstones.iter_mut().map(|seen| &mut seen.below);
        let own = [&mut self.start, &mut self.gaps_below, &mut self.clean_below, &mut self.tombstones_gone_below];
        seen.chain(own).for_each(|offset| *offset = end.min(*offset));
    }
}

impl State {
    fn forget_from(&mut self, end: Offset) {
        self.truncations += 1;
        self.epochs.truncate(end);
        self.has_stray_pages |= self.aborts.truncate(end);
        self.replayed_end = self.replayed_end.min(end);
        self.corruption.truncate(end);
        if self.corruption.first().is_none() {
            self.doubted = Default::default();
        }
        self.compaction_wanted_below = self.compaction_wanted_below.min(end);
        for offset in [&mut self.committed, &mut self.replicated, &mut self.direct_end, &mut self.lazy_direct_end] {
            *offset = end.min(*offset);
        }
    }

    /// The log now ends with `active`, all of which is synced.
    fn end_with(&mut self, active: Active, unfinished: Unfinished) {
        self.forget_from(active.index.end);
        self.trimmed.cut(active.index.end);
        self.stored_cuts += 1;
        self.generation += 1;
        self.kept_generation = self.generation;
        (self.tail, self.synced) = (Tail::at(active.index.end), active.end());
        (self.active, self.unfinished) = (Some(active), Some(unfinished));
    }
}

impl Log {
    /// Durably cuts the log at the last boundary between batches up to `end`. If that is before its first segment, the
    /// log is then empty and starts there. Nothing may be appended meanwhile.
    ///
    /// After an error the log has failed. It may have its old end or the new, and can be asked again once repaired.
    pub async fn truncate(self: &Rc<Self>, end: Offset) -> io::Result<()> {
        self.change(async move |log| if log.cut_tail(end).await? { Ok(()) } else { log.cut_stored(end).await }).await
    }

    /// Durably empties the log and its ledger, and has it start at `start`. Otherwise like [`Self::truncate`].
    pub async fn restart_at(self: &Rc<Self>, start: Offset, tombstones_gone_below: Offset) -> io::Result<()> {
        self.change(async move |log| {
            let _locks = log.lock_all().await;
            log.finish_writing().await?;
            log.restart(start, tombstones_gone_below).await
        })
        .await
    }

    async fn change(self: &Rc<Self>, work: impl AsyncFnOnce(&Rc<Self>) -> io::Result<()> + 'static) -> io::Result<()> {
        let log = self.clone();
        let change = async move {
            let outcome = work(&log).await.inspect_err(|error| log.fail(error));
            log.unless_gone(outcome.and_then(|()| log.check_writable()))
        };
        self.host().to_the_end(change).await
    }

    fn check_writable(&self) -> io::Result<()> {
        if self.is_writable() { Ok(()) } else { Err(rolled_back()) }
    }

    /// No write is under way after this. The caller holds the writer's lock.
    async fn finish_writing(self: &Rc<Self>) -> io::Result<()> {
        if self.written() < self.end() { self.store_all().await } else { self.check_writable() }
    }

    /// Returns false if it takes more than that, and then the batches up to `end` are stored.
    async fn cut_tail(self: &Rc<Self>, end: Offset) -> io::Result<bool> {
        let writer = self.writer.lock().await;
        if end >= self.end() {
            return Ok(true);
        }
        self.finish_writing().await?;
        let Some(end) = self.state.borrow().tail.boundary(end) else { return Ok(false) };
        if self.store.is_stopping() {
            return Err(store::stopping());
        }
        if !self.ledger.cut(end) {
            return self.store_all().await.map(|()| false);
        }
        {
            let mut state = self.state.borrow_mut();
            state.tail.cut(end);
            state.forget_from(end);
            self.store.journal().stage(Staged::cut(self, state.generation, end));
        }
        // The journal may have to be drained before it has room.
        drop(writer);
        self.cut_ended.wait().await;
        Ok(true)
    }

    async fn cut_stored(self: &Rc<Self>, end: Offset) -> io::Result<()> {
        let _locks = (self.housework.lock().await, self.snapshotting.lock().await);
        self.check_writable()?;
        if end < self.state.borrow().first_stored() {
            let _more = (self.gate.shut().await, self.writer.lock().await);
            return self.restart(end, self.tombstones_gone_below().min(end)).await;
        }
        // What stays can no longer count on the journal.
        self.sync().await?;
        let kept = self.index_up_to(end).await?;
        if !self.ledger.cut(kept.end) {
            self.rebuild_ledger(kept.end).await?;
        }
        let _more = (self.gate.shut().await, self.writer.lock().await);
        self.end_at(kept);
        self.finish_cut().await
    }

    /// The index of the segment that holds `end`, as far as its batches lie below that. It reads one run at most.
    async fn index_up_to(self: &Rc<Self>, end: Offset) -> io::Result<Index> {
        let closed = {
            let state = self.state.borrow();
            let active = state.active.as_ref().filter(|active| active.index.base <= end);
            let closed = || state.closed.iter().rfind(|closed| closed.base <= end).expect("the caller checked").base;
            active.map(|active| Rc::new(active.index.clone())).ok_or_else(closed)
        };
        let index = match closed {
            Ok(active) => active,
            Err(base) => self.load_index(base).outcome().await.map_err(|error| io::Error::other(error.to_string()))?,
        };
        let Some(run) = index.run_at(end) else { return Ok(Index::clone(&index)) };
        let mut segment = Active { index: index.before(&run), reserved: run.bytes.end };
        let bound = Mark { offset: run.offsets.end, segment: run.segment, position: run.bytes.end };
        scan(self, &mut segment, &bound, end, |batch| self.has_its_epoch(batch), |_| ()).await?;
        Ok(segment.index)
    }

    pub(super) fn has_its_epoch(&self, batch: &BatchHeader) -> bool {
        self.state.borrow().epochs.at(batch.base_offset()) == Some(batch.leader_epoch())
    }

    /// Gives the ledger the state that it had at `end`. After an error it has the state that it had before.
    async fn rebuild_ledger(&self, end: Offset) -> io::Result<()> {
        let (before, old_end) = (self.ledger.snapshot(), self.end());
        self.state.borrow_mut().replayed_end = old_end;
        let outcome = self.replay_up_to(end).await;
        if outcome.is_err() {
            assert!(self.ledger.restore(&before), "a ledger reads its own snapshot");
            self.state.borrow_mut().stored_cuts += 1;
        }
        outcome
    }

    async fn replay_up_to(&self, end: Offset) -> io::Result<()> {
        let segments = self.segment_ends();
        let mut known = self.restore_up_to(end, &segments).await?;
        let first = known.as_ref().map_or(Offset(0), |index| index.base);
        for bound in segments.iter().filter(|bound| (first..end).contains(&bound.segment)) {
            let index = known.take().unwrap_or(Index::empty(bound.segment));
            let (mut segment, fits) =
                (Active { index, reserved: bound.position }, |it: &BatchHeader| self.has_its_epoch(it));
            // The aborted transactions below `end` are in the index already.
            let note = |found: Found<'_>| match found {
                Found::Batch(batch) => _ = self.ledger.replay(batch, self.committed()),
                Found::Damage(skipped) => self.doubt_outcomes(skipped),
            };
            scan(self, &mut segment, bound, end, fits, note).await?;
        }
        Ok(())
    }

    /// Gives the ledger the latest snapshot that ends by `end` and returns its index, or else clears the ledger.
    async fn restore_up_to(&self, end: Offset, segments: &[Mark]) -> io::Result<Option<Index>> {
        for name in [layout::SNAPSHOT, layout::FALLBACK] {
            if let Some(snapshot) = self.read_snapshot(name).await.map_err(io::Error::other)?
                && snapshot.index.end <= end
                && segments.iter().any(|it| it.segment == snapshot.index.base)
                && !self.is_outdated(name, &snapshot)
                && self.ledger.restore(&snapshot.ledger)
            {
                return Ok(Some(snapshot.index));
            }
        }
        self.ledger.clear();
        Ok(None)
    }

    /// Only the active segment is cut in place. Any other is left closed, because it may have gaps.
    fn end_at(&self, kept: Index) {
        let (before, mut state) = (self.known(), self.state.borrow_mut());
        cache::cut_recent(&self.recent, kept.end);
        if let Some(active) =
            state.active.as_ref().filter(|it| it.index.base == kept.base && state.trimmed.start <= kept.end)
        {
            let active = Active { index: kept.clone(), reserved: active.reserved };
            return state.end_with(active, Unfinished { kept: Some(kept), cut: None, before });
        }
        self.recent.take();
        state.closed.retain(|closed| closed.base < kept.base);
        state.closed.extend((kept.size > 0).then(|| Closed::new(&kept, self.host().wall_time())));
        state.end_with(Active::empty(kept.end), Unfinished { cut: Some(Cut::after(&kept)), kept: Some(kept), before });
    }

    /// The caller holds every lock.
    async fn restart(self: &Rc<Self>, start: Offset, tombstones_gone_below: Offset) -> io::Result<()> {
        self.ledger.clear();
        self.recent.take();
        {
            let (before, mut state) = (self.known(), self.state.borrow_mut());
            state.end_with(Active::empty(start), Unfinished { kept: None, cut: Some(Cut::all(start)), before });
            state.has_stray_pages |= state.aborts.truncate(Offset(0));
            (state.closed, state.epochs, state.corruption) = Default::default();
            state.doubted = Default::default();
            (state.trimmed, state.committed) = (Trimmed { tombstones_gone_below, ..Trimmed::default() }, start);
        }
        self.finish_cut().await
    }
}
