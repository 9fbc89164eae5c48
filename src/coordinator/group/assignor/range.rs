//! The range assignor splits each topic into ranges, with the same member order for every topic. So members with the
//! same subscription get the same partitions of equally sized topics, which joins need.

use super::{MemberSpec, Partitions, Subscription, demands};
use crate::model::PartitionId;

pub fn assign(subscriptions: &[Subscription], candidates: &[MemberSpec<'_>]) -> Vec<Partitions> {
    // Members keep the order of their ranges, and new members go last, so each range shifts as little as possible.
    let first_index = |candidate: &MemberSpec<'_>| candidate.previous.iter().map(|partition| partition.index).min();
    let mut order: Vec<_> = (0..candidates.len()).collect();
    order.sort_by_cached_key(|&member| (first_index(&candidates[member]).unwrap_or(i32::MAX), candidates[member].name));

    let mut targets = vec![Partitions::new(); candidates.len()];
    for (topic, demand) in demands(subscriptions) {
        let subscribes =
            |member: &&usize| demand.subscriptions.binary_search(&candidates[**member].subscription).is_ok();
        let subscribers: Vec<_> = order.iter().filter(subscribes).collect();
        let (mut indexes, count) = (0..demand.partitions, demand.partitions as usize);
        for (rank, &&member) in subscribers.iter().enumerate().take(count) {
            let share = count / subscribers.len() + usize::from(rank < count % subscribers.len());
            targets[member].extend(indexes.by_ref().take(share).map(|index| PartitionId { topic, index }));
        }
    }
    targets
}
