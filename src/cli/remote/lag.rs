//! How far a group is behind, for `group lag` and `top`.

use std::collections::BTreeSet;

use crate::cli::client::{self, Client, EARLIEST, LATEST, Offsets, TopicPartition};
use crate::protocol::wire::metadata::MetadataResponseTopic;

/// The start and end offsets of those partitions that have a leader.
pub struct LogRanges {
    starts: Offsets,
    pub ends: Offsets,
}

pub fn partitions_of(topics: impl IntoIterator<Item = MetadataResponseTopic>) -> Vec<TopicPartition> {
    let of_topic = |MetadataResponseTopic { name, partitions, .. }| {
        partitions.into_iter().map(move |it| (name.clone().unwrap_or_default(), it.partition_index))
    };
    topics.into_iter().flat_map(of_topic).collect()
}

impl LogRanges {
    pub fn fetch(client: &mut Client, partitions: &[TopicPartition]) -> client::Result<Self> {
        let starts = client.offsets_at(partitions, EARLIEST, false)?;
        Ok(Self { starts, ends: client.offsets_at(partitions, LATEST, false)? })
    }

    /// Without a commit, the whole partition is unread.
    pub fn lag(&self, partition: &TopicPartition, committed: &Offsets) -> Option<i64> {
        Some((self.ends.get(partition)? - committed.get(partition).or(self.starts.get(partition))?).max(0))
    }

    /// The lag in all partitions of the topics that have a commit.
    pub fn total_lag(&self, committed: &Offsets) -> i64 {
        let topics = BTreeSet::from_iter(committed.keys().map(|(topic, _)| topic));
        let partitions = topics.into_iter().flat_map(|it| self.ends.range((it.clone(), 0)..=(it.clone(), i32::MAX)));
        partitions.filter_map(|(partition, _)| self.lag(partition, committed)).sum()
    }
}
