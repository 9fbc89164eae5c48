//! Storage by itself on the simulator, with the owner's part played by the test.

mod hot;
mod losses;
mod model;
mod moves;
mod random;
mod truncation;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use super::*;
use crate::config::TopicConfig;
use crate::host::Haste;
use crate::model::{LeaderEpoch, Offset, PartitionId, ProducerEpoch, ProducerId, Sequence, ShardId, Timestamp, Uuid};
use crate::protocol::record::{self, BatchBuilder, BatchHeader, BatchProducer, CheckedBatch};
use crate::replica::producer_state::{ProducerTable, Verdict};
use crate::testing::sim::{Machine, Process, World};

const SECOND: Duration = Duration::from_secs(1);
/// The size of a value that goes through the journal, and of one that does not.
const SMALL: usize = 10;
const LARGE: usize = 2000;

/// A ledger of producers, which counts what it is told.
struct Keeper {
    producers: RefCell<ProducerTable>,
    replayed: Cell<usize>,
    damage_reports: Cell<usize>,
}

impl Ledger for Keeper {
    fn snapshot(&self) -> Vec<u8> {
        self.producers.borrow().snapshot()
    }

    fn restore(&self, snapshot: &[u8]) -> bool {
        self.producers.borrow_mut().restore(snapshot)
    }

