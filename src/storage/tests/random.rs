//! Runs every log operation at random and concurrently, interrupted by crashes and power loss.

use futures_lite::future::{or, zip};
use futures_util::future::join_all;

use super::model::{Model, ModelBatch, ModelRecord};
use super::*;
use crate::host::Event;
use crate::testing::sim::for_seeds;

const ROUNDS: usize = 12;
const SETTINGS: [&[(&str, &str)]; 4] = [
    &[],
    &[("cleanup.policy", "compact"), ("delete.retention.ms", "0"), ("min.cleanable.dirty.ratio", "0")],
    &[("retention.bytes", "10000")],
    &[("flush.messages", "1"), ("cleanup.policy", "compact,delete"), ("retention.bytes", "20000")],
];

/// The owner of one partition for the lifetime of one process.
struct LogDriver<'a> {
    world: &'a World,
    node: &'a Node,
    index: usize,
    model: &'a RefCell<Model>,
}

fn below(world: &World, bound: u64) -> u64 {
    world.random() % bound
}

/// Sleeps for microseconds to seconds, so that it can end in the middle of any operation.
async fn pause(world: &World, longest: u64) {
    world.host().sleep(Duration::from_micros(below(world, 1 << below(world, longest + 1)))).await;
}

impl LogDriver<'_> {
    fn replica(&self) -> Replica {
        self.node.replica(self.index)
    }

    fn between(&self, low: Offset, high: Offset) -> Offset {
        low + below(self.world, (high - low + 1) as u64) as i64
    }

    fn core(&self) -> usize {
        below(self.world, self.node.log_dirs.len() as u64) as usize
    }

    async fn step(&self) {
        self.await_repair().await;
        let (step, Replica { log, location, .. }) = (below(self.world, 100), self.replica());
        let offsets = [log.log_start_offset(), log.synced(), log.written(), log.log_end_offset()].map(|it| it.0);
        tracing::info!("step {step} of t-{} at {location:?}; start, synced, written, end: {offsets:?}", self.index);
        drop(log);
        match step {
            0..45 => (0..=below(self.world, 4)).for_each(|_| self.append()),
            45..63 => self.commit(),
            63..75 => self.truncate(false).await,
            75..78 => self.truncate(true).await,
            78..80 => self.restart().await,
            80..84 => self.follow_start().await,
            84..88 => self.change_core().await,
            88..89 => self.delete_and_recreate(),
            89..94 => self.check().await,
            _ => pause(self.world, 23).await,
        }
        pause(self.world, 11).await;
        self.note_progress();
    }

    fn note_progress(&self) {
        let (log, mut model) = (self.replica().log, self.model.borrow_mut());
        model.written = log.written();
        model.is_unwritten &= log.written() == Offset(0);
        let synced = if log.config().flush_messages == 1 { log.written() } else { log.recovery_point().synced.offset };
        model.synced = model.synced.max(synced);
    }

    /// Until the repair, a crash may bring back batches that a failed write rolled back.
    async fn await_repair(&self) {
        self.await_writable().await;
        let log = self.replica().log;
        if log.log_end_offset() < self.model.borrow().end() {
            self.model.borrow_mut().truncate(log.log_end_offset());
        }
    }

    fn append(&self) {
        let (world, mut model) = (self.world, self.model.borrow_mut());
        let (base, id, mut builder) = (model.end(), ProducerId(below(world, 4) as i64), BatchBuilder::default());
        if id.0 < 3 {
            builder.producer(
                id,
                ProducerEpoch(0),
                model.last_of(id).map_or(Sequence(0), |(last, _)| last.last.plus(1)),
            );
        }
        let entry = |n| ModelRecord {
            offset: base + n,
            key: below(world, 12) as u8,
            value: Some(world.random()).filter(|it| it % 5 > 0),
        };
        let entries: Vec<_> = (0..below(world, 4) as i64).map(entry).collect();
        for entry in &entries {
            let value = entry.value.map(|value| value.to_be_bytes().repeat([1, 1, 40, LARGE / 8][value as usize % 4]));
            builder.record(self.node.host.wall_time(), Some(&[entry.key]), value.as_deref());
        }
        let batch =
            if entries.is_empty() { CheckedBatch::filler(3) } else { CheckedBatch::copied(builder.build()).unwrap() };
        model.epoch.0 += i32::from(below(world, 8) == 0);
        let epoch = model.epoch;
        model.batches.push(ModelBatch {
            base,
            next: base + batch.offset_count(),
            epoch,
            producer: batch.producer(),
            entries,
        });
        assert_eq!(self.replica().append(batch, epoch), base);
    }

    fn commit(&self) {
        let (replica, mut model) = (self.replica(), self.model.borrow_mut());
        model.committed = model.boundary(self.between(model.committed, replica.log.written()));
        model.replicated = self.between(model.replicated, model.committed);
        replica.commit(model.committed);
        replica.log.set_fully_replicated_offset(model.replicated);
    }

    async fn truncate(&self, may_be_unclean: bool) {
        let log = self.replica().log;
        let (end, expected, is_exact) = {
            let mut model = self.model.borrow_mut();
            let end = self.between(if may_be_unclean { Offset(0) } else { model.committed }, log.log_end_offset());
            // In a compaction gap, the last remaining batch may end lower.
            let is_exact = end >= model.committed || !model.is_compacted;
            let expected = model.boundary(end);
            model.lower_guarantees(if is_exact { expected } else { Offset(0) });
            if end < model.committed {
                model.unclean_below = model.committed;
            }
            // The offset may be before the first segment.
            model.restarting = may_be_unclean.then_some(end);
            (end, expected, is_exact)
        };
        while log.truncate(end).await.is_err() {
            self.await_writable().await;
        }
        let mut model = self.model.borrow_mut();
        let is_unwritten = model.is_unwritten;
        if model.end_truncation(&self.replica()) {
            model.is_unwritten = is_unwritten;
            return;
        }
        // A write that failed meanwhile may have rolled back more.
        assert!(
            log.log_end_offset() == expected
                || (log.log_end_offset() < expected && (!is_exact || log.log_end_offset() >= model.written))
        );
        model.truncate(log.log_end_offset());
        assert!(log.high_watermark() <= log.log_end_offset());
    }

    async fn await_writable(&self) {
        while !self.replica().log.is_writable() {
            self.node.host.sleep(SECOND / 10).await;
        }
    }

    async fn restart(&self) {
        let log = self.replica().log;
        let at = self.between(Offset(0), log.log_end_offset() + 50);
        self.model.borrow_mut().restarting = Some(at);
        while log.truncate_fully(at, at + 5).await.is_err() {
            self.await_writable().await;
        }
        self.model.borrow_mut().restart(at);
        assert_eq!(
            (log.log_start_offset(), log.log_end_offset(), log.high_watermark(), log.tombstones_gone_below()),
            (at, at, at, at + 5)
        );
    }

    async fn follow_start(&self) {
        let log = self.replica().log;
        let start = self.between(log.log_start_offset(), log.high_watermark());
        let was_lower = log.log_start_offset() < start;
        if log.delete_before(start).await.is_ok() && was_lower {
            self.model.borrow_mut().start = start;
        }
    }

    async fn change_core(&self) {
        let log = self.replica().log;
        while log.release().await.is_err() {
            self.node.host.sleep(SECOND / 10).await;
        }
        self.model.borrow_mut().truncate(log.log_end_offset());
        self.model.borrow_mut().synced = log.log_end_offset();
        while self.node.adopt(self.index, self.core()).await.is_err() {
            self.node.host.sleep(SECOND / 10).await;
        }
        assert_eq!(
            (self.replica().log.log_end_offset(), self.replica().log.high_watermark()),
            (log.log_end_offset(), log.high_watermark())
        );
    }

    fn delete_and_recreate(&self) {
        self.replica().log.delete();
        self.node.recreate(self.index, (self.core(), below(self.world, 2) as usize));
        let mut model = self.model.borrow_mut();
        model.restart(Offset(0));
        model.is_unwritten = true;
    }

    async fn check(&self) {
        let replica = self.replica();
        replica.wait_until_written().await;
        self.await_repair().await;
        loop {
            let start = replica.log.log_start_offset();
            match replica.read(start).await {
                // Retention ran during the read.
                _ if replica.log.log_start_offset() > start => {}
                bytes => return self.model.borrow().check(&replica, start, &bytes.unwrap()),
            }
        }
    }

    /// Reads and cleans the log concurrently with the owner's operations.
    async fn read_and_clean(&self, steps: &Steps) {
        loop {
            let left = steps.left.get();
            steps.taken.until(|| steps.left.get() < left).await;
            pause(self.world, 14).await;
            let replica = self.replica();
            let result = match below(self.world, 4) {
                0 => replica.log.enforce_retention().await,
                1 if replica.log.dirtiness().await.is_ok_and(|ratio| ratio.is_some()) => replica.compact().await,
                2 => replica.log.find_max_time(replica.log.high_watermark()).await.map(drop),
                _ => replica.read(self.between(replica.log.log_start_offset(), replica.log.written())).await.map(
                    |bytes| {
                        if Rc::ptr_eq(&replica.log, &self.replica().log) {
                            self.model.borrow().check_read(&bytes);
                        }
                    },
                ),
            };
            assert!(
                !matches!(result, Err(ReadError::Corrupt { .. })) && replica.log.first_corrupt_offset().is_none(),
                "{result:?}"
            );
        }
    }
}

