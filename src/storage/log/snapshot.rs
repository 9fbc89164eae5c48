//! The two small files beside a log's segments: its identity, and the snapshot from which recovery starts.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::{Folder, Log};
use crate::host::at_path;
use crate::model::{Offset, PartitionId, Timestamp};
use crate::storage::epochs::Epochs;
use crate::storage::index::Index;
use crate::storage::layout;
use crate::wire::message;
use crate::wire::stored::{self, Stored};

/// How long a log waits for the folder of a deleted topic of the same name to go, before its write fails.
const NAME_PATIENCE: Duration = Duration::from_secs(5);

message! {
    pub struct LogIdentity {
        log: PartitionId,
        generation: u32,
        trimmed: Trimmed,
    }

    /// What deletion and compaction have done to a log, beyond what its files show.
    pub struct Trimmed {
        /// The records below it have been deleted on request.
        start: Offset,
        /// The segments below it may have gaps between their batches.
        gaps_below: Offset,
        /// Below it no key occurs twice.
        clean_below: Offset,
        /// The compactions that kept tombstones which still wait for their removal, oldest first.
        tombstones: Vec<TombstonesSeen>,
        /// No tombstone from here on has been removed.
        tombstones_gone_below: Offset [0..] tag 0,
    }

    pub struct TombstonesSeen {
        below: Offset,
        at: Timestamp,
    }

    /// What a scan of the log up to the end of `index` would yield. The log is synced that far.
    pub struct Snapshot {
        log: PartitionId,
        index: Index,
        epochs: Epochs,
        ledger: Bytes,
    }
}

impl Stored for LogIdentity {
    const MAGIC: [u8; 4] = *b"RMPM";
    const VERSION: i16 = 0;
}

impl Stored for Snapshot {
    const MAGIC: [u8; 4] = *b"RMPS";
    const VERSION: i16 = 0;
}

impl Log {
    /// Whoever makes the folder owns its name. Its last owner, on any shard, gives the name up by itself.
    pub(super) async fn create_folder(&self) -> io::Result<()> {
        if self.state.borrow().folder == Folder::Missing {
            let claim = async || match self.host().disk().create_folder(&self.folder).await? {
                true => Ok(()),
                false if self.is_retired() => Err(io::Error::other("its topic has been deleted")),
                false => Err(io::ErrorKind::AlreadyExists.into()),
            };
            let claimed = self.host().retry_while(io::ErrorKind::AlreadyExists, NAME_PATIENCE, claim).await;
            claimed.map_err(at_path(&self.folder))?;
            self.state.borrow_mut().folder = Folder::Claimed;
        }
        self.host().sync_folder(self.store.log_dir()).await;
        self.write_identity().await?;
        self.state.borrow_mut().folder = Folder::Ready;
        Ok(())
    }

    pub(super) async fn write_identity(&self) -> io::Result<()> {
        self.record(|_| ()).await
    }

    /// Makes a change durable, and only then visible. The caller holds the writer's lock.
    pub(super) async fn record(&self, change: impl FnOnce(&mut Trimmed)) -> io::Result<()> {
        let mut identity = {
            let state = self.state.borrow();
            // While a log awaits repair, its journal entries of the old generation still count.
            let drained = state.synced.offset == state.tail.end();
            let generation = state.generation - u32::from(state.failed.is_some() && !drained);
            LogIdentity { log: self.id, generation, trimmed: state.trimmed.clone() }
        };
        change(&mut identity.trimmed);
        self.host().replace_file(&self.folder.join(layout::LOG_IDENTITY), stored::seal(&identity)).await?;
        self.state.borrow_mut().trimmed = identity.trimmed;
        Ok(())
    }

    /// Stores and syncs the log, and saves recovery the scan of all that.
    pub(in crate::storage) async fn snapshot(self: &Rc<Self>) -> io::Result<()> {
        let _snapshotting = self.snapshotting.lock().await;
        self.unless_retired(self.write_snapshot().await)
    }

    async fn write_snapshot(self: &Rc<Self>) -> io::Result<()> {
        let writer = self.writer.lock().await;
        // The ledger is ahead of the segments, so it is taken first and the segments are brought level with it.
        let (ledger, epochs) = (self.ledger.snapshot().into(), self.state.borrow().epochs.clone());
        self.store_all().await?;
        let (snapshot, covered) = {
            let state = self.state.borrow();
            let Some(active) = &state.active else { return Ok(()) };
            (Snapshot { log: self.id, index: active.index.clone(), epochs, ledger }, state.unsnapshotted_bytes)
        };
        drop(writer);
        self.sync().await?;
        self.host().replace_file(&self.folder.join(layout::SNAPSHOT), stored::seal(&snapshot)).await?;
        let mut state = self.state.borrow_mut();
        state.snapshot_segment = snapshot.index.base;
        // A log that has been retired meanwhile has none left.
        let covered = covered.min(state.unsnapshotted_bytes);
        state.unsnapshotted_bytes -= covered;
        self.store.on_snapshot(covered);
        Ok(())
    }

    /// Sees to it that recovery needs nothing of the segments below `end`: not their producers, nor their epochs.
    pub(super) async fn snapshot_past(self: &Rc<Self>, end: Offset) -> io::Result<()> {
        if self.state.borrow().snapshot_segment < end { self.snapshot().await } else { Ok(()) }
    }

    /// Leaves the log so that it opens without a scan, and with no padding after its last batch.
    pub(in crate::storage) async fn close(self: &Rc<Self>) -> io::Result<()> {
        self.repair().await?;
        if self.unsnapshotted_bytes() > 0 || self.state.borrow().tail.stored() < self.end() {
            self.snapshot().await?;
        }
        let _writer = self.writer.lock().await;
        let padded = self.state.borrow().active.as_ref().is_some_and(|active| active.reserved > active.index.size);
        if padded { self.trim().await } else { Ok(()) }
    }
}
