//! Divides a shard's memory and its share of the process's file descriptors into budgets.
//! `docs/memory.md` has the table.

use std::time::Duration;

use crate::config::Config;
use crate::replica::producer_state;
use crate::storage;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The memory of an idle connection, with a margin.
const CONNECTION_BYTES: usize = 2 * KIB;
/// The memory that an unauthenticated client can make us hold.
const HANDSHAKE_BYTES: usize = 80 * KIB;
const JOURNAL_FILES: usize = 8;
/// io_uring instances, eventfds, and small files while they are being read or written.
const OTHER_FILES: usize = 40;
/// The minimum number of connections, handshakes and open segments that a shard needs to be useful.
const USEFUL_MIN: usize = 32;

#[derive(Clone, Copy)]
pub struct Limits {
    pub storage: storage::Limits,
    pub producer_entries: usize,
    pub connections: usize,
    /// Requests that are partly received or still queued.
    pub arriving_bytes: usize,
    /// The received part of such requests on muted connections.
    pub parked_bytes: usize,
    /// Produce requests whose batches are not yet written.
    pub accepted_bytes: usize,
    /// Other requests while they are handled, and responses until the kernel has accepted them.
    pub reply_bytes: usize,
    /// Records in responses to connections that have already read such a response.
    pub record_bytes: usize,
    /// Records in responses to all other connections.
    pub first_record_bytes: usize,
    /// Connections that have not yet authenticated.
    pub handshakes: usize,
    /// Batches received from leaders, until they are written.
    pub replication_bytes: usize,
    /// Transaction RPCs from other brokers (markers and partition verification) while they are handled, and their
    /// connection buffers.
    pub txn_rpc_bytes: usize,
    pub fetch_session_bytes: usize,
    /// The connections' caches of authorization decisions.
    pub authz_cache_bytes: usize,
    /// Groups, with their members and offsets.
    pub group_bytes: usize,
    /// Group records until they are committed.
    pub group_write_bytes: usize,
    /// Transactional ids, with the partitions of their transactions.
    pub transaction_bytes: usize,
    pub transaction_write_bytes: usize,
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
    pub fn new(config: &Config, cores: u16, usable_memory: u64, file_limit: u64) -> Result<Self, TooFewFiles> {
        let memory = config.fitted_memory(usable_memory, cores);
        // Stored state must still load on a smaller machine, so its budgets use the configured memory rather than the
        // available memory.
        let (nominal, dirs) = (config.core_memory_bytes, config.log_dirs.len());
        let fixed =
            OTHER_FILES + config.listeners.len() + storage::Limits::FILES_IN_USE + dirs * (2 * JOURNAL_FILES + 1);
        let needed = (fixed + 2 * USEFUL_MIN) * usize::from(cores);
        if file_limit < needed as u64 {
            return Err(TooFewFiles { limit: file_limit, cores, needed });
        }
        let files = usize::try_from(file_limit / u64::from(cores)).unwrap_or(usize::MAX) - fixed;
        let open_files = (files / 2).min(4096);
        let journal_file_bytes = (memory / 8 / dirs / JOURNAL_FILES).clamp(64 * KIB, 32 * MIB) / KIB / 4 * 4 * KIB;
        Ok(Self {
            storage: storage::Limits {
                direct_bytes: 32 * KIB,
                chunk_bytes: (memory / 128).min(512 * KIB) as u64,
                journal_file_bytes,
                journal_files: JOURNAL_FILES,
                journal_age: Duration::from_secs(5),
                unsnapshotted_bytes: (2048 * MIB / usize::from(cores)).clamp(256 * MIB, 1024 * MIB).min(4 * memory)
                    as u64,
                recent_cache_bytes: memory / 16 * 3,
                idle_cache_bytes: config.memory_cap(usable_memory, cores) - memory,
                cleaner_bytes: memory / 16,
                backlog_cache_bytes: memory / 8,
                index_cache_bytes: memory / 64,
                aborts_per_page: (memory / (32 * KIB)).min(1024),
                transfer_bytes: memory / 64,
                open_files,
            },
            producer_entries: config.producer_table_max_entries.unwrap_or(memory / 16 / producer_state::ENTRY_BYTES),
            connections: (files - open_files).min(memory / 16 / CONNECTION_BYTES),
            arriving_bytes: memory / 32,
            parked_bytes: memory / 128,
            accepted_bytes: memory / 32,
            reply_bytes: memory / 16,
            record_bytes: memory / 16,
            first_record_bytes: memory / 32,
            handshakes: (memory / 32 / HANDSHAKE_BYTES).max(USEFUL_MIN),
            replication_bytes: memory / 32,
            txn_rpc_bytes: memory / 128,
            fetch_session_bytes: memory / 64,
            authz_cache_bytes: memory / 128,
            group_bytes: nominal / 16 - nominal / 256,
            group_write_bytes: nominal / 256,
            transaction_bytes: nominal / 32 - nominal / 256,
            transaction_write_bytes: nominal / 256,
        })
    }
}
