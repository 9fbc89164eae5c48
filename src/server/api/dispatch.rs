//! The supported requests, and dispatch from an API key to its handler.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::audit::AuditedChange;
use super::{Call, CloseReason, Reply};
use crate::host::LocalFuture;
use crate::metrics::{self, RequestKind};
use crate::protocol::wire::{self, Request, RequestHeader};

/// A request that is served after all earlier ones on its connection have been answered, and before any later one
/// starts. Its future may be dropped at any point.
pub(super) trait Handler: Request<Response: Send> + Send {
    /// The internal topic and the key, if the whole request is for one coordinator. It is handled on that one's core.
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        None
    }

    async fn handle(self, call: &mut Call) -> Self::Response;
}

macro_rules! served {
    ($($request:ty,)*) => {
        /// The key and the versions of every request but Produce.
        pub(super) const SERVED: &[(i16, RangeInclusive<i16>)] = &[$((<$request>::KEY, <$request>::VERSIONS)),*];

        pub(super) fn dispatch(
            call: Call,
            header: RequestHeader,
            frame: &Bytes,
        ) -> Result<LocalFuture<'static, Reply>, CloseReason> {
            match header.api_key {
                $(<$request>::KEY => begin::<$request>(call, header, frame),)*
                other => Err(CloseReason::UnknownApi(other)),
            }
        }
    };
}

served! {
    wire::fetch::FetchRequest,
    wire::list_offsets::ListOffsetsRequest,
    wire::metadata::MetadataRequest,
    wire::offset_for_leader_epoch::OffsetForLeaderEpochRequest,
    wire::find_coordinator::FindCoordinatorRequest,
    wire::group::consumer_group_describe::ConsumerGroupDescribeRequest,
    wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest,
    wire::group::delete_groups::DeleteGroupsRequest,
    wire::group::describe_groups::DescribeGroupsRequest,
    wire::group::heartbeat::HeartbeatRequest,
    wire::group::join_group::JoinGroupRequest,
    wire::group::leave_group::LeaveGroupRequest,
    wire::group::list_groups::ListGroupsRequest,
    wire::group::offset_commit::OffsetCommitRequest,
    wire::group::offset_delete::OffsetDeleteRequest,
    wire::group::offset_fetch::OffsetFetchRequest,
    wire::group::streams_group_describe::StreamsGroupDescribeRequest,
    wire::group::streams_group_heartbeat::StreamsGroupHeartbeatRequest,
    wire::group::sync_group::SyncGroupRequest,
    wire::share::alter_share_group_offsets::AlterShareGroupOffsetsRequest,
    wire::share::delete_share_group_offsets::DeleteShareGroupOffsetsRequest,
    wire::share::describe_share_group_offsets::DescribeShareGroupOffsetsRequest,
    wire::share::share_acknowledge::ShareAcknowledgeRequest,
    wire::share::share_fetch::ShareFetchRequest,
    wire::share::share_group_describe::ShareGroupDescribeRequest,
    wire::share::share_group_heartbeat::ShareGroupHeartbeatRequest,
    wire::transaction::add_offsets_to_txn::AddOffsetsToTxnRequest,
    wire::transaction::add_partitions_to_txn::AddPartitionsToTxnRequest,
    wire::transaction::describe_transactions::DescribeTransactionsRequest,
    wire::transaction::end_txn::EndTxnRequest,
    wire::transaction::list_transactions::ListTransactionsRequest,
    wire::transaction::txn_offset_commit::TxnOffsetCommitRequest,
    wire::transaction::write_txn_markers::WriteTxnMarkersRequest,
    wire::api_versions::ApiVersionsRequest,
    wire::create_acls::CreateAclsRequest,
    wire::delete_acls::DeleteAclsRequest,
    wire::describe_acls::DescribeAclsRequest,
    wire::sasl::SaslHandshakeRequest,
    wire::sasl::SaslAuthenticateRequest,
    wire::scram_credentials::AlterUserScramCredentialsRequest,
    wire::scram_credentials::DescribeUserScramCredentialsRequest,
    wire::delegation_tokens::CreateDelegationTokenRequest,
    wire::delegation_tokens::RenewDelegationTokenRequest,
    wire::delegation_tokens::ExpireDelegationTokenRequest,
    wire::delegation_tokens::DescribeDelegationTokenRequest,
    wire::create_topics::CreateTopicsRequest,
    wire::init_producer_id::InitProducerIdRequest,
    wire::alter_client_quotas::AlterClientQuotasRequest,
    wire::describe_client_quotas::DescribeClientQuotasRequest,
    wire::alter_configs::AlterConfigsRequest,
    wire::alter_partition_reassignments::AlterPartitionReassignmentsRequest,
    wire::elect_leaders::ElectLeadersRequest,
    wire::list_partition_reassignments::ListPartitionReassignmentsRequest,
    wire::unregister_broker::UnregisterBrokerRequest,
    wire::create_partitions::CreatePartitionsRequest,
    wire::delete_records::DeleteRecordsRequest,
    wire::delete_topics::DeleteTopicsRequest,
    wire::describe_cluster::DescribeClusterRequest,
    wire::describe_configs::DescribeConfigsRequest,
    wire::alter_replica_log_dirs::AlterReplicaLogDirsRequest,
    wire::describe_log_dirs::DescribeLogDirsRequest,
    wire::transaction::describe_producers::DescribeProducersRequest,
    wire::describe_quorum::DescribeQuorumRequest,
    wire::add_raft_voter::AddRaftVoterRequest,
    wire::remove_raft_voter::RemoveRaftVoterRequest,
    wire::describe_topic_partitions::DescribeTopicPartitionsRequest,
    wire::incremental_alter_configs::IncrementalAlterConfigsRequest,
    wire::list_config_resources::ListConfigResourcesRequest,
    wire::unregister_controller::UnregisterControllerRequest,
    wire::update_features::UpdateFeaturesRequest,
    wire::salvage_partition::SalvagePartitionRequest,
}

