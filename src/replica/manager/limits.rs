//! How one shard's memory and its share of the process's files are divided. `docs/architecture.md` has the table.

use std::sync::Arc;
use std::time::Duration;

use super::siblings::Siblings;
use crate::config::Config;
use crate::replica::producer_state;
use crate::security::quota::{Admissions, Ledger};
use crate::storage;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// What an idle connection costs us, with room to spare.
const CONNECTION_BYTES: usize = 2 * KIB;
/// What a stranger can make us hold.
const HANDSHAKE_BYTES: usize = 80 * KIB;
const JOURNAL_FILES: usize = 8;
/// Rings, event descriptors, and small files while they are read or written.
const OTHER_FILES: usize = 40;
/// The fewest connections, handshakes and open segments with which a shard is of any use.
const USEFUL_MIN: usize = 32;

#[derive(Clone)]
pub struct Limits {
    pub storage: storage::Limits,
    /// One for all the clones of these limits, and so for the node.
    pub(super) siblings: Arc<Siblings>,
    /// Likewise.
    pub ledger: Arc<Ledger>,
    pub admissions: Arc<Admissions>,
    pub producer_entries: usize,
    pub connections: usize,
    /// Requests that have been received in part, or wait for their turn.
    pub arriving_bytes: usize,
    /// What had been received of them when their connection was muted.
    pub parked_bytes: usize,
    /// Produce requests whose batches are not yet written.
    pub accepted_bytes: usize,
    /// Other requests while they are served, and replies until the kernel has taken them.
    pub reply_bytes: usize,
    /// The records in replies, to connections that have taken such a reply before.
    pub record_bytes: usize,
    /// Likewise, to the others.
    pub first_record_bytes: usize,
    /// Connections that have not yet authenticated.
    pub handshakes: usize,
    /// What leaders have sent, until it is written.
    pub copying_bytes: usize,
    /// Other brokers' markers and enlistments while they are served, and the buffers of their connections.
    pub errand_bytes: usize,
    pub fetch_session_bytes: usize,
    /// What connections remember of the authorizer's verdicts.
    pub verdict_bytes: usize,
    /// Groups, with their members and offsets.
    pub group_bytes: usize,
    /// Their records until they are committed.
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
    pub fn new(config: &Config, cores: u16, memory: usize, file_limit: u64) -> Result<Self, TooFewFiles> {
        // What is stored must stay usable on a smaller machine, so its shares do not shrink with that.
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
                run_bytes: (memory / 128).min(512 * KIB) as u64,
                journal_file_bytes,
                journal_files: JOURNAL_FILES,
                journal_age: Duration::from_secs(5),
                unsnapshotted_bytes: (2048 * MIB / usize::from(cores)).clamp(256 * MIB, 1024 * MIB).min(4 * memory)
                    as u64,
                recent_cache_bytes: memory / 16 * 3,
                cleaner_bytes: memory / 16,
                backlog_cache_bytes: memory / 8,
                index_cache_bytes: memory / 64,
                aborts_per_page: (memory / (32 * KIB)).min(1024),
                transfer_bytes: memory / 64,
                open_files,
                tenancy: storage::Tenancy::default(),
            },
            siblings: Arc::new(Siblings::new(cores)),
            ledger: Arc::default(),
            admissions: Arc::default(),
            producer_entries: config.producer_table_max_entries.unwrap_or(memory / 16 / producer_state::ENTRY_BYTES),
            connections: (files - open_files).min(memory / 16 / CONNECTION_BYTES),
            arriving_bytes: memory / 32,
            parked_bytes: memory / 128,
            accepted_bytes: memory / 32,
            reply_bytes: memory / 16,
            record_bytes: memory / 16,
            first_record_bytes: memory / 32,
            handshakes: (memory / 32 / HANDSHAKE_BYTES).max(USEFUL_MIN),
            copying_bytes: memory / 32,
            errand_bytes: memory / 128,
            fetch_session_bytes: memory / 64,
            verdict_bytes: memory / 128,
            group_bytes: nominal / 16 - nominal / 256,
            group_write_bytes: nominal / 256,
            transaction_bytes: nominal / 32 - nominal / 256,
            transaction_write_bytes: nominal / 256,
        })
    }
}
