//! A consumer group member that uses the KIP-848 protocol, in which the coordinator assigns partitions.

use std::time::{Duration, Instant};

use super::{Client, Consumer, Offsets, Result, StartOffset, TopicPartition, check_with};
use crate::model::{TopicId, Uuid};
use crate::protocol::wire::code;
use crate::protocol::wire::group::consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, LEAVING, TopicPartitions};
use crate::protocol::wire::millis;

const REBALANCE_TIMEOUT_MS: i32 = 300_000;
/// A member without partitions sends heartbeats this often, to get its assignment sooner.
pub(super) const UNASSIGNED_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

pub struct GroupMember {
    group: String,
    topic: (String, TopicId),
    /// For partitions that have no committed offset.
    start: StartOffset,
    id: String,
    epoch: i32,
    next_heartbeat: Instant,
    committed: Offsets,
    /// Its positions when it was fenced from the group.
    uncommitted: Offsets,
}

impl GroupMember {
    pub fn new(group: &str, topic: &str, topic_id: TopicId, start: StartOffset) -> Self {
        let (id, topic) =
            (Uuid::from_random(fastrand::u64(..), fastrand::u64(..)).to_string(), (topic.into(), topic_id));
        let (committed, uncommitted) = (Offsets::new(), Offsets::new());
        Self { group: group.into(), topic, start, id, epoch: 0, next_heartbeat: Instant::now(), committed, uncommitted }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_heartbeat
    }

    /// When a heartbeat is due, commits the consumer's positions and gives it the partitions that it is assigned.
    pub fn poll(&mut self, client: &mut Client, consumer: &mut Consumer) -> Result<()> {
        if !self.is_due() {
            return Ok(());
        }
        match self.commit(client, consumer).and_then(|()| self.heartbeat(client, consumer)) {
            Err(error) if matches!(error.code(), Some(code::UNKNOWN_MEMBER_ID | code::FENCED_MEMBER_EPOCH)) => {
                tracing::warn!(
                    "the group has removed this consumer, which is rejoining; other members may consume its records again"
                );
                self.epoch = 0;
                self.uncommitted.append(&mut consumer.positions);
                consumer.assign(Offsets::new());
                Ok(())
            }
            result => result,
        }
    }

    pub fn leave(mut self, client: &mut Client, consumer: &Consumer) -> Result<()> {
        self.commit(client, consumer)?;
        client.call_coordinator(&self.group, &self.request(LEAVING), |_| Ok(()))
    }

    fn commit(&mut self, client: &mut Client, consumer: &Consumer) -> Result<()> {
        if !consumer.positions.is_empty() && consumer.positions != self.committed {
            client.commit(&self.group, Some((&self.id, self.epoch)), &consumer.positions)?;
            self.committed = consumer.positions.clone();
        }
        Ok(())
    }

    fn request(&self, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
        let (group_id, member_id) = (self.group.clone(), self.id.clone());
        ConsumerGroupHeartbeatRequest { group_id, member_id, member_epoch, ..Default::default() }
    }

    fn heartbeat(&mut self, client: &mut Client, consumer: &mut Consumer) -> Result<()> {
        let partitions: Vec<_> = consumer.positions.keys().map(|&(_, index)| index).collect();
        let owned = (!partitions.is_empty()).then_some(TopicPartitions { topic_id: self.topic.1, partitions });
        let request = ConsumerGroupHeartbeatRequest {
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            subscribed_topic_names: Some(vec![self.topic.0.clone()]),
            topic_partitions: Some(Vec::from_iter(owned)),
            ..self.request(self.epoch)
        };
        let reply = client.call_coordinator(&self.group, &request, |reply| {
            check_with(reply.error_code, reply.error_message.clone()).map(|()| reply)
        })?;
        self.epoch = reply.member_epoch;
        let mut interval = millis(reply.heartbeat_interval_ms);
        if let Some(assignment) = reply.assignment {
            let indexes = assignment.topic_partitions.into_iter().flat_map(|topic| topic.partitions);
            let assigned: Vec<_> = indexes.map(|index| (self.topic.0.clone(), index)).collect();
            // The coordinator is waiting for the new assignment to be acknowledged.
            if self.apply_assignment(client, consumer, assigned)? {
                interval = Duration::ZERO;
            }
        }
        self.next_heartbeat = Instant::now()
            + if consumer.positions.is_empty() { interval.min(UNASSIGNED_HEARTBEAT_INTERVAL) } else { interval };
        Ok(())
    }

    /// Returns whether the assignment has changed.
    fn apply_assignment(
        &mut self,
        client: &mut Client,
        consumer: &mut Consumer,
        assigned: Vec<TopicPartition>,
    ) -> Result<bool> {
        let mut positions = consumer.positions.clone();
        positions.retain(|partition, _| assigned.contains(partition));
        if positions.len() == assigned.len() && positions.len() == consumer.positions.len() {
            return Ok(false);
        }
        let (mut committed, mut fresh) = (client.committed(&self.group, true)?, Vec::new());
        for partition in assigned {
            let resumed = committed.remove(&partition).max(self.uncommitted.remove(&partition));
            match positions.get(&partition).copied().or(resumed) {
                Some(offset) => _ = positions.insert(partition, offset),
                None => fresh.push(partition),
            }
        }
        positions.extend(client.offsets_for(&fresh, self.start, consumer.committed_only)?);
        consumer.assign(positions);
        Ok(true)
    }
}
