//! Connects the Raft state machine to the links, the log and the image (Kafka's KafkaRaftClient).

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use super::context::DriverContext;
use super::links::QuorumLinks;
use super::loader::MetadataLoader;
use super::metadata_log::MetadataLog;
use super::protocol::{NodeIdentity, RaftMessage};
use super::{QuorumFailure, address_change};
use crate::cluster::metadata::{self, BrokerState, Image, Node, PEER_VERSIONS, Record};
use crate::cluster::raft::{Membership, Peer, RaftFrame, RaftLog, RaftMember};
use crate::host::{Instant, Signal};
use crate::model::{NodeId, Uuid};

/// A leadership transfer takes two round trips and two fsyncs, unless the successor is shutting down too.
const TRANSFER_TIMEOUT: Duration = Duration::from_millis(300);

/// Every input that can produce output goes through [`Self::with_member`]. So between calls the member has no unsent
/// messages, the image has everything that is committed, and the writer and the timer know of their work.
pub struct RaftClient {
    context: Rc<DriverContext>,
    member: RefCell<RaftMember>,
    log: MetadataLog,
    loader: MetadataLoader,
    links: QuorumLinks,
    status: Cell<RaftStatus>,
    has_write: Signal,
    has_new_deadline: Signal,
}

/// The parts of the member's state whose changes are announced with [`DriverContext::notify`].
#[derive(Clone, Copy, Default, PartialEq)]
pub struct RaftStatus {
    pub term: u64,
    pub leader: Option<u64>,
    pub active_term: Option<u64>,
    pub applied: u64,
    confirmed: u64,
    is_disk_stalled: bool,
    is_suspended: bool,
}

impl RaftStatus {
    fn of(member: &RaftMember, now: Instant) -> Self {
        Self {
            term: member.term(),
            leader: member.leader(),
            active_term: member.active_term(),
            applied: member.applied().index,
            confirmed: member.confirmed(),
            is_disk_stalled: member.is_disk_stalled(now),
            is_suspended: member.is_suspended(),
        }
    }
}

impl RaftClient {
    pub fn new(context: &Rc<DriverContext>, log: MetadataLog, entries: RaftLog) -> Rc<Self> {
        let host = &context.host;
        Rc::new(Self {
            context: context.clone(),
            member: RefCell::new(RaftMember::new(log.raft_id(), entries, context.timing, host.random(), host.now())),
            log,
            loader: MetadataLoader::default(),
            links: QuorumLinks::new(host, context.timing),
            status: Cell::default(),
            has_write: Signal::default(),
            has_new_deadline: Signal::default(),
        })
    }

