//! Replaces segments with their compacted or repaired version.
//!
//! The swap is committed once the fsynced new file has its `.swap` name in the log's directory. From then on, recovery
//! finishes it with the same steps.

use std::io;
use std::path::Path;

use super::Log;
use crate::model::Offset;
use crate::storage::index::Index;

/// Replaces the closed segments with these `bases`, which end at `end`, with `file`, which `index` describes. The
/// caller holds the maintenance lock, and no snapshot may end in those segments.
pub async fn replace_segments(log: &Log, file: &Path, index: &Index, bases: &[Offset], end: Offset) -> io::Result<()> {
    let offsets = index.base..end;
    log.dir.commit_swap(file, &offsets).await?;
    let _segments = log.locks.segments.write().await;
    if let Err(error) = log.dir.finish_swap(&offsets, bases).await {
        let cause = format!("cannot finish replacing a segment, which the next startup will do: {error}");
        return Err(log.host().take_offline(log.dir(), cause).await);
    }
    log.state_mut().versions.on_replaced();
    log.state_mut().segments.replace(bases.len(), index, log.host().wall_time());
    log.dir.save_index(&Index { next_segment: end, ..index.clone() }).await;
    Ok(())
}
