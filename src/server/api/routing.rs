//! Resolves the partition that a request names, and redirects a client to its leader.

use std::borrow::Borrow;
use std::rc::Rc;
use std::sync::Arc;

use super::broker_listing::BrokerView;
use super::code::{self, Code};
use super::{Call, Caller};
use crate::cluster::metadata::is_internal;
use crate::metrics::TopicTraffic;
use crate::model::{LeaderEpoch, ShardId, TopicId, TopicName};
use crate::protocol::wire::leader::LeaderIdAndEpoch;
use crate::replica::manager::{LocalTopic, ReplicaManager};
use crate::replica::partition::Partition;

#[derive(Clone, Copy)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(TopicId),
}

impl TopicRef<'_> {
    /// Looks at the image that is applied already.
    pub fn find(self, broker: &ReplicaManager) -> Result<Rc<LocalTopic>, Code> {
        match self {
            Self::Name(name) => broker.topic(name).ok_or(code::UNKNOWN_TOPIC_OR_PARTITION),
            Self::Id(id) => broker.topic_by_id(id).ok_or(code::UNKNOWN_TOPIC_ID),
        }
    }

    /// The partition, if this shard leads it under the client's leader epoch, where -1 matches any.
    pub fn led(self, broker: &ReplicaManager, index: i32, expected_epoch: i32) -> Result<Rc<Partition>, Code> {
        self.replica(broker, index, expected_epoch).and_then(if_leader)
    }

    /// Like [`Self::led`], for a replica in any role.
    pub fn replica(self, broker: &ReplicaManager, index: i32, expected_epoch: i32) -> Result<Rc<Partition>, Code> {
        let partition = replica_of(&*self.current(broker)?, index)?.clone();
        partition.check_epoch((expected_epoch != -1).then_some(LeaderEpoch(expected_epoch))).map_err(code::of_epoch)?;
        Ok(partition)
    }

    /// The topic, if clients may write to it. The result is valid until the caller next awaits.
    pub fn writable(self, broker: &ReplicaManager) -> Result<Writable, Code> {
        let topic = self.current(broker);
        let name = match (self, &topic) {
            (Self::Name(name), _) => name,
            (Self::Id(_), found) => found.as_ref().map_or("", |topic| topic.metadata.name.as_str()),
        };
        if is_internal(name) { Err(code::INVALID_TOPIC_EXCEPTION) } else { topic.map(Writable) }
    }

    /// Applies the latest image first, because another shard may have told the client of a change. A record must not
    /// land in a topic that the client has deleted.
    fn current(self, broker: &ReplicaManager) -> Result<Rc<LocalTopic>, Code> {
        broker.apply_pending_image();
        self.find(broker)
    }

    /// A hash that identifies the partition, whether or not it exists.
    pub fn fingerprint(self, index: i32) -> u64 {
        let hash = |bytes| twox_hash::XxHash64::oneshot(index as u64, bytes);
        match &self {
            Self::Name(name) => hash(TopicName::clip(name).as_bytes()),
            Self::Id(id) => hash(&id.0),
        }
    }

    /// The leader to include with the error `code`, which saves the client a Metadata request (KIP-951).
    pub fn leader_hint(
        self,
        broker: &ReplicaManager,
        caller: &Caller,
        index: i32,
        code: Code,
    ) -> Option<LeaderIdAndEpoch> {
        if !matches!(code, code::NOT_LEADER_OR_FOLLOWER | code::FENCED_LEADER_EPOCH) {
            return None;
        }
        let topic = self.find(broker).ok()?;
        let state = topic.metadata.partitions.get(usize::try_from(index).ok()?)?;
        let leader_id = BrokerView::new(&broker.applied_image(), caller).id(state.leader?);
        Some(LeaderIdAndEpoch { leader_id, leader_epoch: state.leader_epoch.0 })
    }
}

/// One partition of a request that names its topics, with what the request asks of it.
pub struct Requested<T> {
    pub topic: Arc<str>,
    pub index: i32,
    /// An error if the partition was refused before it was looked up.
    pub admitted: Result<(), Code>,
    pub detail: T,
}

impl<T> Requested<T> {
    pub fn topic(&self) -> TopicRef<'_> {
        TopicRef::Name(&self.topic)
    }

    /// The other core that must handle it, if any.
    pub(super) fn core(&self, call: &Call) -> Option<ShardId> {
        self.admitted.ok().and_then(|()| call.core_of_replica(self.topic(), self.index))
    }
}

pub struct Writable(Rc<LocalTopic>);

impl Writable {
    pub fn traffic(&self) -> &TopicTraffic {
        &self.0.traffic
    }

    pub fn led(&self, index: i32) -> Result<&Rc<Partition>, Code> {
        replica_of(&self.0, index).and_then(if_leader)
    }
}

#[inline]
fn if_leader<P: Borrow<Rc<Partition>>>(partition: P) -> Result<P, Code> {
    if partition.borrow().is_leader() { Ok(partition) } else { Err(code::NOT_LEADER_OR_FOLLOWER) }
}

fn replica_of(topic: &LocalTopic, index: i32) -> Result<&Rc<Partition>, Code> {
    topic.partition(index).ok_or_else(|| {
        let exists = usize::try_from(index).is_ok_and(|index| index < topic.metadata.partitions.len());
        if exists { code::NOT_LEADER_OR_FOLLOWER } else { code::UNKNOWN_TOPIC_OR_PARTITION }
    })
}
