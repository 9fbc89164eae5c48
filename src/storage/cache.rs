//! A shard's cache of segment bytes and indexes.
//!
//! What was just written and what is read from disk have separate limits, so a backlog cannot evict the tail.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::aborts::Page;
use super::extent::Extent;
use super::index::{Index, Run};
use super::tenancy::Serial;
use super::{Limits, ReadError};
use crate::host::{Event, Instant};
use crate::model::{Map, Offset};

/// How long stored bytes wait for readers that are a little behind.
const RECENT_LIFE: Duration = Duration::from_secs(60);
/// How long a run or an index stays after its last use.
const LOADED_LIFE: Duration = Duration::from_secs(10);

pub struct Cache {
    recent: RefCell<Recent>,
    pub runs: RefCell<Shelf<LoadedRun>>,
    pub indexes: RefCell<Shelf<Index>>,
    pub aborts: RefCell<Shelf<Page>>,
}

/// The newest stored extents of one log, oldest first. The cache drops them from the front.
pub type RecentExtents = RefCell<VecDeque<Extent>>;

/// Forgets the batches from `end` on. The cache goes on counting their memory, and so drops later extents early.
pub fn cut_recent(extents: &RecentExtents, end: Offset) {
    let mut extents = extents.borrow_mut();
    while extents.pop_back_if(|extent| extent.base >= end).is_some() {}
    if let Some(last) = extents.back_mut() {
        last.ends.retain(|batch| batch.next <= end);
    }
}

struct Recent {
    limit: usize,
    bytes: usize,
    order: VecDeque<Kept>,
}

struct Kept {
    owner: Weak<RecentExtents>,
    bytes: usize,
    since: Instant,
}

impl Recent {
    fn drop_oldest_while(&mut self, goes: impl Fn(&Self, &Kept) -> bool) {
        while self.order.front().is_some_and(|oldest| goes(self, oldest)) {
            let oldest = self.order.pop_front().expect("just seen");
            self.bytes -= oldest.bytes;
            if let Some(owner) = oldest.owner.upgrade() {
                let mut extents = owner.borrow_mut();
                extents.pop_front();
                if extents.is_empty() {
                    extents.shrink_to_fit();
                }
            }
        }
    }
}

impl Cache {
    pub fn new(limits: &Limits) -> Self {
        Self {
            recent: RefCell::new(Recent { limit: limits.recent_cache_bytes, bytes: 0, order: VecDeque::new() }),
            runs: RefCell::new(Shelf::new(limits.backlog_cache_bytes)),
            indexes: RefCell::new(Shelf::new(limits.index_cache_bytes / 4 * 3)),
            aborts: RefCell::new(Shelf::new(limits.index_cache_bytes / 4)),
        }
    }

    pub fn keep_recent(&self, now: Instant, owner: &Rc<RecentExtents>, extent: Extent) {
        let mut recent = self.recent.borrow_mut();
        let bytes = extent.footprint();
        owner.borrow_mut().push_back(extent);
        recent.bytes += bytes;
        recent.order.push_back(Kept { owner: Rc::downgrade(owner), bytes, since: now });
        recent.drop_oldest_while(|recent, _| recent.bytes > recent.limit);
    }

    pub fn expire(&self, now: Instant) {
        self.recent.borrow_mut().drop_oldest_while(|_, kept| now - kept.since >= RECENT_LIFE);
        self.runs.borrow_mut().expire(now);
        self.indexes.borrow_mut().expire(now);
        self.aborts.borrow_mut().expire(now);
    }
}

/// The intact parts of a run, and the first damage that was found in it.
pub struct LoadedRun {
    pub run: Run,
    pub extents: Vec<Extent>,
    pub damage: Option<ReadError>,
}

impl LoadedRun {
    pub fn first_unreadable(&self) -> Option<Offset> {
        let intact = self.extents.first().filter(|first| first.base == self.run.offsets.start);
        self.damage.as_ref().map(|_| intact.map_or(self.run.offsets.start, |first| first.last().next))
    }
}

/// A read from disk, under way or finished, that all who need it share.
pub struct Load<T> {
    outcome: OnceCell<Result<Rc<T>, ReadError>>,
    finished: Event,
}

