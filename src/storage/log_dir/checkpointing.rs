//! Keeps a log dir's checkpoint and manifest up to date. One write of each serves all waiters.

use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::LogDir;
use crate::protocol::wire::stored;
use crate::storage::checkpoint::{Manifest, RecoveryPoint};
use crate::storage::{Log, layout};

/// How long the manifest's high watermarks and synced positions may be out of date.
const MANIFEST_DELAY: Duration = Duration::from_secs(5);

impl LogDir {
    /// Records that the log has a directory, so that startup detects its loss.
    pub(in crate::storage) fn add_to_manifest(&self, log: &Rc<Log>) {
        self.manifest.borrow_mut().insert(log.serial(), Rc::downgrade(log));
        self.mark_manifest_due();
    }

    /// After the next [`Self::persist`], neither file refers to the log. The log must have no unsnapshotted bytes.
    pub(in crate::storage) fn remove_from_manifest(&self, log: &Log) {
        if self.manifest.borrow_mut().swap_remove(&log.serial()).is_some() {
            self.checkpoint_is_stale.set(true);
            self.mark_manifest_due();
        }
    }

    pub(in crate::storage) fn mark_manifest_stale(&self) {
        if self.manifest_due.get().is_none() {
            self.manifest_due.set(Some(self.resources.host.now() + MANIFEST_DELAY));
            self.wake_maintenance();
        }
    }

    pub(in crate::storage) fn mark_manifest_due(&self) {
        self.manifest_due.set(Some(self.resources.host.now()));
        self.wake_maintenance();
    }

    /// Writes whichever of the two files is due. Not cancel-safe.
    pub(in crate::storage) async fn persist(&self) -> io::Result<()> {
        let write = async {
            self.retire_retained().await?;
            // Write the manifest first, so that it covers a log before the checkpoint drops it.
            self.write_manifest_if_due().await.and(self.write_checkpoint_if_stale().await)?;
            self.resources.owners.on_renewed(self.shard, &self.path);
            Ok(())
        };
        self.checkpointing.run_or_join(write).await
    }

    pub(super) async fn write_manifest_if_due(&self) -> io::Result<()> {
        if !self.is_due(self.manifest_due.get()) {
            return Ok(());
        }
        self.manifest_due.set(None);
        let logs = self.manifest.borrow().values().filter_map(Weak::upgrade).map(|log| log.recovery_point()).collect();
        self.write_manifest(logs).await.inspect_err(|_| self.mark_manifest_due())
    }

    pub(super) async fn write_manifest(&self, logs: Vec<RecoveryPoint>) -> io::Result<()> {
        let path = layout::manifest(&self.path, self.shard);
        self.resources.host.replace_file(&path, stored::seal(&Manifest { logs })).await
    }

    async fn write_checkpoint_if_stale(&self) -> io::Result<()> {
        if !self.checkpoint_is_stale.replace(false) {
            return Ok(());
        }
        let first_cycle = self.first_undrained_cycle.get();
        let ahead = self.unsnapshotted_logs().into_iter().filter(|log| log.unsnapshotted_bytes() > 0);
        let written = self.write_checkpoint(first_cycle, ahead.map(|log| log.recovery_point()).collect()).await;
        written.inspect_err(|_| self.checkpoint_is_stale.set(true))?;
        self.first_replayed_cycle.set(first_cycle);
        self.journal.recycle(first_cycle);
        Ok(())
    }

    pub(super) async fn write_checkpoint(&self, first_cycle: u64, logs: Vec<RecoveryPoint>) -> io::Result<()> {
        let mut checkpoint = self.journal.checkpoint(first_cycle);
        checkpoint.logs = logs;
        let path = layout::journal_dir(&self.path, self.shard).join(layout::CHECKPOINT);
        self.resources.host.replace_file(&path, stored::seal(&checkpoint)).await
    }

    /// Drains the journal until none of the log's entries would be replayed. The log must not stage any more.
    pub(in crate::storage) async fn drain_log(&self, log: &Log) -> io::Result<()> {
        let replays = || log.listed.journal_cycle.get().is_some_and(|cycle| cycle >= self.first_replayed_cycle.get());
        while replays() {
            if self.is_stopping() {
                return Err(super::stopping());
            }
            self.urgent_cycle.set(self.urgent_cycle.get().max(log.listed.journal_cycle.get()));
            self.wake_maintenance();
            self.draining.wait_for_next().await.or_else(|error| if replays() { Err(error) } else { Ok(()) })?;
        }
        Ok(())
    }
}
