//! Plans reassignments. It moves as few replicas as it can, and never reduces the number of racks that a partition
//! spans.

use std::collections::BTreeMap;

/// A node. One that is down gets no new replica, and keeps its own unless it is drained.
pub struct NodeInfo {
    pub is_live: bool,
    pub rack: Option<String>,
    /// One broker id for each core.
    pub brokers: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub topic: String,
    pub index: i32,
    /// Pairs of node and broker id. The first is the preferred leader.
    pub replicas: Vec<(i32, i32)>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("every other live node has a replica of partition {} of {} already; add a node first", .0.index, .0.topic)]
pub struct NoTargetNode(Assignment);

/// How many replicas each node or core has, per topic and in total.
#[derive(Default)]
struct ReplicaCounts {
    of_topic: BTreeMap<String, BTreeMap<i32, i64>>,
    in_all: BTreeMap<i32, i64>,
}

impl ReplicaCounts {
    fn of<'a, I: IntoIterator<Item = i32>>(
        partitions: &'a [Assignment],
        holders: impl Fn(&'a Assignment) -> I,
    ) -> Self {
        let mut counts = Self::default();
        partitions.iter().for_each(|it| holders(it).into_iter().for_each(|holder| counts.add(&it.topic, holder, 1)));
        counts
    }

    fn add(&mut self, topic: &str, holder: i32, count: i64) {
        *self.of_topic.entry(topic.into()).or_default().entry(holder).or_default() += count;
        *self.in_all.entry(holder).or_default() += count;
    }

    fn load(&self, topic: &str, holder: i32) -> (i64, i64) {
        let count = |counts: Option<&BTreeMap<i32, i64>>| counts.and_then(|it| it.get(&holder)).copied().unwrap_or(0);
        (count(self.of_topic.get(topic)), count(Some(&self.in_all)))
    }

    fn shift(&mut self, topic: &str, from: i32, to: i32) {
        self.add(topic, from, -1);
        self.add(topic, to, 1);
    }

    /// Moves one to the least loaded of `others`, if that balances the topic or, without unbalancing it, the totals.
    fn move_if_better(&mut self, topic: &str, from: i32, others: impl Iterator<Item = i32>) -> Option<i32> {
        let to = others.min_by_key(|&other| self.load(topic, other))?;
        let (of_topic, in_all) = self.load(topic, to);
        ((of_topic + 1, in_all + 1) < self.load(topic, from)).then(|| self.shift(topic, from, to)).map(|()| to)
    }
}

fn is_live(node_infos: &BTreeMap<i32, NodeInfo>, node: i32) -> bool {
    node_infos.get(&node).is_some_and(|candidate| candidate.is_live)
}

pub struct Planner<'a> {
    node_infos: &'a BTreeMap<i32, NodeInfo>,
    partitions: &'a mut [Assignment],
    nodes: ReplicaCounts,
    cores: ReplicaCounts,
}

impl<'a> Planner<'a> {
    pub fn new(node_infos: &'a BTreeMap<i32, NodeInfo>, partitions: &'a mut [Assignment]) -> Self {
        let nodes = ReplicaCounts::of(partitions, |it| it.replicas.iter().map(|&(node, _)| node));
        let cores = ReplicaCounts::of(partitions, |it| it.replicas.iter().map(|&(_, broker)| broker));
        Self { node_infos, partitions, nodes, cores }
    }

    pub fn drain(mut self, node: i32) -> Result<(), NoTargetNode> {
        for at in 0..self.partitions.len() {
            let partition = &self.partitions[at];
            let Some(slot) = partition.replicas.iter().position(|it| it.0 == node) else { continue };
            let rank = |&candidate: &i32| {
                (self.replicas_in_rack(partition, slot, candidate), self.nodes.load(&partition.topic, candidate))
            };
            let to = self.candidates(partition).min_by_key(rank).ok_or_else(|| NoTargetNode(partition.clone()))?;
            self.nodes.shift(&partition.topic, node, to);
            self.place(at, slot, to);
        }
        Ok(())
    }

    /// Balances the replicas over the nodes, then the leaders, and then both over each node's cores.
    pub fn rebalance(mut self) {
        self.until_even(Self::balance_replica);
        self.nodes = ReplicaCounts::of(self.partitions, |it| [it.replicas[0].0]);
        self.until_even(|planner, at, slot| slot == 0 && planner.balance_leader(at));
        self.cores = ReplicaCounts::of(self.partitions, |it| [it.replicas[0].1]);
        self.until_even(|planner, at, slot| slot == 0 && planner.balance_core(at, slot));
        self.cores = ReplicaCounts::of(self.partitions, |it| it.replicas.iter().map(|&(_, broker)| broker));
        self.until_even(|planner, at, slot| slot > 0 && planner.balance_core(at, slot));
    }

