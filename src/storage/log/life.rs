//! How a log comes by its folder, and the two ways in which it leaves its shard.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::{Folder, Log, State};
use crate::host::at_path;
use crate::storage::scrap;

/// How long a log waits for its former self to go, or the folder of a deleted topic of its name, before it fails.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Unless it is open, a log counts as failed, and is never repaired.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Life {
    Open,
    /// Its files wait for another log, on any shard.
    Released,
    /// Its files are removed.
    Retired,
}

impl State {
    /// Whether cleanup may change the segments.
    pub(super) fn is_settled(&self) -> bool {
        self.life == Life::Open && self.unfinished.is_none()
    }
}

impl Log {
    pub(in crate::storage) fn is_gone(&self) -> bool {
        self.state.borrow().life != Life::Open
    }

    /// Nothing that fails for a log that is gone matters.
    pub(super) fn unless_gone<T: Default, E>(&self, outcome: Result<T, E>) -> Result<T, E> {
        if self.is_gone() { Ok(T::default()) } else { outcome }
    }

    /// Repeats `attempt` until it says true.
    async fn await_turn(&self, obstacle: &str, attempt: impl AsyncFn() -> io::Result<bool>) -> io::Result<()> {
        let attempt = async || match attempt().await? {
            true => Ok(()),
            false if self.is_gone() => Err(io::Error::other("its replica has been removed")),
            false => Err(io::Error::new(io::ErrorKind::AlreadyExists, obstacle)),
        };
        self.host().retry_while(io::ErrorKind::AlreadyExists, PATIENCE, attempt).await.map_err(at_path(&self.folder))
    }

    /// Returns the folder that a log of this partition has left, if there is one.
    pub(super) async fn await_lease(&self) -> io::Result<Option<Rc<Path>>> {
        self.await_turn("another log of this partition has yet to leave", async || {
            let lease = &mut self.state.borrow_mut().lease;
            *lease = lease.take().or_else(|| self.resources().limits.tenancy.lease(self.id));
            Ok(lease.is_some())
        })
        .await?;
        Ok(self.state.borrow().lease.as_ref().and_then(|lease| lease.inherited()).map(Rc::from))
    }

    pub(super) fn settle_lease(&self) {
        self.state.borrow_mut().lease.iter_mut().for_each(|lease| lease.settle());
    }

    /// Whoever makes the folder owns its name. Its last owner, on any shard, gives the name up by itself.
    pub(super) async fn create_folder(self: &Rc<Self>) -> io::Result<()> {
        if self.state.borrow().folder == Folder::Missing {
            if let Some(unwanted) = self.await_lease().await? {
                // Until it is gone, this log must keep out of the journal.
                let lease = self.state.borrow_mut().lease.take();
                self.scrap_folder(&unwanted).await?;
                self.state.borrow_mut().lease = lease;
                self.settle_lease();
            }
            self.await_turn("it exists already", async || self.host().disk().create_folder(&self.folder).await).await?;
            self.state.borrow_mut().folder = Folder::Claimed;
        }
        self.host().sync_folder(self.store.log_dir()).await;
        self.write_identity().await?;
        self.state.borrow_mut().folder = Folder::Ready;
        if !self.is_gone() {
            self.store.enlist(self);
        }
        Ok(())
    }

    async fn scrap_folder(&self, folder: &Path) -> io::Result<()> {
        let log_dir = folder.parent().expect("it is in a log dir");
        let delay = Duration::from_millis(self.config().file_delete_delay_ms);
        match scrap::make_delayed(self.host(), folder, log_dir, delay).await {
            Ok(scrap) => {
                self.host().sync_folder(log_dir).await;
                self.resources().scrap.remove_after(delay, scrap);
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

    /// Stores, syncs and closes the log, so that any shard can adopt it. Nothing may be appended meanwhile or later, and
    /// later reads from the disk find their records deleted. After an error it is still open, and can be asked again.
    pub async fn release(self: &Rc<Self>) -> io::Result<()> {
        let log = self.clone();
        self.host().to_the_end(async move { log.unless_gone(log.hand_over().await) }).await
    }

    async fn hand_over(self: &Rc<Self>) -> io::Result<()> {
        if self.is_gone() {
            return Ok(());
        }
        self.close().await?;
        self.store.journal().unstage(self);
        self.store.outlast(self).await?;
        let _locks = self.lock_all().await;
        let folder = self.state.borrow().folder;
        if folder == Folder::Ready && !self.is_gone() {
            self.write_identity().await?;
            self.store.delist(self);
            if let Err(error) = self.store.record().await
                && !self.is_gone()
            {
                self.store.enlist(self);
                return Err(error);
            }
        }
        if self.is_gone() {
            return Ok(());
        }
        self.close_files();
        let mut state = self.state.borrow_mut();
        (state.life, state.failed) = (Life::Released, Some(0));
        if let Some(lease) = state.lease.take().filter(|_| folder != Folder::Missing) {
            lease.leave(self.serial, self.folder.clone());
        }
        Ok(())
    }

    /// The topic has been deleted, or the replica has left the node. Unwritten batches are rolled back at once, and the
    /// folder goes after `file.delete.delay.ms`. So does that of a log which was released, unless it has been adopted.
    pub fn retire(self: &Rc<Self>) {
        if self.is_writable() {
            self.roll_back();
        }
        let mut state = self.state.borrow_mut();
        match std::mem::replace(&mut state.life, Life::Retired) {
            Life::Open => {}
            Life::Released => match self.resources().limits.tenancy.lease_again(self.id, self.serial) {
                Some(lease) => state.lease = Some(lease),
                None => return,
            },
            Life::Retired => return,
        }
        self.store.on_snapshot(std::mem::take(&mut state.unsnapshotted_bytes));
        self.store.delist(self);
        self.store.journal().unstage(self);
        self.cut_ended.raise();
        self.host().spawn(self.clone().remove_traces());
    }

    async fn remove_traces(self: Rc<Self>) {
        self.remove_folder().await;
        let erase = async || self.store.record().await.and(self.store.outlast(&self).await);
        while erase().await.is_err() {
            if self.store.is_stopping() {
                return self.state.borrow_mut().lease.take().into_iter().for_each(|lease| lease.forfeit());
            }
            self.host().sleep(RETRY_PAUSE).await;
        }
        self.settle_lease();
        self.state.borrow_mut().lease = None;
    }

    /// Whoever gets one of the locks after this finds the log retired, and leaves the folder's name alone.
    async fn remove_folder(&self) {
        let _locks = self.lock_all().await;
        self.close_files();
        let folder = {
            let mut state = self.state.borrow_mut();
            (state.closed, state.active) = (Vec::new(), None);
            // A write that was under way may have counted some.
            self.store.on_snapshot(std::mem::take(&mut state.unsnapshotted_bytes));
            state.folder
        };
        if folder == Folder::Missing {
            return;
        }
        // Otherwise a start at which the replica is back would miss the folder. But a full disk must not keep it.
        let _ = self.store.record().await;
        while let Err(error) = self.scrap_folder(&self.folder).await {
            tracing::warn!("cannot remove the folder of a partition that has gone yet: {error}");
            self.host().sleep(RETRY_PAUSE).await;
        }
    }
}
