//! Reading a log, by offset and by time.

use std::io;
use std::rc::Rc;

use super::Log;
use super::recover::rebuild_index;
use crate::host::at_path;
use crate::model::{Offset, Timestamp};
use crate::record::{self, BatchHeader};
use crate::storage::cache::{Load, LoadedRun, Prospect};
use crate::storage::extent::{Extent, Reading};
use crate::storage::index::{Index, Run};
use crate::storage::{ReadError, block_end, block_start, layout, scan};
use crate::wire::stored;

/// How far ahead of a reader the disk works: twice what it takes at a time, up to this.
const READ_AHEAD_MAX: usize = 8 << 20;

/// Where the search for an offset's run has got to without the disk.
enum Place {
    Run(Run),
    /// In the closed segment with this base, whose index is not in memory.
    Unindexed(Offset),
    /// Between segments: a file is missing.
    Nowhere,
}

impl Log {
    /// Collects batches for the reader. If it meets damage after some, it keeps those, and the next read fails.
    pub async fn read(self: &Rc<Self>, reading: &mut Reading) -> Result<(), ReadError> {
        let mut from_disk = false;
        while self.read_memory(reading) {
            from_disk = true;
            match self.read_disk(reading).await {
                Err(error) if reading.parts.is_empty() => return Err(error),
                Err(_) => return Ok(()),
                Ok(()) => {}
            }
        }
        if from_disk {
            self.read_ahead(reading.next, reading.limit());
        }
        Ok(())
    }

    /// Serves what was written lately, and says whether the reader wants something older.
    fn read_memory(&self, reading: &mut Reading) -> bool {
        let state = self.state.borrow();
        if reading.next < state.tail.stored() {
            let recent = self.recent.borrow();
            let first = recent.partition_point(|extent| extent.last().next <= reading.next);
            for extent in recent.range(first..) {
                if !reading.wants_more() || !extent.holds(reading.next) {
                    break;
                }
                extent.serve(reading);
            }
        }
        if reading.wants_more() && reading.next >= state.tail.stored() {
            state.tail.serve(reading);
        }
        reading.wants_more()
    }

    async fn read_disk(self: &Rc<Self>, reading: &mut Reading) -> Result<(), ReadError> {
        let offset = reading.next;
        let run = match self.locate(offset) {
            Place::Run(run) => Some(run),
            Place::Unindexed(base) => self.load_index(base).outcome().await?.run_at(offset),
            Place::Nowhere => None,
        };
        let missing = || {
            let cause = format!("no segment holds offset {offset}");
            ReadError::Damaged { path: self.folder.clone(), position: 0, cause }
        };
        let run = run.ok_or_else(missing)?;
        let load = self.load_run(&run, offset);
        if load.ready().is_none() {
            self.read_ahead(run.offsets.end, reading.limit().saturating_sub(reading.bytes));
        }
        let loaded = load.outcome().await?;
        if loaded.run.offsets.end <= offset {
            return Ok(()); // The run has grown since that load began; the next attempt reads it anew.
        }
        let extent = loaded.extents.iter().find(|extent| extent.holds(offset));
        extent.ok_or_else(|| loaded.damage.clone().unwrap_or_else(missing))?.serve(reading);
        let prospect = if reading.next < loaded.run.offsets.end { Prospect::Awaited } else { Prospect::Spent };
        self.resources().cache.runs.borrow_mut().touch(self.host().now(), (self.id, run.offsets.start), prospect);
        Ok(())
    }

    fn locate(&self, offset: Offset) -> Place {
        let state = self.state.borrow();
        if let Some(active) = state.active.as_ref().filter(|active| active.index.base <= offset) {
            return active.index.run_at(offset).map_or(Place::Nowhere, Place::Run);
        }
        let Some(at) = state.closed.partition_point(|closed| closed.base <= offset).checked_sub(1) else {
            return Place::Nowhere;
        };
        let key = (self.id, state.closed[at].base);
        let mut indexes = self.resources().cache.indexes.borrow_mut();
        let Some(index) = indexes.get(key).and_then(|load| load.ready().cloned()) else {
            return Place::Unindexed(key.1);
        };
        indexes.touch(self.host().now(), key, Prospect::Awaited);
        index.run_at(offset).map_or(Place::Nowhere, Place::Run)
    }

