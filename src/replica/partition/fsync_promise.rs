//! A replica's promise to the controller that everything it counts as written is fsynced.
//!
//! With `flush.messages=1` the replica fsyncs what it already has, and then makes the promise. From then on it fsyncs
//! every batch whatever its settings say, until the metadata shows that the controller does not rely on that.

use std::rc::Rc;

use super::Partition;
use crate::model::Offset;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum FsyncPromise {
    #[default]
    None,
    /// Batches below this offset were appended without an fsync, and may not be written yet.
    AwaitingWrites(Offset),
    AwaitingFsync,
    /// The controller may record the promise at any time in this leader epoch.
    Proposed,
    Recorded,
}

impl FsyncPromise {
    #[inline]
    pub fn needs_fsync(self) -> bool {
        self != Self::None
    }

    /// `is_recorded` is what the metadata says, and `may_be_recorded` whether a proposal so far could still apply.
    pub fn after_metadata(self, is_recorded: bool, may_be_recorded: bool) -> Self {
        match self {
            _ if is_recorded => Self::Recorded,
            _ if !may_be_recorded => Self::None,
            Self::Recorded => Self::Proposed,
            other => other,
        }
    }
}

impl Partition {
    /// The periodic check. Returns `true` to make the promise in the current leader epoch, and `false` to be released
    /// from it.
    pub fn check_fsync_promise(self: &Rc<Self>) -> Option<bool> {
        let (promise, end) = (&self.replica.fsync_promise, self.log.log_end_offset());
        if !self.config().syncs_before_ack() {
            return promise.get().needs_fsync().then_some(false);
        }
        if promise.get() == FsyncPromise::None {
            let is_synced = self.is_quiescent() && self.log.synced() >= end;
            promise.set(if is_synced { FsyncPromise::Proposed } else { FsyncPromise::AwaitingWrites(end) });
        }
        match promise.get() {
            FsyncPromise::AwaitingWrites(below) if self.log.written() >= below.min(end) => self.fsync_for_promise(),
            FsyncPromise::Proposed => return Some(true),
            _ => {}
        }
        None
    }

    fn fsync_for_promise(self: &Rc<Self>) {
        self.replica.fsync_promise.set(FsyncPromise::AwaitingFsync);
        let (partition, epoch) = (self.clone(), self.leader_epoch());
        self.replica.shared.spawn_log_task(async move {
            let is_synced = partition.log.sync_written().await.is_ok();
            let promise = &partition.replica.fsync_promise;
            if (promise.get(), partition.leader_epoch()) == (FsyncPromise::AwaitingFsync, epoch) {
                promise.set(if is_synced { FsyncPromise::Proposed } else { FsyncPromise::None });
            }
        });
    }
}
