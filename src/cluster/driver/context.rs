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
use crate::config::Config;
use crate::host::{Event, Host, RateLimitedLog};
use crate::model::NodeId;

const WARN_INTERVAL: Duration = Duration::from_secs(5);

/// The public fields never change. A stop is final, and only the first failure is kept.
pub struct DriverContext {
    pub host: Host,
    pub config: Arc<Config>,
    pub timing: Timing,
    pub me: Peer,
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
            me: Peer { node: config.node_id, raft_id, address: own_address(&config, host_name), ..Peer::default() },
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

fn own_address(config: &Config, host_name: &str) -> Address {
    let cluster = &config.cluster;
    match (cluster.voters.iter().find(|voter| voter.id == config.node_id), &cluster.controller_listener) {
        (Some(voter), Some(_)) => Address { host: voter.host.clone(), port: voter.port },
        (None, Some(listener)) if cluster.is_controller => {
            let host = if listener.advertised_host.is_empty() { host_name } else { &listener.advertised_host };
            Address { host: host.into(), port: listener.advertised_port }
        }
        _ => Address::default(),
    }
}
