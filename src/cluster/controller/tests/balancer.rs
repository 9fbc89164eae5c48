//! The balancer, with reports that are derived from a load and a size for each partition.

use super::*;
use crate::cluster::metadata::Record;
use crate::config::BalancerConfig;

const MB: u64 = 1_000_000;
const DISK: u64 = 1000 * MB;

struct Loaded {
    fixture: Fixture,
    config: BalancerConfig,
    /// Each partition's appends per second, and its size.
    partitions: BTreeMap<PartitionId, (u64, u64)>,
    /// Whether new replicas join the ISR by the next round.
    completes_copies: bool,
    /// Every load varies by up to this many percent.
    noise: u64,
    random: fastrand::Rng,
}

impl Loaded {
    fn new(cores: &[u16], settings: &[&str]) -> Self {
        let mut fixture = Fixture::new(cores, settings);
        fixture.image.replay(Record::PeerVersion(2));
        let (config, random) = (fixture.config.balancer, fastrand::Rng::with_seed(1));
        Self { fixture, config, partitions: BTreeMap::new(), completes_copies: true, noise: 0, random }
    }

    fn between_nodes(nodes: usize) -> Self {
        Self::new(&vec![1; nodes], &["balancer.nodes.enable=true", "leader.imbalance.check.interval.seconds=100"])
    }

    fn add(&mut self, count: usize, replicas: &[i32], appends: u64, size: u64) -> Vec<PartitionId> {
        let add_one = |_| {
            let id = self.fixture.assign(&format!("t{}", self.partitions.len()), replicas);
            self.partitions.insert(id, (appends, size));
            id
        };
        (0..count).map(add_one).collect()
    }

    fn edit_node(&mut self, id: i32, edit: impl FnOnce(&mut Node)) {
        let mut node = self.fixture.node(id);
        edit(&mut node);
        self.fixture.image.replay(Record::Node(node));
    }

    fn report(&mut self, broker: BrokerId) -> ReportLoad {
        let mut report =
            ReportLoad { core: self.fixture.member(broker), settings: self.config.into(), ..<_>::default() };
        for (&partition, &(appends, size)) in &self.partitions {
            let state = self.fixture.state(partition);
            let append_rate = appends * self.random.u64(100 - self.noise..=100 + self.noise) / 100;
            if state.isr.contains(&broker) {
                let followers = if state.leader == Some(broker) { state.isr.len() as u64 - 1 } else { 0 };
                let leader_load = append_rate * followers / 2;
                let load = append_rate + leader_load;
                report.partitions.push(PartitionLoad { partition, load, leader_load, append_rate, size });
                (report.load, report.stored_bytes) = (report.load + load, report.stored_bytes + size);
            }
        }
        report.disks.add(DISK, DISK - report.stored_bytes);
        report
    }

    fn assignment(&self) -> Vec<PartitionState> {
        self.partitions.keys().map(|&id| self.fixture.state(id)).collect()
    }

    /// Returns how many times a partition's replicas changed.
    fn run(&mut self, rounds: usize) -> usize {
        let mut moves = 0;
        for _ in 0..rounds {
            let live = Vec::from_iter(self.fixture.image.nodes().filter(|node| !node.is_fenced()).cloned());
            for broker in live.iter().flat_map(Node::brokers) {
                let report = self.report(broker);
                self.fixture.submit(report).unwrap();
            }
            let before = self.assignment();
            self.fixture.wait(self.config.interval, &Vec::from_iter(live.iter().map(|node| node.id.0)));
            moves += self.assignment().iter().zip(before).filter(|(new, old)| new.replicas != old.replicas).count();
            for (&id, state) in self.partitions.keys().zip(self.assignment()) {
                if self.completes_copies && state.is_being_reassigned() {
                    self.fixture.submit(self.fixture.proposal(id, &state.replicas)).unwrap();
                }
            }
        }
        moves
    }

