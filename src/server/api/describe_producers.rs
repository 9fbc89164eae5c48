//! DescribeProducers. Any replica answers for itself, as in Kafka.

use std::sync::Arc;

use super::authorize::{Read, Topic};
use super::routing::Requested;
use super::{Call, Handler, code};
use crate::model::{Set, TopicName};
use crate::protocol::wire::transaction::describe_producers::{
    DescribeProducersRequest, DescribeProducersResponse, PartitionResponse, ProducerState, TopicResponse,
};
use crate::replica::producer_state::ProducerDescription;

impl Handler for DescribeProducersRequest {
    async fn handle(self, call: &mut Call) -> DescribeProducersResponse {
        let (mut wanted, mut counts, mut described) = (Vec::new(), Vec::new(), Set::default());
        for topic in &self.topics {
            // A partition is described once, so that no response outgrows the producer state.
            let is_new = |&&index: &&i32| described.insert((TopicName::clip(&topic.name), index));
            let (name, before) = (Arc::<str>::from(topic.name.as_str()), wanted.len());
            let admitted = call.authorize(Read, Topic, &topic.name);
            let requested = |&index| Requested { topic: name.clone(), index, admitted, detail: () };
            wanted.extend(topic.partition_indexes.iter().filter(is_new).map(requested));
            counts.push(wanted.len() - before);
        }
        let mut results = call.map_by_core(wanted, |it| it.core(call), respond).await.into_iter();
        let topics = (self.topics.into_iter().zip(counts)).map(|(topic, count)| TopicResponse {
            name: topic.name,
            partitions: results.by_ref().take(count).collect(),
        });
        DescribeProducersResponse { topics: topics.collect(), ..Default::default() }
    }
}

async fn respond(call: &Call, requested: Requested<()>) -> PartitionResponse {
    let nothing = PartitionResponse { partition_index: requested.index, ..Default::default() };
    match requested.admitted.and_then(|()| requested.topic().replica(&call.api.broker, requested.index, -1)) {
        Ok(partition) => {
            PartitionResponse { active_producers: partition.producers().into_iter().map(state).collect(), ..nothing }
        }
        Err(_) if requested.topic.parse::<TopicName>().is_err() => {
            PartitionResponse { error_code: code::INVALID_TOPIC_EXCEPTION, ..nothing }
        }
        Err(error_code) => PartitionResponse { error_code, ..nothing },
    }
}

fn state(producer: ProducerDescription) -> ProducerState {
    ProducerState {
        producer_id: producer.id.0,
        producer_epoch: producer.epoch.0.into(),
        last_sequence: producer.last_sequence.0,
        last_timestamp: producer.last_write.0,
        coordinator_epoch: producer.coordinator_epoch,
        current_txn_start_offset: producer.open_from.map_or(-1, |first| first.0),
    }
}
