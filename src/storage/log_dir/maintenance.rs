//! A log dir's maintenance task, for all potentially slow work: it repairs logs, drains the journal, takes snapshots,
//! and writes the checkpoint and the manifest.

use std::cmp::Reverse;
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::LogDir;
use super::group_sync::GROUP_JOBS_MAX;
use crate::host::{Instant, Signal, yield_now};
use crate::storage::{Log, log};

/// The backoff after a disk error.
const RETRY_BACKOFF: Duration = Duration::from_millis(500);
/// A log with little traffic is snapshotted after this long, which removes it from the checkpoint.
const SNAPSHOT_AGE: Duration = Duration::from_secs(300);
/// The maximum number of snapshots per round, so that journal drains do not wait behind thousands of fsyncs. A round
/// whose snapshots share their syncs takes more.
const SNAPSHOTS_MAX: usize = 64;

fn upgrade_if_open(log: &Weak<Log>) -> Option<Rc<Log>> {
    log.upgrade().filter(|log| !log.is_closed())
}

impl LogDir {
    pub(super) async fn wait(&self, work: &Signal, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => drop(self.resources.host.timeout_at(deadline, work.wait()).await),
            None => work.wait().await,
        }
    }

    pub(super) fn is_due(&self, deadline: Option<Instant>) -> bool {
        deadline.is_some_and(|deadline| deadline <= self.resources.host.now())
    }

    pub(super) async fn run_maintenance(&self) {
        let mut is_failing = false;
        while !self.is_stopping() {
            let result = self.maintain_once().await;
            match &result {
                Ok(()) if is_failing => tracing::info!("{} takes writes again", self.path.display()),
                Err(error) if !is_failing => tracing::warn!("{error}; trying again until it works"),
                _ => {}
            }
            is_failing = result.is_err();
            if result.is_err_and(|error| error.kind() == io::ErrorKind::StorageFull) {
                self.reclaim_space().await;
            }
            if is_failing {
                self.resources.host.sleep(RETRY_BACKOFF).await;
            } else {
                let due = self.drain_due().into_iter().chain(self.snapshot_due()).chain(self.manifest_due.get()).min();
                self.wait(&self.maintenance_work, due).await;
                yield_now().await;
            }
        }
    }

    async fn maintain_once(&self) -> io::Result<()> {
        let repaired = self.repair().await;
        let drained = self.draining.run(async { self.drain().await.and(self.persist().await) }).await;
        self.journal.set_stuck(self.is_stopping() || drained.is_err());
        repaired.and(drained).and(self.take_snapshots().await)
    }

    /// Stops at the first log that cannot be repaired, because the others share its disk. That log moves to the back of
    /// the queue.
    async fn repair(&self) -> io::Result<()> {
        let failed = self.failed.borrow().len();
        for _ in 0..failed {
            let first = self.failed.borrow().front().and_then(Weak::upgrade);
            if let Some(log) = first {
                log::repair(&log).await.inspect_err(|_| self.failed.borrow_mut().rotate_left(1))?;
            }
            self.failed.borrow_mut().pop_front();
        }
        Ok(())
    }

    pub(super) fn unsnapshotted_logs(&self) -> Vec<Rc<Log>> {
        self.unsnapshotted.borrow().iter().filter_map(upgrade_if_open).collect()
    }

    /// The list is in insertion order, so its first open log is the oldest.
    fn snapshot_due(&self) -> Option<Instant> {
        let since = self.unsnapshotted.borrow().iter().find_map(upgrade_if_open)?.listed.unsnapshotted.get()?;
        let too_much = self.unsnapshotted_bytes.get() > self.resources.limits.unsnapshotted_bytes;
        Some(if too_much { since } else { since + SNAPSHOT_AGE })
    }

    /// Over the limit, snapshots the largest logs until a quarter of the limit is free. Otherwise snapshots those that
    /// are old enough.
    async fn take_snapshots(&self) -> io::Result<()> {
        if !self.is_due(self.snapshot_due()) {
            return Ok(());
        }
        let limit = self.resources.limits.unsnapshotted_bytes;
        let mut logs = self.unsnapshotted_logs();
        if self.unsnapshotted_bytes.get() > limit {
            let mut remaining = self.unsnapshotted_bytes.get();
            logs.sort_by_key(|log| Reverse(log.unsnapshotted_bytes()));
            logs.retain(|log| {
                let before = remaining;
                remaining = remaining.saturating_sub(log.unsnapshotted_bytes());
                before > limit / 4 * 3
            });
        } else {
            logs.retain(|log| self.is_due(log.listed.unsnapshotted.get().map(|since| since + SNAPSHOT_AGE)));
        }
        logs.truncate(if self.may_group(logs.len()) { GROUP_JOBS_MAX } else { SNAPSHOTS_MAX });
        let result = self.for_each_log(&logs, async |log| log::take_snapshot(log).await).await;
        self.relist(&logs);
        result
    }

    /// Removes `logs` from the unsnapshotted list, and re-appends those that have stored more in the meantime.
    fn relist(&self, logs: &[Rc<Log>]) {
        let mut listed = self.unsnapshotted.borrow_mut();
        logs.iter().for_each(|log| log.listed.unsnapshotted.set(None));
        listed.retain(|log| upgrade_if_open(log).is_some_and(|log| log.listed.unsnapshotted.get().is_some()));
        for log in logs.iter().filter(|log| log.unsnapshotted_bytes() > 0) {
            log.listed.unsnapshotted.set(Some(self.resources.host.now()));
            listed.push(Rc::downgrade(log));
        }
    }
}
