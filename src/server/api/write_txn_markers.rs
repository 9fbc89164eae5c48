//! WriteTxnMarkers, with which an operator aborts a hanging transaction. Coordinators send errands instead.

use super::code::{self, Code};
use super::guard::{Alter, ClusterAction};
use super::{Call, Handler};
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
        let is_allowed = call.is_exempt_by(Alter) || call.need_cluster(ClusterAction).is_ok();
        let refusal = if is_allowed { code::INVALID_REQUEST } else { code::CLUSTER_AUTHORIZATION_FAILED };
        let mut markers = Vec::new();
        for asked in self.markers {
            let is_valid = is_allowed && fits && asked.producer_id >= 0 && asked.producer_epoch >= 0;
            let mut codes = if is_valid { write(call, &asked).await } else { Vec::new() }.into_iter();
            let topics = asked.topics.into_iter().map(|WritableTxnMarkerTopic { name, partition_indexes }| {
                let partitions = partition_indexes.into_iter().map(|partition_index| {
                    WritableTxnMarkerPartitionResult { partition_index, error_code: codes.next().unwrap_or(refusal) }
                });
                WritableTxnMarkerTopicResult { name, partitions: partitions.collect() }
            });
            markers.push(WritableTxnMarkerResult { producer_id: asked.producer_id, topics: topics.collect() });
        }
        WriteTxnMarkersResponse { markers }
    }
}

async fn write(call: &Call, asked: &WritableTxnMarker) -> Vec<Code> {
    let marker = Marker {
        producer: ProducerId(asked.producer_id),
        epoch: ProducerEpoch(asked.producer_epoch),
        is_commit: asked.transaction_result,
        coordinator_epoch: asked.coordinator_epoch,
    };
    let (image, mut partitions) = (call.api.broker.image(), Vec::new());
    for WritableTxnMarkerTopic { name, partition_indexes } in &asked.topics {
        // No topic has the zero id.
        let topic = image.topic(name).map(|topic| topic.id).unwrap_or_default();
        partitions.extend(partition_indexes.iter().map(|&index| (PartitionId { topic, index }, -1)));
    }
    // Such a marker ends nothing, but its producer would have to be remembered.
    let is_full = |&(id, _): &_| call.api.broker.partition(id).is_some_and(|it| it.is_full_for(marker.producer));
    if partitions.iter().any(is_full) {
        return vec![code::NOT_ENOUGH_REPLICAS; partitions.len()];
    }
    // No coordinator would write it again after a power cut.
    let must_sync = true;
    let codes = call.api.write_marker(marker, asked.transaction_version >= 2, must_sync, partitions.into_iter()).await;
    let by_name = |code| if code == code::UNKNOWN_TOPIC_ID { code::UNKNOWN_TOPIC_OR_PARTITION } else { code };
    codes.into_iter().map(by_name).collect()
}
