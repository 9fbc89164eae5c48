//! Kafka's requests, one file for each. This is the only place that knows the wire's error codes.

mod acls;
mod api_versions;
mod client_quotas;
pub mod code;
mod configs;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod elect_leaders;
mod enlisting;
mod errands;
mod fetch;
mod find_coordinator;
mod group;
mod guard;
mod list_offsets;
mod metadata;
mod offset_for_leader_epoch;
mod outcomes;
mod placing;
mod produce;
mod quorum;
mod reassignments;
mod routing;
mod sasl;
mod scram_credentials;
mod transaction;
mod unregister_broker;
mod verdicts;
mod write_txn_markers;

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;

use bytes::Bytes;

pub use self::produce::Producing;
use crate::broker::{Broker, Limits};
use crate::coordinator::Coordinator;
use crate::group::Groups;
use crate::host::{Budget, Held, LocalFuture};
use crate::relay::Relay;
use crate::security::Principal;
use crate::security::quota::{Meter, Tally};
use crate::security::ranger::Denials;
use crate::transaction::Service;
use crate::wire::{self, DecodeError, Request, RequestHeader, Writer};

/// What the requests of one shard share.
pub struct Api {
    pub broker: Rc<Broker>,
    /// Charged for replies until the kernel has taken them.
    pub replies: Budget,
    /// Likewise for their records, so that readers who stall hold up no other request.
    pub records: Budget,
    /// Instead of `records`, until a connection has shown that it reads. Those that never do hold up only each other.
    pub first_records: Budget,
    pub relay: Rc<Relay>,
    pub groups: Coordinator<Groups>,
    pub transactions: Service,
    pub meter: Meter,
    /// Charged for Produce requests while they wait for a coordinator.
    enlisting: Budget,
    sessions: RefCell<fetch::Sessions>,
    guard: guard::Guard,
}

/// The other end of a connection.
pub struct Caller {
    /// The name of the listener that it came in by.
    pub listener: Rc<str>,
    pub address: IpAddr,
    pub tally: Tally,
    /// Whether it has taken a reply with records before asking for more.
    pub is_reader: Cell<bool>,
    principal: Principal,
    verdicts: verdicts::Verdicts,
    denials: RefCell<Denials>,
    misdirected: RefCell<produce::Misdirected>,
    setbacks: RefCell<produce::Setbacks>,
}

impl Caller {
    pub fn new(listener: Rc<str>, address: IpAddr, principal: Principal) -> Self {
        Self {
            listener,
            address,
            tally: Tally::default(),
            is_reader: Cell::new(false),
            principal,
            verdicts: verdicts::Verdicts::default(),
            denials: RefCell::default(),
            misdirected: RefCell::default(),
            setbacks: RefCell::default(),
        }
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }
}

/// One request while it is served.
struct Call {
    api: Rc<Api>,
    caller: Rc<Caller>,
    version: i16,
    client_id: Bytes,
    /// The batches for the gaps of the reply, in order.
    records: Vec<Held>,
}

/// A frame whose gaps are to be filled with `records`.
pub struct Reply {
    pub frame: Writer,
    pub records: Vec<Held>,
}

/// Why a connection is closed instead of answered.
#[derive(Debug, thiserror::Error)]
pub enum Hangup {
    #[error("a request is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("a request has the API key {0}, which is not served")]
    UnknownApi(i16),
    /// With acks=0 this is the only way to make the client look at the metadata again.
    #[error("a produce request that wants no reply failed with error code {0}")]
    Unacknowledged(code::Code),
}

/// A request that is served once all before it on its connection are answered, and before any after it begins. Its
/// future may be dropped at any point.
trait Handler: Request {
    async fn handle(self, call: &mut Call) -> Self::Response;
}

