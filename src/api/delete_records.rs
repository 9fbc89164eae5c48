//! DeleteRecords.

use std::time::Duration;

use super::code::{self, Code};
use super::routing::TopicRef;
use super::{Call, Handler};
use crate::broker::Broker;
use crate::host::Instant;
use crate::model::Offset;
use crate::wire::delete_records::{
    DeleteRecordsPartition, DeleteRecordsPartitionResult, DeleteRecordsRequest, DeleteRecordsResponse,
    DeleteRecordsTopicResult,
};

const HIGH_WATERMARK: i64 = -1;
const ANY_EPOCH: i32 = -1;

impl Handler for DeleteRecordsRequest {
    async fn handle(self, call: &mut Call) -> DeleteRecordsResponse {
        let broker = &call.api.broker;
        let deadline = broker.host.now() + Duration::from_millis(self.timeout_ms.try_into().unwrap_or(0));
        let mut topics = Vec::new();
        for topic in self.topics {
            let mut partitions = Vec::new();
            for asked in topic.partitions {
                let (low_watermark, error_code) = match delete(broker, &topic.name, &asked, deadline).await {
                    Ok(start) => (start.0, code::NONE),
                    Err(code) => (-1, code),
                };
                let partition_index = asked.partition_index;
                partitions.push(DeleteRecordsPartitionResult { partition_index, low_watermark, error_code });
            }
            topics.push(DeleteRecordsTopicResult { name: topic.name, partitions });
        }
        DeleteRecordsResponse { topics, ..Default::default() }
    }
}

async fn delete(
    broker: &Broker,
    topic: &str,
    asked: &DeleteRecordsPartition,
    deadline: Instant,
) -> Result<Offset, Code> {
    if broker.image().topic(topic).is_some_and(|topic| topic.is_internal()) {
        return Err(code::INVALID_TOPIC_EXCEPTION);
    }
    let partition = TopicRef::Name(topic).led(broker, asked.partition_index, ANY_EPOCH)?;
    let offset = (asked.offset != HIGH_WATERMARK).then_some(Offset(asked.offset));
    let start = partition.delete_before(offset).await.map_err(code::of_deletion)?;
    let followed = broker.host.until(deadline, partition.followed_to(start)).await;
    followed.ok_or(code::REQUEST_TIMED_OUT)?.map(|()| start).map_err(code::of_deletion)
}
