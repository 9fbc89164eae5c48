//! ListOffsets.

use std::sync::Arc;

use super::authorize::{Describe, Topic};
use super::code::{self, Code};
use super::fetch::isolation_of;
use super::routing::Requested;
use super::{Call, Handler};
use crate::host::yield_now;
use crate::model::{Map, Timestamp, TopicName};
use crate::protocol::wire::list_offsets::{
    EARLIEST, LATEST, ListOffsetsPartition, ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsResponse,
    ListOffsetsTopicResponse,
};
use crate::replica::partition::{Isolation, Partition, TimestampAndOffset};

const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

impl Handler for ListOffsetsRequest {
    async fn handle(self, call: &mut Call) -> ListOffsetsResponse {
        let mut mentions = Map::<_, usize>::default();
        for topic in &self.topics {
            for requested in &topic.partitions {
                *mentions.entry((TopicName::clip(&topic.name), requested.partition_index)).or_default() += 1;
            }
        }
        let (mut wanted, mut counts, isolation) = (Vec::new(), Vec::new(), isolation_of(self.isolation_level));
        for topic in &self.topics {
            let (name, authorized) = (TopicName::clip(&topic.name), call.authorize(Describe, Topic, &topic.name));
            let (shared_name, before) = (Arc::<str>::from(name), wanted.len());
            for requested in &topic.partitions {
                let index = requested.partition_index;
                let Some(count) = mentions.swap_remove(&(name, index)) else { continue };
                let admitted = authorized.and(if count == 1 { Ok(()) } else { Err(code::INVALID_REQUEST) });
                wanted.push(Requested { topic: shared_name.clone(), index, admitted, detail: requested.clone() });
            }
            counts.push(wanted.len() - before);
        }
        let look_up = async move |call: &Call, it: Requested<_>| respond(it.index, find(call, &it, isolation).await);
        let mut results = call.map_by_core(wanted, |it| it.core(call), look_up).await.into_iter();
        let topics = self.topics.into_iter().zip(counts).map(|(topic, count)| ListOffsetsTopicResponse {
            name: topic.name,
            partitions: results.by_ref().take(count).collect(),
        });
        ListOffsetsResponse { topics: topics.collect(), ..Default::default() }
    }
}

async fn find(
    call: &Call,
    requested: &Requested<ListOffsetsPartition>,
    isolation: Isolation,
) -> Result<Option<TimestampAndOffset>, Code> {
    requested.admitted?;
    let partition = || requested.topic().led(&call.api.broker, requested.index, requested.detail.current_leader_epoch);
    let searched = match (requested.detail.timestamp, call.version) {
        (LATEST, _) => {
            return partition()
                .and_then(|it| check_high_watermark_known(call, &it).map(|()| Some(it.latest(isolation))));
        }
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => return Ok(Some(partition()?.earliest())),
        (LATEST_TIERED, 9..) | (EARLIEST_PENDING_UPLOAD, 11..) => return partition().map(|_| None),
        (MAX_TIMESTAMP, 7..) => {
            let partition = partition()?;
            check_high_watermark_known(call, &partition)?;
            partition.find_max_time(isolation).await
        }
        (time @ 0.., _) => {
            let partition = partition()?;
            let is_known = check_high_watermark_known(call, &partition);
            match partition.find_time(Timestamp(time), isolation).await {
                Ok(None) => is_known.map(|()| Ok(None))?,
                other => other,
            }
        }
        _ => return Err(code::UNSUPPORTED_VERSION),
    };
    // Yield, because a search decompresses a batch.
    yield_now().await;
    searched.map_err(|error| code::of_read(&error))
}

/// A new leader's high watermark may be behind what its predecessor reported (KIP-207).
fn check_high_watermark_known(call: &Call, partition: &Partition) -> Result<(), Code> {
    match call.version {
        _ if partition.knows_high_watermark() => Ok(()),
        5.. => Err(code::OFFSET_NOT_AVAILABLE),
        _ => Err(code::LEADER_NOT_AVAILABLE),
    }
}

fn respond(partition_index: i32, found: Result<Option<TimestampAndOffset>, Code>) -> ListOffsetsPartitionResponse {
    let nothing = ListOffsetsPartitionResponse { partition_index, ..Default::default() };
    match found {
        Ok(Some(TimestampAndOffset { offset, timestamp, epoch })) => {
            ListOffsetsPartitionResponse { offset: offset.0, timestamp: timestamp.0, leader_epoch: epoch.0, ..nothing }
        }
        Ok(None) => nothing,
        Err(error_code) => ListOffsetsPartitionResponse { error_code, ..nothing },
    }
}
