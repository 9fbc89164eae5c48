//! WriteTxnMarkers, with which an operator aborts a hanging transaction. Coordinators use the coordinator RPC instead.

use super::authorize::{Alter, ClusterAction};
use super::code::{self, Code};
use super::routing::TopicRef;
use super::{Call, Handler};
use crate::coordinator::rpc::MarkerWrite;
use crate::model::{PartitionId, ProducerEpoch, ProducerId};
use crate::protocol::record::Marker;
use crate::protocol::wire::transaction::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopic,
    WritableTxnMarkerTopicResult, WriteTxnMarkersRequest, WriteTxnMarkersResponse,
};

/// A partition takes four bytes of the request, and its marker a hundred times that.
const PARTITIONS_MAX: usize = 10_000;

impl Handler for WriteTxnMarkersRequest {
    async fn handle(self, call: &mut Call) -> WriteTxnMarkersResponse {
        let topics = self.markers.iter().flat_map(|marker| &marker.topics);
        let fits = topics.map(|topic| topic.partition_indexes.len()).sum::<usize>() <= PARTITIONS_MAX;
        let is_allowed = call.has_cluster_override(Alter) || call.authorize_cluster(ClusterAction).is_ok();
        let error_code = if is_allowed { code::INVALID_REQUEST } else { code::CLUSTER_AUTHORIZATION_FAILED };
        let mut markers = Vec::new();
        for requested in self.markers {
            let is_valid = is_allowed && fits && requested.producer_id >= 0 && requested.producer_epoch >= 0;
            let mut codes = if is_valid { write(call, &requested).await } else { Vec::new() }.into_iter();
            let topics = requested.topics.into_iter().map(|WritableTxnMarkerTopic { name, partition_indexes }| {
                let partitions = partition_indexes.into_iter().map(|partition_index| {
                    WritableTxnMarkerPartitionResult { partition_index, error_code: codes.next().unwrap_or(error_code) }
                });
                WritableTxnMarkerTopicResult { name, partitions: partitions.collect() }
            });
            markers.push(WritableTxnMarkerResult { producer_id: requested.producer_id, topics: topics.collect() });
        }
        WriteTxnMarkersResponse { markers }
    }
}

async fn write(call: &Call, requested: &WritableTxnMarker) -> Vec<Code> {
    let marker = Marker {
        producer: ProducerId(requested.producer_id),
        epoch: ProducerEpoch(requested.producer_epoch),
        is_commit: requested.transaction_result,
        coordinator_epoch: requested.coordinator_epoch,
    };
    let (image, mut partitions) = (call.api.broker.image(), Vec::new());
    for WritableTxnMarkerTopic { name, partition_indexes } in &requested.topics {
        // No topic has the zero id.
        let topic = image.topic(name).map(|topic| topic.id).unwrap_or_default();
        partitions.extend(partition_indexes.iter().map(|&index| (PartitionId { topic, index }, -1)));
    }
    // No coordinator would rewrite the marker after a power cut.
    let write = MarkerWrite { marker, is_v2: requested.transaction_version >= 2, must_fsync: true };
    let core_of = |&(id, _): &(PartitionId, i32)| call.core_of_replica(TopicRef::Id(id.topic), id.index);
    call.split_by_core(partitions, core_of, async move |call: &Call, share| write_here(call, write, share).await).await
}

async fn write_here(call: &Call, write: MarkerWrite, partitions: Vec<(PartitionId, i32)>) -> Vec<Code> {
    // Such a marker ends nothing, but would add its producer to a full table.
    let is_full = |&(id, _): &_| call.api.broker.partition(id).is_some_and(|it| it.is_full_for(write.marker.producer));
    if partitions.iter().any(is_full) {
        return vec![code::NOT_ENOUGH_REPLICAS; partitions.len()];
    }
    let codes = call.api.write_marker(write, partitions.into_iter()).await;
    let by_name = |code| if code == code::UNKNOWN_TOPIC_ID { code::UNKNOWN_TOPIC_OR_PARTITION } else { code };
    codes.into_iter().map(by_name).collect()
}
