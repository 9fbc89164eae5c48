//! The handlers of Kafka's requests, one file for each (Kafka's KafkaApis). Internal errors get their wire codes here.

mod acls;
mod admin;
mod api_versions;
mod authorize;
mod authz_cache;
mod broker_listing;
mod client_quotas;
pub mod code;
mod configs;
mod controller_api;
mod controller_results;
mod create_partitions;
mod create_topics;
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
mod group;
mod list_offsets;
mod metadata;
mod offset_for_leader_epoch;
mod produce;
mod quorum;
mod quotas;
mod reassignments;
mod routing;
mod sasl;
mod scram_credentials;
mod transaction;
mod txn_rpc;
mod txn_verification;
mod unregister_broker;
mod write_txn_markers;

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

pub use self::controller_api::ControllerApi;
use self::dispatch::{Handler, SERVED, dispatch};
pub use self::produce::PendingProduce;
use crate::coordinator::group::{GroupShared, Groups};
use crate::coordinator::rpc::TxnRpc;
use crate::coordinator::runtime::CoordinatorRuntime;
use crate::coordinator::transaction::{ConnectionId, TxnCoordinator};
use crate::host::{Budget, BudgetLimit, Instant, LocalFuture, Pool, RateLimitedLog};
use crate::protocol::framing::FetchedBatches;
use crate::protocol::wire::{self, DecodeError, Request, RequestHeader, Writer};
use crate::replica::manager::{Limits, ReplicaManager};
use crate::security::Principal;
use crate::security::quota::{ConnectionQuota, ShardUsage};
use crate::security::ranger::DenialLimiter;

/// The state that a shard's request handlers share.
pub struct Api {
    pub broker: Rc<ReplicaManager>,
    /// Charged for responses until the kernel has taken them.
    pub replies: Budget,
    /// Charged for the records in responses, so that stalled consumers block no other request.
    pub records: Budget,
    /// The least and the most memory that one fetch may use for records.
    fetch_memory: RangeInclusive<usize>,
    pub rpc: Rc<TxnRpc>,
    pub groups: CoordinatorRuntime<Groups>,
    pub transactions: TxnCoordinator,
    pub quota_usage: ShardUsage,
    /// Charged for Produce requests while they wait for a coordinator.
    verification_budget: Budget,
    sessions: RefCell<fetch::FetchSessionCache>,
    committers: RefCell<group::Committers>,
    authz: authorize::AuthzState,
    warnings: RateLimitedLog,
}

/// The client at the other end of a connection.
pub struct Caller {
    /// The name of the listener that the client connected to.
    pub listener: Rc<str>,
    pub address: IpAddr,
    pub quota: ConnectionQuota,
    /// Whether a transactional request was refused because the client may have abandoned this connection. It is then
    /// closed, so that a client which still uses it opens a new one.
    pub is_superseded: Cell<bool>,
    connection: ConnectionId,
    principal: Principal,
    authz_cache: authz_cache::AuthzCache,
    denials: RefCell<DenialLimiter>,
    early_first_batches: RefCell<produce::EarlyFirstBatches>,
    retriable_errors: RefCell<produce::RecentRetriableErrors>,
}

impl Caller {
    pub fn new(listener: Rc<str>, address: IpAddr, principal: Principal, opened: Instant) -> Self {
        Self {
            listener,
            address,
            quota: ConnectionQuota::default(),
            is_superseded: Cell::new(false),
            connection: ConnectionId { opened },
            principal,
            authz_cache: authz_cache::AuthzCache::default(),
            denials: RefCell::default(),
            early_first_batches: RefCell::default(),
            retriable_errors: RefCell::default(),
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
    /// The batches for the gaps in the response, in order.
    records: Vec<FetchedBatches>,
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
    pub fn new(broker: Rc<ReplicaManager>, rpc: Rc<TxnRpc>, limits: &Limits) -> Rc<Self> {
        let memory = broker.memory();
        let borrowing = |pool| limits.borrowing(&memory, pool);
        let sessions = fetch::FetchSessionCache::new(broker.config.fetch_session_slots, borrowing(Pool::State));
        let group_shared = GroupShared::new(broker.config.clone(), borrowing(Pool::State));
        let groups = CoordinatorRuntime::new(broker.clone(), group_shared, limits.coordinator_write_bytes);
        let transactions = TxnCoordinator::new(&broker, &rpc, limits);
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
            quota_usage,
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
        self.sessions.borrow_mut().unwatch_idle(self.broker.host.now());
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
        // Apply the latest image, so that a permission revoked before this request cannot authorize it.
        self.broker.apply_pending_image();
        caller.denials.borrow_mut().begin_request();
        let (version, client_id) = (header.api_version, wire::client_id(frame));
        let call = Call { api: self.clone(), caller: caller.clone(), version, client_id, records: Vec::new() };
        dispatch(call, header, frame)
    }
}
