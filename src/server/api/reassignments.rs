//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::BTreeSet;

use super::admin::{AdminCall, AdminHandler};
use super::authorize::{Alter, Describe};
use super::broker_listing::BrokerView;
use super::code::{self, Code};
use super::controller_results::by_partition;
use crate::cluster::controller::{ControllerError, Reassignment};
use crate::cluster::metadata::Topic;
use crate::model::Map;
use crate::protocol::wire::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, ReassignablePartition,
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use crate::protocol::wire::list_partition_reassignments::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, OngoingPartitionReassignment,
    OngoingTopicReassignment,
};

impl AdminHandler for AlterPartitionReassignmentsRequest {
    async fn administer(self, call: &AdminCall<'_>) -> AlterPartitionReassignmentsResponse {
        if let Err(error_code) = call.authorize_cluster(Alter) {
            return refuse(self, error_code);
        }
        let allow_replication_factor_change = self.allow_replication_factor_change;
        let resolver = BrokerView::new(&call.image(), call.caller).resolver();
        let target = |requested: ReassignablePartition| {
            (requested.partition_index, requested.replicas.map(|ids| resolver.replicas(&ids)))
        };
        let requested = self.topics.into_iter().map(|topic| (topic.name, topic.partitions.into_iter().map(target)));
        let reassign = |found: Vec<_>| {
            let reassignments = found.into_iter().map(|(partition, target)| Reassignment { partition, target });
            call.controller.reassign(reassignments.collect(), allow_replication_factor_change)
        };
        let (whole, topics) = by_partition(&call.image(), requested, reassign).await;
        let responses = topics.into_iter().map(|(name, results)| ReassignableTopicResponse {
            name,
            partitions: results.into_iter().map(response).collect(),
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
    let refuse = |requested: ReassignablePartition| ReassignablePartitionResponse {
        partition_index: requested.partition_index,
        error_code,
        error_message: None,
    };
    let responses = request.topics.into_iter().map(|topic| ReassignableTopicResponse {
        name: topic.name,
        partitions: topic.partitions.into_iter().map(refuse).collect(),
    });
    AlterPartitionReassignmentsResponse { error_code, responses: responses.collect(), ..Default::default() }
}

fn response((partition_index, result): (i32, Result<(), ControllerError>)) -> ReassignablePartitionResponse {
    let (error_code, error_message) = code::with_message(result);
    ReassignablePartitionResponse { partition_index, error_code, error_message }
}

impl AdminHandler for ListPartitionReassignmentsRequest {
    async fn administer(self, call: &AdminCall<'_>) -> ListPartitionReassignmentsResponse {
        if let Err(error_code) = call.authorize_cluster(Describe) {
            return ListPartitionReassignmentsResponse { error_code, ..Default::default() };
        }
        let image = call.image();
        let view = BrokerView::new(&image, call.caller);
        let topics = match self.topics {
            None => image.topics().filter_map(|topic| ongoing(view, topic, 0..topic.partitions.len() as i32)).collect(),
            Some(requested) => {
                let mut each_once = Map::<_, BTreeSet<_>>::default();
                requested
                    .into_iter()
                    .for_each(|topic| each_once.entry(topic.name).or_default().extend(topic.partition_indexes));
                each_once
                    .into_iter()
                    .filter_map(|(name, indexes)| ongoing(view, image.topic(&name)?, indexes))
                    .collect()
            }
        };
        ListPartitionReassignmentsResponse { topics, ..Default::default() }
    }
}

/// As in Kafka, a partition that does not exist or is not being reassigned is omitted.
fn ongoing(
    view: BrokerView<'_>,
    topic: &Topic,
    indexes: impl IntoIterator<Item = i32>,
) -> Option<OngoingTopicReassignment> {
    let describe = |partition_index| {
        let state = topic.partition(partition_index).filter(|state| state.is_being_reassigned())?;
        Some(OngoingPartitionReassignment {
            partition_index,
            replicas: view.ids(&state.replicas),
            adding_replicas: view.ids(&state.adding),
            removing_replicas: view.ids(&state.removing),
        })
    };
    let partitions: Vec<_> = indexes.into_iter().filter_map(describe).collect();
    (!partitions.is_empty()).then(|| OngoingTopicReassignment { name: topic.name.to_string(), partitions })
}
