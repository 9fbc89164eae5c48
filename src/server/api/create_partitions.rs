//! CreatePartitions.

use super::authorize::{Alter, Topic};
use super::controller_results::by_subject;
use super::{Call, Handler, code};
use crate::cluster::controller::NewPartitions;
use crate::model::BrokerId;
use crate::protocol::wire::create_partitions::{
    CreatePartitionsAssignment, CreatePartitionsRequest, CreatePartitionsResponse, CreatePartitionsTopic,
    CreatePartitionsTopicResult,
};

impl Handler for CreatePartitionsRequest {
    async fn handle(self, call: &mut Call) -> CreatePartitionsResponse {
        let requested = self.topics.into_iter().map(|topic| {
            (
                topic.name.clone(),
                call.authorize(Alter, Topic, &topic.name).map(|()| new_partitions(topic)).map_err(Into::into),
            )
        });
        let add = |additions| call.api.broker.controller.add_partitions(additions, self.validate_only);
        let results = by_subject(requested, add).await.map(|(name, result)| {
            let (error_code, error_message) = code::with_message(result);
            CreatePartitionsTopicResult { name, error_code, error_message }
        });
        CreatePartitionsResponse { results: results.collect(), ..Default::default() }
    }
}

fn new_partitions(CreatePartitionsTopic { name, count, assignments }: CreatePartitionsTopic) -> NewPartitions {
    let brokers = |assigned: CreatePartitionsAssignment| assigned.broker_ids.into_iter().map(BrokerId).collect();
    NewPartitions { name, count, assignments: assignments.map(|all| all.into_iter().map(brokers).collect()) }
}
