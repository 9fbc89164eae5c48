//! Everything that an owner can do to its logs, at random and at once, with crashes and power cuts in the middle of it.

use futures_lite::future::{or, zip};
use futures_util::future::join_all;

use super::model::{Batch, Entry, Model};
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

/// The owner of one partition, during one process.
struct Player<'a> {
    world: &'a World,
    node: &'a Node,
    index: usize,
    model: &'a RefCell<Model>,
}

fn below(world: &World, bound: u64) -> u64 {
    world.random() % bound
}

/// From microseconds to seconds, so that it ends in the middle of anything.
async fn pause(world: &World, longest: u64) {
    world.host().sleep(Duration::from_micros(below(world, 1 << below(world, longest + 1)))).await;
}

impl Player<'_> {
    fn replica(&self) -> Replica {
        self.node.replica(self.index)
    }

    fn between(&self, low: Offset, high: Offset) -> Offset {
        low + below(self.world, (high - low + 1) as u64) as i64
    }

    fn core(&self) -> usize {
        below(self.world, self.node.stores.len() as u64) as usize
    }

    async fn step(&self) {
        self.await_repair().await;
        match below(self.world, 100) {
            0..45 => (0..=below(self.world, 4)).for_each(|_| self.append()),
            45..63 => self.commit(),
            63..75 => self.truncate(false).await,
            75..78 => self.truncate(true).await,
            78..80 => self.restart().await,
            80..84 => self.follow_start().await,
            84..88 => self.change_core().await,
            88..89 => self.leave_and_return(),
            89..94 => self.check().await,
            _ => pause(self.world, 23).await,
        }
        pause(self.world, 11).await;
        self.note_progress();
    }

    fn note_progress(&self) {
        let (log, mut model) = (self.replica().log, self.model.borrow_mut());
        model.written = log.written();
        model.is_newborn &= log.written() == Offset(0);
        let synced = if log.config().flush_messages == 1 { log.written() } else { log.known().mark.offset };
        model.synced = model.synced.max(synced);
    }

    /// Until then, a crash may bring back what a failed write has rolled back.
    async fn await_repair(&self) {
        self.await_writable().await;
        let log = self.replica().log;
        if log.end() < self.model.borrow().end() {
            self.model.borrow_mut().cut(log.end());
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
        let entry = |n| Entry {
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
        model.batches.push(Batch { base, next: base + batch.records(), epoch, producer: batch.producer(), entries });
        assert_eq!(self.replica().append(batch, epoch), base);
    }

    fn commit(&self) {
        let (replica, mut model) = (self.replica(), self.model.borrow_mut());
        model.committed = model.boundary(self.between(model.committed, replica.log.written()));
        model.replicated = self.between(model.replicated, model.committed);
        replica.commit(model.committed);
        replica.log.set_replicated(model.replicated);
    }

    async fn truncate(&self, may_be_unclean: bool) {
        let log = self.replica().log;
        let (end, expected, is_exact) = {
            let mut model = self.model.borrow_mut();
            let end = self.between(if may_be_unclean { Offset(0) } else { model.committed }, log.end());
            // In a gap the last batch that is left may end further down.
            let is_exact = end >= model.committed || !model.is_compacted;
            let expected = model.boundary(end);
            model.unpromise(if is_exact { expected } else { Offset(0) });
            if end < model.committed {
                model.unclean_below = model.committed;
            }
            // It may lie before the first segment.
            model.restarting = may_be_unclean.then_some(end);
            (end, expected, is_exact)
        };
        while log.truncate(end).await.is_err() {
            self.await_writable().await;
        }
        let mut model = self.model.borrow_mut();
        if model.restarting.take().is_some() && (log.start(), log.end(), log.last_epoch()) == (end, end, None) {
            let is_newborn = model.is_newborn;
            model.restart(end);
            model.is_newborn = is_newborn;
            return;
        }
        // A write that failed meanwhile may have taken more.
        assert!(log.end() == expected || (log.end() < expected && (!is_exact || log.end() >= model.written)));
        model.cut(log.end());
        assert!(log.committed() <= log.end());
    }

    async fn await_writable(&self) {
        while !self.replica().log.is_writable() {
            self.node.host.sleep(SECOND / 10).await;
        }
    }

    async fn restart(&self) {
        let log = self.replica().log;
        let at = self.between(Offset(0), log.end() + 50);
        self.model.borrow_mut().restarting = Some(at);
        while log.restart_at(at, at + 5).await.is_err() {
            self.await_writable().await;
        }
        self.model.borrow_mut().restart(at);
        assert_eq!((log.start(), log.end(), log.committed(), log.tombstones_gone_below()), (at, at, at, at + 5));
    }

    async fn follow_start(&self) {
        let log = self.replica().log;
        let start = self.between(log.start(), log.committed());
        let was_lower = log.start() < start;
        if log.follow_start(start).await.is_ok() && was_lower {
            self.model.borrow_mut().start = start;
        }
    }

    async fn change_core(&self) {
        let log = self.replica().log;
        while log.release().await.is_err() {
            self.node.host.sleep(SECOND / 10).await;
        }
        self.model.borrow_mut().cut(log.end());
        self.model.borrow_mut().synced = log.end();
        while self.node.adopt(self.index, self.core()).await.is_err() {
            self.node.host.sleep(SECOND / 10).await;
        }
        assert_eq!((self.replica().log.end(), self.replica().log.committed()), (log.end(), log.committed()));
    }

    fn leave_and_return(&self) {
        self.replica().log.retire();
        self.node.begin_anew(self.index, (self.core(), below(self.world, 2) as usize));
        let mut model = self.model.borrow_mut();
        model.restart(Offset(0));
        model.is_newborn = true;
    }

    async fn check(&self) {
        let replica = self.replica();
        replica.settle().await;
        self.await_repair().await;
        loop {
            let start = replica.log.start();
            match replica.read(start).await {
                // Retention has come between.
                _ if replica.log.start() > start => {}
                bytes => return self.model.borrow().check(&replica, start, &bytes.unwrap()),
            }
        }
    }

    /// Reads and cleans up, whatever the owner is in the middle of.
    async fn meddle(&self, steps: &Steps) {
        loop {
            let left = steps.left.get();
            steps.taken.until(|| steps.left.get() < left).await;
            pause(self.world, 14).await;
            let replica = self.replica();
            let outcome = match below(self.world, 4) {
                0 => replica.log.enforce_retention().await,
                1 if replica.log.dirtiness().await.is_ok_and(|dirt| dirt.is_some()) => replica.compact().await,
                2 => replica.log.find_max_time(replica.log.committed()).await.map(drop),
                _ => replica.read(self.between(replica.log.start(), replica.log.written())).await.map(|bytes| {
                    if Rc::ptr_eq(&replica.log, &self.replica().log) {
                        self.model.borrow().check_read(&bytes);
                    }
                }),
            };
            assert!(
                !matches!(outcome, Err(ReadError::Damaged { .. })) && replica.log.damage().is_none(),
                "{outcome:?}"
            );
        }
    }
}

struct Steps {
    left: Cell<u64>,
    taken: Event,
}

struct Run<'a> {
    world: &'a World,
    machine: Machine,
    configs: Vec<Rc<TopicConfig>>,
    models: Vec<RefCell<Model>>,
    /// Since the last start that got to its end.
    had_power: Cell<bool>,
    /// What the logs had committed at a clean stop.
    committed: RefCell<Vec<Offset>>,
    checks: Cell<usize>,
}

