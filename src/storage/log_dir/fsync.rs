//! A log dir's fsync task. It does nothing else, so that no slow work can delay an fsync.
//!
//! A disk may serve no writes while it flushes its cache, and the flush takes longer the more the cache holds. So while
//! appends wait for direct writes, the task issues small early fsyncs in addition to the required one. An fsync of any
//! file flushes the disk cache for all files.

use std::rc::Weak;
use std::time::Duration;

use futures_lite::future::zip;

use super::LogDir;
use crate::host::Signal;
use crate::storage::{for_each_concurrent, log};

/// An fsync starts at most this long after a write, so that it completes within a second.
const SYNC_DELAY_MAX: Duration = Duration::from_millis(750);
/// A disk that flushes 500 MB/s takes a millisecond for this much.
pub(super) const STEP_BYTES: u64 = 512 << 10;
/// The interval between early fsyncs once [`STEP_BYTES`] have been written, unless they would take more than half of
/// the time.
const BUSY_INTERVAL: Duration = Duration::from_millis(4);
/// The interval when less has been written, unless early fsyncs would take more than one part in [`QUIET_IDLE_FACTOR`]
/// of the time.
const QUIET_INTERVAL: Duration = Duration::from_millis(40);
const QUIET_IDLE_FACTOR: u32 = 50;

impl LogDir {
    pub(in crate::storage) fn sync_within(&self, delay: Duration) {
        if self.sync_due.get().is_some() && delay >= SYNC_DELAY_MAX {
            return;
        }
        let due = self.resources.host.now() + delay.min(SYNC_DELAY_MAX);
        if self.sync_due.get().is_none_or(|set| due < set) {
            self.sync_due.set(Some(due));
            self.sync_work.notify();
        }
    }

    /// Counts a direct write that an append has waited for.
    pub(in crate::storage) fn on_awaited_write(&self, bytes: u64) {
        let before = self.unflushed_bytes.replace(self.unflushed_bytes.get() + bytes);
        if before == 0 || (before + 1..=before + bytes).contains(&STEP_BYTES) {
            self.sync_work.notify();
        }
    }

    pub(super) async fn run_fsyncs(&self) {
        let host = &self.resources.host;
        // When the wait since the last fsync began, and how long the last early fsync took.
        let (mut idle_since, mut took) = (None, Duration::ZERO);
        while !self.is_stopping() {
            let since = (self.unflushed_bytes.get() > 0).then(|| *idle_since.get_or_insert_with(|| host.now()));
            let is_busy = self.unflushed_bytes.get() >= STEP_BYTES;
            let interval = if is_busy { BUSY_INTERVAL.max(took) } else { QUIET_INTERVAL.max(took * QUIET_IDLE_FACTOR) };
            let early = since.map(|since| since + interval);
            if self.is_due(self.sync_due.get()) {
                self.sync_all().await;
                (idle_since, took) = (None, Duration::ZERO);
            } else if self.is_due(early) {
                let began = host.now();
                self.sync_one().await;
                (idle_since, took) = (None, host.now() - began);
            } else {
                self.wait(&self.sync_work, early.into_iter().chain(self.sync_due.get()).min()).await;
            }
        }
    }

    async fn sync_one(&self) {
        self.unflushed_bytes.set(0);
        let log = self.last_stored.borrow().upgrade();
        // A failed fsync takes the log dir offline.
        if !self.journal.is_synced() {
            _ = self.journal.sync().await;
        } else if let Some(log) = log {
            _ = log::sync(&log).await;
        }
    }

    pub(super) async fn sync_all(&self) {
        self.sync_due.set(None);
        self.unflushed_bytes.set(0);
        let logs: Vec<_> = self.unsynced.take().iter().filter_map(Weak::upgrade).collect();
        logs.iter().for_each(|log| log.listed.unsynced.set(false));
        let (mut direct, drained): (Vec<_>, _) = logs.into_iter().partition(|log| log.has_unsynced_direct_writes());
        // A log whose file cannot be opened is marked as failed, and its repair fsyncs it.
        let (host, sync, drained_synced) = (&self.resources.host, async |log| log::sync(&log).await, Signal::default());
        let sync_drained = async {
            _ = self.for_each_log(drained, &sync).await;
            drained_synced.notify();
        };
        // A sync of the file system may take seconds, so batches that are not durable anywhere never wait for one.
        let sync_new_batches = async {
            loop {
                let next = host.now() + SYNC_DELAY_MAX;
                _ = zip(self.journal.sync(), for_each_concurrent(direct, &sync)).await;
                if host.timeout_at(next, drained_synced.wait()).await.is_some() {
                    return;
                }
                direct = self.unsynced.borrow().iter().filter_map(Weak::upgrade).collect();
                direct.retain(|log| log.has_unsynced_direct_writes());
            }
        };
        zip(sync_new_batches, sync_drained).await;
        self.checkpoint_is_stale.set(true);
        self.wake_maintenance();
    }
}
