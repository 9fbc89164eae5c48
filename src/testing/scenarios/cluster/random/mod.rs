//! The randomized cluster test. A seed picks a cluster, its clients and its faults. The checker validates everything
//! that the clients observe, and the cluster must recover once the faults end. `docs/internals/simulation.md`
//! explains how to run and trace seeds.

mod audit;
mod checker;
mod client;
mod corruption;
mod faults;
mod losses;
mod producer;
mod shape;
mod share;
mod transactions;
mod workload;

use std::rc::Rc;
use std::time::Duration;

use self::checker::{Check, Coverage};
use self::client::{Client, assert_check};
use self::faults::Faults;
use self::losses::LossModel;
use self::producer::Producer;
use self::shape::{CLUSTERS, PARTITIONS, Shape};
use self::workload::Workload;
use super::balancer::balancer_moves;
use super::{Cluster, Role, SECOND, World, for_seeds};

/// The time limit for each step of the recovery.
const RECOVERY_MAX: Duration = Duration::from_secs(30);

struct RandomRun {
    cluster: Cluster,
    faults: Faults,
    /// The run's own client, which is not affected by network faults.
    client: Client,
}

impl RandomRun {
    async fn eventually<T>(&mut self, attempt: impl AsyncFnMut(&mut Self) -> Result<T, String>) -> T {
        self.retry_until_ok(Check::Recovers, attempt).await
    }

    /// Retries `attempt` until it succeeds, restarting nodes that exit. Fails `check` on timeout.
    async fn retry_until_ok<T>(
        &mut self,
        check: Check,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T, String>,
    ) -> T {
        let deadline = self.client.host.now() + RECOVERY_MAX;
        loop {
            self.faults.supervise(&mut self.cluster);
            match attempt(self).await {
                Ok(result) => return result,
                Err(problem) if self.client.host.now() >= deadline => assert_check(check.fails(problem)),
                Err(problem) => tracing::debug!("not recovered yet: {problem}"),
            }
            self.cluster.pause(SECOND / 10).await;
        }
    }

    async fn await_health(&mut self) {
        self.eventually(async |run| audit::agreed_metadata(&run.cluster, &mut run.client).await).await;
    }

    async fn recover(&mut self, workload: Workload) {
        // Stop new writes from here on, so that a slow recovery stays cheap.
        let _ = workload.drain();
        self.await_health().await;
        self.eventually(async |_| workload.drain()).await;
        workload.end();
        self.eventually(async |run| run.faults.losses.check_voters(&mut run.client).await).await;
        for partition in PARTITIONS {
            let mut producer = Producer::new(self.client.fork(self.cluster.host()), partition);
            let end = self.eventually(async |_| audit::write_last(&mut producer).await).await;
            self.eventually(async |run| audit::audit_replicas(&mut run.client, partition, end).await).await;
        }
        let groups = self.client.checker.borrow().groups();
        for group in groups {
            self.eventually(async |run| audit::audit_commit(&mut run.client, &group).await).await;
        }
        // The reads may have detected corruption.
        self.await_health().await;
    }
}

/// Returns the run's coverage counts, and a digest of everything that happened in it.
fn run(seed: u64, clusters: &[&'static [Role]]) -> (Coverage, u64) {
    let (world, moves_before) = (World::new(seed), balancer_moves());
    let mut rng = world.rng();
    let shape = Shape::draw(&mut rng, clusters);
    tracing::info!("seed {seed}: {shape:?}");
    let cluster = shape.build(&world, &mut rng);
    let client = Client::new(world.host(), cluster.brokers(), Rc::default());
    let mut run =
        RandomRun { cluster, faults: Faults::new(world.rng(), LossModel::new(shape.syncs_everything)), client };
    world.run(async {
        run.cluster.start().await;
        shape::create_topics(&run.cluster, &mut rng).await;
        let workload = Workload::start(&world, &run.client);
        run.faults.inject_for(&mut run.cluster, &workload, &mut run.client, rng.u32(3..=8) * SECOND).await;
        run.recover(workload).await;
    });
    let coverage = run.client.checker.borrow().coverage();
    let balancer_moves = std::array::from_fn(|kind| (balancer_moves()[kind] - moves_before[kind]) as usize);
    (Coverage { balancer_moves, ..coverage }, world.random())
}

/// Asserts that the clients made progress, because passing checks mean little otherwise.
fn assert_busy(runs: &[(Coverage, u64)]) {
    let mean =
        |count: fn(&Coverage) -> usize| runs.iter().map(|(it, _)| count(it)).sum::<usize>() as f64 / runs.len() as f64;
    let (acknowledged, read, commits) = (mean(|it| it.acknowledged), mean(|it| it.read), mean(|it| it.commits));
    let (leaderships, tombstones) = (mean(|it| it.leaderships), mean(|it| it.tombstones_removed));
    println!(
        "{} seeds passed, with on average {acknowledged:.0} records acknowledged, {read:.0} read, {commits:.0} \
         commits, {leaderships:.0} leaderships and {tombstones:.1} tombstones removed",
        runs.len()
    );
    // With only a few seeds, all of them may be quiet.
    if runs.len() >= 20 {
        assert!(acknowledged > 100.0 && read > 100.0 && commits > 3.0 && tombstones > 0.0);
        assert!(leaderships > PARTITIONS.len() as f64);
    }
}

#[test]
fn a_cluster_keeps_its_promises() {
    let runs = for_seeds(0..24, |seed| run(seed, CLUSTERS));
    assert_busy(&runs);
    let moves = [0, 1, 2].map(|kind| runs.iter().map(|(it, _)| it.balancer_moves[kind]).sum::<usize>());
    println!("the balancer made {moves:?} moves: between cores, of leaderships, and of replicas between nodes");
    // Few runs have both a spare node and a quiet moment.
    assert!(runs.len() < 20 || moves[0] > 0);
    assert!(runs.len() < 200 || moves.iter().all(|&count| count > 0));
}

#[test]
fn a_lone_node_keeps_its_promises() {
    assert_busy(&for_seeds(0..24, |seed| run(seed, &[&[Role::Both]])));
}

fn assert_replays(clusters: &[&'static [Role]]) {
    let runs = for_seeds(0..4, |seed| [run(seed, clusters), run(seed, clusters)]);
    assert!(runs.iter().all(|[first, second]| first == second), "{runs:?}");
    assert!(runs.windows(2).all(|pair| pair[0] != pair[1]));
}

#[test]
fn a_seed_of_a_cluster_replays_exactly() {
    assert_replays(CLUSTERS);
}

#[test]
fn a_seed_of_a_lone_node_replays_exactly() {
    assert_replays(&[&[Role::Both]]);
}
