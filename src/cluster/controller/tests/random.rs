//! Random histories, checked against a model of the logs: no ISR or ELR member may lack a committed record.

use fastrand::Rng;

use super::*;
use crate::model::Set;

const NODES: i32 = 4;
const MIN_INSYNC: usize = 2;

/// One partition's logs, as counts of committed records.
#[derive(Default)]
struct Logs {
    committed: i64,
    held: BTreeMap<NodeId, i64>,
}

impl Logs {
    fn of(&self, broker: BrokerId) -> i64 {
        self.held.get(&broker.node).copied().unwrap_or(0)
    }
}

struct History {
    fixture: Fixture,
    random: Rng,
    logs: Map<PartitionId, Logs>,
    recoveries: usize,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut fixture = Fixture::new(
            &[2; NODES as usize],
            &["min.insync.replicas=2", "leader.imbalance.check.interval.seconds=20"],
        );
        (1..=3).for_each(|factor| _ = fixture.create(&format!("t{factor}"), factor as i32 * 5, factor).unwrap());
        let logs = fixture.image.partitions().map(|(_, id, _)| (id, Logs::default())).collect();
        Self { fixture, random: Rng::with_seed(seed), logs, recoveries: 0 }
    }

    fn random_node_event(&mut self) {
        let (fixture, random) = (&mut self.fixture, &mut self.random);
        let node = random.i32(1..=NODES);
        match random.u8(..12) {
            0 => fixture.kill(&[node]),
            1 => fixture.heartbeat(node, BrokerState::ControlledShutdown),
            2 => fixture.fail_over(),
            3 => fixture.wait(SESSION, &(1..=NODES).filter(|_| random.bool()).collect::<Vec<_>>()),
            4 => _ = fixture.register(Node { cores: random.u16(1..4), ..fixture.node(node) }, None).unwrap(),
            5..8 => {
                let kind = [RestartKind::Crash, RestartKind::CleanReboot, RestartKind::PowerCut, RestartKind::Wipe]
                    [random.usize(..4)];
                if fixture.register_after(node, kind).is_ok() {
                    for held in self.logs.values_mut().filter_map(|logs| logs.held.get_mut(&NodeId(node))) {
                        match kind {
                            RestartKind::PowerCut => *held = random.i64(0..=*held),
                            RestartKind::Wipe => *held = 0,
                            RestartKind::Crash | RestartKind::CleanReboot => {}
                        }
                    }
                }
            }
            _ => fixture.heartbeat(node, BrokerState::Unfenced),
        }
    }

    fn random_partition_event(&mut self) {
        let (fixture, random) = (&mut self.fixture, &mut self.random);
        let (&id, logs) = self.logs.get_index_mut(random.usize(..self.logs.len())).unwrap();
        let state = fixture.state(id);
        let replica = state.replicas[random.usize(..state.replicas.len())];
        match (random.u8(..16), state.leader) {
            (0, _) => _ = fixture.elect(id, ElectionType::Preferred),
            (1, _) => _ = fixture.reassign(id, None),
            (2, _) => {
                let nodes: Set<_> = (0..3).map(|_| random.i32(1..=NODES)).collect();
                let target: Vec<_> = nodes.iter().map(|node| node + BrokerId::STEP * random.i32(0..2)).collect();
                _ = fixture.reassign(id, Some(&target));
            }
            (3, _) => {
                let fault = [ReplicaFault::Unwritable, ReplicaFault::Corrupt, ReplicaFault::Lost][random.usize(..3)];
                fixture.fault(id, replica.number(), fault);
            }
            (_, None) => fixture.report(id, replica.number(), 0, logs.of(replica)),
            (4..10, Some(_)) => {
                let isr: Vec<_> = state.replicas.iter().copied().filter(|_| random.u8(..4) > 0).collect();
                logs.held.extend(isr.iter().map(|&broker| (broker.node, logs.committed)));
                fixture.submit(fixture.proposal(id, &isr)).unwrap();
            }
            _ if state.elr.is_empty()
                && state.last_known_elr.is_empty()
                && state.isr.len() >= MIN_INSYNC.min(state.replicas.len()) =>
            {
                logs.committed += 1;
                logs.held.extend(state.isr.iter().map(|&broker| (broker.node, logs.committed)));
            }
            _ => {}
        }
    }

    fn check(&mut self, before: &Image) {
        for (&id, logs) in &mut self.logs {
            let (old, new) = (before.partition(id).unwrap(), self.fixture.image.partition(id).unwrap());
            // The delta that follows a first heartbeat may be dropped, so only a changed partition must reflect who has
            // sent a heartbeat.
            let heartbeated = if new == old { &BTreeSet::new() } else { &self.fixture.controller.heartbeated };
            check_invariants(&self.fixture.image, heartbeated, new);
            assert!(new == old || new.partition_epoch > old.partition_epoch);
            assert!(
                new.leader_epoch.0 >= old.leader_epoch.0 + i32::from(new.leader.is_some() && new.leader != old.leader)
            );

            let was_trusted =
                |leader: BrokerId| old.isr.iter().chain(&old.elr).any(|&broker| broker.node == leader.node);
            if let Some(leader) = new.leader.filter(|&leader| old.leader.is_none() && !was_trusted(leader)) {
                assert!(old.last_known_elr.iter().any(|&broker| broker.node == leader.node), "{old:?} {new:?}");
                if new.replicas.len() > 1 {
                    assert!(
                        new.elr.is_empty() && new.last_known_elr.iter().all(|&other| logs.of(other) <= logs.of(leader))
                    );
                    self.recoveries += 1;
                }
                logs.committed = logs.of(leader);
            }
            assert!(new.isr.iter().chain(&new.elr).all(|&broker| logs.of(broker) >= logs.committed), "{old:?} {new:?}");
        }
    }
}

