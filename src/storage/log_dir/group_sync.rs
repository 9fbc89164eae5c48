//! Runs a job on many logs with group commit: one sync of the file system replaces the fsyncs of thousands of jobs.
//!
//! A job still waits at each of its fsyncs, for a sync that begins after it has asked. So each log's changes become
//! durable in the same order as without a group.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::LogDir;
use crate::host::{Event, FileSystem, Host, Signal};
use crate::storage::{MAINTENANCE_CONCURRENCY, for_each_concurrent};

/// How many jobs are in progress. All but [`MAINTENANCE_CONCURRENCY`] of them are waiting for a sync.
pub(super) const GROUP_JOBS_MAX: usize = 2048;
/// A waiting job may hold its log's locks, so a sync begins after this long even if other jobs are still running.
const SYNC_DELAY_MAX: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct SyncGroup {
    /// Oldest first.
    waiters: RefCell<VecDeque<Rc<Signal>>>,
    /// How many of the waiters have had their sync. They resume as running jobs make room.
    synced: Cell<usize>,
    /// Every job in progress is waiting, and no other can start.
    is_stalled: Cell<bool>,
    is_done: Cell<bool>,
    /// A sync has failed, and so the log dir is offline.
    has_failed: Cell<bool>,
    changed: Event,
}

impl SyncGroup {
    /// Waits until all completed changes to the file system are durable. The caller must hold no open file and no
    /// budget, because those are limited only for running jobs.
    pub async fn sync(&self) -> io::Result<()> {
        let synced = Rc::new(Signal::default());
        self.waiters.borrow_mut().push_back(synced.clone());
        self.changed.notify();
        synced.wait().await;
        if self.has_failed.get() { Err(io::Error::other("the file system cannot be synced")) } else { Ok(()) }
    }

    fn waiting(&self) -> usize {
        self.waiters.borrow().len()
    }

    /// Returns false if no waiter has had its sync.
    fn resume_one(&self) -> bool {
        let Some(left) = self.synced.get().checked_sub(1) else { return false };
        self.synced.set(left);
        self.waiters.borrow_mut().pop_front().expect("it was counted").notify();
        true
    }

    async fn run_syncs(&self, host: &Host, file_system: FileSystem) {
        loop {
            self.changed.until(|| self.waiting() > self.synced.get() || self.is_done.get()).await;
            if self.is_done.get() {
                return;
            }
            // The other half of the jobs keeps the CPU busy during the sync.
            let is_due = || self.is_stalled.get() || self.waiting() - self.synced.get() >= GROUP_JOBS_MAX / 2;
            host.timeout_at(host.now() + SYNC_DELAY_MAX, self.changed.until(is_due)).await;
            let covered = self.waiting() - self.synced.get();
            self.has_failed.set(file_system.sync().await.is_err());
            self.synced.update(|synced| synced + covered);
            self.is_stalled.set(false);
            self.changed.notify();
        }
    }
}

impl LogDir {
    /// Runs `job` to completion on every item, and returns the first error. With enough items, the jobs share their
    /// syncs. Not cancel-safe.
    pub(super) async fn for_each_log<T, E>(
        &self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        job: impl AsyncFn(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let (items, resources) = (items.into_iter(), &self.resources);
        if self.may_group(items.len())
            && let Some(file_system) = self.open_file_system().await
        {
            let group = Rc::new(SyncGroup::default());
            let jobs = self.run_grouped(&group, items.map(|item| job(item)));
            return futures_lite::future::zip(jobs, group.run_syncs(&resources.host, file_system)).await.0;
        }
        for_each_concurrent(items, job).await
    }

    pub(super) fn may_group(&self, logs: usize) -> bool {
        logs >= self.resources.limits.grouped_logs_min && self.supports_groups.get()
    }

    async fn open_file_system(&self) -> Option<FileSystem> {
        let opened = self.resources.host.disk().open_file_system(&self.path).await;
        if opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Unsupported) {
            self.supports_groups.set(false);
        }
        opened.ok()
    }

    async fn run_grouped<E>(
        &self,
        group: &Rc<SyncGroup>,
        jobs: impl Iterator<Item = impl Future<Output = Result<(), E>>>,
    ) -> Result<(), E> {
        let (mut jobs, mut begun, mut result) = (jobs.fuse(), FuturesUnordered::new(), Ok(()));
        poll_fn(|cx| {
            loop {
                while begun.len() < group.waiting() + MAINTENANCE_CONCURRENCY {
                    if !group.resume_one() {
                        let Some(job) = (begun.len() < GROUP_JOBS_MAX).then(|| jobs.next()).flatten() else {
                            break;
                        };
                        begun.push(job);
                    }
                }
                let waiting = group.waiting();
                self.polled_group.replace(Some(group.clone()));
                let polled = begun.poll_next_unpin(cx);
                self.polled_group.take();
                match polled {
                    Poll::Ready(Some(Err(error))) if result.is_ok() => result = Err(error),
                    Poll::Ready(Some(_)) => {}
                    Poll::Ready(None) => return Poll::Ready(()),
                    Poll::Pending if group.waiting() > waiting => {}
                    Poll::Pending => {
                        if waiting == begun.len() && !group.is_stalled.replace(true) {
                            group.changed.notify();
                        }
                        group.changed.register(cx.waker());
                        return Poll::Pending;
                    }
                }
            }
        })
        .await;
        group.is_done.set(true);
        group.changed.notify();
        result
    }

    /// The group whose job is calling. Any other task gets `None`, even for the same log, and does its own fsyncs.
    pub(in crate::storage) fn sync_group(&self) -> Option<Rc<SyncGroup>> {
        self.polled_group.borrow().clone()
    }

    /// Syncs the log dir or a partition's directory.
    pub(in crate::storage) async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        match self.sync_group() {
            Some(group) => group.sync().await,
            None => self.resources.host.fsync_dir(path).await,
        }
    }

    /// [`Host::replace_file`], for a file in a partition's directory.
    pub(in crate::storage) async fn replace_file(&self, path: &Path, bytes: Vec<u8>) -> io::Result<()> {
        let host = &self.resources.host;
        let Some(group) = self.sync_group() else { return host.replace_file(path, bytes).await };
        let write = async |temporary: &Path| {
            host.disk().write_file_unsynced(temporary, bytes).await?;
            group.sync().await
        };
        host.replace_file_with(path, write).await?;
        group.sync().await
    }
}