    pub fn member(&self) -> Ref<'_, RaftMember> {
        self.member.borrow()
    }

    pub fn log(&self) -> &MetadataLog {
        &self.log
    }

    pub fn loader(&self) -> &MetadataLoader {
        &self.loader
    }

    pub fn links(&self) -> &QuorumLinks {
        &self.links
    }

    pub fn status(&self) -> RaftStatus {
        self.status.get()
    }

    pub fn image(&self) -> Arc<Image> {
        self.loader.image()
    }

    pub fn cluster_id(&self) -> Uuid {
        self.loader.cluster_id()
    }

    pub fn identity(&self) -> NodeIdentity {
        let (Peer { node, raft_id, .. }, (version_min, version_max)) = (&self.context.me, PEER_VERSIONS.into_inner());
        let (cluster, process) = (self.cluster_id(), self.context.process);
        let recovered_quorum = Some(self.loader.quorum_id()).filter(|id| id.recoveries > 0).unwrap_or_default();
        NodeIdentity {
            cluster,
            node: *node,
            raft_id: *raft_id,
            process,
            version_min,
            version_max,
            is_forbidden: false,
            recovered_quorum,
        }
    }

    /// Whether the node is at a new address, and has yet to hear from a node that is not.
    pub fn has_moved(&self) -> bool {
        self.member().is_suspended()
    }

    /// Call once, after the log has been replayed.
    pub fn check_address(&self) {
        let has_moved = address_change::has_moved(&self.context, self.member().membership(), &self.image());
        self.member.borrow_mut().set_suspended(has_moved);
        self.update_status();
    }

    /// Called when a node that has not moved turns out to be in this cluster, which is therefore no copy.
    pub fn confirm_address(&self) {
        if self.has_moved() {
            self.with_member(|member, now| {
                member.set_suspended(false);
                member.start_fast_election(now);
            });
        }
    }

    /// The term of the leader, if there is one, and whether it is this node.
    pub fn leadership(&self) -> Option<(u64, bool)> {
        let member = self.member();
        member.leader().map(|_| (member.term(), member.leads()))
    }

    /// Whether this node and its connected peers are a majority of the voters.
    pub fn can_reach_majority(&self) -> bool {
        let member = self.member();
        let is_reachable = |id| id == member.id() || self.links.to(id).is_some();
        2 * member.membership().voters().filter(|voter| is_reachable(voter.raft_id)).count()
            > member.membership().voters().count()
    }

    /// The other members that are not registered brokers, each with its highest peer version if it is connected.
    pub fn member_versions(&self) -> Vec<(NodeId, Option<i16>)> {
        let (member, image) = (self.member(), self.image());
        let others = member.membership().members.iter().filter(|peer| peer.raft_id != member.id());
        let unregistered = others.filter(|peer| image.node(peer.node).is_none());
        unregistered.map(|peer| (peer.node, self.links.to(peer.raft_id).map(|link| link.peer().version_max))).collect()
    }

    /// The node, if this is the active controller and could fence it.
    pub fn fenceable_node(&self, id: NodeId) -> Option<Node> {
        let may_fence = self.member().leads() && id != self.context.me.node;
        self.image().node(id).filter(|node| may_fence && !node.is_fenced()).cloned()
    }

    /// Gives the member an input, then sends its messages, applies its commits and schedules its writes.
    pub fn with_member<T>(&self, input: impl FnOnce(&mut RaftMember, Instant) -> T) -> T {
        let deadline = self.member().deadline();
        let result = input(&mut self.member.borrow_mut(), self.context.host.now());
        self.send_messages();
        if let Err(failure) = self.replay() {
            // An image that has missed an entry must not be used further.
            self.context.stop();
            self.context.fail(failure);
        }
        if self.member().has_write() || self.log.is_snapshot_due(&self.member()) {
            self.has_write.notify();
        }
        if self.member().deadline() != deadline {
            self.has_new_deadline.notify();
        }
        self.update_status();
        result
    }

    /// Applies what the member knows to be committed.
    pub fn replay(&self) -> Result<(), QuorumFailure> {
        let committed = self.member.borrow_mut().take_committed();
        if self.context.is_stopped() { Ok(()) } else { Ok(self.loader.replay(committed)?) }
    }

    /// Does nothing if the node already has a log.
    pub fn bootstrap(&self, cluster: Uuid, initial_voters: Vec<Peer>) {
        let membership = Membership::from_initial_voters(initial_voters);
        if membership.is_valid() {
            self.with_member(|member, _| member.bootstrap(membership, metadata::encode([Record::Cluster(cluster)])));
        }
    }

    /// Stops running in elections.
    pub fn abstain(&self) {
        self.member.borrow_mut().abstain(Duration::MAX);
    }

    /// Transfers leadership to another voter, and stops running in elections.
    pub async fn step_down(&self) {
        let (image, membership) = (self.image(), self.member().membership().clone());
        let stays = |id| {
            let node = membership.member(id).and_then(|peer| image.node(peer.node));
            self.links.to(id).is_some() && node.is_none_or(|node| node.state != BrokerState::ControlledShutdown)
        };
        let has_successor = self.with_member(|member, _| {
            member.abstain(Duration::MAX);
            member.transfer_leadership(stays)
        });
        if has_successor {
            let (host, is_done) = (&self.context.host, || self.leadership().is_some_and(|(_, is_ours)| !is_ours));
            host.timeout_at(host.now() + TRANSFER_TIMEOUT, self.context.until(is_done)).await;
        }
    }

    /// Waits until the member's deadline passes or changes, and gives it the time. Only one task may call this.
    pub async fn tick(&self) {
        let deadline = loop {
            let deadline = self.member().deadline();
            match deadline {
                Some(deadline) => break deadline,
                None => self.has_new_deadline.wait().await,
            }
        };
        future::or(self.context.host.sleep_until(deadline), self.has_new_deadline.wait()).await;
        self.with_member(|member, now| member.on_time(now));
    }

    /// Waits until there may be a frame or a snapshot to write. Only one task may call this.
    pub async fn await_write(&self) {
        self.has_write.wait().await;
    }

    /// Ends the wait in [`Self::await_write`].
    pub fn wake_writer(&self) {
        self.has_write.notify();
    }

    pub fn take_write(&self) -> Option<RaftFrame> {
        self.member.borrow_mut().take_write(self.context.host.now())
    }

    pub fn on_snapshot_sent(&self, to: u64) {
        self.member.borrow_mut().on_snapshot_sent(to);
    }

    fn send_messages(&self) {
        let messages = self.member.borrow_mut().take_messages();
        for message in messages {
            match self.links.to(message.to) {
                None => self.member.borrow_mut().on_unreachable(message.to),
                Some(link) if message.is_snapshot() => link.send_snapshot(message.into_chunks()),
                Some(link) => {
                    if message.expects_response() {
                        link.expect_response();
                    }
                    link.send(&RaftMessage { cluster: self.cluster_id(), message });
                }
            }
        }
    }

    fn update_status(&self) {
        let status = RaftStatus::of(&self.member(), self.context.host.now());
        let previous = self.status.replace(status);
        if status != previous {
            self.context.notify();
        }
        if (status.leader, status.term) != (previous.leader, previous.term) {
            self.log_leader(status, previous);
        }
    }

    fn log_leader(&self, status: RaftStatus, previous: RaftStatus) {
        let member = self.member();
        match status.leader.map(|leader| member.membership().member(leader)) {
            _ if member.is_sole_voter() => {}
            Some(Some(leader)) => tracing::info!("node {} is the controller in term {}", leader.node, status.term),
            None if previous.leader.is_some() => tracing::info!("the controller of term {} is gone", previous.term),
            _ => {}
        }
    }
}
