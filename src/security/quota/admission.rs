//! The limits on a node's connections, in all and from one address.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::config::Config;
use crate::model::Map;

/// Connections beyond `max.connections` that have yet to show that they are brokers'.
const ON_TRIAL_MAX: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Crowded {
    #[error("the node has the {0} connections that max.connections allows")]
    Node(usize),
    #[error("max.connections.per.ip and its overrides allow that address {0} connections")]
    Address(usize),
    #[error("this core has all the connections that core.memory.bytes and the limit on open files allow")]
    Core,
}

#[derive(Default)]
struct Counts {
    admitted: usize,
    on_trial: usize,
    /// None is zero.
    by_address: Map<IpAddr, usize>,
}

/// Its lock is taken when a connection opens and when it closes.
#[derive(Default)]
pub struct Admissions(Mutex<Counts>);

/// A connection's place, until it is dropped.
pub struct Pass {
    admissions: Arc<Admissions>,
    address: IpAddr,
    /// The node is full, and the connection may stay only if it turns out to be a broker's.
    pub is_on_trial: bool,
}

impl Admissions {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().expect("a panic aborts")
    }

    /// Clients must not keep other nodes out. As in Kafka, `max.connections` spares an inter-broker listener that
    /// has others beside it. If it is the only one, brokers are told from clients by what they say.
    pub fn admit(self: &Arc<Self>, config: &Config, listener: &str, address: IpAddr) -> Result<Pass, Crowded> {
        let (limits, mut counts) = (&config.connections, self.counts());
        if counts.by_address.get(&address).copied().unwrap_or(0) >= limits.of_address(address) {
            return Err(Crowded::Address(limits.of_address(address)));
        }
        let is_for_brokers = listener == config.cluster.inter_broker_listener;
        let is_on_trial = counts.admitted >= limits.node && !(is_for_brokers && config.listeners.len() > 1);
        if is_on_trial && (!is_for_brokers || config.cluster.is_alone || counts.on_trial >= ON_TRIAL_MAX) {
            return Err(Crowded::Node(limits.node));
        }
        *counts.of_kind(is_on_trial) += 1;
        *counts.by_address.entry(address).or_default() += 1;
        Ok(Pass { admissions: self.clone(), address, is_on_trial })
    }
}

impl Counts {
    fn of_kind(&mut self, is_on_trial: bool) -> &mut usize {
        if is_on_trial { &mut self.on_trial } else { &mut self.admitted }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut counts = self.admissions.counts();
        *counts.of_kind(self.is_on_trial) -= 1;
        counts.by_address[&self.address] -= 1;
        if counts.by_address[&self.address] == 0 {
            counts.by_address.swap_remove(&self.address);
        }
    }
}
