//! The rule that `acks=all` is answered once two nodes hold a batch, or the only one that holds it has fsynced it.
//!
//! While only the leader is in sync, each such batch is synced as it is written. That leaves the batches that were
//! appended while a follower was still expected to copy them. The high watermark waits until those are synced too.

use std::cell::Cell;

use crate::model::Offset;

#[derive(Default)]
pub struct FsyncBarrier {
    /// While the leader has the only copy: where its log ended when that began.
    end: Cell<Option<Offset>>,
    /// How far the barrier's own fsyncs have come since.
    synced: Cell<Offset>,
    /// Counts the times that it was turned on, since the log may have been truncated between them.
    generation: Cell<u64>,
    is_syncing: Cell<bool>,
}

/// An fsync that is under way.
pub struct Fsync {
    generation: u64,
    end: Offset,
}

impl FsyncBarrier {
    /// Returns whether that has turned it on.
    pub fn set(&self, is_on: bool, log_end: Offset) -> bool {
        let changes = is_on != self.is_on();
        if changes {
            self.end.set(is_on.then_some(log_end));
            self.synced.set(Offset(0));
            self.generation.update(|generation| generation + 1);
        }
        changes && is_on
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.end.get().is_some()
    }

    #[inline]
    pub fn holds_back(&self, high_watermark: Offset) -> bool {
        self.end.get().is_some_and(|end| high_watermark < end)
    }

    /// How much of what is `written` may be committed, if the log is known to be `synced` that far.
    pub fn durable(&self, synced: Offset, written: Offset) -> Offset {
        let synced = synced.max(self.synced.get());
        if self.holds_back(synced) { synced.min(written) } else { written }
    }

    /// `None` while another is under way.
    pub fn begin_fsync(&self, written: Offset) -> Option<Fsync> {
        (!self.is_syncing.replace(true)).then(|| Fsync { generation: self.generation.get(), end: written })
    }

    pub fn end_fsync(&self, fsync: Fsync, is_synced: bool) {
        self.is_syncing.set(false);
        if is_synced && fsync.generation == self.generation.get() {
            self.synced.set(fsync.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_appended_before_the_last_follower_left_waits_for_an_fsync_of_this_generation() {
        let barrier = FsyncBarrier::default();
        barrier.set(true, Offset(5));
        assert_eq!(barrier.durable(Offset(2), Offset(7)), Offset(2));
        let stale = barrier.begin_fsync(Offset(7)).unwrap();
        assert!(barrier.begin_fsync(Offset(7)).is_none());
        barrier.set(false, Offset(7));
        barrier.set(true, Offset(6));
        barrier.end_fsync(stale, true);
        assert_eq!(barrier.durable(Offset(2), Offset(6)), Offset(2));
        barrier.end_fsync(barrier.begin_fsync(Offset(6)).unwrap(), true);
        assert_eq!(barrier.durable(Offset(2), Offset(9)), Offset(9));
    }
}
