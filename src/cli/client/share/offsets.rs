//! DescribeShareGroupOffsets and AlterShareGroupOffsets.

use std::collections::BTreeMap;

use crate::cli::client::offsets::by_topic;
use crate::cli::client::{Client, Error, Offsets, Result, TopicPartition, check_with};
use crate::protocol::wire::code;
use crate::protocol::wire::share::alter_share_group_offsets::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use crate::protocol::wire::share::describe_share_group_offsets::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequestGroup,
};

/// A share-partition's progress. Both values are unknown until the group has begun to consume it.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShareOffset {
    /// Every record before it is done with.
    pub start: Option<i64>,
    /// The records from `start` on that are not yet accepted, rejected or out of attempts.
    pub lag: Option<i64>,
}

pub fn alter_offsets_request(group: &str, starts: &Offsets) -> AlterShareGroupOffsetsRequest {
    let partition =
        |partition_index, &start_offset: &i64| AlterShareGroupOffsetsRequestPartition { partition_index, start_offset };
    let topic = |(topic_name, partitions)| AlterShareGroupOffsetsRequestTopic { topic_name, partitions };
    AlterShareGroupOffsetsRequest { group_id: group.into(), topics: by_topic(starts, partition).map(topic).collect() }
}

impl Client {
    /// The values of a partition that has no leader are unknown. Partitions of deleted topics are omitted.
    pub fn share_offsets(&mut self, group: &str) -> Result<BTreeMap<TopicPartition, ShareOffset>> {
        let groups = vec![DescribeShareGroupOffsetsRequestGroup { group_id: group.into(), topics: None }];
        self.call_coordinator(group, &DescribeShareGroupOffsetsRequest { groups }, |mut response| {
            let (group, mut offsets) = (response.groups.pop().ok_or(Error::IncompleteResponse)?, BTreeMap::new());
            check_with(group.error_code, group.error_message)?;
            let known = |value: i64| (value >= 0).then_some(value);
            for topic in group.topics {
                for answer in topic.partitions {
                    let offset = match answer.error_code {
                        code::UNKNOWN_TOPIC_OR_PARTITION | code::UNKNOWN_TOPIC_ID => continue,
                        code::LEADER_NOT_AVAILABLE | code::NOT_LEADER_OR_FOLLOWER => ShareOffset::default(),
                        other => check_with(other, answer.error_message)
                            .map(|()| ShareOffset { start: known(answer.start_offset), lag: known(answer.lag) })?,
                    };
                    offsets.insert((topic.topic_name.clone(), answer.partition_index), offset);
                }
            }
            Ok(offsets)
        })
    }

    /// Sets the start offsets of a share group without members, and creates the group if there is none.
    pub fn alter_share_offsets(&mut self, group: &str, starts: &Offsets) -> Result<()> {
        self.call_coordinator(group, &alter_offsets_request(group, starts), |response| {
            check_with(response.error_code, response.error_message)?;
            let mut answers = response.responses.into_iter().flat_map(|topic| topic.partitions);
            answers.try_for_each(|answer| check_with(answer.error_code, answer.error_message))
        })
    }
}
