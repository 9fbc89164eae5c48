//! A log's identity file, `partition.meta`: which partition the directory holds, and what its segments do not show.

use std::io;

use super::state::{CleanupState, TruncationPoint};
use super::writer::Writer;
use crate::model::{BrokerEpoch, Offset, PartitionId};
use crate::protocol::wire::message;
use crate::protocol::wire::stored::{self, Stored};
use crate::storage::checkpoint::LogPosition;
use crate::storage::layout;

message! {
    pub struct LogIdentity {
        log: PartitionId,
        generation: u32,
        cleanup_state: CleanupState,
        synced: LogPosition [0..] tag 0,
        high_watermark: Offset [0..] tag 1,
        /// At most one: a truncation of the segments that is committed but may not be finished.
        pending_truncations: Vec<TruncationPoint> [0..] tag 2,
        /// The broker epoch in which the replica got its directory. Of two directories, the later one is current.
        created_in: BrokerEpoch [0..] tag 3,
    }
}

impl Stored for LogIdentity {
    const MAGIC: [u8; 4] = *b"RMPM";
    const VERSION: i16 = 0;

    fn is_valid(&self) -> bool {
        self.high_watermark.is_valid()
            && self.cleanup_state.is_valid()
            && self.generation < u32::MAX / 2
            && self.synced.is_valid()
            && self.pending_truncations.iter().all(|&TruncationPoint { end, segment, position }| {
                LogPosition { offset: end, segment, position }.is_valid()
            })
    }
}

pub async fn write(writer: &Writer<'_>) -> io::Result<()> {
    update(writer, |_| ()).await
}

/// Applies a change to the identity file, and to memory once it is durable.
pub async fn update(writer: &Writer<'_>, change: impl FnOnce(&mut CleanupState)) -> io::Result<()> {
    let log = writer.log();
    let mut identity = {
        let state = log.state();
        let synced = state.durability.synced();
        let truncation = state.durability.pending_truncation().and_then(|pending| pending.point.clone());
        LogIdentity {
            log: log.id,
            generation: state.durability.persisted_generation(),
            cleanup_state: state.cleanup.clone(),
            synced: if truncation.is_none() { synced.clone() } else { LogPosition::default() },
            high_watermark: log.high_watermark().min(synced.offset),
            pending_truncations: Vec::from_iter(truncation),
            created_in: state.created_in,
        }
    };
    change(&mut identity.cleanup_state);
    log.log_dir.replace_file(&log.dir().join(layout::LOG_IDENTITY), stored::seal(&identity)).await?;
    log.state_mut().start_in_identity = identity.cleanup_state.start;
    let cleanup = &mut log.state_mut().cleanup;
    // The log start offset advances without the lock.
    *cleanup = CleanupState { start: cleanup.start.max(identity.cleanup_state.start), ..identity.cleanup_state };
    Ok(())
}
