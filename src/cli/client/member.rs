//! Membership of a consumer group, by the protocol of KIP-848, in which the coordinator assigns.

use std::time::{Duration, Instant};

use super::{Client, Consumer, Offsets, Result, Start, TopicPartition, check_with};
use crate::model::{TopicId, Uuid};
use crate::protocol::wire::code;
use crate::protocol::wire::group::consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, LEAVING, TopicPartitions};
use crate::protocol::wire::millis;

const REBALANCE_TIMEOUT_MS: i32 = 300_000;
/// A member that waits for partitions asks more often than it must.
const EAGER_PAUSE: Duration = Duration::from_millis(250);

pub struct Member {
    group: String,
    topic: (String, TopicId),
    /// For partitions that have no committed offset.
    start: Start,
    id: String,
    epoch: i32,
    next_beat: Instant,
    committed: Offsets,
    /// How far it had read when the group dropped it.
    uncommitted: Offsets,
}

impl Member {
    pub fn new(group: &str, topic: &str, topic_id: TopicId, start: Start) -> Self {
        let (id, topic) =
            (Uuid::from_random(fastrand::u64(..), fastrand::u64(..)).to_string(), (topic.into(), topic_id));
        let (committed, uncommitted) = (Offsets::new(), Offsets::new());
        Self { group: group.into(), topic, start, id, epoch: 0, next_beat: Instant::now(), committed, uncommitted }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_beat
    }

    /// When a heartbeat is due, commits the consumer's positions and gives it the partitions that it is assigned.
    pub fn attend(&mut self, client: &mut Client, consumer: &mut Consumer) -> Result<()> {
        if !self.is_due() {
            return Ok(());
        }
        match self.commit(client, consumer).and_then(|()| self.beat(client, consumer)) {
            Err(error) if matches!(error.code(), Some(code::UNKNOWN_MEMBER_ID | code::FENCED_MEMBER_EPOCH)) => {
                tracing::warn!("the group has dropped this consumer, which joins again; others may repeat its records");
                self.epoch = 0;
                self.uncommitted.append(&mut consumer.positions);
                consumer.assign(Offsets::new());
                Ok(())
            }
            outcome => outcome,
        }
    }

    pub fn leave(mut self, client: &mut Client, consumer: &Consumer) -> Result<()> {
        self.commit(client, consumer)?;
        client.ask_coordinator(&self.group, &self.request(LEAVING), |_| Ok(()))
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

    fn beat(&mut self, client: &mut Client, consumer: &mut Consumer) -> Result<()> {
        let partitions: Vec<_> = consumer.positions.keys().map(|&(_, index)| index).collect();
        let owned = (!partitions.is_empty()).then_some(TopicPartitions { topic_id: self.topic.1, partitions });
        let request = ConsumerGroupHeartbeatRequest {
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            subscribed_topic_names: Some(vec![self.topic.0.clone()]),
            topic_partitions: Some(Vec::from_iter(owned)),
            ..self.request(self.epoch)
        };
        let reply = client.ask_coordinator(&self.group, &request, |reply| {
            check_with(reply.error_code, reply.error_message.clone()).map(|()| reply)
        })?;
        self.epoch = reply.member_epoch;
        let mut pause = millis(reply.heartbeat_interval_ms);
        if let Some(assignment) = reply.assignment {
            let indexes = assignment.topic_partitions.into_iter().flat_map(|topic| topic.partitions);
            let assigned: Vec<_> = indexes.map(|index| (self.topic.0.clone(), index)).collect();
            // The coordinator waits to hear of a change.
            if self.take_over(client, consumer, assigned)? {
                pause = Duration::ZERO;
            }
        }
        self.next_beat = Instant::now() + if consumer.positions.is_empty() { pause.min(EAGER_PAUSE) } else { pause };
        Ok(())
    }

    /// Says whether anything has changed.
    fn take_over(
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
