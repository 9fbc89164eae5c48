//! What a shard counts as it goes.

use std::cell::Cell;
use std::time::Duration;

/// Bucket k ends at 16 us times 2 to the k, so the last but one ends at 16.8 s.
pub const BUCKETS: usize = 22;
const FIRST_BUCKET_MICROS: u64 = 16;
/// Kafka's error codes lie below it.
const CODES: usize = 144;

#[derive(Clone)]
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

    /// In seconds.
    pub fn end_of(bucket: usize) -> f64 {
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
pub enum DiskWork {
    Read,
    Write,
    Sync,
}

pub const DISK_WORKS: [&str; 3] = ["read", "write", "sync"];

#[derive(Clone)]
pub struct Meters {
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
    pub refused_connections: Counter,
    pub failed_handshakes: Counter,
    pub denials: Counter,
    pub read_errors: Counter,
    pub corrupt_ranges: Counter,
    pub repaired_segments: Counter,
    pub repaired_bytes: Counter,
    pub(super) requests: [Histogram; REQUEST_KINDS.len()],
    pub(super) disk: [Histogram; DISK_WORKS.len()],
    pub(super) refusals: [Counter; CODES],
}

impl Default for Meters {
    fn default() -> Self {
        Self::new()
    }
}

impl Meters {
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
            refused_connections: Counter::new(),
            failed_handshakes: Counter::new(),
            denials: Counter::new(),
            read_errors: Counter::new(),
            corrupt_ranges: Counter::new(),
            repaired_segments: Counter::new(),
            repaired_bytes: Counter::new(),
            requests: [const { Histogram::new() }; _],
            disk: [const { Histogram::new() }; _],
            refusals: [const { Counter::new() }; _],
        }
    }

    #[inline]
    pub fn on_request(&self, kind: RequestKind, time: Duration) {
        self.requests[kind as usize].record(time);
    }

    pub fn on_disk(&self, work: DiskWork, time: Duration) {
        self.disk[work as usize].record(time);
    }

    /// A partition of a Produce or a Fetch was answered with this error code.
    pub fn on_refusal(&self, code: i16) {
        usize::try_from(code).ok().and_then(|code| self.refusals.get(code)).inspect(|counter| counter.add(1));
    }
}

thread_local! {
    static METERS: Meters = const { Meters::new() };
}

/// The meters of this thread, which in a simulation are those of every shard.
#[inline]
pub fn with<T>(act: impl FnOnce(&Meters) -> T) -> T {
    METERS.with(act)
}

#[test]
fn a_bucket_includes_its_end() {
    let histogram = Histogram::new();
    [0, 16_000, 16_001, 32_000, 32_001, u64::MAX / 2]
        .into_iter()
        .for_each(|it| histogram.record(Duration::from_nanos(it)));
    let counts = histogram.buckets.each_ref().map(Counter::get);
    assert_eq!((&counts[..4], counts[BUCKETS - 1], Histogram::end_of(1)), (&[2, 2, 1, 0][..], 1, 32e-6));
}
