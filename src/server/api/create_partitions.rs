//! CreatePartitions.

use super::authorize::{Alter, Topic};
use super::broker_listing::BrokerResolver;
use super::controller_results::by_subject;
use super::quotas::MutationQuota;
use super::{Call, Handler, code};
use crate::cluster::controller::NewPartitions;
use crate::model::Map;
use crate::protocol::wire::create_partitions::{
    CreatePartitionsAssignment, CreatePartitionsRequest, CreatePartitionsResponse, CreatePartitionsTopic,
    CreatePartitionsTopicResult,
};

impl Handler for CreatePartitionsRequest {
    async fn handle(self, call: &mut Call) -> CreatePartitionsResponse {
        let (quota, image) =
            (MutationQuota::of(call, call.version >= 3 && !self.validate_only), call.api.broker.image());
        let (mut growth, resolver) = (Map::default(), call.brokers(&image).resolver());
        let requested = self.topics.into_iter().map(|topic| {
            let present = image.topic(&topic.name).map_or(usize::MAX, |present| present.partitions.len());
            let added = usize::try_from(topic.count).unwrap_or(0).saturating_sub(present);
            growth.insert(topic.name.clone(), if self.validate_only { 0 } else { added });
            let authorized = call.authorize(Alter, Topic, &topic.name).map_err(Into::into);
            (
                topic.name.clone(),
                authorized.and_then(|()| quota.admit(added)).map(|()| new_partitions(topic, &resolver)),
            )
        });
        let add = |additions| call.api.broker.controller.add_partitions(additions, self.validate_only);
        let results: Vec<_> = by_subject(requested.collect::<Vec<_>>().into_iter(), add).await.collect();
        let added = results.iter().filter(|(_, result)| result.is_ok()).map(|(name, _)| growth[name]);
        let throttle_time_ms = quota.count(added.sum());
        let results = results.into_iter().map(|(name, result)| {
            let (error_code, error_message) = code::with_message(result);
            CreatePartitionsTopicResult { name, error_code, error_message }
        });
        CreatePartitionsResponse { results: results.collect(), throttle_time_ms }
    }
}

fn new_partitions(
    CreatePartitionsTopic { name, count, assignments }: CreatePartitionsTopic,
    resolver: &BrokerResolver,
) -> NewPartitions {
    let brokers = |assigned: CreatePartitionsAssignment| resolver.replicas(&assigned.broker_ids);
    NewPartitions { name, count, assignments: assignments.map(|all| all.into_iter().map(brokers).collect()) }
}
