//! ElectLeaders.

use super::authorize::Alter;
use super::code::{self, Code};
use super::controller_results::by_partition;
use super::{Call, Handler};
use crate::cluster::controller::{ChangeResults, ControllerError, ElectionType, REPORT_TIMEOUT};
use crate::cluster::metadata::{Image, PartitionState};
use crate::model::PartitionId;
use crate::protocol::wire::elect_leaders::{
    ElectLeadersRequest, ElectLeadersResponse, PartitionResult, ReplicaElectionResult,
};
use crate::replica::manager::ReplicaManager;

impl Handler for ElectLeadersRequest {
    async fn handle(self, call: &mut Call) -> ElectLeadersResponse {
        if let Err(error_code) = call.authorize_cluster(Alter) {
            return refuse(self, error_code);
        }
        let election = match self.election_type {
            0 => ElectionType::Preferred,
            1 => ElectionType::Unclean,
            _ => return ElectLeadersResponse { error_code: code::INVALID_REQUEST, ..Default::default() },
        };
        let (broker, is_for_all) = (&call.api.broker, self.topic_partitions.is_none());
        let image = broker.image();
        let topics = match self.topic_partitions {
            Some(requested) => requested.into_iter().map(|requested| (requested.topic, requested.partitions)).collect(),
            None => partitions_needing_election(&image, election),
        };
        let requested = topics.into_iter().map(|(name, indexes)| (name, indexes.into_iter().map(|index| (index, ()))));
        let elect = |found: Vec<_>| elect(broker, election, found.into_iter().map(|(id, ())| id).collect());
        let (whole, topics) = by_partition(&image, requested, elect).await;
        let results = topics.into_iter().map(|(topic, outcomes)| {
            let reported = outcomes
                .into_iter()
                .filter(|(_, result)| !is_for_all || *result != Err(ControllerError::ElectionNotNeeded));
            ReplicaElectionResult { topic, partition_result: reported.map(result).collect() }
        });
        let (error_code, _) = code::with_message(whole);
        ElectLeadersResponse { error_code, replica_election_results: results.collect(), ..Default::default() }
    }
}

/// An unclean election waits a while for the live replicas to report their logs, so that it finds the longest.
async fn elect(
    broker: &ReplicaManager,
    election: ElectionType,
    partitions: Vec<PartitionId>,
) -> Result<ChangeResults<()>, ControllerError> {
    let deadline = broker.host.now() + REPORT_TIMEOUT;
    loop {
        let needs_all_reports = election == ElectionType::Unclean && broker.host.now() < deadline;
        match broker.controller.elect_leaders(election, partitions.clone(), needs_all_reports).await {
            Err(ControllerError::AwaitingLogEnds) => broker.host.sleep(REPORT_TIMEOUT / 25).await,
            result => return result,
        }
    }
}

/// Version 0 has no code for the whole request.
fn refuse(request: ElectLeadersRequest, error_code: Code) -> ElectLeadersResponse {
    let refuse = |partition_id| PartitionResult { partition_id, error_code, error_message: None };
    let results = request.topic_partitions.into_iter().flatten().map(|requested| ReplicaElectionResult {
        topic: requested.topic,
        partition_result: requested.partitions.into_iter().map(refuse).collect(),
    });
    ElectLeadersResponse { error_code, replica_election_results: results.collect(), ..Default::default() }
}

/// A request for all partitions reports only those that needed the election.
fn partitions_needing_election(image: &Image, election: ElectionType) -> Vec<(String, Vec<i32>)> {
    let needs = |state: &PartitionState| match election {
        ElectionType::Preferred => state.leader != Some(state.replicas[0]),
        ElectionType::Unclean => state.leader.is_none(),
    };
    let indexes = |states| (0..).zip(states).filter(|&(_, state)| needs(state)).map(|(index, _)| index).collect();
    image.topics().map(|topic| (topic.name.to_string(), indexes(&topic.partitions))).collect()
}

fn result((partition_id, result): (i32, Result<(), ControllerError>)) -> PartitionResult {
    let (error_code, error_message) = code::with_message(result);
    PartitionResult { partition_id, error_code, error_message }
}
