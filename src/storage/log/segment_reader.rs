//! The one interface through which reads, searches, scrubs, truncations and repairs reach a log's segments: it finds
//! the chunk that holds an offset, and loads chunks and indexes through the cache.

use std::io;
use std::rc::Rc;

use super::segment_lock::ReadGuard;
use super::writer::Writer;
use super::{Log, report, segment_scan};
use crate::host::{at_path, yield_now};
use crate::model::Offset;
use crate::storage::cache::{CacheKey, Cached, EvictionClass, Load, LoadedChunk};
use crate::storage::index::{Chunk, Index};
use crate::storage::scan::ScanError;
use crate::storage::{ReadError, begin_transfer, layout, scan};

/// Where an offset is stored.
pub enum Location {
    Chunk(Chunk),
    /// Compaction has removed all records up to this offset.
    Gap(Offset),
    /// The offset is between segments, so a file is missing.
    Missing,
}

/// The index of the closed segment with this base offset is not in memory.
pub struct Unindexed(pub Offset);

/// Puts a load into the cache, with an estimate of its size. It runs as its own task, so its waiters can be cancelled.
pub fn spawn_load<T: Cached>(
    log: &Rc<Log>,
    key: CacheKey,
    estimated_bytes: usize,
    fetch: impl AsyncFnOnce(&Rc<Log>) -> Result<T, ReadError> + 'static,
) -> Rc<Load<T>> {
    let load = T::lru(&log.resources().cache).borrow_mut().begin(log.host().now(), key, estimated_bytes);
    let (owner, started) = (log.clone(), load.clone());
    log.host().spawn(async move {
        started.finish(fetch(&owner).await);
        T::lru(&owner.resources().cache).borrow_mut().on_finished(owner.host().now(), key, &started);
    });
    load
}

#[derive(Clone, Copy)]
pub struct SegmentReader<'a> {
    log: &'a Rc<Log>,
}

impl<'a> SegmentReader<'a> {
    pub fn new(log: &'a Rc<Log>) -> Self {
        Self { log }
    }

    /// Changes whenever segments are deleted or replaced, which invalidates every [`Location`].
    pub fn version(self) -> u64 {
        self.log.locks.segments.version()
    }

    /// The cache key of the chunk or segment that begins at `first`.
    pub fn key(self, first: Offset) -> CacheKey {
        (self.log.serial(), self.version(), first)
    }

    /// Loads the segment's index if necessary. Returns `None` if the segments changed meanwhile.
    pub async fn locate(self, offset: Offset) -> Result<Option<Location>, ReadError> {
        let version = self.version();
        let Unindexed(base) = match self.try_locate(offset) {
            Ok(location) => return Ok(Some(location)),
            Err(unindexed) => unindexed,
        };
        let index = self.load_index(base).wait().await?;
        Ok((self.version() == version).then(|| self.locate_in(&index, offset)))
    }

    /// Like [`Self::locate`], without disk I/O.
    pub fn try_locate(self, offset: Offset) -> Result<Location, Unindexed> {
        let state = self.log.state();
        let Some(segment) = state.segments.floor(offset) else { return Ok(Location::Missing) };
        if let Some(active) = segment.index {
            return Ok(self.locate_in(active, offset));
        }
        let (key, mut indexes) = (self.key(segment.base()), self.log.resources().cache.indexes.borrow_mut());
        let index = indexes.get(key).and_then(|load| load.ready().cloned()).ok_or(Unindexed(segment.base()))?;
        indexes.touch(self.log.host().now(), key, EvictionClass::Pending);
        Ok(self.locate_in(&index, offset))
    }

    fn locate_in(self, index: &Index, offset: Offset) -> Location {
        index.chunk_at(offset).map(Location::Chunk).unwrap_or_else(|| {
            let state = self.log.state();
            let compacted = state.segments.closed_at(index.base).filter(|_| state.cleanup.has_gaps(index.base));
            let gap_end = compacted.map(|it| index.missing_from(true, it.offsets.end).unwrap_or(it.offsets.end));
            gap_end.filter(|&end| offset < end).map_or(Location::Missing, Location::Gap)
        })
    }

