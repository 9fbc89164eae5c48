//! The uniform assignor evens out the members' loads, and moves as little as it can.
//!
//! Members keep what they may. What has no owner goes to the least loaded subscriber. Then the most loaded give to the
//! least loaded, until no member holds a partition that a subscriber with two fewer could take. With one subscription
//! the loads differ by one at most, and no assignment that is as even moves fewer partitions.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::{Candidate, Demand, Partitions, Subscription, demands};
use crate::model::{PartitionId, Set, TopicId};

struct Table<'a> {
    demands: BTreeMap<TopicId, Demand>,
    candidates: &'a [Candidate<'a>],
    targets: Vec<Partitions>,
    /// For each subscription, its members as (load, member).
    ranks: Vec<BTreeSet<(usize, usize)>>,
}

pub fn assign(subscriptions: &[Subscription], candidates: &[Candidate<'_>]) -> Vec<Partitions> {
    let mut owned = Set::default();
    let keep = |candidate: &Candidate<'_>| -> Partitions {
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
    let mut table = Table { demands: demands(subscriptions), candidates, targets, ranks };
    table.place_orphans(&owned);
    while table.level() {}
    table.targets
}

impl Table<'_> {
    /// The subscriber with the lowest load, as (load, member).
    fn idlest(&self, topic: TopicId) -> (usize, usize) {
        let idlest = self.demands[&topic].subscriptions.iter().filter_map(|&index| self.ranks[index].first()).min();
        *idlest.expect("every subscription has a member")
    }

    fn edit(&mut self, member: usize, edit: impl FnOnce(&mut Partitions) -> bool) {
        let (ranks, target) = (&mut self.ranks[self.candidates[member].subscription], &mut self.targets[member]);
        ranks.remove(&(target.len(), member));
        assert!(edit(target));
        ranks.insert((target.len(), member));
    }

    /// Topics that few can take go first.
    fn place_orphans(&mut self, owned: &Set<PartitionId>) {
        let takers = |demand: &Demand| demand.subscriptions.iter().map(|&index| self.ranks[index].len()).sum::<usize>();
        let mut topics: Vec<_> = self.demands.iter().map(|(&topic, it)| (takers(it), topic, it.partitions)).collect();
        topics.sort_unstable();
        for (_, topic, count) in topics {
            for orphan in (0..count).map(|index| PartitionId { topic, index }).filter(|it| !owned.contains(it)) {
                self.edit(self.idlest(topic).1, |target| target.insert(orphan));
            }
        }
    }

    /// Lets each member give while it can, and says whether any did. Each gift lowers the sum of the loads' squares.
    fn level(&mut self) -> bool {
        let mut givers: BinaryHeap<_> = self.ranks.iter().flatten().copied().collect();
        let mut has_moved = false;
        while let Some((_, giver)) = givers.pop() {
            if let Some((gift, taker)) = self.gift_of(giver) {
                self.edit(giver, |target| target.remove(&gift));
                self.edit(taker, |target| target.insert(gift));
                givers.push((self.targets[giver].len(), giver));
                has_moved = true;
            }
        }
        has_moved
    }

    /// A partition of the giver's, and a subscriber to it that has at least two fewer.
    fn gift_of(&self, giver: usize) -> Option<(PartitionId, usize)> {
        let target = &self.targets[giver];
        let earlier_topic =
            |last: &&PartitionId| target.range(..PartitionId { topic: last.topic, index: 0 }).next_back();
        std::iter::successors(target.last(), earlier_topic).find_map(|&gift| {
            let (load, taker) = self.idlest(gift.topic);
            (load + 2 <= target.len()).then_some((gift, taker))
        })
    }
}
