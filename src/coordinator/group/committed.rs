//! A group's committed offsets, in a compact layout, because a shard may hold millions.

use super::operation::MemoryAccount;
use crate::host::Charge;
use crate::model::{Dense, Map, Timestamp, TopicId, dense_entry_bytes};
use crate::protocol::wire::group::records::OffsetCommit;

const OFFSET_BYTES: usize = dense_entry_bytes::<i32, CommittedOffset>();
/// Includes the smallest hash index, for its partitions.
const TOPIC_BYTES: usize = dense_entry_bytes::<Box<str>, TopicOffsets>() + 64;

/// An [`OffsetCommit`] in memory.
pub struct CommittedOffset {
    pub offset: i64,
    pub commit_timestamp: Timestamp,
    pub topic_id: TopicId,
    leader_epoch: i32,
    extra: Option<Box<Extra>>,
}

/// The fields that most clients leave unset.
struct Extra {
    metadata: Box<str>,
    expire_timestamp: Timestamp,
}

impl From<OffsetCommit> for CommittedOffset {
    fn from(value: OffsetCommit) -> Self {
        let OffsetCommit { offset, leader_epoch, metadata, commit_timestamp, expire_timestamp, topic_id } = value;
        let has_extra = !metadata.is_empty() || expire_timestamp != Timestamp::NONE;
        let extra = has_extra.then(|| Box::new(Extra { metadata: metadata.into(), expire_timestamp }));
        Self { offset, commit_timestamp, topic_id, leader_epoch, extra }
    }
}

impl CommittedOffset {
    pub fn metadata(&self) -> &str {
        self.extra.as_ref().map_or("", |extra| &extra.metadata)
    }

    pub fn expire_timestamp(&self) -> Timestamp {
        self.extra.as_ref().map_or(Timestamp::NONE, |extra| extra.expire_timestamp)
    }

    pub fn to_record(&self) -> OffsetCommit {
        let Self { offset, commit_timestamp, topic_id, leader_epoch, .. } = *self;
        let (metadata, expire_timestamp) = (self.metadata().into(), self.expire_timestamp());
        OffsetCommit { offset, leader_epoch, metadata, commit_timestamp, expire_timestamp, topic_id }
    }

    fn charged_bytes(&self, account: &MemoryAccount, topic: &str) -> usize {
        let extra = self.extra.as_ref().map_or(0, |extra| size_of::<Extra>() + extra.metadata.len());
        account.cost(CommittedOffsets::cost(topic) + extra)
    }
}

struct TopicOffsets {
    partitions: Map<i32, CommittedOffset>,
    /// For the topic and all its offsets.
    memory: Charge,
}

/// No topic is empty.
#[derive(Default)]
pub struct CommittedOffsets(Map<Box<str>, TopicOffsets>);

impl CommittedOffsets {
    /// The memory charged for an offset without metadata. The topic's name is charged for the offset's tombstone.
    pub fn cost(topic: &str) -> usize {
        OFFSET_BYTES + topic.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.0.get(topic)?.partitions.get(&partition)
    }

    /// A number that identifies the topic until the next change.
    pub fn index_of(&self, topic: &str) -> Option<usize> {
        self.0.get_index_of(topic)
    }

    pub fn by_topic(&self) -> impl Iterator<Item = (&str, &Map<i32, CommittedOffset>)> {
        self.0.iter().map(|(name, topic)| (&**name, &topic.partitions))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i32, &CommittedOffset)> {
        self.by_topic().flat_map(|(name, partitions)| partitions.iter().map(move |(&index, it)| (name, index, it)))
    }

    pub fn insert(&mut self, account: &MemoryAccount, topic: &str, partition: i32, value: CommittedOffset) {
        let index = self.index_of(topic).unwrap_or_else(|| {
            let offsets =
                TopicOffsets { partitions: Map::default(), memory: account.charge(TOPIC_BYTES + topic.len()) };
            self.0.reserve_one();
            self.0.insert_full(topic.into(), offsets).0
        });
        let TopicOffsets { partitions, memory } = &mut self.0[index];
        let mut bytes = memory.amount() + value.charged_bytes(account, topic);
        if let Some(old) = partitions.get_mut(&partition) {
            bytes -= std::mem::replace(old, value).charged_bytes(account, topic);
        } else {
            partitions.reserve_one();
            partitions.insert(partition, value);
        }
        memory.set(bytes);
    }

    pub fn remove(&mut self, account: &MemoryAccount, topic: &str, partition: i32) {
        let Some(TopicOffsets { partitions, memory }) = self.0.get_mut(topic) else { return };
        let Some(old) = partitions.swap_remove(&partition) else { return };
        memory.set(memory.amount() - old.charged_bytes(account, topic));
        partitions.trim();
        if partitions.is_empty() {
            self.0.swap_remove(topic);
            self.0.trim();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::config::Config;
    use crate::coordinator::group::{GroupRecord, GroupShared, Groups};
    use crate::coordinator::runtime::CoordinatorStateMachine;
    use crate::host::{Budget, Instant};
    use crate::testing::allocator;

    #[test]
    fn groups_and_offsets_take_about_the_memory_that_they_are_charged_and_return_it() {
        let config = std::sync::Arc::new(Config::load(None, &[]).unwrap().0);
        for (groups, partitions, metadata) in [(2000, 1, ""), (500, 10, ""), (2, 2000, ""), (100, 30, "some metadata")]
        {
            let shared = Rc::new(GroupShared::new(config.clone(), Budget::new(usize::MAX)));
            let mut machine = Groups::new(&shared);
            let mut replay_all = |value: Option<OffsetCommit>| {
                for (group, partition) in (0..groups).flat_map(|group| (0..partitions).map(move |it| (group, it))) {
                    let record = GroupRecord::Offset { topic: "t".into(), partition, value: value.clone() };
                    let (key, value) = record.encode(&group.to_string());
                    machine.replay(&key, value.as_deref()).unwrap();
                }
                machine.expire_offsets_in(Instant::default(), |_| true);
            };
            let value = Some(OffsetCommit { metadata: metadata.into(), ..Default::default() });
            let used = allocator::growth(|| [value.clone(), value.clone()].into_iter().for_each(&mut replay_all));
            allocator::assert_covers(shared.limits().memory().used(), used);
            replay_all(None);
            assert_eq!(shared.limits().memory().used(), 0);
        }
    }
}