struct Steps {
    left: Cell<u64>,
    taken: Event,
}

struct RandomRun<'a> {
    world: &'a World,
    machine: Machine,
    configs: Vec<Rc<TopicConfig>>,
    models: Vec<RefCell<Model>>,
    /// Whether the power has stayed on since the last completed startup.
    had_power: Cell<bool>,
    /// The logs' high watermarks at the last clean shutdown.
    committed: RefCell<Vec<Offset>>,
    checks: Cell<usize>,
}

impl RandomRun<'_> {
    /// Returns `None` if the process ends for lack of space.
    async fn start(&self, process: &Process) -> Option<Node> {
        let is_unwritten = |id: PartitionId| self.models[id.index as usize].borrow().is_unwritten;
        let on_loss = async |loss| match loss {
            Loss::Tail(_) => true,
            Loss::Log(id) | Loss::Missing(Some(id)) if is_unwritten(id) => true,
            _ => panic!("{loss:?} is reported"),
        };
        // A startup that crashes while logs change cores may lose state that only their manifests held.
        let committed = self.committed.take();
        let starts: Vec<_> = self.models.iter().map(|model| std::mem::take(&mut model.borrow_mut().start)).collect();
        let cores = 1 + below(self.world, 3) as u16;
        let is_full = below(self.world, 3) == 0;
        tracing::info!("start with {cores} cores; full: {is_full}; had power: {}", self.had_power.get());
        self.machine.set_capacity(is_full.then_some(0));
        let node = match Node::start(process, cores, &self.configs, &on_loss).await {
            // The first start needs space, and so does one that must finish a truncation.
            Err(RecoveryError::Io(error)) if error.kind() == std::io::ErrorKind::StorageFull => return None,
            started => started.unwrap(),
        };
        let (machine, space_is_freed) = (self.machine.clone(), node.host.sleep(SECOND * below(self.world, 3) as u32));
        node.host.spawn(async move {
            space_is_freed.await;
            machine.set_capacity(None);
        });
        let had_power = self.had_power.replace(true);
        for driver in self.drivers(&node) {
            let log = driver.replica().log;
            driver.model.borrow_mut().start = starts[driver.index];
            if driver.model.borrow().is_unwritten {
                driver.delete_and_recreate();
            } else {
                driver.model.borrow_mut().on_recovered(&driver.replica(), had_power);
                assert!(committed.get(driver.index).is_none_or(|&exact| exact == log.high_watermark()));
            }
        }
        for driver in self.drivers(&node) {
            driver.check().await;
            // On a full disk, the logs finish changing cores only later.
            if is_full {
                driver.model.borrow_mut().start = Offset(0);
            }
            self.checks.update(|count| count + usize::from(!driver.model.borrow().batches.is_empty()));
        }
        Some(node)
    }

    fn drivers<'a>(&'a self, node: &'a Node) -> Vec<LogDriver<'a>> {
        self.models
            .iter()
            .enumerate()
            .map(|(index, model)| LogDriver { world: self.world, node, index, model })
            .collect()
    }

    async fn inject_write_faults(&self) {
        pause(self.world, 22).await;
        self.machine.set_capacity(None);
        if below(self.world, 8) == 0 {
            self.machine.kill_within_next_buffered_write();
        } else if below(self.world, 3) == 0 {
            if below(self.world, 2) == 0 {
                self.machine.fail_writes(true)
            } else {
                self.machine.set_capacity(Some(0))
            }
            pause(self.world, 21).await;
            self.machine.clear_disk_faults();
        }
    }

    /// Ends with a clean shutdown, or in the middle of the last steps.
    async fn run_process(&self, process: &Process) {
        let Some(node) = self.start(process).await else { return };
        let drivers = self.drivers(&node);
        let steps = Steps { left: Cell::new(1 + below(self.world, 200)), taken: Event::default() };
        let drive = join_all(drivers.iter().map(async |driver| {
            while steps.left.get() > 0 {
                steps.left.update(|left| left - 1);
                steps.taken.notify();
                driver.step().await;
            }
        }));
        let last_step = async {
            steps.taken.until(|| steps.left.get() == 0).await;
            pause(self.world, 15).await;
        };
        let read_and_clean = async { drop(join_all(drivers.iter().map(|driver| driver.read_and_clean(&steps))).await) };
        let mut busy = std::pin::pin!(zip(drive, self.inject_write_faults()));
        let mut read_and_clean = std::pin::pin!(read_and_clean);
        if below(self.world, 4) > 0 {
            return or(or(last_step, async { drop((&mut busy).await) }), &mut read_and_clean).await;
        }
        let stop = async {
            busy.await;
            if node.stop().await.is_ok() {
                self.committed.replace(drivers.iter().map(|driver| driver.replica().log.high_watermark()).collect());
                drivers
                    .iter()
                    .for_each(|driver| driver.model.borrow_mut().synced = driver.replica().log.log_end_offset());
            }
        };
        or(stop, read_and_clean).await;
    }

    async fn round(&self) {
        let process = self.machine.boot();
        let early_kill = async {
            if below(self.world, 4) > 0 {
                self.world.host().sleep(1000 * SECOND).await;
                panic!("the logs are stuck");
            }
            pause(self.world, 18).await;
        };
        // A failed synchronous write also halts the process.
        process.run(or(self.run_process(&process), early_kill)).await;
        process.kill();
        self.machine.clear_disk_faults();
        if below(self.world, 2) == 0 {
            self.machine.cut_power();
            self.had_power.set(false);
        }
    }
}

/// Returns how many non-empty logs it checked after a startup.
fn run(seed: u64) -> usize {
    let world = World::new(seed);
    let configs: Vec<_> = SETTINGS.into_iter().map(config).collect();
    let model =
        |config: &Rc<TopicConfig>| RefCell::new(Model { is_compacted: config.cleanup.compact, ..Model::default() });
    let (machine, models) = (world.machine("node"), configs.iter().map(model).collect());
    let (had_power, committed, checks) = (Cell::new(true), RefCell::default(), Cell::new(0));
    let run = RandomRun { world: &world, machine, configs, models, had_power, committed, checks };
    for _ in 0..ROUNDS {
        world.run(run.round());
    }
    run.checks.get()
}

#[test]
fn every_recovery_finds_the_records_epochs_and_producers_of_the_model() {
    let checks = for_seeds(0..24, run);
    assert!(checks.iter().sum::<usize>() > 10 * checks.len(), "{checks:?}");
}
