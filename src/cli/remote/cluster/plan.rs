//! Where replicas should go. It moves as few as it can, and keeps each partition in as many racks as it has.

use std::collections::BTreeMap;

/// A node. One that is down takes no replica, and keeps its own unless it is drained.
pub struct Site {
    pub is_live: bool,
    pub rack: Option<String>,
    /// One for each core.
    pub brokers: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed {
    pub topic: String,
    pub index: i32,
    /// Nodes with their brokers. The first is the preferred leader.
    pub replicas: Vec<(i32, i32)>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("every other live node has a replica of partition {} of {} already; add a node first", .0.index, .0.topic)]
pub struct NoRoom(Placed);

/// What each node or core has, of each topic and in all.
#[derive(Default)]
struct Tally {
    of_topic: BTreeMap<String, BTreeMap<i32, i64>>,
    in_all: BTreeMap<i32, i64>,
}

impl Tally {
    fn of<'a, I: IntoIterator<Item = i32>>(partitions: &'a [Placed], holders: impl Fn(&'a Placed) -> I) -> Self {
        let mut tally = Self::default();
        partitions.iter().for_each(|it| holders(it).into_iter().for_each(|holder| tally.add(&it.topic, holder, 1)));
        tally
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

    /// Shifts one to the least loaded of `others`, if that evens out the topic or, at no cost to that, the totals.
    fn relieve(&mut self, topic: &str, from: i32, others: impl Iterator<Item = i32>) -> Option<i32> {
        let to = others.min_by_key(|&other| self.load(topic, other))?;
        let (of_topic, in_all) = self.load(topic, to);
        ((of_topic + 1, in_all + 1) < self.load(topic, from)).then(|| self.shift(topic, from, to)).map(|()| to)
    }
}

fn is_live(sites: &BTreeMap<i32, Site>, node: i32) -> bool {
    sites.get(&node).is_some_and(|site| site.is_live)
}

pub struct Planner<'a> {
    sites: &'a BTreeMap<i32, Site>,
    partitions: &'a mut [Placed],
    nodes: Tally,
    cores: Tally,
}

impl<'a> Planner<'a> {
    pub fn new(sites: &'a BTreeMap<i32, Site>, partitions: &'a mut [Placed]) -> Self {
        let nodes = Tally::of(partitions, |it| it.replicas.iter().map(|&(node, _)| node));
        let cores = Tally::of(partitions, |it| it.replicas.iter().map(|&(_, broker)| broker));
        Self { sites, partitions, nodes, cores }
    }

    pub fn drain(mut self, node: i32) -> Result<(), NoRoom> {
        for at in 0..self.partitions.len() {
            let partition = &self.partitions[at];
            let Some(slot) = partition.replicas.iter().position(|it| it.0 == node) else { continue };
            let rank = |&site: &i32| (self.rack_mates(partition, slot, site), self.nodes.load(&partition.topic, site));
            let to = self.free_sites(partition).min_by_key(rank).ok_or_else(|| NoRoom(partition.clone()))?;
            self.nodes.shift(&partition.topic, node, to);
            self.place(at, slot, to);
        }
        Ok(())
    }

    /// Evens out the replicas over the nodes, then the leaders, and then both over each node's cores.
    pub fn rebalance(mut self) {
        self.until_even(Self::relieve_node);
        self.nodes = Tally::of(self.partitions, |it| [it.replicas[0].0]);
        self.until_even(|planner, at, slot| slot == 0 && planner.relieve_leader(at));
        self.cores = Tally::of(self.partitions, |it| [it.replicas[0].1]);
        self.until_even(|planner, at, slot| slot == 0 && planner.relieve_core(at, slot));
        self.cores = Tally::of(self.partitions, |it| it.replicas.iter().map(|&(_, broker)| broker));
        self.until_even(|planner, at, slot| slot > 0 && planner.relieve_core(at, slot));
    }

    /// It ends, because each step lowers a sum of squared loads.
    fn until_even(&mut self, step: impl Fn(&mut Self, usize, usize) -> bool) {
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for at in 0..self.partitions.len() {
                for slot in (0..self.partitions[at].replicas.len()).rev() {
                    has_changed |= is_live(self.sites, self.partitions[at].replicas[slot].0) && step(self, at, slot);
                }
            }
        }
    }

    fn relieve_node(&mut self, at: usize, slot: usize) -> bool {
        let partition = &self.partitions[at];
        let (from, mates) = (partition.replicas[slot].0, |site| self.rack_mates(partition, slot, site));
        let others: Vec<_> = self.free_sites(partition).filter(|&site| mates(site) <= mates(from)).collect();
        self.nodes.relieve(&partition.topic, from, others.into_iter()).map(|to| self.place(at, slot, to)).is_some()
    }

