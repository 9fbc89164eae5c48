//! What one shard keeps in one log dir: a journal, and the lists of logs that its background tasks work through.

mod drain;
mod record;
mod recover;
mod rounds;
mod syncing;
mod upkeep;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

pub use self::recover::Described;
use self::rounds::Rounds;
use super::checkpoint::Known;
use super::journal::Journal;
use super::tenancy::Serial;
use super::{Log, Resources, for_all, layout};
use crate::host::{Event, Instant, Signal};
use crate::model::{Map, ShardId};

pub struct Store {
    resources: Rc<Resources>,
    log_dir: PathBuf,
    shard: ShardId,
    journal: Journal,
    /// Logs with stored bytes that may not be synced.
    unsynced: RefCell<Vec<Weak<Log>>>,
    /// Logs with stored bytes that their snapshots do not cover.
    unsnapshotted: RefCell<Vec<Weak<Log>>>,
    unsnapshotted_bytes: Cell<u64>,
    failed: RefCell<VecDeque<Weak<Log>>>,
    sync_due: Cell<Option<Instant>>,
    /// About what the disk has been given since a sync last began.
    unflushed_bytes: Cell<u64>,
    /// Counts up for as long as the store runs.
    stored_bytes: Cell<u64>,
    last_stored: RefCell<Weak<Log>>,
    /// Something has been synced that the checkpoint on disk does not show.
    checkpoint_is_stale: Cell<bool>,
    /// The logs that have folders.
    roster: RefCell<Map<Serial, Weak<Log>>>,
    roster_due: Cell<Option<Instant>>,
    recording: Rounds,
    /// The laps before it are synced in their segments.
    first_undrained_lap: Cell<u64>,
    /// The same, as the checkpoint on disk has it.
    first_replayed_lap: Cell<u64>,
    /// A log that leaves is waiting for this lap to be drained.
    urgent_lap: Cell<Option<u64>>,
    draining: Rounds,
    sync_work: Signal,
    upkeep_work: Signal,
    stopping: Cell<bool>,
    tasks: Cell<usize>,
    task_ended: Event,
}

pub(super) fn stopping() -> io::Error {
    io::Error::other("the node is stopping")
}

/// A simulated kill drops the store's tasks. The journal and its undrained logs would then keep each other alive.
#[cfg(test)]
struct Kill<'a>(&'a Journal);

#[cfg(test)]
impl Drop for Kill<'_> {
    fn drop(&mut self) {
        self.0.forget_logs();
    }
}

impl Store {
    pub fn new(resources: &Rc<Resources>, log_dir: &Path, shard: ShardId) -> Rc<Self> {
        let limits = &resources.limits;
        let folder = layout::journal_folder(log_dir, shard);
        Rc::new(Self {
            journal: Journal::new(&resources.host, folder, limits.journal_file_bytes, limits.journal_files),
            resources: resources.clone(),
            log_dir: log_dir.to_owned(),
            shard,
            unsynced: RefCell::default(),
            unsnapshotted: RefCell::default(),
            unsnapshotted_bytes: Cell::new(0),
            failed: RefCell::default(),
            sync_due: Cell::new(None),
            unflushed_bytes: Cell::new(0),
            stored_bytes: Cell::new(0),
            last_stored: RefCell::default(),
            checkpoint_is_stale: Cell::new(false),
            roster: RefCell::default(),
            roster_due: Cell::new(None),
            recording: Rounds::default(),
            first_undrained_lap: Cell::new(0),
            first_replayed_lap: Cell::new(0),
            urgent_lap: Cell::new(None),
            draining: Rounds::default(),
            sync_work: Signal::default(),
            upkeep_work: Signal::default(),
            stopping: Cell::new(false),
            tasks: Cell::new(0),
            task_ended: Event::default(),
        })
    }

    /// Begins a new journal. Every journal of the log dir must have been recovered.
    pub async fn start(self: &Rc<Self>) -> io::Result<()> {
        // A roster without a checkpoint would be taken for a loss.
        self.begin_journal(self.unsnapshotted_logs().iter().map(|log| log.known()).collect()).await?;
        self.hasten_roster();
        self.record().await?;
        self.spawn(async |store| store.journal.run(store).await);
        self.spawn(Self::keep_synced);
        self.spawn(Self::keep_tidy);
        Ok(())
    }

    /// Its new salt disowns whatever files the journal has.
    async fn begin_journal(&self, logs: Vec<Known>) -> io::Result<()> {
        self.resources.host.ensure_folder(&self.log_dir.join(layout::JOURNALS)).await?;
        self.resources.host.ensure_folder(&layout::journal_folder(&self.log_dir, self.shard)).await?;
        self.write_checkpoint(0, logs).await
    }

    fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Self) + 'static) {
        let store = self.clone();
        self.tasks.set(self.tasks.get() + 1);
        self.resources.host.spawn(async move {
            #[cfg(test)]
            let kill = Kill(&store.journal);
            task(&store).await;
            #[cfg(test)]
            std::mem::forget(kill);
            store.tasks.set(store.tasks.get() - 1);
            store.task_ended.notify();
        });
    }

    /// Stores and syncs `logs`, which are all of the store's and take no more appends, and retires the journal.
    /// After an error the journal is synced and stays, for the next start to replay.
    pub async fn stop(&self, logs: Vec<Rc<Log>>) -> io::Result<()> {
        self.stopping.set(true);
        self.journal.set_stuck(true);
        self.sync_work.raise();
        self.upkeep_work.raise();
        self.task_ended.until(|| self.tasks.get() == 0).await;
        self.sync_all().await;
        let close = async {
            for_all(&logs, async |log| log.close().await).await?;
            self.first_undrained_lap.set(u64::MAX);
            self.checkpoint_is_stale.set(true);
            self.hasten_roster();
            self.record().await
        };
        self.draining.run(close).await
    }

    pub fn log_dir(&self) -> &Path {
        &self.log_dir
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

    pub(super) fn wake_upkeep(&self) {
        self.upkeep_work.raise();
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
            self.wake_upkeep();
        }
        self.last_stored.replace(Rc::downgrade(log));
        self.stored_bytes.update(|sum| sum + bytes);
        self.on_disk_write(bytes);
        self.sync_within(log.sync_delay());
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
        self.wake_upkeep();
    }
}
