//! Tests storage on its own in the simulator. The tests act as the logs' owner.

mod groups;
mod losses;
mod model;
mod moves;
mod page_cache;
mod random;
mod truncation;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use super::*;
use crate::config::TopicConfig;
use crate::host::{LogDirHealth, Priority};
use crate::model::{LeaderEpoch, Offset, PartitionId, ProducerEpoch, ProducerId, Sequence, ShardId, Timestamp, Uuid};
use crate::protocol::record::{self, BatchBuilder, BatchHeader, BatchProducer, CheckedBatch};
use crate::replica::producer_state::{AppendDecision, ProducerTable};
use crate::testing::sim::{Machine, Process, World};

const SECOND: Duration = Duration::from_secs(1);
/// The size of a value that goes through the journal, and of one that bypasses it.
const SMALL: usize = 10;
const LARGE: usize = 2000;

/// A log listener that tracks producers and counts its callbacks.
struct TestListener {
    producers: RefCell<ProducerTable>,
    replayed: Cell<usize>,
    corruption_reports: Cell<usize>,
}

impl LogListener for TestListener {
    fn snapshot(&self) -> Vec<u8> {
        self.producers.borrow().snapshot()
    }

    fn restore(&self, snapshot: &[u8]) -> bool {
        self.producers.borrow_mut().restore(snapshot)
    }

    fn replay(&self, batch: &[u8], _: Offset) -> Option<AbortedTxn> {
        let batch = BatchHeader::view(batch).unwrap();
        self.replayed.update(|count| count + 1);
        if let Some(producer) = batch.producer() {
            self.producers.borrow_mut().replay(producer, batch.base_offset(), Timestamp(0));
        }
        None
    }

    fn first_unstable(&self) -> Option<Offset> {
        None
    }

    fn truncate(&self, end: Offset) -> bool {
        self.producers.borrow_mut().truncate(end)
    }

    fn clear(&self) {
        self.producers.borrow_mut().clear();
    }

    fn on_written(&self, end: Offset, _: usize) {
        self.producers.borrow_mut().on_written(end);
    }

    fn on_rolled_back(&self) {
        self.producers.borrow_mut().roll_back();
    }

    fn on_repaired(&self) {}

    fn on_corruption(&self) {
        self.corruption_reports.update(|count| count + 1);
    }
}

fn id(index: i32) -> PartitionId {
    PartitionId { topic: Uuid([7; 16]), index }
}

fn log_dir_paths() -> Vec<PathBuf> {
    vec!["/a".into(), "/b".into()]
}

/// Three large batches fill a segment.
fn config(settings: &[(&str, &str)]) -> Rc<TopicConfig> {
    let usual = [("internal.segment.bytes", "7000"), ("retention.ms", "-1"), ("file.delete.delay.ms", "0")];
    Rc::new(TopicConfig::default().with_overrides(usual.iter().chain(settings).copied()).unwrap())
}

fn spec(index: i32, config: Rc<TopicConfig>) -> (LogSpec, Rc<TestListener>) {
    let producers = RefCell::new(ProducerTable::new(&Budget::new(100)));
    let listener = Rc::new(TestListener { producers, replayed: Cell::new(0), corruption_reports: Cell::new(0) });
    let (topic, leader_epoch) = ("t".parse().unwrap(), LeaderEpoch(i32::MAX));
    (LogSpec { id: id(index), topic, config, leader_epoch, listener: listener.clone() }, listener)
}

fn limits() -> Limits {
    Limits {
        aborts_per_page: 4,
        direct_bytes: LARGE,
        chunk_bytes: 3000,
        journal_file_bytes: 64 << 10,
        journal_files: 4,
        journal_age: 5 * SECOND,
        unsnapshotted_bytes: 60_000,
        recent_cache_bytes: 40_000,
        memory_bytes: 400_000,
        backlog_cache_bytes: 100_000,
        index_cache_bytes: 10_000,
        cleaner_bytes: 1 << 16,
        transfer_bytes: 1 << 20,
        open_files: 4,
        grouped_logs_min: 2,
    }
}

#[derive(Clone)]
struct Replica {
    log: Rc<Log>,
    listener: Rc<TestListener>,
    host: Host,
    /// The indexes of its core and its log dir.
    location: (usize, usize),
}

impl Replica {
    fn append(&self, batch: CheckedBatch, epoch: LeaderEpoch) -> Offset {
        if let Some(producer) = batch.producer() {
            self.listener.producers.borrow_mut().on_appended(producer, self.log.log_end_offset(), Timestamp(0));
        }
        self.log.append(batch, epoch, false)
    }

