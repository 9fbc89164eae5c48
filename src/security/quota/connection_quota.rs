//! One connection's quota state: the buckets that its requests count against, and how long it is muted (KIP-219).

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::bucket::QuotaBucket;
use super::node_usage::QuotaKey;
use super::shard_usage::ShardUsage;
use super::table::{NAME_BYTES_MAX, QuotaType};
use crate::host::Instant;
use crate::security::Principal;

/// The time charged for each request besides what its connection's task takes: the event loop's and the kernel's share.
const REQUEST_OVERHEAD: Duration = Duration::from_micros(10);

/// The buckets that applied to the client id of the last request.
#[derive(Default)]
struct CachedBuckets {
    version: u64,
    client_id: Box<[u8]>,
    buckets: [Option<Rc<QuotaBucket>>; QuotaType::OF_CLIENTS.len()],
}

#[derive(Clone, Copy)]
struct Mute {
    until: Instant,
    quota_type: QuotaType,
    bucket: QuotaKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchQuota {
    Serve { bytes_max: usize },
    Throttle(Duration),
}

#[derive(Default)]
pub struct ConnectionQuota {
    cached: RefCell<CachedBuckets>,
    mute: Cell<Option<Mute>>,
    /// Whether its last fetch was throttled. The next is served whatever others have spent meanwhile, or consumers that
    /// share a quota could starve each other.
    was_throttled: Cell<bool>,
}

impl ConnectionQuota {
    fn bucket(
        &self,
        usage: &ShardUsage,
        quota_type: QuotaType,
        user: &Principal,
        client_id: &[u8],
    ) -> Option<Rc<QuotaBucket>> {
        // One extra byte keeps a longer id from matching one that a quota names.
        let client_id = &client_id[..client_id.len().min(NAME_BYTES_MAX + 1)];
        let mut cached = self.cached.borrow_mut();
        if cached.version != usage.version() || *cached.client_id != *client_id {
            let client = String::from_utf8_lossy(client_id);
            let buckets = QuotaType::OF_CLIENTS.map(|quota_type| usage.bucket(quota_type, user.name(), &client));
            *cached = CachedBuckets { version: usage.version(), client_id: client_id.into(), buckets };
        }
        cached.buckets[quota_type as usize].clone()
    }

    fn throttle(&self, usage: &ShardUsage, bucket: &QuotaBucket, now: Instant) -> Duration {
        let throttle = usage.throttle(bucket, now);
        if !throttle.is_zero() && self.mute.get().is_none_or(|mute| mute.until < now + throttle) {
            self.mute.set(Some(Mute { until: now + throttle, quota_type: bucket.quota_type, bucket: bucket.key }));
        }
        throttle
    }

    /// Counts a produce request, which is always served, and returns its throttle time. The clock is read only if a
    /// quota applies.
    pub fn on_produce(
        &self,
        usage: &ShardUsage,
        user: &Principal,
        client_id: &[u8],
        bytes: usize,
        clock: impl FnOnce() -> Instant,
    ) -> Duration {
        let Some(bucket) = self.bucket(usage, QuotaType::Produce, user, client_id) else { return Duration::ZERO };
        let now = clock();
        usage.count(&bucket, now, bytes as f64);
        self.throttle(usage, &bucket, now)
    }

    /// Returns `None` if no quota applies. Otherwise the bytes served must be reported to [`Self::on_fetched`].
    pub fn on_fetch(&self, usage: &ShardUsage, user: &Principal, client_id: &[u8], now: Instant) -> Option<FetchQuota> {
        let bucket = self.bucket(usage, QuotaType::Fetch, user, client_id)?;
        let throttle = if self.was_throttled.take() { Duration::ZERO } else { self.throttle(usage, &bucket, now) };
        if throttle.is_zero() {
            return Some(FetchQuota::Serve { bytes_max: usage.bytes_per_window(&bucket) });
        }
        self.was_throttled.set(true);
        Some(FetchQuota::Throttle(throttle))
    }

    pub fn on_fetched(&self, usage: &ShardUsage, now: Instant, bytes: usize) {
        if let Some(bucket) = &self.cached.borrow().buckets[QuotaType::Fetch as usize] {
            usage.count(bucket, now, bytes as f64);
        }
    }

    /// Counts a request against `request_percentage`, and returns its throttle time.
    pub fn on_request(&self, usage: &ShardUsage, user: &Principal, client_id: &[u8], now: Instant) -> Duration {
        let Some(bucket) = self.bucket(usage, QuotaType::Request, user, client_id) else { return Duration::ZERO };
        self.on_busy(usage, now, REQUEST_OVERHEAD);
        self.throttle(usage, &bucket, now)
    }

    /// For a request that another core has counted: makes [`Self::on_busy`] count under its client id.
    pub fn on_forwarded(&self, usage: &ShardUsage, user: &Principal, client_id: &[u8]) {
        self.bucket(usage, QuotaType::Request, user, client_id);
    }

    /// Counts time that the shard has spent on the connection, under the client id of its last request.
    pub fn on_busy(&self, usage: &ShardUsage, now: Instant, time: Duration) {
        if let Some(bucket) = &self.cached.borrow().buckets[QuotaType::Request as usize] {
            usage.count(bucket, now, time.as_secs_f64() * 100.0);
        }
    }

    /// The partitions that the client may create or delete before it exceeds its burst. `None` if no quota applies.
    pub fn mutations_left(&self, usage: &ShardUsage, user: &Principal, client_id: &[u8], now: Instant) -> Option<f64> {
        self.bucket(usage, QuotaType::Mutation, user, client_id).map(|bucket| usage.allowance(&bucket, now))
    }

    /// Counts created or deleted partitions after [`Self::mutations_left`], and returns the throttle time.
    pub fn on_mutated(&self, usage: &ShardUsage, now: Instant, partitions: usize) -> Duration {
        let Some(bucket) = &self.cached.borrow().buckets[QuotaType::Mutation as usize] else { return Duration::ZERO };
        usage.count(bucket, now, partitions as f64);
        self.throttle(usage, bucket, now)
    }

    #[inline]
    pub fn is_muted(&self) -> bool {
        self.mute.get().is_some()
    }

    /// Returns when the mute ends. It is lifted once that time has passed, or its quota has changed.
    pub fn muted_until(&self, usage: &ShardUsage, user: &Principal, now: Instant) -> Option<Instant> {
        let mute = self.mute.take().filter(|mute| now < mute.until)?;
        let client_id = self.cached.borrow().client_id.clone();
        self.bucket(usage, mute.quota_type, user, &client_id).filter(|bucket| bucket.key == mute.bucket)?;
        self.mute.set(Some(mute));
        Some(mute.until)
    }
}
