//! Records that a start finds to be gone, and who decides whether it goes on.

use std::path::Path;

use super::RecoveryError;
use crate::model::{PartitionId, ShardId};

/// What recovery tells its hook, before it destroys any evidence. A start that fails later may tell it again.
///
/// The hook answers true once the cluster knows that the replicas are lost, and has others. Recovery then goes on with
/// what is usable. False means that there is nothing to repair from: the start fails, unless whole files have been
/// removed in the way that its message advises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Log(PartitionId),
    /// Any replica that this core had when the node last ran may lack records. The core need not exist any more.
    Journal(ShardId),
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

    /// For what an operator removes in order to start without it.
    pub(super) async fn report_removal(self, on_loss: &impl AsyncFn(Self) -> bool, path: &Path) {
        let sequel = if on_loss(self).await { "copied from other replicas" } else { "lost" };
        tracing::warn!("{} is missing, and its records are {sequel}", path.display());
    }
}
