//! Outbound connections. Every node keeps one to every voter, and treats a voter as dead if its address now refuses
//! connections.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, io};

use super::RaftDriver;
use super::link::{Framed, QuorumLink};
use super::protocol::{JoinResponse, PeerMismatch, QuorumHandshake};
use crate::cluster::raft::Address;
use crate::host::{Instant, Socket, SocketOptions};
use crate::protocol::wire::{self, Writer};

pub const SOCKET_OPTIONS: SocketOptions = SocketOptions { send_buffer: None, receive_buffer: None, backlog: 0 };
const TARGETS_MAX: usize = 64;
/// The reconnect backoff doubles from the minimum to the maximum.
const BACKOFF_MIN: Duration = Duration::from_millis(2);
const BACKOFF_MAX: Duration = Duration::from_millis(500);

/// The addresses that we connect to, each with the result of the last attempt.
#[derive(Default)]
pub struct Targets {
    pub states: RefCell<BTreeMap<Address, TargetState>>,
    connect_count: Cell<u64>,
    backoff_resets: Cell<u64>,
    /// Since when the leader has been reporting that another node has our id.
    pub taken_since: Cell<Option<Instant>>,
}

pub enum TargetState {
    Pending,
    Error(String),
    Mismatch(PeerMismatch),
    /// The link has the node's Raft id and node id.
    Node(Rc<QuorumLink>, JoinResponse),
}

impl Targets {
    /// Ends every backoff, because some node has come up.
    pub fn reset_backoff(&self) {
        self.backoff_resets.set(self.backoff_resets.get() + 1);
    }

    /// Whether a node that we connected to lists this Raft id as a voter. Its membership may be newer than ours.
    pub fn any_lists_voter(&self, raft_id: u64) -> bool {
        self.states
            .borrow()
            .values()
            .any(|states| matches!(states, TargetState::Node(_, response) if response.membership.votes(raft_id)))
    }

    pub fn set_state(&self, address: &Address, state: TargetState) {
        self.states.borrow_mut().insert(address.clone(), state);
    }
}

impl RaftDriver {
    /// The configured controller addresses. They include our own, because another node may be listening there.
    pub(super) fn seeds(&self) -> BTreeSet<Address> {
        let cluster = &self.config.cluster;
        let voters = cluster.voters.iter().map(|voter| (voter.host.clone(), voter.port));
        let all = voters.chain(cluster.bootstrap.iter().cloned()).map(|(host, port)| Address { host, port });
        all.filter(|_| !cluster.is_standalone).collect()
    }

    /// The voters and, while there is no leader, any node that may know of one.
    fn wanted_targets(&self) -> BTreeSet<Address> {
        let (member, states) = (self.member.borrow(), self.targets.states.borrow());
        let mut wanted: BTreeSet<_> = member.membership().voters().map(|voter| voter.address.clone()).collect();
        wanted.remove(&self.me.address);
        if member.leader().is_none() {
            wanted.extend(self.seeds());
            for states in states.values() {
                if let TargetState::Node(_, response) = states {
                    wanted.extend(response.membership.voters().map(|voter| voter.address.clone()));
                }
            }
        }
        wanted.retain(|address| !address.is_empty());
        wanted
    }

    pub(super) fn connect_to_targets(self: &Rc<Self>) {
        if self.is_sole_voter() && self.config.cluster.is_standalone {
            return;
        }
        for address in self.wanted_targets() {
            let mut states = self.targets.states.borrow_mut();
            if states.len() < TARGETS_MAX && !states.contains_key(&address) {
                states.insert(address.clone(), TargetState::Pending);
                drop(states);
                self.spawn(async move |driver| driver.maintain_connection(address).await);
            }
        }
    }

