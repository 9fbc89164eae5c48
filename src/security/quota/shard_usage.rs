//! One shard's quota buckets. Counting touches no shared state; only [`ShardUsage::reconcile`] does.
//!
//! Every byte reaches the node's total eventually, so a stale view can shift a throttle but not change the rate.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::bucket::QuotaBucket;
use super::node_usage::{Nanos, NodeUsage, QuotaKey, TOTALS_MAX};
use super::table::{EntityName, QuotaType, Quotas};
use crate::config::QuotaConfig;
use crate::host::{Instant, Signal};
use crate::model::{Map, Timestamp};

const RECONCILE_INTERVAL: Duration = Duration::from_millis(200);
/// A bucket with this much unreported usage is reconciled at once, or every shard could spend the whole burst.
const UNREPORTED_MAX: Nanos = 500_000_000;
/// A muted connection stays open, though its client may be gone, so throttles are capped. A longer debt is still owed
/// afterwards.
const THROTTLE_MAX: Duration = Duration::from_secs(600);

pub struct ShardUsage {
    node_usage: Arc<NodeUsage>,
    /// The start of this shard's clock, on the node-wide clock. Later steps of the wall clock do not affect it.
    origin: Nanos,
    config: QuotaConfig,
    quotas: RefCell<Quotas>,
    /// Increases whenever `quotas` changes.
    version: Cell<u64>,
    /// A bit for each type of quota that some entity has.
    types: Cell<u8>,
    buckets: RefCell<Map<QuotaKey, Rc<QuotaBucket>>>,
    urgent: RefCell<Vec<Rc<QuotaBucket>>>,
    next_reconcile: Cell<Instant>,
    /// How many buckets connections held at the last reconciliation. The connection limit bounds them.
    in_use: Cell<usize>,
    /// Notified when [`Self::reconcile`] should be called before its deadline.
    pub reconcile_requested: Signal,
}

