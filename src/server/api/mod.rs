//! Kafka's requests, one file for each. Refusals get their error codes here.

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
mod dispatch;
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
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use self::dispatch::{Handler, SERVED, dispatch};
pub use self::produce::Producing;
use crate::coordinator::group::Groups;
use crate::coordinator::rpc::Relay;
use crate::coordinator::runtime::Coordinator;
use crate::coordinator::transaction::{Connection, Service};
use crate::host::{Budget, Complaints, Held, Instant, LocalFuture};
use crate::protocol::wire::{self, DecodeError, Request, RequestHeader, Writer};
use crate::replica::manager::{Broker, Limits};
use crate::security::Principal;
use crate::security::quota::{Meter, Tally};
use crate::security::ranger::Denials;

/// What the requests of one shard share.
pub struct Api {
    pub broker: Rc<Broker>,
    /// Charged for replies until the kernel has taken them.
    pub replies: Budget,
    /// Likewise for their records, so that readers who stall hold up no other request.
    pub records: Budget,
    /// Instead of `records`, until a connection has shown that it reads. Those that never do hold up only each other.
    pub first_records: Budget,
    /// Instead of that, while the connection asks ahead. No consumer does, so a newcomer does not queue behind those.
    pub hasty_records: Budget,
    pub relay: Rc<Relay>,
    pub groups: Coordinator<Groups>,
    pub transactions: Service,
    pub meter: Meter,
    /// Charged for Produce requests while they wait for a coordinator.
    enlisting: Budget,
    sessions: RefCell<fetch::Sessions>,
    committers: RefCell<group::Committers>,
    guard: guard::Guard,
    complaints: Complaints,
}

/// The other end of a connection.
pub struct Caller {
    /// The name of the listener that it came in by.
    pub listener: Rc<str>,
    pub address: IpAddr,
    pub tally: Tally,
    /// Whether it has taken a reply with records before asking for more.
    pub is_reader: Cell<bool>,
    /// Whether it has sent more behind the request that is being served.
    pub asks_ahead: Cell<bool>,
    /// Whether a transactional request was refused because the client may have abandoned this connection. It is then
    /// closed, so that a client which still uses it opens a new one.
    pub is_superseded: Cell<bool>,
    connection: Connection,
    principal: Principal,
    verdicts: verdicts::Verdicts,
    denials: RefCell<Denials>,
    misdirected: RefCell<produce::Misdirected>,
    setbacks: RefCell<produce::Setbacks>,
}

impl Caller {
    pub fn new(listener: Rc<str>, address: IpAddr, principal: Principal, opened: Instant) -> Self {
        Self {
            listener,
            address,
            tally: Tally::default(),
            is_reader: Cell::new(false),
            asks_ahead: Cell::new(false),
            is_superseded: Cell::new(false),
            connection: Connection { opened },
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
        let commons = crate::coordinator::group::Commons::new(broker.config.groups.clone(), limits.group_bytes);
        let groups = Coordinator::new(broker.clone(), commons, limits.group_write_bytes);
        let transactions = Service::new(&broker, &relay, limits);
        let meter = Meter::new(limits.ledger.clone(), broker.config.quotas, broker.host.now(), broker.host.wall_time());
        meter.follow(broker.image().quotas());
        Rc::new(Self {
            guard: guard::Guard::new(&broker, limits),
            complaints: Complaints::every(Duration::from_secs(1)),
            broker,
            relay,
            groups,
            transactions,
            meter,
            replies: Budget::new(limits.reply_bytes),
            records: Budget::new(limits.record_bytes),
            first_records: Budget::new(limits.first_record_bytes),
            hasty_records: Budget::new(limits.first_record_bytes / 2),
            enlisting: Budget::new(limits.accepted_bytes / 4),
            sessions: RefCell::new(sessions),
            committers: RefCell::default(),
        })
    }

    fn records_for(&self, caller: &Caller) -> &Budget {
        match (caller.is_reader.get(), caller.asks_ahead.get()) {
            (true, _) => &self.records,
            (false, false) => &self.first_records,
            (false, true) => &self.hasty_records,
        }
    }

    /// Whether some fetches must wait for memory.
    pub fn are_records_short(&self) -> bool {
        [&self.records, &self.first_records, &self.hasty_records].into_iter().any(Budget::is_spent)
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
