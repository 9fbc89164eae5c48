//! The two small files beside a log's segments: its identity, and the snapshot from which recovery starts.

use std::io;
use std::rc::Rc;

use bytes::Bytes;

use super::Log;
use crate::model::{PartitionId, Timestamp};
use crate::storage::epochs::Epochs;
use crate::storage::index::Index;
use crate::storage::layout;
use crate::wire::message;
use crate::wire::stored::{self, Stored};

message! {
    pub struct LogIdentity {
        log: PartitionId,
        generation: u32,
    }

    /// What a scan of the log up to the end of `index` would yield. The log is synced that far.
    pub struct Snapshot {
        log: PartitionId,
        index: Index,
        first_timestamp: Timestamp,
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
    pub(super) async fn create_folder(&self) -> io::Result<()> {
        self.host().ensure_folder(&self.folder).await?;
        self.write_identity().await?;
        self.state.borrow_mut().has_folder = true;
        Ok(())
    }

    /// While a log awaits repair, its journal entries of the old generation still count.
    pub(super) async fn write_identity(&self) -> io::Result<()> {
        let generation = {
            let state = self.state.borrow();
            let drained = state.synced.offset == state.tail.end();
            state.generation - u32::from(state.failed.is_some() && !drained)
        };
        let identity = stored::seal(&LogIdentity { log: self.id, generation });
        self.host().replace_file(&self.folder.join(layout::LOG_IDENTITY), identity).await
    }

    /// Stores and syncs the log, and saves recovery the scan of all that. Only one runs at a time for a log.
    pub(in crate::storage) async fn snapshot(self: &Rc<Self>) -> io::Result<()> {
        let writer = self.writer.lock().await;
        // The ledger is ahead of the segments, so it is taken first and the segments are brought level with it.
        let (ledger, epochs) = (self.ledger.snapshot().into(), self.state.borrow().epochs.clone());
        self.store_all().await?;
        let (snapshot, covered) = {
            let state = self.state.borrow();
            let Some(active) = &state.active else { return Ok(()) };
            let (index, first_timestamp) = (active.index.clone(), active.first_timestamp);
            (Snapshot { log: self.id, index, first_timestamp, epochs, ledger }, state.unsnapshotted_bytes)
        };
        drop(writer);
        self.sync().await?;
        self.host().replace_file(&self.folder.join(layout::SNAPSHOT), stored::seal(&snapshot)).await?;
        self.state.borrow_mut().unsnapshotted_bytes -= covered;
        self.store.on_snapshot(covered);
        Ok(())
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
