//! The random run of transactions, on the same clusters and under the same faults as the other. Two idempotent
//! producers write between the transactions, and the other run's checks go on holding for them.

mod application;
mod audit;
mod history;
mod reader;
mod requests;
mod session;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use self::history::{History, SessionId, Tally};
use super::Run;
use super::checker::{Check, Checker, Verdict};
use super::client::{Client, uphold};
use super::faults::Faults;
use super::losses::Losses;
use super::shape::{self, CLUSTERS, PARTITIONS, Shape, one_of};
use super::workload::Workload;
use crate::testing::scenarios::cluster::{Role, SECOND, World, for_seeds};

const TRANSACTIONAL_IDS: [&str; 3] = ["ann", "bob", "eve"];

/// One of each row.
const SETTINGS: [&[&str]; 3] = [
    &["transaction.state.log.num.partitions=1", "transaction.state.log.num.partitions=2"],
    &["transaction.state.log.segment.bytes=1048576"],
    &[
        "transaction.abort.timed.out.transaction.cleanup.interval.ms=500",
        "transaction.abort.timed.out.transaction.cleanup.interval.ms=10000",
    ],
];

/// What the transactional clients of a run share.
#[derive(Default)]
struct Stage {
    history: RefCell<History>,
    /// A jump may end a transaction before its time.
    may_jump_clocks: bool,
    is_ending: Cell<bool>,
    /// The sessions that live, each with what last held it up.
    busy: RefCell<BTreeMap<SessionId, String>>,
}

impl Stage {
    fn check(&self, judge: impl FnOnce(&mut History) -> Verdict) {
        let verdict = judge(&mut self.history.borrow_mut());
        uphold(verdict);
    }

    fn note(&self, session: SessionId, trouble: fmt::Arguments<'_>) {
        tracing::info!("{session}: {trouble}");
        self.busy.borrow_mut().insert(session, trouble.to_string());
    }

    fn leave(&self, session: SessionId) {
        tracing::info!("{session} ends");
        self.busy.borrow_mut().remove(&session);
    }

    fn is_busy(&self, session: SessionId) -> bool {
        self.busy.borrow().contains_key(&session)
    }

    /// Says what holds a session up, until all have ended.
    fn drained(&self) -> Result<(), String> {
        let busy = self.busy.borrow();
        busy.first_key_value().map_or(Ok(()), |(session, trouble)| Err(format!("{session} is stuck: {trouble}")))
    }
}

fn start_clients(world: &World, model: &Client, stage: &Rc<Stage>) -> Workload {
    let workload = Workload::writing(world, model, [PARTITIONS[0], PARTITIONS[3]]);
    for name in TRANSACTIONAL_IDS {
        workload.spawn(|client| application::supervise(client, stage.clone(), name));
    }
    for partition in PARTITIONS {
        workload.spawn(|client| reader::consume(client, stage.clone(), partition));
    }
    workload.spawn(|client| reader::watch_offsets(client, stage.clone()));
    workload
}

impl Run {
    async fn settle_transactions(&mut self, workload: Workload, stage: &Rc<Stage>) {
        stage.is_ending.set(true);
        let _ = workload.drain();
        self.eventually(async |_| stage.drained()).await;
        self.recover(workload).await;
        // No new session may have helped: what the last ones left open must time out.
        for partition in PARTITIONS {
            self.in_time(Check::StableMoves, async |run| audit::stable_end(&mut run.client, partition).await).await;
        }
        self.stable_offsets(stage).await;
        for name in TRANSACTIONAL_IDS {
            let host = self.cluster.host();
            host.spawn(application::commit_last(self.client.another(host.clone()), stage.clone(), name));
        }
        self.cluster.pause(SECOND / 10).await;
        self.eventually(async |_| stage.drained()).await;
    }

    async fn stable_offsets(&mut self, stage: &Stage) -> Vec<(String, i64)> {
        let (groups, mut offsets) = (stage.history.borrow().groups(), Vec::new());
        for group in groups {
            let fetch = async |run: &mut Self| audit::stable_offset(&mut run.client, &group).await;
            let offset = self.in_time(Check::StableMoves, fetch).await;
            stage.check(|history| history.offset_fetched(&group, offset, None));
            offsets.push((group, offset));
        }
        offsets
    }

