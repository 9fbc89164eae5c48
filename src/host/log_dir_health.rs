//! Which of a node's log directories are offline (Kafka's `LogDirFailureChannel`).
//!
//! A directory stays offline until the process ends. From then on [`super::Host::disk`] refuses to change or sync
//! anything in it, so its files are left as a crash would leave them.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::mailbox::{self, Receiver, Sender};
use super::{FSYNC_TOKEN, Host};

/// Clones share one table.
#[derive(Clone)]
pub struct LogDirHealth(Arc<Table>);

struct Table {
    /// Each log directory, and whether it is offline.
    dirs: Vec<(PathBuf, AtomicBool)>,
    metadata_dir: PathBuf,
    has_offline: AtomicBool,
    /// The lock also orders failures, so that two cannot each leave the other as the last online directory.
    subscribers: Mutex<Vec<Sender<()>>>,
}

impl LogDirHealth {
    pub fn new(log_dirs: &[PathBuf], metadata_dir: &Path) -> Self {
        let dirs = log_dirs.iter().map(|dir| (dir.clone(), AtomicBool::new(false))).collect();
        let (has_offline, subscribers) = Default::default();
        Self(Arc::new(Table { dirs, metadata_dir: metadata_dir.to_owned(), has_offline, subscribers }))
    }

    pub fn has_several_dirs(&self) -> bool {
        self.0.dirs.len() > 1
    }

    #[inline]
    pub fn has_offline(&self) -> bool {
        self.0.has_offline.load(Ordering::SeqCst)
    }

    /// Whether `path` is, or is in, an offline log directory.
    #[inline]
    pub fn is_offline(&self, path: &Path) -> bool {
        self.has_offline() && self.dir_of(path).is_some_and(|(_, is_offline)| is_offline.load(Ordering::SeqCst))
    }

    pub fn online(&self) -> Vec<PathBuf> {
        self.0.dirs.iter().map(|(dir, _)| dir).filter(|dir| !self.is_offline(dir)).cloned().collect()
    }

    /// Receives a message after each later failure.
    pub fn subscribe(&self) -> Receiver<()> {
        let (sender, failures) = mailbox::queue(1);
        self.0.subscribers.lock().expect("a panic aborts").push(sender);
        failures
    }

    fn dir_of(&self, path: &Path) -> Option<&(PathBuf, AtomicBool)> {
        self.0.dirs.iter().find(|(dir, _)| path.starts_with(dir))
    }

    /// Returns false if the node cannot run without the directory: it holds the metadata log, or is the last one.
    fn take_offline(&self, path: &Path, cause: &dyn Display) -> bool {
        let Some((dir, is_offline)) = self.dir_of(path) else { return false };
        let subscribers = self.0.subscribers.lock().expect("a panic aborts");
        if is_offline.load(Ordering::SeqCst) {
            return true;
        }
        if self.0.metadata_dir.starts_with(dir) || self.online().len() == 1 {
            return false;
        }
        is_offline.store(true, Ordering::SeqCst);
        self.0.has_offline.store(true, Ordering::SeqCst);
        tracing::error!(
            "the log directory {} is offline: {cause}; repair or replace its disk, and restart the node",
            dir.display()
        );
        subscribers.iter().for_each(|subscriber| subscriber.try_send(()));
        true
    }
}

impl Host {
    /// A host on which a disk failure takes a log directory offline, where any other host halts the node.
    pub fn with_log_dirs(&self, health: &LogDirHealth) -> Self {
        Self(self.0.clone(), Some(health.clone().into()))
    }

    pub fn has_several_log_dirs(&self) -> bool {
        self.1.as_ref().is_some_and(|health| health.has_several_dirs())
    }

    /// Whether `path` is, or is in, an offline log directory.
    #[inline]
    pub fn is_offline(&self, path: &Path) -> bool {
        self.1.as_ref().is_some_and(|health| health.is_offline(path))
    }

    #[inline]
    pub fn check_online(&self, path: &Path) -> io::Result<()> {
        if self.is_offline(path) { Err(io::Error::other("the log directory is offline")) } else { Ok(()) }
    }

    /// Takes the log directory of `path` offline. Returns false if the node cannot run without it.
    #[must_use]
    pub fn try_take_offline(&self, path: &Path, cause: impl Display) -> bool {
        let is_offline = self.1.as_ref().is_some_and(|health| health.take_offline(path, &cause));
        if is_offline {
            self.remove_fsync_token(path);
        }
        is_offline
    }

    /// Takes the log directory of `path` offline and returns the error, or halts the node if it needs that directory.
    pub async fn take_offline(&self, path: &Path, cause: String) -> io::Error {
        if self.try_take_offline(path, &cause) { io::Error::other(cause) } else { self.halt(cause).await }
    }

    /// After a failed fsync the disk's contents are unknown, so nothing more may be written to that directory.
    pub async fn on_failed_fsync(&self, path: &Path, error: &io::Error) -> io::Error {
        if !self.is_offline(path) {
            self.remove_fsync_token(path);
        }
        self.take_offline(path, format!("cannot sync {}: {error}", path.display())).await
    }

    /// A failed sync of a file system also concerns the node's other directories on it.
    pub(super) async fn on_failed_syncfs(&self, log_dir: &Path, error: &io::Error) -> io::Error {
        let failure = self.on_failed_fsync(log_dir, error).await;
        let health = self.1.as_ref().expect("any other host has halted");
        let mount = self.raw_disk().mount_id(log_dir).await.ok();
        for other in health.online().iter().chain([&health.0.metadata_dir]) {
            if self.raw_disk().mount_id(other).await.ok() == mount {
                self.on_failed_fsync(other, error).await;
            }
        }
        failure
    }

    /// The removal need not be durable: [`Self::write_cache_id`] changes anyway if the page cache is lost. A file system
    /// that refuses the removal has shut down, and must be remounted.
    fn remove_fsync_token(&self, path: &Path) {
        path.ancestors().any(|dir| self.raw_disk().remove_file_blocking(&dir.join(FSYNC_TOKEN)).is_ok());
    }
}
