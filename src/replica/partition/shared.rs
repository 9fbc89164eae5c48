//! State shared by the partitions of one shard.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use crate::host::{Budget, Event, Host, LocalFuture, RateLimitedLog, Signal};
use crate::metrics::{self, StateKind};
use crate::model::{LeaderEpoch, PartitionId, Set};
use crate::replica::producer_state::SequenceError;

/// How many logs are truncated, trimmed or fsynced concurrently. A failover may request this for thousands of logs.
const LOG_TASKS_MAX: usize = 16;
const WARN_INTERVAL: Duration = Duration::from_secs(10);

pub struct PartitionShared {
    host: Host,
    pub producer_entries: Budget,
    warnings: RateLimitedLog,
    /// Repaired partitions, with the leader epochs under which their writes failed. Each appears at most once.
    epochs_to_bump: RefCell<VecDeque<(PartitionId, LeaderEpoch)>>,
    repaired: Signal,
    /// Partitions in which corruption has been found since the last call to `next_corrupt`.
    corrupt: RefCell<Set<PartitionId>>,
    corruption_found: Signal,
    /// The partitions that have had traffic since the last call to `take_active`. Each opening of a log adds one at most.
    active: RefCell<Vec<PartitionId>>,
    /// At most one task of each kind per partition.
    log_tasks: RefCell<VecDeque<LocalFuture<'static, ()>>>,
    workers: Cell<usize>,
    worker_ended: Event,
}

impl PartitionShared {
    pub fn new(host: &Host, producer_entries: Budget) -> Rc<Self> {
        Rc::new(Self {
            host: host.clone(),
            producer_entries,
            warnings: RateLimitedLog::every(WARN_INTERVAL),
            epochs_to_bump: RefCell::default(),
            repaired: Signal::default(),
            corrupt: RefCell::default(),
            corruption_found: Signal::default(),
            active: RefCell::default(),
            log_tasks: RefCell::default(),
            workers: Cell::new(0),
            worker_ended: Event::default(),
        })
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn producer_tables_are_full(&self) -> bool {
        self.producer_entries.is_exhausted()
    }

    pub(super) fn on_producer_refused(&self) {
        metrics::with(|meters| meters.on_state_refused(StateKind::Producers));
        self.warnings.warn(&self.host, format_args!("a new producer is refused: {}", SequenceError::TableFull));
    }

    pub(super) fn request_epoch_bump(&self, partition: PartitionId, epoch: LeaderEpoch) {
        self.epochs_to_bump.borrow_mut().push_back((partition, epoch));
        self.repaired.notify();
    }

    /// Waits for partitions that need a new leader epoch before they accept appends again. Returns up to `limit` of
    /// them.
    pub async fn next_epochs_to_bump(&self, limit: usize) -> Vec<(PartitionId, LeaderEpoch)> {
        while self.epochs_to_bump.borrow().is_empty() {
            self.repaired.wait().await;
        }
        let mut queue = self.epochs_to_bump.borrow_mut();
        std::iter::from_fn(|| queue.pop_front()).take(limit).collect()
    }

    pub(super) fn on_corruption(&self, partition: PartitionId) {
        self.corrupt.borrow_mut().insert(partition);
        self.corruption_found.notify();
    }

    pub async fn next_corrupt(&self) -> Set<PartitionId> {
        while self.corrupt.borrow().is_empty() {
            self.corruption_found.wait().await;
        }
        self.corrupt.take()
    }

    #[cold]
    pub(super) fn on_active(&self, partition: PartitionId) {
        self.active.borrow_mut().push(partition);
    }

    pub fn take_active(&self) -> Vec<PartitionId> {
        self.active.take()
    }

    /// Queues a task that works on a log's files. Once started, it runs to completion.
    pub fn spawn_log_task(self: &Rc<Self>, task: impl Future<Output = ()> + 'static) {
        self.log_tasks.borrow_mut().push_back(Box::pin(task));
        if self.workers.get() < LOG_TASKS_MAX {
            self.workers.update(|workers| workers + 1);
            self.host.spawn(self.clone().run_worker());
        }
    }

    async fn run_worker(self: Rc<Self>) {
        let next = || self.log_tasks.borrow_mut().pop_front();
        while let Some(task) = next() {
            task.await;
        }
        self.workers.update(|workers| workers - 1);
        self.worker_ended.notify();
    }

    pub async fn wait_for_log_tasks(&self) {
        self.worker_ended.until(|| self.workers.get() == 0).await;
    }
}
