//! A store's task that only syncs, so that nothing slow can delay it.
//!
//! A disk may serve no write while it empties its cache, which takes the longer the more it finds there. So besides the
//! sync that is owed, there are small ones ahead of time. Any file's sync empties the cache for all of them.

use std::rc::Weak;
use std::time::Duration;

use super::Store;
use crate::storage::for_all;

/// A sync begins this long after a write at the latest, so that it ends within a second.
const SYNC_DELAY_MAX: Duration = Duration::from_millis(750);
/// A disk that takes 500 MB/s from its cache is done with it in a millisecond.
pub(super) const STEP_BYTES: u64 = 512 << 10;
/// After a step's worth of writes, the next early sync comes this soon, unless they would take over half of the time.
const BUSY_PAUSE: Duration = Duration::from_millis(4);
/// After fewer it comes this soon, unless they would take more than one part in [`QUIET_REST`] of the time.
const QUIET_PAUSE: Duration = Duration::from_millis(40);
const QUIET_REST: u32 = 50;

impl Store {
    pub(in crate::storage) fn sync_within(&self, delay: Duration) {
        if self.sync_due.get().is_some() && delay >= SYNC_DELAY_MAX {
            return;
        }
        let due = self.resources.host.now() + delay.min(SYNC_DELAY_MAX);
        if self.sync_due.get().is_none_or(|set| due < set) {
            self.sync_due.set(Some(due));
            self.sync_work.raise();
        }
    }

    pub(in crate::storage) fn on_disk_write(&self, bytes: u64) {
        let before = self.unflushed_bytes.replace(self.unflushed_bytes.get() + bytes);
        if (before + 1..=before + bytes).contains(&STEP_BYTES) {
            self.sync_work.raise();
        }
    }

    pub(super) async fn keep_synced(&self) {
        let host = &self.resources.host;
        // When the rest since the last sync began, and how long the last early one took.
        let (mut rest, mut took) = (None, Duration::ZERO);
        while !self.is_stopping() {
            let since = self.sync_due.get().map(|_| *rest.get_or_insert_with(|| host.now()));
            let is_busy = self.unflushed_bytes.get() >= STEP_BYTES;
            let pause = if is_busy { BUSY_PAUSE.max(took) } else { QUIET_PAUSE.max(took * QUIET_REST) };
            let early = since.map(|since| since + pause);
            if self.is_due(self.sync_due.get()) {
                self.sync_all().await;
                (rest, took) = (None, Duration::ZERO);
            } else if self.is_due(early) {
                let began = host.now();
                self.sync_one().await;
                (rest, took) = (None, host.now() - began);
            } else {
                self.wait(&self.sync_work, early.min(self.sync_due.get())).await;
            }
        }
    }

    async fn sync_one(&self) {
        let has_written = self.unflushed_bytes.take() > 0;
        if !self.journal.is_synced() {
            return self.journal.sync().await;
        }
        let log = self.last_stored.borrow().upgrade();
        if let Some(log) = log.filter(|_| has_written) {
            let _ = log.sync().await;
        }
    }

    pub(super) async fn sync_all(&self) {
        self.sync_due.set(None);
        self.unflushed_bytes.set(0);
        let logs: Vec<_> = self.unsynced.take().iter().filter_map(Weak::upgrade).collect();
        logs.iter().for_each(|log| log.listed.unsynced.set(false));
        // A log whose file cannot be opened has failed, and its repair syncs it.
        let _ = futures_lite::future::zip(self.journal.sync(), for_all(logs, async |log| log.sync().await)).await;
        self.checkpoint_is_stale.set(true);
        self.wake_upkeep();
    }
}
