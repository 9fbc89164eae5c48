//! What all parts of the driver share: the node's identity and settings, the stop flag, and one event to wait on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use super::QuorumFailure;
use crate::cluster::raft::{Address, Peer, Timing};
use crate::config::{Config, ListenerConfig};
use crate::host::{Event, Host, RateLimitedLog};
use crate::model::NodeId;

const WARN_INTERVAL: Duration = Duration::from_secs(5);

/// The public fields never change. A stop is final, and only the first failure is kept.
pub struct DriverContext {
    pub host: Host,
    pub config: Arc<Config>,
    pub timing: Timing,
    pub me: Peer,
    pub host_name: String,
    /// Random, and new at each startup.
    pub process: u64,
    changed: Event,
    is_stopped: Cell<bool>,
    failure: RefCell<Option<QuorumFailure>>,
    warnings: RateLimitedLog,
}

impl DriverContext {
    pub fn new(host: &Host, config: Arc<Config>, raft_id: u64, host_name: &str) -> Rc<Self> {
        let election_min = config.cluster.election_timeout;
        Rc::new(Self {
            host: host.clone(),
            timing: Timing { election_min, election_max: config.cluster.fetch_timeout.max(election_min * 3 / 2) },
            me: own_entry(&config, raft_id, host_name),
            host_name: host_name.into(),
            config,
            process: host.random(),
            changed: Event::default(),
            is_stopped: Cell::new(false),
            failure: RefCell::default(),
            warnings: RateLimitedLog::every(WARN_INTERVAL),
        })
    }

    /// The configured controller addresses. They include our own, because another node may be listening there.
    pub fn seeds(&self) -> BTreeSet<Address> {
        let cluster = &self.config.cluster;
        let voters = cluster.voters.iter().map(|voter| (voter.host.clone(), voter.port));
        let all = voters.chain(cluster.bootstrap.iter().cloned()).map(|(host, port)| Address { host, port });
        all.filter(|_| !cluster.is_standalone).collect()
    }

    /// Where this node connects to a controller: on the first of its own `controller.listener.names`.
    pub fn address_of(&self, peer: &Peer) -> Address {
        let listener = self.config.cluster.controller_listener_name.as_deref();
        listener.map_or(&peer.address, |listener| peer.address_on(listener)).clone()
    }

    /// The ids in `controller.quorum.voters`, in ascending order.
    pub fn configured_voters(&self) -> Vec<NodeId> {
        let mut ids: Vec<_> = self.config.cluster.voters.iter().map(|voter| voter.id).collect();
        ids.sort_unstable();
        ids
    }

    /// Makes every [`Self::until`] check its condition. Called when Raft's status or the links change, and for each
    /// request and response, but not for a Raft heartbeat.
    pub fn notify(&self) {
        self.changed.notify();
    }

    pub async fn until(&self, condition: impl FnMut() -> bool) {
        self.changed.until(condition).await;
    }

    /// Spawns a task that is cancelled, at any point, when the driver stops.
    pub fn spawn(self: &Rc<Self>, work: impl Future<Output = ()> + 'static) {
        let context = self.clone();
        self.host.spawn(async move {
            future::or(context.until(|| context.is_stopped()), work).await;
            // The event keeps the waker of every waiter until it is notified, so notify it to release ours.
            context.notify();
        });
    }

    pub fn stop(&self) {
        self.is_stopped.set(true);
        self.notify();
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.get()
    }

    pub fn fail(&self, failure: QuorumFailure) {
        self.failure.borrow_mut().get_or_insert(failure);
        self.notify();
    }

    pub async fn failure(&self) -> QuorumFailure {
        self.until(|| self.failure.borrow().is_some()).await;
        self.failure.borrow().clone().expect("we have waited for it")
    }

    /// Logs a warning that a remote peer caused, with rate limiting.
    pub fn warn(&self, message: fmt::Arguments<'_>) {
        self.warnings.warn(&self.host, message);
    }
}

/// This node as the membership should list it.
pub fn own_entry(config: &Config, raft_id: u64, host_name: &str) -> Peer {
    let (node, own) = (config.node_id, &config.cluster.controller_listeners);
    let Some(first) = own.first() else { return Peer { node, raft_id, ..Peer::default() } };
    let address = match config.cluster.voters.iter().find(|voter| voter.id == node) {
        Some(voter) => Address { host: voter.host.clone(), port: voter.port },
        None if first.advertised_host.is_empty() => Address { host: host_name.into(), port: first.advertised_port },
        None => Address { host: first.advertised_host.clone(), port: first.advertised_port },
    };
    // Other nodes are known to reach the first listener's interface by that host, which a certificate may also name.
    let address_of = |other: &ListenerConfig| {
        let has_same_host = other.advertised_host.is_empty() || other.advertised_host == first.advertised_host;
        let host = if has_same_host { &address.host } else { &other.advertised_host };
        Address { host: host.clone(), port: other.advertised_port }
    };
    let mut listeners = Vec::from_iter(own[1..].iter().map(|other| (other.name.clone(), address_of(other))));
    if !listeners.is_empty() {
        listeners.insert(0, (first.name.clone(), address.clone()));
    }
    Peer { node, raft_id, address, listeners, ..Peer::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_controller_listener_has_an_address_that_others_can_reach() {
        let entry = |settings: &[&str]| {
            let usual = [
                "process.roles=controller",
                "listeners=A://10.0.0.1:1,B://10.0.0.1:2,C://:3,D://other:4",
                "controller.listener.names=A,B,C,D",
            ];
            let settings = Vec::from_iter(usual.iter().chain(settings).map(ToString::to_string));
            own_entry(&Config::load(None, &settings).unwrap().0, 1, "machine")
        };
        let addresses = |peer: Peer| ["A", "B", "C", "D", "E"].map(|name| peer.address_on(name).to_string()).join(" ");
        assert_eq!(addresses(entry(&["controller.quorum.voters=1@one:11"])), "one:11 one:2 one:3 other:4 one:11");
        let advertised = entry(&["advertised.listeners=A://:11,B://two:12"]);
        assert_eq!(addresses(advertised), "machine:11 two:12 machine:3 other:4 machine:11");
        // The previous release drops the list, so a node with one listener must not wait to see it.
        assert_eq!(entry(&["listeners=A://:1", "controller.listener.names=A"]).listeners, []);
    }
}
