//! DeleteRecords.

use std::collections::VecDeque;
use std::rc::Rc;

use futures_util::future::join_all;

use super::authorize::{Delete, Topic};
use super::code::{self, Code};
use super::routing::TopicRef;
use super::{Call, Handler};
use crate::host::Instant;
use crate::model::Offset;
use crate::protocol::wire::delete_records::{
    DeleteRecordsPartition, DeleteRecordsPartitionResult, DeleteRecordsRequest, DeleteRecordsResponse,
    DeleteRecordsTopicResult,
};
use crate::protocol::wire::millis;
use crate::replica::manager::ReplicaManager;
use crate::replica::partition::Partition;

const HIGH_WATERMARK: i64 = -1;
const ANY_EPOCH: i32 = -1;
/// Concurrent deletions share one write of the manifest.
const CONCURRENCY: usize = 256;

impl Handler for DeleteRecordsRequest {
    async fn handle(self, call: &mut Call) -> DeleteRecordsResponse {
        let broker = &call.api.broker;
        let deadline = broker.host.now() + millis(self.timeout_ms);
        let mut partitions = Vec::new();
        for topic in &self.topics {
            let name = call.authorize(Delete, Topic, &topic.name).map(|()| topic.name.as_str());
            partitions.extend(topic.partitions.iter().map(|requested| (name, requested)));
        }
        // Finish all deletions here before waiting for any follower, so that the followers work in parallel.
        let mut deletions = VecDeque::new();
        for some in partitions.chunks(CONCURRENCY) {
            deletions.extend(join_all(some.iter().map(|&(name, requested)| delete(broker, name, requested))).await);
        }
        let mut topics = Vec::new();
        for topic in self.topics {
            let mut partitions = Vec::new();
            for DeleteRecordsPartition { partition_index, .. } in topic.partitions {
                let deletion = deletions.pop_front().expect("there is one for each partition");
                let (low_watermark, error_code) = match await_followers(broker, deletion, deadline).await {
                    Ok(start) => (start.0, code::NONE),
                    Err(code) => (-1, code),
                };
                partitions.push(DeleteRecordsPartitionResult { partition_index, low_watermark, error_code });
            }
            topics.push(DeleteRecordsTopicResult { name: topic.name, partitions });
        }
        DeleteRecordsResponse { topics, ..Default::default() }
    }
}

/// A partition, and its new log start offset.
type Deletion = Result<(Rc<Partition>, Offset), Code>;

async fn delete(broker: &ReplicaManager, topic: Result<&str, Code>, requested: &DeleteRecordsPartition) -> Deletion {
    let topic = topic?;
    if broker.image().topic(topic).is_some_and(|topic| topic.is_internal()) {
        return Err(code::INVALID_TOPIC_EXCEPTION);
    }
    let partition = TopicRef::Name(topic).led(broker, requested.partition_index, ANY_EPOCH)?;
    let offset = (requested.offset != HIGH_WATERMARK).then_some(Offset(requested.offset));
    let start = partition.delete_before(offset).await.map_err(code::of_deletion)?;
    Ok((partition, start))
}

async fn await_followers(broker: &ReplicaManager, deletion: Deletion, deadline: Instant) -> Result<Offset, Code> {
    let (partition, start) = deletion?;
    let followed = broker.host.timeout_at(deadline, partition.wait_for_followers_to_delete(start)).await;
    followed.ok_or(code::REQUEST_TIMED_OUT)?.map(|()| start).map_err(code::of_deletion)
}
