//! The randomized transaction test, with the same clusters and faults as the parent module. Two idempotent producers
//! write between the transactions, and the parent's checks apply to them.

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

use self::history::{History, SessionId, TxnCoverage};
use super::RandomRun;
use super::checker::{Check, CheckResult, Checker};
use super::client::{Client, assert_check};
use super::faults::Faults;
use super::losses::LossModel;
use super::shape::{self, CLUSTERS, PARTITIONS, Shape, one_of};
use super::workload::Workload;
use crate::testing::scenarios::cluster::{Role, SECOND, World, for_seeds};

const TRANSACTIONAL_IDS: [&str; 3] = ["ann", "bob", "eve"];

/// One setting is picked from each row.
const SETTINGS: [&[&str]; 3] = [
    &["transaction.state.log.num.partitions=1", "transaction.state.log.num.partitions=2"],
    &["transaction.state.log.segment.bytes=1048576"],
    &[
        "transaction.abort.timed.out.transaction.cleanup.interval.ms=500",
        "transaction.abort.timed.out.transaction.cleanup.interval.ms=10000",
    ],
];

/// State shared by the transactional clients of a run.
#[derive(Default)]
struct TxnRunState {
    history: RefCell<History>,
    /// A clock jump may time out a transaction early.
    may_jump_clocks: bool,
    is_ending: Cell<bool>,
    /// The live sessions, each with the last reason that it was blocked.
    busy: RefCell<BTreeMap<SessionId, String>>,
}

impl TxnRunState {
    fn check(&self, check: impl FnOnce(&mut History) -> CheckResult) {
        let result = check(&mut self.history.borrow_mut());
        assert_check(result);
    }

    fn note(&self, session: SessionId, status: fmt::Arguments<'_>) {
        tracing::info!("{session}: {status}");
        self.busy.borrow_mut().insert(session, status.to_string());
    }

    fn leave(&self, session: SessionId) {
        tracing::info!("{session} ends");
        self.busy.borrow_mut().remove(&session);
    }

    fn is_busy(&self, session: SessionId) -> bool {
        self.busy.borrow().contains_key(&session)
    }

    /// Returns why a session is blocked, until all have ended.
    fn drained(&self) -> Result<(), String> {
        let busy = self.busy.borrow();
        busy.first_key_value().map_or(Ok(()), |(session, status)| Err(format!("{session} is stuck: {status}")))
    }
}

fn start_clients(world: &World, template: &Client, shared: &Rc<TxnRunState>) -> Workload {
    let workload = Workload::producers_only(world, template, [PARTITIONS[0], PARTITIONS[3]]);
    for name in TRANSACTIONAL_IDS {
        workload.spawn(|client| application::supervise(client, shared.clone(), name));
    }
    for partition in PARTITIONS {
        workload.spawn(|client| reader::consume(client, shared.clone(), partition));
    }
    workload.spawn(|client| reader::watch_offsets(client, shared.clone()));
    workload
}

impl RandomRun {
    async fn settle_transactions(&mut self, workload: Workload, shared: &Rc<TxnRunState>) {
        shared.is_ending.set(true);
        let _ = workload.drain();
        self.eventually(async |_| shared.drained()).await;
        self.recover(workload).await;
        // Start no new sessions yet: the transactions left open must be ended by their timeouts.
        for partition in PARTITIONS {
            self.retry_until_ok(Check::StableMoves, async |run| audit::stable_end(&mut run.client, partition).await)
                .await;
        }
        self.stable_offsets(shared).await;
        for name in TRANSACTIONAL_IDS {
            let host = self.cluster.host();
            host.spawn(application::commit_last(self.client.fork(host.clone()), shared.clone(), name));
        }
        self.cluster.pause(SECOND / 10).await;
        self.eventually(async |_| shared.drained()).await;
    }

    async fn stable_offsets(&mut self, shared: &TxnRunState) -> Vec<(String, i64)> {
        let (groups, mut offsets) = (shared.history.borrow().groups(), Vec::new());
        for group in groups {
            let fetch = async |run: &mut Self| audit::stable_offset(&mut run.client, &group).await;
            let offset = self.retry_until_ok(Check::StableMoves, fetch).await;
            shared.check(|history| history.offset_fetched(&group, offset, None));
            offsets.push((group, offset));
        }
        offsets
    }

    /// Reads everything first, because any read may show that an in-doubt transaction was committed.
    async fn audit_transactions(&mut self, shared: &TxnRunState) {
        let mut logs = Vec::new();
        for partition in PARTITIONS {
            let read = async |run: &mut Self| audit::read_replicas(&mut run.client, shared, partition).await;
            let replicas = self.retry_until_ok(Check::StableMoves, read).await;
            logs.extend(replicas.into_iter().map(|(broker, records)| (partition, broker, records)));
        }
        for (group, offset) in self.stable_offsets(shared).await {
            shared.check(|history| history.offset_fetched(&group, offset, history.last_committed(&group)));
        }
        for (partition, broker, records) in logs {
            shared.check(|history| history.audit(partition, broker, &records));
        }
    }
}

/// Returns the run's coverage counts, and a digest of everything that happened in it.
fn run(seed: u64, clusters: &[&'static [Role]]) -> (TxnCoverage, u64) {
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
        // The transactions use many groups, which need more memory.
        cluster[node].config.core_memory_bytes *= 4;
    }
    let client = Client::new(world.host(), cluster.brokers(), Rc::new(Checker::with_transactions().into()));
    let mut run =
        RandomRun { cluster, faults: Faults::new(world.rng(), LossModel::new(shape.syncs_everything)), client };
    let shared = Rc::new(TxnRunState { may_jump_clocks: run.faults.may_jump_clocks(), ..TxnRunState::default() });
    world.run(async {
        run.cluster.start().await;
        shape::create_topics(&run.cluster, &mut rng).await;
        let workload = start_clients(&world, &run.client, &shared);
        run.faults.inject_for(&mut run.cluster, &workload, &mut run.client, rng.u32(3..=8) * SECOND).await;
        run.settle_transactions(workload, &shared).await;
        run.audit_transactions(&shared).await;
    });
    let coverage = shared.history.borrow().coverage();
    (coverage, world.random())
}

/// Asserts that the clients made progress, because passing checks mean little otherwise.
fn assert_busy(runs: &[(TxnCoverage, u64)]) {
    let mean = |count: fn(&TxnCoverage) -> usize| {
        runs.iter().map(|(it, _)| count(it)).sum::<usize>() as f64 / runs.len() as f64
    };
    let (commits, aborts, in_doubt) = (mean(|it| it.commits), mean(|it| it.aborts), mean(|it| it.in_doubt));
    let (fencings, delivered, skipped) = (mean(|it| it.fencings), mean(|it| it.delivered), mean(|it| it.skipped));
    println!(
        "{} seeds passed, with on average {commits:.0} commits, {aborts:.0} aborts, {in_doubt:.1} transactions in \
         doubt, {fencings:.1} sessions fenced, {delivered:.0} records delivered and {skipped:.0} skipped",
        runs.len()
    );
    // With only a few seeds, all of them may be quiet.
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
