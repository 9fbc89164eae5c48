//! Outbound connections. Every node keeps one to every voter, and treats a voter as dead if its address now refuses
//! connections.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::QuorumFailure;
use super::authorizer::PeerAuthorizer;
use super::context::DriverContext;
use super::dispatcher::Dispatcher;
use super::link::{Direction, QuorumLink};
use super::protocol::{PeerMismatch, QuorumHandshake};
use super::raft_client::{RaftClient, RaftStatus};
use super::targets::{TargetState, Targets};
use crate::cluster::metadata::QuorumId;
use crate::cluster::raft::{Address, Peer};
use crate::host::Socket;
use crate::protocol::transport::{self, ConnectTimeouts, Disconnect, ReconnectBackoff};
use crate::security::Security;

const BACKOFF_MIN: Duration = Duration::from_millis(2);
const BACKOFF_MAX: Duration = Duration::from_millis(500);
/// The most to wait after losing a link, because the next attempt shows whether the peer has died.
const BACKOFF_AFTER_LINK: Duration = Duration::from_millis(50);
/// A reset leaves this much of a backoff, or two nodes could keep triggering each other's reconnects.
const BACKOFF_AFTER_RESET: Duration = Duration::from_millis(10);

pub struct Connector {
    context: Rc<DriverContext>,
    security: Arc<Security>,
    raft: Rc<RaftClient>,
    targets: Rc<Targets>,
    authorizer: Rc<PeerAuthorizer>,
    dispatcher: Rc<Dispatcher>,
    /// Numbers the connections, so that both ends prefer the newest.
    next_serial: Cell<u64>,
}

impl Connector {
    pub fn new(
        context: &Rc<DriverContext>,
        security: &Arc<Security>,
        raft: &Rc<RaftClient>,
        targets: &Rc<Targets>,
        authorizer: &Rc<PeerAuthorizer>,
        dispatcher: &Rc<Dispatcher>,
    ) -> Rc<Self> {
        Rc::new(Self {
            context: context.clone(),
            security: security.clone(),
            raft: raft.clone(),
            targets: targets.clone(),
            authorizer: authorizer.clone(),
            dispatcher: dispatcher.clone(),
            next_serial: Cell::new(0),
        })
    }

    /// The first targets have been added when this returns.
    pub fn start(self: &Rc<Self>) {
        let (connector, mut seen) = (self.clone(), self.add_targets());
        self.context.spawn(async move {
            loop {
                connector.context.until(|| connector.inputs() != seen).await;
                seen = connector.add_targets();
            }
        });
    }

    /// Changes whenever [`Self::wanted_targets`] may have grown.
    fn inputs(&self) -> (RaftStatus, u64) {
        (self.raft.status(), self.targets.responses())
    }

    /// Returns the inputs on which it has acted.
    fn add_targets(self: &Rc<Self>) -> (RaftStatus, u64) {
        if !(self.raft.member().is_sole_voter() && self.context.config.cluster.is_standalone) {
            for address in self.wanted_targets().into_iter().filter(|address| self.targets.try_add(address)) {
                self.context.spawn(self.clone().maintain_connection(address));
            }
        }
        self.inputs()
    }

    /// The voters and, while there is no leader, any node that may know of one.
    fn wanted_targets(&self) -> BTreeSet<Address> {
        if self.raft.has_moved() {
            return self.context.seeds();
        }
        let (member, address_of) = (self.raft.member(), |voter: &Peer| self.context.address_of(voter));
        let mut wanted: BTreeSet<_> = member.membership().voters().map(address_of).collect();
        wanted.remove(&self.context.me.address);
        if member.leader().is_none() {
            wanted.extend(self.context.seeds());
            wanted.extend(self.targets.reported_voters().iter().map(address_of));
        }
        wanted.retain(|address| !address.is_empty());
        wanted
    }

