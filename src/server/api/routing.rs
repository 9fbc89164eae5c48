//! Resolves the partition that a request names, and redirects a client to its leader.

use std::borrow::Borrow;
use std::rc::Rc;

use super::code::{self, Code};
use crate::cluster::metadata::{Image, is_internal};
use crate::model::{BrokerId, LeaderEpoch, Set, TopicId, TopicName};
use crate::protocol::wire::leader::{LeaderIdAndEpoch, NodeEndpoint};
use crate::replica::manager::{LocalTopic, ReplicaManager};
use crate::replica::partition::Partition;

#[derive(Clone, Copy)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(TopicId),
}

impl TopicRef<'_> {
    fn find(self, broker: &ReplicaManager) -> Result<Rc<LocalTopic>, Code> {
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
    pub fn leader_hint(self, broker: &ReplicaManager, index: i32, code: Code) -> Option<LeaderIdAndEpoch> {
        if !matches!(code, code::NOT_LEADER_OR_FOLLOWER | code::FENCED_LEADER_EPOCH) {
            return None;
        }
        let topic = self.find(broker).ok()?;
        let state = topic.metadata.partitions.get(usize::try_from(index).ok()?)?;
        Some(LeaderIdAndEpoch { leader_id: state.leader?.0, leader_epoch: state.leader_epoch.0 })
    }
}

pub struct Writable(Rc<LocalTopic>);

impl Writable {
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

/// Where clients of `listener` reach a broker, unless it is fenced.
pub fn address(image: &Image, listener: &str, broker: BrokerId) -> Option<NodeEndpoint> {
    let (node, (host, port)) = (image.node_with(broker)?, image.address(broker, listener)?);
    (!node.is_fenced()).then(|| NodeEndpoint {
        node_id: broker.0,
        host: host.into(),
        port: port.into(),
        rack: node.rack.clone(),
    })
}

/// The distinct addresses of the leaders that a response hints at. -1 means no hint.
pub fn addresses(broker: &ReplicaManager, listener: &str, leaders: impl Iterator<Item = i32>) -> Vec<NodeEndpoint> {
    let leaders: Set<_> = leaders.filter(|&id| id >= 0).collect();
    leaders.into_iter().filter_map(|id| address(&broker.image(), listener, BrokerId(id))).collect()
}
