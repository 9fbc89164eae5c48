//! A log's lifecycle: creating its directory, and leaving its shard by release or deletion.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::{DirState, Log, LogState};
use crate::host::at_path;
use crate::storage::trash;

/// How long a log waits before failing, for the partition's previous log to close or for the directory of a deleted
/// topic with the same name to be removed.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_BACKOFF: Duration = Duration::from_secs(1);

/// A log that is not `Open` counts as failed, and is never repaired.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogLifecycle {
    Open,
    /// Its files are left for another log, on any shard, to adopt.
    Released,
    /// Its files are deleted.
    Deleted,
}

impl LogState {
    /// Whether cleanup may modify the segments: the log is open and has no pending truncation.
    pub(super) fn is_stable(&self) -> bool {
        self.lifecycle == LogLifecycle::Open && self.pending_truncation.is_none()
    }
}

impl Log {
    pub(in crate::storage) fn is_closed(&self) -> bool {
        self.state.borrow().lifecycle != LogLifecycle::Open
    }

    /// Ignores errors once the log has been released or deleted.
    pub(super) fn ignore_if_closed<T: Default, E>(&self, result: Result<T, E>) -> Result<T, E> {
        if self.is_closed() { Ok(T::default()) } else { result }
    }

    /// Retries `attempt` until it returns true, or times out.
    async fn retry_until(&self, obstacle: &str, attempt: impl AsyncFn() -> io::Result<bool>) -> io::Result<()> {
        let attempt = async || match attempt().await? {
            true => Ok(()),
            false if self.is_closed() => Err(io::Error::other("its replica has been removed")),
            false => Err(io::Error::new(io::ErrorKind::AlreadyExists, obstacle)),
        };
        self.host()
            .retry_while(io::ErrorKind::AlreadyExists, ACQUIRE_TIMEOUT, attempt)
            .await
            .map_err(at_path(&self.dir))
    }

    /// Acquires the lease. Returns the directory left by a previous log of this partition, if any.
    pub(super) async fn await_lease(&self) -> io::Result<Option<Rc<Path>>> {
        self.retry_until("another log of this partition has yet to leave", async || {
            let lease = &mut self.state.borrow_mut().lease;
            *lease = lease.take().or_else(|| self.resources().limits.leases.lease(self.id));
            Ok(lease.is_some())
        })
        .await?;
        Ok(self.state.borrow().lease.as_ref().and_then(|lease| lease.inherited()).map(Rc::from))
    }

    pub(super) fn clear_inherited_dir(&self) {
        self.state.borrow_mut().lease.iter_mut().for_each(|lease| lease.clear_inherited());
    }

    /// The log that creates the directory owns its name. The previous owner, on any shard, frees the name on its own.
    pub(super) async fn create_dir(self: &Rc<Self>) -> io::Result<()> {
        if self.state.borrow().dir == DirState::Missing {
            if let Some(unwanted) = self.await_lease().await? {
                // This log must stay out of the journal until the old directory is gone.
                let lease = self.state.borrow_mut().lease.take();
                self.trash_dir(&unwanted).await?;
                self.state.borrow_mut().lease = lease;
                self.clear_inherited_dir();
            }
            self.retry_until("it exists already", async || self.host().disk().create_dir(&self.dir).await).await?;
            self.state.borrow_mut().dir = DirState::Created;
        }
        self.host().fsync_dir(self.log_dir.path()).await;
        self.write_identity().await?;
        self.state.borrow_mut().dir = DirState::Ready;
        if !self.is_closed() {
            self.log_dir.add_to_manifest(self);
        }
        Ok(())
    }

