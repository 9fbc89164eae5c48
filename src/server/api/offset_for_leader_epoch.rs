//! OffsetForLeaderEpoch. Only the leader answers: a follower's end would pass for a loss of records.

use super::code::Code;
use super::guard::{ClusterAction, Describe, Topic};
use super::routing::TopicRef;
use super::{Call, Handler};
use crate::model::LeaderEpoch;
use crate::protocol::wire::offset_for_leader_epoch::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, OffsetForLeaderPartition,
    OffsetForLeaderTopic, OffsetForLeaderTopicResult,
};
use crate::replica::manager::Broker;

impl Handler for OffsetForLeaderEpochRequest {
    async fn handle(self, call: &mut Call) -> OffsetForLeaderEpochResponse {
        let is_broker = call.is_exempt_by(ClusterAction);
        let result = |OffsetForLeaderTopic { topic, partitions }| {
            let right = if is_broker { Ok(()) } else { call.need(Describe, Topic, &topic) };
            let partitions = partitions.iter().map(|asked| answer(&call.api.broker, right, &topic, asked)).collect();
            OffsetForLeaderTopicResult { topic, partitions }
        };
        OffsetForLeaderEpochResponse { topics: self.topics.into_iter().map(result).collect(), ..Default::default() }
    }
}

fn answer(broker: &Broker, right: Result<(), Code>, topic: &str, asked: &OffsetForLeaderPartition) -> EpochEndOffset {
    let unknown = EpochEndOffset { partition: asked.partition, ..Default::default() };
    let partition =
        match right.and_then(|()| TopicRef::Name(topic).led(broker, asked.partition, asked.current_leader_epoch)) {
            Ok(partition) => partition,
            Err(error_code) => return EpochEndOffset { error_code, ..unknown },
        };
    match partition.end_of_epoch(LeaderEpoch(asked.leader_epoch)).filter(|_| asked.leader_epoch >= 0) {
        Some((epoch, end)) => EpochEndOffset { leader_epoch: epoch.0, end_offset: end.0, ..unknown },
        None => unknown,
    }
}