    /// Starts loading what a reader at `from`, which takes `appetite` bytes at a time, will want next.
    fn read_ahead(self: &Rc<Self>, mut from: Offset, appetite: usize) {
        let in_memory = self.recent.borrow().front().map_or(self.state.borrow().tail.stored(), |oldest| oldest.base);
        let runs = &self.resources().cache.runs;
        let mut wanted = appetite.saturating_mul(2).min(READ_AHEAD_MAX);
        while wanted > 0 && from < in_memory {
            let run = match self.locate(from) {
                Place::Run(run) => run,
                Place::Unindexed(base) => return drop(self.load_index(base)),
                Place::Nowhere => return,
            };
            if runs.borrow().get((self.id, run.offsets.start)).is_none() {
                if !runs.borrow().has_spare(run.len()) {
                    return;
                }
                self.load_run(&run, from);
            }
            wanted = wanted.saturating_sub(run.len());
            from = run.offsets.end;
        }
    }

    /// The run, from the cache or on its way there. It is read anew if the cached copy ends before `offset`.
    fn load_run(self: &Rc<Self>, run: &Run, offset: Offset) -> Rc<Load<LoadedRun>> {
        let key = (self.id, run.offsets.start);
        let mut runs = self.resources().cache.runs.borrow_mut();
        if let Some(load) = runs.get(key).filter(|load| load.ready().is_none_or(|it| offset < it.run.offsets.end)) {
            return load;
        }
        let load = runs.begin(self.host().now(), key, run.len());
        drop(runs);
        let (log, run, started) = (self.clone(), run.clone(), load.clone());
        self.host().spawn(async move {
            started.finish(log.fetch_run(run).await);
            let footprint = |loaded: &LoadedRun| loaded.extents.first().map_or(loaded.run.len(), Extent::footprint);
            log.resources().cache.runs.borrow_mut().settle(log.host().now(), key, &started, footprint);
        });
        load
    }

    async fn fetch_run(&self, run: Run) -> Result<LoadedRun, ReadError> {
        let resources = self.resources();
        let _transfer = resources.reading.acquire(resources.transfer_weight(run.len())).await;
        let segment = run.segment;
        let path = || layout::segment(&self.folder, segment);
        let origin = block_start(run.bytes.start);
        let len = (block_end(run.bytes.end) - origin) as usize;
        let file = self.segment_file(segment).await?;
        let memory = file.read(origin, len).await.map_err(|error| at_path(&path())(error))?;
        let epochs = &self.state.borrow().epochs;
        let epoch_fits = |batch: &BatchHeader| epochs.at(batch.base_offset()) == Some(batch.leader_epoch());
        Ok(scan::check_run(run, &memory, epoch_fits, |position, flaw| {
            let damage = ReadError::Damaged { path: path(), position, cause: flaw.to_string() };
            tracing::error!("{damage}; those records are not served");
            damage
        }))
    }

    fn load_index(self: &Rc<Self>, base: Offset) -> Rc<Load<Index>> {
        let key = (self.id, base);
        let mut indexes = self.resources().cache.indexes.borrow_mut();
        if let Some(load) = indexes.get(key) {
            return load;
        }
        let load = indexes.begin(self.host().now(), key, size_of::<Index>());
        drop(indexes);
        let (log, started) = (self.clone(), load.clone());
        self.host().spawn(async move {
            started.finish(log.fetch_index(base).await.map_err(ReadError::from));
            log.resources().cache.indexes.borrow_mut().settle(log.host().now(), key, &started, Index::footprint);
        });
        load
    }

