//! The uniform assignor balances the members' loads with as few moves as possible.
//!
//! Members keep the partitions that they still subscribe to. Unowned partitions go to the least loaded subscriber. Then
//! partitions move from the most loaded to the least loaded, until no member holds one that a subscriber with two fewer
//! could take. With a single subscription the loads differ by at most one, and no equally balanced assignment moves
//! fewer partitions.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::{MemberSpec, Partitions, Subscription, TopicSubscribers, demands};
use crate::model::{PartitionId, Set, TopicId};

struct Balancer<'a> {
    demands: BTreeMap<TopicId, TopicSubscribers>,
    candidates: &'a [MemberSpec<'a>],
    targets: Vec<Partitions>,
    /// For each subscription, its members as (load, member).
    ranks: Vec<BTreeSet<(usize, usize)>>,
}

pub fn assign(subscriptions: &[Subscription], candidates: &[MemberSpec<'_>]) -> Vec<Partitions> {
    let mut owned = Set::default();
    let keep = |candidate: &MemberSpec<'_>| -> Partitions {
        let counts = &subscriptions[candidate.subscription];
        let is_wanted =
            |partition: &PartitionId| counts.get(&partition.topic).is_some_and(|&count| partition.index < count);
        candidate
            .previous
            .iter()
            .copied()
            .filter(|partition| is_wanted(partition) && owned.insert(*partition))
            .collect()
    };
    let targets: Vec<_> = candidates.iter().map(keep).collect();
    let mut ranks = vec![BTreeSet::new(); subscriptions.len()];
    for (member, candidate) in candidates.iter().enumerate() {
        ranks[candidate.subscription].insert((targets[member].len(), member));
    }
    let mut balancer = Balancer { demands: demands(subscriptions), candidates, targets, ranks };
    balancer.assign_unowned(&owned);
    while balancer.rebalance() {}
    balancer.targets
}

impl Balancer<'_> {
    /// The subscriber with the lowest load, as (load, member).
    fn least_loaded(&self, topic: TopicId) -> (usize, usize) {
        let least_loaded =
            self.demands[&topic].subscriptions.iter().filter_map(|&index| self.ranks[index].first()).min();
        *least_loaded.expect("every subscription has a member")
    }

    fn edit(&mut self, member: usize, edit: impl FnOnce(&mut Partitions) -> bool) {
        let (ranks, target) = (&mut self.ranks[self.candidates[member].subscription], &mut self.targets[member]);
        ranks.remove(&(target.len(), member));
        assert!(edit(target));
        ranks.insert((target.len(), member));
    }

    /// Topics with the fewest subscribers go first.
    fn assign_unowned(&mut self, owned: &Set<PartitionId>) {
        let subscriber_count = |demand: &TopicSubscribers| {
            demand.subscriptions.iter().map(|&index| self.ranks[index].len()).sum::<usize>()
        };
        let mut topics: Vec<_> =
            self.demands.iter().map(|(&topic, it)| (subscriber_count(it), topic, it.partitions)).collect();
        topics.sort_unstable();
        for (_, topic, count) in topics {
            for unowned in (0..count).map(|index| PartitionId { topic, index }).filter(|it| !owned.contains(it)) {
                self.edit(self.least_loaded(topic).1, |target| target.insert(unowned));
            }
        }
    }

    /// Moves partitions off each member while it can, and returns whether any moved. Each move lowers the sum of the
    /// squared loads.
    fn rebalance(&mut self) -> bool {
        let mut sources: BinaryHeap<_> = self.ranks.iter().flatten().copied().collect();
        let mut has_moved = false;
        while let Some((_, source)) = sources.pop() {
            if let Some((moved, destination)) = self.movable_partition(source) {
                self.edit(source, |target| target.remove(&moved));
                self.edit(destination, |target| target.insert(moved));
                sources.push((self.targets[source].len(), source));
                has_moved = true;
            }
        }
        has_moved
    }

    /// A partition of `source`, and a subscriber to it that has at least two partitions fewer.
    fn movable_partition(&self, source: usize) -> Option<(PartitionId, usize)> {
        let target = &self.targets[source];
        let earlier_topic =
            |last: &&PartitionId| target.range(..PartitionId { topic: last.topic, index: 0 }).next_back();
        std::iter::successors(target.last(), earlier_topic).find_map(|&moved| {
            let (load, destination) = self.least_loaded(moved.topic);
            (load + 2 <= target.len()).then_some((moved, destination))
        })
    }
}