    /// Fails if the log is closed, because its directory may now belong to another log.
    async fn lock(self, version: u64) -> Result<ReadGuard<'a>, ReadError> {
        self.log.locks.segments.read(version).await.filter(|_| !self.log.is_closed()).ok_or(ReadError::Deleted)
    }

    /// Returns the cached or in-progress load of the chunk. Re-reads the chunk if the cached copy ends before `offset`.
    pub fn load_chunk(self, chunk: &Chunk, offset: Offset) -> Rc<Load<LoadedChunk>> {
        let (key, version) = (self.key(chunk.offsets.start), self.version());
        let cached = self.log.resources().cache.chunks.borrow().get(key);
        cached.filter(|load| load.ready().is_none_or(|it| offset < it.chunk.offsets.end)).unwrap_or_else(|| {
            let (bytes, chunk) = (chunk.len(), chunk.clone());
            spawn_load(self.log, key, bytes, async move |log| SegmentReader::new(log).read_chunk(version, chunk).await)
        })
    }

    /// Reads and verifies a chunk that was located under `version`, bypassing the cache.
    pub async fn read_chunk(self, version: u64, chunk: Chunk) -> Result<LoadedChunk, ReadError> {
        let (log, segment) = (self.log, chunk.segment);
        let _guard = self.lock(version).await?;
        let _transfer = begin_transfer(&log.resources().reading, chunk.len()).await;
        let path = || log.dir.segment_path(segment);
        let read = async {
            let file = log.dir.open_segment(segment).await?;
            scan::read_chunk(&*file, &chunk).await.map_err(|error| at_path(&path())(error))
        };
        let memory = read.await.inspect_err(|error| report::read_error(log, chunk.offsets.start, error))?;
        // Many reads complete at once, and each takes a while to verify.
        yield_now().await;
        let has_gaps = log.state().cleanup.has_gaps(segment);
        let corruption_error =
            |position, error: ScanError| ReadError::Corrupt { path: path(), position, cause: error.to_string() };
        let loaded =
            scan::check_chunk(chunk, &memory, has_gaps, |batch| log.state().epochs.matches(batch), corruption_error);
        if let Some((offset, corruption)) = loaded.first_unreadable().zip(loaded.corruption.as_ref()) {
            report::corruption(log, offset, corruption);
        }
        Ok(loaded)
    }

    /// The index of the last segment that begins at or before `offset`. There must be one.
    pub async fn index_at(self, offset: Offset) -> Result<Rc<Index>, ReadError> {
        let base = {
            let state = self.log.state();
            let segment = state.segments.floor(offset).expect("the caller checked");
            match segment.index {
                Some(active) => return Ok(Rc::new(active.clone())),
                None => segment.base(),
            }
        };
        self.load_index(base).wait().await
    }

    /// Returns the cached or in-progress load of a closed segment's index, without its time entries.
    pub fn load_index(self, base: Offset) -> Rc<Load<Index>> {
        self.load_index_as(self.key(base), base, Index::without_time_entries)
    }

    /// Like [`Self::load_index`], with the time entries. It is cached separately, under a negative offset.
    pub fn load_time_index(self, base: Offset) -> Rc<Load<Index>> {
        self.load_index_as(self.key(Offset(!base.0)), base, |index| index)
    }

    fn load_index_as(self, key: CacheKey, base: Offset, convert: fn(Index) -> Index) -> Rc<Load<Index>> {
        let (cached, version) = (self.log.resources().cache.indexes.borrow().get(key), self.version());
        cached.unwrap_or_else(|| {
            spawn_load(self.log, key, size_of::<Index>(), async move |log| {
                let reader = SegmentReader::new(log);
                let _guard = reader.lock(version).await?;
                Ok(convert(reader.read_index(base).await?))
            })
        })
    }

    async fn read_index(self, base: Offset) -> io::Result<Index> {
        let (log, path) = (self.log, layout::index(self.log.dir(), base));
        let _transfer = begin_transfer(&log.resources().reading, 0).await;
        let cause = match log.dir.read_derived::<Index>(&path).await {
            Ok(index) if index.base == base => return Ok(index),
            Ok(_) => "it is another segment's".to_owned(),
            Err(cause) => cause,
        };
        tracing::warn!("{} is rebuilt from the log: {cause}", path.display());
        let index =
            segment_scan::rebuild_index(log, base).await.inspect_err(|error| report::read_error(log, base, error))?;
        let _writer = Writer::lock(log).await;
        log.dir.save_index(&index).await;
        Ok(index)
    }

    /// Loads the summary of every closed segment. This holds until the caller's next await.
    pub async fn load_summaries(self) -> Result<(), ReadError> {
        loop {
            let unseen = self.log.state().segments.closed().rfind(|it| !it.has_summary()).map(|it| it.base());
            let Some(base) = unseen else { return Ok(()) };
            let version = self.version();
            let index = self.load_index(base).wait().await;
            if self.version() == version {
                self.summarize(&*index?);
            }
        }
    }

    /// Also reports a segment that is shorter than its index, and a missing segment after it.
    fn summarize(self, index: &Index) {
        let (log, mut state) = (self.log, self.log.state_mut());
        state.segments.summarize(index, log.host().wall_time());
        let end = state.segments.closed_at(index.base).expect("it was just summarized").end();
        let missing_from = index.missing_from(state.cleanup.has_gaps(index.base), end.offset);
        drop(state);
        if end.position < index.size {
            let path = log.dir.segment_path(index.base);
            let cause = format!("{} ends at byte {} of {}", path.display(), end.position, index.size);
            report::corruption(log, index.chunk_at_position(end.position), cause);
        }
        if let Some(from) = missing_from {
            report::corruption(log, from, format_args!("{} is missing", log.dir.segment_path(from).display()));
        }
    }
}
