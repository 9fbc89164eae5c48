//! The limits on a node's connections: `max.connections` and `max.connections.per.ip`.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use super::ConnectionRates;
use crate::config::{Config, ConnectionLimits};
use crate::model::Map;

/// The most connections beyond `max.connections` that may be open while they have yet to prove to be from brokers.
const PROVISIONAL_MAX: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectionLimitError {
    #[error("the node has the {0} connections that max.connections allows")]
    Node(usize),
    #[error("max.connections.per.ip and its overrides allow that address {0} connections")]
    Address(usize),
    #[error("the listener has the {0} connections that its own max.connections allows")]
    Listener(usize),
    #[error("its address has exceeded its connection_creation_rate of {0}")]
    AddressRate(u32),
    #[error("this core has all the connections that core.memory.bytes and the limit on open files allow")]
    Core,
}

#[derive(Default)]
struct ConnectionCounts {
    admitted: usize,
    provisional: usize,
    /// No entry is zero.
    by_address: Map<IpAddr, usize>,
    by_listener: Map<String, usize>,
}

/// Counts the node's connections. Its lock is taken only when a connection opens or closes.
#[derive(Default)]
pub struct ConnectionLimiter {
    counts: Mutex<ConnectionCounts>,
    pub rates: ConnectionRates,
}

/// Counts one connection against the limits, until it is dropped.
pub struct ConnectionPermit {
    limiter: Arc<ConnectionLimiter>,
    address: IpAddr,
    /// An index into [`ConnectionCounts::by_listener`].
    listener: usize,
    /// The node is at `max.connections`, so the connection may stay only if it turns out to be from a broker.
    pub is_provisional: bool,
}

impl ConnectionLimiter {
    fn counts(&self) -> MutexGuard<'_, ConnectionCounts> {
        self.counts.lock().expect("a panic aborts")
    }

    /// Clients must not lock other nodes out. As in Kafka, `max.connections` exempts the inter-broker listener if there
    /// are others. If it is the only listener, brokers are recognised by their first request.
    pub fn admit(
        self: &Arc<Self>,
        config: &Config,
        limits: &ConnectionLimits,
        listener: &str,
        address: IpAddr,
    ) -> Result<ConnectionPermit, ConnectionLimitError> {
        let mut counts = self.counts();
        if counts.by_address.get(&address).copied().unwrap_or(0) >= limits.of_address(address) {
            return Err(ConnectionLimitError::Address(limits.of_address(address)));
        }
        let known = counts.by_listener.get_index_of(listener);
        let index = known.unwrap_or_else(|| counts.by_listener.insert_full(listener.into(), 0).0);
        let is_for_brokers = listener == config.cluster.inter_broker_listener;
        let (of_node, of_listener) = (limits.node.connections, limits.of_listener(listener).connections);
        let exceeded = if counts.by_listener[index] >= of_listener {
            Some(ConnectionLimitError::Listener(of_listener))
        } else {
            let is_exempt = is_for_brokers && config.listeners.len() > 1;
            (counts.admitted >= of_node && !is_exempt).then_some(ConnectionLimitError::Node(of_node))
        };
        let is_provisional = exceeded.is_some();
        let may_be_broker = is_for_brokers && !config.cluster.is_standalone && counts.provisional < PROVISIONAL_MAX;
        if let Some(error) = exceeded.filter(|_| !may_be_broker) {
            return Err(error);
        }
        *counts.of_kind(is_provisional) += 1;
        *counts.by_address.entry(address).or_default() += 1;
        counts.by_listener[index] += usize::from(!is_provisional);
        Ok(ConnectionPermit { limiter: self.clone(), address, listener: index, is_provisional })
    }
}

impl ConnectionCounts {
    fn of_kind(&mut self, is_provisional: bool) -> &mut usize {
        if is_provisional { &mut self.provisional } else { &mut self.admitted }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut counts = self.limiter.counts();
        *counts.of_kind(self.is_provisional) -= 1;
        counts.by_listener[self.listener] -= usize::from(!self.is_provisional);
        counts.by_address[&self.address] -= 1;
        if counts.by_address[&self.address] == 0 {
            counts.by_address.swap_remove(&self.address);
        }
    }
}
