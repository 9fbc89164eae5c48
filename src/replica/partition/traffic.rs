//! Counts a replica's appends and fetches for the balancer.

use super::Partition;

/// Handling a batch or a fetch costs about as much CPU as this many bytes do.
const OPERATION_BYTES: u64 = 8 << 10;

/// The traffic since it was last taken. A load is a count of bytes, plus [`OPERATION_BYTES`] for each operation.
#[derive(Clone, Copy, Default)]
pub struct ReplicaTraffic {
    pub appended_bytes: u64,
    pub append_load: u64,
    pub fetch_load: u64,
}

impl Partition {
    #[inline]
    pub(super) fn count_append(&self, bytes: usize) {
        let mut traffic = self.active_traffic();
        traffic.appended_bytes += bytes as u64;
        traffic.append_load += bytes as u64 + OPERATION_BYTES;
        self.traffic.set(traffic);
    }

    /// A consumer is sent this many bytes.
    #[inline]
    pub fn count_fetch(&self, bytes: usize) {
        let mut traffic = self.active_traffic();
        traffic.fetch_load += bytes as u64 + OPERATION_BYTES;
        self.traffic.set(traffic);
    }

    /// Lists the partition at its first operation, so that idle partitions are never visited.
    #[inline]
    fn active_traffic(&self) -> ReplicaTraffic {
        let traffic = self.traffic.get();
        if traffic.append_load | traffic.fetch_load == 0 {
            self.replica.shared.on_active(self.log.id());
        }
        traffic
    }

    pub fn take_traffic(&self) -> ReplicaTraffic {
        self.traffic.take()
    }
}