fn check_invariants(image: &Image, heartbeated: &BTreeSet<NodeId>, state: &PartitionState) {
    let PartitionState { leader, replicas, isr, elr, last_known_elr, adding, removing, .. } = state;
    let nodes: Set<_> = replicas.iter().map(|&broker| image.node_with(broker).unwrap().id).collect();
    assert_eq!(nodes.len(), replicas.len(), "{state:?}");
    for disjoint in [[&isr[..], elr, last_known_elr].concat(), [&adding[..], removing].concat()] {
        assert_eq!(replicas.iter().filter(|broker| disjoint.contains(broker)).count(), disjoint.len(), "{state:?}");
    }
    assert!(leader.map_or(isr.is_empty(), |leader| isr.contains(&leader)), "{state:?}");
    let may_stay = |&broker: &BrokerId| {
        image.is_live(broker) || (image.broker_state(broker), isr.len()) == (BrokerState::ControlledShutdown, 1)
    };
    assert!(isr.iter().all(may_stay), "{state:?}");
    assert!(
        isr.iter().filter(|&&it| heartbeated.contains(&it.node)).count() < MIN_INSYNC.min(replicas.len())
            || (elr.is_empty() && last_known_elr.is_empty()),
        "{state:?}"
    );
    let fit = if replicas.len() == 1 { [&elr[..], last_known_elr].concat() } else { elr.to_vec() };
    assert!(leader.is_some() || !fit.iter().any(|&broker| image.is_live(broker)), "{state:?}");
}

#[test]
fn in_random_histories_no_isr_or_elr_member_lacks_committed_records() {
    let (mut committed, mut recoveries) = (0, 0);
    for seed in 0..40 {
        let mut history = History::new(seed);
        for _ in 0..600 {
            let before = history.fixture.image.clone();
            if history.random.u8(..10) == 0 {
                history.random_node_event()
            } else {
                history.random_partition_event()
            }
            history.check(&before);
        }
        let mut rebuilt = Image::default();
        history.fixture.image.snapshot().for_each(|record| rebuilt.replay(record));
        assert_eq!(rebuilt, history.fixture.image);
        committed += history.logs.values().map(|logs| logs.committed).sum::<i64>();
        recoveries += history.recoveries;
    }
    assert!(committed > 500 && recoveries > 20, "{committed} records and {recoveries} recoveries prove little");
}
