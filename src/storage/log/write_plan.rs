//! Decides which batches of the tail go into the next write to the active segment, and lays them out.

use super::state::{Tail, UnstoredBatch};
use crate::config::TopicConfig;
use crate::host::{BLOCK, Host};
use crate::model::{Offset, PartitionId, Timestamp};
use crate::storage::block_start;
use crate::storage::extent::{BatchEnd, Extent};
use crate::storage::index::Index;

/// When to roll a segment, by Kafka's rules.
pub struct RollPolicy {
    bytes: u64,
    age_ms: i64,
}

impl RollPolicy {
    /// The jitter is derived from the partition and base offset, so it need not be stored.
    pub fn of(config: &TopicConfig, log: PartitionId, base: Offset) -> Self {
        let lag = if config.cleanup.compact { config.max_compaction_lag_ms } else { i64::MAX };
        let jitter = match config.segment_jitter_ms.min(config.segment_ms) {
            0 => 0,
            max_jitter => {
                fastrand::Rng::with_seed((base.0 ^ i64::from(log.index) << 40).cast_unsigned()).i64(0..max_jitter)
            }
        };
        Self { bytes: config.segment_bytes.into(), age_ms: config.segment_ms.min(lag) - jitter }
    }

    /// Whether a batch fits in a segment of `size` bytes whose first timestamp is `first`.
    fn admits(&self, size: u64, first: Timestamp, batch: UnstoredBatch<'_>) -> bool {
        let too_old = || first.0 >= 0 && batch.max_timestamp().0.saturating_sub(first.0) > self.age_ms;
        size == 0 || (size + batch.len() as u64 <= self.bytes && !too_old())
    }
}

/// Some batches at the front of the tail.
#[derive(Default)]
pub struct WritePlan {
    batches: usize,
    bytes: usize,
}

impl WritePlan {
    /// The batches up to `end` that fit in the `active` segment, and in `bytes_max` unless the first alone is larger.
    pub fn new(tail: &Tail, active: &Index, policy: &RollPolicy, end: Offset, bytes_max: usize) -> Self {
        let (mut plan, mut first) = (Self::default(), active.first_timestamp);
        for batch in tail.batches().take_while(|batch| batch.next() <= end) {
            let size = active.size + plan.bytes as u64;
            if !policy.admits(size, first, batch) || (plan.bytes > 0 && plan.bytes + batch.len() > bytes_max) {
                break;
            }
            if first == Timestamp::NONE {
                first = batch.max_timestamp();
            }
            plan.batches += 1;
            plan.bytes += batch.len();
        }
        plan
    }

    /// Whether the next batch needs a new segment.
    pub fn needs_roll(&self) -> bool {
        self.batches == 0
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Copies the batches into a block-aligned buffer, to be written at `position` after `head`, the earlier bytes of
    /// that block. Also returns whether any batch needs an fsync.
    pub fn gather(&self, host: &Host, tail: &Tail, position: u64, head: &[u8]) -> (Extent, bool) {
        let start = (position - block_start(position)) as usize;
        let mut buffer = host.allocate((start + self.bytes).next_multiple_of(BLOCK));
        let memory = &mut buffer[..];
        memory[..head.len()].copy_from_slice(head);
        memory[head.len()..start].fill(0);
        let (mut at, mut sync, mut ends) = (start, false, Vec::with_capacity(self.batches));
        for batch in tail.batches().take(self.batches) {
            batch.copy_to(&mut memory[at..at + batch.len()]);
            at += batch.len();
            sync |= batch.needs_sync();
            ends.push(BatchEnd { next: batch.next(), position: at });
        }
        memory[at..].fill(0);
        (Extent { memory: buffer.freeze(), start, base: tail.stored(), ends }, sync)
    }
}
