//! Partition logs on disk and in memory. `docs/internals/storage.md` describes the files and the design.
//!
//! A shard has one [`LogDir`] for each entry of `log.dirs`, which owns a journal and fsyncs its [`Log`]s. Three terms
//! describe the progress of an append: it is *written* once the kernel holds it for the journal or its segment, so that
//! it survives the process, *stored* once it is in its segment, and *synced* once it would survive power loss.

mod aborted_index;
mod cache;
mod checkpoint;
mod cleaner;
mod corruption;
mod data_dirs;
mod epochs;
mod extent;
mod files;
#[cfg(test)]
pub mod fuzz;
mod index;
mod inspect;
mod journal;
mod journal_only;
mod layout;
mod log;
mod log_dir;
mod loss;
mod owners;
mod pacer;
mod recent_cache;
mod scan;
mod strays;
#[cfg(test)]
mod tests;
mod trash;

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

pub use self::aborted_index::AbortedTxn;
use self::cache::Cache;
pub use self::cleaner::AbortedTxnLookup;
pub use self::data_dirs::{DataDirError, DataDirs, DirChanges, DirIds};
pub use self::extent::ReadCursor;
use self::files::OpenFiles;
pub use self::inspect::{Finding, inspect};
pub use self::journal_only::create_journal_only_dirs;
pub use self::layout::{DIR_IDENTITY, LOCK, is_log_dir_entry, partition_dir_name};
pub use self::log::{FutureLog, Log, LogListener, LogSpec, RepairError, RepairSource, Salvage};
pub use self::log_dir::{LogDir, LogStatus, RetainedJournal};
pub use self::loss::Loss;
pub use self::owners::{Claim, PartitionOwners};
pub use self::strays::{DirStatus, PartitionLocations, remove_superseded, sweep_log_dirs};
use self::trash::Trash;
use crate::host::{BLOCK, Budget, BudgetLimit, Charge, Host, MemoryPools, Pool, Stalled};
use crate::protocol::wire::stored::StoredError;

/// The size limits and intervals of one shard's storage.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The shard's whole memory budget. The cache takes what the other pools leave of it.
    pub memory_bytes: usize,
    /// Batches of at least this size bypass the journal and go straight to their segment.
    pub direct_bytes: usize,
    /// The distance between index entries, which is also the size of a read from disk.
    pub chunk_bytes: u64,
    pub journal_file_bytes: usize,
    /// Per log dir. When all are in use, small appends wait for the older files to be drained.
    pub journal_files: usize,
    /// How long a batch may exist only in the journal, unless the journal fills up first.
    pub journal_age: Duration,
    /// How many stored bytes recovery may have to scan, per log dir.
    pub unsnapshotted_bytes: u64,
    /// The cache of recent writes may grow to this size even if the machine is short of memory.
    pub recent_cache_bytes: usize,
    pub backlog_cache_bytes: usize,
    pub index_cache_bytes: usize,
    /// How many of a log's aborted transactions are moved from memory to one page file.
    pub aborts_per_page: usize,
    /// The maximum size of the key map of one compaction.
    pub cleaner_bytes: usize,
    /// The limit on bytes in flight to segments. Reads from segments get a separate budget of at most this size.
    pub transfer_bytes: usize,
    /// Segment files that stay open between uses.
    pub open_files: usize,
    /// A job on at least this many logs syncs the whole file system instead of each file.
    pub grouped_logs_min: usize,
}

impl Limits {
    /// With fewer logs, their fsyncs cost less than a sync that also covers other programs' files.
    pub const GROUPED_LOGS_MIN: usize = 1024;
    /// The maximum number of segment files in use, in addition to those kept open.
    pub const FILES_IN_USE: usize = 2 * TRANSFERS_MAX + 2 * MAINTENANCE_CONCURRENCY;
}

/// The maximum number of concurrent reads on a shard, and separately of writes.
const TRANSFERS_MAX: usize = 32;
/// Enough to keep a disk busy. Writes may queue behind these reads, so more would only delay acknowledgements.
const READING_BYTES_MAX: usize = 2 << 20;
/// How many logs a background job works on at once.
const MAINTENANCE_CONCURRENCY: usize = 8;

/// The resources shared by the log dirs of one shard.
pub struct Resources {
    host: Host,
    limits: Limits,
    owners: PartitionOwners,
    files: OpenFiles,
    memory: MemoryPools,
    cache: Cache,
    writing: Budget,
    reading: Budget,
    trash: Trash,
}