impl<T> Load<T> {
    pub fn finish(&self, outcome: Result<T, ReadError>) {
        assert!(self.outcome.set(outcome.map(Rc::new)).is_ok(), "a load finishes once");
        self.finished.notify();
    }

    pub fn ready(&self) -> Option<&Rc<T>> {
        self.outcome.get()?.as_ref().ok()
    }

    pub async fn outcome(&self) -> Result<Rc<T>, ReadError> {
        self.finished.until(|| self.outcome.get().is_some()).await;
        self.outcome.get().expect("just awaited").clone()
    }
}

/// A log, the revision of its closed segments, and the first offset of a run or a segment.
pub type Key = (Serial, u64, Offset);

/// What has been read to its end goes before what a reader has yet to come to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prospect {
    Spent,
    Awaited,
}

struct Shelved<T> {
    load: Rc<Load<T>>,
    bytes: usize,
    rank: (Prospect, u64),
    last_use: Instant,
}

/// Loads within a limit of bytes, evicted by prospect and then by last use.
pub struct Shelf<T> {
    limit: usize,
    bytes: usize,
    awaited_bytes: usize,
    uses: u64,
    items: Map<Key, Shelved<T>>,
    order: BTreeMap<(Prospect, u64), Key>,
}

impl<T> Shelf<T> {
    fn new(limit: usize) -> Self {
        Self { limit, bytes: 0, awaited_bytes: 0, uses: 0, items: Map::default(), order: BTreeMap::new() }
    }

    pub fn get(&self, key: Key) -> Option<Rc<Load<T>>> {
        self.items.get(&key).map(|item| item.load.clone())
    }

    /// Whether reading `bytes` ahead would evict nothing that another reader is about to need.
    pub fn has_spare(&self, bytes: usize) -> bool {
        self.awaited_bytes + bytes <= self.limit / 4 * 3
    }

    /// Shelves a load that the caller must finish.
    pub fn begin(&mut self, now: Instant, key: Key, bytes: usize) -> Rc<Load<T>> {
        let load = Rc::new(Load { outcome: OnceCell::new(), finished: Event::default() });
        self.remove(key);
        self.put(now, key, load.clone(), bytes, Prospect::Awaited);
        load
    }

    pub fn touch(&mut self, now: Instant, key: Key, prospect: Prospect) {
        if let Some(item) = self.remove(key) {
            self.put(now, key, item.load, item.bytes, prospect);
        }
    }

    /// Records the true size of a load that has finished, or forgets one that failed, so that it is tried again.
    pub fn settle(&mut self, now: Instant, key: Key, load: &Rc<Load<T>>, footprint: impl Fn(&T) -> usize) {
        if self.items.get(&key).is_some_and(|item| Rc::ptr_eq(&item.load, load))
            && let Some(item) = self.remove(key)
            && let Some(loaded) = load.ready()
        {
            self.put(now, key, item.load, footprint(loaded), item.rank.0);
        }
    }

    fn put(&mut self, now: Instant, key: Key, load: Rc<Load<T>>, bytes: usize, prospect: Prospect) {
        // Little of what is spent stays, for readers close behind. The next read then lands in memory that is still warm.
        while (self.bytes + bytes > self.limit || self.bytes - self.awaited_bytes > self.limit / 8)
            && let Some((_, &first)) = self.order.first_key_value()
        {
            self.remove(first);
        }
        self.uses += 1;
        self.bytes += bytes;
        self.awaited_bytes += if prospect == Prospect::Awaited { bytes } else { 0 };
        self.order.insert((prospect, self.uses), key);
        self.items.insert(key, Shelved { load, bytes, rank: (prospect, self.uses), last_use: now });
    }

    fn remove(&mut self, key: Key) -> Option<Shelved<T>> {
        let item = self.items.swap_remove(&key)?;
        self.order.remove(&item.rank);
        self.bytes -= item.bytes;
        self.awaited_bytes -= if item.rank.0 == Prospect::Awaited { item.bytes } else { 0 };
        Some(item)
    }

    fn expire(&mut self, now: Instant) {
        let unused = self.items.iter().filter(|(_, item)| now - item.last_use >= LOADED_LIFE);
        for key in unused.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.remove(key);
        }
    }
}