macro_rules! served {
    ($($request:ty,)*) => {
        /// The key and the versions of every request but Produce.
        const SERVED: &[(i16, RangeInclusive<i16>)] = &[$((<$request>::KEY, <$request>::VERSIONS)),*];

        fn dispatch(call: Call, header: RequestHeader, frame: &Bytes) -> Result<LocalFuture<'static, Reply>, Hangup> {
            match header.api_key {
                $(<$request>::KEY => begin::<$request>(call, header, frame),)*
                other => Err(Hangup::UnknownApi(other)),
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
    wire::group::sync_group::SyncGroupRequest,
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
    wire::describe_log_dirs::DescribeLogDirsRequest,
    wire::transaction::describe_producers::DescribeProducersRequest,
    wire::describe_quorum::DescribeQuorumRequest,
    wire::add_raft_voter::AddRaftVoterRequest,
    wire::remove_raft_voter::RemoveRaftVoterRequest,
    wire::describe_topic_partitions::DescribeTopicPartitionsRequest,
    wire::incremental_alter_configs::IncrementalAlterConfigsRequest,
}

fn begin<R: Handler + 'static>(
    mut call: Call,
    header: RequestHeader,
    frame: &Bytes,
) -> Result<LocalFuture<'static, Reply>, Hangup> {
    let request = wire::decode_request::<R>(frame)?;
    Ok(Box::pin(async move {
        let response = request.handle(&mut call).await;
        Reply::new::<R>(header, &response, call.records)
    }))
}

impl Reply {
    fn new<R: Request>(header: RequestHeader, response: &R::Response, records: Vec<Held>) -> Self {
        let mut frame = Writer::default();
        wire::encode_response::<R>(&mut frame, header, response);
        Self { frame, records }
    }
}

impl Api {
    pub fn new(broker: Rc<Broker>, relay: Rc<Relay>, limits: &Limits) -> Rc<Self> {
        let sessions = fetch::Sessions::new(broker.config.fetch_session_slots, limits.fetch_session_bytes);
        let commons = crate::group::Commons::new(broker.config.groups.clone(), limits.group_bytes);
        let groups = Coordinator::new(broker.clone(), commons, limits.group_write_bytes);
        let transactions = Service::new(&broker, &relay, limits);
        let meter = Meter::new(limits.ledger.clone(), broker.config.quotas, broker.host.now(), broker.host.wall_time());
        meter.follow(broker.image().quotas());
        Rc::new(Self {
            guard: guard::Guard::new(&broker, limits),
            broker,
            relay,
            groups,
            transactions,
            meter,
            replies: Budget::new(limits.reply_bytes),
            records: Budget::new(limits.record_bytes),
            first_records: Budget::new(limits.first_record_bytes),
            enlisting: Budget::new(limits.accepted_bytes / 4),
            sessions: RefCell::new(sessions),
        })
    }

    /// Frees what has lain unused. It is called about once a second.
    pub fn tidy(&self) {
        self.broker.tidy();
        self.sessions.borrow_mut().tidy(self.broker.host.now());
    }

    /// Whether the frame is for [`Producing`], and not for [`Self::serve`].
    pub fn is_produce(frame: &[u8]) -> bool {
        frame.starts_with(&wire::produce::ProduceRequest::KEY.to_be_bytes())
    }

    /// Answers ApiVersions for somebody who is no [`Caller`] yet.
    pub fn offer_versions(frame: &Bytes) -> Result<Writer, DecodeError> {
        api_versions::answer(frame).map(|reply| reply.frame)
    }

    pub fn serve(self: &Rc<Self>, caller: &Rc<Caller>, frame: &Bytes) -> Result<LocalFuture<'static, Reply>, Hangup> {
        let header = RequestHeader::peek(frame)?;
        if let Some(reply) = api_versions::if_too_new(header) {
            return Ok(Box::pin(std::future::ready(reply)));
        }
        // A right that was revoked before this request must not serve it.
        self.broker.catch_up();
        caller.denials.borrow_mut().begin_request();
        let (version, client_id) = (header.api_version, wire::client_id(frame));
        let call = Call { api: self.clone(), caller: caller.clone(), version, client_id, records: Vec::new() };
        dispatch(call, header, frame)
    }
}
