//! Sizes a shard's queues by its memory budget, and divides its share of the process's file descriptors.

use std::time::Duration;

use crate::config::Config;
use crate::host::{Budget, BudgetLimit, MemoryPools, Pool};
use crate::replica::producer_state;
use crate::storage;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// As Kafka's `log.cleaner.dedupe.buffer.size`.
const CLEANER_BYTES_MAX: usize = 128 * MIB;
const JOURNAL_FILES: usize = 8;
/// io_uring instances, eventfds, and small files while they are being read or written.
const OTHER_FILES: usize = 40;
/// The minimum number of connections, handshakes and open segments that a shard needs to be useful.
const USEFUL_MIN: usize = 32;

#[derive(Clone, Copy)]
pub struct Limits {
    pub storage: storage::Limits,
    producer_entries: BudgetLimit,
    /// The file descriptors that connections and open segments share. Segments are closed to make room.
    pub shared_files: usize,
    pub connections: usize,
    /// Connections that have not yet authenticated.
    pub handshakes: usize,
    /// What each budget that borrows is guaranteed.
    pub guaranteed_bytes: usize,
    /// The most that the records of one fetch response keep in memory, unless one batch is larger.
    pub fetch_bytes: usize,
    /// Produce requests whose batches are not yet written.
    pub accepted_bytes: usize,
    /// Batches received from leaders, until they are written.
    pub replication_bytes: usize,
    /// A coordinator's records until they are committed.
    pub coordinator_write_bytes: usize,
    /// Coordinator RPCs from other brokers (markers and partition verification) while they are handled, and their
    /// connection buffers.
    pub rpc_bytes: usize,
    /// The connections' caches of authorization decisions.
    pub authz_cache_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the limit on open files is {limit}, and {cores} cores need at least {needed}; raise it with `ulimit -n` or \
     LimitNOFILE=, or set fewer cores"
)]
pub struct TooFewFiles {
    limit: u64,
    cores: u16,
    needed: usize,
}

impl Limits {
    /// The memory of an idle connection, with a margin.
    pub const CONNECTION_BYTES: usize = 2 * KIB;
    /// The memory that an unauthenticated client can make us hold.
    pub const HANDSHAKE_BYTES: usize = 80 * KIB;
    /// The memory of an idle replica, with its metadata.
    pub const REPLICA_BYTES: usize = 4 * KIB;

    pub fn new(config: &Config, cores: u16, file_limit: u64, grouped_logs_min: usize) -> Result<Self, TooFewFiles> {
        let (memory, dirs) = (config.core_memory_bytes, config.log_dirs.len());
        let base = MemoryPools::base_bytes(memory);
        let fixed =
            OTHER_FILES + config.listeners.len() + storage::Limits::FILES_IN_USE + dirs * (2 * JOURNAL_FILES + 1);
        let needed = (fixed + 2 * USEFUL_MIN) * usize::from(cores);
        if file_limit < needed as u64 {
            return Err(TooFewFiles { limit: file_limit, cores, needed });
        }
        let files = usize::try_from(file_limit / u64::from(cores)).unwrap_or(usize::MAX) - fixed;
        let open_files = (files / 2).min(4096);
        let open_files_min = (open_files / 8).max(USEFUL_MIN);
        let journal_file_bytes = (base / 8 / dirs / JOURNAL_FILES).max(64 * KIB) / KIB / 4 * 4 * KIB;
        let guaranteed_bytes = base / 32;
        let guaranteed_producers = BudgetLimit::AtLeast(guaranteed_bytes / producer_state::ENTRY_BYTES);
        Ok(Self {
            storage: storage::Limits {
                memory_bytes: memory,
                direct_bytes: 32 * KIB,
                chunk_bytes: (base / 128).min(512 * KIB) as u64,
                journal_file_bytes,
                journal_files: JOURNAL_FILES,
                journal_age: Duration::from_secs(5),
                unsnapshotted_bytes: (2048 * MIB / usize::from(cores)).clamp(256 * MIB, 1024 * MIB).min(4 * base)
                    as u64,
                recent_cache_bytes: base / 16 * 3,
                cleaner_bytes: (memory / 16).min(CLEANER_BYTES_MAX),
                backlog_cache_bytes: base / 8,
                index_cache_bytes: memory / 64,
                aborts_per_page: (base / (32 * KIB)).min(1024),
                transfer_bytes: base / 64,
                open_files,
                grouped_logs_min,
            },
            producer_entries: config.producer_table_max_entries.map_or(guaranteed_producers, BudgetLimit::Fixed),
            shared_files: files,
            connections: (files - open_files_min).min(memory / 16 / Self::CONNECTION_BYTES),
            handshakes: (memory / 32 / Self::HANDSHAKE_BYTES).max(USEFUL_MIN),
            guaranteed_bytes,
            fetch_bytes: base / 64,
            accepted_bytes: base / 32,
            replication_bytes: base / 32,
            coordinator_write_bytes: base / 256,
            rpc_bytes: base / 128,
            authz_cache_bytes: memory / 128,
        })
    }

    /// A budget that borrows in `pool`.
    pub fn borrowing(&self, pools: &MemoryPools, pool: Pool) -> Budget {
        Budget::in_pool(pools, pool, BudgetLimit::AtLeast(self.guaranteed_bytes))
    }

    /// Counts the entries of a shard's producer tables.
    pub(super) fn producer_budget(&self, pools: &MemoryPools) -> Budget {
        Budget::of_entries(pools, Pool::State, self.producer_entries, producer_state::ENTRY_BYTES)
    }
}
