//! [`RaftDriver`]: the state that the driver's tasks share, its startup and shutdown, and the handling of Raft's
//! output.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use super::connect::Targets;
use super::forwarding::PendingCalls;
use super::links::QuorumLinks;
use super::probe::Suspects;
use super::protocol::NodeIdentity;
use super::request_queue::RequestQueue;
use super::revocation::Revoked;
use super::{ControllerClient, OpenError, QuorumFailure, client};
use crate::cluster::controller::METADATA_TOPIC;
use crate::cluster::metadata::{self, Image, PEER_VERSIONS};
use crate::cluster::raft::{self, Address, Committed, LogPosition, Peer, RaftLog, RaftLogDir, RaftMember, Timing};
use crate::config::Config;
use crate::host::mailbox::Publisher;
use crate::host::{Event, Host, Instant, Listener, RateLimitedLog, Signal};
use crate::model::Uuid;
use crate::security::Security;

const WARN_INTERVAL: Duration = Duration::from_secs(5);
/// A leadership transfer takes two round trips and two fsyncs, unless the successor is shutting down too.
const TRANSFER_TIMEOUT: Duration = Duration::from_millis(300);

pub struct RaftDriver {
    pub(super) host: Host,
    pub(super) config: Arc<Config>,
    pub(super) security: Arc<Security>,
    pub(super) timing: Timing,
    pub(super) me: Peer,
    process: u64,
    pub(super) member: RefCell<RaftMember>,
    pub(super) dir: RaftLogDir,
    /// The committed image.
    image: RefCell<Arc<Image>>,
    publishers: RefCell<Vec<Publisher<Arc<Image>>>>,
    /// The cluster id from the data directories or from other nodes, used until the log has one.
    pub(super) provisional_cluster_id: Cell<Uuid>,
    pub(super) links: QuorumLinks,
    pub(super) targets: Targets,
    pub(super) calls: PendingCalls,
    pub(super) queue: RequestQueue,
    pub(super) suspects: Suspects,
    pub(super) revoked: Revoked,
    status: Cell<RaftStatus>,
    /// Notified when the status or the links change, and for each request and response, but not for a Raft heartbeat.
    pub(super) changed: Event,
    pub(super) has_write: Signal,
    pub(super) has_new_deadline: Signal,
    /// How many writes have failed, and why the last one did.
    pub(super) failed_writes: RefCell<(u64, String)>,
    pub(super) is_writer_running: Cell<bool>,
    /// While this is false, the image may lack ACLs that the cluster has.
    pub(super) has_caught_up: Cell<bool>,
    failure: RefCell<Option<QuorumFailure>>,
    is_stopped: Cell<bool>,
    warnings: RateLimitedLog,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct RaftStatus {
    term: u64,
    leader: Option<u64>,
    active_term: Option<u64>,
    applied: u64,
    confirmed: u64,
    lags: bool,
}

impl RaftDriver {
    /// Replays the metadata log as far as it is known to be committed. `cluster` is the data directories' cluster id.
    pub async fn open(
        host: &Host,
        config: Arc<Config>,
        security: Arc<Security>,
        cluster: Option<Uuid>,
        host_name: &str,
    ) -> Result<Rc<Self>, OpenError> {
        let (dir, log) = open_log_dir(host, &config, cluster.is_none()).await?;
        let timing =
            Timing { election_min: config.cluster.election_timeout, election_max: config.cluster.fetch_timeout };
        let timing = Timing { election_max: timing.election_max.max(timing.election_min * 3 / 2), ..timing };
        let (raft_id, address) = (dir.raft_id(), own_address(&config, host_name));
        let driver = Rc::new(Self {
            host: host.clone(),
            me: Peer { node: config.node_id, raft_id, address, ..Peer::default() },
            config,
            security,
            timing,
            process: host.random(),
            member: RefCell::new(RaftMember::new(raft_id, log, timing, host.random(), host.now())),
            dir,
            image: RefCell::default(),
            publishers: RefCell::default(),
            provisional_cluster_id: Cell::new(cluster.unwrap_or_default()),
            links: QuorumLinks::new(),
            targets: Targets::default(),
            calls: PendingCalls::default(),
            queue: RequestQueue::default(),
            suspects: Suspects::default(),
            revoked: Revoked::default(),
            status: Cell::default(),
            changed: Event::default(),
            has_write: Signal::default(),
            has_new_deadline: Signal::default(),
            failed_writes: RefCell::default(),
            is_writer_running: Cell::new(false),
            has_caught_up: Cell::new(false),
            failure: RefCell::default(),
            is_stopped: Cell::new(false),
            warnings: RateLimitedLog::every(WARN_INTERVAL),
        });
        if driver.config.cluster.is_standalone && driver.member.borrow().is_blank() {
            driver.bootstrap(host.random_uuid(), vec![driver.me.clone()]);
            driver.write_next().await.map_err(raft::RaftOpenError::Io)?;
        }
        if !driver.config.cluster.is_controller {
            // The node may still be a voter from when it was a controller.
            driver.member.borrow_mut().abstain(Duration::MAX);
        }
        driver.replay()?;
        Ok(driver)
    }

