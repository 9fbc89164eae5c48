//! DeleteRecords.

use std::collections::VecDeque;
use std::rc::Rc;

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

impl Handler for DeleteRecordsRequest {
    async fn handle(self, call: &mut Call) -> DeleteRecordsResponse {
        let broker = &call.api.broker;
        let deadline = broker.host.now() + millis(self.timeout_ms);
        // Start all deletions before waiting for any, so that the followers work in parallel.
        let mut deletions = VecDeque::new();
        for topic in &self.topics {
            let authorized = call.authorize(Delete, Topic, &topic.name);
            for requested in &topic.partitions {
                deletions.push_back(match authorized {
                    Ok(()) => delete(broker, &topic.name, requested).await,
                    Err(code) => Err(code),
                });
            }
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

async fn delete(broker: &ReplicaManager, topic: &str, requested: &DeleteRecordsPartition) -> Deletion {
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