    /// Writes one batch for each byte of `tags`, with a value that repeats the byte. Each batch's sequence equals its
    /// offset.
    async fn write(&self, tags: &str, size: usize) {
        for tag in tags.bytes() {
            let mut batch = BatchBuilder::default();
            batch.producer(ProducerId(1), ProducerEpoch(0), Sequence(self.log.log_end_offset().0 as i32));
            batch.record(self.host.wall_time(), Some(b"k"), Some(&vec![tag; size]));
            self.append(CheckedBatch::copied(batch.build()).unwrap(), LeaderEpoch(0));
        }
        self.wait_until_written().await;
    }

    async fn wait_until_written(&self) {
        while self.log.written() < self.log.log_end_offset() {
            self.host.sleep(Duration::from_millis(1)).await;
        }
    }

    fn commit(&self, offset: Offset) {
        self.log.commit(offset);
        self.listener.producers.borrow_mut().on_committed(offset);
    }

    async fn compact(&self) -> Result<(), ReadError> {
        let pinned = self.listener.producers.borrow().last_batches().collect();
        self.log.compact(pinned, Priority::Normal).await
    }

    async fn read(&self, from: Offset) -> Result<Vec<u8>, ReadError> {
        let mut cursor = ReadCursor::new(from, self.log.written(), usize::MAX, true);
        self.log.read(&mut cursor).await?;
        Ok(cursor.parts.iter().flat_map(|part| part.iter().copied()).collect())
    }

    /// The first byte of each value.
    async fn tags(&self) -> String {
        let values = record::values(&self.read(self.log.log_start_offset()).await.unwrap());
        values.iter().map(|(_, value)| char::from(value.first().copied().unwrap_or(b'-'))).collect()
    }

    /// Whether the listener has `batch` as its producer's last batch, at offset `base`.
    fn ends_with(&self, batch: BatchProducer, base: Offset) -> bool {
        let validate = |batch| self.listener.producers.borrow().validate(batch, self.log.log_end_offset(), None);
        let next = BatchProducer { first: batch.last.plus(1), last: batch.last.plus(1), ..batch };
        matches!(validate(batch), Ok(AppendDecision::Duplicate(at, _)) if at == base)
            && validate(next) == Ok(AppendDecision::Append)
    }

    /// Whether the producer state matches the last batch from [`Self::write`].
    fn has_producer_state(&self) -> bool {
        let last = Sequence(self.log.log_end_offset().0 as i32 - 1);
        let batch =
            BatchProducer { id: ProducerId(1), epoch: ProducerEpoch(0), first: last, last, is_transactional: false };
        self.ends_with(batch, Offset(last.0.into()))
    }
}

/// The storage of one process.
struct Node {
    host: Host,
    /// By core, and then by log dir.
    log_dirs: Vec<Vec<Rc<LogDir>>>,
    replicas: RefCell<Vec<Replica>>,
}

