//! The broker's assignors. Each gives every partition that somebody subscribes to to exactly one such member.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use std::collections::BTreeMap;

use super::consumer::Partitions;
use crate::config::Assignor;
use crate::model::TopicId;

/// Topics with their numbers of partitions. Most groups have one, which all members share.
pub type Subscription = BTreeMap<TopicId, i32>;

pub struct Candidate<'a> {
    /// Its instance id if it has one, which outlasts a restart.
    pub name: &'a str,
    /// An index into the subscriptions.
    pub subscription: usize,
    /// Its last target.
    pub previous: &'a Partitions,
}

/// A target for each of `candidates`, in their order. Each subscription is that of at least one.
pub fn assign(assignor: Assignor, subscriptions: &[Subscription], candidates: &[Candidate<'_>]) -> Vec<Partitions> {
    match assignor {
        Assignor::Uniform => uniform::assign(subscriptions, candidates),
        Assignor::Range => range::assign(subscriptions, candidates),
    }
}

struct Demand {
    partitions: i32,
    /// The indexes of the subscriptions that have the topic.
    subscriptions: Vec<usize>,
}

fn demands(subscriptions: &[Subscription]) -> BTreeMap<TopicId, Demand> {
    let mut demands = BTreeMap::new();
    for (index, subscription) in subscriptions.iter().enumerate() {
        for (&topic, &partitions) in subscription {
            demands.entry(topic).or_insert(Demand { partitions, subscriptions: Vec::new() }).subscriptions.push(index);
        }
    }
    demands
}