fn begin<R: Handler + 'static>(
    mut call: Call,
    header: RequestHeader,
    frame: &Bytes,
) -> Result<LocalFuture<'static, Reply>, CloseReason> {
    let request = wire::decode_request::<R>(frame)?;
    Ok(Box::pin(async move {
        let began = call.api.broker.host.now();
        let change = AuditedChange::of(&call.api.broker.security.audit, &call.caller, &request);
        let mut response = match request.coordinator().and_then(|(topic, key)| call.core_of_coordinator(topic, key)) {
            Some(core) => call.on_core(core, async |call| request.handle(call).await).await,
            None => request.handle(&mut call).await,
        };
        change.into_iter().for_each(|change| change.finish(&response));
        wire::Wire::throttle(&mut response, call.api.request_throttle(&call.caller, &call.client_id));
        tracing::debug!(
            "{} v{} from {} at {} with the client id \"{:.100}\" took {:?}",
            std::any::type_name::<R>().rsplit(':').next().unwrap_or_default(),
            call.version,
            call.caller.principal(),
            call.caller.address,
            String::from_utf8_lossy(&call.client_id),
            call.api.broker.host.now() - began,
        );
        metrics::with(|meters| meters.on_request(kind_of(R::KEY), call.api.broker.host.now() - began));
        Reply::new::<R>(header, &response, call.records)
    }))
}

fn kind_of(key: i16) -> RequestKind {
    match key {
        wire::fetch::FetchRequest::KEY | wire::share::share_fetch::ShareFetchRequest::KEY => RequestKind::Fetch,
        wire::metadata::MetadataRequest::KEY => RequestKind::Metadata,
        wire::group::offset_commit::OffsetCommitRequest::KEY => RequestKind::OffsetCommit,
        wire::transaction::end_txn::EndTxnRequest::KEY => RequestKind::EndTxn,
        _ => RequestKind::Other,
    }
}
