//! The handlers of Kafka's requests, one file for each (Kafka's KafkaApis). Internal errors get their wire codes here.

mod acls;
mod admin;
mod alter_replica_log_dirs;
mod api_versions;
mod audit;
mod authorize;
mod authz_cache;
mod auto_creation;
mod broker_listing;
mod caller;
mod client_quotas;
pub mod code;
mod configs;
mod controller_api;
mod controller_results;
mod create_partitions;
mod create_topics;
mod delegation_tokens;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod dispatch;
mod elect_leaders;
mod features;
mod fetch;
mod find_coordinator;
mod forwarding;
mod group;
mod list_offsets;
mod metadata;
mod offset_for_leader_epoch;
mod produce;
mod quorum;
mod quotas;
mod reassignments;
mod routing;
mod rpc_handler;
mod salvage_partition;
mod sasl;
mod scram_credentials;
mod share;
mod transaction;
mod txn_verification;
mod unregister_broker;
mod write_txn_markers;

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

pub use self::caller::Caller;
use self::caller::CallerIdentity;
pub use self::controller_api::ControllerApi;
use self::dispatch::{Handler, SERVED, dispatch};
pub use self::forwarding::{Forwarder, ForwardingChannel};
pub use self::produce::PendingProduce;
use crate::coordinator::group::{GroupShared, Groups};
use crate::coordinator::rpc::CoordinatorRpc;
use crate::coordinator::runtime::CoordinatorRuntime;
use crate::coordinator::share::SharePartitionManager;
use crate::coordinator::transaction::TxnCoordinator;
use crate::host::{Budget, BudgetLimit, LocalFuture, Pool, RateLimitedLog};
use crate::protocol::framing::FetchedBatches;
use crate::protocol::wire::{self, DecodeError, Request, RequestHeader, Writer};
use crate::replica::manager::{Limits, ReplicaManager};
use crate::security::quota::ShardUsage;

/// The state that a shard's request handlers share.
pub struct Api {
    pub broker: Rc<ReplicaManager>,
    /// Set if a listener has several cores behind one port.
    pub forwarder: Option<Rc<Forwarder>>,
    /// Charged for Produce requests whose batches are not yet written.
    pub accepted: Budget,
    /// Charged for Produce requests until other cores have appended their batches.
    pub forwarded_out: Budget,
    /// Like `accepted`, for the batches that other cores forward to this one. A charge to the two budgets above may last
    /// until another core has answered, so two cores could deadlock if forwarded batches waited for either.
    pub forwarded_in: Budget,
    /// Charged for the connections themselves, and for the replicas.
    pub fixed_state: Budget,
    /// Charged for responses until the kernel has taken them.
    pub replies: Budget,
    /// Charged for the records in responses, so that stalled consumers block no other request.
    pub records: Budget,
    /// The least and the most memory that one fetch may use for records.
    fetch_memory: RangeInclusive<usize>,
    pub rpc: Rc<CoordinatorRpc>,
    pub groups: CoordinatorRuntime<Groups>,
    pub transactions: TxnCoordinator,
    pub share_partitions: Rc<SharePartitionManager>,
    pub share_sessions: Rc<share::ShareSessions>,
    pub quota_usage: ShardUsage,
    /// Charged for Produce requests while they wait for a coordinator.
    verification_budget: Budget,
    sessions: RefCell<fetch::FetchSessionCache>,
    committers: RefCell<group::Committers>,
    authz: authorize::AuthzState,
    warnings: RateLimitedLog,
}

/// One request while it is served.
struct Call {
    api: Rc<Api>,
    caller: Rc<Caller>,
    version: i16,
    client_id: Bytes,
    /// The batches for the gaps in the response, in order.
    records: Vec<FetchedBatches>,
}

impl Call {
    fn begin(api: Rc<Api>, caller: Rc<Caller>, version: i16, client_id: Bytes) -> Self {
        // Apply the latest image, so that a permission revoked before this request cannot authorize it.
        api.broker.apply_pending_image();
        caller.denials.borrow_mut().begin_request();
        Self { api, caller, version, client_id, records: Vec::new() }
    }

    /// A call for the same client that may outlive this one. It does not keep the request's frame alive.
    fn again(&self) -> Self {
        Self {
            api: self.api.clone(),
            caller: self.caller.clone(),
            client_id: Bytes::new(),
            records: Vec::new(),
            ..*self
        }
    }
}

/// A frame whose gaps are to be filled with `records`.
pub struct Reply {
    pub frame: Writer,
    pub records: Vec<FetchedBatches>,
}

