//! A log dir's maintenance task, for all potentially slow work: it repairs logs, drains the journal, takes snapshots,
//! creates directories, and writes the checkpoint and the manifest.

use std::cmp::Reverse;
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::LogDir;
use super::group_sync::GROUP_JOBS_MAX;
use crate::host::{BLOCK, Instant, Signal, is_disk_failure, yield_now};
use crate::storage::{Log, layout, log};

/// The backoff after a disk error.
const RETRY_BACKOFF: Duration = Duration::from_millis(500);
/// A log dir that has refused writes for this long, for any reason but lack of space, goes offline.
const WRITE_FAILURE_TIMEOUT: Duration = Duration::from_secs(30);
/// A log with little traffic is snapshotted after this long, which removes it from the checkpoint.
const SNAPSHOT_AGE: Duration = Duration::from_secs(300);
/// The maximum number of snapshots or new directories per round, so that journal drains do not wait behind thousands of
/// fsyncs. A round whose jobs share their syncs takes more.
const ROUND_JOBS_MAX: usize = 64;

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
        let mut failing_since = None;
        while !self.is_stopping() {
            let result = self.maintain_once().await;
            match &result {
                Ok(()) if failing_since.is_some() => tracing::info!("{} takes writes again", self.path.display()),
                Err(error) if failing_since.is_none() && !self.is_offline() => tracing::warn!("{error}; trying again"),
                _ => {}
            }
            failing_since = result.is_err().then(|| failing_since.unwrap_or(self.resources.host.now()));
            if result.is_err_and(|error| error.kind() == io::ErrorKind::StorageFull) {
                self.reclaim_space().await;
            } else if self.is_due(failing_since.map(|since| since + WRITE_FAILURE_TIMEOUT)) {
                self.take_offline_if_unwritable().await;
            }
            if failing_since.is_some() {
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
        repaired.and(drained).and(self.take_snapshots().await).and(self.create_dirs().await)
    }

    /// Tries a write of its own, because the failures may concern a single log. A directory that the node cannot run
    /// without stays online, and keeps serving reads.
    async fn take_offline_if_unwritable(&self) {
        let (host, probe) = (&self.resources.host, layout::trash(&self.path, self.resources.host.random_uuid()));
        let written = host.disk().write_file(&probe, vec![0; BLOCK]).await;
        _ = host.disk().remove_file(&probe).await;
        if let Err(error) = written
            && is_disk_failure(&error)
        {
            _ = host.try_take_offline(&self.path, format!("writes have failed for {WRITE_FAILURE_TIMEOUT:?}: {error}"));
        }
    }

    fn round_len(&self, logs: usize) -> usize {
        logs.min(if self.may_group(logs) { GROUP_JOBS_MAX } else { ROUND_JOBS_MAX })
    }

    async fn create_dirs(&self) -> io::Result<()> {
        let len = self.round_len(self.uncreated.borrow().len());
        let logs = Vec::from_iter(self.uncreated.borrow_mut().drain(..len).filter_map(|log| upgrade_if_open(&log)));
        if !self.uncreated.borrow().is_empty() {
            self.wake_maintenance();
        }
        self.for_each_log(&logs, async |log| log::create_files(log).await).await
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
        logs.truncate(self.round_len(logs.len()));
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