    /// This terminates, because each step lowers a sum of squared loads.
    fn until_even(&mut self, step: impl Fn(&mut Self, usize, usize) -> bool) {
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for at in 0..self.partitions.len() {
                for slot in (0..self.partitions[at].replicas.len()).rev() {
                    has_changed |=
                        is_live(self.node_infos, self.partitions[at].replicas[slot].0) && step(self, at, slot);
                }
            }
        }
    }

    fn balance_replica(&mut self, at: usize, slot: usize) -> bool {
        let partition = &self.partitions[at];
        let (from, in_rack) =
            (partition.replicas[slot].0, |candidate| self.replicas_in_rack(partition, slot, candidate));
        let others: Vec<_> =
            self.candidates(partition).filter(|&candidate| in_rack(candidate) <= in_rack(from)).collect();
        self.nodes
            .move_if_better(&partition.topic, from, others.into_iter())
            .map(|to| self.place(at, slot, to))
            .is_some()
    }

    fn balance_leader(&mut self, at: usize) -> bool {
        let Assignment { topic, replicas, .. } = &mut self.partitions[at];
        let others = replicas[1..].iter().map(|it| it.0).filter(|&node| is_live(self.node_infos, node));
        let to = self.nodes.move_if_better(topic, replicas[0].0, others);
        replicas.iter().position(|it| Some(it.0) == to).map(|slot| replicas.swap(0, slot)).is_some()
    }

    fn balance_core(&mut self, at: usize, slot: usize) -> bool {
        let Assignment { topic, replicas, .. } = &mut self.partitions[at];
        let (node, broker) = &mut replicas[slot];
        self.cores
            .move_if_better(topic, *broker, self.node_infos[node].brokers.iter().copied())
            .map(|to| *broker = to)
            .is_some()
    }

    fn candidates(&self, partition: &Assignment) -> impl Iterator<Item = i32> {
        let live = self.node_infos.keys().copied().filter(|&candidate| is_live(self.node_infos, candidate));
        live.filter(|&candidate| partition.replicas.iter().all(|it| it.0 != candidate))
    }

    /// How many of the partition's other replicas are in the candidate's rack.
    fn replicas_in_rack(&self, partition: &Assignment, slot: usize, candidate: i32) -> usize {
        let rack = |node| self.node_infos.get(&node).and_then(|candidate| candidate.rack.as_ref());
        let others = partition.replicas.iter().enumerate().filter(|&(other, _)| other != slot);
        others.filter(|(_, it)| rack(candidate).is_some() && rack(it.0) == rack(candidate)).count()
    }

    fn place(&mut self, at: usize, slot: usize, node: i32) {
        let Assignment { topic, replicas, .. } = &mut self.partitions[at];
        let brokers = self.node_infos[&node].brokers.iter().copied();
        let broker = brokers.min_by_key(|&broker| self.cores.load(topic, broker)).expect("a node has a core");
        self.cores.shift(topic, replicas[slot].1, broker);
        replicas[slot] = (node, broker);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes_in_racks(racks: &[(i32, &str)]) -> BTreeMap<i32, NodeInfo> {
        let node_info = |&(id, rack): &(i32, &str)| {
            (id, NodeInfo { is_live: true, rack: Some(rack.into()), brokers: vec![id, id + 10_000] })
        };
        racks.iter().map(node_info).collect()
    }

    fn on_three_nodes() -> Vec<Assignment> {
        let placed = |index| Assignment { topic: "t".into(), index, replicas: vec![(1, 1), (2, 2), (3, 3)] };
        (0..8).map(placed).collect()
    }

    fn counts(partitions: &[Assignment], slots: usize, holder: fn(&(i32, i32)) -> i32) -> Vec<i64> {
        ReplicaCounts::of(partitions, |it| it.replicas[..slots].iter().map(holder)).in_all.into_values().collect()
    }

    #[test]
    fn a_new_node_gets_its_share_once_and_its_cores_get_theirs() {
        let (node_infos, mut partitions) =
            (nodes_in_racks(&[(1, "a"), (2, "b"), (3, "c"), (4, "d")]), on_three_nodes());
        Planner::new(&node_infos, &mut partitions).rebalance();
        assert_eq!((counts(&partitions, 3, |it| it.0), counts(&partitions, 1, |it| it.0)), (vec![6; 4], vec![2; 4]));
        assert_eq!((counts(&partitions, 3, |it| it.1), counts(&partitions, 1, |it| it.1)), (vec![3; 8], vec![1; 8]));
        let balanced = partitions.clone();
        Planner::new(&node_infos, &mut partitions).rebalance();
        assert_eq!(partitions, balanced);
    }

    #[test]
    fn no_rack_is_given_up_for_balance() {
        let (node_infos, mut partitions) =
            (nodes_in_racks(&[(1, "a"), (2, "b"), (3, "c"), (4, "a")]), on_three_nodes());
        Planner::new(&node_infos, &mut partitions).rebalance();
        assert_eq!(counts(&partitions, 3, |it| it.0), [4, 8, 8, 4]);
    }

    #[test]
    fn the_rack_of_a_node_that_is_down_still_counts() {
        let (mut node_infos, mut partitions) =
            (nodes_in_racks(&[(1, "a"), (2, "b"), (3, "c"), (4, "a")]), on_three_nodes());
        node_infos.get_mut(&1).unwrap().is_live = false;
        Planner::new(&node_infos, &mut partitions).rebalance();
        assert_eq!(counts(&partitions, 3, |it| it.0), [8, 8, 8]);
    }

    #[test]
    fn a_drain_prefers_the_rack_that_it_leaves_and_needs_a_spare_node() {
        let (spare, mut partitions) = (nodes_in_racks(&[(2, "b"), (3, "c"), (4, "b"), (5, "a")]), on_three_nodes());
        assert!(Planner::new(&nodes_in_racks(&[(2, "b"), (3, "c")]), &mut partitions).drain(1).is_err());
        Planner::new(&spare, &mut partitions).drain(1).unwrap();
        assert!(partitions.iter().all(|it| it.replicas.iter().map(|it| it.0).eq([5, 2, 3])));
    }
}
