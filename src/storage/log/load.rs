//! Loads chunks and indexes from disk into the cache. Each load runs as its own task, so its waiters can be cancelled.

use std::io;
use std::rc::Rc;

use super::segment_lock::ReadGuard;
use super::walk::rebuild_index;
use super::{Log, SegmentSummary};
use crate::host::at_path;
use crate::metrics;
use crate::model::Offset;
use crate::protocol::wire::stored;
use crate::storage::cache::{CacheKey, Load, LoadedChunk};
use crate::storage::extent::Extent;
use crate::storage::index::{Chunk, Index};
use crate::storage::scan::ScanError;
use crate::storage::{ReadError, begin_transfer, layout, scan};

impl Log {
    pub(super) fn key(&self, first: Offset) -> CacheKey {
        (self.serial, self.segment_lock.version(), first)
    }

    /// Fails if the log is closed, because its directory may now belong to another log.
    async fn lock_for_read(&self, version: u64) -> Result<ReadGuard<'_>, ReadError> {
        self.segment_lock.read(version).await.filter(|_| !self.is_closed()).ok_or(ReadError::Deleted)
    }

    /// Returns the cached or in-progress load of the chunk. Re-reads the chunk if the cached copy ends before `offset`.
    pub(super) fn load_chunk(self: &Rc<Self>, chunk: &Chunk, offset: Offset) -> Rc<Load<LoadedChunk>> {
        let key = self.key(chunk.offsets.start);
        let mut chunks = self.resources().cache.chunks.borrow_mut();
        if let Some(load) = chunks.get(key).filter(|load| load.ready().is_none_or(|it| offset < it.chunk.offsets.end)) {
            return load;
        }
        let load = chunks.begin(self.host().now(), key, chunk.len());
        drop(chunks);
        let (log, chunk, started) = (self.clone(), chunk.clone(), load.clone());
        self.host().spawn(async move {
            started.finish(log.fetch_chunk(key.1, chunk).await);
            let footprint = |loaded: &LoadedChunk| loaded.extents.first().map_or(loaded.chunk.len(), Extent::footprint);
            log.resources().cache.chunks.borrow_mut().on_finished(log.host().now(), key, &started, footprint);
        });
        load
    }

    /// Reads and verifies a chunk, bypassing the cache. A read error counts as corruption.
    pub(super) async fn fetch_chunk(&self, version: u64, chunk: Chunk) -> Result<LoadedChunk, ReadError> {
        let _guard = self.lock_for_read(version).await?;
        let _transfer = begin_transfer(&self.resources().reading, chunk.len()).await;
        let segment = chunk.segment;
        let path = || layout::segment(&self.dir, segment);
        let read = async {
            let file = self.segment_file(segment).await?;
            scan::read_chunk(&*file, &chunk).await.map_err(|error| at_path(&path())(error))
        };
        let memory = read.await.inspect_err(|error| self.note_read_error(chunk.offsets.start, error))?;
        let has_gaps = segment < self.state.borrow().cleanup_state.gaps_below;
        let corruption_error =
            |position, error: ScanError| ReadError::Corrupt { path: path(), position, cause: error.to_string() };
        let loaded =
            scan::check_chunk(chunk, &memory, has_gaps, |batch| self.has_expected_epoch(batch), corruption_error);
        if let Some((offset, corruption)) = loaded.first_unreadable().zip(loaded.corruption.as_ref()) {
            self.note_corruption(offset, corruption);
        }
        Ok(loaded)
    }

    pub(super) fn note_read_error(&self, offset: Offset, error: &io::Error) {
        metrics::with(|meters| meters.read_errors.add(1));
        self.note_corruption(offset, format_args!("cannot read {error}"));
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
            started.finish(match log.lock_for_read(key.1).await {
                Ok(_guard) => log.fetch_index(base).await.map_err(ReadError::from),
                Err(error) => Err(error),
            });
            log.resources().cache.indexes.borrow_mut().on_finished(log.host().now(), key, &started, Index::footprint);
        });
        load
    }

    async fn fetch_index(&self, base: Offset) -> io::Result<Index> {
        let resources = self.resources();
        let _transfer = begin_transfer(&resources.reading, 0).await;
        let path = layout::index(&self.dir, base);
        let cause = match self.host().disk().read_file(&path).await.map(|bytes| stored::open::<Index>(&bytes)) {
            Ok(Ok(index)) if index.base == base => return Ok(index),
            Ok(Ok(_)) => "it is another segment's".to_owned(),
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        tracing::warn!("{} is rebuilt from the log: {cause}", path.display());
        let index = rebuild_index(self, base).await.inspect_err(|error| self.note_read_error(base, error))?;
        let _writer = self.writer.lock().await;
        self.save_index(&index).await;
        Ok(index)
    }

    pub(super) async fn save_index(&self, index: &Index) {
        if let Err(error) = self.host().replace_file(&layout::index(&self.dir, index.base), stored::seal(index)).await {
            tracing::warn!("cannot keep an index, which is rebuilt when it is needed: {error}");
        }
    }

    /// Loads the summary of every closed segment. This holds until the caller's next await.
    pub(super) async fn load_summaries(self: &Rc<Self>) -> Result<(), ReadError> {
        loop {
            let unseen = self.state.borrow().closed.iter().rposition(|closed| closed.summary.is_none());
            let Some(nth) = unseen else { return Ok(()) };
            let (base, version) = (self.state.borrow().closed[nth].base, self.segment_lock.version());
            let index = self.load_index(base).wait().await;
            if self.segment_lock.version() == version {
                let (index, mut state) = (index?, self.state.borrow_mut());
                state.closed[nth].summary = Some(SegmentSummary::of(&index, self.host().wall_time()));
                let missing_from = index.missing_from(base < state.cleanup_state.gaps_below, state.end_of_closed(nth));
                let (size, path) = (state.closed[nth].size, |base| layout::segment(&self.dir, base));
                drop(state);
                if size < index.size {
                    let cause = format!("{} ends at byte {size} of {}", path(base).display(), index.size);
                    self.note_corruption(index.chunk_at_position(size), cause);
                }
                if let Some(from) = missing_from {
                    self.note_corruption(from, format_args!("{} is missing", path(from).display()));
                }
            }
        }
    }
}
