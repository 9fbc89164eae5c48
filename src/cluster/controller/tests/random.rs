//! Random histories, with a model of the logs beside them: nobody is trusted with records that it lacks.

use fastrand::Rng;

use super::*;
use crate::cluster::metadata::node_of;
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
        self.held.get(&node_of(broker)).copied().unwrap_or(0)
    }
}

struct History {
    desk: Desk,
    random: Rng,
    logs: Map<PartitionId, Logs>,
    recoveries: usize,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut desk =
            Desk::new(&[2; NODES as usize], &["min.insync.replicas=2", "leader.imbalance.check.interval.seconds=20"]);
        (1..=3).for_each(|factor| _ = desk.create(&format!("t{factor}"), factor as i32 * 5, factor).unwrap());
        let logs = desk.image.partitions().map(|(_, id, _)| (id, Logs::default())).collect();
        Self { desk, random: Rng::with_seed(seed), logs, recoveries: 0 }
    }

    fn disturb_a_node(&mut self) {
        let (desk, random) = (&mut self.desk, &mut self.random);
        let node = random.i32(1..=NODES);
        match random.u8(..12) {
            0 => desk.kill(&[node]),
            1 => desk.wish(node, Standing::Leaving),
            2 => desk.fail_over(),
            3 => desk.wait(SESSION, &(1..=NODES).filter(|_| random.bool()).collect::<Vec<_>>()),
            4 => _ = desk.register(Node { cores: random.u16(1..4), ..desk.node(node) }, None).unwrap(),
            5..8 => {
                let mishap = [Mishap::Crash, Mishap::CleanReboot, Mishap::PowerCut, Mishap::Wipe][random.usize(..4)];
                if desk.register_after(node, mishap).is_ok() {
                    for held in self.logs.values_mut().filter_map(|logs| logs.held.get_mut(&NodeId(node))) {
                        match mishap {
                            Mishap::PowerCut => *held = random.i64(0..=*held),
                            Mishap::Wipe => *held = 0,
                            Mishap::Crash | Mishap::CleanReboot => {}
                        }
                    }
                }
            }
            _ => desk.wish(node, Standing::Live),
        }
    }

    fn work_on_a_partition(&mut self) {
        let (desk, random) = (&mut self.desk, &mut self.random);
        let (&id, logs) = self.logs.get_index_mut(random.usize(..self.logs.len())).unwrap();
        let state = desk.state(id);
        let replica = state.replicas[random.usize(..state.replicas.len())];
        match (random.u8(..16), state.leader) {
            (0, _) => _ = desk.elect(id, Election::Preferred),
            (1, _) => _ = desk.reassign(id, None),
            (2, _) => {
                let nodes: Set<_> = (0..3).map(|_| random.i32(1..=NODES)).collect();
                let target: Vec<_> = nodes.iter().map(|node| node + NodeId::LIMIT * random.i32(0..2)).collect();
                _ = desk.reassign(id, Some(&target));
            }
            (3, _) => {
                let fault = [Fault::Unwritable, Fault::Damaged, Fault::Lost][random.usize(..3)];
                desk.fault(id, replica.0, fault);
            }
            (_, None) => desk.report(id, replica.0, 0, logs.of(replica)),
            (4..10, Some(_)) => {
                let isr: Vec<_> = state.replicas.iter().copied().filter(|_| random.u8(..4) > 0).collect();
                logs.held.extend(isr.iter().map(|&broker| (node_of(broker), logs.committed)));
                desk.ask(desk.proposal(id, &isr)).unwrap();
            }
            _ if state.eligible.is_empty()
                && state.last_eligible.is_empty()
                && state.isr.len() >= MIN_INSYNC.min(state.replicas.len()) =>
            {
                logs.committed += 1;
                logs.held.extend(state.isr.iter().map(|&broker| (node_of(broker), logs.committed)));
            }
            _ => {}
        }
    }

    fn check(&mut self, before: &Image) {
        for (&id, logs) in &mut self.logs {
            let (old, new) = (before.partition(id).unwrap(), self.desk.image.partition(id).unwrap());
            // The draft that follows a first heartbeat may be dropped, so only a change must go by who has been heard.
            let heard = if new == old { &BTreeSet::new() } else { &self.desk.controller.heard };
            check_shape(&self.desk.image, heard, new);
            assert!(new == old || new.revision > old.revision);
            assert!(
                new.leader_epoch.0 >= old.leader_epoch.0 + i32::from(new.leader.is_some() && new.leader != old.leader)
            );

            let was_trusted =
                |leader| old.isr.iter().chain(&old.eligible).any(|&broker| node_of(broker) == node_of(leader));
            if let Some(leader) = new.leader.filter(|&leader| old.leader.is_none() && !was_trusted(leader)) {
                assert!(old.last_eligible.iter().any(|&broker| node_of(broker) == node_of(leader)), "{old:?} {new:?}");
                if new.replicas.len() > 1 {
                    assert!(
                        new.eligible.is_empty()
                            && new.last_eligible.iter().all(|&other| logs.of(other) <= logs.of(leader))
                    );
                    self.recoveries += 1;
                }
                logs.committed = logs.of(leader);
            }
            assert!(
                new.isr.iter().chain(&new.eligible).all(|&broker| logs.of(broker) >= logs.committed),
                "{old:?} {new:?}"
            );
        }
    }
}

fn check_shape(image: &Image, heard: &BTreeSet<NodeId>, state: &PartitionState) {
    let PartitionState { leader, replicas, isr, eligible, last_eligible, adding, removing, .. } = state;
    let nodes: Set<_> = replicas.iter().map(|&broker| image.node_with(broker).unwrap().id).collect();
    assert_eq!(nodes.len(), replicas.len(), "{state:?}");
    for disjoint in [[&isr[..], eligible, last_eligible].concat(), [&adding[..], removing].concat()] {
        assert_eq!(replicas.iter().filter(|broker| disjoint.contains(broker)).count(), disjoint.len(), "{state:?}");
    }
    assert!(leader.map_or(isr.is_empty(), |leader| isr.contains(&leader)), "{state:?}");
    let may_stay =
        |&broker: &BrokerId| image.is_live(broker) || (image.standing(broker), isr.len()) == (Standing::Leaving, 1);
    assert!(isr.iter().all(may_stay), "{state:?}");
    assert!(
        isr.iter().filter(|&&it| heard.contains(&node_of(it))).count() < MIN_INSYNC.min(replicas.len())
            || (eligible.is_empty() && last_eligible.is_empty()),
        "{state:?}"
    );
    let fit = if replicas.len() == 1 { [&eligible[..], last_eligible].concat() } else { eligible.to_vec() };
    assert!(leader.is_some() || !fit.iter().any(|&broker| image.is_live(broker)), "{state:?}");
}

#[test]
fn in_random_histories_nobody_is_trusted_with_records_that_it_lacks() {
    let (mut committed, mut recoveries) = (0, 0);
    for seed in 0..40 {
        let mut history = History::new(seed);
        for _ in 0..600 {
            let before = history.desk.image.clone();
            if history.random.u8(..10) == 0 {
                history.disturb_a_node()
            } else {
                history.work_on_a_partition()
            }
            history.check(&before);
        }
        let mut rebuilt = Image::default();
        history.desk.image.snapshot().for_each(|record| rebuilt.replay(record));
        assert_eq!(rebuilt, history.desk.image);
        committed += history.logs.values().map(|logs| logs.committed).sum::<i64>();
        recoveries += history.recoveries;
    }
    assert!(committed > 500 && recoveries > 20, "{committed} records and {recoveries} recoveries prove little");
}