impl Resources {
    pub fn new(host: &Host, limits: Limits, owners: &PartitionOwners) -> Rc<Self> {
        let memory = MemoryPools::new(limits.memory_bytes);
        Rc::new(Self {
            host: host.clone(),
            files: OpenFiles::new(host, limits.open_files),
            cache: Cache::new(&limits, &memory),
            writing: Budget::in_pool(&memory, Pool::Unwritten, BudgetLimit::Fixed(limits.transfer_bytes)),
            reading: Budget::new(limits.transfer_bytes.min(READING_BYTES_MAX)),
            trash: Trash::new(host),
            memory,
            limits,
            owners: owners.clone(),
        })
    }

    /// The memory pools of the whole shard.
    pub fn memory(&self) -> &MemoryPools {
        &self.memory
    }

    /// Gives back the memory that other pools have borrowed.
    pub fn shrink_cache(&self) {
        self.cache.shrink(self.host.now());
    }

    /// Keeps no more segment files open than there are `descriptors` to spare.
    pub fn limit_open_files(&self, descriptors: usize) {
        self.files.set_limit(descriptors.min(self.limits.open_files));
    }

    /// Evicts cache entries that have not been used recently, so that an idle partition holds no buffers.
    pub fn release_idle(&self) {
        self.cache.expire(self.host.now(), self.host.spare_memory());
    }
}

/// Waits for budget for a transfer of `bytes`. A minimum charge limits the number of transfers to [`TRANSFERS_MAX`].
async fn begin_transfer(budget: &Budget, bytes: usize) -> Charge {
    budget.acquire(bytes.max(budget.limit().div_ceil(TRANSFERS_MAX))).await
}

/// Why records cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{} is corrupt at byte {position}: {cause}", path.display())]
    Corrupt { path: PathBuf, position: u64, cause: String },
    #[error("{0}; they are being repaired from another replica")]
    BeingRepaired(Box<Self>),
    #[error("those records have been deleted")]
    Deleted,
    #[error("{0}")]
    Io(Rc<io::Error>),
}

impl ReadError {
    /// Whether a compaction gave up or was abandoned for lack of CPU time, and should be retried at normal priority.
    pub fn is_starved(&self) -> bool {
        matches!(self, Self::Io(error) if error.get_ref().is_some_and(|inner| inner.is::<cleaner::Starved>() || inner.is::<Stalled>()))
    }
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Io(Rc::new(error))
    }
}

/// Why a log dir cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error("{0}{hint}", hint = disk_full_hint(.0))]
    Io(#[from] io::Error),
    #[error("{}: {problem}", path.display())]
    Unusable { path: PathBuf, problem: String },
}

fn disk_full_hint(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::StorageFull => {
            "; recovery must rebuild a file or finish a truncation, so free some space and start again"
        }
        _ => "",
    }
}

impl RecoveryError {
    fn unusable(path: &Path, problem: impl ToString) -> Self {
        Self::Unusable { path: path.to_owned(), problem: problem.to_string() }
    }
}

/// For files that can be rebuilt: corruption is logged and the file is ignored, but a newer format version fails
/// startup.
fn ignore_if_corrupt<T>(path: &Path, opened: Result<T, StoredError>) -> Result<Option<T>, RecoveryError> {
    match opened {
        Ok(value) => Ok(Some(value)),
        Err(newer @ StoredError::Newer { .. }) => Err(RecoveryError::unusable(path, newer)),
        Err(error) => {
            tracing::warn!("{} is ignored, and made anew: {error}", path.display());
            Ok(None)
        }
    }
}

/// Returns whether the operation failed for lack of space, and any other error.
fn is_disk_full(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(true),
        other => other.map(|()| false),
    }
}

fn block_start(position: u64) -> u64 {
    position - position % BLOCK as u64
}

fn block_end(position: u64) -> u64 {
    position.next_multiple_of(BLOCK as u64)
}

/// Runs `job` to completion on every item, [`MAINTENANCE_CONCURRENCY`] at a time, and returns the first error.
async fn for_each_concurrent<T, E>(
    items: impl IntoIterator<Item = T>,
    job: impl AsyncFn(T) -> Result<(), E>,
) -> Result<(), E> {
    let items = std::cell::RefCell::new(items.into_iter());
    let next = || items.borrow_mut().next();
    let worker = async || {
        let mut result = Ok(());
        while let Some(item) = next() {
            result = result.and(job(item).await);
        }
        result
    };
    futures_util::future::join_all((0..MAINTENANCE_CONCURRENCY).map(|_| worker())).await.into_iter().collect()
}
