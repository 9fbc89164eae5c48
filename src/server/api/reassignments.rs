//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::BTreeSet;

use super::code::{self, Code};
use super::guard::{Alter, Describe};
use super::outcomes::by_partition;
use super::placing::ids;
use super::{Call, Handler};
use crate::cluster::controller::{Reassignment, Refusal};
use crate::cluster::metadata::Topic;
use crate::model::{BrokerId, Map};
use crate::protocol::wire::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, ReassignablePartition,
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use crate::protocol::wire::list_partition_reassignments::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, OngoingPartitionReassignment,
    OngoingTopicReassignment,
};

impl Handler for AlterPartitionReassignmentsRequest {
    async fn handle(self, call: &mut Call) -> AlterPartitionReassignmentsResponse {
        if let Err(error_code) = call.need_cluster(Alter) {
            return refuse(self, error_code);
        }
        let (broker, allow_replication_factor_change) = (&call.api.broker, self.allow_replication_factor_change);
        let target = |asked: ReassignablePartition| {
            (asked.partition_index, asked.replicas.map(|ids| ids.into_iter().map(BrokerId).collect()))
        };
        let asked = self.topics.into_iter().map(|topic| (topic.name, topic.partitions.into_iter().map(target)));
        let reassign = |found: Vec<_>| {
            let reassignments = found.into_iter().map(|(partition, target)| Reassignment { partition, target });
            broker.controller.reassign(reassignments.collect(), allow_replication_factor_change)
        };
        let (whole, topics) = by_partition(&broker.image(), asked, reassign).await;
        let responses = topics.into_iter().map(|(name, outcomes)| ReassignableTopicResponse {
            name,
            partitions: outcomes.into_iter().map(response).collect(),
        });
        let (error_code, error_message) = code::with_message(whole);
        AlterPartitionReassignmentsResponse {
            allow_replication_factor_change,
            error_code,
            error_message,
            responses: responses.collect(),
            ..Default::default()
        }
    }
}

fn refuse(request: AlterPartitionReassignmentsRequest, error_code: Code) -> AlterPartitionReassignmentsResponse {
    let refuse = |asked: ReassignablePartition| ReassignablePartitionResponse {
        partition_index: asked.partition_index,
        error_code,
        error_message: None,
    };
    let responses = request.topics.into_iter().map(|topic| ReassignableTopicResponse {
        name: topic.name,
        partitions: topic.partitions.into_iter().map(refuse).collect(),
    });
    AlterPartitionReassignmentsResponse { error_code, responses: responses.collect(), ..Default::default() }
}

fn response((partition_index, outcome): (i32, Result<(), Refusal>)) -> ReassignablePartitionResponse {
    let (error_code, error_message) = code::with_message(outcome);
    ReassignablePartitionResponse { partition_index, error_code, error_message }
}

impl Handler for ListPartitionReassignmentsRequest {
    async fn handle(self, call: &mut Call) -> ListPartitionReassignmentsResponse {
        if let Err(error_code) = call.need_cluster(Describe) {
            return ListPartitionReassignmentsResponse { error_code, ..Default::default() };
        }
        let image = call.api.broker.image();
        let topics = match self.topics {
            None => image.topics().filter_map(|topic| ongoing(topic, 0..topic.partitions.len() as i32)).collect(),
            Some(asked) => {
                let mut each_once = Map::<_, BTreeSet<_>>::default();
                asked
                    .into_iter()
                    .for_each(|topic| each_once.entry(topic.name).or_default().extend(topic.partition_indexes));
                each_once.into_iter().filter_map(|(name, indexes)| ongoing(image.topic(&name)?, indexes)).collect()
            }
        };
        ListPartitionReassignmentsResponse { topics, ..Default::default() }
    }
}

/// As in Kafka, what does not exist or is not moving is left out.
fn ongoing(topic: &Topic, indexes: impl IntoIterator<Item = i32>) -> Option<OngoingTopicReassignment> {
    let describe = |partition_index| {
        let state = topic.partition(partition_index).filter(|state| state.is_being_reassigned())?;
        Some(OngoingPartitionReassignment {
            partition_index,
            replicas: ids(&state.replicas),
            adding_replicas: ids(&state.adding),
            removing_replicas: ids(&state.removing),
        })
    };
    let partitions: Vec<_> = indexes.into_iter().filter_map(describe).collect();
    (!partitions.is_empty()).then(|| OngoingTopicReassignment { name: topic.name.to_string(), partitions })
}
