//! Records that a start finds to be gone, and who decides whether it goes on.

use std::path::Path;

use super::RecoveryError;
use crate::model::{PartitionId, ShardId};

/// What recovery tells its hook, before it destroys any evidence. A start that fails later may tell it again.
///
/// For the first two, the hook answers true once the cluster knows that the replicas are lost, and has others. Recovery
/// then drops what is unusable. False means that there is nothing to repair from, and the start fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Log(PartitionId),
    /// Any replica that this core had when the node last ran may lack records. The core need not exist any more.
    Journal(ShardId),
    /// The directory of this partition is gone or, with `None`, a part of a journal. Going on destroys nothing more,
    /// so the start does, but no replica that may lack records must lead without an unclean election.
    Missing(Option<PartitionId>),
    /// A flaw beyond what is known to be synced is about to be cut from this log or, with `None`, from a journal. It
    /// may be a write that did not finish, or damage to one that was acknowledged. The answer is not heeded.
    Tail(Option<PartitionId>),
}

impl Loss {
    pub(super) async fn report(
        self,
        on_loss: &impl AsyncFn(Self) -> bool,
        path: &Path,
        problem: &str,
        remedy: &str,
    ) -> Result<(), RecoveryError> {
        if !on_loss(self).await {
            return Err(RecoveryError::unusable(path, format!("{problem}; {remedy}")));
        }
        tracing::error!("{}: {problem}; what is lost is copied from other replicas", path.display());
        Ok(())
    }

    /// `id` is as in [`Self::Missing`]. Returns whether other replicas have the records.
    pub(super) async fn report_missing(
        id: Option<PartitionId>,
        on_loss: &impl AsyncFn(Self) -> bool,
        path: &Path,
    ) -> bool {
        let has_copies = on_loss(Self::Missing(id)).await;
        let sequel = match has_copies {
            true => "its records are copied from other replicas",
            false => "a partition that has no other replica stays offline until an unclean election",
        };
        tracing::error!("{} is missing; {sequel}", path.display());
        has_copies
    }
}
