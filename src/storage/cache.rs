//! A shard's cache of segment data and indexes.
//!
//! Data read from disk has a limit of its own, so a backlog read cannot evict the tail. Recently written data gets the
//! rest of the cache's memory pool.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::aborted_index::{AbortedTxn, AbortedTxnPage};
use super::extent::Extent;
use super::index::{Chunk, Index, IndexEntry, TimeIndexEntry};
use super::owners::LogSerial;
use super::recent_cache::RecentCache;
use super::{Limits, ReadError};
use crate::host::{Budget, Charge, Event, Instant, MemoryPools, Pool};
use crate::model::{Map, Offset};

/// How long a chunk or an index stays cached after its last use.
const LOADED_TTL: Duration = Duration::from_secs(10);

pub struct Cache {
    pools: MemoryPools,
    pub recent: RefCell<RecentCache>,
    pub chunks: RefCell<Lru<LoadedChunk>>,
    pub indexes: RefCell<Lru<Index>>,
    pub aborts: RefCell<Lru<AbortedTxnPage>>,
}

impl Cache {
    pub fn new(limits: &Limits, pools: &MemoryPools) -> Self {
        Self {
            pools: pools.clone(),
            recent: RefCell::new(RecentCache::new(limits.recent_cache_bytes, pools)),
            chunks: RefCell::new(Lru::new(limits.backlog_cache_bytes, pools)),
            indexes: RefCell::new(Lru::new(limits.index_cache_bytes / 4 * 3, pools)),
            aborts: RefCell::new(Lru::new(limits.index_cache_bytes / 4, pools)),
        }
    }

    pub fn expire(&self, now: Instant, spare_memory: isize) {
        self.recent.borrow_mut().resize(now, spare_memory);
        self.chunks.borrow_mut().expire(now);
        self.indexes.borrow_mut().expire(now);
        self.aborts.borrow_mut().expire(now);
    }

    pub fn shrink(&self, now: Instant) {
        self.chunks.borrow_mut().make_room(0);
        self.indexes.borrow_mut().make_room(0);
        self.aborts.borrow_mut().make_room(0);
        self.recent.borrow_mut().evict(now);
    }

    /// Takes up to `bytes` from the cache, for the key map of a compaction.
    pub fn reserve(&self, bytes: usize) -> Charge {
        Budget::unlimited(&self.pools, Pool::Cache).charge(bytes.min(part_limit(&self.pools)))
    }
}

/// The most that anything but recent writes may take of the cache's pool.
fn part_limit(pools: &MemoryPools) -> usize {
    pools.limit_of(Pool::Cache) / 2
}

/// The intact parts of a chunk, and the first corruption found in it.
pub struct LoadedChunk {
    pub chunk: Chunk,
    pub extents: Vec<Extent>,
    pub corruption: Option<ReadError>,
}

impl LoadedChunk {
    pub fn first_unreadable(&self) -> Option<Offset> {
        let intact = self.extents.first().filter(|first| first.base == self.chunk.offsets.start);
        self.corruption.as_ref().map(|_| intact.map_or(self.chunk.offsets.start, |first| first.last().next))
    }
}

/// Something that is loaded from disk into its own part of the cache.
pub trait Cached: Sized + 'static {
    fn lru(cache: &Cache) -> &RefCell<Lru<Self>>;
    /// The memory that it keeps alive.
    fn footprint(&self) -> usize;
}

impl Cached for LoadedChunk {
    fn lru(cache: &Cache) -> &RefCell<Lru<Self>> {
        &cache.chunks
    }

    fn footprint(&self) -> usize {
        self.extents.first().map_or(self.chunk.len(), Extent::footprint)
    }
}

impl Cached for Index {
    fn lru(cache: &Cache) -> &RefCell<Lru<Self>> {
        &cache.indexes
    }

    fn footprint(&self) -> usize {
        size_of::<Self>()
            + size_of::<IndexEntry>() * self.entries.capacity()
            + size_of::<TimeIndexEntry>() * self.time_entries.capacity()
    }
}

impl Cached for AbortedTxnPage {
    fn lru(cache: &Cache) -> &RefCell<Lru<Self>> {
        &cache.aborts
    }

    fn footprint(&self) -> usize {
        size_of::<Self>() + size_of::<AbortedTxn>() * self.aborted.capacity()
    }
}

/// A disk read, in progress or finished, shared by all readers that need it.
pub struct Load<T> {
    result: OnceCell<Result<Rc<T>, ReadError>>,
    finished: Event,
}

impl<T> Load<T> {
    pub fn finish(&self, result: Result<T, ReadError>) {
        assert!(self.result.set(result.map(Rc::new)).is_ok(), "a load finishes once");
        self.finished.notify();
    }