    /// Everything is read first, because any of it may show that a transaction in doubt was committed.
    async fn audit_transactions(&mut self, stage: &Stage) {
        let mut logs = Vec::new();
        for partition in PARTITIONS {
            let read = async |run: &mut Self| audit::read_replicas(&mut run.client, stage, partition).await;
            let replicas = self.in_time(Check::StableMoves, read).await;
            logs.extend(replicas.into_iter().map(|(broker, records)| (partition, broker, records)));
        }
        for (group, offset) in self.stable_offsets(stage).await {
            stage.check(|history| history.offset_fetched(&group, offset, history.last_committed(&group)));
        }
        for (partition, broker, records) in logs {
            stage.check(|history| history.audit(partition, broker, &records));
        }
    }
}

/// Returns what the run has put to the test, and a digest of all that happened in it.
fn run(seed: u64, clusters: &[&'static [Role]]) -> (Tally, u64) {
    let world = World::new(seed);
    let mut rng = world.rng();
    let mut shape = Shape::draw(&mut rng, clusters);
    shape.settings.extend(SETTINGS.map(|row| one_of(&mut rng, row)));
    if clusters.iter().all(|roles| roles.len() > 1) {
        shape.settings.extend(["transaction.state.log.replication.factor=3", "transaction.state.log.min.isr=2"]);
    }
    tracing::info!("seed {seed}: {shape:?}");
    let mut cluster = shape.build(&world, &mut rng);
    for node in cluster.nodes() {
        // Each transaction has a group of its own.
        cluster[node].config.core_memory_bytes *= 4;
    }
    let client = Client::new(world.host(), cluster.brokers(), Rc::new(Checker::beside_transactions().into()));
    let mut run = Run { cluster, faults: Faults::new(world.rng(), Losses::new(shape.syncs_everything)), client };
    let stage = Rc::new(Stage { may_jump_clocks: run.faults.may_jump_clocks(), ..Stage::default() });
    world.run(async {
        run.cluster.start().await;
        shape::create_topics(&run.cluster, &mut rng).await;
        let workload = start_clients(&world, &run.client, &stage);
        run.faults.rage(&mut run.cluster, &workload, &mut run.client, rng.u32(3..=8) * SECOND).await;
        run.settle_transactions(workload, &stage).await;
        run.audit_transactions(&stage).await;
    });
    let tally = stage.history.borrow().tally();
    (tally, world.random())
}

/// Checks that pass say little if the faults left the clients nothing to do.
fn assert_busy(runs: &[(Tally, u64)]) {
    let mean =
        |count: fn(&Tally) -> usize| runs.iter().map(|(it, _)| count(it)).sum::<usize>() as f64 / runs.len() as f64;
    let (commits, aborts, in_doubt) = (mean(|it| it.commits), mean(|it| it.aborts), mean(|it| it.in_doubt));
    let (fencings, delivered, skipped) = (mean(|it| it.fencings), mean(|it| it.delivered), mean(|it| it.skipped));
    println!(
        "{} seeds passed, with on average {commits:.0} commits, {aborts:.0} aborts, {in_doubt:.1} transactions in \
         doubt, {fencings:.1} sessions fenced, {delivered:.0} records delivered and {skipped:.0} skipped",
        runs.len()
    );
    // A few seeds may well be quiet ones.
    if runs.len() >= 20 {
        assert!(commits > 10.0 && aborts > 2.0 && in_doubt > 1.0 && fencings > 1.0);
        assert!(delivered > 100.0 && skipped > 20.0);
    }
}

#[test]
fn transactions_keep_their_promises() {
    assert_busy(&for_seeds(0..24, |seed| run(seed, CLUSTERS)));
}

#[test]
fn transactions_on_a_lone_node_keep_their_promises() {
    assert_busy(&for_seeds(0..24, |seed| run(seed, &[&[Role::Both]])));
}

#[test]
fn a_seed_of_transactions_replays_exactly() {
    for [first, second] in for_seeds(0..2, |seed| [run(seed, CLUSTERS), run(seed, CLUSTERS)]) {
        assert_eq!(first, second);
    }
}
