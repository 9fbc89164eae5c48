//! Redistributes a node's replicas when it restarts with a different number of cores.

use crate::cluster::metadata::{Image, Node, PartitionState, Topic};
use crate::model::{BrokerId, PartitionId, ShardId};

/// A partition, with the broker that its replica moves from and the one it moves to.
type Move = (PartitionId, (BrokerId, BrokerId));

/// The few moves needed to spread preferred leaders evenly over the cores, and followers too.
pub fn moves(image: &Image, node: &Node) -> Vec<Move> {
    let of_kind =
        |leaders| even_out(image.topics().map(|topic| TopicSpread::new(topic, node, leaders)).collect(), node);
    [true, false].into_iter().flat_map(of_kind).collect()
}

/// Afterwards the counts differ by at most one, per topic and in total.
fn even_out(mut spreads: Vec<TopicSpread<'_>>, node: &Node) -> Vec<Move> {
    let cores = usize::from(node.cores);
    // Every shard gets the same base of each topic, so the totals are even if the extras are.
    let mut extras = vec![0; cores];
    spreads.iter_mut().for_each(|spread| spread.keep_extras(&mut extras));
    spreads.iter_mut().for_each(|spread| spread.assign_extras(&mut extras));
    let total: usize = extras.iter().sum();
    for level in [total.div_ceil(cores), total / cores] {
        spreads.iter_mut().for_each(|spread| spread.level_extras(&mut extras, level));
    }
    spreads.iter().flat_map(|spread| spread.moves(node)).collect()
}

/// The distribution of one topic's replicas on a node: `base` for each shard, and one more for `extra_count` of them.
struct TopicSpread<'a> {
    topic: &'a Topic,
    /// The index and the present shard of each replica.
    held: Vec<(usize, ShardId)>,
    base: usize,
    extra_count: usize,
    with_extra: Vec<usize>,
}

impl<'a> TopicSpread<'a> {
    fn new(topic: &'a Topic, node: &Node, leaders: bool) -> Self {
        let shard_of = |state: &PartitionState| {
            let is_of_kind = (state.replicas[0].node == node.id) == leaders;
            state.replica_on(node.id).map(|replica| replica.shard).filter(|_| is_of_kind)
        };
        let held: Vec<_> =
            topic.partitions.iter().enumerate().filter_map(|(index, state)| Some((index, shard_of(state)?))).collect();
        let cores = usize::from(node.cores);
        Self { topic, base: held.len() / cores, extra_count: held.len() % cores, held, with_extra: Vec::new() }
    }

    /// A shard that already holds more than the base keeps an extra, which needs no move.
    fn keep_extras(&mut self, extras: &mut [usize]) {
        let mut counts = vec![0; extras.len()];
        for (_, shard) in self.held.iter().filter(|(_, shard)| usize::from(shard.0) < extras.len()) {
            counts[usize::from(shard.0)] += 1;
        }
        self.with_extra = (0..extras.len()).filter(|&shard| counts[shard] > self.base).collect();
        self.with_extra.sort_by_key(|&shard| extras[shard]);
        self.with_extra.truncate(self.extra_count);
        self.with_extra.iter().for_each(|&shard| extras[shard] += 1);
    }

    fn assign_extras(&mut self, extras: &mut [usize]) {
        while self.with_extra.len() < self.extra_count {
            let shard = self.emptiest_without_extra(extras);
            self.with_extra.push(shard);
            extras[shard] += 1;
        }
    }

    /// Moves extras from shards above `level` to shards below it.
    fn level_extras(&mut self, extras: &mut [usize], level: usize) {
        for place in 0..self.with_extra.len() {
            let (from, to) = (self.with_extra[place], self.emptiest_without_extra(extras));
            if extras[from] > level && extras[to] < level {
                self.with_extra[place] = to;
                extras[from] -= 1;
                extras[to] += 1;
            }
        }
    }

    fn emptiest_without_extra(&self, extras: &[usize]) -> usize {
        let others = (0..extras.len()).filter(|shard| !self.with_extra.contains(shard));
        others.min_by_key(|&shard| extras[shard]).expect("there are fewer extras than shards")
    }

    fn moves(&self, node: &Node) -> Vec<Move> {
        let mut room = vec![self.base; usize::from(node.cores)];
        self.with_extra.iter().for_each(|&shard| room[shard] += 1);
        let mut leaving = Vec::new();
        for &(index, shard) in &self.held {
            match room.get_mut(usize::from(shard.0)) {
                Some(left @ 1..) => *left -= 1,
                _ => leaving.push((index, node.id.broker(shard))),
            }
        }
        let vacancies = node.brokers().zip(room).flat_map(|(broker, left)| std::iter::repeat_n(broker, left));
        let change = |((index, from), to): ((usize, BrokerId), BrokerId)| {
            (PartitionId { topic: self.topic.id, index: index as i32 }, (from, to))
        };
        leaving.into_iter().zip(vacancies).map(change).collect()
    }
}