    async fn trash_dir(&self, dir: &Path) -> io::Result<()> {
        let log_dir = dir.parent().expect("it is in a log dir");
        let delay = Duration::from_millis(self.config().file_delete_delay_ms);
        match trash::move_to_trash_delayed(self.host(), dir, log_dir, delay).await {
            Ok(trashed) => {
                self.host().fsync_dir(log_dir).await;
                self.resources().trash.remove_after(delay, trashed);
                Ok(())
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn close_files(&self) {
        let state = self.state.borrow();
        let bases = state.closed.iter().map(|closed| closed.base).chain(state.active.iter().map(|it| it.index.base));
        bases.for_each(|base| self.resources().files.close(self.serial, base));
    }

    /// Stores, fsyncs and closes the log, so that any shard can adopt it. Nothing may be appended during or after the
    /// call, and later disk reads fail with `Deleted`. After an error the log is still open, and the call can be
    /// retried.
    pub async fn release(self: &Rc<Self>) -> io::Result<()> {
        let log = self.clone();
        self.host().uncancellable(async move { log.ignore_if_closed(log.close_for_release().await) }).await
    }

    async fn close_for_release(self: &Rc<Self>) -> io::Result<()> {
        if self.is_closed() {
            return Ok(());
        }
        self.close().await?;
        self.log_dir.journal().unstage(self);
        self.log_dir.drain_log(self).await?;
        let _locks = self.lock_all().await;
        let dir = self.state.borrow().dir;
        if dir == DirState::Ready && !self.is_closed() {
            self.write_identity().await?;
            self.log_dir.remove_from_manifest(self);
            if let Err(error) = self.log_dir.persist().await
                && !self.is_closed()
            {
                self.log_dir.add_to_manifest(self);
                return Err(error);
            }
        }
        if self.is_closed() {
            return Ok(());
        }
        self.close_files();
        let mut state = self.state.borrow_mut();
        (state.lifecycle, state.failed) = (LogLifecycle::Released, Some(0));
        if let Some(lease) = state.lease.take().filter(|_| dir != DirState::Missing) {
            lease.release(self.serial, self.dir.clone());
        }
        Ok(())
    }

    /// Called when the topic is deleted or the replica leaves the node. Unwritten batches are rolled back immediately,
    /// and the directory is deleted after `file.delete.delay.ms`. This also applies to a released log, unless it has
    /// been adopted.
    pub fn delete(self: &Rc<Self>) {
        if self.is_writable() {
            self.roll_back();
        }
        let mut state = self.state.borrow_mut();
        match std::mem::replace(&mut state.lifecycle, LogLifecycle::Deleted) {
            LogLifecycle::Open => {}
            LogLifecycle::Released => match self.resources().limits.leases.reclaim(self.id, self.serial) {
                Some(lease) => state.lease = Some(lease),
                None => return,
            },
            LogLifecycle::Deleted => return,
        }
        self.log_dir.on_snapshot(std::mem::take(&mut state.unsnapshotted_bytes));
        self.log_dir.remove_from_manifest(self);
        self.log_dir.journal().unstage(self);
        self.truncation_written.notify();
        self.host().spawn(self.clone().finish_deletion());
    }

    async fn finish_deletion(self: Rc<Self>) {
        self.remove_dir().await;
        let erase = async || self.log_dir.persist().await.and(self.log_dir.drain_log(&self).await);
        while erase().await.is_err() {
            if self.log_dir.is_stopping() {
                return self.state.borrow_mut().lease.take().into_iter().for_each(|lease| lease.poison());
            }
            self.host().sleep(RETRY_BACKOFF).await;
        }
        self.clear_inherited_dir();
        self.state.borrow_mut().lease = None;
    }

    /// Any task that takes one of the locks after this sees that the log is deleted, and does not touch the directory
    /// name.
    async fn remove_dir(&self) {
        let _locks = self.lock_all().await;
        self.close_files();
        let dir = {
            let mut state = self.state.borrow_mut();
            (state.closed, state.active) = (Vec::new(), None);
            // A write that was in progress may have added unsnapshotted bytes.
            self.log_dir.on_snapshot(std::mem::take(&mut state.unsnapshotted_bytes));
            state.dir
        };
        if dir == DirState::Missing {
            return;
        }
        // Update the manifest first, or a startup after the replica returns would report the directory as lost. Ignore
        // errors, because a full disk must not block the deletion.
        let _ = self.log_dir.persist().await;
        while let Err(error) = self.trash_dir(&self.dir).await {
            tracing::warn!("cannot remove the directory of a partition that has gone yet: {error}");
            self.host().sleep(RETRY_BACKOFF).await;
        }
    }
}
