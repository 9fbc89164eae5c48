//! Describes a group of any type. Each type has its own request, which finds no group of another type.

use std::collections::BTreeMap;

use crate::cli::client::{Client, Error, Result, TopicPartition, check, check_with};
use crate::protocol::wire::code;
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::consumer_group_describe::{self, ConsumerGroupDescribeRequest};
use crate::protocol::wire::group::consumer_protocol::{Assignment, PROTOCOL_TYPE};
use crate::protocol::wire::group::describe_groups::DescribeGroupsRequest;
use crate::protocol::wire::group::streams_group_describe::StreamsGroupDescribeRequest;
use crate::protocol::wire::share::share_group_describe::ShareGroupDescribeRequest;

/// A member's client id and host.
type Reader = (String, String);

pub struct Described {
    pub is_share: bool,
    pub state: String,
    pub members: usize,
    /// Only in a share group does a partition have several.
    pub readers: BTreeMap<TopicPartition, Vec<Reader>>,
}

impl Described {
    fn new(state: String, members: usize) -> Self {
        Self { is_share: false, state, members, readers: BTreeMap::new() }
    }

    pub fn readers_of(&self, partition: &TopicPartition) -> &[Reader] {
        self.readers.get(partition).map_or(&[], Vec::as_slice)
    }

    fn add(&mut self, reader: &Reader, topic: &str, partitions: &[i32]) {
        for &index in partitions {
            self.readers.entry((topic.into(), index)).or_default().push(reader.clone());
        }
    }

    fn add_assignment(&mut self, reader: &Reader, assignment: &consumer_group_describe::Assignment) {
        assignment.topic_partitions.iter().for_each(|topic| self.add(reader, &topic.topic_name, &topic.partitions));
    }
}

pub fn describe(client: &mut Client, group: &str) -> Result<Described> {
    for describe in [describe_consumer, describe_classic, describe_share, describe_streams] {
        match describe(client, group) {
            Err(Error::Unsupported(_)) => {}
            Err(Error::Broker { code: code::GROUP_ID_NOT_FOUND | code::UNSUPPORTED_VERSION, .. }) => {}
            other => return other,
        }
    }
    Err(Error::from_code(code::GROUP_ID_NOT_FOUND))
}

fn describe_consumer(client: &mut Client, group: &str) -> Result<Described> {
    let request = ConsumerGroupDescribeRequest { group_ids: vec![group.into()], ..Default::default() };
    client.call_coordinator(group, &request, |mut response| {
        let found = response.groups.pop().ok_or(Error::IncompleteResponse)?;
        check_with(found.error_code, found.error_message)?;
        let mut described = Described::new(found.group_state, found.members.len());
        for member in found.members {
            described.add_assignment(&(member.client_id, member.client_host), &member.assignment);
        }
        Ok(described)
    })
}

fn describe_classic(client: &mut Client, group: &str) -> Result<Described> {
    let request = DescribeGroupsRequest { groups: vec![group.into()], ..Default::default() };
    client.call_coordinator(group, &request, |mut response| {
        let found = response.groups.pop().ok_or(Error::IncompleteResponse)?;
        let is_absent = found.error_code == code::NONE && found.group_state == "Dead";
        check(if is_absent { code::GROUP_ID_NOT_FOUND } else { found.error_code })?;
        let mut described = Described::new(found.group_state, found.members.len());
        for member in found.members.into_iter().filter(|_| found.protocol_type == PROTOCOL_TYPE) {
            // During a rebalance the assignment is empty.
            let topics = Assignment::from_versioned(&member.member_assignment).unwrap_or_default().assigned_partitions;
            let reader = (member.client_id, member.client_host);
            topics.iter().for_each(|topic| described.add(&reader, &topic.topic, &topic.partitions));
        }
        Ok(described)
    })
}

fn describe_share(client: &mut Client, group: &str) -> Result<Described> {
    let request = ShareGroupDescribeRequest { group_ids: vec![group.into()], ..Default::default() };
    client.call_coordinator(group, &request, |mut response| {
        let found = response.groups.pop().ok_or(Error::IncompleteResponse)?;
        check_with(found.error_code, found.error_message)?;
        let mut described = Described { is_share: true, ..Described::new(found.group_state, found.members.len()) };
        for member in found.members {
            described.add_assignment(&(member.client_id, member.client_host), &member.assignment);
        }
        Ok(described)
    })
}

/// A task reads the partition of its number in each input topic of its subtopology.
fn describe_streams(client: &mut Client, group: &str) -> Result<Described> {
    let request = StreamsGroupDescribeRequest { group_ids: vec![group.into()], ..Default::default() };
    client.call_coordinator(group, &request, |mut response| {
        let found = response.groups.pop().ok_or(Error::IncompleteResponse)?;
        check_with(found.error_code, found.error_message)?;
        let subtopologies = found.topology.and_then(|topology| topology.subtopologies).unwrap_or_default();
        let mut described = Described::new(found.group_state, found.members.len());
        for member in found.members {
            let reader = (member.client_id, member.client_host);
            for tasks in member.assignment.active_tasks {
                let Some(read) = subtopologies.iter().find(|it| it.subtopology_id == tasks.subtopology_id) else {
                    continue;
                };
                let inputs = read.source_topics.iter().chain(read.repartition_source_topics.iter().map(|it| &it.name));
                inputs.for_each(|topic| described.add(&reader, topic, &tasks.partitions));
            }
        }
        Ok(described)
    })
}
