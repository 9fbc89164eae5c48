//! OffsetForLeaderEpoch. Only the leader responds, because a follower's log end offset would look like a loss of
//! records.

use super::authorize::{ClusterAction, Describe, Topic};
use super::code::Code;
use super::routing::TopicRef;
use super::{Call, Handler};
use crate::model::LeaderEpoch;
use crate::protocol::wire::offset_for_leader_epoch::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, OffsetForLeaderPartition,
    OffsetForLeaderTopic, OffsetForLeaderTopicResult,
};
use crate::replica::manager::ReplicaManager;

impl Handler for OffsetForLeaderEpochRequest {
    async fn handle(self, call: &mut Call) -> OffsetForLeaderEpochResponse {
        let is_broker = call.has_cluster_override(ClusterAction);
        let result = |OffsetForLeaderTopic { topic, partitions }| {
            let authorized = if is_broker { Ok(()) } else { call.authorize(Describe, Topic, &topic) };
            let partitions =
                partitions.iter().map(|requested| respond(&call.api.broker, authorized, &topic, requested)).collect();
            OffsetForLeaderTopicResult { topic, partitions }
        };
        OffsetForLeaderEpochResponse { topics: self.topics.into_iter().map(result).collect(), ..Default::default() }
    }
}

fn respond(
    broker: &ReplicaManager,
    authorized: Result<(), Code>,
    topic: &str,
    requested: &OffsetForLeaderPartition,
) -> EpochEndOffset {
    let unknown = EpochEndOffset { partition: requested.partition, ..Default::default() };
    let partition = match authorized
        .and_then(|()| TopicRef::Name(topic).led(broker, requested.partition, requested.current_leader_epoch))
    {
        Ok(partition) => partition,
        Err(error_code) => return EpochEndOffset { error_code, ..unknown },
    };
    match partition.end_of_epoch(LeaderEpoch(requested.leader_epoch)).filter(|_| requested.leader_epoch >= 0) {
        Some((epoch, end)) => EpochEndOffset { leader_epoch: epoch.0, end_offset: end.0, ..unknown },
        None => unknown,
    }
}
