//! A store's two background tasks. One only syncs, so that nothing slow can delay it. The other repairs logs, drains
//! the journal, takes snapshots, and writes the checkpoint and the roster.

use std::cmp::Reverse;
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::Store;
use crate::host::{Instant, Signal, yield_now};
use crate::storage::{Log, for_all};

/// How long upkeep rests after the disk has refused it.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A disk may serve no write during a sync, which takes the longer the more it finds. So the journal is synced in small
/// steps ahead of time, unless those take more than one part in [`EARLY_SYNC_REST`] of the time.
const EARLY_SYNC_PAUSE: Duration = Duration::from_millis(40);
const EARLY_SYNC_REST: u32 = 50;
/// A log that stores little gets a snapshot after this long, which takes it out of the checkpoint.
const SNAPSHOT_AGE: Duration = Duration::from_secs(300);
/// The snapshots of one round, so that the journal does not wait for thousands of them.
const SNAPSHOTS_MAX: usize = 64;

fn alive(log: &Weak<Log>) -> Option<Rc<Log>> {
    log.upgrade().filter(|log| !log.is_gone())
}

impl Store {
    async fn wait(&self, work: &Signal, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => drop(self.resources.host.until(deadline, work.wait()).await),
            None => work.wait().await,
        }
    }

    pub(super) fn is_due(&self, deadline: Option<Instant>) -> bool {
        deadline.is_some_and(|deadline| deadline <= self.resources.host.now())
    }

    pub(super) async fn keep_synced(&self) {
        let (host, mut early) = (&self.resources.host, None);
        while !self.is_stopping() {
            if self.is_due(self.sync_due.get()) {
                self.sync_all().await;
                early = None;
            } else if self.is_due(early) {
                let began = host.now();
                self.journal.sync().await;
                early = Some(host.now() + EARLY_SYNC_PAUSE.max((host.now() - began) * EARLY_SYNC_REST));
            } else {
                early = self.sync_due.get().map(|_| early.unwrap_or_else(|| host.now() + EARLY_SYNC_PAUSE));
                self.wait(&self.sync_work, early.min(self.sync_due.get())).await;
            }
        }
    }

    pub(super) async fn sync_all(&self) {
        self.sync_due.set(None);
        let logs: Vec<_> = self.unsynced.take().iter().filter_map(Weak::upgrade).collect();
        logs.iter().for_each(|log| log.listed.unsynced.set(false));
        // A log whose file cannot be opened has failed, and its repair syncs it.
        let _ = futures_lite::future::zip(self.journal.sync(), for_all(logs, async |log| log.sync().await)).await;
        self.checkpoint_is_stale.set(true);
        self.wake_upkeep();
    }

    pub(super) async fn keep_tidy(&self) {
        let mut troubled = false;
        while !self.is_stopping() {
            let outcome = self.tidy().await;
            match &outcome {
                Ok(()) if troubled => tracing::info!("{} takes writes again", self.log_dir.display()),
                Err(error) if !troubled => tracing::warn!("{error}; trying again until it works"),
                _ => {}
            }
            troubled = outcome.is_err();
            if troubled {
                self.resources.host.sleep(RETRY_PAUSE).await;
            } else {
                let due = self.drain_due().into_iter().chain(self.snapshot_due()).chain(self.roster_due.get()).min();
                self.wait(&self.upkeep_work, due).await;
                yield_now().await;
            }
        }
    }

    async fn tidy(&self) -> io::Result<()> {
        let repaired = self.repair().await;
        let drained = self.draining.run(async { self.drain().await.and(self.record().await) }).await;
        self.journal.set_stuck(self.is_stopping() || drained.is_err());
        repaired.and(drained).and(self.take_snapshots().await)
    }

    /// Stops at the first log that cannot be repaired, because the others share its disk. That log goes to the back.
    async fn repair(&self) -> io::Result<()> {
        let failed = self.failed.borrow().len();
        for _ in 0..failed {
            let first = self.failed.borrow().front().and_then(Weak::upgrade);
            if let Some(log) = first {
                log.repair().await.inspect_err(|_| self.failed.borrow_mut().rotate_left(1))?;
            }
            self.failed.borrow_mut().pop_front();
        }
        Ok(())
    }

    fn drain_due(&self) -> Option<Instant> {
        let is_urgent = self.urgent_lap.get().is_some_and(|lap| lap >= self.first_undrained_lap.get());
        self.journal.drain_due(if is_urgent { Duration::ZERO } else { self.resources.limits.journal_age })
    }

    async fn drain(&self) -> io::Result<()> {
        if self.is_due(self.drain_due()) {
            let (first_undrained, logs) = self.journal.seal();
            // A sync empties the disk's cache for every file, so those after the first find little left to do.
            for_all(&logs, async |log| log.store().await).await?;
            for_all(&logs, async |log| log.sync().await).await?;
            self.first_undrained_lap.set(first_undrained);
            self.checkpoint_is_stale.set(true);
        }
        Ok(())
    }

    pub(super) fn unsnapshotted_logs(&self) -> Vec<Rc<Log>> {
        self.unsnapshotted.borrow().iter().filter_map(alive).collect()
    }

    /// The list is in the order in which the logs joined it.
    fn snapshot_due(&self) -> Option<Instant> {
        let since = self.unsnapshotted.borrow().iter().find_map(alive)?.listed.unsnapshotted.get()?;
        let too_much = self.unsnapshotted_bytes.get() > self.resources.limits.unsnapshotted_bytes;
        Some(if too_much { since } else { since + SNAPSHOT_AGE })
    }

    /// Takes the largest logs until a quarter of the limit is free, or else the oldest.
    async fn take_snapshots(&self) -> io::Result<()> {
        if !self.is_due(self.snapshot_due()) {
            return Ok(());
        }
        let limit = self.resources.limits.unsnapshotted_bytes;
        let mut logs = self.unsnapshotted_logs();
        if self.unsnapshotted_bytes.get() > limit {
            let mut left = self.unsnapshotted_bytes.get();
            logs.sort_by_key(|log| Reverse(log.unsnapshotted_bytes()));
            logs.retain(|log| {
                let before = left;
                left = left.saturating_sub(log.unsnapshotted_bytes());
                before > limit / 4 * 3
            });
        } else {
            logs.retain(|log| self.is_due(log.listed.unsnapshotted.get().map(|since| since + SNAPSHOT_AGE)));
        }
        logs.truncate(SNAPSHOTS_MAX);
        let outcome = for_all(&logs, async |log| log.snapshot().await).await;
        self.relist(&logs);
        outcome
    }

    /// Takes `logs` off the unsnapshotted list, and puts those that have stored more meanwhile at its end.
    fn relist(&self, logs: &[Rc<Log>]) {
        let mut listed = self.unsnapshotted.borrow_mut();
        logs.iter().for_each(|log| log.listed.unsnapshotted.set(None));
        listed.retain(|log| alive(log).is_some_and(|log| log.listed.unsnapshotted.get().is_some()));
        for log in logs.iter().filter(|log| log.unsnapshotted_bytes() > 0) {
            log.listed.unsnapshotted.set(Some(self.resources.host.now()));
            listed.push(Rc::downgrade(log));
        }
    }
}
