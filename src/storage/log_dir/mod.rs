//! One shard's part of a log dir: a journal, and the lists of logs that its background tasks process. Kafka's
//! counterpart is `LogManager`.

mod checkpointing;
mod drain;
mod fsync;
mod group_sync;
mod maintenance;
mod reclaim;
mod recover;
mod retained;
mod single_flight;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use self::group_sync::SyncGroup;
pub use self::reclaim::ReclaimRequest;
pub use self::recover::LogStatus;
pub use self::retained::RetainedJournal;
use self::single_flight::SingleFlight;
use super::checkpoint::RecoveryPoint;
use super::journal::Journal;
use super::owners::LogSerial;
use super::{Log, Resources, is_disk_full, layout, log};
use crate::host::{Event, Instant, Signal};
use crate::model::{Map, ShardId};

pub struct LogDir {
    resources: Rc<Resources>,
    path: PathBuf,
    shard: ShardId,
    journal: Journal,
    retained: RefCell<Option<RetainedJournal>>,
    /// Logs with stored bytes that may not be synced.
    unsynced: RefCell<Vec<Weak<Log>>>,
    /// Logs with stored bytes that their snapshots do not cover.
    unsnapshotted: RefCell<Vec<Weak<Log>>>,
    unsnapshotted_bytes: Cell<u64>,
    failed: RefCell<VecDeque<Weak<Log>>>,
    /// Logs that are to get their directories before they have batches.
    uncreated: RefCell<VecDeque<Weak<Log>>>,
    sync_due: Cell<Option<Instant>>,
    /// Approximately the bytes of awaited direct writes since the last fsync began.
    unflushed_bytes: Cell<u64>,
    /// Increases monotonically while the log dir is open.
    stored_bytes: Cell<u64>,
    last_stored: RefCell<Weak<Log>>,
    /// More has been fsynced than the on-disk checkpoint records.
    checkpoint_is_stale: Cell<bool>,
    /// The logs that have directories.
    manifest: RefCell<Map<LogSerial, Weak<Log>>>,
    manifest_due: Cell<Option<Instant>>,
    checkpointing: SingleFlight,
    /// Earlier cycles are stored and fsynced in their segments.
    first_undrained_cycle: Cell<u64>,
    /// The same value, as recorded in the on-disk checkpoint.
    first_replayed_cycle: Cell<u64>,
    /// A log that is being released or deleted is waiting for this cycle to be drained.
    urgent_cycle: Cell<Option<u64>>,
    draining: SingleFlight,
    /// False once it is known that a sync of the file system is unsafe, or would miss some partition's directory.
    supports_groups: Cell<bool>,
    /// Set only while that group's jobs are being polled.
    polled_group: RefCell<Option<Rc<SyncGroup>>>,
    reclaiming: SingleFlight,
    is_releasing_space: Cell<bool>,
    sync_work: Signal,
    maintenance_work: Signal,
    stopping: Cell<bool>,
    stop_requested: Event,
    tasks: Cell<usize>,
    task_ended: Event,
}

pub(super) fn stopping() -> io::Error {
    io::Error::other("the node is stopping")
}

/// A simulated kill drops the background tasks. This guard breaks the reference cycle between the journal and its
/// undrained logs.
#[cfg(test)]
struct KillGuard<'a>(&'a Journal);

#[cfg(test)]
impl Drop for KillGuard<'_> {
    fn drop(&mut self) {
        self.0.drop_logs();
    }
}

impl LogDir {
    pub fn new(resources: &Rc<Resources>, path: &Path, shard: ShardId) -> Rc<Self> {
        let limits = &resources.limits;
        let dir = layout::journal_dir(path, shard);
        Rc::new(Self {
            journal: Journal::new(&resources.host, dir, limits.journal_file_bytes, limits.journal_files),
            resources: resources.clone(),
            path: path.to_owned(),
            shard,
            retained: RefCell::default(),
            unsynced: RefCell::default(),
            unsnapshotted: RefCell::default(),
            unsnapshotted_bytes: Cell::new(0),
            failed: RefCell::default(),
            uncreated: RefCell::default(),
            sync_due: Cell::new(None),
            unflushed_bytes: Cell::new(0),
            stored_bytes: Cell::new(0),
            last_stored: RefCell::default(),
            checkpoint_is_stale: Cell::new(false),
            manifest: RefCell::default(),
            manifest_due: Cell::new(None),
            checkpointing: SingleFlight::default(),
            first_undrained_cycle: Cell::new(0),
            first_replayed_cycle: Cell::new(0),
            urgent_cycle: Cell::new(None),
            draining: SingleFlight::default(),
            supports_groups: Cell::new(true),
            polled_group: RefCell::default(),
            reclaiming: SingleFlight::default(),
            is_releasing_space: Cell::new(false),
            sync_work: Signal::default(),
            maintenance_work: Signal::default(),
            stopping: Cell::new(false),
            stop_requested: Event::default(),
            tasks: Cell::new(0),
            task_ended: Event::default(),
        })
    }