    pub fn ready(&self) -> Option<&Rc<T>> {
        self.result.get()?.as_ref().ok()
    }

    pub async fn wait(&self) -> Result<Rc<T>, ReadError> {
        self.finished.until(|| self.result.get().is_some()).await;
        self.result.get().expect("just awaited").clone()
    }
}

/// A log, the version of its closed segments, and the first offset of a chunk or a segment.
pub type CacheKey = (LogSerial, u64, Offset);

/// Entries that have been read to the end are evicted before those that a reader has yet to reach.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum EvictionClass {
    Consumed,
    Pending,
}

struct LruEntry<T> {
    load: Rc<Load<T>>,
    bytes: usize,
    rank: (EvictionClass, u64),
    last_use: Instant,
}

/// A size-limited cache of loads, evicted by [`EvictionClass`] and then by last use.
pub struct Lru<T> {
    limit: usize,
    pools: MemoryPools,
    memory: Charge,
    pending_bytes: usize,
    uses: u64,
    items: Map<CacheKey, LruEntry<T>>,
    order: BTreeMap<(EvictionClass, u64), CacheKey>,
}

impl<T: Cached> Lru<T> {
    fn new(limit: usize, pools: &MemoryPools) -> Self {
        let (pools, memory) = (pools.clone(), Budget::unlimited(pools, Pool::Cache).charge(0));
        Self { limit, pools, memory, pending_bytes: 0, uses: 0, items: Map::default(), order: BTreeMap::new() }
    }

    fn current_limit(&self) -> usize {
        self.limit.min(part_limit(&self.pools))
    }

    pub fn get(&self, key: CacheKey) -> Option<Rc<Load<T>>> {
        self.items.get(&key).map(|item| item.load.clone())
    }

    /// Whether reading `bytes` ahead would evict nothing that another reader is about to need.
    pub fn has_spare(&self, bytes: usize) -> bool {
        self.pending_bytes + bytes <= self.current_limit() / 4 * 3
    }

    /// Inserts a load that the caller must finish.
    pub fn begin(&mut self, now: Instant, key: CacheKey, bytes: usize) -> Rc<Load<T>> {
        let load = Rc::new(Load { result: OnceCell::new(), finished: Event::default() });
        self.remove(key);
        self.put(now, key, load.clone(), bytes, EvictionClass::Pending);
        load
    }

    pub fn touch(&mut self, now: Instant, key: CacheKey, class: EvictionClass) {
        if let Some(item) = self.remove(key) {
            self.put(now, key, item.load, item.bytes, class);
        }
    }

    /// Records the actual size of a finished load, or removes a failed one so that it is retried.
    pub fn on_finished(&mut self, now: Instant, key: CacheKey, load: &Rc<Load<T>>) {
        if self.items.get(&key).is_some_and(|item| Rc::ptr_eq(&item.load, load))
            && let Some(item) = self.remove(key)
            && let Some(loaded) = load.ready()
        {
            self.put(now, key, item.load, loaded.footprint(), item.rank.0);
        }
    }

    fn make_room(&mut self, bytes: usize) {
        let limit = self.current_limit();
        // Keep only a little consumed data, for readers close behind. The next read then reuses memory that is still in
        // the CPU cache.
        while (self.memory.amount() + bytes > limit || self.memory.amount() - self.pending_bytes > self.limit / 8)
            && let Some((_, &first)) = self.order.first_key_value()
        {
            self.remove(first);
        }
    }

    fn put(&mut self, now: Instant, key: CacheKey, load: Rc<Load<T>>, bytes: usize, class: EvictionClass) {
        self.make_room(bytes);
        self.uses += 1;
        self.memory.set(self.memory.amount() + bytes);
        self.pending_bytes += if class == EvictionClass::Pending { bytes } else { 0 };
        self.order.insert((class, self.uses), key);
        self.items.insert(key, LruEntry { load, bytes, rank: (class, self.uses), last_use: now });
    }

    fn remove(&mut self, key: CacheKey) -> Option<LruEntry<T>> {
        let item = self.items.swap_remove(&key)?;
        self.order.remove(&item.rank);
        self.memory.set(self.memory.amount() - item.bytes);
        self.pending_bytes -= if item.rank.0 == EvictionClass::Pending { item.bytes } else { 0 };
        Some(item)
    }

    fn expire(&mut self, now: Instant) {
        let unused = self.items.iter().filter(|(_, item)| now - item.last_use >= LOADED_TTL);
        for key in unused.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.remove(key);
        }
    }
}
