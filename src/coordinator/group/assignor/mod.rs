//! The server-side assignors. Each assigns every subscribed partition to exactly one of its subscribers.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use std::collections::BTreeMap;

use super::consumer::Partitions;
use crate::config::Assignor;
use crate::model::TopicId;

/// Topics with their partition counts. In most groups all members share one subscription.
pub type Subscription = BTreeMap<TopicId, i32>;

pub struct MemberSpec<'a> {
    /// The instance id if there is one, since it survives a restart. Otherwise the member id.
    pub name: &'a str,
    /// An index into the subscriptions.
    pub subscription: usize,
    /// The member's previous target assignment.
    pub previous: &'a Partitions,
}

/// Returns a target for each of `candidates`, in order. Every subscription must belong to at least one of them.
pub fn assign(assignor: Assignor, subscriptions: &[Subscription], candidates: &[MemberSpec<'_>]) -> Vec<Partitions> {
    match assignor {
        Assignor::Uniform => uniform::assign(subscriptions, candidates),
        Assignor::Range => range::assign(subscriptions, candidates),
    }
}

struct TopicSubscribers {
    partitions: i32,
    /// The indexes of the subscriptions that have the topic.
    subscriptions: Vec<usize>,
}

fn demands(subscriptions: &[Subscription]) -> BTreeMap<TopicId, TopicSubscribers> {
    let mut demands = BTreeMap::new();
    for (index, subscription) in subscriptions.iter().enumerate() {
        for (&topic, &partitions) in subscription {
            demands
                .entry(topic)
                .or_insert(TopicSubscribers { partitions, subscriptions: Vec::new() })
                .subscriptions
                .push(index);
        }
    }
    demands
}
