//! The range assignor cuts each topic into runs, for its subscribers in one order. So members with one subscription get
//! the same partitions of topics of the same size, which a join of those topics needs.

use super::{Candidate, Partitions, Subscription, demands};
use crate::model::PartitionId;

pub fn assign(subscriptions: &[Subscription], candidates: &[Candidate<'_>]) -> Vec<Partitions> {
    // Members keep the order of their runs, and newcomers go last, so each run shifts as little as it can.
    let place = |candidate: &Candidate<'_>| candidate.previous.iter().map(|partition| partition.index).min();
    let mut order: Vec<_> = (0..candidates.len()).collect();
    order.sort_by_cached_key(|&member| (place(&candidates[member]).unwrap_or(i32::MAX), candidates[member].name));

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