/// Why a connection is closed instead of answered.
#[derive(Debug, thiserror::Error)]
pub enum CloseReason {
    #[error("a request is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("a request has the API key {0}, which is not served")]
    UnknownApi(i16),
    /// With acks=0 this is the only way to make the client look at the metadata again.
    #[error("a produce request that wants no reply failed with error code {0}")]
    Unacknowledged(code::Code),
}

impl Reply {
    fn new<R: Request>(header: RequestHeader, response: &R::Response, records: Vec<FetchedBatches>) -> Self {
        let mut frame = Writer::default();
        wire::encode_response::<R>(&mut frame, header, response);
        Self { frame, records }
    }
}

impl Api {
    pub fn new(
        broker: Rc<ReplicaManager>,
        rpc: Rc<CoordinatorRpc>,
        forwarder: Option<Rc<Forwarder>>,
        limits: &Limits,
    ) -> Rc<Self> {
        let memory = broker.memory();
        let borrowing = |pool| limits.borrowing(&memory, pool);
        let sessions = fetch::FetchSessionCache::new(broker.config.fetch_session_slots, borrowing(Pool::State));
        let group_shared = GroupShared::new(broker.config.clone(), borrowing(Pool::State));
        let groups = CoordinatorRuntime::new(broker.clone(), group_shared, limits.coordinator_write_bytes);
        let transactions = TxnCoordinator::new(&broker, &rpc, limits);
        let share_partitions = SharePartitionManager::new(&broker, &rpc, borrowing(Pool::State));
        let share_sessions =
            share::ShareSessions::new(&broker.host, &share_partitions, broker.config.groups.share.max_sessions);
        let quota_usage = ShardUsage::new(
            broker.node_shared.quota_usage.clone(),
            broker.config.quotas,
            broker.host.now(),
            broker.host.wall_time(),
        );
        quota_usage.update_quotas(broker.image().quotas());
        Rc::new(Self {
            authz: authorize::AuthzState::new(&broker, limits),
            warnings: RateLimitedLog::every(Duration::from_secs(1)),
            broker,
            rpc,
            groups,
            transactions,
            share_partitions,
            share_sessions,
            quota_usage,
            forwarder,
            accepted: Budget::in_pool(&memory, Pool::Unwritten, BudgetLimit::Fixed(limits.accepted_bytes)),
            forwarded_out: Budget::in_pool(&memory, Pool::Requests, BudgetLimit::Fixed(limits.accepted_bytes)),
            forwarded_in: Budget::in_pool(&memory, Pool::Unwritten, BudgetLimit::Fixed(limits.accepted_bytes)),
            fixed_state: Budget::unlimited(&memory, Pool::State),
            replies: borrowing(Pool::Responses),
            records: Budget::in_pool(&memory, Pool::Responses, BudgetLimit::AtLeast(2 * limits.guaranteed_bytes)),
            fetch_memory: limits.storage.chunk_bytes as usize..=limits.fetch_bytes,
            verification_budget: Budget::new(limits.accepted_bytes / 4),
            sessions: RefCell::new(sessions),
            committers: RefCell::default(),
        })
    }

    /// Frees unused caches and sessions. Called about once a second.
    pub fn run_maintenance(&self) {
        self.broker.release_idle();
        self.forwarder.iter().for_each(|forwarder| forwarder.foreign.collect());
        self.sessions.borrow_mut().unwatch_idle(self.broker.host.now());
    }

    fn forwarder(&self) -> &Forwarder {
        self.forwarder.as_ref().expect("work was forwarded to this core")
    }

    /// Whether the frame is for [`PendingProduce`], and not for [`Self::serve`].
    pub fn is_produce(frame: &[u8]) -> bool {
        frame.starts_with(&wire::produce::ProduceRequest::KEY.to_be_bytes())
    }

    /// Responds to ApiVersions on a connection that has not authenticated yet.
    pub fn api_versions_response(frame: &Bytes) -> Result<Writer, DecodeError> {
        api_versions::respond(frame).map(|reply| reply.frame)
    }

    pub fn serve(
        self: &Rc<Self>,
        caller: &Rc<Caller>,
        frame: &Bytes,
    ) -> Result<LocalFuture<'static, Reply>, CloseReason> {
        let header = RequestHeader::peek(frame)?;
        if let Some(reply) = api_versions::if_too_new(header) {
            return Ok(Box::pin(std::future::ready(reply)));
        }
        let call = Call::begin(self.clone(), caller.clone(), header.api_version, wire::client_id(frame));
        dispatch(call, header, frame)
    }
}
