//! CreatePartitions.

use super::guard::{Alter, Topic};
use super::outcomes::by_subject;
use super::{Call, Handler, code};
use crate::cluster::controller::Growth;
use crate::model::BrokerId;
use crate::protocol::wire::create_partitions::{
    CreatePartitionsAssignment, CreatePartitionsRequest, CreatePartitionsResponse, CreatePartitionsTopic,
    CreatePartitionsTopicResult,
};

impl Handler for CreatePartitionsRequest {
    async fn handle(self, call: &mut Call) -> CreatePartitionsResponse {
        let asked = self.topics.into_iter().map(|topic| {
            (topic.name.clone(), call.need(Alter, Topic, &topic.name).map(|()| growth(topic)).map_err(Into::into))
        });
        let add = |growths| call.api.broker.controller.add_partitions(growths, self.validate_only);
        let results = by_subject(asked, add).await.map(|(name, outcome)| {
            let (error_code, error_message) = code::with_message(outcome);
            CreatePartitionsTopicResult { name, error_code, error_message }
        });
        CreatePartitionsResponse { results: results.collect(), ..Default::default() }
    }
}

fn growth(CreatePartitionsTopic { name, count, assignments }: CreatePartitionsTopic) -> Growth {
    let brokers = |assigned: CreatePartitionsAssignment| assigned.broker_ids.into_iter().map(BrokerId).collect();
    Growth { name, count, assignments: assignments.map(|all| all.into_iter().map(brokers).collect()) }
}
