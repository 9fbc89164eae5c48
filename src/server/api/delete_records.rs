//! DeleteRecords.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

use super::authorize::{Delete, Topic};
use super::code::{self, Code};
use super::routing::Requested;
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
        let deadline = call.api.broker.host.now() + millis(self.timeout_ms);
        let mut wanted = Vec::new();
        for topic in &self.topics {
            let (name, admitted) = (Arc::<str>::from(topic.name.as_str()), call.authorize(Delete, Topic, &topic.name));
            let requested = |&DeleteRecordsPartition { partition_index: index, offset }| Requested {
                topic: name.clone(),
                index,
                admitted,
                detail: offset,
            };
            wanted.extend(topic.partitions.iter().map(requested));
        }
        let delete = async move |call: &Call, wanted: Vec<_>| delete_all(&call.api.broker, &wanted, deadline).await;
        let mut results = call.split_by_core(wanted, |it| it.core(call), delete).await.into_iter();
        let topics = self.topics.into_iter().map(|topic| DeleteRecordsTopicResult {
            name: topic.name,
            partitions: results.by_ref().take(topic.partitions.len()).collect(),
        });
        DeleteRecordsResponse { topics: topics.collect(), ..Default::default() }
    }
}

async fn delete_all(
    broker: &ReplicaManager,
    wanted: &[Requested<i64>],
    deadline: Instant,
) -> Vec<DeleteRecordsPartitionResult> {
    // Finish all deletions here before waiting for any follower, so that the followers work in parallel.
    let mut deletions = Vec::new();
    for some in wanted.chunks(CONCURRENCY) {
        deletions.extend(join_all(some.iter().map(|requested| delete(broker, requested))).await);
    }
    let mut results = Vec::new();
    for (requested, deletion) in wanted.iter().zip(deletions) {
        let (low_watermark, error_code) = match await_followers(broker, deletion, deadline).await {
            Ok(start) => (start.0, code::NONE),
            Err(code) => (-1, code),
        };
        results.push(DeleteRecordsPartitionResult { partition_index: requested.index, low_watermark, error_code });
    }
    results
}

/// A partition, and its new log start offset.
type Deletion = Result<(Rc<Partition>, Offset), Code>;

async fn delete(broker: &ReplicaManager, requested: &Requested<i64>) -> Deletion {
    requested.admitted?;
    if broker.image().topic(&requested.topic).is_some_and(|topic| topic.is_internal()) {
        return Err(code::INVALID_TOPIC_EXCEPTION);
    }
    let partition = requested.topic().led(broker, requested.index, ANY_EPOCH)?;
    let offset = (requested.detail != HIGH_WATERMARK).then_some(Offset(requested.detail));
    let start = partition.delete_before(offset).await.map_err(code::of_deletion)?;
    Ok((partition, start))
}

async fn await_followers(broker: &ReplicaManager, deletion: Deletion, deadline: Instant) -> Result<Offset, Code> {
    let (partition, start) = deletion?;
    let followed = broker.host.timeout_at(deadline, partition.wait_for_followers_to_delete(start)).await;
    followed.ok_or(code::REQUEST_TIMED_OUT)?.map(|()| start).map_err(code::of_deletion)
}