    /// Starts the driver's tasks, which run until [`RaftDriver::stop`].
    pub fn start(self: &Rc<Self>, listener: Option<Box<dyn Listener>>) -> ControllerClient {
        let (client, inbox) = client::channel();
        self.is_writer_running.set(true);
        self.host.spawn(self.clone().run_writer());
        self.host.spawn(self.clone().run_controller());
        self.spawn(async |driver| driver.run_timer().await);
        self.spawn(async |driver| driver.run_forwarder(inbox).await);
        if let Some(listener) = listener {
            self.spawn(async |driver| driver.run_listener(listener).await);
        }
        self.connect_to_targets();
        client
    }

    /// Closes every link, and waits until the writer task has stopped.
    pub async fn stop(&self) {
        self.is_stopped.set(true);
        self.has_write.notify();
        self.changed.notify();
        self.changed.until(|| !self.is_writer_running.get()).await;
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped.get()
    }

    /// Spawns a task that may be cancelled at any point.
    pub(super) fn spawn(self: &Rc<Self>, work: impl AsyncFnOnce(&Rc<Self>) + 'static) {
        let driver = self.clone();
        self.host.spawn(async move {
            driver.unless_stopped(work(&driver)).await;
            // The event keeps the waker of every waiter until it is notified, so notify it to release ours.
            driver.changed.notify();
        });
    }

    pub(super) async fn unless_stopped(&self, work: impl Future<Output = ()>) {
        future::or(self.changed.until(|| self.is_stopped()), work).await;
    }

