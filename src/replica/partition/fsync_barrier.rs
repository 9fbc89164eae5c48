//! Enforces that `acks=all` is acknowledged only once two nodes hold a batch, or its only holder has fsynced it.
//!
//! While the leader is the only in-sync replica, each such batch is fsynced as it is written. That does not cover
//! batches appended while a follower was still expected to replicate them, so the high watermark waits until those are
//! fsynced too.

use std::cell::Cell;

use crate::model::Offset;

#[derive(Default)]
pub struct FsyncBarrier {
    /// Set while the leader has the only copy, to the log end offset at the start of that period.
    end: Cell<Option<Offset>>,
    /// The offset that the barrier's own fsyncs have reached since it was enabled.
    synced: Cell<Offset>,
    /// Incremented on every toggle, because the log may have been truncated between two enabled periods.
    generation: Cell<u64>,
    is_syncing: Cell<bool>,
}

/// An fsync in progress.
pub struct Fsync {
    generation: u64,
    end: Offset,
}

impl FsyncBarrier {
    /// Returns whether this call enabled the barrier.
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

    /// The part of `written` that may be committed, given that the log is fsynced up to `synced`.
    pub fn durable(&self, synced: Offset, written: Offset) -> Offset {
        let synced = synced.max(self.synced.get());
        if self.holds_back(synced) { synced.min(written) } else { written }
    }

    /// Returns `None` while another fsync is in progress.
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
