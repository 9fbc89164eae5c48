//! OffsetForLeaderEpoch. Only the leader responds, because a follower's log end offset would look like a loss of
//! records.

use std::sync::Arc;

use super::authorize::{ClusterAction, Describe, Topic};
use super::routing::Requested;
use super::{Call, Handler};
use crate::model::LeaderEpoch;
use crate::protocol::wire::offset_for_leader_epoch::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, OffsetForLeaderPartition,
    OffsetForLeaderTopic, OffsetForLeaderTopicResult,
};

impl Handler for OffsetForLeaderEpochRequest {
    async fn handle(self, call: &mut Call) -> OffsetForLeaderEpochResponse {
        let is_broker = call.has_cluster_override(ClusterAction);
        let mut wanted = Vec::new();
        for OffsetForLeaderTopic { topic, partitions } in &self.topics {
            let admitted = if is_broker { Ok(()) } else { call.authorize(Describe, Topic, topic) };
            let topic = Arc::<str>::from(topic.as_str());
            let requested = |it: &OffsetForLeaderPartition| Requested {
                topic: topic.clone(),
                index: it.partition,
                admitted,
                detail: it.clone(),
            };
            wanted.extend(partitions.iter().map(requested));
        }
        let mut results = call.map_by_core(wanted, |it| it.core(call), respond).await.into_iter();
        let result = |OffsetForLeaderTopic { topic, partitions }| OffsetForLeaderTopicResult {
            topic,
            partitions: results.by_ref().take(partitions.len()).collect(),
        };
        OffsetForLeaderEpochResponse { topics: self.topics.into_iter().map(result).collect(), ..Default::default() }
    }
}

async fn respond(call: &Call, wanted: Requested<OffsetForLeaderPartition>) -> EpochEndOffset {
    let (unknown, requested) = (EpochEndOffset { partition: wanted.index, ..Default::default() }, &wanted.detail);
    let led = || wanted.topic().led(&call.api.broker, wanted.index, requested.current_leader_epoch);
    let partition = match wanted.admitted.and_then(|()| led()) {
        Ok(partition) => partition,
        Err(error_code) => return EpochEndOffset { error_code, ..unknown },
    };
    match partition.end_of_epoch(LeaderEpoch(requested.leader_epoch)).filter(|_| requested.leader_epoch >= 0) {
        Some((epoch, end)) => EpochEndOffset { leader_epoch: epoch.0, end_offset: end.0, ..unknown },
        None => unknown,
    }
}
