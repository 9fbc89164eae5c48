//! Divides a shard's memory among a few pools. Each has a guaranteed minimum and borrows from the rest, which the cache
//! uses until another pool needs it. A [`super::Budget`] charges its use to one of them.

use std::cell::Cell;
use std::rc::Rc;

use super::Signal;

/// With more memory than this, the minimums and the queues stay the same, and only borrowing grows.
const BASE_BYTES_MAX: usize = 512 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Requests,
    Responses,
    Unwritten,
    State,
    Cache,
}

impl Pool {
    pub const ALL: [Self; 5] = [Self::Requests, Self::Responses, Self::Unwritten, Self::State, Self::Cache];

    pub fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Responses => "responses",
            Self::Unwritten => "unwritten",
            Self::State => "state",
            Self::Cache => "cache",
        }
    }

    /// In 32nds of [`MemoryPools::base_bytes`].
    fn minimum(self) -> usize {
        match self {
            Self::Requests => 2,
            Self::Responses => 3,
            Self::Unwritten => 7,
            Self::State | Self::Cache => 4,
        }
    }
}

#[derive(Clone)]
pub struct MemoryPools(Rc<Usage>);

struct Usage {
    limit: usize,
    minimums: [usize; Pool::ALL.len()],
    used: [Cell<usize>; Pool::ALL.len()],
    cache_too_large: Signal,
}

impl MemoryPools {
    pub fn new(limit: usize) -> Self {
        let minimums = Pool::ALL.map(|pool| Self::base_bytes(limit) / 32 * pool.minimum());
        Self(Rc::new(Usage { limit, minimums, used: Default::default(), cache_too_large: Signal::default() }))
    }

    /// The part of `limit` by which minimums and queues are sized. A deeper queue would only add latency.
    pub fn base_bytes(limit: usize) -> usize {
        limit.min(BASE_BYTES_MAX)
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }

    pub fn used(&self, pool: Pool) -> usize {
        self.0.used[pool as usize].get()
    }

    /// The most that `pool` may use now. What the cache has borrowed counts as free.
    pub fn limit_of(&self, pool: Pool) -> usize {
        let minimum = |pool| self.0.minimums[pool as usize];
        let held = |other| if other == Pool::Cache { minimum(other) } else { minimum(other).max(self.used(other)) };
        let others: usize = Pool::ALL.into_iter().filter(|&other| other != pool).map(held).sum();
        self.0.limit.saturating_sub(others).max(minimum(pool))
    }

    /// The most that `pool` may use while no other borrows.
    pub fn ceiling_of(&self, pool: Pool) -> usize {
        self.0.limit - self.0.minimums.iter().sum::<usize>() + self.0.minimums[pool as usize]
    }

    /// Waits until the cache must give memory back. The unused minimums of the other pools absorb the delay.
    pub async fn until_cache_too_large(&self) {
        self.0.cache_too_large.wait().await;
    }

    #[inline]
    pub(super) fn update(&self, pool: Pool, from: usize, to: usize) {
        let used = self.used(pool) - from + to;
        self.0.used[pool as usize].set(used);
        if to > from && used > self.0.minimums[pool as usize] && self.used(Pool::Cache) > self.limit_of(Pool::Cache) {
            self.0.cache_too_large.notify();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_pool_borrows_everything_but_the_minimums_of_the_others() {
        let pools = MemoryPools::new(3200);
        assert_eq!(Pool::ALL.map(|pool| pools.limit_of(pool)), [1400, 1500, 1900, 1600, 1600]);
        pools.update(Pool::State, 0, 1600);
        assert_eq!(Pool::ALL.map(|pool| pools.limit_of(pool)), [200, 300, 700, 1600, 400]);
    }

    #[test]
    fn the_cache_gives_way_to_a_pool_that_borrows() {
        let pools = MemoryPools::new(3200);
        pools.update(Pool::Cache, 0, 1600);
        pools.update(Pool::Requests, 0, 200);
        assert_eq!((pools.limit_of(Pool::Requests), pools.until_cache_too_large().now_or_never()), (1400, None));
        pools.update(Pool::Requests, 200, 500);
        assert_eq!((pools.limit_of(Pool::Cache), pools.until_cache_too_large().now_or_never()), (1300, Some(())));
    }
}