    async fn maintain_connection(self: &Rc<Self>, address: Address) {
        let (mut backoff, mut last_peer) = (BACKOFF_MIN, None);
        while self.wanted_targets().contains(&address) {
            let (began, backoff_resets) = (self.host.now(), self.targets.backoff_resets.get());
            let attempt =
                self.host.timeout_at(began + self.timing.election_max, self.connect_and_handshake(&address)).await;
            let state = match attempt.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
                Ok(Ok((link, _))) if self.close_if_revoked(&link) => {
                    backoff = BACKOFF_MAX;
                    TargetState::Error("it has lost ClusterAction on the cluster".into())
                }
                Ok(Ok((link, framed))) => {
                    // A wiped node may have rebound the port before any connection was refused.
                    if let Some(dead) = last_peer.replace(link.peer.raft_id).filter(|&last| last != link.peer.raft_id) {
                        self.with_member(|member, now| member.on_not_leading(now, dead, u64::MAX));
                    }
                    link.run(self, framed).await;
                    backoff = if self.host.now() - began > BACKOFF_MAX {
                        Duration::ZERO
                    } else {
                        backoff.min(BACKOFF_MAX / 10)
                    };
                    TargetState::Error("it has closed the connection".into())
                }
                Ok(Err(mismatch)) => TargetState::Mismatch(mismatch),
                Err(error) => {
                    if let Some(dead) = last_peer.take_if(|_| error.kind() == io::ErrorKind::ConnectionRefused) {
                        self.with_member(|member, now| member.on_not_leading(now, dead, u64::MAX));
                    }
                    // A handshake is expensive for both ends, and a rejection is rarely fixed within milliseconds.
                    if error.kind() == io::ErrorKind::PermissionDenied {
                        backoff = BACKOFF_MAX;
                    }
                    TargetState::Error(error.to_string())
                }
            };
            let is_myself = matches!(state, TargetState::Mismatch(PeerMismatch::Myself));
            self.targets.set_state(&address, state);
            self.changed.notify();
            if is_myself {
                return;
            }
            self.back_off(backoff, backoff_resets).await;
            backoff = (backoff * 2).clamp(BACKOFF_MIN, BACKOFF_MAX);
        }
        self.targets.states.borrow_mut().remove(&address);
    }

    /// A reset shortens the backoff but keeps a minimum, or two nodes could keep triggering each other's reconnects.
    async fn back_off(&self, backoff: Duration, backoff_resets: u64) {
        let end = self.host.now() + backoff;
        self.host.sleep(backoff.min(5 * BACKOFF_MIN)).await;
        self.host.timeout_at(end, self.changed.until(|| self.targets.backoff_resets.get() != backoff_resets)).await;
    }

    /// Runs the TLS and SASL handshakes. It never returns `ConnectionRefused`, because a node that fails a handshake is
    /// alive.
    async fn secure(&self, address: &Address, socket: Box<dyn Socket>) -> io::Result<Box<dyn Socket>> {
        let Some(listener) = &self.config.cluster.controller_listener_name else { return Ok(socket) };
        self.security.client_handshake(&self.host, &self.config, listener, socket, &address.host).await.map_err(
            |error| {
                if error.is_disconnect() { io::Error::other(error) } else { self.on_rejected(address, &error) }
            },
        )
    }

    fn on_rejected(&self, address: &Address, cause: &dyn fmt::Display) -> io::Error {
        self.warn(format_args!("cannot reach the controller at {address}: {cause}"));
        io::Error::new(io::ErrorKind::PermissionDenied, cause.to_string())
    }

    async fn connect_and_handshake(
        &self,
        address: &Address,
    ) -> io::Result<Result<(Rc<QuorumLink>, Framed), PeerMismatch>> {
        let socket = self.host.connect(&address.host, address.port, SOCKET_OPTIONS).await?;
        let mut framed = Framed::new(self, self.secure(address, socket).await?);
        let (me, serial) = (self.identity(), self.targets.connect_count.replace(self.targets.connect_count.get() + 1));
        let mut hello = Writer::default();
        wire::encode_request(&mut hello, 0, 0, "", &QuorumHandshake { identity: me, serial });
        framed.send(hello).await?;
        let reply = framed.receive().await.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                io::Error::other("it closed the connection, and may not be a controller listener")
            }
            _ => error,
        })?;
        let (_, peer) = wire::decode_response::<QuorumHandshake>(&reply, 0).map_err(io::Error::other)?;
        if peer.is_forbidden {
            return Err(self.on_rejected(address, &"it does not allow this node's user ClusterAction; see super.users"));
        }
        let link = |version| QuorumLink::new(peer, version, Some(address.clone()), me.raft_id, serial);
        Ok(me.negotiate(&peer).map(|version| (link(version), framed)))
    }
}
