//! Counts and digests of what was acknowledged, and of what was read.

use std::ops::AddAssign;

use ringmill::internal::{ProducerEpoch, ProducerId, Sequence};

#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub records: u64,
    /// The size of the whole batches.
    pub bytes: u64,
    /// An order-independent sum over the batches' identities. A lost batch and a duplicated one do not cancel out.
    pub digest: u64,
}

/// Identifies a batch within its topic.
#[derive(Clone, Copy, Debug)]
pub struct BatchId {
    pub partition: usize,
    pub producer: (ProducerId, ProducerEpoch),
    pub first: Sequence,
}

impl BatchId {
    pub fn work(self, records: u64, bytes: usize) -> Work {
        let mix = |sum: u64, part: u64| (sum.rotate_left(29) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let parts = [self.producer.0.0 as u64, self.producer.1.0 as u64, self.partition as u64, self.first.0 as u64, 0];
        Work { records, bytes: bytes as u64, digest: parts.into_iter().fold(1, mix) }
    }
}

impl AddAssign for Work {
    fn add_assign(&mut self, more: Self) {
        self.records += more.records;
        self.bytes += more.bytes;
        self.digest = self.digest.wrapping_add(more.digest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_ignores_order_but_not_which_batches_came() {
        let digest = |sequences: [i32; 3]| {
            let mut work = Work::default();
            for first in sequences.map(Sequence) {
                work += BatchId { partition: 0, producer: (ProducerId(0), ProducerEpoch(0)), first }.work(1, 70);
            }
            work.digest
        };
        assert_eq!(digest([0, 1, 2]), digest([2, 0, 1]));
        assert_ne!(digest([0, 1, 2]), digest([1, 1, 1]));
    }
}