impl Node {
    /// Partition `n` uses `configs[n]`, and is on core `n % cores`. If it has no directory yet, it goes in the first
    /// log dir.
    async fn start(
        process: &Process,
        cores: u16,
        configs: &[Rc<TopicConfig>],
        on_loss: impl AsyncFn(Loss) -> bool,
    ) -> Result<Self, RecoveryError> {
        let (host, limits, dirs) = (process.host(), limits(), log_dir_paths());
        for dir in &dirs {
            host.ensure_dir(dir).await?;
        }
        let (health, owners) = (LogDirHealth::new(&dirs, &dirs[0]), PartitionOwners::new(cores, Default::default()));
        sweep_log_dirs(&host, &health, &owners, Duration::ZERO, |_, _, _| DirStatus::Exists).await.unwrap();
        let log_dir = |resources: &Rc<Resources>, core| {
            dirs.iter().map(|dir| LogDir::new(resources, dir, ShardId(core))).collect()
        };
        let log_dirs = || {
            (0..cores)
                .map(|core| log_dir(&Resources::new(&process.host(), limits, &owners), core))
                .collect::<Vec<Vec<_>>>()
        };
        let describe = |id: PartitionId| LogStatus::Exists(spec(id.index, configs[id.index as usize].clone()).0);
        let retained = RefCell::new(BTreeMap::new());
        let recover = async |(at, log_dir): (usize, Rc<LogDir>)| {
            let journal = log_dir.recover_journals(cores, &dirs, describe, &on_loss).await?;
            retained.borrow_mut().extend(journal.map(|journal| ((at / dirs.len(), at % dirs.len()), journal)));
            Ok::<_, RecoveryError>(())
        };
        for_each_concurrent(log_dirs().into_iter().flatten().enumerate(), recover).await?;
        let retained = retained.into_inner();

        let node = Self { host, log_dirs: log_dirs(), replicas: RefCell::default() };
        let elsewhere = node.log_dirs[0][1].subdirs().await?;
        let (mut specs, mut listeners) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (index, config) in configs.iter().enumerate() {
            let location = (index % usize::from(cores), usize::from(elsewhere.contains(&format!("t-{index}"))));
            let (spec, listener) = spec(index as i32, config.clone());
            let retainer = retained.iter().find(|(_, journal)| journal.has_entries_of(spec.id));
            specs.entry(retainer.map_or(location, |(location, _)| *location)).or_default().push(spec);
            listeners.push(listener);
        }
        retained.into_iter().for_each(|((core, dir), journal)| node.log_dirs[core][dir].retain_journal(journal));
        for (location, specs) in specs {
            for log in node.log_dirs[location.0][location.1].open_logs(specs, &on_loss).await? {
                let listener = listeners[log.id().index as usize].clone();
                node.replicas.borrow_mut().push(Replica { log, listener, host: node.host.clone(), location });
            }
        }
        node.replicas.borrow_mut().sort_by_key(|replica| replica.log.id());
        for log_dir in node.log_dirs.iter().flatten() {
            log_dir.start().await?;
        }
        Ok(node)
    }

    fn replica(&self, index: usize) -> Replica {
        self.replicas.borrow()[index].clone()
    }

    fn replace_replica(&self, index: usize, replica: Replica) -> Replica {
        self.replicas.borrow_mut()[index] = replica.clone();
        replica
    }

    /// The log must have been released.
    async fn adopt(&self, index: usize, core: usize) -> Result<Replica, RecoveryError> {
        let former = self.replica(index);
        let ((spec, listener), location) = (spec(index as i32, former.log.config()), (core, former.location.1));
        let log = self.log_dirs[location.0][location.1].adopt(spec).await?;
        Ok(self.replace_replica(index, Replica { log, listener, location, ..former }))
    }

    fn recreate(&self, index: usize, location: (usize, usize)) -> Replica {
        let former = self.replica(index);
        let (spec, listener) = spec(index as i32, former.log.config());
        self.replace_replica(
            index,
            Replica { log: Log::empty(&self.log_dirs[location.0][location.1], spec), listener, location, ..former },
        )
    }

    async fn stop(&self) -> io::Result<()> {
        for log_dir in self.log_dirs.iter().flatten() {
            let logs =
                self.replicas.borrow().iter().map(|it| it.log.clone()).filter(|log| log.is_in(log_dir)).collect();
            log_dir.shutdown(logs).await?;
        }
        Ok(())
    }
}

/// A machine on which a test restarts a node repeatedly.
struct Fixture {
    machine: Machine,
    configs: Vec<Rc<TopicConfig>>,
    cores: Cell<u16>,
    losses: RefCell<Vec<Loss>>,
}

impl Fixture {
    /// Cuts the power, then starts a node. The loss hook records each loss and returns `hook_result`.
    async fn try_start(&self, hook_result: bool) -> Result<Node, RecoveryError> {
        self.machine.cut_power();
        let on_loss = async |loss| {
            self.losses.borrow_mut().extend(Some(loss).filter(|loss| !matches!(loss, Loss::Tail(_))));
            hook_result
        };
        Node::start(&self.machine.boot(), self.cores.get(), &self.configs, on_loss).await
    }

    async fn start(&self) -> Node {
        let node = self.try_start(false).await.unwrap();
        assert_eq!(self.losses.take(), []);
        node
    }

    fn files(&self, suffix: &str) -> Vec<PathBuf> {
        self.machine.paths().into_iter().filter(|path| path.to_string_lossy().ends_with(suffix)).collect()
    }
}

fn scenario(partitions: usize, settings: &[(&str, &str)], test: impl AsyncFnOnce(&Fixture, Node)) {
    let world = World::new(1);
    let (machine, configs) = (world.machine("node"), vec![config(settings); partitions]);
    let fixture = Fixture { machine, configs, cores: Cell::new(2), losses: RefCell::default() };
    world.run(async { test(&fixture, fixture.start().await).await });
}
