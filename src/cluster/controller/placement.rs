//! Places the replicas of new partitions (Kafka's ReplicaPlacer). Each replica goes to the broker with the fewest of
//! the topic, then the fewest overall, so counts stay even per topic and in total.

use std::ops::Add;

use super::ControllerError;
use super::broker_config::uncordoned_nodes;
use crate::cluster::metadata::{BrokerState, Image, Node, PartitionState, ReplicaLoad, Replicas};
use crate::model::{BrokerId, Map, NodeId, ShardId};

/// A count within the topic, and in the whole cluster.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Count(usize, usize);

const ONE: Count = Count(1, 1);

impl Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct ReplicaCounts {
    leaders: Count,
    replicas: Count,
}

impl ReplicaCounts {
    fn with(self, other: Self) -> Self {
        Self { leaders: self.leaders + other.leaders, replicas: self.replicas + other.replicas }
    }
}

/// A node, with the replicas that it has so far.
struct Candidate<'a> {
    node: &'a Node,
    counts: ReplicaCounts,
    cores: Vec<(ReplicaCounts, BrokerId)>,
    /// For each candidate, how many of this node's leaderships would fail over to it.
    successors: Vec<Count>,
}

impl<'a> Candidate<'a> {
    fn new(node: &'a Node, image: &Image, topic: &ReplicaLoad) -> Self {
        let count = |of: &dyn Fn(&ReplicaLoad) -> usize| Count(of(topic), of(image.load()));
        let counts = |broker| ReplicaCounts {
            leaders: count(&|load| load.preferred_leaders(broker)),
            replicas: count(&|load| load.replicas(broker)),
        };
        let cores: Vec<_> = node.brokers().map(|broker| (counts(broker), broker)).collect();
        let successors =
            uncordoned_nodes(image).map(|successor| count(&|load| load.successions(node.id, successor.id))).collect();
        Self {
            node,
            counts: cores.iter().fold(ReplicaCounts::default(), |sum, core| sum.with(core.0)),
            cores,
            successors,
        }
    }

    fn is_live(&self) -> bool {
        self.node.state == BrokerState::Unfenced
    }

    fn take(&mut self, as_leader: bool) -> BrokerId {
        let added = ReplicaCounts { leaders: if as_leader { ONE } else { Count::default() }, replicas: ONE };
        let rank = |counts: ReplicaCounts| (as_leader.then_some(counts.leaders), counts.replicas);
        let (counts, broker) = self.cores.iter_mut().min_by_key(|core| rank(core.0)).expect("a node has a core");
        (*counts, self.counts) = (counts.with(added), self.counts.with(added));
        *broker
    }
}

/// Picks the cores for an assignment that names nodes, by the same rule as [`place`].
pub struct CorePicker<'a> {
    image: &'a Image,
    present: &'a [PartitionState],
    /// Counted when the first core is picked.
    topic: Option<ReplicaLoad>,
    candidates: Map<NodeId, Candidate<'a>>,
}

impl<'a> CorePicker<'a> {
    /// For a topic that already has the `present` partitions.
    pub fn new(image: &'a Image, present: &'a [PartitionState]) -> Self {
        Self { image, present, topic: None, candidates: Map::default() }
    }

    /// Replaces each [`ShardId::ANY`]. A replica that is among the `current` ones stays on its core.
    pub fn pick(&mut self, brokers: &[BrokerId], current: &[BrokerId]) -> Replicas {
        let pick = |(position, &broker): (usize, &BrokerId)| {
            let Some(node) = self.image.node(broker.node).filter(|_| broker.shard == ShardId::ANY) else {
                return broker;
            };
            current.iter().copied().find(|replica| replica.node == node.id).unwrap_or_else(|| {
                let topic = self.topic.get_or_insert_with(|| load_of(self.present));
                let candidate = || Candidate::new(node, self.image, topic);
                self.candidates.entry(node.id).or_insert_with(candidate).take(position == 0)
            })
        };
        brokers.iter().enumerate().map(pick).collect()
    }
}

fn load_of(partitions: &[PartitionState]) -> ReplicaLoad {
    let mut load = ReplicaLoad::default();
    partitions.iter().for_each(|state| load.count(&state.replicas, 1));
    load
}

/// Places `partitions` new partitions of a topic that already has the `present` ones. As in Kafka, fenced nodes get
/// replicas but no leadership.
pub fn place(
    image: &Image,
    present: &[PartitionState],
    partitions: usize,
    factor: usize,
) -> Result<Vec<Replicas>, ControllerError> {
    let topic = load_of(present);
    let mut candidates: Vec<_> = uncordoned_nodes(image).map(|node| Candidate::new(node, image, &topic)).collect();
    if factor > candidates.len() && factor <= image.nodes().len() {
        return Err(ControllerError::InvalidReplicationFactor(format!(
            "a replication factor of {factor} needs as many nodes, and cordoned.log.dirs leaves {}",
            candidates.len()
        )));
    }
    if factor > candidates.len() {
        return Err(ControllerError::InvalidReplicationFactor(format!(
            "a replication factor of {factor} needs as many nodes, and the cluster has {}; the cores of a node count \
             as one, even where they appear as brokers",
            candidates.len()
        )));
    }
    if !candidates.iter().any(Candidate::is_live) {
        return Err(ControllerError::InvalidReplicationFactor("every node is fenced or leaving".into()));
    }
    // Place all leaders first, then all second replicas and so on, so that each round evens out the one before.
    let mut layout = vec![(Vec::new(), Replicas::new()); partitions];
    for round in 0..factor {
        for (chosen, replicas) in &mut layout {
            let candidate = if round == 0 { next_leader(&candidates) } else { next_follower(&candidates, chosen) };
            if let [leader] = chosen[..] {
                candidates[leader].successors[candidate] = candidates[leader].successors[candidate] + ONE;
            }
            chosen.push(candidate);
            replicas.push(candidates[candidate].take(round == 0));
        }
    }
    Ok(layout.into_iter().map(|(_, replicas)| replicas).collect())
}

fn next_leader(candidates: &[Candidate<'_>]) -> usize {
    let live = (0..candidates.len()).filter(|&candidate| candidates[candidate].is_live());
    live.min_by_key(|&candidate| candidates[candidate].counts).expect("a node is live")
}

/// Prefers another rack, then a live node. The second replica takes over if the leader fails, so those are spread
/// evenly per leader.
fn next_follower(candidates: &[Candidate<'_>], chosen: &[usize]) -> usize {
    let rank = |&candidate: &usize| {
        let rack = &candidates[candidate].node.rack;
        let in_rack = chosen.iter().filter(|&&other| rack.is_some() && candidates[other].node.rack == *rack).count();
        let inherited = (chosen.len() == 1).then(|| candidates[chosen[0]].successors[candidate]);
        (in_rack, !candidates[candidate].is_live(), inherited, candidates[candidate].counts.replicas)
    };
    let last = chosen[chosen.len() - 1];
    let others = (last..candidates.len()).chain(0..last).filter(|candidate| !chosen.contains(candidate));
    others.min_by_key(rank).expect("there are as many nodes as replicas")
}
