//! Data loss that recovery detects, and the hook that decides whether startup continues.

use std::path::Path;

use super::RecoveryError;
use crate::model::{PartitionId, ShardId};

/// Reported to the recovery hook before any evidence is destroyed. If startup fails later, the same loss may be
/// reported again.
///
/// For `Log` and `Journal`, the hook returns true once the controller knows that the replicas are lost and other
/// replicas exist. Recovery then drops the unusable data. False means that there is nothing to repair from, and startup
/// fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Log(PartitionId),
    /// Any replica that this core had when the node last ran may be missing records. The core may no longer exist.
    Journal(ShardId),
    /// This partition's directory is missing or, with `None`, part of a journal is. Startup continues, because that
    /// destroys nothing more, but a replica that may be missing records can lead only after an unclean election.
    Missing(Option<PartitionId>),
    /// Invalid data beyond the synced position is about to be truncated from this log or, with `None`, from a journal.
    /// It may be an incomplete write, or a corrupted write that was acknowledged. The hook's result is ignored.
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
        let consequence = match has_copies {
            true => "its records are copied from other replicas",
            false => "a partition that has no other replica stays offline until an unclean election",
        };
        tracing::error!("{} is missing; {consequence}", path.display());
        has_copies
    }
}