    async fn maintain_connection(self: Rc<Self>, address: Address) {
        let (host, mut backoff) = (&self.context.host, ReconnectBackoff::new(BACKOFF_MIN, BACKOFF_MAX));
        let mut last_peer = None;
        while self.wanted_targets().contains(&address) {
            let (began, backoff_resets) = (host.now(), self.targets.backoff_resets());
            let attempt = host.timeout_at(began + self.context.timing.election_max, self.connect(&address)).await;
            let (state, cause) = match attempt.unwrap_or_else(|| Err(io::Error::from(io::ErrorKind::TimedOut).into())) {
                Ok(Ok(link)) if self.authorizer.close_if_revoked(&link) => {
                    let cause = Disconnect::Unauthorized("it has lost ClusterAction on the cluster".into());
                    (TargetState::Error(cause.to_string()), cause)
                }
                Ok(Ok(link)) => {
                    // A wiped node may have rebound the port before any connection was refused.
                    let peer = link.peer().raft_id;
                    self.report_dead(last_peer.replace(peer).filter(|&last| last != peer));
                    self.dispatcher.run(&link).await;
                    backoff.lower_to(BACKOFF_AFTER_LINK);
                    (TargetState::Error("it has closed the connection".into()), Disconnect::Closed)
                }
                Ok(Err(mismatch @ PeerMismatch::NewerQuorum(quorum))) => {
                    self.on_newer_quorum(quorum).await;
                    (TargetState::Error(mismatch.to_string()), Disconnect::Closed)
                }
                Ok(Err(mismatch @ PeerMismatch::OlderQuorum)) => {
                    (TargetState::Error(mismatch.to_string()), Disconnect::Closed)
                }
                Ok(Err(mismatch)) => (TargetState::Mismatch(mismatch), Disconnect::Closed),
                Err(cause) => {
                    self.report_dead(last_peer.take_if(|_| cause.is_port_closed()));
                    if matches!(cause, Disconnect::Unauthorized(_)) {
                        self.context.warn(format_args!("cannot reach the controller at {address}: {cause}"));
                    }
                    (TargetState::Error(cause.to_string()), cause)
                }
            };
            let is_myself = state.is_myself();
            self.targets.set_state(&address, state);
            self.context.notify();
            if is_myself {
                return;
            }
            self.back_off(backoff.delay_after(host.now() - began, &cause), backoff_resets).await;
        }
        self.targets.remove(&address);
    }

    /// A node without a log joins the new quorum, and any other stops. Only an outbound connection counts, so a
    /// restored copy cannot stop the nodes of its original.
    async fn on_newer_quorum(&self, quorum: QuorumId) {
        if self.raft.member().is_blank() {
            return self.raft.loader().set_provisional_quorum_id(quorum);
        }
        self.raft.abstain();
        let cause = self.raft.log().fence(&self.context.host).await;
        self.context.fail(QuorumFailure::Refused(cause.to_string()));
    }

    fn report_dead(&self, raft_id: Option<u64>) {
        if let Some(dead) = raft_id {
            self.raft.with_member(|member, now| member.on_not_leading(now, dead, u64::MAX));
        }
    }

    async fn back_off(&self, delay: Duration, backoff_resets: u64) {
        let host = &self.context.host;
        let end = host.now() + delay;
        host.sleep(delay.min(BACKOFF_AFTER_RESET)).await;
        host.timeout_at(end, self.context.until(|| self.targets.backoff_resets() != backoff_resets)).await;
    }

    async fn connect(&self, address: &Address) -> Result<Result<Rc<QuorumLink>, PeerMismatch>, Disconnect> {
        let (host, timeout) = (&self.context.host, self.context.timing.election_max);
        let timeouts = ConnectTimeouts { tcp: timeout, authentication: timeout };
        let authenticate = async |socket| self.authenticate(socket, &address.host).await;
        let socket = transport::connect(host, (&address.host, address.port), timeouts, authenticate).await?;
        let mut channel = self.raft.links().channel(socket);
        let (me, serial) = (self.raft.identity(), self.next_serial.replace(self.next_serial.get() + 1));
        let peer = match channel.call(0, &QuorumHandshake { identity: me, serial }).await {
            Err(Disconnect::Closed) => {
                Err(Disconnect::Refused("it closed the connection, and may not be a controller listener".into()))
            }
            Ok(peer) if peer.is_forbidden => Err(Disconnect::Unauthorized(
                "it does not allow this node's user ClusterAction; see super.users".into(),
            )),
            response => response,
        }?;
        let direction = Direction::Outbound(address.clone());
        Ok(me.negotiate(&peer).map(|version| QuorumLink::new(channel, peer, version, direction, (me.raft_id, serial))))
    }

    async fn authenticate(&self, socket: Box<dyn Socket>, server_name: &str) -> Result<Box<dyn Socket>, Disconnect> {
        let DriverContext { host, config, .. } = &*self.context;
        let Some(listener) = &config.cluster.controller_listener_name else { return Ok(socket) };
        Ok(self.security.client_handshake(host, config, listener, socket, server_name).await?)
    }
}