    /// Starts a new journal and the background tasks. Every journal in the log dir must have been recovered.
    pub async fn start(self: &Rc<Self>) -> io::Result<()> {
        // Write the checkpoint first, because a manifest without one would be treated as data loss.
        if self.retained.borrow().is_none() && is_disk_full(self.begin_journal_for_open_logs().await)? {
            self.retain_journal(RetainedJournal::default());
        }
        self.mark_manifest_due();
        // On a full disk, the maintenance task tries again.
        is_disk_full(self.persist().await)?;
        self.spawn(async |log_dir| log_dir.journal.run(log_dir).await);
        self.spawn(Self::run_fsyncs);
        self.spawn(Self::run_maintenance);
        let requests = self.resources.owners.add_reclaimer();
        self.spawn(async |log_dir| log_dir.serve_reclaims(requests).await);
        Ok(())
    }

    async fn begin_journal_for_open_logs(&self) -> io::Result<()> {
        self.begin_journal(self.unsnapshotted_logs().iter().map(|log| log.recovery_point()).collect()).await
    }

    /// The new salt invalidates any existing journal files.
    async fn begin_journal(&self, logs: Vec<RecoveryPoint>) -> io::Result<()> {
        self.resources.host.ensure_dir(&self.path.join(layout::JOURNALS)).await?;
        self.resources.host.ensure_dir(&layout::journal_dir(&self.path, self.shard)).await?;
        self.write_checkpoint(0, logs).await
    }

    fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Self) + 'static) {
        let log_dir = self.clone();
        self.tasks.set(self.tasks.get() + 1);
        self.resources.host.spawn(async move {
            #[cfg(test)]
            let kill = KillGuard(&log_dir.journal);
            task(&log_dir).await;
            #[cfg(test)]
            std::mem::forget(kill);
            log_dir.tasks.set(log_dir.tasks.get() - 1);
            log_dir.task_ended.notify();
        });
    }

    /// Stores and fsyncs `logs`, and retires the journal. `logs` must be all logs of this log dir, and accept no more
    /// appends. After an error the journal is fsynced and kept, for the next startup to replay. The same
    /// goes for a full disk, which is not an error.
    pub async fn shutdown(&self, logs: Vec<Rc<Log>>) -> io::Result<()> {
        self.stop_tasks().await;
        if self.is_offline() {
            return Ok(());
        }
        self.sync_all().await;
        let close = async {
            self.for_each_log(&logs, async |log| log::close(log).await).await?;
            self.first_undrained_cycle.set(u64::MAX);
            self.checkpoint_is_stale.set(true);
            self.mark_manifest_due();
            self.persist().await
        };
        if is_disk_full(self.draining.run(close).await)? {
            // Closing may have stored batches without fsyncing them.
            for log in &logs {
                log::sync(log).await?;
            }
            tracing::warn!(
                "{} is full, so core {} leaves its journal to the next start",
                self.path.display(),
                self.shard
            );
        }
        Ok(())
    }

    async fn stop_tasks(&self) {
        self.stopping.set(true);
        self.journal.set_stuck(true);
        self.sync_work.notify();
        self.maintenance_work.notify();
        self.stop_requested.notify();
        self.task_ended.until(|| self.tasks.get() == 0).await;
    }

    pub fn is_offline(&self) -> bool {
        self.resources.host.is_offline(&self.path)
    }

    /// Ends the background tasks of an offline log dir, and frees its memory. Its logs must have been closed.
    pub fn stop_offline(self: &Rc<Self>) {
        if self.stopping.replace(true) {
            return;
        }
        self.resources.owners.on_renewed(self.shard, &self.path);
        let log_dir = self.clone();
        self.resources.host.spawn(async move {
            log_dir.stop_tasks().await;
            log_dir.journal.drop_logs();
            // Logs that are being released or deleted wait for the next drain.
            _ = log_dir.draining.run(async { log_dir.resources.host.check_online(&log_dir.path) }).await;
        });
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn resources(&self) -> &Resources {
        &self.resources
    }

    pub(super) fn journal(&self) -> &Journal {
        &self.journal
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.get()
    }

    pub(super) fn wake_maintenance(&self) {
        self.maintenance_work.notify();
    }

    pub(super) fn on_stored(&self, log: &Rc<Log>, bytes: u64) {
        if !log.listed.unsynced.replace(true) {
            self.unsynced.borrow_mut().push(Rc::downgrade(log));
        }
        if log.listed.unsnapshotted.get().is_none() {
            log.listed.unsnapshotted.set(Some(self.resources.host.now()));
            self.unsnapshotted.borrow_mut().push(Rc::downgrade(log));
        }
        self.unsnapshotted_bytes.set(self.unsnapshotted_bytes.get() + bytes);
        if self.unsnapshotted_bytes.get() > self.resources.limits.unsnapshotted_bytes {
            self.wake_maintenance();
        }
        self.last_stored.replace(Rc::downgrade(log));
        self.stored_bytes.update(|sum| sum + bytes);
        self.sync_within(log.sync_delay());
    }

    pub(super) fn create_soon(&self, log: &Rc<Log>) {
        if !log.listed.uncreated.replace(true) {
            self.uncreated.borrow_mut().push_back(Rc::downgrade(log));
            self.wake_maintenance();
        }
    }

    pub(super) fn on_snapshot(&self, covered_bytes: u64) {
        self.unsnapshotted_bytes.set(self.unsnapshotted_bytes.get() - covered_bytes);
    }

    pub(super) fn on_failed(&self, log: &Rc<Log>, cause: &io::Error) {
        let mut failed = self.failed.borrow_mut();
        if failed.is_empty() {
            tracing::error!("{cause}; partitions that cannot be written refuse appends until they can");
        }
        failed.push_back(Rc::downgrade(log));
        self.wake_maintenance();
    }
}
