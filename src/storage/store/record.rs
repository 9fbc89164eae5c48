//! Keeping a store's checkpoint and its roster up to date. One write of each serves all who are waiting.

use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::Store;
use crate::protocol::wire::stored;
use crate::storage::checkpoint::{Known, Roster};
use crate::storage::{Log, layout};

/// How long the roster may be behind on high watermarks and synced positions.
const ROSTER_DELAY: Duration = Duration::from_secs(5);

impl Store {
    /// The log has a folder, whose loss a start must notice.
    pub(in crate::storage) fn enlist(&self, log: &Rc<Log>) {
        self.roster.borrow_mut().insert(log.serial(), Rc::downgrade(log));
        self.hasten_roster();
    }

    /// After the next [`Self::record`], neither file names the log. It must have no unsnapshotted bytes.
    pub(in crate::storage) fn delist(&self, log: &Log) {
        if self.roster.borrow_mut().swap_remove(&log.serial()).is_some() {
            self.checkpoint_is_stale.set(true);
            self.hasten_roster();
        }
    }

    pub(in crate::storage) fn outdate_roster(&self) {
        if self.roster_due.get().is_none() {
            self.roster_due.set(Some(self.resources.host.now() + ROSTER_DELAY));
            self.wake_upkeep();
        }
    }

    pub(in crate::storage) fn hasten_roster(&self) {
        self.roster_due.set(Some(self.resources.host.now()));
        self.wake_upkeep();
    }

    /// Writes what is due. The future must not be dropped.
    pub(in crate::storage) async fn record(&self) -> io::Result<()> {
        // The roster comes first, so that it has a log before the checkpoint drops it.
        self.recording.share(async { self.record_roster().await.and(self.record_checkpoint().await) }).await
    }

    async fn record_roster(&self) -> io::Result<()> {
        if !self.is_due(self.roster_due.get()) {
            return Ok(());
        }
        self.roster_due.set(None);
        let logs = self.roster.borrow().values().filter_map(Weak::upgrade).map(|log| log.known()).collect();
        self.write_roster(logs).await.inspect_err(|_| self.hasten_roster())
    }

    pub(super) async fn write_roster(&self, logs: Vec<Known>) -> io::Result<()> {
        let path = layout::roster(&self.log_dir, self.shard);
        self.resources.host.replace_file(&path, stored::seal(&Roster { logs })).await
    }

    async fn record_checkpoint(&self) -> io::Result<()> {
        if !self.checkpoint_is_stale.replace(false) {
            return Ok(());
        }
        let first_lap = self.first_undrained_lap.get();
        let ahead = self.unsnapshotted_logs().into_iter().filter(|log| log.unsnapshotted_bytes() > 0);
        let written = self.write_checkpoint(first_lap, ahead.map(|log| log.known()).collect()).await;
        written.inspect_err(|_| self.checkpoint_is_stale.set(true))?;
        self.first_replayed_lap.set(first_lap);
        self.journal.recycle(first_lap);
        Ok(())
    }

    pub(super) async fn write_checkpoint(&self, first_lap: u64, logs: Vec<Known>) -> io::Result<()> {
        let mut checkpoint = self.journal.checkpoint(first_lap);
        checkpoint.logs = logs;
        let path = layout::journal_folder(&self.log_dir, self.shard).join(layout::CHECKPOINT);
        self.resources.host.replace_file(&path, stored::seal(&checkpoint)).await
    }

    /// Has the journal drained until no entry of the log would replay. The log must stage no more.
    pub(in crate::storage) async fn outlast(&self, log: &Log) -> io::Result<()> {
        let replays = || log.listed.journal_lap.get().is_some_and(|lap| lap >= self.first_replayed_lap.get());
        while replays() {
            if self.is_stopping() {
                return Err(super::stopping());
            }
            self.urgent_lap.set(self.urgent_lap.get().max(log.listed.journal_lap.get()));
            self.wake_upkeep();
            self.draining.watch().await.or_else(|error| if replays() { Err(error) } else { Ok(()) })?;
        }
        Ok(())
    }
}
