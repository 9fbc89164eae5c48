//! A store's task for all that may be slow: it repairs logs, drains the journal, takes snapshots, and writes the
//! checkpoint and the roster.

use std::cmp::Reverse;
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::Store;
use crate::host::{Instant, Signal, yield_now};
use crate::storage::{Log, for_all};

/// How long upkeep rests after the disk has refused it.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A log that stores little gets a snapshot after this long, which takes it out of the checkpoint.
const SNAPSHOT_AGE: Duration = Duration::from_secs(300);
/// The snapshots of one round, so that the journal does not wait for thousands of them.
const SNAPSHOTS_MAX: usize = 64;

fn alive(log: &Weak<Log>) -> Option<Rc<Log>> {
    log.upgrade().filter(|log| !log.is_gone())
}

impl Store {
    pub(super) async fn wait(&self, work: &Signal, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => drop(self.resources.host.until(deadline, work.wait()).await),
            None => work.wait().await,
        }
    }

    pub(super) fn is_due(&self, deadline: Option<Instant>) -> bool {
        deadline.is_some_and(|deadline| deadline <= self.resources.host.now())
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
