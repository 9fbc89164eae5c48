//! Partitions' logs on disk and in memory. `docs/storage.md` gives the files and the reasons.
//!
//! A shard has one [`Store`] for each log dir, which owns a journal and keeps its [`Log`]s synced. Three words say how
//! far an append has come: it is *written* once a direct write to the journal or its segment has completed, *stored*
//! once it is in its segment, and *synced* once it would survive a power cut.

mod aborts;
mod cache;
mod checkpoint;
mod cleaner;
mod corruption;
mod epochs;
mod extent;
mod files;
mod folder;
#[cfg(test)]
pub mod fuzz;
mod index;
mod inspect;
mod journal;
mod layout;
mod log;
mod loss;
mod pacer;
mod scan;
mod scrap;
mod store;
mod survey;
mod tenancy;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

pub use self::aborts::Aborted;
use self::cache::Cache;
pub use self::extent::Reading;
use self::files::OpenFiles;
pub use self::folder::{DataFolders, FolderError};
pub use self::inspect::{Finding, inspect};
pub use self::layout::{FOLDER_IDENTITY, is_log_dir_entry, partition_folder_name};
pub use self::log::{Ledger, Log, LogSpec, RepairError, RepairSource};
pub use self::loss::Loss;
use self::scrap::Scrap;
pub use self::store::{Described, Store};
pub use self::survey::{Owner, survey};
pub use self::tenancy::Tenancy;
use crate::host::{BLOCK, Budget, Charge, Host, Stalled};
use crate::protocol::wire::stored::StoredError;

/// The sizes and periods of one shard's storage, and the one thing that it shares with the others.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Batches of this size or more go straight to their segment.
    pub direct_bytes: usize,
    /// The distance between index entries, which is also the size of a read from disk.
    pub run_bytes: u64,
    pub journal_file_bytes: usize,
    /// For each log dir. When all are in use, small appends wait for the older ones to be drained.
    pub journal_files: usize,
    /// How long a batch stays in the journal alone, if the journal does not fill first.
    pub journal_age: Duration,
    /// How many stored bytes recovery may have to scan, for each log dir.
    pub unsnapshotted_bytes: u64,
    pub recent_cache_bytes: usize,
    pub backlog_cache_bytes: usize,
    pub index_cache_bytes: usize,
    /// How many aborted transactions of a log leave the memory together, for a file of their own.
    pub aborts_per_page: usize,
    /// For the keys of one compaction.
    pub cleaner_bytes: usize,
    /// Bytes on their way to segments, and up to as many on their way from them.
    pub transfer_bytes: usize,
    /// Segment files that stay open between uses.
    pub open_files: usize,
    /// The same for every shard of a node, and new for each start.
    pub tenancy: Tenancy,
}

impl Limits {
    /// The most segment files that can be in use, beyond those that stay open.
    pub const FILES_IN_USE: usize = 2 * TRANSFERS_MAX + 2 * UPKEEP_WIDTH;
}

/// Reads under way on a shard, and likewise writes.
const TRANSFERS_MAX: usize = 32;
/// It keeps a disk busy. A write may have to queue behind it, so more would only delay acknowledgements.
const READING_BYTES_MAX: usize = 2 << 20;
/// How many logs a background job works on at once.
const UPKEEP_WIDTH: usize = 8;

/// What the stores of one shard share.
pub struct Resources {
    host: Host,
    limits: Limits,
    files: OpenFiles,
    cache: Cache,
    writing: Budget,
    reading: Budget,
    scrap: Scrap,
}

impl Resources {
    pub fn new(host: &Host, limits: Limits) -> Rc<Self> {
        Rc::new(Self {
            host: host.clone(),
            files: OpenFiles::new(host, limits.open_files),
            cache: Cache::new(&limits),
            writing: Budget::new(limits.transfer_bytes),
            reading: Budget::new(limits.transfer_bytes.min(READING_BYTES_MAX)),
            scrap: Scrap::new(host),
            limits,
        })
    }

    /// Frees what no reader has wanted for a while, so that an idle partition holds no buffer.
    pub fn release_idle(&self) {
        self.cache.expire(self.host.now());
    }
}

/// Waits for room for a transfer of `bytes`. The floor on what it counts for keeps their number at [`TRANSFERS_MAX`].
async fn begin_transfer(budget: &Budget, bytes: usize) -> Charge {
    budget.acquire(bytes.max(budget.limit().div_ceil(TRANSFERS_MAX))).await
}

/// Why records cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{} is damaged at byte {position}: {cause}", path.display())]
    Damaged { path: PathBuf, position: u64, cause: String },
    #[error("{0}; they are being repaired from another replica")]
    BeingRepaired(Box<Self>),
    #[error("those records have been deleted")]
    Deleted,
    #[error("{0}")]
    Io(Rc<io::Error>),
}

impl ReadError {
    /// Whether a compaction has given up or was abandoned, and should be tried again in a hurry.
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
    #[error("{0}{hint}", hint = room_hint(.0))]
    Io(#[from] io::Error),
    #[error("{}: {problem}", path.display())]
    Unusable { path: PathBuf, problem: String },
}

fn room_hint(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::StorageFull => "; recovery needs room to empty the journal, so free some and start again",
        _ => "",
    }
}

impl RecoveryError {
    fn unusable(path: &Path, problem: impl ToString) -> Self {
        Self::Unusable { path: path.to_owned(), problem: problem.to_string() }
    }
}

/// For a file that can be made again: damage is reported and the file ignored, but a newer format stops the start.
fn unless_damaged<T>(path: &Path, opened: Result<T, StoredError>) -> Result<Option<T>, RecoveryError> {
    match opened {
        Ok(value) => Ok(Some(value)),
        Err(newer @ StoredError::Newer { .. }) => Err(RecoveryError::unusable(path, newer)),
        Err(damage) => {
            tracing::warn!("{} is ignored, and made anew: {damage}", path.display());
            Ok(None)
        }
    }
}

fn block_start(position: u64) -> u64 {
    position - position % BLOCK as u64
}

fn block_end(position: u64) -> u64 {
    position.next_multiple_of(BLOCK as u64)
}

/// Runs `job` on every item, [`UPKEEP_WIDTH`] at a time and each to its end, and returns the first failure.
async fn for_all<T, E>(items: impl IntoIterator<Item = T>, job: impl AsyncFn(T) -> Result<(), E>) -> Result<(), E> {
    let items = std::cell::RefCell::new(items.into_iter());
    let next = || items.borrow_mut().next();
    let worker = async || {
        let mut outcome = Ok(());
        while let Some(item) = next() {
            outcome = outcome.and(job(item).await);
        }
        outcome
    };
    futures_util::future::join_all((0..UPKEEP_WIDTH).map(|_| worker())).await.into_iter().collect()
}
