//! ListOffsets, OffsetFetch and OffsetCommit.

use std::collections::{BTreeMap, BTreeSet};

use super::error::check_listed;
use super::{Client, Error, Result, check};
use crate::protocol::wire::code;
use crate::protocol::wire::group::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use crate::protocol::wire::group::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestGroup};
use crate::protocol::wire::list_offsets::{LATEST, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};

pub type TopicPartition = (String, i32);
pub type Offsets = BTreeMap<TopicPartition, i64>;

/// Groups the entries by topic, mapping each with `partition`.
pub(super) fn by_topic<'a, V, P>(
    entries: impl IntoIterator<Item = (&'a TopicPartition, V)>,
    partition: impl Fn(i32, V) -> P,
) -> impl Iterator<Item = (String, Vec<P>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for ((topic, index), value) in entries {
        topics.entry(topic.clone()).or_default().push(partition(*index, value));
    }
    topics.into_iter()
}

impl Client {
    /// Groups partitions by leader. Those that do not exist, or have no leader, are under -1.
    pub(super) fn by_leader<'a>(
        &mut self,
        partitions: impl Iterator<Item = &'a TopicPartition> + Clone,
    ) -> Result<BTreeMap<i32, Vec<TopicPartition>>> {
        let names = Vec::from_iter(BTreeSet::from_iter(partitions.clone().map(|(topic, _)| topic.clone())));
        let (topics, mut leaders) = (self.metadata(Some(&names))?.topics, BTreeMap::<_, Vec<_>>::new());
        for wanted @ (name, index) in partitions {
            let topic = topics.binary_search_by_key(&Some(name), |it| it.name.as_ref()).map(|at| &topics[at]);
            let partition = topic.ok().and_then(|topic| topic.partitions.get(usize::try_from(*index).ok()?));
            leaders.entry(partition.map_or(-1, |it| it.leader_id)).or_default().push(wanted.clone());
        }
        Ok(leaders)
    }

    /// The first offset at `time` or later, or the end offset if there is none. Partitions without a leader are
    /// omitted.
    pub fn offsets_at(&mut self, partitions: &[TopicPartition], time: i64, committed_only: bool) -> Result<Offsets> {
        let mut offsets = self.retry(|client| client.list_offsets(partitions, time, committed_only))?;
        let beyond: Vec<_> = offsets.iter().filter(|(_, offset)| **offset < 0).map(|(it, _)| it.clone()).collect();
        if time >= 0 && !beyond.is_empty() {
            offsets.extend(self.offsets_at(&beyond, LATEST, committed_only)?);
        }
        Ok(offsets)
    }

    /// Like [`Self::offsets_at`], but waits for each partition to have a leader.
    pub fn all_offsets_at(
        &mut self,
        partitions: &[TopicPartition],
        time: i64,
        committed_only: bool,
    ) -> Result<Offsets> {
        self.retry(|client| {
            let offsets = client.offsets_at(partitions, time, committed_only)?;
            if offsets.len() == partitions.len() {
                Ok(offsets)
            } else {
                Err(Error::from_code(code::LEADER_NOT_AVAILABLE))
            }
        })
    }

    fn list_offsets(&mut self, partitions: &[TopicPartition], timestamp: i64, committed_only: bool) -> Result<Offsets> {
        let mut offsets = Offsets::new();
        for (&leader, led) in self.by_leader(partitions.iter())?.range(0..) {
            let asked = |partition_index, ()| ListOffsetsPartition { partition_index, timestamp, ..Default::default() };
            let topics = by_topic(led.iter().map(|it| (it, ())), asked);
            let request = ListOffsetsRequest {
                replica_id: -1,
                isolation_level: committed_only.into(),
                topics: topics.map(|(name, partitions)| ListOffsetsTopic { name, partitions }).collect(),
                timeout_ms: self.timeout_ms(),
            };
            for topic in self.call(leader, &request)?.topics {
                for answer in topic.partitions {
                    check_listed(answer.error_code, None)?;
                    offsets.insert((topic.name.clone(), answer.partition_index), answer.offset);
                }
            }
        }
        Ok(offsets)
    }

    /// With `require_stable` it waits for transactions that have offsets pending.
    pub fn committed(&mut self, group: &str, require_stable: bool) -> Result<Offsets> {
        let groups = vec![OffsetFetchRequestGroup { group_id: group.into(), ..Default::default() }];
        let request = OffsetFetchRequest { groups, require_stable, ..Default::default() };
        self.call_coordinator(group, &request, |mut response| {
            let (group, mut offsets) = (response.groups.pop().ok_or(Error::IncompleteResponse)?, Offsets::new());
            check(group.error_code)?;
            for topic in group.topics {
                for answer in topic.partitions {
                    check(answer.error_code)?;
                    let place = (topic.name.clone(), answer.partition_index);
                    offsets.extend((answer.committed_offset >= 0).then_some((place, answer.committed_offset)));
                }
            }
            Ok(offsets)
        })
    }

    /// Commits as a member with its epoch, or else for a group without members.
    pub fn commit(&mut self, group: &str, member: Option<(&str, i32)>, offsets: &Offsets) -> Result<()> {
        let partition = |partition_index, &committed_offset: &i64| OffsetCommitRequestPartition {
            partition_index,
            committed_offset,
            ..Default::default()
        };
        let topic = |(name, partitions)| OffsetCommitRequestTopic { name, partitions, ..Default::default() };
        let (member_id, generation_id_or_member_epoch) = member.unwrap_or(("", -1));
        let request = OffsetCommitRequest {
            group_id: group.into(),
            member_id: member_id.into(),
            generation_id_or_member_epoch,
            topics: by_topic(offsets, partition).map(topic).collect(),
            ..Default::default()
        };
        self.call_coordinator(group, &request, |response| {
            response.topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|answer| check(answer.error_code))
        })
    }
}
