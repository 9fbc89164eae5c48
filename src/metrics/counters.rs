//! The counters and histograms that a shard updates as it works.

use std::cell::Cell;
use std::time::Duration;

/// Bucket k ends at 16 us × 2^k, so the last finite bucket ends at 16.8 s.
pub const BUCKETS: usize = 22;
const FIRST_BUCKET_MICROS: u64 = 16;
/// Every Kafka error code is below this.
const ERROR_CODES: usize = 144;

#[derive(Clone, Default)]
pub struct Counter(Cell<u64>);

impl Counter {
    const fn new() -> Self {
        Self(Cell::new(0))
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.set(self.0.get().wrapping_add(amount));
    }

    pub fn get(&self) -> u64 {
        self.0.get()
    }
}

/// One shard's traffic for one topic.
#[derive(Default)]
pub struct TopicTraffic {
    pub produced_bytes: Counter,
    pub fetched_bytes: Counter,
}

#[derive(Clone)]
pub struct Histogram {
    pub buckets: [Counter; BUCKETS],
    pub nanos: Counter,
}

impl Histogram {
    const fn new() -> Self {
        Self { buckets: [const { Counter::new() }; BUCKETS], nanos: Counter::new() }
    }

    #[inline]
    pub fn record(&self, time: Duration) {
        let nanos = time.as_nanos() as u64;
        let bucket = u64::BITS - (nanos.saturating_sub(1) / (1000 * FIRST_BUCKET_MICROS)).leading_zeros();
        self.buckets[(bucket as usize).min(BUCKETS - 1)].add(1);
        self.nanos.add(nanos);
    }

    /// A bucket's upper bound, in seconds.
    pub fn upper_bound(bucket: usize) -> f64 {
        if bucket == BUCKETS - 1 { f64::INFINITY } else { (FIRST_BUCKET_MICROS << bucket) as f64 / 1e6 }
    }
}

#[derive(Clone, Copy)]
pub enum RequestKind {
    Produce,
    Fetch,
    Metadata,
    OffsetCommit,
    EndTxn,
    Other,
}

pub const REQUEST_KINDS: [&str; 6] = ["produce", "fetch", "metadata", "offset_commit", "end_txn", "other"];

#[derive(Clone, Copy)]
pub enum DiskOperation {
    Read,
    Write,
    Sync,
}

pub const DISK_OPERATIONS: [&str; 3] = ["read", "write", "sync"];

/// The kinds of state that clients create, and that a full memory budget refuses.
#[derive(Clone, Copy)]
pub enum StateKind {
    Producers,
    Groups,
    Transactions,
    SharePartitions,
}

pub const STATE_KINDS: [&str; 4] = ["producers", "groups", "transactions", "share_partitions"];

#[derive(Clone)]
pub struct ShardMetrics {
    pub produced_bytes: Counter,
    pub produced_records: Counter,
    pub fetched_bytes: Counter,
    pub reads_from_memory: Counter,
    pub reads_from_disk: Counter,
    pub stalls: Counter,
    pub stalled_nanos: Counter,
    pub cleanup_failures: Counter,
    pub isr_shrinks: Counter,
    pub isr_expansions: Counter,
    pub silent_nodes: Counter,
    /// Between cores, of leaderships between nodes, and of replicas between nodes.
    pub balancer_moves: [Counter; 3],
    pub balancer_log_dir_moves: Counter,
    pub refused_connections: Counter,
    pub evicted_connections: Counter,
    pub reread_bytes: Counter,
    pub forwarded_requests: Counter,
    pub failed_handshakes: Counter,
    pub denials: Counter,
    pub read_errors: Counter,
    pub corrupt_ranges: Counter,
    pub repaired_segments: Counter,
    pub repaired_bytes: Counter,
    pub share_loads: Counter,
    pub share_acquired: Counter,
    /// Accepted, released and rejected.
    pub share_acknowledged: [Counter; 3],
    pub share_expired_locks: Counter,
    pub share_dead_letters: Counter,
    pub share_dead_letter_failures: Counter,
    pub(super) requests: [Histogram; REQUEST_KINDS.len()],
    pub(super) disk: [Histogram; DISK_OPERATIONS.len()],
    pub(super) errors: [Counter; ERROR_CODES],
    pub(super) state_refusals: [Counter; STATE_KINDS.len()],
}

impl Default for ShardMetrics {
    fn default() -> Self {
        Self::new()
    }
}

impl ShardMetrics {
    const fn new() -> Self {
        Self {
            produced_bytes: Counter::new(),
            produced_records: Counter::new(),
            fetched_bytes: Counter::new(),
            reads_from_memory: Counter::new(),
            reads_from_disk: Counter::new(),
            stalls: Counter::new(),
            stalled_nanos: Counter::new(),
            cleanup_failures: Counter::new(),
            isr_shrinks: Counter::new(),
            isr_expansions: Counter::new(),
            silent_nodes: Counter::new(),
            balancer_moves: [const { Counter::new() }; _],
            balancer_log_dir_moves: Counter::new(),
            refused_connections: Counter::new(),
            evicted_connections: Counter::new(),
            reread_bytes: Counter::new(),
            forwarded_requests: Counter::new(),
            failed_handshakes: Counter::new(),
            denials: Counter::new(),
            read_errors: Counter::new(),
            corrupt_ranges: Counter::new(),
            repaired_segments: Counter::new(),
            repaired_bytes: Counter::new(),
            share_loads: Counter::new(),
            share_acquired: Counter::new(),
            share_acknowledged: [const { Counter::new() }; _],
            share_expired_locks: Counter::new(),
            share_dead_letters: Counter::new(),
            share_dead_letter_failures: Counter::new(),
            requests: [const { Histogram::new() }; _],
            disk: [const { Histogram::new() }; _],
            errors: [const { Counter::new() }; _],
            state_refusals: [const { Counter::new() }; _],
        }
    }

    #[inline]
    pub fn on_request(&self, kind: RequestKind, time: Duration) {
        self.requests[kind as usize].record(time);
    }

    pub fn on_disk(&self, operation: DiskOperation, time: Duration) {
        self.disk[operation as usize].record(time);
    }

    pub fn on_state_refused(&self, kind: StateKind) {
        self.state_refusals[kind as usize].add(1);
    }

    #[cfg(test)]
    pub fn state_refusals(&self, kind: StateKind) -> u64 {
        self.state_refusals[kind as usize].get()
    }

    /// Counts an error code returned for a partition of a Produce or Fetch request.
    pub fn on_error(&self, code: i16) {
        usize::try_from(code).ok().and_then(|code| self.errors.get(code)).inspect(|counter| counter.add(1));
    }
}

thread_local! {
    static METRICS: ShardMetrics = const { ShardMetrics::new() };
}

/// Gives access to this thread's metrics. In a simulation, all shards share them.
#[inline]
pub fn with<T>(act: impl FnOnce(&ShardMetrics) -> T) -> T {
    METRICS.with(act)
}

#[test]
fn a_bucket_includes_its_end() {
    let histogram = Histogram::new();
    [0, 16_000, 16_001, 32_000, 32_001, u64::MAX / 2]
        .into_iter()
        .for_each(|it| histogram.record(Duration::from_nanos(it)));
    let counts = histogram.buckets.each_ref().map(Counter::get);
    assert_eq!((&counts[..4], counts[BUCKETS - 1], Histogram::upper_bound(1)), (&[2, 2, 1, 0][..], 1, 32e-6));
}