impl Run<'_> {
    async fn start(&self, process: &Process) -> Node {
        let is_newborn = |id: PartitionId| self.models[id.index as usize].borrow().is_newborn;
        let on_loss = async |loss| match loss {
            Loss::Tail(_) => true,
            Loss::Log(id) | Loss::Missing(Some(id)) if is_newborn(id) => true,
            _ => panic!("{loss:?} is reported"),
        };
        // A start that dies while logs change cores may lose what only their rosters knew.
        let committed = self.committed.take();
        let starts: Vec<_> = self.models.iter().map(|model| std::mem::take(&mut model.borrow_mut().start)).collect();
        let node = Node::start(process, 1 + below(self.world, 3) as u16, &self.configs, on_loss).await.unwrap();
        let had_power = self.had_power.replace(true);
        for player in self.players(&node) {
            let log = player.replica().log;
            player.model.borrow_mut().start = starts[player.index];
            if player.model.borrow().is_newborn {
                player.leave_and_return();
            } else {
                player.model.borrow_mut().on_recovered(&log, had_power);
                assert!(committed.get(player.index).is_none_or(|&exact| exact == log.committed()));
            }
        }
        for player in self.players(&node) {
            player.check().await;
            self.checks.update(|count| count + usize::from(!player.model.borrow().batches.is_empty()));
        }
        node
    }

    fn players<'a>(&'a self, node: &'a Node) -> Vec<Player<'a>> {
        self.models.iter().enumerate().map(|(index, model)| Player { world: self.world, node, index, model }).collect()
    }

    async fn spoil_writes(&self) {
        pause(self.world, 22).await;
        if below(self.world, 3) == 0 {
            if below(self.world, 2) == 0 {
                self.machine.fail_writes(true)
            } else {
                self.machine.set_capacity(Some(0))
            }
            pause(self.world, 21).await;
            self.mend_disk();
        }
    }

    fn mend_disk(&self) {
        self.machine.fail_writes(false);
        self.machine.set_capacity(None);
    }

    /// Ends with a clean stop, or in the middle of its last steps.
    async fn live(&self, process: &Process) {
        let node = self.start(process).await;
        let players = self.players(&node);
        let steps = Steps { left: Cell::new(1 + below(self.world, 200)), taken: Event::default() };
        let play = join_all(players.iter().map(async |player| {
            while steps.left.get() > 0 {
                steps.left.update(|left| left - 1);
                steps.taken.notify();
                player.step().await;
            }
        }));
        let last_step = async {
            steps.taken.until(|| steps.left.get() == 0).await;
            pause(self.world, 15).await;
        };
        let meddle = async { drop(join_all(players.iter().map(|player| player.meddle(&steps))).await) };
        let mut busy = std::pin::pin!(zip(play, self.spoil_writes()));
        let mut meddle = std::pin::pin!(meddle);
        if below(self.world, 4) > 0 {
            return or(or(last_step, async { drop((&mut busy).await) }), &mut meddle).await;
        }
        let stop = async {
            busy.await;
            if node.stop().await.is_ok() {
                self.committed.replace(players.iter().map(|player| player.replica().log.committed()).collect());
                players.iter().for_each(|player| player.model.borrow_mut().synced = player.replica().log.end());
            }
        };
        or(stop, meddle).await;
    }

    async fn round(&self) {
        let process = self.machine.boot();
        let early_death = async {
            if below(self.world, 4) > 0 {
                self.world.host().sleep(1000 * SECOND).await;
                panic!("the logs are stuck");
            }
            pause(self.world, 18).await;
        };
        // A synced write that fails halts it too.
        process.run(or(self.live(&process), early_death)).await;
        process.kill();
        self.mend_disk();
        if below(self.world, 2) == 0 {
            self.machine.cut_power();
            self.had_power.set(false);
        }
    }
}

/// Returns how many logs with records it has checked after a start.
fn run(seed: u64) -> usize {
    let world = World::new(seed);
    let configs: Vec<_> = SETTINGS.into_iter().map(config).collect();
    let model =
        |config: &Rc<TopicConfig>| RefCell::new(Model { is_compacted: config.cleanup.compact, ..Model::default() });
    let (machine, models) = (world.machine("node"), configs.iter().map(model).collect());
    let (had_power, committed, checks) = (Cell::new(true), RefCell::default(), Cell::new(0));
    let run = Run { world: &world, machine, configs, models, had_power, committed, checks };
    for _ in 0..ROUNDS {
        world.run(run.round());
    }
    run.checks.get()
}

#[test]
fn every_start_finds_the_records_epochs_and_producers_of_the_model() {
    let checks = for_seeds(0..24, run);
    assert!(checks.iter().sum::<usize>() > 10 * checks.len(), "{checks:?}");
}
