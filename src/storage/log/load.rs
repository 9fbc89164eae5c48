//! Bringing runs and indexes from the disk into the cache. Each load is a task, so whoever waits for it may leave.

use std::io;
use std::rc::Rc;

use super::gate::Pass;
use super::walk::rebuild_index;
use super::{Log, Summary};
use crate::host::at_path;
use crate::metrics;
use crate::model::Offset;
use crate::protocol::wire::stored;
use crate::storage::cache::{Key, Load, LoadedRun};
use crate::storage::extent::Extent;
use crate::storage::index::{Index, Run};
use crate::storage::scan::Flaw;
use crate::storage::{ReadError, begin_transfer, layout, scan};

impl Log {
    pub(super) fn key(&self, first: Offset) -> Key {
        (self.serial, self.gate.revision(), first)
    }

    /// The folder of a log that is gone may be another's by now.
    async fn enter(&self, revision: u64) -> Result<Pass<'_>, ReadError> {
        self.gate.enter(revision).await.filter(|_| !self.is_gone()).ok_or(ReadError::Deleted)
    }

    /// The run, from the cache or on its way there. It is read anew if the cached copy ends before `offset`.
    pub(super) fn load_run(self: &Rc<Self>, run: &Run, offset: Offset) -> Rc<Load<LoadedRun>> {
        let key = self.key(run.offsets.start);
        let mut runs = self.resources().cache.runs.borrow_mut();
        if let Some(load) = runs.get(key).filter(|load| load.ready().is_none_or(|it| offset < it.run.offsets.end)) {
            return load;
        }
        let load = runs.begin(self.host().now(), key, run.len());
        drop(runs);
        let (log, run, started) = (self.clone(), run.clone(), load.clone());
        self.host().spawn(async move {
            started.finish(log.fetch_run(key.1, run).await);
            let footprint = |loaded: &LoadedRun| loaded.extents.first().map_or(loaded.run.len(), Extent::footprint);
            log.resources().cache.runs.borrow_mut().settle(log.host().now(), key, &started, footprint);
        });
        load
    }

    /// Reads and verifies a run, past the cache. What cannot be read counts as corrupt.
    pub(super) async fn fetch_run(&self, revision: u64, run: Run) -> Result<LoadedRun, ReadError> {
        let _pass = self.enter(revision).await?;
        let _transfer = begin_transfer(&self.resources().reading, run.len()).await;
        let segment = run.segment;
        let path = || layout::segment(&self.folder, segment);
        let read = async {
            let file = self.segment_file(segment).await?;
            scan::read_run(&*file, &run).await.map_err(|error| at_path(&path())(error))
        };
        let memory = read.await.inspect_err(|error| self.note_read_error(run.offsets.start, error))?;
        let has_gaps = segment < self.state.borrow().trimmed.gaps_below;
        let damaged = |position, flaw: Flaw| ReadError::Damaged { path: path(), position, cause: flaw.to_string() };
        let loaded = scan::check_run(run, &memory, has_gaps, |batch| self.has_its_epoch(batch), damaged);
        if let Some((offset, damage)) = loaded.first_unreadable().zip(loaded.damage.as_ref()) {
            self.note_damage(offset, damage);
        }
        Ok(loaded)
    }

    pub(super) fn note_read_error(&self, offset: Offset, error: &io::Error) {
        metrics::with(|meters| meters.read_errors.add(1));
        self.note_damage(offset, format_args!("cannot read {error}"));
    }

    pub(super) fn load_index(self: &Rc<Self>, base: Offset) -> Rc<Load<Index>> {
        let key = self.key(base);
        let mut indexes = self.resources().cache.indexes.borrow_mut();
        if let Some(load) = indexes.get(key) {
            return load;
        }
        let load = indexes.begin(self.host().now(), key, size_of::<Index>());
        drop(indexes);
        let (log, started) = (self.clone(), load.clone());
        self.host().spawn(async move {
            started.finish(match log.enter(key.1).await {
                Ok(_pass) => log.fetch_index(base).await.map_err(ReadError::from),
                Err(error) => Err(error),
            });
            log.resources().cache.indexes.borrow_mut().settle(log.host().now(), key, &started, Index::footprint);
        });
        load
    }

    async fn fetch_index(&self, base: Offset) -> io::Result<Index> {
        let resources = self.resources();
        let _transfer = begin_transfer(&resources.reading, 0).await;
        let path = layout::index(&self.folder, base);
        let cause = match self.host().disk().read_file(&path).await.map(|bytes| stored::open::<Index>(&bytes)) {
            Ok(Ok(index)) if index.base == base => return Ok(index),
            Ok(Ok(_)) => "it is another segment's".to_owned(),
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        tracing::warn!("{} is rebuilt from the log: {cause}", path.display());
        let index = rebuild_index(self, base).await.inspect_err(|error| self.note_read_error(base, error))?;
        let _writer = self.writer.lock().await;
        self.keep_index(&index).await;
        Ok(index)
    }

    pub(super) async fn keep_index(&self, index: &Index) {
        if let Err(error) =
            self.host().replace_file(&layout::index(&self.folder, index.base), stored::seal(index)).await
        {
            tracing::warn!("cannot keep an index, which is rebuilt when it is needed: {error}");
        }
    }

    /// Until the caller's next await, every closed segment has its summary.
    pub(super) async fn summarise(self: &Rc<Self>) -> Result<(), ReadError> {
        loop {
            let unseen = self.state.borrow().closed.iter().rposition(|closed| closed.summary.is_none());
            let Some(nth) = unseen else { return Ok(()) };
            let (base, revision) = (self.state.borrow().closed[nth].base, self.gate.revision());
            let index = self.load_index(base).outcome().await;
            if self.gate.revision() == revision {
                let (index, mut state) = (index?, self.state.borrow_mut());
                state.closed[nth].summary = Some(Summary::of(&index, self.host().wall_time()));
                let missing_from = index.missing_from(base < state.trimmed.gaps_below, state.end_of_closed(nth));
                let (size, path) = (state.closed[nth].size, |base| layout::segment(&self.folder, base));
                drop(state);
                if size < index.size {
                    let cause = format!("{} ends at byte {size} of {}", path(base).display(), index.size);
                    self.note_damage(index.run_around(size), cause);
                }
                if let Some(from) = missing_from {
                    self.note_damage(from, format_args!("{} is missing", path(from).display()));
                }
            }
        }
    }
}
