//! DescribeProducers. Any replica answers for itself, as in Kafka.

use super::authorize::{Read, Topic};
use super::code::{self, Code};
use super::routing::TopicRef;
use super::{Call, Handler};
use crate::model::{Set, TopicName};
use crate::protocol::wire::transaction::describe_producers::{
    DescribeProducersRequest, DescribeProducersResponse, PartitionResponse, ProducerState, TopicResponse,
};
use crate::replica::manager::ReplicaManager;
use crate::replica::producer_state::ProducerDescription;

impl Handler for DescribeProducersRequest {
    async fn handle(self, call: &mut Call) -> DescribeProducersResponse {
        let (mut topics, mut described) = (Vec::new(), Set::default());
        for topic in &self.topics {
            // A partition is described once, so that no response outgrows the shard's producer state.
            let is_new = |&&index: &&i32| described.insert((TopicName::clip(&topic.name), index));
            let indexes = topic.partition_indexes.iter().filter(is_new);
            let authorized = call.authorize(Read, Topic, &topic.name);
            let partitions = indexes.map(|&index| respond(&call.api.broker, authorized, &topic.name, index)).collect();
            topics.push(TopicResponse { name: topic.name.clone(), partitions });
        }
        DescribeProducersResponse { topics, ..Default::default() }
    }
}

fn respond(
    broker: &ReplicaManager,
    authorized: Result<(), Code>,
    topic: &str,
    partition_index: i32,
) -> PartitionResponse {
    let nothing = PartitionResponse { partition_index, ..Default::default() };
    match authorized.and_then(|()| TopicRef::Name(topic).replica(broker, partition_index, -1)) {
        Ok(partition) => {
            PartitionResponse { active_producers: partition.producers().into_iter().map(state).collect(), ..nothing }
        }
        Err(_) if topic.parse::<TopicName>().is_err() => {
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