fn nanos(span: Duration) -> Nanos {
    span.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

impl ShardUsage {
    pub fn new(node_usage: Arc<NodeUsage>, config: QuotaConfig, now: Instant, wall_time: Timestamp) -> Self {
        Self {
            node_usage,
            origin: nanos(wall_time.since(Timestamp(0)).saturating_sub(now - Instant::default())),
            config,
            quotas: RefCell::default(),
            version: Cell::new(0),
            types: Cell::new(0),
            buckets: RefCell::default(),
            urgent: RefCell::default(),
            next_reconcile: Cell::new(now),
            in_use: Cell::new(0),
            reconcile_requested: Signal::default(),
        }
    }

    /// While this is false there is nothing of that type to count.
    #[inline]
    pub fn has(&self, quota_type: QuotaType) -> bool {
        self.types.get() & 1 << quota_type as u8 != 0
    }

    #[inline]
    pub fn applies_to_produce(&self) -> bool {
        self.has(QuotaType::Produce) || self.has(QuotaType::Request)
    }

    pub fn connection_rate(&self, address: IpAddr) -> Option<f64> {
        self.has(QuotaType::Connection).then(|| self.quotas.borrow().connection_rate(address))?
    }

    /// Applies the quotas of a new metadata image, and returns whether they may have changed.
    pub fn update_quotas(&self, quotas: &Quotas) -> bool {
        let is_new = !self.quotas.borrow().is_clone_of(quotas);
        if is_new {
            self.quotas.replace(quotas.clone());
            let is_set = |quota_type: &QuotaType| quotas.iter().any(|(_, quota)| quota.rate(*quota_type).is_some());
            self.types.set(QuotaType::ALL.into_iter().filter(is_set).map(|it| 1 << it as u8).sum());
            self.version.update(|version| version + 1);
        }
        is_new
    }

    pub(super) fn version(&self) -> u64 {
        self.version.get()
    }

    /// The time on the clock that the node's shards share.
    pub fn clock(&self, now: Instant) -> Nanos {
        self.origin + nanos(now - Instant::default())
    }

    /// The rate is part of the key, so that debt does not carry over a change of the quota.
    pub(super) fn bucket(&self, flow: QuotaType, user: &str, client: &str) -> Option<Rc<QuotaBucket>> {
        let (entity, rate) = self.has(flow).then(|| self.quotas.borrow().applying_to(flow, user, client))??;
        let user = (entity.user != EntityName::Absent).then_some(user);
        let key =
            self.node_usage.key((flow, rate.to_bits(), user, (entity.client != EntityName::Absent).then_some(client)));
        let open = || {
            let overflow = (entity.client == EntityName::Default)
                .then(|| self.node_usage.key((flow, rate.to_bits(), user, "overflow")));
            let bucket = Rc::new(QuotaBucket::new(key, overflow, flow, rate));
            self.reconcile_soon(&bucket);
            bucket
        };
        Some(self.buckets.borrow_mut().entry(key).or_insert_with(open).clone())
    }

    fn reconcile_soon(&self, bucket: &Rc<QuotaBucket>) {
        if !bucket.is_urgent.replace(true) {
            self.urgent.borrow_mut().push(bucket.clone());
            self.reconcile_requested.notify();
        }
    }

    pub(super) fn count(&self, bucket: &Rc<QuotaBucket>, now: Instant, amount: f64) {
        if bucket.count(self.clock(now), amount) > UNREPORTED_MAX {
            self.reconcile_soon(bucket);
        }
    }

    /// How long until the bucket is within its burst again, rounded down to the milliseconds of `throttle_time_ms`.
    pub(super) fn throttle(&self, bucket: &QuotaBucket, now: Instant) -> Duration {
        let excess = Duration::from_nanos(bucket.debt(self.clock(now))).saturating_sub(self.burst(bucket));
        // As in Kafka, a pause of the core that was charged to a client costs it no more than a window at a time.
        let most = if bucket.quota_type == QuotaType::Request { self.config.window } else { THROTTLE_MAX };
        Duration::from_millis(excess.min(most).min(THROTTLE_MAX).as_millis() as u64)
    }

    fn burst(&self, bucket: &QuotaBucket) -> Duration {
        if bucket.quota_type == QuotaType::Mutation { self.config.mutation_burst() } else { self.config.burst() }
    }

    /// What is left of the burst, in the unit of the rate. It is negative beyond the burst.
    pub(super) fn allowance(&self, bucket: &QuotaBucket, now: Instant) -> f64 {
        let debt = Duration::from_nanos(bucket.debt(self.clock(now)));
        (self.burst(bucket).as_secs_f64() - debt.as_secs_f64()) * bucket.rate
    }

    pub(super) fn bytes_per_window(&self, bucket: &QuotaBucket) -> usize {
        (bucket.rate * self.config.window.as_secs_f64()) as usize
    }

    /// When [`Self::reconcile`] is due, or `None` if the shard has no buckets.
    pub fn next_deadline(&self) -> Option<Instant> {
        (!self.buckets.borrow().is_empty()).then(|| self.next_reconcile.get())
    }

    /// Reconciles the urgent buckets, or all of them once the deadline has passed.
    pub fn reconcile(&self, now: Instant) {
        let (urgent, clock) = (self.urgent.take(), self.clock(now));
        self.find_totals(urgent.iter(), clock);
        for bucket in urgent {
            bucket.is_urgent.set(false);
            bucket.reconcile();
        }
        let mut buckets = self.buckets.borrow_mut();
        let is_over_limit = buckets.len() > self.in_use.get() + TOTALS_MAX;
        if now >= self.next_reconcile.get() || is_over_limit {
            self.next_reconcile.set(now + RECONCILE_INTERVAL);
            self.find_totals(buckets.values(), clock);
            // The node's total keeps a debt. The bucket is kept too, so that a client that reconnects is throttled at
            // once.
            buckets.retain(|_, bucket| {
                bucket.reconcile();
                let may_stay = bucket.overflow.is_none() || (bucket.has_own_total() && !is_over_limit);
                Rc::strong_count(bucket) > 1 || (bucket.debt(clock) > 0 && may_stay)
            });
            self.in_use.set(buckets.values().filter(|bucket| Rc::strong_count(bucket) > 1).count());
        }
    }

    fn find_totals<'a>(&self, buckets: impl Iterator<Item = &'a Rc<QuotaBucket>>, clock: Nanos) {
        let mut lacking = buckets.filter(|bucket| !bucket.has_own_total()).peekable();
        if lacking.peek().is_some() {
            let mut totals = self.node_usage.totals();
            totals.sweep(clock);
            lacking.for_each(|bucket| bucket.find_total(&mut totals));
        }
    }

    #[cfg(test)]
    pub(super) fn bucket_count(&self) -> usize {
        self.buckets.borrow().len()
    }
}