    async fn fetch_index(&self, base: Offset) -> io::Result<Index> {
        let resources = self.resources();
        let _transfer = resources.reading.acquire(resources.transfer_weight(0)).await;
        let path = layout::index(&self.folder, base);
        let cause = match self.host().read_if_present(&path).await?.map(|bytes| stored::open::<Index>(&bytes)) {
            Some(Ok(index)) if index.base == base => return Ok(index),
            Some(Ok(_)) => "it is another segment's".to_owned(),
            Some(Err(error)) => error.to_string(),
            None => "it is missing".to_owned(),
        };
        tracing::warn!("{} is rebuilt from the log: {cause}", path.display());
        let index = rebuild_index(self, base).await?;
        let _writer = self.writer.lock().await;
        if let Err(error) = self.host().replace_file(&path, stored::seal(&index)).await {
            tracing::warn!("cannot keep a rebuilt index: {error}");
        }
        Ok(index)
    }

    /// The greatest timestamp in the `nth` closed segment, with its base, or `None` if there are not so many.
    async fn closed_max_timestamp(self: &Rc<Self>, nth: usize) -> Result<Option<(Offset, Timestamp)>, ReadError> {
        let known = self.state.borrow().closed.get(nth).map(|closed| (closed.base, closed.max_timestamp));
        let Some((base, None)) = known else { return Ok(known.and_then(|(base, max)| Some((base, max?)))) };
        let max = self.load_index(base).outcome().await?.max_timestamp();
        self.state.borrow_mut().closed[nth].max_timestamp = Some(max);
        Ok(Some((base, max)))
    }

    /// The greatest timestamp of any written record.
    pub async fn max_timestamp(self: &Rc<Self>) -> Result<Timestamp, ReadError> {
        let (mut max, mut nth) = (Timestamp::NONE, 0);
        while let Some((_, closed)) = self.closed_max_timestamp(nth).await? {
            (max, nth) = (max.max(closed), nth + 1);
        }
        let state = self.state.borrow();
        let written = state.tail.batches().take_while(|batch| batch.next() <= state.tail.written());
        let active = state.active.iter().map(|active| active.index.max_timestamp());
        Ok(written.map(|batch| batch.max_timestamp()).chain(active).fold(max, Timestamp::max))
    }

    /// An offset before which no record has time `target` or later, and soon after which one has, if any does.
    async fn approach(self: &Rc<Self>, target: Timestamp) -> Result<Offset, ReadError> {
        let mut nth = 0;
        while let Some((base, max)) = self.closed_max_timestamp(nth).await? {
            if max >= target {
                return Ok(self.load_index(base).outcome().await?.run_reaching(target).unwrap_or(base));
            }
            nth += 1;
        }
        let state = self.state.borrow();
        let earlier = || state.tail.batches().take_while(|batch| batch.max_timestamp() < target).last();
        let in_tail = || earlier().map_or(state.tail.stored(), |batch| batch.next());
        Ok(state.active.as_ref().and_then(|active| active.index.run_reaching(target)).unwrap_or_else(in_tail))
    }

    /// The first record below `below` whose time is `target` or later, and its time.
    pub async fn find_time(
        self: &Rc<Self>,
        target: Timestamp,
        below: Offset,
    ) -> Result<Option<(Offset, Timestamp)>, ReadError> {
        let mut from = self.approach(target).await?;
        while from < below {
            // One batch at a time, which starts no read-ahead.
            let mut reading = Reading::new(from, below, 0, true);
            self.read(&mut reading).await?;
            let batch = &reading.parts[0];
            if BatchHeader::view(batch).is_some_and(|header| header.max_timestamp() >= target) {
                let unreadable = |damage: record::Damage| {
                    let cause = format!("the batch at offset {from}: {damage}");
                    ReadError::Damaged { path: self.folder.clone(), position: 0, cause }
                };
                if let Some(found) = record::first_at_or_after(batch, target).map_err(unreadable)? {
                    return Ok(Some(found));
                }
            }
            from = reading.next;
        }
        Ok(None)
    }
}
