//! A shard's cache of recently stored batches, evicted in the order in which they were stored.
//!
//! The cache grows only when consumers need that. Faulting in a new page costs more than reading it
//! back from the disk, so a cache that always grew would slow down every load whose consumers keep up. As in ARC, the
//! cache remembers what it has evicted, and grows by each read that a larger cache would have served.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::extent::Extent;
use crate::host::{Budget, Charge, Instant, MemoryPools, Pool};
use crate::model::Offset;

/// How long stored bytes stay cached at most.
const TTL: Duration = Duration::from_secs(60);
/// Each second, the cache gives back one part in this many of what it has grown by.
const DECAY: usize = 256;
/// The cache starts at one part in this many of its budget.
const INITIAL_SHARE: usize = 8;

/// One log's part of the cache.
#[derive(Default)]
pub struct RecentExtents {
    /// Oldest first. The cache evicts from the front.
    pub extents: RefCell<VecDeque<Extent>>,
    /// From this offset on, a cache of the maximum size would hold the log's batches.
    cacheable_from: Cell<Option<Offset>>,
}

impl RecentExtents {
    /// Removes the batches from `end` on. The cache still accounts for their memory, so it evicts later extents early.
    pub fn truncate(&self, end: Offset) {
        let mut extents = self.extents.borrow_mut();
        while extents.pop_back_if(|extent| extent.base >= end).is_some() {}
        if let Some(last) = extents.back_mut() {
            last.ends.retain(|batch| batch.next <= end);
        }
    }

    pub fn clear(&self) {
        self.extents.take();
    }
}

struct Entry {
    owner: Weak<RecentExtents>,
    end: Offset,
    bytes: usize,
    since: Instant,
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    bytes: usize,
}

impl Queue {
    fn push(&mut self, entry: Entry) {
        self.bytes += entry.bytes;
        self.entries.push_back(entry);
    }

    /// Pops the oldest entry if it has expired, or if the queue holds more than `limit`.
    fn pop_excess(&mut self, now: Instant, limit: usize) -> Option<Entry> {
        let oldest = self.entries.pop_front_if(|oldest| self.bytes > limit || now - oldest.since >= TTL)?;
        self.bytes -= oldest.bytes;
        Some(oldest)
    }
}

/// Invariant: `min <= limit <= ceiling` and `budget <= ceiling`.
pub struct RecentCache {
    min: usize,
    limit: usize,
    /// The most that the machine's free memory allows.
    ceiling: usize,
    budget: usize,
    pools: MemoryPools,
    memory: Charge,
    cached: Queue,
    /// What a cache of the maximum size would hold besides.
    evicted: Queue,
}

impl RecentCache {
    /// Within its pool the cache may always grow to `budget`, and beyond while the machine has memory to spare.
    pub fn new(budget: usize, pools: &MemoryPools) -> Self {
        let (min, memory) = (budget / INITIAL_SHARE, Budget::unlimited(pools, Pool::Cache).charge(0));
        let (cached, evicted) = Default::default();
        Self { min, limit: min, ceiling: budget, budget, pools: pools.clone(), memory, cached, evicted }
    }

    /// What the other pools, and the other parts of the cache, leave.
    fn max(&self) -> usize {
        self.pools.limit_of(Pool::Cache).saturating_sub(self.pools.used(Pool::Cache) - self.memory.amount())
    }

    pub fn insert(&mut self, now: Instant, owner: &Rc<RecentExtents>, extent: Extent) {
        let (end, bytes) = (extent.last().next, extent.footprint());
        owner.cacheable_from.update(|from| from.or(Some(extent.base)));
        owner.extents.borrow_mut().push_back(extent);
        self.cached.push(Entry { owner: Rc::downgrade(owner), end, bytes, since: now });
        self.evict(now);
    }

    /// Reports that `bytes` from `offset` on had to be read from the disk.
    pub fn on_miss(&mut self, owner: &RecentExtents, offset: Offset, bytes: usize) {
        if owner.cacheable_from.get().is_some_and(|from| from <= offset) {
            self.limit = self.ceiling.min(self.limit + bytes);
        }
    }

