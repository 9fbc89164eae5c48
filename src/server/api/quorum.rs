//! DescribeQuorum, AddRaftVoter, RemoveRaftVoter and UnregisterController. They use node ids, not the broker ids of
//! shards.

use super::admin::{AdminCall, AdminHandler};
use super::authorize::{Alter, Describe};
use super::code;
use crate::cluster::controller::{ControllerError, METADATA_TOPIC};
use crate::cluster::driver::{QuorumMemberState, QuorumState, VoterKey};
use crate::cluster::raft::VoterChangeError;
use crate::model::NodeId;
use crate::protocol::wire::add_raft_voter::{AddRaftVoterRequest, AddRaftVoterResponse};
use crate::protocol::wire::describe_quorum::{
    DescribeQuorumRequest, DescribeQuorumResponse, Listener, Node, PartitionData, ReplicaState, TopicData,
};
use crate::protocol::wire::remove_raft_voter::{RemoveRaftVoterRequest, RemoveRaftVoterResponse};
use crate::protocol::wire::unregister_controller::{UnregisterControllerRequest, UnregisterControllerResponse};

impl AdminHandler for DescribeQuorumRequest {
    async fn administer(self, call: &AdminCall<'_>) -> DescribeQuorumResponse {
        if let Err(error_code) = call.authorize_cluster(Describe) {
            return DescribeQuorumResponse { error_code, ..Default::default() };
        }
        let is_the_log = matches!(&self.topics[..], [topic] if topic.topic_name == METADATA_TOPIC
            && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
        let state =
            if is_the_log { call.controller.describe_quorum().await } else { Err(ControllerError::UnknownPartition) };
        let state = match state {
            Ok(state) => state,
            Err(error) => {
                let (error_code, error_message) = code::with_message(Err(error));
                return DescribeQuorumResponse { error_code, error_message, ..Default::default() };
            }
        };
        // The membership does not name a controller's only listener.
        let name = call.config.cluster.controller_listener_name.as_deref().unwrap_or("CONTROLLER");
        let node = |QuorumMemberState { key, address, listeners, .. }: &QuorumMemberState| {
            let named = if listeners.is_empty() { vec![(name.into(), address.clone())] } else { listeners.clone() };
            let listeners = named.into_iter().map(|(name, it)| Listener { name, host: it.host, port: it.port });
            Node { node_id: key.node.0, listeners: listeners.collect() }
        };
        let nodes =
            state.members.iter().filter(|member| member.votes && !member.address.is_empty()).map(node).collect();
        let topics = vec![TopicData { topic_name: METADATA_TOPIC.into(), partitions: vec![partition(&state)] }];
        DescribeQuorumResponse { topics, nodes, ..Default::default() }
    }
}

/// Raft indexes start at 1, so the last index equals the log end offset.
fn partition(state: &QuorumState) -> PartitionData {
    let replica = |member: &QuorumMemberState| ReplicaState {
        replica_id: member.key.node.0,
        replica_directory_id: member.key.directory,
        log_end_offset: member.matched as i64,
        last_fetch_timestamp: member.last_contact.0,
        last_caught_up_timestamp: member.last_caught_up.0,
    };
    let replicas = |votes| state.members.iter().filter(|member| member.votes == votes).map(replica).collect();
    PartitionData {
        leader_id: state.leader.0,
        leader_epoch: state.term.try_into().unwrap_or(i32::MAX),
        high_watermark: state.committed as i64,
        current_voters: replicas(true),
        observers: replicas(false),
        ..Default::default()
    }
}

/// The request's listeners are ignored, because the node gave the leader its address when it joined. The response
/// always waits for the commit: not waiting only helps a Kafka controller that adds itself.
impl AdminHandler for AddRaftVoterRequest {
    async fn administer(self, call: &AdminCall<'_>) -> AddRaftVoterResponse {
        let key = VoterKey { node: NodeId(self.voter_id), directory: self.voter_directory_id };
        let change = call.controller.add_voter(key);
        let (error_code, error_message) = change_voters(call, self.cluster_id, change).await;
        AddRaftVoterResponse { error_code, error_message, ..Default::default() }
    }
}

impl AdminHandler for RemoveRaftVoterRequest {
    async fn administer(self, call: &AdminCall<'_>) -> RemoveRaftVoterResponse {
        let key = VoterKey { node: NodeId(self.voter_id), directory: self.voter_directory_id };
        let change = call.controller.remove_voter(key);
        let (error_code, error_message) = change_voters(call, self.cluster_id, change).await;
        RemoveRaftVoterResponse { error_code, error_message, ..Default::default() }
    }
}

impl AdminHandler for UnregisterControllerRequest {
    async fn administer(self, call: &AdminCall<'_>) -> UnregisterControllerResponse {
        let change = call.controller.unregister_controller(NodeId(self.controller_id));
        let (error_code, error_message) = match change_voters(call, None, change).await {
            (code::VOTER_NOT_FOUND, _) => {
                (code::CONTROLLER_ID_NOT_REGISTERED, Some(format!("no controller has the id {}", self.controller_id)))
            }
            other => other,
        };
        UnregisterControllerResponse { error_code, error_message, ..Default::default() }
    }
}

async fn change_voters(
    call: &AdminCall<'_>,
    cluster: Option<String>,
    change: impl Future<Output = Result<Result<(), VoterChangeError>, ControllerError>>,
) -> (code::Code, Option<String>) {
    let ours = call.image().advertised_cluster_id();
    if let Err(code) = call.authorize_cluster(Alter) {
        (code, None)
    } else if cluster.is_some_and(|theirs| theirs != ours) {
        (code::INCONSISTENT_CLUSTER_ID, Some(format!("this is cluster {ours}")))
    } else {
        match change.await {
            Ok(Err(error)) => (code_of(error), Some(error.to_string())),
            other => code::with_message(other.map(drop)),
        }
    }
}

fn code_of(error: VoterChangeError) -> code::Code {
    match error {
        VoterChangeError::NotYet => code::REQUEST_TIMED_OUT,
        VoterChangeError::Unknown => code::VOTER_NOT_FOUND,
        VoterChangeError::Duplicate => code::DUPLICATE_VOTER,
        VoterChangeError::NoController
        | VoterChangeError::LastVoter
        | VoterChangeError::NoMajority
        | VoterChangeError::StillVotes => code::INVALID_REQUEST,
    }
}