    /// Waits until `condition` holds. It may depend on the image, the leader and the links.
    pub async fn until(&self, condition: impl FnMut() -> bool) {
        self.changed.until(condition).await;
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// Publishes every later image to `publishers`.
    pub fn publish_to(&self, publishers: Vec<Publisher<Arc<Image>>>) {
        self.publishers.replace(publishers);
    }

    pub(super) fn cluster_id(&self) -> Uuid {
        Some(self.image.borrow().cluster_id())
            .filter(|&id| id != Uuid::ZERO)
            .unwrap_or(self.provisional_cluster_id.get())
    }

    pub(super) fn identity(&self) -> NodeIdentity {
        let (Peer { node, raft_id, .. }, (version_min, version_max)) = (&self.me, PEER_VERSIONS.into_inner());
        let (cluster, process) = (self.cluster_id(), self.process);
        NodeIdentity { cluster, node: *node, raft_id: *raft_id, process, version_min, version_max, is_forbidden: false }
    }

    /// The term of the leader, if there is one, and whether it is this node.
    pub fn leadership(&self) -> Option<(u64, bool)> {
        let member = self.member.borrow();
        member.leader().map(|_| (member.term(), member.leads()))
    }

    pub fn is_sole_voter(&self) -> bool {
        self.member.borrow().is_sole_voter()
    }

    /// Whether this node's image is stalled on its disk while the cluster advances.
    pub fn is_lagging(&self) -> bool {
        self.member.borrow().is_disk_stalled(self.host.now()) && !self.is_sole_voter()
    }

    /// Completes when the node hits a fatal quorum error.
    pub async fn failure(&self) -> QuorumFailure {
        self.changed.until(|| self.failure.borrow().is_some()).await;
        self.failure.borrow().clone().expect("we have waited for it")
    }

    pub(super) fn fail(&self, failure: QuorumFailure) {
        self.failure.borrow_mut().get_or_insert(failure);
        self.changed.notify();
    }

    /// Transfers leadership to another voter, and stops running in elections.
    pub async fn step_down(self: &Rc<Self>) {
        let (image, membership) = (self.image(), self.member.borrow().membership().clone());
        let stays = |id| {
            let node = membership.member(id).and_then(|peer| image.node(peer.node));
            self.links.to(id).is_some()
                && node.is_none_or(|node| node.state != metadata::BrokerState::ControlledShutdown)
        };
        let has_successor = self.with_member(|member, _| {
            member.abstain(Duration::MAX);
            member.transfer_leadership(stays)
        });
        if has_successor {
            let is_done = || self.leadership().is_some_and(|(_, is_ours)| !is_ours);
            self.host.timeout_at(self.host.now() + TRANSFER_TIMEOUT, self.changed.until(is_done)).await;
        }
    }

    /// Gives the Raft member an input, then sends its messages, applies its commits and schedules its writes.
    pub(super) fn with_member<T>(self: &Rc<Self>, input: impl FnOnce(&mut RaftMember, Instant) -> T) -> T {
        let deadline = self.member.borrow().deadline();
        let result = input(&mut self.member.borrow_mut(), self.host.now());
        self.send_raft_messages();
        if let Err(failure) = self.replay() {
            // An image that has missed an entry must not be used further.
            self.is_stopped.set(true);
            self.fail(failure);
        }
        if self.member.borrow().has_write() || self.is_snapshot_due() {
            self.has_write.notify();
        }
        if self.member.borrow().deadline() != deadline {
            self.has_new_deadline.notify();
        }
        self.update_status();
        result
    }

    fn replay(&self) -> Result<(), QuorumFailure> {
        let committed = self.member.borrow_mut().take_committed();
        if committed.is_empty() || self.is_stopped() {
            return Ok(());
        }
        let mut image = Image::clone(&self.image.borrow());
        for each in committed {
            let data = match each {
                Committed::Entry(data) => data,
                Committed::Snapshot(data) => {
                    image = Image::default();
                    data
                }
            };
            image.replay_stored(&data)?;
        }
        self.image.replace(Arc::new(image));
        self.publishers.borrow().iter().for_each(|publisher| publisher.publish(self.image()));
        Ok(())
    }

    fn update_status(self: &Rc<Self>) {
        let status = RaftStatus::of(&self.member.borrow(), self.host.now());
        let previous = self.status.replace(status);
        if status == previous {
            return;
        }
        self.changed.notify();
        self.connect_to_targets();
        if (status.leader, status.term) != (previous.leader, previous.term) {
            self.log_leader(status, previous);
        }
        if previous.applied == 0 && status.applied != 0 || previous.leader.is_some() && status.leader.is_none() {
            self.announce();
        }
        if status.active_term.is_some() && previous.active_term.is_none() {
            self.suspect_disconnected_nodes();
        }
    }

    fn log_leader(&self, status: RaftStatus, previous: RaftStatus) {
        let member = self.member.borrow();
        match status.leader.map(|leader| member.membership().member(leader)) {
            _ if member.is_sole_voter() => {}
            Some(Some(leader)) => tracing::info!("node {} is the controller in term {}", leader.node, status.term),
            None if previous.leader.is_some() => tracing::info!("the controller of term {} is gone", previous.term),
            _ => {}
        }
    }

    /// Logs a warning that a remote peer caused, with rate limiting.
    pub(super) fn warn(&self, message: fmt::Arguments<'_>) {
        self.warnings.warn(&self.host, message);
    }
}

impl RaftStatus {
    fn of(member: &RaftMember, now: Instant) -> Self {
        let LogPosition { index: applied, .. } = member.applied();
        let (term, leader, active_term) = (member.term(), member.leader(), member.active_term());
        Self { term, leader, active_term, applied, confirmed: member.confirmed(), lags: member.is_disk_stalled(now) }
    }
}

/// If there are other nodes to replicate from, a corrupt log is set aside, together with its Raft id and all its votes
/// and acknowledgements.
async fn open_log_dir(
    host: &Host,
    config: &Config,
    is_new: bool,
) -> Result<(RaftLogDir, RaftLog), raft::RaftOpenError> {
    let (path, has_others) = (config.metadata_log_dir.join(METADATA_TOPIC), !config.cluster.is_standalone);
    match RaftLogDir::open(host, &path, config.node_id, is_new || has_others).await {
        Err(raft::RaftOpenError::Corrupt { path: file, .. } | raft::RaftOpenError::Missing(file)) if has_others => {
            let moved_to = RaftLogDir::quarantine(host, &path).await?;
            let (file, moved_to) = (file.display(), moved_to.display());
            tracing::warn!(
                "{file} is corrupt or lost; its directory is now {moved_to}, and the metadata is fetched anew"
            );
            RaftLogDir::open(host, &path, config.node_id, true).await
        }
        opened => opened,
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