    fn loads(&mut self, cores: &[i32]) -> Vec<u64> {
        brokers(cores).into_iter().map(|core| self.report(core).load / MB).collect()
    }

    fn replica_counts(&self, cores: &[i32]) -> Vec<usize> {
        brokers(cores).into_iter().map(|core| self.fixture.image.replica_count(core)).collect()
    }
}

const FOUR_CORES: [i32; 4] = [1, 10_001, 20_001, 30_001];

#[test]
fn a_hot_core_is_relieved_in_three_rounds_and_noise_then_moves_nothing() {
    let mut cluster = Loaded::new(&[4], &[]);
    cluster.add(12, &[1], 10 * MB, 0);
    assert_eq!([cluster.run(2), cluster.run(1)], [0, 9]);
    assert_eq!(cluster.loads(&FOUR_CORES), [30; 4]);
    cluster.noise = 30;
    assert_eq!(cluster.run(500), 0);
}

#[test]
fn light_load_a_burst_and_a_disabled_balancer_move_nothing() {
    let mut cluster = Loaded::new(&[4], &[]);
    cluster.add(8, &[1], MB / 2, 0);
    for (appends, rounds) in [(MB / 2, 20), (100 * MB, 2), (MB / 2, 1), (100 * MB, 2), (0, 1)] {
        cluster.partitions.values_mut().for_each(|it| it.0 = appends);
        assert_eq!(cluster.run(rounds), 0);
    }
    cluster.partitions.values_mut().for_each(|it| it.0 = 100 * MB);
    cluster.config.balances_cores = false;
    assert_eq!(cluster.run(20), 0);
}

#[test]
fn a_load_that_keeps_shifting_is_not_followed() {
    let mut cluster = Loaded::new(&[4], &[]);
    FOUR_CORES.iter().for_each(|&core| _ = cluster.add(6, &[core], 0, 0));
    let mut run_phases = |phases| {
        let run_phase = |_| {
            cluster.partitions.values_mut().for_each(|it| it.0 = if cluster.random.bool() { 10 * MB } else { MB });
            cluster.run(4)
        };
        (0..phases).map(run_phase).sum::<usize>()
    };
    run_phases(100);
    // Following it would take several moves in each phase.
    assert!(run_phases(200) < 5);
}

#[test]
fn internal_topics_and_partitions_that_are_out_of_sync_stay() {
    let mut cluster = Loaded::new(&[2, 1], &[]);
    let offsets = cluster.fixture.assign(metadata::OFFSETS_TOPIC, &[1]);
    cluster.partitions.insert(offsets, (10 * MB, 0));
    for id in cluster.add(4, &[1, 2], 10 * MB, 0) {
        cluster.fixture.propose(id, &[1]);
    }
    assert_eq!(cluster.run(20), 0);
}

#[test]
fn nothing_moves_between_nodes_by_default() {
    let mut cluster = Loaded::new(&[1, 1, 1], &[]);
    cluster.add(6, &[1, 2], 10 * MB, 100 * MB);
    assert_eq!(cluster.run(20), 0);
}

#[test]
fn leaderships_move_before_replicas_and_become_the_preferred_ones() {
    let mut cluster = Loaded::between_nodes(3);
    cluster.add(6, &[1, 2, 3], 10 * MB, MB);
    assert_eq!([cluster.run(3), cluster.run(100)], [4, 0]);
    assert_eq!(cluster.loads(&[1, 2, 3]), [80; 3]);
    assert!(cluster.assignment().iter().all(|state| state.leader == Some(state.replicas[0])));
}

#[test]
fn leaderships_that_a_preferred_election_will_return_are_waited_for() {
    let mut cluster = Loaded::between_nodes(2);
    let ids = [[1, 2], [2, 1]].map(|replicas| cluster.add(4, &replicas, 10 * MB, MB)).concat();
    cluster.fixture.restart(2, RestartKind::Crash);
    ids.into_iter().for_each(|id| cluster.fixture.propose(id, &[1, 2]));
    assert_eq!((cluster.run(30), cluster.loads(&[1, 2])), (0, vec![100, 100]));
}