    fn relieve_leader(&mut self, at: usize) -> bool {
        let Placed { topic, replicas, .. } = &mut self.partitions[at];
        let others = replicas[1..].iter().map(|it| it.0).filter(|&node| is_live(self.sites, node));
        let to = self.nodes.relieve(topic, replicas[0].0, others);
        replicas.iter().position(|it| Some(it.0) == to).map(|slot| replicas.swap(0, slot)).is_some()
    }

    fn relieve_core(&mut self, at: usize, slot: usize) -> bool {
        let Placed { topic, replicas, .. } = &mut self.partitions[at];
        let (node, broker) = &mut replicas[slot];
        self.cores.relieve(topic, *broker, self.sites[node].brokers.iter().copied()).map(|to| *broker = to).is_some()
    }

    fn free_sites(&self, partition: &Placed) -> impl Iterator<Item = i32> {
        let live = self.sites.keys().copied().filter(|&site| is_live(self.sites, site));
        live.filter(|&site| partition.replicas.iter().all(|it| it.0 != site))
    }

    /// How many of the other replicas are in the rack of `site`.
    fn rack_mates(&self, partition: &Placed, slot: usize, site: i32) -> usize {
        let rack = |node| self.sites.get(&node).and_then(|site| site.rack.as_ref());
        let others = partition.replicas.iter().enumerate().filter(|&(other, _)| other != slot);
        others.filter(|(_, it)| rack(site).is_some() && rack(it.0) == rack(site)).count()
    }

    fn place(&mut self, at: usize, slot: usize, node: i32) {
        let Placed { topic, replicas, .. } = &mut self.partitions[at];
        let brokers = self.sites[&node].brokers.iter().copied();
        let broker = brokers.min_by_key(|&broker| self.cores.load(topic, broker)).expect("a node has a core");
        self.cores.shift(topic, replicas[slot].1, broker);
        replicas[slot] = (node, broker);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sites(racks: &[(i32, &str)]) -> BTreeMap<i32, Site> {
        let site = |&(id, rack): &(i32, &str)| {
            (id, Site { is_live: true, rack: Some(rack.into()), brokers: vec![id, id + 10_000] })
        };
        racks.iter().map(site).collect()
    }

    fn on_three_nodes() -> Vec<Placed> {
        let placed = |index| Placed { topic: "t".into(), index, replicas: vec![(1, 1), (2, 2), (3, 3)] };
        (0..8).map(placed).collect()
    }

    fn counts(partitions: &[Placed], slots: usize, holder: fn(&(i32, i32)) -> i32) -> Vec<i64> {
        Tally::of(partitions, |it| it.replicas[..slots].iter().map(holder)).in_all.into_values().collect()
    }

    #[test]
    fn a_new_node_gets_its_share_once_and_its_cores_get_theirs() {
        let (sites, mut partitions) = (sites(&[(1, "a"), (2, "b"), (3, "c"), (4, "d")]), on_three_nodes());
        Planner::new(&sites, &mut partitions).rebalance();
        assert_eq!((counts(&partitions, 3, |it| it.0), counts(&partitions, 1, |it| it.0)), (vec![6; 4], vec![2; 4]));
        assert_eq!((counts(&partitions, 3, |it| it.1), counts(&partitions, 1, |it| it.1)), (vec![3; 8], vec![1; 8]));
        let balanced = partitions.clone();
        Planner::new(&sites, &mut partitions).rebalance();
        assert_eq!(partitions, balanced);
    }

    #[test]
    fn no_rack_is_given_up_for_balance() {
        let (sites, mut partitions) = (sites(&[(1, "a"), (2, "b"), (3, "c"), (4, "a")]), on_three_nodes());
        Planner::new(&sites, &mut partitions).rebalance();
        assert_eq!(counts(&partitions, 3, |it| it.0), [4, 8, 8, 4]);
    }

    #[test]
    fn the_rack_of_a_node_that_is_down_still_counts() {
        let (mut sites, mut partitions) = (sites(&[(1, "a"), (2, "b"), (3, "c"), (4, "a")]), on_three_nodes());
        sites.get_mut(&1).unwrap().is_live = false;
        Planner::new(&sites, &mut partitions).rebalance();
        assert_eq!(counts(&partitions, 3, |it| it.0), [8, 8, 8]);
    }

    #[test]
    fn a_drain_prefers_the_rack_that_it_leaves_and_needs_a_spare_node() {
        let (spare, mut partitions) = (sites(&[(2, "b"), (3, "c"), (4, "b"), (5, "a")]), on_three_nodes());
        assert!(Planner::new(&sites(&[(2, "b"), (3, "c")]), &mut partitions).drain(1).is_err());
        Planner::new(&spare, &mut partitions).drain(1).unwrap();
        assert!(partitions.iter().all(|it| it.replicas.iter().map(|it| it.0).eq([5, 2, 3])));
    }
}
