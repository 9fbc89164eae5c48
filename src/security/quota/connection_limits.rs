//! The limits on a node's connections: `max.connections` and `max.connections.per.ip`.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::config::Config;
use crate::model::Map;

/// The most connections beyond `max.connections` that may be open while they have yet to prove to be from brokers.
const PROVISIONAL_MAX: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectionLimitError {
    #[error("the node has the {0} connections that max.connections allows")]
    Node(usize),
    #[error("max.connections.per.ip and its overrides allow that address {0} connections")]
    Address(usize),
    #[error("this core has all the connections that core.memory.bytes and the limit on open files allow")]
    Core,
}

#[derive(Default)]
struct ConnectionCounts {
    admitted: usize,
    provisional: usize,
    /// No entry is zero.
    by_address: Map<IpAddr, usize>,
}

/// Counts the node's connections. Its lock is taken only when a connection opens or closes.
#[derive(Default)]
pub struct ConnectionLimiter(Mutex<ConnectionCounts>);

/// Counts one connection against the limits, until it is dropped.
pub struct ConnectionPermit {
    limiter: Arc<ConnectionLimiter>,
    address: IpAddr,
    /// The node is at `max.connections`, so the connection may stay only if it turns out to be from a broker.
    pub is_provisional: bool,
}

impl ConnectionLimiter {
    fn counts(&self) -> MutexGuard<'_, ConnectionCounts> {
        self.0.lock().expect("a panic aborts")
    }

    /// Clients must not lock other nodes out. As in Kafka, `max.connections` exempts the inter-broker listener if there
    /// are others. If it is the only listener, brokers are recognised by their first request.
    pub fn admit(
        self: &Arc<Self>,
        config: &Config,
        listener: &str,
        address: IpAddr,
    ) -> Result<ConnectionPermit, ConnectionLimitError> {
        let (limits, mut counts) = (&config.connections, self.counts());
        if counts.by_address.get(&address).copied().unwrap_or(0) >= limits.of_address(address) {
            return Err(ConnectionLimitError::Address(limits.of_address(address)));
        }
        let is_for_brokers = listener == config.cluster.inter_broker_listener;
        let is_provisional = counts.admitted >= limits.node && !(is_for_brokers && config.listeners.len() > 1);
        if is_provisional && (!is_for_brokers || config.cluster.is_standalone || counts.provisional >= PROVISIONAL_MAX)
        {
            return Err(ConnectionLimitError::Node(limits.node));
        }
        *counts.of_kind(is_provisional) += 1;
        *counts.by_address.entry(address).or_default() += 1;
        Ok(ConnectionPermit { limiter: self.clone(), address, is_provisional })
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
        counts.by_address[&self.address] -= 1;
        if counts.by_address[&self.address] == 0 {
            counts.by_address.swap_remove(&self.address);
        }
    }
}