    fn replay(&self, batch: &[u8], _: Offset) -> Option<Aborted> {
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

    fn cut(&self, end: Offset) -> bool {
        self.producers.borrow_mut().cut(end)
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

    fn on_damage(&self) {
        self.damage_reports.update(|count| count + 1);
    }
}

fn id(index: i32) -> PartitionId {
    PartitionId { topic: Uuid([7; 16]), index }
}

fn log_dirs() -> Vec<PathBuf> {
    vec!["/a".into(), "/b".into()]
}

/// Three large batches fill a segment.
fn config(settings: &[(&str, &str)]) -> Rc<TopicConfig> {
    let usual = [("internal.segment.bytes", "7000"), ("retention.ms", "-1"), ("file.delete.delay.ms", "0")];
    Rc::new(TopicConfig::default().with_overrides(usual.iter().chain(settings).copied()).unwrap())
}

fn spec(index: i32, config: Rc<TopicConfig>) -> (LogSpec, Rc<Keeper>) {
    let producers = RefCell::new(ProducerTable::new(&Budget::new(100)));
    let keeper = Rc::new(Keeper { producers, replayed: Cell::new(0), damage_reports: Cell::new(0) });
    let (topic, leader_epoch) = ("t".parse().unwrap(), LeaderEpoch(i32::MAX));
    (LogSpec { id: id(index), topic, config, leader_epoch, ledger: keeper.clone() }, keeper)
}

fn limits() -> Limits {
    Limits {
        aborts_per_page: 4,
        direct_bytes: LARGE,
        run_bytes: 3000,
        journal_file_bytes: 64 << 10,
        journal_files: 4,
        journal_age: 5 * SECOND,
        unsnapshotted_bytes: 60_000,
        recent_cache_bytes: 40_000,
        backlog_cache_bytes: 100_000,
        index_cache_bytes: 10_000,
        cleaner_bytes: 1 << 16,
        transfer_bytes: 1 << 20,
        open_files: 4,
        tenancy: Tenancy::default(),
    }
}

#[derive(Clone)]
struct Replica {
    log: Rc<Log>,
    keeper: Rc<Keeper>,
    host: Host,
    /// Its core, and which of the log dirs it is in.
    place: (usize, usize),
}

impl Replica {
    fn append(&self, batch: CheckedBatch, epoch: LeaderEpoch) -> Offset {
        if let Some(producer) = batch.producer() {
            self.keeper.producers.borrow_mut().on_appended(producer, self.log.end(), Timestamp(0));
        }
        self.log.append(batch, epoch, false)
    }

    /// Writes one batch for each byte of `tags`, whose value repeats it. Their sequences are their offsets.
    async fn write(&self, tags: &str, size: usize) {
        for tag in tags.bytes() {
            let mut batch = BatchBuilder::default();
            batch.producer(ProducerId(1), ProducerEpoch(0), Sequence(self.log.end().0 as i32));
            batch.record(self.host.wall_time(), Some(b"k"), Some(&vec![tag; size]));
            self.append(CheckedBatch::copied(batch.build()).unwrap(), LeaderEpoch(0));
        }
        self.settle().await;
    }

    async fn settle(&self) {
        while self.log.written() < self.log.end() {
            self.host.sleep(Duration::from_millis(1)).await;
        }
    }

    fn commit(&self, offset: Offset) {
        self.log.commit(offset);
        self.keeper.producers.borrow_mut().on_committed(offset);
    }

    async fn compact(&self) -> Result<(), ReadError> {
        let pinned = self.keeper.producers.borrow().last_batches().collect();
        self.log.compact(pinned, Haste::Hurried).await
    }

    async fn read(&self, from: Offset) -> Result<Vec<u8>, ReadError> {
        let mut reading = Reading::new(from, self.log.written(), usize::MAX, true);
        self.log.read(&mut reading).await?;
        Ok(reading.parts.iter().flat_map(|part| part.iter().copied()).collect())
    }

    /// The first byte of each value.
    async fn tags(&self) -> String {
        let values = record::values(&self.read(self.log.start()).await.unwrap());
        values.iter().map(|(_, value)| char::from(value.first().copied().unwrap_or(b'-'))).collect()
    }

    /// Whether the ledger takes `batch` for the last of its producer, and has it at `base`.
    fn ends_with(&self, batch: BatchProducer, base: Offset) -> bool {
        let judge = |batch| self.keeper.producers.borrow().judge(batch, self.log.end(), None);
        let next = BatchProducer { first: batch.last.plus(1), last: batch.last.plus(1), ..batch };
        matches!(judge(batch), Ok(Verdict::Duplicate(at, _)) if at == base) && judge(next) == Ok(Verdict::Append)
    }

    /// For what [`Self::write`] has written.
    fn knows_its_producer(&self) -> bool {
        let last = Sequence(self.log.end().0 as i32 - 1);
        let batch =
            BatchProducer { id: ProducerId(1), epoch: ProducerEpoch(0), first: last, last, is_transactional: false };
        self.ends_with(batch, Offset(last.0.into()))
    }
}

/// The storage of one process.
struct Node {
    host: Host,
    /// By core, and then by log dir.
    stores: Vec<Vec<Rc<Store>>>,
    replicas: RefCell<Vec<Replica>>,
}

impl Node {
    /// Partition `n` has `configs[n]`, and is on core `n` modulo `cores`. If it has no folder it is in the first log dir.
    async fn start(
        process: &Process,
        cores: u16,
        configs: &[Rc<TopicConfig>],
        on_loss: impl AsyncFn(Loss) -> bool,
    ) -> Result<Self, RecoveryError> {
        let (host, limits, dirs) = (process.host(), limits(), log_dirs());
        for dir in &dirs {
            host.ensure_folder(dir).await?;
        }
        survey(&host, &dirs, Duration::ZERO, |_, _, _| Owner::Exists).await.unwrap();
        let store = |resources: &Rc<Resources>, core| {
            dirs.iter().map(|dir| Store::new(resources, dir, ShardId(core))).collect()
        };
        let stores = || {
            (0..cores)
                .map(|core| store(&Resources::new(&process.host(), limits.clone()), core))
                .collect::<Vec<Vec<_>>>()
        };
        let describe = |id: PartitionId| Described::Exists(spec(id.index, configs[id.index as usize].clone()).0);
        let recover = async |store: Rc<Store>| store.recover_journals(cores, &dirs, describe, &on_loss).await;
        for_all(stores().into_iter().flatten(), recover).await?;

        let node = Self { host, stores: stores(), replicas: RefCell::default() };
        let elsewhere = node.stores[0][1].folders().await?;
        for (index, config) in configs.iter().enumerate() {
            let place = (index % usize::from(cores), usize::from(elsewhere.contains(&format!("t-{index}"))));
            let (spec, keeper) = spec(index as i32, config.clone());
            let log = node.stores[place.0][place.1].open_logs(vec![spec], &on_loss).await?.remove(0);
            node.replicas.borrow_mut().push(Replica { log, keeper, host: node.host.clone(), place });
        }
        for store in node.stores.iter().flatten() {
            store.start().await?;
        }
        Ok(node)
    }

    fn replica(&self, index: usize) -> Replica {
        self.replicas.borrow()[index].clone()
    }

    fn place(&self, index: usize, replica: Replica) -> Replica {
        self.replicas.borrow_mut()[index] = replica.clone();
        replica
    }

    /// The log must have been released.
    async fn adopt(&self, index: usize, core: usize) -> Result<Replica, RecoveryError> {
        let former = self.replica(index);
        let ((spec, keeper), place) = (spec(index as i32, former.log.config()), (core, former.place.1));
        let log = self.stores[place.0][place.1].adopt(spec).await?;
        Ok(self.place(index, Replica { log, keeper, place, ..former }))
    }

    fn begin_anew(&self, index: usize, place: (usize, usize)) -> Replica {
        let former = self.replica(index);
        let (spec, keeper) = spec(index as i32, former.log.config());
        self.place(index, Replica { log: Log::empty(&self.stores[place.0][place.1], spec), keeper, place, ..former })
    }

    async fn stop(&self) -> io::Result<()> {
        for store in self.stores.iter().flatten() {
            let logs = self.replicas.borrow().iter().map(|it| it.log.clone()).filter(|log| log.is_in(store)).collect();
            store.stop(logs).await?;
        }
        Ok(())
    }
}

/// A machine on which a story starts one node after another.
struct Stage {
    machine: Machine,
    configs: Vec<Rc<TopicConfig>>,
    cores: Cell<u16>,
    losses: RefCell<Vec<Loss>>,
}

impl Stage {
    /// Cuts the power first. The hook notes each loss, and gives `answer`.
    async fn try_start(&self, answer: bool) -> Result<Node, RecoveryError> {
        self.machine.cut_power();
        let on_loss = async |loss| {
            self.losses.borrow_mut().extend(Some(loss).filter(|loss| !matches!(loss, Loss::Tail(_))));
            answer
        };
        Node::start(&self.machine.boot(), self.cores.get(), &self.configs, on_loss).await
    }

    async fn start(&self) -> Node {
        let node = self.try_start(false).await.unwrap();
        assert_eq!(self.losses.take(), []);
        node
    }

    fn files(&self, ending: &str) -> Vec<PathBuf> {
        self.machine.paths().into_iter().filter(|path| path.to_string_lossy().ends_with(ending)).collect()
    }
}

fn story(partitions: usize, settings: &[(&str, &str)], tell: impl AsyncFnOnce(&Stage, Node)) {
    let world = World::new(1);
    let (machine, configs) = (world.machine("node"), vec![config(settings); partitions]);
    let stage = Stage { machine, configs, cores: Cell::new(2), losses: RefCell::default() };
    world.run(async { tell(&stage, stage.start().await).await });
}