#[test]
fn an_empty_node_gets_replicas_unless_it_is_cordoned_or_that_would_fill_one_rack() {
    for (rack, is_cordoned, expected) in [("a", false, [4, 8, 4]), ("b", false, [8, 4, 4]), ("a", true, [8, 8, 0])] {
        let mut cluster = Loaded::between_nodes(3);
        for (node, rack) in (1..).zip(["a", "b", rack]) {
            cluster.edit_node(node, |node| node.rack = Some(rack.into()));
        }
        cluster.add(8, &[1, 2], 0, 50 * MB);
        cluster.edit_node(3, |node| node.static_config.log_dirs = vec![("/data".into(), is_cordoned)]);
        cluster.run(20);
        assert_eq!((cluster.replica_counts(&[1, 2, 3]), cluster.run(200)), (expected.into(), 0));
    }
}

#[test]
fn a_move_for_load_keeps_the_disks_even_and_must_be_able_to_catch_up() {
    for (appends, size, moves) in [(10 * MB, MB, 1), (10 * MB, 200 * MB, 0), (30 * MB, MB, 0)] {
        let mut cluster = Loaded::between_nodes(2);
        cluster.add(2, &[1], appends, size);
        cluster.add(2, &[2], 0, size);
        assert_eq!(cluster.run(100), moves);
    }
}

#[test]
fn any_cluster_settles() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let cores = Vec::from_iter((0..4).map(|_| random.u16(1..4)));
        let mut cluster = Loaded::new(&cores, &["balancer.nodes.enable=true", "balancer.interval.ms=1000"]);
        for _ in 0..20 {
            let first = random.i32(1..3);
            cluster.add(1, &[first, 3 - first, 3][..random.usize(1..=3)], random.u64(..10 * MB), random.u64(..45 * MB));
        }
        cluster.noise = 5;
        assert!(cluster.run(900) > 0);
        assert_eq!(cluster.run(300), 0, "seed {seed}");
    }
}

#[test]
fn copies_are_throttled_until_they_end_or_an_operator_takes_over() {
    let mut cluster = Loaded::between_nodes(2);
    cluster.add(4, &[1], 0, 100 * MB);
    cluster.completes_copies = false;
    assert_eq!([cluster.run(3), cluster.run(20)], [2, 0]);
    cluster.fixture.fail_over();
    cluster.config.rate = 7;
    cluster.run(1);
    let moves = cluster.fixture.image.balancer_moves().clone();
    assert_eq!((moves.rate, moves.partitions.len()), (7, 2));
    assert!(cluster.fixture.image.snapshot().any(|record| record == Record::BalancerMoves(moves.clone())));
    cluster.fixture.reassign(moves.partitions[0], Some(&[1, 2])).unwrap();
    assert_eq!(cluster.fixture.image.balancer_moves().partitions, moves.partitions[1..]);
    cluster.completes_copies = true;
    cluster.run(2);
    assert_eq!(*cluster.fixture.image.balancer_moves(), Default::default());
}

#[test]
fn a_fenced_node_a_reassignment_or_an_older_release_stops_the_copies() {
    let obstacles: [fn(&mut Loaded, PartitionId); 3] = [
        |cluster, _| cluster.fixture.kill(&[3]),
        |cluster, id| cluster.fixture.reassign(id, Some(&[3])).unwrap(),
        |cluster, _| cluster.fixture.image.replay(Record::PeerVersion(1)),
    ];
    for obstacle in obstacles {
        let mut cluster = Loaded::between_nodes(3);
        let ids = cluster.add(6, &[1], 0, 100 * MB);
        cluster.completes_copies = false;
        obstacle(&mut cluster, ids[0]);
        assert_eq!(cluster.run(20), 0);
    }
}
