//! The client at the other end of a connection, and what the handlers remember about it.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use super::Api;
use super::authz_cache::AuthzCache;
use super::fetch::ForwardedWatch;
use super::forwarding::Forwarding;
use super::produce::{EarlyFirstBatches, RecentRetriableErrors};
use super::share::ShareConnection;
use crate::config::AdvertisedBrokers;
use crate::coordinator::transaction::ConnectionId;
use crate::host::Instant;
use crate::security::Principal;
use crate::security::quota::ConnectionQuota;
use crate::security::ranger::DenialLimiter;

pub struct Caller {
    /// The name of the listener that the client connected to.
    pub listener: Rc<str>,
    pub address: IpAddr,
    pub quota: ConnectionQuota,
    /// Whether a transactional request was refused because the client may have abandoned this connection. It is then
    /// closed, so that a client which still uses it opens a new one.
    pub is_superseded: Cell<bool>,
    pub(super) brokers: AdvertisedBrokers,
    pub(super) connection: ConnectionId,
    principal: Principal,
    pub(super) authz_cache: AuthzCache,
    pub(super) denials: RefCell<DenialLimiter>,
    pub(super) early_first_batches: Arc<EarlyFirstBatches>,
    pub(super) retriable_errors: RefCell<RecentRetriableErrors>,
    /// Set on the connection's own core, if the client takes several cores for one broker.
    pub(super) forwarding: Option<Forwarding>,
    /// Used on the other cores.
    pub(super) fetch_watch: ForwardedWatch,
    pub(super) share: ShareConnection,
}

/// What another core needs to act for a caller.
pub(super) struct CallerIdentity {
    listener: String,
    address: IpAddr,
    connection: ConnectionId,
    principal: Principal,
    early_first_batches: Arc<EarlyFirstBatches>,
}

impl Caller {
    pub fn new(api: &Api, listener: Rc<str>, address: IpAddr, principal: Principal, opened: Instant) -> Self {
        let brokers = api.broker.config.advertised_brokers(&listener);
        let forwarding = api.forwarder.clone().filter(|_| brokers == AdvertisedBrokers::Nodes).map(Forwarding::new);
        Self { brokers, forwarding, ..Self::of(listener, address, ConnectionId { opened }, principal, Arc::default()) }
    }

    /// A client of the controller listener, which knows brokers by their nodes.
    pub(super) fn of_controller(listener: Rc<str>, address: IpAddr, principal: Principal, opened: Instant) -> Self {
        Self::of(listener, address, ConnectionId { opened }, principal, Arc::default())
    }

    /// A caller whose connection is on another core. Its work is never forwarded a second time.
    pub(super) fn forwarded(identity: CallerIdentity) -> Self {
        let CallerIdentity { listener, address, connection, principal, early_first_batches } = identity;
        Self::of(listener.into(), address, connection, principal, early_first_batches)
    }

    fn of(
        listener: Rc<str>,
        address: IpAddr,
        connection: ConnectionId,
        principal: Principal,
        early_first_batches: Arc<EarlyFirstBatches>,
    ) -> Self {
        Self {
            listener,
            address,
            quota: ConnectionQuota::default(),
            is_superseded: Cell::new(false),
            brokers: AdvertisedBrokers::Nodes,
            connection,
            principal,
            authz_cache: AuthzCache::default(),
            denials: RefCell::default(),
            early_first_batches,
            retriable_errors: RefCell::default(),
            forwarding: None,
            fetch_watch: ForwardedWatch::default(),
            share: ShareConnection::default(),
        }
    }

    pub(super) fn identity(&self) -> CallerIdentity {
        CallerIdentity {
            listener: self.listener.to_string(),
            address: self.address,
            connection: self.connection,
            principal: self.principal.clone(),
            early_first_batches: self.early_first_batches.clone(),
        }
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }
}
