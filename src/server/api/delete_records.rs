//! DeleteRecords.

use std::collections::VecDeque;
use std::rc::Rc;

use super::code::{self, Code};
use super::guard::{Delete, Topic};
use super::routing::TopicRef;
use super::{Call, Handler};
use crate::host::Instant;
use crate::model::Offset;
use crate::protocol::wire::delete_records::{
    DeleteRecordsPartition, DeleteRecordsPartitionResult, DeleteRecordsRequest, DeleteRecordsResponse,
    DeleteRecordsTopicResult,
};
use crate::protocol::wire::millis;
use crate::replica::manager::Broker;
use crate::replica::partition::Partition;

const HIGH_WATERMARK: i64 = -1;
const ANY_EPOCH: i32 = -1;

impl Handler for DeleteRecordsRequest {
    async fn handle(self, call: &mut Call) -> DeleteRecordsResponse {
        let broker = &call.api.broker;
        let deadline = broker.host.now() + millis(self.timeout_ms);
        // The followers of one partition delete while the next is seen to here.
        let mut deletions = VecDeque::new();
        for topic in &self.topics {
            let right = call.need(Delete, Topic, &topic.name);
            for asked in &topic.partitions {
                deletions.push_back(match right {
                    Ok(()) => delete(broker, &topic.name, asked).await,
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

/// A partition, and its new start.
type Deletion = Result<(Rc<Partition>, Offset), Code>;

async fn delete(broker: &Broker, topic: &str, asked: &DeleteRecordsPartition) -> Deletion {
    if broker.image().topic(topic).is_some_and(|topic| topic.is_internal()) {
        return Err(code::INVALID_TOPIC_EXCEPTION);
    }
    let partition = TopicRef::Name(topic).led(broker, asked.partition_index, ANY_EPOCH)?;
    let offset = (asked.offset != HIGH_WATERMARK).then_some(Offset(asked.offset));
    let start = partition.delete_before(offset).await.map_err(code::of_deletion)?;
    Ok((partition, start))
}

async fn await_followers(broker: &Broker, deletion: Deletion, deadline: Instant) -> Result<Offset, Code> {
    let (partition, start) = deletion?;
    let followed = broker.host.until(deadline, partition.followed_to(start)).await;
    followed.ok_or(code::REQUEST_TIMED_OUT)?.map(|()| start).map_err(code::of_deletion)
}