    /// Called about once a second. `spare` is how much more memory the cache may take, or must give back if negative.
    pub fn resize(&mut self, now: Instant, spare: isize) {
        self.ceiling = self.cached.bytes.saturating_add_signed(spare).min(self.max()).max(self.budget);
        self.limit = self.ceiling.min(self.limit - (self.limit - self.min) / DECAY);
        self.evict(now);
    }

    pub fn evict(&mut self, now: Instant) {
        let max = self.max();
        // A consumer that keeps up reads the newest extent next, so it stays even if it is larger than the limit.
        let newest = self.cached.entries.back().map_or(0, |newest| newest.bytes.min(self.ceiling));
        while let Some(oldest) = self.cached.pop_excess(now, self.limit.max(newest).min(max)) {
            if let Some(owner) = oldest.owner.upgrade() {
                let mut extents = owner.extents.borrow_mut();
                extents.pop_front();
                if extents.is_empty() {
                    extents.shrink_to_fit();
                }
            }
            self.evicted.push(oldest);
        }
        self.memory.set(self.cached.bytes);
        while let Some(oldest) = self.evicted.pop_excess(now, max - self.cached.bytes) {
            oldest.owner.upgrade().inspect(|owner| owner.cacheable_from.set(Some(oldest.end)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Buffer;
    use crate::storage::extent::BatchEnd;

    const MIB: usize = 1 << 20;
    const PLENTY: isize = 1 << 30;

    /// A log whose batches each take about 1 MiB, in a cache that starts at 1 of them, and may hold 8 to 16.
    struct Fixture {
        cache: RecentCache,
        log: Rc<RecentExtents>,
        end: i64,
    }

    impl Fixture {
        fn new() -> Self {
            let mut cache = RecentCache::new(8 * MIB, &MemoryPools::new(32 * MIB));
            cache.resize(Instant::default(), PLENTY);
            Self { cache, log: Rc::default(), end: 0 }
        }

        /// Stores `count` batches while a consumer stays `lag` behind, and returns how many of its reads missed.
        fn run(&mut self, count: usize, lag: i64) -> usize {
            let step = |_: &usize| {
                let (base, ends) = (Offset(self.end), vec![BatchEnd { next: Offset(self.end + 1), position: 1 }]);
                let extent = Extent { memory: Buffer::new(vec![0; MIB - 4096]).freeze(), start: 0, base, ends };
                self.cache.insert(Instant::default(), &self.log, extent);
                self.end += 1;
                let read = Offset(self.end - lag);
                let is_miss = read >= Offset(0) && !self.log.extents.borrow().iter().any(|it| it.holds(read));
                if is_miss {
                    self.cache.on_miss(&self.log, read, MIB);
                }
                is_miss
            };
            (0..count).filter(step).count()
        }

        fn cached(&self) -> usize {
            self.log.extents.borrow().len()
        }
    }

    #[test]
    fn the_cache_grows_only_for_a_consumer_that_a_larger_one_would_serve() {
        for (lag, cached, misses) in [(1, 1, 0), (10, 10, 0), (20, 1, 40)] {
            let mut fixture = Fixture::new();
            fixture.run(40, lag);
            assert_eq!((fixture.run(40, lag), fixture.cached()), (misses, cached), "{lag} behind");
        }
    }

    #[test]
    fn the_cache_gives_way_to_other_pools() {
        let mut fixture = Fixture::new();
        fixture.run(40, 12);
        let _state = Budget::unlimited(&fixture.cache.pools, Pool::State).charge(14 * MIB);
        fixture.cache.evict(Instant::default());
        assert_eq!(fixture.cached(), 6);
        assert_eq!((fixture.run(20, 12), fixture.cached()), (20, 6));
    }

    #[test]
    fn the_cache_gives_memory_back_when_it_is_short_or_no_longer_needed() {
        let (mut fixture, now) = (Fixture::new(), Instant::default());
        fixture.run(40, 12);
        fixture.cache.resize(now, -3 * MIB as isize);
        assert_eq!((fixture.run(20, 12), fixture.cached()), (20, 8));
        (0..1000).for_each(|_| fixture.cache.resize(now, PLENTY));
        assert_eq!(fixture.cached(), 1);
        fixture.cache.resize(now + TTL, PLENTY);
        assert_eq!(fixture.cached(), 0);
    }
}
